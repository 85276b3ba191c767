//! A file that `fanwise config check` sends to a server, together with the files that it names.
//!
//! That server may be another than the one the file is for. So the keys' secrets and the cluster's database URLs go as digests.

use anyhow::Result;
use fanwise_admin::api::ConfigFile;
use ring::digest::SHA256;

use super::Config;
use crate::http::tls::Certificate;

pub(super) fn digest(secret: &str) -> String {
    hex::encode(ring::digest::digest(&SHA256, secret.as_bytes()))
}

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
            toml: self.masked_text()?,
            modified_ms: self.last_change(&jobs),
            files: self.key_files()?,
            jobs: jobs.into_iter().map(|it| (it.file, it.source)).collect(),
        })
    }

    fn masked_text(&self) -> Result<String> {
        let mut digests = self.secret_digests()?;
        let store = self.sections.server.get("store");
        let store = store.map(|it| digest(&it.to_string()));
        digests.extend(self.place_of(&["server", "store"]).zip(store));
        digests.sort_by_key(|(span, _)| span.start);
        let mut text = self.text.clone();
        for (span, digest) in digests.into_iter().rev() {
            // Escaped line ends keep the lines' numbers for errors.
            let ends = "\\\n".repeat(text[span.clone()].matches('\n').count());
            text.replace_range(span, &format!(r#""""{digest}{ends}""""#));
        }
        Ok(text)
    }

    /// Paths in its settings are taken as if it lay where `own` does, so that an unchanged one compares equal.
    pub(crate) fn received(mut file: ConfigFile, own: &Self) -> Result<Self> {
        let mut config = Self::parse(file.name.as_ref(), std::mem::take(&mut file.toml))?;
        if let Some(store) = config.sections.server.get_mut("store")
            && let Some(own) = own.sections.server.get("store")
            && store.as_str() == Some(&digest(&own.to_string()))
        {
            *store = own.clone();
        }
        Ok(Self {
            folder: own.folder.clone(),
            modified_ms: file.modified_ms,
            sent: Some(file),
            ..config
        })
    }
}
