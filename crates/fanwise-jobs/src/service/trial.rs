//! Tries a query on a few messages, as a job would read them, and writes nothing.

use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use fanwise_engine::account::Holder;
use fanwise_engine::{Engine, Logged};
use fanwise_model::Id;
use fanwise_sql::{
    OnLate, Outcome, Plan, References, Row, Run, RunError, Slice, TimePolicy, compile_partitioned,
    limits, parse_duration, same_name,
};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::definition::{explain, partitioned};
use crate::input::{EventReader, kafka, log};
use crate::job::{Context, Job};
use crate::reference::{self, Table};
use crate::run::{STEP_BYTES, StateLimit, Timer, blocking};
use crate::store::Revision;
use crate::{Error, Problem, Result, Tolerances};

const ROWS_KEPT: usize = 200;
const BYTES_KEPT: usize = 4 << 20;
/// Far more than anyone reads. It ends a join that pairs everything with everything.
const ROWS_MAX: u64 = 1_000_000;
const TIME_MAX: Duration = Duration::from_secs(30);

/// A compiled query, ready to be tried.
pub struct Trial {
    plan: Plan,
    /// The job whose inputs, functions, reference data and time policy it borrows.
    job: Option<Revision>,
    /// The latest version of each table that the query joins with.
    tables: Vec<Arc<Table>>,
    /// For a query with `TIMESTAMP BY`.
    policy: TimePolicy,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct TrialReport {
    pub outputs: Vec<TrialOutput>,
    pub dropped: u64,
    /// Why the first dropped event was dropped.
    pub first_drop: Option<String>,
    /// Events that were beyond a tolerance, and were given a later time.
    pub moved: u64,
    /// Why the first of those was moved.
    pub first_move: Option<String>,
    /// `None` if the query has no `TIMESTAMP BY`.
    pub time: Option<TrialPolicy>,
    /// What stopped the query early. The rows before that stand.
    pub failure: Option<String>,
}

/// The tolerances that a trial ran with.
#[derive(Debug, Serialize, Deserialize)]
pub struct TrialPolicy {
    pub late_ms: u64,
    pub out_of_order_ms: u64,
    /// Whether an event beyond them is dropped rather than moved.
    pub drops: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct TrialOutput {
    pub name: String,
    /// The first of them.
    pub rows: Vec<serde_json::Value>,
    pub total: u64,
}

impl Trial {
    pub fn new(query: &str) -> Result<Self, Problem> {
        Self::like(query, None)
    }

    pub(crate) fn like(query: &str, job: Option<Revision>) -> Result<Self, Problem> {
        let functions = job
            .as_ref()
            .map(|it| it.definition.plan.functions().clone());
        let inputs = job.as_ref().map(|it| partitioned(&it.definition.inputs));
        let plan = compile_partitioned(
            query,
            &functions.unwrap_or_default(),
            inputs.unwrap_or_default(),
        )
        .map_err(|error| Problem::at(error.line, explain(&error)))?;
        // With no tolerances to go by, it takes the widest that a job can have.
        let late = Duration::from_secs(limits::LATE_DAYS * 86_400);
        let widest = TimePolicy {
            late,
            out_of_order: late,
            ..TimePolicy::default()
        };
        let timed = job.iter().find(|it| it.definition.plan.uses_timestamp_by());
        let policy = timed.map_or(widest, |it| it.definition.policy);
        Ok(Self {
            plan,
            job,
            policy,
            tables: Vec::new(),
        })
    }

    /// Has it run with the tolerances that a job's `[time]` section would give.
    pub fn tolerating(mut self, time: &Tolerances) -> Result<Self, Problem> {
        let read =
            |key, text| parse_duration(text).map_err(|it| Problem::new(format!("{key}: {it}")));
        self.policy.late = read("late", &time.late)?;
        self.policy.out_of_order = read("out_of_order", &time.out_of_order)?;
        self.policy.check().map_err(Problem::new)?;
        Ok(self)
    }

    /// Loads those of the query's reference tables that the job has.
    pub(crate) async fn with_tables_of(mut self, job: &Job) -> Result<Self> {
        let definition = job.revision()?.definition;
        let names = Vec::from_iter(self.plan.references());
        for (at, name) in names.into_iter().enumerate() {
            if let Some(table) = definition
                .references
                .iter()
                .find(|it| same_name(&it.name, name))
            {
                self.tables
                    .push(reference::latest(job, table, &self.plan, at).await?);
            }
        }
        Ok(self)
    }

    /// The last events of a Kafka input's log, or those that end at the offset `last`, up to a count or until past a size.
    /// `None` for any other log, which is read as a topic's.
    pub async fn kafka_sample(
        engine: &Engine,
        topic: Id,
        limits: (usize, usize),
        last: Option<u64>,
    ) -> Result<Option<Vec<Logged>>> {
        match kafka::is_packed(engine, topic) {
            true => Ok(Some(log::latest_packed(engine, topic, limits, last).await?)),
            false => Ok(None),
        }
    }

    /// Each name that the query reads, with the topic whose log the job reads under it.
    pub fn inputs(&self) -> impl Iterator<Item = (&str, Option<Id>)> {
        let inputs = self.plan.inputs().iter();
        inputs.map(|it| {
            (
                &*it.name,
                self.borrowed_input(&it.name).map(|(topic, _)| topic),
            )
        })
    }

    /// Its topic, and whether its bodies are plain text.
    fn borrowed_input(&self, name: &str) -> Option<(Id, bool)> {
        let job = self.job.as_ref()?;
        let mut inputs = job.definition.inputs.iter().zip(&job.inputs);
        let (input, binding) = inputs.find(|(it, _)| same_name(&it.name, name))?;
        Some((binding.topic, input.value.is_text))
    }

    fn start(&self) -> Result<Run, Problem> {
        let definition = self.job.as_ref().map(|it| &it.definition);
        let policy = match self.plan.uses_timestamp_by() {
            true => self.policy,
            false => TimePolicy::default(),
        };
        // The query's start then names any table that the job lacks.
        let references =
            definition.map_or_else(References::default, |it| References::empty(&it.plan));
        let mut run = Run::new(&self.plan, policy, &references).map_err(Problem::new)?;
        self.tables
            .iter()
            .for_each(|it| run.set_reference(&it.index));
        Ok(run)
    }

    /// Closes every window after the last message.
    pub(super) async fn run(
        &self,
        context: &Context,
        samples: Vec<Vec<Logged>>,
    ) -> Result<TrialReport> {
        let mut run = blocking(|| self.start())?;
        if self.job.iter().any(|it| it.definition.drops_bad_events) {
            run.drop_bad_events();
        }
        let output = |it: &fanwise_sql::Output| TrialOutput {
            name: it.name.clone(),
            ..<_>::default()
        };
        let (account, max) = (context.engine.account(), context.state_bytes_max);
        let mut running = Running {
            run,
            report: TrialReport {
                outputs: self.plan.outputs().iter().map(output).collect(),
                time: self.plan.uses_timestamp_by().then_some(TrialPolicy {
                    late_ms: self.policy.late.as_millis() as u64,
                    out_of_order_ms: self.policy.out_of_order.as_millis() as u64,
                    drops: self.policy.on_late == OnLate::Drop,
                }),
                ..TrialReport::default()
            },
            bytes_kept: 0,
            state_limit: StateLimit::new(
                account,
                Holder::named("trial", "of a query"),
                max,
                <_>::default(),
            )?,
            timer: Timer::start(),
            deadline: Instant::now() + TIME_MAX,
        };
        running.report.failure = match self.play(&mut running, context, &samples).await {
            Ok(()) => None,
            Err(Error::Refused(reason)) => Some(reason),
            Err(error) => return Err(error),
        };
        Ok(running.report)
    }

    async fn play(
        &self,
        running: &mut Running,
        context: &Context,
        samples: &[Vec<Logged>],
    ) -> Result<()> {
        let samples = samples.iter().enumerate();
        let mut events =
            Vec::from_iter(samples.flat_map(|(input, all)| all.iter().map(move |it| (input, it))));
        events.sort_by_key(|(_, it)| (it.arrived, it.id.number));
        for (input, logged) in events {
            let is_text = self
                .borrowed_input(&self.plan.inputs()[input].name)
                .is_some_and(|it| it.1);
            let reader = EventReader::new(&context.engine, &self.plan, input, is_text);
            for part in reader.parts(logged) {
                let push = |run: &mut Run, slice: &mut dyn Slice| {
                    reader.lend(logged, &part, |it| run.push_in(it, slice))
                };
                let bytes = part.body(logged).len();
                let outcome = running.complete(bytes, push).await?;
                let report = &mut running.report;
                match outcome {
                    Outcome::Accepted => {}
                    Outcome::Adjusted(fault) => {
                        report.moved += 1;
                        report.first_move.get_or_insert_with(|| fault.to_string());
                    }
                    Outcome::Dropped(fault) => {
                        report.dropped += 1;
                        report.first_drop.get_or_insert_with(|| fault.to_string());
                    }
                }
            }
        }
        running.complete(0, Run::finish_in).await
    }
}

struct Running {
    run: Run,
    report: TrialReport,
    bytes_kept: usize,
    state_limit: StateLimit,
    timer: Timer,
    deadline: Instant,
}

impl Running {
    /// Makes a call to the query until it is done, or the trial has reached a limit.
    async fn complete<T>(
        &mut self,
        input_bytes: usize,
        mut call: impl FnMut(&mut Run, &mut dyn Slice) -> Poll<Result<T, RunError>>,
    ) -> Result<T> {
        let (plan, mut work) = (self.run.plan().clone(), input_bytes as u64);
        let stopped = |after| Error::Refused(format!("the trial was stopped after {after}"));
        let slice = |timer: &mut Timer| {
            let mut rows = Keeping {
                outputs: &mut self.report.outputs,
                bytes_kept: &mut self.bytes_kept,
                timer,
                steps: 0,
            };
            let outcome = call(&mut self.run, &mut rows);
            let work = std::mem::take(&mut work) + rows.steps * STEP_BYTES;
            self.state_limit.note_work(work, || self.run.state_size());
            self.state_limit.check()?;
            if self.run.counters().rows > ROWS_MAX {
                return Poll::Ready(Err(stopped(format!("{ROWS_MAX} rows"))));
            } else if Instant::now() >= self.deadline {
                return Poll::Ready(Err(stopped(format!("{} s", TIME_MAX.as_secs()))));
            }
            outcome.map_err(|error| Error::Refused(error.to_string()))
        };
        self.timer.complete(&plan, slice).await?
    }
}

/// Counts every row, and keeps the first.
struct Keeping<'a> {
    outputs: &'a mut [TrialOutput],
    bytes_kept: &'a mut usize,
    timer: &'a mut Timer,
    steps: u64,
}

impl Slice for Keeping<'_> {
    fn take(&mut self, row: Row) {
        let output = &mut self.outputs[row.output];
        output.total += 1;
        if output.rows.len() < ROWS_KEPT && *self.bytes_kept < BYTES_KEPT {
            let mut json = Vec::new();
            row.write_json(&mut json);
            *self.bytes_kept += json.len();
            output.rows.extend(serde_json::from_slice(&json).ok());
        }
    }

    fn is_over(&mut self) -> bool {
        self.steps += 1;
        self.timer.is_over()
    }
}
