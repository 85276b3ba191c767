//! Has a new queue join a topic while messages are sent to it, and checks that it gets each once and in order.

use fanwise_engine::{Edit, Engine, Transaction};
use fanwise_model::{Api, Change, DedupScope, Error, Id, Message, Ordering, Queue};

use crate::ending::rest;
use crate::history::Promise;
use crate::resources::IDLE_TOPIC;
use crate::world::World;

const BODIES: [&str; 3] = ["0", "1", "2"];

/// The seconds for which a transfer may wait for a shard.
const WAIT_SECONDS_MAX: usize = 60;

pub async fn step(world: &World) {
    let key = format!("Joiner{}", world.stamp());
    let queue = create(world, &key).await;
    let join = async {
        let join = async |engine: &Engine| {
            let topic = engine.topic(IDLE_TOPIC).ok_or(Error::NoSuchTopic)?;
            engine.join_topic(&key, topic.meta.id).await
        };
        world.call(join).await;
    };
    tokio::join!(biased; join, send(world, queue));
    check(world, queue).await;
    let delete = async |engine: &Engine| {
        let delete = |edit: &mut Edit| {
            let moves = edit.catalog().queues.by_id(queue).map_or(0, |it| it.moves);
            edit.push(Change::DeleteQueue(queue));
            Ok(moves)
        };
        engine.edit(delete).await
    };
    let (_, moves) = world.insist(delete).await;
    world.count("queues that joined", moves.into());
    world.count("queues that stayed", (moves == 0).into());
}

async fn create(world: &World, key: &str) -> Id {
    let create = |edit: &mut Edit| {
        if let Some(queue) = edit.catalog().queues.get(key) {
            return Ok(queue.meta.id);
        }
        let meta = edit.new_meta(Api::Aws, key.into(), key.into());
        let (id, ordering) = (meta.id, Ordering::Fifo(DedupScope::Resource));
        edit.push(Change::PutQueue(Queue::new(meta, ordering)));
        Ok(id)
    };
    let (_, queue) = world.insist(async |engine| engine.edit(create).await).await;
    queue
}

/// A transaction commits on another shard, so its message may be on its way while the queue moves.
async fn send(world: &World, queue: Id) {
    let is_transaction = world.one_in(2);
    world.pause(world.pick(&[1, 3, 10]) * world.pace.sync).await;
    for body in BODIES {
        let messages = vec![Message {
            body: body.into(),
            group: Some("g".into()),
            dedup_id: Some(body.into()),
            ..Message::default()
        }];
        let send = async |engine: &Engine| {
            if !is_transaction {
                return engine.send(queue, &messages).await.map(drop);
            }
            let transaction = Transaction {
                send: vec![(queue, messages.clone())],
                ..Transaction::default()
            };
            engine.transact(transaction).await
        };
        world.insist(send).await;
    }
}

async fn check(world: &World, queue: Id) {
    let mut found = Vec::new();
    for _ in 0..WAIT_SECONDS_MAX {
        let peek = async |engine: &Engine| engine.peek(queue, 0, usize::MAX).await;
        let (_, messages) = world.insist(peek).await;
        found = Vec::from_iter(messages.into_iter().map(|it| it.message.body));
        if found.len() >= BODIES.len() {
            break;
        }
        rest(1000).await;
    }
    if found != BODIES {
        world.report(Promise::Order.broken(format!("a queue that was joining got {found:?}")));
    }
}
