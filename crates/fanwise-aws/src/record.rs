//! Fills in the server's record of a request: its operation, its caller and whether it was refused.

use bytes::Bytes;
use fanwise_access::{Field, Reason, RequestRecord};
use http::{Request, Response};

use crate::call::header;
use crate::codec::Reply;
use crate::error::Service;
use crate::route::{SNS, SQS};
use crate::{Call, Code, Error, sts};

/// The operations of SQS, SNS and STS, in the order that a record's index refers to. Other services have none here.
pub fn operations(service: fanwise_access::Service) -> &'static [&'static str] {
    match service {
        fanwise_access::Service::Sqs => SQS,
        fanwise_access::Service::Sns => SNS,
        fanwise_access::Service::Sts => &[sts::ACTION],
        _ => &[],
    }
}

/// Records what a request's head alone shows. A Query request names its action in the body.
pub fn record_head<B>(request: &Request<B>, record: &RequestRecord) {
    match header(request, "x-amz-target").and_then(|it| it.strip_prefix("AmazonSQS.")) {
        Some(action) => record_operation(record, Service::Sqs, action),
        None => record.set_operation(fanwise_access::Service::Aws, None),
    }
}

fn record_operation(record: &RequestRecord, service: Service, action: &str) {
    let service = match service {
        Service::Sqs => fanwise_access::Service::Sqs,
        Service::Sns => fanwise_access::Service::Sns,
        Service::Sts => fanwise_access::Service::Sts,
    };
    let index = operations(service).iter().position(|it| *it == action);
    record.set_operation(service, index);
}

impl<'a> Call<'a> {
    /// Records the operation and the caller now, and the resources as they are authorized.
    pub(crate) fn record_in(&mut self, record: &'a RequestRecord, service: Service) {
        record_operation(record, service, self.action);
        self.record = Some(record);
        self.record(Field::Account, self.caller.account);
        self.record(Field::Region, self.caller.region);
    }

    pub(crate) fn record(&self, field: Field, name: &str) {
        if let Some(record) = self.record {
            record.set(field, name);
        }
    }

    /// Records a subscription's queue, or the origin of its URL: the rest of a URL may hold a secret.
    pub(crate) fn record_endpoint(&self, endpoint: &str) {
        if crate::arn::Arn::parse_queue(endpoint).is_some() {
            self.record(Field::Target, endpoint);
        } else if let Ok(url) = url::Url::parse(endpoint) {
            self.record(Field::Target, &url.origin().ascii_serialization());
        }
    }
}

impl Reply<'_> {
    /// As [`Reply::failure`]. The status would not show a denial, since SQS answers 403 for some limits too.
    pub(crate) fn recorded_failure(self, error: &Error, record: &RequestRecord) -> Response<Bytes> {
        match error.code {
            Code::AccessDenied => record.set_refusal(Reason::Denied),
            Code::MissingAuthenticationToken => record.set_refusal(Reason::NoCredentials),
            _ => {}
        }
        self.failure(error)
    }
}
