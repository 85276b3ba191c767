//! Writes serde types as compact JSON, straight into one buffer.

use serde::ser::{Error as _, Impossible, SerializeMap, SerializeSeq, SerializeStruct};
use serde::{Serialize, Serializer};

use crate::write_string;

pub type Error = serde::de::value::Error;
type Result<T = ()> = std::result::Result<T, Error>;

/// Appends `value`. It may hold text, whole numbers, booleans, options, lists, structs and maps whose keys are text.
pub fn write(value: &(impl Serialize + ?Sized), out: &mut Vec<u8>) -> Result {
    value.serialize(Json(out))
}

struct Json<'a>(&'a mut Vec<u8>);

/// An open array or object. Every item is followed by a comma, and the closing bracket replaces the last.
struct Items<'a>(&'a mut Vec<u8>);

impl<'a> Json<'a> {
    #[inline]
    fn literal(self, text: &str) -> Result {
        self.0.extend_from_slice(text.as_bytes());
        Ok(())
    }

    #[inline]
    fn open(self, bracket: u8) -> Result<Items<'a>> {
        self.0.push(bracket);
        Ok(Items(self.0))
    }
}

impl Items<'_> {
    #[inline]
    fn item(&mut self, value: &(impl Serialize + ?Sized), after: u8) -> Result {
        write(value, self.0)?;
        self.0.push(after);
        Ok(())
    }

    #[inline]
    fn close(self, bracket: u8) -> Result {
        self.0.pop_if(|last| *last == b',');
        self.0.push(bracket);
        Ok(())
    }
}

macro_rules! integers {
    ($($method:ident($kind:ty)),*) => {$(
        fn $method(self, value: $kind) -> Result {
            self.literal(itoa::Buffer::new().format(value))
        }
    )*};
}

macro_rules! unsupported {
    ($($method:ident($($argument:ty),*) -> $output:ty),*) => {$(
        fn $method(self, $(_: $argument),*) -> Result<$output> {
            Err(Error::custom(concat!("this writer of JSON has no ", stringify!($method))))
        }
    )*};
}

impl<'a> Serializer for Json<'a> {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Items<'a>;
    type SerializeMap = Items<'a>;
    type SerializeStruct = Items<'a>;
    type SerializeTuple = Impossible<(), Error>;
    type SerializeTupleStruct = Impossible<(), Error>;
    type SerializeTupleVariant = Impossible<(), Error>;
    type SerializeStructVariant = Impossible<(), Error>;

    #[inline]
    fn serialize_str(self, text: &str) -> Result {
        write_string(text, self.0);
        Ok(())
    }

    fn serialize_bool(self, value: bool) -> Result {
        self.literal(if value { "true" } else { "false" })
    }

    fn serialize_none(self) -> Result {
        self.literal("null")
    }

    fn serialize_unit(self) -> Result {
        self.literal("null")
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result {
        value.serialize(self)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Result {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Result {
        let mut object = self.open(b'{')?;
        object.serialize_field(variant, value)?;
        object.close(b'}')
    }

    #[inline]
    fn serialize_seq(self, _: Option<usize>) -> Result<Items<'a>> {
        self.open(b'[')
    }

    #[inline]
    fn serialize_map(self, _: Option<usize>) -> Result<Items<'a>> {
        self.open(b'{')
    }

    #[inline]
    fn serialize_struct(self, _: &str, _: usize) -> Result<Items<'a>> {
        self.open(b'{')
    }

    integers! {
        serialize_i8(i8), serialize_i16(i16), serialize_i32(i32), serialize_i64(i64),
        serialize_u8(u8), serialize_u16(u16), serialize_u32(u32), serialize_u64(u64)
    }

    unsupported! {
        serialize_char(char) -> (), serialize_f32(f32) -> (), serialize_f64(f64) -> (),
        serialize_bytes(&[u8]) -> (),
        serialize_unit_struct(&str) -> (),
        serialize_unit_variant(&str, u32, &str) -> (),
        serialize_tuple(usize) -> Self::SerializeTuple,
        serialize_tuple_struct(&str, usize) -> Self::SerializeTupleStruct,
        serialize_tuple_variant(&str, u32, &str, usize) -> Self::SerializeTupleVariant,
        serialize_struct_variant(&str, u32, &str, usize) -> Self::SerializeStructVariant
    }
}

impl SerializeSeq for Items<'_> {
    type Ok = ();
    type Error = Error;

    fn serialize_element<T: Serialize + ?Sized>(&mut self, value: &T) -> Result {
        self.item(value, b',')
    }

    fn end(self) -> Result {
        self.close(b']')
    }
}

impl SerializeMap for Items<'_> {
    type Ok = ();
    type Error = Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result {
        self.item(key, b':')
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result {
        self.item(value, b',')
    }

    fn end(self) -> Result {
        self.close(b'}')
    }
}

impl SerializeStruct for Items<'_> {
    type Ok = ();
    type Error = Error;

    /// A field's name is the program's own, and needs no escape.
    #[inline(always)]
    fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> Result {
        self.0.push(b'"');
        self.0.extend_from_slice(name.as_bytes());
        self.0.extend_from_slice(b"\":");
        self.item(value, b',')
    }

    #[inline]
    fn end(self) -> Result {
        self.close(b'}')
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[derive(Serialize)]
    struct Sample {
        text: &'static str,
        none: Option<u8>,
        lists: Vec<Vec<i64>>,
        maps: Vec<BTreeMap<&'static str, Result<bool>>>,
    }

    type Result<T> = std::result::Result<T, ()>;

    #[test]
    fn it_writes_what_serde_json_does() {
        let sample = Sample {
            text: "a \"b\",",
            none: None,
            lists: vec![vec![], vec![-1], vec![2, i64::MAX]],
            maps: vec![[].into(), [("a\n", Ok(true)), ("b", Err(()))].into()],
        };
        let mut json = Vec::new();
        write(&sample, &mut json).unwrap();
        assert_eq!(json, serde_json::to_vec(&sample).unwrap());
        assert!(write(&1.5, &mut json).is_err());
    }
}
