//! `fanwise peek` and `fanwise tail`.

use std::num::NonZeroU64;
use std::time::Duration;

use anyhow::Result;
use fanwise_admin::api::{Location, Message, MessageState, Peek, PeekPage, Tail, TailPage};

use super::output::{escape, progress, say, say_json};
use super::{Client, Target};

const PAGE_LENGTH: u64 = 1000;
const PAUSE: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct PeekOptions {
    /// The queue's name, ARN or OCID
    queue: String,

    /// Only messages with this in their body, attributes, group, subject or deduplication id, or at the start of their id
    #[arg(long, short, value_name = "TEXT")]
    search: Option<String>,

    /// Only messages of this group or channel
    #[arg(long, short)]
    group: Option<String>,

    /// The most to show
    #[arg(long, short = 'n', value_name = "COUNT", default_value = "10")]
    limit: NonZeroU64,

    /// Show them all
    #[arg(long, conflicts_with = "limit")]
    all: bool,
}

#[derive(clap::Args)]
pub struct TailOptions {
    #[command(flatten)]
    target: Target,

    /// Start with up to this many earlier messages, if they are still there
    #[arg(long, value_name = "COUNT", default_value = "0")]
    last: u64,

    /// Stop after this many
    #[arg(long, short = 'n', value_name = "COUNT")]
    limit: Option<NonZeroU64>,
}

pub async fn peek(client: &Client, options: PeekOptions, json: bool) -> Result<()> {
    let wanted = if options.all {
        u64::MAX
    } else {
        options.limit.get()
    };
    let (mut cursor, mut shown, mut scanned) = (None, 0, 0);
    loop {
        let query = Peek {
            cursor,
            limit: Some((wanted - shown).min(PAGE_LENGTH) as usize),
            search: options.search.clone(),
            group: options.group.clone(),
        };
        let page = client
            .query(&["queues", &options.queue, "messages"], &query)
            .await;
        progress("");
        let page: PeekPage = page?;
        shown += print(&page.messages, json, true)?;
        (scanned, cursor) = (scanned + page.scanned, page.cursor);
        if cursor.is_none() || shown == wanted {
            break;
        }
        progress(format_args!("{scanned} messages searched"));
    }
    match (shown, cursor) {
        (0, _) if scanned == 0 => eprintln!("the queue is empty"),
        (0, _) => eprintln!("none of {scanned} messages matches"),
        (_, Some(_)) if !json => eprintln!("the queue goes on; see more with --limit or --all"),
        _ => {}
    }
    Ok(())
}

pub async fn tail(client: &Client, options: TailOptions, json: bool) -> Result<()> {
    let steps = [
        options.target.collection(client).await?,
        &options.target.name,
        "tail",
    ];
    let mut query = Tail {
        cursor: None,
        last: options.last,
        limit: None,
    };
    let mut left = options.limit.map_or(u64::MAX, NonZeroU64::get);
    while left > 0 {
        query.limit = Some(left.min(PAGE_LENGTH) as usize);
        let page: TailPage = client.query(&steps, &query).await?;
        if query.cursor.replace(page.cursor).is_none() {
            eprintln!("following {}; press Ctrl+C to stop", options.target.name);
        }
        if page.missed != 0 {
            eprintln!(
                "{} messages were gone before they could be shown",
                page.missed
            );
        }
        left = left.saturating_sub(print(&page.messages, json, false)?);
        if !page.more && left > 0 {
            tokio::time::sleep(PAUSE).await;
        }
    }
    Ok(())
}

/// Gives the number of messages.
fn print(messages: &[Message], json: bool, shows_state: bool) -> Result<u64> {
    for message in messages {
        match json {
            true => say_json(message)?,
            false => say(describe(message, shows_state))?,
        }
    }
    Ok(messages.len() as u64)
}

/// A line of facts, and the body on a line below it.
pub fn describe(message: &Message, shows_state: bool) -> String {
    let mut facts = vec![message.time.clone(), message.id.clone()];
    facts.extend(message.group.iter().map(|it| format!("group {it}")));
    if shows_state
        && let Location::Queue {
            state, receives, ..
        } = message.location
    {
        let state = match state {
            MessageState::Visible => "visible",
            MessageState::InFlight => "in flight",
            MessageState::Delayed => "delayed",
        };
        facts.push(state.into());
        facts.extend((receives != 0).then(|| format!("receives {receives}")));
    }
    let attributes = message.attributes.iter();
    facts.extend(attributes.map(|(name, it)| format!("{name}={}", it.value)));
    format!(
        "{}\n    {}",
        escape(&facts.join("  ")),
        escape(&message.body)
    )
}
