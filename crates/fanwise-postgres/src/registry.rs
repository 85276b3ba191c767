//! Members, leases and the catalog's updates, as rows of the first database.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use fanwise_engine::Clock;
use fanwise_engine::cluster::{
    CatalogLock, CatalogUpdate, LEASE, Member, NodeId, Registry, Report, SHORT_LEASE, Secret,
    ShardId, View,
};
use fanwise_store::{KeyId, KeyUse, Keyring, Store, Totals};
use futures_util::future::join_all;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use crate::clock::DatabaseClock;
use crate::connector::Connector;
use crate::encryption::catalog_context;
use crate::memory::Memory;
use crate::pool::{Connection, Pool, STATEMENT_TIME};
use crate::space::Space;
use crate::store::{PostgresStore, raise_fence};
use crate::writer::Writer;
use crate::{Result, failure};

pub const UPDATES_AFTER: &str =
    "SELECT version, content FROM fanwise.editions WHERE version > $1 ORDER BY version";

/// How long a read or write of the catalog may take. A large one is written whole now and then.
pub const CATALOG_TIME: Duration = Duration::from_secs(10);

/// Begins a transaction that has the sole right to change the catalog.
pub const LOCK_CHARTER: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT fanwise.guard(); SELECT FROM fanwise.charter FOR UPDATE";

/// A catalog update that is cut off before its last bytes keeps the catalog locked, and no timeout of the database ends it.
const END_STALLED_EDIT: &str =
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity, fanwise.charter
    WHERE backend_xid = charter.xmax AND wait_event = 'ClientRead'
        AND query_start < clock_timestamp() - make_interval(secs => $1)";

/// Each kind of work has connections of its own, so that none can hold up another.
pub struct Database {
    pub control: Arc<Pool>,
    pub reads: Pool,
    pub writer: Writer,
    pub space: Arc<Space>,
    /// The same for all databases. A node sets its limit when it joins.
    pub memory: Arc<Memory>,
}

#[derive(Clone)]
pub struct Postgres {
    pub databases: Vec<Arc<Database>>,
    pub clock: Arc<DatabaseClock>,
    pub keys: Option<Keyring>,
    renewals: Arc<Pool>,
}

impl Postgres {
    pub fn new(urls: &[String], keys: Option<Keyring>) -> Result<Self> {
        if !(1..=ShardId::COUNT).contains(&urls.len()) {
            return Err(failure(format!(
                "a cluster has 1 to {} databases",
                ShardId::COUNT
            )));
        }
        let connectors: Vec<_> = urls
            .iter()
            .map(|url| Connector::for_store(url).map_err(failure))
            .collect::<Result<_>>()?;
        let memory = Arc::<Memory>::default();
        let database = |connector| {
            let control = Arc::new(Pool::new(connector, 2));
            Arc::new(Database {
                reads: control.sibling(3),
                writer: Writer::new(control.sibling(1)),
                space: <_>::default(),
                memory: memory.clone(),
                control,
            })
        };
        let databases: Vec<_> = connectors.iter().map(database).collect();
        Ok(Self {
            renewals: Arc::new(databases[0].control.sibling(1)),
            keys,
            databases,
            clock: <_>::default(),
        })
    }

    pub fn control(&self) -> &Arc<Pool> {
        &self.databases[0].control
    }

    pub fn database(&self, shard: ShardId) -> &Arc<Database> {
        &self.databases[self.database_of(shard)]
    }

    async fn read_view(&self, pool: &Pool) -> Result<View> {
        let sql = "SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint AS now, latest.version, nodes.*,
                (extract(epoch FROM clock_timestamp() - renewed) * 1000)::bigint AS age,
                ARRAY(SELECT shard FROM fanwise.leases WHERE node = nodes.id) AS shards
            FROM (SELECT coalesce(max(version), 0) AS version FROM fanwise.editions) AS latest
            LEFT JOIN fanwise.nodes ON true ORDER BY id";
        let asked = self.clock.elapsed();
        let rows = pool.query(sql, &[]).await?;
        let number = |row: &Row, column| row.get::<_, i64>(column).max(0) as u64;
        self.clock.observe(asked, number(&rows[0], "now"));
        let mut view = View {
            catalog_version: number(&rows[0], "version"),
            ..View::default()
        };
        for row in &rows {
            let Some(id) = row.get("id") else { continue };
            for shard in row.get::<_, Vec<i32>>("shards") {
                view.owners[shard as usize] = Some(id);
            }
            view.members.push(Member {
                id,
                address: row.get("address"),
                age: Duration::from_millis(number(row, "age")),
                report: Report {
                    catalog_version: number(row, "catalog_version"),
                    silent: row.get("silent"),
                    // `fanwise cluster status` also reads a schema that has not been migrated.
                    reaches_stores: row.try_get("reaches_stores").unwrap_or(None),
                },
            });
        }
        Ok(view)
    }

    pub fn updates(&self, rows: Vec<Row>) -> Result<Vec<CatalogUpdate>> {
        let update = |row: Row| {
            Ok(CatalogUpdate {
                version: row.get::<_, i64>(0) as u64,
                content: self.decrypt(&catalog_context(row.get(0)), row.get(1))?,
            })
        };
        rows.into_iter().map(update).collect()
    }
}

#[async_trait]
impl Registry for Postgres {
    async fn join(&self, address: &str) -> Result<NodeId> {
        let key_ids = self.keys.as_ref().map(|it| KeyId::join(it.ids()));
        let sql = match key_ids {
            None => {
                "INSERT INTO fanwise.nodes (address, schema_version) SELECT $1, $3 WHERE fanwise.guard() RETURNING id"
            }
            Some(_) => {
                "INSERT INTO fanwise.nodes (address, key_ids, schema_version) SELECT $1, $2, $3 WHERE fanwise.guard() RETURNING id"
            }
        };
        let parameters = [
            (&address as _, Type::TEXT),
            (&key_ids as _, Type::BYTEA),
            (&crate::schema::VERSION as _, Type::INT4),
        ];
        Ok(self.renewals.query(sql, &parameters).await?[0].get(0))
    }

    async fn renew(&self, node: NodeId, report: &Report) -> Result<Option<View>> {
        let sql = "UPDATE fanwise.nodes SET renewed = clock_timestamp(), catalog_version = $2, silent = $3, reaches_stores = $4
            WHERE id = $1 AND fanwise.guard() RETURNING id";
        let version = report.catalog_version as i64;
        let parameters = [
            (&node as _, Type::INT8),
            (&version as _, Type::INT8),
            (&report.silent as _, Type::INT8_ARRAY),
            (&report.reaches_stores as _, Type::BOOL),
        ];
        if self.renewals.query(sql, &parameters).await?.is_empty() {
            return Ok(None);
        }
        self.read_view(&self.renewals).await.map(Some)
    }

    async fn view(&self) -> Result<View> {
        self.read_view(self.control()).await
    }

    async fn probe(&self) -> Result<()> {
        let others = self.databases[1..].iter();
        let probes = others.map(|it| it.control.query("SELECT 1", &[]));
        join_all(probes)
            .await
            .into_iter()
            .try_for_each(|it| it.map(drop))
    }

    async fn encryption(&self) -> Result<Option<(Keyring, KeyUse)>> {
        Ok(self.keys.clone().zip(self.key_use().await?))
    }

    async fn evict(&self, gone: &[NodeId]) -> Result<()> {
        let sql = "DELETE FROM fanwise.nodes
            WHERE renewed <= clock_timestamp() - make_interval(secs => CASE WHEN id = ANY ($1) THEN $2 ELSE $3 END)
                AND fanwise.guard()";
        let (short, long) = (SHORT_LEASE.as_secs_f64(), LEASE.as_secs_f64());
        let parameters = [
            (&gone as _, Type::INT8_ARRAY),
            (&short as _, Type::FLOAT8),
            (&long as _, Type::FLOAT8),
        ];
        self.renewals.query(sql, &parameters).await.map(drop)
    }

    async fn leave(&self, node: NodeId) -> Result<()> {
        let sql = "DELETE FROM fanwise.nodes WHERE id = $1 AND fanwise.guard()";
        self.renewals
            .query(sql, &[(&node, Type::INT8)])
            .await
            .map(drop)
    }

    async fn claim(&self, node: NodeId, shard: ShardId) -> Result<Option<Arc<dyn Store>>> {
        let sql = "UPDATE fanwise.leases SET node = $1, epoch = epoch + 1
            WHERE shard = $2 AND (node IS NULL OR node = $1) AND fanwise.guard() RETURNING epoch";
        let parameters = [
            (&node as _, Type::INT8),
            (&i32::from(shard.0) as _, Type::INT4),
        ];
        let Some(lease) = self.control().query(sql, &parameters).await?.pop() else {
            return Ok(None);
        };
        // One deadline for the whole claim, since claims queue for connections, and a database that hangs must not stall the node for long.
        let (database, epoch) = (self.database(shard).clone(), lease.get(0));
        let raised = raise_fence(&database, shard, epoch);
        let late = |_| {
            failure(format!(
                "PostgreSQL at {}: no answer in time",
                self.database(shard).control.name()
            ))
        };
        if !timeout(STATEMENT_TIME, raised).await.map_err(late)?? {
            return Ok(None);
        }
        let keys = self.keys.clone();
        let opened = spawn_blocking(move || PostgresStore::open(database, shard, epoch, keys));
        opened.await.map_err(failure)?.map(Some)
    }

    fn database_of(&self, shard: ShardId) -> usize {
        shard.index() % self.databases.len()
    }

    async fn release(&self, node: NodeId, shard: ShardId) -> Result<()> {
        let sql = "UPDATE fanwise.leases SET node = NULL WHERE node = $1 AND shard = $2 AND fanwise.guard()";
        let parameters = [
            (&node as _, Type::INT8),
            (&i32::from(shard.0) as _, Type::INT4),
        ];
        self.control().query(sql, &parameters).await.map(drop)
    }

    fn back_up(&self, secret: Secret, writer: &mut dyn Write) -> Result<Totals> {
        crate::backup::back_up(self, secret, writer)
    }

    async fn updates_after(&self, version: u64) -> Result<Vec<CatalogUpdate>> {
        let parameters = [(&(version as i64) as _, Type::INT8)];
        self.control()
            .query_within(CATALOG_TIME, UPDATES_AFTER, &parameters)
            .await
            .and_then(|rows| self.updates(rows))
    }

    async fn lock_catalog(
        &self,
        version: u64,
    ) -> Result<(Box<dyn CatalogLock>, Vec<CatalogUpdate>)> {
        let pool = self.control().clone();
        let connection = pool.take().await?;
        let locked = pool.within(CATALOG_TIME, async {
            connection.client.batch_execute(LOCK_CHARTER).await?;
            connection
                .client
                .query_typed(UPDATES_AFTER, &[(&(version as i64), Type::INT8)])
                .await
        });
        match locked.await {
            Ok(missed) => {
                let postgres = self.clone();
                Ok((
                    Box::new(Locked {
                        postgres,
                        connection,
                    }),
                    self.updates(missed)?,
                ))
            }
            Err(error) => {
                drop(connection);
                // Ends a stalled editor's session, so that the caller's retry gets the lock. Not every database allows it.
                let given_up_after = [(&CATALOG_TIME.as_secs_f64() as _, Type::FLOAT8)];
                let _ = pool.query(END_STALLED_EDIT, &given_up_after).await;
                Err(error)
            }
        }
    }
}

/// An open transaction that has locked the one row of `fanwise.charter`.
struct Locked {
    postgres: Postgres,
    connection: Connection,
}

#[async_trait]
impl CatalogLock for Locked {
    async fn append(
        self: Box<Self>,
        update: CatalogUpdate,
        summary: Option<CatalogUpdate>,
    ) -> Result<()> {
        let (client, postgres) = (&self.connection.client, &self.postgres);
        let (has_summary, mut rows) = (summary.is_some(), Vec::new());
        for CatalogUpdate { version, content } in summary.into_iter().chain([update]) {
            let version = version as i64;
            rows.push((
                version,
                postgres.encrypt(&catalog_context(version), &content)?,
            ));
        }
        let sql = format!(
            "INSERT INTO fanwise.editions VALUES ($1, $2{})",
            postgres.key_id_column()
        );
        let appended = postgres.control().within(CATALOG_TIME, async {
            if has_summary {
                client.batch_execute("DELETE FROM fanwise.editions").await?;
            }
            for (version, content) in &rows {
                let parameters = [(version as _, Type::INT8), (content as _, Type::BYTEA)];
                client.query_typed(&sql, &parameters).await?;
            }
            client.batch_execute("COMMIT").await
        });
        appended.await?;
        self.postgres.control().give_back(self.connection);
        Ok(())
    }

    async fn unlock(self: Box<Self>) {
        let rolled_back = self.connection.client.batch_execute("ROLLBACK");
        let pool = self.postgres.control();
        if pool.within(STATEMENT_TIME, rolled_back).await.is_ok() {
            pool.give_back(self.connection);
        }
    }
}
