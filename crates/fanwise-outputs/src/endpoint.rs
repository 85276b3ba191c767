//! The connection string of a service over HTTP, and the address that it gives. No error quotes either.

use std::collections::HashMap;
use std::time::Duration;

use fanwise_postgres::is_loopback;

use crate::address::CONNECT_TIMEOUT;
use crate::{Access, Error, Reach};

/// Shorter than the time after which services end an idle connection.
const IDLE_TIME: Duration = Duration::from_secs(4);

/// `Name=value;Name=value`.
pub(crate) struct ConnectionString(HashMap<String, String>);

impl ConnectionString {
    pub fn parse(text: &str) -> Self {
        let pairs = text.split(';').filter_map(|it| it.split_once('='));
        Self(HashMap::from_iter(pairs.map(|(name, value)| {
            (name.trim().to_lowercase(), value.trim().into())
        })))
    }

    /// `name` is in lower case.
    pub fn get(&self, name: &str) -> Option<String> {
        self.0.get(name).cloned()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Endpoint(url::Url);

impl Endpoint {
    pub fn parse(text: &str) -> Option<Self> {
        let url = url::Url::parse(text).ok()?;
        (["http", "https"].contains(&url.scheme()) && url.query().is_none()).then_some(Self(url))
    }

    /// Refuses a host that the job may not reach, and one that would get its secrets in the clear.
    pub fn check(&self, settings: &ConnectionString, access: &Access) -> Result<(), String> {
        let (host, port) = (self.host(), self.0.port_or_known_default().unwrap_or(443));
        if self.0.scheme() == "http"
            && !is_loopback(host)
            && settings.get("sslmode").as_deref() != Some("disable")
        {
            return Err("a host other than loopback needs https://, unless the connection string has sslmode=disable".into());
        }
        access.check(Reach::Host { name: host, port })
    }

    /// Without the brackets of an IPv6 address.
    fn host(&self) -> &str {
        let host = self.0.host_str().unwrap_or_default();
        host.trim_matches(['[', ']'])
    }

    /// With no slash at its end.
    pub fn as_str(&self) -> &str {
        self.0.as_str().trim_end_matches('/')
    }

    /// With no slash at its end.
    pub fn path(&self) -> &str {
        self.0.path().trim_end_matches('/')
    }

    pub fn client(&self) -> Result<reqwest::Client, Error> {
        // A redirect would lead to a host that was never checked.
        let mut http = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(IDLE_TIME)
            .tls_built_in_root_certs(self.0.scheme() == "https");
        if is_loopback(self.host()) {
            http = http.no_proxy();
        }
        http.build().map_err(|it| Error::caused_by(&it))
    }
}
