//! Making, listing and configuring subscriptions.

use std::sync::Arc;

use fanwise_engine::Edit;
use fanwise_model::{Api, Catalog, Change, Format, Id, Subscription, Topic};
use serde::{Deserialize, Serialize};

use super::subscription_attributes::{
    self, AUTHENTICATED, ENDPOINT, OWNER, PRINCIPAL, PROTOCOL, detail,
};
use super::{Attributes, PAGE_SIZE, SubscriptionArn, find, refused_among_attributes};
use crate::arn::{self, Arn};
use crate::declared::HasAttributes;
use crate::{Aws, Call, Code, Config, Error, Result, Strings, page, push};

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Subscribe {
    pub topic_arn: String,
    pub protocol: String,
    pub endpoint: String,
    pub attributes: Strings,
    pub return_subscription_arn: bool,
}

/// The input of ListSubscriptionsByTopic, and without the topic that of ListSubscriptions.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ListSubscriptions {
    pub topic_arn: String,
    pub next_token: Option<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Subscriptions {
    pub subscriptions: Vec<ListedSubscription>,
    pub next_token: Option<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct ListedSubscription {
    pub subscription_arn: String,
    pub owner: String,
    pub protocol: String,
    pub endpoint: String,
    pub topic_arn: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct SetSubscriptionAttributes {
    pub subscription_arn: String,
    pub attribute_name: String,
    pub attribute_value: String,
}

impl Aws {
    /// Succeeds on an existing subscription unless a given attribute differs.
    pub async fn subscribe(
        &self,
        call: &Call<'_>,
        mut input: Subscribe,
    ) -> Result<SubscriptionArn> {
        input.protocol.make_ascii_lowercase();
        call.parse_arn(&input.topic_arn, "TopicArn")?;
        call.authorize_subscribe(&input.topic_arn, &input.protocol, &input.endpoint)?;
        let topic = (self.engine.topic(&input.topic_arn)).ok_or_else(Error::no_topic)?;
        check_endpoint(&self.config, &input)?;
        let queue = (input.protocol == "sqs").then(|| input.endpoint.clone());
        for queue in queue
            .into_iter()
            .chain(subscription_attributes::dead_letter_in(&input.attributes))
        {
            call.authorize_delivery(&input.topic_arn, &queue)?;
        }
        (self.engine.join_topic(&input.endpoint, topic.meta.id)).await?;
        let subscription = self
            .engine
            .edit(|edit| {
                let topic = find(edit.catalog(), &input.topic_arn)?;
                let existing = edit
                    .catalog()
                    .subscription_to(topic.meta.id, &input.endpoint);
                let mut subscription = match existing {
                    Some(existing) => Subscription::clone(existing),
                    None => {
                        let mut new =
                            self.new_subscription(edit, topic, &input.protocol, &input.endpoint);
                        let (details, account) = (&mut new.meta.details, call.caller.account);
                        details.insert(OWNER.into(), account.into());
                        if let Some(it) = &call.authorizer {
                            details.insert(PRINCIPAL.into(), arn::user(account, &it.key.id));
                        }
                        new
                    }
                };
                subscription_attributes::apply(&mut subscription, topic, &input.attributes)
                    .map_err(refused_among_attributes)?;
                let names = input.attributes.keys().map(String::as_str);
                match existing {
                    None => edit.push(Change::PutSubscription(subscription.clone())),
                    Some(it) if it.differences(&subscription, names).is_empty() => {}
                    Some(_) => {
                        return Err(refused_among_attributes(
                            "Subscription already exists with different attributes".into(),
                        ));
                    }
                }
                Ok(subscription)
            })
            .await?;
        if !subscription.enabled {
            self.ask_for_confirmation(&subscription).await?;
        }
        let shows_arn = subscription.enabled || input.return_subscription_arn;
        Ok(SubscriptionArn {
            subscription_arn: if shows_arn {
                subscription.meta.key
            } else {
                "pending confirmation".into()
            },
        })
    }

    /// A subscription with default attributes, for the caller to put. One over HTTP gets its queue, and starts disabled.
    pub(super) fn new_subscription(
        &self,
        edit: &mut Edit,
        topic: &Topic,
        protocol: &str,
        endpoint: &str,
    ) -> Subscription {
        let mut meta = edit.new_meta(Api::Aws, String::new(), String::new());
        meta.key = self.subscription_arn(&topic.meta.key, meta.id);
        let is_queue = protocol == "sqs";
        let details = [
            (PROTOCOL, protocol),
            (ENDPOINT, endpoint),
            (AUTHENTICATED, if is_queue { "true" } else { "false" }),
        ];
        meta.details = details
            .into_iter()
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        let mut subscription = Subscription {
            format: Format::Envelope,
            enabled: is_queue,
            ..Subscription::new(meta, topic.meta.id, endpoint.into())
        };
        subscription.meta.name = match Arn::parse_queue(endpoint) {
            Some(queue) => queue.resource.into(),
            // Metrics and the console show the name, and a webhook's secret may be in its user, path or query.
            None => url::Url::parse(endpoint)
                .map(|url| url.origin().ascii_serialization())
                .unwrap_or_default(),
        };
        if !is_queue {
            subscription.queue = push::create_queue(edit, &subscription);
        }
        subscription
    }

    /// Derived from the id alone, so that it is also known for a subscription that has been deleted.
    pub(crate) fn subscription_arn(&self, topic_arn: &str, id: Id) -> String {
        let uuid = self.uuid_of(id);
        [topic_arn, ":", uuid.hyphenated().encode_lower(&mut [0; 36])].concat()
    }

    pub async fn list_subscriptions(
        &self,
        call: &Call<'_>,
        input: ListSubscriptions,
    ) -> Result<Subscriptions> {
        call.authorize_list(&call.caller.arn("sns", ""))?;
        let is_own = |it: &&Arc<Subscription>| {
            Arn::parse(&it.meta.key).is_some_and(|arn| arn.region == call.caller.region)
                && detail(it, OWNER) == call.caller.account
        };
        self.engine
            .catalog(|catalog| {
                list(input.next_token, |id| {
                    catalog.subscriptions.after(id).filter(is_own)
                })
            })
            .await?
    }

    pub async fn list_subscriptions_by_topic(
        &self,
        call: &Call<'_>,
        input: ListSubscriptions,
    ) -> Result<Subscriptions> {
        call.check_arn(&input.topic_arn, "TopicArn")?;
        self.engine
            .catalog(|catalog| {
                let topic = find(catalog, &input.topic_arn)?.meta.id;
                list(input.next_token, |id| {
                    catalog.subscriptions_after(topic, id)
                })
            })
            .await?
    }

    pub async fn get_subscription_attributes(
        &self,
        call: &Call<'_>,
        input: SubscriptionArn,
    ) -> Result<Attributes> {
        call.check_arn(&input.subscription_arn, "SubscriptionArn")?;
        self.engine
            .catalog(|catalog| {
                let (subscription, topic) = find_with_topic(catalog, &input.subscription_arn)?;
                Ok(Attributes {
                    attributes: subscription_attributes::describe(subscription, topic),
                })
            })
            .await?
    }

    pub async fn set_subscription_attributes(
        &self,
        call: &Call<'_>,
        input: SetSubscriptionAttributes,
    ) -> Result<()> {
        let given = Strings::from([(input.attribute_name, input.attribute_value)]);
        self.update_subscription(call, &input.subscription_arn, &given)
            .await
    }

    /// Sets all of the attributes or none, which SetSubscriptionAttributes can do for only one.
    pub async fn update_subscription(
        &self,
        call: &Call<'_>,
        arn: &str,
        given: &Strings,
    ) -> Result<()> {
        call.check_arn(arn, "SubscriptionArn")?;
        if let Some(queue) = subscription_attributes::dead_letter_in(given) {
            call.authorize_delivery(arn, &queue)?;
        }
        self.engine
            .edit(|edit| {
                let (subscription, topic) = find_with_topic(edit.catalog(), arn)?;
                let mut subscription = subscription.clone();
                subscription_attributes::apply(&mut subscription, topic, given)
                    .map_err(Error::invalid)?;
                subscription.meta.modified = edit.now();
                edit.push(Change::PutSubscription(subscription));
                Ok(())
            })
            .await
    }
}

pub(crate) fn find_with_topic<'c>(
    catalog: &'c Catalog,
    arn: &str,
) -> Result<(&'c Subscription, &'c Topic)> {
    let found = catalog
        .subscriptions
        .get(arn)
        .and_then(|it| Some((&**it, &**catalog.topics.by_id(it.topic)?)));
    found.ok_or_else(|| Code::NotFound.because("Subscription does not exist"))
}

fn check_endpoint(config: &Config, input: &Subscribe) -> Result<()> {
    let is_fifo_topic = input.topic_arn.ends_with(arn::FIFO_SUFFIX);
    match input.protocol.as_str() {
        "sqs" if Arn::parse_queue(&input.endpoint).is_none() => {
            Err(Error::invalid("SQS endpoint ARN"))
        }
        "sqs" if input.endpoint.ends_with(arn::FIFO_SUFFIX) && !is_fifo_topic => {
            Err(Error::invalid(
                "Invalid parameter: Endpoint Reason: FIFO SQS Queues can not be subscribed to \
                 standard SNS topics",
            ))
        }
        "sqs" => Ok(()),
        protocol @ ("http" | "https") if is_fifo_topic => Err(Error::invalid(format_args!(
            "Invalid protocol type: {protocol}"
        ))),
        protocol @ ("http" | "https") => push::check_endpoint(config, protocol, &input.endpoint)
            .map(drop)
            .map_err(Error::invalid),
        protocol @ ("application" | "email" | "email-json" | "firehose" | "lambda" | "sms") => {
            Err(Error::invalid(format_args!(
                "Protocol Reason: fanwise delivers to sqs, http and https endpoints, not to \
                 {protocol}"
            )))
        }
        protocol => Err(Error::invalid(format_args!(
            "Amazon SNS does not support this protocol string: {protocol}"
        ))),
    }
}

/// One page of subscriptions, which come oldest first.
fn list<'c, I: Iterator<Item = &'c Arc<Subscription>>>(
    token: Option<String>,
    all_after: impl FnOnce(Id) -> I,
) -> Result<Subscriptions> {
    let after = page::after(token.as_deref())?
        .map_or(Ok(0), |id| id.parse())
        .map_err(|_| page::invalid_token())?;
    let (page, next_token) = page::take(all_after(Id(after)), PAGE_SIZE, |it| {
        it.meta.id.0.to_string()
    });
    let listed = |it: &Arc<Subscription>| ListedSubscription {
        subscription_arn: if it.enabled {
            it.meta.key.clone()
        } else {
            "PendingConfirmation".into()
        },
        owner: detail(it, OWNER).into(),
        protocol: detail(it, PROTOCOL).into(),
        endpoint: subscription_attributes::shown_endpoint(it),
        topic_arn: it
            .meta
            .key
            .rsplit_once(':')
            .map_or("", |(topic, _)| topic)
            .into(),
    };
    Ok(Subscriptions {
        subscriptions: page.into_iter().map(listed).collect(),
        next_token,
    })
}
