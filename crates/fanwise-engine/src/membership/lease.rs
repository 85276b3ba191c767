//! Staying a member: renewing the lease, evicting dead nodes, and noticing which peers and stores answer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use fanwise_store::StoreError;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{info, warn};

use super::peers::Ping;
use super::{
    Call, HEARTBEAT, LEASE, LINGER, Maintain, Member, Membership, NodeId, Owned, RETRY, Report,
    SHORT_LEASE, View, cut_off,
};

const RENEWAL_TIME_MAX: Duration = Duration::from_millis(2500);

/// After an outage of the registry every lease has run out. This is the others' time to renew.
const GRACE: Duration = Duration::from_millis(1500);

const PING_TIME: Duration = Duration::from_secs(1);
const PINGS_MISSED_MAX: u32 = 3;

impl Membership {
    /// Runs until the node has left or failed.
    pub(super) async fn run(&self, maintain: &Maintain) {
        tokio::select! {
            biased;
            () = self.0.lifecycle.stopped() => return,
            () = self.keep_lease() => {}
            () = self.ping_peers() => {}
            () = self.probe_stores() => {}
            () = self.keep_share(maintain) => {}
        }
        let id = self.forfeit();
        // If this fails, the lease runs out.
        let _ = timeout(RENEWAL_TIME_MAX, self.0.parts.registry.leave(id)).await;
        self.announce().await;
        // Peers' calls that are still on their way get an answer, and so a safe second try.
        sleep(LINGER).await;
        self.finish(Ok(()));
    }

    /// Renews the lease, and so reads the registry, without waiting for the next heartbeat.
    pub fn renew_soon(&self) {
        self.0.renew_now.notify_one();
    }

    async fn keep_lease(&self) {
        let mut steady_since = Some(Instant::now());
        loop {
            let pause = self.time_to_heartbeat().saturating_sub(RETRY);
            sleep(RETRY).await;
            let _ = timeout(pause, self.0.renew_now.notified()).await;
            let may_evict = steady_since.is_some_and(|since| since.elapsed() >= GRACE);
            let heartbeat = timeout(RENEWAL_TIME_MAX, self.heartbeat(may_evict)).await;
            match heartbeat.unwrap_or_else(|_| Err(StoreError::Backend("no answer in time".into())))
            {
                Ok(()) if steady_since.is_none() => {
                    info!("the database answers again");
                    steady_since = Some(Instant::now());
                }
                Err(error) if steady_since.take().is_some() => {
                    warn!("cannot renew this node's lease: {error}");
                }
                _ => {}
            }
        }
    }

    /// Less than usual if the lease of a peer that has gone ends sooner.
    fn time_to_heartbeat(&self) -> Duration {
        let state = self.0.state.read();
        let gone = state.gone.iter().filter_map(|id| state.view.member(*id));
        gone.filter_map(|it| SHORT_LEASE.checked_sub(it.age))
            .fold(HEARTBEAT, Duration::min)
    }

    async fn heartbeat(&self, may_evict: bool) -> Result<(), StoreError> {
        self.renew().await?;
        let (view, gone) = (self.view(), self.0.state.read().gone.clone());
        let is_over =
            |it: &&Member| it.age >= LEASE || (it.age >= SHORT_LEASE && gone.contains(&it.id));
        if let Some(dead) = view.members.iter().find(is_over).filter(|_| may_evict) {
            warn!(
                "the lease of node {} at {} has run out",
                dead.id, dead.address
            );
            self.0.parts.registry.evict(&gone).await?;
            // So that every node claims its share at once, and the evicted one is not told.
            self.renew().await?;
            self.announce().await;
        }
        Ok(())
    }

    pub(super) async fn renew(&self) -> Result<(), StoreError> {
        let parts = &self.0.parts;
        let catalog_version = self.catalog_version();
        let (started, view) = loop {
            let (id, report) = {
                let state = self.0.state.read();
                let report = Report {
                    catalog_version,
                    silent: state.silent.iter().copied().collect(),
                    reaches_stores: state.reaches_stores,
                };
                (state.id, report)
            };
            let started = parts.clock.elapsed();
            if let Some(view) = parts.registry.renew(id, &report).await? {
                break (started, view);
            }
            warn!("this node has lost its lease and its shards, and joins again");
            self.forfeit();
            let id = parts.registry.join(&parts.address).await?;
            self.0.state.write().id = id;
        };
        if view.catalog_version < catalog_version {
            let reason = "the database has lost commits: it was restored, or failed over to a standby that was behind";
            self.finish(Err(reason.into()));
            return Err(StoreError::Backend(reason.into()));
        }
        self.catch_up(view.catalog_version).await?;

        // A release that timed out can still arrive, after the shard was claimed again.
        let (id, owned) = {
            let state = self.0.state.read();
            (state.id, state.owned.clone())
        };
        let is_lost =
            |it: &&Owned| it.since < started && view.owners[it.shard.id().index()] != Some(id);
        owned
            .iter()
            .flatten()
            .filter(is_lost)
            .for_each(|it| it.shard.abandon());

        let mut state = self.0.state.write();
        let ids = |view: &View| view.members.iter().map(|it| it.id).collect::<Vec<_>>();
        let is_same = self.has_lease(&state)
            && state.view.owners == view.owners
            && ids(&state.view) == ids(&view);
        state.renewed_at = Some(started);
        state.view = Arc::new(view);
        if !is_same {
            self.0.routes_changed.send_replace(());
        }
        self.0.renewed.send_replace(());
        Ok(())
    }

    /// Ends the membership here and now, and gives the id that it had.
    pub(super) fn forfeit(&self) -> NodeId {
        let (id, owned) = {
            let state = &mut *self.0.state.write();
            state.renewed_at = None;
            (
                std::mem::take(&mut state.id),
                [&mut state.owned, &mut state.leaving].map(std::mem::take),
            )
        };
        owned
            .iter()
            .flatten()
            .flatten()
            .for_each(|it| it.shard.abandon());
        self.0.routes_changed.send_replace(());
        id
    }

    pub fn view(&self) -> Arc<View> {
        self.0.state.read().view.clone()
    }

    fn peers(&self) -> Vec<Member> {
        let state = self.0.state.read();
        let is_peer = |member: &&Member| member.id != state.id;
        state.view.members.iter().filter(is_peer).cloned().collect()
    }

    /// Makes every node look at the registry now rather than at its next heartbeat.
    pub(super) async fn announce(&self) {
        self.renew_soon();
        let peers = self.peers();
        let _ = timeout(
            HEARTBEAT,
            join_all(
                peers
                    .iter()
                    .map(|it| self.call_peer::<()>(it, &Call::Refresh)),
            ),
        )
        .await;
    }

    async fn ping_peers(&self) {
        let mut missed: BTreeMap<NodeId, u32> = BTreeMap::new();
        loop {
            let (next, peers) = (Instant::now() + PING_TIME, self.peers());
            let answers = join_all(peers.iter().map(|it| self.ping(it, PING_TIME))).await;
            let answers = peers.iter().zip(answers);
            self.note_gone(answers.clone());
            let (before, mut silent) = (std::mem::take(&mut missed), BTreeSet::new());
            for (peer, _) in answers.filter(|(_, it)| *it != Ping::Answered) {
                let count = before.get(&peer.id).map_or(1, |it| it.saturating_add(1));
                missed.insert(peer.id, count);
                if count == PINGS_MISSED_MAX {
                    warn!("node {} at {} does not answer", peer.id, peer.address);
                }
                if count >= PINGS_MISSED_MAX {
                    silent.insert(peer.id);
                    // Unless a successor has the address by now.
                    if !peers
                        .iter()
                        .any(|it| it.address == peer.address && it.id > peer.id)
                    {
                        self.0.parts.network.hang_up(&peer.address);
                    }
                }
            }
            if std::mem::replace(&mut self.0.state.write().silent, silent.clone()) != silent {
                self.0.routes_changed.send_replace(());
            }
            sleep_until(next).await;
        }
    }

    fn note_gone<'a>(&self, pings: impl Iterator<Item = (&'a Member, Ping)>) {
        let state = &mut *self.0.state.write();
        // A successor that is still starting has the port, and does not answer yet.
        let is_gone = |(peer, ping): &(&Member, Ping)| match ping {
            Ping::Answered => false,
            Ping::Missed => state.gone.contains(&peer.id),
            Ping::Gone => true,
        };
        let gone: Vec<NodeId> = pings.filter(is_gone).map(|(peer, _)| peer.id).collect();
        if gone != state.gone {
            state.gone = gone;
            self.renew_soon();
        }
    }

    /// A lease says only that the first database answers, and shards lie in the others too.
    async fn probe_stores(&self) {
        let (mut did_answer, mut streak) = (true, 0u32);
        let registry = &self.0.parts.registry;
        let mut probe = registry.probe();
        loop {
            let next = Instant::now() + PING_TIME;
            // A late probe is a miss but goes on, or a database that is slow to connect to would never answer.
            let probed = timeout(PING_TIME, &mut probe).await;
            if probed.is_ok() {
                probe = registry.probe();
            }
            let answers = matches!(probed, Ok(Ok(())));
            if std::mem::replace(&mut did_answer, answers) != answers {
                streak = 0;
            }
            streak = streak.saturating_add(1);
            if streak == PINGS_MISSED_MAX && !answers {
                warn!("one of the databases does not answer");
            }
            self.0.state.write().reaches_stores = (streak >= PINGS_MISSED_MAX).then_some(answers);
            sleep_until(next).await;
        }
    }

    /// Returns once this node must give up its shards, because it cannot reach its peers or a database.
    pub(super) async fn until_cut_off(&self, id: NodeId) {
        let mut renewed = self.0.renewed.subscribe();
        while !cut_off(&self.view()).contains(&id) && renewed.changed().await.is_ok() {}
    }
}
