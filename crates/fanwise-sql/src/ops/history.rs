//! The latest values of one partition, each with its timestamp.

use crate::value::Value;
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser::SerializeSeq};
use std::collections::VecDeque;

/// Oldest first. `LAG` mostly looks back by one, and one value takes no allocation.
#[derive(Default)]
pub(super) struct History {
    oldest: Option<(i64, Value)>,
    #[allow(
        clippy::box_collection,
        reason = "most partitions have none, and should be small"
    )]
    later: Option<Box<VecDeque<(i64, Value)>>>,
}

impl History {
    #[inline]
    pub fn len(&self) -> usize {
        usize::from(self.oldest.is_some()) + self.later.as_ref().map_or(0, |it| it.len())
    }

    #[inline]
    pub fn oldest(&self) -> Option<&(i64, Value)> {
        self.oldest.as_ref()
    }

    pub fn iter(&self) -> impl Iterator<Item = &(i64, Value)> {
        (self.oldest.iter()).chain(self.later.iter().flat_map(|it| it.iter()))
    }

    /// Drops the values from `horizon` or earlier, and all but the latest `count`.
    #[inline]
    pub fn trim(&mut self, horizon: i64, count: usize) {
        while self.len() > count || self.oldest().is_some_and(|(time, _)| *time <= horizon) {
            self.oldest = self.later.as_mut().and_then(|it| it.pop_front());
        }
    }

    #[inline]
    pub fn push(&mut self, time: i64, value: Value) {
        match self.oldest {
            None => self.oldest = Some((time, value)),
            Some(_) => self.later.get_or_insert_default().push_back((time, value)),
        }
    }
}

/// Saved as a list.
impl Serialize for History {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut list = serializer.serialize_seq(Some(self.len()))?;
        self.iter().try_for_each(|it| list.serialize_element(it))?;
        list.end()
    }
}

impl<'de> Deserialize<'de> for History {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut history = History::default();
        for (time, value) in Vec::deserialize(deserializer)? {
            history.push(time, value);
        }
        Ok(history)
    }
}
