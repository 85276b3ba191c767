//! Numbers one output's rows, checks those that it has already, and delivers the others.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use async_trait::async_trait;
use fanwise_outputs::{Origin, Progress, Row, Target};
use fanwise_query::progress;
use fanwise_sql::{Timestamp, Value, system_fields};
use tokio::time::Instant;
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128};

use super::dead_letters::DeadLetters;
use super::state::{Mark, OutputState, State};
use super::{OutputReport, Setup};
use crate::Error;
use crate::definition::{Destination, Named, Output};
use crate::output::{Delivery, Owner, Stall};
use crate::store::Sequence;

/// How long an output is retried, before and after it has first answered.
const FIRST_RETRY_TIME: Duration = Duration::from_secs(5);
const RETRY_TIME: Duration = Duration::from_secs(60);

pub(super) struct Writer {
    pub name: String,
    /// Its key in [`State::outputs`].
    run: String,
    state: OutputState,
    delivery: Delivery<RetryLimit>,
    /// Gives the ranks from which an output without a count makes its keys.
    ranks: Option<Sequence>,
    began: Timestamp,
    /// The rows that the destination had at the start.
    pub found: u64,
    /// Nothing is written until the rows so far have matched this.
    unchecked: Option<Mark>,
    /// The rows before those in `batch`.
    before: Mark,
    /// Each row's digest, which covers all before it too.
    digests: Vec<u64>,
    /// The same rows, but for the first ones, which the destination has.
    batch: Vec<Row>,
    json: Vec<u8>,
}

impl Writer {
    pub async fn open(setup: &Setup, output: &Named<Output>, state: &State) -> Result<Self> {
        let Destination::Database(target) = &output.value.destination else {
            unreachable!("topics and queues were refused");
        };
        // A count is kept beside its destination, so another table or format there needs one of its own.
        let (place, keeps_count) = match target {
            Target::Sql { table, .. } => (table.clone(), true),
            Target::Files { format, .. } => (format.extension().into(), true),
            Target::Azure { .. } => (output.value.fingerprint.to_string(), false),
        };
        let name = output.key();
        let run = format!(
            "{:032x}",
            xxh3_128(format!("{}/{name}/{place}", state.run).as_bytes())
        );
        let own = state.outputs.get(&run).cloned().unwrap_or_default();
        let origin = Origin {
            job: setup.definition.name.clone(),
            output: name.clone(),
            run: run.clone(),
            has_table: false,
        };
        let retry_limit = RetryLimit {
            name: output.name.clone(),
            time: FIRST_RETRY_TIME,
            failing_since: None,
        };
        let known = Progress {
            rows: if keeps_count { 0 } else { own.confirmed },
            duplicates: 0,
        };
        let opened = target.open(origin, setup.access.clone());
        let mut delivery = Delivery::new(
            retry_limit,
            output.name.clone(),
            opened,
            output.value.drops_unfit_rows,
            known,
        );
        delivery.open().await?;
        delivery.owner.time = RETRY_TIME;
        delivery.owner.recover();
        let found = delivery.progress().rows;
        Ok(Self {
            name: output.name.clone(),
            run,
            unchecked: own
                .marks
                .iter()
                .copied()
                .find(|it| found > 0 && it.rows >= found),
            state: own,
            delivery,
            ranks: (!keeps_count).then(Sequence::default),
            began: state.began,
            found,
            before: Mark::default(),
            digests: Vec::new(),
            batch: Vec::new(),
            json: Vec::new(),
        })
    }

    /// Whether the destination has every row that an earlier run offered it.
    pub fn is_complete(&self, state: &State) -> bool {
        state.outputs.contains_key(&self.run)
            && self.state.marks.iter().all(|it| it.rows <= self.found)
    }

    fn mark_after(&self, rows: usize) -> Mark {
        let digest = self.digests[..rows]
            .last()
            .copied()
            .unwrap_or(self.before.digest);
        Mark {
            rows: self.before.rows + rows as u64,
            digest,
        }
    }

    /// Adds a row to the batch, and gives its size.
    pub fn push(&mut self, row: fanwise_sql::Row) -> usize {
        self.json.clear();
        row.write_json(&mut self.json);
        let last = self.mark_after(self.digests.len());
        self.digests
            .push(xxh3_64_with_seed(&self.json, last.digest));
        let rank = self
            .ranks
            .as_mut()
            .and_then(|it| it.admit(row))
            .unwrap_or(0);
        if last.rows >= self.found {
            self.batch.push(Row {
                timestamp: if row.timestamp.ticks() == 0 {
                    self.began
                } else {
                    row.timestamp
                },
                rank,
                columns: row.to_record().into(),
                optional: row.arrival.map_or(Value::Null, system_fields),
            });
        }
        self.json.len()
    }

    /// Takes the last row out of the batch again.
    pub fn retract(&mut self) {
        self.digests.pop();
        self.batch.pop();
    }

    /// Forgets the ranks of timestamps that can get no more rows.
    pub fn prune(&mut self, watermark: Option<Timestamp>, is_ordered: bool) {
        self.ranks
            .iter_mut()
            .for_each(|it| it.prune(0, watermark, is_ordered));
    }

    /// Checks the batch against the earlier run's rows, and notes it in `state`. Gives whether that must now be saved.
    pub fn prepare(&mut self, state: &mut State) -> Result<bool> {
        let end = self.mark_after(self.digests.len());
        if let Some(mark) = self.unchecked.take_if(|it| it.rows <= end.rows) {
            ensure!(
                self.mark_after((mark.rows - self.before.rows) as usize) == mark,
                self.mismatch()
            );
            self.state.marks = vec![mark];
        }
        // A run that had lost its state needs a mark for the rows that it found, to notice a later change to them.
        if self.state.marks.is_empty() && (self.before.rows + 1..=end.rows).contains(&self.found) {
            let mark = self.mark_after((self.found - self.before.rows) as usize);
            self.state.marks.push(mark);
        }
        let is_ready = self.unchecked.is_none() && !self.batch.is_empty();
        if is_ready {
            self.state
                .marks
                .retain(|it| it.rows <= self.delivery.taken().rows);
            self.state.marks.push(end);
            self.store(state);
        }
        Ok(is_ready)
    }

    /// Offers the batch, once [`Writer::prepare`] has been saved.
    pub async fn deliver(&mut self, dead_letters: &DeadLetters) -> Result<()> {
        let end = self.mark_after(self.digests.len());
        if self.unchecked.is_some() && !self.batch.is_empty() {
            return Ok(());
        }
        let first = end.rows - self.batch.len() as u64;
        while !self.batch.is_empty() && self.delivery.taken().rows < end.rows {
            if let Err(error) = self.delivery.offer(first, &self.batch, dead_letters).await {
                self.mark_progress();
                return Err(error.into());
            }
        }
        self.before = end;
        self.digests.clear();
        self.batch.clear();
        Ok(())
    }

    /// Marks exactly the rows that were written, so that the next one may be corrected.
    fn mark_progress(&mut self) {
        let written = self.delivery.progress().rows.checked_sub(self.before.rows);
        if let Some(rows) = written.filter(|it| *it <= self.digests.len() as u64) {
            self.state.marks.push(self.mark_after(rows as usize));
            self.state.marks.sort_by_key(|it| it.rows);
        }
    }

    pub async fn flush(&mut self) -> Result<()> {
        Ok(self.delivery.flush().await?)
    }

    /// Fails if the query has ended with fewer rows than the earlier run had.
    pub fn check_end(&self) -> Result<()> {
        self.unchecked.map_or(Ok(()), |_| Err(self.mismatch()))
    }

    pub fn store(&mut self, state: &mut State) {
        let confirmed = self.delivery.progress().rows;
        self.state.confirmed = confirmed;
        self.state.marks.retain(|it| it.rows >= confirmed);
        state.outputs.insert(self.run.clone(), self.state.clone());
    }

    fn mismatch(&self) -> anyhow::Error {
        anyhow!(
            "output {} has {} rows from an earlier run over these files, and the job or its data has changed so that \
             those would differ\nhelp: undo the change to go on after them, or give --again to write every row anew",
            self.name,
            self.found
        )
    }

    pub fn report(&self, earlier: u64) -> OutputReport {
        let Progress { rows, duplicates } = self.delivery.progress();
        OutputReport {
            name: self.name.clone(),
            rows,
            earlier,
            duplicates,
        }
    }
}

/// Someone is waiting for the command, so it gives up where a server would retry for ever.
struct RetryLimit {
    name: String,
    time: Duration,
    failing_since: Option<Instant>,
}

#[async_trait]
impl Owner for RetryLimit {
    type Call = ();

    fn calling(&self) {}

    async fn check_not_ahead(&mut self, _: u64) -> crate::Result<()> {
        Ok(())
    }

    fn stall(&mut self, Stall { error, row, .. }: Stall) -> crate::Result<()> {
        let message = format!("output {}: {error}", self.name).replace(char::is_control, " ");
        if let Some(row) = row {
            let row = String::from_iter(row.json().chars().take(1000));
            return Err(Error::Refused(format!(
                "{message}\nthe row: {row}\nhelp: make room for it, correct it, or set on_error = \"drop\"; the same command then goes on from that row"
            )));
        }
        let since = self.failing_since.get_or_insert_with(|| {
            progress::say(&format!("{message}; retrying"));
            Instant::now()
        });
        match since.elapsed() < self.time {
            true => Ok(()),
            false => Err(Error::Refused(format!(
                "{message}\nhelp: the same command goes on where this one stopped"
            ))),
        }
    }

    fn recover(&mut self) {
        self.failing_since = None;
    }

    fn note(&mut self, _: String, _: &str) {}

    fn may_hold(&mut self, _: usize) -> bool {
        true
    }
}
