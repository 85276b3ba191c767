//! The three ways to start, and deletion.

use fanwise_engine::Limits;
use fanwise_jobs::{Start, State};

use crate::world::*;

#[test]
fn a_first_start_takes_all_input_since_the_job_was_applied() {
    let world = World::new();
    world.publish("a", numbered([1]));
    world.apply(&job("j", "SELECT k INTO out FROM a", ""));
    world.publish("a", numbered([2]));
    world.pass(10.0);
    assert_eq!(
        (world.status("j").state, world.status("j").backlog),
        (State::Stopped, 1)
    );
    world.start("j");
    world.pass(1.0);
    assert_eq!(world.column("j", "k"), [2]);
}

#[test]
fn a_start_from_now_skips_earlier_windows_and_gives_the_open_one_whole() {
    let world = World::new();
    world.apply(&job("j", COUNT_QUERY, ""));
    world.publish_live("a", 1..=24);
    world.wait(world.jobs.start("j", Start::Now)).unwrap();
    world.publish_live("a", 25..=36);
    assert_eq!(world.counts("j"), [(30, 10)]);
}

#[test]
fn a_start_from_a_time_writes_those_rows_again() {
    let world = World::new();
    world.run(&job("j", COUNT_QUERY, ""));
    world.publish_live("a", 1..=32);
    world
        .wait(world.jobs.start("j", Start::Time(time(15.0))))
        .unwrap();
    world.pass(1.0);
    assert_eq!(
        world.counts("j"),
        [(10, 10), (20, 10), (30, 10), (20, 10), (30, 10)]
    );
    // Those from 11 on, which are behind the rows that were written again, count twice, and none more often.
    assert!((32 + 22..=32 + 32).contains(&world.status("j").counts.events));
}

#[test]
fn a_start_from_a_time_needs_kept_input() {
    let world = World::new();
    world.run(
        &job("j", "SELECT 1 AS k INTO out FROM a", "")
            .replace("topic = 'a'", "topic = 'a'\nkeep = '10s'"),
    );
    world.publish_live("a", 1..=30);
    let refusal = world
        .wait(world.jobs.start("j", Start::Time(time(5.0))))
        .unwrap_err()
        .to_string();
    assert!(
        refusal.contains("reaches back only far enough for rows from 2027-01-15T08:00:1"),
        "{refusal}"
    );
    assert_eq!(world.status("j").state, State::Running);
    world.pass(0.1);
    world
        .wait(world.jobs.start("j", Start::Time(time(25.5))))
        .unwrap();
    world.pass(1.0);
    assert_eq!(world.rows("j").len(), 35);
}

#[test]
fn a_job_whose_log_outgrew_its_limit_fails_and_never_skips() {
    let world = World::with_limits(Limits {
        log_bytes: 200,
        ..Limits::default()
    });
    world.apply(&job("j", "SELECT 1 AS k INTO out FROM a", ""));
    world.publish_live("a", 1..=20);
    world.start("j");
    world.pass(1.0);
    let status = world.status("j");
    assert_eq!((status.state, world.rows("j").len()), (State::Failed, 0));
    assert!(
        status
            .last_error
            .unwrap()
            .message
            .contains("outgrew its size limit")
    );
    world.wait(world.jobs.start("j", Start::Now)).unwrap();
    world.publish_live("a", [25]);
    world.pass(1.0);
    assert_eq!(world.rows("j").len(), 1);
}

#[test]
fn a_deleted_job_leaves_nothing_and_its_name_starts_afresh() {
    let world = World::new();
    world.create_queue("q");
    let toml = job(
        "j",
        "SELECT k INTO out FROM a UNION SELECT k FROM q",
        "[inputs.q]\nqueue = 'q'",
    );
    for k in 1..=2 {
        world.run(&toml);
        world.publish("a", numbered([k]));
        world.pass(2.0);
        world.wait(world.jobs.delete("j", <_>::default())).unwrap();
        let left = world.engine.lookup(|it| {
            (
                it.notes("", None).count(),
                it.readers().count(),
                it.topics.iter().count(),
            )
        });
        assert_eq!(left, (0, 0, 2));
    }
    assert_eq!(world.column("j", "k"), [1, 2]);
}

#[test]
fn a_job_that_has_lost_its_state_fails_rather_than_forgetting_its_windows() {
    let world = World::new();
    world.run(&job("j", COUNT_QUERY, ""));
    world.publish_live("a", [1]);
    world.stop("j");
    let reader = world
        .engine
        .lookup(|catalog| catalog.readers().next().unwrap().key.clone());
    let state = format!("{}state", reader.split_once("reader/").unwrap().0);
    let loss = fanwise_engine::Transaction {
        blobs: vec![(state, None)],
        ..<_>::default()
    };
    world.wait(world.engine.transact(loss)).unwrap();
    world.start("j");
    world.pass(1.0);
    assert!(
        world
            .status("j")
            .last_error
            .unwrap()
            .message
            .contains("lost its saved state")
    );
}
