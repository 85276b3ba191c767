//! Compares resources by their attributes, for a configuration file and for a creation that is repeated.

use fanwise_model::{Depth, Queue, Subscription, Topic};

use crate::Strings;
use crate::setting::differs;
use crate::sns::{subscription_attributes, topic_attributes};

/// The detail that marks a subscription which a configuration file declares, and so may remove again.
pub const DECLARED: &str = "fanwise.declared";

/// A resource whose attributes can be read without a request.
pub trait HasAttributes {
    fn attributes(&self) -> Strings;

    /// Those of `names` whose values `other` does not share.
    fn differences<'n>(&self, other: &Self, names: impl Iterator<Item = &'n str>) -> Vec<&'n str> {
        let (one, other) = (self.attributes(), other.attributes());
        names.filter(|name| differs(name, &one, &other)).collect()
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
