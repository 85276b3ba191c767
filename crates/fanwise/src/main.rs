//! The `fanwise` command.

mod admin;
mod cluster;
mod convert;
mod data;
mod demo;
mod encryption;
mod job;
mod key;
mod logging;
mod serve;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// The system allocator took a fifth of the server's CPU under load.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
#[command(version, about, arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the server
    Serve(Box<fanwise_server::Options>),
    /// Make access keys
    #[command(subcommand)]
    Key(key::Command),
    /// Make and rotate the keys that encrypt a server's data
    #[command(subcommand)]
    Encryption(encryption::Command),
    /// Run a throw-away server with sample traffic, to try the console
    Demo(demo::Options),
    #[command(flatten)]
    Admin(admin::Command),
    /// Manage a server's stream jobs, or run one over files
    Job(job::Options),
    /// Look at a cluster
    #[command(subcommand)]
    Cluster(cluster::Command),
    /// Print a fanwise.toml for a CloudFormation, SAM or CDK template, or a job's file for a Stream Analytics project
    Convert(convert::Options),
    /// Run a stream query over files
    Query(fanwise_query::QueryArgs),
    /// Save a running server's data to a file
    Backup(data::backup::Options),
    /// Make a data folder, or found a cluster, from a backup
    Restore(data::restore::Options),
    /// Check a data folder or a backup, and salvage a damaged folder
    Verify(data::verify::Options),
    /// Print a script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    fanwise_outputs::abort_on_other_panics();
    let outcome = match Cli::parse().command {
        Command::Serve(options) => serve::run(*options),
        Command::Key(command) => key::run(command),
        Command::Encryption(command) => encryption::run(command),
        Command::Demo(options) => demo::run(options),
        Command::Admin(command) => admin::run(command),
        Command::Job(options) => job::run(options),
        Command::Cluster(command) => cluster::run(command),
        Command::Convert(options) => convert::run(options),
        Command::Query(args) => fanwise_query::run(&args),
        Command::Backup(options) => data::backup::run(options),
        Command::Restore(options) => data::restore::run(options),
        Command::Verify(options) => data::verify::run(options),
        Command::Completions { shell } => print_completions(shell),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            admin::exit_code(&error)
        }
    }
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "fanwise", &mut script);
    Ok(admin::output::say(String::from_utf8_lossy(&script))?)
}
