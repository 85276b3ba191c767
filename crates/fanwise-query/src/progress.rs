//! Shows on standard error how far a run is.

use std::io::{IsTerminal, Write, stderr};
use std::time::{Duration, Instant};

const DRAW_INTERVAL: Duration = Duration::from_millis(200);
const LOG_INTERVAL: Duration = Duration::from_secs(5);
const EVENTS_BETWEEN_LOOKS: u64 = 4096;

pub struct Progress {
    total_bytes: Option<u64>,
    /// None if it shows nothing.
    interval: Option<Duration>,
    shown: Instant,
}

impl Progress {
    /// One line that changes, if standard error is a terminal.
    pub(crate) fn new(total_bytes: Option<u64>) -> Self {
        Progress {
            total_bytes,
            interval: stderr().is_terminal().then_some(DRAW_INTERVAL),
            shown: Instant::now(),
        }
    }

    /// The same, and elsewhere a new line every few seconds.
    pub fn logged(total_bytes: Option<u64>) -> Self {
        let mut progress = Self::new(total_bytes);
        progress.interval.get_or_insert(LOG_INTERVAL);
        progress
    }

    /// Cheap enough to call for each event.
    #[inline]
    pub fn show(&mut self, events: u64, bytes: impl FnOnce() -> u64) {
        if events.is_multiple_of(EVENTS_BETWEEN_LOOKS)
            && self.interval.is_some_and(|it| self.shown.elapsed() >= it)
        {
            self.shown = Instant::now();
            let share = self
                .total_bytes
                .map(|total| format!(", {}%", (bytes() * 100 / total.max(1)).min(100)));
            let end = if stderr().is_terminal() { "" } else { "\n" };
            clear();
            let _ = write!(
                stderr(),
                "{events} events{}{end}",
                share.unwrap_or_default()
            );
        }
    }
}

/// Removes the line, before anything else is written to the terminal.
pub fn clear() {
    if stderr().is_terminal() {
        let _ = write!(stderr(), "\r\x1b[K");
    }
}

/// Writes a line that stays.
pub fn say(line: &str) {
    clear();
    let _ = writeln!(stderr(), "{line}");
}
