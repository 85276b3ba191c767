//! What systemd hands to a service, and what it wants to hear back.

use std::net;
use std::os::fd::OwnedFd;

use anyhow::{Context, Result, ensure};
use listenfd::ListenFd;
use sd_notify::NotifyState;
use tokio::net::{TcpListener, TcpSocket};

use crate::Options;

impl Options {
    /// Takes the listening socket that systemd has passed, if any. It then wins over `--listen`.
    ///
    /// Call it before any thread starts, since it removes variables from the environment.
    pub fn inherit_socket(&mut self) -> Result<()> {
        let mut passed = ListenFd::from_env();
        ensure!(
            passed.len() <= 1,
            "systemd has passed {} sockets, but fanwise listens on one; keep one ListenStream",
            passed.len()
        );
        self.socket = passed
            .take_tcp_listener(0)
            .context("cannot use the socket from systemd")?;
        Ok(())
    }
}

/// Leaves the socket's backlog as its unit has set it.
pub fn listen(socket: &net::TcpListener) -> Result<TcpListener> {
    let adopt = || {
        socket.set_nonblocking(true)?;
        // Connections inherit this, and a listener has no method to set it.
        let handle = OwnedFd::from(socket.try_clone()?);
        TcpSocket::from_std_stream(handle.into()).set_nodelay(true)?;
        TcpListener::from_std(socket.try_clone()?)
    };
    adopt().context("cannot listen on the socket from systemd")
}

/// Ends `systemctl start`. Without systemd, it does nothing.
pub fn notify_ready() {
    if let Err(error) = sd_notify::notify(&[NotifyState::Ready]) {
        tracing::warn!("cannot tell systemd that the server is ready: {error}");
    }
}
