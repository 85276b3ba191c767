//! Runs the binary: as a server on loopback, or for one command.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;
use tokio::time::sleep;

use crate::api::Api;

/// How long anything may take before it counts as stuck.
pub const TIMEOUT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(3);

/// How to run `fanwise`.
#[derive(Clone)]
pub struct Binary {
    /// The program, perhaps behind others that set up its surroundings and then become it.
    words: Vec<PathBuf>,
    config: Option<PathBuf>,
    encryption_key_file: Option<PathBuf>,
}

impl Binary {
    pub fn new(path: PathBuf) -> Self {
        Self {
            words: vec![path],
            config: None,
            encryption_key_file: None,
        }
    }

    /// Gives its servers a configuration file.
    pub fn with_config(self, config: Option<&Path>) -> Self {
        Self {
            config: config.map(Into::into),
            ..self
        }
    }

    /// Has its servers and commands encrypt their data.
    pub fn with_encryption(self, key_file: Option<PathBuf>) -> Self {
        Self {
            encryption_key_file: key_file,
            ..self
        }
    }

    /// Runs it behind a program such as `prlimit`.
    pub fn under(&self, wrapper: &[&str]) -> Self {
        Self {
            words: wrapper
                .iter()
                .map(PathBuf::from)
                .chain(self.words.clone())
                .collect(),
            ..self.clone()
        }
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]);
        let key_file = self.encryption_key_file.iter();
        command.envs(key_file.map(|path| ("FANWISE_ENCRYPTION_KEY_FILE", path)));
        command
    }

    pub fn run(&self, arguments: &[&dyn AsRef<OsStr>]) -> Result<Output> {
        let output = self
            .command()
            .args(arguments.iter().map(|it| it.as_ref()))
            .output();
        output.with_context(|| format!("cannot run {:?}", self.words))
    }

    /// Without a folder, the server keeps everything in memory.
    pub fn spawn(&self, data: Option<&Path>) -> Result<Server> {
        let (log, mut command) = (NamedTempFile::new()?, self.command());
        command.args(["serve", "--listen", "127.0.0.1:0"]);
        command.envs(self.config.iter().map(|path| ("FANWISE_CONFIG", path)));
        match data {
            Some(data) => command.arg("--data").arg(data),
            None => command.arg("--memory"),
        };
        let process = command
            .stdout(Stdio::null())
            .stderr(File::create(&log)?)
            .spawn();
        let process = process.with_context(|| format!("cannot run {:?}", self.words))?;
        Ok(Server {
            api: Api::new()?,
            binary: self.clone(),
            process,
            log,
        })
    }

    pub async fn start(&self, data: &Path) -> Result<Server> {
        self.spawn(Some(data))?.expect_up().await
    }
}

/// A running `fanwise serve`. Dropping it kills it.
pub struct Server {
    pub api: Api,
    binary: Binary,
    process: Child,
    log: NamedTempFile,
}

impl Server {
    /// Waits until it serves or has ended.
    pub async fn comes_up(&mut self) -> Result<bool> {
        let started = Instant::now();
        while self.process.try_wait()?.is_none() {
            let log = self.log()?;
            let rest = log.split_once("listening on ").map_or("", |(_, rest)| rest);
            if let Some((url, _)) = rest.split_once('\n') {
                self.api.endpoint = url.into();
                return Ok(true);
            }
            ensure!(
                started.elapsed() < TIMEOUT,
                "the server neither starts nor ends"
            );
            sleep(POLL_INTERVAL).await;
        }
        Ok(false)
    }

    pub async fn expect_up(mut self) -> Result<Self> {
        ensure!(
            self.comes_up().await?,
            "the server did not start:\n{}",
            self.log()?
        );
        Ok(self)
    }

    /// Where it listens, once it has come up.
    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.api.endpoint.trim_start_matches("http://").parse()?)
    }

    pub fn log(&self) -> Result<String> {
        Ok(fs::read_to_string(&self.log)?)
    }

    pub fn kill(mut self) -> Result<()> {
        ensure!(
            self.process.try_wait()?.is_none(),
            "the server ended by itself:\n{}",
            self.log()?
        );
        Ok(())
    }

    pub async fn stop(mut self) -> Result<()> {
        Command::new("kill")
            .arg(self.process.id().to_string())
            .status()?;
        ensure!(
            self.exit_code().await? == Some(0),
            "the server did not stop cleanly:\n{}",
            self.log()?
        );
        Ok(())
    }

    /// Waits for the server to give up in an orderly way, and returns why it did.
    pub async fn fatal_error(mut self) -> Result<String> {
        let (code, log) = (self.exit_code().await?, self.log()?);
        let error = log
            .lines()
            .rfind(|line| line.starts_with("error: "))
            .filter(|_| code == Some(1));
        Ok(error
            .with_context(|| format!("the server ended with {code:?} and no reason:\n{log}"))?
            .to_owned())
    }

    async fn exit_code(&mut self) -> Result<Option<i32>> {
        let started = Instant::now();
        loop {
            if let Some(status) = self.process.try_wait()? {
                return Ok(status.code());
            }
            ensure!(
                started.elapsed() < TIMEOUT,
                "the server does not end:\n{}",
                self.log()?
            );
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Runs `fanwise job …` against this server.
    pub fn job(&self, arguments: &[&dyn AsRef<OsStr>]) -> Result<String> {
        let (start, end): ([&dyn AsRef<OsStr>; 1], [&dyn AsRef<OsStr>; 2]) =
            ([&"job"], [&"--endpoint", &self.api.endpoint]);
        let output = self.binary.run(&[&start[..], arguments, &end].concat())?;
        ensure!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(String::from_utf8(output.stdout)?)
    }

    pub fn start_job(&self, name: &str, definition: &str) -> Result<()> {
        let file = NamedTempFile::new()?;
        fs::write(&file, format!("name = '{name}'\n{definition}"))?;
        self.job(&[&"apply", &file.path()])?;
        self.job(&[&"start", &name]).map(drop)
    }

    pub fn peak_mebibytes(&self) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id()))?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        let kibibytes = line
            .and_then(|it| it.split_whitespace().next())
            .context("the server has ended")?;
        Ok(kibibytes.parse::<u64>()? / 1024)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Both fail only if the process has already ended.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
