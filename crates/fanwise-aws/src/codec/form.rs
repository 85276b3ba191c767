//! Reads the Query protocol's forms, whose dotted names spell a tree, into serde types.
//!
//! Sorting the pairs puts each subtree in one run, so a node is a slice and no tree is built. Lists are taken in the
//! order of their numbers, with or without the `member` or `entry` step that SNS has and SQS lacks.

use std::borrow::Cow;
use std::fmt::Display;

use serde::de::value::{BorrowedStrDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeSeed, IntoDeserializer, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};

use crate::{Code, Error, Result};

/// Far above the pairs of a full batch, and keeps their index smaller than the largest body.
const PAIRS_MAX: usize = 50_000;

type Pair<'a> = (Cow<'a, str>, Cow<'a, str>);

pub struct Form<'a> {
    pairs: Vec<Pair<'a>>,
}

impl<'a> Form<'a> {
    /// Takes the parameters of both the URL and the body.
    pub fn parse(query: &'a str, body: &'a [u8]) -> Result<Self> {
        let body = str::from_utf8(body).map_err(|_| not_utf8("The request body"))?;
        let mut pairs = Vec::with_capacity(64);
        for text in [query, body] {
            let mut start = 0;
            for end in memchr::memchr_iter(b'&', text.as_bytes()).chain([text.len()]) {
                let pair = &text[start..end];
                start = end + 1;
                if pairs.len() == PAIRS_MAX {
                    return Err(Code::MalformedInput.because(format!(
                        "A request can have at most {PAIRS_MAX} parameters."
                    )));
                }
                if !pair.is_empty() {
                    pairs.push(parse_pair(pair)?);
                }
            }
        }
        pairs.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(Self { pairs })
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        let (found, value) = self
            .pairs
            .get(self.pairs.partition_point(|pair| *pair.0 < *name))?;
        (found == name).then_some(value)
    }

    pub fn decode<'de, T: Deserialize<'de>>(&'de self) -> Result<T> {
        T::deserialize(Node {
            pairs: &self.pairs,
            skip: 0,
        })
    }
}

fn parse_pair(pair: &str) -> Result<Pair<'_>> {
    let (name, value) = match memchr::memchr(b'=', pair.as_bytes()) {
        Some(at) => (&pair[..at], &pair[at + 1..]),
        None => (pair, ""),
    };
    let name = unescape(name).ok_or_else(|| not_utf8("A parameter's name"))?;
    let value = unescape(value).ok_or_else(|| not_utf8(&format!("The value of {name}")))?;
    Ok((name, value))
}

fn unescape(text: &str) -> Option<Cow<'_, str>> {
    if memchr::memchr2(b'%', b'+', text.as_bytes()).is_none() {
        return Some(text.into());
    }
    // A message that is JSON has an escape every few bytes. In place, this is several times quicker than the `percent-encoding` crate.
    let (mut bytes, mut from, mut to) = (text.as_bytes().to_vec(), 0, 0);
    let digit = |byte: u8| char::from(byte).to_digit(16);
    while from < bytes.len() {
        let (byte, length) = match bytes[from..] {
            [b'%', high, low, ..] if let (Some(high), Some(low)) = (digit(high), digit(low)) => {
                ((high << 4 | low) as u8, 3)
            }
            [b'+', ..] => (b' ', 1),
            _ => (bytes[from], 1),
        };
        bytes[to] = byte;
        (from, to) = (from + length, to + 1);
    }
    bytes.truncate(to);
    String::from_utf8(bytes).ok().map(Cow::Owned)
}

fn not_utf8(what: &str) -> Error {
    Code::MalformedInput.because(format!("{what} is not valid UTF-8."))
}

impl serde::de::Error for Error {
    fn custom<T: Display>(cause: T) -> Self {
        Code::MalformedInput.because(format!("The request is not valid: {cause}"))
    }
}

/// The pairs whose names share a path. Only the root can be empty.
#[derive(Clone, Copy)]
struct Node<'de> {
    pairs: &'de [Pair<'de>],
    /// The length of that path with its final dot, which is one more than the length of a leaf's name.
    skip: usize,
}

impl<'de> Node<'de> {
    fn malformed(self, expected: &str) -> Error {
        let name = self
            .pairs
            .first()
            .and_then(|pair| pair.0.get(..self.skip.saturating_sub(1)));
        Code::MalformedInput.because(format!(
            "The parameter {} must be {expected}.",
            name.unwrap_or_default()
        ))
    }

    fn leaf(self) -> Option<&'de str> {
        let (name, value) = self.pairs.first()?;
        (name.len() < self.skip).then_some(value)
    }

    fn text(self) -> Result<&'de str> {
        self.leaf().ok_or_else(|| self.malformed("a single value"))
    }

    /// Splits off the first child and gives it with its name.
    fn next_child(&mut self) -> Option<(&'de str, Node<'de>)> {
        while self.leaf().is_some() {
            self.pairs = &self.pairs[1..];
        }
        let below = &self.pairs.first()?.0[self.skip..];
        let name = &below[..below
            .bytes()
            .position(|byte| byte == b'.')
            .unwrap_or(below.len())];
        let belongs = |pair: &&Pair| {
            let rest = pair
                .0
                .as_bytes()
                .get(self.skip..)
                .and_then(|rest| rest.strip_prefix(name.as_bytes()));
            matches!(rest, Some([] | [b'.', ..]))
        };
        let (pairs, rest) = self
            .pairs
            .split_at(1 + self.pairs[1..].iter().take_while(belongs).count());
        self.pairs = rest;
        Some((
            name,
            Node {
                pairs,
                skip: self.skip + name.len() + 1,
            },
        ))
    }

    fn child(mut self, names: &[&str]) -> Option<Node<'de>> {
        std::iter::from_fn(|| self.next_child())
            .find(|(name, _)| names.contains(name))
            .map(|(_, node)| node)
    }

    fn items(self) -> Result<Vec<(u32, Node<'de>)>> {
        let mut list = self;
        // SQS lets a list of one go without its number. An empty value is an empty list.
        if let (Some(value), [_]) = (self.leaf(), self.pairs) {
            return Ok(if value.is_empty() {
                vec![]
            } else {
                vec![(1, self)]
            });
        }
        let mut items = Vec::with_capacity(self.pairs.len().min(10));
        while let Some((name, node)) = list.next_child() {
            match name.parse() {
                Ok(number) => items.push((number, node)),
                Err(_) if items.is_empty() && matches!(name, "member" | "entry") => list = node,
                Err(_) if items.is_empty() => return Ok(vec![(1, self)]),
                Err(_) => return Err(self.malformed("a numbered list")),
            }
        }
        items.sort_by_key(|(number, _)| *number);
        Ok(items)
    }
}

impl<'de> Deserializer<'de> for Node<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_borrowed_str(self.text()?)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_bool(
            crate::setting::parse_bool(self.text()?)
                .ok_or_else(|| self.malformed("true or false"))?,
        )
    }

    fn deserialize_i64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_i64(
            self.text()?
                .parse()
                .map_err(|_| self.malformed("a whole number"))?,
        )
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_some(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_seq(SeqDeserializer::new(
            self.items()?.into_iter().map(|(_, node)| node),
        ))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let entry = |(_, item): (u32, Node<'de>)| {
            let entry = item
                .child(&["Name", "Key", "key"])
                .zip(item.child(&["Value", "value"]));
            entry.ok_or_else(|| item.malformed("a name and a value"))
        };
        let entries = self
            .items()?
            .into_iter()
            .map(entry)
            .collect::<Result<Vec<_>>>()?;
        visitor.visit_map(MapDeserializer::new(entries.into_iter()))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value> {
        visitor.visit_map(Fields {
            rest: self,
            current: self,
        })
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    forward_to_deserialize_any! {
        i8 i16 i32 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct newtype_struct
        tuple tuple_struct enum identifier
    }
}

impl<'de> IntoDeserializer<'de, Error> for Node<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

struct Fields<'de> {
    rest: Node<'de>,
    current: Node<'de>,
}

impl<'de> MapAccess<'de> for Fields<'de> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>> {
        let Some((name, node)) = self.rest.next_child() else {
            return Ok(None);
        };
        self.current = node;
        seed.deserialize(BorrowedStrDeserializer::new(name))
            .map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value> {
        seed.deserialize(self.current)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Strings;

    #[derive(Debug, Default, Deserialize, PartialEq)]
    #[serde(default, rename_all = "PascalCase")]
    struct Sample {
        text: String,
        count: Option<i64>,
        list: Vec<String>,
        map: Strings,
    }

    fn decode(body: &str) -> Result<Sample> {
        Form::parse("", body.as_bytes())?.decode()
    }

    #[test]
    fn lists_come_in_the_order_of_their_numbers() {
        for (body, expected) in [
            ("List.10=c&Text=t&List.2=b&List.1=a", &["a", "b", "c"][..]),
            ("List.member.10=b&List.member.9=a", &["a", "b"]),
            ("List=a", &["a"]),
            ("List=", &[]),
            ("Lists.1=a&List-.1=b", &[]),
        ] {
            assert_eq!(decode(body).unwrap().list, expected, "{body}");
        }
    }

    #[test]
    fn maps_are_read_in_every_spelling() {
        for body in [
            "Map.1.Name=a&Map.1.Value=b",
            "Map.1.Value=b&Map.1.Key=a",
            "Map.entry.1.key=a&Map.entry.1.value=b",
            "Map.Name=a&Map.Value=b",
        ] {
            assert_eq!(
                decode(body).unwrap().map,
                Strings::from([("a".into(), "b".into())]),
                "{body}"
            );
        }
    }

    #[test]
    fn values_are_unescaped() {
        assert_eq!(decode("T%65xt=a+b%2B%C3%A8%26=%").unwrap().text, "a b+è&=%");
    }

    #[test]
    fn a_percent_sign_that_starts_no_escape_stays() {
        assert_eq!(decode("Text=%%41%4%g1%2").unwrap().text, "%A%4%g1%2");
    }

    #[test]
    fn errors_name_the_parameter() {
        for (body, expected) in [
            ("Count=many", "The parameter Count must be a whole number."),
            ("Text.1=a", "The parameter Text must be a single value."),
            (
                "Map.1.Name=a",
                "The parameter Map.1 must be a name and a value.",
            ),
            (
                "List.1=a&List.x=b",
                "The parameter List must be a numbered list.",
            ),
            ("Text=%FF", "The value of Text is not valid UTF-8."),
        ] {
            assert_eq!(decode(body).unwrap_err().message, expected);
        }
    }

    #[test]
    fn no_form_panics() {
        const PIECES: [&str; 14] = [
            "List", "Map", "Text", ".", ".", "1", "member", "Name", "Value", "=", "&", "&", "%",
            "è",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        let accepted = (0..20_000)
            .map(|_| {
                (0..12)
                    .map(|_| PIECES[random.usize(..PIECES.len())])
                    .collect::<String>()
            })
            .filter(|body| decode(body).is_ok());
        assert!((1..20_000).contains(&accepted.count()));
    }
}
