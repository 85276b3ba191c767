//! The answering end: each call runs on a task of its own, which ends with the call or the connection.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use fanwise_engine::cluster::PeerService;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::task::AbortOnDropHandle;

use super::{GREETING, HANDSHAKE_TIME, QUEUED_FRAMES_MAX, buffered, read_frame, write_frames};

#[derive(Clone)]
pub struct PeerListener {
    acceptor: TlsAcceptor,
    service: PeerService,
}

/// Waits for a connection's first byte, and leaves it there.
pub async fn is_peer(stream: &TcpStream) -> bool {
    let mut first = [0];
    matches!(stream.peek(&mut first).await, Ok(1)) && first[0] == GREETING[0]
}

impl PeerListener {
    pub(crate) fn new(acceptor: TlsAcceptor, service: PeerService) -> Self {
        Self { acceptor, service }
    }

    /// Nothing is read as a call before the other end has proved that it has the cluster's key.
    pub async fn admit(&self, mut stream: TcpStream) -> io::Result<()> {
        let handshake = async {
            let mut greeting = [0; GREETING.len()];
            stream.read_exact(&mut greeting).await?;
            if greeting != GREETING {
                return Err(io::Error::other("not a peer's greeting"));
            }
            self.acceptor.accept(buffered(stream)).await
        };
        tokio::spawn(
            self.clone()
                .serve(timeout(HANDSHAKE_TIME, handshake).await??),
        );
        Ok(())
    }

    async fn serve(self, stream: TlsStream<BufReader<TcpStream>>) -> io::Result<()> {
        let (mut reader, writer) = tokio::io::split(stream);
        let (answers, outgoing) = mpsc::channel(QUEUED_FRAMES_MAX);
        let running = Arc::new(Mutex::new(HashMap::new()));
        let read = async {
            loop {
                let (id, call) = read_frame(&mut reader).await?;
                // Locked before the task starts, so that it is entered before it can remove itself.
                let mut calls = running.lock();
                if call.is_empty() {
                    calls.remove(&id);
                    continue;
                }
                let (service, answers, running) = (
                    self.service.clone(),
                    answers.clone(),
                    Arc::downgrade(&running),
                );
                let task = tokio::spawn(async move {
                    let _ = answers.send((id, service.answer(call).await)).await;
                    running.upgrade().map(|calls| calls.lock().remove(&id));
                });
                calls.insert(id, AbortOnDropHandle::new(task));
            }
        };
        tokio::select! {
            outcome = read => outcome,
            outcome = write_frames(writer, outgoing) => outcome,
        }
    }
}
