//! `fanwise export` and `fanwise import`: messages as JSON Lines.

use std::io::{BufRead, BufReader, BufWriter, IsTerminal, Read, Write, stdin, stdout};

use anyhow::{Context, Result, anyhow, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use fanwise_admin::api::{Draft, Export, ExportPage, Imported, Record};

use super::batches::Batches;
use super::output::{progress, say, say_json};
use super::{Client, Target};

/// The largest message, with every character escaped.
const LINE_BYTES_MAX: u64 = 7 << 20;

#[derive(clap::Args)]
pub struct ImportOptions {
    #[command(flatten)]
    target: Target,

    /// The message group, or OCI channel, of messages that have none
    #[arg(long, short)]
    group: Option<String>,
}

pub async fn export(client: &Client, target: Target, _json: bool) -> Result<()> {
    let steps = [target.collection(client).await?, &target.name, "export"];
    let (mut query, mut count) = (Export::default(), 0);
    let mut output = BufWriter::new(stdout().lock());
    loop {
        let page = client.query(&steps, &query).await;
        progress("");
        let page: ExportPage = page?;
        for message in &page.messages {
            writeln!(output, "{}", serde_json::to_string(message)?)?;
        }
        output.flush()?;
        (count, query.cursor) = (count + page.messages.len(), page.cursor);
        if query.cursor.is_none() {
            eprintln!("exported {count} messages");
            return Ok(());
        }
        progress(format_args!("{count} of {} messages exported", page.total));
    }
}

pub async fn import(client: &Client, options: ImportOptions, json: bool) -> Result<()> {
    ensure!(
        !stdin().is_terminal(),
        "pipe the messages in, as `fanwise export` writes them"
    );
    let target = &options.target;
    let collection = target.collection(client).await?;
    let mut batches = Batches::new(client, collection, &target.name, "imported");
    let outcome = import_lines(&mut batches, options.group.as_deref()).await;
    progress("");
    outcome?;
    let imported = batches.sent;
    Ok(match json {
        true => say_json(&Imported {
            imported,
            duplicates: 0,
            ids: Vec::new(),
        }),
        false => say(format_args!("imported {imported} messages")),
    }?)
}

async fn import_lines(batches: &mut Batches<'_>, default_group: Option<&str>) -> Result<()> {
    // PowerShell's `>` writes UTF-16, and some editors put a byte order mark first.
    let decoded = DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(stdin());
    let mut input = BufReader::new(decoded);
    for number in 1.. {
        let mut line = String::new();
        let draft = match (&mut input).take(LINE_BYTES_MAX).read_line(&mut line) {
            Ok(0) => break,
            Ok(_) if line.trim().is_empty() => continue,
            Ok(_) => parse(&line, default_group),
            Err(error) => Err(error).context("cannot read it as UTF-8 text"),
        };
        match draft {
            Ok(draft) => batches.push(number, draft).await?,
            Err(error) => return batches.stop_at(number, error).await,
        }
    }
    batches.flush().await
}

fn parse(line: &str, default_group: Option<&str>) -> Result<Draft> {
    ensure!(
        (line.len() as u64) < LINE_BYTES_MAX,
        "it is longer than any message"
    );
    let record: Record = serde_json::from_str(line.trim_end()).map_err(|error| {
        anyhow!(
            error
                .to_string()
                .replace(" at line 1 column ", " at column ")
        )
    })?;
    Ok(Draft {
        body: record.body,
        attributes: record.attributes,
        group: record.group.or(default_group.map(Into::into)),
        // The server gives a new one. A queue can hold the same id twice, five minutes apart, and an import would drop one.
        dedup_id: None,
        subject: record.subject,
    })
}
