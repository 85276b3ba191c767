//! The ranges and sizes that the API accepts.

use std::ops::RangeInclusive;

use crate::{Error, Result};

pub const MESSAGE_BYTES_MAX: usize = 256 * 1024;
pub const PUT_BYTES_MAX: usize = 512 * 1024;
pub const GET_BYTES_MAX: usize = 2 * 1024 * 1024;
pub const TAG_BYTES_MAX: usize = 64 * 1024;
/// What `channelConsumptionLimit` is a percentage of.
pub const QUEUE_BYTES: u64 = 2 << 30;
const NAME_CHARS_MAX: usize = 255;

pub const RETENTION: Limit = Limit("retentionInSeconds", 10..=604_800);
pub const QUEUE_VISIBILITY: Limit = Limit("visibilityInSeconds", 1..=43_200);
pub const CALL_VISIBILITY: Limit = Limit("visibilityInSeconds", 0..=43_200);
pub const TIMEOUT: Limit = Limit("timeoutInSeconds", 0..=30);
pub const DELIVERY_COUNT: Limit = Limit("deadLetterQueueDeliveryCount", 0..=20);
pub const CHANNEL_SHARE: Limit = Limit("channelConsumptionLimit", 1..=100);
pub const GET_COUNT: Limit = Limit("limit", 1..=20);
pub const PAGE_SIZE: Limit = Limit("limit", 1..=1000);
const BATCH_SIZE: RangeInclusive<usize> = 1..=20;

/// A whole-number parameter and the values that it may have.
pub struct Limit(&'static str, RangeInclusive<u32>);

impl Limit {
    pub fn check(&self, value: i64) -> Result<u32> {
        let Self(name, range) = self;
        let allowed = u32::try_from(value).ok().filter(|it| range.contains(it));
        allowed.ok_or_else(|| {
            let (min, max) = (range.start(), range.end());
            Error::invalid(format!("{name} must be from {min} to {max}, not {value}"))
        })
    }

    pub fn check_given(&self, value: Option<i64>) -> Result<Option<u32>> {
        value.map(|value| self.check(value)).transpose()
    }

    pub fn check_or(&self, value: Option<i64>, absent: u32) -> Result<u32> {
        Ok(self.check_given(value)?.unwrap_or(absent))
    }
}

pub fn check_batch<T>(field: &str, entries: &[T]) -> Result<()> {
    if BATCH_SIZE.contains(&entries.len()) {
        return Ok(());
    }
    let (min, max, count) = (BATCH_SIZE.start(), BATCH_SIZE.end(), entries.len());
    Err(Error::invalid(format!(
        "{field} must hold {min} to {max} entries, not {count}"
    )))
}

/// Checks a display name, or an id that the caller chose.
pub fn check_name<'a>(field: &str, name: &'a str) -> Result<&'a str> {
    match name.chars().count() {
        1..=NAME_CHARS_MAX => Ok(name),
        count => Err(Error::invalid(format!(
            "{field} must have 1 to {NAME_CHARS_MAX} characters, not {count}"
        ))),
    }
}

pub fn required<T>(field: &str, value: Option<T>) -> Result<T> {
    value.ok_or_else(|| Error::missing(field))
}

pub fn require_name<'a>(field: &str, name: Option<&'a str>) -> Result<&'a str> {
    check_name(field, required(field, name)?)
}
