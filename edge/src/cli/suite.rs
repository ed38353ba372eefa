//! `edgeval suite`.

use std::io::Write;
use std::sync::Arc;

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use edgeval_models::json::joined;
use serde_json::json;

use super::generate::Generate;
use super::{FormatFlag, OfflineFlag, StoreFlag, standard_input};
use crate::report::views::lists;
use crate::report::views::suite_check::suite_check;
use crate::run::check::check;
use crate::run::registry;
use crate::run::score_calls::{check_single_turn, score_calls};
use crate::text::json_safe;
use crate::types::Suite;

/// List suites, generate one from your tools, print its tasks, score calls, or prove it sound
#[derive(Subcommand)]
pub enum Command {
    /// List the built-in suites and their options
    #[command(after_help = "Example:\n  edgeval suite list")]
    List(FormatFlag),
    /// Write tasks from your tools' schemas, as a .jsonl suite on standard output
    #[command(
        after_help = "Example:\n  edgeval suite generate tools.json --set tasks=200 > tasks.jsonl"
    )]
    Generate(Box<Generate>),
    /// Prove a suite with scripted agents, before paying for a run
    #[command(after_help = "Example:\n  edgeval suite check commuter --set tasks=100")]
    Check {
        #[command(flatten)]
        suite: Chosen,
        #[command(flatten)]
        format: FormatFlag,
    },
    /// Print each task as a line of JSON
    #[command(after_help = "Example:\n  edgeval suite tasks commuter --set lang=en")]
    Tasks(Chosen),
    /// Score lines of {id, calls: [{name, arguments}]} or {id, text} from standard input, in a
    /// single-turn suite
    #[command(after_help = "Example:\n  edgeval suite score bfcl --set data=DIR < calls.jsonl")]
    Score(Chosen),
}

#[derive(Args)]
pub struct SetFlag {
    /// A suite's option, as `edgeval suite list` shows them; may be repeated
    #[arg(long, value_name = "[SUITE.]KEY=VALUE")]
    pub set: Vec<String>,
}

#[derive(Args)]
pub struct Chosen {
    /// A suite, as `edgeval suite list` names it, or the path of your own
    suite: String,
    #[command(flatten)]
    set: SetFlag,
    #[command(flatten)]
    offline: OfflineFlag,
    #[command(flatten)]
    store: StoreFlag,
}

impl Chosen {
    fn open(&self) -> Result<Arc<dyn Suite>> {
        registry::open_one(
            &self.suite,
            &self.set.set,
            self.offline.is_on(),
            &self.store.db,
        )
    }

    fn open_each_bank(&self) -> Result<Vec<Arc<dyn Suite>>> {
        let names = std::slice::from_ref(&self.suite);
        registry::open(names, &self.set.set, self.offline.is_on(), &self.store.db)
    }
}

impl Command {
    pub fn run(&self, out: &mut dyn Write) -> Result<()> {
        match self {
            Self::List(format) => lists::suites().write(format.format, out)?,
            Self::Generate(command) => command.run(out)?,
            Self::Tasks(suite) => {
                for task in suite.open_each_bank()?.iter().flat_map(|it| it.tasks()) {
                    let line = joined(json!({"id": task.id}), task.data.clone());
                    writeln!(out, "{}", json_safe(&line.to_string()))?;
                }
            }
            Self::Score(suite) => {
                let suite = suite.open()?;
                check_single_turn(&*suite)?;
                for verdict in score_calls(&*suite, "standard input", &standard_input()?)? {
                    writeln!(out, "{}", json_safe(&verdict.to_string()))?;
                }
            }
            Self::Check { suite, format } => {
                let report = check(|| suite.open())?;
                suite_check(&report).write(format.format, out)?;
                if !report.holds() {
                    bail!("the suite fails its check, so its scores would mean nothing");
                }
            }
        }
        Ok(())
    }
}
