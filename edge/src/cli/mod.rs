//! The command line. Results go to standard output, and all else to standard error.

mod curve;
mod doctor;
mod engine;
mod exchange;
mod filter;
mod gate;
mod generate;
mod help;
mod interrupt;
mod judge;
mod lint;
mod logging;
mod model;
mod probe;
mod remove;
mod replay;
mod report;
mod results;
mod run;
mod serve;
mod store;
mod study;
mod subjects;
mod suite;
mod sweep;
mod tune;

use std::io::{self, BufWriter, Read, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use edgeval_models::{bad_input, files};
use tracing::{error, info};

use self::filter::FilterFlags;
use self::gate::GateFailed;
use self::logging::LogFlags;
use self::store::StoreFlag;
#[cfg(fuzzing)]
pub use self::study::check_study;
use crate::error::ErrorKind;
use crate::report::Format;
use crate::store::advice;
use crate::text::terminal_safe;

const MAX_INPUT_BYTES: u64 = 32 << 20;

/// Runs local and served models on the same tool-calling suites, and puts them in one table.
#[derive(Parser)]
#[command(
    name = "edgeval",
    version,
    after_help = "Example:\n  edgeval run nesting --model granite-4.0-350m --limit 20\n  edgeval errors"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logging: LogFlags,
}

#[derive(Subcommand)]
enum Command {
    Run(Box<run::Run>),
    Table(results::Table),
    Errors(results::Errors),
    Show(results::Show),
    Compare(results::Compare),
    Curve(Box<curve::Curve>),
    Report(report::Report),
    Lint(lint::Lint),
    Tune(Box<tune::Tune>),
    Probe(Box<probe::Probe>),
    Replay(Box<replay::Replay>),
    Rescore(results::Rescore),
    Remove(remove::Remove),
    Export(exchange::Export),
    Import(exchange::Import),
    Merge(exchange::Merge),
    #[command(subcommand, after_help = "Example:\n  edgeval suite check commuter")]
    Suite(suite::Command),
    #[command(subcommand, after_help = "Example:\n  edgeval model pull smollm2-135m")]
    Model(model::Command),
    Serve(serve::Serve),
    Doctor(doctor::Doctor),
    /// Print a script that completes commands and flags in your shell
    #[command(
        after_help = "Example:\n  edgeval completions bash > edgeval.bash && source edgeval.bash"
    )]
    Completions {
        shell: clap_complete::Shell,
    },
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

/// `given` says which of the command's flags were on the command line, since those override a study.
fn dispatch(command: Command, given: &ArgMatches, out: &mut dyn Write) -> Result<()> {
    interrupt::exit_saying(match command {
        Command::Run(_) | Command::Tune(_) => {
            "; finished episodes are stored, and the same command resumes"
        }
        Command::Model(model::Command::Pull { .. }) => "; the same command resumes the download",
        Command::Import(_) | Command::Merge(_) => {
            "; the store has all of these files or none, and the same command can be run again"
        }
        _ => "",
    })?;
    match command {
        Command::Run(command) => study::run(*command, given, out),
        Command::Lint(command) => command.run(out),
        Command::Tune(command) => command.run(out),
        Command::Table(command) => command.run(given, out),
        Command::Errors(command) => command.run(given, out),
        Command::Probe(command) => command.run(out),
        Command::Curve(command) => command.run(out),
        Command::Replay(command) => command.run(out),
        Command::Show(command) => command.run(out),
        Command::Rescore(command) => command.run(out),
        Command::Compare(command) => command.run(out),
        Command::Report(command) => command.run(given),
        Command::Remove(command) => command.run(),
        Command::Export(command) => command.run(out),
        Command::Import(command) => command.run(out),
        Command::Merge(command) => command.run(out),
        Command::Serve(command) => command.run(out),
        Command::Suite(command) => command.run(out),
        Command::Model(command) => command.run(out),
        Command::Doctor(command) => command.run(out),
        Command::Completions { shell } => {
            // Not straight to `out`, since the generator panics on a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "edgeval", &mut script);
            Ok(out.write_all(&script)?)
        }
    }
}

/// Exits with 2 for a wrong call or bad input, 3 for a failed gate, and 1 for any other failure.
pub fn main() -> ExitCode {
    let mut out = BufWriter::new(io::stdout());
    let matches = help::grouped(Cli::command()).get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let given = matches.subcommand().map_or(&matches, |(_, own)| own);
    let logging = match &cli.command {
        Command::Run(run) => study::logging(run, given).unwrap_or(cli.logging),
        _ => cli.logging,
    };
    let result = logging
        .start()
        .and_then(|()| dispatch(cli.command, given, &mut out));
    let flushed = out.flush();
    let Err(error) = result.and(flushed.map_err(Into::into)) else {
        return ExitCode::SUCCESS;
    };
    // A reader such as `head` has had all that it wants.
    if error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    error!("{}", terminal_safe(&format!("{error:#}")));
    if let Some(advice) = advice(&error) {
        info!("{advice}");
    }
    ExitCode::from(match ErrorKind::of(&error) {
        _ if error.is::<GateFailed>() => 3,
        ErrorKind::Input => 2,
        _ => 1,
    })
}

fn standard_input() -> Result<String> {
    let mut bytes = Vec::new();
    io::stdin()
        .take(MAX_INPUT_BYTES + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_INPUT_BYTES {
        crate::error::refuse!(
            "standard input is over the limit of {} MiB",
            MAX_INPUT_BYTES >> 20
        );
    }
    let text = files::to_text(&bytes)
        .map_err(|cause| bad_input!("cannot read standard input: {cause}"))?;
    Ok(text.into_owned())
}

#[cfg(test)]
mod tests {
    use clap::{Command, CommandFactory, Parser};

    use super::Cli;

    fn check_examples(command: &Command, path: &str) {
        let help = command
            .get_after_help()
            .map(ToString::to_string)
            .unwrap_or_default();
        let examples: Vec<&str> = help
            .lines()
            .filter_map(|line| Some(&line[line.find("edgeval ")?..]))
            .collect();
        assert!(
            examples.iter().any(|example| example.starts_with(path)),
            "`{path}` has no example"
        );
        for example in examples {
            let words = example
                .split(' ')
                .take_while(|word| !["<", ">", "&&"].contains(word));
            assert_eq!(
                Cli::try_parse_from(words)
                    .err()
                    .map(|error| error.to_string()),
                None,
                "{example}"
            );
        }
        for inner in command.get_subcommands() {
            check_examples(inner, &format!("{path} {}", inner.get_name()));
        }
    }

    #[test]
    fn every_command_has_an_example_that_parses() {
        check_examples(&Cli::command(), "edgeval");
    }
}
