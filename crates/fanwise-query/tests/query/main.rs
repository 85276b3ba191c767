//! The command, run on real files.

mod command;
mod containers;
mod docs;
mod files;

use clap::Parser;
use std::fs;
use tempfile::TempDir;

#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    args: fanwise_query::QueryArgs,
}

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Folder(TempDir::new().unwrap())
    }

    fn with(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        fs::write(self.0.path().join(name), content).unwrap();
        self
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    /// Gives standard output and the log, or the error. `@` in an option stands for the folder.
    fn query(&self, query: &str, options: &str) -> Result<(String, String), String> {
        let folder = format!("{}/", self.0.path().display());
        fs::write(self.0.path().join("q.sql"), query).unwrap();
        let words = ["query", "@q.sql"]
            .into_iter()
            .chain(options.split_whitespace());
        let cli = Cli::parse_from(words.map(|word| word.replace('@', &folder)));
        let (mut stdout, mut log) = (Vec::new(), Vec::new());
        fanwise_query::execute(&cli.args, &mut stdout, &mut log)
            .map_err(|error| format!("{error:#}").replace(&folder, ""))?;
        Ok((
            String::from_utf8(stdout).unwrap(),
            String::from_utf8(log).unwrap().replace(&folder, ""),
        ))
    }

    fn rows(&self, query: &str, options: &str) -> String {
        self.query(query, options)
            .unwrap_or_else(|error| panic!("{error}"))
            .0
    }
}
