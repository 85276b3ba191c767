//! Copies of the SQLite files that jobs are writing to, all as of one moment.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::backup::{Backup, StepResult};
use rusqlite::{Connection, ErrorCode, OpenFlags};

use crate::files::is_output_file;

/// Opening and closing one of these would drop the locks that SQLite holds on it.
const SIDE_FILES: [&str; 3] = ["-wal", "-shm", "-journal"];

/// One database, as it was when [`Snapshot::take_all`] was called.
pub struct Snapshot {
    /// Its path within the folder.
    pub name: PathBuf,
    reader: Connection,
}

/// No job writes to those databases until this is dropped.
pub struct Pause {
    _writers: Vec<Connection>,
}

/// The files under `folder`, which need not exist, as paths within it.
pub fn list_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let (mut files, mut folders) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(inner) = folders.pop() {
        let entries = match folder.join(&inner).read_dir() {
            // Whoever reads a files output may remove its folders meanwhile.
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            entries => entries?,
        };
        for entry in entries {
            let entry = entry?;
            let list = if entry.file_type()?.is_dir() {
                &mut folders
            } else {
                &mut files
            };
            list.push(inner.join(entry.file_name()));
        }
    }
    Ok(files)
}

impl Snapshot {
    /// Symbolic links, and files that are not databases, are left out.
    pub fn take_all(folder: &Path) -> io::Result<(Vec<Self>, Pause)> {
        let (mut snapshots, mut writers) = (Vec::new(), Vec::new());
        for name in list_files(folder)? {
            let path = std::path::absolute(folder.join(&name))?;
            if is_output_file(&name)
                || path.is_symlink()
                || !path.is_file()
                || SIDE_FILES
                    .iter()
                    .any(|end| name.to_string_lossy().ends_with(end))
            {
                continue;
            }
            let opened = open(&path, "BEGIN IMMEDIATE").and_then(|writer| {
                Ok((
                    writer,
                    open(&path, "BEGIN; SELECT count(*) FROM sqlite_schema")?,
                ))
            });
            match opened {
                Ok((writer, reader)) => {
                    writers.push(writer);
                    snapshots.push(Self { name, reader });
                }
                Err(error) if error.sqlite_error_code() == Some(ErrorCode::NotADatabase) => {}
                Err(error) => return Err(io::Error::other(format!("{}: {error}", path.display()))),
            }
        }
        Ok((snapshots, Pause { _writers: writers }))
    }

    pub fn copy_to(self, path: &Path) -> io::Result<()> {
        let copy = || Backup::new(&self.reader, &mut Connection::open(path)?)?.step(-1);
        let name = self.name.display();
        match copy() {
            Ok(StepResult::Done) => Ok(()),
            Ok(_) => Err(io::Error::other(format!("{name} is locked"))),
            Err(error) => Err(io::Error::other(format!("{name}: {error}"))),
        }
    }
}

fn open(path: &Path, begin: &str) -> rusqlite::Result<Connection> {
    let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    connection.busy_timeout(Duration::from_secs(30))?;
    connection.execute_batch(begin).map(|()| connection)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_shows_the_moment_of_the_pause_and_writers_go_on_after_it() {
        let (folder, copy) = (
            tempfile::tempdir().unwrap(),
            tempfile::NamedTempFile::new().unwrap(),
        );
        std::fs::create_dir(folder.path().join("inner")).unwrap();
        std::fs::write(folder.path().join("notes.txt"), "not a database").unwrap();
        let job = Connection::open(folder.path().join("inner/rows.db")).unwrap();
        job.busy_timeout(Duration::ZERO).unwrap();
        job.execute_batch(
            "PRAGMA journal_mode = WAL; CREATE TABLE t (n); INSERT INTO t VALUES (1)",
        )
        .unwrap();

        let (mut snapshots, pause) = Snapshot::take_all(folder.path()).unwrap();
        job.execute_batch("INSERT INTO t VALUES (2)").unwrap_err();
        drop(pause);
        job.execute_batch("INSERT INTO t VALUES (4)").unwrap();
        let snapshot = snapshots.pop().unwrap();
        assert_eq!(
            (snapshot.name.to_str(), snapshots.len()),
            (Some("inner/rows.db"), 0)
        );
        snapshot.copy_to(copy.path()).unwrap();
        let sum =
            Connection::open(copy.path())
                .unwrap()
                .query_row("SELECT sum(n) FROM t", [], |row| row.get(0));
        assert_eq!(sum, Ok(1));
    }
}
