//! What a run over files remembers: its id, and digests of the rows that it has offered to each output.
//!
//! An output knows only how many rows it has. If the files or the job change before the next attempt, the digests tell
//! whether those are still the first rows, so that it is safe to go on after them.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use fanwise_sql::Timestamp;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_64, xxh3_128};

use super::Setup;
use crate::Source;

#[derive(Serialize, Deserialize)]
pub(super) struct State {
    /// Names the numbering of the rows. It comes from the job and the files, so that a run which has lost this state
    /// finds the outputs' counts too.
    pub run: String,
    /// The time of events that have none.
    pub began: Timestamp,
    /// Of the job and the files, as last read.
    fingerprint: String,
    is_again: bool,
    /// How many events there were, once all rows have been written.
    pub events: Option<u64>,
    /// By each output's own run id.
    pub outputs: BTreeMap<String, OutputState>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct OutputState {
    /// It is known to have had this many rows.
    pub confirmed: u64,
    /// In order, from `confirmed` on.
    pub marks: Vec<Mark>,
}

/// The digest of an output's first rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Mark {
    pub rows: u64,
    pub digest: u64,
}

/// The state of one job over one list of files. No other process has it meanwhile.
pub(super) struct StateFile {
    pub state: State,
    path: PathBuf,
    _lock: File,
}

impl StateFile {
    pub fn open(folder: &Path, setup: &Setup, source: &Source, again: bool) -> Result<Self> {
        let files = setup
            .files
            .iter()
            .map(|it| it.iter().map(|it| it.canonicalize()).collect());
        let files: Vec<Vec<PathBuf>> = files.collect::<io::Result<_>>()?;
        let listed = files
            .iter()
            .flatten()
            .map(|it| it.as_os_str().as_encoded_bytes());
        let listed = Vec::from_iter(listed).join(&0);
        let name = &setup.definition.name;
        let path = folder.join(format!("{name}-{:016x}.json", xxh3_64(&listed)));
        let lock = (DirBuilder::new().recursive(true).mode(0o700).create(folder))
            .and_then(|()| File::create(path.with_extension("lock")))
            .with_context(|| format!("cannot write to {}", folder.display()))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!("another process is running the job {name} over these files")
            }
            outcome => outcome?,
        }
        let stored: Option<State> = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            read => Some(
                serde_json::from_slice(&read?)
                    .with_context(|| format!("{} is damaged", path.display()))?,
            ),
        };
        let fingerprint = fingerprint(setup, source, &listed)?;
        let state = match stored {
            // The same command resumes an interrupted run, also if it says `--again`.
            Some(same)
                if same.fingerprint == fingerprint
                    && !(again && (same.events.is_some() || !same.is_again)) =>
            {
                same
            }
            Some(changed) if !again => State {
                fingerprint,
                events: None,
                is_again: false,
                ..changed
            },
            _ => State::new(fingerprint, again),
        };
        let file = Self {
            state,
            path,
            _lock: lock,
        };
        file.save().map(|()| file)
    }

    pub fn dead_letters(&self) -> PathBuf {
        self.path.with_extension("dead-letters.jsonl")
    }

    pub fn save(&self) -> Result<()> {
        let json = serde_json::to_vec(&self.state)?;
        let saved = replace(&self.path, |file| file.write_all(&json));
        saved.with_context(|| format!("cannot write to {}", self.path.display()))
    }
}

impl State {
    fn new(fingerprint: String, is_again: bool) -> Self {
        let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            run: match is_again {
                true => format!(
                    "{:032x}",
                    xxh3_128(format!("{fingerprint}/{now:?}").as_bytes())
                ),
                false => fingerprint.clone(),
            },
            began: Timestamp::from_millis(now.as_millis() as i64),
            fingerprint,
            is_again,
            events: None,
            outputs: BTreeMap::new(),
        }
    }
}

/// Covers all that decides the rows, except for tables from a database.
///
/// It covers the files' paths, `listed`, too: two files may start out the same, such as empty, and then grow apart.
fn fingerprint(setup: &Setup, source: &Source, listed: &[u8]) -> Result<String> {
    let (definition, mut digest) = (&setup.definition, Xxh3::new());
    let settings = (
        &definition.name,
        &definition.query,
        definition.policy,
        definition.drops_bad_events,
        setup.decimal,
    );
    digest.update(format!("{settings:?}").as_bytes());
    digest.update(listed);
    for content in source.files.values() {
        digest.update(&xxh3_128(content.as_bytes()).to_be_bytes());
    }
    for (input, paths) in setup.files.iter().enumerate() {
        for path in paths {
            digest.update(&(input as u64).to_be_bytes());
            add_file(path, &mut digest)
                .with_context(|| format!("cannot read {}", path.display()))?;
        }
    }
    Ok(format!("{:032x}", digest.digest128()))
}

fn add_file(path: &Path, digest: &mut Xxh3) -> io::Result<()> {
    let (mut file, mut buffer) = (File::open(path)?, vec![0; 1 << 20]);
    while let length @ 1.. = file.read(&mut buffer)? {
        digest.update(&buffer[..length]);
    }
    Ok(())
}

/// Gives a file new content, whole or not at all, and durably.
pub(super) fn replace(
    path: &Path,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<()> {
    let new = path.with_extension("new");
    let mut file = File::create(&new)?;
    fill(&mut file).and_then(|()| file.sync_all())?;
    fs::rename(new, path)?;
    File::open(path.parent().ok_or(ErrorKind::NotFound)?)?.sync_all()
}
