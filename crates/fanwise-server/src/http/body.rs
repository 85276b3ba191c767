//! Reads a request's whole body within limits on its size and time, and counts bodies and answers in the account.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fanwise_access::{Reason, Refusal};
use fanwise_engine::account::{Account, Holder, Refused, Reservation, Sizes};
use http::Response;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::time::timeout;

use super::eviction::{Evictable, EvictionQueue, GRACE};

const BODY_BYTES_MAX: usize = Sizes::BODY_BYTES_MAX as usize;

/// Bodies up to this size are part of their connection's memory, so that consumers get through while publishers are refused.
const FREE_BYTES: usize = 8 << 10;

/// Parsed, a value of three bytes can take hundreds.
const JSON_VALUES_MAX: usize = 50_000;

/// The bodies of all requests and answers.
pub struct Bodies {
    account: Arc<Account>,
    /// The counted bodies that are arriving from senders who have not shown a key.
    unauthenticated: EvictionQueue,
    time_max: Duration,
}

/// An answer that counts against the account until the last of it has been written.
struct Counted {
    body: Bytes,
    _memory: Reservation,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

impl Bodies {
    pub fn new(account: Arc<Account>, time_max: Duration) -> Self {
        Self {
            account,
            unauthenticated: EvictionQueue::default(),
            time_max,
        }
    }

    /// Receives wait while answers that clients have yet to read fill their budget.
    pub fn count(&self, answer: Response<Bytes>) -> Response<Bytes> {
        answer.map(|body| match body.len() {
            ..=FREE_BYTES => body,
            length => {
                let _memory = self.account.answers.charge(&Holder::Unnamed, length as u64);
                Bytes::from_owner(Counted { body, _memory })
            }
        })
    }

    /// A body from a sender who is not `is_authenticated` gives way to others when memory runs out.
    pub async fn read(
        &self,
        body: &mut Incoming,
        is_authenticated: bool,
        holder: &Holder,
    ) -> Result<(Bytes, Option<Reservation>), Refusal> {
        let too_slow = |_| {
            Reason::TooSlow.because(format!(
                "a request's body must arrive within {} seconds",
                self.time_max.as_secs()
            ))
        };
        let collecting = async {
            if is_authenticated || is_small(body) {
                return self.collect(body, holder, None).await;
            }
            let evictable = self.unauthenticated.push();
            let collected =
                evictable.unless_evicted(Box::pin(self.collect(body, holder, Some(&evictable))));
            collected
                .await
                .unwrap_or_else(|| Err(overloaded(self.account.requests.refuse(holder))))
        };
        let (bytes, share) = timeout(self.time_max, collecting)
            .await
            .map_err(too_slow)??;
        if has_too_many_values(&bytes) {
            return Err(Reason::TooLarge.because(format!(
                "a JSON body may have at most {JSON_VALUES_MAX} values"
            )));
        }
        Ok((bytes, share))
    }

    /// Memory is taken as bytes arrive, so a client cannot hold much more than it has sent.
    async fn collect(
        &self,
        body: &mut Incoming,
        holder: &Holder,
        evictable: Option<&Evictable>,
    ) -> Result<(Bytes, Option<Reservation>), Refusal> {
        let declared = body
            .size_hint()
            .exact()
            .map(|it| usize::try_from(it).unwrap_or(usize::MAX));
        check_size(declared.unwrap_or(0))?;
        let (mut whole, mut share) = (Vec::new(), None);
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|error| {
                Reason::Unreadable.because(format!("cannot read the request's body: {error}"))
            })?;
            let Ok(data) = frame.into_data() else {
                continue;
            };
            if whole.is_empty() && Some(data.len()) == declared {
                self.grow(&mut share, holder, data.len(), evictable).await?;
                return Ok((data, share));
            }
            let length = whole.len() + data.len();
            if length > whole.capacity() {
                check_size(length)?;
                let capacity = (4 * length)
                    .min(declared.unwrap_or(BODY_BYTES_MAX))
                    .max(length);
                self.grow(&mut share, holder, capacity, evictable).await?;
                whole.reserve_exact(capacity - whole.len());
            }
            whole.extend_from_slice(&data);
        }
        Ok((whole.into(), share))
    }

    async fn grow(
        &self,
        share: &mut Option<Reservation>,
        holder: &Holder,
        total: usize,
        evictable: Option<&Evictable>,
    ) -> Result<(), Refusal> {
        if total <= FREE_BYTES {
            return Ok(());
        }
        let budget = &self.account.requests;
        let share = share.get_or_insert_with(|| budget.charge(holder, 0));
        let grace = evictable.map_or(Duration::ZERO, |_| GRACE);
        let bytes = Sizes::BODY_COPIES * total as u64;
        // The largest body may need more than any key's share.
        if bytes > budget.share_alone() {
            share.reassign(Holder::Unnamed);
        }
        while !share.resize_if_room(bytes) {
            if !Box::pin(self.unauthenticated.evict_oldest(grace, evictable)).await {
                return Err(overloaded(budget.refuse(holder)));
            }
        }
        Ok(())
    }

    /// Reads on and keeps nothing. Most clients read no answer until they have sent their whole request.
    pub fn discard(&self, mut body: Incoming) {
        tokio::spawn(timeout(self.time_max, async move {
            while let Some(Ok(_)) = body.frame().await {}
        }));
    }
}

/// Whether the body is known to take none of the counted memory.
pub fn is_small(body: &Incoming) -> bool {
    (body.size_hint().upper()).is_some_and(|it| it <= FREE_BYTES as u64)
}

pub fn overloaded(refused: Refused) -> Refusal {
    Reason::Overloaded.because(refused.message)
}

fn check_size(bytes: usize) -> Result<(), Refusal> {
    if bytes > BODY_BYTES_MAX {
        return Err(Reason::TooLarge.because(format!(
            "a request body may have at most {BODY_BYTES_MAX} bytes"
        )));
    }
    Ok(())
}

/// Counts the commas outside strings, but only in a body that has enough of them to matter.
fn has_too_many_values(body: &[u8]) -> bool {
    if body.len() < JSON_VALUES_MAX
        || !matches!(body.trim_ascii_start().first(), Some(b'{' | b'['))
        || memchr::memchr_iter(b',', body).count() < JSON_VALUES_MAX
    {
        return false;
    }
    let (mut bytes, mut is_in_string, mut commas) = (body.iter(), false, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => is_in_string = !is_in_string,
            b',' if !is_in_string => commas += 1,
            _ => {}
        }
    }
    commas >= JSON_VALUES_MAX
}
