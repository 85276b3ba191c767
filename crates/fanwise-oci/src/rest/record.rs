//! Fills in the server's record of a request: its operation and its resource.

use fanwise_access::{Field, RequestRecord, Service};
use http::Request;

use super::authorize::Names;
use super::call::Call;
use super::route::Route;
use crate::PATH_PREFIX;

/// Defines the list of operations, and the function that finds a route's place in it and the id in its path.
macro_rules! operations {
    ($($name:ident $(($id:ident))? $({$queue:ident, ..})?,)*) => {
        /// Every operation, in the order that a record's index refers to.
        pub const OPERATIONS: &[&str] = &[$(stringify!($name)),*];

        enum Index { $($name),* }

        fn index_and_id(route: Route<'_>) -> (usize, Option<&str>) {
            match route {
                $(Route::$name $(($id))? $({$queue, ..})? => {
                    (Index::$name as usize, None $(.or(Some($id)))? $(.or(Some($queue)))?)
                })*
            }
        }
    };
}

operations! {
    CreateQueue,
    ListQueues,
    GetQueue(id),
    UpdateQueue(id),
    DeleteQueue(id),
    ChangeQueueCompartment(id),
    PurgeQueue(id),
    CreateConsumerGroup,
    ListConsumerGroups,
    GetConsumerGroup(id),
    UpdateConsumerGroup(id),
    DeleteConsumerGroup(id),
    ListWorkRequests,
    GetWorkRequest(id),
    ListWorkRequestErrors(id),
    ListWorkRequestLogs(id),
    PutMessages(id),
    GetMessages(id),
    DeleteMessage { queue, .. },
    UpdateMessage { queue, .. },
    DeleteMessages(id),
    UpdateMessages(id),
    GetStats(id),
    ListChannels(id),
}

/// Records what a request's head alone shows.
pub fn record_head<B>(request: &Request<B>, record: &RequestRecord) {
    let path = request.uri().path().strip_prefix(PATH_PREFIX);
    let segments: Vec<_> = path.unwrap_or_default().split('/').collect();
    match Route::parse(request.method(), &segments) {
        Ok(route) => record_route(route, record),
        Err(_) => record.set_operation(Service::Oci, None),
    }
}

fn record_route(route: Route, record: &RequestRecord) {
    let (index, id) = index_and_id(route);
    record.set_operation(Service::Oci, Some(index));
    if let Some(id) = id {
        record.set(Field::Resource, id);
    }
}

pub(super) fn record_call(route: Route, call: Call, record: &RequestRecord) {
    record_route(route, record);
    if !record.keeps_names() {
        return;
    }
    let names = match route {
        Route::CreateQueue | Route::CreateConsumerGroup | Route::PurgeQueue(_) => call.body(),
        _ => call.query::<Names>(),
    };
    let Ok(names) = names else { return };
    let given = [names.queue_id, names.display_name, names.consumer_group_id];
    for name in given.into_iter().flatten() {
        let field = record.get(Field::Resource);
        record.set(field.map_or(Field::Resource, |_| Field::Target), &name);
    }
}
