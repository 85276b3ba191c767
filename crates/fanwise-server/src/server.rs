//! Starts a server, and stops it cleanly.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use fanwise_access::Site;
use fanwise_admin::Command;
use fanwise_admin::api::{Changes, Reload};
use fanwise_engine::Engine;
use fanwise_engine::account::Account;
use fanwise_store::{Keyring, MemoryStore, Store, encrypt, open_folder};
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinHandle;
use tracing::{Level, info};

use crate::audit::{self, Line};
use crate::config::Config;
use crate::http::connections::{self, HttpServer};
use crate::http::gate::Gate;
use crate::init::InitScripts;
use crate::reload::{Loaded, check, reload};
use crate::services::{Services, Setup, State};
use crate::{Options, systemd};

/// A server that has its port and its data, but takes no request until [`Server::start`].
pub struct Server {
    setup: Arc<Setup>,
    state: Arc<State>,
    commands: mpsc::Receiver<Command>,
    http: HttpServer,
    listener: TcpListener,
}

/// A running server. Dropping the handle stops it too, without waiting.
pub struct ServerHandle {
    stop: oneshot::Sender<()>,
    task: JoinHandle<Result<()>>,
}

/// Has a running server read its configuration file and certificate again.
#[derive(Clone)]
pub struct Reloader(Arc<Setup>);

impl Reloader {
    /// The server logs the outcome too.
    pub async fn reload(&self) -> Result<Changes> {
        let (done, outcome) = oneshot::channel();
        let asked = self
            .0
            .commands
            .send(Command::Reload(Reload::default(), done));
        ensure!(asked.await.is_ok(), "the server has stopped");
        let outcome = outcome.await.context("the server has stopped")?;
        self.0.audit.write(&Line {
            action: "fanwise:Reload",
            resource: "*",
            outcome: if outcome.is_ok() { "ok" } else { "failed" },
            ..Line::default()
        });
        outcome
    }
}

impl Server {
    /// Binds the port, and loads the data or joins the cluster.
    ///
    /// Jobs run on `job_runtime`. Give them one of their own, so that a busy job does not delay requests.
    pub async fn open(options: Options, config: Config, job_runtime: Handle) -> Result<Self> {
        let options = Arc::new(options);
        let loaded = Loaded::read(config.into(), options.clone(), &options.aws.account)?;
        let has_keys = !loaded.keys.is_empty();
        let init = InitScripts::find(options.init_dir.as_deref())?;
        let encryption_keys = options.encryption_keys()?;
        let listener = listen(&options, has_keys).await?;
        let address = listener.local_addr()?;
        options.access.warn_of_exposure(address);
        let account = options
            .limits
            .account(options.memory, options.cluster.is_wanted())?;
        let limits = options.limits.of_engine(account.clone(), has_keys);
        let (engine, peers) = if options.cluster.is_wanted() {
            let (engine, peers) = options
                .cluster
                .join(address, limits, encryption_keys)
                .await?;
            (engine, Some(peers))
        } else {
            let engine = Engine::start(open_store(&options, encryption_keys, &account)?, limits);
            let failed = || format!("cannot load {}", options.data.display());
            (engine.with_context(failed)?, None)
        };
        if has_keys && let Err(fault) = engine.lookup(fanwise_aws::check_stored_policies) {
            bail!("{fault}; start without keys, and change or remove it");
        }
        let scheme = if loaded.certificate.is_some() {
            "https"
        } else {
            "http"
        };
        let site = Site {
            takes_any_host: has_keys || options.access.no_auth,
            public: options.aws.public_host(),
        };
        let (ask, commands) = mpsc::channel(1);
        let setup = Setup::new(loaded, format!("{scheme}://{address}"), job_runtime, ask);
        // Opened after the store, since it may lie in the data folder, which that makes.
        let audit_file = audit::open(options.audit_log.as_deref())?;
        setup.audit.switch_to(audit_file).await;
        let services = Arc::new(Services::start(engine, &setup).await?);
        // A node of a cluster has to answer its peers meanwhile, so it does this while it serves.
        if peers.is_none() {
            declare(&services).await?;
        }
        let state = Arc::new(State {
            services: services.into(),
            init,
        });
        let gate = Gate {
            state: state.clone(),
            setup: setup.clone(),
            site,
        };
        Ok(Self {
            http: HttpServer::new(gate, peers, &setup.options.limits),
            setup,
            state,
            commands,
            listener,
        })
    }

    /// Such as `http://127.0.0.1:4566`. For port 0, it has the port that the system chose.
    pub fn url(&self) -> &str {
        &self.setup.url
    }

    /// For a program that calls the server's APIs without HTTP.
    pub fn services(&self) -> Arc<Services> {
        self.state.services()
    }

    /// Its reloads begin once the server is started.
    pub fn reloader(&self) -> Reloader {
        Reloader(self.setup.clone())
    }

    /// The `log_level` setting, which a reload may change.
    pub fn log_level(&self) -> watch::Receiver<Level> {
        self.setup.log_level.subscribe()
    }

    /// Gives true once the declared resources exist and the init scripts have run, and false if the server stops first.
    pub fn ready(&self) -> impl Future<Output = bool> + use<> {
        let mut is_done = self.state.init.is_done();
        async move { is_done.wait_for(|it| *it).await.is_ok() }
    }

    /// Takes requests, in a task of the current runtime.
    pub fn start(self) -> ServerHandle {
        let (stop, stopping) = oneshot::channel();
        let task = tokio::spawn(self.serve(stopping));
        ServerHandle { stop, task }
    }

    async fn serve(mut self, stopping: oneshot::Receiver<()>) -> Result<()> {
        let (setup, state, address) = (&self.setup, &self.state, self.listener.local_addr()?);
        let (mut started, account) = (Ok(()), state.services().engine.account().clone());
        let stop = async {
            tokio::select! {
                _ = stopping => info!("stopping"),
                Err(error) = finish_start(setup, state, address) => started = Err(error),
                () = serve_commands(setup, state, &mut self.commands) => {}
                () = setup.monitor.refusing.watch(&account) => {}
            }
            state.services().engine.drain();
        };
        info!("listening on {}", setup.url);
        info!("the console is at {}/console", setup.url);
        let is_inherited = setup.options.socket.is_some();
        self.http.serve(self.listener, is_inherited, stop).await;
        let services = state.services();
        services.stop().await;
        setup.audit.flush().await;
        if let Some(failure) = services.engine.failure() {
            bail!("stopped, so as to acknowledge nothing that storage might not keep: {failure}");
        }
        started
    }
}

impl ServerHandle {
    /// Lets the requests under way finish, checkpoints the jobs, and waits until everything is synced.
    pub async fn stop(self) -> Result<()> {
        self.run_until(async {}).await
    }

    /// Stops the server once `signal` resolves. Returns earlier, with the cause, if the server fails.
    pub async fn run_until(mut self, signal: impl Future<Output = ()>) -> Result<()> {
        tokio::select! {
            outcome = &mut self.task => return outcome?,
            () = signal => drop(self.stop),
        }
        self.task.await?
    }
}

/// The steps of a start that need the server to be answering.
async fn finish_start(setup: &Setup, state: &State, address: SocketAddr) -> Result<()> {
    if setup.options.cluster.is_wanted() {
        let services = state.services();
        declare(&services).await?;
        while services.engine.unreadiness().is_some() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
    state.init.run(setup, address).await;
    systemd::notify_ready();
    Ok(())
}

/// Applies the file that is in force.
async fn declare(services: &Services) -> Result<()> {
    let _turn = services.setup.applying.lock().await;
    let config = services.setup.loaded.load().config.clone();
    config.declare(services).await
}

/// Carries out commands one at a time, and returns once the current engine has stopped or failed.
async fn serve_commands(setup: &Arc<Setup>, state: &State, commands: &mut mpsc::Receiver<Command>) {
    loop {
        let services = state.services();
        let command = tokio::select! {
            () = services.engine.stopped() => return,
            Some(command) = commands.recv() => command,
        };
        // The client that asked may have gone.
        match command {
            Command::Reset(done) => drop(done.send(reset(setup, state).await)),
            Command::Reload(request, done) => drop(done.send(reload(&services, request).await)),
            Command::Check(file, done) => drop(done.send(check(&services, file).await)),
        }
    }
}

/// Starts everything anew on an empty store. The old services answer until the new ones are complete.
async fn reset(setup: &Arc<Setup>, state: &State) -> Result<()> {
    ensure!(
        setup.options.memory,
        "a reset deletes everything, so only a server that was started with --memory takes one"
    );
    let account = state.services().engine.account().clone();
    let limits = setup
        .options
        .limits
        .of_engine(account.clone(), setup.has_keys);
    let keys = state
        .services()
        .engine
        .store()
        .and_then(|it| it.keyring().cloned());
    let fresh =
        Services::start(Engine::start(memory_store(keys, &account)?, limits)?, setup).await?;
    if let Err(error) = declare(&fresh).await {
        fresh.stop().await;
        return Err(error.context("nothing was reset"));
    }
    let old = std::mem::replace(&mut *state.services.write(), Arc::new(fresh));
    old.engine.drain();
    old.jobs.close().await;
    old.engine.stop().await;
    info!("reset to the declared resources");
    Ok(())
}

async fn listen(options: &Options, has_keys: bool) -> Result<TcpListener> {
    if let Some(socket) = &options.socket {
        options.access.check(socket.local_addr()?, has_keys)?;
        return systemd::listen(socket);
    }
    let address = connections::resolve(&options.listen).await?;
    options.access.check(address, has_keys)?;
    connections::listen(address)
}

fn memory_store(keys: Option<Keyring>, account: &Account) -> Result<Arc<dyn Store>> {
    let store = MemoryStore::with_capacity(account.sizes().stored);
    Ok(encrypt(store, keys, "memory", 0)?)
}

fn open_store(
    options: &Options,
    keys: Option<Keyring>,
    account: &Account,
) -> Result<Arc<dyn Store>> {
    if options.memory {
        info!("keeping everything in memory: it is gone when the server stops");
        return memory_store(keys, account);
    }
    let store = open_folder(&options.data, keys)?;
    info!("keeping data in {}", options.data.display());
    Ok(store)
}
