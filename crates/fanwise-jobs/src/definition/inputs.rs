//! The `[inputs.*]` sections of a job's file.

use std::time::Duration;

use fanwise_kafka::Start;
use fanwise_outputs::Url;

use super::Stream;
use super::section::Section;
use crate::Problem;
use crate::time::millis;

/// How long an input keeps what has been read, unless it says otherwise.
const KEEP: Duration = Duration::from_secs(86_400);

#[derive(Clone, Debug)]
pub(crate) struct Input {
    pub origin: InputOrigin,
    pub keep: Duration,
    /// The event is `{"body": …}`, and the body need not be JSON.
    pub is_text: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum InputOrigin {
    Stream(Stream),
    Kafka(fanwise_kafka::Source),
}

impl Input {
    pub fn kafka(&self) -> Option<&fanwise_kafka::Source> {
        match &self.origin {
            InputOrigin::Kafka(source) => Some(source),
            InputOrigin::Stream(_) => None,
        }
    }
}

impl std::fmt::Display for InputOrigin {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Stream(stream) => stream.fmt(f),
            Self::Kafka(source) => write!(
                f,
                "Kafka topic {} at {}",
                source.topic,
                show_url(&source.url)
            ),
        }
    }
}

/// A URL in a job's file holds no secret.
pub(super) fn show_url(url: &Url) -> String {
    match url {
        Url::Plain(url) => url.clone(),
        Url::Variable(name) => format!("${name}"),
    }
}

pub(super) fn input(section: Section) -> Result<Input, Problem> {
    const KINDS: [&str; 4] = ["topic", "queue", "oci_queue", "kafka"];
    let own: &[&str] = match section.find("kafka") {
        Some(_) => &["url", "url_env", "start"],
        None => &[],
    };
    section.allow(&[&KINDS[..], own, &["keep", "format"]].concat())?;
    let is_text = section.choice("format", &["json", "text"])? == "text";
    let origin = match section.one_of(&KINDS)? {
        (at @ 0..3, name) => {
            InputOrigin::Stream([Stream::Topic, Stream::Queue, Stream::OciQueue][at](name))
        }
        (_, topic) => InputOrigin::Kafka(fanwise_kafka::Source {
            topic,
            url: section.url()?,
            start: start(&section)?,
        }),
    };
    Ok(Input {
        origin,
        keep: section
            .find("keep")
            .map_or(Ok(KEEP), |_| section.duration("keep"))?,
        is_text,
    })
}

fn start(section: &Section) -> Result<Start, Problem> {
    let Some(given) = section.find("start") else {
        return Ok(Start::Earliest);
    };
    match &*given.value.to_lowercase() {
        "earliest" => Ok(Start::Earliest),
        "latest" => Ok(Start::Latest),
        _ => given
            .value
            .parse()
            .map(|it| Start::Time(millis(it)))
            .map_err(|_| {
                Problem::at(
                    given.line,
                    "start must be earliest, latest or a time such as 2026-03-02T09:00:00Z",
                )
            }),
    }
}
