//! Finds the operation that a request asks for, and runs it between the codecs.

use bytes::Bytes;
use fanwise_access::{Refusal, RequestRecord};
use http::{Method, Request, Response};

use crate::authorize::Authorizer;
use crate::call::header;
use crate::codec::{Form, Input, Protocol, Reply};
use crate::error::Service;
use crate::{Aws, Call, Code, Error, Result, sqs, sts};

/// Defines a service's list of operations and the function that runs one of them.
///
/// An operation that is marked `replies` writes its own answer, so that this can borrow from what the operation holds.
macro_rules! operations {
    ($list:ident, $run:ident: $($action:literal => $method:ident $($replies:ident)?,)*) => {
        pub const $list: &[&str] = &[$($action),*];

        async fn $run(
            aws: &Aws,
            call: &Call<'_>,
            input: Input<'_>,
            reply: Reply<'_>,
        ) -> Result<Response<Bytes>> {
            match call.action {
                // Boxed, or every request would move a future as large as the largest operation's.
                $($action => operations!(@run $($replies)? (aws.$method, call, input, reply)),)*
                _ => Err(unknown(reply.service, call.action)),
            }
        }
    };
    (@run ($aws:ident.$method:ident, $call:ident, $input:ident, $reply:ident)) => {
        $reply.success(&Box::pin($aws.$method($call, $input.decode()?)).await?)
    };
    (@run replies ($aws:ident.$method:ident, $call:ident, $input:ident, $reply:ident)) => {
        Box::pin($aws.$method($call, $input.decode()?, $reply)).await
    };
}

operations! { SQS, run_sqs:
    "AddPermission" => add_queue_permission,
    "CancelMessageMoveTask" => cancel_message_move_task,
    "ChangeMessageVisibility" => change_message_visibility,
    "ChangeMessageVisibilityBatch" => change_message_visibility_batch,
    "CreateQueue" => create_queue,
    "DeleteMessage" => delete_message,
    "DeleteMessageBatch" => delete_message_batch,
    "DeleteQueue" => delete_queue,
    "GetQueueAttributes" => get_queue_attributes,
    "GetQueueUrl" => get_queue_url,
    "ListDeadLetterSourceQueues" => list_dead_letter_source_queues,
    "ListMessageMoveTasks" => list_message_move_tasks,
    "ListQueueTags" => list_queue_tags,
    "ListQueues" => list_queues,
    "PurgeQueue" => purge_queue,
    "ReceiveMessage" => receive_message replies,
    "RemovePermission" => remove_queue_permission,
    "SendMessage" => send_message,
    "SendMessageBatch" => send_message_batch,
    "SetQueueAttributes" => set_queue_attributes,
    "StartMessageMoveTask" => start_message_move_task,
    "TagQueue" => tag_queue,
    "UntagQueue" => untag_queue,
}

operations! { SNS, run_sns:
    "AddPermission" => add_topic_permission,
    "ConfirmSubscription" => confirm_subscription,
    "CreateTopic" => create_topic,
    "DeleteTopic" => delete_topic,
    "GetSubscriptionAttributes" => get_subscription_attributes,
    "GetTopicAttributes" => get_topic_attributes,
    "ListSubscriptions" => list_subscriptions,
    "ListSubscriptionsByTopic" => list_subscriptions_by_topic,
    "ListTagsForResource" => list_tags_for_resource,
    "ListTopics" => list_topics,
    "Publish" => publish,
    "PublishBatch" => publish_batch,
    "RemovePermission" => remove_topic_permission,
    "SetSubscriptionAttributes" => set_subscription_attributes,
    "SetTopicAttributes" => set_topic_attributes,
    "Subscribe" => subscribe,
    "TagResource" => tag_resource,
    "Unsubscribe" => unsubscribe,
    "UntagResource" => untag_resource,
}

impl Aws {
    /// Answers a request of SNS, SQS or STS, and fills in `record`.
    pub async fn handle(&self, request: Request<Bytes>, record: &RequestRecord) -> Response<Bytes> {
        if let Some(target) = header(&request, "x-amz-target") {
            let action = target.strip_prefix("AmazonSQS.");
            let reply = Reply {
                service: Service::Sqs,
                action: action.unwrap_or(target),
                protocol: Protocol::Json,
            };
            if action.is_none() {
                return reply.failure(&other_service(target));
            }
            let call = Call::of_request(&self.config, &request, None, reply.action);
            let outcome = self
                .run(&request, call, Input::Json(request.body()), reply, record)
                .await;
            return outcome.unwrap_or_else(|error| reply.recorded_failure(&error, record));
        }
        let unrouted = Reply {
            service: Service::Sns,
            action: "",
            protocol: Protocol::of(&request),
        };
        let outcome = match request.uri().path() == self.certificate_path() {
            true => self.serve_certificate().await,
            false => self.handle_query(&request, record).await,
        };
        outcome.unwrap_or_else(|error| unrouted.recorded_failure(&error, record))
    }

    async fn handle_query(
        &self,
        request: &Request<Bytes>,
        record: &RequestRecord,
    ) -> Result<Response<Bytes>> {
        let form = Form::parse(request.uri().query().unwrap_or_default(), request.body())?;
        let Some(action) = form.get("Action") else {
            if sqs::is_queue_path(request.uri().path()) {
                return Ok(Reply::unknown_operation());
            }
            return Err(Code::MissingAction.because(
                "The request names no SNS or SQS action. fanwise serves no other AWS service.",
            ));
        };
        check_method(request, action, self.config.has_keys)?;
        let call = Call::of_request(&self.config, request, Some(&form), action);
        let reply = Reply {
            service: service_of(&call, &form)?,
            action,
            protocol: Protocol::of(request),
        };
        let outcome = self
            .run(request, call, Input::Query(&form), reply, record)
            .await;
        Ok(outcome.unwrap_or_else(|error| reply.recorded_failure(&error, record)))
    }

    async fn run<'a>(
        &'a self,
        request: &'a Request<Bytes>,
        mut call: Call<'a>,
        input: Input<'_>,
        reply: Reply<'_>,
        record: &'a RequestRecord,
    ) -> Result<Response<Bytes>> {
        call.record_in(record, reply.service);
        call.authorizer = Authorizer::of(self, request, reply.service, call.action)?;
        match (reply.service, call.action, input) {
            (Service::Sqs, "CreateQueue" | "ListQueues", Input::Query(_))
                if sqs::is_queue_path(call.path) =>
            {
                Err(unknown(Service::Sqs, call.action))
            }
            (Service::Sqs, ..) => run_sqs(self, &call, input, reply).await,
            (Service::Sns, ..) => run_sns(self, &call, input, reply).await,
            (Service::Sts, sts::ACTION, _) => reply.success(&sts::get_caller_identity(&call)),
            (Service::Sts, action, _) => Err(unknown(Service::Sts, action)),
        }
    }
}

/// The answer to a request that was turned away before its body was read. SDKs read any service's errors alike.
pub fn refuse<B>(request: &Request<B>, refusal: &Refusal) -> Response<Bytes> {
    let protocol = Protocol::of(request);
    let service = if protocol == Protocol::Json {
        Service::Sqs
    } else {
        Service::Sns
    };
    Reply {
        service,
        action: "",
        protocol,
    }
    .failure(&refusal.clone().into())
}

/// A URL alone can name an action, so link checkers and followed links must not be able to run one that changes things.
fn check_method<B>(request: &Request<B>, action: &str, has_keys: bool) -> Result<()> {
    if !matches!(*request.method(), Method::GET | Method::POST) {
        return Err(Code::InvalidAction.because("An action is sent with GET or POST."));
    }
    // A browser sends `Sec-Fetch-Site: none` for a typed address, but also for a link opened from a mail or chat.
    let is_visit =
        request.method() == Method::GET && header(request, "sec-fetch-site") == Some("none");
    let may_be_visited = matches!(action, "ConfirmSubscription" | "Unsubscribe")
        || action.starts_with("Get")
        || action.starts_with("List");
    if is_visit && !may_be_visited && !has_keys {
        return Err(Code::AccessDenied.because(
            "From a browser's address bar, a server without keys runs only Get and List actions and a subscription's links.",
        ));
    }
    Ok(())
}

fn service_of(call: &Call, form: &Form) -> Result<Service> {
    Ok(match (form.get("Version"), call.caller.signed_for) {
        (Some("2010-03-31"), _) => Service::Sns,
        (Some("2012-11-05"), _) => Service::Sqs,
        (Some("2011-06-15"), _) | (_, Some("sts")) => Service::Sts,
        (_, Some("sns")) => Service::Sns,
        (_, Some("sqs")) => Service::Sqs,
        (_, Some(other)) => return Err(other_service(&format!("{other}:{}", call.action))),
        _ if call.action == sts::ACTION => Service::Sts,
        // Both services have AddPermission and RemovePermission.
        _ if SQS.contains(&call.action) && form.get("TopicArn").is_none() => Service::Sqs,
        _ if SNS.contains(&call.action) || call.path == "/" => Service::Sns,
        _ => Service::Sqs,
    })
}

fn other_service(operation: &str) -> Error {
    Code::InvalidAction.because(format!("fanwise serves SNS and SQS only, not {operation}."))
}

fn unknown(service: Service, action: &str) -> Error {
    let mentions = |words: &[&str]| words.iter().any(|word| action.contains(word));
    let feature = match service {
        Service::Sns if mentions(&["SMS", "PhoneNumber", "OriginationNumbers"]) => "SMS",
        Service::Sns if mentions(&["Platform", "Endpoint"]) => "mobile push",
        Service::Sns if mentions(&["DataProtectionPolicy"]) => "data protection policies",
        Service::Sts => "STS beyond GetCallerIdentity",
        _ => {
            return Code::InvalidAction.because(format!(
                "The action {action} is not valid for this endpoint."
            ));
        }
    };
    Code::InvalidAction.because(format!(
        "{action} is not available: fanwise does not support {feature}."
    ))
}
