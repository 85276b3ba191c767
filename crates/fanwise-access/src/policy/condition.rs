//! One test in a statement's Condition block.

use std::borrow::Cow;
use std::cmp::Ordering;

use ipnet::IpNet;
use jiff::Timestamp;

use super::{Actor, SNS_SERVICE};
use crate::hosts::parse_network;
use crate::pattern::matches_in_policy;

#[derive(Debug)]
pub struct Condition {
    key: ContextKey,
    test: Test,
    is_negated: bool,
    /// The outcome for a request that has no value for the key.
    if_absent: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ContextKey {
    CurrentTime,
    Endpoint,
    IsService,
    PrincipalAccount,
    PrincipalArn,
    Protocol,
    SecureTransport,
    ServiceName,
    SourceAccount,
    SourceArn,
    SourceIp,
    SourceOwner,
    UserName,
}

const CONTEXT_KEYS: [(&str, ContextKey); 13] = [
    ("aws:CurrentTime", ContextKey::CurrentTime),
    ("aws:PrincipalAccount", ContextKey::PrincipalAccount),
    ("aws:PrincipalArn", ContextKey::PrincipalArn),
    ("aws:PrincipalIsAWSService", ContextKey::IsService),
    ("aws:PrincipalServiceName", ContextKey::ServiceName),
    ("aws:SecureTransport", ContextKey::SecureTransport),
    ("aws:SourceAccount", ContextKey::SourceAccount),
    ("aws:SourceArn", ContextKey::SourceArn),
    ("aws:SourceIp", ContextKey::SourceIp),
    ("aws:SourceOwner", ContextKey::SourceOwner),
    ("aws:username", ContextKey::UserName),
    ("sns:Endpoint", ContextKey::Endpoint),
    ("sns:Protocol", ContextKey::Protocol),
];

/// Passes if the request's value for the key agrees with any of these.
#[derive(Debug)]
enum Test {
    Equals(Vec<String>),
    EqualsInAnyCase(Vec<String>),
    Like(Vec<String>),
    /// Each of an ARN's six parts is matched apart.
    ArnLike(Vec<String>),
    InNetwork(Vec<IpNet>),
    Time(fn(Ordering) -> bool, Vec<Timestamp>),
    Constant(bool),
}

impl Condition {
    pub fn parse(operator: &str, key: &str, values: Vec<String>) -> Result<Self, String> {
        let found = CONTEXT_KEYS
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(key));
        let &(_, key) = found.ok_or_else(|| {
            format!(
                "the condition key {key} is none of {}",
                CONTEXT_KEYS.map(|it| it.0).join(", ")
            )
        })?;
        let unsupported = || format!("the condition operator {operator} is not supported");
        // No key has several values, so a set operator matters only when there is none.
        let (name, if_absent) = match operator.split_once(':') {
            None => (operator, None),
            Some(("ForAllValues", name)) => (name, Some(true)),
            Some(("ForAnyValue", name)) => (name, Some(false)),
            Some(_) => return Err(unsupported()),
        };
        let (name, if_absent) = name
            .strip_suffix("IfExists")
            .map_or((name, if_absent), |name| (name, Some(true)));
        let flags = || {
            each(&values, "true or false", |it| {
                it.to_ascii_lowercase().parse::<bool>().ok()
            })
        };
        let time = |passes| {
            each(&values, "a time such as 2026-01-31T12:00:00Z", |it| {
                it.parse().ok()
            })
            .map(|all| Test::Time(passes, all))
        };
        let test = match name {
            "StringEquals" | "StringNotEquals" => Test::Equals(values),
            "StringEqualsIgnoreCase" | "StringNotEqualsIgnoreCase" => Test::EqualsInAnyCase(values),
            "StringLike" | "StringNotLike" => Test::Like(values),
            "ArnEquals" | "ArnLike" | "ArnNotEquals" | "ArnNotLike" => Test::ArnLike(values),
            "Bool" => Test::Equals(flags()?.iter().map(bool::to_string).collect()),
            "IpAddress" | "NotIpAddress" => {
                Test::InNetwork(each(&values, "an address or network", parse_network)?)
            }
            "DateEquals" | "DateNotEquals" => time(Ordering::is_eq)?,
            "DateLessThan" => time(Ordering::is_lt)?,
            "DateLessThanEquals" => time(Ordering::is_le)?,
            "DateGreaterThan" => time(Ordering::is_gt)?,
            "DateGreaterThanEquals" => time(Ordering::is_ge)?,
            "Null" if if_absent.is_none() => {
                let flags = flags()?;
                return Ok(Self {
                    key,
                    test: Test::Constant(flags.contains(&false)),
                    is_negated: false,
                    if_absent: flags.contains(&true),
                });
            }
            _ => return Err(unsupported()),
        };
        let is_negated = name.contains("Not");
        Ok(Self {
            key,
            test,
            is_negated,
            if_absent: if_absent.unwrap_or(is_negated),
        })
    }

    pub fn reads_time(&self) -> bool {
        self.key == ContextKey::CurrentTime
    }

    pub fn holds(&self, actor: Actor) -> bool {
        self.key.of(actor).map_or(self.if_absent, |value| {
            self.test.passes(&value) != self.is_negated
        })
    }
}

fn each<T>(
    values: &[String],
    kind: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Vec<T>, String> {
    values
        .iter()
        .map(|it| parse(it).ok_or_else(|| format!("{it} is not {kind}")))
        .collect()
}

impl Test {
    fn passes(&self, given: &str) -> bool {
        match self {
            Self::Equals(values) => values.iter().any(|it| it == given),
            Self::EqualsInAnyCase(values) => values.iter().any(|it| it.eq_ignore_ascii_case(given)),
            Self::Like(patterns) => patterns.iter().any(|it| matches_in_policy(it, given)),
            Self::ArnLike(patterns) => patterns.iter().any(|pattern| {
                // A pattern with fewer parts, such as `*`, takes the rest in its last.
                let count = pattern.splitn(6, ':').count();
                let mut parts = given.splitn(count, ':');
                pattern.splitn(6, ':').all(|wanted| {
                    parts
                        .next()
                        .is_some_and(|part| matches_in_policy(wanted, part))
                })
            }),
            Self::InNetwork(networks) => given.parse().is_ok_and(|address: std::net::IpAddr| {
                networks.iter().any(|it| it.contains(&address))
            }),
            Self::Time(passes, times) => given
                .parse()
                .is_ok_and(|now: Timestamp| times.iter().any(|it| passes(now.cmp(it)))),
            Self::Constant(outcome) => *outcome,
        }
    }
}

impl ContextKey {
    fn of(self, actor: Actor<'_>) -> Option<Cow<'_, str>> {
        Some(match actor {
            Actor::Key {
                id,
                account,
                address,
                is_secure,
                now,
                subscriber,
            } => match self {
                Self::CurrentTime => format!("{now:.0}").into(),
                Self::Endpoint => subscriber?.1.into(),
                Self::IsService => "false".into(),
                // A topic's default policy lets its own account in by way of SourceOwner.
                Self::PrincipalAccount | Self::SourceOwner => account.into(),
                Self::PrincipalArn => format!("arn:aws:iam::{account}:user/{id}").into(),
                Self::Protocol => subscriber?.0.into(),
                Self::SecureTransport => is_secure.to_string().into(),
                Self::SourceIp => address?.to_canonical().to_string().into(),
                Self::UserName => id.into(),
                Self::ServiceName | Self::SourceAccount | Self::SourceArn => return None,
            },
            Actor::Topic { arn, account } => match self {
                Self::IsService | Self::SecureTransport => "true".into(),
                Self::ServiceName => SNS_SERVICE.into(),
                Self::SourceAccount | Self::SourceOwner => account.into(),
                Self::SourceArn => arn.into(),
                _ => return None,
            },
        })
    }
}
