//! Takes operations to the owners of their shards, in one call for each node, and tries again until they answer.

use fanwise_broker::ShardId;
use fanwise_model::Error;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use super::Node;
use super::operations::Operation;
use crate::Result;
use crate::membership::{CALL_TIMEOUT, Call, CallError, Owner, RETRY};

type Answer<O> = Result<<O as Operation>::Output, CallError>;

impl Node {
    pub(super) async fn call<O: Operation>(
        &self,
        shard: ShardId,
        operation: &O,
    ) -> Result<O::Output> {
        self.call_until(shard, operation, Instant::now() + CALL_TIMEOUT, None)
            .await
    }

    /// Gives each part's outcome, in order. The parts for one node travel together, and so can share its next commit.
    pub(super) async fn call_parts<O: Operation>(
        &self,
        parts: &[(ShardId, &O)],
    ) -> Vec<Result<O::Output>> {
        if let [(shard, operation)] = *parts {
            return vec![self.call(shard, operation).await];
        }
        let give_up = Instant::now() + CALL_TIMEOUT;
        let call_owner = |(owner, indexes): (Owner, Vec<usize>)| async move {
            let own: Vec<_> = indexes.iter().map(|at| parts[*at]).collect();
            let answers = self.try_at(&owner, &own).await;
            let finish = |(at, answer): (usize, Answer<O>)| async move {
                let (shard, operation) = parts[at];
                let outcome = self.call_until(shard, operation, give_up, Some(answer));
                (at, outcome.await)
            };
            join_all(indexes.into_iter().zip(answers).map(finish)).await
        };
        let owners = self.by_owner(0..parts.len(), |at| parts[*at].0);
        let outcomes = join_all(owners.into_iter().map(call_owner)).await;
        let mut outcomes: Vec<_> = outcomes.into_iter().flatten().collect();
        outcomes.sort_unstable_by_key(|(at, _)| *at);
        outcomes.into_iter().map(|(_, it)| it).collect()
    }

    /// In the order of each owner's first item.
    pub(super) fn by_owner<T>(
        &self,
        items: impl IntoIterator<Item = T>,
        shard_of: impl Fn(&T) -> ShardId,
    ) -> Vec<(Owner, Vec<T>)> {
        let mut owners: Vec<(Owner, Vec<T>)> = Vec::new();
        for item in items {
            let owner = self.membership.owner(shard_of(&item));
            match owners.iter_mut().find(|(other, _)| *other == owner) {
                Some((_, items)) => items.push(item),
                None => owners.push((owner, vec![item])),
            }
        }
        owners
    }

    /// Tries until the shard has an owner that answers. `tried` is the answer to a first try, if there was one.
    async fn call_until<O: Operation>(
        &self,
        shard: ShardId,
        operation: &O,
        give_up: Instant,
        mut tried: Option<Answer<O>>,
    ) -> Result<O::Output> {
        let (is_repeatable, mut may_have_happened) = (operation.is_repeatable(), false);
        loop {
            if tried.is_none() {
                let owner = self.membership.owner(shard);
                tried = self.try_at(&owner, &[(shard, operation)]).await.pop();
            }
            match tried.take().unwrap_or(Err(CallError::Lost)) {
                Ok(answer) => return Ok(answer),
                // A refusal of the second try does not mean that nothing has changed.
                Err(CallError::Refused(Error::Overloaded(_))) if may_have_happened => break,
                Err(CallError::Refused(error)) => return Err(error),
                Err(CallError::Lost) if !is_repeatable => break,
                Err(_) if Instant::now() >= give_up => break,
                Err(error) => may_have_happened |= matches!(error, CallError::Lost),
            }
            sleep(RETRY).await;
        }
        self.check_running().and(Err(Error::Unavailable))
    }

    /// Gives an answer for each part.
    async fn try_at<O: Operation>(&self, owner: &Owner, parts: &[(ShardId, &O)]) -> Vec<Answer<O>> {
        // After the owner is known, so that a former owner's work never reaches its successor.
        let answers = match (self.check_running(), owner) {
            (Err(error), _) => Err(CallError::Refused(error)),
            (_, Owner::Here) => Ok(self.run_here(parts).await),
            (_, Owner::Peer(peer)) => {
                let call = (Call::Run(O::NUMBER), parts);
                self.membership.call_peer(peer, &call).await
            }
            (_, Owner::Nobody) => Err(CallError::NotHere),
        };
        answers.unwrap_or_else(|error| parts.iter().map(|_| Err(error.clone())).collect())
    }

    pub(super) async fn run_here<O: Operation>(&self, parts: &[(ShardId, &O)]) -> Vec<Answer<O>> {
        let runs = (0..parts.len()).map(|at| async move {
            let (shard, operation) = parts[at];
            let guard = self.membership.enter(shard).ok_or(CallError::NotHere)?;
            self.check_running()?;
            operation.run(&guard.shard).await
        });
        join_all(runs).await
    }
}
