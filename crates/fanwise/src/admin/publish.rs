//! `fanwise publish`.

use std::io::{BufRead, IsTerminal, Read, stdin};

use anyhow::{Context, Result, bail, ensure};
use fanwise_admin::api::{Draft, Match, Matches, Published};
use serde_json::value::{RawValue, to_raw_value};

use super::output::{progress, say, say_json, table};
use super::{Client, Target, distinct};

/// Above what any API takes, so that the server names its own limit.
const BODY_BYTES_MAX: u64 = 2 << 20;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    target: Target,

    /// The message's text [default: standard input]
    body: Option<String>,

    /// An attribute: NAME=TEXT for a string, or NAME:=JSON for a number or an array
    #[arg(long = "attribute", short, value_name = "NAME=TEXT", value_parser = attribute)]
    attributes: Vec<(String, Box<RawValue>)>,

    /// The message group, or the channel of an OCI queue
    #[arg(long, short)]
    group: Option<String>,

    /// For a FIFO topic or queue [default: a new one]
    #[arg(long, value_name = "ID", conflicts_with = "lines")]
    dedup_id: Option<String>,

    /// For an SNS topic
    #[arg(long)]
    subject: Option<String>,

    /// Publish each line of standard input as a message, in order
    #[arg(long, conflicts_with = "body")]
    lines: bool,

    /// Publish nothing; say which subscriptions the message would reach, and why not the others
    #[arg(long, conflicts_with_all = ["lines", "queue"])]
    dry_run: bool,
}

fn attribute(given: &str) -> Result<(String, Box<RawValue>)> {
    let (name, value) = given
        .split_once('=')
        .context("write NAME=TEXT or NAME:=JSON")?;
    Ok(match name.strip_suffix(':') {
        Some(name) => (
            name.into(),
            serde_json::from_str(value).context("JSON must follow :=")?,
        ),
        None => (name.into(), to_raw_value(value)?),
    })
}

pub async fn run(client: &Client, options: Options, json: bool) -> Result<()> {
    let Options {
        target,
        body,
        attributes,
        group,
        dedup_id,
        subject,
        lines,
        dry_run,
    } = options;
    let collection = if dry_run {
        "topics"
    } else {
        target.collection(client).await?
    };
    let steps = [
        collection,
        &target.name,
        if dry_run { "match" } else { "messages" },
    ];
    let attributes = distinct("attribute", attributes)?;
    let mut draft = Draft {
        body: String::new(),
        attributes,
        group,
        dedup_id,
        subject,
    };
    if lines {
        let outcome = publish_lines(client, &steps, draft, json).await;
        progress("");
        return outcome;
    }
    draft.body = match body {
        Some(body) => body,
        None if stdin().is_terminal() => bail!("give the message's text, or pipe it in"),
        None => read(|input, text| input.read_to_string(text))?,
    };
    if dry_run {
        return print_matches(&client.post(&steps, &draft).await?, json);
    }
    let answer: Published = client.post(&steps, &draft).await?;
    if answer.duplicate {
        eprintln!(
            "discarded as a duplicate: a message with this deduplication id came in the last five minutes"
        );
    }
    Ok(if json {
        say_json(&answer)
    } else {
        say(answer.id)
    }?)
}

fn print_matches(matches: &Matches, json: bool) -> Result<()> {
    if json {
        return Ok(say_json(matches)?);
    }
    let row = |it: &Match| {
        [
            it.subscription.name.clone(),
            if it.reached { "yes" } else { "no" }.into(),
            it.reason.clone().unwrap_or("-".into()),
        ]
    };
    let rows = matches.subscriptions.iter().map(row);
    Ok(say(table(["SUBSCRIPTION", "REACHED", "WHY NOT"], rows))?)
}

async fn publish_lines(
    client: &Client,
    steps: &[&str],
    mut draft: Draft,
    json: bool,
) -> Result<()> {
    let mut published = 0;
    for number in 1u64.. {
        let place = || format!("line {number}, after {published} messages were published");
        let line = read(|input, text| input.read_line(text)).with_context(place)?;
        if line.is_empty() {
            break;
        }
        draft.body = line.trim_end_matches(['\r', '\n']).into();
        if !draft.body.trim().is_empty() {
            let answer: Published = client.post(steps, &draft).await.with_context(place)?;
            published += 1;
            match json {
                // A closed pipe must not pass for success while lines are left.
                true => say_json(&answer)
                    .ok()
                    .context("standard output was closed")?,
                false => progress(format_args!("{published} messages published")),
            }
        }
    }
    progress("");
    if !json {
        say(format_args!("published {published} messages"))?;
    }
    Ok(())
}

/// One body from standard input, without the mark that some editors put first.
fn read(
    part: impl FnOnce(&mut dyn BufRead, &mut String) -> std::io::Result<usize>,
) -> Result<String> {
    let (mut input, mut text) = (stdin().lock().take(BODY_BYTES_MAX), String::new());
    let outcome = part(&mut input, &mut text);
    ensure!(
        input.limit() > 0,
        "the message is longer than {} MiB",
        BODY_BYTES_MAX >> 20
    );
    outcome.context("cannot read standard input as UTF-8 text")?;
    Ok(text.strip_prefix('\u{feff}').unwrap_or(&text).into())
}
