//! A file that `fanwise config check` sends to a server, together with the files that it names.

use anyhow::Result;
use fanwise_admin::api::ConfigFile;

use super::Config;
use crate::http::tls::Certificate;

impl Config {
    /// Reads the files that this one names. It checks the certificate here, so that the private key is not sent.
    pub fn to_send(&self) -> Result<ConfigFile> {
        let [chain, key] = ["tls-cert", "tls-key"].map(|it| self.path_in_setting(it));
        if let Some((chain, key)) = chain.zip(key) {
            Certificate::from_files(&chain, &key)
                .map_err(|it| self.mistake_in_setting("tls-cert", it))?;
        }
        let jobs = self.read_jobs()?;
        Ok(ConfigFile {
            name: self.path.display().to_string(),
            toml: self.text.clone(),
            modified_ms: self.last_change(&jobs),
            files: self.key_files()?,
            jobs: jobs.into_iter().map(|it| (it.file, it.source)).collect(),
        })
    }

    /// Paths in its settings are taken as if it lay where `own` does, so that an unchanged one compares equal.
    pub(crate) fn received(mut file: ConfigFile, own: &Self) -> Result<Self> {
        let config = Self::parse(file.name.as_ref(), std::mem::take(&mut file.toml))?;
        Ok(Self {
            folder: own.folder.clone(),
            modified_ms: file.modified_ms,
            sent: Some(file),
            ..config
        })
    }
}
