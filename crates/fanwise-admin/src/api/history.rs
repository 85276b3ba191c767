//! The last hour of a topic, queue or job.

use serde::{Deserialize, Serialize};

/// The answer to a `history` route.
#[derive(Debug, Serialize, Deserialize)]
pub struct History {
    /// Oldest first. The last is of now.
    pub points: Vec<Point>,
}

/// The figures at one time, with the rates since the point before.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Point {
    pub time: String,
    /// Messages in the queue or in the topic's queues, or events that the job has not read.
    pub depth: u64,
    /// The age of the oldest of those messages, or the job's watermark delay.
    pub age_ms: u64,
    /// Messages or events that came, each second.
    pub rate_in: f64,
    /// Messages deleted from the queue or from the topic's queues, or rows that the job wrote, each second.
    pub rate_out: f64,
}
