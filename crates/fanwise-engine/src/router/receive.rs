//! Receiving from shards on any node.
//!
//! A long poll on one shard waits in that shard, though only for a moment if it is on another node. Any other only
//! watches the shards, and takes nothing until it wakes, since a message that it took on two at once could not be
//! given back.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fanwise_broker::ShardId;
use fanwise_model::{Error, Millis, Purpose, Receive};
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::Node;
use super::operations::KnowsAttempt;
use super::supply::{Rank, Supplies};
use super::watch::Watchers;
use crate::membership::{CALL_TIMEOUT, Call, CallError, Member, Owner, RETRY};
use crate::shard::leasing::{Leased, Meter};
use crate::{Encoded, Result};

/// How long a poll waits in a peer's shard. It holds this node's memory meanwhile, and leases even if this node freezes.
const PEER_WAIT_MAX: Millis = 100;

/// With less time left, a poll asks every node, since a watch might not answer before its end.
const WATCH_TIME_MIN: Millis = 500;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Received {
    deliveries: Vec<Encoded>,
    /// Set if some shard could not be asked, or there was no memory for its messages.
    is_partial: bool,
    /// From a peer: how much its own clients receive from the queue.
    demand: f32,
}

/// What a node's receives share.
#[derive(Default)]
pub(super) struct Polls {
    pub watchers: Watchers,
    pub supplies: Mutex<Supplies>,
    receives: AtomicU64,
}

impl Node {
    pub async fn receive(&self, mut request: Receive) -> Result<Vec<Encoded>> {
        let until = Instant::now() + Duration::from_millis(request.wait);
        let may_wait = || self.membership.is_serving() && Instant::now() < until;
        let mut is_counted = false;
        loop {
            self.check_running()?;
            let shards = self.shards_to_ask(&request).await?;
            let now = Instant::now();
            if shards.len() > 1 && !std::mem::replace(&mut is_counted, true) {
                let mut supplies = self.polls.supplies.lock();
                supplies.get_or_add(now, request.queue).count_receive(now);
            }
            request.wait = match may_wait() {
                true => (until - now).as_micros().div_ceil(1000) as Millis,
                false => 0,
            };
            let received = self.take(&shards, &request).await?;
            let is_over = request.max == 0 || !(received.is_partial || may_wait());
            if !received.deliveries.is_empty() || is_over {
                return Ok(received.deliveries);
            }
            if !received.is_partial {
                if !self.watch(&shards, &request, until).await? {
                    return Ok(Vec::new());
                }
            } else if until.elapsed() < CALL_TIMEOUT {
                sleep(RETRY).await;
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
            let parts: Vec<_> = shards.iter().map(|it| (*it, &knows)).collect();
            for (shard, knows) in shards.iter().zip(self.call_parts(&parts).await) {
                if knows? {
                    return Ok(vec![*shard]);
                }
            }
        }
        // Scrambled, since a plain count would fall in step with a consumer's round of queues.
        let count = self.polls.receives.fetch_add(1, Relaxed);
        let start = xxhash_rust::xxh3::xxh3_64(&count.to_le_bytes()) as usize % shards.len();
        shards.rotate_left(start);
        Ok(shards)
    }

    /// The shards by owner, in the order in which to ask them.
    pub(super) fn ranked(
        &self,
        shards: &[ShardId],
        request: &Receive,
    ) -> Vec<(Rank, Owner, Vec<ShardId>)> {
        let (now, owners) = (Instant::now(), self.by_owner(shards.to_vec(), |it| *it));
        let mut supplies = (shards.len() > 1).then(|| self.polls.supplies.lock());
        let supply = supplies.as_mut().and_then(|it| it.get(request.queue));
        let rank = |(owner, shards): (Owner, _)| match &supply {
            Some(it) if owner != Owner::Nobody => (it.rank(now, owner.peer_id()), owner, shards),
            _ => (Rank::First, owner, shards),
        };
        let mut ranked: Vec<_> = owners.into_iter().map(rank).collect();
        ranked.sort_by_key(|(rank, ..)| *rank);
        ranked
    }

    /// Asks one node after another, until one has messages.
    async fn take(&self, shards: &[ShardId], request: &Receive) -> Result<Received> {
        let (is_spread, will_watch) = (shards.len() > 1, request.wait >= WATCH_TIME_MIN);
        let request = &Receive {
            wait: if is_spread { 0 } else { request.wait },
            ..request.clone()
        };
        let mut nothing = Received::default();
        for (rank, owner, shards) in self.ranked(shards, request) {
            let received = match &owner {
                _ if rank == Rank::Last && will_watch => break,
                Owner::Here => self.take_here(&shards, request).await.map_err(Into::into),
                Owner::Peer(peer) => self.take_from(peer, shards, request).await,
                Owner::Nobody => Err(CallError::NotHere),
            };
            if let Some(it) = received.as_ref().ok().filter(|_| is_spread)
                && let Some(supply) = self.polls.supplies.lock().get(request.queue)
            {
                let (source, count) = (owner.peer_id(), it.deliveries.len());
                supply.note(Instant::now(), source, count, request.max, it.demand);
            }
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

    async fn take_from(
        &self,
        peer: &Member,
        shards: Vec<ShardId>,
        request: &Receive,
    ) -> Result<Received, CallError> {
        let meter = Meter::of(self.account(), request);
        let reserved = meter.reserve_unseen().await?;
        let mut within = meter.within(request, reserved.amount());
        // Polls that wait must leave memory for receives that would find messages.
        let answers = self.account().answers.level();
        let may_wait = request.purpose == Purpose::Answer && answers.free() > answers.limit / 4;
        within.wait = within.wait.min(if may_wait { PEER_WAIT_MAX } else { 0 });
        let take = Call::Take(shards, within);
        let mut received: Received = self.membership.call_peer(peer, &take).await?;
        let entries = received.deliveries.iter().map(|it| &it.entry);
        let memory = meter.charge(entries, Some(reserved));
        meter.hand_over(memory, &mut received.deliveries);
        Ok(received)
    }

    pub(super) async fn take_for_peer(
        &self,
        shards: &[ShardId],
        request: &Receive,
    ) -> Result<Received> {
        let mut received = match self.take_here(shards, request).await {
            // The peer decides how long its receive waits for memory, and whether it may wait at all.
            Err(Error::Overloaded(_)) => self.fill(shards, request).await?,
            received => received?,
        };
        if let Some(supply) = self.polls.supplies.lock().get(request.queue) {
            received.demand = supply.demand(Instant::now());
        }
        Ok(received)
    }

    async fn take_here(&self, shards: &[ShardId], request: &Receive) -> Result<Received> {
        let [only] = *shards else {
            return self.fill(shards, request).await;
        };
        let mut received = Received::default();
        match self.membership.enter(only) {
            Some(guard) => received.deliveries = guard.shard.receive(request).await?,
            None => received.is_partial = true,
        }
        Ok(received)
    }

    /// Fills one receive from several shards, whose commits overlap.
    async fn fill(&self, shards: &[ShardId], request: &Receive) -> Result<Received> {
        let (mut received, mut rest, mut parts) =
            (Received::default(), request.clone(), Vec::new());
        for shard in shards {
            let Some(guard) = self.membership.enter(*shard) else {
                received.is_partial = true;
                continue;
            };
            let leased = guard.shard.lease_now(&rest);
            if let Some(Leased { entries, lacks, .. }) = leased.peek() {
                received.is_partial |= lacks.is_some();
                if entries.is_empty() {
                    continue;
                }
                let bytes: usize = entries.iter().map(|it| it.size as usize).sum();
                rest.max = rest.max.saturating_sub(entries.len());
                rest.bytes_max = rest.bytes_max.map(|max| max.saturating_sub(bytes));
            }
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
}
