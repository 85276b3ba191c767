//! The commit, on a local folder whose calls fail, take effect without an answer, or arrive late.

use std::path::Path;
use std::pin::Pin;

use bytes::Bytes;
use fanwise_sql::{Event, References, Run, TimePolicy, compile};
use parking_lot::Mutex;

use super::local::LocalStore;
use super::store::Version;
use super::*;

type Call<T> = Pin<Box<dyn Future<Output = Result<T, Error>> + Send>>;

struct Faults {
    random: fastrand::Rng,
    /// One call in this many goes wrong. Zero means none.
    odds: u32,
    late: Vec<Call<()>>,
}

#[derive(Clone)]
struct FaultyStore(Arc<LocalStore>, Arc<Mutex<Faults>>);

impl FaultyStore {
    fn new(folder: &Path, seed: u64, odds: u32) -> Self {
        let store = LocalStore {
            outputs: folder.into(),
            folder: folder.into(),
        };
        let faults = Faults {
            random: fastrand::Rng::with_seed(seed),
            odds,
            late: Vec::new(),
        };
        Self(store.into(), Mutex::new(faults).into())
    }

    fn output(&self, run: &str, format: Format) -> FilesOutput {
        let origin = Origin {
            job: "j".into(),
            output: "o".into(),
            run: run.into(),
            has_table: false,
        };
        let (store, access) = (self.clone(), Access::new("outputs".into()).into());
        FilesOutput {
            open_store: Box::new(move |_| Ok(Box::new(store.clone()))),
            ..FilesOutput::new(
                Folder::Local("".into()),
                format,
                Duration::MAX,
                origin,
                access,
            )
        }
    }

    async fn call<T: Send + 'static>(&self, call: Call<T>) -> Result<T, Error> {
        let (fault, late) = {
            let Faults { random, odds, late } = &mut *self.1.lock();
            let fault = (*odds > 0).then(|| random.u32(..*odds * 3));
            (fault, (random.u8(..4) == 0).then(|| late.pop()).flatten())
        };
        if let Some(late) = late {
            late.await.ok();
        }
        match fault {
            Some(0) => {}
            Some(1) => drop(call.await),
            Some(2) => self
                .1
                .lock()
                .late
                .push(Box::pin(async { call.await.map(drop) })),
            _ => return call.await,
        }
        Err(Error::unavailable("cut"))
    }
}

#[async_trait]
impl Store for FaultyStore {
    async fn get(&self, name: &str) -> Result<Option<(Bytes, Version)>, Error> {
        let (store, name) = (self.0.clone(), name.to_owned());
        self.call(Box::pin(async move { store.get(&name).await }))
            .await
    }

    async fn put(&self, name: &str, content: Bytes) -> Result<(), Error> {
        let (store, name) = (self.0.clone(), name.to_owned());
        self.call(Box::pin(async move { store.put(&name, content).await }))
            .await
    }

    async fn replace(
        &self,
        name: &str,
        old: Option<&Version>,
        content: Bytes,
    ) -> Result<Version, Error> {
        let (store, name, old) = (self.0.clone(), name.to_owned(), old.cloned());
        self.call(Box::pin(async move {
            store.replace(&name, old.as_ref(), content).await
        }))
        .await
    }

    async fn publish(&self, staged: &str, name: &str, _: Option<Bytes>) -> Result<(), Error> {
        let (store, staged, name) = (self.0.clone(), staged.to_owned(), name.to_owned());
        self.call(Box::pin(async move {
            store.publish(&staged, &name, None).await
        }))
        .await
    }

    async fn list(&self, folder: &str) -> Result<Vec<String>, Error> {
        let (store, folder) = (self.0.clone(), folder.to_owned());
        self.call(Box::pin(async move { store.list(&folder).await }))
            .await
    }

    async fn delete(&self, name: &str) -> Result<(), Error> {
        let (store, name) = (self.0.clone(), name.to_owned());
        self.call(Box::pin(async move { store.delete(&name).await }))
            .await
    }
}

/// A row for each JSON object, in the hour of 1970-01-01 that goes with it.
fn rows(events: impl IntoIterator<Item = (i64, String)>) -> Vec<Row> {
    let plan = compile("SELECT * FROM i").unwrap();
    let mut run = Run::new(&plan, TimePolicy::default(), &References::default()).unwrap();
    let mut rows = Vec::new();
    for (hour, json) in events {
        let sink = &mut |row: fanwise_sql::Row| {
            rows.push(Row {
                timestamp: fanwise_sql::Timestamp::from_millis(hour * 3_600_000),
                rank: 0,
                columns: row.to_record().into(),
                optional: fanwise_sql::Value::Null,
            })
        };
        run.push(Event::new(0, json.as_bytes()), sink).unwrap();
    }
    rows
}

/// Each line of the published files with its folder, in the order of the files' names.
fn published(folder: &Path) -> Vec<(String, String)> {
    let mut names = crate::list_files(folder).unwrap();
    names.retain(|it| !it.starts_with("_fanwise"));
    names.sort();
    let lines = names.iter().flat_map(|name| {
        let text = std::fs::read_to_string(folder.join(name)).unwrap();
        let hour = name.parent().unwrap().display().to_string();
        Vec::from_iter(text.lines().map(|line| (hour.clone(), line.to_owned())))
    });
    lines.collect()
}

fn at(rows: u64) -> Progress {
    Progress {
        rows,
        duplicates: 0,
    }
}

/// Commits the next few rows, or else those that the output still holds. Gives how many it then has.
async fn advance(output: &mut FilesOutput, rows: &[Row], count: usize) -> Result<usize, Error> {
    let has = output.progress().await?.unwrap().rows as usize;
    if output.held.is_none() && has < rows.len() {
        output
            .write(at(has as u64), &rows[has..rows.len().min(has + count)])
            .await?;
    }
    Ok(output.commit().await?.rows as usize)
}

#[tokio::test]
async fn each_row_is_published_once_through_faults_crashes_and_a_second_writer() {
    for seed in 0..8 {
        let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(seed));
        let events =
            Vec::from_iter((0..40).map(|n| (n / 10 + random.i64(0..2), format!(r#"{{"n":{n}}}"#))));
        let (rows, store) = (
            rows(events.clone()),
            FaultyStore::new(folder.path(), seed, 6),
        );
        let mut writers = [(); 2].map(|()| store.output("run", Format::Jsonl));
        loop {
            let writer = &mut writers[usize::from(random.u8(..4) == 0)];
            match advance(writer, &rows, random.usize(1..8)).await {
                Ok(40) => break,
                Ok(_) => {}
                Err(_) if random.bool() => writer.close(),
                Err(_) => *writer = store.output("run", Format::Jsonl),
            }
        }
        store.1.lock().odds = 0;
        let late = std::mem::take(&mut store.1.lock().late);
        futures_util::future::join_all(late).await;
        assert_eq!(
            store.output("run", Format::Jsonl).progress().await,
            Ok(Some(at(40)))
        );

        let mut expected = Vec::from_iter(
            events
                .into_iter()
                .map(|(hour, json)| (format!("1970/01/01/{hour:02}"), json)),
        );
        expected.sort_by_key(|(hour, _)| hour.clone());
        assert_eq!(published(folder.path()), expected, "seed {seed}");
        let hidden = crate::list_files(&folder.path().join("_fanwise")).unwrap();
        assert_eq!(hidden.len(), 1, "seed {seed}: {hidden:?}");
    }
}

#[tokio::test]
async fn a_new_run_publishes_what_the_last_one_had_committed() {
    let folder = tempfile::tempdir().unwrap();
    let store = FaultyStore::new(folder.path(), 0, 0);
    let obstacle = folder.path().join("1970");
    std::fs::write(&obstacle, "").unwrap();
    let rows = rows([(0, r#"{"n":1}"#.into())]);
    advance(&mut store.output("old", Format::Jsonl), &rows, 1)
        .await
        .unwrap_err();
    std::fs::remove_file(obstacle).unwrap();
    assert_eq!(
        store.output("new", Format::Jsonl).progress().await,
        Ok(Some(at(0)))
    );
    assert_eq!(
        published(folder.path()),
        [("1970/01/01/00".into(), r#"{"n":1}"#.into())]
    );
}

#[tokio::test]
async fn a_local_folder_counts_its_earlier_files_and_its_new_ones() {
    let outputs = tempfile::tempdir().unwrap();
    std::fs::create_dir(outputs.path().join("lake")).unwrap();
    std::fs::write(outputs.path().join("lake/earlier"), [0; 1000]).unwrap();
    let origin = Origin {
        job: "j".into(),
        output: "o".into(),
        run: "run".into(),
        has_table: false,
    };
    let (folder, access) = (
        Folder::Local("lake".into()),
        Access::new(outputs.path().into()),
    );
    let mut output = FilesOutput::new(folder, Format::Jsonl, Duration::MAX, origin, access.into());
    advance(&mut output, &rows([(0, r#"{"n":1}"#.into())]), 1)
        .await
        .unwrap();
    assert_eq!(output.bytes_on_disk(), Some(1008));
}

#[tokio::test]
async fn columns_keep_their_places_from_file_to_file() {
    let folder = tempfile::tempdir().unwrap();
    let store = FaultyStore::new(folder.path(), 0, 0);
    let rows = rows([r#"{"a":1}"#, r#"{"b":2}"#, r#"{"c":"x,y","A":3}"#].map(|it| (0, it.into())));
    for _ in 0..2 {
        advance(&mut store.output("run", Format::Csv), &rows, 2)
            .await
            .unwrap();
    }
    let lines = Vec::from_iter(published(folder.path()).into_iter().map(|(_, line)| line));
    assert_eq!(lines, ["a,b", "1,", ",2", "a,b,c", "3,,\"x,y\""]);
}

#[tokio::test]
async fn a_commit_is_due_before_too_many_hours_or_a_row_that_does_not_fit() {
    let folder = tempfile::tempdir().unwrap();
    let mut output = FaultyStore::new(folder.path(), 0, 0).output("run", Format::Csv);
    let wide = Vec::from_iter((0..2001).map(|n| format!(r#""c{n}":1"#))).join(",");
    let rows = rows(
        (0..33)
            .map(|hour| (hour, r#"{"n":1}"#.into()))
            .chain([(32, format!("{{{wide}}}"))]),
    );
    for (from, taken) in [(0, 32), (32, 1)] {
        let written = output
            .write(at(from), &rows[from as usize..])
            .await
            .unwrap();
        assert!(
            matches!(written, Written::Held { rows, wait: Duration::ZERO, .. } if rows == taken)
        );
        assert_eq!(output.commit().await, Ok(at(from + taken as u64)));
    }
    assert!(matches!(
        output.write(at(33), &rows[33..]).await,
        Err(Error::Unfit(_))
    ));
    assert_eq!(output.skip(at(33), at(34)).await, Ok(()));
    assert_eq!(published(folder.path()).len(), 66);
}
