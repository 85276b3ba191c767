//! What one key may use of the connections, and how many requests it may make in a second.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use fanwise_engine::account::{Account, Budget, Holder, Reason, Refused, Reservation};
use parking_lot::Mutex;
use tokio::time::Instant;

/// A connection's place in the account. It belongs to the first key that is shown on it.
pub struct ConnectionPermit {
    place: Mutex<Reservation>,
    holder: OnceLock<Holder>,
}

impl ConnectionPermit {
    /// `None` if the server has all the connections that it may have.
    pub fn take(connections: &Budget) -> Option<Self> {
        let mut place = connections.charge(&Holder::Unnamed, 0);
        place.resize_if_room(1).then(|| Self {
            place: place.into(),
            holder: OnceLock::new(),
        })
    }

    /// Whose share the connection's requests count against.
    pub fn holder(&self) -> Holder {
        self.holder.get().cloned().unwrap_or(Holder::Unnamed)
    }

    pub fn is_unclaimed(&self) -> bool {
        self.holder.get().is_none()
    }
}

/// A token bucket that holds a second's requests.
struct Bucket {
    tokens: f64,
    filled: Instant,
}

impl Bucket {
    fn take(&mut self, rate: f64, now: Instant) -> bool {
        let elapsed = now - std::mem::replace(&mut self.filled, now);
        self.tokens = rate.min(self.tokens + elapsed.as_secs_f64() * rate);
        let has_one = self.tokens >= 1.0;
        self.tokens -= f64::from(u8::from(has_one));
        has_one
    }
}

pub struct KeyLimits {
    account: Arc<Account>,
    /// By the key's id, so that they outlast a reload.
    buckets: Mutex<HashMap<String, Bucket>>,
}

impl KeyLimits {
    pub fn new(account: Arc<Account>) -> Self {
        Self {
            account,
            buckets: Mutex::default(),
        }
    }

    /// Counts a request that has proved this key. A key that `has_neighbours` gets only a share of the connections.
    pub fn admit(
        &self,
        key: &str,
        permit: &ConnectionPermit,
        has_neighbours: bool,
    ) -> Result<(), Refused> {
        let quota = self
            .account
            .quotas()
            .keys
            .get(key)
            .copied()
            .unwrap_or_default();
        let over_quota = |most, what| {
            let message = format!("the key {key} has reached its quota of {most} {what}");
            Err(self.account.refuse(Reason::KeyQuota, message))
        };
        if permit.is_unclaimed() {
            let (budget, holder) = (&self.account.connections, Holder::named("key", key));
            // Under the lock, so that two connections cannot both be the last.
            let _turn = self.buckets.lock();
            let held = budget.held_by(&holder);
            if let Some(most) = quota.connections.filter(|most| held >= *most) {
                return over_quota(most, "connections");
            }
            if has_neighbours && held > 0 && !budget.level().admits(held + 1, 0) {
                return Err(budget.refuse(&holder));
            }
            permit
                .place
                .lock()
                .reassign(permit.holder.get_or_init(|| holder).clone());
        }
        if let Some(rate) = quota.requests_per_second {
            let mut buckets = self.buckets.lock();
            let (tokens, now) = (rate as f64, Instant::now());
            let bucket = buckets.entry(key.into()).or_insert(Bucket {
                tokens,
                filled: now,
            });
            if !bucket.take(tokens, now) {
                return over_quota(rate, "requests a second");
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_bucket_gives_its_rate_and_saves_up_one_second_of_it() {
        let start = Instant::now();
        let mut bucket = Bucket {
            tokens: 20.0,
            filled: start,
        };
        let mut taken_at = |millis| {
            let now = start + Duration::from_millis(millis);
            (0..100).filter(|_| bucket.take(20.0, now)).count()
        };
        assert_eq!([0, 25, 500, 60_000].map(&mut taken_at), [20, 0, 10, 20]);
    }
}
