//! What holds between any two operations of a broker. The checks read every entry, so only tests run them.

use std::collections::BTreeSet;

use fanwise_model::Time;

use crate::Broker;
use crate::layout::locate;

impl Broker {
    /// Panics if an index or a total disagrees with the entries.
    pub fn assert_invariants(&self) {
        let (mut memory, mut timers) = (0, BTreeSet::new());
        for (id, state) in &self.queues {
            let backlog = &state.backlog;
            backlog.assert_invariants();
            assert_eq!(
                self.queue_ids.get(&state.queue.meta.key),
                Some(id),
                "a queue is found by its key"
            );
            assert!(
                backlog.next_position <= self.next_position,
                "no position is given out twice"
            );
            memory += backlog.memory();
            timers.extend((backlog.due != Time::MAX).then_some((backlog.due, *id)));
        }
        assert_eq!(
            self.queue_ids.len(),
            self.queues.len(),
            "a deleted queue's key is free"
        );
        assert_eq!(
            self.backlog_bytes, memory,
            "the memory limit sees every backlog"
        );
        assert_eq!(
            self.timers, timers,
            "each queue has a timer for its next deadline"
        );

        let transferred = self.outbox.numbers().count() as u64;
        assert_eq!(
            self.outbox.transfers, transferred,
            "the outbox counts its messages"
        );
        let backlogs = self
            .queues
            .values()
            .map(|it| &it.backlog)
            .chain(self.discarded.values());
        let numbers = backlogs.flat_map(|it| it.numbers());
        let mut needed = Vec::from_iter(numbers.chain(self.outbox.numbers()));
        let mut counted = Vec::from_iter(self.out.blocks.uses.iter());
        needed.sort_unstable();
        counted.sort_unstable();
        assert_eq!(
            counted, needed,
            "a message is kept exactly while an entry or a transfer needs it"
        );
        assert!(
            needed
                .iter()
                .all(|it| locate(*it).0 <= self.out.blocks.open),
            "no block's number is given out twice"
        );
        assert!(
            self.all_logs().all(|(_, it)| it.first <= it.end),
            "a log is never trimmed past its end"
        );
    }
}
