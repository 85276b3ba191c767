//! The permission that each operation needs on a server with keys.
//!
//! A queue, with its primary group, goes by its display name. Another group goes by `QUEUE/GROUP`.
//! An allow rule gives only what it names, but a deny rule on a queue also covers its groups and dead letters.

use fanwise_access::{Identity, Key, Refusal, Resource};
use fanwise_model::{Api, Catalog};
use serde::Deserialize;

use super::call::Call;
use super::route::Route;
use crate::layout::{DEAD_LETTER_SUFFIX, groups_of, is_primary};
use crate::purge::EVERY_GROUP;
use crate::{Error, Oci, Result, Target};

/// Every action that a key can be given.
pub const ACTIONS: &[&str] = &[
    "oci:ChangeQueueCompartment",
    "oci:CreateConsumerGroup",
    "oci:CreateQueue",
    "oci:DeleteConsumerGroup",
    "oci:DeleteMessage",
    "oci:DeleteQueue",
    "oci:GetConsumerGroup",
    "oci:GetMessages",
    "oci:GetQueue",
    "oci:GetStats",
    "oci:GetWorkRequest",
    "oci:ListChannels",
    "oci:ListConsumerGroups",
    "oci:ListQueues",
    "oci:ListWorkRequests",
    "oci:PurgeQueue",
    "oci:PutMessages",
    "oci:UpdateConsumerGroup",
    "oci:UpdateMessage",
    "oci:UpdateQueue",
];

/// The fields of a body or query that name a resource.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Names {
    pub display_name: Option<String>,
    pub queue_id: Option<String>,
    pub consumer_group_id: Option<String>,
}

/// The name of the queue or group with this id. One that is not there has an empty name, which only `*` covers.
fn name_of(catalog: &Catalog, id: &str, renamed: Option<&str>) -> String {
    let found = catalog
        .subscriptions
        .get(id)
        .and_then(|group| Some((catalog.topics.by_id(group.topic)?, group)));
    match found {
        Some((topic, group)) if is_primary(topic, group) => topic.meta.name.clone(),
        Some((topic, group)) => {
            [&topic.meta.name, "/", renamed.unwrap_or(&group.meta.name)].concat()
        }
        None => String::new(),
    }
}

fn group_ids(catalog: &Catalog, queue: &str) -> Vec<String> {
    let Some(topic) = catalog.topics.get(queue) else {
        return Vec::new();
    };
    groups_of(catalog, topic)
        .map(|it| it.meta.key.clone())
        .collect()
}

impl Oci {
    /// Refuses an action on a group or its dead letters if a deny rule names that group or its queue.
    pub fn check_enclosing(
        &self,
        key: &Key,
        action: &str,
        id: &str,
    ) -> std::result::Result<(), Refusal> {
        if key.deny.is_empty() {
            return Ok(());
        }
        self.engine.lookup(|catalog| {
            let id = id.strip_suffix(DEAD_LETTER_SUFFIX).unwrap_or(id);
            let group = catalog
                .subscriptions
                .get(id)
                .filter(|it| it.meta.api == Api::Oci);
            let Some(queue) = group.and_then(|it| catalog.topics.by_id(it.topic)) else {
                return Ok(());
            };
            [id, &queue.meta.key].into_iter().try_for_each(|id| {
                let name = &name_of(catalog, id, None);
                key.require_undenied(action, Resource { name, id })
            })
        })
    }

    pub(super) fn authorize(&self, route: Route, call: Call) -> Result<()> {
        let identity = Identity::of(call.0);
        let Some(key) = identity.key()? else {
            return Ok(());
        };
        let name_of = |id: &str, renamed: Option<&str>| {
            self.engine.lookup(|catalog| name_of(catalog, id, renamed))
        };
        let require = |action: &str, resource: Resource| {
            identity.require(action, resource)?;
            (self.check_enclosing(key, action, resource.id)).map_err(Error::from)
        };
        let on = |action, id: &str| {
            require(
                action,
                Resource {
                    name: &name_of(id, None),
                    id,
                },
            )
        };
        let on_name = |action, name: &str| require(action, Resource { name, id: "" });
        let on_group = |action, queue| {
            let group = call.query::<Names>()?.consumer_group_id;
            on(
                action,
                group
                    .as_deref()
                    .unwrap_or(Target::new(queue, None).queue_id),
            )
        };
        let spares_groups = |action, queue| {
            let groups = self.engine.lookup(|catalog| group_ids(catalog, queue));
            let spared = |id: &String| self.check_enclosing(key, action, id);
            groups.iter().try_for_each(spared).map_err(Error::from)
        };
        match route {
            Route::CreateQueue => on_name(
                "oci:CreateQueue",
                &call.body::<Names>()?.display_name.unwrap_or_default(),
            ),
            Route::ListQueues => require("oci:ListQueues", Resource::ALL),
            Route::GetQueue(id) => on("oci:GetQueue", id),
            Route::UpdateQueue(id) => {
                on("oci:UpdateQueue", id)?;
                // A new name would bring the queue and its groups under other rules.
                let renamed = call
                    .body::<Names>()?
                    .display_name
                    .filter(|it| *it != name_of(id, None));
                renamed.map_or(Ok(()), |it| {
                    spares_groups("oci:UpdateQueue", id)?;
                    on_name("oci:UpdateQueue", &it)
                })
            }
            Route::DeleteQueue(id) => {
                on("oci:DeleteQueue", id).and(spares_groups("oci:DeleteQueue", id))
            }
            Route::ChangeQueueCompartment(id) => on("oci:ChangeQueueCompartment", id),
            Route::PurgeQueue(id) => {
                let named = call.body::<Names>()?.consumer_group_id;
                match named.as_deref() {
                    None | Some("") => on("oci:PurgeQueue", id),
                    Some(EVERY_GROUP) => {
                        on("oci:PurgeQueue", id)?;
                        let groups = self.engine.lookup(|catalog| group_ids(catalog, id));
                        groups.iter().try_for_each(|it| on("oci:PurgeQueue", it))
                    }
                    Some(group) => on("oci:PurgeQueue", group),
                }
            }

            Route::CreateConsumerGroup => {
                let names: Names = call.body()?;
                let (id, group) = (
                    names.queue_id.unwrap_or_default(),
                    names.display_name.unwrap_or_default(),
                );
                let name = &[&name_of(&id, None), "/", &group].concat();
                require("oci:CreateConsumerGroup", Resource { name, id: &id })
            }
            Route::ListConsumerGroups => match call.query::<Names>()?.queue_id {
                Some(id) => on("oci:ListConsumerGroups", &id),
                None => require("oci:ListConsumerGroups", Resource::ALL),
            },
            Route::GetConsumerGroup(id) => on("oci:GetConsumerGroup", id),
            Route::UpdateConsumerGroup(id) => {
                on("oci:UpdateConsumerGroup", id)?;
                let renamed = call.body::<Names>()?.display_name;
                let name = &name_of(id, renamed.as_deref());
                require("oci:UpdateConsumerGroup", Resource { name, id })
            }
            Route::DeleteConsumerGroup(id) => on("oci:DeleteConsumerGroup", id),

            Route::ListWorkRequests => require("oci:ListWorkRequests", Resource::ALL),
            // A work request outlives its resource's name, and holds nothing but ids.
            Route::GetWorkRequest(_)
            | Route::ListWorkRequestErrors(_)
            | Route::ListWorkRequestLogs(_) => Ok(identity.require_anywhere("oci:GetWorkRequest")?),

            Route::PutMessages(queue) => on("oci:PutMessages", queue),
            Route::GetMessages(queue) => on_group("oci:GetMessages", queue),
            Route::DeleteMessage { queue, .. } | Route::DeleteMessages(queue) => {
                on_group("oci:DeleteMessage", queue)
            }
            Route::UpdateMessage { queue, .. } | Route::UpdateMessages(queue) => {
                on_group("oci:UpdateMessage", queue)
            }
            Route::GetStats(queue) => on_group("oci:GetStats", queue),
            Route::ListChannels(queue) => on_group("oci:ListChannels", queue),
        }
    }
}
