//! A job's file together with the files that it names, as a client sends them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::file::{JobFile, Query};
use super::rows::{Digest, Parts, rows_of};
use crate::Problem;

/// A larger source sends its reference files apart.
const INLINE_BYTES_MAX: usize = 1 << 20;

/// A job as its author wrote it. The server opens none of the files that it names: their text comes along.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Source {
    pub toml: String,
    /// By the names that the TOML uses. Reference data is JSON lines or one JSON array: see [`Source::with_csv_as_json`].
    #[serde(default)]
    pub files: BTreeMap<String, String>,
    /// The digest of each reference file that is not among `files`, because the server was given it as [`Uploads`].
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub stored: BTreeMap<String, String>,
}

/// The reference files that a server must be given before a job's [`Source`].
#[derive(Default)]
pub struct Uploads {
    pub job: String,
    files: Vec<(String, Parts)>,
}

/// One request's share of [`Uploads`].
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FilePart {
    /// Of the whole file.
    pub digest: String,
    /// Counted from 0.
    pub part: u64,
    /// JSON lines.
    pub rows: String,
}

impl Uploads {
    /// In the order in which they must be sent.
    pub fn parts(&self) -> impl Iterator<Item = FilePart> {
        self.files.iter().flat_map(|(digest, file)| {
            file.parts.iter().zip(0..).map(|(rows, part)| FilePart {
                digest: digest.clone(),
                part,
                rows: rows.clone(),
            })
        })
    }
}

/// The files that belong in [`Source::files`].
#[derive(Clone, Debug, PartialEq)]
pub struct Attachments {
    pub query: Option<String>,
    /// JavaScript.
    pub functions: Vec<String>,
    pub references: Vec<String>,
}

impl Source {
    /// The most that a server takes as one definition with its files.
    pub const BYTES_MAX: usize = 5 << 20;
    /// The most that a table of reference data may hold, as JSON lines.
    pub const TABLE_BYTES_MAX: usize = 512 << 20;

    pub(crate) fn table_is_too_large() -> String {
        format!(
            "a table of reference data may hold at most {} MiB as JSON",
            Self::TABLE_BYTES_MAX >> 20
        )
    }

    /// Refuses what is too large even after [`Source::take_large_files`].
    pub fn check_size(&self) -> Result<(), Problem> {
        let mut tables = Vec::new();
        if self.toml.len() <= Self::BYTES_MAX {
            tables = self.attachments()?.references;
        }
        let is_too_large = |file: &&String| {
            self.files
                .get(*file)
                .is_some_and(|it| it.len() > Self::TABLE_BYTES_MAX)
        };
        if let Some(file) = tables.iter().find(is_too_large) {
            return Err(Problem::new(Self::table_is_too_large()).in_file(file));
        }
        if let Some((file, _)) = self
            .stored
            .iter()
            .find(|(_, digest)| !Digest::is_valid(digest))
        {
            return Err(Problem::new("its digest must be 32 hexadecimal digits").in_file(file));
        }
        self.check_size_without(&tables)
    }

    pub(crate) fn check_size_without(&self, files: &[String]) -> Result<(), Problem> {
        if self.bytes_without(files) > Self::BYTES_MAX {
            return Err(Problem::new(format!(
                "a job and its files may hold at most {} MiB, apart from reference data that is sent in parts",
                Self::BYTES_MAX >> 20
            )));
        }
        Ok(())
    }

    fn bytes_without(&self, files: &[String]) -> usize {
        let counted = self.files.iter().filter(|(name, _)| !files.contains(name));
        self.toml.len() + counted.map(|(_, text)| text.len()).sum::<usize>()
    }

    /// Replaces the reference files by their digests, if they make this source too large for one request.
    pub fn take_large_files(&mut self) -> Result<Uploads, Problem> {
        let mut uploads = Uploads::default();
        if self.bytes_without(&[]) <= INLINE_BYTES_MAX {
            return Ok(uploads);
        }
        uploads.job = JobFile::parse(&self.toml)?.name;
        for file in self.attachments()?.references {
            let (text, mut parts) = (
                self.files.get(&file).map_or("", String::as_str),
                Parts::default(),
            );
            for row in rows_of(text).map_err(|it| it.in_file(&file))? {
                parts
                    .push(row)
                    .map_err(|it| Problem::new(it).in_file(&file))?;
            }
            if parts.rows > 0 {
                let digest = parts.digest();
                self.files.remove(&file);
                self.stored.insert(file, digest.clone());
                uploads.files.push((digest, parts));
            }
        }
        Ok(uploads)
    }

    /// The files that the TOML names.
    pub fn attachments(&self) -> Result<Attachments, Problem> {
        let JobFile {
            query,
            functions,
            references,
            ..
        } = JobFile::parse(&self.toml)?;
        let query = match query.value {
            Query::File(file) => Some(file),
            Query::Inline { .. } => None,
        };
        Ok(Attachments {
            query,
            functions: functions.into_iter().map(|it| it.value).collect(),
            references: references
                .iter()
                .filter_map(|it| it.value.file().cloned())
                .collect(),
        })
    }

    /// The columns of a reference file that the query declares as strings. None if the job has a fault, which checking
    /// it reports.
    pub fn text_columns(&self, file: &str) -> Option<Vec<fanwise_sql::Text>> {
        let definition = JobFile::parse(&self.toml).ok()?;
        let query = match &definition.query.value {
            Query::Inline { text, .. } => text,
            Query::File(file) => self.files.get(file)?,
        };
        let plan =
            fanwise_sql::compile_with(query, &super::functions(self, &definition.functions).ok()?)
                .ok()?;
        let tables = definition
            .references
            .iter()
            .filter(|it| it.value.file().is_some_and(|it| it == file));
        Some(tables.flat_map(|it| plan.text_fields(&it.name)).collect())
    }
}
