//! Reset, reload and the check of a configuration file. The server carries them out, since they reach beyond this API.

use fanwise_model::Error;
use http::StatusCode;
use tokio::sync::{mpsc, oneshot};

use crate::Admin;
use crate::api::{Changes, ConfigFile, Refusal, Reload};
use crate::reply::Result;

/// Takes the outcome of a [`Command`].
pub type Done<T> = oneshot::Sender<anyhow::Result<T>>;

/// What the admin API asks of its server.
pub enum Command {
    Reset(Done<()>),
    Reload(Reload, Done<Changes>),
    Check(ConfigFile, Done<Changes>),
}

/// The server takes them one at a time, and finishes each even if its client has gone.
pub type Commands = mpsc::Sender<Command>;

impl Admin {
    pub(crate) async fn reset(&self) -> Result<()> {
        self.command(Command::Reset).await
    }

    pub(crate) async fn reload(&self, reload: Reload) -> Result<Changes> {
        self.command(|done| Command::Reload(reload, done)).await
    }

    pub(crate) async fn check_config(&self, file: ConfigFile) -> Result<Changes> {
        self.command(|done| Command::Check(file, done)).await
    }

    async fn command<T>(&self, command: impl FnOnce(Done<T>) -> Command) -> Result<T> {
        let (done, outcome) = oneshot::channel();
        let commands = self.commands.as_ref().ok_or(Error::Stopped)?;
        let sent = commands.send(command(done)).await;
        sent.map_err(|_| Error::Stopped)?;
        let outcome = outcome.await.map_err(|_| Error::Stopped)?;
        outcome.map_err(|error| Refusal::new(StatusCode::CONFLICT, format_args!("{error:#}")))
    }
}
