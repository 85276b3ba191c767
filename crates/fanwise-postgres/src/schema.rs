//! Makes the `fanwise` schema, or brings it up to date.

use std::time::Duration;

use tokio::time::sleep;

use crate::pool::{PAUSE, Pool};
use crate::{Result, failure};

/// A schema's version is the number of these that it has had. One that is released never changes.
const MIGRATIONS: [&str; 4] = [
    include_str!("schema-1.sql"),
    include_str!("schema-2.sql"),
    include_str!("schema-3.sql"),
    include_str!("schema-4.sql"),
];

/// The version that this release works with.
pub const VERSION: i32 = MIGRATIONS.len() as i32;

const MIGRATION_TIME: Duration = Duration::from_secs(60);

/// Zero if there is no schema yet.
pub async fn version(pool: &Pool) -> Result<usize> {
    let exists = pool
        .query("SELECT to_regclass('fanwise.migrations') IS NOT NULL", &[])
        .await?;
    if !exists[0].get::<_, bool>(0) {
        return Ok(0);
    }
    let found = pool
        .query(
            "SELECT count(*) FROM fanwise.migrations WHERE version > 0",
            &[],
        )
        .await?[0]
        .get::<_, i64>(0) as usize;
    if found > MIGRATIONS.len() {
        return Err(failure(format!(
            "the schema at {} has version {found}, but this fanwise knows up to {}; use a newer fanwise",
            pool.name(),
            MIGRATIONS.len()
        )));
    }
    Ok(found)
}

pub async fn migrate(pool: &Pool) -> Result<()> {
    let mut has_failed = None;
    loop {
        let had = version(pool).await?;
        let Some(migration) = MIGRATIONS.get(had) else {
            return Ok(());
        };
        // Of several nodes that try a step at once, all but one fail on a unique key and find it done.
        if let Some((_, error)) = has_failed.take_if(|(step, _)| *step == had) {
            return Err(error);
        }
        let script = format!(
            "DO $$ BEGIN IF to_regnamespace('fanwise') IS NULL THEN CREATE SCHEMA fanwise; END IF; END $$;
             CREATE TABLE IF NOT EXISTS fanwise.migrations (version integer PRIMARY KEY);
             INSERT INTO fanwise.migrations VALUES ({});
             {migration}
             SELECT fanwise.guard()",
            had + 1
        );
        let connection = pool.take().await?;
        if let Err(error) = pool
            .within(MIGRATION_TIME, connection.client.batch_execute(&script))
            .await
        {
            has_failed = Some((had, error));
            sleep(PAUSE).await;
        }
    }
}
