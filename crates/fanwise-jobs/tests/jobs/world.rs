//! A server that can be killed and restarted, with a clock that only tests move and a database that outlives it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use fanwise_engine::account::Account;
use fanwise_engine::{Clock, Engine, Limits, Parts, Transaction};
use fanwise_jobs::{Access, Applied, Jobs, Options, Source, Start, Status};
use fanwise_model::{Api, Change, DedupScope, Id, Message, Ordering, Queue, Receive, Time, Topic};
use fanwise_outputs::{Error, Output, Progress, Row, Target};
use fanwise_sql::Timestamp;
use fanwise_store::{Batch, MemoryStore, Store};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tokio::time::{Instant, sleep};

/// A whole hour, from which tests count their seconds.
const EPOCH: Time = 1_800_000_000_000;
const STEP: Duration = Duration::from_millis(5);

pub const COUNT_QUERY: &str = "SELECT DATEPART(second, System.Timestamp()) AS second, COUNT(*) AS n \
    INTO out FROM a TIMESTAMP BY at GROUP BY TumblingWindow(second, 10)";

pub fn time(seconds: f64) -> Timestamp {
    Timestamp::from_millis(EPOCH as i64 + (seconds * 1000.0) as i64)
}

/// An event that says it happened at this second.
pub fn at(seconds: f64) -> Value {
    json!({ "at": time(seconds).to_string() })
}

/// A job that reads the topic `a` and writes to the table of its own name. `more` continues the output's section.
pub fn job(name: &str, query: &str, more: &str) -> String {
    format!(
        "name = '{name}'\nquery = '''{query}'''\n[time]\nlate = '5s'\nout_of_order = '0s'\n[inputs.a]\ntopic = 'a'\n\
         [outputs.out]\nkind = 'sqlite'\npath = 'test.db'\ntable = '{name}'\n{more}"
    )
}

/// What happens to one write.
#[derive(Clone, Copy)]
pub enum Mishap {
    LostBeforeCommit,
    LostAfterCommit,
    RetryAfter(Duration),
}

#[derive(Clone, Default)]
pub struct Database {
    pub tables: BTreeMap<String, Vec<Value>>,
    pub progress: BTreeMap<(String, String), Progress>,
    pub mishaps: VecDeque<Mishap>,
    pub is_down: bool,
    /// Rows whose JSON holds this do not fit.
    pub refuses: Option<&'static str>,
    pub writes: usize,
    pub computed: u64,
}

struct Table {
    database: Arc<Mutex<Database>>,
    name: String,
    run: (String, String),
}

impl Table {
    fn store(&self, from: Progress, to: Progress, rows: &[Row]) -> Result<(), Error> {
        let database = &mut *self.database.lock();
        database.writes += 1;
        let mishap = database.mishaps.pop_front();
        let rows: Vec<String> = rows.iter().map(Row::json).collect();
        if let Some(Mishap::RetryAfter(wait)) = mishap {
            return Err(Error::Unavailable {
                message: "throttled".into(),
                retry_after: Some(wait),
            });
        } else if database.is_down || matches!(mishap, Some(Mishap::LostBeforeCommit)) {
            return Err(Error::unavailable("connection lost"));
        } else if database
            .progress
            .get(&self.run)
            .copied()
            .unwrap_or_default()
            != from
        {
            return Err(Error::unavailable("progress moved"));
        } else if database
            .refuses
            .is_some_and(|text| rows.iter().any(|row| row.contains(text)))
        {
            return Err(Error::Unfit("value refused".into()));
        }
        database.progress.insert(self.run.clone(), to);
        database
            .tables
            .entry(self.name.clone())
            .or_default()
            .extend(rows.iter().map(|it| it.parse::<Value>().unwrap()));
        mishap.map_or(Ok(()), |_| Err(Error::unavailable("connection lost")))
    }
}

#[async_trait]
impl Output for Table {
    async fn progress(&mut self) -> Result<Option<Progress>, Error> {
        let database = self.database.lock();
        match database.is_down {
            true => Err(Error::unavailable("connection refused")),
            false => Ok(Some(
                database
                    .progress
                    .get(&self.run)
                    .copied()
                    .unwrap_or_default(),
            )),
        }
    }

    async fn write(
        &mut self,
        from: Progress,
        rows: &[Row],
    ) -> Result<fanwise_outputs::Written, Error> {
        sleep(STEP).await;
        self.store(from, from.after(rows.len()), rows)
            .map(|()| fanwise_outputs::Written::Committed(from.after(rows.len())))
    }

    fn note_computed(&mut self, rows: u64) {
        self.database.lock().computed = rows;
    }

    async fn skip(&mut self, from: Progress, to: Progress) -> Result<(), Error> {
        self.store(from, to, &[])
    }

    fn close(&mut self) {}
}

struct VirtualClock(Time, Instant);

impl Clock for VirtualClock {
    fn wall(&self) -> Time {
        self.0 + self.elapsed()
    }

    fn elapsed(&self) -> u64 {
        self.1.elapsed().as_millis() as u64
    }
}

pub struct World {
    pub engine: Engine,
    pub jobs: Jobs,
    pub database: Arc<Mutex<Database>>,
    store: Arc<MemoryStore>,
    limits: Limits,
    runtime: Runtime,
}

impl World {
    /// With the topics `a` and `b`.
    pub fn new() -> Self {
        Self::with_limits(Limits::default())
    }

    pub fn with_limits(limits: Limits) -> Self {
        Self::on(MemoryStore::default(), limits)
    }

    pub fn on(store: MemoryStore, limits: Limits) -> Self {
        let world = Self::boot(store.into(), Arc::default(), limits, EPOCH);
        world.create_topic("a", Api::Aws);
        world.create_topic("b", Api::Aws);
        world
    }

    fn boot(
        store: Arc<MemoryStore>,
        database: Arc<Mutex<Database>>,
        limits: Limits,
        now: Time,
    ) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .unwrap();
        let (engine, jobs) = runtime.block_on(async {
            let clock = Arc::new(VirtualClock(now, Instant::now()));
            let parts = Parts {
                store: store.clone(),
                clock,
                limits: limits.clone(),
                secret: [7; 32],
                reads_inline: true,
            };
            let (engine, mut committer) = Engine::open(parts).unwrap();
            tokio::spawn(engine.clone().maintain());
            tokio::spawn(async move {
                loop {
                    sleep(STEP).await;
                    if committer.time_to_work() == 0 {
                        let sealed = committer.seal();
                        committer.store(sealed);
                    }
                }
            });
            let mut options = Options::new(Access::new("outputs".into()), "arn:".into());
            let shared = database.clone();
            options.connector = Box::new(move |target, origin, _| {
                let Target::Sql { table, .. } = target else {
                    panic!("tests write to SQLite")
                };
                Box::new(Table {
                    database: shared.clone(),
                    name: table.clone(),
                    run: (origin.run, origin.output),
                })
            });
            (engine.clone(), Jobs::open(engine, options).await.unwrap())
        });
        Self {
            engine,
            jobs,
            database,
            store,
            limits,
            runtime,
        }
    }

    /// Ends every task where it stands, loses what was not committed, and starts again.
    pub fn crash(&mut self) {
        *self = Self::boot(
            self.store.clone(),
            self.database.clone(),
            Limits {
                account: Account::new(*self.limits.account.sizes()),
                ..self.limits.clone()
            },
            self.now(),
        );
    }

    pub fn backup(&self) -> MemoryStore {
        let (copy, mut batch) = (MemoryStore::default(), Batch::default());
        let copying = self.store.snapshot(&mut |table, key, value| {
            batch.put(table, key, value.to_vec().into());
            std::ops::ControlFlow::Continue(())
        });
        copying.and_then(|()| copy.commit(batch)).unwrap();
        copy
    }

    /// Sets the server back, and leaves the database as it is.
    pub fn restore(&mut self, backup: MemoryStore) {
        self.store = backup.into();
        self.crash();
    }

    pub fn dead_letters(&self, job: &str) -> Vec<String> {
        let letters = self.messages(&format!("{job}-dead-letters")).into_iter();
        letters
            .map(|it| format!("{} {}", attribute(&it, "fanwise.kind"), it.body))
            .collect()
    }

    pub fn wait<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.block_on(future)
    }

    fn now(&self) -> Time {
        self.wait(async { self.engine.now() })
    }

    pub fn seconds(&self) -> f64 {
        (self.now() - EPOCH) as f64 / 1000.0
    }

    pub fn pass(&self, seconds: f64) {
        self.wait(async { sleep(Duration::from_secs_f64(seconds)).await });
    }

    pub fn until(&self, seconds: f64) {
        self.pass((seconds - self.seconds()).max(0.0));
    }

    pub fn edit(&self, change: impl FnOnce(&mut fanwise_engine::Edit) -> Change) {
        let editing = self.engine.edit(|edit| {
            let change = change(edit);
            edit.push(change);
            Ok::<_, fanwise_model::Error>(())
        });
        self.wait(editing).unwrap();
    }

    pub fn create_topic(&self, name: &str, api: Api) {
        self.edit(|edit| {
            let meta = edit.new_meta(api, format!("arn:{name}"), name.into());
            Change::PutTopic(Topic {
                meta,
                ordering: Ordering::Unordered,
                archive: None,
            })
        });
    }

    pub fn create_queue(&self, name: &str) -> Id {
        let ordering = if name.ends_with(".fifo") {
            Ordering::Fifo(DedupScope::Resource)
        } else {
            Ordering::Unordered
        };
        self.edit(|edit| {
            Change::PutQueue(Queue::new(
                edit.new_meta(Api::Aws, format!("arn:{name}"), name.into()),
                ordering,
            ))
        });
        self.engine.queue(&format!("arn:{name}")).unwrap().meta.id
    }

    pub fn topic(&self, name: &str) -> Id {
        self.engine.topic(&format!("arn:{name}")).unwrap().meta.id
    }

    pub fn publish<T: ToString>(&self, topic: &str, bodies: impl IntoIterator<Item = T>) {
        self.try_publish(topic, bodies).unwrap();
    }

    pub fn try_publish<T: ToString>(
        &self,
        topic: &str,
        bodies: impl IntoIterator<Item = T>,
    ) -> Result<(), fanwise_model::Error> {
        let messages: Vec<_> = bodies
            .into_iter()
            .map(|it| Message {
                body: it.to_string(),
                ..Message::default()
            })
            .collect();
        self.wait(self.engine.publish(self.topic(topic), &messages))
            .map(drop)
    }

    /// Publishes, at each of these seconds, an event that happened then.
    pub fn publish_live(&self, topic: &str, seconds: impl IntoIterator<Item = u32>) {
        for second in seconds {
            self.until(second.into());
            self.publish(topic, [at(second.into())]);
        }
    }

    pub fn messages(&self, queue: &str) -> Vec<Message> {
        let Some(queue) = self.engine.queue(&format!("arn:{queue}")) else {
            return Vec::new();
        };
        self.wait(self.engine.peek(queue.meta.id, 0, 1000))
            .unwrap()
            .into_iter()
            .map(|it| it.message)
            .collect()
    }

    /// Deletes what the queue has, and gives how many messages that was.
    pub fn consume(&self, queue: Id) -> usize {
        let received = self
            .wait(self.engine.receive(Receive::new(queue, 1000)))
            .unwrap();
        let consume = received.iter().map(|it| (queue, it.entry.receipt));
        let deleting = Transaction {
            consume: consume.collect(),
            ..<_>::default()
        };
        self.wait(self.engine.transact(deleting)).unwrap();
        received.len()
    }

    /// How many stored keys hold this text.
    pub fn count_keys(&self, text: &str) -> usize {
        let mut count = 0;
        let counting = self.store.snapshot(&mut |_, key, _| {
            count += usize::from(String::from_utf8_lossy(key).contains(text));
            std::ops::ControlFlow::Continue(())
        });
        counting.map(|()| count).unwrap()
    }

    pub fn try_apply(&self, toml: &str) -> fanwise_jobs::Result<Applied> {
        self.wait(self.jobs.apply(Source {
            toml: toml.into(),
            ..Source::default()
        }))
    }

    pub fn apply(&self, toml: &str) {
        self.try_apply(toml).unwrap();
    }

    /// Applies and starts a job.
    pub fn run(&self, toml: &str) {
        self.start(&self.try_apply(toml).unwrap().job.name);
    }

    pub fn start(&self, name: &str) {
        self.wait(self.jobs.start(name, Start::LastStopped))
            .unwrap();
    }

    pub fn stop(&self, name: &str) {
        self.wait(self.jobs.stop(name)).unwrap();
    }

    pub fn status(&self, name: &str) -> Status {
        self.wait(self.jobs.status(name)).unwrap()
    }

    pub fn rows(&self, table: &str) -> Vec<Value> {
        self.database
            .lock()
            .tables
            .get(table)
            .cloned()
            .unwrap_or_default()
    }

    pub fn column(&self, table: &str, name: &str) -> Vec<i64> {
        self.rows(table)
            .iter()
            .map(|row| row[name].as_i64().unwrap())
            .collect()
    }

    /// The rows of [`COUNT_QUERY`] and its like.
    pub fn counts(&self, table: &str) -> Vec<(i64, i64)> {
        self.column(table, "second")
            .into_iter()
            .zip(self.column(table, "n"))
            .collect()
    }
}

pub fn numbered(numbers: impl IntoIterator<Item = i64>) -> Vec<Value> {
    numbers.into_iter().map(|k| json!({ "k": k })).collect()
}

pub fn attribute<'a>(message: &'a Message, name: &str) -> &'a str {
    str::from_utf8(
        message
            .attributes
            .iter()
            .find(|it| it.name == name)
            .unwrap()
            .value
            .as_bytes(),
    )
    .unwrap()
}
