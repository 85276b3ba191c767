//! The calling end: one connection to each peer, made when it is first needed.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use fanwise_engine::cluster::{Network, Undelivered};
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::{OnceCell, mpsc, oneshot};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_util::sync::CancellationToken;

use super::{
    Frame, GREETING, HANDSHAKE_TIME, PEER_NAME, QUEUED_FRAMES_MAX, buffered, read_frame,
    write_frames,
};

pub struct Links {
    connector: TlsConnector,
    by_address: Mutex<HashMap<String, Arc<Slot>>>,
}

/// It keeps a failure to connect, so that those who waited for it fail together.
type Slot = OnceCell<Result<Link, Undelivered>>;

struct Link {
    frames: mpsc::Sender<Frame>,
    calls: Arc<Mutex<Calls>>,
    closed: CancellationToken,
}

#[derive(Default)]
struct Calls {
    last_id: u64,
    waiting: HashMap<u64, oneshot::Sender<Vec<u8>>>,
}

/// Withdraws a call that is dropped before its answer comes.
struct Pending<'a>(&'a Link, u64);

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        if self.0.calls.lock().waiting.remove(&self.1).is_some() {
            // Without room for this, the call runs to its end and its answer is ignored.
            let _ = self.0.frames.try_send((self.1, Vec::new()));
        }
    }
}

fn is_dead(link: &Slot) -> bool {
    link.get()
        .is_some_and(|it| !it.as_ref().is_ok_and(|it| !it.closed.is_cancelled()))
}

/// A proxy in front of a port that refuses connections accepts them, and then closes them.
fn why_unconnected(error: &io::Error) -> Undelivered {
    use io::ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, UnexpectedEof};
    match error.kind() {
        ConnectionRefused | ConnectionReset | BrokenPipe | UnexpectedEof => Undelivered::Refused,
        _ => Undelivered::NotSent,
    }
}

impl Links {
    pub fn new(connector: TlsConnector) -> Self {
        Self {
            connector,
            by_address: <_>::default(),
        }
    }

    fn slot(&self, address: &str) -> Arc<Slot> {
        let mut all = self.by_address.lock();
        if let Some(link) = all.get(address).filter(|it| !is_dead(it)) {
            return link.clone();
        }
        all.retain(|_, it| !is_dead(it));
        all.entry(address.into()).or_default().clone()
    }

    async fn connect(&self, address: &str) -> io::Result<Link> {
        let handshake = async {
            let mut stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            stream.write_all(GREETING).await?;
            let name = PEER_NAME.try_into().map_err(io::Error::other)?;
            self.connector.connect(name, buffered(stream)).await
        };
        let (mut reader, writer) = tokio::io::split(timeout(HANDSHAKE_TIME, handshake).await??);
        let (frames, outgoing) = mpsc::channel(QUEUED_FRAMES_MAX);
        let link = Link {
            frames,
            calls: <_>::default(),
            closed: <_>::default(),
        };
        let (calls, closed) = (link.calls.clone(), link.closed.clone());
        tokio::spawn(async move {
            let read = async {
                while let Ok((id, answer)) = read_frame(&mut reader).await {
                    calls
                        .lock()
                        .waiting
                        .remove(&id)
                        .map(|caller| caller.send(answer));
                }
            };
            tokio::select! {
                () = read => {}
                _ = write_frames(writer, outgoing) => {}
                () = closed.cancelled() => {}
            }
            // In this order, so that no call is added after the last is dropped.
            closed.cancel();
            calls.lock().waiting.clear();
        });
        Ok(link)
    }
}

#[async_trait]
impl Network for Links {
    async fn call(&self, address: &str, call: Vec<u8>) -> Result<Vec<u8>, Undelivered> {
        let slot = self.slot(address);
        let connect = async || {
            let link = self.connect(address).await;
            link.inspect_err(|error| tracing::debug!("cannot connect to {address}: {error}"))
                .map_err(|error| why_unconnected(&error))
        };
        let link = slot.get_or_init(connect).await.as_ref().map_err(|it| *it)?;
        let room = link
            .frames
            .reserve()
            .await
            .map_err(|_| Undelivered::NotSent)?;
        let (caller, answer) = oneshot::channel();
        let pending = {
            let mut calls = link.calls.lock();
            if link.closed.is_cancelled() {
                return Err(Undelivered::NotSent);
            }
            calls.last_id += 1;
            let id = calls.last_id;
            calls.waiting.insert(id, caller);
            Pending(link, id)
        };
        room.send((pending.1, call));
        answer.await.map_err(|_| Undelivered::Lost)
    }

    fn hang_up(&self, address: &str) {
        let slot = self.by_address.lock().remove(address);
        if let Some(Ok(link)) = slot.as_ref().and_then(|it| it.get()) {
            link.closed.cancel();
        }
    }
}

#[cfg(test)]
mod tests {
    use rustls::{ClientConfig, RootCertStore};
    use tokio::net::TcpListener;

    use super::*;

    async fn call(address: &str) -> Result<Vec<u8>, Undelivered> {
        let config = ClientConfig::builder_with_provider(crate::cryptography())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(RootCertStore::empty())
            .with_no_client_auth();
        let links = Links::new(Arc::new(config).into());
        links.call(address, vec![0]).await
    }

    #[tokio::test]
    async fn a_port_that_is_closed_refuses_and_so_does_a_proxy_in_front_of_one() {
        let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = proxy.local_addr().unwrap().to_string();
        let close = async { drop(proxy.accept().await) };
        let (answer, ()) = tokio::join!(call(&address), close);
        assert_eq!(answer, Err(Undelivered::Refused));
        drop(proxy);
        assert_eq!(call(&address).await, Err(Undelivered::Refused));
    }
}
