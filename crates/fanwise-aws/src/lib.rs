//! Amazon SNS and SQS, and the one STS call that tools make, on top of the engine.
//!
//! Each operation is a typed method of [`Aws`], in [`sqs`] or [`sns`], that validates its input as AWS does and
//! translates it. [`Aws::handle`] puts the JSON and Query protocols in front of those methods. Resource keys are ARNs.
//!
//! The crate also posts messages: to HTTP subscriptions, and to the handlers of [`Trigger`]s.

mod access_policy;
mod arn;
mod authorize;
mod batch;
mod call;
mod codec;
pub mod declared;
mod digests;
mod encryption;
mod error;
mod message;
mod page;
mod posting;
mod push;
mod record;
mod route;
mod setting;
pub mod sns;
pub mod sqs;
mod sts;
mod tags;
mod trigger;

use std::sync::Arc;

use fanwise_access::HostRule;
use fanwise_engine::Engine;
use fanwise_model::{Id, MessageRef};
use parking_lot::RwLock;

pub use arn::build as build_arn;
pub use authorize::{actions, check_stored_policies, may_deliver};
pub use batch::FailedEntry;
pub use call::{Call, Caller, is_account, is_region};
pub use codec::Text;
pub use error::{Code, Error, Result};
pub use message::{AttributeField, AttributeFields, Md5Hex, SequenceNumber};
pub use posting::Posting;
pub use push::{PostFailure, SubscriberStatus};
pub use record::{operations, record_head};
pub use route::refuse;
pub use trigger::{Trigger, TriggerCounters, TriggerFailure, TriggerStatus};

/// Attributes or tags, by name.
pub type Strings = std::collections::BTreeMap<String, String>;

#[derive(Clone, Debug)]
pub struct Config {
    /// The account of callers whose access key names none. Must pass [`is_account`].
    pub account: String,
    /// The region of unsigned requests. Must pass [`is_region`].
    pub region: String,
    /// Where others reach this server, with no trailing slash: for links that are sent when there is no request.
    pub base_url: String,
    /// Whether envelopes in queues are signed too. Those sent to HTTP endpoints always are.
    pub sign_queue_envelopes: bool,
    /// Lifts AWS's limit of one PurgeQueue a minute.
    pub allow_repeated_purge: bool,
    /// The most entries in a batch, and messages in a receive. AWS allows ten.
    pub max_batch: usize,
    /// Whether the server has access keys. Only then are policies enforced, and private addresses closed to deliveries.
    pub has_keys: bool,
    /// Whether queues and topics are reported as unencrypted, and a request for encryption is refused.
    pub refuses_encryption: bool,
    /// The private names and networks that are open to deliveries all the same. [`Aws::set_push_hosts`] changes them.
    pub push_hosts: Arc<RwLock<Vec<HostRule>>>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            account: "000000000000".into(),
            region: "us-east-1".into(),
            base_url: "http://127.0.0.1:4566".into(),
            sign_queue_envelopes: false,
            allow_repeated_purge: false,
            max_batch: 10,
            has_keys: false,
            refuses_encryption: false,
            push_hosts: Arc::default(),
        }
    }
}

/// The AWS APIs of one server. Clones share it.
#[derive(Clone)]
pub struct Aws {
    engine: Engine,
    config: Arc<Config>,
    pusher: Arc<push::Pusher>,
    policies: Arc<authorize::Policies>,
    digests: Arc<digests::Digests>,
    triggers: Arc<trigger::Triggers>,
}

impl Aws {
    /// Starts delivery to HTTP subscriptions and triggers, which ends with the engine. Call it inside a tokio runtime.
    pub fn start(engine: Engine, config: Config) -> Aws {
        let aws = Self::new(engine, config);
        tokio::spawn(aws.clone().run_posting());
        aws
    }

    /// The same APIs over another engine and allow list, for a dry run: it posts to no subscriber or handler.
    pub fn with_engine(&self, engine: Engine, push_hosts: &[HostRule]) -> Aws {
        let mut config = Config::clone(&self.config);
        config.push_hosts = Arc::new(push_hosts.to_vec().into());
        Self::new(engine, config)
    }

    fn new(engine: Engine, config: Config) -> Aws {
        Aws {
            engine,
            config: Arc::new(config),
            pusher: Arc::default(),
            policies: Arc::default(),
            digests: Arc::default(),
            triggers: Arc::default(),
        }
    }

    /// The UUID by which a subscription or a move task is known.
    fn uuid_of(&self, owner: Id) -> uuid::Uuid {
        self.engine.identity().uuid(MessageRef { owner, number: 0 })
    }

    /// The context for an operation that the server makes as the owner of this ARN, in its region.
    pub fn call_as_owner<'a>(&'a self, arn: &'a str) -> Call<'a> {
        let mut call = self.own_call();
        if let Some(arn) = arn::Arn::parse(arn) {
            (call.caller.region, call.caller.account) = (arn.region, arn.account);
        }
        call
    }

    /// The context for an operation that the server makes itself, in its default account and region.
    pub fn own_call(&self) -> Call<'_> {
        Call::new(Caller::unsigned(&self.config), &self.config.base_url)
    }
}
