//! The file of a run's dead letters, with one JSON object a line.
//!
//! Each pass finds every dropped event again, but a dropped row only while it writes that row. So a pass starts the
//! file anew, with just the letters of rows that their outputs are past.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use fanwise_sql::Fault;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::state::replace;
use crate::output::{DroppedRow, DroppedRows};
use crate::{Error, Result};

#[derive(Serialize, Deserialize)]
struct Letter {
    kind: String,
    reason: String,
    /// The input or the output.
    source: String,
    /// An event's file and line.
    #[serde(skip_serializing_if = "Option::is_none")]
    place: Option<String>,
    /// A row's number in its output.
    #[serde(skip_serializing_if = "Option::is_none")]
    row: Option<u64>,
    /// None for a line that could not be read.
    body: Option<String>,
}

pub(super) struct DeadLetters {
    path: PathBuf,
    open: Mutex<Open>,
}

struct Open {
    file: BufWriter<File>,
    count: u64,
    /// The rows that have a letter, and may be offered to their output again.
    sent: BTreeSet<(String, u64)>,
}

impl DeadLetters {
    /// `is_past` says whether an output is past the row with this number.
    pub fn start(path: PathBuf, is_past: impl Fn(&str, u64) -> bool) -> Result<Self> {
        let mut count = 0;
        let mut restart = || {
            let old = File::options()
                .read(true)
                .append(true)
                .create(true)
                .open(&path)?;
            replace(&path, |new| {
                let mut new = BufWriter::new(new);
                for line in BufReader::new(old).split(b'\n') {
                    let line = line?;
                    // An interruption may have cut the last line short.
                    let letter = serde_json::from_slice::<Letter>(&line);
                    if letter.is_ok_and(|it| it.row.is_some_and(|row| is_past(&it.source, row))) {
                        new.write_all(&line).and_then(|()| new.write_all(b"\n"))?;
                        count += 1;
                    }
                }
                new.flush()
            })?;
            File::options().append(true).open(&path)
        };
        let file = BufWriter::new(restart().map_err(|it| unwritable(&path, it))?);
        Ok(Self {
            path,
            open: Mutex::new(Open {
                file,
                count,
                sent: BTreeSet::new(),
            }),
        })
    }

    /// How many letters a finished run left, and their file.
    pub fn find(path: PathBuf) -> Option<(u64, PathBuf)> {
        let lines = BufReader::new(File::open(&path).ok()?)
            .split(b'\n')
            .map_while(|it| it.ok());
        Some((lines.count() as u64, path))
    }

    pub fn send_event(
        &self,
        input: &str,
        place: String,
        fault: &Fault,
        json: Option<&[u8]>,
    ) -> Result<()> {
        let letter = Letter {
            kind: fault.kind().into(),
            reason: fault.to_string(),
            source: input.into(),
            place: Some(place),
            row: None,
            body: json.map(|it| String::from_utf8_lossy(it).trim().into()),
        };
        self.open
            .lock()
            .append(&letter)
            .map_err(|it| unwritable(&self.path, it))
    }

    fn send_rows(&self, output: &str, kind: &str, first: u64, rows: Vec<DroppedRow>) -> Result<()> {
        let mut open = self.open.lock();
        open.sent
            .retain(|(name, number)| name != output || *number >= first);
        let send = |open: &mut Open| {
            for DroppedRow {
                number,
                json,
                reason,
            } in rows
            {
                if open.sent.insert((output.into(), number)) {
                    let (kind, source) = (kind.into(), output.into());
                    open.append(&Letter {
                        kind,
                        reason,
                        source,
                        place: None,
                        row: Some(number),
                        body: Some(json),
                    })?;
                }
            }
            open.sync()
        };
        send(&mut open).map_err(|it| unwritable(&self.path, it))
    }

    /// Gives their number and their file, or removes that if there are none.
    pub fn close(self) -> Result<Option<(u64, PathBuf)>> {
        let mut open = self.open.into_inner();
        let closed = if open.count == 0 {
            fs::remove_file(&self.path)
        } else {
            open.sync()
        };
        closed.map_err(|it| unwritable(&self.path, it))?;
        Ok((open.count > 0).then_some((open.count, self.path)))
    }
}

impl Open {
    fn append(&mut self, letter: &Letter) -> io::Result<()> {
        self.count += 1;
        serde_json::to_writer(&mut self.file, letter)?;
        self.file.write_all(b"\n")
    }

    fn sync(&mut self) -> io::Result<()> {
        self.file
            .flush()
            .and_then(|()| self.file.get_ref().sync_data())
    }
}

#[async_trait]
impl DroppedRows for DeadLetters {
    async fn send_unfit(&self, output: &str, row: DroppedRow) -> Result<()> {
        self.send_rows(output, "unfit", row.number, vec![row])
    }

    async fn send_conflicts(&self, output: &str, first: u64, rows: Vec<DroppedRow>) -> Result<()> {
        self.send_rows(output, "conflict", first, rows)
    }
}

fn unwritable(path: &Path, error: io::Error) -> Error {
    Error::Refused(format!("cannot write to {}: {error}", path.display()))
}
