//! A run pauses wherever its slice ends, and gives the same rows.

use crate::harness::{Job, QUERIES, Rows, collect, policy, samples, second};
use fanwise_sql::{Event, OnLate, Row, Slice, TimePolicy, Timestamp};
use fastrand::Rng;
use std::task::Poll;

/// Operators that give many rows, feeding each other and several outputs.
const NESTED: [&str; 3] = [
    "WITH pairs AS (SELECT a.k, b.v FROM a TIMESTAMP BY t JOIN b TIMESTAMP BY t ON DATEDIFF(second, a, b) BETWEEN -4 AND 4),
     lists AS (SELECT k, Collect(v) AS vs FROM pairs GROUP BY k, HoppingWindow(second, 4, 1))
     SELECT l.k, x.ArrayValue, r.name INTO one FROM lists l CROSS APPLY GetArrayElements(l.vs) AS x LEFT JOIN r ON l.k <> r.k;
     SELECT * INTO two FROM lists; SELECT * INTO three FROM pairs",
    "SELECT k, v, COUNT(*) FROM a TIMESTAMP BY t GROUP BY k, v, SessionWindow(second, 3, 8)",
    "SELECT * FROM a TIMESTAMP BY t MATCH_RECOGNIZE (LIMIT DURATION(second, 30) MEASURES First(X.v) AS x
     AFTER MATCH SKIP TO NEXT ROW PATTERN (X+ Y) DEFINE X AS X.v < 8, Y AS Y.v = 8) AS m",
];

struct Short<'a> {
    rows: &'a mut Rows,
    taken: usize,
    is_over: &'a mut dyn FnMut() -> bool,
}

impl Slice for Short<'_> {
    fn take(&mut self, row: Row) {
        self.taken += 1;
        collect(self.rows)(row);
    }

    fn is_over(&mut self) -> bool {
        (self.is_over)()
    }
}

/// Makes a call until it is done. Gives its outcome, and how many rows each slice had.
fn in_slices<T>(
    rows: &mut Rows,
    is_over: &mut dyn FnMut() -> bool,
    mut call: impl FnMut(&mut dyn Slice) -> Poll<T>,
) -> (T, Vec<usize>) {
    let mut sizes = Vec::new();
    loop {
        let mut slice = Short {
            rows,
            taken: 0,
            is_over,
        };
        let outcome = call(&mut slice);
        sizes.push(slice.taken);
        if let Poll::Ready(outcome) = outcome {
            return (outcome, sizes);
        }
    }
}

#[test]
fn pauses_change_no_row_and_bound_the_rows_of_a_slice() {
    for query in QUERIES.into_iter().chain(NESTED) {
        for seed in 0..6 {
            let mut rng = Rng::with_seed(seed);
            let samples = samples(&mut rng, 60);
            let [mut whole, mut sliced] =
                [(); 2].map(|()| Job::new(query, policy(3, seed % 3, OnLate::Adjust)));
            if seed % 2 == 1 {
                sliced.run.drop_bad_events();
            }
            let is_shortest = seed < 2;
            let (is_over, mut sizes) = (&mut || is_shortest || rng.u8(..3) == 0, Vec::new());
            let Job { run, rows, .. } = &mut sliced;
            for sample in &samples {
                let Some(input) = run.plan().input_index(sample.input) else {
                    continue;
                };
                let (json, arrival) = (sample.json(), Timestamp::from_millis(sample.arrival));
                let event = Event::new(input, json.as_bytes()).arrived(arrival);
                if sample.v % 2 == 0 {
                    let (ticked, more) = in_slices(rows, is_over, |it| run.tick_in(arrival, it));
                    ticked.unwrap();
                    sizes.extend(more);
                }
                let (outcome, more) = in_slices(rows, is_over, |it| run.push_in(event, it));
                assert_eq!(outcome, Ok(whole.push_event(event)));
                sizes.extend(more);
            }
            assert_eq!(run.state_size().saved, run.save().unwrap().len() as u64);
            let (finished, more) = in_slices(rows, is_over, |it| run.finish_in(it));
            finished.unwrap();
            assert_eq!(sliced.rows, whole.finish(), "seed {seed}: {query}");
            let most = sizes.into_iter().chain(more).max();
            // A push may take one step for its arrival and one for its event.
            assert!(!is_shortest || most <= Some(2), "{most:?} rows: {query}");
        }
    }
}

#[test]
fn work_that_gives_no_row_pauses_too_and_so_does_trying_an_event() {
    let query =
        "SELECT 1 AS one FROM a CROSS APPLY GetArrayElements(a.xs) AS x WHERE x.ArrayValue < 0";
    let json = format!(r#"{{"xs":{:?}}}"#, [7; 100]);
    for (tries_first, slices) in [(false, 100), (true, 199)] {
        let mut job = Job::new(query, TimePolicy::default());
        if tries_first {
            job.run.drop_bad_events();
        }
        let event = Event::new(0, json.as_bytes()).arrived(second(1));
        let (_, sizes) = in_slices(&mut job.rows, &mut || true, |it| job.run.push_in(event, it));
        assert_eq!(sizes, vec![0; slices]);
    }
}
