//! MATCH_RECOGNIZE: runs the pattern's automaton from every row, and reports each start's shortest match.
//!
//! A partial match keeps no rows, only the captures that conditions and measures read. Those expressions see the
//! current row followed by the captures.

use super::match_group::{Attempt, Captured, Folds, MatchGroup, MatchGroups, Thread};
use super::{Emit, Place, partitions::Partitions, start_row};
use crate::error::{Result, Span};
use crate::eval::{Expr, Frame, eval_all};
use crate::limits::PARTIAL_MATCHES;
use crate::value::{Text, Value};

#[derive(Debug)]
pub(crate) struct Matcher {
    pub duration: i64,
    pub partition: Vec<Expr>,
    /// One for each mention of a variable in the pattern.
    pub positions: Vec<Position>,
    pub first: Vec<usize>,
    pub variables: Vec<Variable>,
    pub captures: Vec<Capture>,
    /// How many of the captures, from the first, conditions read. Only those affect which rows a partial match accepts.
    pub tested: usize,
    pub folds: Folds,
    pub measures: Vec<Expr>,
    pub span: Span,
}

#[derive(Debug)]
pub(crate) struct Position {
    pub variable: usize,
    pub follow: Vec<usize>,
    pub accepts: bool,
}

#[derive(Debug)]
pub(crate) struct Variable {
    pub name: Text,
    pub condition: Option<Expr>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Capture {
    Value {
        variable: usize,
        pick: Pick,
        value: Expr,
    },
    /// Kept as text with one character for each row, its variable's index, since every step copies it.
    Classifier,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Pick {
    First,
    Last,
    Min,
    Max,
    /// Every row's text, run together.
    All,
}

impl Pick {
    /// Takes a later row's value, or what a later run of rows has come to.
    pub(super) fn take(self, kept: &mut Option<Value>, value: Value) {
        let replaces = match (self, &mut *kept, &value) {
            (_, None, _) | (Pick::Last, ..) => true,
            (Pick::All, Some(Value::Text(text)), Value::Text(more)) => {
                text.push_str(more);
                false
            }
            (Pick::First | Pick::All, ..) => false,
            (Pick::Min, Some(kept), _) => {
                !value.is_null() && (kept.is_null() || value.rank(kept).is_lt())
            }
            (Pick::Max, Some(kept), _) => value.rank(kept).is_gt(),
        };
        if replaces {
            *kept = Some(value);
        }
    }
}

impl Capture {
    pub fn pick(&self) -> Pick {
        match self {
            Capture::Value { pick, .. } => *pick,
            Capture::Classifier => Pick::All,
        }
    }
}

pub(crate) type MatchState = Partitions<MatchGroups>;

/// A row's way through the groups of its partition.
#[derive(Default)]
pub(crate) struct Search {
    /// How many groups have taken the row.
    stepped: usize,
    /// The matches of the last of those that are yet to be reported.
    matches: std::vec::IntoIter<Captured>,
}

impl Matcher {
    pub fn push(
        &self,
        state: &mut MatchState,
        frame: Frame,
        scratch: &mut Vec<Value>,
        emit: Emit,
    ) -> Result {
        state.expire(frame.time, self.duration);
        eval_all(&self.partition, frame, scratch)?;
        let groups = state.touch(scratch, frame.time, MatchGroups::default);
        groups.expire(frame.time - self.duration);
        let fresh = Thread {
            position: None,
            captured: vec![None; self.captures.len()],
            origin: 0,
        };
        groups.0.push(MatchGroup::from(Attempt {
            start: frame.time,
            threads: vec![fresh],
        }));
        self.search(groups, Search::default(), frame, scratch, emit)
    }

    pub(super) fn resume(
        &self,
        state: &mut MatchState,
        search: Search,
        frame: Frame,
        scratch: &mut Vec<Value>,
        emit: Emit,
    ) -> Result {
        eval_all(&self.partition, frame, scratch)?;
        let groups = state.touch(scratch, frame.time, MatchGroups::default);
        self.search(groups, search, frame, scratch, emit)
    }

    fn search(
        &self,
        groups: &mut MatchGroups,
        mut search: Search,
        frame: Frame,
        scratch: &mut Vec<Value>,
        emit: Emit,
    ) -> Result {
        start_row(scratch, frame.values);
        loop {
            if let Some(captured) = search.matches.next() {
                self.show(&captured, frame, scratch);
                let mut measures = Vec::new();
                eval_all(
                    &self.measures,
                    Frame::new(frame.time, scratch),
                    &mut measures,
                )?;
                emit.emit(Frame::new(frame.time, &measures))?;
            } else {
                let group = &mut groups.0[search.stepped];
                search.stepped += 1;
                if let Some(matched) = self.step(&mut group.threads, frame, scratch)? {
                    search.matches = group.histories(&matched).into_iter();
                }
            }
            if search.matches.len() == 0 && search.stepped == groups.0.len() {
                break;
            } else if emit.must_pause() {
                emit.pause(frame, Place::Match(search));
                return Ok(());
            }
        }
        groups.regroup(&self.folds);
        Ok(())
    }

    /// Moves threads over one row. If one of them matches, it is given and none is left.
    fn step(
        &self,
        threads: &mut Vec<Thread>,
        frame: Frame,
        row: &mut Vec<Value>,
    ) -> Result<Option<Thread>> {
        for thread in std::mem::take(threads) {
            for &next in thread
                .position
                .map_or(&self.first, |at| &self.positions[at].follow)
            {
                let Position {
                    variable, accepts, ..
                } = self.positions[next];
                let moved = Thread {
                    position: Some(next),
                    captured: self.capture(&thread.captured, variable, frame)?,
                    origin: thread.origin,
                };
                let tested = &moved.captured[..self.tested];
                if let Some(condition) = &self.variables[variable].condition {
                    self.show(tested, frame, row);
                    if !condition.holds(Frame::new(frame.time, row))? {
                        continue;
                    }
                }
                if accepts {
                    threads.clear();
                    return Ok(Some(moved));
                }
                if !threads
                    .iter()
                    .any(|kept| kept.position == Some(next) && kept.captured.starts_with(tested))
                {
                    threads.push(moved);
                }
                if threads.len() > PARTIAL_MATCHES {
                    return self.span.fail(format!(
                        "one event starts more than {PARTIAL_MATCHES} partial matches"
                    ));
                }
            }
        }
        Ok(None)
    }

    /// Puts captures after the row, as expressions see them.
    fn show(&self, captured: &[Option<Value>], frame: Frame, row: &mut Vec<Value>) {
        let name = |variable| Value::Text(self.variables[variable as usize].name.clone());
        row.truncate(frame.values.len());
        row.extend(self.captures.iter().zip(captured).map(|pair| match pair {
            (Capture::Classifier, Some(Value::Text(path))) => {
                path.chars().map(name).collect::<Vec<_>>().into()
            }
            (_, value) => value.clone().unwrap_or_default(),
        }));
    }

    /// The captures after taking the row as `matched`.
    fn capture(&self, before: &Captured, matched: usize, frame: Frame) -> Result<Captured> {
        let mut captured = before.clone();
        for (capture, kept) in self.captures.iter().zip(&mut captured) {
            let value = match capture {
                Capture::Classifier => {
                    Value::Text(char::from_u32(matched as u32).into_iter().collect())
                }
                Capture::Value {
                    variable, value, ..
                } if *variable == matched => value.eval(frame)?,
                Capture::Value { .. } => continue,
            };
            capture.pick().take(kept, value);
        }
        Ok(captured)
    }
}
