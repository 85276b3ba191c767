//! A job whose inputs live on different shards gives the rows that it would give beside each of them.

use fanwise_engine::Transaction;
use fanwise_jobs::{Access, Jobs, Options, Source, Start};
use fanwise_model::Archive;
use serde_json::Value;

use super::*;
use crate::support::{FIFO, queue, topic};

const HOUR: u64 = 3_600_000;

/// Each node has the home of one topic. A job lies beside the first of its inputs.
struct Setting {
    nodes: Nodes,
    jobs: Vec<Jobs>,
    topics: Vec<Id>,
    sent: usize,
}

impl Setting {
    async fn new(seed: u64, keep: Option<u64>) -> Self {
        let nodes = Nodes::three(seed).await;
        nodes.clock.error.store(10 * HOUR, Relaxed);
        seconds(15).await;
        let (mut jobs, mut topics) = (Vec::new(), Vec::new());
        for (number, engine) in nodes.engines.iter().enumerate() {
            let options = Options::new(Access::new("outputs".into()), String::new());
            jobs.push(Jobs::open(engine.clone(), options).await.unwrap());
            let archive = |it: &mut Topic| it.archive = keep.map(|keep| Archive { keep, since: 0 });
            topics.push(topic(engine, &format!("t{number}"), FIFO, archive).await);
        }
        let it = Self {
            nodes,
            jobs,
            topics,
            sent: 0,
        };
        assert!(it.owner(0) != it.owner(1) && ![it.owner(0), it.owner(1)].contains(&it.owner(2)));
        it
    }

    fn owner(&self, topic: usize) -> usize {
        (self.nodes).owner_of(home(&self.nodes.engines[0], &format!("t{topic}")))
    }

    /// A node that the tests leave alone.
    fn engine(&self) -> &Engine {
        &self.nodes.engines[self.owner(2)]
    }

    fn jobs(&self) -> &Jobs {
        &self.jobs[self.owner(2)]
    }

    async fn start(&self, name: &str, select: &str, inputs: &[usize], from: Start) {
        self.apply(name, select, inputs).await;
        self.jobs().start(name, from).await.unwrap();
    }

    /// Its rows go to a queue of its name.
    async fn apply(&self, name: &str, select: &str, inputs: &[usize]) {
        if self.engine().queue(name).is_none() {
            queue(self.engine(), name, FIFO).await;
        }
        let select_all = |it: &usize| format!("SELECT n FROM t{it}");
        let union = Vec::from_iter(inputs.iter().map(select_all)).join(" UNION ");
        let section = |it: &usize| format!("inputs.t{it} = {{ topic = 't{it}', keep = '1s' }}\n");
        let toml = format!(
            "name = '{name}'
            query = 'WITH events AS ({union}) {select}'
            outputs.output = {{ kind = 'queue', queue = '{name}' }}
            {}",
            String::from_iter(inputs.iter().map(section))
        );
        let source = Source {
            toml,
            ..Source::default()
        };
        self.jobs().apply(source).await.unwrap();
    }

    /// To the first two topics in turn.
    async fn publish(&mut self, count: usize) {
        for number in self.sent..self.sent + count {
            let message = Message {
                body: format!(r#"{{"n":{number}}}"#),
                ..numbered(0, number)
            };
            let topic = self.topics[number % 2];
            self.engine().publish(topic, &[message]).await.unwrap();
            sleep(Duration::from_millis(37)).await;
        }
        self.sent += count;
    }

    async fn rows(&self, name: &str) -> Vec<Value> {
        seconds(30).await;
        let rows = empty(self.engine(), self.engine().queue(name).unwrap().meta.id).await;
        let parse = |it: &Delivery| serde_json::from_str(&it.message.body).unwrap();
        rows.iter().map(parse).collect()
    }

    /// Sets the clock ahead while the node of one of the first two topics is dead, so that only the other's shard sees it.
    async fn set_clock_ahead_without(&self, topic: usize) {
        self.nodes.machines[self.owner(topic)].kill();
        self.set_clock(20);
        sleep(Duration::from_millis(1100)).await;
        let seeing = self.engine().beside_log(self.topics[1 - topic]);
        seeing.frontier(&[]).await.unwrap();
    }

    fn set_clock(&self, hours: u64) {
        self.nodes.clock.error.store(hours * HOUR, Relaxed);
    }
}

const STAMPS: &str = "SELECT n, System.Timestamp() AS t FROM events";
const WINDOWS: &str =
    "SELECT COUNT(*) AS events, SUM(n) AS total FROM events GROUP BY TumblingWindow(second, 1)";

fn numbers(rows: &[Value], column: &str) -> Vec<usize> {
    let number = |it: &Value| it[column].as_f64().unwrap() as usize;
    rows.iter().map(number).collect()
}

#[tokio::test(start_paused = true)]
async fn jobs_on_different_shards_give_a_message_the_same_time() {
    let mut it = Setting::new(70, None).await;
    it.start("both", STAMPS, &[0, 1], Start::LastStopped).await;
    it.start("second", STAMPS, &[1], Start::LastStopped).await;
    it.nodes.machines[it.owner(1)].set_faults(fanwise_sim::memory::Faults {
        lag: 200,
        ..<_>::default()
    });
    it.publish(40).await;
    let both = it.rows("both").await;
    assert_eq!(numbers(&both, "n"), Vec::from_iter(0..40));
    let of_second = Vec::from_iter(both.into_iter().skip(1).step_by(2));
    assert_eq!(of_second, it.rows("second").await);
}

#[tokio::test(start_paused = true)]
async fn a_job_reads_the_past_of_every_archive() {
    let mut it = Setting::new(71, Some(HOUR)).await;
    it.publish(4).await;
    let from = fanwise_sql::Timestamp::from_millis(it.engine().now() as i64 - 10);
    it.publish(10).await;
    it.start("past", STAMPS, &[0, 1], Start::Time(from)).await;
    assert_eq!(numbers(&it.rows("past").await, "n"), Vec::from_iter(4..14));
}

#[tokio::test(start_paused = true)]
async fn a_log_on_another_shard_is_kept_until_it_is_read_and_then_trimmed() {
    let mut it = Setting::new(72, None).await;
    it.start("both", STAMPS, &[0, 1], Start::LastStopped).await;
    it.jobs().stop("both").await.unwrap();
    it.publish(20).await;
    seconds(60).await;
    it.jobs().start("both", Start::LastStopped).await.unwrap();
    assert_eq!(numbers(&it.rows("both").await, "n"), Vec::from_iter(0..20));
    it.publish(2).await;
    seconds(30).await;
    let log = it.engine().log_status(it.topics[1]).await.unwrap();
    assert_eq!((log.first.min(10), log.end), (10, 11));
}

#[tokio::test(start_paused = true)]
async fn a_log_on_another_shard_is_trimmed_though_a_crash_left_its_reader_behind() {
    let mut it = Setting::new(76, None).await;
    it.start("both", STAMPS, &[0, 1], Start::LastStopped).await;
    it.publish(20).await;
    it.jobs().stop("both").await.unwrap();
    let (engine, topic) = (it.engine(), it.topics[1]);
    let reader = engine.lookup(|it| it.readers_of(topic).next().unwrap().key.clone());
    let unmoved = Transaction {
        marks: vec![(reader, Some(0))],
        ..<_>::default()
    };
    engine.beside_log(topic).transact(unmoved).await.unwrap();
    seconds(30).await;
    assert!(engine.log_status(topic).await.unwrap().first < 5);
    it.jobs().start("both", Start::LastStopped).await.unwrap();
    assert_eq!(numbers(&it.rows("both").await, "n"), Vec::from_iter(0..20));
    assert!(engine.log_status(topic).await.unwrap().first >= 9);
}

#[tokio::test(start_paused = true)]
async fn a_log_on_another_shard_goes_when_an_edit_or_a_delete_lets_go_of_it() {
    let mut it = Setting::new(77, None).await;
    for name in ["edited", "deleted"] {
        it.apply(name, STAMPS, &[0, 1]).await;
    }
    it.publish(4).await;
    it.jobs().delete("deleted", <_>::default()).await.unwrap();
    seconds(30).await;
    assert_eq!(it.engine().log_status(it.topics[1]).await.unwrap().first, 0);
    it.start("edited", STAMPS, &[0], Start::LastStopped).await;
    assert_eq!(numbers(&it.rows("edited").await, "n"), [0, 2]);
    let log = it.engine().log_status(it.topics[1]).await;
    assert_eq!(log.err(), Some(Error::NoSuchTopic));
}

#[tokio::test(start_paused = true)]
async fn a_job_whose_input_is_silent_hides_no_other_from_its_nodes_metrics() {
    let it = Setting::new(78, None).await;
    it.start("both", STAMPS, &[0, 1], Start::LastStopped).await;
    it.start("first", STAMPS, &[0], Start::LastStopped).await;
    it.nodes.machines[it.owner(1)].set_faults(fanwise_sim::memory::Faults {
        is_paused: true,
        ..<_>::default()
    });
    let listed = it.jobs[it.owner(0)].list_here().await.unwrap();
    assert_eq!(Vec::from_iter(listed.iter().map(|it| &it.name)), ["first"]);
}

#[tokio::test(start_paused = true)]
async fn a_step_of_the_clock_from_before_a_job_was_made_does_not_part_its_inputs() {
    for blind in [0, 1] {
        let mut it = Setting::new(79, None).await;
        it.set_clock_ahead_without(blind).await;
        it.set_clock(10);
        seconds(30).await;
        it.apply("both", STAMPS, &[0, 1]).await;
        it.publish(10).await;
        it.jobs().start("both", Start::LastStopped).await.unwrap();
        assert_eq!(numbers(&it.rows("both").await, "n"), Vec::from_iter(0..10));
    }
}

#[tokio::test(start_paused = true)]
async fn each_event_counts_once_whichever_shards_see_the_clock_set_back() {
    // A shard whose node is dead while the clock goes ahead and comes back sees neither step.
    for (seed, blind) in [(73, None), (74, Some(0)), (75, Some(1))] {
        for crash_after in [None, Some(1), Some(3), Some(4)] {
            let mut it = Setting::new(seed, None).await;
            it.start("sums", WINDOWS, &[0, 1], Start::LastStopped).await;
            it.publish(50).await;
            if let Some(topic) = blind {
                it.set_clock_ahead_without(topic).await;
            }
            it.set_clock(if blind.is_some() { 10 } else { 9 });
            if let Some(wait) = crash_after.filter(|_| blind.is_none()) {
                it.publish(27 * wait).await;
                it.nodes.machines[it.owner(0)].kill();
            }
            it.publish(150).await;
            let rows = it.rows("sums").await;
            let sum = |column| numbers(&rows, column).into_iter().sum::<usize>();
            assert_eq!(
                (sum("events"), sum("total")),
                (it.sent, (0..it.sent).sum()),
                "{blind:?} {crash_after:?}"
            );
            if blind.is_some() {
                break;
            }
        }
    }
}
