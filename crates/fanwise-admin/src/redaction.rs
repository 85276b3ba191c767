//! Takes out of an answer what its caller may not see: other teams' resources, and the messages that a job's status quotes.

use bytes::Bytes;
use fanwise_access::Identity;
use fanwise_jobs::Status;
use http::{Method, Request, Response, StatusCode, Uri};
use serde::Deserialize;
use serde_json::Value;

use crate::api::{List, Overview, Refusal};
use crate::permissions::{DESCRIBE, is_listing};
use crate::reply::{Result, json};
use crate::{Admin, Permission, listing, routes};

const READ: &str = "fanwise:ReadMessages";

/// Each list of a listing, the field of an item that names whose it is, and what a permission puts before that name.
const OWNERS: [(&str, &str, &str); 5] = [
    ("topics", "id", ""),
    ("queues", "id", ""),
    ("subscriptions", "topic", ""),
    ("triggers", "queue", ""),
    ("jobs", "name", "job/"),
];

/// What an answer must pass before it leaves.
pub struct Redaction {
    identity: Identity,
    /// Whether the answer is a listing of which the caller may see only a part.
    is_partial: bool,
    /// The page to make of that part.
    list: Option<List>,
}

impl Admin {
    /// `None` if the caller may see all that the answer can hold.
    ///
    /// A page and its totals must be made of only what the caller may see, so a request for one may become one for the overview.
    pub fn needs_redaction(request: &mut Request<Bytes>) -> Option<Redaction> {
        let (identity, path) = (Identity::of(request), request.uri().path());
        let has_jobs =
            is_listing(request) || path == "/admin/overview" || path.starts_with("/admin/jobs");
        let lacks = |action| identity.require_everywhere(action).is_err();
        let is_partial = is_listing(request) && lacks(DESCRIBE);
        let is_page = is_partial && path == "/admin/list";
        let redaction = (is_partial || (has_jobs && lacks(READ))).then(|| Redaction {
            identity: identity.clone(),
            is_partial,
            list: is_page.then(|| routes::body(request).ok()).flatten(),
        })?;
        if redaction.list.is_some() {
            *request.method_mut() = Method::GET;
            *request.uri_mut() = Uri::from_static("/admin/overview");
        }
        Some(redaction)
    }

    /// Works on the finished answer, since in a cluster that comes from the leader, which does not know the caller.
    pub fn redact(&self, redaction: &Redaction, answer: Response<Bytes>) -> Response<Bytes> {
        match answer.status().is_success() {
            true => (self.redact_body(redaction, answer.body())).map_or_else(Into::into, json),
            false => answer,
        }
    }

    fn redact_body(&self, redaction: &Redaction, body: &[u8]) -> Result<Value> {
        let identity = &redaction.identity;
        let fault = |error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error);
        let mut body = serde_json::from_slice(body).map_err(fault)?;
        if redaction.is_partial {
            self.keep_visible(identity, &mut body);
            if let Some(request) = &redaction.list {
                let visible = Overview::deserialize(&body).map_err(fault)?;
                body = serde_json::to_value(listing::list(visible, request)?).map_err(fault)?;
            }
            if let Value::Object(fields) = &mut body {
                fields.insert("partial".into(), true.into());
            }
        }
        if identity.require_everywhere(READ).is_err() {
            self.redact_statuses(identity, &mut body).map_err(fault)?;
        }
        Ok(body)
    }

    fn keep_visible(&self, identity: &Identity, body: &mut Value) {
        for (list, field, prefix) in OWNERS {
            if let Some(Value::Array(items)) = body.get_mut(list) {
                let is_visible = |id: &str| self.may_describe(identity, &format!("{prefix}{id}"));
                items.retain(|it| it[field].as_str().is_some_and(is_visible));
            }
        }
    }

    fn redact_statuses(&self, identity: &Identity, body: &mut Value) -> serde_json::Result<()> {
        if let Some(Value::Array(jobs)) = body.get_mut("jobs") {
            return jobs
                .iter_mut()
                .try_for_each(|it| self.redact_statuses(identity, it));
        } else if let Some(job) = body.get_mut("job") {
            return self.redact_statuses(identity, job);
        } else if body.get("last_error").is_some() {
            let mut status = Status::deserialize(&*body)?;
            if !self.may_read_inputs(identity, &status) {
                status.hide_messages();
                // An overview has further fields beside a status's own.
                if let (Value::Object(all), Value::Object(own)) =
                    (body, serde_json::to_value(status)?)
                {
                    all.extend(own);
                }
            }
        }
        Ok(())
    }

    fn may_read_inputs(&self, identity: &Identity, job: &Status) -> bool {
        // An error from before an edit, or from a query that an edit has yet to replace, may be of other inputs.
        let is_current =
            job.notice.is_none() && job.last_error.iter().all(|it| it.time >= job.modified);
        let may_read = |id: &String| self.require(identity, &Permission::new(READ, id)).is_ok();
        is_current
            && !job.inputs.is_empty()
            && job
                .inputs
                .iter()
                .all(|it| it.source_id.as_ref().is_some_and(may_read))
    }
}
