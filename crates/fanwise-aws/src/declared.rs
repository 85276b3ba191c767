//! What a configuration file needs of SNS and SQS beyond their operations.

use std::sync::Arc;

use fanwise_model::{Catalog, Depth, Queue, Subscription, Topic};

use crate::Strings;
use crate::setting::first_difference;
use crate::sns::{subscription_attributes, topic_attributes};

/// The detail that marks a subscription which a configuration file declares, and so may remove again.
pub const DECLARED: &str = "fanwise.declared";

/// A resource whose attributes can be read without a request.
pub trait HasAttributes {
    fn attributes(&self) -> Strings;

    /// Those of `names` whose values `other` does not share.
    fn differences<'n>(&self, other: &Self, names: impl Iterator<Item = &'n str>) -> Vec<&'n str> {
        let (one, other) = (self.attributes(), other.attributes());
        let differs = |name: &&str| {
            let given = Strings::from([(name.to_string(), String::new())]);
            first_difference(&given, &one, &other).is_some()
        };
        names.filter(differs).collect()
    }
}

impl HasAttributes for Queue {
    fn attributes(&self) -> Strings {
        crate::sqs::attributes::describe(self, Depth::default(), &crate::Config::default())
    }
}

impl HasAttributes for Topic {
    fn attributes(&self) -> Strings {
        topic_attributes::settings(self)
    }
}

impl HasAttributes for Subscription {
    fn attributes(&self) -> Strings {
        subscription_attributes::settings(self)
    }
}

/// The subscription of a topic to a queue's ARN or a URL.
pub fn find_subscription<'c>(
    catalog: &'c Catalog,
    topic_arn: &str,
    endpoint: &str,
) -> Option<&'c Arc<Subscription>> {
    catalog.subscription_to(catalog.topics.get(topic_arn)?.meta.id, endpoint)
}
