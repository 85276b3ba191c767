//! Replays a topic's archive into a subscription, a slice in each commit. It runs on the topic's home shard.
//!
//! A replay has a reader, whose mark is its position in the log. The mark commits with each slice's copies, so a crash
//! repeats and skips nothing. To go live, every shard must switch at one point of the log. So the last step is made in
//! the status [`ReplayStatus::Closing`], in which no shard takes a publish to the topic.

use std::collections::BTreeSet;
use std::time::Duration;

use fanwise_model::{Change, Error, Id, Reader, Replay, ReplayStatus, Subscription};
use tokio::time::sleep;

use crate::Result;
use crate::router::Router;
use crate::router::operations::Flush;
use crate::shard::Shard;

const READER_PREFIX: &str = "replay/";
const SLICE_MESSAGES: u64 = 1024;
const SLICE_BYTES: usize = 4 << 20;

/// How long to wait when no replay can go on: its end is in the future, or the server is full.
const PAUSE: Duration = Duration::from_millis(200);

fn reader_key(subscription: Id) -> String {
    format!("{READER_PREFIX}{}", subscription.0)
}

fn reader(subscription: &Subscription) -> Reader {
    Reader::new(reader_key(subscription.meta.id), subscription.topic, 0)
}

/// Gives a reader to each running replay that has none, in the shard's first commit.
///
/// A single server of release 0.1.0 kept the position in the replay's status instead.
pub(crate) fn upgrade(shard: &Shard) -> Result<()> {
    for id in shard.replaying() {
        let key = reader_key(id);
        let found = shard.lookup(|it| {
            it.subscriptions
                .by_id(id)
                .filter(|_| it.reader(&key).is_none())
                .cloned()
        });
        if let Some(subscription) = found
            && let Some(ReplayStatus::Running { next_offset }) =
                subscription.replay.map(|it| it.status)
        {
            let position = shard.lock()?.0.broker.mark(&key).unwrap_or(next_offset);
            shard.follow(&[Change::PutReader(reader(&subscription))]);
            shard.lock()?.0.broker.set_mark(&key, Some(position));
        }
    }
    Ok(())
}

/// Runs the replays of the logs on `home`, until that shard's term ends.
pub(crate) async fn run(term: &Router, home: &Shard) -> Result<()> {
    let mut changes = home.catalog_changes();
    loop {
        // A replay that was called off still has a reader to delete.
        let id = |it: &Reader| it.key.strip_prefix(READER_PREFIX)?.parse().ok().map(Id);
        let mut subscriptions: BTreeSet<Id> = home.lookup(|it| {
            it.readers_with_prefix(READER_PREFIX)
                .filter(|reader| home.has_log(it, reader.topic))
                .filter_map(id)
                .collect()
        });
        subscriptions.extend(home.replaying());
        if subscriptions.is_empty() {
            changes.changed().await.map_err(|_| Error::Stopped)?;
            continue;
        }
        let mut has_moved = false;
        for id in subscriptions {
            match (Replayer { term, home }).step(id).await {
                Err(Error::Stopped) => return Err(Error::Stopped),
                // The server is full or the catalog has changed: the next round looks again.
                moved => has_moved |= moved == Ok(true),
            }
        }
        if !has_moved {
            sleep(PAUSE).await;
        }
    }
}

struct Replayer<'a> {
    term: &'a Router,
    home: &'a Shard,
}

/// Where a replay stands after a slice.
struct Progress {
    next_offset: u64,
    has_moved: bool,
    is_past_until: bool,
    /// How many more messages the log had when the slice began.
    left: u64,
}

impl Replayer<'_> {
    /// Returns whether anything was done.
    async fn step(&self, id: Id) -> Result<bool> {
        let (home, key) = (self.home, reader_key(id));
        let (subscription, archive, has_reader) = home.lookup(|catalog| {
            let subscription = catalog.subscriptions.by_id(id);
            let archive = subscription.and_then(|it| catalog.topics.by_id(it.topic)?.archive);
            (
                subscription.cloned(),
                archive,
                catalog.reader(&key).is_some(),
            )
        });
        let replay = subscription.as_ref().and_then(|it| it.replay);
        let Some((subscription, replay)) = subscription.zip(replay.filter(|it| !it.is_over()))
        else {
            let dropped = self.term.edit(|edit| {
                let subscription = edit.catalog().subscriptions.by_id(id);
                if subscription.is_none_or(|it| it.replay.is_none_or(Replay::is_over)) {
                    edit.push(Change::DeleteReader(key));
                }
                Ok(true)
            });
            return dropped.await;
        };
        let Some(archive) = archive else {
            return self.set_status(&subscription, ReplayStatus::Failed).await;
        };
        let started = home.now();
        let status = match replay.status {
            _ if !has_reader => ReplayStatus::Pending,
            ReplayStatus::Pending => {
                let from = replay.from.max(archive.since);
                let next_offset = home
                    .seek_log(subscription.topic, 0, from, archive.keep)
                    .await?;
                home.feed(&subscription, &[], &key, next_offset).await?;
                ReplayStatus::Running { next_offset }
            }
            ReplayStatus::Closing => return self.go_live(&subscription, replay).await,
            _ => {
                let fed = self.feed_slice(&subscription, replay).await?;
                match replay.until {
                    Some(until) if fed.is_past_until || (fed.left == 0 && until < started) => {
                        ReplayStatus::Completed
                    }
                    None if fed.left <= SLICE_MESSAGES / 2 => {
                        // Publishes are held only once every shard is known to answer, and no other replay comes between.
                        self.flush_outboxes().await?;
                        self.set_status(&subscription, ReplayStatus::Closing)
                            .await?;
                        let closing = with_status(&subscription, ReplayStatus::Closing);
                        return self.go_live(&closing, replay).await;
                    }
                    _ => return Ok(fed.has_moved),
                }
            }
        };
        self.set_status(&subscription, status).await
    }

    /// Feeds the rest of the log while it stands still. Whatever happens, publishes then go on.
    async fn go_live(&self, closing: &Subscription, replay: Replay) -> Result<bool> {
        let mut next_offset = self.position(closing).await?;
        let feed_rest = async {
            // After this no shard takes a publish, whichever node opens it.
            self.term.sync_catalog().await?;
            // Twice, since a transaction's message goes to the shard of its group, and from there to the log.
            self.flush_outboxes().await?;
            self.flush_outboxes().await?;
            loop {
                let fed = self.feed_slice(closing, replay).await?;
                next_offset = fed.next_offset;
                if fed.left == 0 {
                    return Ok::<_, Error>(());
                }
            }
        };
        let outcome = feed_rest.await;
        let status = match outcome {
            Ok(()) => ReplayStatus::Completed,
            Err(_) => ReplayStatus::Running { next_offset },
        };
        self.set_status(closing, status).await?;
        outcome.map(|()| true)
    }

    /// Waits until whatever is on its way between shards has arrived.
    async fn flush_outboxes(&self) -> Result<()> {
        self.term.call_all(&Flush()).await.map(drop)
    }

    /// Stores a replay's status, with a reader while it lasts. Fails if the subscription has changed.
    async fn set_status(&self, subscription: &Subscription, status: ReplayStatus) -> Result<bool> {
        let stored = self.term.edit(|edit| {
            let current = edit.catalog().subscriptions.by_id(subscription.meta.id);
            if current.is_none_or(|current| **current != *subscription) {
                return Err(Error::Conflict);
            }
            let reader = reader(subscription);
            edit.push(Change::PutSubscription(with_status(subscription, status)));
            edit.push(match status {
                ReplayStatus::Completed | ReplayStatus::Failed => Change::DeleteReader(reader.key),
                _ => Change::PutReader(reader),
            });
            Ok(true)
        });
        stored.await
    }

    async fn position(&self, subscription: &Subscription) -> Result<u64> {
        let key = reader_key(subscription.meta.id);
        self.home
            .call(|broker, _| broker.mark(&key).ok_or(Error::Conflict))
            .await
    }

    /// Returns once this slice and all before it are in the subscription's queue.
    async fn feed_slice(&self, subscription: &Subscription, replay: Replay) -> Result<Progress> {
        let (home, topic) = (self.home, subscription.topic);
        let log = home.log_status(topic).await?;
        let position = self.position(subscription).await?;
        // What has left the archive since the last slice is past its retention.
        let first = position.max(log.first);
        let offsets = first..log.end.min(first + SLICE_MESSAGES);
        let mut messages = home.read_log(topic, offsets, SLICE_BYTES).await?;
        let next_offset = first + messages.len() as u64;
        let until = replay.until.unwrap_or(u64::MAX);
        // A stamp from before the clock was set back says nothing about those that follow.
        let era = home.timeline()?.0.setbacks().last().map_or(0, |it| it.era);
        let is_past_until = messages
            .last()
            .is_some_and(|it| it.era == era && it.arrived > until);
        messages.retain(|it| (replay.from..=until).contains(&it.arrived));
        if next_offset > position {
            let key = reader_key(subscription.meta.id);
            home.feed(subscription, &messages, &key, next_offset)
                .await?;
        }
        home.transfers_taken(|_| true).await?;
        Ok(Progress {
            next_offset,
            has_moved: next_offset > position,
            is_past_until,
            left: log.end.saturating_sub(next_offset),
        })
    }
}

fn with_status(subscription: &Subscription, status: ReplayStatus) -> Subscription {
    Subscription {
        replay: subscription.replay.map(|it| Replay { status, ..it }),
        ..subscription.clone()
    }
}
