//! Receiving from shards on any node.
//!
//! A long poll on one local shard waits in that shard. One that spans shards or nodes only watches them, and takes
//! nothing until it wakes, since a message that it took on two at once could not be given back.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fanwise_account::Holder;
use fanwise_broker::ShardId;
use fanwise_model::{Error, Id, Millis, Receive};
use futures_util::future::{join_all, select_all, try_join_all};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout_at};

use super::Node;
use super::operations::KnowsAttempt;
use crate::membership::{CALL_TIMEOUT, Call, CallError, Owner, RETRY};
use crate::shard::leasing::Meter;
use crate::{Encoded, Result};

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Received {
    deliveries: Vec<Encoded>,
    /// Set if some shard could not be asked, or there was no memory for its messages.
    is_partial: bool,
}

/// A queue, and the group that a receive is limited to.
type Scope = (Id, Option<String>);

/// What a node's receives share.
#[derive(Default)]
pub(super) struct RemotePolls {
    /// Only the poll that holds its scope's lock watches, so that a message wakes one and not all.
    locks: Mutex<BTreeMap<Scope, Arc<tokio::sync::Mutex<()>>>>,
    receives: AtomicU64,
}

/// When dropped, forgets a scope's lock unless another poll uses it.
struct LockCleanup<'a>(&'a RemotePolls, &'a Scope);

impl RemotePolls {
    async fn one_at_a_time(&self, scope: Scope, watch: impl Future<Output = ()>) {
        let _cleanup = LockCleanup(self, &scope);
        let lock = self.locks.lock().entry(scope.clone()).or_default().clone();
        let _guard = lock.lock().await;
        watch.await;
    }
}

impl Drop for LockCleanup<'_> {
    fn drop(&mut self) {
        let mut locks = self.0.locks.lock();
        if locks
            .get(self.1)
            .is_some_and(|it| Arc::strong_count(it) == 1)
        {
            locks.remove(self.1);
        }
    }
}

impl Node {
    pub async fn receive(&self, mut request: Receive) -> Result<Vec<Encoded>> {
        let until = Instant::now() + Duration::from_millis(request.wait);
        loop {
            self.check_running()?;
            let shards = self.shards_to_ask(&request).await?;
            let left = until.saturating_duration_since(Instant::now());
            let may_wait = || self.membership.is_serving() && Instant::now() < until;
            request.wait = if may_wait() {
                left.as_micros().div_ceil(1000) as Millis
            } else {
                0
            };

            if let [only] = shards[..]
                && let Some(guard) = self.membership.enter(only)
            {
                // The shard's own long poll is served in the commit that brings its message.
                match guard.shard.receive(&request).await {
                    Ok(none) if none.is_empty() && may_wait() => {}
                    Err(Error::Stopped) => {}
                    outcome => return outcome,
                }
                drop(guard);
                sleep(RETRY.min(left)).await;
                continue;
            }

            let Received {
                deliveries,
                is_partial,
            } = self.take(&shards, &request).await?;
            if !deliveries.is_empty() || request.max == 0 || !(is_partial || may_wait()) {
                return Ok(deliveries);
            }
            if !is_partial {
                if !self.watch(&shards, &request, until).await? {
                    return Ok(Vec::new());
                }
            } else if until.elapsed() < CALL_TIMEOUT {
                sleep(2 * RETRY).await;
            } else {
                return Err(Error::Unavailable);
            }
        }
    }

    /// In an order that changes from one receive to the next, so that no shard starves.
    async fn shards_to_ask(&self, request: &Receive) -> Result<Vec<ShardId>> {
        let mut shards =
            self.shards_of(request.queue, request.group.as_deref().unwrap_or_default())?;
        if let Some(attempt_id) = request.attempt_id.as_deref().filter(|_| shards.len() > 1) {
            let knows = KnowsAttempt(request.queue, attempt_id);
            let answers = try_join_all(shards.iter().map(|it| self.call(*it, &knows))).await?;
            if let Some(at) = answers.into_iter().position(|knows| knows) {
                return Ok(vec![shards[at]]);
            }
        }
        // Scrambled, since a plain count would fall in step with a consumer's round of queues.
        let count = self.polls.receives.fetch_add(1, Relaxed);
        let start = xxhash_rust::xxh3::xxh3_64(&count.to_le_bytes()) as usize % shards.len();
        shards.rotate_left(start);
        Ok(shards)
    }

    /// In the order of each owner's first shard.
    fn by_owner(&self, shards: &[ShardId]) -> Vec<(Owner, Vec<ShardId>)> {
        let mut owners: Vec<(Owner, Vec<ShardId>)> = Vec::new();
        for shard in shards {
            let owner = self.membership.owner(*shard);
            let same = owners.iter_mut().find(|(other, _)| match (other, &owner) {
                (Owner::Peer(one), Owner::Peer(other)) => one.id == other.id,
                (Owner::Here, Owner::Here) | (Owner::Nobody, Owner::Nobody) => true,
                _ => false,
            });
            match same {
                Some((_, shards)) => shards.push(*shard),
                None => owners.push((owner, vec![*shard])),
            }
        }
        owners
    }

    /// Asks one node after another, until one has messages.
    async fn take(&self, shards: &[ShardId], request: &Receive) -> Result<Received> {
        let mut nothing = Received::default();
        for (owner, shards) in self.by_owner(shards) {
            let received = match owner {
                Owner::Here => self
                    .take_here(&shards, request)
                    .await
                    .map_err(CallError::from),
                Owner::Peer(peer) => {
                    let meter = Meter::of(self.account(), request);
                    let reserved = meter.reserve_unseen().await?;
                    let take = Call::Take(shards, meter.within(request, reserved.amount()));
                    let received = self.membership.call_peer(&peer, &take).await;
                    received.map(|mut it: Received| {
                        let entries = it.deliveries.iter().map(|it| &it.entry);
                        let memory = meter.charge(entries, Some(reserved));
                        meter.hand_over(memory, &mut it.deliveries);
                        it
                    })
                }
                Owner::Nobody => Err(CallError::NotHere),
            };
            match received {
                Ok(received) if !received.deliveries.is_empty() => return Ok(received),
                Ok(received) => nothing.is_partial |= received.is_partial,
                Err(CallError::Refused(error)) => return Err(error),
                // What it may have leased comes back with the attempt id, or when the lease ends.
                Err(CallError::Lost) if request.attempt_id.is_some() => {
                    nothing.is_partial = true;
                    break;
                }
                Err(CallError::NotHere | CallError::Lost) => nothing.is_partial = true,
            }
        }
        Ok(nothing)
    }

    /// Fills one receive from several shards, whose commits overlap.
    pub(super) async fn take_here(
        &self,
        shards: &[ShardId],
        request: &Receive,
    ) -> Result<Received> {
        let (mut received, mut rest, mut parts) =
            (Received::default(), request.clone(), Vec::new());
        for shard in shards {
            let Some(guard) = self.membership.enter(*shard) else {
                received.is_partial = true;
                continue;
            };
            let mut is_worth_waiting = true;
            let leased = guard.shard.apply(|broker, now| {
                let leased = Meter::of(self.account(), &rest).lease(broker, now, &rest, None)?;
                received.is_partial |= leased.lacks.is_some();
                let entries = &leased.entries;
                let bytes: usize = entries.iter().map(|it| it.size as usize).sum();
                rest.max = rest.max.saturating_sub(entries.len());
                rest.bytes_max = rest.bytes_max.map(|max| max.saturating_sub(bytes));
                is_worth_waiting = !entries.is_empty();
                Ok(leased)
            });
            if is_worth_waiting {
                parts.push(async move {
                    guard
                        .shard
                        .deliver_leased(request, leased.synced().await?)
                        .await
                });
                // An attempt belongs to one shard, and a shard gives one message even past the limit.
                let is_heavy = rest.bytes_max < request.bytes_max.map(|max| max / 2);
                if rest.max == 0 || is_heavy || request.attempt_id.is_some() {
                    break;
                }
            }
        }
        let mut failure = None;
        for part in join_all(parts).await {
            match part {
                Ok(deliveries) => received.deliveries.extend(deliveries),
                Err(error) => failure = Some(error),
            }
        }
        failure
            .filter(|_| received.deliveries.is_empty())
            .map_or(Ok(received), Err)
    }

    /// Returns false if the wait is over, and true if another try is due.
    async fn watch(&self, shards: &[ShardId], request: &Receive, until: Instant) -> Result<bool> {
        let _place = self.account().long_polls.try_reserve(&Holder::Unnamed, 1)?;
        let watch = async {
            let mut changes = self.membership.route_changes();
            let watch = |(owner, shards): (Owner, Vec<ShardId>)| async move {
                match owner {
                    Owner::Here => self.watch_here(&shards, request).await,
                    Owner::Peer(peer) => drop(
                        self.membership
                            .call_peer::<()>(&peer, &Call::Watch(shards, request.clone()))
                            .await,
                    ),
                    Owner::Nobody => {}
                }
            };
            let watches = self.by_owner(shards).into_iter().map(watch);
            if self.membership.is_serving() {
                tokio::select! {
                    biased;
                    _ = select_all(watches.map(Box::pin)) => {}
                    _ = changes.changed() => {}
                }
            }
        };
        let scope = (request.queue, request.group.clone());
        let woke = timeout_at(until, self.polls.one_at_a_time(scope, watch)).await;
        Ok(woke.is_ok() && self.membership.is_serving())
    }

    /// Returns when a shard has a message for this receive, or may have gone.
    pub(super) async fn watch_here(&self, shards: &[ShardId], request: &Receive) {
        let mut changes = self.membership.route_changes();
        let watch = |id: &ShardId| {
            let shard = self.membership.enter(*id).map(|guard| guard.shard)?;
            Some(Box::pin(async move { shard.watch(request).await }))
        };
        let watches: Option<Vec<_>> = shards.iter().map(watch).collect();
        if let Some(watches) = watches.filter(|it| !it.is_empty()) {
            tokio::select! {
                biased;
                _ = select_all(watches) => {}
                _ = changes.changed() => {}
            }
        }
    }
}
