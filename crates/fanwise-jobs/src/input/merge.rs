//! Merges the logs of a job's inputs into their one order: by arrival, then as the server accepted them.
//!
//! When the system clock is set back, arrival times start over. So the logs are read one era at a time: see [`Clocks`].

use std::collections::{BTreeSet, VecDeque};
use std::future::pending;
use std::sync::Arc;

use fanwise_engine::cluster::ShardId;
use fanwise_engine::{Engine, Logged};
use fanwise_model::{Error, Id, Time};
use futures_util::future::{select_all, try_join_all};

use super::clocks::Clocks;
use super::kafka::{Feed, Feeds, load_clock};
use super::log;
use super::read_ahead::ReadAhead;
use crate::Result;
use crate::store::{Checkpoint, Cursor};

pub(crate) const READ_BYTES: usize = 512 << 10;

pub(crate) struct MergedLogs {
    engine: Engine,
    logs: Vec<Log>,
    /// Further logs whose ends are wanted as of the same moment, each with its end.
    watched: Vec<(Id, u64)>,
    clocks: Clocks,
}

struct Log {
    name: String,
    topic: Id,
    shard: ShardId,
    /// The first offset that is not in `read`.
    unread: u64,
    end: u64,
    read: VecDeque<Logged>,
    /// How many offsets each stored message has.
    scale: u64,
    /// Only a packed log uses it.
    ahead: ReadAhead,
    /// For a Kafka input that is still being fed: its feed, and its clock as of `end`.
    kafka: Option<(Arc<Feed>, Time)>,
}

impl Log {
    fn needs_read(&self) -> bool {
        self.read.is_empty() && self.unread < self.end
    }
}

impl MergedLogs {
    pub fn new(engine: Engine, position: &Checkpoint, feeds: &Feeds) -> Self {
        let log = |it: &Cursor| Log {
            name: it.input.clone(),
            topic: it.topic,
            shard: engine.shard_of_log(it.topic),
            unread: it.next,
            end: it.next,
            read: VecDeque::new(),
            scale: log::scale(&engine, it.topic),
            ahead: ReadAhead::default(),
            kafka: feeds.get(&it.topic).map(|feed| (feed.clone(), 0)),
        };
        let logs: Vec<Log> = position.cursors.iter().map(log).collect();
        let eras = (logs.iter()).map(|it| (it.shard, position.era_of(&engine, it.topic)));
        let eras = eras.chain([(engine.shard(), position.era)]);
        Self {
            clocks: Clocks::new(eras, position.other_shards.ending.clone()),
            logs,
            engine,
            watched: Vec::new(),
        }
    }

    /// Whether any lies on another shard than the job.
    pub fn has_remote_log(&self) -> bool {
        self.clocks.shards().count() > 1
    }

    /// The logs on a shard, and then the watched ones, each with its end.
    fn on(&self, shard: ShardId, end: impl Fn(&Log) -> Option<u64>) -> Vec<(Id, u64)> {
        let logs = self.logs.iter().filter(|it| it.shard == shard);
        let watched = self.watched.iter().filter(|_| shard == self.engine.shard());
        let ends = logs.filter_map(|it| Some((it.topic, end(it)?)));
        ends.chain(watched.copied()).collect()
    }

    /// Takes in all that has arrived by now. It costs a commit on each shard that has one of the logs.
    pub async fn extend(&mut self) -> Result<()> {
        for log in &mut self.logs {
            if let Some((_, clock)) = &mut log.kafka {
                *clock = load_clock(&self.engine, log.topic).await?;
            }
        }
        let this = &*self;
        let ask = |shard| async move {
            let topics = Vec::from_iter(this.on(shard, |_| Some(0)).into_iter().map(|it| it.0));
            let frontier = this.engine.on_shard(shard).frontier(&topics).await;
            frontier.map(|it| (shard, it))
        };
        for (shard, frontier) in try_join_all(this.clocks.shards().map(ask)).await? {
            let mut ends = frontier.logs.iter().map(|it| it.end);
            let logs = self.logs.iter_mut().filter(|it| it.shard == shard);
            (logs.zip(&mut ends)).for_each(|(log, end)| log.end = end * log.scale);
            (self.watched.iter_mut().zip(ends)).for_each(|(log, end)| log.1 = end);
            let horizon = (frontier.time + 1).min(self.kafka_clock());
            self.clocks.advance(shard, horizon, frontier.setbacks);
        }
        Ok(())
    }

    fn feeds(&self) -> impl Iterator<Item = &(Arc<Feed>, Time)> {
        self.logs.iter().flat_map(|it| &it.kafka)
    }

    fn kafka_clock(&self) -> Time {
        self.feeds()
            .map(|(_, clock)| *clock)
            .min()
            .unwrap_or(Time::MAX)
    }

    /// Follows the end of a log that is no input, from the next [`MergedLogs::extend`] on.
    pub fn watch(&mut self, topic: Id) {
        self.watched.push((topic, 0));
    }

    /// The end of a log that is watched. Whatever arrived before the horizon lies below it.
    pub fn end_of(&self, topic: Id) -> u64 {
        self.watched
            .iter()
            .find(|it| it.0 == topic)
            .map_or(0, |it| it.1)
    }

    /// Leaves out what arrived from this time on, until the next [`MergedLogs::extend`].
    pub fn end_at(&mut self, time: Time) {
        self.clocks.end_at(time);
    }

    /// Every message of this era that arrived before this time is known.
    pub fn horizon(&self) -> Time {
        self.clocks.horizon()
    }

    /// Whether the era has ended on some shards, but [`MergedLogs::choose_ending_eras`] has yet to be called.
    pub fn needs_choice_of_eras(&self) -> bool {
        self.clocks.needs_choice()
    }

    pub fn choose_ending_eras(&mut self) -> BTreeSet<ShardId> {
        self.clocks.choose_ending().clone()
    }

    /// False while the job's own shard waits for the end of others' eras.
    pub fn is_home_running(&self) -> bool {
        self.clocks.is_running(self.engine.shard())
    }

    /// Goes on to the next eras, if there are any. Call it once the horizon is reached.
    pub fn next_eras(&mut self) -> Vec<(ShardId, u64)> {
        self.clocks.next_eras()
    }

    /// Tells the Kafka inputs the next time that the job needs, which is `due` unless a message comes before.
    ///
    /// Gives `due` if only the server's clock has yet to reach it. Otherwise [`MergedLogs::grown`] does the waiting.
    pub fn await_time(&self, due: Option<Time>) -> Option<Time> {
        let awaited = self
            .peek()
            .map(|(_, arrived)| arrived + 1)
            .into_iter()
            .chain(due)
            .min();
        for (feed, _) in self.feeds() {
            feed.awaited
                .send_if_modified(|it| std::mem::replace(it, awaited) != awaited);
            feed.has_read.notify_one();
        }
        due.filter(|it| *it <= self.kafka_clock())
    }

    /// Waits until there may be a message to take.
    pub async fn grown(&self) -> Result<()> {
        if self
            .peek()
            .is_some_and(|(_, arrived)| arrived < self.kafka_clock())
        {
            return Ok(());
        }
        let grown_on = |shard| async move {
            let is_emptied = |it: &Log| it.kafka.is_none() && it.read.is_empty();
            let ends = self.on(shard, |it| is_emptied(it).then(|| it.unread / it.scale));
            if ends.is_empty() {
                return pending().await;
            }
            match self.engine.on_shard(shard).log_grown(&ends).await {
                // Its node may only have handed it over, long after the wait began.
                Err(Error::Unavailable) => Ok(()),
                grown => grown,
            }
        };
        let any_log = select_all(self.clocks.shards().map(grown_on).map(Box::pin));
        let any_clock = async {
            let each: Vec<_> = self
                .feeds()
                .map(|(feed, clock)| Box::pin(feed.passed(*clock)))
                .collect();
            match each.is_empty() {
                true => pending().await,
                false => select_all(each).await.0,
            }
        };
        tokio::select! {
            biased;
            (grown, ..) = any_log => Ok(grown?),
            passed = any_clock => passed,
        }
    }

    /// Whether the next message cannot be known without a [`MergedLogs::fill`].
    pub fn is_starved(&self) -> bool {
        self.logs.iter().any(Log::needs_read)
    }

    pub async fn fill(&mut self) -> Result<()> {
        for log in self.logs.iter_mut().filter(|it| it.needs_read()) {
            let offsets = log.unread..log.end;
            let feed = log.kafka.as_ref().map(|(feed, _)| &**feed);
            let read = match log.scale {
                1 => self.engine.read_log(log.topic, offsets, READ_BYTES).await,
                _ => log.ahead.next(&self.engine, log.topic, offsets, feed).await,
            };
            log.read = match read {
                Err(Error::LogTrimmed { offset, first }) => {
                    let what = if log.scale == 1 {
                        "events"
                    } else {
                        "batches of events"
                    };
                    return Err(crate::Error::Refused(format!(
                        "the log of {} outgrew its size limit and lost {} {what} that the job had not read; \
                         start the job with --from to go on without them",
                        log.name,
                        first - offset
                    )));
                }
                read => read?.into(),
            };
            log.unread = log.read.back().map_or(log.unread, |it| it.offset + 1);
            let era = self.clocks.era_of(log.shard);
            log.read.retain(|it| it.era >= era);
        }
        Ok(())
    }

    /// The input that has the next message, and that message's arrival.
    pub fn peek(&self) -> Option<(usize, Time)> {
        let clocks = &self.clocks;
        let heads = self.logs.iter().enumerate().filter_map(|(input, log)| {
            let head = log.read.front()?;
            let is_due = head.era == clocks.era_of(log.shard) && clocks.is_running(log.shard);
            is_due.then_some((head, input))
        });
        heads
            .min_by_key(|(it, _)| (it.arrived, it.id.number))
            .map(|(it, input)| (input, it.arrived))
    }

    pub fn pop(&mut self, input: usize) -> Option<Logged> {
        self.logs[input].read.pop_front()
    }
}
