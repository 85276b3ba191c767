//! The checked load's command line.

use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use clap::value_parser;

use super::Result;
use super::ledger::HEADER_LEN;

/// No run publishes more than this.
pub const MAX_MESSAGES: u64 = 200_000_000;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    /// A FIFO topic into FIFO queues
    Sns,
    /// One FIFO queue
    Sqs,
    /// One JetStream stream, with a durable pull consumer for each subscriber
    Nats,
    /// One stream, with a consumer group for each subscriber
    Redis,
}

#[derive(clap::Args)]
pub struct Options {
    backend: Protocol,
    /// The server's loopback IP address and port
    #[arg(long, value_parser = loopback)]
    target: SocketAddr,
    /// Bytes in a message's body
    #[arg(long, default_value_t = 256, value_parser = value_parser!(u32).range(HEADER_LEN as i64..=256 * 1024))]
    size: u32,
    /// Message groups
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u32).range(1..=1_000_000))]
    groups: u32,
    /// Messages in each publish and each receive
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u32).range(1..=1000))]
    batch: u32,
    /// Subscribers; sqs always has one
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..=100))]
    fanout: u32,
    /// Topics, queues or streams, each with its own groups, publishers and subscribers
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=250))]
    topics: u32,
    /// For sns: deliver in the JSON envelope instead of raw
    #[arg(long)]
    envelope: bool,
    /// For sns: three attributes on each message, a filter on them, and receives that ask for all
    #[arg(long)]
    attributes: bool,
    /// Shared evenly by the publishers and each subscriber, with at least one for each in every topic
    #[arg(long, default_value_t = 32, value_parser = value_parser!(u32).range(2..=1000))]
    connections: u32,
    /// Overrides the share of each topic's publishers; never more than its groups
    #[arg(long, value_parser = value_parser!(u32).range(1..=1000))]
    publishers: Option<u32>,
    /// Overrides each subscriber's share of the connections
    #[arg(long, value_parser = value_parser!(u32).range(1..=1000))]
    consumers: Option<u32>,
    /// How long to publish
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u64).range(1..=3600))]
    seconds: u64,
    /// The most messages that publishers run ahead of the slowest subscriber
    #[arg(long, default_value_t = 5000, value_parser = value_parser!(u64).range(1..=MAX_MESSAGES))]
    window: u64,
    /// Publish this many messages a second on a fixed schedule, to measure latency
    #[arg(long, group = "mode", value_parser = value_parser!(u64).range(1..=10_000_000))]
    rate: Option<u64>,
    /// Publish this many messages, and leave them there
    #[arg(long, group = "mode", value_parser = value_parser!(u64).range(1..=MAX_MESSAGES))]
    fill: Option<u64>,
    /// Consume and check what --fill left; repeat its other options
    #[arg(long, group = "mode")]
    drain: bool,
    /// Wait this long between receiving and acknowledging
    #[arg(long, default_value_t = 0, value_parser = value_parser!(u64).range(0..=1000))]
    hold_ms: u64,
    /// The start of the topic's and queues' names [default: a new one, or `backlog` for --fill and --drain]
    #[arg(long, value_parser = name)]
    name: Option<String>,
    /// Also report this process's CPU time and peak memory
    #[arg(long)]
    pid: Option<u32>,
    /// Seconds without a delivery after which the rest counts as lost
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u64).range(2..=3600))]
    idle: u64,
    /// Seconds allowed for a fill, a drain, or the end of a run
    #[arg(long, default_value_t = 300, value_parser = value_parser!(u64).range(1..=3600))]
    timeout: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// A closed loop: as fast as the subscribers keep up.
    Closed,
    Rate(u64),
    Fill(u64),
    Drain,
}

/// The options, with their defaults worked out.
#[derive(Clone)]
pub struct Config {
    pub backend: Protocol,
    pub target: SocketAddr,
    pub mode: Mode,
    pub name: String,
    /// Keeps one run's deduplication ids apart from another's.
    pub run_id: String,
    pub size: usize,
    pub groups: usize,
    pub batch: usize,
    pub fanout: usize,
    pub topics: usize,
    pub envelope: bool,
    pub attributes: bool,
    /// Of all topics together.
    pub publishers: usize,
    /// Connections for each subscriber of each topic.
    pub consumers: usize,
    pub window: u64,
    pub duration: Duration,
    pub hold: Duration,
    pub idle: Duration,
    pub timeout: Duration,
    pub pid: Option<u32>,
}

impl Config {
    pub fn new(options: Options) -> Result<Self> {
        if (options.envelope || options.attributes) && options.backend != Protocol::Sns {
            return Err("--envelope and --attributes are for sns".into());
        }
        let mode = match (options.rate, options.fill, options.drain) {
            (Some(rate), ..) => Mode::Rate(rate),
            (_, Some(count), _) => Mode::Fill(count),
            (.., true) => Mode::Drain,
            _ => Mode::Closed,
        };
        let run_id = format!("{:x}", SystemTime::UNIX_EPOCH.elapsed()?.as_micros());
        let name = options.name.unwrap_or_else(|| match mode {
            Mode::Fill(_) | Mode::Drain => "backlog".into(),
            Mode::Closed | Mode::Rate(_) => format!("lc{run_id}"),
        });
        let fanout = match options.backend {
            Protocol::Sqs => 1,
            _ => options.fanout,
        };
        let topics = options.topics;
        if options.groups < topics {
            return Err("--groups must be at least --topics".into());
        }
        let share = (options.connections / (fanout + 1) / topics).max(1);
        let publishers = options
            .publishers
            .unwrap_or(share)
            .min(options.groups / topics);
        Ok(Self {
            backend: options.backend,
            target: options.target,
            mode,
            name,
            run_id,
            size: options.size as usize,
            groups: options.groups as usize,
            batch: options.batch as usize,
            fanout: fanout as usize,
            topics: topics as usize,
            envelope: options.envelope,
            attributes: options.attributes,
            publishers: (publishers * topics) as usize,
            consumers: options.consumers.unwrap_or(share) as usize,
            window: options.window,
            duration: Duration::from_secs(options.seconds),
            hold: Duration::from_millis(options.hold_ms),
            idle: Duration::from_secs(options.idle),
            timeout: Duration::from_secs(options.timeout),
            pid: options.pid,
        })
    }

    /// The settings for the connections of one topic, which differ only in its name.
    pub fn of_topic(&self, number: usize) -> Self {
        let mut config = self.clone();
        if self.topics > 1 {
            put!(config.name, "t{number}");
        }
        config
    }
}

/// Host names are never resolved, so that the load cannot leave this machine.
fn loopback(target: &str) -> std::result::Result<SocketAddr, &'static str> {
    let bare = target.strip_prefix("http://").unwrap_or(target);
    let address = bare.trim_end_matches('/').parse::<SocketAddr>().ok();
    address
        .filter(|it| it.ip().is_loopback())
        .ok_or("give a loopback IP address and port")
}

fn name(text: &str) -> std::result::Result<String, &'static str> {
    let is_fit =
        (1..=60).contains(&text.len()) && text.bytes().all(|it| it.is_ascii_alphanumeric());
    is_fit
        .then(|| text.into())
        .ok_or("a name is 1 to 60 letters and digits")
}

#[cfg(test)]
pub mod tests {
    use clap::{Args, Command, FromArgMatches};

    use super::*;

    /// Parses only: no test here opens a socket.
    pub fn parse(backend: &str, options: &str) -> Result<Config> {
        let line = format!("load {backend} --target 127.0.0.1:1 {options}");
        let command = Options::augment_args(Command::new("load"));
        let matches = command.try_get_matches_from(line.split_whitespace())?;
        Config::new(Options::from_arg_matches(&matches)?)
    }

    #[test]
    fn only_literal_loopback_addresses_parse() {
        for good in ["127.0.0.1:1", "http://127.0.0.1:1/", "[::1]:1"] {
            assert!(loopback(good).is_ok(), "{good}");
        }
        for bad in ["0.0.0.0:1", "localhost:1", "127.0.0.1"] {
            assert!(loopback(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn connections_are_shared_and_a_group_has_one_publisher() {
        let shape = |it: Config| (it.publishers, it.fanout, it.consumers);
        assert_eq!(shape(parse("sns", "").unwrap()), (8, 3, 8));
        assert_eq!(shape(parse("sqs", "").unwrap()), (16, 1, 16));
        assert_eq!(shape(parse("sns", "--groups 1").unwrap()), (1, 3, 8));
        assert_eq!(shape(parse("sns", "--topics 4").unwrap()), (8, 3, 2));
        assert_eq!(shape(parse("sns", "--topics 32").unwrap()), (32, 3, 1));
        assert!(parse("sns", "--topics 3 --groups 2").is_err());
        assert!(parse("sns", "--fill 1 --drain").is_err());
    }
}
