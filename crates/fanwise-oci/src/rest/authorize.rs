//! The permission that each operation needs on a server with keys.
//!
//! A queue, with its primary group, goes by its display name. Another group goes by `QUEUE/GROUP`.
//! An allow rule gives only what it names, but a deny rule on a queue also covers its groups and dead letters.

use fanwise_access::{Identity, Key, Refusal, Resource};
use fanwise_model::{Api, Catalog};
use serde::Deserialize;

use super::call::Call;
use super::route::{ACTIONS, Operation, Route};
use crate::layout::{DEAD_LETTER_SUFFIX, groups_of, is_primary};
use crate::purge::EVERY_GROUP;
use crate::{Oci, Result, Target};

/// The fields of a body or query that name a resource.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Names {
    pub display_name: Option<String>,
    pub queue_id: Option<String>,
    pub consumer_group_id: Option<String>,
}

impl Oci {
    /// The name of the queue or group with this id. One that is not there has an empty name, which only `*` covers.
    fn name_of(&self, id: &str, renamed: Option<&str>) -> String {
        let find = |catalog: &Catalog| {
            let group = catalog.subscriptions.get(id)?;
            let topic = catalog.topics.by_id(group.topic)?;
            Some(match is_primary(topic, group) {
                true => topic.meta.name.clone(),
                false => [&topic.meta.name, "/", renamed.unwrap_or(&group.meta.name)].concat(),
            })
        };
        self.engine.lookup(find).unwrap_or_default()
    }

    fn group_ids(&self, queue: &str) -> Vec<String> {
        self.engine.lookup(|catalog| {
            let topic = catalog.topics.get(queue).into_iter();
            let groups = topic.flat_map(|it| groups_of(catalog, it));
            groups.map(|it| it.meta.key.clone()).collect()
        })
    }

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
        let id = id.strip_suffix(DEAD_LETTER_SUFFIX).unwrap_or(id);
        let queue = self.engine.lookup(|catalog| {
            let group = catalog.subscriptions.get(id)?;
            let queue = catalog.topics.by_id(group.topic)?;
            (group.meta.api == Api::Oci).then(|| queue.meta.key.clone())
        });
        let Some(queue) = queue else { return Ok(()) };
        [id, &queue].into_iter().try_for_each(|id| {
            let name = &self.name_of(id, None);
            key.require_undenied(action, Resource { name, id })
        })
    }

    pub(super) fn authorize(&self, route: Route, call: Call) -> Result<()> {
        let identity = Identity::of(call.0);
        let Some(key) = identity.key()? else {
            return Ok(());
        };
        let (action, id) = (ACTIONS[route.operation as usize], route.id);
        let require = |name: &str, id: &str| -> Result<()> {
            identity.require(action, Resource { name, id })?;
            Ok(self.check_enclosing(key, action, id)?)
        };
        let on = |id: &str| require(&self.name_of(id, None), id);
        let spares_groups = || {
            let spared = |group: &String| Ok(self.check_enclosing(key, action, group)?);
            self.group_ids(id).iter().try_for_each(spared)
        };
        use Operation::*;
        match route.operation {
            CreateQueue => require(&call.body::<Names>()?.display_name.unwrap_or_default(), ""),
            ListQueues | ListWorkRequests => require("*", "*"),
            GetQueue
            | ChangeQueueCompartment
            | GetConsumerGroup
            | DeleteConsumerGroup
            | PutMessages => on(id),
            UpdateQueue => {
                on(id)?;
                // A new name would bring the queue and its groups under other rules.
                match call.body::<Names>()?.display_name {
                    Some(name) if name != self.name_of(id, None) => {
                        spares_groups().and(require(&name, ""))
                    }
                    _ => Ok(()),
                }
            }
            DeleteQueue => on(id).and(spares_groups()),
            PurgeQueue => match call.body::<Names>()?.consumer_group_id.as_deref() {
                None | Some("") => on(id),
                Some(EVERY_GROUP) => {
                    on(id).and(self.group_ids(id).iter().try_for_each(|it| on(it)))
                }
                Some(group) => on(group),
            },
            CreateConsumerGroup => {
                let names: Names = call.body()?;
                let queue = names.queue_id.unwrap_or_default();
                let group = names.display_name.unwrap_or_default();
                require(&format!("{}/{group}", self.name_of(&queue, None)), &queue)
            }
            ListConsumerGroups => match call.query::<Names>()?.queue_id {
                Some(queue) => on(&queue),
                None => require("*", "*"),
            },
            UpdateConsumerGroup => {
                on(id)?;
                let renamed = call.body::<Names>()?.display_name;
                require(&self.name_of(id, renamed.as_deref()), id)
            }
            // A work request outlives its resource's name, and holds nothing but ids.
            GetWorkRequest | ListWorkRequestErrors | ListWorkRequestLogs => {
                Ok(identity.require_anywhere(action)?)
            }
            GetMessages | DeleteMessage | DeleteMessages | UpdateMessage | UpdateMessages
            | GetStats | ListChannels => {
                let group = call.query::<Names>()?.consumer_group_id;
                on(group.as_deref().unwrap_or(Target::new(id, None).queue_id))
            }
        }
    }
}
