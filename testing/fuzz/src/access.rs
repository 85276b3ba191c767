//! Credentials and resource policies.

use std::sync::LazyLock;

use fanwise_access::oci_signature::PublicKey;
use fanwise_access::policy::{Actor, Policy};
use fanwise_access::{Identity, Key, Keys, Secret, Site};
use http::Request;

const NOON: &str = "2026-06-01T12:00:00Z";

/// A URI, lines of headers, and a body. The fuzzer knows the key's names but not its secrets, so nothing may get in.
pub fn credentials(input: &[u8]) {
    static KEYS: LazyLock<Keys> = LazyLock::new(|| {
        let pem = std::env::var("FUZZ_PUBLIC_KEY").expect("scripts/fuzz gives an RSA public key");
        let mut keys = Keys::default();
        let key = Key {
            id: "shop".into(),
            secret: Secret::new("not known to the fuzzer").ok(),
            public_key: Some(PublicKey::from_pem(&pem).expect("a public key")),
            ..Key::default()
        };
        keys.insert(key).expect("the only key");
        keys
    });
    let [uri, headers, body] = crate::parts(input);
    let mut request = Request::post(uri);
    for (name, value) in String::from_utf8_lossy(headers)
        .lines()
        .filter_map(|it| it.split_once(": "))
    {
        request = request.header(name, value);
    }
    let Ok(request) = request.body(()) else {
        return;
    };
    let now = NOON.parse().expect("a time");
    let _ = (
        Site::default().check_host(&request),
        Site::default().check_origin(&request),
    );
    let checks = [
        KEYS.check_sigv4(&request, now),
        KEYS.check_oci(&request, now),
        KEYS.check_basic(&request),
    ];
    for credentials in checks.into_iter().flatten() {
        assert!(!credentials.are_proven());
        assert!(!matches!(credentials.confirm(body), Ok(Identity::Key(_))));
    }
}

/// A policy, and a text that stands for whatever a caller chooses.
pub fn policies(input: &[u8]) {
    let [policy, text] = crate::parts(input).map(String::from_utf8_lossy);
    let Ok(policy) = Policy::parse(&policy) else {
        return;
    };
    let (text, account) = (&*text, "000000000000");
    let key = Actor::Key {
        id: "shop",
        account,
        address: Some([10, 0, 0, 1].into()),
        is_secure: true,
        now: NOON.parse().expect("a time"),
        subscriber: Some(("https", text)),
    };
    for actor in [key, Actor::Topic { arn: text, account }] {
        policy.evaluate(actor, "sqs:SendMessage", text);
    }
}
