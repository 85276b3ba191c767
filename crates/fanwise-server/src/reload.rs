//! Reads the configuration file and the certificate again, or tries a file without applying it.
//!
//! A reload reads and checks everything before it changes anything. It then swaps pointers that each request loads once,
//! so a request sees the old keys or the new, and no connection is closed.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use fanwise_access::Keys;
use fanwise_admin::api::{Change, Changes, ConfigFile, Reload};
use fanwise_engine::Engine;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tracing::{error, info, warn};

use crate::config::{Config, Declarations};
use crate::http::connections::resolve;
use crate::http::tls::Certificate;
use crate::services::{Services, Setup};
use crate::{CommandLine, Options, audit};

/// The flags whose new values a reload applies. Any other needs a restart.
const RELOADABLE: [&str; 8] = [
    "audit-log",
    "job-files",
    "job-hosts",
    "job-variables",
    "log-level",
    "push-hosts",
    "tls-cert",
    "tls-key",
];

/// Keys decide what the server listens on and which policies it enforces.
const FIRST_KEY: &str = "the server runs without keys, and only a restart gives it its first";

/// What the server has last read from its files.
pub struct Loaded {
    pub config: Arc<Config>,
    /// Only those in [`RELOADABLE`] are in force. The rest are in [`Setup::options`].
    pub options: Arc<Options>,
    pub keys: Keys,
    pub certificate: Option<Certificate>,
    masked_keys: Keys,
    /// The ids of the keys that a reload has removed, so that the logs can say who still uses one.
    removed_keys: BTreeSet<String>,
}

impl Loaded {
    /// Reads the files of the keys and the certificate. `account` is the one that the server runs with.
    pub fn read(config: Arc<Config>, options: Arc<Options>, account: &str) -> Result<Self> {
        let mut loaded = Self::without_certificate(config, options, account)?;
        loaded.certificate = Certificate::read(&loaded.options.access)
            .map_err(|it| loaded.config.mistake_in_setting("tls-cert", it))?;
        Ok(loaded)
    }

    fn without_certificate(
        config: Arc<Config>,
        options: Arc<Options>,
        account: &str,
    ) -> Result<Self> {
        (options.access.tls_files()).map_err(|it| config.mistake_in_setting("tls-cert", it))?;
        Ok(Self {
            keys: config.keys(account)?,
            masked_keys: config.masked_keys(account)?,
            config,
            options,
            certificate: None,
            removed_keys: BTreeSet::new(),
        })
    }

    /// Whether `id` is, or since the start has been, that of a key.
    pub fn knows_key(&self, id: &str) -> bool {
        self.keys.get(id).is_some() || self.removed_keys.contains(id)
    }

    /// What would follow this one, as the files are now.
    fn read_next(&self, setup: &Setup) -> Result<Self> {
        let (config, options) = match &setup.options.config {
            Some(path) => {
                let config = Config::read(path)?;
                let options = config.options(&setup.options.command_line)?;
                (Arc::new(config), Arc::new(options))
            }
            None => (self.config.clone(), self.options.clone()),
        };
        let mut next = Self::read(config, options, &setup.options.aws.account)?;
        ensure!(!next.adds_first_key(setup), FIRST_KEY);
        next.check_in_place_of(self, setup)?;
        if next.switches_tls(setup) {
            next.certificate = self.certificate.clone();
        }
        let gone = self
            .keys
            .iter()
            .filter(|it| next.keys.get(&it.id).is_none());
        next.removed_keys = (gone.map(|it| it.id.clone()))
            .chain(self.removed_keys.iter().cloned())
            .collect();
        Ok(next)
    }

    fn adds_first_key(&self, setup: &Setup) -> bool {
        !setup.has_keys && !self.keys.is_empty()
    }

    /// Refuses a file that would open the server up, as a truncated one may, or with which it could not start again.
    fn check_in_place_of(&self, old: &Self, setup: &Setup) -> Result<()> {
        ensure!(
            !(setup.has_keys && self.keys.is_empty()),
            "the file has no keys, and only a restart takes the last one away"
        );
        let missing = |flag, what, path: &Path| {
            let error = anyhow!("the server finds no {what} {}", path.display());
            Err(self.config.mistake_in_setting(flag, error))
        };
        let key_file = &self.options.encryption_key_file;
        if *key_file != setup.options.encryption_key_file {
            let file = key_file.as_ref().context(
                "the file has no encryption_key_file, and the server's data cannot be read without it",
            )?;
            if !file.is_file() {
                return missing("encryption-key-file", "file", file);
            }
        }
        let audit_log = &self.options.audit_log;
        if *audit_log != old.options.audit_log
            && let Some(folder) = audit_log.as_deref().and_then(Path::parent)
            && !Path::new(".").join(folder).is_dir()
        {
            return missing("audit-log", "folder", folder);
        }
        Ok(())
    }

    fn switches_tls(&self, setup: &Setup) -> bool {
        self.options.access.tls_cert.is_some() != setup.options.access.tls_cert.is_some()
    }

    /// How the settings, keys and certificate differ from those in force.
    fn differences(&self, old: &Self, setup: &Setup) -> Changes {
        let is_reloadable = |flag: &&str| {
            RELOADABLE.contains(flag) && !(flag.starts_with("tls-") && self.switches_tls(setup))
        };
        let name = |flag: &str| flag.replace('-', "_");
        let changed = self.options.differences(&old.options).filter(is_reloadable);
        let changed =
            changed.map(|it| Change::new(format_args!("setting {}", name(it)), "changed"));
        let mut changes = Vec::from_iter(changed);
        changes.extend(
            self.config
                .key_changes(&self.masked_keys, &old.config, &old.masked_keys),
        );
        if let (Some(new), Some(old)) = (&self.certificate, &old.certificate)
            && !new.has_chain_of(old)
        {
            let expiry = new.expiry.map(|it| format!(": it expires at {it}"));
            let effect = format_args!("replaced{}", expiry.unwrap_or_default());
            changes.push(Change::new("certificate", effect));
        }
        let pending = self.options.differences(&setup.options);
        let warnings = (pending.filter(|it| !is_reloadable(it)))
            .map(|it| format!("the change of {} takes effect only at a restart", name(it)));
        Changes {
            changes,
            warnings: warnings.collect(),
        }
    }
}

/// Reloads, and leaves the outcome in the log, the metrics and the status.
pub async fn reload(server: &Services, request: Reload) -> Result<Changes> {
    let _turn = server.setup.applying.lock().await;
    let outcome = try_reload(server, request).await;
    let failure = outcome.as_ref().err().map(|it| format!("{it:#}"));
    match &failure {
        Some(failure) => {
            error!("the reload failed: {failure}");
            // The reload may have come to rotate the audit log, whose old file will be deleted.
            let loaded = server.setup.loaded.load_full();
            match audit::open(loaded.options.audit_log.as_deref()) {
                Ok(file) => server.setup.audit.switch_to(file).await,
                Err(error) => error!("{error:#}"),
            }
        }
        None => info!("reloaded"),
    }
    server.setup.monitor.conditions.lock().reload_failure = failure;
    outcome
}

async fn try_reload(server: &Services, Reload { force }: Reload) -> Result<Changes> {
    const UNCHANGED: &str = "nothing was changed";
    let (setup, old) = (&server.setup, server.setup.loaded.load_full());
    let new = Arc::new(old.read_next(setup).context(UNCHANGED)?);
    let declarations =
        Declarations::for_reload(&new.config, &old.config, force).context(UNCHANGED)?;
    let tried = declarations.dry_run(server, &new.options.access).await;
    tried.context(UNCHANGED)?;
    let audit_file = audit::open(new.options.audit_log.as_deref()).context(UNCHANGED)?;

    let mut report = new.differences(&old, setup);
    setup.audit.switch_to(audit_file).await;
    server.aws.set_push_hosts(&new.options.access.push_hosts);
    setup.put_in_force(new.clone());
    report.changes.iter().for_each(|it| setup.report(it));
    report.warnings.iter().for_each(|it| warn!("{it}"));
    if setup.has_keys && new.options.access.takes_from_jobs(&old.options.access) {
        server.jobs.reconnect().await?;
    }

    let declared = declarations.apply(server).await.context(
        "the settings, keys and certificate were reloaded, but the declared resources only in part",
    )?;
    report.changes.extend(declared.changes);
    report.warnings.extend(declared.warnings);
    Ok(report)
}

/// Tries a file in place of the server's own, with the server's flags and variables. Its certificate is left to the sender.
pub async fn check(server: &Services, file: ConfigFile) -> Result<Changes> {
    let (setup, old) = (&server.setup, server.setup.loaded.load_full());
    let config = Config::received(file, &old.config)?;
    let options = config.options(&setup.options.command_line)?;
    let account = &setup.options.aws.account;
    let new = Loaded::without_certificate(config.into(), options.into(), account)?;
    new.check_in_place_of(&old, setup)?;
    let mut report = new.differences(&old, setup);
    report
        .warnings
        .extend(new.adds_first_key(setup).then(|| FIRST_KEY.into()));
    let declared = preview(server, &new, &old.config).await?;
    report.changes.extend(declared.changes);
    report.warnings.extend(declared.warnings);
    Ok(report)
}

/// Tries a file as a new server with no data would, with this process's variables. It opens no port and writes no file.
pub async fn check_offline(config: Config) -> Result<Changes> {
    let options = Arc::new(config.options(&CommandLine::new(["serve"]))?);
    (options.encryption_keys())
        .map_err(|it| config.mistake_in_setting("encryption-key-file", it))?;
    let loaded = Loaded::read(config.into(), options.clone(), &options.aws.account)?;
    let none = Config::default();
    let mut changes = (loaded.config).key_changes(&loaded.masked_keys, &none, &Keys::default());
    let (commands, _) = mpsc::channel(1);
    let setup = Setup::new(
        loaded,
        "http://localhost".into(),
        Handle::current(),
        commands,
    );
    let server = Services::start(Engine::in_memory(), &setup).await?;
    let outcome = preview(&server, &setup.loaded.load_full(), &none).await;
    server.stop().await;
    changes.extend(outcome?.changes);
    let warnings = Vec::new();
    Ok(Changes { changes, warnings })
}

async fn preview(server: &Services, new: &Loaded, old: &Config) -> Result<Changes> {
    let access = &new.options.access;
    let reach = async { access.check(resolve(&new.options.listen).await?, !new.keys.is_empty()) };
    (reach.await).map_err(|it| new.config.mistake_in_setting("listen", it))?;
    let declarations = Declarations::for_reload(&new.config, old, false)?;
    declarations.preview(server, access).await
}
