//! The topic and queues of a history. Each queue tries one feature, so that its expected contents stay simple.

use fanwise_engine::{Edit, Engine};
use fanwise_model::{
    Api, Archive, Change, DeadLetter, DeadLetterMoment, DedupScope, Error, FilterSource, Id,
    Millis, Ordering, Queue, Subscription, Topic,
};
use fastrand::Rng;

use crate::site::Shape;
use crate::world::{Pace, World};

pub const TOPIC: &str = "orders.fifo";
/// In a cluster, a topic that gets no messages. It draws queues and the job to another shard than that of [`TOPIC`].
pub const IDLE_TOPIC: &str = "idle.fifo";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Takes every message of the topic.
    Plain,
    /// Takes the even ones.
    Filtered,
    /// Is sent to directly.
    Direct,
    /// Is purged, whole or by group, and deleted and made again.
    Purged,
    /// Loses and regains its subscription.
    Toggled,
    /// Subscribes late, with a replay from the start.
    Replayed,
    /// Keeps messages for a short time.
    Brief,
    /// Gives up on messages, and gets them back through move tasks.
    Fragile,
    FragileDead,
    /// The same, unordered.
    Loose,
    LooseDead,
    /// Transactions move each message from the one to the other.
    RelayIn,
    RelayOut,
}

impl Role {
    pub const ALL: [Self; 13] = [
        Self::Plain,
        Self::Filtered,
        Self::Direct,
        Self::Purged,
        Self::Toggled,
        Self::Replayed,
        Self::Brief,
        Self::Fragile,
        Self::FragileDead,
        Self::Loose,
        Self::LooseDead,
        Self::RelayIn,
        Self::RelayOut,
    ];

    pub fn key(self) -> String {
        format!("{self:?}")
    }

    pub fn dead_letters(self) -> Option<Self> {
        match self {
            Self::Fragile => Some(Self::FragileDead),
            Self::Loose => Some(Self::LooseDead),
            _ => None,
        }
    }

    /// For a dead-letter queue its source, and for any other itself.
    pub fn family(self) -> Self {
        Self::ALL
            .into_iter()
            .find(|it| it.dead_letters() == Some(self))
            .unwrap_or(self)
    }

    pub fn id(self, engine: &Engine) -> Result<Id, Error> {
        engine
            .queue(&self.key())
            .map(|it| it.meta.id)
            .ok_or(Error::NoSuchQueue)
    }

    fn is_subscribed_at_first(self) -> bool {
        self.family() == self && !matches!(self, Self::Direct | Self::Replayed | Self::RelayOut)
    }
}

/// In the order of [`Role::ALL`].
pub struct QueueSpec {
    pub role: Role,
    pub ordering: Ordering,
    pub delay: Millis,
    pub retention: Option<Millis>,
    pub dead_letter: Option<DeadLetter>,
}

pub fn specs(shape: Shape, rng: &mut Rng, pace: &Pace) -> Vec<QueueSpec> {
    let any_fifo =
        |rng: &mut Rng| Ordering::Fifo([DedupScope::Resource, DedupScope::Group][rng.usize(..2)]);
    let fifo = any_fifo(rng);
    let spec = |role: Role| QueueSpec {
        role,
        ordering: match (role.family(), shape) {
            (Role::Loose, _) => Ordering::Unordered,
            (_, Shape::Server) => fifo,
            // Its receipts must lie on one shard, with the relays' mark.
            (Role::RelayIn, _) => Ordering::Fifo(DedupScope::Resource),
            // The scope decides where a queue lives, so messages are transferred between shards for those that differ.
            _ => any_fifo(rng),
        },
        delay: if rng.u8(..5) == 0 {
            3 * pace.producer
        } else {
            0
        },
        retention: (role == Role::Brief).then_some(4 * pace.consumer),
        dead_letter: role.dead_letters().map(|queue| DeadLetter {
            queue: queue.key(),
            max_receives: rng.u32(1..3),
            moment: [DeadLetterMoment::NextReceive, DeadLetterMoment::LeaseEnd][rng.usize(..2)],
        }),
    };
    Role::ALL.map(spec).into()
}

impl QueueSpec {
    pub fn queue(&self, edit: &mut Edit) -> Queue {
        let meta = edit.new_meta(Api::Aws, self.role.key(), self.role.key());
        let mut queue = Queue::new(meta, self.ordering);
        queue.delay = self.delay;
        queue.retention = self.retention.unwrap_or(queue.retention);
        queue.dead_letter = self.dead_letter.clone();
        queue
    }
}

pub fn topic(engine: &Engine) -> Result<Id, Error> {
    engine
        .topic(TOPIC)
        .map(|it| it.meta.id)
        .ok_or(Error::NoSuchTopic)
}

pub fn subscription(edit: &mut Edit, topic: Id, role: Role) -> Subscription {
    let meta = edit.new_meta(Api::Aws, role.key(), role.key());
    let mut subscription = Subscription::new(meta, topic, role.key());
    if role == Role::Filtered {
        subscription.filter = Some(FilterSource::AttributePolicy(
            r#"{"parity":["even"]}"#.into(),
        ));
    }
    subscription
}

pub async fn create(world: &World) {
    let create = |edit: &mut Edit| {
        if edit.catalog().topics.get(TOPIC).is_some() {
            return Ok(());
        }
        // Both have one, since a job goes to an input with an archive first.
        let archive = Some(Archive {
            keep: 30 * 86_400_000,
            since: 0,
        });
        if world.site.is_cluster() {
            let meta = edit.new_meta(Api::Aws, IDLE_TOPIC.into(), IDLE_TOPIC.into());
            edit.push(Change::PutTopic(Topic {
                meta,
                ordering: Ordering::Fifo(DedupScope::Resource),
                archive,
            }));
        }
        let meta = edit.new_meta(Api::Aws, TOPIC.into(), TOPIC.into());
        let topic = meta.id;
        edit.push(Change::PutTopic(Topic {
            meta,
            ordering: world.specs[Role::Plain as usize].ordering,
            archive,
        }));
        for spec in &world.specs {
            let queue = spec.queue(edit);
            edit.push(Change::PutQueue(queue));
            if spec.role.is_subscribed_at_first() {
                let subscription = subscription(edit, topic, spec.role);
                edit.push(Change::PutSubscription(subscription));
            }
        }
        Ok(())
    };
    world.insist(async |engine| engine.edit(create).await).await;
}
