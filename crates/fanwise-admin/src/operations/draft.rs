//! Reads the attributes of a message that an operator wrote.

use fanwise_model::Api;
use serde_json::value::RawValue;

use crate::api::{Attribute, Draft, Refusal};
use crate::reply::Result;

impl Attribute {
    fn read(json: &str) -> Option<Self> {
        let (data_type, value) = match json.bytes().next()? {
            b'{' => return serde_json::from_str(json).ok(),
            b'"' => ("String", serde_json::from_str(json).ok()?),
            b'[' => ("String.Array", json.into()),
            b'-' | b'0'..=b'9' => ("Number", json.into()),
            _ => return None,
        };
        Some(Self {
            data_type: data_type.into(),
            value,
        })
    }

    pub(crate) fn is_binary(&self) -> bool {
        self.data_type.split('.').next() == Some("Binary")
    }
}

impl Draft {
    /// With the types that the API would give them: OCI has only strings.
    pub(crate) fn typed_attributes(&self, api: Api) -> Result<Vec<(String, Attribute)>> {
        let read = |name: &String, json: &RawValue| {
            let mut typed = Attribute::read(json.get()).ok_or_else(|| {
                Refusal::invalid(format!(
                    "attribute {name:?} must be a string, a number, an array, or an object with a type and a value"
                ))
            })?;
            if api == Api::Oci {
                typed.data_type = "String".into();
            }
            Ok((name.clone(), typed))
        };
        self.attributes
            .iter()
            .map(|(name, json)| read(name, json))
            .collect()
    }
}
