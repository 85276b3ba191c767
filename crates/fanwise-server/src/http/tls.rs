//! The server's certificate, and the handshake.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};
use tokio_rustls::server::TlsStream;
use x509_cert::der::Decode;

use super::write_timeout::WriteTimeout;
use crate::options::access::AccessOptions;

/// The first byte of every TLS connection.
const HANDSHAKE_RECORD: u8 = 22;
const NOT_TLS: &[u8] = b"HTTP/1.1 400 Bad Request\r\ncontent-type: text/plain\r\ncontent-length: 33\r\nconnection: close\r\n\r\nthis port has TLS: use https://.\n";

/// A certificate and its key, ready to be served.
#[derive(Clone)]
pub struct Certificate {
    pub acceptor: TlsAcceptor,
    /// That of the server's own certificate. Unknown if that breaks a rule of X.509 which clients may overlook.
    pub expiry: Option<Timestamp>,
    chain: Vec<CertificateDer<'static>>,
}

impl Certificate {
    pub fn read(options: &AccessOptions) -> Result<Option<Self>> {
        let files = options.tls_files()?;
        (files.map(|(certificate, key)| Self::from_files(certificate, key))).transpose()
    }

    pub fn has_chain_of(&self, other: &Self) -> bool {
        self.chain == other.chain
    }

    pub fn from_files(certificate: &Path, key: &Path) -> Result<Self> {
        let chain = CertificateDer::pem_slice_iter(read(certificate)?.as_bytes())
            .collect::<Result<Vec<_>, _>>()
            .unwrap_or_default();
        ensure!(
            !chain.is_empty(),
            "{} holds no certificate in PEM",
            certificate.display()
        );
        // The parser's own error may quote the file.
        let private = PrivateKeyDer::from_pem_slice(read(key)?.as_bytes())
            .ok()
            .with_context(|| {
                format!("{} holds no unencrypted private key in PEM", key.display())
            })?;
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, but keeps the build small"
        )]
        let provider = Arc::new(crypto::ring::default_provider());
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain.clone(), private)
            .with_context(|| {
                format!(
                    "cannot use {} with {}",
                    certificate.display(),
                    key.display()
                )
            })?;
        config.alpn_protocols = vec![b"http/1.1".into(), b"http/1.0".into()];
        Ok(Self {
            acceptor: Arc::new(config).into(),
            expiry: expiry(&chain[0]),
            chain,
        })
    }
}

fn expiry(certificate: &CertificateDer) -> Option<Timestamp> {
    let parsed = x509_cert::Certificate::from_der(certificate).ok()?;
    let not_after = parsed.tbs_certificate.validity.not_after.to_system_time();
    Some(not_after.try_into().unwrap_or(Timestamp::MAX))
}

fn read(path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path)
        .with_context(|| format!("cannot read {} as PEM", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

/// Tells a client that speaks plain HTTP what is wrong.
pub async fn accept(
    acceptor: &TlsAcceptor,
    mut stream: TcpStream,
    write_timeout: Duration,
) -> io::Result<TlsStream<WriteTimeout<TcpStream>>> {
    let mut first = [HANDSHAKE_RECORD];
    stream.peek(&mut first).await?;
    if first == [HANDSHAKE_RECORD] {
        return acceptor
            .accept(WriteTimeout::new(stream, write_timeout))
            .await;
    }
    stream.write_all(NOT_TLS).await?;
    stream.shutdown().await?;
    // Closing with the request unread would reset the connection, and lose the answer.
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
    Err(io::Error::other("plain HTTP on a port with TLS"))
}
