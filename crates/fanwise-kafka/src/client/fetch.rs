//! Keeps a buffer of each partition filled, with one fetch at a time from each leader, and reads records from them.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::fmt::Display;
use std::time::Duration;

use fanwise_account::Reservation;
use futures_util::future::select_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchRequest, TopicName};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout, timeout_at};

use super::broker::Broker;
use super::cluster::{Cluster, Led, READ_COMMITTED};
use super::records::{Batch, KafkaRecord, Records};
use super::{NO_EPOCH, check};
use crate::Failure;
use crate::batch::Record;
use crate::merge::Polled;

const FETCH_BYTES_MAX: usize = 16 << 20;
/// How long a broker may wait for a record, in milliseconds. The short wait is for a fetch that leaves out a full
/// buffer, since that may soon have room.
const WAIT_LONG: i32 = 500;
const WAIT_SHORT: i32 = 10;
/// The least time between two fetches that are expected to bring nothing.
const IDLE_PAUSE: Duration = Duration::from_millis(50);

#[derive(Default)]
struct Buffer {
    batches: VecDeque<Batch>,
    bytes: usize,
}

/// What has been fetched and not yet read.
pub(crate) struct Buffers<'a> {
    buffers: Vec<RefCell<Buffer>>,
    /// A buffer is full with this much, and one fetch adds about as much at most.
    share: usize,
    /// The bytes of all buffers, and of the batches that are being read.
    held: Cell<usize>,
    /// It never falls below `memory_min`, half of which is kept for answers on their way and for commits.
    memory: RefCell<Reservation>,
    memory_min: u64,
    /// How many leaders have yet to answer a fetch.
    unanswered: Cell<usize>,
    has_room: Notify,
    has_fetched: &'a Notify,
}

impl<'a> Buffers<'a> {
    pub fn new(cluster: &Cluster, memory: Reservation, has_fetched: &'a Notify) -> Self {
        let count = cluster.partitions();
        Self {
            buffers: (0..count).map(|_| RefCell::default()).collect(),
            share: (memory.amount() as usize / 8 / count).clamp(16 << 10, 1 << 20),
            held: Cell::new(0),
            memory_min: memory.amount(),
            memory: memory.into(),
            unanswered: cluster.leaders().len().into(),
            has_room: Notify::new(),
            has_fetched,
        }
    }

    /// Fetches from these offsets on, until it fails.
    pub fn fill<'b>(
        &'b self,
        cluster: &Cluster,
        offsets: &[i64],
    ) -> impl Future<Output = Result<Infallible, Failure>> + use<'a, 'b> {
        let fetchers = Vec::from_iter(cluster.leaders().iter().map(|(host, led)| {
            let place = |led: &Led| Place {
                epoch: led.epoch,
                next: offsets[led.partition],
                end: 0,
                served: 0,
            };
            let fetcher = Fetcher {
                broker: Broker::new(&cluster.connector, host),
                topic: cluster.topic.clone(),
                places: led.iter().map(|it| (it.partition, place(it))).collect(),
                answers: 0,
                buffers: self,
            };
            Box::pin(fetcher.run())
        }));
        async { select_all(fetchers).await.0 }
    }

    /// Waits until every leader has answered a fetch.
    pub async fn answered(&self) {
        while self.unanswered.get() > 0 {
            self.has_fetched.notified().await;
        }
    }

    fn has_room(&self, partition: usize) -> bool {
        self.buffers[partition].borrow().bytes < self.share
    }

    fn count(&self, added: usize, freed: usize) -> Result<(), Failure> {
        self.held.set(self.held.get() + added - freed);
        let needed = (self.memory_min / 2 + self.held.get() as u64).max(self.memory_min);
        self.memory
            .borrow_mut()
            .try_resize(needed)
            .map_err(|refusal| {
                Failure::Unavailable(format!(
                    "the partitions' batches take too much memory: {refusal}"
                ))
            })
    }
}

/// How far a partition has been fetched.
struct Place {
    /// Of its leader.
    epoch: i32,
    next: i64,
    /// As of the last answer.
    end: i64,
    /// The number of the last answer that had records of it.
    served: u64,
}

/// Fetches the partitions of one leader.
struct Fetcher<'a> {
    broker: Broker,
    topic: TopicName,
    places: BTreeMap<usize, Place>,
    answers: u64,
    buffers: &'a Buffers<'a>,
}

impl Fetcher<'_> {
    async fn run(mut self) -> Result<Infallible, Failure> {
        let buffers = self.buffers;
        loop {
            // A fetch of idle partitions would be in the way when a busy one gets room.
            let is_behind = self.wanted().any(|(_, it)| it.next < it.end);
            if !is_behind && self.wanted().count() < self.places.len() {
                timeout(IDLE_PAUSE, buffers.has_room.notified()).await.ok();
            }
            while self.wanted().next().is_none() {
                buffers.has_room.notified().await;
            }
            let (began, has_room) = (Instant::now(), buffers.has_room.notified());
            let answer = self.broker.ask(&self.request()).await?;
            check(answer.error_code, || "fetch records".into())?;
            self.answers += 1;
            for data in answer.responses.into_iter().flat_map(|it| it.partitions) {
                self.accept(data)?;
            }
            buffers
                .unanswered
                .update(|it| it - usize::from(self.answers == 1));
            let has_records = self.places.values().any(|it| it.served == self.answers);
            if has_records || self.answers == 1 {
                buffers.has_fetched.notify_one();
            } else {
                timeout_at(began + IDLE_PAUSE, has_room).await.ok();
            }
        }
    }

    fn wanted(&self) -> impl Iterator<Item = (&usize, &Place)> {
        (self.places.iter()).filter(|(partition, _)| self.buffers.has_room(**partition))
    }

    fn request(&self) -> FetchRequest {
        let (mut wanted, share) = (Vec::from_iter(self.wanted()), self.buffers.share);
        // A broker gives a batch that exceeds the limits only for the first partition with records, so they take turns.
        wanted.sort_by_key(|(_, it)| it.served);
        let partitions = wanted.iter().map(|(partition, place)| {
            FetchPartition::default()
                .with_partition(**partition as i32)
                .with_current_leader_epoch(place.epoch)
                .with_fetch_offset(place.next)
                .with_partition_max_bytes(share as i32)
        });
        let topic = FetchTopic::default()
            .with_topic(self.topic.clone())
            .with_partitions(partitions.collect());
        let may_wait = self.answers > 0 && wanted.len() == self.places.len();
        FetchRequest::default()
            .with_max_wait_ms(if may_wait { WAIT_LONG } else { WAIT_SHORT })
            .with_min_bytes(1)
            .with_max_bytes((share * wanted.len()).min(FETCH_BYTES_MAX) as i32)
            .with_isolation_level(READ_COMMITTED)
            .with_topics(vec![topic])
    }

    fn accept(&mut self, data: PartitionData) -> Result<(), Failure> {
        let partition = data.partition_index as usize;
        let Some(place) = self.places.get_mut(&partition) else {
            return Ok(());
        };
        if data.error_code == ResponseError::OffsetOutOfRange.code() {
            let cause = format!(
                "partition {partition} no longer has offset {}, which is to be read next, as after retention or after \
                 the topic was made again",
                place.next
            );
            // A new reader first compares the offsets, and so can say which are lost.
            return Err(match self.answers {
                1 => Failure::Lost(cause),
                _ => Failure::Changed(cause),
            });
        }
        check(data.error_code, || format!("read partition {partition}"))?;
        place.end = match data.last_stable_offset {
            ..0 => data.high_watermark,
            offset => offset,
        };
        let aborted = data.aborted_transactions.iter().flatten();
        let aborted = aborted.map(|it| (it.first_offset, it.producer_id.0));
        let batches = Batch::split(&data.records.unwrap_or_default(), aborted.collect());
        let batches = batches.map_err(|cause| unreadable(partition, place.next, cause))?;
        let mut buffer = self.buffers.buffers[partition].borrow_mut();
        let before = buffer.bytes;
        for batch in batches {
            if batch.end > place.next {
                (place.next, place.served) = (batch.end, self.answers);
                buffer.bytes += batch.memory();
                buffer.batches.push_back(batch);
            }
        }
        self.buffers.count(buffer.bytes - before, 0)
    }
}

fn unreadable(partition: usize, offset: i64, cause: impl Display) -> Failure {
    Failure::Unavailable(format!(
        "cannot read a batch of partition {partition} at or after offset {offset}: {cause}"
    ))
}

/// Where a partition is being read.
struct Cursor {
    records: Records,
    /// No record before this offset is to come. Compaction and transactions leave offsets without one.
    next: i64,
    /// Of the leader that wrote the batch before that offset.
    epoch: i32,
}

/// Reads the buffers, a record at a time.
pub(crate) struct Partitions<'a> {
    buffers: &'a Buffers<'a>,
    cursors: Vec<Cursor>,
}

impl<'a> Partitions<'a> {
    pub fn new(buffers: &'a Buffers, offsets: &[i64]) -> Self {
        let cursor = |next: &i64| Cursor {
            records: Records::default(),
            next: *next,
            epoch: NO_EPOCH,
        };
        Self {
            buffers,
            cursors: offsets.iter().map(cursor).collect(),
        }
    }

    #[inline]
    pub fn poll(&mut self, partition: usize) -> Result<Polled<KafkaRecord>, Failure> {
        loop {
            let cursor = &mut self.cursors[partition];
            match cursor.records.take() {
                // A fetch gives the whole batch that holds its offset.
                Ok(Some(record)) if record.offset() < cursor.next => {}
                Ok(Some(record)) => {
                    (cursor.next, cursor.epoch) = (record.offset() + 1, record.epoch);
                    return Ok(Polled::Record(record));
                }
                Ok(None) => {
                    if !self.open_next_batch(partition)? {
                        return Ok(Polled::Nothing(self.cursors[partition].next));
                    }
                }
                Err(cause) => return Err(unreadable(partition, cursor.next, cause)),
            }
        }
    }

    /// False if none has been fetched.
    fn open_next_batch(&mut self, partition: usize) -> Result<bool, Failure> {
        let (buffers, cursor) = (self.buffers, &mut self.cursors[partition]);
        if cursor.records.batch.end > cursor.next {
            (cursor.next, cursor.epoch) = (cursor.records.batch.end, cursor.records.batch.epoch);
        }
        let mut freed = cursor.records.release();
        let mut buffer = buffers.buffers[partition].borrow_mut();
        let batch = buffer.batches.pop_front();
        let has_batch = batch.is_some();
        if let Some(batch) = batch {
            let was_full = buffer.bytes >= buffers.share;
            buffer.bytes -= batch.memory();
            if was_full && buffer.bytes < buffers.share {
                buffers.has_room.notify_waiters();
            }
            freed += batch.memory();
            cursor.records =
                (batch.open()).map_err(|cause| unreadable(partition, cursor.next, cause))?;
        }
        buffers.count(cursor.records.memory(), freed)?;
        Ok(has_batch)
    }

    /// The offset after all that has been polled of a partition, with the epoch of what lies before it.
    pub fn reached(&self, partition: usize) -> (i64, i32) {
        let cursor = &self.cursors[partition];
        (cursor.next, cursor.epoch)
    }
}
