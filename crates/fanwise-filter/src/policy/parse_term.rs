//! Reads one *term* of a policy: an element of a key's array, such as `"a"` or `{"prefix": "a"}`. Errors are in SNS's words.

use std::{net::IpAddr, ops::Bound};

use ipnet::IpNet;
use serde_json::{Map, Value};

use super::{
    refusal,
    term::{Excluded, Term, lowercase},
    wildcard::Wildcard,
};
use crate::json::five_decimals;
use crate::{FilterError, excerpt::excerpt};

pub(super) const OPERATORS: [&str; 8] = [
    "anything-but",
    "cidr",
    "equals-ignore-case",
    "exists",
    "numeric",
    "prefix",
    "suffix",
    "wildcard",
];

pub(super) fn term(value: &Value) -> Result<Term, FilterError> {
    match value {
        Value::Object(object) => operation(object),
        _ => literal(value),
    }
}

fn literal(value: &Value) -> Result<Term, FilterError> {
    match value {
        Value::Null => Ok(Term::Null),
        Value::Bool(value) => Ok(Term::Bool(*value)),
        Value::String(text) => Ok(Term::Text(text.clone())),
        _ => value
            .as_f64()
            .map(five_decimals)
            .map(Term::Number)
            .ok_or_else(|| refusal("Match value must be String, number, true, false, or null")),
    }
}

fn only_entry(object: &Map<String, Value>) -> Result<(&str, &Value), FilterError> {
    match object.iter().next() {
        None => Err(refusal("Match expression name not found")),
        Some(_) if object.len() > 1 => Err(refusal("Only one key allowed in match expression")),
        Some((operator, operand)) => Ok((operator, operand)),
    }
}

fn operation(object: &Map<String, Value>) -> Result<Term, FilterError> {
    let (operator, operand) = only_entry(object)?;
    let text = |name: &str| {
        operand
            .as_str()
            .ok_or_else(|| refusal(format!("{name} match pattern must be a string")))
    };
    match operator {
        "prefix" => Ok(Term::Prefix(text(operator)?.to_owned())),
        "suffix" => Ok(Term::Suffix(text(operator)?.to_owned())),
        "equals-ignore-case" => Ok(Term::IgnoreCase(lowercase(text(operator)?).collect())),
        "wildcard" => Wildcard::parse(text(operator)?).map(Term::Wildcard),
        // SNS does say "prefix" here.
        "cidr" => cidr(text("prefix")?).map(Term::Cidr),
        "exists" => operand
            .as_bool()
            .map(Term::Exists)
            .ok_or_else(|| refusal("exists match pattern must be either true or false.")),
        "numeric" => numeric(operand),
        "anything-but" => Ok(Term::AnythingBut(Excluded::new(excluded(operand)?))),
        _ => Err(refusal(format!(
            "Unrecognized match type {}",
            excerpt(operator)
        ))),
    }
}

fn excluded(operand: &Value) -> Result<Vec<Term>, FilterError> {
    match operand {
        Value::Array(items) if items.is_empty() => Err(refusal("Empty arrays are not allowed")),
        Value::Array(items) => items.iter().map(literal).collect(),
        Value::Object(object) => match only_entry(object)?.0 {
            "prefix" | "suffix" | "wildcard" => Ok(vec![operation(object)?]),
            other => Err(refusal(format!(
                "Unsupported anything-but pattern: {}",
                excerpt(other)
            ))),
        },
        _ => Ok(vec![literal(operand)?]),
    }
}

fn cidr(text: &str) -> Result<IpNet, FilterError> {
    let (address, mask) = text
        .split_once('/')
        .filter(|(_, mask)| !mask.contains('/'))
        .ok_or_else(|| refusal("Malformed CIDR, one '/' required"))?;
    let mask: i32 = mask
        .parse()
        .map_err(|_| refusal("Malformed CIDR, mask bits must be an integer"))?;
    let address: IpAddr = address
        .parse()
        .map_err(|_| refusal(format!("Nonstandard IP address: {}", excerpt(address))))?;
    let block = u8::try_from(mask)
        .ok()
        .and_then(|mask| IpNet::new(address, mask).ok());
    block.ok_or_else(|| {
        refusal(format!(
            "Malformed CIDR, {mask} mask bits do not fit the address"
        ))
    })
}

fn numeric(operand: &Value) -> Result<Term, FilterError> {
    let mut items = operand
        .as_array()
        .ok_or_else(|| refusal("Value of numeric must be an array."))?
        .iter();
    let operator = match items.next() {
        Some(Value::String(operator)) => operator.as_str(),
        Some(other) => {
            return Err(refusal(format!(
                "Invalid member in numeric match: {}",
                excerpt(&other.to_string())
            )));
        }
        None => return Err(refusal("Invalid member in numeric match: ]")),
    };
    if !["=", "<", "<=", ">", ">="].contains(&operator) {
        return Err(refusal(format!(
            "Unrecognized numeric range operator: {}",
            excerpt(operator)
        )));
    }
    let first = number(operator, items.next())?;
    match (operator, items.next()) {
        ("=", None) => Ok(Term::Number(first)),
        ("<" | "<=", None) => Ok(Term::Range(Bound::Unbounded, bound(operator, first))),
        (_, None) => Ok(Term::Range(bound(operator, first), Bound::Unbounded)),
        ("=" | "<" | "<=", Some(_)) => Err(refusal("Too many elements in numeric expression")),
        (_, Some(Value::String(upper))) if upper == "<" || upper == "<=" => {
            let top = number(upper, items.next())?;
            if first >= top {
                return Err(refusal("Bottom must be less than top"));
            }
            if items.next().is_some() {
                return Err(refusal("Too many terms in numeric range expression"));
            }
            Ok(Term::Range(bound(operator, first), bound(upper, top)))
        }
        (_, Some(Value::String(other))) => Err(refusal(format!(
            "Bad numeric range operator: {}",
            excerpt(other)
        ))),
        (_, Some(other)) => Err(refusal(format!(
            "Bad value in numeric range: {}",
            excerpt(&other.to_string())
        ))),
    }
}

fn number(operator: &str, operand: Option<&Value>) -> Result<f64, FilterError> {
    let name = if operator == "=" { "equals" } else { operator };
    operand
        .and_then(Value::as_f64)
        .map(five_decimals)
        .ok_or_else(|| refusal(format!("Value of {name} must be numeric")))
}

fn bound(operator: &str, number: f64) -> Bound<f64> {
    if operator.ends_with('=') {
        Bound::Included(number)
    } else {
        Bound::Excluded(number)
    }
}
