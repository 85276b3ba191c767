//! Counts and times requests by operation.
//!
//! The table is made once, from each API's own list. Counting a request is two lookups by index and three atomic additions.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fanwise_access::{RequestRecord, Service};

use crate::routes;

/// As in nginx, the status of a request whose client went away before the answer.
pub const CLIENT_GONE: u16 = 499;

/// Every status that the server gives, the commonest first.
const STATUSES: [u16; 17] = [
    200,
    204,
    202,
    400,
    401,
    403,
    404,
    405,
    408,
    409,
    412,
    413,
    415,
    429,
    CLIENT_GONE,
    500,
    503,
];

/// The upper bounds of the histogram's buckets. A long poll takes up to 30 s.
const BOUNDS_MICROS: [u64; 14] = [
    500,
    1_000,
    2_500,
    5_000,
    10_000,
    25_000,
    50_000,
    100_000,
    250_000,
    500_000,
    1_000_000,
    5_000_000,
    35_000_000,
    u64::MAX,
];

/// In the order of [`Service`].
const SERVICES: [(Service, &str); 7] = [
    (Service::Sqs, "sqs"),
    (Service::Sns, "sns"),
    (Service::Sts, "sts"),
    (Service::Aws, "aws"),
    (Service::Oci, "oci"),
    (Service::Admin, "admin"),
    (Service::LocalStack, "localstack"),
];

const UNKNOWN: &str = "unknown";

/// One operation of one API, with its counts.
#[derive(Debug, Default)]
pub struct Operation {
    pub api: &'static str,
    /// Such as `SendMessage`, or an admin route's method and pattern.
    pub name: String,
    /// Such as `sqs:CreateQueue`, or an admin route's permission.
    pub action: String,
    /// Whether it changes a resource or shows messages to an operator.
    pub is_audited: bool,
    /// The last is for any other status.
    by_status: [AtomicU64; STATUSES.len() + 1],
    by_duration: [AtomicU64; BOUNDS_MICROS.len()],
    total_micros: AtomicU64,
}

impl Operation {
    pub fn count(&self, status: u16, duration: Duration) {
        let micros = u64::try_from(duration.as_micros()).unwrap_or(u64::MAX);
        let place = STATUSES.iter().position(|it| *it == status);
        self.by_status[place.unwrap_or(STATUSES.len())].fetch_add(1, Relaxed);
        self.by_duration[BOUNDS_MICROS.partition_point(|it| *it < micros)].fetch_add(1, Relaxed);
        self.total_micros.fetch_add(micros, Relaxed);
    }

    /// The statuses that it has ended with, and how often.
    pub(crate) fn statuses(&self) -> impl Iterator<Item = (String, u64)> {
        let names = STATUSES.iter().map(u16::to_string).chain(["other".into()]);
        let counts = self.by_status.iter().map(|it| it.load(Relaxed));
        names.zip(counts).filter(|(_, count)| *count > 0)
    }

    /// The total of all durations, and each bucket's bound and own count, in seconds.
    pub(crate) fn durations(&self) -> (f64, Vec<(f64, u64)>) {
        let seconds = |micros| match micros {
            u64::MAX => f64::INFINITY,
            micros => micros as f64 / 1e6,
        };
        let counts = self.by_duration.iter().map(|it| it.load(Relaxed));
        let buckets = BOUNDS_MICROS.into_iter().map(seconds).zip(counts);
        (seconds(self.total_micros.load(Relaxed)), buckets.collect())
    }
}

/// Every operation of every API. Each API's list ends with one for the requests that name none of its own.
#[derive(Debug)]
pub struct Requests([Vec<Operation>; SERVICES.len()]);

impl Default for Requests {
    fn default() -> Self {
        Self(SERVICES.map(|(service, api)| {
            let operation = |name: &str, action: &str, is_audited| Operation {
                api,
                name: name.into(),
                action: action.into(),
                is_audited,
                ..Operation::default()
            };
            let named = |name: &&str| operation(name, &format!("{api}:{name}"), is_change(name));
            let mut all: Vec<_> = match service {
                Service::Oci => fanwise_oci::OPERATIONS.iter().map(named).collect(),
                Service::Admin => routes::operations()
                    .map(|(name, action)| operation(&name, action, routes::is_audited(action)))
                    .collect(),
                Service::LocalStack => {
                    vec![operation(
                        "GET /_aws/sqs/messages",
                        "fanwise:ReadMessages",
                        true,
                    )]
                }
                _ => fanwise_aws::operations(service).iter().map(named).collect(),
            };
            all.push(operation(UNKNOWN, UNKNOWN, false));
            all
        }))
    }
}

impl Requests {
    /// `service` is the one whose path the request came to, in case the record names no operation.
    pub fn operation(&self, record: &RequestRecord, service: Service) -> &Operation {
        let (service, index) = record.operation().unwrap_or((service, None));
        let all = &self.0[service as usize];
        &all[index.unwrap_or(usize::MAX).min(all.len() - 1)]
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Operation> {
        self.0.iter().flatten()
    }
}

/// Whether an operation of SNS, SQS or OCI Queue is neither a read nor the ordinary traffic of messages.
fn is_change(name: &str) -> bool {
    let is_read = name.starts_with("Get") || name.starts_with("List");
    let is_traffic =
        name.starts_with("Publish") || (name.contains("Message") && !name.contains("MoveTask"));
    !(is_read || is_traffic)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_change_is_audited_and_no_traffic() {
        let requests = Requests::default();
        let audited = |api| {
            let own = requests.iter().filter(|it| it.api == api && it.is_audited);
            Vec::from_iter(own.map(|it| &*it.name)).join(" ")
        };
        assert_eq!(
            audited("sqs"),
            "AddPermission CancelMessageMoveTask CreateQueue DeleteQueue PurgeQueue RemovePermission \
             SetQueueAttributes StartMessageMoveTask TagQueue UntagQueue"
        );
        assert_eq!(
            audited("sns"),
            "AddPermission ConfirmSubscription CreateTopic DeleteTopic RemovePermission \
             SetSubscriptionAttributes SetTopicAttributes Subscribe TagResource Unsubscribe UntagResource"
        );
        assert_eq!(
            audited("oci"),
            "CreateQueue UpdateQueue DeleteQueue ChangeQueueCompartment PurgeQueue \
             CreateConsumerGroup UpdateConsumerGroup DeleteConsumerGroup"
        );
    }

    #[test]
    fn a_record_finds_its_own_services_operation() {
        let requests = Requests::default();
        for (service, api) in SERVICES {
            let unknown = requests.operation(&RequestRecord::default(), service);
            assert_eq!((unknown.api, &*unknown.name), (api, UNKNOWN));
        }
    }

    #[test]
    fn a_duration_on_a_bound_is_in_that_bucket() {
        let operation = Operation::default();
        operation.count(200, Duration::from_millis(1));
        operation.count(418, Duration::from_secs(100));
        let (seconds, mut buckets) = operation.durations();
        buckets.retain(|(_, count)| *count > 0);
        assert_eq!(
            (seconds, buckets),
            (100.001, vec![(0.001, 1), (f64::INFINITY, 1)])
        );
        let statuses = Vec::from_iter(operation.statuses());
        assert_eq!(statuses, [("200".into(), 1), ("other".into(), 1)]);
    }
}
