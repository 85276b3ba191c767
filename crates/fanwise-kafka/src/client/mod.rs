//! Fetches a topic's records from its brokers.
//!
//! The crate `kafka-protocol` encodes the requests and answers. The connections are made here, because every host must
//! pass the server's allow list first, and a whole client library connects to whichever broker a cluster advertises.
//! Nothing is repaired here: when a leader moves, the reader ends, and a new one starts from the stored offsets.

mod broker;
mod cluster;
mod compression;
mod fetch;
mod records;
mod scram;

pub use cluster::KnownBrokers;
pub(crate) use cluster::{Cluster, EARLIEST, LATEST};
pub(crate) use fetch::{Buffers, Partitions};
pub(crate) use records::KafkaRecord;

use kafka_protocol::ResponseError;

use crate::Failure;

/// Kafka's value for a leader epoch that is not known.
pub(crate) const NO_EPOCH: i32 = -1;

/// Turns an answer's error code into a failure to do `what`.
fn check(code: i16, what: impl FnOnce() -> String) -> Result<(), Failure> {
    match ResponseError::try_from_code(code) {
        None => Ok(()),
        Some(ResponseError::TopicAuthorizationFailed) => Err(Failure::Unavailable(
            "Kafka does not let the user describe and read the topic".into(),
        )),
        Some(error) => {
            let cause = format!("cannot {}: Kafka answers {error}", what());
            Err(match error.is_retriable() {
                true => Failure::Changed(cause),
                false => Failure::Unavailable(cause),
            })
        }
    }
}
