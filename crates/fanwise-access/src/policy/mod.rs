//! The access policies of queues and topics, in AWS's policy language.
//!
//! Parsing refuses whatever could not be evaluated faithfully, so a parsed policy always has an answer.

mod condition;
mod parse;

use std::net::IpAddr;

use jiff::Timestamp;

use self::condition::Condition;
pub use self::parse::STATEMENT_ELEMENTS;
use crate::pattern::matches_in_policy;

const SNS_SERVICE: &str = "sns.amazonaws.com";

#[derive(Debug)]
pub struct Policy {
    statements: Vec<Statement>,
}

#[derive(Debug)]
struct Statement {
    effect: Effect,
    principals: Selection<Principal>,
    /// In lower case.
    actions: Selection<String>,
    /// Without any, the statement is about the queue or topic that holds it.
    resources: Option<Selection<String>>,
    conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    Allow,
    Deny,
}

/// The members of `Action` or `NotAction`, and their like.
#[derive(Debug)]
struct Selection<T> {
    members: Vec<T>,
    is_negated: bool,
}

impl<T> Selection<T> {
    fn takes(&self, fits: impl Fn(&T) -> bool) -> bool {
        self.members.iter().any(fits) != self.is_negated
    }
}

#[derive(Debug)]
enum Principal {
    Anyone,
    Account(String),
    Key { account: String, id: String },
    Service(String),
}

/// Who makes a request, as a policy sees it.
#[derive(Clone, Copy, Debug)]
pub enum Actor<'a> {
    Key {
        id: &'a str,
        account: &'a str,
        address: Option<IpAddr>,
        is_secure: bool,
        now: Timestamp,
        /// The protocol and endpoint of a Subscribe.
        subscriber: Option<(&'a str, &'a str)>,
    },
    /// SNS, delivering a topic's messages.
    Topic { arn: &'a str, account: &'a str },
}

impl Policy {
    /// What the statements that apply say. A denial outweighs any number of allowances.
    pub fn evaluate(&self, actor: Actor, action: &str, resource: &str) -> Option<Effect> {
        let action = action.to_ascii_lowercase();
        let applies = |it: &&Statement| {
            it.principals.takes(|principal| principal.is(actor))
                && it
                    .actions
                    .takes(|pattern| matches_in_policy(pattern, &action))
                && it
                    .resources
                    .as_ref()
                    .is_none_or(|all| all.takes(|pattern| matches_in_policy(pattern, resource)))
                && it.conditions.iter().all(|it| it.holds(actor))
        };
        self.statements
            .iter()
            .filter(applies)
            .map(|it| it.effect)
            .max()
    }
}

impl Principal {
    fn is(&self, actor: Actor) -> bool {
        match (self, actor) {
            (Self::Anyone, _) => true,
            (Self::Account(wanted), Actor::Key { account, .. }) => wanted == account,
            (
                Self::Key {
                    account: wanted_account,
                    id: wanted,
                },
                Actor::Key { id, account, .. },
            ) => wanted == id && wanted_account == account,
            (Self::Service(name), Actor::Topic { .. }) => name == SNS_SERVICE,
            _ => false,
        }
    }
}
