//! The command line. Results go to standard output, and all else to standard error.

mod doctor;
mod engine;
mod exchange;
mod filter;
mod judge;
mod model;
mod probe;
mod results;
mod run;
mod serve;
mod suite;

use std::io::{self, BufWriter, Read, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Parser, Subcommand};
use edgeval_models::{Error, bad_input, files};

use self::filter::FilterFlags;
use crate::report::{Format, terminal_safe};

const LARGEST_INPUT: u64 = 32 << 20;

/// Runs local and served models on the same tool-calling suites, and puts them in one table.
#[derive(Parser)]
#[command(
    name = "edgeval",
    version,
    after_help = "Example:\n  edgeval run commuter --model smollm2-1.7b --temperature 0,0.6 --limit 1"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(Box<run::Run>),
    Table(results::Table),
    Errors(results::Errors),
    Show(results::Show),
    Compare(results::Compare),
    Report(results::Report),
    Probe(Box<probe::Probe>),
    Rescore(results::Rescore),
    Export(exchange::Export),
    Import(exchange::Import),
    Merge(exchange::Merge),
    #[command(subcommand)]
    Suite(suite::Command),
    #[command(subcommand)]
    Model(model::Command),
    Serve(serve::Serve),
    Doctor(doctor::Doctor),
}

#[derive(Args)]
struct StoreFlag {
    /// The SQLite file that holds the results
    #[arg(long, value_name = "FILE", default_value = "edgeval.db")]
    db: PathBuf,
}

#[derive(Args)]
struct FormatFlag {
    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Args)]
struct PricesFlag {
    /// A TOML file of prices, which add to or replace the built-in ones
    #[arg(long, value_name = "FILE", env = "EDGEVAL_PRICES")]
    prices: Option<PathBuf>,
}

#[derive(Args)]
struct OfflineFlag {
    /// Download nothing; HF_HUB_OFFLINE=1 does the same
    #[arg(long)]
    offline: bool,
}

impl OfflineFlag {
    fn is_on(&self) -> bool {
        self.offline || edgeval_models::download::offline_by_environment()
    }
}

fn dispatch(command: Command, out: &mut dyn Write) -> Result<()> {
    match command {
        Command::Run(command) => command.run(out),
        Command::Table(command) => command.run(out),
        Command::Errors(command) => command.run(out),
        Command::Probe(command) => command.run(out),
        Command::Show(command) => command.run(out),
        Command::Rescore(command) => command.run(out),
        Command::Compare(command) => command.run(out),
        Command::Report(command) => command.run(),
        Command::Export(command) => command.run(out),
        Command::Import(command) => command.run(out),
        Command::Merge(command) => command.run(out),
        Command::Serve(command) => command.run(out),
        Command::Suite(command) => command.run(out),
        Command::Model(command) => command.run(out),
        Command::Doctor(command) => command.run(out),
    }
}

/// Exits with 2 for a wrong call or bad input, and 1 for any other failure.
pub fn main() -> ExitCode {
    let mut out = BufWriter::new(io::stdout());
    let result = dispatch(Cli::parse().command, &mut out);
    let flushed = out.flush();
    let Err(error) = result.and(flushed.map_err(Into::into)) else { return ExitCode::SUCCESS };
    // A reader such as `head` has had all that it wants.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    eprintln!("error: {}", terminal_safe(&format!("{error:#}")));
    ExitCode::from(if matches!(error.downcast_ref(), Some(Error::Input(_))) { 2 } else { 1 })
}

fn standard_input() -> Result<String> {
    let mut bytes = Vec::new();
    io::stdin().take(LARGEST_INPUT + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > LARGEST_INPUT {
        crate::refuse!("standard input is over the limit of {} MiB", LARGEST_INPUT >> 20);
    }
    Ok(files::decode(&bytes).ok_or_else(|| bad_input!("standard input is not UTF-8 or UTF-16 text"))?)
}

fn runtime() -> Result<tokio::runtime::Runtime> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?)
}
