//! Calls between nodes, on the port that also serves clients.
//!
//! After a greeting, both ends show the cluster's one certificate over TLS. Many calls then share the
//! connection as frames: `length:u32 id:u64 bytes`. An empty frame withdraws the call with its id.

mod links;
mod listener;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, BufWriter};
use tokio::net::TcpStream;
use tokio::sync::mpsc::Receiver;
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector};

pub use self::links::Links;
pub use self::listener::{PeerListener, is_peer};
use crate::setup::ClusterKeys;
use crate::{Result, cryptography, failure};

pub const PEER_NAME: &str = "peer.fanwise.invalid";

/// Neither HTTP nor TLS starts with a zero.
const GREETING: &[u8] = b"\0fanwise peer 2\n";

const HANDSHAKE_TIME: Duration = Duration::from_secs(3);

/// Peers ping each other every second.
const SILENCE_MAX: Duration = Duration::from_secs(30);

const BUFFER_BYTES: usize = 64 << 10;

/// Beyond this many unwritten frames, a call or an answer waits with the request that it belongs to.
const QUEUED_FRAMES_MAX: usize = 4096;

pub struct Tls {
    pub connector: TlsConnector,
    pub acceptor: TlsAcceptor,
}

impl Tls {
    pub fn new(keys: &ClusterKeys) -> Result<Self> {
        let build = || -> Result<Self, Box<dyn std::error::Error>> {
            let provider = cryptography();
            let certificate = CertificateDer::from(keys.certificate.clone());
            let key = || PrivatePkcs8KeyDer::from(keys.private_key.clone()).into();
            let mut roots = RootCertStore::empty();
            roots.add(certificate.clone())?;
            let verifier =
                WebPkiClientVerifier::builder_with_provider(roots.clone().into(), provider.clone());
            let server = ServerConfig::builder_with_provider(provider.clone())
                .with_protocol_versions(&[&rustls::version::TLS13])?
                .with_client_cert_verifier(verifier.build()?)
                .with_single_cert(vec![certificate.clone()], key())?;
            let client = ClientConfig::builder_with_provider(provider)
                .with_protocol_versions(&[&rustls::version::TLS13])?
                .with_root_certificates(roots)
                .with_client_auth_cert(vec![certificate], key())?;
            Ok(Self {
                connector: Arc::new(client).into(),
                acceptor: Arc::new(server).into(),
            })
        };
        build().map_err(|error| failure(format!("the cluster's certificate is unusable: {error}")))
    }
}

/// Goes under TLS, which by itself makes a system call for every 4 KiB that it reads.
fn buffered(stream: TcpStream) -> BufReader<TcpStream> {
    BufReader::with_capacity(BUFFER_BYTES, stream)
}

type Frame = (u64, Vec<u8>);

async fn read_frame(reader: &mut (impl AsyncRead + Unpin)) -> io::Result<Frame> {
    let frame = async {
        let (length, id) = (reader.read_u32().await?, reader.read_u64().await?);
        let mut bytes = vec![0; length as usize];
        reader.read_exact(&mut bytes).await?;
        Ok((id, bytes))
    };
    timeout(SILENCE_MAX, frame).await?
}

async fn write_frames(
    writer: impl AsyncWrite + Unpin,
    mut frames: Receiver<Frame>,
) -> io::Result<()> {
    let mut writer = BufWriter::with_capacity(BUFFER_BYTES, writer);
    while let Some(first) = frames.recv().await {
        // Lets the tasks that are ready add their frames, so that they share a packet.
        tokio::task::yield_now().await;
        let mut next = Some(first);
        while let Some((id, bytes)) = next {
            writer
                .write_u32(bytes.len().try_into().map_err(io::Error::other)?)
                .await?;
            writer.write_u64(id).await?;
            writer.write_all(&bytes).await?;
            next = frames.try_recv().ok();
        }
        writer.flush().await?;
    }
    Ok(())
}
