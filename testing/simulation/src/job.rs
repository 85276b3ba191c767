//! The one job of a history. It copies each message to a table, and sends counts by group and window to a queue.

use std::time::Duration;

use fanwise_engine::{Edit, Engine};
use fanwise_jobs::{Access, Options, Source, Start, State};
use fanwise_model::{Api, Change, Error, Millis, Queue, Subscription};
use tokio::time::timeout;

use crate::database;
use crate::history::{Promise, Violation, ensure};
use crate::resources::{self, IDLE_TOPIC, Role};
use crate::world::World;

const NAME: &str = "tally";
const INPUT: &str = "JobInput";
const COUNTS: &str = "JobCounts.fifo";
/// A node that was killed never answers.
const TIME_LIMIT: Duration = Duration::from_secs(30);
pub const WINDOW: Millis = 2000;

pub fn options(world: &World) -> Options {
    Options {
        connector: database::connector(&world.database),
        ..Options::new(Access::new("outputs".into()), String::new())
    }
}

/// The input is the topic itself, or a queue that subscribes to it.
pub async fn create(world: &World) -> Result<(), Violation> {
    let reads_queue = world.one_in(2);
    let create = async |engine: &Engine| {
        let (topic, ordering) = (
            resources::topic(engine)?,
            world.specs[Role::Plain as usize].ordering,
        );
        let edit = |edit: &mut Edit| {
            let [input, counts, subscription] = [INPUT, COUNTS, INPUT]
                .map(|name| edit.new_meta(Api::Aws, name.into(), name.into()));
            edit.push(Change::PutQueue(Queue::new(counts, ordering)));
            if reads_queue {
                edit.push(Change::PutQueue(Queue::new(input, ordering)));
                edit.push(Change::PutSubscription(Subscription::new(
                    subscription,
                    topic,
                    INPUT.into(),
                )));
            }
            Ok(())
        };
        engine.edit(edit).await
    };
    world.insist(create).await;
    let input = if reads_queue {
        format!("queue = '{INPUT}'")
    } else {
        format!("topic = '{}'", resources::TOPIC)
    };
    // With an older input the job runs on that one's shard, and reads the topic's log on another.
    let (more_query, more_sections) = match world.site.is_cluster() && world.one_in(2) {
        true => (
            " SELECT k INTO nothing FROM idle",
            format!(
                "inputs.idle = {{ topic = '{IDLE_TOPIC}' }}
                outputs.nothing = {{ kind = 'queue', queue = '{COUNTS}' }}"
            ),
        ),
        false => Default::default(),
    };
    let reads_afar = !more_query.is_empty() && !reads_queue;
    world.count("jobs with two inputs", reads_afar.into());
    let toml = format!(
        "name = '{NAME}'
        query = '''SELECT k INTO copy FROM orders
            SELECT g, COUNT(*) AS n, System.Timestamp() AS t INTO counts FROM orders GROUP BY g, TumblingWindow(millisecond, {WINDOW}){more_query}'''
        {more_sections}
        inputs.orders = {{ {input} }}
        outputs.copy = {{ kind = 'sqlite', path = 'copy.db', table = 'copy' }}
        outputs.counts = {{ kind = 'queue', queue = '{COUNTS}' }}"
    );
    let jobs = world.site.jobs();
    jobs.apply(Source {
        toml,
        ..Source::default()
    })
    .await
    .map_err(failed)?;
    jobs.start(NAME, Start::LastStopped)
        .await
        .map(drop)
        .map_err(failed)
}

fn failed(error: impl ToString) -> Violation {
    Promise::JobOutput.broken(error.to_string())
}

/// Stops the job for a while. A crash may come at any point of that.
pub async fn interrupt(world: &World) {
    let stopped = timeout(TIME_LIMIT, world.site.jobs().stop(NAME)).await;
    world.count("job stops", matches!(stopped, Ok(Ok(_))).into());
    world.pause(3 * world.pace.producer).await;
    let _ = timeout(
        TIME_LIMIT,
        world.site.jobs().start(NAME, Start::LastStopped),
    )
    .await;
}

/// Lets the job catch up and close its windows, then records its outputs.
pub async fn finish(world: &World) -> Result<(), Violation> {
    let (jobs, engine) = (world.site.jobs(), world.site.engine());
    let status = jobs.status(NAME).await.map_err(failed)?;
    ensure!(
        status.state != State::Failed,
        JobOutput,
        "the job failed: {:?}",
        status.last_error
    );
    jobs.start(NAME, Start::LastStopped).await.map_err(failed)?;
    // Longer than the longest pause between retries, and the lease on a queue input.
    crate::ending::rest(25_000).await;
    let take_counts = async {
        let queue = engine.queue(COUNTS).ok_or(Error::NoSuchQueue)?.meta.id;
        let counts = engine.peek(queue, 0, usize::MAX).await?;
        let purge = |edit: &mut Edit| {
            edit.push(Change::PurgeQueue(queue));
            Ok::<_, Error>(counts)
        };
        engine.edit(purge).await
    };
    let counts = take_counts.await.map_err(failed)?;
    let (rows, lost_connections) = {
        let database = world.database.lock();
        (database.rows.clone(), database.lost_connections)
    };
    world.count("job rows", (rows.len() + counts.len()) as u64);
    world.count("lost database connections", lost_connections);
    let history = &mut *world.history.borrow_mut();
    (history.copied, history.counted) =
        (rows, counts.into_iter().map(|it| it.message.body).collect());
    Ok(())
}
