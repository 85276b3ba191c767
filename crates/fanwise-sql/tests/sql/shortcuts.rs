//! Where the engine has a quick way and a general one, both give the same.

use crate::harness::{Job, QUERIES, policy, samples};
use fanwise_sql::{OnLate, Outcome, TimePolicy, Timestamp, Value};
use fastrand::Rng;

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

/// Names and shapes come from few choices, so that an event often resembles the one before.
fn write_object(rng: &mut Rng, depth: u8, json: &mut String) {
    const NAMES: [&str; 8] = [
        "x",
        "y",
        "X",
        "sku",
        "skv",
        r#"s\"u"#,
        r"\u0078",
        "a_name_of_over_sixteen_bytes",
    ];
    json.push('{');
    for (index, usual) in NAMES.into_iter().enumerate().take(rng.usize(..4)) {
        let name = if rng.bool() { usual } else { pick(rng, &NAMES) };
        let comma = if index > 0 {
            pick(rng, &[",", ", ", " ,\n "])
        } else {
            ""
        };
        *json += &format!("{comma}\"{name}\"{}", pick(rng, &[":", ":", ": "]));
        write_value(rng, depth, json);
    }
    json.push('}');
}

fn write_value(rng: &mut Rng, depth: u8, json: &mut String) {
    const SCALARS: [&str; 9] = [
        "0",
        "-17",
        "2.50",
        "1e3",
        "null",
        "true",
        r#""short""#,
        r#""\ud83d\ude00\ud83d \"é\"\n""#,
        r#""a string that is too long to lie in its value""#,
    ];
    match rng.u8(..4) {
        0 if depth > 0 => write_object(rng, depth - 1, json),
        1 if depth > 0 => {
            json.push('[');
            for index in 0..rng.usize(..4) {
                *json += if index > 0 { ", " } else { "" };
                write_value(rng, depth - 1, json);
            }
            json.push(']');
        }
        _ => *json += pick(rng, &SCALARS),
    }
}

#[test]
fn an_event_is_read_as_if_it_were_the_first() {
    for query in ["SELECT x, y.sku FROM a", "SELECT *, y AS sku FROM a"] {
        let (mut rng, mut accepted) = (Rng::with_seed(1), 0);
        let mut used = Job::new(query, TimePolicy::default());
        for _ in 0..3_000 {
            let mut json = String::new();
            write_object(&mut rng, 3, &mut json);
            let at = rng.usize(..json.len());
            if rng.u8(..5) == 0 && json.is_char_boundary(at) {
                json.insert_str(at, pick(&mut rng, &["\"", "\\", ",", "]", "}", "\0"]));
            }
            let mut fresh = Job::new(query, TimePolicy::default());
            let outcome = fresh.push("a", &json, None);
            assert_eq!(used.push("a", &json, None), outcome, "{json}");
            assert_eq!(used.take(), fresh.take(), "{json}");
            accepted += usize::from(outcome == Some(Outcome::Accepted));
        }
        assert!((1_000..2_900).contains(&accepted), "{accepted}");
    }
}

#[test]
fn a_number_in_an_event_is_the_one_that_its_text_parses_to() {
    let mut rng = Rng::with_seed(2);
    let mut job = Job::new("SELECT x FROM a", TimePolicy::default());
    for _ in 0..20_000 {
        let (whole, places) = (rng.u32(..12), rng.usize(1..17));
        let whole = rng.u64(..10u64.pow(whole));
        let last = if rng.bool() { '9' } else { '0' };
        let fraction: String = (0..places).map(|_| rng.char('0'..=last)).collect();
        let number = format!("{}{whole}.{fraction}", pick(&mut rng, &["", "-"]));
        job.push("a", &format!(r#"{{"x":{number}}}"#), None);
        let expected = Value::from_json_number(&number).unwrap();
        assert_eq!(job.take(), [format!(r#"0 {{"x":{expected}}}"#)], "{number}");
    }
}

#[test]
fn a_timestamp_is_written_as_the_calendar_library_writes_it() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..5_000 {
        let time = Timestamp::from_ticks(rng.i64(..) >> rng.u8(1..40));
        assert_eq!(time.to_string(), format!("{:.7}Z", time.civil()));
    }
}

#[test]
fn an_event_that_is_due_at_once_gives_the_rows_of_one_that_waits() {
    for query in QUERIES.into_iter().filter(|it| !it.contains("t OVER k")) {
        let rows = |tolerance| {
            let mut job = Job::new(query, policy(9, tolerance, OnLate::Adjust));
            for mut sample in samples(&mut Rng::with_seed(4), 100) {
                sample.time = sample.arrival;
                sample.push_to(&mut job);
            }
            job.finish()
        };
        assert_eq!(rows(0), rows(5), "{query}");
    }
}

#[test]
fn waiting_events_come_out_by_time_and_then_arrival() {
    for (seed, spread) in [1, 30, 400, 9_000].into_iter().enumerate() {
        let mut rng = Rng::with_seed(seed as u64);
        let mut job = Job::new("SELECT n FROM a TIMESTAMP BY t", policy(0, 9, OnLate::Drop));
        let mut expected = Vec::new();
        for n in 0..2_000 {
            let time = 10 * n - 5_000 - rng.i64(0..spread);
            let json = format!(r#"{{"t":"{}","n":{n}}}"#, Timestamp::from_millis(time));
            assert_eq!(job.push("a", &json, None), Some(Outcome::Accepted));
            expected.push((time, format!(r#"{{"n":{n}}}"#)));
            if rng.u8(..200) == 0 {
                job.restart();
            }
        }
        expected.sort_by_key(|(time, _)| *time);
        assert_eq!(job.finish(), [expected]);
    }
}

#[test]
fn equal_numbers_of_any_type_are_one_key() {
    let query = "SELECT COUNT(*) AS n FROM a
        GROUP BY CASE WHEN d = 1 THEN CAST(k AS decimal(9, 2)) ELSE k END, TumblingWindow(second, 9)";
    let events = [
        r#"{"k":2}"#,
        r#"{"k":2.0}"#,
        r#"{"k":2,"d":1}"#,
        r#"{"k":2.00000000000000000001}"#,
    ];
    assert_eq!(
        crate::harness::rows(query, &events.map(|it| (1, it))),
        [r#"9 {"n":4}"#]
    );
}
