//! What only a shared database needs: fences, evictions, the catalog's lock and the founding of a cluster.

use std::time::Duration;

use fanwise_engine::cluster::{CatalogUpdate, Report, ShardId};
use fanwise_postgres::Cluster;
use fanwise_store::{Batch, StoreError, Table};

use crate::postgres::{RUNTIME, connect, new_database, registry};
use crate::support::{put, refusal};

const SHARD: ShardId = ShardId(3);

#[test]
fn only_a_node_that_has_gone_is_evicted_after_the_short_lease() {
    RUNTIME.block_on(async {
        let urls = [new_database().await];
        let registry = registry(&urls).await.unwrap();
        let mut ids = Vec::new();
        for address in ["gone", "slow", "renews"] {
            ids.push(registry.join(address).await.unwrap());
        }
        let client = connect(&urls[0]).await;
        let age = "UPDATE fanwise.nodes
            SET renewed = now() - CASE address WHEN 'renews' THEN interval '0 s' ELSE interval '2 s' END";
        client.batch_execute(age).await.unwrap();
        registry.evict(&[ids[0], ids[2]]).await.unwrap();
        let members = registry.view().await.unwrap().members;
        assert_eq!(Vec::from_iter(members.iter().map(|it| it.id)), ids[1..]);
    });
}

#[test]
fn an_evicted_node_can_neither_renew_nor_write_nor_read() {
    RUNTIME.block_on(async {
        let urls = [new_database().await, new_database().await];
        let registry = registry(&urls).await.unwrap();
        let (old, new) = (
            registry.join("a").await.unwrap(),
            registry.join("b").await.unwrap(),
        );
        let former = registry.claim(old, SHARD).await.unwrap().unwrap();
        put(&*former, Table::Index, b"key", b"old");
        registry.evict(&[]).await.unwrap();
        assert!(registry.claim(new, SHARD).await.unwrap().is_none());

        let age = "UPDATE fanwise.nodes SET renewed = renewed - interval '7 s' WHERE address = 'a'";
        connect(&urls[0]).await.batch_execute(age).await.unwrap();
        registry.evict(&[]).await.unwrap();
        assert!(
            registry
                .renew(old, &Report::default())
                .await
                .unwrap()
                .is_none()
        );
        let present = registry.claim(new, SHARD).await.unwrap().unwrap();
        assert_eq!(
            registry.view().await.unwrap().owners[SHARD.index()],
            Some(new)
        );

        let mut batch = Batch::default();
        batch.put(Table::Index, b"key", "stale".into());
        assert!(former.commit(batch).is_err() && former.get(Table::Index, b"key").is_err());
        assert_eq!(present.get(Table::Index, b"key").unwrap().unwrap(), "old");
        for (url, expected) in urls.iter().zip([0, 1]) {
            let rows = connect(url)
                .await
                .query("SELECT FROM fanwise.records", &[])
                .await;
            assert_eq!(rows.unwrap().len(), expected);
        }
    });
}

#[test]
fn every_write_is_synchronous_though_the_default_is_not() {
    RUNTIME.block_on(async {
        let url = new_database().await;
        let registry = registry(std::slice::from_ref(&url)).await.unwrap();
        let mut script = "CREATE FUNCTION demand() RETURNS trigger LANGUAGE plpgsql AS
            $$ BEGIN ASSERT current_setting('synchronous_commit') = 'on'; RETURN NULL; END $$;"
            .to_owned();
        for table in ["nodes", "leases", "fences", "commits", "records", "editions"] {
            script += &format!(
                "CREATE CONSTRAINT TRIGGER demand AFTER INSERT OR UPDATE OR DELETE ON fanwise.{table}
                 INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION demand();"
            );
        }
        let client = connect(&url).await;
        client.batch_execute(&script).await.unwrap();
        assert!(client.batch_execute("UPDATE fanwise.fences SET epoch = 0").await.is_err());

        let node = registry.join("a").await.unwrap();
        registry.renew(node, &Report::default()).await.unwrap().unwrap();
        put(&*registry.claim(node, SHARD).await.unwrap().unwrap(), Table::Bodies, b"key", b"value");
        let (lock, _) = registry.lock_catalog(0).await.unwrap();
        lock.append(update(1), None).await.unwrap();
        registry.release(node, SHARD).await.unwrap();
        registry.leave(node).await.unwrap();
    });
}

#[test]
fn a_changed_record_and_a_lost_commit_are_noticed() {
    RUNTIME.block_on(async {
        let url = new_database().await;
        let registry = registry(std::slice::from_ref(&url)).await.unwrap();
        let store = registry
            .claim(registry.join("a").await.unwrap(), SHARD)
            .await
            .unwrap()
            .unwrap();
        put(&*store, Table::Index, b"key", b"value");
        let harm = "UPDATE fanwise.records SET value = 'other'; DELETE FROM fanwise.commits";
        connect(&url).await.batch_execute(harm).await.unwrap();
        assert!(matches!(
            store.get(Table::Index, b"key"),
            Err(StoreError::Damaged { .. })
        ));
        assert!(
            refusal(store.commit(Batch::default()))
                .to_string()
                .contains("lost commits")
        );
    });
}

#[test]
fn a_commit_that_was_cut_off_at_its_end_does_not_keep_the_next_holder_out() {
    RUNTIME.block_on(async {
        let url = new_database().await;
        let registry = registry(std::slice::from_ref(&url)).await.unwrap();
        let node = registry.join("a").await.unwrap();
        registry.claim(node, SHARD).await.unwrap().unwrap();
        let (stalled, bystander) = (connect(&url).await, connect(&url).await);
        for (client, shard) in [(&stalled, 3), (&bystander, 4)] {
            let begun = format!(
                "BEGIN; SELECT FROM fanwise.fences WHERE shard = {shard} FOR NO KEY UPDATE"
            );
            client.batch_execute(&begun).await.unwrap();
        }
        let store = registry.claim(node, SHARD).await.unwrap().unwrap();
        put(&*store, Table::Index, b"key", b"value");
        assert!(stalled.batch_execute("COMMIT").await.is_err());
        bystander.batch_execute("COMMIT").await.unwrap();
    });
}

#[test]
fn a_first_host_that_accepts_and_says_nothing_is_passed_over() {
    RUNTIME.block_on(async {
        let url = new_database().await;
        registry(std::slice::from_ref(&url)).await.unwrap();
        let frozen = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let both = url.replace('@', &format!("@{},", frozen.local_addr().unwrap()));
        assert_eq!(registry(&[both]).await.unwrap().join("a").await.unwrap(), 1);
    });
}

#[test]
fn an_earlier_schema_is_read_as_it_is_and_migrated_by_a_node() {
    let urls = RUNTIME.block_on(async {
        let urls = [new_database().await];
        registry(&urls).await.unwrap().join("a").await.unwrap();
        let undo = "ALTER TABLE fanwise.nodes DROP reaches_stores, DROP schema_version;
            DROP TABLE fanwise.commits; DROP FUNCTION fanwise.append, fanwise.fold;
            ALTER TABLE fanwise.fences ADD commits bigint; CREATE FUNCTION fanwise.commit() RETURNS integer RETURN 0;
            UPDATE fanwise.nodes SET renewed = renewed - interval '5 s'; DELETE FROM fanwise.migrations WHERE version > 1";
        connect(&urls[0]).await.batch_execute(undo).await.unwrap();
        urls
    });
    let view = Cluster::new(&urls).unwrap().view().unwrap();
    assert_eq!(view.members[0].report, Report::default());
    RUNTIME.block_on(async {
        let (one, other) = tokio::join!(registry(&urls), registry(&urls));
        let report = Report {
            reaches_stores: Some(true),
            ..Report::default()
        };
        let one = one.unwrap();
        let node = one.join("b").await.unwrap();
        one.renew(node, &report).await.unwrap().unwrap();
        assert_eq!(
            other.unwrap().view().await.unwrap().members[0].report,
            report
        );
    });
}

fn update(version: u64) -> CatalogUpdate {
    CatalogUpdate {
        version,
        content: version.to_string().into(),
    }
}

#[test]
fn a_stalled_editor_loses_the_catalogs_lock_and_a_summary_replaces_the_past() {
    RUNTIME.block_on(async {
        let registry = registry(&[new_database().await]).await.unwrap();
        let (stalled, _) = registry.lock_catalog(0).await.unwrap();
        let waiting = tokio::time::timeout(Duration::from_millis(300), registry.lock_catalog(0));
        assert!(waiting.await.is_err());
        for version in 1..=3 {
            let (lock, missed) = registry.lock_catalog(0).await.unwrap();
            assert_eq!(missed.len() as u64, version - 1);
            lock.append(update(version), (version == 3).then(|| update(2)))
                .await
                .unwrap();
        }
        assert!(stalled.append(update(1), None).await.is_err());
        let updates = registry.updates_after(0).await.unwrap();
        assert_eq!(
            updates.iter().map(|it| it.version).collect::<Vec<_>>(),
            [2, 3]
        );
    });
}

#[test]
fn a_catalog_edit_that_was_cut_off_at_its_end_does_not_lock_the_catalog_for_good() {
    RUNTIME.block_on(async {
        let url = new_database().await;
        let registry = registry(std::slice::from_ref(&url)).await.unwrap();
        // Without the guard, no timeout ends it.
        let stalled = connect(&url).await;
        let begun = "BEGIN; SELECT FROM fanwise.charter FOR UPDATE";
        stalled.batch_execute(begun).await.unwrap();
        let mut refusals = 0;
        while registry.lock_catalog(0).await.is_err() {
            refusals += 1;
            assert!(refusals <= 3);
        }
        assert!(stalled.batch_execute("COMMIT").await.is_err());
    });
}

#[test]
fn nodes_found_one_cluster_together_and_a_wrong_list_of_databases_is_refused() {
    RUNTIME.block_on(async {
        let [a, b, empty] = [
            new_database().await,
            new_database().await,
            new_database().await,
        ];
        let urls = [a.clone(), b.clone()];
        let (one, two, three) = tokio::join!(registry(&urls), registry(&urls), registry(&urls));
        assert_eq!([one.err(), two.err(), three.err()], [None, None, None]);
        for (wrong, message) in [
            (vec![a.clone()], "founded on 2"),
            (vec![b.clone(), a.clone()], "is not database 1"),
            (vec![a.clone(), a.clone()], "is not database 2"),
            (vec![a.clone(), empty.clone()], "holds no part"),
            (vec![empty.clone(), b], "is not database 2"),
        ] {
            let error = registry(&wrong).await.err().unwrap();
            assert!(error.contains(message), "{error}");
        }
        assert!(
            connect(&empty)
                .await
                .batch_execute("SELECT FROM fanwise.charter")
                .await
                .is_err()
        );

        connect(&a)
            .await
            .batch_execute("INSERT INTO fanwise.migrations VALUES (99)")
            .await
            .unwrap();
        assert!(
            registry(&urls)
                .await
                .err()
                .unwrap()
                .contains("use a newer fanwise")
        );
    });
}
