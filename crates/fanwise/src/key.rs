//! `fanwise key new`: makes an access key and adds it to a configuration file. A new file gets an encryption key too.

use std::fs::{OpenOptions, Permissions};
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use fanwise_access::Key;
use toml::Value;

use fanwise_server::config::{Config, check_action};

/// Beside the configuration file.
const ENCRYPTION_KEY_FILE: &str = "fanwise.keys";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a key with a random secret to a configuration file, and print the variables that clients read
    New(New),
}

#[derive(clap::Args)]
pub struct New {
    /// The key's id
    #[arg(default_value = "admin", value_parser = |id: &str| Key::check_id(id).map(|()| id.to_owned()))]
    id: String,

    /// The file to add it to; made if missing
    #[arg(
        long,
        env = "FANWISE_CONFIG",
        value_name = "FILE",
        default_value = "fanwise.toml"
    )]
    config: PathBuf,

    /// What it may do, such as sns:Publish or 'sqs:*'
    #[arg(long, value_name = "PATTERNS", value_delimiter = ',', default_value = "*", value_parser = check_action)]
    actions: Vec<String>,

    /// The names, ARNs or OCIDs that it may do so on, such as 'orders*'
    #[arg(
        long,
        value_name = "PATTERNS",
        value_delimiter = ',',
        default_value = "*"
    )]
    resources: Vec<String>,

    /// Do not set up encryption at rest, as is done when the file is missing or empty
    #[arg(long)]
    no_encryption: bool,
}

pub fn run(Command::New(new): Command) -> Result<()> {
    let New {
        id,
        config: path,
        actions,
        resources,
        no_encryption,
    } = new;
    let shown = path.display();
    let mut random = [0; 20];
    getrandom::fill(&mut random).map_err(|error| anyhow!("cannot make a secret: {error}"))?;
    let secret = hex::encode(random);

    let cannot_write = || format!("cannot write {shown}");
    let mut file = OpenOptions::new()
        .read(true)
        .append(true)
        .create(true)
        .mode(0o600)
        .open(&path)
        .with_context(cannot_write)?;
    file.lock().with_context(cannot_write)?;
    let old = std::io::read_to_string(&file).with_context(|| format!("cannot read {shown}"))?;
    ensure!(
        !Config::parse(&path, old.clone())?.has_key(&id),
        "{shown} already has the key {id}; give another id"
    );
    let (gap, actions, resources) = (
        if old.is_empty() { "" } else { "\n" },
        Value::from(actions),
        Value::from(resources),
    );
    let mut entry = format!(
        "{gap}[keys.{id}]\nsecret = \"{secret}\"\nallow = [{{ actions = {actions}, resources = {resources} }}]\n"
    );
    let encrypts = old.trim().is_empty() && !no_encryption;
    if encrypts {
        entry = format!("[server]\nencryption_key_file = \"{ENCRYPTION_KEY_FILE}\"\n\n{entry}");
    }
    if old.contains("\r\n") {
        entry = entry.replace('\n', "\r\n");
    }
    Config::parse(&path, old + &entry)
        .context("the file would not be valid with the key at its end")?;
    // A file that only its group can read was set up so for the server's user.
    if file.metadata()?.permissions().mode() & 0o007 != 0 {
        let private = Permissions::from_mode(0o600);
        file.set_permissions(private).with_context(cannot_write)?;
    }
    let key_file = path.with_file_name(ENCRYPTION_KEY_FILE);
    // Data may already be encrypted with a file that is there.
    if encrypts && !key_file.try_exists()? {
        crate::encryption::add_key(&key_file, false, Some(file.metadata()?))?;
    }
    file.write_all(entry.as_bytes())
        .and_then(|()| file.sync_all())
        .with_context(cannot_write)?;

    eprintln!(
        "Added the key {id} to {shown}. Start the server with: fanwise serve --config {shown}"
    );
    if encrypts {
        eprintln!(
            "It will encrypt its data, also any that it has already, with the key in {}. Keep a copy elsewhere: \
             without it, neither the data nor a backup can be read.",
            key_file.display()
        );
    }
    for prefix in ["AWS", "FANWISE"] {
        writeln!(
            std::io::stdout(),
            "export {prefix}_ACCESS_KEY_ID={id} {prefix}_SECRET_ACCESS_KEY={secret}"
        )?;
    }
    Ok(())
}
