//! The client's side of a SCRAM login, as in RFC 5802. As in Kafka, the password is not normalised. Pure.

use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use ring::{digest, hmac, pbkdf2};

use crate::address::{Login, Mechanism};

/// Fewer would make the password easy to guess from the proof, and more would take seconds.
const ITERATIONS: RangeInclusive<u32> = 4096..=1_000_000;

pub(super) struct Scram<'a> {
    pub login: &'a Login,
    pub nonce: &'a str,
}

impl Scram<'_> {
    pub fn first_message(&self) -> String {
        format!("n,,{}", self.identity())
    }

    fn identity(&self) -> String {
        let user = self.login.user.replace('=', "=3D").replace(',', "=2C");
        format!("n={user},r={}", self.nonce)
    }

    /// The answer to the broker's challenge, and the reply by which the broker then proves that it knows the password.
    /// `None` if the challenge breaks the rules.
    pub fn answer(&self, challenge: &str) -> Option<(String, String)> {
        let mut fields = challenge.split(',');
        let mut field = |name| fields.next()?.strip_prefix(name);
        let nonce = field("r=").filter(|it| it.starts_with(self.nonce))?;
        let salt = BASE64_STANDARD.decode(field("s=")?).ok()?;
        let iterations = field("i=")?.parse::<NonZeroU32>().ok();
        let iterations = iterations.filter(|it| ITERATIONS.contains(&it.get()))?;

        let (derivation, mac) = match self.login.mechanism {
            Mechanism::ScramSha512 => (pbkdf2::PBKDF2_HMAC_SHA512, hmac::HMAC_SHA512),
            _ => (pbkdf2::PBKDF2_HMAC_SHA256, hmac::HMAC_SHA256),
        };
        let (hash, password) = (mac.digest_algorithm(), self.login.password.as_bytes());
        let mut salted = vec![0; hash.output_len()];
        pbkdf2::derive(derivation, iterations, &salt, password, &mut salted);
        let sign = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(mac, key), text.as_bytes());

        let without_proof = format!("c=biws,r={nonce}");
        let exchange = format!("{},{challenge},{without_proof}", self.identity());
        let client_key = sign(&salted, "Client Key");
        let stored_key = digest::digest(hash, client_key.as_ref());
        let signature = sign(stored_key.as_ref(), &exchange);
        let pairs = client_key.as_ref().iter().zip(signature.as_ref());
        let proof = Vec::from_iter(pairs.map(|(key, signature)| key ^ signature));
        let verifier = sign(sign(&salted, "Server Key").as_ref(), &exchange);
        Some((
            format!("{without_proof},p={}", BASE64_STANDARD.encode(proof)),
            format!("v={}", BASE64_STANDARD.encode(verifier)),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_answers_as_in_rfc_7677_and_refuses_a_weak_challenge() {
        let login = Login {
            mechanism: Mechanism::ScramSha256,
            user: "user".into(),
            password: "pencil".into(),
        };
        let scram = Scram {
            login: &login,
            nonce: "rOprNGfwEbeRWgbNEkqO",
        };
        let nonce = "r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
        let challenge = format!("{nonce},s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096");
        assert_eq!(scram.first_message(), "n,,n=user,r=rOprNGfwEbeRWgbNEkqO");
        assert_eq!(
            scram.answer(&challenge).unwrap(),
            (
                format!("c=biws,{nonce},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="),
                "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=".into()
            )
        );
        for (right, wrong) in [("i=4096", "i=1"), ("r=rOpr", "r=other"), ("s=", "t=")] {
            assert_eq!(scram.answer(&challenge.replace(right, wrong)), None);
        }
    }
}
