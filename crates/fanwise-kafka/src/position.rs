//! How far a topic has been read, and where reading starts. Pure.

use fanwise_model::Time;
use serde::{Deserialize, Serialize};

use crate::Failure;
use crate::client::NO_EPOCH;

/// Where an input starts, the first time that it is read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Start {
    Earliest,
    Latest,
    Time(Time),
}

/// The ids of a Kafka cluster and of a topic in it, as far as the brokers give them. Offsets mean nothing in another.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub cluster: Option<String>,
    pub topic: Option<u128>,
}

/// What is stored with each commit of records.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    pub(crate) identity: Identity,
    /// The next offset of each partition. It is empty until the topic has been found.
    pub offsets: Vec<i64>,
    /// For each, the epoch of the leader that wrote what lies before it.
    pub(crate) epochs: Vec<i32>,
    /// No later record arrives before this.
    pub clock: Time,
    /// The arrival of the last record.
    pub last_arrival: Option<Time>,
    /// How many records have been packed, and into how many bytes.
    pub records: u64,
    pub bytes: u64,
    /// Whether the next connection may pass over records that Kafka no longer has.
    pub skips_lost: bool,
}

impl Position {
    /// Checks the offsets against each partition's first. New partitions start at theirs.
    pub(crate) fn resume(&mut self, found: Identity, firsts: &[i64]) -> Result<(), Failure> {
        fn differ<T: PartialEq>(a: Option<T>, b: Option<T>) -> bool {
            a.zip(b).is_some_and(|(a, b)| a != b)
        }
        let known = std::mem::take(&mut self.identity);
        let replacement = if differ(known.cluster.as_ref(), found.cluster.as_ref()) {
            Some("the brokers belong to another Kafka cluster than the one that was read so far")
        } else if differ(known.topic, found.topic) || self.offsets.len() > firsts.len() {
            Some("the topic was deleted and made again")
        } else {
            None
        };
        if let Some(cause) = replacement {
            self.lose(cause.into())?;
            self.offsets.clear();
            self.epochs.clear();
        }
        self.identity = Identity {
            cluster: found.cluster.or(known.cluster),
            topic: found
                .topic
                .or(known.topic.filter(|_| replacement.is_none())),
        };
        self.offsets.extend(&firsts[self.offsets.len()..]);
        self.epochs.resize(firsts.len(), NO_EPOCH);
        for (partition, &first) in firsts.iter().enumerate() {
            let (next, last) = (self.offsets[partition], first - 1);
            if next < first {
                self.lose(format!(
                    "Kafka deleted offsets {next} to {last} of partition {partition} before they were read"
                ))?;
                self.reach(partition, (first, NO_EPOCH));
            }
        }
        Ok(())
    }

    /// Takes in that the partition's leader lacks what was read from this offset on.
    pub(crate) fn truncate(&mut self, partition: usize, offset: i64) -> Result<(), Failure> {
        self.lose(format!(
            "the new leader of partition {partition} lacks the records from offset {offset} on, some of which were read"
        ))?;
        self.reach(partition, (offset, NO_EPOCH));
        Ok(())
    }

    /// Uses up the leave to skip. Without it, an offset past the end is left to the fetch, since a new leader's end can lag.
    pub(crate) fn finish_skipping(&mut self, firsts: &[i64], ends: &[i64]) {
        if std::mem::take(&mut self.skips_lost) {
            for (partition, (&first, &end)) in firsts.iter().zip(ends).enumerate() {
                if !(first..=end).contains(&self.offsets[partition]) {
                    self.reach(partition, (first, NO_EPOCH));
                }
            }
        }
    }

    #[inline]
    pub(crate) fn reach(&mut self, partition: usize, (offset, epoch): (i64, i32)) {
        (self.offsets[partition], self.epochs[partition]) = (offset, epoch);
    }

    fn lose(&self, cause: String) -> Result<(), Failure> {
        match self.skips_lost {
            true => Ok(()),
            false => Err(Failure::Lost(cause)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lost_offsets_are_passed_over_only_when_asked() {
        let identity = |cluster: &str, topic| Identity {
            cluster: Some(cluster.into()),
            topic,
        };
        let resume = |found: &Identity, firsts: &[i64], skips_lost| {
            let mut position = Position {
                identity: identity("a", Some(1)),
                offsets: vec![5, 7],
                skips_lost,
                ..Position::default()
            };
            let resumed = position.resume(found.clone(), firsts);
            resumed.ok().map(|()| position.offsets)
        };
        assert_eq!(
            resume(&identity("a", None), &[5, 0, 3], false),
            Some(vec![5, 7, 3])
        );
        for (found, firsts, offsets) in [
            (identity("a", Some(1)), &[6, 0][..], &[6, 7][..]),
            (identity("a", None), &[0], &[0]),
            (identity("a", Some(2)), &[0, 1], &[0, 1]),
            (identity("b", None), &[0, 1], &[0, 1]),
        ] {
            assert_eq!(resume(&found, firsts, false), None);
            assert_eq!(resume(&found, firsts, true), Some(offsets.into()));
        }
    }
}
