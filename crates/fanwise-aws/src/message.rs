//! The parts of a message that SNS and SQS share: attributes, ids, digests and sizes.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Deref;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use fanwise_model::{Attribute, AttributeOf, AttributeValue, AttributeValueOf};
use md5::{Digest, Md5};
use serde::{Deserialize, Serialize, Serializer};
use sha2::Sha256;

use crate::{Code, Result, Text};

/// The name of the X-Ray header, both as a system attribute and among a message's details.
pub const TRACE_HEADER: &str = "AWSTraceHeader";
pub const TRACE_HEADER_BYTES_MAX: usize = 8192;

/// A message attribute's value as it is on the wire.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct AttributeField {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub string_value: Option<String>,
    /// In base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub binary_value: Option<String>,
    pub data_type: String,
    /// In SQS's model, but refused unless empty.
    #[serde(skip_serializing, alias = "StringListValue")]
    pub string_list_values: Option<Vec<String>>,
    /// In SQS's model, but refused unless empty.
    #[serde(skip_serializing, alias = "BinaryListValue")]
    pub binary_list_values: Option<Vec<String>>,
}

pub type AttributeFields = BTreeMap<String, AttributeField>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    String,
    Number,
    Binary,
}

impl AttributeField {
    /// The type without its label.
    pub(crate) fn kind(&self) -> Option<Kind> {
        match self
            .data_type
            .split_once('.')
            .unwrap_or((&self.data_type, "none"))
        {
            (_, "") => None,
            ("String", _) => Some(Kind::String),
            ("Number", _) => Some(Kind::Number),
            ("Binary", _) => Some(Kind::Binary),
            _ => None,
        }
    }

    /// The field that the type calls for, unless it is missing or empty.
    pub(crate) fn value(&self) -> Option<&str> {
        let field = if self.kind() == Some(Kind::Binary) {
            &self.binary_value
        } else {
            &self.string_value
        };
        field.as_deref().filter(|value| !value.is_empty())
    }

    pub(crate) fn has_list_values(&self) -> bool {
        let lists = [&self.string_list_values, &self.binary_list_values];
        lists.into_iter().flatten().any(|list| !list.is_empty())
    }

    pub(crate) fn size(&self) -> usize {
        let binary = self
            .binary_value
            .as_ref()
            .map_or(0, |text| text.trim_end_matches('=').len() * 3 / 4);
        self.data_type.len() + self.string_value.as_ref().map_or(0, String::len) + binary
    }

    pub(crate) fn into_attribute(self, name: String) -> Result<Attribute> {
        let value = match self.kind() {
            Some(Kind::Binary) => BASE64_STANDARD
                .decode(self.binary_value.unwrap_or_default())
                .map(AttributeValue::Binary)
                .map_err(|_| {
                    Code::InvalidParameter.because(format!(
                        "The BinaryValue of message attribute '{name}' is not valid base64."
                    ))
                })?,
            _ => AttributeValue::Text(self.string_value.unwrap_or_default()),
        };
        Ok(Attribute {
            name,
            data_type: self.data_type,
            value,
        })
    }

    /// A stored attribute's name, and its value as it is on the wire.
    pub fn of<T: Into<String>>(attribute: AttributeOf<T>) -> (String, Self) {
        let (string_value, binary_value) = match attribute.value {
            AttributeValueOf::Text(text) => (Some(text.into()), None),
            AttributeValueOf::Binary(bytes) => (None, Some(BASE64_STANDARD.encode(bytes))),
        };
        (
            attribute.name.into(),
            Self {
                string_value,
                binary_value,
                data_type: attribute.data_type.into(),
                ..Self::default()
            },
        )
    }
}

/// An attribute's value as answers show it: a binary one in base64.
pub(crate) fn value_text<'a>(value: &'a AttributeValueOf<Text>) -> Cow<'a, str> {
    match value {
        AttributeValueOf::Text(text) => Cow::Borrowed(text),
        AttributeValueOf::Binary(bytes) => BASE64_STANDARD.encode(bytes).into(),
    }
}

/// The size that limits apply to: the body, and each attribute's name, type and value.
pub fn size(body: &str, attributes: Option<&AttributeFields>) -> usize {
    body.len()
        + attributes
            .into_iter()
            .flatten()
            .map(|(name, field)| name.len() + field.size())
            .sum::<usize>()
}

/// AWS's guide allows only ASCII letters, but the service takes those of any script.
pub fn is_attribute_name_char(char: char) -> bool {
    char.is_alphanumeric() || matches!(char, '_' | '-' | '.')
}

pub fn is_reserved_name(name: &str) -> bool {
    name.split_once('.').is_some_and(|(first, _)| {
        first.eq_ignore_ascii_case("aws") || first.eq_ignore_ascii_case("amazon")
    })
}

/// Whether `text` is zero, or a decimal number of at most 38 significant digits between 10^-128 and 10^126 in size.
pub fn is_number(text: &str) -> bool {
    let mantissa = text.split(['e', 'E']).next().unwrap_or_default();
    let significant = mantissa.trim_matches(['+', '-', '0', '.']);
    let is_in_range = |it: f64| significant.is_empty() || (1e-128..=1e126).contains(&it.abs());
    // Rust also reads "inf" and "NaN", which the range excludes.
    text.parse().is_ok_and(is_in_range)
        && significant.bytes().filter(u8::is_ascii_digit).count() <= 38
}

/// Whether `text` will do as a group, deduplication or receive attempt id.
pub fn is_fifo_id(text: &str) -> bool {
    (1..=128).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic())
}

pub fn content_dedup_id(body: &str) -> String {
    hex::encode(Sha256::digest(body))
}

/// An MD5 digest, which is serialised in hex.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Md5Hex([u8; 16]);

impl Md5Hex {
    pub(crate) fn of_body(body: &str) -> Self {
        Self(Md5::digest(body).into())
    }

    /// `attributes` must be sorted by name. Without any there is no digest.
    pub(crate) fn of_attributes<T: Deref<Target = str>>(
        attributes: &[AttributeOf<T>],
    ) -> Option<Self> {
        fn sized(digest: &mut Md5, bytes: &[u8]) {
            digest.update((bytes.len() as u32).to_be_bytes());
            digest.update(bytes);
        }
        attributes.first()?;
        let mut digest = Md5::new();
        for AttributeOf {
            name,
            data_type,
            value,
        } in attributes
        {
            sized(&mut digest, name.as_bytes());
            sized(&mut digest, data_type.as_bytes());
            digest.update([if matches!(value, AttributeValueOf::Text(_)) {
                1
            } else {
                2
            }]);
            sized(&mut digest, value.as_bytes());
        }
        Some(Self(digest.finalize().into()))
    }
}

impl Serialize for Md5Hex {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        // The simple form of a UUID is sixteen bytes in hex, written without allocating.
        serializer.serialize_str(
            uuid::Uuid::from_bytes(self.0)
                .simple()
                .encode_lower(&mut [0; 32]),
        )
    }
}

/// A FIFO sequence number. As on AWS it has twenty digits, too many for an `i64`, and a queue's differs from its topic's.
///
/// It is the engine's message number, which is below 2^53, plus a constant. Clients compare these across upgrades, so
/// a constant may never be lowered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SequenceNumber(pub u64);

impl SequenceNumber {
    pub(crate) fn in_topic(number: u64) -> Self {
        Self(number.saturating_add(12_346_257_183_524_613_752))
    }

    pub(crate) fn in_queue(queue: &fanwise_model::Queue, number: u64) -> Self {
        let number = fanwise_engine::queue_sequence(queue, number);
        Self(number.saturating_add(18_273_461_528_374_152_631))
    }
}

impl Serialize for SequenceNumber {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.serialize_str(itoa::Buffer::new().format(self.0))
    }
}
