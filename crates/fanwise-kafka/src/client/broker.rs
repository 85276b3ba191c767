//! Requests to one broker. Only [`Broker::ask`] makes a connection, and only to a host that the job may reach.

use std::collections::HashMap;
use std::io::{Error, ErrorKind, Result};
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use fanwise_outputs::Access;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{self, ApiKey, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

use super::compression::BATCH_BYTES_MAX;
use super::scram::Scram;
use crate::Failure;
use crate::address::{Address, Host, Login, Mechanism};

/// How long a broker may stay silent.
const TIMEOUT: Duration = Duration::from_secs(10);
/// A broker holds back fetches that exceed the user's quota.
const FETCH_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) trait Request: Encodable + HeaderVersion {
    const KEY: ApiKey;
    /// Those that we speak. Kafka 1.0 and Event Hubs have the lowest of each that is needed.
    const VERSIONS: RangeInclusive<i16>;
    type Response: Decodable + HeaderVersion;
}

macro_rules! requests {
    ($($key:ident: $request:ident -> $response:ident, $versions:expr;)*) => {$(
        impl Request for messages::$request {
            const KEY: ApiKey = ApiKey::$key;
            const VERSIONS: RangeInclusive<i16> = $versions;
            type Response = messages::$response;
        }
    )*};
}

requests! {
    ApiVersions: ApiVersionsRequest -> ApiVersionsResponse, 0..=0;
    SaslHandshake: SaslHandshakeRequest -> SaslHandshakeResponse, 1..=1;
    SaslAuthenticate: SaslAuthenticateRequest -> SaslAuthenticateResponse, 0..=1;
    Metadata: MetadataRequest -> MetadataResponse, 4..=12;
    ListOffsets: ListOffsetsRequest -> ListOffsetsResponse, 2..=5;
    OffsetForLeaderEpoch: OffsetForLeaderEpochRequest -> OffsetForLeaderEpochResponse, 2..=3;
    Fetch: FetchRequest -> FetchResponse, 4..=11;
}

/// What all connections to a cluster share.
pub(super) struct Connector {
    pub address: Address,
    pub access: Arc<Access>,
    tls: Option<TlsConnector>,
}

impl Connector {
    pub fn new(address: Address, access: Arc<Access>) -> std::result::Result<Self, String> {
        let config = address.url.tls.then(|| address.url.tls_config());
        Ok(Self {
            tls: config.transpose()?.map(|it| Arc::new(it).into()),
            address,
            access,
        })
    }
}

/// A broker, with a connection to it once it has been asked.
pub(super) struct Broker {
    pub host: Host,
    connector: Rc<Connector>,
    connection: Option<Connection>,
}

impl Broker {
    pub fn new(connector: &Rc<Connector>, host: &Host) -> Self {
        Self {
            host: host.clone(),
            connector: connector.clone(),
            connection: None,
        }
    }

    pub async fn ask<R: Request>(
        &mut self,
        request: &R,
    ) -> std::result::Result<R::Response, Failure> {
        (self.host.check(&self.connector.access)).map_err(Failure::Unavailable)?;
        let outcome = self.exchange(request).await;
        outcome.map_err(|error| Failure::Unavailable(format!("the broker {}: {error}", self.host)))
    }

    async fn exchange<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        if let Some(connection) = &mut self.connection {
            match connection.ask(request).await {
                // A broker closes a connection that is idle, or whose login has expired. No request changes anything.
                Err(error) if error.kind() != ErrorKind::TimedOut => {}
                outcome => return outcome,
            }
        }
        self.connection = None;
        let connection = Connection::open(&self.connector, &self.host).await?;
        self.connection.insert(connection).ask(request).await
    }

    /// The version in which it is asked such a request. `None` if it has none of ours, or has yet to be asked anything.
    pub fn version<R: Request>(&self) -> Option<i16> {
        self.connection.as_ref()?.version::<R>()
    }
}

struct Connection {
    stream: Either<TcpStream, Box<TlsStream<TcpStream>>>,
    /// The broker's, by request.
    versions: HashMap<i16, RangeInclusive<i16>>,
    /// The number of the last request, which its answer repeats.
    correlation: i32,
    /// What to suspect if the broker hangs up.
    hint: &'static str,
}

async fn within<T>(time: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(time, work).await.map_err(|_| {
        let message = format!("it has not answered for {} s", time.as_secs());
        Error::new(ErrorKind::TimedOut, message)
    })?
}

impl Connection {
    async fn open(connector: &Connector, host: &Host) -> Result<Self> {
        let socket = within(TIMEOUT, TcpStream::connect((&*host.name, host.port))).await?;
        socket.set_nodelay(true)?;
        let stream = match &connector.tls {
            None => Either::Left(socket),
            Some(tls) => {
                let name = ServerName::try_from(host.name.clone()).map_err(Error::other)?;
                let stream = within(TIMEOUT, tls.connect(name, socket)).await;
                let stream =
                    stream.map_err(|error| Error::other(format!("TLS failed: {error}")))?;
                Either::Right(Box::new(stream))
            }
        };
        let mut connection = Self {
            stream,
            versions: HashMap::from([(ApiKey::ApiVersions as i16, 0..=0)]),
            correlation: 0,
            hint: match connector.tls {
                None => "; if it needs TLS, add sslmode=verify-full to the URL",
                Some(_) => "",
            },
        };
        let known = connection
            .ask(&messages::ApiVersionsRequest::default())
            .await?;
        let each = known.api_keys.iter();
        connection.versions = each
            .map(|it| (it.api_key, it.min_version..=it.max_version))
            .collect();
        match &connector.address.login {
            Some(login) => connection.log_in(login).await?,
            None => connection.hint = "; if it needs a login, give the URL a user and a password",
        }
        Ok(connection)
    }

    async fn log_in(&mut self, login: &Login) -> Result<()> {
        let name = login.mechanism.name();
        self.hint = "";
        let request = messages::SaslHandshakeRequest::default().with_mechanism(name.into());
        let answer = self.ask(&request).await?;
        if answer.error_code != 0 {
            let offered = Vec::from_iter(answer.mechanisms.iter().map(|it| it.as_str()));
            return Err(Error::other(match offered.is_empty() {
                true => "it takes no login".into(),
                false => format!("it takes no {name} login, only {}", offered.join(", ")),
            }));
        }
        if login.mechanism == Mechanism::Plain {
            let message = format!("\0{}\0{}", login.user, login.password);
            return self.authenticate(login, message).await.map(drop);
        }
        let mut random = [0; 24];
        getrandom::fill(&mut random).map_err(|error| Error::other(error.to_string()))?;
        let nonce = &hex::encode(random);
        let scram = Scram { login, nonce };
        let challenge = self.authenticate(login, scram.first_message()).await?;
        let answer = scram.answer(&challenge);
        let (proof, verifier) =
            answer.ok_or_else(|| Error::other("its SCRAM challenge is invalid"))?;
        match self.authenticate(login, proof).await?.split(',').next() == Some(&verifier) {
            true => Ok(()),
            false => Err(Error::other("it does not confirm the password")),
        }
    }

    async fn authenticate(&mut self, login: &Login, message: String) -> Result<String> {
        let request = messages::SaslAuthenticateRequest::default().with_auth_bytes(message.into());
        self.hint = ", as some do to refuse a login";
        let answer = self.ask(&request).await?;
        let Some(error) = ResponseError::try_from_code(answer.error_code) else {
            return Ok(String::from_utf8_lossy(&answer.auth_bytes).into());
        };
        let cause = answer
            .error_message
            .map_or(error.to_string(), |it| it.replace(&login.password, "…"));
        Err(Error::other(format!("it refuses the login: {cause}")))
    }

    fn version<R: Request>(&self) -> Option<i16> {
        let theirs = self.versions.get(&(R::KEY as i16))?;
        R::VERSIONS.rev().find(|it| theirs.contains(it))
    }

    async fn ask<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        let version = self.version::<R>().ok_or_else(|| {
            let key = R::KEY;
            Error::other(format!(
                "it has no version of the request {key:?} that fanwise speaks"
            ))
        })?;
        self.correlation = self.correlation.wrapping_add(1);
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY as i16)
            .with_request_api_version(version)
            .with_correlation_id(self.correlation)
            .with_client_id(Some("fanwise".into()));
        let mut frame = vec![0; 4];
        (header.encode(&mut frame, R::header_version(version)))
            .and_then(|()| request.encode(&mut frame, version))
            .map_err(Error::other)?;
        let size = frame.len() as u32 - 4;
        frame[..4].copy_from_slice(&size.to_be_bytes());

        let time = if R::KEY == ApiKey::Fetch {
            FETCH_TIMEOUT
        } else {
            TIMEOUT
        };
        let mut answer = self
            .exchange(&frame, time)
            .await
            .map_err(|error| match error.kind() {
                ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
                    Error::other(format!("it has closed the connection{}", self.hint))
                }
                _ => error,
            })?;
        let header = ResponseHeader::decode(&mut answer, R::Response::header_version(version));
        let header = header
            .ok()
            .filter(|it| it.correlation_id == self.correlation);
        let response = header.and_then(|_| R::Response::decode(&mut answer, version).ok());
        let response = response.ok_or_else(|| self.not_understood())?;
        if R::KEY != ApiKey::ApiVersions {
            self.hint = "";
        }
        Ok(response)
    }

    async fn exchange(&mut self, frame: &[u8], time: Duration) -> Result<Bytes> {
        let ask = async {
            self.stream.write_all(frame).await?;
            self.stream.flush().await?;
            self.stream.read_u32().await
        };
        let size = within(time, ask).await? as usize;
        if size > BATCH_BYTES_MAX {
            return Err(self.not_understood());
        }
        let mut answer = Vec::with_capacity(size).limit(size);
        while answer.has_remaining_mut() {
            if within(time, self.stream.read_buf(&mut answer)).await? == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(answer.into_inner().into())
    }

    fn not_understood(&self) -> Error {
        Error::other(format!(
            "its answer is not Kafka's, or is over 128 MiB{}",
            self.hint
        ))
    }
}
