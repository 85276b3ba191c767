//! `fanwise publish`.

use std::io::{BufRead, BufReader, IsTerminal, stdin};

use anyhow::{Context, Result, bail, ensure};
use fanwise_admin::api::{Draft, Match, Matches, Published};
use serde_json::value::{RawValue, to_raw_value};

use super::batches::{BATCH_BYTES, Batches};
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
        let mut batches = Batches::new(client, collection, &target.name, "published");
        batches.prints_ids = json;
        let outcome = publish_lines(&mut batches, &draft).await;
        progress("");
        outcome?;
        if !json {
            say(format_args!("published {} messages", batches.sent))?;
        }
        return Ok(());
    }
    draft.body = match body {
        Some(body) => body,
        None if stdin().is_terminal() => bail!("give the message's text, or pipe it in"),
        None => read(stdin().lock(), |input, text| input.read_to_string(text))?,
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

async fn publish_lines(batches: &mut Batches<'_>, template: &Draft) -> Result<()> {
    let mut input = BufReader::with_capacity(BATCH_BYTES, stdin());
    for number in 1u64.. {
        // The next line may be long in coming, as from `tail -f`, and no message waits for it.
        if !input.buffer().contains(&b'\n') {
            batches.flush().await?;
        }
        let line = match read(&mut input, |input, text| input.read_line(text)) {
            Ok(line) if line.is_empty() => break,
            Ok(line) if line.trim().is_empty() => continue,
            Ok(line) => line,
            Err(error) => return batches.stop_at(number, error).await,
        };
        let draft = Draft {
            body: line.trim_end_matches(['\r', '\n']).into(),
            ..template.clone()
        };
        match batches.sent {
            // This tries the options, which all lines share.
            0 => batches.publish(number, &draft).await?,
            _ => batches.push(number, draft).await?,
        }
    }
    batches.flush().await
}

/// One body from standard input, without the mark that some editors put first.
fn read(
    input: impl BufRead,
    part: impl FnOnce(&mut dyn BufRead, &mut String) -> std::io::Result<usize>,
) -> Result<String> {
    let (mut input, mut text) = (input.take(BODY_BYTES_MAX), String::new());
    let outcome = part(&mut input, &mut text);
    ensure!(
        input.limit() > 0,
        "the message is longer than {} MiB",
        BODY_BYTES_MAX >> 20
    );
    outcome.context("cannot read standard input as UTF-8 text")?;
    Ok(text.strip_prefix('\u{feff}').unwrap_or(&text).into())
}
