//! Taking messages out of queues.

use std::time::Duration;

use fanwise_account::{Holder, Reservation};
use fanwise_model::{Error, Id, Purpose, Receive, Time};

use super::leasing::{Leased, MEMORY_WAIT, Meter};
use super::polls::{Answer, Slot};
use super::{Encoded, Shard, Unsynced};
use crate::Result;
use crate::lifecycle::Phase;

/// A peek takes no further message once it has this many bytes.
pub(crate) const PEEK_BYTES: u64 = 4 << 20;

enum Attempt {
    Answered(Unsynced<Leased>),
    /// With its place among the long polls.
    Parked((Slot, Answer), Reservation),
}

/// Takes a poll out of the shard if its caller stops waiting.
struct Waiting<'a>(&'a Shard, Option<Slot>);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if let Some(slot) = &self.1 {
            self.0.0.core.lock().polls.unpark(slot);
        }
    }
}

impl Shard {
    /// A receive that has to wait is served in the very commit that brings its message.
    pub async fn receive(&self, request: &Receive) -> Result<Vec<Encoded>> {
        let (mut until, mut reserved) = (None, None);
        loop {
            let leased = match self.attempt(request, &mut until, reserved.take())? {
                Attempt::Answered(leased) => leased.synced().await?,
                Attempt::Parked(poll, _place) => self.wait_for(poll).await?,
            };
            if let Some(bytes) = leased.lacks {
                reserved = Box::pin(self.wait_for_memory(request, bytes, until)).await?;
                if reserved.is_some() {
                    continue;
                }
            }
            if leased.entries.is_empty() {
                return Ok(Vec::new());
            }
            let deliveries = self.deliver_leased(request, leased).await?;
            // Otherwise all of them were purged before their bodies were read.
            if !deliveries.is_empty() {
                return Ok(deliveries);
            }
        }
    }

    fn attempt(
        &self,
        request: &Receive,
        until: &mut Option<Time>,
        reserved: Option<Reservation>,
    ) -> Result<Attempt> {
        let (mut core, now) = self.lock()?;
        let until = *until.get_or_insert(now + request.wait);
        let leased =
            Meter::of(self.account(), request).lease(&mut core.broker, now, request, reserved);
        if !leased.as_ref().is_ok_and(Leased::is_idle)
            || until <= now
            || core.phase != Phase::Serving
        {
            return Ok(Attempt::Answered(self.unlock(core, leased)));
        }
        let place = self.account().long_polls.try_reserve(&Holder::Unnamed, 1);
        let parked =
            place.map(|it| Attempt::Parked(core.polls.park(request.clone(), Some(until)), it));
        self.unlock_and_wake(core);
        Ok(parked?)
    }

    /// Leases what there is at this moment, for a receive that also asks other shards.
    ///
    /// An empty result waits for no commit. It would count as a client, and the next commit would be held for its return.
    pub fn lease_now(&self, request: &Receive) -> Unsynced<Leased> {
        let (mut core, now) = match self.lock() {
            Ok(locked) => locked,
            Err(error) => return Unsynced::at_once(Err(error)),
        };
        let leased = Meter::of(self.account(), request).lease(&mut core.broker, now, request, None);
        if leased.as_ref().is_ok_and(|it| it.entries.is_empty()) {
            self.unlock_and_wake(core);
            return Unsynced::at_once(leased);
        }
        self.unlock(core, leased)
    }

    /// `None` once the shard is stopping.
    async fn wait_for_memory(
        &self,
        request: &Receive,
        bytes: u64,
        until: Option<Time>,
    ) -> Result<Option<Reservation>> {
        let now = self.lock()?.1;
        let left = Duration::from_millis(until.unwrap_or(now).saturating_sub(now));
        let meter = Meter::of(self.account(), request);
        tokio::select! {
            biased;
            () = self.0.lifecycle.reached(Phase::Draining) => Ok(None),
            reserved = meter.reserve(bytes, left.max(MEMORY_WAIT)) => reserved.map(Some),
        }
    }

    /// Reads the bodies of what a receive has leased, once that is synced.
    pub async fn deliver_leased(&self, request: &Receive, leased: Leased) -> Result<Vec<Encoded>> {
        self.note_receive(request, &leased.entries);
        let mut deliveries = self.deliver(leased.entries).await?;
        Meter::of(self.account(), request).hand_over(leased.memory, &mut deliveries);
        Ok(deliveries)
    }

    /// Messages in order of arrival, hidden ones too, until they reach [`PEEK_BYTES`].
    pub async fn peek(&self, queue: Id, from: u64, limit: usize) -> Result<Vec<Encoded>> {
        let mut entries = self
            .call(|broker, now| broker.peek(now, queue, from, limit))
            .await?;
        let mut bytes = 0;
        entries.retain(|it| {
            let had_room = bytes < PEEK_BYTES;
            bytes += u64::from(it.size);
            had_room
        });
        let meter = Meter::new(self.account(), Purpose::Answer, queue);
        let memory = meter.reserve_for(&entries).await?;
        let mut deliveries = self.deliver(entries).await?;
        meter.hand_over(memory, &mut deliveries);
        Ok(deliveries)
    }

    /// Waits until this receive may find a message, or the shard has stopped. It takes none.
    pub async fn watch(&self, request: &Receive) {
        let poll = self.lock().ok().and_then(|(mut core, now)| {
            let group = request.group.as_deref();
            let is_empty = core.broker.is_available(now, request.queue, group) == Ok(false);
            let poll = is_empty.then(|| core.polls.park(request.clone(), None));
            self.unlock_and_wake(core);
            poll
        });
        if let Some(poll) = poll {
            let _ = self.wait_for(poll).await;
        }
    }

    async fn wait_for(&self, (slot, answer): (Slot, Answer)) -> Result<Leased> {
        let mut waiting = Waiting(self, Some(slot));
        let answer = answer.await;
        waiting.1 = None;
        answer.map_err(|_| Error::Stopped)?
    }

    pub async fn purge_groups(&self, queue: Id, groups: &[String]) -> Result<()> {
        let end = self.call(|broker, _| broker.next_position(queue)).await?;
        for group in groups {
            while !self
                .call(|broker, now| broker.purge_group(now, queue, group, end))
                .await?
            {}
        }
        Ok(())
    }
}
