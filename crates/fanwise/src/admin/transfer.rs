//! `fanwise export` and `fanwise import`: messages as JSON Lines.

use std::io::{BufRead, BufReader, BufWriter, IsTerminal, Read, Write, stdin, stdout};

use anyhow::{Context, Result, anyhow, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use fanwise_admin::api::{Draft, Export, ExportPage, Import, Imported, Record, Refusal};

use super::output::{progress, say, say_json};
use super::{Client, Target};

/// A batch ends once its lines take this much, which keeps it within the server's limits on a request.
const BATCH_BYTES: usize = 256 << 10;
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
    let mut importer = Importer {
        client,
        steps: [target.collection(client).await?, &target.name, "import"],
        batch: Import::default(),
        line_numbers: Vec::new(),
        imported: 0,
    };
    let outcome = importer.read_all(options.group.as_deref()).await;
    progress("");
    outcome?;
    let imported = importer.imported;
    Ok(match json {
        true => say_json(&Imported {
            imported,
            duplicates: 0,
        }),
        false => say(format_args!("imported {imported} messages")),
    }?)
}

/// Sends one batch at a time, so each group keeps its order. At a wrong line, every line before it has been imported.
struct Importer<'a> {
    client: &'a Client,
    steps: [&'a str; 3],
    batch: Import,
    /// Of the messages in `batch`.
    line_numbers: Vec<u64>,
    imported: u64,
}

impl Importer<'_> {
    async fn read_all(&mut self, default_group: Option<&str>) -> Result<()> {
        // PowerShell's `>` writes UTF-16, and some editors put a byte order mark first.
        let decoded = DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(stdin());
        let (mut input, mut bytes) = (BufReader::new(decoded), 0);
        for number in 1.. {
            let mut line = String::new();
            let draft = match (&mut input).take(LINE_BYTES_MAX).read_line(&mut line) {
                Ok(0) => break,
                Ok(_) if line.trim().is_empty() => continue,
                Ok(_) => parse(&line, default_group),
                Err(error) => Err(error).context("cannot read it as UTF-8 text"),
            };
            match draft {
                Ok(draft) => self.batch.messages.push(draft),
                Err(error) => {
                    self.flush().await?;
                    return Err(error.context(self.place(number)));
                }
            }
            self.line_numbers.push(number);
            bytes += line.len();
            if bytes >= BATCH_BYTES || self.line_numbers.len() == Import::MESSAGES_MAX {
                self.flush().await?;
                bytes = 0;
            }
        }
        self.flush().await
    }

    async fn flush(&mut self) -> Result<()> {
        let Err(error) = self.send().await else {
            self.line_numbers.clear();
            return Ok(());
        };
        let wrong = error
            .downcast_ref::<Refusal>()
            .and_then(|it| it.line?.checked_sub(1));
        let Some(wrong) = wrong.filter(|it| *it < self.line_numbers.len()) else {
            let (first, imported) = (self.line_numbers[0], self.imported);
            return Err(error.context(format!(
                "the batch from line {first}, after {imported} messages were imported"
            )));
        };
        // The server took none of the batch.
        self.batch.messages.truncate(wrong);
        self.send()
            .await
            .with_context(|| self.place(self.line_numbers[0]))?;
        Err(error.context(self.place(self.line_numbers[wrong])))
    }

    async fn send(&mut self) -> Result<()> {
        if !self.batch.messages.is_empty() {
            let answer: Imported = self.client.post(&self.steps, &self.batch).await?;
            self.imported += answer.imported;
            self.batch.messages.clear();
            progress(format_args!("{} messages imported", self.imported));
        }
        Ok(())
    }

    fn place(&self, line: u64) -> String {
        format!(
            "line {line}, after {} messages were imported",
            self.imported
        )
    }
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
