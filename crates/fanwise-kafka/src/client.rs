//! All calls to librdkafka. They block.

use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use fanwise_outputs::{Access, Reach, as_driver};
use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, Statistics, TopicPartitionList};

use crate::Failure;
use crate::address::Address;
use crate::batch::Record;

const TIMEOUT: Duration = Duration::from_secs(10);
const METADATA_TIMEOUT: Duration = Duration::from_secs(5);
/// Each costs a queue and a fetch buffer.
const PARTITIONS_MAX: usize = 10_000;

#[derive(Default)]
pub(crate) struct Context {
    /// It says more than the timeout that it leads to.
    last_error: Mutex<Option<String>>,
    /// The advertised brokers as `host:port`, if statistics are on.
    advertised: Mutex<Vec<String>>,
}

impl ClientContext for Context {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("Kafka client: {facility} {message}");
    }

    fn stats(&self, statistics: Statistics) {
        let learned = statistics
            .brokers
            .into_values()
            .filter(|it| it.source == "learned");
        *self.advertised.lock() = learned.map(|it| it.nodename).collect();
    }

    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::{AllBrokersDown, GroupAuthorizationFailed, PartitionEOF};
        if !matches!(
            error.rdkafka_error_code(),
            Some(AllBrokersDown | GroupAuthorizationFailed | PartitionEOF)
        ) {
            *self.last_error.lock() = Some(reason.into());
        }
    }
}

impl ConsumerContext for Context {}

pub(crate) struct Client {
    consumer: Arc<BaseConsumer<Context>>,
    topic: String,
    access: Arc<Access>,
}

/// What a partition's queue gave.
pub(crate) enum Fetched<'a> {
    Record(BorrowedMessage<'a>),
    /// The client has fetched all that the partition has.
    End,
    Nothing,
}

/// A partition's fetched records.
pub(crate) struct Queue(PartitionQueue<Context>, usize);

/// The settings for reaching the brokers.
pub(crate) fn config(address: &Address) -> Result<ClientConfig, Failure> {
    // Otherwise OpenSSL would free its tables at the exit of the process, under the client's threads.
    openssl_sys::init();
    let mut config = ClientConfig::new();
    let protocol = match (address.url.tls, address.login.is_some()) {
        (true, true) => "sasl_ssl",
        (true, false) => "ssl",
        (false, true) => "sasl_plaintext",
        (false, false) => "plaintext",
    };
    config
        .set("bootstrap.servers", address.list())
        .set("security.protocol", protocol)
        .set("client.id", "fanwise")
        .set("socket.keepalive.enable", "true")
        .set("enable.metrics.push", "false");
    if let Some(login) = &address.login {
        config
            .set("sasl.mechanism", login.mechanism)
            .set("sasl.username", &login.user)
            .set("sasl.password", &login.password);
    }
    if address.url.tls {
        // The linked OpenSSL does not know where this system keeps its authorities.
        let authorities = address.url.authorities().map_err(Failure::Unavailable)?;
        let mut pem = String::new();
        for certificate in authorities {
            let lines = certificate
                .chunks(48)
                .map(|it| BASE64_STANDARD.encode(it) + "\n");
            pem += &format!(
                "-----BEGIN CERTIFICATE-----\n{}-----END CERTIFICATE-----\n",
                String::from_iter(lines)
            );
        }
        config.set("ssl.ca.pem", pem);
    }
    Ok(config)
}

impl Client {
    /// Fails if the cluster advertises a broker that the job may not reach.
    ///
    /// The library cannot be asked before it connects, and sends any request to an advertised broker as soon as it knows
    /// one. So this client sends none, leaves a second between its connections, and shows the brokers in its statistics.
    pub fn check_brokers(mut config: ClientConfig, access: Arc<Access>) -> Result<(), Failure> {
        config
            .set("reconnect.backoff.ms", "2000")
            .set("statistics.interval.ms", "10");
        let (client, began) = (Self::new(&config, "", access)?, Instant::now());
        while began.elapsed() < METADATA_TIMEOUT {
            client.consumer.poll(Duration::from_millis(5));
            let advertised = client.consumer.context().advertised.lock().clone();
            for (name, port) in advertised
                .iter()
                .map(|it| it.rsplit_once(':').unwrap_or((it, "")))
            {
                client.check_broker(name.trim_matches(['[', ']']), port.parse().unwrap_or(0))?;
            }
            if !advertised.is_empty() {
                return Ok(());
            }
        }
        Err(client.explain("no broker answers"))
    }

    fn check_broker(&self, name: &str, port: u16) -> Result<(), Failure> {
        let allowed = self.access.check(Reach::Host { name, port });
        allowed.map_err(|it| Failure::Unavailable(format!("Kafka advertises a broker, and {it}")))
    }

    /// A client that fetches about `partition_bytes` ahead in each partition.
    pub fn for_records(
        mut config: ClientConfig,
        topic: &str,
        access: Arc<Access>,
        partition_bytes: u64,
    ) -> Result<Self, Failure> {
        config
            // The client assigns partitions only if it has the name of a group. It does not join it.
            .set("group.id", "fanwise")
            .set("enable.auto.commit", "false")
            .set("enable.auto.offset.store", "false")
            .set("auto.offset.reset", "error")
            .set("isolation.level", "read_committed")
            .set("check.crcs", "true")
            .set("enable.partition.eof", "true")
            .set("max.partition.fetch.bytes", partition_bytes.to_string())
            .set(
                "queued.max.messages.kbytes",
                (partition_bytes >> 10).to_string(),
            )
            // The client's own overhead for a record is some hundred bytes.
            .set("queued.min.messages", (partition_bytes >> 7).to_string())
            // A broker answers in order, so every other request waits for a fetch of idle partitions.
            .set("fetch.wait.max.ms", "50")
            .set("fetch.queue.backoff.ms", "5")
            .set("reconnect.backoff.max.ms", "1000");
        Self::new(&config, topic, access)
    }

    fn new(config: &ClientConfig, topic: &str, access: Arc<Access>) -> Result<Self, Failure> {
        let consumer = config
            .create_with_context(Context::default())
            .map_err(|error| {
                Failure::Unavailable(match error {
                    // Its own text quotes the value.
                    KafkaError::ClientConfig(_, _, key, _) => {
                        format!("the Kafka client refuses its {key}")
                    }
                    other => other.to_string(),
                })
            })?;
        Ok(Self {
            consumer: Arc::new(consumer),
            topic: topic.into(),
            access,
        })
    }

    /// Takes the client's reports off its queue. Records never come there, since each partition has its own.
    pub fn serve(&self) {
        while self.consumer.poll(Duration::from_millis(1)).is_some() {}
    }

    /// The failure, with the client's last error as its cause.
    pub fn explain(&self, what: impl std::fmt::Display) -> Failure {
        self.serve();
        Failure::Unavailable(match self.consumer.context().last_error.lock().take() {
            Some(cause) => format!("{what}: {cause}"),
            None => what.to_string(),
        })
    }

    /// How many partitions the topic has. Fails if a broker of the cluster is one that the job may not reach.
    pub fn partitions(&self) -> Result<usize, Failure> {
        let metadata = self
            .consumer
            .fetch_metadata(Some(&self.topic), METADATA_TIMEOUT);
        let metadata = metadata.map_err(|_| self.explain("no broker answers"))?;
        for broker in metadata.brokers() {
            self.check_broker(broker.host(), broker.port() as u16)?;
        }
        let topic = metadata.topics().first();
        let refusal = match (
            topic.and_then(|it| it.error()).map(Into::into),
            topic.map_or(0, |it| it.partitions().len()),
        ) {
            (None, count @ 1..=PARTITIONS_MAX) => return Ok(count),
            (Some(RDKafkaErrorCode::UnknownTopicOrPartition), _) | (None, 0) => {
                "the topic does not exist".into()
            }
            (None, _) => format!("the topic has more than {PARTITIONS_MAX} partitions"),
            (Some(code), _) => code.to_string(),
        };
        Err(Failure::Unavailable(refusal))
    }

    pub fn cluster(&self) -> Option<String> {
        self.consumer.client().fetch_cluster_id(Duration::ZERO)
    }

    /// Each partition's first offset, its end, or its first offset from a time on, which is -1 if it has none.
    ///
    /// An end is the last stable offset, which lies before any open transaction.
    pub fn offsets(&self, partitions: usize, which: Offset) -> Result<Vec<i64>, Failure> {
        let asked = self.list(std::iter::repeat_n(which, partitions))?;
        let found = self.consumer.offsets_for_times(asked, TIMEOUT);
        let found = found
            .map_err(|error| self.explain(format!("cannot get the topic's offsets ({error})")))?;
        let mut offsets = vec![-1; partitions];
        for element in found.elements() {
            let partition = element.partition();
            match (
                element.error(),
                element.offset(),
                offsets.get_mut(partition as usize),
            ) {
                (Ok(()), Offset::Offset(offset), Some(slot)) => *slot = offset,
                (Ok(()), Offset::End, _) if matches!(which, Offset::Offset(_)) => {}
                _ => {
                    return Err(self.explain(format!(
                        "partition {partition} has no leader that gives its offsets"
                    )));
                }
            }
        }
        Ok(offsets)
    }

    fn list(&self, offsets: impl Iterator<Item = Offset>) -> Result<TopicPartitionList, Failure> {
        let mut list = TopicPartitionList::new();
        for (offset, partition) in offsets.zip(0..) {
            // Setting the offset by the partition's number would search the list.
            let added = list
                .add_partition(&self.topic, partition)
                .set_offset(offset);
            added.map_err(|error| self.explain(error))?;
        }
        Ok(list)
    }

    /// Starts to fetch. The calling thread is unparked whenever an empty queue gets a record.
    pub fn fetch_from(&self, offsets: &[i64]) -> Result<Vec<Queue>, Failure> {
        let mut queues = Vec::new();
        for partition in 0..offsets.len() {
            let queue = self
                .consumer
                .split_partition_queue(&self.topic, partition as i32);
            let mut queue =
                queue.ok_or_else(|| self.explain("the client has no queue for a partition"))?;
            let thread = std::thread::current();
            queue.set_nonempty_callback(move || thread.unpark());
            queues.push(Queue(queue, partition));
        }
        let list = self.list(offsets.iter().map(|it| Offset::Offset(*it)))?;
        self.consumer
            .assign(&list)
            .map_err(|error| self.explain(error))?;
        Ok(queues)
    }

    /// For each partition, the offset after what has been polled. That includes the markers that end transactions.
    pub fn polled(&self, partitions: usize) -> Result<Vec<i64>, Failure> {
        let mut offsets = vec![0; partitions];
        for element in self
            .consumer
            .position()
            .map_err(|error| self.explain(error))?
            .elements()
        {
            if let (Offset::Offset(offset), Some(slot)) = (
                element.offset(),
                offsets.get_mut(element.partition() as usize),
            ) {
                *slot = offset;
            }
        }
        Ok(offsets)
    }
}

impl Queue {
    #[inline]
    pub fn poll(&self, client: &Client) -> Result<Fetched<'_>, Failure> {
        let Self(queue, partition) = self;
        match queue.poll(Duration::ZERO) {
            Some(Ok(record)) => Ok(Fetched::Record(record)),
            None => Ok(Fetched::Nothing),
            Some(Err(KafkaError::PartitionEOF(_))) => Ok(Fetched::End),
            Some(Err(error)) => Err(match error.rdkafka_error_code() {
                Some(RDKafkaErrorCode::AutoOffsetReset | RDKafkaErrorCode::LogTruncation) => {
                    Failure::Lost(format!(
                        "partition {partition} no longer has the offset that is to be read next, as after retention or \
                     after the topic was made again"
                    ))
                }
                _ => client.explain(format!("cannot read partition {partition}")),
            }),
        }
    }
}

impl Record for BorrowedMessage<'_> {
    fn offset(&self) -> i64 {
        Message::offset(self)
    }

    fn timestamp(&self) -> Option<i64> {
        Message::timestamp(self).to_millis()
    }

    fn key(&self) -> Option<&[u8]> {
        Message::key(self)
    }

    fn value(&self) -> Option<&[u8]> {
        self.payload()
    }

    fn headers(&self) -> impl Iterator<Item = (&str, &[u8])> {
        // The library panics at a name that is not UTF-8, which the protocol forbids. Such a record loses its headers.
        let all =
            Message::headers(self).and_then(|it| as_driver(|| Vec::from_iter(it.iter())).ok());
        all.into_iter()
            .flatten()
            .filter_map(|it| Some((it.key, it.value?)))
    }
}
