//! Cosmos DB and Azure Table over REST. Both overwrite by key, so they keep no count of rows.

mod cosmos;
mod output;
mod overwrite;
mod table;

pub(crate) use output::AzureOutput;

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::fmt::rfc2822;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::HeaderMap;
use reqwest::{RequestBuilder, StatusCode};
use ring::hmac;

use self::overwrite::Expect;
use crate::endpoint::{ConnectionString, Endpoint};
use crate::{Access, Error, Origin, Row, Url};

const REPLY_BYTES_MAX: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(crate) enum Service {
    Cosmos,
    Table,
}

/// A place in an account of Cosmos DB or Azure Storage.
#[derive(Clone, Debug, PartialEq)]
pub enum Azure {
    Cosmos {
        database: String,
        container: String,
        id: Option<String>,
    },
    /// `keys` names the columns of the partition key and the row key.
    Table {
        name: String,
        keys: Option<(String, String)>,
    },
}

impl Azure {
    pub(crate) fn service(&self) -> Service {
        match self {
            Self::Cosmos { .. } => Service::Cosmos,
            Self::Table { .. } => Service::Table,
        }
    }

    pub(crate) fn check_names(&self) -> Result<(), String> {
        match self {
            Self::Cosmos {
                database,
                container,
                ..
            } => cosmos::check_names(database, container),
            Self::Table { name, .. } => table::check_name(name),
        }
    }
}

/// What a connection string says.
pub(crate) struct Account {
    endpoint: Endpoint,
    name: String,
    key: hmac::Key,
}

impl Account {
    pub fn parse(service: Service, text: &str, access: &Access) -> Result<Self, String> {
        let settings = ConnectionString::parse(text);
        let get = |name| settings.get(name);
        let (endpoint, name, form) = match service {
            Service::Cosmos => (
                get("accountendpoint"),
                Some(String::new()),
                "AccountEndpoint=https://…;AccountKey=…",
            ),
            Service::Table => {
                let suffix = get("endpointsuffix").unwrap_or("core.windows.net".into());
                let usual = get("accountname").map(|name| format!("https://{name}.table.{suffix}"));
                (
                    get("tableendpoint").or(usual),
                    get("accountname"),
                    "AccountName=…;AccountKey=…",
                )
            }
        };
        let endpoint = endpoint.and_then(|it| Endpoint::parse(&it));
        let key = get("accountkey").and_then(|it| BASE64_STANDARD.decode(it).ok());
        let (Some(endpoint), Some(name), Some(key)) = (endpoint, name, key) else {
            return Err(format!("the connection string must look like {form}"));
        };
        endpoint.check(&settings, access)?;
        Ok(Self {
            endpoint,
            name,
            key: hmac::Key::new(hmac::HMAC_SHA256, &key),
        })
    }

    fn sign(&self, text: &str) -> String {
        BASE64_STANDARD.encode(hmac::sign(&self.key, text.as_bytes()))
    }

    /// `path` is percent-encoded and has no leading slash.
    fn url(&self, path: &str) -> String {
        format!("{}/{path}", self.endpoint.as_str())
    }
}

struct Client {
    account: Account,
    http: reqwest::Client,
}

impl Client {
    fn new(service: Service, url: &Url, access: &Access) -> Result<Self, Error> {
        let account = url
            .resolve(access)
            .and_then(|it| Account::parse(service, &it, access));
        let account = account.map_err(Error::unavailable)?;
        let http = account.endpoint.client()?;
        Ok(Self { account, http })
    }
}

struct Reply {
    status: StatusCode,
    retry_after: Option<Duration>,
    etag: Option<String>,
    body: String,
}

impl Reply {
    async fn to(request: RequestBuilder) -> Result<Self, Error> {
        let failed = |error: reqwest::Error| Error::caused_by(&error.without_url());
        let mut response = request.send().await.map_err(failed)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            body.extend(chunk.iter().take(REPLY_BYTES_MAX - body.len()));
        }
        let body = String::from_utf8_lossy(&body).into_owned();
        let etag = response.headers().get("etag");
        Ok(Self {
            status: response.status(),
            retry_after: retry_after(response.headers()),
            etag: etag.and_then(|it| it.to_str().ok()).map(Into::into),
            body,
        })
    }

    /// What the answer to a read of one item says is stored.
    fn stored(self) -> Result<Expect, Error> {
        match (self.status, &self.etag) {
            (StatusCode::OK, Some(etag)) => Ok(Expect::Version(etag.clone())),
            (StatusCode::NOT_FOUND, _) => Ok(Expect::Nothing),
            _ => Err(self.unavailable()),
        }
    }

    fn message(&self) -> String {
        // The answer to a wrong key quotes the signature.
        let is_refusal = matches!(
            self.status,
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN
        );
        let detail = if is_refusal {
            "check the account's key, firewall and quota"
        } else {
            self.body.trim()
        };
        format!(
            "{}: {}",
            self.status,
            detail.chars().take(400).collect::<String>()
        )
    }

    fn unavailable(&self) -> Error {
        Error::Unavailable {
            message: self.message(),
            retry_after: self.retry_after,
        }
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| headers.get(name)?.to_str().ok();
    let seconds = |text: &str, scale: f64| {
        Duration::try_from_secs_f64(text.parse::<f64>().ok()? * scale).ok()
    };
    text("x-ms-retry-after-ms")
        .and_then(|it| seconds(it, 0.001))
        .or_else(|| {
            let text = text("retry-after")?;
            let until = || rfc2822::DateTimeParser::new().parse_timestamp(text).ok();
            seconds(text, 1.0).or_else(|| {
                until()?
                    .duration_since(jiff::Timestamp::now())
                    .try_into()
                    .ok()
            })
        })
}

/// The services compare it with their own clock, so it comes from the system's.
fn date_header() -> String {
    rfc2822::DateTimePrinter::new()
        .timestamp_to_rfc9110_string(&jiff::Timestamp::now())
        .unwrap_or_default()
}

fn encode(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'-')
        .remove(b'_')
        .remove(b'.')
        .remove(b'~');
    utf8_percent_encode(text, RESERVED).to_string()
}

/// A key for a row that has none: the same on every replay and in every run, and sorted by time.
fn derived_key(origin: &Origin, row: &Row) -> String {
    format!(
        "{}_{:010}_{}.{}",
        row.timestamp,
        row.rank,
        origin.job,
        encode(&origin.output)
    )
}

fn check_key(what: &str, key: &str, is_too_long: bool) -> Result<(), Error> {
    if is_too_long || key.contains(|it: char| it.is_control() || "/\\#?".contains(it)) {
        return Err(Error::Unfit(format!(
            "{what} is too long, or holds / \\ # ? or a control character"
        )));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_storage_account_has_its_usual_endpoint() {
        let text = "DefaultEndpointsProtocol=https;AccountName=acct;AccountKey=a2V5cw==;EndpointSuffix=core.example";
        let account = Account::parse(Service::Table, text, &Access::new("outputs".into())).unwrap();
        assert_eq!(
            account.url("Tables"),
            "https://acct.table.core.example/Tables"
        );
    }

    #[test]
    fn retry_after_is_read_in_both_units() {
        for (name, value, millis) in [
            ("x-ms-retry-after-ms", "250", Some(250)),
            ("retry-after", "2", Some(2000)),
            ("retry-after", "-1", None),
        ] {
            let headers = HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]);
            assert_eq!(retry_after(&headers), millis.map(Duration::from_millis));
        }
    }

    #[test]
    fn plain_http_is_only_for_loopback_unless_the_string_opts_out() {
        for (endpoint, is_taken) in [
            ("https://db.example", true),
            ("http://db.example", false),
            ("http://db.example;SslMode=disable", true),
            ("http://127.0.0.1:10002", true),
        ] {
            for (service, key) in [(Service::Cosmos, "Account"), (Service::Table, "Table")] {
                let text = format!("AccountName=a;AccountKey=a2V5;{key}Endpoint={endpoint}");
                let account = Account::parse(service, &text, &Access::new("outputs".into()));
                assert_eq!(account.is_ok(), is_taken, "{text}");
            }
        }
    }
}
