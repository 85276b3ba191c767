//! Work requests and retry tokens: kept as small records in the catalog, and committed together with the change that they record.
//!
//! A change is committed before its answer, so every work request has already succeeded.

use fanwise_engine::Edit;
use fanwise_model::{Catalog, Change, Millis, Note, Time};
use serde::{Deserialize, Serialize};

use crate::page::passes;
use crate::{Code, Error, Oci, Page, Paging, Result, ocid};

const WORK_PREFIX: &str = "oci/work/";
const RETRY_PREFIX: &str = "oci/retry/";
const KEEP: Millis = 24 * 3_600_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Operation {
    CreateQueue,
    UpdateQueue,
    DeleteQueue,
    MoveQueue,
    PurgeQueue,
    CreateConsumerGroup,
    UpdateConsumerGroup,
    DeleteConsumerGroup,
}

/// Stored as JSON.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct WorkRequest {
    pub id: String,
    pub operation: Operation,
    pub compartment_id: String,
    /// The queue or consumer group that was made or changed.
    pub resource_id: String,
    pub time: Time,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkQuery {
    pub compartment_id: Option<String>,
    pub work_request_id: Option<String>,
}

pub fn record(
    edit: &mut Edit,
    operation: Operation,
    compartment: &str,
    resource: &str,
) -> Result<WorkRequest> {
    let work = WorkRequest {
        id: ocid::newest_first("queueworkrequest", edit.now()),
        operation,
        compartment_id: compartment.into(),
        resource_id: resource.into(),
        time: edit.now(),
    };
    put_note(edit, [WORK_PREFIX, &work.id].concat(), &work)?;
    Ok(work)
}

fn put_note(edit: &mut Edit, key: String, value: &impl Serialize) -> Result<()> {
    let value = serde_json::to_string(value).map_err(Error::internal)?;
    let expires = Some(edit.now() + KEEP);
    edit.push(Change::PutNote(Note {
        key,
        value,
        expires,
    }));
    Ok(())
}

fn is_current(note: &Note, now: Time) -> bool {
    note.expires.is_none_or(|expires| now < expires)
}

fn current_note<'a>(catalog: &'a Catalog, key: &str, now: Time) -> Option<&'a Note> {
    catalog.note(key).filter(|note| is_current(note, now))
}

fn read<'a, T: Deserialize<'a>>(note: &'a Note) -> Result<T> {
    serde_json::from_str(&note.value).map_err(Error::internal)
}

/// What a retry token was first used for. Stored as JSON.
#[derive(Deserialize, Serialize)]
struct FirstUse {
    request: [u8; 16],
    work: WorkRequest,
}

impl Oci {
    /// Runs `create` as an edit, unless an earlier call with this token already did.
    pub(crate) async fn create_once(
        &self,
        kind: &str,
        token: Option<&str>,
        details: &impl Serialize,
        create: impl FnOnce(&mut Edit) -> Result<WorkRequest>,
    ) -> Result<WorkRequest> {
        let Some(token) = token else {
            return self.engine.edit(create).await;
        };
        let identity = self.engine.identity();
        let json = serde_json::to_vec(details).map_err(Error::internal)?;
        let request = identity.tag("oci retry request", &json);
        let token = u128::from_be_bytes(identity.tag("oci retry token", token.as_bytes()));
        let key = format!("{RETRY_PREFIX}{kind}/{token:032x}");
        let decide = |edit: &mut Edit| {
            let first = match current_note(edit.catalog(), &key, edit.now()) {
                Some(note) => read(note)?,
                None => {
                    let work = create(edit)?;
                    let first = FirstUse { request, work };
                    put_note(edit, key, &first)?;
                    first
                }
            };
            (first.request == request)
                .then_some(first.work)
                .ok_or_else(|| {
                    let message = "opc-retry-token was already used for a different request";
                    Error::new(Code::InvalidatedRetryToken, message)
                })
        };
        self.engine.edit(decide).await
    }

    pub async fn get_work_request(&self, id: &str) -> Result<WorkRequest> {
        let (key, now) = ([WORK_PREFIX, id].concat(), self.engine.now());
        let find = |catalog: &Catalog| current_note(catalog, &key, now).map(read);
        let work = self.engine.catalog(find).await?;
        work.ok_or_else(|| Error::not_found("work request", id))?
    }

    /// Newest first.
    pub async fn list_work_requests(
        &self,
        query: &WorkQuery,
        paging: &Paging,
    ) -> Result<Page<WorkRequest>> {
        let (wanted, now) = (paging.wanted()?, self.engine.now());
        let after = paging.after()?.map(|id| [WORK_PREFIX, &id].concat());
        let prefix = [WORK_PREFIX, query.work_request_id.as_deref().unwrap_or("")].concat();
        let is_wanted = |work: &WorkRequest| {
            passes(&query.compartment_id, &work.compartment_id)
                && passes(&query.work_request_id, &work.id)
        };
        let find = |catalog: &Catalog| {
            let notes = catalog.notes(&prefix, after.as_deref());
            let all = notes.filter(|note| is_current(note, now)).map(read);
            let kept = all.filter(|work| work.as_ref().map_or(true, is_wanted));
            kept.take(wanted).collect::<Result<Vec<_>>>()
        };
        paging.cut(self.engine.catalog(find).await??, |work| &work.id)
    }
}
