//! The RSA key that signs SNS documents, and the certificate by which subscribers check them.
//!
//! The key is made at first use and kept with the data, so the certificate at one URL never changes.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Bytes;
use fanwise_model::{Change, Note};
use http::Response;
use ring::rand::SystemRandom;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use rsa::pkcs8::{DecodePrivateKey, EncodePrivateKey};
use rsa::rand_core::OsRng;
use rsa::{Pkcs1v15Sign, RsaPrivateKey};
use serde::{Deserialize, Serialize};
use sha1::Sha1;
use sha2::{Digest, Sha256};
use tokio::task::spawn_blocking;

use super::blocking::Blocking;
use crate::{Aws, Error, Result};

const NOTE_KEY: &str = "aws/signing-key";
const KEY_BITS: usize = 2048;

/// The signed text names no subscription, so one signature serves all of a message's subscribers and retries.
const SIGNATURES_KEPT: usize = 16_384;

type Fallible<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Clone, Copy)]
pub enum SignatureVersion {
    Sha1,
    Sha256,
}

impl SignatureVersion {
    pub fn number(self) -> &'static str {
        match self {
            Self::Sha1 => "1",
            Self::Sha256 => "2",
        }
    }
}

/// One key in the forms of two libraries: ring is several times as fast, but does not sign with SHA-1.
struct Key {
    for_sha1: RsaPrivateKey,
    for_sha256: RsaKeyPair,
}

impl Key {
    fn sign(&self, version: SignatureVersion, text: &str, digest: &[u8]) -> Fallible<Vec<u8>> {
        Ok(match version {
            // The random numbers blind the computation; the signature does not depend on them.
            SignatureVersion::Sha1 => {
                (self.for_sha1).sign_with_rng(&mut OsRng, Pkcs1v15Sign::new::<Sha1>(), digest)?
            }
            SignatureVersion::Sha256 => {
                let (key, random) = (&self.for_sha256, SystemRandom::new());
                let mut signature = vec![0; key.public().modulus_len()];
                key.sign(&RSA_PKCS1_SHA256, &random, text.as_bytes(), &mut signature)
                    .map_err(|error| error.to_string())?;
                signature
            }
        })
    }
}

pub struct Signer {
    key: Arc<Key>,
    certificate: Bytes,
    /// By digest.
    signatures: Blocking<String>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    /// PKCS #8 in base64.
    key: String,
    certificate: String,
}

fn generate() -> Fallible<String> {
    let key = RsaPrivateKey::new(&mut OsRng, KEY_BITS)?.to_pkcs8_der()?;
    let mut parameters = rcgen::CertificateParams::default();
    parameters
        .distinguished_name
        .push(rcgen::DnType::CommonName, "fanwise SNS signing");
    let certificate = parameters
        .self_signed(&rcgen::KeyPair::try_from(key.as_bytes())?)?
        .pem();
    Ok(serde_json::to_string(&Stored {
        key: BASE64_STANDARD.encode(key.as_bytes()),
        certificate,
    })?)
}

fn open(note: &str) -> Fallible<Signer> {
    let stored: Stored = serde_json::from_str(note)?;
    let pkcs8 = BASE64_STANDARD.decode(stored.key)?;
    let key = Key {
        for_sha1: RsaPrivateKey::from_pkcs8_der(&pkcs8)?,
        for_sha256: RsaKeyPair::from_pkcs8(&pkcs8).map_err(|error| error.to_string())?,
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    Ok(Signer {
        key: Arc::new(key),
        certificate: stored.certificate.into(),
        signatures: Blocking::new(cores, SIGNATURES_KEPT),
    })
}

impl Aws {
    pub(crate) fn certificate_path(&self) -> &str {
        self.pusher.certificate_path.get_or_init(|| {
            format!(
                "/SimpleNotificationService-{}.pem",
                hex::encode(self.engine.identity().tag("sns certificate", &[]))
            )
        })
    }

    pub(crate) async fn serve_certificate(&self) -> Result<Response<Bytes>> {
        let certificate = self.signer().await?.certificate.clone();
        Response::builder()
            .header("content-type", "application/x-pem-file")
            .body(certificate)
            .map_err(Error::internal)
    }

    /// Gives the signature in base64.
    pub(crate) async fn sign(&self, version: SignatureVersion, text: String) -> Result<String> {
        let signer = self.signer().await?;
        let digest = match version {
            SignatureVersion::Sha1 => Sha1::digest(&text).to_vec(),
            SignatureVersion::Sha256 => Sha256::digest(&text).to_vec(),
        };
        let (key, signed) = (signer.key.clone(), digest.clone());
        let work = move || {
            key.sign(version, &text, &signed)
                .map(|signature| BASE64_STANDARD.encode(signature))
                .map_err(|error| error.to_string())
        };
        let signature = signer.signatures.run(digest, work).await;
        signature.map_err(Error::internal)
    }

    async fn signer(&self) -> Result<&Signer> {
        self.pusher
            .signer
            .get_or_try_init(async || open(&self.signing_note().await?).map_err(Error::internal))
            .await
    }

    async fn signing_note(&self) -> Result<String> {
        if let Some(note) = self
            .engine
            .catalog(|catalog| catalog.note(NOTE_KEY).cloned())
            .await?
        {
            return Ok(note.value);
        }
        let value = spawn_blocking(generate)
            .await
            .map_err(Error::internal)?
            .map_err(Error::internal)?;
        self.engine
            .edit(|edit| {
                let note = edit.catalog().note(NOTE_KEY).cloned().unwrap_or(Note {
                    key: NOTE_KEY.into(),
                    value,
                    expires: None,
                });
                edit.push(Change::PutNote(note.clone()));
                Ok(note.value)
            })
            .await
    }
}
