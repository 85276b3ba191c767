//! `fanwise encryption`: adds a key to an encryption key file, and tells which keys a server still needs.

use std::fs::{self, File, Metadata};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fanwise_admin::api::{Encryption, EncryptionKey};
use fanwise_store::{KeyId, Keyring};
use tempfile::NamedTempFile;

use crate::admin::Connection;
use crate::admin::output::{say, say_json, table};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Put a random key first in a key file, so that the next start encrypts everything with it
    AddKey {
        /// The file; made if missing
        #[arg(env = "FANWISE_ENCRYPTION_KEY_FILE")]
        file: PathBuf,

        /// Put it last, where it encrypts nothing yet. Every node of a cluster needs a key before any uses it
        #[arg(long)]
        spare: bool,
    },
    /// Show which keys a running server's data needs, and which can go
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,

        #[command(flatten)]
        connection: Connection,
    },
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::AddKey { file, spare } => {
            let id = add_key(&file, spare, None)?;
            let shown = file.display();
            Ok(say(format_args!(
                "Added the key {id} to {shown}. Keep a copy away from the data and its backups, then restart the server."
            ))?)
        }
        Command::Status { json, connection } => connection.run(async |client| {
            let status: Encryption = client.get(&["encryption"]).await?;
            Ok(if json {
                say_json(&status)
            } else {
                say(describe(&status))
            }?)
        }),
    }
}

/// Replaces the file whole, so that a crash loses no key. A new file gets the owner and mode of `like`, or is private.
pub fn add_key(file: &Path, is_spare: bool, like: Option<Metadata>) -> Result<KeyId> {
    let key = Keyring::generate()?;
    let id = Keyring::parse(file, &key)?.current();
    let (path, like, text) = if file.try_exists()? {
        Keyring::read(file)?;
        let old = fs::read_to_string(file)?;
        let ending = if old.contains("\r\n") { "\r\n" } else { "\n" };
        let mut lines = [&key, old.trim_start_matches('\u{feff}').trim_end(), ""];
        if is_spare {
            lines.swap(0, 1);
        }
        (
            file.canonicalize()?,
            Some(file.metadata()?),
            lines.join(ending),
        )
    } else {
        (std::path::absolute(file)?, like, key + "\n")
    };
    let write = || {
        let folder = path.parent().unwrap_or(&path);
        let mut new = NamedTempFile::with_prefix_in(".fanwise-keys-", folder)?;
        if let Some(like) = like {
            fchown(&new, Some(like.uid()), Some(like.gid()))?;
            new.as_file().set_permissions(like.permissions())?;
        }
        new.write_all(text.as_bytes())?;
        new.as_file().sync_all()?;
        new.persist(&path)?;
        File::open(folder)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", file.display()))?;
    Ok(id)
}

fn describe(status: &Encryption) -> String {
    if status.keys.is_empty() {
        return "The data is not encrypted.".into();
    }
    let row = |key: &EncryptionKey| {
        let state = match (key.current, key.needed) {
            (true, _) => "encrypts new data",
            (false, true) => "still needed",
            (false, false) => "needed only by backups that were made with it",
        };
        [key.id.clone(), state.into()]
    };
    let keys = table(["KEY", "STATE"], status.keys.iter().map(row));
    match status.has_plain_text {
        true => keys + "\nSome shards are still being encrypted.",
        false => keys,
    }
}
