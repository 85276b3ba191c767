//! Numbers as decimal digits, which is how they are sent and how decimal columns hold them.

use fanwise_sql::Value;

/// Beyond the range of a float. It bounds the zeros that an exponent can stand for.
const EXPONENT_MAX: u64 = 400;

/// A number without an exponent, a plus sign, leading zeros or zeros that end a fraction.
pub fn plain(number: &str) -> Option<String> {
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let exponent = exponent.parse::<i64>().ok()?;
    let unsigned = mantissa.strip_prefix('-').unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = [whole, fraction].concat();
    let is_number = !digits.is_empty() && digits.bytes().all(|it| it.is_ascii_digit());
    if !is_number || exponent.unsigned_abs() > EXPONENT_MAX {
        return None;
    }
    let point = whole.len() as i64 + exponent;
    let zeros = |count: i64| "0".repeat(count.max(0) as usize);
    let padded = zeros(-point) + &digits + &zeros(point - digits.len() as i64);
    let (whole, fraction) = padded.split_at(point.max(0) as usize);
    let sign = &mantissa[..mantissa.len() - unsigned.len()];
    Some(
        match (
            whole.trim_start_matches('0'),
            fraction.trim_end_matches('0'),
        ) {
            ("", "") => "0".into(),
            (whole, "") => format!("{sign}{whole}"),
            ("", fraction) => format!("{sign}0.{fraction}"),
            (whole, fraction) => format!("{sign}{whole}.{fraction}"),
        },
    )
}

/// The plain digits of a value that is a number.
pub fn of(value: &Value) -> Option<String> {
    match value {
        Value::BigInt(number) => Some(number.to_string()),
        Value::Float(number) => Some(number.to_string()),
        Value::LongFloat(_) | Value::Decimal(_) => plain(&value.to_string()),
        _ => None,
    }
}

/// The float that has every digit of a number. `0.10000000000000001` is 0.1 to 17 places, so it has one.
pub fn exact_float(value: &Value) -> Option<f64> {
    if let Value::Float(number) = value {
        return Some(*number);
    }
    let digits = of(value)?;
    let float = digits.parse::<f64>().ok()?;
    let significant = digits.trim_matches(['-', '0', '.']).replace('.', "").len();
    let rounded = format!("{float:.*e}", significant.saturating_sub(1));
    (plain(&rounded)? == digits).then_some(float)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_digits_keep_the_value() {
        for (number, digits) in [
            ("12345678901234567.890", Some("12345678901234567.89")),
            ("-1.5E+3", Some("-1500")),
            ("15e-4", Some("0.0015")),
            ("007.50", Some("7.5")),
            ("-0.0", Some("0")),
            ("1e-999999999", None),
            ("1.2.3", None),
            ("inf", None),
            ("", None),
        ] {
            assert_eq!(plain(number).as_deref(), digits, "{number}");
        }
    }
}
