//! Where a topic's brokers are, and how to log in. No error quotes a URL, since it may hold a password.

use std::fmt;

use fanwise_outputs::{Access, Reach, Url};
use fanwise_postgres::DatabaseUrl;

use crate::Start;

/// A Kafka input, as a job's file gives it.
#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    pub topic: String,
    pub url: Url,
    pub start: Start,
}

impl Source {
    /// Checks all that can be checked without the server's environment or a connection.
    pub fn check(&self, access: &Access) -> Result<(), String> {
        let is_allowed = |it: u8| it.is_ascii_alphanumeric() || b"._-".contains(&it);
        if !(1..=249).contains(&self.topic.len()) || !self.topic.bytes().all(is_allowed) {
            return Err(
                "kafka takes a topic's name: up to 249 letters, digits, dots, - and _".into(),
            );
        }
        (self.url).check(access, |url| {
            Ok(Address::parse(url, &self.topic, access)?.login.is_some())
        })
    }

    /// Checks that the server's environment holds a usable URL.
    pub fn check_environment(&self, access: &Access) -> Result<(), String> {
        self.address(access).map(drop)
    }

    pub(crate) fn address(&self, access: &Access) -> Result<Address, String> {
        Address::parse(&self.url.resolve(access)?, &self.topic, access)
    }
}

/// Brokers that the job may reach.
pub(crate) struct Address {
    pub brokers: Vec<Host>,
    pub login: Option<Login>,
    /// For its TLS settings.
    pub url: DatabaseUrl,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Host {
    pub name: String,
    pub port: u16,
}

impl Host {
    /// Whether the job may reach it.
    pub fn check(&self, access: &Access) -> Result<(), String> {
        access.check(Reach::Host {
            name: &self.name,
            port: self.port,
        })
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.name.contains(':') {
            true => write!(f, "[{}]:{}", self.name, self.port),
            false => write!(f, "{}:{}", self.name, self.port),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mechanism {
    Plain,
    ScramSha256,
    ScramSha512,
}

impl Mechanism {
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::ScramSha256 => "SCRAM-SHA-256",
            Self::ScramSha512 => "SCRAM-SHA-512",
        }
    }
}

pub(crate) struct Login {
    pub mechanism: Mechanism,
    pub user: String,
    pub password: String,
}

impl Address {
    fn parse(text: &str, topic: &str, access: &Access) -> Result<Self, String> {
        let text = text.trim();
        let address = match setting(text, "Endpoint") {
            Some(endpoint) => Self::of_event_hubs(text, endpoint, topic)?,
            None => Self::of_url(text)?,
        };
        for host in &address.brokers {
            if !(host.name.chars()).all(|it| it.is_ascii_alphanumeric() || ".-_:".contains(it)) {
                return Err(malformed());
            }
            host.check(access)?;
        }
        if let Some(path) = &address.url.authorities_file {
            access.check(Reach::CertificateFile(path))?;
        }
        Ok(address)
    }

    fn of_url(text: &str) -> Result<Self, String> {
        let url = DatabaseUrl::parse(text).ok_or_else(malformed)?;
        if url.scheme != "kafka" || url.hosts.is_empty() || url.database.is_some() {
            return Err(malformed());
        }
        let mut mechanism = None;
        for (name, value) in &url.parameters {
            let mut known = [
                Mechanism::Plain,
                Mechanism::ScramSha256,
                Mechanism::ScramSha512,
            ]
            .into_iter();
            mechanism =
                known.find(|it| name == "mechanism" && it.name().eq_ignore_ascii_case(value));
            if mechanism.is_none() {
                return Err("the URL takes only mechanism=plain, scram-sha-256 or scram-sha-512, sslmode=disable or \
                            verify-full, and sslrootcert=FILE"
                    .into());
            }
        }
        let login = match (url.user.clone(), url.password.clone()) {
            (Some(user), Some(password)) => Some(Login {
                mechanism: mechanism.unwrap_or(Mechanism::Plain),
                user,
                password,
            }),
            (None, None) if mechanism.is_none() => None,
            _ => return Err("to log in, the URL needs both a user and a password".into()),
        };
        Ok(Self::new(url, 9092, login))
    }

    /// Event Hubs takes the whole connection string as the password. Its emulator has no TLS.
    fn of_event_hubs(text: &str, endpoint: &str, topic: &str) -> Result<Self, String> {
        let has_key = ["SharedAccessKey", "SharedAccessSignature"]
            .iter()
            .any(|it| setting(text, it).is_some());
        let url = DatabaseUrl::parse(endpoint)
            .filter(|it| it.scheme == "sb" && it.hosts.len() == 1 && has_key);
        let mut url = url.ok_or(
            "the connection string must look like \
             Endpoint=sb://NAME.servicebus.windows.net/;SharedAccessKeyName=…;SharedAccessKey=…",
        )?;
        if setting(text, "EntityPath").is_some_and(|it| !it.eq_ignore_ascii_case(topic)) {
            return Err(format!(
                "the connection string's EntityPath is another event hub than {topic}"
            ));
        }
        url.tls = !setting(text, "UseDevelopmentEmulator")
            .is_some_and(|it| it.eq_ignore_ascii_case("true"));
        let login = Login {
            mechanism: Mechanism::Plain,
            user: "$ConnectionString".into(),
            password: text.into(),
        };
        let port = if url.tls { 9093 } else { 9092 };
        Ok(Self::new(url, port, Some(login)))
    }

    fn new(url: DatabaseUrl, default_port: u16, login: Option<Login>) -> Self {
        let hosts = url.hosts.iter();
        Self {
            brokers: hosts
                .map(|(name, port)| Host {
                    name: name.clone(),
                    port: port.unwrap_or(default_port),
                })
                .collect(),
            login,
            url,
        }
    }
}

/// A value of a connection string.
fn setting<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let mut pairs = text.split(';').filter_map(|it| it.split_once('='));
    pairs
        .find(|(key, _)| key.trim().eq_ignore_ascii_case(name))
        .map(|(_, value)| value.trim())
}

fn malformed() -> String {
    "the URL must look like kafka://host:9092,host:9092 or kafka://user:password@host:9092, with special characters \
     percent-encoded, or be an Event Hubs connection string"
        .into()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HUB: &str = "Endpoint=sb://shop.servicebus.windows.net/;SharedAccessKeyName=read;SharedAccessKey=hunter2=";

    fn parse(text: &str) -> Result<Address, String> {
        Address::parse(text, "rides", &Access::new("outputs".into()))
    }

    #[test]
    fn an_address_gives_its_brokers_tls_and_mechanism() {
        let emulator = "Endpoint=sb://hubs;SharedAccessKey=k;UseDevelopmentEmulator=true;";
        #[rustfmt::skip]
        let cases = [
            ("kafka://127.0.0.1", "127.0.0.1:9092", false, None),
            ("KAFKA://a:1,[::1]:2/\n", "a:1,[::1]:2", true, None),
            ("kafka://a?sslmode=disable", "a:9092", false, None),
            ("kafka://u:p%40w@localhost", "localhost:9092", false, Some("PLAIN")),
            ("kafka://u:p@a?mechanism=scram-sha-512", "a:9092", true, Some("SCRAM-SHA-512")),
            (HUB, "shop.servicebus.windows.net:9093", true, Some("PLAIN")),
            (&format!("{HUB};EntityPath=Rides"), "shop.servicebus.windows.net:9093", true, Some("PLAIN")),
            (emulator, "hubs:9092", false, Some("PLAIN")),
        ];
        for (text, brokers, tls, mechanism) in cases {
            let address = parse(text).unwrap();
            let found = (
                Vec::from_iter(address.brokers.iter().map(Host::to_string)).join(","),
                address.url.tls,
                address.login.map(|it| it.mechanism.name()),
            );
            assert_eq!(found, (brokers.into(), tls, mechanism), "{text}");
        }
    }

    #[test]
    fn errors_never_quote_the_url() {
        for text in [
            "hunter2",
            "a:9092",
            "https://u:hunter2@a",
            "kafka://u:hunter2@a/rides",
            "kafka://u:hunter2@a%2Cb",
            "kafka://u:hunter2@a?host=b",
            "kafka://u:hunter2@a?mechanism=gssapi",
            "kafka://hunter2@a",
            "Endpoint=sb://a/;Password=hunter2",
            &format!("{HUB};EntityPath=other"),
        ] {
            assert!(!parse(text).err().unwrap().contains("hunter2"), "{text}");
        }
    }
}
