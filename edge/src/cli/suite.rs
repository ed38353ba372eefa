//! `edgeval suite`.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use clap::{Args, Subcommand};
use edgeval_models::chat::openai;
use edgeval_models::json::joined;
use edgeval_models::suggest;
use serde_json::{Value, json};

use super::{FormatFlag, OfflineFlag, StoreFlag, standard_input};
use crate::check::{Finding, check, play};
use crate::diagnose::Diagnosis;
use crate::input::parse_records;
use crate::refuse;
use crate::report::Grid;
use crate::scripted::Scripted;
use crate::suite::{self, BUILT_IN, Entry, Suite, Task};

/// List suites, print their tasks, score calls made elsewhere, or prove them sound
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
    /// Score lines of {id, calls: [{name, arguments}]} or {id, text} from standard input, in a single-turn suite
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
        Ok(suite::open(std::slice::from_ref(&self.suite), &self.set.set, self.offline.is_on(), &self.store.db)?
            .remove(0))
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

/// A verdict for each line, or else none, so that bad input is never half scored.
fn score(suite: &dyn Suite) -> Result<Vec<Value>> {
    if suite.about().max_turns.is_some() {
        refuse!("{} takes several turns, so a list of calls cannot be scored; use `edgeval run`", suite.about().name);
    }
    let tasks: BTreeMap<&str, &Task> = suite.tasks().iter().map(|task| (task.id.as_str(), task)).collect();
    let verdict = |line: &Value| {
        let id = line["id"].as_str().map_or_else(|| line["id"].to_string(), str::to_owned);
        let task = tasks
            .get(id.as_str())
            .with_context(|| format!("there is no task `{id}`; {}", suggest(&id, tasks.keys().copied())))?;
        let calls =
            Some(&line["calls"]).filter(|calls| calls.is_array() || (calls.is_null() && line["text"].is_string()));
        let reply = openai::read_reply(
            &json!({"tool_calls": calls.context("`calls` must be a list")?, "content": line["text"].as_str()}),
        )?;
        let transcript = play(suite, task, &Scripted::playing("given", vec![reply]));
        let score = suite.score(task, &transcript)?;
        let diagnosis = Diagnosis::new(suite, task, &transcript, &[], score.passed)?;
        let misfiled = diagnosis.misfiled.is_some();
        Ok(
            json!({"id": line["id"], "passed": score.passed, "reason": score.reason, "findings": diagnosis.findings, "misfiled": misfiled, "marks": score.marks}),
        )
    };
    parse_records("standard input", &standard_input()?)?.iter().map(|record| record.read(verdict)).collect()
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
            Self::Score(suite) => score(&*suite.open()?)?.iter().try_for_each(|verdict| writeln!(out, "{verdict}"))?,
            Self::Check { suite, format } => {
                let report = check(|| suite.open())?;
                let record = |prefix: &str, Finding { check, cases, failures }: &Finding| {
                    let result =
                        failures.first().map_or(if *cases == 0 { "not tried" } else { "ok" }.into(), |first| {
                            format!("{} FAILED, such as {first}", failures.len())
                        });
                    json!({"check": format!("{prefix}{check}"), "cases": cases, "result": result, "failures": failures})
                };
                let agents = report
                    .agents
                    .iter()
                    .map(|finding| record("", finding))
                    .chain(report.behaviours.iter().map(|finding| record("labelled: ", finding)));
                let records =
                    agents.chain(report.wrong_answers.iter().map(|finding| record("refused: ", finding))).collect();
                let mut grid = Grid::of(&["check", "cases", "result"], records);
                let refused = report.wrong_answers.iter().filter(|finding| finding.failures.is_empty()).count();
                if report.behaviours.is_empty() && !report.wrong_answers.is_empty() {
                    grid.notes.push(format!(
                        "{refused} of {} kinds of wrong answer were refused.",
                        report.wrong_answers.len()
                    ));
                }
                grid.notes.extend(report.unproved.iter().map(|why| format!("Not given to oracle: {why}.")));
                grid.write(format.format, out)?;
                if !report.holds() {
                    bail!("the suite fails its check, so its scores would mean nothing");
                }
            }
        }
        Ok(())
    }
}
