//! How far a topic has been read, and where reading starts. Pure.

use fanwise_model::Time;
use serde::{Deserialize, Serialize};

use crate::Failure;

/// Where an input starts, the first time that it is read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Start {
    Earliest,
    Latest,
    Time(Time),
}

/// What is stored with each commit of records.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    /// The id of the Kafka cluster, since offsets mean nothing in another.
    pub cluster: Option<String>,
    /// The next offset of each partition. It is empty until the topic has been found.
    pub offsets: Vec<i64>,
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
    /// Checks the offsets against each partition's first and end offset. New partitions start at their first.
    pub(crate) fn resume(
        &mut self,
        cluster: Option<String>,
        firsts: &[i64],
        ends: &[i64],
    ) -> Result<(), Failure> {
        let may_skip = std::mem::take(&mut self.skips_lost);
        let lose = |what: String| {
            if may_skip {
                Ok(())
            } else {
                Err(Failure::Lost(what))
            }
        };
        if self.cluster.is_some() && cluster.is_some() && self.cluster != cluster {
            lose(
                "the brokers belong to another Kafka cluster than the one that was read so far"
                    .into(),
            )?;
            self.offsets.clear();
        } else if self.offsets.len() > firsts.len() {
            lose("the topic has fewer partitions than before, as after it was deleted and made again".into())?;
            self.offsets.clear();
        }
        self.cluster = cluster.or(self.cluster.take());
        self.offsets.extend(&firsts[self.offsets.len()..]);
        for (partition, next) in self.offsets.iter_mut().enumerate() {
            let (first, end) = (firsts[partition], ends[partition]);
            if *next < first {
                let last = first - 1;
                lose(format!(
                    "Kafka deleted offsets {next} to {last} of partition {partition} before they were read"
                ))?;
                *next = first;
            } else if *next > end && may_skip {
                // Otherwise the fetch decides: a new leader's end can lag behind for a moment.
                *next = first;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lost_offsets_are_passed_over_only_when_asked() {
        let resume = |cluster: &str, firsts: &[i64], skips_lost| {
            let mut position = Position {
                cluster: Some("a".into()),
                offsets: vec![5, 7],
                skips_lost,
                ..Position::default()
            };
            let resumed = position.resume(Some(cluster.into()), firsts, &[20; 3]);
            assert!(!position.skips_lost);
            resumed.ok().map(|()| position.offsets)
        };
        assert_eq!(resume("a", &[5, 0, 3], false), Some(vec![5, 7, 3]));
        for (cluster, firsts, offsets) in [
            ("a", &[6, 0][..], &[6, 7][..]),
            ("a", &[0], &[0]),
            ("b", &[0, 1], &[0, 1]),
        ] {
            assert_eq!(resume(cluster, firsts, false), None);
            assert_eq!(resume(cluster, firsts, true), Some(offsets.into()));
        }
    }
}
