//! Connects to the PostgreSQL server that a [`DatabaseUrl`] names, for a cluster's store and for jobs alike.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::time::timeout;
use tokio_postgres::config::{SslMode, TargetSessionAttrs};
use tokio_postgres::{Client, Config, Error};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::DatabaseUrl;

/// How long a host has to itself before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(500);

/// Checked settings, from which any number of connections can be made.
#[derive(Clone)]
pub struct Connector {
    /// One for each host.
    pub(crate) candidates: Vec<Config>,
    tls: MakeRustlsConnect,
    /// Its hosts and database.
    pub(crate) name: String,
}

impl Connector {
    /// Reads the certificates to trust. `adjust` may add to the driver's settings.
    pub fn new(url: &DatabaseUrl, adjust: impl FnOnce(&mut Config)) -> Result<Self, String> {
        let mut config = settings(url)?;
        adjust(&mut config);
        let (ports, addresses): (Vec<_>, Vec<_>) = (
            url.values("port").collect(),
            url.values("hostaddr").collect(),
        );
        let count = url.hosts.len();
        if count == 0 {
            return Err("the URL names no host".into());
        } else if ![0, 1, count].contains(&ports.len()) || ![0, count].contains(&addresses.len()) {
            return Err("the URL has more or fewer ports or addresses than hosts".into());
        }
        let (mut candidates, mut names) = (Vec::new(), Vec::new());
        for (at, (host, port)) in url.hosts.iter().enumerate() {
            let listed = ports
                .get(at)
                .or(ports.first())
                .map_or(Ok(5432), |it| it.parse());
            let port = port.unwrap_or(listed.map_err(|_| "the URL's port is no number")?);
            let mut config = config.clone();
            config.host(host).port(port);
            if let Some(address) = addresses.get(at) {
                config.hostaddr(
                    address
                        .parse()
                        .map_err(|_| "the URL's hostaddr is no IP address")?,
                );
            }
            candidates.push(config);
            names.push(format!("{host}:{port}"));
        }
        let tls = url.tls_config()?;
        let database = config
            .get_dbname()
            .or(config.get_user())
            .unwrap_or_default();
        Ok(Self {
            name: format!("{}/{database}", names.join(",")),
            candidates,
            tls: MakeRustlsConnect::new(tls),
        })
    }

    /// For a URL of `--store`. It takes only a host that accepts writes, and the password may be in `PGPASSWORD`.
    pub(crate) fn for_store(text: &str) -> Result<Self, String> {
        let url =
            DatabaseUrl::parse(text).filter(|it| ["postgres", "postgresql"].contains(&&*it.scheme));
        let url = url.ok_or(
            "a store is a URL such as postgres://user:password@host:5432/database; \
             write @ as %40 and ? as %3F within a name, password or parameter",
        )?;
        Self::new(&url, |config| {
            if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
                config.password(password);
            }
            config
                .target_session_attrs(TargetSessionAttrs::ReadWrite)
                // For each address of a name, so that a dead one leaves time for the next.
                .connect_timeout(Duration::from_secs(1));
        })
    }

    /// Connects to the first host that answers. Gives the future that drives the connection too.
    ///
    /// The driver alone would wait for ever on a host that accepts and then says nothing, as a frozen primary does.
    pub async fn connect(
        &self,
    ) -> Result<
        (
            Client,
            impl Future<Output = Result<(), Error>> + Send + use<>,
        ),
        Error,
    > {
        let (mut untried, mut trying) = (self.candidates.iter(), FuturesUnordered::new());
        loop {
            trying.extend(untried.next().map(|it| it.connect(self.tls.clone())));
            match timeout(HEAD_START, trying.next()).await {
                Ok(Some(Ok(connected))) => return Ok(connected),
                Ok(Some(Err(error))) if trying.is_empty() && untried.len() == 0 => {
                    return Err(error);
                }
                _ => {}
            }
        }
    }
}

/// All but the hosts.
fn settings(url: &DatabaseUrl) -> Result<Config, String> {
    let credentials = [
        ("user", &url.user),
        ("password", &url.password),
        ("dbname", &url.database),
    ];
    let credentials = credentials
        .into_iter()
        .filter_map(|(name, it)| Some((name, it.as_deref()?)));
    let parameters = url
        .parameters
        .iter()
        .map(|(name, value)| (&**name, &**value));
    // The driver knows the other parameters, and reads them only from a URL. Of two alike, the later wins.
    let mut text = "postgres://?application_name=fanwise".to_owned();
    for (name, value) in credentials.chain(parameters) {
        match (name, value) {
            ("host" | "hostaddr" | "port", _) | ("sslmode", "allow" | "prefer") => {}
            ("sslmode", _) => return Err("the URL's sslmode must be verify-full or disable".into()),
            _ => {
                let [name, value] =
                    [name, value].map(|it| utf8_percent_encode(it, NON_ALPHANUMERIC));
                text += &format!("&{name}={value}");
            }
        }
    }
    let mut config: Config = text.parse().map_err(|error| {
        let cause = std::error::Error::source(&error).map(ToString::to_string);
        format!("the URL is wrong: {}", cause.unwrap_or_default())
    })?;
    config.ssl_mode(if url.tls {
        SslMode::Require
    } else {
        SslMode::Disable
    });
    Ok(config)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_database_on_this_machine_is_reached_without_tls_unless_told() {
        for (url, mode, name) in [
            (
                "postgres://u:p@127.0.0.1/d",
                SslMode::Disable,
                "127.0.0.1:5432/d",
            ),
            (
                "postgres://u@localhost:1,db:2/d?sslmode=prefer",
                SslMode::Require,
                "localhost:1,db:2/d",
            ),
            (
                "postgres://u:a@b@[::1]:7,%2Frun/d",
                SslMode::Disable,
                "::1:7,/run:5432/d",
            ),
            (
                "postgres://u@localhost/d?hostaddr=192.0.2.1",
                SslMode::Require,
                "localhost:5432/d",
            ),
            (
                "postgresql://u@db?sslmode=disable&application_name=x",
                SslMode::Disable,
                "db:5432/u",
            ),
            (
                "postgres://u@localhost/d?sslmode=verify-full",
                SslMode::Require,
                "localhost:5432/d",
            ),
        ] {
            let address = Connector::for_store(url).unwrap();
            assert_eq!(
                (address.candidates[0].get_ssl_mode(), &*address.name),
                (mode, name)
            );
        }
    }

    #[test]
    fn each_host_keeps_its_port_and_all_other_settings() {
        for url in [
            "postgres://u:a%2Fb@one:1,two:2/d?sslmode=disable&options=o",
            "postgres://u:a/b@/d?host=one&host=two&port=1&port=2&sslmode=disable&options=o",
        ] {
            let Connector {
                candidates, name, ..
            } = Connector::for_store(url).unwrap();
            let ports: Vec<_> = candidates.iter().map(Config::get_ports).collect();
            assert_eq!((&*name, ports), ("one:1,two:2/d", vec![&[1][..], &[2]]));
            for it in candidates {
                assert_eq!((it.get_user(), it.get_options()), (Some("u"), Some("o")));
                assert_eq!(it.get_password(), Some(&b"a/b"[..]));
            }
        }
    }

    #[test]
    fn a_wrong_url_is_refused_without_its_password() {
        for url in [
            "mysql://u:hunter2@db/d",
            "postgres://u:hunter2@db:x/d",
            "postgres://u:hunter2@db/d?sslmode=no",
            "postgres://u:hunter2@db/d?sslrootcert=/missing",
            "postgres://u:hunter2@/d",
            "postgres://u:hunter2?a@db/d?sslmode=disable",
            "postgres://db/d?sslmode=disable&password=a@hunter2",
        ] {
            let error = Connector::for_store(url).err().unwrap().to_string();
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
}
