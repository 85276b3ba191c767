//! HTTP Basic authentication with a key's id and secret.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use http::Request;
use subtle::ConstantTimeEq;

use crate::credentials::{Evidence, sha256};
use crate::{Credentials, Keys, Reason, Refusal, header};

impl Keys {
    pub fn check_basic<B>(&self, request: &Request<B>) -> Result<Credentials, Refusal> {
        let Some(authorization) = header(request, "authorization") else {
            return Ok(Credentials::NONE);
        };
        let malformed = || {
            Reason::MalformedCredentials.because("send KEY_ID:SECRET by HTTP Basic authentication")
        };
        let pair = decode(authorization).ok_or_else(malformed)?;
        let (id, given) = pair.split_once(':').ok_or_else(malformed)?;
        let found = self.with_secret(id);
        // Digests have one length, so the time taken tells nothing of the secret.
        let [given, wanted] = [given, found.map_or("", |(_, secret)| &secret.text)]
            .map(|text| sha256(text.as_bytes()));
        let is_right = bool::from(given.ct_eq(&wanted));
        found
            .filter(|_| is_right)
            .map(|(key, _)| Credentials(Evidence::Secret(key.clone())))
            .ok_or_else(|| Reason::WrongSignature.because("the key's id or secret is wrong"))
    }
}

fn decode(authorization: &str) -> Option<String> {
    let (scheme, encoded) = authorization.split_once(' ')?;
    let is_basic = scheme.eq_ignore_ascii_case("basic");
    String::from_utf8(
        BASE64_STANDARD
            .decode(is_basic.then(|| encoded.trim())?)
            .ok()?,
    )
    .ok()
}

pub(crate) fn claimed_id<B>(request: &Request<B>) -> Option<String> {
    let pair = decode(header(request, "authorization")?)?;
    Some(pair.split_once(':')?.0.into())
}
