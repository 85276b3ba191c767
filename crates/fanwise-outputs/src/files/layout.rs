//! What a files output keeps in its folder. `ID` stands for one output in one run of a job.
//!
//! | Name | Holds |
//! |---|---|
//! | `2026/03/02/09/part-ID-FIRST.FORMAT` | One commit's rows of that hour. `FIRST` is the number of the commit's first row |
//! | `_fanwise/JOB/_ID.progress` | The [`ProgressFile`] |
//! | `_fanwise/JOB/_ID.EPOCH.FIRST.HOUR.staged` | A file that is not published yet |

use std::path::Path;

use fanwise_formats::{Format, Schema};
use fanwise_sql::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Error, Origin};

/// Readers of such folders pass over names that start with an underscore.
const HIDDEN_FOLDER: &str = "_fanwise";
const HOUR_MILLIS: i64 = 3_600_000;
const VERSION: u32 = 1;

/// Whether a files output gives its files such paths.
pub(crate) fn is_output_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let formats = [Format::Jsonl, Format::Csv, Format::Parquet];
    path.iter().any(|it| it == HIDDEN_FOLDER)
        || name.starts_with("part-") && formats.iter().any(|it| name.ends_with(it.extension()))
}

/// Counted from 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Hour(i64);

impl Hour {
    pub fn of(timestamp: Timestamp) -> Self {
        Self(timestamp.millis().div_euclid(HOUR_MILLIS))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ProgressFile {
    pub version: u32,
    /// For whoever looks at the file.
    pub output: String,
    /// The number of the next row.
    pub rows: u64,
    /// Counts the sessions. Each raises it first, so that no late request of an earlier one can commit.
    pub epoch: u64,
    /// The files of all earlier commits have been published.
    pub last_commit: Option<Commit>,
    pub schema: Schema,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Commit {
    pub epoch: u64,
    pub first: u64,
    pub format: Format,
    pub hours: Vec<Hour>,
}

impl ProgressFile {
    pub fn new(origin: &Origin) -> Self {
        Self {
            version: VERSION,
            output: origin.output.clone(),
            rows: 0,
            epoch: 0,
            last_commit: None,
            schema: Schema::default(),
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("every key is a string")
    }

    pub fn decode(name: &str, json: &[u8]) -> Result<Self, Error> {
        let decoded = serde_json::from_slice::<Self>(json).ok();
        decoded
            .filter(|it| it.version == VERSION && it.schema.is_whole())
            .ok_or_else(|| {
                Error::unavailable(format!("{name} is damaged, or from a later release"))
            })
    }
}

/// Spells the names for one `ID`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Names {
    /// The job's hidden folder.
    pub folder: String,
    id: String,
}

impl Names {
    pub fn new(origin: &Origin) -> Self {
        let id = xxhash_rust::xxh3::xxh3_64(format!("{}/{}", origin.run, origin.output).as_bytes());
        Self {
            folder: format!("{HIDDEN_FOLDER}/{}", origin.job),
            id: format!("{id:016x}"),
        }
    }

    pub fn progress(&self) -> String {
        format!("{}/_{}.progress", self.folder, self.id)
    }

    pub fn staged(&self, commit: &Commit, Hour(hour): Hour) -> String {
        let Commit { epoch, first, .. } = commit;
        format!("{}/_{}.{epoch}.{first}.{hour}.staged", self.folder, self.id)
    }

    /// Whose staged file this is, and from which epoch.
    pub fn parse_staged(&self, name: &str) -> Option<(Self, u64)> {
        let rest = name.strip_prefix(&self.folder)?.strip_prefix("/_")?;
        let mut parts = rest.strip_suffix(".staged")?.split('.');
        let (id, epoch) = (parts.next()?.into(), parts.next()?.parse().ok()?);
        Some((Self { id, ..self.clone() }, epoch))
    }

    pub fn published(&self, commit: &Commit, Hour(hour): Hour) -> String {
        let start = Timestamp::from_millis(hour.saturating_mul(HOUR_MILLIS)).civil();
        let (folder, extension) = (start.strftime("%Y/%m/%d/%H"), commit.format.extension());
        format!("{folder}/part-{}-{:012}.{extension}", self.id, commit.first)
    }
}
