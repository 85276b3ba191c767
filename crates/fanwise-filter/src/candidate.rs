//! A message as filters see it. Each part is parsed on first use and kept for the next filter.

use std::sync::OnceLock;

use crate::{
    Scope,
    json::{self, Member, Node, Scalar, five_decimals},
};

#[derive(Clone, Copy, Debug)]
pub struct Attribute<'a> {
    pub name: &'a str,
    /// `String`, `Number`, `Binary` or `String.Array`, each with an optional `.label`.
    pub data_type: &'a str,
    pub value: &'a [u8],
}

impl<'a> Attribute<'a> {
    fn is_a(&self, data_type: &str) -> bool {
        let label = self.data_type.strip_prefix(data_type);
        label.is_some_and(|label| label.is_empty() || label.starts_with('.'))
    }

    /// The value as written. Filters ignore binary attributes.
    pub(crate) fn text(&self) -> Option<&'a str> {
        str::from_utf8(self.value)
            .ok()
            .filter(|_| !self.is_a("Binary"))
    }

    /// The value as a policy sees it. One that is not of its declared type is a string.
    fn member(&self) -> Option<Member<'a>> {
        let text = self.text()?;
        let node = if self.is_a("Number")
            && let Ok(number) = text.trim().parse::<f64>()
            && number.is_finite()
        {
            Node::scalar(Scalar::Number(five_decimals(number)))
        } else if self.is_a("String.Array")
            && let Ok(array) = serde_json::from_str(text)
        {
            Node::unopened(array, 1)
        } else {
            Node::scalar(Scalar::Text(text.into()))
        };
        Some((self.name.into(), node))
    }
}

/// A message to try filters on.
#[derive(Debug)]
pub struct Candidate<'a> {
    body: &'a [u8],
    pub(crate) attributes: Vec<Attribute<'a>>,
    body_members: OnceLock<Option<Vec<Member<'a>>>>,
    attribute_members: OnceLock<Vec<Member<'a>>>,
}

impl<'a> Candidate<'a> {
    pub fn new(body: &'a [u8], attributes: Vec<Attribute<'a>>) -> Self {
        Candidate {
            body,
            attributes,
            body_members: OnceLock::new(),
            attribute_members: OnceLock::new(),
        }
    }

    /// What a policy of this scope reads. `None`, which no policy matches, if the message has no attributes or its body is
    /// not a JSON object.
    pub(crate) fn members(&self, scope: Scope) -> Option<&[Member<'a>]> {
        match scope {
            Scope::Attributes => {
                let read = || {
                    self.attributes
                        .iter()
                        .filter_map(Attribute::member)
                        .collect()
                };
                Some(self.attribute_members.get_or_init(read).as_slice())
                    .filter(|members| !members.is_empty())
            }
            Scope::Body => {
                let read = || json::members(str::from_utf8(self.body).ok()?, 1);
                self.body_members.get_or_init(read).as_deref()
            }
        }
    }
}
