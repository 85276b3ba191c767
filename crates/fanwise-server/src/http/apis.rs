//! The table of the APIs that share the server's one port.

use std::pin::Pin;

use bytes::Bytes;
use fanwise_access::{Credentials, Keys, Refusal, RequestRecord, Service};
use fanwise_admin::Admin;
use http::{Request, Response, header};
use jiff::Timestamp;

use super::localstack;
use crate::services::State;

type Answer<'a> = Pin<Box<dyn Future<Output = Response<Bytes>> + Send + 'a>>;

/// All that the HTTP layer knows of one API.
pub struct Api {
    /// One that ends in a slash stands for every path under it.
    paths: &'static [&'static str],
    /// What a request counts under if it names no operation.
    pub service: Service,
    /// Whether the request shows no data, so that it needs no key and may come from any web page.
    pub is_public: fn(&Request<()>) -> bool,
    /// Whether the request may lack a key, because its body may carry a token that the handler checks.
    pub may_be_anonymous: fn(&Request<()>) -> bool,
    /// Checks as much of the credentials as the request's head shows.
    pub credentials: fn(&Keys, &Request<()>) -> Result<Credentials, Refusal>,
    /// Checks permissions too, since only the API knows which resource a request names.
    pub handle: for<'a> fn(&'a State, Request<Bytes>, &'a RequestRecord) -> Answer<'a>,
    /// For a request that is refused before it is handled: records the operation and resource, if its head shows them.
    pub record_head: fn(&Request<()>, &RequestRecord),
    /// Puts a refusal in the API's own form of error.
    pub refuse: fn(&Request<()>, &Refusal) -> Response<Bytes>,
}

/// SNS and SQS also take every path that no other API has, since a queue's URL is a path.
static AWS: Api = Api {
    paths: &[],
    service: Service::Aws,
    is_public: |_| false,
    // The links that confirm or end a subscription are Query requests without a key.
    may_be_anonymous: |request| !request.headers().contains_key("x-amz-target"),
    credentials: |keys, request| keys.check_sigv4(request, Timestamp::now()),
    handle: |state, request, record| {
        Box::pin(async { state.services().aws.handle(request, record).await })
    },
    record_head: fanwise_aws::record_head,
    refuse: fanwise_aws::refuse,
};

static OCI: Api = Api {
    paths: &[fanwise_oci::PATH_PREFIX],
    service: Service::Oci,
    is_public: |_| false,
    may_be_anonymous: |_| false,
    credentials: |keys, request| keys.check_oci(request, Timestamp::now()),
    handle: |state, request, record| {
        Box::pin(async { state.services().oci.handle(request, record).await })
    },
    record_head: fanwise_oci::record_head,
    refuse: fanwise_oci::refuse,
};

/// A browser resends Basic credentials by itself, so no API that sends or receives messages takes them.
static ADMIN: Api = Api {
    paths: &[
        "/admin",
        "/admin/",
        "/console",
        "/console/",
        "/health",
        "/metrics",
    ],
    service: Service::Admin,
    is_public: Admin::is_public,
    may_be_anonymous: |_| false,
    credentials: Keys::check_basic,
    handle: |state, request, record| {
        Box::pin(async { state.services().handle_admin(request, record).await })
    },
    record_head: fanwise_admin::record_head,
    refuse: |_, refusal| fanwise_admin::refuse(refusal),
};

static LOCALSTACK: Api = Api {
    paths: &["/_localstack/"],
    service: Service::LocalStack,
    is_public: localstack::is_public,
    may_be_anonymous: |_| false,
    credentials: Keys::check_basic,
    handle: |state, request, _| Box::pin(async move { localstack::handle(&state.init, &request) }),
    record_head: |_, _| {},
    refuse: |_, refusal| fanwise_admin::refuse(refusal),
};

/// LocalStack's URL that lists a queue's messages. It changes nothing, so it takes Basic credentials as well as a signature.
static LOCALSTACK_MESSAGES: Api = Api {
    paths: &["/_aws/sqs/messages", "/_aws/sqs/messages/"],
    service: Service::LocalStack,
    is_public: |_| false,
    may_be_anonymous: |_| false,
    credentials: |keys, request| match request.headers().get(header::AUTHORIZATION) {
        Some(given) if given.as_bytes().starts_with(b"Basic ") => keys.check_basic(request),
        _ => keys.check_sigv4(request, Timestamp::now()),
    },
    handle: |state, request, record| {
        record_peek(record);
        Box::pin(async { state.services().aws.handle_peek(request, record).await })
    },
    record_head: |_, record| record_peek(record),
    refuse: fanwise_aws::refuse,
};

/// It is the only operation in that service's list.
fn record_peek(record: &RequestRecord) {
    record.set_operation(Service::LocalStack, Some(0));
}

impl Api {
    /// The API that answers for this path.
    pub fn of(path: &str) -> &'static Self {
        let fits = |own: &&str| path == *own || (own.ends_with('/') && path.starts_with(own));
        let mut others = [&OCI, &ADMIN, &LOCALSTACK, &LOCALSTACK_MESSAGES].into_iter();
        others
            .find(|api| api.paths.iter().any(fits))
            .unwrap_or(&AWS)
    }
}
