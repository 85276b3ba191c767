//! `fanwise restore`: makes a data folder, or founds a cluster, from a backup.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fanwise_engine::cluster::merge;
use fanwise_postgres::Cluster;
use fanwise_store::{ClusterBackup, StoreError, check_backup_key, restore_with_files};

use super::{KeyFile, create_file, fill_folder, open_backup, size};

#[derive(clap::Args)]
pub struct Options {
    /// A file from `fanwise backup`, or - for standard input
    file: PathBuf,

    /// The data folder to make; it must be missing or empty
    #[arg(
        long,
        env = "FANWISE_DATA",
        value_name = "DIR",
        default_value = "fanwise-data"
    )]
    data: PathBuf,

    /// Found a cluster in this empty PostgreSQL database instead. Repeat it as for `fanwise serve`
    #[arg(
        long,
        env = "FANWISE_STORE",
        value_name = "URL",
        conflicts_with = "data"
    )]
    #[arg(value_delimiter = ' ', hide_env_values = true)]
    store: Vec<String>,

    #[command(flatten)]
    keys: KeyFile,
}

pub fn run(
    Options {
        file,
        data,
        store,
        keys,
    }: Options,
) -> Result<()> {
    let keys = keys.read()?;
    let backup = check_backup_key(open_backup(&file)?, keys.as_ref())?;
    if !store.is_empty() {
        let place = match backup.is_of_cluster {
            true => "the cluster",
            false => "shard 0, leaving out any SQLite files",
        };
        let totals = Cluster::with_keys(&store, keys)?.restore(backup);
        let totals = totals.context("cannot restore into the cluster")?;
        println!("restored {} into {place}", size(totals));
        return Ok(());
    }
    let mut current = None::<(PathBuf, File)>;
    let mut append = |name: &Path, part: &[u8]| -> io::Result<()> {
        let mut file = match current.take() {
            Some((open, file)) if open == name => file,
            _ => create_file(&data, name)?,
        };
        file.write_all(part)?;
        // The folder counts as whole with the store's last commit, so every part must be durable before it.
        file.sync_data()?;
        current = Some((name.into(), file));
        Ok(())
    };
    let mut take_file = |name: &Path, part: &[u8]| {
        append(name, part).map_err(|cause| StoreError::Io {
            action: "write",
            path: data.join(name),
            cause,
        })
    };
    let totals = fill_folder(&data, keys, |store| {
        if backup.is_of_cluster {
            return Ok(merge(ClusterBackup::open(backup, store.keyring())?, store)?);
        }
        Ok(restore_with_files(backup, &*store, &mut take_file)?)
    });
    let totals = totals.with_context(|| format!("cannot restore into {}", data.display()))?;
    println!("restored {} into {}", size(totals), data.display());
    Ok(())
}
