//! Cosmos DB's NoSQL API: one write for each row.

use std::fmt::Write;

use async_trait::async_trait;
use fanwise_sql::{same_name, write_json_string};
use reqwest::{Method, RequestBuilder, StatusCode};

use super::output::Collection;
use super::overwrite::{Expect, Item, Keyed};
use super::{Account, Client, Reply, check_key, date_header, derived_key, encode};
use crate::{Error, Origin, Row, fitting};

/// The first that knows hierarchical partition keys.
const API_VERSION: &str = "2020-07-15";
/// The service sets these itself, whatever a document says.
const RESERVED_FIELDS: [&str; 6] = ["id", "_rid", "_self", "_etag", "_attachments", "_ts"];
const BATCH_ROWS_MAX: usize = 256;
const DOCUMENT_BYTES_MAX: usize = 2_000_000;
const ID_BYTES_MAX: usize = 1023;
const PARTITION_KEY_BYTES_MAX: usize = 2048;

pub(super) struct Container {
    client: Client,
    /// As signatures spell it.
    link: String,
    /// As URLs spell it.
    path: String,
    /// More than one for a hierarchical key.
    partition_columns: Vec<String>,
    id_column: Option<String>,
    is_fenced: bool,
}

pub(super) fn check_names(database: &str, container: &str) -> Result<(), String> {
    for (what, name) in [("database", database), ("container", container)] {
        if name.trim_matches('.').is_empty() {
            return Err(format!("{what} needs a name"));
        }
        check_key(what, name, name.len() > 255).map_err(|error| error.to_string())?;
    }
    Ok(())
}

impl Container {
    pub async fn open(
        client: Client,
        database: &str,
        name: &str,
        id_column: Option<String>,
        is_fenced: bool,
    ) -> Result<Self, Error> {
        let mut container = Self {
            client,
            link: format!("dbs/{database}/colls/{name}"),
            path: format!("dbs/{}/colls/{}", encode(database), encode(name)),
            partition_columns: Vec::new(),
            id_column,
            is_fenced,
        };
        let reply =
            Reply::to(container.request(Method::GET, "colls", &container.link, &container.path))
                .await?;
        if reply.status == StatusCode::NOT_FOUND {
            return Err(Error::unavailable(format!(
                "the database {database} has no container {name}; create it"
            )));
        }
        let description = serde_json::from_str::<serde_json::Value>(&reply.body).ok();
        let description = description
            .filter(|_| reply.status.is_success())
            .ok_or_else(|| reply.unavailable())?;
        for path in description["partitionKey"]["paths"]
            .as_array()
            .into_iter()
            .flatten()
        {
            let column = path
                .as_str()
                .and_then(|it| it.strip_prefix('/'))
                .filter(|it| !it.contains('/'));
            let column = column.ok_or_else(|| {
                Error::unavailable(format!("the partition key {path} is not at the top level"))
            })?;
            container
                .partition_columns
                .push(column.trim_matches('"').into());
        }
        Ok(container)
    }

    /// Its partition is the header that names it.
    fn document(&self, origin: &Origin, row: &Row) -> Result<Item, Error> {
        let id = match &self.id_column {
            Some(column) => row.key(column)?,
            None => derived_key(origin, row),
        };
        if id.is_empty() {
            return Err(Error::Unfit("the id is empty".into()));
        }
        // A URL cannot name such a document, and a fenced write must read it.
        if self.is_fenced && [".", ".."].contains(&&*id) {
            return Err(Error::Unfit(format!(
                "in a cluster, the id cannot be {id:?}"
            )));
        }
        check_key("the id", &id, id.len() > ID_BYTES_MAX)?;
        let mut partition = Vec::new();
        for column in &self.partition_columns {
            let key = if column == "id" {
                id.clone()
            } else {
                row.key(column)?
            };
            if column != "id" && !row.fields().any(|(name, _)| name == column) {
                return Err(Error::Unfit(format!(
                    "the partition key column must be spelled {column:?}"
                )));
            }
            if key.len() > PARTITION_KEY_BYTES_MAX {
                return Err(Error::Unfit(format!(
                    "the partition key {column:?} is over {PARTITION_KEY_BYTES_MAX} bytes"
                )));
            }
            partition.push(key);
        }
        let mut json = b"{\"id\":".to_vec();
        write_json_string(&id, &mut json);
        let is_id = |name| {
            name == "id"
                && self
                    .id_column
                    .as_ref()
                    .is_some_and(|it| same_name(it, name))
        };
        for (name, value) in row.fields().filter(|(name, _)| !is_id(*name)) {
            let name = field_name(row, name);
            json.push(b',');
            write_json_string(&name, &mut json);
            json.push(b':');
            match self.partition_columns.iter().position(|it| *it == name) {
                Some(at) => write_json_string(&partition[at], &mut json),
                None => value.write_json(&mut json),
            }
        }
        json.push(b'}');
        if json.len() > DOCUMENT_BYTES_MAX {
            return Err(Error::Unfit("the document is over 2 MB".into()));
        }
        Ok(Item {
            partition: partition_header(&partition),
            id,
            json: String::from_utf8_lossy(&json).into_owned(),
        })
    }
}

/// A column whose name the service reserves is kept as `row_id`, `row__ts` and so on.
fn field_name(row: &Row, column: &str) -> String {
    let mut name = column.to_owned();
    if RESERVED_FIELDS.contains(&column) {
        while row.fields().any(|(taken, _)| taken == name) {
            name.insert_str(0, "row_");
        }
    }
    name
}

/// A JSON array in ASCII, as a header must be.
fn partition_header(keys: &[String]) -> String {
    let mut header = String::new();
    for unit in serde_json::Value::from(keys).to_string().encode_utf16() {
        match unit {
            0x20..0x7f => header.push(unit as u8 as char),
            _ => write!(header, "\\u{unit:04x}").expect("a string takes any text"),
        }
    }
    header
}

fn authorization(account: &Account, method: &Method, kind: &str, link: &str, date: &str) -> String {
    let (method, date) = (method.as_str().to_lowercase(), date.to_lowercase());
    encode(&format!(
        "type=master&ver=1.0&sig={}",
        account.sign(&format!("{method}\n{kind}\n{link}\n{date}\n\n"))
    ))
}

impl Container {
    fn request(&self, method: Method, kind: &str, link: &str, path: &str) -> RequestBuilder {
        let (Client { account, http }, date) = (&self.client, date_header());
        let authorization = authorization(account, &method, kind, link, &date);
        http.request(method, account.url(path))
            .header("authorization", authorization)
            .header("x-ms-date", date)
            .header("x-ms-version", API_VERSION)
    }

    /// A `POST` goes to the container, and any other method to the document itself.
    fn about(&self, method: Method, document: &Item) -> RequestBuilder {
        let (mut link, mut path) = (self.link.clone(), format!("{}/docs", self.path));
        if method != Method::POST {
            link = format!("{link}/docs/{}", document.id);
            path = format!("{path}/{}", encode(&document.id));
        }
        let request = self.request(method, "docs", &link, &path);
        match self.partition_columns.is_empty() {
            true => request,
            false => request.header("x-ms-documentdb-partitionkey", &document.partition),
        }
    }
}

#[async_trait]
impl Keyed for Container {
    async fn put(&self, documents: &[&Item], expected: &[Expect]) -> Result<bool, Error> {
        let ([document], [expected]) = (documents, expected) else {
            return Err(Error::unavailable("a request takes one document"));
        };
        let request = match expected {
            Expect::Anything => {
                (self.about(Method::POST, document)).header("x-ms-documentdb-is-upsert", "True")
            }
            Expect::Nothing => self.about(Method::POST, document),
            Expect::Version(etag) => self.about(Method::PUT, document).header("if-match", etag),
        };
        let request = request
            .header("content-type", "application/json")
            .header("prefer", "return=minimal");
        let reply = Reply::to(request.body(document.json.clone())).await?;
        match reply.status {
            status if status.is_success() => Ok(true),
            StatusCode::CONFLICT if reply.body.to_lowercase().contains("unique index") => {
                // A creation may collide with the very document that the row is to replace.
                let is_creation = matches!(expected, Expect::Nothing);
                match is_creation && matches!(self.stored(document).await?, Expect::Version(_)) {
                    true => Ok(false),
                    false => Err(Error::Unfit(reply.message())),
                }
            }
            // Two upserts of one id can also collide, and succeed when repeated.
            StatusCode::CONFLICT | StatusCode::PRECONDITION_FAILED => Ok(false),
            StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE => {
                Err(Error::Unfit(reply.message()))
            }
            _ => Err(reply.unavailable()),
        }
    }

    async fn stored(&self, document: &Item) -> Result<Expect, Error> {
        Reply::to(self.about(Method::GET, document)).await?.stored()
    }
}

impl Collection for Container {
    fn items(&self, origin: &Origin, rows: &[Row]) -> Result<Vec<Item>, Error> {
        let rows = &rows[..rows.len().min(BATCH_ROWS_MAX)];
        fitting(rows, |row| self.document(origin, row))
    }

    fn requests(&self, documents: &[Item]) -> Vec<Vec<usize>> {
        (0..documents.len()).map(|at| vec![at]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Access;
    use crate::azure::Service;

    #[test]
    fn an_upsert_is_signed_as_the_service_expects() {
        let text = "AccountEndpoint=https://a.example:443/;AccountKey=ZmFud2lzZS10ZXN0LWtleQ==;";
        let account =
            Account::parse(Service::Cosmos, text, &Access::new("outputs".into())).unwrap();
        assert_eq!(
            authorization(
                &account,
                &Method::POST,
                "docs",
                "dbs/d/colls/c",
                "Thu, 01 Jan 2026 00:00:00 GMT"
            ),
            "type%3Dmaster%26ver%3D1.0%26sig%3DKqoXGD%2F0kLps8rWKAORsF199ryaGg4IRiElJcKvf99k%3D"
        );
    }

    #[test]
    fn a_partition_header_is_ascii() {
        assert_eq!(
            partition_header(&["é\"😀".into(), "b".into()]),
            r#"["\u00e9\"\ud83d\ude00","b"]"#
        );
    }
}
