//! Encryption of what a cluster keeps outside its shards, and agreement among its nodes on the keys.
//!
//! The catalog and the cluster's own secrets are brought under a node's current key when it starts, and a shard when
//! that node claims it.

use std::time::Duration;

use bytes::Bytes;
use fanwise_engine::cluster::{LEASE, Registry, ShardId};
use fanwise_store::{KeyId, KeyUse, Keyring, StoreError, Table};
use tokio::time::{Instant, sleep};
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use crate::pool::{Connection, PAUSE, Parameters};
use crate::recent::record_key;
use crate::registry::{CATALOG_TIME, LOCK_CHARTER, Postgres};
use crate::setup::{self, State};
use crate::{Result, failure};

/// The contexts of the encrypted columns of `fanwise.charter`.
pub const SECRET: &[u8] = b"secret";
pub const PRIVATE_KEY: &[u8] = b"private key";

const IS_ENCRYPTED: &str = "SELECT FROM fanwise.migrations WHERE version = 0";

/// A killed node stays a member for this long, which must not keep its successor from starting.
const EXPIRY_TIME: Duration = LEASE.saturating_add(Duration::from_secs(1));

pub fn catalog_context(version: i64) -> Vec<u8> {
    [b"catalog", &version.to_be_bytes()[..]].concat()
}

impl Postgres {
    /// Without keys, the value stays as it is.
    pub fn encrypt(&self, context: &[u8], plain: &[u8]) -> Result<Vec<u8>> {
        let keys = self.keys.as_ref();
        keys.map_or_else(|| Ok(plain.into()), |keys| keys.encrypt(context, plain))
    }

    pub fn decrypt(&self, context: &[u8], value: Vec<u8>) -> Result<Bytes> {
        match &self.keys {
            Some(keys) => keys.decrypt(self.control().name(), context, value),
            None => Ok(value.into()),
        }
    }

    /// What a new row of `fanwise.editions` has after its content, as SQL. Only an encrypted cluster has the column.
    pub fn key_id_column(&self) -> String {
        let column = |keys: &Keyring| format!(", decode('{}', 'hex')", keys.current());
        self.keys.as_ref().map(column).unwrap_or_default()
    }

    /// What the catalog, the shards and the members need. `None` if the cluster is not encrypted.
    pub async fn key_use(&self) -> Result<Option<KeyUse>> {
        if self.control().query(IS_ENCRYPTED, &[]).await?.is_empty() {
            return Ok(None);
        }
        // Members come first: a key that none of them writes with cannot be added to a shard meanwhile.
        let sql = "SELECT key_ids FROM fanwise.nodes WHERE renewed > clock_timestamp() - make_interval(secs => $1)
            UNION SELECT key_id FROM fanwise.editions UNION SELECT secret FROM fanwise.charter";
        let rows = self
            .control()
            .query(sql, &[(&LEASE.as_secs_f64(), Type::FLOAT8)])
            .await?;
        let mut whole = KeyUse {
            needed: rows
                .iter()
                .filter_map(|row| KeyId::of(row.get(0)))
                .collect(),
            has_plain_text: false,
        };
        for shard in ShardId::all() {
            let (sql, key) = (
                "SELECT value FROM fanwise.records WHERE key = $1",
                record_key(shard, Table::Index, KeyUse::RECORD),
            );
            let rows = self
                .database(shard)
                .control
                .query(sql, &[(&key, Type::BYTEA)])
                .await?;
            let own = KeyUse::decode(rows.first().map(|row| row.get(0)));
            whole.needed.extend(own.needed);
            whole.has_plain_text |= own.has_plain_text;
        }
        Ok(Some(whole))
    }
}

/// Refuses a node whose keys cannot read the cluster. It changes nothing.
pub async fn check_keys(postgres: &Postgres) -> Result<()> {
    match (postgres.key_use().await?, &postgres.keys) {
        (None, _) => Ok(()),
        (Some(key_use), Some(keys)) => keys.require(key_use.needed),
        (Some(_), None) => Err(StoreError::NoKey {
            store: postgres.control().name().into(),
        }),
    }
}

/// Encrypts the catalog and the cluster's secrets with the current key, once every member can read that.
pub async fn adopt_current_key(postgres: &Postgres, keys: &Keyring) -> Result<()> {
    let give_up = Instant::now() + EXPIRY_TIME;
    while let Some(refusal) = member_without(postgres, keys.current()).await? {
        if Instant::now() > give_up {
            return Err(failure(refusal));
        }
        sleep(PAUSE).await;
    }
    let transaction = Transaction {
        connection: postgres.control().take().await?,
        postgres,
    };
    transaction.run(LOCK_CHARTER).await?;
    let was_encrypted = !transaction.query(IS_ENCRYPTED, &[]).await?.is_empty();
    if !was_encrypted {
        transaction
            .run(include_str!("schema-encrypted.sql"))
            .await?;
    }
    transaction.encrypt_secrets(was_encrypted).await?;
    transaction
        .encrypt_catalog(was_encrypted, keys.current())
        .await?;
    transaction.run("COMMIT").await?;
    postgres.control().give_back(transaction.connection);
    Ok(())
}

/// Says which member could not read what is encrypted with `key`.
async fn member_without(postgres: &Postgres, key: KeyId) -> Result<Option<String>> {
    postgres.evict(&[]).await?;
    let members = postgres
        .control()
        .query("SELECT * FROM fanwise.nodes", &[])
        .await?;
    Ok(members.iter().find_map(|member| {
        let address: &str = member.get("address");
        match member.try_get("key_ids") {
            Ok(ids) if KeyId::split(ids).any(|it| it == key) => None,
            Ok(_) => Some(format!(
                "the node {address} lacks the encryption key {key}; restart every node with it as a later line of the key file, and only then put it first"
            )),
            Err(_) => Some(format!(
                "the node {address} runs without encryption; stop every node before you start one with --encryption-key-file"
            )),
        }
    }))
}

struct Transaction<'a> {
    postgres: &'a Postgres,
    connection: Connection,
}

impl Transaction<'_> {
    async fn run(&self, script: &str) -> Result<()> {
        let step = self.connection.client.batch_execute(script);
        self.postgres.control().within(CATALOG_TIME, step).await
    }

    async fn query(&self, sql: &str, parameters: &Parameters<'_>) -> Result<Vec<Row>> {
        let step = self.connection.client.query_typed(sql, parameters);
        self.postgres.control().within(CATALOG_TIME, step).await
    }

    async fn encrypt_secrets(&self, was_encrypted: bool) -> Result<()> {
        let postgres = self.postgres;
        let charter = &self.query("SELECT * FROM fanwise.charter", &[]).await?[0];
        let (mut secret, mut certificate, mut private_key): (Vec<u8>, Vec<u8>, Vec<u8>) = (
            charter.get("secret"),
            charter.get("certificate"),
            charter.get("private_key"),
        );
        if was_encrypted {
            secret = postgres.decrypt(SECRET, secret)?.into();
            private_key = postgres.decrypt(PRIVATE_KEY, private_key)?.into();
        } else {
            // These have lain in the database as plain text. The secret must stay once receipts rest on it.
            (certificate, private_key) = setup::new_certificate()?;
            if charter.get::<_, &str>("state") != State::Ready.name() {
                secret = setup::random::<32>()?.into();
            }
        }
        let parameters = [
            (&postgres.encrypt(SECRET, &secret)? as _, Type::BYTEA),
            (&certificate as _, Type::BYTEA),
            (
                &postgres.encrypt(PRIVATE_KEY, &private_key)? as _,
                Type::BYTEA,
            ),
        ];
        let sql = "UPDATE fanwise.charter SET secret = $1, certificate = $2, private_key = $3";
        self.query(sql, &parameters).await.map(drop)
    }

    async fn encrypt_catalog(&self, was_encrypted: bool, current: KeyId) -> Result<()> {
        let (mut versions, mut contents, current) = (Vec::<i64>::new(), Vec::new(), &current.0[..]);
        let sql = "SELECT version, content FROM fanwise.editions WHERE key_id <> $1";
        for row in self.query(sql, &[(&current, Type::BYTEA)]).await? {
            let (context, content): (_, Vec<u8>) = (catalog_context(row.get(0)), row.get(1));
            let plain = match was_encrypted {
                true => self.postgres.decrypt(&context, content)?,
                false => content.into(),
            };
            versions.push(row.get(0));
            contents.push(self.postgres.encrypt(&context, &plain)?);
        }
        let sql = "UPDATE fanwise.editions SET key_id = $1, content = new.content
            FROM unnest($2, $3) AS new (version, content) WHERE editions.version = new.version";
        let parameters = [
            (&current as _, Type::BYTEA),
            (&versions as _, Type::INT8_ARRAY),
            (&contents as _, Type::BYTEA_ARRAY),
        ];
        self.query(sql, &parameters).await.map(drop)
    }
}
