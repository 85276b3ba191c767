//! Azure Table: whole entities, in batches of one partition each.

use std::collections::BTreeMap;

use async_trait::async_trait;
use fanwise_sql::{Value, same_name};
use reqwest::{Method, RequestBuilder, StatusCode};
use serde_json::json;

use super::output::Collection;
use super::overwrite::{Expect, Item, Keyed};
use super::{Client, Reply, check_key, date_header, derived_key, encode};
use crate::{Error, Origin, Row, digits, fitting};

const BATCH_ROWS_MAX: usize = 1000;
const REQUEST_ENTITIES_MAX: usize = 100;
/// Leaves room for each entity's URL and headers below the service's 4 MiB.
const REQUEST_BYTES_MAX: usize = 2 << 20;
const ENTITY_BYTES_MAX: usize = 1 << 20;
const PROPERTIES_MAX: usize = 252;
/// The service counts two bytes for each UTF-16 unit: 1 KiB for a key, 64 KiB for a string.
const KEY_UNITS_MAX: usize = 512;
const STRING_UNITS_MAX: usize = 32 << 10;
const SYSTEM_KEYS: [&str; 2] = ["PartitionKey", "RowKey"];

pub(super) struct Table {
    pub client: Client,
    pub name: String,
    pub key_columns: Option<(String, String)>,
}

pub(super) fn check_name(name: &str) -> Result<(), String> {
    let is_plain = name.starts_with(|it: char| it.is_ascii_alphabetic())
        && name.bytes().all(|it| it.is_ascii_alphanumeric());
    if !is_plain || !(3..=63).contains(&name.len()) || name.eq_ignore_ascii_case("tables") {
        return Err(
            "an Azure table's name has 3 to 63 letters and digits, and starts with a letter".into(),
        );
    }
    Ok(())
}

impl Table {
    pub async fn create_if_missing(&self) -> Result<(), Error> {
        let body = json!({ "TableName": self.name }).to_string();
        let reply = post(&self.client, "Tables", "application/json", body).await?;
        match reply.status.is_success() || reply.status == StatusCode::CONFLICT {
            true => Ok(()),
            false => Err(reply.unavailable()),
        }
    }

    fn keys(&self, origin: &Origin, row: &Row) -> Result<(String, String), Error> {
        let columns = match &self.key_columns {
            Some((partition, row)) => [partition.as_str(), row],
            None if row.fields().any(|(name, _)| is_system_key(name)) => SYSTEM_KEYS,
            None => {
                // Such as 2026-03-02T09.
                let hour = format!("{:.13}", row.timestamp.to_string());
                return Ok((hour, derived_key(origin, row)));
            }
        };
        let key = |column: &str| {
            let key = row.key(column)?;
            check_key(
                &format!("the key column {column:?}"),
                &key,
                key.encode_utf16().count() > KEY_UNITS_MAX,
            )?;
            Ok::<_, Error>(key)
        };
        Ok((key(columns[0])?, key(columns[1])?))
    }

    fn entity(&self, origin: &Origin, row: &Row) -> Result<Item, Error> {
        let keys = self.keys(origin, row)?;
        let mut entity = json!({ "PartitionKey": keys.0, "RowKey": keys.1 });
        let is_key = |name: &str| match &self.key_columns {
            Some((partition, row)) => {
                is_system_key(name) && (same_name(name, partition) || same_name(name, row))
            }
            None => is_system_key(name),
        };
        for (at, (name, value)) in row
            .fields()
            .filter(|(name, value)| !is_key(name) && !value.is_null())
            .enumerate()
        {
            if at == PROPERTIES_MAX {
                return Err(Error::Unfit(format!(
                    "an entity has at most {PROPERTIES_MAX} properties"
                )));
            }
            check_property(name)?;
            let (json, annotation) = match value {
                Value::Bit(bit) => (json!(bit), None),
                Value::BigInt(number) => (json!(number.to_string()), Some("Edm.Int64")),
                // A number with more digits than a double has is kept as text.
                _ if let Some(number) = digits::exact_float(value) => {
                    (json!(number), Some("Edm.Double"))
                }
                Value::DateTime(timestamp) => (json!(timestamp.to_string()), Some("Edm.DateTime")),
                _ => (json!(value.to_string()), None),
            };
            if json
                .as_str()
                .is_some_and(|it| it.encode_utf16().count() > STRING_UNITS_MAX)
            {
                return Err(Error::Unfit(format!("the column {name:?} is over 64 KiB")));
            }
            if let Some(annotation) = annotation {
                entity[format!("{name}@odata.type")] = annotation.into();
            }
            entity[name] = json;
        }
        match entity.to_string() {
            json if json.len() > ENTITY_BYTES_MAX => {
                Err(Error::Unfit("the entity is over 1 MiB".into()))
            }
            json => Ok(Item {
                partition: keys.0,
                id: keys.1,
                json,
            }),
        }
    }

    fn path(&self, entity: &Item) -> String {
        let [p, r] = [&entity.partition, &entity.id].map(|key| encode(&key.replace('\'', "''")));
        format!("{}(PartitionKey='{p}',RowKey='{r}')", self.name)
    }

    /// One operation of a change set.
    fn part(&self, entity: &Item, expected: &Expect) -> String {
        let (method, path, header) = match expected {
            Expect::Anything => ("PUT", self.path(entity), String::new()),
            Expect::Nothing => (
                "POST",
                self.name.clone(),
                "Prefer: return-no-content\r\n".into(),
            ),
            Expect::Version(etag) => ("PUT", self.path(entity), format!("If-Match: {etag}\r\n")),
        };
        let (url, json) = (self.client.account.url(&path), &entity.json);
        format!(
            "Content-Type: application/http\r\nContent-Transfer-Encoding: binary\r\n\r\n\
             {method} {url} HTTP/1.1\r\nContent-Type: application/json\r\nAccept: application/json;odata=nometadata\r\n\
             {header}DataServiceVersion: 3.0\r\n\r\n{json}\r\n"
        )
    }
}

impl Collection for Table {
    fn items(&self, origin: &Origin, rows: &[Row]) -> Result<Vec<Item>, Error> {
        let rows = &rows[..rows.len().min(BATCH_ROWS_MAX)];
        fitting(rows, |row| self.entity(origin, row))
    }

    /// One request takes entities of one partition. They come in the order of each one's first entity.
    fn requests(&self, entities: &[Item]) -> Vec<Vec<usize>> {
        let (mut sets, mut open) = (Vec::<Vec<usize>>::new(), BTreeMap::new());
        for (at, entity) in entities.iter().enumerate() {
            let (set, bytes) = open.entry(&entity.partition).or_insert((usize::MAX, 0));
            *bytes += entity.json.len();
            match sets.get_mut(*set) {
                Some(set) if set.len() < REQUEST_ENTITIES_MAX && *bytes <= REQUEST_BYTES_MAX => {
                    set.push(at)
                }
                _ => {
                    (*set, *bytes) = (sets.len(), entity.json.len());
                    sets.push(vec![at]);
                }
            }
        }
        sets
    }
}

#[async_trait]
impl Keyed for Table {
    async fn put(&self, entities: &[&Item], expected: &[Expect]) -> Result<bool, Error> {
        let parts = entities.iter().zip(expected);
        let parts = parts.map(|(entity, expected)| self.part(entity, expected));
        commit(&self.client, parts.collect()).await
    }

    async fn stored(&self, entity: &Item) -> Result<Expect, Error> {
        let read = request(
            &self.client,
            Method::GET,
            &self.path(entity),
            "application/json",
        );
        Reply::to(read.query(&[("$select", "RowKey")]))
            .await?
            .stored()
    }
}

fn is_system_key(name: &str) -> bool {
    SYSTEM_KEYS.iter().any(|it| same_name(it, name))
}

fn check_property(name: &str) -> Result<(), Error> {
    let is_identifier = name.starts_with(|it: char| it.is_alphabetic() || it == '_')
        && name.chars().all(|it| it.is_alphanumeric() || it == '_');
    // The service would discard a property that has the name of one of its own.
    if !is_identifier
        || name.chars().count() > 255
        || name == "Timestamp"
        || SYSTEM_KEYS.contains(&name)
    {
        let shown: String = name.chars().take(80).collect();
        return Err(Error::Unfit(format!(
            "{shown:?} cannot name an entity's property; rename it with AS"
        )));
    }
    Ok(())
}

async fn post(
    client: &Client,
    path: &str,
    content_type: &str,
    body: String,
) -> Result<Reply, Error> {
    Reply::to(request(client, Method::POST, path, content_type).body(body)).await
}

fn request(client: &Client, method: Method, path: &str, content_type: &str) -> RequestBuilder {
    let (Client { account, http }, date) = (client, date_header());
    let resource = format!("/{}{}/{path}", account.name, account.endpoint.path());
    let signature = account.sign(&format!("{method}\n\n{content_type}\n{date}\n{resource}"));
    http.request(method, account.url(path))
        .header(
            "authorization",
            format!("SharedKey {}:{signature}", account.name),
        )
        .header("x-ms-date", date)
        .header("x-ms-version", "2019-02-02")
        .header("dataserviceversion", "3.0")
        .header("accept", "application/json;odata=nometadata")
        .header("content-type", content_type)
}

/// Returns false if an entity was not as expected.
async fn commit(client: &Client, parts: Vec<String>) -> Result<bool, Error> {
    // No row can hold its own digest, so none can end its part early.
    let digest = ring::digest::digest(&ring::digest::SHA256, parts.concat().as_bytes());
    let id: String = digest.as_ref()[..16]
        .iter()
        .map(|it| format!("{it:02x}"))
        .collect();
    let (batch, set) = (format!("batch_{id}"), format!("changeset_{id}"));
    let changes = parts.join(&format!("--{set}\r\n"));
    let body = format!(
        "--{batch}\r\nContent-Type: multipart/mixed; boundary={set}\r\n\r\n--{set}\r\n{changes}--{set}--\r\n--{batch}--\r\n"
    );
    let mut reply = post(
        client,
        "$batch",
        &format!("multipart/mixed; boundary={batch}"),
        body,
    )
    .await?;
    if reply.status != StatusCode::ACCEPTED {
        return Err(reply.unavailable());
    }
    // The batch is "accepted" even if it failed: the statuses inside tell.
    let status = |line: &str| {
        line.strip_prefix("HTTP/1.1 ")?
            .get(..3)?
            .parse::<StatusCode>()
            .ok()
    };
    let statuses: Vec<_> = reply.body.lines().filter_map(status).collect();
    let Some(failed) = statuses.iter().find(|it| !it.is_success()) else {
        return match statuses.len() == parts.len() {
            true => Ok(true),
            false => Err(Error::unavailable(
                "the answer to a batch does not confirm every entity",
            )),
        };
    };
    reply.status = *failed;
    reply.body = reply
        .body
        .lines()
        .find(|it| it.starts_with('{'))
        .unwrap_or_default()
        .into();
    let exists = reply.status == StatusCode::CONFLICT && reply.body.contains("EntityAlreadyExists");
    if exists || reply.status == StatusCode::PRECONDITION_FAILED {
        return Ok(false);
    }
    Err(match reply.status {
        _ if reply.body.contains("TableNotFound") => Error::table_is_gone(),
        StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE => Error::Unfit(reply.message()),
        _ => reply.unavailable(),
    })
}
