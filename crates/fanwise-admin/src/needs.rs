//! The resources that a request names in its body, on which a key needs permissions too.

use bytes::Bytes;
use http::Request;

use crate::api::{Create, Selection, StartRedrive, Subscribe, Update};
use crate::operations::dead_letter_target;
use crate::routes::body;
use crate::{Admin, Permission};

impl Admin {
    /// What a request needs, given the permission of its route. A body that cannot be read is refused later.
    pub(crate) fn needs(
        &self,
        route: (&str, &str),
        mut own: Permission,
        request: &Request<Bytes>,
    ) -> Vec<Permission> {
        let (mut reads, mut sends_to) = (false, Vec::new());
        match route {
            ("POST", "/admin/topics" | "/admin/queues") => {
                if let Ok(new) = body::<Create>(request) {
                    let is_topic = route.1 == "/admin/topics";
                    let resource = match new.oci {
                        true => new.name.clone(),
                        false => self.new_arn(if is_topic { "sns" } else { "sqs" }, &new),
                    };
                    own = Permission::new(own.action, resource);
                    sends_to.extend(dead_letter_target(&own.resource, &new.settings));
                }
            }
            ("POST", "/admin/topics/{topic}/subscriptions") => {
                reads = true;
                if let Ok(new) = body::<Subscribe>(request) {
                    sends_to.extend(new.queue);
                    sends_to.extend(dead_letter_target(&own.resource, &new.settings));
                }
            }
            ("PATCH", pattern) => {
                // A wider filter shows its subscriber more.
                reads = pattern.starts_with("/admin/subscriptions");
                if let Ok(Update { settings }) = body(request) {
                    sends_to.extend(dead_letter_target(&own.resource, &settings));
                }
            }
            ("POST", "/admin/queues/{queue}/redrive") => {
                sends_to.extend(body(request).ok().and_then(|it: StartRedrive| it.to));
            }
            ("POST", pattern) if pattern.starts_with("/admin/queues/{queue}/messages/") => {
                if let Ok(selection) = body::<Selection>(request) {
                    // The count of a search tells what the messages hold.
                    reads = selection.search.is_some();
                    sends_to.extend(selection.to);
                }
            }
            _ => {}
        }
        let sending = sends_to.into_iter().map(|name| {
            let id = self.find_destination(&name).map(|it| it.meta().key.clone());
            Permission::new("fanwise:Publish", name).resolved(id.ok())
        });
        let reading = reads.then(|| {
            let mut reading = own.clone();
            reading.action = "fanwise:ReadMessages";
            reading
        });
        [own].into_iter().chain(sending).chain(reading).collect()
    }
}
