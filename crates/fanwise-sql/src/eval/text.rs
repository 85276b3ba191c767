//! String functions. Positions count characters, from 1.

use super::Computed;
use crate::limits::TEXT_BYTES;
use crate::value::{Text, Value};

fn check_size(bytes: usize) -> Computed<()> {
    if bytes > TEXT_BYTES {
        return Err(format!(
            "the result is longer than {} MiB",
            TEXT_BYTES >> 20
        ));
    }
    Ok(())
}

pub(super) fn joined(
    parts: impl IntoIterator<Item = impl AsRef<str>>,
    separator: &str,
) -> Computed {
    let mut text = Text::default();
    for (index, part) in parts.into_iter().enumerate() {
        text.push_str(if index > 0 { separator } else { "" });
        text.push_str(part.as_ref());
        check_size(text.len())?;
    }
    Ok(Value::Text(text))
}

/// Splits after `count` characters, or at the end.
pub(super) fn split(text: &str, count: usize) -> (&str, &str) {
    if let Some(halves) = text
        .split_at_checked(count)
        .filter(|(head, _)| head.is_ascii())
    {
        return halves;
    }
    text.split_at(
        text.char_indices()
            .nth(count)
            .map_or(text.len(), |(at, _)| at),
    )
}

pub(super) fn right(text: &str, count: usize) -> &str {
    split(text, text.chars().count().saturating_sub(count)).1
}

/// Positions before the first count towards the length, as in T-SQL.
pub(super) fn substring(text: &str, from: i64, length: usize) -> &str {
    let skipped = from.saturating_sub(1);
    let length = length.saturating_sub(skipped.min(0).unsigned_abs() as usize);
    split(split(text, skipped.max(0) as usize).1, length).0
}

pub(super) fn stuff(text: &str, from: i64, length: usize, new: &str) -> Computed {
    let (before, rest) = split(text, from.max(1) as usize - 1);
    if rest.is_empty() {
        return Ok("".into());
    }
    joined([before, new, split(rest, length).1], "")
}

pub(super) fn replace(text: &str, old: &str, new: &str) -> Computed {
    if old.is_empty() {
        Ok(text.into())
    } else {
        joined(text.split(old), new)
    }
}

pub(super) fn replicate(text: &str, count: usize) -> Computed {
    check_size(text.len().saturating_mul(count))?;
    Ok(Value::Text(text.repeat(count).into()))
}

pub(super) fn translate(text: &str, from: &str, to: &str) -> Computed {
    if from.chars().count() != to.chars().count() {
        return Err("TRANSLATE needs two lists of characters of equal length".into());
    }
    let swap = |c| {
        from.chars()
            .zip(to.chars())
            .find(|pair| pair.0 == c)
            .map_or(c, |pair| pair.1)
    };
    Ok(Value::Text(text.chars().map(swap).collect()))
}

pub(super) fn char_index(find: &str, text: &str, from: i64) -> Value {
    let (skipped, rest) = split(text, from.max(1) as usize - 1);
    position(
        text,
        rest.find(find)
            .filter(|_| !find.is_empty())
            .map(|at| skipped.len() + at),
    )
}

pub(super) fn position(text: &str, byte: Option<usize>) -> Value {
    Value::BigInt(byte.map_or(0, |byte| {
        text.char_indices().take_while(|(at, _)| *at < byte).count() as i64 + 1
    }))
}
