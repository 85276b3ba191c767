//! The memory for recent writes, which all of a node's shards share. A busy shard may use what idle ones leave.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use fanwise_engine::cluster::ShardId;

const LIMIT_MIN: usize = 4 << 20;

#[derive(Default)]
pub struct Memory {
    limit: AtomicUsize,
    used: AtomicUsize,
}

impl Memory {
    pub fn set_limit(&self, bytes: usize) {
        self.limit.store(bytes, Relaxed);
    }
}

/// One shard's part, until it is dropped.
pub struct Share {
    memory: Arc<Memory>,
    used: AtomicUsize,
}

impl Share {
    pub fn new(memory: Arc<Memory>) -> Self {
        let used = AtomicUsize::new(0);
        Self { memory, used }
    }

    pub fn set(&self, bytes: usize) {
        self.memory.used.fetch_add(bytes, Relaxed);
        (self.memory.used).fetch_sub(self.used.swap(bytes, Relaxed), Relaxed);
    }

    /// A shard gives memory back only as it commits. So it takes half of what the others leave, and one that comes late
    /// still has a little.
    pub fn limit(&self) -> usize {
        let limit = self.memory.limit.load(Relaxed).max(LIMIT_MIN);
        let least = limit / 4 / ShardId::COUNT;
        let of_others = (self.memory.used.load(Relaxed)).saturating_sub(self.used.load(Relaxed));
        least.max((limit - limit / 4).saturating_sub(of_others) / 2)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_shard_may_use_much_and_all_together_stay_within_the_limit() {
        let memory = Arc::new(Memory::default());
        memory.set_limit(64 << 20);
        let mut shares = Vec::from_iter(ShardId::all().map(|_| Share::new(memory.clone())));
        assert_eq!(shares[0].limit(), 24 << 20);
        shares.iter().for_each(|it| it.set(it.limit()));
        assert!(memory.used.load(Relaxed) <= 64 << 20);
        assert_eq!(shares[15].limit(), 1 << 20);
        shares.drain(..15);
        assert_eq!(shares[0].limit(), 24 << 20);
    }
}
