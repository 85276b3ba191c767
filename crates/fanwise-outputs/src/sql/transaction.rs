//! Writes rows in one transaction, and decides what becomes of each that meets a unique key.
//!
//! The result is that of writing them one by one. For speed they go in chunks, each under a savepoint: a chunk that
//! fails is undone and made smaller, until the row at fault stands alone. Once rows do collide, a chunk is looked up
//! first, so that only its new rows are inserted.

use std::collections::HashMap;

use super::cell::{Cell, Kind};
use super::connection::{Fault, Violation, no_rows_fault};
use super::progress::ProgressRow;
use super::statements::{Cells, Lookup, Statements, Stored, given_columns};
use super::table::Key;
use crate::{Conflict, Error, OnConflict, Progress};

/// With any of these a transaction ends early, so that it holds its locks briefly and its dead letters fit one commit.
const STATEMENTS_MAX: usize = 500;
const CONFLICTS_MAX: usize = 500;
const CONFLICT_BYTES_MAX: usize = 2 << 20;
/// A failed `INSERT` is wasted work, and collisions seldom come alone.
const ROWS_TO_LOOK_UP_AFTER_COLLISION: usize = 20_000;

/// What earlier transactions have shown about the best way to write.
pub(super) struct Strategy {
    chunk_rows: usize,
    rows_to_look_up: usize,
    /// False once the account has been refused a read of the table.
    pub may_read: bool,
}

impl Default for Strategy {
    fn default() -> Self {
        Self {
            chunk_rows: usize::MAX,
            rows_to_look_up: 0,
            may_read: true,
        }
    }
}

#[derive(Clone)]
enum Outcome<'a> {
    Written,
    Duplicate,
    /// With the keys of which one is taken.
    Conflict(Vec<&'a Key>),
}

/// The first rows of a batch, dealt with and not yet committed.
#[derive(Default)]
pub(super) struct Done {
    pub rows: usize,
    pub duplicates: u64,
    pub conflicts: Vec<Conflict>,
    conflict_bytes: usize,
}

impl Done {
    pub fn progress(&self, from: Progress) -> Progress {
        Progress {
            duplicates: from.duplicates + self.duplicates,
            ..from.after(self.rows)
        }
    }
}

pub(super) struct Transaction<'a> {
    pub statements: Statements<'a>,
    pub progress: &'a ProgressRow,
    pub strategy: &'a mut Strategy,
    pub on_conflict: OnConflict,
    /// The key to update by, if that is what to do on a conflict.
    pub update_key: Option<&'a Key>,
}

impl<'a> Transaction<'a> {
    /// Begins, deals with at least the first row, and advances the progress row. The caller commits.
    pub async fn run(mut self, from: Progress, mut rows: &[Cells<'_>]) -> Result<Done, Error> {
        let hoped = from.after(rows.len());
        self.begin(from, hoped).await?;
        let mut done = Done::default();
        while done.rows < rows.len() && (done.rows == 0 || !self.is_full(&done)) {
            let (chunk, looks_up) = self.next_chunk(&rows[done.rows..]);
            let fault = match self.attempt(chunk, looks_up).await {
                Ok(outcomes) => {
                    self.record(&mut done, chunk, outcomes);
                    self.strategy.chunk_rows = self.strategy.chunk_rows.saturating_mul(2);
                    continue;
                }
                Err(fault) => fault,
            };
            match &fault {
                Fault::Denied(_) if looks_up && self.update_key.is_none() => {
                    self.strategy.may_read = false;
                }
                Fault::Violation(_) | Fault::Failed(Error::Unfit(_)) => {}
                _ => return Err(fault.into()),
            }
            if !self.undo().await? {
                self.begin(from, hoped).await?;
                if done.rows > 0 {
                    (rows, done) = (&rows[..done.rows], Done::default());
                    continue;
                }
            }
            if chunk.len() > 1 {
                self.prepare_retry(&fault, chunk, looks_up);
                continue;
            }
            let outcome = match (fault, self.update_key) {
                (Fault::Violation(_), Some(key)) => self.update_again(key, chunk[0]).await,
                (Fault::Violation(violation), None) => self.skip(chunk[0], violation).await,
                (fault, _) => Err(fault.into()),
            };
            match outcome {
                Ok(outcome) => self.record(&mut done, chunk, vec![outcome]),
                Err(Error::Unfit(_)) if done.rows > 0 => break,
                Err(error) => return Err(error),
            }
        }
        if done.progress(from) != hoped {
            let connection = &mut *self.statements.connection;
            (self.progress)
                .advance(connection, hoped.rows, done.progress(from))
                .await?;
        }
        Ok(done)
    }

    async fn begin(&mut self, from: Progress, to: Progress) -> Result<(), Error> {
        let connection = &mut *self.statements.connection;
        self.progress.begin(connection, from.rows, to).await
    }

    async fn set_savepoint(&mut self) -> Result<(), Error> {
        let saved = self.statements.connection.set_savepoint().await;
        saved.map_err(no_rows_fault)
    }

    /// False if the whole transaction is gone, as after a trigger's `ROLLBACK`.
    async fn undo(&mut self) -> Result<bool, Error> {
        let undone = self.statements.connection.roll_back_to_savepoint().await;
        undone.map_err(no_rows_fault)
    }

    fn is_full(&self, done: &Done) -> bool {
        self.statements.count >= STATEMENTS_MAX
            || done.conflicts.len() >= CONFLICTS_MAX
            || done.conflict_bytes >= CONFLICT_BYTES_MAX
    }

    /// The plain keys that the row gives in full.
    fn plain_keys(&self, row: Cells) -> Vec<&'a Key> {
        let keys = self.statements.table.keys.iter();
        keys.filter(|it| it.is_plain && it.is_given_by(row))
            .collect()
    }

    /// Whether finding the row's key in the table shows that an `INSERT` would fail.
    fn can_look_up_first(&self, row: Cells) -> bool {
        self.strategy.may_read
            && !self.statements.table.intercepts_rows
            && !self.plain_keys(row).is_empty()
    }

    /// Gives the next rows, and whether to look them up before writing.
    fn next_chunk<'r, 'c>(&self, rows: &'r [Cells<'c>]) -> (&'r [Cells<'c>], bool) {
        let rows = match self.statements.table.takes_rows_singly {
            true => &rows[..1],
            false => &rows[..rows.len().min(self.strategy.chunk_rows)],
        };
        if self.update_key.is_some() {
            let (alike, keys) = (self.statements.alike(rows), self.plain_keys(rows[0]));
            if keys.len() < 2 {
                return (alike, true);
            }
            // Whether a row breaks a second key depends on the other rows before it, so none may overtake a repeat.
            let firsts = rounds(&keys, alike).swap_remove(0);
            let unrepeated = firsts
                .iter()
                .zip(0..)
                .take_while(|(at, place)| *at == place);
            return (&alike[..unrepeated.count()], true);
        }
        if self.strategy.rows_to_look_up > 0 && self.can_look_up_first(rows[0]) {
            let alike = self.statements.alike(rows);
            // A row on its own meets the `INSERT` first, which has the last word.
            return (alike, alike.len() > 1);
        }
        (rows, false)
    }

    fn prepare_retry(&mut self, fault: &Fault, chunk: &[Cells], has_looked_up: bool) {
        let is_collision = matches!(fault, Fault::Violation(_));
        if is_collision && !has_looked_up && self.can_look_up_first(chunk[0]) {
            self.strategy.rows_to_look_up = ROWS_TO_LOOK_UP_AFTER_COLLISION;
        } else {
            self.strategy.chunk_rows = chunk.len().div_ceil(4);
        }
    }

    fn record(&mut self, done: &mut Done, chunk: &[Cells], outcomes: Vec<Outcome>) {
        let mut to_look_up = self.strategy.rows_to_look_up;
        for (row, outcome) in chunk.iter().zip(outcomes) {
            to_look_up = match outcome {
                Outcome::Written => to_look_up.saturating_sub(1),
                _ => ROWS_TO_LOOK_UP_AFTER_COLLISION,
            };
            match outcome {
                Outcome::Written => {}
                Outcome::Duplicate => done.duplicates += 1,
                Outcome::Conflict(keys) => {
                    done.conflict_bytes += row.iter().map(Cell::size).sum::<usize>();
                    done.conflicts.push(Conflict {
                        at: done.rows,
                        reason: self.reason(&keys),
                    });
                }
            }
            done.rows += 1;
        }
        self.strategy.rows_to_look_up = to_look_up;
    }

    fn reason(&self, keys: &[&Key]) -> String {
        let names: Vec<_> = keys
            .iter()
            .map(|it| self.statements.table.names(it))
            .collect();
        let names = names.join(") or (");
        match self.strategy.may_read {
            true => format!("the table has another row with this key ({names})"),
            false => format!(
                "the table has a row with this key ({names}), and the account may not read it to compare them"
            ),
        }
    }

    /// Writes a chunk under a savepoint, which the caller rolls back to if this fails.
    async fn attempt(
        &mut self,
        chunk: &[Cells<'_>],
        looks_up: bool,
    ) -> Result<Vec<Outcome<'a>>, Fault> {
        self.set_savepoint().await?;
        let mut outcomes = vec![Outcome::Written; chunk.len()];
        match (self.update_key, looks_up) {
            (Some(key), _) => self.upsert(key, chunk, false).await?,
            (None, true) => self.insert_new(chunk, &mut outcomes).await?,
            (None, false) => self.statements.insert(chunk).await?,
        }
        self.statements.connection.release_savepoint().await?;
        Ok(outcomes)
    }

    /// Inserts the rows whose keys are free, and notes what becomes of the others.
    async fn insert_new(
        &mut self,
        chunk: &[Cells<'_>],
        outcomes: &mut [Outcome<'a>],
    ) -> Result<(), Fault> {
        let keys = self.plain_keys(chunk[0]);
        let (mut rounds, compared) = (rounds(&keys, chunk).into_iter(), self.compared(chunk[0]));
        // Once the first row of each key is in, all the later ones can be looked up together.
        let firsts = rounds.next().unwrap_or_default();
        let mut repeats: Vec<_> = rounds.flatten().collect();
        repeats.sort_unstable();
        for round in [firsts, repeats].iter().filter(|it| !it.is_empty()) {
            let rows: Vec<_> = round.iter().map(|at| chunk[*at]).collect();
            let lookup = Lookup {
                keys: &keys,
                compared: &compared,
                reads_latest: false,
            };
            let (found, mut new) = (self.statements.look_up(lookup, &rows).await?, Vec::new());
            for (at, stored) in round.iter().zip(found) {
                match stored {
                    Stored::Nothing => new.push(chunk[*at]),
                    _ => outcomes[*at] = self.skipped(stored, keys.clone()),
                }
            }
            self.statements.insert(&new).await?;
        }
        Ok(())
    }

    /// Updates or inserts each row. A database's own upsert will not do: it wants every `NOT NULL` column even of a
    /// row that exists, or fires on any key, or refuses rules and deferrable keys.
    async fn upsert(
        &mut self,
        key: &Key,
        chunk: &[Cells<'_>],
        reads_latest: bool,
    ) -> Result<(), Fault> {
        let (table, given) = (self.statements.table, given_columns(chunk[0]));
        // The key and any identity are set only where they differ, since grants, triggers or the database may forbid
        // it. A key's text can differ, where a collation matches two spellings.
        let is_fixed = |at: &usize| key.columns.contains(at) || table.columns[*at].is_identity;
        let (fixed, others): (Vec<_>, Vec<_>) = given.iter().copied().partition(is_fixed);
        let may_differ =
            |at: &usize| !key.columns.contains(at) || table.columns[*at].kind == Kind::Text;
        let compared: Vec<_> = fixed.iter().copied().filter(may_differ).collect();
        let lookup = Lookup {
            keys: &[key],
            compared: &compared,
            reads_latest,
        };
        for (number, round) in rounds(lookup.keys, chunk).into_iter().enumerate() {
            let rows: Vec<_> = round.iter().map(|at| chunk[*at]).collect();
            let found = if number == 0 || table.intercepts_rows || fixed.len() > key.columns.len() {
                self.statements.look_up(lookup, &rows).await?
            } else {
                vec![Stored::SameRow; rows.len()]
            };
            let set = match found.contains(&Stored::OtherRow) {
                true => [&*others, &*compared].concat(),
                false => others.clone(),
            };
            let (mut new, mut old) = (Vec::new(), Vec::new());
            for (row, stored) in rows.into_iter().zip(found) {
                match stored {
                    Stored::Nothing => new.push(row),
                    _ => old.push(row),
                }
            }
            // In this order, no new row takes a value of a second key that only a later update frees.
            self.statements.insert(&new).await?;
            self.statements.update(key, &set, &old).await?;
        }
        Ok(())
    }

    /// The columns that tell a duplicate from a conflict, if that matters.
    fn compared(&self, row: Cells) -> Vec<usize> {
        match self.on_conflict {
            OnConflict::DeadLetter => given_columns(row),
            _ => Vec::new(),
        }
    }

    fn skipped(&self, stored: Stored, keys: Vec<&'a Key>) -> Outcome<'a> {
        match stored == Stored::SameRow || self.on_conflict == OnConflict::Skip {
            true => Outcome::Duplicate,
            false => Outcome::Conflict(keys),
        }
    }

    /// Tries one row once more, since another writer may have inserted or deleted its key after it was looked up.
    async fn update_again(&mut self, key: &Key, row: Cells<'_>) -> Result<Outcome<'a>, Error> {
        self.set_savepoint().await?;
        let mut outcome = self.upsert(key, &[row], true).await;
        if outcome.is_ok() {
            outcome = self.statements.connection.release_savepoint().await;
        }
        if outcome.is_err() {
            self.undo_after(outcome).await??;
        }
        Ok(Outcome::Written)
    }

    /// Ends the savepoint of work on a single row, and hands its outcome back unless the transaction cannot go on.
    async fn undo_after<T>(
        &mut self,
        outcome: Result<T, Fault>,
    ) -> Result<Result<T, Fault>, Error> {
        match outcome {
            Err(Fault::Failed(error @ Error::Unavailable { .. })) => Err(error),
            _ if self.undo().await? => Ok(outcome),
            _ => Err(Error::unavailable("the database ended the transaction")),
        }
    }

    /// Skips one row that broke a unique key. It does not fit unless it gave all of that key itself.
    async fn skip(&mut self, row: Cells<'_>, violation: Violation) -> Result<Outcome<'a>, Error> {
        self.set_savepoint().await?;
        let compared = self.compare(row, &violation).await;
        let stored = self.undo_after(compared).await?.unwrap_or_else(|fault| {
            self.strategy.may_read &= !matches!(fault, Fault::Denied(_));
            Stored::Nothing
        });
        let broken = self.broken_key(row, &violation);
        if stored != Stored::Nothing {
            let keys = broken.map_or_else(|| self.plain_keys(row), |it| vec![it]);
            return Ok(self.skipped(stored, keys));
        }
        // No stored row was seen, so all rests on the name in the violation.
        let is_intercepted = self.statements.table.intercepts_rows;
        let is_uncertain = |key: &Key| {
            key.is_named_ambiguously && key.is_plain && self.strategy.may_read
                || is_intercepted && key.columns.iter().any(|at| row[*at].is_null())
        };
        match broken.filter(|it| !is_uncertain(it)) {
            // A trigger or view may have put in a value of its own, so the row is kept whatever the policy.
            Some(key) if is_intercepted => Ok(Outcome::Conflict(vec![key])),
            Some(key) => Ok(self.skipped(stored, vec![key])),
            None => Err(Error::Unfit(violation.message)),
        }
    }

    /// The key that the violation names, if it is this table's and the row gave all of it.
    fn broken_key(&self, row: Cells, violation: &Violation) -> Option<&'a Key> {
        let mut keys = self.statements.table.keys.iter();
        keys.find(|it| it.is_named_by(violation) && it.is_given_by(row))
    }

    async fn compare(&mut self, row: Cells<'_>, violation: &Violation) -> Result<Stored, Fault> {
        if !self.strategy.may_read {
            return Ok(Stored::Nothing);
        }
        // Under a view's key, a key on an expression, or one where nulls collide, the same row can still be recognised.
        let broken = self.broken_key(row, violation).map(|broken| {
            let mut key = broken.clone();
            key.matches.retain(|(at, _)| !row[*at].is_null());
            key.is_plain =
                self.statements.table.is_view && key.matches.len() == key.columns.len().max(1);
            key
        });
        let compared = self.compared(row);
        let broken = broken
            .iter()
            .filter(|it| it.is_plain || !compared.is_empty());
        for keys in [self.plain_keys(row), broken.collect()] {
            let lookup = Lookup {
                keys: &keys,
                compared: &compared,
                reads_latest: true,
            };
            if !keys.is_empty()
                && let [stored] = self.statements.look_up(lookup, &[row]).await?[..]
                && stored != Stored::Nothing
            {
                return Ok(stored);
            }
        }
        Ok(Stored::Nothing)
    }
}

/// Groups the positions of rows: the first row of each key, then the second of each, and so on.
fn rounds(keys: &[&Key], rows: &[Cells]) -> Vec<Vec<usize>> {
    let (mut rounds, mut next_round) = (Vec::<Vec<usize>>::new(), HashMap::new());
    for (at, row) in rows.iter().enumerate() {
        let spell = |(number, key): (usize, &&Key)| {
            let mut text = number.to_string();
            for cell in key.columns.iter().map(|at| &row[*at]) {
                if cell.is_null() {
                    return None;
                }
                text.push('\0');
                cell.write_text(&mut text);
            }
            Some(text)
        };
        let values: Vec<_> = keys.iter().enumerate().filter_map(spell).collect();
        let earlier = values.iter().filter_map(|it| next_round.get(it));
        let round = earlier.copied().max().unwrap_or(0);
        next_round.extend(values.into_iter().map(|it| (it, round + 1)));
        rounds.resize_with(rounds.len().max(round + 1), Vec::new);
        rounds[round].push(at);
    }
    rounds
}
