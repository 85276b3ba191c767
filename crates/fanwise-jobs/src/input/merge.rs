//! Merges the logs of a job's inputs into their one order: by arrival, then as the server accepted them.
//!
//! When the system clock is set back, arrival times start over. So the logs are read one era at a time: see [`Setback`].

use std::collections::VecDeque;
use std::future::pending;
use std::sync::Arc;

use fanwise_engine::{Engine, Logged};
use fanwise_model::{Error, Id, Millis, Setback, Time};
use futures_util::future::select_all;

use super::kafka::{Feed, Feeds, load_clock};
use super::log;
use super::read_ahead::ReadAhead;
use crate::Result;
use crate::store::Cursor;

pub(crate) const READ_BYTES: usize = 512 << 10;

/// Time runs on this far past the end of an era, which closes every window and join that was open then.
const RUN_OUT: Millis = 1000 * 86_400_000;

pub(crate) struct MergedLogs {
    engine: Engine,
    logs: Vec<Log>,
    /// Further logs whose ends are wanted as of the same moment, each with its end.
    watched: Vec<(Id, u64)>,
    /// Every message that arrived before this lies below its log's end.
    horizon: Time,
    /// The era whose messages are being taken.
    era: u64,
    setbacks: Vec<Setback>,
}

struct Log {
    name: String,
    topic: Id,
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
    pub fn new(engine: Engine, cursors: &[Cursor], era: u64, feeds: &Feeds) -> Self {
        let log = |it: &Cursor| Log {
            name: it.input.clone(),
            topic: it.topic,
            unread: it.next,
            end: it.next,
            read: VecDeque::new(),
            scale: log::scale(&engine, it.topic),
            ahead: ReadAhead::default(),
            kafka: feeds.get(&it.topic).map(|feed| (feed.clone(), 0)),
        };
        Self {
            logs: cursors.iter().map(log).collect(),
            engine,
            watched: Vec::new(),
            horizon: 0,
            era,
            setbacks: Vec::new(),
        }
    }

    /// Takes in all that has arrived by now. It costs a commit.
    pub async fn extend(&mut self) -> Result<()> {
        for log in &mut self.logs {
            if let Some((_, clock)) = &mut log.kafka {
                *clock = load_clock(&self.engine, log.topic).await?;
            }
        }
        let topics = self.logs.iter().map(|it| it.topic);
        let topics: Vec<Id> = topics.chain(self.watched.iter().map(|it| it.0)).collect();
        let frontier = self.engine.frontier(&topics).await?;
        let mut ends = frontier.logs.iter().map(|it| it.end);
        (self.logs.iter_mut().zip(&mut ends)).for_each(|(log, end)| log.end = end * log.scale);
        (self.watched.iter_mut().zip(ends)).for_each(|(log, end)| log.1 = end);
        (self.horizon, self.setbacks) = (
            (frontier.time + 1).min(self.kafka_clock()),
            frontier.setbacks,
        );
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
        self.horizon = self.horizon().min(time);
        self.setbacks.clear();
    }

    /// Every message of this era that arrived before this time is known.
    pub fn horizon(&self) -> Time {
        self.era_end().map_or(self.horizon, |it| it.from + RUN_OUT)
    }

    fn era_end(&self) -> Option<&Setback> {
        self.setbacks.iter().find(|it| it.era > self.era)
    }

    /// Goes on to the next era, if there is one. Call it once the horizon is reached.
    pub fn next_era(&mut self) -> Option<u64> {
        self.era = self.era_end()?.era;
        Some(self.era)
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
        let emptied = self
            .logs
            .iter()
            .filter(|it| it.kafka.is_none() && it.read.is_empty());
        let ends = emptied.map(|it| (it.topic, it.unread / it.scale));
        let ends: Vec<_> = ends.chain(self.watched.iter().copied()).collect();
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
            grown = self.engine.log_grown(&ends), if !ends.is_empty() => Ok(grown?),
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
            log.read.retain(|it| it.era >= self.era);
        }
        Ok(())
    }

    /// The input that has the next message, and that message's arrival.
    pub fn peek(&self) -> Option<(usize, Time)> {
        let heads = self
            .logs
            .iter()
            .enumerate()
            .filter_map(|(input, log)| Some((log.read.front()?, input)));
        heads
            .filter(|(it, _)| it.era == self.era)
            .min_by_key(|(it, _)| (it.arrived, it.id.number))
            .map(|(it, input)| (input, it.arrived))
    }

    pub fn pop(&mut self, input: usize) -> Option<Logged> {
        self.logs[input].read.pop_front()
    }
}
