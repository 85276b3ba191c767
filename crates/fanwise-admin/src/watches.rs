//! Keeps the recent messages of topics and queues that someone watches, and stops when no one does.
//!
//! A queue is watched through a tap in memory. A topic needs a log, and so a reader, which is stored. The reader's lease
//! is a note under the same key, so whichever server runs next ends the watch, also after a crash.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fanwise_engine::{Edit, Engine, Result, Tap, Transaction};
use fanwise_model::{Catalog, Change, Error, Id, Millis, Note, Reader, Time};
use parking_lot::Mutex;
use tokio::sync::Notify;

const KEY_PREFIX: &str = "console/watch/";
/// How long a watch outlasts a tail's last call.
pub const TAIL_LEASE: Millis = 60_000;
/// Whoever tries a query may well look at other pages before the next try.
pub const TRIAL_LEASE: Millis = 15 * 60_000;
const PAUSE: Duration = Duration::from_secs(1);
const TAPS_MAX: usize = 32;

/// How many of a watched topic's latest messages its log keeps.
const LOGGED_MAX: u64 = 10_000;

pub struct Watches {
    engine: Engine,
    taps: Mutex<BTreeMap<Id, QueueWatch>>,
    tapped: Notify,
}

struct QueueWatch {
    tap: Arc<Tap>,
    last_used: Time,
    until: Time,
}

fn lease_end(catalog: &Catalog, key: &str) -> Time {
    catalog.note(key).and_then(|it| it.expires).unwrap_or(0)
}

fn readers(catalog: &Catalog) -> impl Iterator<Item = &Reader> {
    catalog.readers_with_prefix(KEY_PREFIX)
}

impl Watches {
    pub fn new(engine: Engine) -> Self {
        Self {
            engine,
            taps: Mutex::default(),
            tapped: Notify::new(),
        }
    }

    pub fn watch_queue(&self, queue: Id, lease: Millis) -> Result<Arc<Tap>> {
        let (tap, now) = (self.engine.tap(queue), self.engine.now());
        let mut taps = self.taps.lock();
        if taps.len() >= TAPS_MAX {
            taps.retain(|_, it| it.last_used + TAIL_LEASE > now);
        }
        if taps.len() >= TAPS_MAX && !taps.contains_key(&queue) {
            let message =
                format!("{TAPS_MAX} queues are being watched already; try again in a minute");
            return Err(Error::Overloaded(message.into()));
        }
        let until = taps.get(&queue).map_or(0, |it| it.until).max(now + lease);
        let watch = QueueWatch {
            tap,
            last_used: now,
            until,
        };
        let tap = watch.tap.clone();
        taps.insert(queue, watch);
        self.tapped.notify_one();
        Ok(tap)
    }

    /// Makes sure that the topic has a log for at least half a lease.
    pub async fn watch_topic(&self, topic: Id, lease: Millis) -> Result<()> {
        let key = format!("{KEY_PREFIX}{}", topic.0);
        if self.engine.lookup(|catalog| lease_end(catalog, &key)) > self.engine.now() + lease / 2 {
            return Ok(());
        }
        let renew = |edit: &mut Edit| {
            let expires = Some(edit.now() + lease);
            edit.push(Change::PutNote(Note {
                key: key.clone(),
                value: String::new(),
                expires,
            }));
            edit.push(Change::PutReader(Reader::new(key, topic, 0)));
            Ok(())
        };
        self.engine.edit(renew).await
    }

    pub async fn maintain(self: Arc<Self>) {
        let mut changes = self.engine.catalog_changes();
        let work = async {
            loop {
                // Whatever failed is tried again in the next round.
                self.tidy().await.ok();
                let is_idle = self.taps.lock().is_empty()
                    && self
                        .engine
                        .lookup(|catalog| readers(catalog).next().is_none());
                tokio::time::sleep(PAUSE).await;
                if is_idle {
                    tokio::select! {
                        _ = changes.changed() => {}
                        () = self.tapped.notified() => {}
                    }
                }
            }
        };
        tokio::select! {
            () = self.engine.stopped() => {}
            () = work => {}
        }
    }

    async fn tidy(&self) -> Result<()> {
        let now = self.engine.now();
        self.taps.lock().retain(|_, it| it.until > now);
        let is_over = |catalog: &Catalog, reader: &Reader| {
            lease_end(catalog, &reader.key) <= now || catalog.topics.by_id(reader.topic).is_none()
        };
        if self
            .engine
            .lookup(|catalog| readers(catalog).any(|it| is_over(catalog, it)))
        {
            let end = |edit: &mut Edit| {
                let catalog = edit.catalog();
                for reader in readers(catalog).filter(|it| is_over(catalog, it)) {
                    edit.push(Change::DeleteNote(reader.key.clone()));
                    edit.push(Change::DeleteReader(reader.key.clone()));
                }
                Ok::<_, Error>(())
            };
            self.engine.edit(end).await?;
        }
        for reader in self
            .engine
            .lookup(|catalog| readers(catalog).cloned().collect::<Vec<_>>())
        {
            self.release_old_messages(reader).await?;
        }
        Ok(())
    }

    async fn release_old_messages(&self, Reader { key, topic, .. }: Reader) -> Result<()> {
        let first_kept = self
            .engine
            .log_status(topic)
            .await?
            .end
            .saturating_sub(LOGGED_MAX);
        let engine = self.engine.beside_log(topic);
        match engine.mark(&key).await? {
            Some(position) if position < first_kept => {
                let advance = Transaction {
                    expect: vec![(key.clone(), Some(position))],
                    marks: vec![(key, Some(first_kept))],
                    ..Transaction::default()
                };
                engine.transact(advance).await
            }
            _ => Ok(()),
        }
    }
}
