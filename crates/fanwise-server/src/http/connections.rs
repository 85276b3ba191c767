//! Accepts HTTP connections, with or without TLS, and hands each request that passes the gate to its API.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use fanwise_access::{Credentials, Field, Identity, Peer, Reason, Refusal, RequestRecord};
use fanwise_admin::with_body;
use fanwise_engine::account::{Account, Holder};
use fanwise_postgres::{PeerListener, is_peer};
use http::uri::Scheme;
use http::{HeaderValue, Request, Response, header};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream, lookup_host};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tracing::{debug, warn};

use super::apis::Api;
use super::body::{Bodies, is_small, overloaded};
use super::eviction::{Evictable, EvictionQueue, GRACE};
use super::exchange::Exchange;
use super::gate::{Gate, is_report};
use super::quota::{ConnectionPermit, KeyLimits};
use super::tls;
use super::write_timeout::WriteTimeout;
use crate::options::limits::LimitOptions;

const HEAD_BYTES_MAX: usize = 64 << 10;

/// How many connections the system holds until they are accepted.
const BACKLOG: u32 = 4096;

/// Also how long a connection may idle: longer than the SDKs' own pools keep one.
const HEAD_TIME_MAX: Duration = Duration::from_secs(310);
const HANDSHAKE_TIME_MAX: Duration = Duration::from_secs(10);

/// Connections past the limit that are kept just long enough to be told so. Any more are closed at once.
const SURPLUS_MAX: usize = 64;
const SURPLUS_TIME_MAX: Duration = Duration::from_secs(2);

/// How long a stop waits for requests that are under way.
const STOP_TIME_MAX: Duration = Duration::from_secs(5);

/// How long a server that has a successor still serves its open connections, so that a request meets no closing one.
const LINGER_TIME_MAX: Duration = Duration::from_millis(1500);

pub async fn resolve(address: &str) -> Result<SocketAddr> {
    let found = lookup_host(address)
        .await
        .with_context(|| format!("--listen {address} is no HOST:PORT"))?;
    found
        .min_by_key(SocketAddr::is_ipv6)
        .with_context(|| format!("--listen {address} names no address"))
}

pub fn listen(address: SocketAddr) -> Result<TcpListener> {
    let bind = || {
        let socket = if address.is_ipv4() {
            TcpSocket::new_v4()
        } else {
            TcpSocket::new_v6()
        }?;
        socket.set_reuseaddr(true)?;
        socket.set_nodelay(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    bind().with_context(|| format!("cannot listen on {address}"))
}

/// Closes a listener, and gives the connections that waited in its backlog.
///
/// Closing would reset them. Their requests have been sent, so a balancer could not try another node.
fn close_listener(listener: TcpListener) -> Vec<(TcpStream, SocketAddr)> {
    // The runtime may not have seen the latest yet, so this asks the system.
    let waiting = listener.into_std().map(|listener| {
        let accepted = (0..BACKLOG).map_while(|_| listener.accept().ok());
        Vec::from_iter(accepted)
    });
    let adopt = |(stream, address): (std::net::TcpStream, _)| {
        stream.set_nonblocking(true).ok()?;
        Some((TcpStream::from_std(stream).ok()?, address))
    };
    waiting.into_iter().flatten().filter_map(adopt).collect()
}

fn close_after(response: &mut Response<Bytes>) {
    let close = HeaderValue::from_static("close");
    response.headers_mut().insert(header::CONNECTION, close);
}

/// Serves every API, and the other nodes of a cluster, on one port.
pub struct HttpServer {
    gate: Gate,
    has_tls: bool,
    peers: Option<PeerListener>,
    http: http1::Builder,
    bodies: Bodies,
    transfer_time: Duration,
    account: Arc<Account>,
    key_limits: KeyLimits,
    /// On a server with keys, the connections on which none has been shown yet.
    unauthenticated: EvictionQueue,
    surplus: Arc<Semaphore>,
    is_lingering: AtomicBool,
}

struct Client {
    peer: Peer,
    /// A connection past the limit has none.
    permit: Option<ConnectionPermit>,
    /// Whether a request on this connection has proved a key, or the server has none.
    is_authenticated: AtomicBool,
    evictable: Option<Evictable>,
}

impl Client {
    fn set_authenticated(&self) {
        if !self.is_authenticated.swap(true, Relaxed) {
            self.evictable.iter().for_each(Evictable::remove);
        }
    }
}

impl HttpServer {
    pub fn new(gate: Gate, peers: Option<PeerListener>, limits: &LimitOptions) -> Self {
        let account = gate.state.services().engine.account().clone();
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIME_MAX)
            .max_buf_size(HEAD_BYTES_MAX);
        Self {
            has_tls: gate.setup.options.access.tls_cert.is_some(),
            gate,
            peers,
            http,
            bodies: Bodies::new(account.clone(), limits.transfer_time()),
            transfer_time: limits.transfer_time(),
            key_limits: KeyLimits::new(account.clone()),
            account,
            unauthenticated: EvictionQueue::default(),
            surplus: Arc::new(Semaphore::new(SURPLUS_MAX)),
            is_lingering: AtomicBool::new(false),
        }
    }

    /// Serves until `stop` resolves, then lets the requests that are under way finish.
    ///
    /// An inherited listener stays open for the next process, so that a restart need fail no request.
    pub async fn serve(
        self,
        listener: TcpListener,
        is_inherited: bool,
        stop: impl Future<Output = ()>,
    ) {
        let (server, connections) = (Arc::new(self), GracefulShutdown::new());
        tokio::select! {
            () = server.accept(&listener, &connections) => {}
            () = stop => {}
        }
        let has_successor = server.peers.is_some() || is_inherited;
        server.is_lingering.store(has_successor, Relaxed);
        if is_inherited {
            drop(listener);
        } else {
            for (stream, address) in close_listener(listener) {
                server.admit(stream, address, &connections);
            }
        }
        if has_successor {
            let all_closed = async {
                while connections.count() > 0 {
                    sleep(Duration::from_millis(20)).await;
                }
            };
            let _ = timeout(LINGER_TIME_MAX, all_closed).await;
        }
        if timeout(STOP_TIME_MAX, connections.shutdown())
            .await
            .is_err()
        {
            warn!("closing connections whose requests have not finished");
        }
    }

    async fn accept(self: &Arc<Self>, listener: &TcpListener, connections: &GracefulShutdown) {
        loop {
            match listener.accept().await {
                Ok((stream, address)) => {
                    if self.account.connections.level().free() == 0 {
                        self.evict_unauthenticated().await;
                    }
                    self.admit(stream, address, connections);
                }
                Err(error) => {
                    warn!("cannot accept a connection: {error}");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    fn admit(
        self: &Arc<Self>,
        stream: TcpStream,
        address: SocketAddr,
        connections: &GracefulShutdown,
    ) {
        let budget = &self.account.connections;
        let (permit, has_keys) = (ConnectionPermit::take(budget), self.gate.setup.has_keys);
        let client = Arc::new(Client {
            peer: Peer(address.ip()),
            is_authenticated: AtomicBool::new(!has_keys),
            evictable: (has_keys && permit.is_some()).then(|| self.unauthenticated.push()),
            permit,
        });
        let extra = client
            .permit
            .is_none()
            .then(|| self.surplus.clone().try_acquire_owned());
        let Ok(extra) = extra.transpose() else {
            budget.refuse(&Holder::Unnamed);
            return;
        };
        let (server, watcher) = (self.clone(), connections.watcher());
        tokio::spawn(async move {
            let life = if client.permit.is_none() {
                SURPLUS_TIME_MAX
            } else {
                Duration::MAX
            };
            let serving = Box::pin(timeout(life, server.open(stream, client.clone(), watcher)));
            let outcome = match &client.evictable {
                Some(evictable) => evictable.unless_evicted(serving).await,
                None => Some(serving.await),
            };
            if let Some(Ok(Err(error))) = outcome {
                debug!("connection from {address}: {error}");
            }
            drop(extra);
        });
    }

    /// A flood of new connections gets no grace, or it could hold every permit by renewing them.
    async fn evict_unauthenticated(&self) {
        let is_flood = self.unauthenticated.count() as u64 > self.account.connections.limit() / 2;
        let grace = if is_flood { Duration::ZERO } else { GRACE };
        self.unauthenticated.evict_oldest(grace, None).await;
    }

    async fn open(
        self: Arc<Self>,
        stream: TcpStream,
        client: Arc<Client>,
        watcher: Watcher,
    ) -> io::Result<()> {
        if let Some(peers) = &self.peers
            && timeout(HANDSHAKE_TIME_MAX, is_peer(&stream)).await == Ok(true)
        {
            return Box::pin(peers.admit(stream)).await;
        }
        let acceptor =
            (self.gate.setup.loaded.load().certificate.as_ref()).map(|it| it.acceptor.clone());
        let Some(acceptor) = acceptor else {
            return self
                .serve_http(
                    WriteTimeout::new(stream, self.transfer_time),
                    client,
                    watcher,
                )
                .await;
        };
        // Boxed, so that a connection without TLS does not carry room for it.
        Box::pin(async {
            let stream = timeout(
                HANDSHAKE_TIME_MAX,
                tls::accept(&acceptor, stream, self.transfer_time),
            )
            .await??;
            self.serve_http(stream, client, watcher).await
        })
        .await
    }

    async fn serve_http(
        self: &Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        client: Arc<Client>,
        watcher: Watcher,
    ) -> io::Result<()> {
        let server = self.clone();
        let service = service_fn(move |request| {
            let (server, client) = (server.clone(), client.clone());
            async move {
                let mut response = server.answer(request, &client).await;
                if client.permit.is_none() || server.is_lingering.load(Relaxed) {
                    close_after(&mut response);
                }
                Ok::<_, Infallible>(with_body(server.bodies.count(response)))
            }
        });
        // When the client goes, hyper drops the request's future, so its long poll takes nothing.
        let connection = self.http.serve_connection(TokioIo::new(stream), service);
        watcher.watch(connection).await.map_err(io::Error::other)
    }

    async fn answer(&self, request: Request<Incoming>, client: &Client) -> Response<Bytes> {
        let api = Api::of(request.uri().path());
        let mut exchange = Exchange::begin(&self.gate.setup, api.service, client.peer.0);
        let response = self.handle(api, request, client, &exchange.record).await;
        exchange.end(response.status()).await;
        response
    }

    async fn handle(
        &self,
        api: &Api,
        request: Request<Incoming>,
        client: &Client,
        record: &RequestRecord,
    ) -> Response<Bytes> {
        let (head, mut body) = request.into_parts();
        let mut request = Request::from_parts(head, ());
        let read = async {
            // Consumers that have their connections go on, so a probe must not have the server restarted.
            if client.permit.is_none() && !is_report(&request) && request.uri().path() != "/health"
            {
                return Err(overloaded(
                    self.account.connections.refuse(&Holder::Unnamed),
                ));
            }
            let holder = client
                .permit
                .as_ref()
                .map_or(Holder::Unnamed, ConnectionPermit::holder);
            let credentials = self.gate.check(api, &request, is_small(&body))?;
            if credentials.as_ref().is_some_and(Credentials::are_proven) {
                client.set_authenticated();
            }
            let is_authenticated = client.is_authenticated.load(Relaxed);
            Ok((
                credentials,
                self.bodies
                    .read(&mut body, is_authenticated, &holder)
                    .await?,
            ))
        };
        match read.await {
            Ok((credentials, (body, _share))) => {
                let identity = match credentials.map(|it| it.confirm(&body)).transpose() {
                    Ok(identity) => identity,
                    Err(refusal) => return self.refuse(api, &request, &refusal, record),
                };
                if let Some(Identity::Key(key)) = &identity {
                    record.set(Field::Key, &key.id);
                    client.set_authenticated();
                    let has_neighbours = self.gate.setup.loaded.load().keys.len() > 1;
                    if let Some(permit) = &client.permit
                        && let Err(refused) = self.key_limits.admit(&key.id, permit, has_neighbours)
                    {
                        let mut response = self.refuse(api, &request, &overloaded(refused), record);
                        if permit.is_unclaimed() {
                            close_after(&mut response);
                        }
                        return response;
                    }
                }
                if self.gate.setup.has_keys {
                    request.extensions_mut().insert(client.peer);
                }
                if self.has_tls {
                    request.extensions_mut().insert(Scheme::HTTPS);
                }
                if let Some(identity) = identity {
                    request.extensions_mut().insert(identity);
                }
                (api.handle)(&self.gate.state, request.map(|()| body), record).await
            }
            Err(refusal) => {
                if refusal.reason != Reason::TooSlow {
                    self.bodies.discard(body);
                }
                let mut response = self.refuse(api, &request, &refusal, record);
                close_after(&mut response);
                response
            }
        }
    }

    /// The answer to a request that is turned away, in the protocol that it came in.
    fn refuse(
        &self,
        api: &Api,
        request: &Request<()>,
        refusal: &Refusal,
        record: &RequestRecord,
    ) -> Response<Bytes> {
        debug!("refused: {refusal}");
        record.set_refusal(refusal.reason);
        (api.record_head)(request, record);
        if record.keeps_names()
            && let Some(id) = self.gate.claimed_key(request)
        {
            record.set(Field::Key, &id);
        }
        let mut response = (api.refuse)(request, refusal);
        if refusal.reason == Reason::Overloaded {
            let wait = HeaderValue::from_static("1");
            response.headers_mut().insert(header::RETRY_AFTER, wait);
        }
        response
    }
}
