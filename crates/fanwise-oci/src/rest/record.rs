//! Fills in the server's record of a request: its operation and its resource.

use fanwise_access::{Field, RequestRecord, Service};
use http::Request;

use super::authorize::Names;
use super::call::Call;
use super::route::Operation::{CreateConsumerGroup, CreateQueue, PurgeQueue};
use super::route::Route;
use crate::PATH_PREFIX;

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
    record.set_operation(Service::Oci, Some(route.operation as usize));
    if !route.id.is_empty() {
        record.set(Field::Resource, route.id);
    }
}

pub(super) fn record_call(route: Route, call: Call, record: &RequestRecord) {
    record_route(route, record);
    if !record.keeps_names() {
        return;
    }
    let names = match route.operation {
        CreateQueue | CreateConsumerGroup | PurgeQueue => call.body(),
        _ => call.query::<Names>(),
    };
    let Ok(names) = names else { return };
    let given = [names.queue_id, names.display_name, names.consumer_group_id];
    for name in given.into_iter().flatten() {
        let field = record.get(Field::Resource);
        record.set(field.map_or(Field::Resource, |_| Field::Target), &name);
    }
}
