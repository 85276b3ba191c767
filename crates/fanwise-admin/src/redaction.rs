//! Takes out of an answer what its caller may not see: other teams' resources, and the messages that a job's status quotes.

use bytes::Bytes;
use fanwise_access::Identity;
use fanwise_jobs::Status;
use http::{Request, Response, StatusCode};
use serde::Deserialize;
use serde_json::Value;

use crate::api::Refusal;
use crate::permissions::{DESCRIBE, is_listing};
use crate::reply::json;
use crate::{Admin, Permission};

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
}

impl Admin {
    /// `None` if the caller may see all that the answer can hold.
    pub fn needs_redaction(request: &Request<Bytes>) -> Option<Redaction> {
        let (identity, path) = (Identity::of(request), request.uri().path());
        let has_jobs = path == "/admin/overview" || path.starts_with("/admin/jobs");
        let lacks = |action| identity.require_everywhere(action).is_err();
        let is_partial = is_listing(request) && lacks(DESCRIBE);
        (is_partial || (has_jobs && lacks(READ))).then(|| Redaction {
            identity: identity.clone(),
            is_partial,
        })
    }

    /// Works on the finished answer, since in a cluster that comes from the leader, which does not know the caller.
    pub fn redact(&self, redaction: &Redaction, answer: Response<Bytes>) -> Response<Bytes> {
        let identity = &redaction.identity;
        if !answer.status().is_success() {
            return answer;
        }
        let redacted = serde_json::from_slice(answer.body()).and_then(|mut body| {
            if redaction.is_partial {
                self.keep_visible(identity, &mut body);
            }
            if identity.require_everywhere(READ).is_err() {
                self.redact_statuses(identity, &mut body)?;
            }
            Ok(json(body))
        });
        redacted
            .unwrap_or_else(|error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error).into())
    }

    fn keep_visible(&self, identity: &Identity, body: &mut Value) {
        for (list, field, prefix) in OWNERS {
            if let Some(Value::Array(items)) = body.get_mut(list) {
                let is_visible = |id: &str| self.may_describe(identity, &format!("{prefix}{id}"));
                items.retain(|it| it[field].as_str().is_some_and(is_visible));
            }
        }
        if let Value::Object(fields) = body {
            fields.insert("partial".into(), true.into());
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
                *body = serde_json::to_value(status)?;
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
