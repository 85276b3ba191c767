//! Commits as a node makes them: inserted as they are, and folded into records later.

use std::sync::Arc;

use bytes::Bytes;
use fanwise_engine::cluster::{Registry, ShardId};
use fanwise_store::{Batch, ScanVisitor, SnapshotVisitor, Store, StoreError, Table};
use fastrand::Rng;

use crate::postgres::{RUNTIME, connect, new_database, new_store, registry};
use crate::support::{Model, apply, contents, noise, put, random_batch, refusal};

/// Has every commit go the way of a shard's.
struct AsNode(Arc<dyn Store>);

impl Store for AsNode {
    fn commit(&self, batch: Batch) -> Result<(), StoreError> {
        RUNTIME.block_on(self.0.commit_async(batch))
    }

    fn get(&self, table: Table, key: &[u8]) -> Result<Option<Bytes>, StoreError> {
        self.0.get(table, key)
    }

    fn scan(
        &self,
        table: Table,
        from: &[u8],
        to: Option<&[u8]>,
        visit: &mut ScanVisitor<'_>,
    ) -> Result<(), StoreError> {
        self.0.scan(table, from, to, visit)
    }

    fn snapshot(&self, visit: &mut SnapshotVisitor<'_>) -> Result<(), StoreError> {
        self.0.snapshot(visit)
    }

    fn is_nearly_full(&self) -> bool {
        false
    }
}

contract!(as_node, |check| check(&super::AsNode(super::new_store())));

struct Database {
    url: String,
    registry: Arc<dyn Registry>,
}

impl Database {
    fn new() -> Self {
        RUNTIME.block_on(async {
            let url = new_database().await;
            let registry = registry(std::slice::from_ref(&url)).await.unwrap();
            registry.join("a").await.unwrap();
            Self { url, registry }
        })
    }

    fn claim(&self, shard: u8) -> Result<AsNode, StoreError> {
        let claimed = RUNTIME.block_on(self.registry.claim(1, ShardId(shard)))?;
        Ok(AsNode(claimed.unwrap()))
    }

    /// Gives the first number that the statement yields, if any.
    fn run(&self, sql: &str) -> Option<i64> {
        let rows = RUNTIME.block_on(async { connect(&self.url).await.query(sql, &[]).await });
        rows.unwrap().first().map(|row| row.get(0))
    }
}

#[test]
fn folds_large_values_and_new_owners_lose_and_revive_nothing() {
    let (database, mut random, mut model) = (Database::new(), Rng::with_seed(1), Model::new());
    let mut store = database.claim(15).unwrap();
    for round in 1..=400 {
        let mut batch = random_batch(&mut random);
        for (keys, bytes) in [(..1000, ..32 << 10), (..20, ..48 << 10)] {
            let (key, length) = (random.u32(keys).to_string(), random.usize(bytes));
            batch.put(Table::Bodies, key.as_bytes(), noise(&mut random, length));
        }
        apply(&mut model, &batch);
        store.commit(batch).unwrap();
        if round % 130 == 0 {
            assert!(contents(&store).unwrap() == model);
            store = database.claim(15).unwrap();
        }
        let keys = [(); 3].map(|()| random.u32(..40).to_string().into_bytes());
        let found = store
            .0
            .get_many(Table::Bodies, &keys.each_ref().map(|it| &it[..]));
        assert!(found.unwrap() == keys.map(|key| model.get(&(Table::Bodies, key)).cloned()));
    }
    assert!(contents(&store).unwrap() == model);
    let stored = database.run("SELECT sum(length(content)) FROM fanwise.commits");
    assert!(stored < Some(5 << 20));
}

#[test]
fn short_lived_records_cost_no_row_and_a_commit_rewrites_none() {
    let database = Database::new();
    let store = database.claim(3).unwrap();
    let fence = "SELECT xmin::text::bigint FROM fanwise.fences WHERE shard = 3";
    let before = database.run(fence);
    for number in 0..1500u32 {
        let mut batch = Batch::default();
        batch.put(Table::Index, b"head", "rewritten".into());
        batch.put(Table::Index, &number.to_be_bytes(), "journal".into());
        batch.delete(Table::Index, &number.wrapping_sub(512).to_be_bytes());
        store.commit(batch).unwrap();
    }
    assert_eq!(database.run(fence), before);
    assert_eq!(
        database.run("SELECT count(*) FROM fanwise.records"),
        Some(0)
    );
    assert!(database.run("SELECT count(*) FROM fanwise.commits") < Some(1300));
    assert_eq!(contents(&database.claim(3).unwrap()).unwrap().len(), 513);
}

#[test]
fn a_shared_statement_refuses_only_the_shard_that_was_fenced_off() {
    let database = Database::new();
    let [former, other] = [3, 4].map(|it| database.claim(it).unwrap());
    let present = database.claim(3).unwrap();
    let mut batch = Batch::default();
    batch.put(Table::Index, b"small", "value".into());
    batch.put(Table::Bodies, b"large", vec![0; 1 << 20].into());
    let (stale, fresh) = RUNTIME.block_on(async {
        tokio::join!(
            former.0.commit_async(batch.clone()),
            other.0.commit_async(batch)
        )
    });
    assert!(stale.is_err() && fresh.is_ok());
    assert_eq!(
        [present, other].map(|it| contents(&it).unwrap().len()),
        [0, 2]
    );
}

#[test]
fn a_changed_or_missing_recent_commit_is_damage() {
    let database = Database::new();
    for (shard, harm) in [
        (
            1,
            "UPDATE fanwise.commits SET content = content || 'x' WHERE id = (1::bigint << 56) + 2",
        ),
        (
            2,
            "DELETE FROM fanwise.commits WHERE id = (2::bigint << 56) + 2",
        ),
    ] {
        let store = database.claim(shard).unwrap();
        (0..3).for_each(|key| put(&store, Table::Index, &[key], b"value"));
        database.run(harm);
        assert!(matches!(
            refusal(database.claim(shard)),
            StoreError::Damaged { .. }
        ));
    }
}
