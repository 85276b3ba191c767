//! How SQL compares values, reading a string as the number or datetime that it spells where that is needed.

use crate::eval::Number;
use crate::key::total_order;
use crate::spelling::resembles_datetime;
use crate::value::Value::{self, *};
use crate::value::same_text;
use std::cmp::Ordering;

/// What a decimal counts as when it is compared with a float.
pub(crate) fn beside_float(decimal: crate::Decimal) -> Value {
    decimal
        .to_i64()
        .map_or_else(|| Float(decimal.to_f64()), BigInt)
}

/// [`total_order`], except that a decimal equals the float nearest to it.
#[inline]
fn value_order(a: &Value, b: &Value) -> Ordering {
    match (a, b) {
        (Decimal(a), Float(_) | LongFloat(_)) => total_order(&beside_float(*a), b),
        (Float(_) | LongFloat(_), Decimal(b)) => total_order(a, &beside_float(*b)),
        _ => total_order(a, b),
    }
}

impl Value {
    /// The number or datetime that a string spells.
    #[inline]
    pub(crate) fn meaning(&self) -> Option<Value> {
        let Text(text) = self else { return None };
        match self.instant() {
            Some(instant) => Some(DateTime(instant)),
            None => match Number::read(text) {
                Some(number) => Some(number.into()),
                None if resembles_datetime(text) => text.parse().ok().map(DateTime),
                None => None,
            },
        }
    }

    /// `=`, for values that are not null. [`stable_hash`](crate::key::stable_hash) must agree with it.
    pub(crate) fn equals(&self, other: &Value) -> bool {
        match (self, other) {
            (Text(a), Text(b)) => same_text(a, b),
            (text @ Text(_), other) | (other, text @ Text(_)) => {
                text.meaning().is_some_and(|meant| meant.equals(other))
            }
            (Bit(bit), other) | (other, Bit(bit)) => BigInt(i64::from(*bit)).equals(other),
            _ => value_order(self, other).is_eq(),
        }
    }

    /// The order for `<` and its kin, of values that are not null. Types with no order between them are an error, since
    /// calling the comparison unknown would drop the row unnoticed.
    pub(crate) fn order(&self, other: &Value) -> Result<Ordering, String> {
        match (self, other) {
            (BigInt(a), BigInt(b)) => Ok(a.cmp(b)),
            (BigInt(_) | Float(_), BigInt(_) | Float(_)) => Ok(total_order(self, other)),
            (Text(a), Text(b)) => {
                if let (Some(a), Some(b)) = (self.instant(), other.instant()) {
                    return Ok(a.cmp(&b));
                }
                if !(resembles_datetime(a) && resembles_datetime(b)) {
                    return Ok(a.cmp(b));
                }
                self.check_unambiguous().and(other.check_unambiguous())?;
                Ok(match (self.meaning(), other.meaning()) {
                    (Some(DateTime(a)), Some(DateTime(b))) => a.cmp(&b),
                    _ => a.cmp(b),
                })
            }
            (DateTime(_), DateTime(_) | Text(_)) | (Text(_), DateTime(_)) => {
                Ok(self.as_datetime()?.cmp(&other.as_datetime()?))
            }
            (Null | DateTime(_) | Array(_) | Record(_), _)
            | (_, Null | DateTime(_) | Array(_) | Record(_)) => Err(format!(
                "{} and {} have no order",
                self.quoted(),
                other.quoted()
            )),
            _ => {
                let (a, b) = (self.as_number()?, other.as_number()?);
                Ok(value_order(&a.into(), &b.into()))
            }
        }
    }

    /// Refuses a string such as `04/03/2026`, which has no one place in an order.
    #[inline]
    pub(crate) fn check_unambiguous(&self) -> Result<(), String> {
        match self {
            Text(text) if self.instant().is_none() => crate::spelling::check_unambiguous(text),
            _ => Ok(()),
        }
    }

    /// The order for MIN, MAX and ORDER BY: total, with null lowest and strings as what they spell.
    pub(crate) fn rank(&self, other: &Value) -> Ordering {
        if let (BigInt(a), BigInt(b)) = (self, other) {
            return a.cmp(b);
        }
        let (a, b) = (self.meaning(), other.meaning());
        total_order(a.as_ref().unwrap_or(self), b.as_ref().unwrap_or(other))
    }
}
