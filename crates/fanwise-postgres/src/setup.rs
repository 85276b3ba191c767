//! What is fixed when a cluster is founded: its databases, its secret and its peers' certificate.
//!
//! Each database records them, and its own place in the list, in the one row of `fanwise.charter`.

use fanwise_engine::cluster::{Founding, Secret};
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use crate::encryption::{self, PRIVATE_KEY, SECRET};
use crate::peers::PEER_NAME;
use crate::pool::Pool;
use crate::registry::Postgres;
use crate::{Result, failure, schema};

pub struct ClusterKeys {
    pub secret: Secret,
    pub certificate: Vec<u8>,
    pub private_key: Vec<u8>,
}

/// Until it is ready, a cluster may still take in empty databases.
#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Forming,
    Restoring,
    Ready,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Forming => "forming",
            Self::Restoring => "restoring",
            Self::Ready => "ready",
        }
    }
}

pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(failure)?;
    Ok(bytes)
}

/// The certificate that nodes show each other, and its private key.
pub fn new_certificate() -> Result<(Vec<u8>, Vec<u8>)> {
    let keys = rcgen::generate_simple_self_signed([PEER_NAME.into()]).map_err(failure)?;
    Ok((keys.cert.der().to_vec(), keys.signing_key.serialize_der()))
}

async fn read(pool: &Pool) -> Result<Option<Row>> {
    if schema::version(pool).await? == 0 {
        return Ok(None);
    }
    Ok(pool
        .query("SELECT * FROM fanwise.charter", &[])
        .await?
        .pop())
}

/// Gives the cluster's keys, and first founds the cluster if the databases are empty.
pub async fn establish(postgres: &Postgres, purpose: State) -> Result<ClusterKeys> {
    let pools: Vec<&Pool> = postgres.databases.iter().map(|it| &*it.control).collect();
    let count = pools.len() as i32;
    // A wrong list of databases must be noticed before any of them is written to.
    let first = loop {
        if let Some(first) = read(pools[0]).await? {
            break first;
        }
        for (place, pool) in pools.iter().enumerate().skip(1) {
            if read(pool).await?.is_some() && read(pools[0]).await?.is_none() {
                return Err(misplaced(pool, place));
            }
        }
        schema::migrate(pools[0]).await?;
        let (certificate, private_key) = new_certificate()?;
        let sql = "INSERT INTO fanwise.charter SELECT true, $1, 0, $2, $3, $4, $5, $6 WHERE fanwise.guard() ON CONFLICT DO NOTHING";
        pools[0]
            .query(
                sql,
                &[
                    (&&random::<16>()?[..], Type::BYTEA),
                    (&count, Type::INT4),
                    (&purpose.name(), Type::TEXT),
                    (&&random::<32>()?[..], Type::BYTEA),
                    (&certificate, Type::BYTEA),
                    (&private_key, Type::BYTEA),
                ],
            )
            .await?;
    };
    check_place(&first, &first, pools[0], 0, pools.len())?;
    let state: &str = first.get("state");
    let name = pools[0].name();
    match (purpose, state == State::Restoring.name()) {
        (State::Restoring, false) => {
            return Err(failure(format!(
                "{name} already holds a cluster; restore into an empty database"
            )));
        }
        (State::Forming, true) => {
            return Err(failure(format!(
                "a restore into {name} has not finished; run it again"
            )));
        }
        _ => {}
    }
    if state != State::Ready.name() {
        for (place, pool) in (0..).zip(&pools).skip(1) {
            schema::migrate(pool).await?;
            let sql = "INSERT INTO fanwise.charter SELECT true, $1, $2, $3, 'ready' WHERE fanwise.guard() ON CONFLICT DO NOTHING";
            let cluster: &[u8] = first.get("cluster");
            pool.query(
                sql,
                &[
                    (&cluster, Type::BYTEA),
                    (&place, Type::INT4),
                    (&count, Type::INT4),
                ],
            )
            .await?;
        }
    }
    verify(postgres).await?;
    encryption::check_keys(postgres).await?;
    for pool in &pools {
        schema::migrate(pool).await?;
    }
    if let Some(keys) = &postgres.keys {
        encryption::adopt_current_key(postgres, keys).await?;
    }
    let sql =
        "UPDATE fanwise.charter SET state = 'ready' WHERE state = 'forming' AND fanwise.guard()";
    pools[0].query(sql, &[]).await?;
    // Encrypting the cluster, here or on another node, has replaced what was read above.
    let charter = &pools[0].query("SELECT * FROM fanwise.charter", &[]).await?[0];
    let secret = postgres.decrypt(SECRET, charter.get("secret"))?;
    Ok(ClusterKeys {
        secret: secret[..].try_into().map_err(failure)?,
        certificate: charter.get("certificate"),
        private_key: postgres
            .decrypt(PRIVATE_KEY, charter.get("private_key"))?
            .into(),
    })
}

/// Checks that the databases are one cluster's, all of them and in order.
pub async fn verify(postgres: &Postgres) -> Result<()> {
    let mut first = None;
    for (place, database) in postgres.databases.iter().enumerate() {
        let pool = &database.control;
        let empty = || {
            failure(format!(
                "{} holds no part of a fanwise cluster",
                pool.name()
            ))
        };
        let own = read(pool).await?.ok_or_else(empty)?;
        check_place(
            &own,
            first.as_ref().unwrap_or(&own),
            pool,
            place,
            postgres.databases.len(),
        )?;
        first.get_or_insert(own);
    }
    Ok(())
}

fn check_place(own: &Row, first: &Row, pool: &Pool, place: usize, count: usize) -> Result<()> {
    let databases: i32 = own.get("databases");
    if own.get::<_, &[u8]>("cluster") != first.get::<_, &[u8]>("cluster")
        || own.get::<_, i32>("place") != place as i32
    {
        return Err(misplaced(pool, place));
    }
    if databases != count as i32 {
        return Err(failure(format!(
            "the cluster was founded on {databases} database(s), but --store names {count}"
        )));
    }
    Ok(())
}

fn misplaced(pool: &Pool, place: usize) -> fanwise_store::StoreError {
    failure(format!(
        "{} is not database {} of this cluster; give every node the same stores in the same order",
        pool.name(),
        place + 1
    ))
}

pub fn overtaken() -> fanwise_store::StoreError {
    failure("another restore into this database has taken over")
}

/// Fails if a later restore than that of `epoch` has opened shard 0, and so may have emptied it.
pub async fn finish_restoring(postgres: &Postgres, epoch: i64, founded: Founding) -> Result<()> {
    let (version, secret) = (
        founded.catalog.version as i64,
        postgres.encrypt(SECRET, &founded.secret)?,
    );
    let content = postgres.encrypt(
        &encryption::catalog_context(version),
        &founded.catalog.content,
    )?;
    let sql = format!("WITH ours AS (
            SELECT 1 FROM fanwise.fences WHERE shard = 0 AND epoch = $4 AND fanwise.guard() FOR UPDATE
        ), readied AS (
            UPDATE fanwise.charter SET state = 'ready', secret = $1 WHERE state = 'restoring' AND EXISTS (SELECT FROM ours) RETURNING 1
        ), founded AS (INSERT INTO fanwise.editions SELECT $2, $3{} FROM readied) SELECT 1 FROM ours", postgres.key_id_column());
    let parameters = [
        (&secret as _, Type::BYTEA),
        (&version as _, Type::INT8),
        (&content as _, Type::BYTEA),
        (&epoch as _, Type::INT8),
    ];
    let ours = postgres.control().persist(&sql, &parameters).await?;
    ours.first().map(drop).ok_or_else(overtaken)
}
