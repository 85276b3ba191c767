//! Puts the APIs and the jobs on top of an engine.

use std::sync::Arc;

use anyhow::{Context, Result};
use arc_swap::ArcSwap;
use bytes::Bytes;
use fanwise_access::{Reason, RequestRecord};
use fanwise_admin::api::Change;
use fanwise_admin::{Admin, Commands, Monitor, OUTPUTS};
use fanwise_aws::Aws;
use fanwise_engine::Engine;
use fanwise_jobs::{Access, Jobs};
use fanwise_oci::Oci;
use http::{Method, Request, Response};
use parking_lot::RwLock;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tracing::{Level, info};

use crate::Options;
use crate::audit::AuditLog;
use crate::config::follow_cluster;
use crate::init::InitScripts;
use crate::leader::Leader;
use crate::options::access::AccessOptions;
use crate::reload::Loaded;

/// What lasts as long as the process, whereas a reset replaces the [`Services`].
pub struct Setup {
    /// As they were at the start.
    pub options: Arc<Options>,
    /// A reload replaces it.
    pub loaded: ArcSwap<Loaded>,
    /// Held while a file is being applied.
    pub applying: tokio::sync::Mutex<()>,
    /// Where the server listens.
    pub url: String,
    pub has_keys: bool,
    pub commands: Commands,
    pub monitor: Arc<Monitor>,
    pub audit: AuditLog,
    pub log_level: watch::Sender<Level>,
    job_runtime: Handle,
    job_access: Access,
}

impl Setup {
    pub fn new(loaded: Loaded, url: String, job_runtime: Handle, commands: Commands) -> Arc<Self> {
        let (options, has_keys) = (loaded.options.clone(), !loaded.keys.is_empty());
        let (loaded, monitor) = (Arc::new(loaded), Arc::<Monitor>::default());
        let setup = Self {
            job_access: job_access(&options, &options.access, has_keys),
            log_level: watch::Sender::new(options.log_level),
            audit: AuditLog::new(monitor.clone()),
            loaded: loaded.clone().into(),
            applying: <_>::default(),
            options,
            url,
            has_keys,
            commands,
            monitor,
            job_runtime,
        };
        setup.put_in_force(loaded);
        Arc::new(setup)
    }

    /// From now on, requests and jobs meet these keys, this certificate and these lists.
    pub fn put_in_force(&self, loaded: Arc<Loaded>) {
        self.job_access
            .replace_lists(loaded.options.access.for_jobs());
        self.log_level.send_replace(loaded.options.log_level);
        let expiry = loaded.certificate.as_ref().and_then(|it| it.expiry);
        self.loaded.store(loaded);
        self.monitor.conditions.lock().certificate_expiry = expiry;
    }

    /// Puts something that the configuration file has changed in the log and the audit log.
    pub fn report(&self, change: &Change) {
        info!("{change}");
        self.audit.write_change(change);
    }

    /// Jobs that run nothing, and check definitions against these lists instead of those in force.
    pub fn jobs_for_dry_run(&self, engine: &Engine, lists: &AccessOptions) -> Jobs {
        let access = job_access(&self.options, lists, self.has_keys);
        Jobs::none(
            engine.clone(),
            fanwise_jobs::Options {
                access,
                ..self.job_options()
            },
        )
    }

    fn job_options(&self) -> fanwise_jobs::Options {
        let options = &self.options;
        let queue_arn_prefix =
            fanwise_aws::build_arn("sqs", &options.aws.region, &options.aws.account, "");
        fanwise_jobs::Options {
            runtime: self.job_runtime.clone(),
            log_bytes_max: options.limits.max_log_size.0,
            state_bytes_max: options.limits.job_state_bytes(),
            is_paused: options.pause_jobs,
            ..fanwise_jobs::Options::new(self.job_access.clone(), queue_arn_prefix)
        }
    }

    /// Loads the stored jobs, and resumes those that were running.
    async fn open_jobs(&self, engine: &Engine) -> Result<Jobs> {
        let opened = Jobs::open(engine.clone(), self.job_options()).await;
        opened
            .map_err(|error| engine.failure().map_or(error.into(), anyhow::Error::msg))
            .context("cannot load the jobs")
    }
}

fn job_access(options: &Options, lists: &AccessOptions, has_keys: bool) -> Access {
    let mut access = Access::new(options.data.join(OUTPUTS));
    if has_keys {
        access = access.restricted_to(lists.for_jobs());
    }
    if options.cluster.is_wanted() {
        access = access.in_cluster();
    }
    access
}

/// What requests reach.
pub struct State {
    /// A reset replaces them all.
    pub services: RwLock<Arc<Services>>,
    pub init: InitScripts,
}

impl State {
    pub fn services(&self) -> Arc<Services> {
        self.services.read().clone()
    }
}

/// The engine of one server, and everything that runs on it.
pub struct Services {
    pub engine: Engine,
    pub aws: Aws,
    pub oci: Oci,
    pub jobs: Jobs,
    pub(crate) setup: Arc<Setup>,
    /// The digest of what this server's file declares, once it has tried to apply that.
    pub(crate) declared: watch::Sender<Option<String>>,
    admin: Admin,
    /// Only in a cluster.
    leader: Option<Leader>,
}

impl Services {
    pub(crate) async fn start(engine: Engine, setup: &Arc<Setup>) -> Result<Self> {
        let options = &setup.options;
        let config = (options.aws).config(&setup.url, options, setup.has_keys);
        let aws = Aws::start(engine.clone(), config);
        aws.set_push_hosts(&setup.loaded.load().options.access.push_hosts);
        let (declared, own_file) = watch::channel(None);
        let jobs = setup.open_jobs(&engine).await?;
        let start_admin = {
            let (aws, jobs, setup) = (aws.clone(), jobs.clone(), setup.clone());
            move |engine| {
                Admin::start(engine, aws.clone(), jobs.clone(), &setup.options.data)
                    .on_server(setup.monitor.clone(), setup.commands.clone())
            }
        };
        let admin = start_admin(engine.clone());
        let (admin, leader) = if engine.is_node() {
            tokio::spawn(follow_cluster(
                engine.clone(),
                aws.clone(),
                setup.monitor.clone(),
                own_file,
            ));
            tokio::spawn(admin.clone().serve_problems());
            let as_leader = move |term| start_admin(term).keeping_history();
            (admin, Some(Leader::start(engine.clone(), as_leader)))
        } else {
            (admin.keeping_history(), None)
        };
        Ok(Self {
            admin,
            setup: setup.clone(),
            declared,
            oci: Oci::new(engine.clone())
                .refusing_encryption(options.refuses_encryption(setup.has_keys)),
            engine,
            aws,
            jobs,
            leader,
        })
    }

    pub(crate) fn is_node(&self) -> bool {
        self.leader.is_some()
    }

    /// Checks the permissions for a request to the admin API, and answers it here or on the cluster's leader.
    pub(crate) async fn handle_admin(
        &self,
        mut request: Request<Bytes>,
        record: &RequestRecord,
    ) -> Response<Bytes> {
        self.admin.record_request(&request, record);
        if let Err(refusal) = self.admin.authorize(&request) {
            tracing::debug!("refused: {refusal}");
            record.set_refusal(refusal.reason);
            return fanwise_admin::refuse(&refusal);
        }
        let (caller, uri) = (Admin::needs_redaction(&mut request), request.uri().clone());
        let answer = match &self.leader {
            Some(leader) if uri.path() == "/admin/status" && request.method() == Method::GET => {
                fanwise_admin::json(leader.status(self.admin.node_problems()).await)
            }
            Some(leader) if Leader::answers(uri.path()) => {
                leader.forward(request).await.unwrap_or_else(|error| {
                    fanwise_admin::refuse(&Reason::Overloaded.because(error.to_string()))
                })
            }
            _ => self.admin.handle(request).await,
        };
        Admin::record_answer(uri.path(), &answer, record);
        match caller {
            Some(caller) => self.admin.redact(&caller, answer),
            None => answer,
        }
    }

    /// Lets triggers' calls end, checkpoints the jobs, then waits until the engine has synced everything.
    pub(crate) async fn stop(&self) {
        self.aws.stop_triggers().await;
        self.jobs.close().await;
        self.engine.stop().await;
    }
}
