//! Puts records, lists and maps together again from their leaf columns.
//!
//! Each entry of a leaf has two levels. Its *definition* level counts the optional or repeated fields on its path that
//! are there. Its *repetition* level says which repeated field on that path it continues.

use std::ops::Range;

use fanwise_sql::write_json_string;
use parquet::basic::{ConvertedType, Repetition};
use parquet::errors::{ParquetError, Result};
use parquet::schema::types::Type;

use super::leaf::Leaf;

const DEPTH_MAX: usize = 100;

pub(super) struct Node {
    /// Below this definition level, it is null.
    definition: i16,
    leaves: Range<usize>,
    shape: Shape,
}

enum Shape {
    Leaf,
    /// Each field with its name as JSON.
    Record(Vec<(Vec<u8>, Node)>),
    /// A list, or a map if its items have keys.
    Repeated {
        repetition: i16,
        key: Option<Box<Node>>,
        item: Box<Node>,
    },
}

/// A place in the file's schema.
#[derive(Clone, Copy, Default)]
struct Levels {
    definition: i16,
    repetition: i16,
    depth: usize,
}

impl Levels {
    fn inside(self, field: Repetition) -> Self {
        Self {
            definition: self.definition + i16::from(field != Repetition::REQUIRED),
            repetition: self.repetition + i16::from(field == Repetition::REPEATED),
            depth: self.depth + 1,
        }
    }
}

impl Node {
    pub fn root(schema: &Type) -> Result<Self> {
        Self::value(schema, Levels::default(), &mut 0)
    }

    /// `leaves` counts the leaves so far.
    fn field(field: &Type, outside: Levels, leaves: &mut usize) -> Result<Self> {
        let (repetition, first) = (field.get_basic_info().repetition(), *leaves);
        let inside = outside.inside(repetition);
        let value = Self::value(field, inside, leaves)?;
        Ok(match repetition {
            Repetition::REPEATED => Self {
                definition: outside.definition,
                leaves: first..*leaves,
                shape: Shape::Repeated {
                    repetition: inside.repetition,
                    key: None,
                    item: value.into(),
                },
            },
            _ => value,
        })
    }

    /// One occurrence of a field.
    fn value(field: &Type, levels: Levels, leaves: &mut usize) -> Result<Self> {
        if levels.depth > DEPTH_MAX {
            return Err(ParquetError::General(format!(
                "its columns nest more than {DEPTH_MAX} deep"
            )));
        }
        let first = *leaves;
        let shape = if field.is_primitive() {
            *leaves += 1;
            Shape::Leaf
        } else if let Some(entries) = entries_of(field) {
            Self::collection(field, entries, levels.inside(Repetition::REPEATED), leaves)?
        } else {
            let fields = field.get_fields().iter().map(|it| {
                let mut name = Vec::new();
                write_json_string(it.name(), &mut name);
                Ok((name, Self::field(it, levels, leaves)?))
            });
            Shape::Record(fields.collect::<Result<_>>()?)
        };
        Ok(Self {
            definition: levels.definition,
            leaves: first..*leaves,
            shape,
        })
    }

    fn collection(
        field: &Type,
        entries: &Type,
        levels: Levels,
        leaves: &mut usize,
    ) -> Result<Shape> {
        let is_list = field.get_basic_info().converted_type() == ConvertedType::LIST;
        // Early writers put no group around a list's items, and the format tells their files by these names.
        let is_item =
            entries.name() == "array" || entries.name() == format!("{}_tuple", field.name());
        let (key, item) = match entries.is_group().then(|| entries.get_fields()) {
            Some([key, value]) if !is_list => (
                Some(Self::field(key, levels, leaves)?),
                Self::field(value, levels, leaves)?,
            ),
            Some([item]) if !is_item => (None, Self::field(item, levels, leaves)?),
            _ => (None, Self::value(entries, levels, leaves)?),
        };
        Ok(Shape::Repeated {
            repetition: levels.repetition,
            key: key.map(Box::new),
            item: item.into(),
        })
    }

    /// Appends its next value as JSON, and moves its leaves past that.
    pub fn write(&self, leaves: &mut [Leaf], out: &mut Vec<u8>) -> Result<()> {
        let definition = match leaves[self.leaves.clone()].first() {
            Some(first) => first.definition()?,
            None => self.definition,
        };
        if definition < self.definition {
            self.skip(leaves);
            out.extend(b"null");
            return Ok(());
        }
        match &self.shape {
            Shape::Leaf => out.extend(leaves[self.leaves.start].take()?),
            Shape::Record(fields) => {
                out.push(b'{');
                for (at, (name, field)) in fields.iter().enumerate() {
                    out.extend((at > 0).then_some(b','));
                    out.extend(name);
                    out.push(b':');
                    field.write(leaves, out)?;
                }
                out.push(b'}');
            }
            Shape::Repeated {
                repetition,
                key,
                item,
            } => {
                let [open, close] = if key.is_some() { b"{}" } else { b"[]" };
                out.push(*open);
                let mut has_more = definition > self.definition;
                if !has_more {
                    self.skip(leaves);
                }
                while has_more {
                    if let Some(key) = key {
                        key.write_key(leaves, out)?;
                    }
                    item.write(leaves, out)?;
                    has_more = leaves[self.leaves.start].repetition() == Some(*repetition);
                    out.extend(has_more.then_some(b','));
                }
                out.push(*close);
            }
        }
        Ok(())
    }

    /// A map's keys may have any type, and JSON's are strings.
    fn write_key(&self, leaves: &mut [Leaf], out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        self.write(leaves, out)?;
        if out[start] != b'"' {
            write_json_string(&String::from_utf8_lossy(&out.split_off(start)), out);
        }
        out.push(b':');
        Ok(())
    }

    /// A null or an empty list has one entry in each of its leaves.
    fn skip(&self, leaves: &mut [Leaf]) {
        leaves[self.leaves.clone()].iter_mut().for_each(Leaf::skip);
    }
}

/// The repeated field inside a list or a map.
fn entries_of(group: &Type) -> Option<&Type> {
    use ConvertedType::{LIST, MAP, MAP_KEY_VALUE};
    match (group.get_basic_info().converted_type(), group.get_fields()) {
        (LIST | MAP | MAP_KEY_VALUE, [only])
            if only.get_basic_info().repetition() == Repetition::REPEATED =>
        {
            Some(only)
        }
        _ => None,
    }
}
