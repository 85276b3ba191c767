//! Session windows.

use super::Emit;
use super::groups::Groups;
use super::window::Grouping;
use crate::error::Result;
use crate::eval::{Expr, Frame, eval_all};
use crate::key::{Key, KeyMap, entry};
use crate::time::round_up;
use crate::value::Value;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

#[derive(Debug)]
pub(crate) struct Session {
    pub timeout: i64,
    pub max: i64,
    pub partition: Vec<Expr>,
}

impl Session {
    fn end(&self, start: i64, last: i64) -> i64 {
        (last + self.timeout).min(round_up(start + self.max, self.max))
    }
}

#[derive(Serialize, Deserialize)]
struct Open {
    start: i64,
    last: i64,
    groups: Groups,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct SessionState {
    open: KeyMap<Open>,
    /// One for each open session, at or before its end. A row that extends a session leaves its timer alone, which is
    /// cheaper; a timer that fires too early is set again.
    timers: BTreeSet<(i64, Key)>,
}

impl SessionState {
    pub fn push(
        &mut self,
        grouping: &Grouping,
        session: &Session,
        frame: Frame,
        scratch: &mut Vec<Value>,
    ) -> Result {
        eval_all(&session.partition, frame, scratch)?;
        let open = entry(&mut self.open, scratch, || {
            self.timers
                .insert((session.end(frame.time, frame.time), Key::new(scratch)));
            Open {
                start: frame.time,
                last: frame.time,
                groups: Groups::default(),
            }
        });
        open.last = frame.time;
        open.groups.add(grouping, frame, scratch)
    }

    pub fn due(&self) -> Option<i64> {
        self.timers.first().map(|(time, _)| *time)
    }

    pub fn fire(
        &mut self,
        grouping: &Grouping,
        session: &Session,
        scratch: &mut Vec<Value>,
        emit: Emit,
    ) -> Result {
        let Some((now, key)) = self.timers.pop_first() else {
            return Ok(());
        };
        let open = &mut self.open[&key];
        if session.end(open.start, open.last) == now {
            let is_cut = now < open.last + session.timeout && !open.groups.is_empty();
            open.groups.flush(grouping, now, scratch, emit)?;
            if !is_cut {
                self.open.swap_remove(&key);
                return Ok(());
            }
            open.start = now;
        }
        self.timers
            .insert((session.end(open.start, open.last), key));
        Ok(())
    }
}
