//! The shared logic on a real SQLite file. `testing/sdk` tries every database through the server.

use fanwise_sql::{Event, References, Run, TimePolicy, Timestamp, Value, compile};
use tempfile::TempDir;

use super::*;

fn rows(events: &[impl AsRef<str>]) -> Vec<Row> {
    let plan = compile("SELECT * FROM events").unwrap();
    let (mut run, mut rows) = (
        Run::new(&plan, TimePolicy::default(), &References::default()).unwrap(),
        Vec::new(),
    );
    let mut sink = |row: fanwise_sql::Row| {
        rows.push(Row {
            timestamp: row.timestamp,
            rank: 0,
            columns: row.to_record().into(),
            optional: Value::Null,
        })
    };
    for event in events {
        run.push(
            Event::new(0, event.as_ref().as_bytes()).arrived(Timestamp::from_millis(0)),
            &mut sink,
        )
        .unwrap();
    }
    rows
}

fn output(folder: &TempDir) -> SqlOutput {
    let origin = Origin {
        job: "job".into(),
        output: "out".into(),
        run: "run".into(),
        has_table: false,
    };
    let (server, access) = (
        Server::File("test.db".into()),
        Access::new(folder.path().into()),
    );
    SqlOutput::new(
        server,
        TableName::plain("t"),
        TableSettings::default(),
        origin,
        access.into(),
    )
}

fn database(folder: &TempDir) -> rusqlite::Connection {
    rusqlite::Connection::open(folder.path().join("test.db")).unwrap()
}

fn column(folder: &TempDir, query: &str) -> Vec<i64> {
    let database = database(folder);
    let mut statement = database.prepare(query).unwrap();
    let rows = statement.query_map([], |row| row.get(0)).unwrap();
    rows.map(Result::unwrap).collect()
}

#[tokio::test]
async fn a_batch_with_conflicts_lands_only_by_its_commit_and_then_once() {
    let events = (0..100).map(|n| format!(r#"{{"k": {}, "n": {n}}}"#, n / 2));
    let (all, folder) = (rows(&events.collect::<Vec<_>>()), TempDir::new().unwrap());
    let create = "CREATE TABLE t (k INTEGER UNIQUE, n INTEGER)";
    database(&folder).execute_batch(create).unwrap();
    let (mut conflicts, mut attempt) = (Vec::new(), 0);
    loop {
        let mut output = output(&folder);
        let from = output.progress().await.unwrap().unwrap();
        let batch = &all[from.rows as usize..all.len().min(from.rows as usize + 7)];
        let Written::Conflicts(found) = output.write(from, batch).await.unwrap() else {
            break;
        };
        attempt += 1;
        if attempt % 3 > 0 {
            conflicts.extend(found.iter().map(|it| from.rows as usize + it.at));
            output.commit().await.unwrap();
        }
    }
    assert_eq!(conflicts, (1..100).step_by(2).collect::<Vec<_>>());
    assert_eq!(
        column(&folder, "SELECT n FROM t"),
        (0..100).step_by(2).collect::<Vec<_>>()
    );
}

/// Writes the events one by one, and gives those that do not fit.
async fn unfit(output: &mut SqlOutput, events: &[&str]) -> Vec<usize> {
    let (mut progress, mut unfit) = (output.progress().await.unwrap().unwrap(), Vec::new());
    for (at, row) in rows(events).into_iter().enumerate() {
        match output.write(progress, &[row]).await {
            Err(Error::Unfit(_)) => unfit.push(at),
            Ok(Written::Committed(to)) => progress = to,
            other => panic!("{other:?}"),
        }
    }
    unfit
}

#[tokio::test]
async fn text_becomes_a_number_only_if_nothing_is_lost() {
    for (column, first) in [
        ("", "1"),
        ("", "1.5"),
        ("INT", "1"),
        ("REAL", "1"),
        ("DECIMAL(9, 2)", "1"),
    ] {
        let folder = TempDir::new().unwrap();
        let mut output = output(&folder);
        if !column.is_empty() {
            let create = format!("CREATE TABLE t (v {column})");
            database(&folder).execute_batch(&create).unwrap();
        }
        let texts = [
            "007",
            "+49",
            " 7",
            "1e5",
            "12345678901234567890123",
            "7",
            "1.50",
        ];
        let values = [first.into()]
            .into_iter()
            .chain(texts.map(|it| format!("{it:?}")));
        let events: Vec<_> = values.map(|it| format!(r#"{{"v": {it}}}"#)).collect();
        let events: Vec<_> = events.iter().map(String::as_str).collect();
        let expected: Vec<_> = (1..=5).chain(column.is_empty().then_some(7)).collect();
        assert_eq!(
            unfit(&mut output, &events).await,
            expected,
            "{column} {first}"
        );
    }
}

#[tokio::test]
async fn a_column_that_another_output_has_added_gets_no_row_dropped() {
    let folder = TempDir::new().unwrap();
    let mut output = output(&folder);
    assert!(unfit(&mut output, &[r#"{"a": 1}"#]).await.is_empty());
    database(&folder)
        .execute_batch("ALTER TABLE t ADD b")
        .unwrap();
    assert!(unfit(&mut output, &[r#"{"b": 1}"#]).await.is_empty());
}

/// Only a new description shows that the table is gone.
#[tokio::test(start_paused = true)]
async fn unfit_rows_that_were_computed_together_share_a_description() {
    let folder = TempDir::new().unwrap();
    let alter = |sql| database(&folder).execute_batch(sql).unwrap();
    alter("CREATE TABLE t (a INTEGER)");
    let (mut output, row) = (output(&folder), rows(&[r#"{"b": 1}"#]));
    let first = output.progress().await.unwrap().unwrap();
    output.note_computed(2);
    assert!(matches!(
        output.write(first, &row).await,
        Err(Error::Unfit(_))
    ));
    alter("DROP TABLE t");
    assert!(matches!(
        output.write(first.after(1), &row).await,
        Err(Error::Unfit(_))
    ));
    output.note_computed(3);
    assert_eq!(
        output.write(first.after(2), &row).await,
        Err(Error::table_is_gone())
    );
}

#[tokio::test]
async fn optional_columns_go_only_where_the_table_has_them() {
    let folder = TempDir::new().unwrap();
    let create = "CREATE TABLE t (k INTEGER, partitionid INTEGER)";
    database(&folder).execute_batch(create).unwrap();
    let mut all = rows(&[r#"{"k": 1}"#, r#"{"k": 2, "PartitionId": 9}"#]);
    let optional = rows(&[r#"{"PartitionId": 3, "other": 4}"#])
        .remove(0)
        .columns;
    all.iter_mut().for_each(|it| it.optional = optional.clone());
    let mut output = output(&folder);
    let from = output.progress().await.unwrap().unwrap();
    output.write(from, &all).await.unwrap();
    assert_eq!(column(&folder, "SELECT partitionid FROM t"), [3, 9]);
}

#[test]
fn a_name_cannot_leave_its_quotes() {
    let quoted = [
        &sqlite::DIALECT,
        &postgres::DIALECT,
        &mysql::DIALECT,
        &sqlserver::DIALECT,
    ]
    .map(|it| it.quote("a\"`]"));
    assert_eq!(
        quoted,
        ["\"a\"\"`]\"", "\"a\"\"`]\"", "`a\"``]`", "[a\"`]]]"]
    );
}
