//! A run that collects its rows, and queries that between them use every operator.

use fanwise_sql::{
    CompileError, Event, Functions, OnLate, Outcome, Plan, References, Row, Run, TimePolicy,
    Timestamp, compile_with,
};
use std::sync::LazyLock;
use std::time::Duration;

pub const QUERIES: [&str; 23] = [
    "SELECT k, v * 2 AS w, GetMetadataPropertyValue(a, 'EventId') AS id FROM a TIMESTAMP BY t WHERE v > 2 OR k LIKE '[a-b]%'",
    "SELECT *, System.Timestamp() AS at FROM a",
    "SELECT k, SUM(f), AVG(v), STDEV(f), Collect(v) FROM a TIMESTAMP BY t GROUP BY k, TumblingWindow(second, 5)",
    "SELECT k, VAR(f), COUNT(DISTINCT v), CollectTop(2) OVER (ORDER BY v DESC) FROM a TIMESTAMP BY t
     GROUP BY k, HoppingWindow(Duration(second, 7), Hop(second, 2), Offset(ms, -1))",
    "SELECT k, SUM(f) AS s, PERCENTILE_CONT(0.5) OVER (ORDER BY v) FROM a TIMESTAMP BY t GROUP BY k, SlidingWindow(second, 6) HAVING s > 0",
    "SELECT k, COUNT(*) FROM a TIMESTAMP BY t GROUP BY k, SessionWindow(second, 3, 8) OVER (PARTITION BY k)",
    "SELECT System.Window().Id, MAX(v) FROM a GROUP BY Windows(Window('x', Tumbling(second, 2)), Window('y', Sliding(second, 3)))",
    "SELECT a.v, b.v AS w FROM a TIMESTAMP BY t LEFT JOIN b TIMESTAMP BY t ON a.k = b.k AND DATEDIFF(second, a, b) BETWEEN -2 AND 3",
    "SELECT a.v, b.v AS w FROM a JOIN b TIMESTAMP BY t ON DATEDIFF(second, a, b) >= 0 AND DATEDIFF(second, a, b) < 2",
    "WITH u AS (SELECT k, v FROM a TIMESTAMP BY t UNION SELECT k, v FROM b TIMESTAMP BY t),
     n AS (SELECT k, COUNT(*) AS n FROM u GROUP BY k, System.Timestamp())
     SELECT * INTO one FROM u; SELECT SUM(n) INTO two FROM n GROUP BY TumblingWindow(second, 4); SELECT v INTO three FROM b",
    "SELECT LAG(v, 2, -1) OVER (PARTITION BY k LIMIT DURATION(second, 5)), ISFIRST(second, 4) OVER (WHEN v > 3),
     VAR(f) OVER (PARTITION BY k LIMIT DURATION(second, 4)), LAST(*) OVER (LIMIT DURATION(second, 2) WHEN v = 1) FROM a TIMESTAMP BY t",
    "SELECT * FROM a TIMESTAMP BY t MATCH_RECOGNIZE (LIMIT DURATION(second, 9) PARTITION BY k MEASURES First(X.v) AS x, Classifier() AS c
     AFTER MATCH SKIP TO NEXT ROW PATTERN (X (Y | .){1,2} Z+) DEFINE Y AS Y.v > 4, Z AS Z.v > MAX(X.v)) AS m",
    "SELECT k, SUM(v) FROM a TIMESTAMP BY t OVER k GROUP BY k, HoppingWindow(second, 4, 2)",
    "SELECT a.k, b.v, LAG(a.v) OVER (PARTITION BY a.k LIMIT DURATION(second, 3)) FROM a TIMESTAMP BY t OVER k
     LEFT JOIN b TIMESTAMP BY t OVER k ON a.k = b.k AND DATEDIFF(second, a, b) BETWEEN 0 AND 2",
    "CREATE TABLE a (v float); SELECT a.v, r.name, p.PropertyName FROM a TIMESTAMP BY t LEFT JOIN r ON a.k = r.k
     CROSS APPLY GetRecordProperties(r) AS p",
    "SELECT CASE WHEN v IN (1, 2) THEN SUBSTRING(k, 1, v) ELSE CONCAT(k, ROUND(f, 1)) END, DATEADD(day, v, t), REGEXMATCH(k, '^a|b'),
     TRY_CAST(f AS bigint) % 3 FROM (SELECT * FROM a) AS s",
    "SELECT AnomalyDetection_SpikeAndDip(f, 90, 4, 'spikes') OVER (PARTITION BY k LIMIT DURATION(second, 9) WHEN v > 0) AS s,
     AnomalyDetection_ChangePoint(v, 50, 20) OVER (LIMIT DURATION(second, 40)) AS c FROM a TIMESTAMP BY t",
    "SELECT TopOne() OVER (PARTITION BY k ORDER BY v DESC LIMIT DURATION(second, 5)),
     CollectTop(2, f) OVER (ORDER BY v, k LIMIT DURATION(second, 4) WHEN v > 1) FROM a TIMESTAMP BY t HAVING v < 8",
    "SELECT System.Window(), COUNT(a) AS n, COUNT(DISTINCT a) AS d, MAX(CAST(v * 3 AS nvarchar(max))) FROM a TIMESTAMP BY t
     GROUP BY Windows(Window('now', System.Timestamp()), Window('hop', Hopping(second, 3, 1.5)))",
    "SELECT SUM(CASE WHEN v > 4 THEN CAST(f AS decimal(20, 3)) ELSE v END), AVG(CAST(f AS decimal(20, 2))) FROM a TIMESTAMP BY t
     GROUP BY SlidingWindow(second, 5)",
    "SELECT k, UDA.history(UDF.twice(v)), UDA.hidden(v) FROM a TIMESTAMP BY t GROUP BY k, TumblingWindow(second, 9)",
    "SELECT UDA.history(v) FROM a TIMESTAMP BY t GROUP BY HoppingWindow(second, 4, 2)",
    "SELECT UDA.hidden(v) OVER (PARTITION BY k LIMIT DURATION(second, 2)) FROM a TIMESTAMP BY t",
];

/// The state of `history` is large enough for events to wait in batches. That of `hidden` is in a variable.
const SCRIPTS: [(&str, &str); 3] = [
    (
        "twice",
        "function main(v) { calls = (this.calls || 1) + 1; return v * calls; }",
    ),
    (
        "history",
        "function main() {
            this.init = function () { this.seen = []; this.padding = ' '.repeat(600); };
            this.accumulate = function (v, at) { this.seen.push([v, at]); };
            this.computeResult = function () { return this.seen; };
        }",
    ),
    (
        "hidden",
        "function main() {
            var sum;
            this.init = function () { sum = 0; };
            this.accumulate = function (v) { sum += v; };
            this.computeResult = function () { return sum; };
        }",
    ),
];

/// Compiles a query that may call [`SCRIPTS`].
pub fn compile(query: &str) -> Result<Plan, CompileError> {
    static FUNCTIONS: LazyLock<Functions> = LazyLock::new(|| {
        let mut functions = Functions::default();
        SCRIPTS
            .iter()
            .for_each(|(name, source)| functions.insert(name, source).unwrap());
        functions
    });
    compile_with(query, &FUNCTIONS)
}

pub fn policy(late_seconds: u64, out_of_order_seconds: u64, on_late: OnLate) -> TimePolicy {
    TimePolicy {
        late: Duration::from_secs(late_seconds),
        out_of_order: Duration::from_secs(out_of_order_seconds),
        on_late,
    }
}

pub fn second(n: i64) -> Timestamp {
    Timestamp::from_millis(n * 1_000)
}

pub fn references() -> References {
    let mut references = References::default();
    references
        .insert(
            "r",
            [
                r#"{"k":"a","name":"first"}"#,
                r#"{"k":"b","name":"second"}"#,
            ],
        )
        .unwrap();
    references
}

/// Each output's rows: the timestamp in milliseconds, and the JSON.
pub type Rows = Vec<Vec<(i64, String)>>;

pub struct Job {
    pub run: Run,
    pub rows: Rows,
    policy: TimePolicy,
}

pub fn collect(rows: &mut Rows) -> impl FnMut(Row) {
    |row| {
        let mut json = Vec::new();
        row.write_json(&mut json);
        rows[row.output].push((row.timestamp.millis(), String::from_utf8(json).unwrap()));
    }
}

impl Job {
    pub fn new(query: &str, policy: TimePolicy) -> Job {
        let plan = compile(query).unwrap_or_else(|error| panic!("{error}"));
        Job {
            run: Run::new(&plan, policy, &references()).unwrap(),
            rows: vec![Vec::new(); plan.outputs().len()],
            policy,
        }
    }

    pub fn push_event(&mut self, event: Event) -> Outcome {
        self.run.push(event, &mut collect(&mut self.rows)).unwrap()
    }

    /// Ignores an event for an input that the query does not read.
    pub fn push(&mut self, input: &str, json: &str, arrival: Option<Timestamp>) -> Option<Outcome> {
        let input = self.run.plan().input_index(input)?;
        Some(self.push_event(Event {
            arrival,
            ..Event::new(input, json.as_bytes())
        }))
    }

    pub fn tick(&mut self, clock: Timestamp) {
        self.run.tick(clock, &mut collect(&mut self.rows)).unwrap();
    }

    pub fn restart(&mut self) {
        self.run = Run::restore(
            self.run.plan(),
            self.policy,
            &references(),
            &self.run.save().unwrap(),
        )
        .unwrap();
    }

    pub fn finish(mut self) -> Rows {
        self.run.finish(&mut collect(&mut self.rows)).unwrap();
        self.rows
    }

    /// The first output's rows since the last call, each as `second json`.
    pub fn take(&mut self) -> Vec<String> {
        labelled(std::mem::take(&mut self.rows[0]))
    }
}

fn labelled(rows: Vec<(i64, String)>) -> Vec<String> {
    rows.into_iter()
        .map(|(millis, json)| format!("{} {json}", millis as f64 / 1e3))
        .collect()
}

/// Runs a query over input `a`, whose events arrive at the given seconds.
pub fn rows(query: &str, events: &[(i64, &str)]) -> Vec<String> {
    let mut job = Job::new(query, TimePolicy::default());
    for (arrival, json) in events {
        assert_eq!(
            job.push("a", json, Some(second(*arrival))),
            Some(Outcome::Accepted)
        );
    }
    labelled(job.finish().swap_remove(0))
}

#[derive(Clone)]
pub struct Sample {
    pub input: &'static str,
    pub arrival: i64,
    pub time: i64,
    pub k: &'static str,
    pub v: i64,
}

impl Sample {
    pub fn json(&self) -> String {
        let Sample { k, v, .. } = self;
        format!(
            r#"{{"t":"{}","k":"{k}","v":{v},"f":{:?}}}"#,
            Timestamp::from_millis(self.time),
            (v * self.time) as f64 / 7e3
        )
    }

    pub fn push_to(&self, job: &mut Job) {
        job.push(
            self.input,
            &self.json(),
            Some(Timestamp::from_millis(self.arrival)),
        );
    }
}

/// Times are in milliseconds, on half seconds so that ties and window edges are common, and up to 4 s from arrival.
pub fn samples(rng: &mut fastrand::Rng, count: usize) -> Vec<Sample> {
    let mut arrival = 500 * rng.i64(-20..20);
    let sample = |_| {
        arrival += 500
            * if rng.u8(..20) == 0 {
                rng.i64(0..40)
            } else {
                rng.i64(0..3)
            };
        let (input, k) = (
            ["a", "a", "b"][rng.usize(..3)],
            ["a", "b", "c"][rng.usize(..3)],
        );
        Sample {
            input,
            arrival,
            time: arrival + 500 * rng.i64(-8..3),
            k,
            v: rng.i64(0..9),
        }
    };
    (0..count).map(sample).collect()
}
