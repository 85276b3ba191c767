//! Reads a job's file, and the files that it names, which lie relative to it.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use encoding_rs_io::DecodeReaderBytesBuilder;
use fanwise_jobs::{Problem, Source};

pub fn read(path: &Path) -> Result<Source> {
    let mut source = Source {
        toml: read_text(path)?,
        ..Source::default()
    };
    let attachments = source
        .attachments()
        .map_err(|problem| locate(path, problem))?;
    for file in attachments.query.into_iter().chain(attachments.functions) {
        source
            .files
            .insert(file.clone(), read_text(&beside(path, &file))?);
    }
    for file in attachments.references {
        let columns = fanwise_query::Columns {
            selection: None,
            decimal: None,
            text: source.text_columns(&file).unwrap_or_default(),
        };
        let rows = fanwise_query::read_reference(&beside(path, &file), &columns)?;
        source.files.insert(file, rows.join("\n"));
    }
    source
        .check_size()
        .map_err(|problem| locate(path, problem))?;
    Ok(source)
}

/// Puts the right file's path in front of a problem.
pub fn locate(path: &Path, problem: Problem) -> anyhow::Error {
    let path = problem.file.map_or(path.into(), |file| beside(path, &file));
    let line = problem
        .line
        .map(|it| format!(", line {it}"))
        .unwrap_or_default();
    anyhow!("{}{line}: {}", path.display(), problem.message)
}

pub(super) fn beside(path: &Path, file: &str) -> PathBuf {
    path.parent().unwrap_or(Path::new("")).join(file)
}

fn read_text(path: &Path) -> Result<String> {
    let mut text = String::new();
    let read = std::fs::File::open(path).and_then(|file| {
        let decoded = DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(file);
        decoded
            .take(Source::BYTES_MAX as u64 + 1)
            .read_to_string(&mut text)
    });
    read.map(|_| text)
        .with_context(|| format!("cannot read {}", path.display()))
}
