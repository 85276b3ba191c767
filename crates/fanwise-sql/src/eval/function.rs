//! The scalar functions: their names, their arguments and what they give.

use super::geospatial::{self, Relation};
use super::{Computed, date, finite, like, number, text};
use crate::decimal::Decimal;
use crate::float::long_digits;
use crate::value::Value;
use std::borrow::Cow;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Function {
    Negate,
    BitNot,
    GetType,
    NullIf,
    Abs,
    Ceiling,
    Floor,
    Exp,
    Power,
    Sign,
    Sqrt,
    Square,
    Round,
    Len,
    Lower,
    Upper,
    Trim,
    LTrim,
    RTrim,
    Left,
    Right,
    Reverse,
    Space,
    Replicate,
    NChar,
    Unicode,
    Translate,
    Replace,
    Substring,
    Stuff,
    /// STUFF as in release 0.1.0: null at a position outside the string.
    StuffOrNull,
    Concat,
    ConcatWs,
    CharIndex,
    PatIndex,
    RegexMatch,
    DateTimeFromParts,
    ArrayLength,
    ArrayElement,
    RecordProperty,
    JsonParse,
    CreatePoint,
    CreateLine,
    CreatePolygon,
    Distance,
    Relate(Relation),
}

use Function::*;

impl Function {
    /// Each name with its function, and its least and most arguments.
    pub const NAMES: &[(&str, Function, usize, usize)] = &[
        ("GetType", GetType, 1, 1),
        ("NULLIF", NullIf, 2, 2),
        ("ABS", Abs, 1, 1),
        ("CEILING", Ceiling, 1, 1),
        ("FLOOR", Floor, 1, 1),
        ("EXP", Exp, 1, 1),
        ("POWER", Power, 2, 2),
        ("SIGN", Sign, 1, 1),
        ("SQRT", Sqrt, 1, 1),
        ("SQUARE", Square, 1, 1),
        ("ROUND", Round, 2, 2),
        ("LEN", Len, 1, 1),
        ("LOWER", Lower, 1, 1),
        ("UPPER", Upper, 1, 1),
        ("TRIM", Trim, 1, 1),
        ("LTRIM", LTrim, 1, 1),
        ("RTRIM", RTrim, 1, 1),
        ("LEFT", Left, 2, 2),
        ("RIGHT", Right, 2, 2),
        ("REVERSE", Reverse, 1, 1),
        ("SPACE", Space, 1, 1),
        ("REPLICATE", Replicate, 2, 2),
        ("NCHAR", NChar, 1, 1),
        ("UNICODE", Unicode, 1, 1),
        ("TRANSLATE", Translate, 3, 3),
        ("REPLACE", Replace, 3, 3),
        ("SUBSTRING", Substring, 3, 3),
        ("STUFF", Stuff, 4, 4),
        ("CONCAT", Concat, 1, usize::MAX),
        ("CONCAT_WS", ConcatWs, 2, usize::MAX),
        ("CHARINDEX", CharIndex, 2, 3),
        ("PATINDEX", PatIndex, 2, 2),
        ("REGEXMATCH", RegexMatch, 2, 2),
        ("DATETIMEFROMPARTS", DateTimeFromParts, 7, 7),
        ("GetArrayLength", ArrayLength, 1, 1),
        ("GetArrayElement", ArrayElement, 2, 2),
        ("GetRecordPropertyValue", RecordProperty, 2, 2),
        ("JSON_PARSE", JsonParse, 1, 1),
        ("CreatePoint", CreatePoint, 2, 2),
        ("CreateLineString", CreateLine, 2, usize::MAX),
        ("CreatePolygon", CreatePolygon, 4, usize::MAX),
        ("ST_DISTANCE", Distance, 2, 2),
        ("ST_INTERSECTS", Relate(Relation::Intersects), 2, 2),
        ("ST_OVERLAPS", Relate(Relation::Overlaps), 2, 2),
        ("ST_WITHIN", Relate(Relation::Within), 2, 2),
    ];

    pub(super) fn call(self, args: &[Cow<Value>]) -> Computed {
        if !matches!(self, GetType | NullIf | Concat | ConcatWs)
            && args.iter().any(|arg| arg.is_null())
        {
            return Ok(Value::Null);
        }
        let first = &*args[0];
        let string = |index: usize| args[index].as_text();
        let strings = |from: usize| {
            args[from..]
                .iter()
                .filter(|arg| !arg.is_null())
                .map(|arg| arg.as_text())
        };
        let integer = |index: usize| args[index].as_integer();
        let count = |index: usize| {
            usize::try_from(integer(index)?).map_err(|_| args[index].is_not("a length"))
        };
        match self {
            Negate | Abs if let Some(digits) = long_digits(first) => {
                let signed = match digits.strip_prefix('-') {
                    Some(magnitude) => magnitude.to_owned(),
                    None if self == Negate => format!("-{digits}"),
                    None => digits,
                };
                Value::number(&signed).ok_or_else(|| first.is_not("a number"))
            }
            Negate => number::map(first, i64::checked_neg, |x| -x, |x| Some(x.negated())),
            BitNot => match first {
                Value::Bit(bit) => Ok(Value::Bit(!bit)),
                _ => super::Arithmetic::BitXor.apply(first, &Value::BigInt(-1)),
            },
            GetType => Ok(first.type_name().into()),
            NullIf if first.equals(&args[1]) => Ok(Value::Null),
            NullIf => Ok(first.clone()),
            Abs => number::map(first, i64::checked_abs, f64::abs, |x| {
                Decimal::new(x.units().abs(), x.scale())
            }),
            Ceiling => number::map(first, Some, f64::ceil, |x| {
                x.negated().floor().map(Decimal::negated)
            }),
            Floor => number::map(first, Some, f64::floor, Decimal::floor),
            Exp => finite(first.as_float()?.exp()),
            Power => number::power(first.as_number()?, args[1].as_number()?),
            Sign => number::map(
                first,
                |x| Some(x.signum()),
                |x| if x == 0.0 { 0.0 } else { x.signum() },
                |x| Decimal::new(x.units().signum(), 0),
            ),
            Sqrt => finite(first.as_float()?.sqrt()),
            Square => finite(first.as_float()?.powi(2)),
            Round => number::round(first.as_number()?, integer(1)?),
            Len => Ok(Value::BigInt(
                string(0).trim_end_matches(' ').chars().count() as i64,
            )),
            Lower | Upper
                if let text = string(0)
                    && text.is_ascii() =>
            {
                let mut text = crate::Text::new(text);
                match self {
                    Lower => text.make_ascii_lowercase(),
                    _ => text.make_ascii_uppercase(),
                }
                Ok(Value::Text(text))
            }
            Lower => Ok(Value::Text(crate::Text::from_str_to_lowercase(&string(0)))),
            Upper => Ok(Value::Text(crate::Text::from_str_to_uppercase(&string(0)))),
            Trim => Ok(string(0).trim().into()),
            LTrim => Ok(string(0).trim_start().into()),
            RTrim => Ok(string(0).trim_end().into()),
            Left => Ok(text::split(&string(0), count(1)?).0.into()),
            Right => Ok(text::right(&string(0), count(1)?).into()),
            Reverse => Ok(Value::Text(string(0).chars().rev().collect())),
            Space | Replicate if integer(args.len() - 1)? < 0 => Ok(Value::Null),
            Space => text::replicate(" ", count(0)?),
            Replicate => text::replicate(&string(0), count(1)?),
            NChar => {
                let character = u32::try_from(integer(0)?).ok().and_then(char::from_u32);
                Ok(character.map_or(Value::Null, |c| Value::Text([c].iter().collect())))
            }
            Unicode => Ok(string(0)
                .chars()
                .next()
                .map_or(Value::Null, |c| Value::BigInt(c as i64))),
            Translate => text::translate(&string(0), &string(1), &string(2)),
            Replace => text::replace(&string(0), &string(1), &string(2)),
            Substring => Ok(text::substring(&string(0), integer(1)?, count(2)?).into()),
            StuffOrNull if text::substring(&string(0), integer(1)?, 1).is_empty() => {
                Ok(Value::Null)
            }
            Stuff | StuffOrNull => text::stuff(&string(0), integer(1)?, count(2)?, &string(3)),
            Concat => text::joined(strings(0), ""),
            ConcatWs if first.is_null() => text::joined(strings(1), ""),
            ConcatWs => text::joined(strings(1), &string(0)),
            CharIndex => Ok(text::char_index(
                &string(0),
                &string(1),
                if args.len() > 2 { integer(2)? } else { 1 },
            )),
            PatIndex => Ok(Value::BigInt(like::position(&string(1), &string(0)) as i64)),
            RegexMatch => unreachable!("REGEXMATCH is planned as an operation of its own"),
            DateTimeFromParts => date::from_parts(args),
            ArrayLength | ArrayElement => {
                let Value::Array(items) = first else {
                    return Ok(Value::Null);
                };
                Ok(match self {
                    ArrayLength => Value::BigInt(items.len() as i64),
                    _ => usize::try_from(integer(1)?)
                        .ok()
                        .and_then(|at| items.get(at))
                        .cloned()
                        .unwrap_or_default(),
                })
            }
            RecordProperty => Ok(property(first, &string(1)).clone()),
            JsonParse => Ok(match first {
                Value::Text(json) => crate::json::read_value(json.as_bytes()).unwrap_or_default(),
                _ => Value::Null,
            }),
            CreatePoint => geospatial::create_point(first.as_float()?, args[1].as_float()?),
            CreateLine => geospatial::create_line(args),
            CreatePolygon => geospatial::create_polygon(args),
            Distance => geospatial::distance(first, &args[1]),
            Relate(relation) => relation.test(first, &args[1]),
        }
    }
}

/// The field of that name or, failing that, the one at that dotted path.
fn property<'a>(record: &'a Value, name: &str) -> &'a Value {
    match record.field(name) {
        Value::Null => name.split('.').fold(record, |value, part| {
            value.field(part.trim_matches(['[', ']']))
        }),
        found => found,
    }
}
