//! The state machine behind topics and queues.
//!
//! Each operation takes the time as an argument, changes memory at once and adds its writes to the
//! *open commit*. The caller *seals* that commit, which closes it, then stores it, and only then tells anyone what happened.
//! Memory holds an index; bodies are opaque bytes that go to the store and are never read here.
//!
//! The time given to an operation is steady time, which never steps, and those in its result are times of day: see [`Timeline`].

mod attempts;
mod backlog;
mod blocks;
mod consume;
mod dedup;
mod inspect;
mod intervene;
mod invariants;
mod journal;
pub mod layout;
mod logs;
mod memory;
mod merge;
mod moves;
mod numbering;
mod ops;
mod outbox;
mod output;
mod placement;
mod publish;
pub mod records;
mod recovery;
mod repair;
mod resources;
mod shard;
mod timeline;
mod varint;

pub use dedup::DedupKeys;
pub use logs::Segment;
pub use merge::{Merge, MergedBodies};
pub use numbering::id_after;
pub use outbox::{FIRST_LOCAL_ID, TransferAction, TransferBatch};
pub use output::{Commit, Write};
pub use placement::{MOVES_MAX, ShardId, queue_sequence};
pub use publish::{Prepared, Target};
pub use recovery::{DEDUP_KEYS, Damage, Recovery};
pub use repair::Repair;
pub use resources::{is_log_wanted, validate};
pub use shard::{Broker, Secret};
pub use timeline::Timeline;

/// The most entries that one step of background work touches, so that requests never wait long.
const SLICE: usize = 2048;
