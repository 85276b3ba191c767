//! Decides when the next commit is sealed. Nothing here reads a clock.
//!
//! A commit costs much the same whatever it holds, as much CPU as several requests. So a busy server lets commits fill.
//! For a lone client that would only add latency.

use std::time::Duration;

/// The server is busy once this many more rounds have shown other clients at work than not.
const BUSY: u32 = 4;
/// Beyond this many requests, a fuller commit saves a shared database little.
const FULL: usize = 32;
/// Fewer clients than this often wait for each other, as those of one hot group do. A wait for them all then runs its full time.
const FEW: usize = 8;

/// A store is slow if a commit takes longer than this, besides [`TIME_PER_KIB`] for its size.
const SLOW: Duration = Duration::from_millis(1);
const TIME_PER_KIB: Duration = Duration::from_micros(4);
/// About what it takes to answer one request and read the next.
const TIME_PER_REQUEST: Duration = Duration::from_micros(40);
const WAIT_MAX: Duration = Duration::from_millis(5);

/// What happened in one round of commits.
#[derive(Clone, Copy)]
pub(super) struct Round {
    pub answered: usize,
    /// The requests that came meanwhile.
    pub arrived: usize,
    /// Zero if it only ran timers.
    pub bytes: usize,
    pub took: Duration,
    /// About how many other nodes commit to the same database.
    pub other_writers: u32,
}

/// When to seal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Next {
    /// As soon as there is work.
    AtOnce,
    /// Once the requests that have already arrived are read.
    AfterReading,
    /// Now, before the last round's answers are sent, so that the store works meanwhile.
    BeforeAnswers,
    /// Once this many requests wait, or after this time.
    Gathered { requests: usize, time: Duration },
}

#[derive(Default)]
pub(super) struct Pace {
    load: u32,
    /// How many requests the last round waited for, if it did.
    awaited: Option<usize>,
    /// The least that commits have lately taken, besides the time for their size. So waiting for a core does not raise it.
    latency: Duration,
}

impl Pace {
    pub fn after(&mut self, round: Round) -> Next {
        // After a wait that brought most clients in, none is left to arrive.
        let has_gathered = (self.awaited.take()).map(|it| 4 * round.answered >= 3 * it);
        self.load = match (round.arrived, has_gathered) {
            (0, Some(false)) => BUSY - 1,
            (0, None) => self.load.saturating_sub(1),
            _ => (self.load + 1).min(2 * BUSY),
        };
        if round.bytes == 0 {
            return Next::AtOnce;
        }
        let took = (round.took).saturating_sub(TIME_PER_KIB * (round.bytes >> 10) as u32);
        // It creeps up, so as to follow a store that has become slower.
        self.latency = took.min(self.latency + self.latency / 32 + SLOW / 256);
        // Each may be a client that calls again.
        let clients = round.answered + round.arrived;
        if self.load < BUSY || clients < 2 {
            Next::AtOnce
        } else if round.other_writers > 0 && clients >= FEW && round.arrived < FULL {
            // Each node has a part of the requests, so together they would make many small commits.
            self.gather(clients.min(FULL), took * round.other_writers)
        } else if self.latency > SLOW.max(TIME_PER_REQUEST * clients as u32) {
            // Two sets of clients would otherwise take turns for ever, and each wait for two commits.
            self.gather(clients, self.latency / 2)
        } else if 3 * round.arrived >= clients {
            Next::BeforeAnswers
        } else {
            Next::AfterReading
        }
    }

    fn gather(&mut self, requests: usize, time: Duration) -> Next {
        self.awaited = Some(requests);
        let time = time.min(WAIT_MAX);
        Next::Gathered { requests, time }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn round(answered: usize, arrived: usize, micros: u64) -> Round {
        Round {
            answered,
            arrived,
            bytes: 1000,
            took: Duration::from_micros(micros),
            other_writers: 0,
        }
    }

    fn used_to(round: Round) -> Pace {
        let mut pace = Pace::default();
        for _ in 0..200 {
            pace.after(round);
        }
        pace
    }

    fn gathered(requests: usize, micros: u64) -> Next {
        let time = Duration::from_micros(micros);
        Next::Gathered { requests, time }
    }

    #[test]
    fn a_lone_client_waits_at_most_once_after_the_others_have_gone() {
        let mut pace = used_to(round(16, 16, 4000));
        // Its batch reaches its shards in two rounds.
        for _ in 0..100 {
            assert_eq!(pace.after(round(9, 0, 4000)), Next::AtOnce);
            assert_eq!(pace.after(round(1, 0, 4000)), Next::AtOnce);
            assert_eq!(pace.after(round(1, 9, 4000)), Next::AtOnce);
        }
    }

    #[test]
    fn clients_that_a_slow_store_has_brought_together_stay_together() {
        let mut pace = used_to(round(16, 16, 4000));
        for _ in 0..100 {
            assert_eq!(pace.after(round(32, 0, 4000)), gathered(32, 2000));
        }
    }

    #[test]
    fn a_store_that_is_quick_for_the_size_or_the_number_of_requests_is_kept_busy() {
        let large = Round {
            bytes: 4 << 20,
            ..round(16, 16, 16_000)
        };
        for usual in [round(16, 16, 200), round(200, 200, 4000), large] {
            assert_eq!(used_to(usual).after(usual), Next::BeforeAnswers);
        }
        let mut pace = used_to(round(16, 16, 200));
        assert_eq!(pace.after(round(16, 16, 9000)), Next::BeforeAnswers);
        assert_eq!(pace.after(round(30, 2, 200)), Next::AfterReading);
    }

    #[test]
    fn nodes_that_share_a_database_wait_until_a_commit_is_full() {
        let shared = |answered, arrived| Round {
            other_writers: 3,
            ..round(answered, arrived, 500)
        };
        let mut pace = used_to(shared(4, 4));
        assert_eq!(pace.after(shared(8, 4)), gathered(12, 1500));
        assert_eq!(pace.after(shared(40, 40)), Next::BeforeAnswers);
    }

    #[test]
    fn the_few_clients_of_a_hot_group_are_not_held_up_by_a_shared_database() {
        let hot = Round {
            other_writers: 3,
            ..round(4, 3, 300)
        };
        assert_eq!(used_to(hot).after(hot), Next::BeforeAnswers);
    }
}
