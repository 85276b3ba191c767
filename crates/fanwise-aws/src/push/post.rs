//! One POST to a subscriber, and what its answer means.

use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;

use fanwise_access::HostRule;
use fanwise_engine::Delivery;
use fanwise_model::{Format, Time};
use http::StatusCode;
use reqwest::{Client, RequestBuilder, redirect};
use uuid::Uuid;

use super::policy::DEFAULT_CONTENT_TYPE;
use super::{Target, addresses, connections};
use crate::message::TRACE_HEADER;
use crate::sns::envelope::Confirmation;
use crate::sns::subscription_attributes::{ENDPOINT, PROTOCOL, detail};
use crate::{Aws, Config, Error, Result};

const TIMEOUT: Duration = Duration::from_secs(15);
const SUBSCRIPTION_HEADER: &str = "x-amz-sns-subscription-arn";

pub enum Outcome {
    Delivered,
    /// Worth a retry.
    Unavailable(String),
    Refused(String),
}

impl Aws {
    pub(super) async fn push_notification(&self, target: &Target, delivery: Delivery) -> Outcome {
        let mut delivery = delivery.convert();
        self.choose_variant(&mut delivery);
        let id = self.engine.identity().uuid(
            delivery
                .published
                .as_ref()
                .map_or(delivery.entry.id, |it| it.id),
        );
        self.send(
            async {
                let mut request = self
                    .post_to(target, "Notification", id)
                    .await?
                    .header("content-type", target.policy.content_type())
                    .header(SUBSCRIPTION_HEADER, &target.subscription.meta.key);
                if let Some(trace) = delivery.message.detail(TRACE_HEADER) {
                    request = request.header("x-amzn-trace-id", trace);
                }
                Ok(match delivery.entry.format {
                    Format::Raw => request
                        .header("x-amz-sns-rawdelivery", "true")
                        .body(String::from(delivery.message.body)),
                    Format::Envelope => {
                        request.body(self.envelope(&self.own_call(), &delivery, true).await?)
                    }
                })
            }
            .await,
        )
        .await
    }

    pub(crate) async fn push_confirmation(
        &self,
        target: &Target,
        confirmation: Confirmation,
        id: Uuid,
        at: Time,
    ) -> Outcome {
        self.send(
            async {
                let mut request = self
                    .post_to(target, confirmation.message_type(), id)
                    .await?
                    .header("content-type", DEFAULT_CONTENT_TYPE);
                if confirmation == Confirmation::Unsubscribe {
                    request = request.header(SUBSCRIPTION_HEADER, &target.subscription.meta.key);
                }
                Ok(request.body(
                    self.confirmation_document(target, confirmation, id, at)
                        .await?,
                ))
            }
            .await,
        )
        .await
    }

    async fn send(&self, request: Result<RequestBuilder>) -> Outcome {
        let response = match request {
            Ok(request) => self.send_post(request).await,
            Err(error) => return Outcome::Unavailable(error.message),
        };
        match response.map(|(response, _)| response.status()) {
            Ok(status) if status.is_success() => Outcome::Delivered,
            Ok(status) if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
                Outcome::Unavailable(format!("the endpoint answered {status}"))
            }
            Ok(status) => Outcome::Refused(format!("the endpoint answered {status}")),
            Err(error) => Outcome::Unavailable(describe_error(error)),
        }
    }

    /// The client for every post. It connects only to addresses that the server may reach.
    pub(crate) async fn http_client(&self) -> Result<Client> {
        let cell = self.pusher.client.lock().clone();
        let client = cell.get_or_try_init(|| new_client(self.config.clone()));
        client.await.cloned()
    }

    /// Replaces [`Config::push_hosts`]. Posts under way finish.
    pub fn set_push_hosts(&self, hosts: &[HostRule]) {
        *self.config.push_hosts.write() = hosts.into();
        // A name is checked when it is resolved, so a connection that was kept open would escape the new list.
        *self.pusher.client.lock() = Arc::default();
    }

    /// A user and password in the URL become basic authentication.
    async fn post_to(
        &self,
        target: &Target,
        message_type: &str,
        id: Uuid,
    ) -> Result<RequestBuilder> {
        let subscription = &target.subscription;
        let url = addresses::check_endpoint(
            &self.config,
            detail(subscription, PROTOCOL),
            detail(subscription, ENDPOINT),
        )
        .map_err(Error::invalid)?;
        Ok((self.http_client().await?)
            .post(url)
            .header("x-amz-sns-message-type", message_type)
            .header("x-amz-sns-message-id", id.to_string())
            .header("x-amz-sns-topic-arn", &target.topic_arn))
    }
}

/// A redirect or a proxy would take the request to an address that was never checked.
async fn new_client(config: Arc<Config>) -> Result<Client> {
    let builder = Client::builder()
        .user_agent("Amazon Simple Notification Service Agent")
        .redirect(redirect::Policy::none())
        .no_proxy()
        .dns_resolver(Arc::new(addresses::Resolver(config)))
        .pool_idle_timeout(connections::IDLE_TIME_MAX)
        .timeout(TIMEOUT);
    // Building reads the system's root certificates.
    let built = tokio::task::spawn_blocking(|| builder.build())
        .await
        .map_err(Error::internal)?;
    built.map_err(Error::internal)
}

/// The root cause of a failed request, without its URL, which may hold a secret.
pub fn describe_error(error: reqwest::Error) -> String {
    let error = error.without_url();
    let root = std::iter::successors(error.source(), |cause| (*cause).source()).last();
    root.map_or_else(|| error.to_string(), ToString::to_string)
}
