//! Templates, and the files and notes that they give. `testing/sdk/test_convert.py` starts a server on such a file.

mod stream_analytics;

use fanwise_convert::{Conversion, Options, convert};
use serde_json::{Value, json};

fn try_convert(
    template: impl AsRef<[u8]>,
    parameters: &[(&str, &str)],
) -> anyhow::Result<Conversion> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, template).unwrap();
    let options = Options {
        parameters: parameters
            .iter()
            .map(|(name, value)| (name.to_string(), value.to_string()))
            .collect(),
        stack_name: "shop".into(),
        account: "000000000000".into(),
        region: "us-east-1".into(),
    };
    convert(file.path(), &options)
}

/// The file as JSON, and the notes.
fn converted(template: impl AsRef<[u8]>, parameters: &[(&str, &str)]) -> (Value, Vec<String>) {
    let Conversion { text, notes } = try_convert(template, parameters).unwrap();
    (toml::from_str(&text).unwrap(), notes)
}

#[test]
fn intrinsic_functions_are_evaluated() {
    #[rustfmt::skip]
    let cases = [
        ("!Ref Stage", "dev"),
        ("{Ref: Account}", "012345678901"),
        ("!Sub '${AWS::StackName}-${Stage}-${Other.QueueName}-${!x}'", "shop-dev-Other-${x}"),
        ("!Sub ['${a}-${AWS::Partition}', {a: !Ref Count}]", "3-aws"),
        ("!Join ['-', [a, !Ref 'AWS::NoValue', !Ref 'AWS::Region', 7]]", "a-us-east-1-7"),
        ("!Join [_, !Ref Teams]", "red_blue"),
        ("!Select [5, !Split [':', !GetAtt Other.Arn]]", "Other"),
        ("{'Fn::GetAtt': [Other, Arn]}", "arn:aws:sqs:us-east-1:000000000000:Other"),
        ("!FindInMap [Sizes, !Ref Stage, name]", "small"),
        ("!FindInMap [Sizes, prod, name, {DefaultValue: large}]", "large"),
        ("!If [IsSmall, y, n]", "y"),
        ("!If [IsProd, y, n]", "n"),
        ("*shared", "from an anchor"),
    ];
    for (expression, expected) in cases {
        let template = format!(
            "
Metadata: {{ note: &shared from an anchor }}
Parameters:
  Stage: {{ Type: String, Default: dev }}
  Account: {{ Type: String, Default: 012345678901 }}
  Count: {{ Type: Number, Default: '3' }}
  Teams: {{ Type: CommaDelimitedList, Default: 'red, blue' }}
Mappings: {{ Sizes: {{ dev: {{ name: small }} }} }}
Conditions:
  IsProd: !Equals [!Ref Stage, prod]
  IsSmall: !And [!Not [!Condition IsProd], !Or [!Condition IsProd, !Equals [!Ref Count, '3']]]
Resources:
  Other: {{ Type: AWS::SQS::Queue }}
  News:
    Type: AWS::SNS::Topic
    Properties:
      DisplayName: {expression}
"
        );
        let (file, notes) = converted(template, &[]);
        assert_eq!(
            (&file["topics"]["News"]["DisplayName"], notes),
            (&json!(expected), vec![]),
            "{expression}"
        );
    }
}

const GAPS: &str = "
Parameters:
  Stage: { Type: String }
Conditions:
  Never: !Equals [a, b]
Resources:
  Bucket: { Type: AWS::S3::Bucket }
  Unused: { Type: AWS::SQS::Queue, Condition: Never }
  Orders:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: !Sub orders-${Stage}
      DelaySeconds: !If [Never, 5, !Ref 'AWS::NoValue']
      RedrivePolicy: { deadLetterTargetArn: !ImportValue dead, maxReceiveCount: 3 }
  News:
    Type: AWS::SNS::Topic
    Properties:
      DataProtectionPolicy: {}
      Subscription: [{ Protocol: email, Endpoint: !Ref Stage }]
  Filtered:
    Type: AWS::SNS::Subscription
    Properties:
      { TopicArn: !Ref News, Protocol: SQS, Endpoint: !GetAtt Orders.Arn, FilterPolicy: { stage: [!Ref Stage, null] } }
  Access:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref Orders]
      PolicyDocument:
        Statement:
          - { Effect: Allow, Action: 'sqs:*', Condition: { ArnLike: { 'aws:SourceArn': !GetAtt Bucket.Arn } } }
          - { Effect: Deny, Action: 'sqs:PurgeQueue' }
";

#[test]
fn whatever_is_left_out_is_named_with_its_reason() {
    let (file, notes) = converted(GAPS, &[]);
    let no_stage = "the parameter Stage has no value; add --parameter Stage=VALUE";
    let expected = [
        "left out Unused (AWS::SQS::Queue): its condition is false",
        &format!("left out the name of Orders, which is Orders instead: {no_stage}"),
        "left out Bucket (AWS::S3::Bucket): fanwise has no such resource",
        "left out RedrivePolicy of Orders: it imports a value from another stack",
        "left out DataProtectionPolicy of News: fanwise.toml has no such setting",
        "left out subscription 1 of News: fanwise delivers to sqs, http and https endpoints, not to email",
        &format!("left out Filtered (AWS::SNS::Subscription): {no_stage}"),
        "left out statement 1 of Access: it refers to Bucket (AWS::S3::Bucket)",
    ];
    assert_eq!(notes, expected);
    let policy = json!({"Statement": [{"Effect": "Deny", "Action": "sqs:PurgeQueue"}]});
    assert_eq!(
        file,
        json!({"topics": {"News": {}}, "queues": {"Orders": {"Policy": format!("{policy:#}")}}})
    );
}

#[test]
fn a_given_parameter_fills_the_gaps_and_a_null_stays_in_a_filter() {
    let (file, _) = converted(GAPS, &[("Stage", "dev")]);
    let subscription = json!({"topic": "News", "queue": "orders-dev", "FilterPolicy": r#"{"stage":["dev",null]}"#});
    assert_eq!(file["subscriptions"], json!([subscription]));
}

#[test]
fn functions_on_queues_become_triggers_in_comments() {
    let template = "
Transform: AWS::Serverless-2016-10-31
Globals: { Function: { Timeout: 20 } }
Resources:
  Ship:
    Type: AWS::Serverless::Function
    Properties:
      Events:
        Order: { Type: SQS, Properties: { Queue: !GetAtt Orders.Arn, BatchSize: 5 } }
        News: { Type: SNS, Properties: { Topic: !Ref News, SqsSubscription: true, FilterPolicy: { a: [1] } } }
  Bill: { Type: AWS::Lambda::Function, Properties: { Timeout: 9 } }
  Mapping:
    Type: AWS::Lambda::EventSourceMapping
    Properties:
      { FunctionName: !Ref Bill, EventSourceArn: !GetAtt Orders.Arn, ScalingConfig: { MaximumConcurrency: 1000 } }
  Orders: { Type: AWS::SQS::Queue, Properties: { FifoQueue: 'true' } }
  News: { Type: AWS::SNS::Topic }
";
    let text = try_convert(template, &[]).unwrap().text;
    assert_eq!(
        toml::from_str::<Value>(&text).unwrap().get("triggers"),
        None
    );
    let url = "http://127.0.0.1:8080/";
    let expected = json!({
        "topics": {"News": {}},
        "queues": {"Orders.fifo": {}, "ShipNewsQueue": {}},
        "subscriptions": [{"topic": "News", "queue": "ShipNewsQueue", "FilterPolicy": {"a": [1]}}],
        "triggers": {
            "Mapping": {"queue": "Orders.fifo", "url": url, "concurrency": 256, "timeout": "9s"},
            "ShipNews": {"queue": "ShipNewsQueue", "url": url, "timeout": "20s"},
            "ShipOrder": {"queue": "Orders.fifo", "url": url, "batch_size": 5, "timeout": "20s"},
        },
    });
    assert_eq!(
        toml::from_str::<Value>(&text.replace("# ", "")).unwrap(),
        expected
    );
}

#[test]
fn a_fifo_queue_stays_fifo_whatever_its_name() {
    let template =
        "Resources: {Q: {Type: AWS::SQS::Queue, Properties: {QueueName: q, FifoQueue: true}}}";
    let (file, notes) = converted(template, &[]);
    assert_eq!(file, json!({"queues": {"q.fifo": {}}}));
    assert_eq!(
        notes,
        ["left out the name of Q, which is q.fifo instead: a FIFO name must end in .fifo"]
    );
}

#[test]
fn files_are_read_as_windows_saves_them() {
    let windows = format!("\u{feff}{}", GAPS.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(converted(&windows, &[]), converted(GAPS, &[]));
    assert_eq!(converted(utf16, &[]), converted(GAPS, &[]));
}

#[test]
fn a_bad_file_is_refused_quickly_and_with_its_place() {
    let doubling: String = (1..40)
        .map(|it| format!("a{it}: &a{it} [*a{0}, *a{0}]\n", it - 1))
        .collect();
    let circle =
        "Resources: {Q: {Type: AWS::SQS::Queue, Properties: {QueueName: !Sub '${Q.Arn}${Q.Arn}'}}}";
    for (template, expected) in [
        ("", "it has no Resources"),
        ("[server]\n", "it has no Resources"),
        ("{\n\"Resources\": }", "line 2"),
        ("Resources:\n  a: [1\nb: 2\n", "line 3"),
        (&format!("a: {}", "[".repeat(200)), "line 1"),
        (
            &format!("a0: &a0 x\n{doubling}"),
            "its aliases expand too far",
        ),
        (circle, "the references of Q run in a circle"),
    ] {
        let error = format!("{:#}", try_convert(template, &[]).err().unwrap());
        assert!(error.contains(expected), "{error}");
    }
    let error = try_convert(GAPS, &[("stage", "dev")]).err().unwrap();
    assert!(format!("{error:#}").ends_with("it has no parameter stage"));
}

#[test]
fn a_parameter_must_meet_its_constraints() {
    let template = "
Parameters:
  Stage: {Type: String, AllowedValues: [dev, prod]}
  Teams: {Type: CommaDelimitedList, AllowedValues: [red, blue]}
  Count: {Type: Number, MinValue: 1, MaxValue: '5'}
  Code: {Type: String, MaxLength: 2}
Resources: {}";
    for (name, good, bad, rule) in [
        ("Stage", "dev", "Dev", "its AllowedValues are dev, prod"),
        (
            "Teams",
            "red, blue",
            "red,green",
            "its AllowedValues are red, blue",
        ),
        ("Count", "1", "0", "its MinValue is 1"),
        ("Count", "5", "6", "its MaxValue is 5"),
        ("Count", "2.5", "x", "it must be a number"),
        ("Code", "éé", "abc", "its MaxLength is 2"),
    ] {
        try_convert(template, &[(name, good)]).unwrap();
        let error = format!("{:#}", try_convert(template, &[(name, bad)]).err().unwrap());
        assert!(
            error.ends_with(&format!("--parameter {name}: {rule}")),
            "{error}"
        );
    }
}
