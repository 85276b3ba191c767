//! The policy language, one case a line.

use fanwise_access::policy::{Actor, Effect, Policy};
use serde_json::{Value, json};

const QUEUE: &str = "arn:aws:sqs:us-east-1:111111111111:orders";
const TOPIC: Actor = Actor::Topic {
    arn: "arn:aws:sns:us-east-1:111111111111:prices",
    account: "111111111111",
};

fn key() -> Actor<'static> {
    Actor::Key {
        id: "shop",
        account: "222222222222",
        address: "::ffff:10.1.2.3".parse().ok(),
        is_secure: false,
        now: "2026-06-01T00:00:00Z".parse().unwrap(),
        subscriber: None,
    }
}

/// A statement that allows anyone anything, with some fields replaced. A null removes one.
fn statement(changes: &str) -> Value {
    let mut statement = json!({"Effect": "Allow", "Principal": "*", "Action": "*"});
    let fields = statement.as_object_mut().unwrap();
    fields
        .extend(serde_json::from_str::<serde_json::Map<_, _>>(&format!("{{{changes}}}")).unwrap());
    fields.retain(|_, value| !value.is_null());
    statement
}

fn evaluate(statements: Value, actor: Actor) -> Option<Effect> {
    let policy = Policy::parse(&json!({ "Statement": statements }).to_string()).unwrap();
    policy.evaluate(actor, "sqs:SendMessage", QUEUE)
}

#[test]
fn a_statement_applies_to_whom_it_names() {
    for (changes, to_key, to_topic) in [
        (r#""Principal": {"AWS": "*"}"#, true, true),
        (
            r#""Principal": {"AWS": ["111111111111", "222222222222"]}"#,
            true,
            false,
        ),
        (
            r#""Principal": {"AWS": "arn:aws:iam::222222222222:root"}"#,
            true,
            false,
        ),
        (
            r#""Principal": {"AWS": "arn:aws:iam::222222222222:user/shop"}"#,
            true,
            false,
        ),
        (
            r#""Principal": {"AWS": "arn:aws:iam::111111111111:user/shop"}"#,
            false,
            false,
        ),
        (
            r#""Principal": {"Service": "sns.amazonaws.com"}"#,
            false,
            true,
        ),
        (
            r#""Principal": {"Service": "s3.amazonaws.com"}"#,
            false,
            false,
        ),
        (
            r#""Principal": null, "NotPrincipal": {"AWS": "222222222222"}"#,
            false,
            true,
        ),
        (r#""Action": "SQS:Send*""#, true, true),
        (r#""Action": ["sqs:ReceiveMessage"]"#, false, false),
        (
            r#""Action": null, "NotAction": "sqs:ReceiveMessage""#,
            true,
            true,
        ),
        (
            r#""Resource": "arn:aws:sqs:*:111111111111:order?""#,
            true,
            true,
        ),
        (
            r#""Resource": "arn:aws:sqs:*:111111111111:other""#,
            false,
            false,
        ),
        (r#""NotResource": "*""#, false, false),
    ] {
        let applies = [key(), TOPIC].map(|actor| evaluate(statement(changes), actor).is_some());
        assert_eq!(applies, [to_key, to_topic], "{changes}");
    }
}

#[test]
fn conditions_hold_as_in_aws() {
    for (condition, for_key, for_topic) in [
        (
            r#""ArnEquals": {"aws:SourceArn": "arn:aws:sns:us-east-1:111111111111:prices"}"#,
            false,
            true,
        ),
        (
            r#""ArnLike": {"aws:SourceArn": "arn:aws:sns:*:*:pri*"}"#,
            false,
            true,
        ),
        (
            r#""ArnLike": {"aws:SourceArn": "arn:aws:sns:*:*:other"}"#,
            false,
            false,
        ),
        (
            r#""ArnNotLike": {"aws:SourceArn": "arn:aws:sns:*"}"#,
            true,
            false,
        ),
        (
            r#""StringEquals": {"AWS:SourceOwner": "111111111111"}"#,
            false,
            true,
        ),
        (
            r#""StringEquals": {"aws:SourceAccount": 111111111111, "aws:username": "shop"}"#,
            false,
            false,
        ),
        (
            r#""StringEqualsIfExists": {"aws:SourceAccount": "333333333333"}"#,
            true,
            false,
        ),
        (
            r#""StringNotEquals": {"aws:PrincipalAccount": ["1", "222222222222"]}"#,
            false,
            true,
        ),
        (
            r#""StringEqualsIgnoreCase": {"aws:username": "SHOP"}"#,
            true,
            false,
        ),
        (
            r#""StringLike": {"aws:PrincipalArn": "*:user/sh*"}"#,
            true,
            false,
        ),
        (
            r#""ForAllValues:StringEquals": {"aws:username": "other"}"#,
            false,
            true,
        ),
        (
            r#""ForAnyValue:StringNotEquals": {"aws:username": "other"}"#,
            true,
            false,
        ),
        (r#""Bool": {"aws:SecureTransport": false}"#, true, false),
        (
            r#""Bool": {"aws:PrincipalIsAWSService": "True"}"#,
            false,
            true,
        ),
        (
            r#""IpAddress": {"aws:SourceIp": "10.0.0.0/8"}"#,
            true,
            false,
        ),
        (
            r#""NotIpAddress": {"aws:SourceIp": "10.1.2.3"}"#,
            false,
            true,
        ),
        (r#""Null": {"aws:SourceArn": "true"}"#, true, false),
        (r#""Null": {"aws:SourceArn": "false"}"#, false, true),
    ] {
        let holds = [key(), TOPIC].map(|actor| {
            evaluate(
                statement(&format!(r#""Condition": {{{condition}}}"#)),
                actor,
            )
            .is_some()
        });
        assert_eq!(holds, [for_key, for_topic], "{condition}");
    }
    for (operator, holds) in [("DateLessThan", true), ("DateGreaterThan", false)] {
        let changes = format!(
            r#""Principal": {{"AWS": "222222222222"}}, "Condition": {{"{operator}": {{"aws:CurrentTime": "2026-06-01T12:00Z"}}}}"#
        );
        assert_eq!(evaluate(statement(&changes), key()).is_some(), holds);
    }
}

#[test]
fn a_denial_wins_in_any_order() {
    let (allow, deny) = (statement(""), statement(r#""Effect": "Deny""#));
    assert_eq!(
        evaluate(json!([allow, deny, allow]), key()),
        Some(Effect::Deny)
    );
    assert_eq!(evaluate(json!([allow]), key()), Some(Effect::Allow));
    assert_eq!(evaluate(json!([]), key()), None);
}

#[test]
fn what_cannot_be_evaluated_is_named() {
    for (changes, named) in [
        (r#""Effect": "allow""#, "Effect"),
        (r#""Principal": null"#, "no Principal"),
        (r#""Principal": {"Federated": "x"}"#, "Federated"),
        (
            r#""Principal": {"AWS": "arn:aws:iam::111111111111:role/x"}"#,
            "role/x",
        ),
        (r#""NotAction": "*""#, "both"),
        (r#""Action": []"#, "empty"),
        (r#""Resource": "${aws:username}""#, "variables"),
        (r#""Conditions": {}"#, "Conditions"),
        (
            r#""Condition": {"StringEquals": {"aws:PrincipalOrgID": "o-1"}}"#,
            "aws:PrincipalOrgID",
        ),
        (
            r#""Condition": {"NumericEquals": {"aws:SourceAccount": 1}}"#,
            "NumericEquals",
        ),
        (
            r#""Condition": {"IpAddress": {"aws:SourceIp": "here"}}"#,
            "here",
        ),
        (
            r#""Condition": {"DateLessThan": {"aws:CurrentTime": "2026-06-01T12:00Z"}}"#,
            "deliveries",
        ),
    ] {
        let fault =
            Policy::parse(&json!({"Statement": [statement(""), statement(changes)]}).to_string())
                .unwrap_err();
        assert!(
            fault.starts_with("statement 2: ") && fault.contains(named),
            "{fault}"
        );
    }
    for text in [
        "",
        "[]",
        r#"{"Version": "1"}"#,
        &"[".repeat(10_000),
        &" ".repeat(40_000),
    ] {
        assert!(Policy::parse(text).is_err());
    }
}
