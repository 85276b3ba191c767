//! The attributes that a topic or queue output sets from a row's columns. Pure.

use fanwise_model::{Attribute, AttributeValue};
use fanwise_outputs::{Error, Row};
use fanwise_sql::{Value, same_name};

/// One for each of `columns` that has a value, with the types that SNS's filters know.
pub(super) fn attributes(columns: &[String], row: &Row) -> Result<Vec<Attribute>, Error> {
    let mut attributes = Vec::new();
    for name in columns {
        let field = row.fields().find(|(it, _)| same_name(it, name));
        let Some((_, value)) = field.filter(|(_, it)| !it.is_null()) else {
            continue;
        };
        let text = value.to_string();
        if !text.chars().all(is_allowed) {
            return Err(Error::Unfit(format!(
                "the column {name:?} holds a control character, which an attribute cannot"
            )));
        }
        let is_nested = |it: &Value| matches!(it, Value::Array(_) | Value::Record(_));
        let data_type = match value {
            // SNS and SQS have no empty attribute.
            Value::Text(text) if text.is_empty() => continue,
            Value::BigInt(_) | Value::Float(_) | Value::LongFloat(_) | Value::Decimal(_) => {
                "Number"
            }
            Value::Array(items) if !items.iter().any(is_nested) => "String.Array",
            _ => "String",
        };
        attributes.push(Attribute {
            name: name.clone(),
            data_type: data_type.into(),
            value: AttributeValue::Text(text),
        });
    }
    Ok(attributes)
}

/// What XML can carry, which is what SQS takes.
fn is_allowed(char: char) -> bool {
    matches!(char, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..)
}
