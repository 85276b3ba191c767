//! Makes a request with a `request_id` safe to send again: a repeat gets the first one's answer, and does nothing.
//!
//! A note in the catalog stands for the request, so this holds across a restart or a new leader. It is stored empty before
//! the work, and gets the answer after it. An empty one therefore means that nobody knows whether the work was done.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use fanwise_engine::Edit;
use fanwise_model::{Change, Error, Millis, Note};
use http::{Request, Response, StatusCode};
use parking_lot::Mutex;

use crate::Admin;
use crate::api::Refusal;
use crate::reply::{Result, reply};

pub const PARAMETER: &str = "request_id=";
const PREFIX: &str = "admin/request/";
const KEPT_MAX: usize = 1000;
const KEPT_BYTES_MAX: usize = 1 << 20;
const KEPT_FOR: Millis = 3_600_000;
/// A full import's ids fit. Only what shows messages, a long policy or a job's files has a longer answer, and that is
/// harmless to repeat.
const ANSWER_BYTES_MAX: usize = 32 << 10;

const IN_DOUBT: &str = "the server was interrupted while it did this, and cannot tell whether it took effect; look before you send it as a new request";

/// A lock for each request that is being worked on, so that its repeat waits for the answer.
#[derive(Default)]
pub struct Retries(Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>);

impl Retries {
    fn lock_for(&self, key: &str) -> Arc<tokio::sync::Mutex<()>> {
        let mut locks = self.0.lock();
        locks.retain(|_, it| it.strong_count() > 0);
        let lock = locks.get(key).and_then(Weak::upgrade).unwrap_or_default();
        locks.insert(key.into(), Arc::downgrade(&lock));
        lock
    }
}

impl Admin {
    pub(crate) async fn route_once(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        let mut parameters = request.uri().query().unwrap_or_default().split('&');
        if request.method().is_safe() || !parameters.any(|it| it.starts_with(PARAMETER)) {
            return self.route(&request).await;
        }
        let admin = self.clone();
        // On a task of its own, since the answer is most needed when the caller has lost its connection.
        let work = tokio::spawn(async move { admin.route_noted(&request).await });
        work.await.unwrap_or(Err(Error::Stopped.into()))
    }

    /// A refusal is not kept, so its repeat is tried afresh.
    async fn route_noted(&self, request: &Request<Bytes>) -> Result<Response<Bytes>> {
        let head = format!("{} {}\n", request.method(), request.uri());
        let whole = [head.as_bytes(), request.body()].concat();
        let hash = u128::from_be_bytes(self.engine.identity().tag("admin request", &whole));
        let key = format!("{PREFIX}{hash:032x}");
        let _working = self.retries.lock_for(&key).lock_owned().await;
        match self.engine.edit(|edit| begin(edit, &key)).await? {
            Some(answer) if answer.is_empty() => {
                return Err(Refusal {
                    in_doubt: true,
                    ..Refusal::conflict(IN_DOUBT)
                });
            }
            Some(answer) => return Ok(reply(StatusCode::OK, "application/json", answer)),
            None => {}
        }
        let outcome = self.route(request).await;
        let answer = match &outcome {
            Err(refusal) if refusal.in_doubt => return outcome,
            Ok(it) if it.body().len() <= ANSWER_BYTES_MAX => str::from_utf8(it.body()).ok(),
            _ => None,
        };
        let end = |edit: &mut Edit| {
            let kept = answer.map(|it| note(edit, &key, it));
            edit.push(kept.unwrap_or_else(|| Change::DeleteNote(key.clone())));
            Ok::<_, Error>(())
        };
        // If this fails the note stays empty, which is safe.
        self.engine.edit(end).await.ok();
        outcome
    }
}

/// Gives what an earlier try left, or else notes that this one has begun.
fn begin(edit: &mut Edit, key: &str) -> Result<Option<String>, Error> {
    let (catalog, now) = (edit.catalog(), Some(edit.now()));
    if let Some(earlier) = catalog.note(key).filter(|it| it.expires > now) {
        return Ok(Some(earlier.value.clone()));
    }
    let mut kept = Vec::from_iter(catalog.notes(PREFIX, None).filter(|it| it.expires > now));
    kept.sort_by_key(|it| Reverse(it.expires));
    let mut bytes = 0;
    for (at, old) in kept.into_iter().enumerate() {
        bytes += old.value.len();
        if at + 1 >= KEPT_MAX || bytes > KEPT_BYTES_MAX {
            edit.push(Change::DeleteNote(old.key.clone()));
        }
    }
    edit.push(note(edit, key, ""));
    Ok(None)
}

fn note(edit: &Edit, key: &str, answer: &str) -> Change {
    Change::PutNote(Note {
        key: key.into(),
        value: answer.into(),
        expires: Some(edit.now() + KEPT_FOR),
    })
}
