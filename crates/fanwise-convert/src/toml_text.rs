//! Writes TOML as a person would: a section for each resource, and each setting on one line.

use std::fmt::Write;

use serde_json::{Map, Value};

/// A key, in quotes if it needs them.
pub fn key(name: &str) -> String {
    let is_bare = |it: char| it.is_ascii_alphanumeric() || matches!(it, '-' | '_');
    match !name.is_empty() && name.chars().all(is_bare) {
        true => name.into(),
        // TOML's basic strings are JSON's, except that they also escape DEL.
        false => Value::from(name).to_string().replace('\x7f', "\\u007f"),
    }
}

/// A header such as `[queues.orders]`, and its settings. A value that TOML cannot hold, such as one with a null, is
/// written as its JSON in a string.
pub fn section(header: &str, settings: &Map<String, Value>) -> String {
    let mut text = format!("{header}\n");
    for (name, value) in settings {
        let value = match value.as_str().filter(|it| is_literal_block(it)) {
            Some(lines) => format!("'''\n{lines}'''"),
            None => from_json(value)
                .unwrap_or_else(|| value.to_string().into())
                .to_string(),
        };
        // Writing to a string cannot fail.
        let _ = writeln!(text, "{} = {value}", key(name));
    }
    text
}

/// Whether it is whole lines that TOML can hold with no escapes, as a query's tabs and backslashes should be.
fn is_literal_block(text: &str) -> bool {
    let needs_escape = |it: char| it.is_control() && !matches!(it, '\t' | '\n');
    text.ends_with('\n') && !text.contains("'''") && !text.contains(needs_escape)
}

/// `toml::Value::try_from` would drop a table's nulls without a word.
fn from_json(value: &Value) -> Option<toml::Value> {
    Some(match value {
        Value::Array(items) => {
            toml::Value::Array(items.iter().map(from_json).collect::<Option<_>>()?)
        }
        Value::Object(members) => {
            let member = |(name, value): (&String, _)| Some((name.clone(), from_json(value)?));
            toml::Value::Table(members.iter().map(member).collect::<Option<_>>()?)
        }
        scalar => toml::Value::try_from(scalar).ok()?,
    })
}

pub fn commented(text: &str) -> String {
    text.lines().map(|line| format!("# {line}\n")).collect()
}
