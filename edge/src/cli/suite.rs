//! `edgeval suite`.

use std::io::Write;
use std::sync::Arc;

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::{FormatFlag, OfflineFlag};
use crate::check::{Finding, check};
use crate::report::Grid;
use crate::report::table::joined;
use crate::suite::{self, BUILT_IN, Entry, Suite};

/// List suites, print their tasks, or prove them sound
#[derive(Subcommand)]
pub enum Command {
    /// List the built-in suites and their options
    #[command(after_help = "Example:\n  edgeval suite list")]
    List(FormatFlag),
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
}

#[derive(Args)]
pub struct SetFlag {
    /// A suite's option, as `edgeval suite list` shows them; may be repeated
    #[arg(long, value_name = "[SUITE.]KEY=VALUE")]
    pub set: Vec<String>,
}

#[derive(Args)]
pub struct Chosen {
    /// A suite, as `edgeval suite list` names it
    suite: String,
    #[command(flatten)]
    set: SetFlag,
    #[command(flatten)]
    offline: OfflineFlag,
}

impl Chosen {
    fn open(&self) -> Result<Arc<dyn Suite>> {
        Ok(suite::open(std::slice::from_ref(&self.suite), &self.set.set, self.offline.is_on())?.remove(0))
    }
}

fn list() -> Grid {
    let record = |entry: &Entry| {
        let options: Value = entry.options.iter().copied().collect();
        json!({"name": entry.name, "version": entry.version, "exposure": entry.exposure, "summary": entry.summary, "options": options})
    };
    let mut grid = Grid::of(&["name", "version", "exposure", "summary"], BUILT_IN.iter().map(record).collect());
    for entry in &BUILT_IN {
        grid.notes.extend(entry.options.iter().map(|(key, meaning)| format!("--set {}.{key}: {meaning}", entry.name)));
    }
    grid
}

impl Command {
    pub fn run(&self, out: &mut dyn Write) -> Result<()> {
        match self {
            Self::List(format) => list().write(format.format, out)?,
            Self::Tasks(suite) => {
                for task in suite.open()?.tasks() {
                    writeln!(out, "{}", joined(json!({"id": task.id}), task.data.clone()))?;
                }
            }
            Self::Check { suite, format } => {
                let report = check(|| suite.open())?;
                let record = |prefix: &str, Finding { check, cases, failures }: &Finding| {
                    let result = failures
                        .first()
                        .map_or("ok".into(), |first| format!("{} FAILED, such as {first}", failures.len()));
                    json!({"check": format!("{prefix}{check}"), "cases": cases, "result": result, "failures": failures})
                };
                let agents = report.agents.iter().map(|finding| record("", finding));
                let records =
                    agents.chain(report.wrong_answers.iter().map(|finding| record("refused: ", finding))).collect();
                let mut grid = Grid::of(&["check", "cases", "result"], records);
                let refused = report.wrong_answers.iter().filter(|finding| finding.failures.is_empty()).count();
                grid.notes
                    .push(format!("{refused} of {} kinds of wrong answer were refused.", report.wrong_answers.len()));
                grid.write(format.format, out)?;
                if !report.holds() {
                    bail!("the suite fails its check, so its scores would mean nothing");
                }
            }
        }
        Ok(())
    }
}
