//! The latest rows of a query, which are held back from the outputs while the event that is being processed may still
//! fail. Skipping an event is only right if no output has a row that it shaped. Pure.

use std::collections::VecDeque;

use fanwise_sql::EventOrigin;

/// Earlier rows go to the outputs, so that no event needs more memory than this.
const HELD_BYTES_MAX: usize = 2 << 20;

/// A number of rows, and their size in memory.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Amount {
    pub rows: usize,
    pub bytes: usize,
}

impl Amount {
    #[inline]
    pub fn add(&mut self, bytes: usize) {
        (self.rows, self.bytes) = (self.rows + 1, self.bytes + bytes);
    }
}

/// The last rows of the call to the query that is under way. Which they are does not depend on where it paused.
#[derive(Default)]
pub(super) struct Released {
    /// Each row's output, unless an earlier run wrote it, and its size.
    rows: VecDeque<(Option<usize>, usize)>,
    bytes: usize,
}

impl Released {
    #[inline]
    pub fn add(&mut self, output: Option<usize>, bytes: usize) {
        self.rows.push_back((output, bytes));
        self.bytes += bytes;
        while self.bytes > HELD_BYTES_MAX
            && self.rows.len() > 1
            && let Some((_, bytes)) = self.rows.pop_front()
        {
            self.bytes -= bytes;
        }
    }

    /// Says that the call has ended well.
    #[inline]
    pub fn clear(&mut self) {
        self.rows.clear();
        self.bytes = 0;
    }

    /// Keeps only the rows that a skip of the failed event takes back, and says in `origin` how to skip it. False if
    /// they are not all held. `rows` is the query's count of rows.
    pub fn narrow_to(&mut self, origin: &mut EventOrigin, rows: u64) -> bool {
        let first_held = rows - self.rows.len() as u64;
        if origin.rows_before < first_held
            && let Some((part, rows_before)) = origin.as_waiting
        {
            (origin.part, origin.rows_before) = (Some(part), rows_before);
        }
        let Some(sure) = origin.rows_before.checked_sub(first_held) else {
            self.clear();
            return false;
        };
        let sure = self.rows.drain(..sure as usize);
        self.bytes -= sure.map(|(_, bytes)| bytes).sum::<usize>();
        true
    }

    /// How much each output has here.
    pub fn by_output(&self, outputs: usize) -> Vec<Amount> {
        let mut amounts = vec![Amount::default(); outputs];
        for (output, bytes) in &self.rows {
            output.inspect(|it| amounts[*it].add(*bytes));
        }
        amounts
    }
}
