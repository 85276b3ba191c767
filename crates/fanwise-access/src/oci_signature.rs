//! OCI's request signatures: RSA over a list of headers, one of which is the body's hash.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use http::{Method, Request};
use jiff::fmt::rfc2822::DateTimeParser;
use jiff::{SignedDuration, Timestamp};

use crate::credentials::{Evidence, sha256};
pub use crate::public_key::PublicKey;
use crate::{Credentials, Keys, Reason, Refusal, header};

const SKEW_MAX: SignedDuration = SignedDuration::from_mins(5);
const SIGNED_HEADERS_MAX: usize = 32;
const TARGET: &str = "(request-target)";
const BODY_HASH: &str = "x-content-sha256";

fn malformed(what: impl std::fmt::Display) -> Refusal {
    Reason::MalformedCredentials.because(format!("the signature is incomplete: {what}"))
}

pub(crate) fn claimed_fingerprint<B>(request: &Request<B>) -> Option<&str> {
    let (_, rest) = header(request, "authorization")?.split_once("keyId=\"")?;
    rest.split('"').next()?.rsplit('/').next()
}

impl Keys {
    /// The fingerprint in `keyId` finds the key. Its tenancy and user are not looked at.
    pub fn check_oci<B>(
        &self,
        request: &Request<B>,
        now: Timestamp,
    ) -> Result<Credentials, Refusal> {
        let Some(authorization) = header(request, "authorization") else {
            return Ok(Credentials::NONE);
        };
        let fields = authorization
            .strip_prefix("Signature ")
            .ok_or_else(|| malformed("the scheme must be Signature"))?;
        let field = |name: &str| {
            let found = fields.split(',').find_map(|it| {
                it.trim()
                    .strip_prefix(name)?
                    .strip_prefix("=\"")?
                    .strip_suffix('"')
            });
            found.ok_or_else(|| malformed(format_args!("the Authorization header has no {name}")))
        };
        if field("algorithm")? != "rsa-sha256" {
            return Err(malformed("the algorithm must be rsa-sha256"));
        }
        let key_id = field("keyId")?;
        if key_id.starts_with("ST$") {
            return Err(Reason::UnknownKey.because("session tokens and instance or resource principals are not supported: use an API key"));
        }
        let (key, public) = self
            .with_fingerprint(key_id.rsplit('/').next().unwrap_or_default())
            .ok_or_else(|| {
                Reason::UnknownKey.because("the server has no public key with this fingerprint")
            })?;

        let names = field("headers")?.to_ascii_lowercase();
        let names: Vec<_> = names.split_ascii_whitespace().collect();
        check_coverage(request, &names)?;
        check_time(request, &names, now)?;
        let signature = BASE64_STANDARD
            .decode(field("signature")?)
            .map_err(|_| malformed("the signature is not base64"))?;
        let text = text_to_sign(request, &names)?;
        // Signatures are deterministic and dates are in whole seconds, so polls repeat theirs. Nothing else does.
        let is_right = match *request.method() {
            Method::GET => public.verify_and_remember(text.as_bytes(), &signature),
            _ => public.verify(text.as_bytes(), &signature),
        };
        if !is_right {
            return Err(Reason::WrongSignature.because("the signature does not match: check the private key, and that no proxy changes the Host header or the path"));
        }
        let hash = match header(request, BODY_HASH).filter(|_| names.contains(&BODY_HASH)) {
            Some(text) => (BASE64_STANDARD.decode(text).ok())
                .and_then(|bytes| bytes.try_into().ok())
                .ok_or_else(|| malformed("x-content-sha256 is no SHA-256 hash in base64"))?,
            None => sha256(b""),
        };
        Ok(Credentials(Evidence::SignedHash(key.clone(), hash)))
    }
}

fn check_coverage<B>(request: &Request<B>, names: &[&str]) -> Result<(), Refusal> {
    if names.len() > SIGNED_HEADERS_MAX {
        return Err(malformed(format_args!(
            "at most {SIGNED_HEADERS_MAX} headers may be signed"
        )));
    }
    let has_body = matches!(*request.method(), Method::POST | Method::PUT)
        || request.headers().contains_key("transfer-encoding")
        || header(request, "content-length").is_some_and(|it| it != "0");
    let of_body = ["content-length", "content-type", BODY_HASH]
        .into_iter()
        .filter(|_| has_body);
    match [TARGET, "host"]
        .into_iter()
        .chain(of_body)
        .find(|it| !names.contains(it))
    {
        Some(name) => Err(malformed(format_args!("{name} must be signed"))),
        None => Ok(()),
    }
}

fn check_time<B>(request: &Request<B>, names: &[&str], now: Timestamp) -> Result<(), Refusal> {
    let name = ["x-date", "date"].into_iter().find(|it| names.contains(it));
    let time = name
        .and_then(|name| {
            DateTimeParser::new()
                .parse_timestamp(header(request, name)?)
                .ok()
        })
        .ok_or_else(|| malformed("date or x-date must be signed, and be an HTTP date"))?;
    if now.duration_since(time).abs() > SKEW_MAX {
        return Err(Reason::WrongSignature.because(format!(
            "the request's date, {time}, is over 5 minutes from the server's, {now:.0}"
        )));
    }
    Ok(())
}

/// The value of `x-content-sha256`.
pub fn body_hash(body: &[u8]) -> String {
    BASE64_STANDARD.encode(sha256(body))
}

/// What the RSA signature covers, given the names of the signed headers in lower case.
pub fn text_to_sign<B>(request: &Request<B>, names: &[&str]) -> Result<String, Refusal> {
    let mut text = String::with_capacity(512);
    for &name in names {
        text.extend([name, ": "]);
        if name == TARGET {
            let target = request.uri().path_and_query().map_or("/", |it| it.as_str());
            text.extend([&request.method().as_str().to_ascii_lowercase(), " ", target]);
        } else {
            text.push_str(
                header(request, name).ok_or_else(|| {
                    malformed(format_args!("the signed header {name} is missing"))
                })?,
            );
        }
        text.push('\n');
    }
    text.pop();
    Ok(text)
}
