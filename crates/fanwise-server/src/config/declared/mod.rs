//! The topics, queues, subscriptions, triggers and jobs that the file declares, made through the APIs' own operations.
//!
//! The whole file first gets a dry run on a copy of the catalog, so a mistake changes nothing. Each step is idempotent
//! and safe beside the same step on another node, so a start that is cut short is completed by the next.

mod attributes;
pub mod aws;
pub mod jobs;
pub mod oci;
mod quotas;
pub mod subscriptions;
pub mod triggers;
mod versions;

use std::fmt::Display;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Error, Result};
use fanwise_admin::api::{Change, Changes};
use fanwise_aws::{Aws, Trigger};
use fanwise_engine::Engine;
use fanwise_oci::Oci;
use parking_lot::Mutex;
use ring::digest::{Context, SHA256};
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use self::jobs::Job;
pub use self::versions::follow as follow_cluster;
use self::versions::{Proposal, Version};
use super::Config;
use crate::Services;
use crate::options::access::AccessOptions;

/// How long a node waits for the rest of its cluster to answer. Someone is waiting for the outcome of a reload.
const START_RETRY_TIME: Duration = Duration::from_secs(120);
const RELOAD_RETRY_TIME: Duration = Duration::from_secs(45);
const RETRY_PAUSE: Duration = Duration::from_millis(500);

const OUTRANKED: &str = "the cluster follows a later file, so this one's topics, queues, subscriptions, triggers and jobs \
    are left out; to go back to them, run `fanwise reload --force`";

type Name = toml::Spanned<String>;

/// A refusal that is no fault of the file's, and may pass.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Unavailable(String);

fn unavailable(cause: impl ToString) -> Error {
    Unavailable(cause.to_string()).into()
}

/// What a file declares, with its jobs' files read.
pub struct Declarations<'a> {
    config: &'a Config,
    /// On a reload, the file that this one replaces.
    previous: Option<&'a Config>,
    jobs: Vec<Job>,
    version: Version,
    is_forced: bool,
}

/// Brings one engine into line with the file: the real one, or for a dry run a copy of its catalog.
struct Reconciler<'a> {
    config: &'a Config,
    server: &'a Services,
    engine: Engine,
    aws: Aws,
    oci: Oci,
    is_real: bool,
    changes: Mutex<Vec<Change>>,
}

impl Config {
    /// Creates what is missing, updates what differs, and removes the subscriptions that have left the file.
    pub async fn declare(&self, server: &Services) -> Result<()> {
        let declarations = Declarations::read(self)?;
        let options = server.setup.loaded.load().options.clone();
        declarations.dry_run(server, &options.access).await?;
        declarations.apply(server).await.map(drop)
    }

    fn declares_nothing(&self) -> bool {
        let file = &self.sections;
        file.topics.is_empty()
            && file.queues.is_empty()
            && file.subscriptions.is_empty()
            && file.oci_queues.is_empty()
            && file.jobs.is_empty()
            && file.triggers.is_empty()
    }

    /// Settings and keys are left out, since nodes may differ in them, and so are comments and layout.
    fn version(&self, jobs: &[Job]) -> Result<Version> {
        let (mut table, mut digest) = (self.table(), Context::new(&SHA256));
        table.retain(|section, _| !matches!(section, "server" | "keys"));
        let mut declared = serde_json::to_value(table)?;
        declared.sort_all_objects();
        digest.update(&serde_json::to_vec(&declared)?);
        for job in jobs {
            digest.update(&serde_json::to_vec(&job.source)?);
        }
        Ok(Version {
            digest: hex::encode(&digest.finish().as_ref()[..16]),
            modified_ms: self.last_change(jobs),
        })
    }
}

impl<'a> Declarations<'a> {
    fn read(config: &'a Config) -> Result<Self> {
        let jobs = config.read_jobs()?;
        Ok(Self {
            config,
            previous: None,
            version: config.version(&jobs)?,
            jobs,
            is_forced: false,
        })
    }

    /// With `is_forced`, a cluster follows the file even if it is an older one.
    pub fn for_reload(config: &'a Config, previous: &'a Config, is_forced: bool) -> Result<Self> {
        Ok(Self {
            previous: Some(previous),
            is_forced,
            ..Self::read(config)?
        })
    }

    /// Refuses as [`Declarations::apply`] would under these allow lists, and changes nothing.
    pub async fn dry_run(&self, server: &Services, lists: &AccessOptions) -> Result<()> {
        let trying = || self.try_on_copy(server, lists, false);
        self.with_retries(trying).await.map(drop)
    }

    /// As [`Declarations::dry_run`], and says what would change.
    pub async fn preview(&self, server: &Services, lists: &AccessOptions) -> Result<Changes> {
        self.with_retries(|| self.try_on_copy(server, lists, true))
            .await
    }

    /// Call it after a dry run.
    pub async fn apply(&self, server: &Services) -> Result<Changes> {
        let real = self.reconciler(server, server.engine.clone(), server.aws.clone(), true);
        if self.leaves_resources_alone(server) {
            real.declare_quotas().await?;
            return Ok(real.into_changes());
        }
        let is_applied = self.with_retries(|| self.try_apply(&real)).await?;
        if !is_applied {
            warn!("{}: {OUTRANKED}", self.config.path.display());
            return Ok(outranked(real));
        }
        info!("{} is applied", self.config.path.display());
        Ok(real.into_changes())
    }

    /// A node may have a file just for its settings and keys, beside nodes whose files declare the resources.
    fn leaves_resources_alone(&self, server: &Services) -> bool {
        let has_declared = server.declared.borrow().is_some()
            || (!server.is_node() && subscriptions::any_is_declared(&server.engine));
        let has_no_file = self.config.path.as_os_str().is_empty();
        has_no_file || (self.config.declares_nothing() && !has_declared && !self.is_forced)
    }

    fn proposal(&self, server: &Services) -> Proposal<'_> {
        Proposal {
            version: &self.version,
            replaces: server.declared.borrow().clone(),
            is_forced: self.is_forced,
        }
    }

    fn reconciler(
        &self,
        server: &'a Services,
        engine: Engine,
        aws: Aws,
        is_real: bool,
    ) -> Reconciler<'a> {
        Reconciler {
            config: self.config,
            server,
            oci: server.oci.with_engine(engine.clone()),
            engine,
            aws,
            is_real,
            changes: Mutex::default(),
        }
    }

    async fn with_retries<T, F: Future<Output = Result<T>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<T> {
        let deadline = Instant::now()
            + self
                .previous
                .map_or(START_RETRY_TIME, |_| RELOAD_RETRY_TIME);
        loop {
            match attempt().await {
                Err(error) if error.is::<Unavailable>() && Instant::now() < deadline => {}
                outcome => return outcome,
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn try_on_copy(
        &self,
        server: &Services,
        lists: &AccessOptions,
        compares_jobs: bool,
    ) -> Result<Changes> {
        let own = self.reconciler(server, server.engine.clone(), server.aws.clone(), false);
        if self.leaves_resources_alone(server) {
            return own.declare_quotas().await.map(|()| own.into_changes());
        }
        // The cluster follows a later file. This one may conflict with what that has set, and must not stop the node for it.
        if server.is_node() && self.proposal(server).is_outranked(&server.engine).await? {
            return own.declare_quotas().await.map(|()| outranked(own));
        }
        let scratch = server.engine.scratch_copy().await.map_err(unavailable)?;
        let aws = server.aws.with_engine(scratch.clone(), &lists.push_hosts);
        let dry_run = self.reconciler(server, scratch.clone(), aws, false);
        let checks = async {
            dry_run.declare_resources().await?;
            dry_run.check_nothing_is_lost(&server.engine).await?;
            let names = dry_run.check_jobs(&self.jobs, lists).await?;
            for (job, name) in self.jobs.iter().zip(names).filter(|_| compares_jobs) {
                dry_run.compare_job(job, &name, self.previous).await?;
            }
            anyhow::Ok(())
        };
        let outcome = checks.await;
        scratch.stop().await;
        outcome.map(|()| dry_run.into_changes())
    }

    /// Gives false if the cluster follows a later file.
    async fn try_apply(&self, real: &Reconciler<'_>) -> Result<bool> {
        let (server, proposal) = (real.server, self.proposal(real.server));
        let is_current = !server.is_node() || proposal.claim(&server.engine).await?;
        (server.declared).send_replace(Some(self.version.digest.clone()));
        if !is_current {
            return real.declare_quotas().await.map(|()| false);
        }
        let mut triggers = None;
        let applying = async {
            triggers = Some(real.declare_resources().await?);
            real.apply_jobs(&self.jobs, self.previous).await
        };
        let outcome = applying.await;
        match triggers {
            _ if server.is_node() => proposal.release(&server.engine, triggers).await?,
            Some(triggers) => server.aws.set_triggers(triggers),
            None => {}
        }
        outcome.map(|()| true)
    }
}

fn outranked(reconciler: Reconciler) -> Changes {
    Changes {
        warnings: vec![OUTRANKED.into()],
        ..reconciler.into_changes()
    }
}

impl Reconciler<'_> {
    /// Gives the triggers, for the caller to start.
    async fn declare_resources(&self) -> Result<Vec<Trigger>> {
        self.check_regions_and_accounts()?;
        self.declare_topics().await?;
        self.declare_queues().await?;
        self.declare_subscriptions().await?;
        self.declare_oci_queues().await?;
        self.declare_quotas().await?;
        self.triggers()
    }

    fn mistake(&self, place: Range<usize>, what: impl Display) -> Error {
        self.config.mistake(place, what)
    }

    fn report(&self, resource: String, effect: impl Display) {
        let change = Change::new(resource, effect);
        if self.is_real {
            self.server.setup.report(&change);
        }
        self.changes.lock().push(change);
    }

    fn into_changes(self) -> Changes {
        Changes {
            changes: self.changes.into_inner(),
            ..Changes::default()
        }
    }
}

/// The words of a refusal, one of which may name the setting at fault.
fn words(message: &str) -> impl Iterator<Item = &str> {
    message.split(|it: char| !it.is_alphanumeric() && !"_-".contains(it))
}
