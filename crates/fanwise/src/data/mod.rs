//! The commands that copy and check a server's data: `backup`, `restore` and `verify`.

pub mod backup;
pub mod restore;
pub mod verify;

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use fanwise_admin::OUTPUTS;
use fanwise_store::{Keyring, Store, Totals, create_folder};

#[derive(clap::Args)]
struct KeyFile {
    /// The keys that the data is encrypted with, if it is. What is written is encrypted with the first
    #[arg(long, env = "FANWISE_ENCRYPTION_KEY_FILE", value_name = "FILE")]
    encryption_key_file: Option<PathBuf>,
}

impl KeyFile {
    fn read(&self) -> Result<Option<Keyring>> {
        let file = self.encryption_key_file.as_deref();
        Ok(file.map(Keyring::read).transpose()?)
    }
}

fn is_standard_stream(path: &Path) -> bool {
    path.as_os_str() == "-"
}

fn open_backup(path: &Path) -> Result<Box<dyn Read>> {
    if is_standard_stream(path) {
        return Ok(Box::new(io::stdin().lock()));
    }
    Ok(Box::new(File::open(path).with_context(|| {
        format!("cannot open {}", path.display())
    })?))
}

fn size(totals: Totals) -> String {
    format!("{} records, {}", totals.records, ByteSize(totals.bytes))
}

/// Fills a new data folder. If that fails, a folder that was made for it goes again.
fn fill_folder<T>(
    folder: &Path,
    keys: Option<Keyring>,
    fill: impl FnOnce(Arc<dyn Store>) -> Result<T>,
) -> Result<T> {
    let is_new = !folder.try_exists()?;
    let outcome = fill(create_folder(folder, keys)?);
    if outcome.is_err() && is_new {
        fs::remove_dir_all(folder)
            .with_context(|| format!("cannot remove the unfinished {}", folder.display()))?;
    }
    outcome
}

/// Makes a private file at `name` within `folder`, with a name that is durable.
fn create_file(folder: &Path, name: &Path) -> io::Result<File> {
    let path = folder.join(name);
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path.parent().unwrap_or(folder))?;
    let file = OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&path)?;
    for parent in name.ancestors().skip(1) {
        File::open(folder.join(parent))?.sync_all()?;
    }
    Ok(file)
}
