//! Events that the query cannot compute: failing, `job skip`, and `on_bad_event`.

use fanwise_jobs::{Start, State};
use serde_json::{Value, json};

use crate::world::*;

const SEEN: &str = "[outputs.seen]\nkind = 'sqlite'\npath = 'test.db'\ntable = 'seen'";

fn dead_lettering(toml: &str) -> String {
    format!("on_bad_event = 'dead-letter'\n{toml}")
}

fn event(k: i64, v: i64, second: f64) -> Value {
    json!({ "k": k, "v": v, "at": time(second).to_string() })
}

#[test]
fn a_skipped_event_leaves_no_row_in_any_output_nor_in_a_replay() {
    let query = "SELECT k INTO seen FROM a TIMESTAMP BY at; SELECT k, 6 / v AS r INTO out FROM a TIMESTAMP BY at";
    for disorder in ["'0s'", "'2s'"] {
        let mut world = World::new();
        world.run(&job("j", query, SEEN).replace("'0s'", disorder));
        world.publish(
            "a",
            [json!([
                event(1, 1, 1.0),
                event(2, 0, 1.0),
                9,
                event(3, 1, 1.0)
            ])],
        );
        world.publish("a", [event(4, 0, 1.0), event(5, 1, 1.0)]);
        for _ in 0..2 {
            world.pass(10.0);
            let status = world.status("j");
            let error = status.last_error.unwrap();
            assert_eq!(status.state, State::Failed);
            assert!(
                error.message.contains("job skip j") && error.row.unwrap().contains(r#""v":0"#)
            );
            world.wait(world.jobs.skip("j")).unwrap();
            world.crash();
        }
        world.pass(10.0);
        world
            .wait(world.jobs.start("j", Start::Time(time(0.0))))
            .unwrap();
        world.pass(10.0);
        assert_eq!(world.column("j", "k"), [1, 3, 5, 1, 3, 5]);
        assert_eq!(world.column("seen", "k"), [1, 3, 5, 1, 3, 5]);
        let mut letters = world.dead_letters("j");
        letters.sort();
        let failed = |k| format!("failed {}", event(k, 0, 1.0));
        assert_eq!(letters, [failed(2), failed(4), "malformed 9".into()]);
        let counts = world.status("j").counts;
        // The start from a time read every event again, but made no dead letter twice.
        assert_eq!((counts.events, counts.failed, counts.dropped), (12, 2, 3));
    }
}

/// The first fails on an event alone, and the second only once it has reached the state of `LAG`.
#[test]
fn dead_lettered_events_are_as_if_they_had_never_come() {
    let queries = [
        "SELECT COUNT(*) AS n, SUM(60 / v) AS s INTO out FROM a TIMESTAMP BY at GROUP BY TumblingWindow(second, 5)",
        "SELECT 60 / v AS r, LAG(k) OVER (LIMIT DURATION(second, 9)) AS earlier INTO out FROM a TIMESTAMP BY at",
    ];
    for (seed, query) in queries.iter().cycle().take(8).enumerate() {
        let (mut world, mut random) = (World::new(), fastrand::Rng::with_seed(seed as u64));
        let query = format!("SELECT k INTO seen FROM a TIMESTAMP BY at; {query}");
        let toml = |name| job(name, &query, SEEN).replace("'0s'", ["'0s'", "'2s'"][seed / 4]);
        world.run(&dead_lettering(&toml("j")));
        world.run(
            &toml("good")
                .replace("topic = 'a'", "topic = 'b'")
                .replace("'seen'", "'good_seen'"),
        );
        let mut bad = Vec::new();
        for k in 0..60 {
            let v = random.i64(0..4);
            let event = event(k, v, world.seconds());
            world.publish("a", [&event]);
            match v {
                0 => bad.push(format!("failed {event}")),
                _ => world.publish("b", [&event]),
            }
            world.pass(random.f64() * [0.03, 0.6][random.usize(..2)]);
            if random.u8(..4) == 0 {
                world.crash();
            }
        }
        world.pass(20.0);
        assert_eq!(world.rows("j"), world.rows("good"), "seed {seed}");
        assert_eq!(world.rows("seen"), world.rows("good_seen"), "seed {seed}");
        assert_eq!(world.status("j").counts.failed, bad.len() as u64);
        assert_eq!(world.dead_letters("j"), bad, "seed {seed}");
    }
}

#[test]
fn setting_the_policy_cures_a_job_that_failed_within_an_array() {
    let world = World::new();
    let toml = job(
        "j",
        "SELECT k, 6 / v AS r INTO out FROM a TIMESTAMP BY at",
        "",
    );
    world.run(&toml);
    world.publish(
        "a",
        [json!([
            event(1, 1, 1.0),
            event(2, 1, 2.0),
            event(3, 0, 3.0),
            event(4, 1, 4.0)
        ])],
    );
    world.pass(1.0);
    assert_eq!(world.status("j").state, State::Failed);
    world.apply(&dead_lettering(&toml));
    world.pass(1.0);
    assert_eq!(world.column("j", "k"), [1, 2, 4]);
    assert_eq!(
        world.dead_letters("j"),
        [format!("failed {}", event(3, 0, 3.0))]
    );
}

#[test]
fn a_window_that_fails_has_no_event_to_skip() {
    let world = World::new();
    let query = "SELECT 1 / SUM(k) AS r INTO out FROM a GROUP BY TumblingWindow(second, 1)";
    world.run(&dead_lettering(&job("j", query, "")));
    world.publish("a", numbered([1, -1]));
    world.pass(3.0);
    let error = world.status("j").last_error.unwrap().message;
    assert!(error.contains("no one event is at fault"), "{error}");
    assert!(world.wait(world.jobs.skip("j")).is_err());
}

#[test]
fn a_summary_quotes_no_event_and_no_row() {
    let world = World::new();
    world.database.lock().refuses = Some("secret");
    let jobs = [
        ("cast", "SELECT CAST(v AS bigint) INTO out FROM a"),
        (
            "typed",
            "CREATE TABLE a (v bigint); SELECT v INTO out FROM a",
        ),
        ("unfit", "SELECT v INTO out FROM a"),
    ];
    jobs.iter()
        .for_each(|(name, query)| world.run(&job(name, query, "")));
    world.publish("a", [json!({ "v": "secret" })]);
    world.pass(1.0);
    for (name, _) in jobs {
        let mut status = world.status(name);
        assert!(format!("{status:?}").contains("secret"), "{status:?}");
        status.hide_messages();
        let shown = format!("{status:?}");
        assert!(
            !shown.contains("secret") && !shown.contains("value refused"),
            "{shown}"
        );
    }
}
