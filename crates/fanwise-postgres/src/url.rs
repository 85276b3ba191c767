//! Reads the URL of a database server, with its TLS settings. No message here repeats a URL, since it may hold a password.

use std::net::IpAddr;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

/// `scheme://user:password@host:port,host:port/database?name=value`, decoded. Every part but the scheme may be missing.
#[derive(Clone)]
pub struct DatabaseUrl {
    /// In lower case.
    pub scheme: String,
    pub user: Option<String>,
    pub password: Option<String>,
    /// Those of `host` parameters too. One that starts with a slash is the folder of a Unix socket.
    pub hosts: Vec<(String, Option<u16>)>,
    pub database: Option<String>,
    /// Whether to require TLS with a verified certificate. There is no unverified TLS.
    ///
    /// Unless `sslmode` decides, only a server on this machine, with no `sslrootcert`, is reached without.
    pub tls: bool,
    /// From `sslrootcert`. Without it, the system's authorities are trusted.
    pub authorities_file: Option<PathBuf>,
    /// All but `sslrootcert` and an `sslmode` that decides.
    pub parameters: Vec<(String, String)>,
}

impl DatabaseUrl {
    /// Reads no file and looks up no host, so that the caller can first check what the URL names. `None` if it is malformed.
    pub fn parse(text: &str) -> Option<Self> {
        let (scheme, rest) = text.trim().split_once("://")?;
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        // The `?` was then most likely in a password, whose start would be taken for a host and quoted in messages.
        if query.contains('@') {
            return None;
        }
        let (credentials, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let (hosts, database) = rest.split_once('/').unwrap_or((rest, ""));
        let optional = |part: &str| Some(Some(decode(part)?).filter(|it| !it.is_empty()));
        let hosts = hosts.split(',').filter(|it| !it.is_empty());
        let mut url = Self {
            scheme: scheme.to_ascii_lowercase(),
            user: optional(user)?,
            password: optional(password)?,
            hosts: hosts.map(host_and_port).collect::<Option<_>>()?,
            database: optional(database)?,
            tls: true,
            authorities_file: None,
            parameters: Vec::new(),
        };
        let mut tls = None;
        for parameter in query.split('&').filter(|it| !it.is_empty()) {
            let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
            let (name, value) = (decode(name)?, decode(value)?);
            match (&*name, &*value) {
                ("sslmode", "disable") => tls = Some(false),
                ("sslmode", "require" | "verify-ca" | "verify-full") => tls = Some(true),
                ("sslrootcert", "system") => {}
                ("sslrootcert", path) => url.authorities_file = Some(path.into()),
                _ => url.parameters.push((name, value)),
            }
        }
        let more: Vec<_> = url.values("host").map(|it| (it.to_owned(), None)).collect();
        url.hosts.extend(more);
        let names = url.hosts.iter().map(|(name, _)| &**name);
        let is_local = names
            .chain(url.values("hostaddr"))
            .all(|it| it.starts_with('/') || is_loopback(it));
        url.tls = tls.unwrap_or(!is_local || url.authorities_file.is_some());
        Some(url)
    }

    /// The values of a parameter that may be repeated, or hold a list.
    pub(crate) fn values<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        let given = self.parameters.iter().filter(move |(it, _)| it == name);
        given.flat_map(|(_, value)| value.split(','))
    }

    /// The settings of a client that trusts the URL's authorities, or nobody if it has no TLS.
    pub fn tls_config(&self) -> Result<ClientConfig, String> {
        let mut roots = RootCertStore::empty();
        if self.tls {
            roots.add_parsable_certificates(self.authorities()?);
        }
        let config = ClientConfig::builder_with_provider(crate::cryptography())
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?;
        Ok(config.with_root_certificates(roots).with_no_client_auth())
    }

    /// Reads the certificates to trust. It fails if there is none.
    pub fn authorities(&self) -> Result<Vec<CertificateDer<'static>>, String> {
        let mut found = match &self.authorities_file {
            Some(path) => CertificateDer::pem_file_iter(path)
                .into_iter()
                .flatten()
                .map_while(Result::ok)
                .collect(),
            // One that cannot be read is only one fewer to trust.
            None => rustls_native_certs::load_native_certs().certs,
        };
        found.retain(|it| RootCertStore::empty().add(it.clone()).is_ok());
        match &self.authorities_file {
            _ if !found.is_empty() => Ok(found),
            Some(path) => Err(format!(
                "no PEM certificate can be read from {}",
                path.display()
            )),
            None => Err(
                "the system's certificates cannot be read; add sslrootcert=FILE to the URL".into(),
            ),
        }
    }
}

/// Whether a host name or address is this machine's own.
pub fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|it: IpAddr| it.is_loopback())
}

fn decode(part: &str) -> Option<String> {
    Some(percent_decode_str(part).decode_utf8().ok()?.into())
}

fn host_and_port(text: &str) -> Option<(String, Option<u16>)> {
    let (host, port) = match text.strip_prefix('[') {
        Some(ipv6) => ipv6.split_once(']')?,
        None => text.split_at(text.find(':').unwrap_or(text.len())),
    };
    let port = match port {
        "" | ":" => None,
        _ => Some(port.strip_prefix(':')?.parse().ok()?),
    };
    Some((decode(host).filter(|it| !it.is_empty())?, port))
}
