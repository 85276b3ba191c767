//! `[[subscriptions]]`: SNS subscriptions, each known by its topic and endpoint.
//!
//! A declared subscription carries a mark in the catalog. One that has the mark and is not in the file has left it, and is removed.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use fanwise_aws::declared::DECLARED;
use fanwise_aws::sns::{Subscribe, Unsubscribe};
use fanwise_aws::{Code, Strings};
use fanwise_engine::{Edit, Engine};
use fanwise_model::{Catalog, Change, Subscription};
use toml::{Spanned, Value};

use super::attributes::{Entry, place_of};
use super::{Reconciler, unavailable};

pub type Section = Vec<Spanned<Entry>>;

const OWN_KEYS: [&str; 3] = ["topic", "queue", "url"];

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SubscriptionKey {
    topic_arn: String,
    protocol: &'static str,
    endpoint: String,
}

impl SubscriptionKey {
    fn find<'c>(&self, catalog: &'c Catalog) -> Option<&'c Arc<Subscription>> {
        catalog.subscription_to(catalog.topics.get(&self.topic_arn)?.meta.id, &self.endpoint)
    }
}

fn is_marked(subscription: &Subscription) -> bool {
    subscription.meta.details.contains_key(DECLARED)
}

pub fn any_is_declared(engine: &Engine) -> bool {
    engine.lookup(|catalog| catalog.subscriptions.iter().any(|it| is_marked(it)))
}

/// Its name is its queue's, or the origin of its URL: the rest of that may hold a secret.
fn describe(catalog: &Catalog, subscription: &Subscription) -> String {
    let topic = catalog
        .topics
        .by_id(subscription.topic)
        .map_or("", |it| &it.meta.name);
    format!("subscription of {} to {topic}", subscription.meta.name)
}

impl Reconciler<'_> {
    /// The new ones come first, so that a message which is published meanwhile finds a subscription.
    pub(super) async fn declare_subscriptions(&self) -> Result<()> {
        let mut declared = BTreeSet::new();
        for entry in &self.config.sections.subscriptions {
            let wanted = self.subscription_key(entry)?;
            let before = self.engine.lookup(|catalog| wanted.find(catalog).cloned());
            self.declare_subscription(entry.get_ref(), &wanted).await?;
            let found = |catalog: &Catalog| {
                wanted
                    .find(catalog)
                    .map(|it| (describe(catalog, it), it.clone()))
            };
            if let Some((name, after)) = self.engine.lookup(found) {
                self.report_change(name, entry.get_ref(), before, Some(after));
            }
            if !declared.insert(wanted) {
                return Err(self.mistake(
                    entry.span(),
                    "an earlier subscription has the same topic and endpoint",
                ));
            }
        }
        self.mark(&declared).await?;
        self.remove_all_but(&declared).await
    }

    async fn mark(&self, declared: &BTreeSet<SubscriptionKey>) -> Result<()> {
        let mark = |edit: &mut Edit| {
            let catalog = edit.catalog();
            let found = declared.iter().filter_map(|it| it.find(catalog));
            for unmarked in found.filter(|it| !is_marked(it)) {
                let mut marked = Subscription::clone(unmarked);
                marked.meta.details.insert(DECLARED.into(), "true".into());
                edit.push(Change::PutSubscription(marked));
            }
            Ok::<_, fanwise_model::Error>(())
        };
        self.engine.edit(mark).await.map_err(unavailable)
    }

    async fn remove_all_but(&self, declared: &BTreeSet<SubscriptionKey>) -> Result<()> {
        let gone: Vec<_> = self.engine.lookup(|catalog| {
            let kept: BTreeSet<_> = (declared.iter().filter_map(|it| it.find(catalog)))
                .map(|it| it.meta.id)
                .collect();
            let marked = catalog.subscriptions.iter().filter(|it| is_marked(it));
            let gone = marked.filter(|it| !kept.contains(&it.meta.id));
            gone.map(|it| (describe(catalog, it), it.clone())).collect()
        });
        for (name, subscription) in gone {
            let effect = match self.undelivered(&subscription).await? {
                0 => "removed".into(),
                count => format!("removed, with {count} messages that it had not taken"),
            };
            let input = Unsubscribe {
                subscription_arn: subscription.meta.key.clone(),
                ..Unsubscribe::default()
            };
            let ended = self
                .aws
                .unsubscribe(&self.aws.call_as_owner(&subscription.meta.key), input)
                .await;
            ended.map_err(unavailable)?;
            self.report(name, effect);
        }
        Ok(())
    }

    /// What waits to be posted to an HTTP endpoint goes with its subscription, whereas an SQS queue keeps its messages.
    async fn undelivered(&self, subscription: &Subscription) -> Result<u64> {
        let real = &self.server.engine;
        let backlog = real
            .queue(&subscription.queue)
            .filter(|it| !it.meta.key.starts_with("arn:"));
        let Some(backlog) = backlog.filter(|_| subscription.enabled) else {
            return Ok(0);
        };
        let stats = real.queue_stats(backlog.meta.id).await;
        Ok(stats.map_err(unavailable)?.depth.total())
    }

    fn subscription_key(&self, entry: &Spanned<Entry>) -> Result<SubscriptionKey> {
        let place = |key| place_of(entry.get_ref(), key).unwrap_or_default();
        let text = |key| match entry.get_ref().get(key) {
            None => Ok(None),
            Some(Value::String(text)) => Ok(Some(text)),
            Some(_) => Err(self.mistake(place(key), format_args!("{key}: expected a string"))),
        };
        let (topic, protocol, endpoint) = match (text("topic")?, text("queue")?, text("url")?) {
            (Some(topic), Some(queue), None) => {
                let arn = self.arn("sqs", queue);
                self.require_queue(&arn, place("queue"))?;
                (topic, "sqs", arn)
            }
            (Some(topic), None, Some(url)) if url.starts_with("https:") => {
                (topic, "https", url.clone())
            }
            (Some(topic), None, Some(url)) => (topic, "http", url.clone()),
            _ => {
                return Err(self.mistake(
                    entry.span(),
                    "a subscription needs a topic, and either a queue or a url",
                ));
            }
        };
        let topic_arn = self.arn("sns", topic);
        if self.engine.topic(&topic_arn).is_none() {
            let what = format_args!("the topic {topic} does not exist; declare it under [topics]");
            return Err(self.mistake(place("topic"), what));
        }
        Ok(SubscriptionKey {
            topic_arn,
            protocol,
            endpoint,
        })
    }

    async fn declare_subscription(&self, entry: &Entry, wanted: &SubscriptionKey) -> Result<()> {
        if let Some(place) = place_of(entry, "ReplayPolicy") {
            return Err(self.mistake(place, "ReplayPolicy starts a replay, which no restart should do; set it with SetSubscriptionAttributes"));
        }
        let (call, attributes) = (
            self.aws.call_as_owner(&wanted.topic_arn),
            self.attributes(entry, &OWN_KEYS)?,
        );
        let subscribe = |attributes| {
            let input = Subscribe {
                topic_arn: wanted.topic_arn.clone(),
                protocol: wanted.protocol.into(),
                endpoint: wanted.endpoint.clone(),
                attributes,
                return_subscription_arn: true,
            };
            self.aws.subscribe(&call, input)
        };
        // Refused if an attribute differs or is wrong. Setting each alone mends the first and locates the second.
        let arn = match subscribe(attributes.clone()).await {
            Ok(_) => return Ok(()),
            Err(error) if error.code == Code::ServiceUnavailable => {
                return Err(unavailable(error.message));
            }
            Err(_) => {
                let key = if wanted.protocol == "sqs" {
                    "queue"
                } else {
                    "url"
                };
                let found = subscribe(Strings::new()).await;
                found
                    .map_err(|it| self.refusal_of(it, entry, key))?
                    .subscription_arn
            }
        };
        let mut attributes: Vec<_> = attributes.into_iter().collect();
        // Only a body's policy may be nested, so that scope goes before the policy and the other after it.
        attributes.sort_by_key(|(key, value)| key != "FilterPolicyScope" || value != "MessageBody");
        for (key, value) in attributes {
            let one = Strings::from([(key.clone(), value)]);
            let set = self.aws.update_subscription(&call, &arn, &one).await;
            set.map_err(|it| self.refusal_of(it, entry, &key))?;
        }
        Ok(())
    }
}
