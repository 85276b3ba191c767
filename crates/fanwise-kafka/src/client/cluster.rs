//! What a cluster says of a topic: which broker leads each partition, and where the partitions start and end.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use fanwise_outputs::Access;
use futures_util::future::try_join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::{
    BrokerId, ListOffsetsRequest, MetadataRequest, MetadataResponse, OffsetForLeaderEpochRequest,
    TopicName,
};
use parking_lot::Mutex;

use super::broker::{Broker, Connector};
use super::{NO_EPOCH, check};
use crate::address::Host;
use crate::position::Identity;
use crate::{Failure, Position, Source};

/// Each costs a fetch buffer.
const PARTITIONS_MAX: usize = 10_000;
const KNOWN_BROKERS_MAX: usize = 3;
/// The version of Metadata from which a broker's leader epochs are reliable.
const EPOCHS_SINCE: i16 = 9;

// In place of a time, these ask for a partition's first offset and for its end.
pub(crate) const EARLIEST: i64 = -2;
pub(crate) const LATEST: i64 = -1;
/// What a client gives where a broker would give its id.
const CONSUMER: BrokerId = BrokerId(-1);
/// The isolation level that leaves out open transactions, and names the aborted ones.
pub(super) const READ_COMMITTED: i8 = 1;

/// Some brokers that the cluster last advertised. They are asked when those in the URL do not answer.
#[derive(Clone, Default)]
pub struct KnownBrokers(Arc<Mutex<Vec<Host>>>);

/// A partition, with the epoch of its leader.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Led {
    pub partition: usize,
    pub epoch: i32,
}

#[derive(Default, PartialEq)]
struct Layout {
    identity: Identity,
    leaders: BTreeMap<Host, Vec<Led>>,
}

pub(crate) struct Cluster {
    pub(super) connector: Rc<Connector>,
    pub(super) topic: TopicName,
    known: KnownBrokers,
    /// The broker that last described the topic.
    describer: Option<Broker>,
    layout: Layout,
    /// In the layout's order. A broker answers in turn, so fetches have other connections.
    leaders: Vec<Broker>,
}

impl Cluster {
    /// Finds the topic's leaders, and does not yet connect to them.
    pub async fn find(
        source: &Source,
        access: &Arc<Access>,
        known: &KnownBrokers,
    ) -> Result<Self, Failure> {
        let connector = (source.address(access)).and_then(|it| Connector::new(it, access.clone()));
        let mut cluster = Self {
            connector: Rc::new(connector.map_err(Failure::Unavailable)?),
            topic: TopicName(source.topic.clone().into()),
            known: known.clone(),
            describer: None,
            layout: Layout::default(),
            leaders: Vec::new(),
        };
        cluster.layout = cluster.describe().await?;
        let hosts = cluster.layout.leaders.keys();
        cluster.leaders = hosts
            .map(|it| Broker::new(&cluster.connector, it))
            .collect();
        Ok(cluster)
    }

    pub fn identity(&self) -> Identity {
        self.layout.identity.clone()
    }

    pub fn partitions(&self) -> usize {
        self.layout.leaders.values().map(Vec::len).sum()
    }

    /// How many connections it has while it is fetched from.
    pub fn connections(&self) -> usize {
        1 + 2 * self.leaders.len()
    }

    pub(super) fn leaders(&self) -> &BTreeMap<Host, Vec<Led>> {
        &self.layout.leaders
    }

    pub async fn check_unchanged(&mut self) -> Result<(), Failure> {
        match self.describe().await? == self.layout {
            true => Ok(()),
            false => Err(Failure::Changed(
                "the topic has other partitions or leaders".into(),
            )),
        }
    }

    async fn describe(&mut self) -> Result<Layout, Failure> {
        let topic = MetadataRequestTopic::default().with_name(Some(self.topic.clone()));
        let request = MetadataRequest::default()
            .with_topics(Some(vec![topic]))
            .with_allow_auto_topic_creation(false);
        let (mut brokers, mut first_failure) = (Vec::from_iter(self.describer.take()), None);
        for host in (self.connector.address.brokers.iter()).chain(self.known.0.lock().iter()) {
            if brokers.iter().all(|it| it.host != *host) {
                brokers.push(Broker::new(&self.connector, host));
            }
        }
        for mut broker in brokers {
            match broker.ask(&request).await {
                Ok(answer) => {
                    let has_epochs = broker.version::<MetadataRequest>() >= Some(EPOCHS_SINCE);
                    self.describer = Some(broker);
                    *self.known.0.lock() = hosts(&answer)
                        .take(KNOWN_BROKERS_MAX)
                        .map(|it| it.1)
                        .collect();
                    return layout(&answer, has_epochs, &self.connector.access);
                }
                Err(failure) => first_failure = first_failure.or(Some(failure)),
            }
        }
        Err(first_failure.unwrap_or(Failure::Unavailable("the URL names no broker".into())))
    }

    /// Each partition's first offset from a time on, which is -1 if it has none.
    ///
    /// The end that [`LATEST`] gives is the last stable offset, which lies before any open transaction.
    pub async fn offsets(&mut self, time: i64) -> Result<Vec<i64>, Failure> {
        let (mut offsets, topic) = (vec![None; self.partitions()], &self.topic);
        let ask = async |(broker, led): (&mut Broker, &Vec<Led>)| {
            let partitions = led.iter().map(|it| {
                ListOffsetsPartition::default()
                    .with_partition_index(it.partition as i32)
                    .with_current_leader_epoch(it.epoch)
                    .with_timestamp(time)
            });
            let topic = ListOffsetsTopic::default()
                .with_name(topic.clone())
                .with_partitions(partitions.collect());
            let request = ListOffsetsRequest::default()
                .with_replica_id(CONSUMER)
                .with_isolation_level(READ_COMMITTED)
                .with_topics(vec![topic]);
            broker.ask(&request).await
        };
        let leaders = self.leaders.iter_mut().zip(self.layout.leaders.values());
        let answers = try_join_all(leaders.map(ask)).await?;
        for found in answers
            .iter()
            .flat_map(|it| &it.topics)
            .flat_map(|it| &it.partitions)
        {
            let partition = found.partition_index;
            check(found.error_code, || {
                format!("get the offsets of partition {partition}")
            })?;
            if let Some(slot) = offsets.get_mut(partition as usize) {
                *slot = Some(found.offset).filter(|it| *it >= 0 || time >= 0);
            }
        }
        let missing = || Failure::Changed("a partition's leader does not give its offsets".into());
        offsets
            .into_iter()
            .collect::<Option<_>>()
            .ok_or_else(missing)
    }

    /// The partitions whose present leader lacks records that were read, each with the first such offset. That happens
    /// when a replica that was behind is made the leader.
    pub async fn truncations(&mut self, position: &Position) -> Result<Vec<(usize, i64)>, Failure> {
        let mut truncations = Vec::new();
        for (broker, led) in self.leaders.iter_mut().zip(self.layout.leaders.values()) {
            let has_new_leader = |it: &&Led| (0..it.epoch).contains(&position.epochs[it.partition]);
            let partitions = Vec::from_iter(led.iter().filter(has_new_leader).map(|it| {
                OffsetForLeaderPartition::default()
                    .with_partition(it.partition as i32)
                    .with_current_leader_epoch(it.epoch)
                    .with_leader_epoch(position.epochs[it.partition])
            }));
            if partitions.is_empty() || broker.version::<OffsetForLeaderEpochRequest>().is_none() {
                continue;
            }
            let topic = OffsetForLeaderTopic::default()
                .with_topic(self.topic.clone())
                .with_partitions(partitions);
            let request = OffsetForLeaderEpochRequest::default()
                .with_replica_id(CONSUMER)
                .with_topics(vec![topic]);
            let answer = broker.ask(&request).await?;
            for found in answer.topics.iter().flat_map(|it| &it.partitions) {
                let partition = found.partition as usize;
                check(found.error_code, || {
                    format!("confirm the offset of partition {partition}")
                })?;
                let next = position.offsets.get(partition);
                if next.is_some_and(|it| (0..*it).contains(&found.end_offset)) {
                    truncations.push((partition, found.end_offset));
                }
            }
        }
        Ok(truncations)
    }
}

fn hosts(answer: &MetadataResponse) -> impl Iterator<Item = (BrokerId, Host)> {
    answer.brokers.iter().filter_map(|it| {
        let (name, port) = (
            it.host.trim_matches(['[', ']']).into(),
            it.port.try_into().ok()?,
        );
        Some((it.node_id, Host { name, port }))
    })
}

fn layout(answer: &MetadataResponse, has_epochs: bool, access: &Access) -> Result<Layout, Failure> {
    let unknown = ResponseError::UnknownTopicOrPartition.code();
    let topic = answer.topics.first().filter(|it| it.error_code != unknown);
    let topic = topic.ok_or_else(|| Failure::Unavailable("the topic does not exist".into()))?;
    check(topic.error_code, || "find the topic's partitions".into())?;
    if !(1..=PARTITIONS_MAX).contains(&topic.partitions.len()) {
        return Err(Failure::Unavailable(format!(
            "the topic has {} partitions, and must have 1 to {PARTITIONS_MAX}",
            topic.partitions.len()
        )));
    }
    let hosts = BTreeMap::from_iter(hosts(answer));
    let described = BTreeMap::from_iter(topic.partitions.iter().map(|it| (it.partition_index, it)));
    let mut leaders = BTreeMap::<_, Vec<_>>::new();
    for partition in 0..topic.partitions.len() {
        let found = described.get(&(partition as i32));
        let (host, epoch) = found
            .and_then(|it| Some((hosts.get(&it.leader_id)?, it.leader_epoch)))
            .ok_or_else(|| Failure::Changed(format!("partition {partition} has no leader")))?;
        let epoch = if has_epochs { epoch } else { NO_EPOCH };
        leaders
            .entry(host.clone())
            .or_default()
            .push(Led { partition, epoch });
    }
    let refusal = leaders.keys().find_map(|it| it.check(access).err());
    if let Some(refusal) = refusal {
        return Err(Failure::Unavailable(format!(
            "Kafka advertises a broker, and {refusal}"
        )));
    }
    let identity = Identity {
        cluster: answer.cluster_id.as_ref().map(|it| it.to_string()),
        topic: Some(topic.topic_id.as_u128()).filter(|it| *it != 0),
    };
    Ok(Layout { identity, leaders })
}
