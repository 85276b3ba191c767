//! Bursts of rows, large states, full stores and paused servers.

use fanwise_engine::Limits;
use fanwise_engine::account::{Account, Machine, Sizes};
use fanwise_jobs::{Force, State};
use fanwise_store::MemoryStore;
use serde_json::{Value, json};

use crate::world::*;

const DEVICES: i64 = 200;
const HOPS: i64 = 100;
const HOPPING: &str = "SELECT k, 6 / MIN(v) AS r, DATEPART(second, System.Timestamp()) AS second INTO out \
    FROM (SELECT k, 1 / v AS v FROM a TIMESTAMP BY at) AS s GROUP BY k, HoppingWindow(second, 100, 1)";
const COLLECTING: &str =
    "SELECT k, LEN(MAX(v)) AS n INTO out FROM a GROUP BY k, TumblingWindow(minute, 2)";

/// The index is too small for a state to borrow much.
fn with_job_memory(jobs: u64) -> World {
    World::with_limits(Limits {
        account: Account::new(Sizes {
            jobs,
            index: 256 << 10,
            ..Sizes::default()
        }),
        ..Limits::default()
    })
}

fn hopping(query: &str) -> String {
    job("j", query, "").replace("'5s'", "'1h'")
}

/// The last event, which has this `v`, closes every window of the others.
fn burst(world: &World, v: i64) {
    let event = |k, v, second| json!({ "k": k, "v": v, "at": time(second).to_string() });
    world.publish("a", (0..DEVICES).map(|k| event(k, 1, -600.0)));
    world.pass(2.0);
    world.publish("a", [event(0, v, 0.0)]);
}

fn assert_whole_burst(world: &World) {
    let expected = (0..HOPS).flat_map(|hop| (0..DEVICES).map(move |k| (hop % 60, k)));
    let rows = world.column("j", "second").into_iter();
    assert!(rows.zip(world.column("j", "k")).eq(expected));
}

#[test]
fn a_burst_is_computed_as_its_output_takes_it() {
    let world = with_job_memory(6 << 20);
    world.database.lock().is_down = true;
    world.run(&hopping(HOPPING));
    burst(&world, 1);
    world.pass(5.0);
    let (pending, memory) = (
        world.status("j").outputs[0].pending,
        &world.engine.account().jobs,
    );
    assert!(
        (1..(HOPS * DEVICES / 2) as u64).contains(&pending),
        "{pending}"
    );
    assert!((1 << 20..6 << 20).contains(&memory.used()), "{memory:?}");
    world.database.lock().is_down = false;
    world.pass(20.0);
    assert_whole_burst(&world);
    world.stop("j");
    assert_eq!(memory.used(), 0);
}

#[test]
fn a_crash_a_stop_or_an_edit_in_the_middle_of_a_burst_changes_no_row() {
    let disturbances: [fn(&mut World); 3] = [
        World::crash,
        |world| world.stop("j"),
        |world| world.apply(&hopping(&format!("{HOPPING} -- edited"))),
    ];
    for disturb in disturbances {
        let mut world = with_job_memory(6 << 20);
        world.run(&hopping(HOPPING));
        burst(&world, 1);
        while world.database.lock().tables.is_empty() {
            world.pass(0.005);
        }
        world.database.lock().is_down = true;
        world.pass(1.0);
        assert!(world.rows("j").len() < (HOPS * DEVICES) as usize);
        disturb(&mut world);
        world.database.lock().is_down = false;
        world.start("j");
        world.pass(20.0);
        assert_whole_burst(&world);
    }
}

#[test]
fn an_event_that_fails_after_the_burst_that_it_released_can_be_skipped() {
    // How much memory the job has decides where its batches end.
    for memory in [6 << 20, 1 << 30] {
        let world = with_job_memory(memory);
        world.run(&hopping(HOPPING));
        burst(&world, 0);
        world.pass(10.0);
        assert_eq!(world.status("j").state, State::Failed);
        assert_whole_burst(&world);
        world.wait(world.jobs.skip("j")).unwrap();
        world.pass(10.0);
        assert_eq!(world.status("j").state, State::Running);
        assert_eq!(world.dead_letters("j").len(), 1);
        assert_whole_burst(&world);
    }
}

#[test]
fn an_event_that_fails_after_many_rows_of_its_own_needs_an_edit() {
    let world = World::new();
    let query =
        "SELECT 1 / x.ArrayValue AS k INTO out FROM a CROSS APPLY GetArrayElements(a.xs) AS x";
    world.run(&job("j", query, ""));
    world.publish(
        "a",
        [json!({ "xs": ([vec![1; 12_000], vec![0]].concat()) })],
    );
    world.pass(5.0);
    let error = world.status("j").last_error.unwrap().message;
    assert!(
        !error.contains("job skip") && error.contains("corrected query"),
        "{error}"
    );
    assert!(world.wait(world.jobs.skip("j")).is_err());
    world.apply(&job("j", &query.replace("1 / x", "x"), ""));
    world.pass(5.0);
    assert_eq!(world.column("j", "k"), [vec![1; 12_000], vec![0]].concat());
}

#[test]
fn an_event_that_fails_after_many_rows_of_its_own_can_be_dead_lettered_without_its_neighbours() {
    let world = World::new();
    let query =
        "SELECT 6 / x.ArrayValue AS k INTO out FROM a CROSS APPLY GetArrayElements(a.xs) AS x";
    world.run(&job("j", query, ""));
    let lists = [vec![2], [vec![1; 12_000], vec![0]].concat(), vec![3]];
    world.publish("a", lists.map(|xs| json!({ "xs": xs })));
    world.pass(5.0);
    let before = world.column("j", "k");
    assert_eq!(before[..2], [3, 6]);
    world.apply(&format!(
        "on_bad_event = 'dead-letter'\n{}",
        job("j", query, "")
    ));
    world.pass(5.0);
    assert_eq!(world.column("j", "k"), [before, vec![2]].concat());
    assert_eq!(world.dead_letters("j").len(), 1);
}

#[test]
fn a_state_of_small_values_outgrows_the_memory_for_jobs_and_is_loaded_again() {
    let mut world = World::with_limits(Limits {
        account: Account::new(Sizes::of(Machine {
            memory: 16 << 20,
            files: 1024,
            stores_in_memory: false,
            is_node: false,
        })),
        ..Limits::default()
    });
    let query = "SELECT GetArrayLength(Collect(xs)) AS n INTO out FROM a GROUP BY TumblingWindow(minute, 1)";
    world.run(&job("j", query, ""));
    // Saved, it stays under a 64th of the memory.
    for _ in 0..2 {
        world.publish("a", vec![json!({ "xs": vec![1; 1000] }); 60]);
        world.pass(5.0);
        world.crash();
        world.pass(5.0);
    }
    let account = world.engine.account();
    assert!(account.jobs.used() + account.index.used() > account.jobs.limit());
    world.until(65.0);
    assert_eq!(world.column("j", "n"), [120]);
}

/// Each key adds 20 kB to the state.
fn fill(world: &World, keys: std::ops::Range<i64>) {
    let event = |k: i64| {
        let mut random = fastrand::Rng::with_seed(k as u64);
        json!({ "k": k, "v": String::from_iter((0..20_000).map(|_| random.lowercase())) })
    };
    world.publish("a", keys.map(event));
}

/// How many commits there have been, and their size.
fn commits(world: &World) -> (u64, u64) {
    let commits = world.wait(async { world.engine.all_stats() }).commits;
    (commits.count, commits.bytes)
}

#[test]
fn a_large_state_is_written_in_small_commits_and_then_only_as_it_changes() {
    let world = World::new();
    world.apply(&job("j", COLLECTING, ""));
    fill(&world, 0..250);
    let (_, before) = commits(&world);
    world.start("j");
    while world.seconds() < 5.0 {
        let (count, bytes) = commits(&world);
        world.pass(0.005);
        let (later_count, later_bytes) = commits(&world);
        assert!(later_bytes - bytes <= (later_count - count) * 1_100_000);
    }
    assert!(commits(&world).1 - before > 5_000_000);

    let (_, before) = commits(&world);
    for k in 0..60 {
        world.publish("a", [json!({ "k": 1000 + k, "v": "x" })]);
        world.pass(1.0);
    }
    world.stop("j");
    let written = commits(&world).1 - before;
    assert!(written < 500_000, "{written}");
    assert_eq!(world.status("j").counts.events, 310);
}

#[test]
fn a_crash_at_any_commit_of_a_checkpoint_loses_no_state_and_leaks_no_part() {
    let mut world = World::new();
    world.apply(&job("j", COLLECTING, ""));
    fill(&world, 0..200);
    world.start("j");
    let mut keys = 200;
    // Each attempt gets one commit further than the one before, and has a state that differs a little.
    while world.count_keys("state-parts") == 0 {
        let parts = world.count_keys("/part/");
        while world.count_keys("/part/") == parts {
            world.pass(0.005);
        }
        world.crash();
        fill(&world, keys..keys + 1);
        keys += 1;
    }
    assert!(keys > 202, "{keys}");
    world.until(130.0);
    assert_eq!(world.column("j", "n"), vec![20_000; keys as usize]);
    assert_eq!(world.count_keys("part"), 0);
}

#[test]
fn deleting_a_job_or_editing_its_query_deletes_the_parts_of_its_state() {
    for is_edit in [false, true] {
        let world = World::new();
        world.run(&job("j", COLLECTING, ""));
        fill(&world, 0..20);
        world.pass(3.0);
        assert!(world.count_keys("/part/") > 1);
        match is_edit {
            true => world.apply(&job("j", "SELECT k INTO out FROM a", "")),
            false => world
                .wait(world.jobs.delete("j", Force::default()))
                .unwrap(),
        }
        world.pass(3.0);
        assert_eq!(world.count_keys("part"), 0);
    }
}

/// Publishes until the topic is refused, and gives how many events it took.
fn fill_log(world: &World, event: impl Fn(usize) -> Value) -> usize {
    let takes = |k: &usize| world.try_publish("a", [event(*k)]).is_ok();
    (0..10_000).take_while(takes).count()
}

#[test]
fn a_job_works_off_a_log_that_fills_the_store_though_its_rows_are_as_large() {
    let world = World::on(MemoryStore::with_capacity(8 << 20), Limits::default());
    let [copies, filler] = ["copies", "filler"].map(|it| world.create_queue(it));
    world.apply(
        "name = 'j'\nquery = 'SELECT * INTO out FROM a'\ninputs.a.topic = 'a'\n\
         outputs.out = { kind = 'queue', queue = 'copies' }",
    );
    let events = fill_log(&world, |k| json!({ "k": k, "pad": "x".repeat(20_000) }));
    let message = [fanwise_model::Message {
        body: "x".repeat(20_000),
        ..<_>::default()
    }];
    while world.wait(world.engine.send(filler, &message)).is_ok() {}
    world.start("j");
    let mut received = 0;
    while received < events {
        world.pass(1.0);
        assert!(
            world.seconds() < 600.0,
            "{received}: {:?}",
            world.status("j")
        );
        received += world.consume(copies);
    }
    world.pass(5.0);
    assert_eq!((received, world.consume(copies)), (events, 0));
    world.publish("a", numbered([0]));
}

#[test]
fn input_that_is_kept_only_for_an_edit_does_not_keep_a_store_full() {
    let world = World::on(MemoryStore::with_capacity(2 << 20), Limits::default());
    let query = "SELECT COUNT(*) AS n INTO out FROM a GROUP BY TumblingWindow(minute, 1)";
    world.apply(&job("j", query, ""));
    let event = |_| json!({ "pad": "x".repeat(20_000) });
    let first = fill_log(&world, event);
    world.start("j");
    world.pass(5.0);
    let second = fill_log(&world, event);
    world.until(65.0);
    assert!(second > 10, "{second}");
    assert_eq!(world.column("j", "n"), [(first + second) as i64]);
}

/// Its window fails when it closes, and only an edit can cure that.
const FAILING_COUNT: &str =
    "SELECT COUNT(*) / MIN(v) AS n INTO out FROM a GROUP BY TumblingWindow(minute, 1)";

fn correct_count(world: &World) {
    world.until(65.0);
    assert_eq!(world.status("j").state, State::Failed);
    world.apply(&job("j", &FAILING_COUNT.replace(" / MIN(v)", ""), ""));
    world.pass(5.0);
    assert_eq!(world.status("j").state, State::Running);
}

#[test]
fn a_neighbour_that_fills_the_store_takes_no_input_from_an_edit() {
    let world = World::on(MemoryStore::with_capacity(2 << 20), Limits::default());
    let filler = world.create_queue("filler");
    world.run(&job("j", FAILING_COUNT, ""));
    world.publish("a", vec![json!({ "v": 0 }); 10]);
    let message = [fanwise_model::Message {
        body: "x".repeat(20_000),
        ..<_>::default()
    }];
    while world.wait(world.engine.send(filler, &message)).is_ok() {}
    correct_count(&world);
    assert_eq!(world.column("j", "n"), [10]);
}

#[test]
fn a_correction_whose_input_gave_way_says_so_and_goes_on() {
    let world = World::on(MemoryStore::with_capacity(2 << 20), Limits::default());
    world.apply(&job("j", FAILING_COUNT, ""));
    fill_log(&world, |_| json!({ "v": 0, "pad": "x".repeat(20_000) }));
    world.start("j");
    correct_count(&world);
    let notice = world.status("j").notice.unwrap();
    assert!(notice.contains("may lack older events"), "{notice}");
    world.publish("a", numbered(0..3));
    world.until(125.0);
    assert_eq!(world.column("j", "n").last(), Some(&3));
}

#[test]
fn an_output_hears_how_many_rows_have_been_computed() {
    let world = World::new();
    world.run(&job("j", "SELECT k INTO out FROM a", ""));
    world.publish("a", numbered(0..3));
    world.pass(1.0);
    assert_eq!(world.database.lock().computed, 3);
}

#[test]
fn a_job_waits_for_memory_that_another_has_and_then_goes_on() {
    let world = with_job_memory(4 << 20);
    world.run(&job("first", COLLECTING, ""));
    world.apply(&job("second", COLLECTING, ""));
    fill(&world, 0..120);
    world.pass(5.0);
    world.start("second");
    world.pass(5.0);
    let status = world.status("second");
    assert!(
        status
            .last_error
            .unwrap()
            .message
            .contains("memory for jobs")
    );
    assert_eq!(world.status("first").state, State::Running);
    world.until(150.0);
    for name in ["first", "second"] {
        assert_eq!(world.column(name, "n"), [20_000; 120]);
    }
}
