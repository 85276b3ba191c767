//! The values of queue, topic and subscription attributes, all of which travel as strings.

use serde_json::{Map, Value};

use crate::Strings;

/// Resources are held in memory, so no value is longer than the longest that AWS takes, a filter policy.
pub const VALUE_BYTES_MAX: usize = 256 * 1024;

/// Reads `true` or `false` in any letter case.
pub fn parse_bool(text: &str) -> Option<bool> {
    [true, false]
        .into_iter()
        .find(|value| text.eq_ignore_ascii_case(if *value { "true" } else { "false" }))
}

/// Whether an attribute differs between two descriptions. Policies are compared as JSON.
pub fn differs(name: &str, one: &Strings, other: &Strings) -> bool {
    let as_json = |text: &String| serde_json::from_str::<Map<String, Value>>(text).ok();
    let (one, other) = (one.get(name), other.get(name));
    one != other
        && one
            .and_then(as_json)
            .is_none_or(|json| Some(json) != other.and_then(as_json))
}
