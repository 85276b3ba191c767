//! The audit log: a file with one JSON object a line. `docs/audit-log.md` gives its fields.
//!
//! A thread of its own writes it, so a slow disk holds up only the requests that wait for their line.

use std::collections::BTreeMap;
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fanwise_admin::Monitor;
use fanwise_admin::api::Change;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::{mpsc, oneshot};
use tracing::{error, info};

const LINES_WAITING_MAX: usize = 10_000;

/// How long a request waits for a log that has stalled.
const WAIT_MAX: Duration = Duration::from_secs(5);

/// Anyone can cause a refusal, so without a bound anyone could fill the disk.
const REFUSALS_A_MINUTE_MAX: u32 = 1000;
const MINUTE: Duration = Duration::from_secs(60);

/// One event. No field may hold a message's body or a secret.
#[derive(Default, Serialize)]
pub struct Line<'a> {
    pub key: Option<&'a str>,
    pub action: &'a str,
    pub resource: &'a str,
    pub address: Option<IpAddr>,
    pub outcome: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub route: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub change: Option<&'a str>,
    /// How many lines with this outcome were left out before this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub omitted: Option<u64>,
}

#[derive(Serialize)]
struct Stamped<'a> {
    time: String,
    #[serde(flatten)]
    line: &'a Line<'a>,
}

enum Task {
    Write(Vec<u8>),
    /// Says when everything before it has been synced.
    Confirm(oneshot::Sender<()>),
    Switch(Option<File>),
}

/// The refusals with one outcome in the current minute.
struct Allowance {
    began: Instant,
    used: u32,
    omitted: u64,
}

impl Allowance {
    /// Gives how many were omitted since the last that was admitted, or `None` to omit this one.
    fn admit(&mut self, now: Instant) -> Option<u64> {
        if now - self.began >= MINUTE {
            (self.began, self.used) = (now, 0);
        }
        if self.used == REFUSALS_A_MINUTE_MAX {
            self.omitted += 1;
            return None;
        }
        self.used += 1;
        Some(std::mem::take(&mut self.omitted))
    }
}

/// It takes no line until it has been given a file.
pub struct AuditLog {
    monitor: Arc<Monitor>,
    is_on: AtomicBool,
    tasks: OnceLock<mpsc::Sender<Task>>,
    /// One for each outcome, so that a flood of one kind hides no other.
    allowances: Mutex<BTreeMap<&'static str, Allowance>>,
}

/// Opens a file for [`AuditLog::switch_to`].
pub fn open(path: Option<&Path>) -> Result<Option<File>> {
    let open = |path: &Path| {
        let mut options = OpenOptions::new();
        let file = options.append(true).create(true).mode(0o600).open(path);
        file.with_context(|| format!("cannot open --audit-log {}", path.display()))
    };
    path.map(open).transpose()
}

impl AuditLog {
    pub fn new(monitor: Arc<Monitor>) -> Self {
        Self {
            monitor,
            is_on: AtomicBool::new(false),
            tasks: OnceLock::new(),
            allowances: Mutex::default(),
        }
    }

    pub fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    /// Later lines go to this file, or with none nowhere.
    pub async fn switch_to(&self, file: Option<File>) {
        let is_on = file.is_some();
        if is_on || self.is_on() {
            let tasks = self
                .tasks
                .get_or_init(|| start_writer(self.monitor.clone()));
            let _ = tasks.send_timeout(Task::Switch(file), WAIT_MAX).await;
        }
        self.is_on.store(is_on, Relaxed);
    }

    /// Never waits.
    pub fn write(&self, line: &Line) {
        let Some(tasks) = self.tasks.get().filter(|_| self.is_on()) else {
            return;
        };
        let time = format!("{:.3}", jiff::Timestamp::now());
        let text = serde_json::to_vec(&Stamped { time, line });
        if !text.is_ok_and(|text| tasks.try_send(Task::Write(text)).is_ok()) {
            self.monitor.audit_lines_lost.fetch_add(1, Relaxed);
        }
    }

    /// For something that the configuration file has changed.
    pub fn write_change(&self, change: &Change) {
        self.write(&Line {
            action: "fanwise:ApplyConfig",
            resource: &change.resource,
            outcome: "ok",
            change: Some(&change.effect),
            ..Line::default()
        });
    }

    /// As [`AuditLog::write`], unless this minute has had too many with this outcome.
    pub fn write_refusal(&self, outcome: &'static str, line: Line) {
        let (mut all, now) = (self.allowances.lock(), Instant::now());
        let allowance = all.entry(outcome).or_insert(Allowance {
            began: now,
            used: 0,
            omitted: 0,
        });
        if let Some(omitted) = allowance.admit(now) {
            let omitted = (omitted > 0).then_some(omitted);
            self.write(&Line { omitted, ..line });
        }
    }

    /// Waits until the lines so far are on disk, or have failed to get there.
    pub async fn flush(&self) {
        let Some(tasks) = self.tasks.get() else {
            return;
        };
        let (confirm, confirmed) = oneshot::channel();
        let waiting = async {
            tasks.send(Task::Confirm(confirm)).await.ok();
            confirmed.await.ok();
        };
        let _ = tokio::time::timeout(WAIT_MAX, waiting).await;
    }
}

/// The thread ends with the last sender.
fn start_writer(monitor: Arc<Monitor>) -> mpsc::Sender<Task> {
    let (sender, mut tasks) = mpsc::channel(LINES_WAITING_MAX);
    std::thread::spawn(move || {
        let mut writer = Writer {
            monitor,
            file: None,
        };
        let (mut batch, mut waiting) = (Vec::new(), Vec::new());
        while tasks.blocking_recv_many(&mut batch, LINES_WAITING_MAX) > 0 {
            for task in batch.drain(..) {
                match task {
                    Task::Write(line) => writer.write(line),
                    Task::Confirm(confirm) => waiting.push(confirm),
                    Task::Switch(file) => writer.switch(file),
                }
            }
            if !waiting.is_empty() {
                writer.sync();
                // Dropping them wakes their requests.
                waiting.clear();
            }
        }
    });
    sender
}

struct Writer {
    monitor: Arc<Monitor>,
    file: Option<File>,
}

impl Writer {
    fn write(&mut self, mut line: Vec<u8>) {
        let Some(file) = &mut self.file else { return };
        line.push(b'\n');
        let length = file.metadata().map(|it| it.len());
        let outcome = file.write_all(&line);
        if outcome.is_err() {
            // A full disk may have taken a part of it, which would spoil the next line.
            let _ = length.and_then(|length| file.set_len(length));
            self.monitor.audit_lines_lost.fetch_add(1, Relaxed);
        }
        self.report(outcome);
    }

    fn sync(&self) {
        // A pipe or a terminal cannot be synced.
        let is_regular = |file: &&File| file.metadata().is_ok_and(|it| it.is_file());
        if let Some(Err(error)) = self.file.as_ref().filter(is_regular).map(File::sync_data) {
            self.report(Err(error));
        }
    }

    fn switch(&mut self, file: Option<File>) {
        self.sync();
        self.file = file;
        self.monitor.conditions.lock().audit_failure = None;
    }

    fn report(&self, outcome: io::Result<()>) {
        let failure = &mut self.monitor.conditions.lock().audit_failure;
        match (&failure, &outcome) {
            (Some(_), Ok(())) => info!("the audit log takes lines again"),
            (None, Err(error)) => error!("the audit log cannot be written: {error}"),
            _ => return,
        }
        *failure = outcome.err().map(|it| it.to_string());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_line_of_the_next_minute_counts_those_omitted() {
        let began = Instant::now();
        let mut allowance = Allowance {
            began,
            used: 0,
            omitted: 0,
        };
        let admitted = (0..1500).filter_map(|_| allowance.admit(began)).count();
        assert_eq!(admitted, 1000);
        assert_eq!(allowance.admit(began + MINUTE), Some(500));
        assert_eq!(allowance.admit(began + MINUTE), Some(0));
    }
}
