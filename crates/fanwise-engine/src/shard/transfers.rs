//! Messages that pass from one shard of a cluster to another: reading them from the sender's outbox, and taking them in.

use std::sync::Arc;

use bytes::Bytes;
use fanwise_broker::{Prepared, ShardId, Target, TransferAction, TransferBatch};
use fanwise_model::{Error, Id, Ordering};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::Shard;
use super::delivery::{decode, encode};
use super::directory::Directory;
use super::fanout::Fanout;
use crate::Result;
use crate::membership::CALL_TIMEOUT;

/// What one call carries from one shard to another.
#[derive(Serialize, Deserialize)]
pub(crate) struct Transfers {
    from: ShardId,
    /// Each batch with its number and the stored form of its messages.
    batches: Vec<(u64, TransferBatch, Vec<Bytes>)>,
}

/// One transferred message, made ready before the broker's lock is taken.
enum Unpacked<'a> {
    Copies(Prepared, &'a [(Target, u32)]),
    Published(Arc<Fanout>, Vec<Prepared>),
    Logged(Id),
    AsItIs,
}

impl Unpacked<'_> {
    fn is_only_logged(&self) -> bool {
        match self {
            Self::Logged(_) => true,
            Self::Published(_, it) => it.iter().all(|it| it.index_size() == 0),
            Self::Copies(..) | Self::AsItIs => false,
        }
    }
}

/// Sending.
impl Shard {
    /// Waits until the outbox has been taken, after a commit, which only the shard's latest owner can make.
    pub async fn flush(&self) -> Result<()> {
        self.frontier(&[]).await?;
        self.transfers_taken(|_| true).await
    }

    /// Waits until the awaited shards have taken all that the outbox holds for them now.
    pub async fn transfers_taken(&self, is_awaited: impl Fn(ShardId) -> bool) -> Result<()> {
        let mut last = self.last_transfers();
        last.retain(|(to, _)| is_awaited(*to));
        let mut transferred = self.0.transferred.subscribe();
        let taken =
            transferred.wait_for(|it| last.iter().all(|(to, last)| it[to.index()] >= *last));
        tokio::select! {
            biased;
            Ok(Ok(_)) = timeout(CALL_TIMEOUT, taken) => Ok(()),
            _ = timeout(CALL_TIMEOUT, self.0.lifecycle.stopped()) => Err(Error::Unavailable),
        }
    }

    /// Each shard that the outbox has a batch for, with the number of the last such.
    pub fn last_transfers(&self) -> Vec<(ShardId, u64)> {
        self.0.core.lock().broker.last_batches()
    }

    /// The oldest batches for a shard, and the number of the last of them.
    pub async fn next_transfers(&self, to: ShardId) -> Result<(Transfers, u64)> {
        let (from, mut batches, mut last) = (self.id(), Vec::new(), 0);
        for (number, batch) in self.call(|broker, _| Ok(broker.next_batches(to))).await? {
            let numbers: Vec<u64> = batch.transfers.iter().map(|it| it.number).collect();
            batches.push((number, batch, self.payloads(&numbers).await?));
            last = number;
        }
        Ok((Transfers { from, batches }, last))
    }

    /// Waits for no commit, since after a crash the receiver would only be offered these batches again.
    pub fn forget_transfers(&self, to: ShardId, last: u64) -> Result<()> {
        let (mut core, _) = self.lock()?;
        core.broker.forget_batches(to, last);
        self.unlock_and_wake(core);
        self.0.transferred.send_modify(|it| it[to.index()] = last);
        Ok(())
    }

    /// Stored messages that leave their block, and so must carry the number and time that they had.
    async fn payloads(&self, numbers: &[u64]) -> Result<Vec<Bytes>> {
        let payloads = self.read_records(numbers, |record| {
            let (mut origin, message) = decode(record.payload)?;
            if let Some(origin) = &mut origin {
                origin
                    .original
                    .get_or_insert((record.number, record.arrived));
            }
            Some(encode(origin, &message).into())
        });
        payloads.await
    }
}

/// Receiving.
impl Shard {
    /// Takes each batch that it has not taken before.
    pub async fn take_transfers(&self, transfers: &Transfers) -> Result<()> {
        let taken = {
            let directory = self.0.directory.read();
            let mut unpacked = Vec::new();
            for (_, batch, payloads) in &transfers.batches {
                unpacked.push(self.unpack(&directory, batch, payloads)?);
            }
            self.apply(|broker, now| {
                let is_only_logged = unpacked.iter().flatten().all(Unpacked::is_only_logged);
                let all = transfers.batches.iter().flat_map(|it| &it.1.transfers);
                let moved_to = all.filter_map(|it| it.action.moves_to());
                self.admit_transfers(broker, !is_only_logged, moved_to)?;
                for ((number, batch, payloads), unpacked) in transfers.batches.iter().zip(unpacked)
                {
                    if !broker.take_batch(transfers.from, *number) {
                        continue;
                    }
                    for ((transfer, payload), unpacked) in
                        batch.transfers.iter().zip(payloads).zip(unpacked)
                    {
                        match (unpacked, &transfer.action) {
                            (Unpacked::Copies(message, targets), _) => {
                                broker.take_copies(now, message, targets)
                            }
                            (Unpacked::Published(fanout, it), _) => {
                                drop(broker.publish(now, &fanout.topic, &it))
                            }
                            (_, TransferAction::Adopt(it)) => {
                                broker.take_adoption(now, (**it).clone(), payload)
                            }
                            (Unpacked::Logged(topic), _) => {
                                broker.take_logged(now, topic, transfer.number, payload)
                            }
                            // Its topic has been deleted, or its replay called off.
                            _ => {}
                        }
                    }
                }
                Ok(())
            })
        };
        taken.synced().await
    }

    fn unpack<'a>(
        &self,
        directory: &Directory,
        batch: &'a TransferBatch,
        payloads: &[Bytes],
    ) -> Result<Vec<Unpacked<'a>>> {
        let exists = |topic: Id| directory.catalog.topics.by_id(topic).is_some();
        let is_live = |(target, _): &(Target, u32)| {
            let subscriptions = &directory.catalog.subscriptions;
            let subscription = target.subscription.and_then(|id| subscriptions.by_id(id));
            subscription.is_some_and(|it| it.is_live())
        };
        let mut unpacked = Vec::with_capacity(payloads.len());
        for (transfer, payload) in batch.transfers.iter().zip(payloads) {
            let decoded = || decode(payload).ok_or(Error::Unavailable);
            unpacked.push(match &transfer.action {
                TransferAction::Enqueue {
                    targets,
                    deduplicates,
                } => {
                    let (origin, message) = decoded()?;
                    // The replay was called off, and live messages may be in the queue already.
                    if origin.is_some_and(|it| it.is_replay) && targets.iter().all(is_live) {
                        unpacked.push(Unpacked::AsItIs);
                        continue;
                    }
                    let mut copy =
                        self.prepare(Ordering::Unordered, origin, &message, Vec::new())?;
                    copy.dedup = self.dedup_keys(&message).filter(|_| *deduplicates);
                    Unpacked::Copies(copy, targets)
                }
                TransferAction::Publish(topic) if exists(*topic) => {
                    let (fanout, messages) =
                        self.prepare_publish(directory, *topic, &[decoded()?.1])?;
                    Unpacked::Published(fanout, messages)
                }
                TransferAction::Log(topic) => Unpacked::Logged(*topic),
                _ => Unpacked::AsItIs,
            });
        }
        Ok(unpacked)
    }
}
