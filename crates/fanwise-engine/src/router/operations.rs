//! Every operation that the router can take to a shard.
//!
//! An entry gives an operation's number on the network, its arguments and result, whether it may be repeated when its
//! answer was lost, and what the shard does. Nodes of two releases may meet in a rolling upgrade, so a new entry takes the
//! next number, and no entry changes its number or its types.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use fanwise_broker::ShardId;
use fanwise_model::{
    Accepted, GroupStatus, Id, Intervention, LogStatus, Message, MoveRequest, MoveTask, Settled,
    Settlement, Skipped, Time, Unsettled,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Node;
use crate::membership::{CallError, decode, encode};
use crate::shard::admission::Measurement;
use crate::shard::{Addressee, Shard, Transfers};
use crate::{Encoded, Frontier, Logged, Stats, Transaction};

/// Something that one shard does. It is serialised only if that shard is on another node.
pub(crate) trait Operation: Serialize + Sync {
    type Output: Serialize + DeserializeOwned + Send;
    const NUMBER: u32;

    fn is_repeatable(&self) -> bool;

    fn run(&self, shard: &Shard) -> impl Future<Output = Result<Self::Output, CallError>> + Send;
}

macro_rules! operations {
    ($shard:ident: $(
        $(#[$doc:meta])*
        $number:literal $name:ident $(<$life:lifetime>)? ($($argument:ident: $type:ty),*) -> $output:ty,
        repeat: $is_repeatable:expr, $run:expr;
    )*) => {
        $(
            $(#[$doc])*
            #[derive(Serialize, Deserialize)]
            pub(crate) struct $name $(<$life>)? ($(pub $type),*);

            #[allow(unused_variables, reason = "each method uses some of the arguments")]
            impl $(<$life>)? Operation for $name $(<$life>)? {
                type Output = $output;
                const NUMBER: u32 = $number;

                fn is_repeatable(&self) -> bool {
                    let Self($($argument),*) = self;
                    $is_repeatable
                }

                async fn run(&self, $shard: &Shard) -> Result<$output, CallError> {
                    let Self($($argument),*) = self;
                    Ok($run)
                }
            }
        )*

        impl Node {
            /// Runs operations of one kind that came from a peer.
            pub(super) async fn run_encoded(&self, number: u32, parts: &[u8]) -> Result<Vec<u8>, CallError> {
                match number {
                    $($number => {
                        let parts = decode::<Vec<(ShardId, $name)>>(parts)?;
                        let parts: Vec<_> = parts.iter().map(|(shard, it)| (*shard, it)).collect();
                        Ok(encode(&self.run_here(&parts).await))
                    })*
                    _ => Err(CallError::not_understood()),
                }
            }
        }
    };
}

operations! { shard:
    /// Publishes to a topic, or sends to a queue.
    0 Accept<'a>(to: Addressee, messages: Cow<'a, [Message]>, is_deduplicated: bool) -> Vec<Accepted>,
        repeat: *is_deduplicated, shard.accept(*to, messages).await?;
    /// Fails as [`Accept`] would, and does nothing.
    1 CheckRoom<'a>(to: Addressee, messages: Cow<'a, [Message]>, is_deduplicated: bool) -> (),
        repeat: true, shard.check_room(*to, messages)?;
    2 Transact(transaction: Transaction) -> (),
        repeat: false, shard.transact(transaction).await?;
    3 Settle<'a>(queue: Id, settlements: Cow<'a, [Settlement]>) -> Vec<Result<Settled, Unsettled>>,
        repeat: false, shard.call(|broker, now| broker.settle(now, *queue, settlements)).await?;
    4 KnowsAttempt<'a>(queue: Id, attempt_id: &'a str) -> bool,
        repeat: true, shard.call(|broker, now| broker.knows_attempt(now, *queue, attempt_id)).await?;
    5 PurgeGroups<'a>(queue: Id, groups: Cow<'a, [String]>) -> (),
        repeat: false, shard.purge_groups(*queue, groups).await?;
    /// `whole` is what the source holds on all shards.
    6 StartMove(request: MoveRequest, id: Id, whole: u64) -> MoveTask,
        repeat: true, shard.call(|broker, now| broker.start_move(now, *id, request.clone(), *whole)).await?;
    /// Gives `None` where the task is not running.
    7 CancelMove(task: Id) -> Option<MoveTask>,
        repeat: false, shard.call(|broker, _| Ok(broker.cancel_move(*task).ok())).await?;
    8 Moves(source: Id) -> Vec<MoveTask>,
        repeat: true, shard.call(|broker, _| broker.moves(*source)).await?;
    9 QueueStats(queue: Id) -> fanwise_model::QueueStats,
        repeat: true, shard.call(|broker, now| broker.queue_stats(now, *queue)).await?;
    10 AllStats() -> Stats,
        repeat: true, shard.all_stats();
    11 Group<'a>(queue: Id, name: &'a str) -> Option<GroupStatus>,
        repeat: true, shard.call(|broker, now| broker.group(now, *queue, name)).await?;
    12 GroupNames(queue: Id, after: Option<String>, limit: usize) -> Vec<Arc<str>>,
        repeat: true, shard.call(|broker, now| broker.group_names(now, *queue, after.as_deref().unwrap_or_default(), *limit)).await?;
    13 BlockedGroups(queue: Id, limit: usize) -> Vec<GroupStatus>,
        repeat: true, shard.call(|broker, now| broker.blocked_groups(now, *queue, *limit)).await?;
    14 Peek(queue: Id, from: u64, limit: usize) -> Vec<Encoded>,
        repeat: true, shard.peek(*queue, *from, *limit).await?;
    15 NextPositions(queue: Id) -> Vec<u64>,
        repeat: true, vec![shard.call(|broker, _| broker.next_position(*queue)).await?];
    16 Mark<'a>(name: &'a str) -> Option<u64>,
        repeat: true, shard.call(|broker, _| Ok(broker.mark(name))).await?;
    17 Blob<'a>(name: &'a str) -> Option<Bytes>,
        repeat: true, shard.blob(name).await?;
    18 ReadFrontier<'a>(topics: Cow<'a, [Id]>) -> Frontier,
        repeat: true, shard.frontier(topics).await?;
    19 ReadLogStatus(topic: Id) -> LogStatus,
        repeat: true, shard.log_status(*topic).await?;
    /// Gives false if the shard is being handed over.
    20 LogGrown<'a>(ends: Cow<'a, [(Id, u64)]>) -> bool,
        repeat: true, shard.log_grown(ends).await?;
    21 ReadLog(topic: Id, offsets: Range<u64>, bytes_max: usize) -> Vec<Logged>,
        repeat: true, shard.read_log(*topic, offsets.clone(), *bytes_max).await?;
    22 SeekLog(topic: Id, era: u64, time: Time) -> u64,
        repeat: true, shard.seek_log(*topic, *era, *time, u64::MAX).await?;
    23 TakeTransfers(transfers: Transfers) -> (),
        repeat: true, shard.take_transfers(transfers).await?;
    24 CallService<'a>(name: &'a str, request: Bytes, is_repeatable: bool) -> Bytes,
        repeat: *is_repeatable, shard.service(name).ok_or(CallError::NotHere)?(request.clone()).await?;
    /// Waits until what is in the outbox has been taken.
    25 Flush() -> (),
        repeat: true, shard.flush().await?;
    26 Measure(ids: Vec<Id>) -> Measurement,
        repeat: true, shard.measure(ids)?;
    40 Intervene<'a>(queue: Id, positions: Cow<'a, [u64]>, intervention: Intervention) -> Vec<Result<(), Skipped>>,
        repeat: false, shard.call(|broker, now| broker.intervene(now, *queue, positions, intervention)).await?;
    41 Opened() -> Time,
        repeat: true, shard.opened();
    /// Whether the queue could move to another shard.
    42 IsVacant(queue: Id) -> bool,
        repeat: true, shard.call(|broker, _| Ok(broker.is_vacant(*queue))).await?;
}
