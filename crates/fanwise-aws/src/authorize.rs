//! Decides, on a server with keys, whether a call or a delivery is allowed.
//!
//! A key never gets more than its own rules give. A resource's policy can take from that, and must agree if the key
//! is of another account.

use std::collections::HashMap;
use std::sync::Arc;

use fanwise_access::policy::{Actor, Effect, Policy};
use fanwise_access::{Field, Identity, Key, Peer, Resource};
use fanwise_model::{Api, Catalog, Meta, Queue, Topic};
use http::Request;
use http::uri::Scheme;
use parking_lot::RwLock;

use crate::arn::{self, Arn};
use crate::error::Service;
use crate::sns::subscription_attributes::{OWNER, detail};
use crate::sns::topic_attributes::POLICY;
use crate::{Aws, Call, Error, Result, route};

const SEND: &str = "sqs:SendMessage";
const POLICIES_KEPT: usize = 1024;

/// Every action that a key can be given.
pub fn actions() -> impl Iterator<Item = String> {
    let of =
        |service, all: &'static [&str]| all.iter().map(move |operation| action(service, operation));
    of(Service::Sqs, route::SQS).chain(of(Service::Sns, route::SNS))
}

/// As in IAM, a batch counts as its single form.
fn action(service: Service, operation: &str) -> String {
    let prefix = if service == Service::Sqs {
        "sqs:"
    } else {
        "sns:"
    };
    [prefix, operation.strip_suffix("Batch").unwrap_or(operation)].concat()
}

/// Parsed policies, by their text.
#[derive(Default)]
pub(crate) struct Policies(RwLock<HashMap<String, Arc<Policy>>>);

impl Policies {
    fn get(&self, text: &str) -> std::result::Result<Arc<Policy>, String> {
        if let Some(policy) = self.0.read().get(text) {
            return Ok(policy.clone());
        }
        let policy = Arc::new(Policy::parse(text)?);
        let mut kept = self.0.write();
        if kept.len() == POLICIES_KEPT {
            kept.clear();
        }
        kept.insert(text.into(), policy.clone());
        Ok(policy)
    }
}

/// A request's key, and what a policy may ask about the request.
#[derive(Clone)]
pub(crate) struct Authorizer<'a> {
    aws: &'a Aws,
    pub key: &'a Key,
    action: String,
    peer: Option<Peer>,
    is_secure: bool,
}

impl<'a> Authorizer<'a> {
    /// `None` on a server without keys, and for the unsigned links that confirm or end a subscription, which carry tokens.
    pub fn of<B>(
        aws: &'a Aws,
        request: &'a Request<B>,
        service: Service,
        operation: &str,
    ) -> Result<Option<Self>> {
        let identity = Identity::of(request);
        if matches!(
            (identity, service, operation),
            (
                Identity::Anonymous,
                Service::Sns,
                "ConfirmSubscription" | "Unsubscribe"
            )
        ) {
            return Ok(None);
        }
        Ok(identity.key()?.map(|key| Self {
            aws,
            key,
            action: action(service, operation),
            peer: request.extensions().get().copied(),
            is_secure: request.extensions().get() == Some(&Scheme::HTTPS),
        }))
    }

    fn check(&self, action: &str, arn: &str, subscriber: Option<(&str, &str)>) -> Result<()> {
        let (key, engine) = (self.key, &self.aws.engine);
        let (resource, mut is_own) = (resource(arn), arn::account_of(arn) == key.account);
        key.require(action, resource)?;
        if resource.id != arn {
            let is_subscriber = |catalog: &Catalog| {
                catalog
                    .subscriptions
                    .get(arn)
                    .is_some_and(|it| detail(it, OWNER) == key.account)
            };
            is_own |= engine.lookup(is_subscriber);
        }
        if key.ignores_policies && arn::account_of(arn) == key.account {
            return Ok(());
        }
        let policy_of = |meta: &Meta| {
            meta.details
                .get(POLICY)
                .map(|text| self.aws.policies.get(text))
        };
        let policy = match action.starts_with("sqs:") {
            true => engine.queue(resource.id).and_then(|it| policy_of(&it.meta)),
            false => engine.topic(resource.id).and_then(|it| policy_of(&it.meta)),
        };
        let evaluate = |policy: Arc<Policy>| {
            let actor = Actor::Key {
                id: &key.id,
                account: &key.account,
                address: self.peer.map(|it| it.0),
                is_secure: self.is_secure,
                now: jiff::Timestamp::now(),
                subscriber,
            };
            policy.evaluate(actor, action, resource.id)
        };
        let why = match policy.map_or(Ok(None), |it| it.map(evaluate)) {
            Ok(Some(Effect::Allow)) => return Ok(()),
            Ok(None) if is_own => return Ok(()),
            Ok(None) => "it belongs to another account, and no policy of its own allows this",
            Ok(Some(Effect::Deny)) => "its policy denies this",
            Err(_) => "its policy cannot be evaluated",
        };
        Err(key.refusal(action, resource, why).into())
    }
}

/// The resource that permissions are checked on. For a subscription that is its topic.
fn resource(arn: &str) -> Resource<'_> {
    let rest = Arn::parse(arn).map_or(arn, |it| it.resource);
    let name = rest.split(':').next().unwrap_or(rest);
    Resource {
        name,
        id: &arn[..arn.len() - rest.len() + name.len()],
    }
}

/// These read the catalog, so calling one inside `Engine::edit` would deadlock.
impl Call<'_> {
    /// A call without a key, as on a server that has none, passes any check.
    fn check(&self, check: impl FnOnce(&Authorizer) -> Result<()>) -> Result<()> {
        self.authorizer.as_ref().map_or(Ok(()), check)
    }

    /// Every operation names the topic, queue or subscription that it acts on here, before it acts.
    pub(crate) fn authorize(&self, arn: &str) -> Result<()> {
        self.record(Field::Resource, arn);
        self.check(|it| it.check(&it.action, arn, None))
    }

    /// For a call that only the key's own rules govern, not the resource's policy.
    pub(crate) fn authorize_key(&self, arn: &str) -> Result<()> {
        self.record(Field::Resource, arn);
        self.check(|it| Ok(it.key.require(&it.action, resource(arn))?))
    }

    /// For a list of the caller's own resources whose ARNs start with `prefix`.
    pub(crate) fn authorize_list(&self, prefix: &str) -> Result<()> {
        self.authorize_key(&[prefix, "*"].concat())
    }

    pub(crate) fn authorize_subscribe(
        &self,
        topic: &str,
        protocol: &str,
        endpoint: &str,
    ) -> Result<()> {
        self.record(Field::Resource, topic);
        self.record_endpoint(endpoint);
        self.check(|it| it.check(&it.action, topic, Some((protocol, endpoint))))
    }

    /// For a call that moves messages into a queue.
    pub(crate) fn authorize_send(&self, queue: &str) -> Result<()> {
        self.record(Field::Target, queue);
        self.check(|it| it.check(SEND, queue, None))
    }

    /// For a call that takes messages out of a queue on the caller's behalf.
    pub(crate) fn authorize_consume(&self, queue: &str) -> Result<()> {
        self.check(|it| {
            it.check("sqs:ReceiveMessage", queue, None)?;
            it.check("sqs:DeleteMessage", queue, None)
        })
    }

    /// For a call that points a topic or its subscription, `source`, at a queue. Otherwise a key with one topic
    /// could fill any queue of its account. A queue of another account is safe behind its policy.
    pub(crate) fn authorize_delivery(&self, source: &str, queue: &str) -> Result<()> {
        self.check(|it| {
            let is_allowed = |stored: Arc<Queue>| {
                policy_allows_topic(resource(source).id, &stored) == Some(true)
            };
            if arn::account_of(source) != arn::account_of(queue)
                || it.aws.engine.queue(queue).is_some_and(is_allowed)
            {
                return Ok(());
            }
            it.check(SEND, queue, None)
        })
    }
}

/// `None` if the queue has no policy.
fn policy_allows_topic(topic: &str, queue: &Queue) -> Option<bool> {
    let actor = Actor::Topic {
        arn: topic,
        account: arn::account_of(topic),
    };
    let policy = Policy::parse(queue.meta.details.get(POLICY)?);
    Some(policy.is_ok_and(|it| it.evaluate(actor, SEND, &queue.meta.key) == Some(Effect::Allow)))
}

/// A queue without a policy takes its own account's topics.
fn accepts_topic(queue: &Queue, topic: &Topic) -> bool {
    let (from, to) = (&topic.meta.key, &queue.meta.key);
    Arn::parse(to).is_none()
        || policy_allows_topic(from, queue).unwrap_or(arn::account_of(from) == arn::account_of(to))
}

/// Whether, on a server with keys, a topic may put messages in a queue. A refusal is logged.
pub fn may_deliver(topic: &Topic, queue: &Queue) -> bool {
    let (from, to) = (&topic.meta.key, &queue.meta.key);
    let is_allowed = accepts_topic(queue, topic);
    if !is_allowed {
        tracing::warn!(
            "{from} cannot deliver to {to}: the queue needs a policy that allows it sqs:SendMessage"
        );
    }
    is_allowed
}

fn fault_of(meta: &Meta) -> Option<String> {
    Policy::parse(meta.details.get(POLICY).filter(|_| meta.api == Api::Aws)?).err()
}

impl Aws {
    /// Whether this server would refuse the topic's deliveries to the queue.
    pub fn bars_delivery(&self, topic: &Topic, queue: &Queue) -> bool {
        self.config.has_keys && !accepts_topic(queue, topic)
    }

    /// Whether what an HTTP endpoint did not take may go to this queue.
    pub(crate) fn may_dead_letter(&self, topic: &str, queue: &str) -> bool {
        !self.config.has_keys
            || self
                .engine
                .topic(topic)
                .zip(self.engine.queue(queue))
                .is_some_and(|(topic, queue)| may_deliver(&topic, &queue))
    }

    /// Refuses to store a queue or topic whose policy would have to be enforced and cannot be.
    pub(crate) fn check_policy(&self, service: Service, meta: &Meta) -> Result<()> {
        match self.config.has_keys.then(|| fault_of(meta)).flatten() {
            None => Ok(()),
            Some(fault) if service == Service::Sqs => {
                Err(Error::invalid_attribute(POLICY, fault + "."))
            }
            Some(fault) => Err(Error::invalid(format_args!("Policy Error: {fault}"))),
        }
    }
}

/// Names a policy that cannot be evaluated, which a server without keys may have stored.
pub fn check_stored_policies(catalog: &Catalog) -> std::result::Result<(), String> {
    let (queues, topics) = (
        catalog.queues.iter().map(|it| &it.meta),
        catalog.topics.iter().map(|it| &it.meta),
    );
    let faults = |meta: &Meta| {
        Some(format!(
            "the policy of {} cannot be enforced: {}",
            meta.key,
            fault_of(meta)?
        ))
    };
    queues.chain(topics).find_map(faults).map_or(Ok(()), Err)
}
