//! Editing a job loses no input, leaves no window partial and repeats no row.

use fanwise_jobs::{Effect, Source, Start, State};
use serde_json::json;

use crate::world::*;

fn counting(seconds: u32) -> String {
    let query = COUNT_QUERY
        .replace("TIMESTAMP BY at", "")
        .replace("10)", &format!("{seconds})"));
    job("j", &query, "")
}

/// Events half a second before each of these seconds, so that none lies on a window's edge.
fn publish(world: &World, seconds: std::ops::RangeInclusive<u32>) {
    for second in seconds {
        world.until(f64::from(second) - 0.5);
        world.publish("a", [json!({})]);
    }
}

fn keeping_nothing(toml: &str) -> String {
    toml.replace("topic = 'a'", "topic = 'a'\nkeep = '0s'")
}

#[test]
fn shorter_windows_take_over_the_events_of_the_open_one() {
    let world = World::new();
    world.run(&counting(10));
    publish(&world, 1..=17);
    world.apply(&counting(5));
    publish(&world, 18..=26);
    assert_eq!(world.counts("j"), [(10, 10), (15, 5), (20, 5), (25, 5)]);
    assert_eq!(world.status("j").counts.events, 25);
}

#[test]
fn longer_windows_wait_until_the_log_reaches_back_far_enough() {
    let world = World::new();
    world.run(&keeping_nothing(&counting(2)));
    publish(&world, 1..=27);
    world.apply(&counting(10));
    world.pass(0.2);
    assert!(
        world
            .status("j")
            .notice
            .unwrap()
            .contains("the earlier query runs on")
    );
    publish(&world, 28..=51);
    let counts = world.counts("j");
    let (short, long) = counts.split_at(counts.len() - 2);
    assert!(
        short
            .iter()
            .enumerate()
            .all(|(at, row)| *row == (2 * at as i64 + 2, 2))
            && short.len() >= 15,
        "{counts:?}"
    );
    assert_eq!(
        (long, world.status("j").notice),
        (&[(40, 10), (50, 10)][..], None)
    );
}

#[test]
fn an_edit_of_a_stopped_job_applies_to_its_backlog() {
    let world = World::new();
    world.run(&job("j", "SELECT k INTO out FROM a", ""));
    world.publish("a", numbered([1]));
    world.pass(0.1);
    world.stop("j");
    world.publish("a", numbered([2]));
    let edited = job("j", "SELECT k * 10 AS k INTO out FROM a", "");
    assert_eq!(world.try_apply(&edited).unwrap().job.state, State::Stopped);
    assert_eq!(world.try_apply(&edited).unwrap().effect, Effect::Unchanged);
    world.start("j");
    world.pass(1.0);
    assert_eq!(world.column("j", "k"), [1, 20]);
}

#[test]
fn a_failed_cast_stops_the_job_at_its_event_and_an_edit_resumes_there() {
    let mut world = World::new();
    world.run(&job(
        "j",
        "SELECT CAST(k AS bigint) AS k INTO out FROM a",
        "",
    ));
    world.publish(
        "a",
        [
            json!({"k": 1}),
            json!({"k": 1}),
            json!({"k": "two"}),
            json!({"k": 1}),
        ],
    );
    world.pass(1.0);
    world.crash();
    let status = world.status("j");
    assert_eq!(
        (status.state, status.last_error.unwrap().row.as_deref()),
        (State::Failed, Some(r#"{"k":"two"}"#))
    );
    assert_eq!(world.column("j", "k"), [1, 1]);
    world.apply(&job(
        "j",
        "SELECT COALESCE(TRY_CAST(k AS bigint), 0) AS k INTO out FROM a",
        "",
    ));
    world.pass(1.0);
    assert_eq!(world.column("j", "k"), [1, 1, 0, 1]);
}

#[test]
fn an_edit_frees_a_job_that_waits_on_a_row() {
    let world = World::new();
    world.database.lock().refuses = Some("3");
    world.run(&job("j", "SELECT k INTO out FROM a", ""));
    world.publish("a", numbered(1..=5));
    world.pass(5.0);
    assert_eq!(world.status("j").state, State::Waiting);
    world.apply(&job(
        "j",
        "SELECT k INTO out FROM a WHERE k NOT IN (1, 3)",
        "",
    ));
    world.pass(1.0);
    assert_eq!(
        (world.column("j", "k"), world.status("j").state),
        (vec![1, 2, 4, 5], State::Running)
    );
}

#[test]
fn new_reference_data_applies_from_the_edit_on() {
    let mut world = World::new();
    let toml = job(
        "j",
        "SELECT r.v AS k INTO out FROM a JOIN r ON a.k = r.k",
        "[references.r]\nfile = 'r.json'",
    );
    for rows in [
        r#"[{"k": 1, "v": 10}]"#,
        "{\"k\": 1, \"v\": 20}\n{\"k\": 2}\n",
    ] {
        let source = Source {
            toml: toml.clone(),
            files: [("r.json".into(), rows.into())].into(),
            ..Source::default()
        };
        world.wait(world.jobs.apply(source)).unwrap();
        world.start("j");
        world.pass(0.5);
        world.publish("a", numbered([1]));
        world.pass(0.1);
        world.crash();
    }
    world.pass(1.0);
    assert_eq!(world.column("j", "k"), [10, 20]);
}

#[test]
fn a_changed_script_takes_over_like_a_changed_query() {
    let mut world = World::new();
    let toml = job(
        "j",
        "SELECT UDF.f(k) AS k INTO out FROM a",
        "[functions.f]\nfile = 'f.js'",
    );
    let source = |script: &str| Source {
        toml: toml.clone(),
        files: [("f.js".into(), script.into())].into(),
        ..Source::default()
    };
    for script in ["(k) => k * 10", "(k) => k * 20"] {
        world.wait(world.jobs.apply(source(script))).unwrap();
        world.start("j");
        world.pass(0.5);
        world.publish("a", numbered([1]));
        world.pass(0.1);
        world.crash();
    }
    world.pass(1.0);
    assert_eq!(world.column("j", "k"), [10, 20]);
    let problem = fanwise_jobs::check(&source("function main() {\n  return (;\n}")).unwrap_err();
    assert_eq!(
        (problem.file.as_deref(), problem.line),
        (Some("f.js"), Some(2))
    );
}

fn letters(world: &World) -> Vec<(String, String)> {
    let letters = world.messages("j-dead-letters");
    letters
        .iter()
        .map(|it| (attribute(it, "fanwise.kind").into(), it.body.clone()))
        .collect()
}

#[test]
fn an_event_of_an_open_window_that_the_new_query_rejects_is_dead_lettered_once() {
    for crashes in [false, true] {
        let mut world = World::new();
        world.run(&job("j", COUNT_QUERY, ""));
        world.publish_live("a", [1, 15]);
        world.until(41.0);
        let both =
            |second| json!({ "at": time(second).to_string(), "ts": time(second).to_string() });
        world.publish("a", [both(41.0)]);
        world.pass(0.1);
        world.publish("a", [at(41.0).to_string(), "{oops".into()]);
        world.pass(0.1);
        if crashes {
            world.database.lock().is_down = true;
            world.crash();
        }
        world.apply(&job("j", &COUNT_QUERY.replace("BY at", "BY ts"), ""));
        world.database.lock().is_down = false;
        world.pass(0.5);
        world.crash();
        world.until(60.0);
        assert_eq!(world.counts("j"), [(10, 1), (20, 1), (50, 1)]);
        let bodies: Vec<_> = letters(&world).into_iter().map(|it| it.1).collect();
        assert_eq!(bodies, ["{oops".into(), at(41.0).to_string()], "{crashes}");
        let counts = world.status("j").counts;
        assert_eq!((counts.events, counts.malformed, counts.dropped), (5, 2, 2));
    }
}

#[test]
fn an_event_that_the_new_query_stamps_among_written_rows_is_dead_lettered() {
    let world = World::new();
    world.run(&counting(10).replace("[inputs.a]", "[inputs.a]\nkeep = '1h'"));
    world.publish_live("a", [1]);
    world.until(12.0);
    world.publish("a", [at(8.0)]);
    world.pass(0.1);
    world.apply(&job("j", COUNT_QUERY, ""));
    world.pass(0.1);
    world.publish("a", [at(9.0), at(12.0)]);
    world.until(30.0);
    assert_eq!(world.counts("j"), [(10, 1), (20, 1)]);
    assert_eq!(
        letters(&world),
        [8.0, 9.0].map(|it| ("late".into(), at(it).to_string()))
    );
    assert_eq!(world.status("j").counts.dropped, 2);
}

#[test]
fn a_correction_that_looks_further_back_than_the_log_resumes_with_the_backlog() {
    for (column, stuck) in [("CAST(k AS bigint)", State::Failed), ("k", State::Waiting)] {
        let world = World::new();
        world.database.lock().refuses = Some("two");
        let query = format!("SELECT {column} AS k INTO out FROM a");
        world.run(&keeping_nothing(&job("j", &query, "")));
        publish(&world, 1..=30);
        world.until(41.0);
        world.publish("a", [json!({"k": "two"}), json!({"k": 3})]);
        world.pass(2.0);
        assert_eq!(world.status("j").state, stuck);
        world.apply(&counting(20));
        world.until(65.0);
        let status = world.status("j");
        assert_eq!(status.state, State::Running);
        assert!(status.notice.unwrap().contains("may lack older events"));
        assert_eq!(world.rows("j").last(), Some(&json!({"second": 0, "n": 2})));
    }
}

#[test]
fn an_edit_dead_letters_no_event_that_a_start_passed_over() {
    let edits = [
        "SELECT 1 AS k INTO out FROM a",
        "SELECT COUNT(*) AS k INTO out FROM a GROUP BY TumblingWindow(second, 20)",
    ];
    for (edit, keep) in [(edits[0], "0s"), (edits[0], "1h"), (edits[1], "1h")] {
        for start in [Start::Now, Start::Time(time(45.0))] {
            let world = World::new();
            let keeping = |query| {
                job("j", query, "").replace("topic = 'a'", &format!("topic = 'a'\nkeep = '{keep}'"))
            };
            world.apply(&keeping("SELECT 0 AS k INTO out FROM a"));
            publish(&world, 1..=30);
            world.wait(world.jobs.start("j", start)).unwrap();
            world.until(35.0);
            world.apply(&keeping(edit));
            if start != Start::Now {
                publish(&world, 36..=40);
            }
            publish(&world, 50..=50);
            world.until(61.0);
            let case = format!("{edit}, {keep}, {start:?}: {:?}", world.status("j"));
            assert_eq!(world.column("j", "k").last(), Some(&1), "{case}");
            assert_eq!(letters(&world), [], "{case}");
            assert_eq!(world.status("j").counts.dropped, 0, "{case}");
        }
    }
}
