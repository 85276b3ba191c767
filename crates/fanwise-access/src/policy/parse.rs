//! Reads a policy document, and names the first part of it that cannot be evaluated.

use serde_json::{Map, Value};

use super::condition::Condition;
use super::{Actor, Effect, Policy, Principal, Selection, Statement};

/// SNS's limit, which is above that of SQS.
const POLICY_BYTES_MAX: usize = 30 * 1024;

/// The names that a statement may have.
pub const STATEMENT_ELEMENTS: [&str; 9] = [
    "Sid",
    "Effect",
    "Principal",
    "NotPrincipal",
    "Action",
    "NotAction",
    "Resource",
    "NotResource",
    "Condition",
];

type Fields = Map<String, Value>;

impl Policy {
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.len() > POLICY_BYTES_MAX {
            return Err(format!(
                "a policy may have at most {POLICY_BYTES_MAX} bytes"
            ));
        }
        let document: Value =
            serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))?;
        let fields = object(&document, "a policy")?;
        check_names(fields, &["Version", "Id", "Statement"])?;
        if fields
            .get("Version")
            .is_some_and(|it| it != "2012-10-17" && it != "2008-10-17")
        {
            return Err("Version must be 2012-10-17 or 2008-10-17".into());
        }
        let statements = (1..)
            .zip(fields.get("Statement").map_or(&[][..], one_or_many))
            .map(|(number, it)| {
                statement(it).map_err(|fault| format!("statement {number}: {fault}"))
            });
        Ok(Self {
            statements: statements.collect::<Result<_, _>>()?,
        })
    }
}

fn statement(value: &Value) -> Result<Statement, String> {
    let fields = object(value, "a statement")?;
    check_names(fields, &STATEMENT_ELEMENTS)?;
    let actions = |value: &Value| {
        Ok(texts(value)?
            .iter()
            .map(|it| it.to_ascii_lowercase())
            .collect())
    };
    let mut conditions = Vec::new();
    if let Some(block) = fields.get("Condition") {
        for (operator, tests) in object(block, "Condition")? {
            for (key, values) in object(tests, operator)? {
                conditions.push(Condition::parse(operator, key, texts(values)?)?);
            }
        }
    }
    let statement = Statement {
        effect: match fields.get("Effect").and_then(Value::as_str) {
            Some("Allow") => Effect::Allow,
            Some("Deny") => Effect::Deny,
            _ => return Err("Effect must be Allow or Deny".into()),
        },
        principals: selection(fields, "Principal", principals)?.ok_or("it has no Principal")?,
        actions: selection(fields, "Action", actions)?.ok_or("it has no Action")?,
        resources: selection(fields, "Resource", texts)?,
        conditions,
    };
    check_timeless_delivery(&statement)?;
    Ok(statement)
}

/// Whether a topic may deliver to a queue is decided when either changes, so it cannot depend on the time.
fn check_timeless_delivery(statement: &Statement) -> Result<(), String> {
    let any_topic = Actor::Topic {
        arn: "",
        account: "",
    };
    if statement.conditions.iter().any(Condition::reads_time)
        && statement.principals.takes(|it| it.is(any_topic))
        && statement
            .actions
            .takes(|it| super::matches_in_policy(it, "sqs:sendmessage"))
    {
        return Err("aws:CurrentTime cannot apply to deliveries from topics; name accounts or keys as the Principal".into());
    }
    Ok(())
}

fn selection<T>(
    fields: &Fields,
    name: &str,
    read: impl Fn(&Value) -> Result<Vec<T>, String>,
) -> Result<Option<Selection<T>>, String> {
    let (value, is_negated) = match (fields.get(name), fields.get(&format!("Not{name}"))) {
        (None, None) => return Ok(None),
        (Some(value), None) => (value, false),
        (None, Some(value)) => (value, true),
        (Some(_), Some(_)) => return Err(format!("it has both {name} and Not{name}")),
    };
    let members = read(value).map_err(|fault| format!("{name}: {fault}"))?;
    Ok(Some(Selection {
        members,
        is_negated,
    }))
}

fn principals(value: &Value) -> Result<Vec<Principal>, String> {
    if value == "*" {
        return Ok(vec![Principal::Anyone]);
    }
    let mut all = Vec::new();
    for (kind, names) in object(value, "any other than \"*\"")? {
        for name in texts(names)? {
            all.push(match kind.as_str() {
                "AWS" => aws_principal(&name).ok_or_else(|| {
                    format!("{name} is not *, an account, or arn:aws:iam::ACCOUNT:user/KEY_ID")
                })?,
                "Service" if !name.contains('*') => Principal::Service(name),
                _ => return Err(format!("the {kind} principal {name} is not supported")),
            });
        }
    }
    Ok(all)
}

fn aws_principal(name: &str) -> Option<Principal> {
    let account = |text: &str| {
        (text.len() == 12 && text.bytes().all(|it| it.is_ascii_digit())).then(|| text.to_owned())
    };
    match name.split(':').collect::<Vec<_>>()[..] {
        ["*"] => Some(Principal::Anyone),
        [id] | ["arn", _, "iam", "", id, "root"] => account(id).map(Principal::Account),
        ["arn", _, "iam", "", id, user] => {
            let key = user
                .strip_prefix("user/")
                .filter(|it| crate::Key::check_id(it).is_ok())?;
            Some(Principal::Key {
                account: account(id)?,
                id: key.into(),
            })
        }
        _ => None,
    }
}

fn object<'a>(value: &'a Value, what: &str) -> Result<&'a Fields, String> {
    value
        .as_object()
        .ok_or_else(|| format!("{what} must be a JSON object"))
}

fn check_names(fields: &Fields, known: &[&str]) -> Result<(), String> {
    match fields.keys().find(|name| !known.contains(&name.as_str())) {
        Some(name) => Err(format!("{name} is none of {}", known.join(", "))),
        None => Ok(()),
    }
}

fn one_or_many(value: &Value) -> &[Value] {
    value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn texts(value: &Value) -> Result<Vec<String>, String> {
    let text = |value: &Value| match value {
        Value::String(text) if text.contains("${") => {
            Err(format!("policy variables, as in {text}, are not supported"))
        }
        Value::String(text) => Ok(text.clone()),
        Value::Bool(_) | Value::Number(_) => Ok(value.to_string()),
        _ => Err("a string or a list of strings is needed".into()),
    };
    match one_or_many(value) {
        [] => Err("a list may not be empty".into()),
        values => values.iter().map(text).collect(),
    }
}
