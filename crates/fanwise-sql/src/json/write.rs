//! Values as compact JSON.

use super::write_json_string;
use crate::value::{Text, Value};

impl Value {
    /// Appends the value as JSON. A datetime becomes a string, and a computed float has a fraction or an exponent.
    pub fn write_json(&self, out: &mut Vec<u8>) {
        match self {
            Value::Null => out.extend_from_slice(b"null"),
            Value::Bit(true) => out.extend_from_slice(b"true"),
            Value::Bit(false) => out.extend_from_slice(b"false"),
            Value::BigInt(integer) => {
                out.extend_from_slice(itoa::Buffer::new().format(*integer).as_bytes())
            }
            Value::Float(float) => {
                out.extend_from_slice(zmij::Buffer::new().format(*float).as_bytes())
            }
            Value::LongFloat(long) => out.extend_from_slice(long.digits().as_bytes()),
            Value::Decimal(decimal) => out.extend_from_slice(decimal.to_string().as_bytes()),
            Value::Text(text) => write_json_string(text, out),
            Value::DateTime(timestamp) => {
                out.push(b'"');
                out.extend_from_slice(&timestamp.to_iso());
                out.push(b'"');
            }
            Value::Record(record) => write_object(&record.names, &record.values, out),
            Value::Array(items) => {
                out.push(b'[');
                for (index, item) in items.iter().enumerate() {
                    if index > 0 {
                        out.push(b',');
                    }
                    item.write_json(out);
                }
                out.push(b']');
            }
        }
    }
}

pub(crate) fn write_object(names: &[Text], values: &[Value], out: &mut Vec<u8>) {
    out.push(b'{');
    for (index, (name, value)) in names.iter().zip(values).enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write_json_string(name, out);
        out.push(b':');
        value.write_json(out);
    }
    out.push(b'}');
}
