//! Arithmetic. Overflow and division by zero are errors.

use super::{Computed, Number};
use crate::decimal::Decimal;
use crate::value::Value;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    BitAnd,
    BitOr,
    BitXor,
}

pub(crate) fn finite(float: f64) -> Computed {
    match float {
        _ if float.is_finite() => Ok(Value::Float(float)),
        _ if float.is_nan() => Err("the result is not a number".into()),
        _ => Err("the result does not fit in a float".into()),
    }
}

pub(super) fn fitting(integer: Option<i64>) -> Computed {
    integer
        .map(Value::BigInt)
        .ok_or_else(|| "the result does not fit in a bigint".into())
}

pub(crate) fn fitting_decimal(decimal: Option<Decimal>) -> Computed {
    decimal.map(Value::Decimal).ok_or_else(|| {
        format!(
            "the result does not fit in a decimal of {} digits",
            Decimal::DIGITS
        )
    })
}

impl Arithmetic {
    /// None if it overflows or divides by zero.
    #[inline(always)]
    pub(super) fn of_integers(self, x: i64, y: i64) -> Option<i64> {
        match self {
            Self::Add => x.checked_add(y),
            Self::Subtract => x.checked_sub(y),
            Self::Multiply => x.checked_mul(y),
            Self::Divide => x.checked_div(y),
            Self::Remainder => (y != 0).then(|| x.wrapping_rem(y)),
            Self::BitAnd => Some(x & y),
            Self::BitOr => Some(x | y),
            Self::BitXor => Some(x ^ y),
        }
    }

    pub fn apply(self, a: &Value, b: &Value) -> Computed {
        let (x, y) = match (a, b) {
            (Value::Null, _) | (_, Value::Null) => return Ok(Value::Null),
            (Value::Text(a), Value::Text(b)) if self == Self::Add => {
                return super::text::joined([&**a, &**b], "");
            }
            (Value::Bit(a), Value::Bit(b)) if self == Self::BitAnd => return Ok(Value::Bit(a & b)),
            (Value::Bit(a), Value::Bit(b)) if self == Self::BitOr => return Ok(Value::Bit(a | b)),
            (Value::Bit(a), Value::Bit(b)) if self == Self::BitXor => return Ok(Value::Bit(a ^ b)),
            _ => (a.as_number()?, b.as_number()?),
        };
        if matches!(self, Self::Divide | Self::Remainder) && y.float() == 0.0 {
            return Err("division by zero".into());
        }
        if let (Number::Integer(x), Number::Integer(y)) = (x, y) {
            return fitting(self.of_integers(x, y));
        }
        if let (Some(x), Some(y)) = (x.exact(), y.exact()) {
            return fitting_decimal(match self {
                Self::Add => x.plus(y),
                Self::Subtract => x.plus(y.negated()),
                Self::Multiply => x.times(y),
                Self::Divide => x.divided_by(y),
                Self::Remainder => x.remainder(y),
                Self::BitAnd | Self::BitOr | Self::BitXor => {
                    return Err("bitwise operators need bigints".into());
                }
            });
        }
        let (x, y) = (x.float(), y.float());
        finite(match self {
            Self::Add => x + y,
            Self::Subtract => x - y,
            Self::Multiply => x * y,
            Self::Divide => x / y,
            Self::Remainder => x % y,
            Self::BitAnd | Self::BitOr | Self::BitXor => {
                return Err("bitwise operators need bigints".into());
            }
        })
    }
}

/// Applies whichever function fits the number's type.
pub(super) fn map(
    value: &Value,
    integer: fn(i64) -> Option<i64>,
    float: fn(f64) -> f64,
    decimal: fn(Decimal) -> Option<Decimal>,
) -> Computed {
    match value.as_number()? {
        Number::Integer(x) => fitting(integer(x)),
        Number::Float(x) => finite(float(x)),
        Number::Decimal(x) => fitting_decimal(decimal(x)),
    }
}

pub(super) fn power(base: Number, exponent: Number) -> Computed {
    match (base, exponent) {
        (Number::Integer(base), Number::Integer(exponent @ 0..=0xffff_ffff)) => {
            fitting(base.checked_pow(exponent as u32))
        }
        _ => finite(base.float().powf(exponent.float())),
    }
}

/// Rounds to `digits` after the point, halves away from zero.
pub(super) fn round(number: Number, digits: i64) -> Computed {
    match number {
        Number::Integer(integer) => {
            let (integer, step) = (
                i128::from(integer),
                10i128.pow(digits.clamp(-20, 0).unsigned_abs() as u32),
            );
            fitting(
                ((integer + integer.signum() * step / 2) / step * step)
                    .try_into()
                    .ok(),
            )
        }
        Number::Decimal(decimal) => fitting_decimal(decimal.round(digits)),
        Number::Float(float) => {
            let scale = 10f64.powi(digits.unsigned_abs().min(308) as i32);
            match digits < 0 {
                true => finite((float / scale).round() * scale),
                false if (float * scale).abs() >= 2f64.powi(52) => Ok(Value::Float(float)),
                false => finite((float * scale).round() / scale),
            }
        }
    }
}
