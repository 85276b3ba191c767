//! Splits a batch among the shards that its items concern, and puts their answers back in order.

use std::borrow::Cow;
use std::collections::BTreeMap;

use fanwise_broker::ShardId;
use fanwise_model::Error;

use super::Router;
use super::operations::Operation;
use crate::Result;

/// The items of one call, by shard.
pub(crate) struct Split<'a, T> {
    items: &'a [T],
    indexes: BTreeMap<ShardId, Vec<usize>>,
}

impl<'a, T: Clone> Split<'a, T> {
    pub fn new(items: &'a [T], shard_of: impl Fn(&T) -> ShardId) -> Self {
        let mut indexes: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (at, item) in items.iter().enumerate() {
            indexes.entry(shard_of(item)).or_default().push(at);
        }
        Self { items, indexes }
    }

    pub fn shard_count(&self) -> usize {
        self.indexes.len()
    }

    fn part(&self, indexes: &[usize]) -> Cow<'a, [T]> {
        match *indexes {
            [at] => Cow::Borrowed(&self.items[at..=at]),
            _ if self.shard_count() == 1 => Cow::Borrowed(self.items),
            _ => indexes.iter().map(|at| self.items[*at].clone()).collect(),
        }
    }

    /// Has each shard do its part, and gives the shards' answers.
    pub async fn call<O: Operation>(
        &self,
        router: &Router,
        operation: impl Fn(Cow<'a, [T]>) -> O,
    ) -> Vec<Result<O::Output>> {
        let parts = self.indexes.iter();
        let parts: Vec<_> = parts
            .map(|(shard, it)| (*shard, operation(self.part(it))))
            .collect();
        let parts: Vec<_> = parts.iter().map(|(shard, it)| (*shard, it)).collect();
        router.call_parts(&parts).await
    }

    /// Turns the shards' answers into an outcome for each item, in order.
    pub fn merge<U>(&self, answers: Vec<Result<Vec<U>>>) -> Result<Vec<U>> {
        let is_refusal = |it: &Result<_>| !matches!(it, Ok(_) | Err(Error::Unavailable));
        let is_all_refused = answers.iter().all(is_refusal);
        let mut outcomes = Vec::with_capacity(self.items.len());
        for (indexes, answer) in self.indexes.values().zip(answers) {
            match answer {
                Ok(part) => outcomes.extend(indexes.iter().zip(part)),
                Err(error) if is_all_refused || error == Error::Stopped => return Err(error),
                // Any other error would claim that nothing has changed.
                Err(_) => return Err(Error::Unavailable),
            }
        }
        outcomes.sort_unstable_by_key(|(at, _)| **at);
        Ok(outcomes.into_iter().map(|(_, outcome)| outcome).collect())
    }
}
