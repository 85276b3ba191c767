//! `fanwise backup`: fetches a running server's data, and checks it on the way.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::{Buf, Bytes};
use bytesize::ByteSize;
use fanwise_store::{BackupContents, verify_backup_checksums};
use tempfile::NamedTempFile;
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::{is_standard_stream, size};
use crate::admin::Connection;

/// The server is silent while it copies a database.
const SILENCE_MAX: Duration = Duration::from_secs(3600);

#[derive(clap::Args)]
pub struct Options {
    /// The file to write, or - for standard output
    file: PathBuf,

    #[command(flatten)]
    connection: Connection,
}

pub fn run(Options { file, connection }: Options) -> Result<()> {
    if is_standard_stream(&file) {
        ensure!(
            !io::stdout().is_terminal(),
            "a backup is not text; give a file, or redirect the output"
        );
        return fetch(&connection, io::stdout()).map(|size| eprintln!("backed up {size}"));
    }
    ensure!(
        file.is_file() || !file.exists(),
        "{} is not a file; for a pipe or device, give - and redirect",
        file.display()
    );
    let unwritable = || format!("cannot write {}", file.display());
    let path = std::path::absolute(&file)?;
    let folder = path.parent().with_context(unwritable)?;
    // An earlier backup of this name is replaced only by a whole one.
    let partial =
        NamedTempFile::with_prefix_in(".fanwise-backup-", folder).with_context(unwritable)?;
    let size = fetch(&connection, partial.reopen()?)?;
    let keep = || {
        partial.as_file().sync_all()?;
        partial.persist(&path)?;
        File::open(folder)?.sync_all()
    };
    keep().with_context(unwritable)?;
    println!("backed up {size} to {}", file.display());
    Ok(())
}

fn fetch(connection: &Connection, copy: impl Write + Send + 'static) -> Result<String> {
    let mut contents = None;
    connection.run(async |client| {
        let mut download = Download {
            runtime: Handle::current(),
            response: client.download(&["backup"]).await?,
            piece: Bytes::new(),
            copy,
        };
        contents = Some(spawn_blocking(move || verify_backup_checksums(&mut download)).await??);
        Ok(())
    })?;
    Ok(match contents.context("the backup was cut short")? {
        BackupContents::Plain(totals) => size(totals),
        BackupContents::Encrypted { key, bytes } => {
            format!("{} (encrypted with the key {key})", ByteSize(bytes))
        }
    })
}

/// Reads a response, and writes a copy of all that it reads.
struct Download<W> {
    runtime: Handle,
    response: reqwest::Response,
    piece: Bytes,
    copy: W,
}

impl<W: Write> Read for Download<W> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.piece.is_empty() {
            let next = self
                .runtime
                .block_on(async { timeout(SILENCE_MAX, self.response.chunk()).await })?;
            let Some(piece) =
                next.map_err(|_| io::Error::other("the server broke off; its log says why"))?
            else {
                return Ok(0);
            };
            let copied = self.copy.write_all(&piece).and_then(|()| self.copy.flush());
            copied.map_err(|error| io::Error::other(format!("it cannot be saved: {error}")))?;
            self.piece = piece;
        }
        (&mut self.piece).reader().read(buffer)
    }
}
