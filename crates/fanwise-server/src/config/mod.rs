//! The configuration file of `fanwise serve`. Each section has a module that checks it and gives it meaning.

mod declared;
pub mod job_file;
mod keys;
mod sent;
mod settings;

use std::fmt::Display;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use anyhow::{Context, Error, Result, anyhow};
use fanwise_admin::api::ConfigFile;
use serde::Deserialize;
use toml::de::DeTable;

pub(crate) use self::declared::{Declarations, follow_cluster};
pub use self::keys::check_action;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Sections {
    server: settings::Section,
    keys: keys::Section,
    topics: declared::aws::Section,
    queues: declared::aws::Section,
    subscriptions: declared::subscriptions::Section,
    triggers: declared::triggers::Section,
    oci_queues: declared::oci::Section,
    jobs: declared::jobs::Section,
}

/// The default stands for no file.
#[derive(Default)]
pub struct Config {
    path: PathBuf,
    /// What the paths in it are relative to.
    folder: PathBuf,
    text: String,
    /// In milliseconds since 1970.
    modified_ms: Option<u64>,
    /// Set if a client sent it to be checked. The files that it names are then in here, and none is read from disk.
    sent: Option<ConfigFile>,
    sections: Sections,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path)
            .with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self {
            modified_ms: modified_ms(path),
            ..Self::parse(path, text)?
        })
    }

    pub fn parse(path: &Path, text: String) -> Result<Self> {
        let mut config = Self {
            path: path.into(),
            folder: path.parent().unwrap_or(Path::new("")).into(),
            text,
            ..Self::default()
        };
        config.sections = toml::from_str(&config.text).map_err(|error| {
            // A misplaced value may be a secret, so neither it nor its line is shown.
            let message = match error.message().rsplit_once(", expected ") {
                Some((found, expected)) if found.starts_with("invalid type") => {
                    format!("expected {expected}")
                }
                _ => error.message().into(),
            };
            config.mistake(error.span().unwrap_or_default(), message)
        })?;
        Ok(config)
    }

    /// An error that names the file and the line where `span` starts.
    fn mistake(&self, span: Range<usize>, what: impl Display) -> Error {
        let line = 1 + self
            .text
            .bytes()
            .take(span.start)
            .filter(|it| *it == b'\n')
            .count();
        anyhow!("{}:{line}: {what}", self.path.display())
    }

    /// Where the value stands that these keys lead to, if the file has one.
    fn place_of(&self, keys: &[&str]) -> Option<Range<usize>> {
        let (file, (first, rest)) = (DeTable::parse(&self.text).ok()?, keys.split_first()?);
        let mut value = file.get_ref().get(*first)?;
        for key in rest {
            value = value.get_ref().get(*key)?;
        }
        Some(value.span())
    }

    /// The whole file, without its meaning.
    fn table(&self) -> toml::Table {
        toml::from_str(&self.text).unwrap_or_default()
    }

    fn resolve(&self, path: impl AsRef<Path>) -> PathBuf {
        self.folder.join(path)
    }
}

fn modified_ms(path: &Path) -> Option<u64> {
    let modified = path.metadata().ok()?.modified().ok()?;
    u64::try_from(modified.duration_since(UNIX_EPOCH).ok()?.as_millis()).ok()
}
