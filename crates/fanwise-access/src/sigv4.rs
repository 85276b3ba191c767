//! AWS Signature Version 4, in the Authorization header or in the query of a presigned URL.

use std::borrow::Cow;
use std::sync::Arc;

use http::{HeaderValue, Request};
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp, civil};
use parking_lot::RwLock;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ring::hmac;

use crate::credentials::{Evidence, sha256};
use crate::{Credentials, Key, Keys, Reason, Refusal, header};

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const SKEW_MAX: SignedDuration = SignedDuration::from_mins(15);
const PRESIGNED_SECONDS_MAX: u32 = 7 * 24 * 3600;
const SCOPES_KEPT: usize = 16;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');
const RESERVED_IN_PATH: &AsciiSet = &RESERVED.remove(b'/');

/// The keys derived for a secret's latest scopes. Deriving one costs more than the rest of a check.
#[derive(Default)]
pub(crate) struct SigningKeys(RwLock<Vec<(String, hmac::Key)>>);

impl SigningKeys {
    fn verify(&self, secret: &str, scope: &str, text: &[u8], signature: &[u8]) -> bool {
        if let Some((_, key)) = self.0.read().iter().find(|(kept, _)| kept == scope) {
            return hmac::verify(key, text, signature).is_ok();
        }
        let key = derive(secret, scope);
        let is_right = hmac::verify(&key, text, signature).is_ok();
        if is_right {
            let mut kept = self.0.write();
            kept.truncate(SCOPES_KEPT - 1);
            kept.insert(0, (scope.into(), key));
        }
        is_right
    }
}

fn derive(secret: &str, scope: &str) -> hmac::Key {
    let new = |bytes: &[u8]| hmac::Key::new(hmac::HMAC_SHA256, bytes);
    let first = new(["AWS4", secret].concat().as_bytes());
    scope.split('/').fold(first, |key, part| {
        new(hmac::sign(&key, part.as_bytes()).as_ref())
    })
}

type Query<'a> = Vec<(Cow<'a, str>, Cow<'a, str>)>;

/// What a request says of its own signature.
struct Claim<'a> {
    credential: &'a str,
    signed_headers: &'a str,
    signature: &'a str,
    time: &'a str,
    /// How long a presigned URL lasts.
    life: Option<SignedDuration>,
}

fn malformed(what: &str) -> Refusal {
    Reason::MalformedCredentials.because(format!("The request's signature is incomplete: {what}."))
}

impl<'a> Claim<'a> {
    fn in_header(authorization: &'a str, time: Option<&'a str>) -> Result<Self, Refusal> {
        let fields = authorization
            .strip_prefix(ALGORITHM)
            .ok_or_else(|| malformed("the algorithm must be AWS4-HMAC-SHA256"))?;
        let field = |name: &str| {
            let found = fields
                .split(',')
                .find_map(|it| it.trim().strip_prefix(name)?.strip_prefix('='));
            found.ok_or_else(|| malformed(&format!("the Authorization header has no {name}")))
        };
        Ok(Self {
            credential: field("Credential")?,
            signed_headers: field("SignedHeaders")?,
            signature: field("Signature")?,
            time: time.ok_or_else(|| malformed("there is no X-Amz-Date header"))?,
            life: None,
        })
    }

    fn in_query(query: &'a Query) -> Result<Self, Refusal> {
        let field = |name: &str| {
            let found = query
                .iter()
                .find(|(it, _)| it == name)
                .map(|(_, value)| &**value);
            found.ok_or_else(|| malformed(&format!("the query has no {name}")))
        };
        if field("X-Amz-Algorithm")? != ALGORITHM {
            return Err(malformed("the algorithm must be AWS4-HMAC-SHA256"));
        }
        let life = match field("X-Amz-Expires").map(str::parse::<u32>) {
            Err(_) => SKEW_MAX,
            Ok(Ok(seconds @ ..=PRESIGNED_SECONDS_MAX)) => SignedDuration::from_secs(seconds.into()),
            Ok(_) => {
                return Err(malformed(
                    "X-Amz-Expires must be a number of seconds up to a week",
                ));
            }
        };
        Ok(Self {
            credential: field("X-Amz-Credential")?,
            signed_headers: field("X-Amz-SignedHeaders")?,
            signature: field("X-Amz-Signature")?,
            time: field("X-Amz-Date")?,
            life: Some(life),
        })
    }

    fn check_time(&self, scope: &str, now: Timestamp) -> Result<(), Refusal> {
        let time = parse_time(self.time)
            .ok_or_else(|| malformed("X-Amz-Date must look like 20260131T235959Z"))?;
        let mut parts = scope.split('/');
        if parts.next() != self.time.get(..8)
            || parts.nth(2) != Some("aws4_request")
            || parts.next().is_some()
        {
            return Err(malformed(
                "Credential must be KEY/DATE/REGION/SERVICE/aws4_request, with the date of X-Amz-Date",
            ));
        }
        // SDKs look for these opening words, and then correct their clocks.
        let fault = match now.duration_since(time) {
            age if age > self.life.unwrap_or(SKEW_MAX) => "Signature expired",
            age if age < -SKEW_MAX => "Signature not yet current",
            _ => return Ok(()),
        };
        Err(Reason::WrongSignature.because(format!(
            "{fault}: it was made at {time}, and the server's time is {now:.0}."
        )))
    }
}

fn parse_time(text: &str) -> Option<Timestamp> {
    let time: civil::DateTime = text
        .strip_suffix('Z')
        .filter(|it| it.len() == 15)?
        .parse()
        .ok()?;
    Offset::UTC.to_timestamp(time).ok()
}

pub(crate) fn claimed_id<B>(request: &Request<B>) -> Option<String> {
    let query = query_of(request);
    let claim = match header(request, "authorization") {
        Some(authorization) => Claim::in_header(authorization, Some("")),
        None => Claim::in_query(&query),
    };
    claim.ok()?.credential.split('/').next().map(Into::into)
}

impl Keys {
    pub fn check_sigv4<B>(
        &self,
        request: &Request<B>,
        now: Timestamp,
    ) -> Result<Credentials, Refusal> {
        let query = query_of(request);
        let claim = match header(request, "authorization") {
            Some(authorization) => Claim::in_header(authorization, header(request, "x-amz-date"))?,
            None if query.iter().any(|(name, _)| name == "X-Amz-Credential") => {
                Claim::in_query(&query)?
            }
            None => return Ok(Credentials::NONE),
        };
        let (id, scope) = claim
            .credential
            .split_once('/')
            .unwrap_or((claim.credential, ""));
        let (key, _) = self.with_secret(id).ok_or_else(|| {
            Reason::UnknownKey.because("The security token included in the request is invalid: the server has no such access key.")
        })?;
        claim.check_time(scope, now)?;
        // In order and so without repeats, which would let a small request make a large text.
        if !claim.signed_headers.split(';').is_sorted_by(|a, b| a < b) {
            return Err(malformed("SignedHeaders must be in order"));
        }
        let is_signed = |name| claim.signed_headers.split(';').any(|it| it == name);
        // X-Amz-Target names the operation.
        if !is_signed("host")
            || (request.headers().contains_key("x-amz-target") && !is_signed("x-amz-target"))
        {
            return Err(malformed(
                "SignedHeaders must have host, and x-amz-target if it is sent",
            ));
        }
        let unfinished = Unfinished {
            key: key.clone(),
            canonical: CanonicalRequest::new(request, &query, &claim, scope),
            signature: from_hex(claim.signature).ok_or_else(mismatch)?,
        };
        // Some SDKs send the body's hash ahead of it.
        Ok(Credentials(
            match header(request, "x-amz-content-sha256").and_then(from_hex) {
                Some(hash) => Evidence::SignedHash(unfinished.finish(&hash)?, hash),
                None => Evidence::Unfinished(unfinished),
            },
        ))
    }
}

/// A signature that lacks only the body's hash to be checked.
#[derive(Debug)]
pub(crate) struct Unfinished {
    key: Arc<Key>,
    canonical: CanonicalRequest,
    signature: [u8; 32],
}

impl Unfinished {
    pub fn finish(mut self, body_hash: &[u8; 32]) -> Result<Arc<Key>, Refusal> {
        let text = self.canonical.text_to_sign(body_hash);
        let is_right = self.key.secret.as_ref().is_some_and(|secret| {
            (secret.signing_keys).verify(
                &secret.text,
                &self.canonical.scope,
                &text,
                &self.signature,
            )
        });
        is_right.then_some(self.key).ok_or_else(mismatch)
    }
}

fn mismatch() -> Refusal {
    Reason::WrongSignature.because(
        "The request signature we calculated does not match the signature you provided. Check the secret access key, and that no proxy changes the Host header or the path.",
    )
}

fn from_hex(digits: &str) -> Option<[u8; 32]> {
    let mut bytes = [0; 32];
    hex::decode_to_slice(digits, &mut bytes).ok()?;
    Some(bytes)
}

fn query_of<B>(request: &Request<B>) -> Query<'_> {
    form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes()).collect()
}

/// All that is signed, but for the body's hash.
#[derive(Debug)]
struct CanonicalRequest {
    canonical_head: Vec<u8>,
    time: String,
    scope: String,
}

impl CanonicalRequest {
    fn new<B>(request: &Request<B>, query: &Query, claim: &Claim, scope: &str) -> Self {
        Self {
            canonical_head: canonical_head(request, query, claim),
            time: claim.time.into(),
            scope: scope.into(),
        }
    }

    /// Can be called only once, since it reuses the buffer of `canonical_head`.
    fn text_to_sign(&mut self, body_hash: &[u8; 32]) -> Vec<u8> {
        let mut text = std::mem::take(&mut self.canonical_head);
        push_hex(&mut text, body_hash);
        let canonical = sha256(&text);
        text.clear();
        push_lines(&mut text, &[ALGORITHM, &self.time, &self.scope]);
        push_hex(&mut text, &canonical);
        text
    }
}

fn canonical_head<B>(request: &Request<B>, query: &Query, claim: &Claim) -> Vec<u8> {
    let mut text = Vec::with_capacity(512);
    push_lines(&mut text, &[request.method().as_str()]);
    utf8_percent_encode(request.uri().path(), RESERVED_IN_PATH)
        .for_each(|it| text.extend_from_slice(it.as_bytes()));
    let signed = query
        .iter()
        .filter(|(name, _)| claim.life.is_none() || name != "X-Amz-Signature");
    let mut pairs: Vec<_> = signed
        .map(|(name, value)| [name, value].map(|it| utf8_percent_encode(it, RESERVED).to_string()))
        .collect();
    pairs.sort();
    let pairs: Vec<_> = pairs.iter().map(|pair| pair.join("=")).collect();
    push_lines(&mut text, &["", &pairs.join("&")]);
    for name in claim.signed_headers.split(';') {
        text.extend_from_slice(name.as_bytes());
        text.push(b':');
        for (index, value) in request.headers().get_all(name).iter().enumerate() {
            text.extend((index > 0).then_some(b','));
            let words = value.as_bytes().split(u8::is_ascii_whitespace);
            for (index, word) in words.filter(|it| !it.is_empty()).enumerate() {
                text.extend((index > 0).then_some(b' '));
                text.extend_from_slice(word);
            }
        }
        text.push(b'\n');
    }
    push_lines(&mut text, &["", claim.signed_headers]);
    text
}

fn push_lines(text: &mut Vec<u8>, lines: &[&str]) {
    for line in lines {
        text.extend_from_slice(line.as_bytes());
        text.push(b'\n');
    }
}

fn push_hex(text: &mut Vec<u8>, digest: &[u8; 32]) {
    let mut digits = [0; 64];
    hex::encode_to_slice(digest, &mut digits).expect("a SHA-256 digest has 32 bytes");
    text.extend_from_slice(&digits);
}

/// The client's side, for load generators and tests.
pub struct Signer<'a> {
    pub key_id: &'a str,
    pub secret: &'a str,
    pub region: &'a str,
    pub service: &'a str,
}

impl Signer<'_> {
    /// Signs every header that the request has, which must include Host.
    pub fn sign<B: AsRef<[u8]>>(
        &self,
        request: &mut Request<B>,
        now: Timestamp,
    ) -> Result<(), http::Error> {
        let time = now.strftime("%Y%m%dT%H%M%SZ").to_string();
        request
            .headers_mut()
            .insert("x-amz-date", HeaderValue::from_str(&time)?);
        let scope = [&time[..8], self.region, self.service, "aws4_request"].join("/");
        let mut names: Vec<_> = request.headers().keys().map(|it| it.as_str()).collect();
        names.sort_unstable();
        let signed_headers = &names.join(";");
        let claim = Claim {
            credential: "",
            signature: "",
            signed_headers,
            time: &time,
            life: None,
        };
        let text = CanonicalRequest::new(request, &query_of(request), &claim, &scope)
            .text_to_sign(&sha256(request.body().as_ref()));
        let signature = hex::encode(hmac::sign(&derive(self.secret, &scope), &text));
        let value = format!(
            "{ALGORITHM} Credential={}/{scope}, SignedHeaders={signed_headers}, Signature={signature}",
            self.key_id
        );
        request
            .headers_mut()
            .insert("authorization", value.try_into()?);
        Ok(())
    }
}
