//! Checks the URL of an output's database server. No error quotes it, since it may hold a password.

use std::time::Duration;

use fanwise_postgres::DatabaseUrl;

use crate::{Access, Database, Reach};

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

/// A URL with one host, which the job may reach.
pub(crate) struct Address {
    pub host: String,
    pub port: u16,
    pub user: String,
    pub database: String,
    /// With the password and the TLS settings.
    pub url: DatabaseUrl,
}

impl Database {
    fn schemes_and_port(self) -> ([&'static str; 2], u16) {
        match self {
            Self::Postgres => (["postgres", "postgresql"], 5432),
            Self::Mysql => (["mysql", "mariadb"], 3306),
            Self::SqlServer => (["sqlserver", "mssql"], 1433),
        }
    }

    /// The kind that a URL's scheme names.
    pub(crate) fn of(url: &str) -> Result<Self, String> {
        let scheme = url
            .trim()
            .split("://")
            .next()
            .unwrap_or_default()
            .to_lowercase();
        let mut all = [Self::Postgres, Self::Mysql, Self::SqlServer].into_iter();
        let found = all.find(|it| it.schemes_and_port().0.contains(&&*scheme));
        found.ok_or("the URL must start with postgres://, mysql:// or sqlserver://".into())
    }
}

impl Address {
    pub fn parse(database: Database, text: &str, access: &Access) -> Result<Self, String> {
        let (schemes, default_port) = database.schemes_and_port();
        let malformed = || {
            let scheme = schemes[0];
            format!(
                "the URL must look like {scheme}://user:password@host:port/database, with special characters percent-encoded"
            )
        };
        let url = DatabaseUrl::parse(text).ok_or_else(malformed)?;
        let ([(host, port)], Some(user), Some(name)) = (&url.hosts[..], &url.user, &url.database)
        else {
            return Err(malformed());
        };
        // Not a path, which is how PostgreSQL URLs name a socket file.
        let is_host = host
            .chars()
            .all(|it| it.is_ascii_alphanumeric() || ".-_:".contains(it));
        if !schemes.contains(&&*url.scheme) || !is_host {
            return Err(malformed());
        } else if !url.parameters.is_empty() {
            return Err(
                "the URL takes only sslmode=disable, sslmode=verify-full and sslrootcert=FILE"
                    .into(),
            );
        }
        let port = port.unwrap_or(default_port);
        access.check(Reach::Host { name: host, port })?;
        if let Some(path) = &url.authorities_file {
            access.check(Reach::CertificateFile(path))?;
        }
        Ok(Self {
            host: host.clone(),
            port,
            user: user.clone(),
            database: name.clone(),
            url,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Address, String> {
        Address::parse(Database::Postgres, text, &Access::new("outputs".into()))
    }

    #[test]
    fn tls_is_required_unless_the_host_is_loopback_or_the_url_opts_out() {
        for (url, tls) in [
            ("postgres://u@db.example/d", true),
            ("postgres://u@db.example/d?sslmode=disable", false),
            ("postgres://u@localhost/d", false),
            ("postgres://u@[::1]:5/d", false),
            ("postgres://u@127.0.0.1/d?sslmode=require", true),
            ("postgres://u@127.0.0.1/d?sslrootcert=ca.pem", true),
        ] {
            assert_eq!(parse(url).map(|it| it.url.tls), Ok(tls), "{url}");
        }
    }

    #[test]
    fn parts_are_percent_decoded() {
        let address = parse("postgresql://a%40b:p%2Fw@h/my%20db\n").unwrap();
        assert_eq!(
            (&*address.user, address.url.password.as_deref()),
            ("a@b", Some("p/w"))
        );
        assert_eq!((address.port, &*address.database), (5432, "my db"));
    }

    #[test]
    fn errors_never_quote_the_url() {
        for url in [
            "postgres://u:hunter2?x@h/d",
            "postgres://u:hunter2@h,other/d",
            "postgres://u:hunter2@h/d?hostaddr=127.0.0.1",
            "postgres://u:hunter2@%2Frun/d",
            "mysql://u:hunter2@h/d",
            "postgres://u@h/d?password=hunter2",
            "hunter2",
        ] {
            assert!(!parse(url).err().unwrap().contains("hunter2"), "{url}");
        }
    }
}
