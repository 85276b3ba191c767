//! Reference files that are too large for a job's definition. They are sent first, and the definition names their digests.

use std::collections::BTreeSet;

use fanwise_engine::{Edit, Engine, Transaction};
use fanwise_model::{Change, Id, Message, Millis};

use super::{Builder, Memory, file_log, kept_log};
use crate::definition::rows::{Digest, PART_BYTES};
use crate::definition::{Definition, is_job_name};
use crate::job::Context;
use crate::store::{Keys, Record, reference_logs};
use crate::{Error, FilePart, Problem, Result, Source};

const PREFIX: &str = "jobs/files/";
/// How long a file waits for the definition that names it.
const UNUSED_MAX: Millis = 3_600_000;

pub(super) fn key(job: &str, digest: &str) -> String {
    format!("{PREFIX}{job}/{digest}")
}

/// Stores a file's next part. One that it has already changes nothing. Calls for one job must not overlap.
pub(crate) async fn upload(
    engine: &Engine,
    job: &str,
    FilePart { digest, part, rows }: FilePart,
) -> Result<()> {
    if !is_job_name(job)
        || !Digest::is_valid(&digest)
        || rows.len() > PART_BYTES
        || !rows.ends_with('\n')
    {
        let form = "a file's part needs a job's name, a digest of 32 hexadecimal digits, and up to 1 MiB of whole lines";
        return Err(Problem::new(form).into());
    }
    let key = key(job, &digest);
    let topic = match engine.topic(&key) {
        Some(topic) => topic.meta.id,
        None => {
            delete_abandoned(engine).await?;
            engine
                .edit(|edit| Ok::<_, Error>(kept_log(edit, key, job)))
                .await?
        }
    };
    let log = engine.log_status(topic).await?;
    if part < log.end {
        return Ok(());
    } else if part > log.end {
        return Err(Error::Refused(format!(
            "the server needs part {} of the file first",
            log.end
        )));
    } else if log.bytes > (Source::TABLE_BYTES_MAX + PART_BYTES) as u64 {
        return Err(Problem::new(Source::table_is_too_large()).into());
    }
    let message = Message {
        body: rows,
        ..Message::default()
    };
    let publish = vec![(topic, vec![message])];
    Ok(engine
        .beside_log(topic)
        .transact(Transaction {
            publish,
            ..<_>::default()
        })
        .await?)
}

/// Checks that the server has each large file whole, and that its rows suit the query.
pub(crate) async fn check_files(context: &Context, definition: &Definition) -> Result<()> {
    let engine = &context.engine;
    for (at, table) in definition.references.iter().enumerate() {
        let Some(file) = table
            .value
            .origin
            .file()
            .filter(|_| table.value.attached.is_none())
        else {
            continue;
        };
        let topic = engine.lookup(|catalog| file_log(catalog, &definition.name, table))?;
        let mut builder = Builder::new(&definition.plan, at, Memory::new(engine, &definition.name));
        let mut digest = Digest::default();
        let offsets = 0..engine.log_status(topic).await?.end;
        match builder
            .add_stored(engine, topic, offsets, |part| digest.add(part))
            .await
        {
            Err(Error::Definition(problem)) => return Err(problem.in_file(file).into()),
            added => added?,
        }
        if digest.finish() != table.value.digest {
            delete_unused(engine, |_, it| it.meta.id == topic).await?;
            let message =
                "the server was given only a part of it, or other rows; apply the job again";
            return Err(Problem::new(message).in_file(file).into());
        }
    }
    Ok(())
}

/// Deletes the files whose definition never came.
pub(crate) async fn delete_abandoned(engine: &Engine) -> Result<()> {
    if engine.lookup(|catalog| catalog.topics.with_prefix(PREFIX, None).next().is_none()) {
        return Ok(());
    }
    delete_unused(engine, |edit, it| it.meta.created + UNUSED_MAX < edit.now()).await
}

async fn delete_unused(
    engine: &Engine,
    may_go: impl Fn(&Edit, &fanwise_model::Topic) -> bool,
) -> Result<()> {
    let deleting = engine.edit(|edit| {
        let (catalog, mut used) = (edit.catalog(), BTreeSet::<Id>::new());
        for record in Record::all(catalog)? {
            used.extend(
                catalog
                    .notes(&Keys(record.id).key("revision/"), None)
                    .flat_map(reference_logs),
            );
        }
        for topic in catalog.topics.with_prefix(PREFIX, None) {
            if !used.contains(&topic.meta.id) && may_go(edit, topic) {
                edit.push(Change::DeleteReader(topic.meta.key.clone()));
                edit.push(Change::DeleteTopic(topic.meta.id));
            }
        }
        Ok(())
    });
    deleting.await
}
