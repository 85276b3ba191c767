//! The wire forms. One serde type for each input and output serves both protocols: JSON through `serde_json`, and
//! Query through a reader of forms and a writer of XML.

mod form;
mod query_json;
mod reply;
mod xml;

use std::borrow::Cow;
use std::ops::Deref;

use serde::{Deserialize, Serialize};

pub(crate) use form::Form;
pub(crate) use reply::{Protocol, Reply, random_uuid};
pub(crate) use xml::{is_xml_text, to_xml_text};

use crate::{Code, Result};

/// A string that borrows from the request or the stored message, unless it had to be changed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl<'a> From<&'a str> for Text<'a> {
    fn from(text: &'a str) -> Self {
        Self(text.into())
    }
}

impl From<String> for Text<'_> {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl From<Text<'_>> for String {
    fn from(text: Text) -> Self {
        text.0.into_owned()
    }
}

/// A request's parameters, not yet typed.
#[derive(Clone, Copy)]
pub(crate) enum Input<'a> {
    Json(&'a [u8]),
    Query(&'a Form<'a>),
}

impl<'a> Input<'a> {
    pub fn decode<T: Deserialize<'a>>(self) -> Result<T> {
        let malformed = |cause: &dyn std::fmt::Display| {
            Code::MalformedInput.because(format!("The request body is not valid: {cause}"))
        };
        match self {
            Self::Query(form) => form.decode(),
            Self::Json(body) => {
                let text = if body.is_empty() {
                    "{}"
                } else {
                    str::from_utf8(body).map_err(|cause| malformed(&cause))?
                };
                serde_json::from_str(text).map_err(|cause| malformed(&cause))
            }
        }
    }
}
