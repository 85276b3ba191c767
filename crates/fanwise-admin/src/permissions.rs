//! What a key needs for a request to the admin API.

use bytes::Bytes;
use fanwise_access::{Identity, Key, Reason, Refusal, Resource};
use fanwise_oci::Oci;
use http::Request;

use crate::Admin;

/// On `*`, these reach every message. A query or a job names its inputs in its own text, so any deny rule must stop it.
const REACHING_EVERYTHING: [&str; 4] = [
    "fanwise:ReadMessages",
    "fanwise:ApplyJob",
    "fanwise:Backup",
    "fanwise:Reset",
];

pub(crate) const DESCRIBE: &str = "fanwise:Describe";

/// A key that may describe anything may get these, and finds only its own part in them.
const LISTINGS: [(&str, &str); 3] = [
    ("GET", "/admin/overview"),
    ("POST", "/admin/list"),
    ("GET", "/admin/jobs"),
];

pub(crate) fn is_listing(request: &Request<Bytes>) -> bool {
    LISTINGS.contains(&(request.method().as_str(), request.uri().path()))
}

/// Something that the caller's key must allow.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Permission {
    /// Such as `fanwise:ReadMessages`.
    pub action: &'static str,
    /// An ARN or OCID, `job/NAME`, or `*` for the whole server. A name that stands for nothing is given as it came.
    pub resource: String,
    /// What the request calls the resource.
    named: String,
}

impl Permission {
    pub(crate) fn new(action: &'static str, resource: impl Into<String>) -> Self {
        let resource = resource.into();
        Self {
            action,
            named: resource.clone(),
            resource,
        }
    }

    /// `id` is that of the resource which the name stands for, if there is one.
    pub(crate) fn resolved(self, id: Option<String>) -> Self {
        Self {
            resource: id.unwrap_or(self.resource),
            ..self
        }
    }
}

impl Admin {
    /// Checks the key of the request's [`Identity`]. A route that names no permission is refused to every key.
    pub fn authorize(&self, request: &Request<Bytes>) -> Result<(), Refusal> {
        let identity = Identity::of(request);
        if identity.key()?.is_none() {
            return Ok(());
        }
        if is_listing(request) {
            return identity.require_anywhere(DESCRIBE);
        }
        let needed = self.permissions(request);
        if needed.is_empty() {
            return Err(Reason::Denied.because("no permission covers this method and path"));
        }
        needed.iter().try_for_each(|permission| {
            self.require(identity, permission).map_err(|refusal| {
                // An id in place of the given name would tell the caller that the resource exists, and where.
                let as_named = Resource::named(&permission.named);
                (identity.require(permission.action, as_named).err()).unwrap_or(refusal)
            })
        })
    }

    /// `id` is as in [`Permission::resource`].
    pub(crate) fn may_describe(&self, identity: &Identity, id: &str) -> bool {
        self.require(identity, &Permission::new(DESCRIBE, id))
            .is_ok()
    }

    pub(crate) fn require(
        &self,
        identity: &Identity,
        permission: &Permission,
    ) -> Result<(), Refusal> {
        let Some(key) = identity.key()? else {
            return Ok(());
        };
        if permission.resource == "*" && REACHING_EVERYTHING.contains(&permission.action) {
            return identity.require_everywhere(permission.action);
        }
        let (engine, id) = (&self.engine, &permission.resource);
        let (topic, queue) = (engine.topic(id), engine.queue(id));
        let meta = topic
            .as_ref()
            .map(|it| &it.meta)
            .or(queue.as_ref().map(|it| &it.meta));
        identity.require(
            permission.action,
            Resource {
                // A resource that is yet to be created has only its ARN.
                name: meta.map_or(
                    id.strip_prefix("arn:")
                        .and_then(|it| it.rsplit(':').next())
                        .unwrap_or(id),
                    |it| &it.name,
                ),
                id,
            },
        )?;
        self.check_enclosing(key, permission.action, id)
    }

    /// A deny rule covers the queues that are part of its resource: an OCI queue's, or a topic's for HTTP subscriptions.
    fn check_enclosing(&self, key: &Key, action: &str, id: &str) -> Result<(), Refusal> {
        if key.deny.is_empty() || id.starts_with("arn:") {
            return Ok(());
        }
        Oci::new(self.engine.clone()).check_enclosing(key, action, id)?;
        self.engine.lookup(|catalog| {
            let feeding = catalog.subscriptions_into(id).filter(|it| it.queue == id);
            let mut topics = feeding.filter_map(|it| catalog.topics.by_id(it.topic));
            topics.try_for_each(|it| {
                let (name, id) = (&it.meta.name, &it.meta.key);
                key.require_undenied(action, Resource { name, id })
            })
        })
    }
}
