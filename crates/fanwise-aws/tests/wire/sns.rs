//! SNS: its refusals, its defaults and what reaches a queue.

use md5::{Digest, Md5};
use serde_json::{Value, json};

use crate::{Answer, Api, queue_arn};

const TOPIC: &str = "TopicArn=arn:aws:sns:us-east-1:000000000000:t";
const FIFO: &str = "TopicArn=arn:aws:sns:us-east-1:000000000000:t.fifo";
const QUEUE: &str = "Endpoint=arn:aws:sqs:us-east-1:000000000000:q";
const FIFO_QUEUE: &str = "Endpoint=arn:aws:sqs:us-east-1:000000000000:q.fifo";
const RAW: [&str; 2] = [
    "Attributes.entry.1.key=RawMessageDelivery",
    "Attributes.entry.1.value=true",
];

async fn with_topics() -> Api {
    let api = Api::new();
    api.sns("CreateTopic", &["Name=t"]).await.ok();
    api.sns(
        "CreateTopic",
        &[
            "Name=t.fifo",
            "Attributes.entry.1.key=FifoTopic",
            "Attributes.entry.1.value=true",
        ],
    )
    .await
    .ok();
    api.create_queue("q").await;
    api.create_queue("q.fifo").await;
    api
}

/// Gives the parameter that names the subscription.
async fn subscribe(api: &Api, parameters: &[&str]) -> String {
    let answer = api
        .sns(
            "Subscribe",
            &[&["Protocol=sqs", "ReturnSubscriptionArn=true"], parameters].concat(),
        )
        .await;
    answer.ok();
    format!("SubscriptionArn={}", answer.all("SubscriptionArn")[0])
}

async fn set(api: &Api, resource: &str, name: &str, value: &str) -> Answer {
    let action = if resource.starts_with("Topic") {
        "SetTopicAttributes"
    } else {
        "SetSubscriptionAttributes"
    };
    api.sns(
        action,
        &[
            resource,
            &format!("AttributeName={name}"),
            &format!("AttributeValue={value}"),
        ],
    )
    .await
}

async fn get(api: &Api, resource: &str) -> Value {
    let action = if resource.starts_with("Topic") {
        "GetTopicAttributes"
    } else {
        "GetSubscriptionAttributes"
    };
    let answer = api.sns(action, &[resource]).await;
    answer
        .all("key")
        .into_iter()
        .zip(answer.all("value"))
        .collect()
}

fn parsed(text: &Value) -> Value {
    serde_json::from_str(text.as_str().unwrap()).unwrap()
}

#[tokio::test]
async fn bad_requests_get_the_code_and_text_of_aws() {
    let api = with_topics().await;
    let long = format!("Message={}", "x".repeat(262_145));
    let entry = |number, field| format!("PublishBatchRequestEntries.member.{number}.{field}");
    let (a, also_a, long_entry) = (entry(1, "Id=a"), entry(2, "Id=a"), entry(1, &long));
    #[rustfmt::skip]
    let cases: &[(&str, &[&str], &str)] = &[
        ("CreateTopic", &["Name=a:b"], "400 InvalidParameter: Invalid parameter: Topic Name"),
        ("CreateTopic", &["Name=n.fifo"], "400 InvalidParameter: Invalid parameter: Topic Name"),
        ("CreateTopic", &["Name=n", "Attributes.entry.1.key=FifoTopic", "Attributes.entry.1.value=true"], "400 InvalidParameter: Invalid parameter: Topic Name"),
        ("CreateTopic", &["Name=t", "Tags.member.1.Key=k"], "400 InvalidParameter: Invalid parameter: Tags Reason: Topic already exists with different tags"),
        ("CreateTopic", &["Name=t", "Attributes.entry.1.key=DisplayName", "Attributes.entry.1.value=d"], "400 InvalidParameter: *Topic already exists with different attributes"),
        ("GetTopicAttributes", &["TopicArn=t"], "400 InvalidParameter: Invalid parameter: TopicArn Reason: An ARN must have at least 6 elements, not 1"),
        ("GetTopicAttributes", &["TopicArn=arn:aws:sns:us-east-1:000000000000:none"], "404 NotFound: Topic does not exist"),
        ("DeleteTopic", &["TopicArn=arn:aws:sns:eu-west-1:000000000000:t"], "400 InvalidParameter: Invalid parameter: TopicArn"),
        ("ListTagsForResource", &["ResourceArn=arn:aws:sns:us-east-1:000000000000:none"], "404 ResourceNotFound: Resource does not exist"),
        ("UntagResource", &["ResourceArn=t"], "404 ResourceNotFound: Resource does not exist"),
        ("TagResource", &["Tags.member.1.Key=k", "Tags.member.2.Key=k"], "400 InvalidParameter: Invalid parameter: Duplicated keys are not allowed."),
        ("AddPermission", &[TOPIC, "Label=l", "AWSAccountId.member.1=111122223333", "ActionName.member.1=Fly"], "400 InvalidParameter: *out of service scope!"),
        ("Subscribe", &["TopicArn=arn:aws:sns:us-east-1:000000000000:none", "Protocol=sqs"], "404 NotFound: Topic does not exist"),
        ("Subscribe", &[TOPIC, "Protocol=pigeon"], "400 InvalidParameter: Invalid parameter: Amazon SNS does not support this protocol string: pigeon"),
        ("Subscribe", &[TOPIC, "Protocol=email"], "400 InvalidParameter: *not to email"),
        ("Subscribe", &[TOPIC, "Protocol=sqs", "Endpoint=q"], "400 InvalidParameter: Invalid parameter: SQS endpoint ARN"),
        ("Subscribe", &[TOPIC, "Protocol=sqs", FIFO_QUEUE], "400 InvalidParameter: *FIFO SQS Queues can not be subscribed to standard SNS topics"),
        ("Subscribe", &[TOPIC, "Protocol=http", "Endpoint=q"], "400 InvalidParameter: Invalid parameter: Endpoint must match the specified protocol"),
        ("Subscribe", &[FIFO, "Protocol=http"], "400 InvalidParameter: Invalid parameter: Invalid protocol type: http"),
        ("Subscribe", &[TOPIC, "Protocol=sqs", QUEUE, RAW[0], "Attributes.entry.1.value=y"], "400 InvalidParameter: Invalid parameter: Attributes Reason: RawMessageDelivery: Invalid value [y]. Must be true or false."),
        ("TagResource", &["ResourceArn=arn:aws:sns:us-east-1:000000000000:t", "Tags.member.1.Key=k", "Tags.member.1.Value=a,b"], "400 InvalidParameter: *contain invalid characters"),
        ("AddPermission", &[TOPIC, "Label=l", "AWSAccountId.member.1=1", "ActionName.member.1=Publish"], "400 InvalidParameter: *is not a valid principal."),
        ("Subscribe", &[TOPIC, "Protocol=sqs", "Endpoint=arn:aws:sqs:us-east-1:1:q"], "400 InvalidParameter: Invalid parameter: SQS endpoint ARN"),
        ("Publish", &["TopicArn=arn:aws:sqs:us-east-1:000000000000:t", "Message=m"], "400 InvalidParameter: Invalid parameter: TopicArn"),
        ("Unsubscribe", &[], "400 InvalidParameter: Invalid parameter: SubscriptionArn Reason: no value for required parameter"),
        ("Unsubscribe", &["SubscriptionArn=arn:aws:sns:us-east-1:000000000000:t"], "400 InvalidParameter: Invalid parameter: SubscriptionId"),
        ("ConfirmSubscription", &[TOPIC, "Token=?"], "400 InvalidParameter: Invalid token"),
        ("ConfirmSubscription", &[TOPIC, "Token=00000001ffffffffffffffff00000000000000000000000000000000"], "400 InvalidParameter: Invalid parameter: Token"),
        ("Publish", &[TOPIC], "400 InvalidParameter: Invalid parameter: Empty message"),
        ("Publish", &[TOPIC, &long], "400 InvalidParameter: Invalid parameter: Message too long"),
        ("Publish", &[TOPIC, "Message=m", "Subject="], "400 InvalidParameter: Invalid parameter: Subject"),
        ("Publish", &[TOPIC, "Message=m", "Subject=a\nb"], "400 InvalidParameter: Invalid parameter: Subject"),
        ("Publish", &[TOPIC, "Message=m", "MessageStructure=json"], "400 InvalidParameter: *JSON message body failed to parse"),
        ("Publish", &[TOPIC, r#"Message={"default":1}"#, "MessageStructure=json"], "400 InvalidParameter: *No default entry in JSON message body"),
        ("Publish", &[TOPIC, "Message=m", "MessageDeduplicationId=d"], "400 InvalidParameter: *not valid for this topic type"),
        ("Publish", &[FIFO, "Message=m"], "400 InvalidParameter: Invalid parameter: The MessageGroupId parameter is required for FIFO topics"),
        ("Publish", &[FIFO, "Message=m", "MessageGroupId=g"], "400 InvalidParameter: *MessageDeduplicationId provided explicitly"),
        ("Publish", &["PhoneNumber=1", "Message=m"], "400 InvalidParameter: *does not support SMS"),
        ("PublishBatch", &[TOPIC, "PublishBatchRequestEntries="], "400 EmptyBatchRequest*"),
        ("PublishBatch", &[TOPIC, &a, &also_a], "400 BatchEntryIdsNotDistinct: Two or more batch entries in the request have the same Id."),
        ("PublishBatch", &[TOPIC, &a, &long_entry], "400 BatchRequestTooLong: The length of all the messages put together is more than the limit."),
    ];
    for (action, parameters, expected) in cases {
        api.sns(action, parameters).await.assert_refused(expected);
    }
}

#[tokio::test]
async fn a_bad_message_attribute_fails_the_whole_batch() {
    let api = with_topics().await;
    subscribe(&api, &[TOPIC, QUEUE]).await;
    #[rustfmt::skip]
    let cases = [
        ("k", "String", "StringValue=", "400 ParameterValueInvalid: The message attribute 'k' must contain non-empty*"),
        ("k", "Number", "BinaryValue=AA==", "400 ParameterValueInvalid: The message attribute 'k' with type 'Number' must use field 'String'."),
        ("k", "Number", "StringValue=ten", "400 ParameterValueInvalid: Could not cast*"),
        ("k", "String.", "StringValue=v", "400 ParameterValueInvalid: *type prefixes is Binary, Number, and String."),
        ("k", "", "StringValue=v", "400 ValidationError: 1 validation error detected: Value null at 'publishBatchRequestEntries.2.member.messageAttributes.k.member.dataType'*"),
        ("a^", "String", "StringValue=v", "400 ParameterValueInvalid: Invalid non-alphanumeric character '#x5E'*"),
        (".k", "String", "StringValue=v", "400 ParameterValueInvalid: Invalid message attribute name starting with character '.' was found."),
        ("a..b", "String", "StringValue=v", "400 ParameterValueInvalid: Message attribute name can not have successive '.' character."),
    ];
    for (name, kind, value, expected) in cases {
        let attribute = [
            format!("Name={name}"),
            format!("Value.DataType={kind}"),
            format!("Value.{value}"),
        ];
        let fields = ["1.Id=a", "1.Message=m", "2.Id=b", "2.Message=m"]
            .map(String::from)
            .into_iter();
        let fields =
            fields.chain(attribute.map(|field| format!("2.MessageAttributes.entry.1.{field}")));
        let fields: Vec<_> = fields
            .map(|field| format!("PublishBatchRequestEntries.member.{field}"))
            .collect();
        let parameters: Vec<_> = fields.iter().map(String::as_str).chain([TOPIC]).collect();
        api.sns("PublishBatch", &parameters)
            .await
            .assert_refused(expected);
    }
    assert_eq!(api.receive_all("q").await, Value::Null);
}

#[tokio::test]
async fn bad_attributes_change_nothing() {
    let api = with_topics().await;
    let subscription = &subscribe(&api, &[FIFO, FIFO_QUEUE]).await;
    let standard_dead_letters = json!({"deadLetterTargetArn": queue_arn("q")}).to_string();
    #[rustfmt::skip]
    let cases = [
        (TOPIC, "FifoTopic", "false", "AttributeName"),
        (TOPIC, "SignatureVersion", "3", "SignatureVersion: *Must be 1 or 2."),
        (TOPIC, "MaximumMessageSize", "1048577", "MaximumMessageSize: *"),
        (TOPIC, "ContentBasedDeduplication", "true", "ContentBasedDeduplication: Only FIFO*"),
        (TOPIC, "KmsMasterKeyId", &"k".repeat(262_145), "KmsMasterKeyId: It is longer than 262144 bytes."),
        (TOPIC, "Policy", "[]", "Policy Error*"),
        (TOPIC, "DeliveryPolicy", r#"{"http":{"defaultThrottlePolicy":{"maxReceivesPerSecond":0}}}"#, "DeliveryPolicy: *at least 1"),
        (FIFO, "ArchivePolicy", r#"{"MessageRetentionPeriod":0}"#, "ArchivePolicy: *365 days."),
        (TOPIC, "SQSFailureFeedbackRoleArn", "admin", "SQSFailureFeedbackRoleArn: *IAM role."),
        (subscription, "RedrivePolicy", r#"{"deadLetterTargetArn":"q","maxReceiveCount":1}"#, "RedrivePolicy: invalid JSON. Attribute maxReceiveCount is unknown."),
        (subscription, "Colour", "red", "AttributeName"),
        (subscription, "FilterPolicy", "{", "FilterPolicy: *"),
        (subscription, "FilterPolicyScope", "Both", "FilterPolicyScope: Invalid value [Both].*"),
        (subscription, "RedrivePolicy", r#"{"deadLetterTargetArn":"q"}"#, "RedrivePolicy: deadLetterTargetArn is an invalid arn"),
        (subscription, "RedrivePolicy", &standard_dead_letters, "RedrivePolicy: must use a FIFO queue as DLQ for a FIFO Subscription to a FIFO Topic."),
        (subscription, "ReplayPolicy", r#"{"PointType":"Timestamp","StartingPoint":"2026-01-01T00:00:00Z"}"#, "ReplayPolicy: The topic has no ArchivePolicy."),
        (subscription, "DeliveryPolicy", r#"{"requestPolicy":{"headerContentType":"a/b\r\nc: d"}}"#, "DeliveryPolicy: *not a content type"),
    ];
    for (resource, name, value, expected) in cases {
        let before = get(&api, resource).await;
        set(&api, resource, name, value)
            .await
            .assert_refused(&format!(
                "400 InvalidParameter: Invalid parameter: {expected}"
            ));
        assert_eq!(get(&api, resource).await, before);
    }
}

#[tokio::test]
async fn defaults_read_back_and_absent_keys_stay_absent() {
    let api = with_topics().await;
    let subscription = subscribe(&api, &[TOPIC, QUEUE]).await;
    let names = |all: &Value| {
        all.as_object()
            .unwrap()
            .keys()
            .cloned()
            .collect::<Vec<_>>()
            .join(" ")
    };
    let topic = get(&api, TOPIC).await;
    assert_eq!(
        names(&topic),
        "DisplayName EffectiveDeliveryPolicy Owner Policy SubscriptionsConfirmed SubscriptionsDeleted SubscriptionsPending TopicArn"
    );
    assert_eq!(topic["SubscriptionsConfirmed"], "1");
    assert_eq!(parsed(&topic["Policy"])["Id"], "__default_policy_ID");
    assert_eq!(
        parsed(&topic["EffectiveDeliveryPolicy"])["http"]["defaultHealthyRetryPolicy"]["numRetries"],
        3
    );

    let plain = get(&api, &subscription).await;
    assert_eq!(
        names(&plain),
        "ConfirmationWasAuthenticated Endpoint Owner PendingConfirmation Protocol RawMessageDelivery SubscriptionArn SubscriptionPrincipal TopicArn"
    );
    set(&api, &subscription, "FilterPolicyScope", "MessageBody")
        .await
        .ok();
    set(&api, &subscription, "FilterPolicy", r#"{"a":{"b":[1]}}"#)
        .await
        .ok();
    assert_eq!(
        get(&api, &subscription).await["FilterPolicyScope"],
        "MessageBody"
    );
    set(
        &api,
        &subscription,
        "FilterPolicyScope",
        "MessageAttributes",
    )
    .await
    .assert_refused("400 InvalidParameter*");
    set(&api, &subscription, "FilterPolicy", "{}").await.ok();
    assert_eq!(get(&api, &subscription).await, plain);
}

#[tokio::test]
async fn creating_and_deleting_twice_succeeds() {
    let api = with_topics().await;
    let first = subscribe(&api, &[TOPIC, QUEUE, RAW[0], RAW[1]]).await;
    assert_eq!(subscribe(&api, &[TOPIC, QUEUE]).await, first);
    assert_eq!(
        subscribe(
            &api,
            &[TOPIC, QUEUE, RAW[0], "Attributes.entry.1.value=TRUE"]
        )
        .await,
        first
    );
    let differing = api
        .sns(
            "Subscribe",
            &[
                TOPIC,
                "Protocol=sqs",
                QUEUE,
                RAW[0],
                "Attributes.entry.1.value=false",
            ],
        )
        .await;
    differing.assert_refused(
        "400 InvalidParameter: *Subscription already exists with different attributes",
    );
    api.sns(
        "CreateTopic",
        &[
            "Name=t",
            "Attributes.entry.1.key=FifoTopic",
            "Attributes.entry.1.value=false",
        ],
    )
    .await
    .ok();
    for (action, resource) in [
        ("Unsubscribe", &*first),
        ("Unsubscribe", &first),
        ("DeleteTopic", TOPIC),
        ("DeleteTopic", TOPIC),
    ] {
        api.sns(action, &[resource]).await.ok();
    }
    assert_eq!(api.sns("ListTopics", &[]).await.all("TopicArn").len(), 1);
}

#[tokio::test]
async fn a_fifo_envelope_has_a_sequence_number_and_no_signature() {
    let api = with_topics().await;
    let subscription = subscribe(&api, &[FIFO, FIFO_QUEUE]).await;
    let binary = ["Name=b", "Value.DataType=Binary", "Value.BinaryValue=AgME"]
        .map(|field| format!("MessageAttributes.entry.1.{field}"));
    let message = [
        FIFO,
        "Message=\"è\"",
        "Subject=s",
        "MessageGroupId=g",
        "MessageDeduplicationId=d",
        &binary[0],
        &binary[1],
        &binary[2],
    ];
    let published = api.sns("Publish", &message).await;
    let received = api.receive_all("q.fifo").await;
    let envelope = parsed(&received[0]["Body"]);
    let expected = json!({
        "Type": "Notification", "MessageId": published.all("MessageId")[0], "SequenceNumber": published.all("SequenceNumber")[0],
        "TopicArn": &FIFO["TopicArn=".len()..], "Subject": "s", "Message": "\"è\"", "Timestamp": envelope["Timestamp"],
        "UnsubscribeURL": format!("http://shop.test:1/?Action=Unsubscribe&{subscription}"),
        "MessageAttributes": {"b": {"Type": "Binary", "Value": "AgME"}},
    });
    assert_eq!(envelope, expected);
    assert_eq!(
        envelope["Timestamp"].as_str().unwrap().len(),
        "2026-01-31T04:37:04.321Z".len()
    );
    assert_eq!(received[0].get("MessageAttributes"), None);
    let numbers = [
        &envelope["SequenceNumber"],
        &received[0]["Attributes"]["SequenceNumber"],
    ];
    assert_ne!(numbers[0], numbers[1]);
    for number in numbers.map(|it| it.as_str().unwrap()) {
        // Version 0.1.0 gave 10^19 plus a message number.
        assert!(number.parse::<u64>().unwrap() > 10u64.pow(19) + (1 << 53));
        assert!(!number.contains("000000"), "{number}");
    }

    api.sns("Unsubscribe", &[&subscription]).await.ok();
    assert_eq!(
        api.receive_all("q.fifo").await[0]["Body"],
        received[0]["Body"]
    );
}

#[tokio::test]
async fn a_standard_topic_passes_on_its_group_trace_header_and_text_for_queues() {
    let api = with_topics().await;
    subscribe(&api, &[TOPIC, QUEUE]).await;
    let form = format!(
        r#"Action=Publish&{TOPIC}&MessageGroupId=tenant&MessageStructure=json&Message={{"default":"d","sqs":"s"}}"#
    );
    api.send(api.signed("sns").header("x-amzn-trace-id", "Root=1"), form)
        .await
        .ok();
    let received = &api.receive_all("q").await[0];
    assert_eq!(
        [
            &received["Attributes"]["MessageGroupId"],
            &received["Attributes"]["AWSTraceHeader"]
        ],
        ["tenant", "Root=1"]
    );
    let envelope = parsed(&received["Body"]);
    assert_eq!(
        [
            &envelope["Message"],
            &envelope["SignatureVersion"],
            &envelope["Signature"]
        ],
        ["s", "1", "UNSIGNED"]
    );

    let queue = api.engine.queue(&queue_arn("q")).unwrap();
    let delivery = api
        .engine
        .peek(queue.meta.id, 0, 1)
        .await
        .unwrap()
        .remove(0);
    let rendered = api
        .aws
        .render(
            &fanwise_aws::Call::new(api.aws.own_call().caller, "http://shop.test:1"),
            &queue,
            delivery,
        )
        .await
        .unwrap();
    assert_eq!(
        (&*rendered.body, rendered.receipt_handle),
        (received["Body"].as_str().unwrap(), None)
    );
}

#[tokio::test]
async fn a_character_that_xml_lacks_is_replaced_for_query_consumers_only() {
    let api = with_topics().await;
    subscribe(&api, &[TOPIC, QUEUE, RAW[0], RAW[1]]).await;
    api.sns("Publish", &[TOPIC, "Message=\u{1}"]).await.ok();
    assert_eq!(api.receive_all("q").await[0]["Body"], "\u{1}");
    let received = api.query("sqs", "ReceiveMessage", &["QueueUrl=q"]).await;
    assert_eq!(received.all("Body"), ["\u{fffd}"]);
    assert_eq!(
        received.all("MD5OfBody"),
        ["9b759040321a408a5c7768b4511287a6"]
    );
}

#[tokio::test]
async fn each_form_of_one_message_has_its_own_digest() {
    let api = with_topics().await;
    subscribe(&api, &[TOPIC, QUEUE]).await;
    for name in ["raw", "raw-too", "xml"] {
        api.create_queue(name).await;
        let endpoint = format!("Endpoint={}", queue_arn(name));
        subscribe(&api, &[TOPIC, &endpoint, RAW[0], RAW[1]]).await;
    }
    api.sns("Publish", &[TOPIC, "Message=\u{1}"]).await.ok();
    for name in ["raw", "q", "raw-too"] {
        let message = &api.receive_all(name).await[0];
        let digest = Md5::digest(message["Body"].as_str().unwrap());
        assert_eq!(message["MD5OfBody"], hex::encode(digest));
    }
    let received = api.query("sqs", "ReceiveMessage", &["QueueUrl=xml"]).await;
    assert_eq!(
        received.all("MD5OfBody"),
        [hex::encode(Md5::digest("\u{fffd}"))]
    );
}

#[tokio::test]
async fn lists_page_by_a_hundred() {
    let api = with_topics().await;
    for number in 0..101 {
        api.sns("CreateTopic", &[&format!("Name=n{number}")])
            .await
            .ok();
        subscribe(&api, &[TOPIC, &format!("{QUEUE}{number}")]).await;
    }
    for (action, item, rest) in [
        ("ListTopics", "TopicArn", 3),
        ("ListSubscriptions", "Endpoint", 1),
        ("ListSubscriptionsByTopic", "Endpoint", 1),
    ] {
        let first = api.sns(action, &[TOPIC]).await;
        let second = api
            .sns(
                action,
                &[TOPIC, &format!("NextToken={}", first.all("NextToken")[0])],
            )
            .await;
        assert_eq!(
            (
                first.all(item).len(),
                second.all(item).len(),
                second.all("NextToken").len()
            ),
            (100, rest, 0)
        );
        assert!(!first.all(item).contains(&second.all(item)[0]));
    }
}

#[tokio::test]
async fn what_aws_takes_is_taken() {
    let api = with_topics().await;
    let subscribed = api
        .sns("Subscribe", &[TOPIC, "Protocol=SQS", QUEUE, RAW[0], RAW[1]])
        .await;
    let arn = format!("SubscriptionArn={}", subscribed.all("SubscriptionArn")[0]);
    let read = get(&api, &arn).await;
    assert_eq!(read["Protocol"], "sqs");
    assert_eq!(
        read["SubscriptionPrincipal"],
        "arn:aws:iam::000000000000:user/fanwise"
    );
    api.sns("Publish", &[TOPIC, "Message=m", "MessageStructure=raw"])
        .await
        .ok();
    assert_eq!(api.receive_all("q").await[0]["Body"], "m");

    let tagged = [
        "Name=n",
        "Tags.member.1.Key=a",
        "Tags.member.1.Value=é",
        "Tags.member.2.Key=b",
    ];
    api.sns("CreateTopic", &tagged).await.ok();
    api.sns("CreateTopic", &tagged[..3]).await.ok();
    let changed = api.sns("CreateTopic", &tagged[..2]).await;
    changed.assert_refused("400 InvalidParameter: *with different tags");
}
