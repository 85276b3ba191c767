//! SNS and SQS requests, as Query forms and as JSON, through to their answers.

use std::sync::LazyLock;

use fanwise_aws::{Aws, Config};
use fanwise_engine::Engine;
use http::{Request, StatusCode};
use percent_encoding::percent_decode;
use tokio::runtime::{Builder, Runtime};

use crate::sync_engine::{Record, SyncEngine};

/// It is never run, and so neither is delivery to HTTP subscriptions.
pub static IDLE: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_current_thread()
        .enable_time()
        .build()
        .expect("a runtime")
});

/// A few resources and messages, with most kinds of stored record.
pub static SAMPLE: LazyLock<Vec<Record>> = LazyLock::new(|| {
    const TOPIC: &str = "TopicArn=arn:aws:sns:us-east-1:000000000000:t.fifo";
    const QUEUE: &str = "arn:aws:sqs:us-east-1:000000000000:q.fifo";
    const SEND: &str = "Action=SendMessage&QueueUrl=plain&MessageBody=b";
    let publish = |id| {
        format!(
            "Action=Publish&{TOPIC}&Message=m&MessageGroupId=g&MessageDeduplicationId={id}&MessageAttributes.entry.1.Name=a&MessageAttributes.entry.1.Value.DataType=Number&MessageAttributes.entry.1.Value.StringValue=1"
        )
    };
    let forms = [
        "Action=CreateQueue&QueueName=dead".into(),
        r#"Action=CreateQueue&QueueName=plain&Attribute.1.Name=RedrivePolicy&Attribute.1.Value={"deadLetterTargetArn":"arn:aws:sqs:us-east-1:000000000000:dead","maxReceiveCount":1}"#.into(),
        "Action=CreateQueue&QueueName=q.fifo&Attribute.1.Name=FifoQueue&Attribute.1.Value=true".into(),
        "Action=CreateTopic&Name=t".into(),
        r#"Action=CreateTopic&Name=t.fifo&Attributes.entry.1.key=FifoTopic&Attributes.entry.1.value=true&Attributes.entry.2.key=ArchivePolicy&Attributes.entry.2.value={"MessageRetentionPeriod":1}"#.into(),
        format!("Action=Subscribe&{TOPIC}&Protocol=sqs&Endpoint={QUEUE}"),
        publish(1),
        publish(2),
        "Action=ReceiveMessage&QueueUrl=q.fifo&ReceiveRequestAttemptId=x&VisibilityTimeout=0".into(),
        SEND.into(),
        "Action=ReceiveMessage&QueueUrl=plain&VisibilityTimeout=0".into(),
        "Action=ReceiveMessage&QueueUrl=plain".into(),
        format!("{SEND}&DelaySeconds=5"),
        SEND.into(),
    ];
    let mut sync = SyncEngine::start(&[]).expect("an empty store");
    for form in forms {
        assert_eq!(
            call(&mut sync, b"", form.as_bytes()),
            Some(StatusCode::OK),
            "{form}"
        );
    }
    sync.records()
});

/// A body and, if that is JSON, an SQS operation. No request may be answered with a server error.
pub fn forms(input: &[u8]) {
    let [body, operation] = crate::parts(input);
    // It would look up whatever host the fuzzer makes up.
    if percent_decode(body)
        .decode_utf8_lossy()
        .contains("Subscribe")
    {
        return;
    }
    let mut sync = SyncEngine::start(&SAMPLE).expect("the sample");
    let status = call(&mut sync, operation, body);
    assert!(!status.is_some_and(|it| it.is_server_error()));
}

fn call(sync: &mut SyncEngine, operation: &[u8], body: &[u8]) -> Option<StatusCode> {
    static AWS: LazyLock<Aws> =
        LazyLock::new(|| Aws::start(Engine::in_memory(), Config::default()));
    let _inside = IDLE.enter();
    let mut request = Request::post("/").header("host", "localhost");
    if !operation.is_empty() {
        request = request.header("x-amz-target", [b"AmazonSQS.", operation].concat());
    }
    let request = request.body(body.to_vec().into()).ok()?;
    let aws = AWS.with_engine(sync.engine.clone(), &[]);
    sync.block_on(aws.handle(request, &<_>::default()))
        .map(|it| it.status())
}
