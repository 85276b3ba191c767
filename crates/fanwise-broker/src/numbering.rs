//! Keeps a store that has been set back, by a restore or a snapshot, from giving out a number twice.
//!
//! A start cannot know whether its store is the latest. So each skips more numbers than any server can have used since
//! the store's last commit, and so passes every history that has grown from that commit.

use fanwise_model::Millis;

use crate::layout::PLACE_BITS;
use crate::placement::LOCAL_BITS;
use crate::{FIRST_LOCAL_ID, ShardId};

/// The last quarter of a shard's numbers is never skipped, so no length of time uses them up.
const SKIPPABLE: u64 = 3 << (LOCAL_BITS - 2);

/// In this time, what is left to skip shrinks by a factor of e. A new store thus skips 26,000 blocks, 6.7 million
/// positions and 25 ids for each second. With this curve, several skips add up to exactly one over the same time.
const DECAY: f64 = 2.0 * 365.0 * 86_400_000.0;

/// The position or message number to go on from, if `next` was the next one `age` ago.
pub(crate) fn number_after(next: u64, age: Millis) -> u64 {
    skip(next, ShardId::of(next).first_number() + SKIPPABLE, age)
}

pub(crate) fn block_after(next: u64, age: Millis) -> u64 {
    next.max(number_after(next << PLACE_BITS, age) >> PLACE_BITS)
}

/// The resource id to go on from. ARNs and confirmation tokens are made from ids, so none may come twice.
///
/// A cluster's shard gives out only ids from [`FIRST_LOCAL_ID`] on, which users never see and which are not skipped.
pub fn id_after(last: u32, age: Millis) -> u32 {
    skip(last.into(), (FIRST_LOCAL_ID / 4 * 3).into(), age) as u32
}

fn skip(next: u64, end: u64, age: Millis) -> u64 {
    let part = -(-(age as f64) / DECAY).exp_m1();
    next + (end.saturating_sub(next) as f64 * part) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Millis = 86_400_000;

    #[test]
    fn numbers_outrun_any_server_and_stay_in_their_shard() {
        assert_eq!(block_after(7, 0), 7);
        assert_eq!(block_after(7, 1000), 7 + 26_148);
        assert_eq!(id_after(7, 1000), 7 + 25);
        assert_eq!(id_after(FIRST_LOCAL_ID, DAY), FIRST_LOCAL_ID);
        let a_second_later = block_after(7, 30 * DAY + 1000) - block_after(7, 30 * DAY);
        assert!(a_second_later > 25_000);
        for shard in ShardId::all() {
            let last = number_after(shard.first_number() + 1, Millis::MAX);
            assert_eq!(last, shard.first_number() + SKIPPABLE);
            assert_eq!(number_after(last + 5, DAY), last + 5);
        }
    }

    #[test]
    fn restarts_since_a_backup_do_not_overtake_its_restore() {
        let restarted = (0..100).fold(1, |next, _| number_after(next, DAY));
        assert!(restarted < number_after(1, 100 * DAY + 1));
    }
}
