//! The commands that move episodes into and out of a store.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Args, ValueEnum};

use super::{FilterFlags, FormatFlag, StoreFlag};
use crate::analysis::rows;
use crate::error::refuse;
use crate::exchange::{self, Choices, import, inspect, jsonl, merge};
use crate::report::views::ingested::ingested;
use crate::report::views::table;
use crate::store::{Keep, Store};
use crate::text::terminal_safe;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum ExportFormat {
    /// A line for each episode, with its messages in OpenAI's chat form
    Jsonl,
    /// An Inspect AI log for each row of the table, for `inspect view`
    Inspect,
}

/// Write out every episode
#[derive(Args)]
#[command(
    after_help = "Example:\n  edgeval export --format jsonl > episodes.jsonl\n  edgeval export \
        --format inspect && inspect view"
)]
pub struct Export {
    /// What to write
    #[arg(long, value_enum, default_value = "jsonl")]
    format: ExportFormat,
    /// The file for jsonl [default: standard output], or the folder for inspect [default: logs]
    #[arg(long, value_name = "PATH")]
    out: Option<PathBuf>,
    /// Instead, the episodes that lost a conflict in a merge or an import, or were run again after
    /// a correction
    #[arg(long, conflicts_with_all = ["suite", "model"])]
    set_aside: bool,
    #[command(flatten)]
    filter: FilterFlags,
    #[command(flatten)]
    store: StoreFlag,
}

impl Export {
    fn lines(&self, store: &Store, out: &mut dyn Write) -> Result<()> {
        if self.set_aside {
            jsonl::write_set_aside(store, out)
        } else {
            jsonl::write_all(store, &self.filter.filter(), out)
        }
    }

    pub fn run(&self, out: &mut dyn Write) -> Result<()> {
        let store = Store::read(&self.store.db)?;
        match (self.format, &self.out) {
            (ExportFormat::Jsonl, None) => self.lines(&store, out),
            (ExportFormat::Jsonl, Some(path)) => self
                .store
                .write_beside(path, |file| self.lines(&store, file)),
            (ExportFormat::Inspect, _) if self.set_aside => {
                refuse!("--set-aside is written only as jsonl")
            }
            (ExportFormat::Inspect, folder) => {
                let folder = folder.as_deref().unwrap_or(Path::new("logs"));
                let rows = rows(self.filter.filter().tallies(&store)?);
                let is_one_file = folder.extension().is_some_and(|it| it == "eval");
                if (is_one_file && rows.len() != 1)
                    || folder.extension().is_some_and(|it| it == "json")
                {
                    refuse!(
                        "there is a .eval log for each of {} rows, so --out must name a folder",
                        rows.len()
                    );
                }
                for row in &rows {
                    let mut log = inspect::log(&store, row, &table::record(row, &[], None))?;
                    let path = if is_one_file {
                        folder.into()
                    } else {
                        folder.join(log.file_name)
                    };
                    self.store.write_beside(&path, |file| {
                        Ok(std::io::copy(&mut log.content, file).map(drop)?)
                    })?;
                    writeln!(out, "{}", terminal_safe(&path.display().to_string()))?;
                }
                Ok(())
            }
        }
    }
}

/// Add other harnesses' results: Inspect AI logs, exported lines, or a CSV of scores
#[derive(Args)]
#[command(
    after_help = "Example:\n  edgeval import logs/*.eval scores.csv --suite metro_task=commuter"
)]
pub struct Import {
    /// .eval, .json, .jsonl or .csv files
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The suite to show the rows under, for all tasks or for one; may be repeated [default: the
    /// log's task]
    #[arg(long, value_name = "[TASK=]SUITE", value_parser = suite_name)]
    suite: Vec<String>,
    /// Which of an Inspect log's scores counts, as NAME or NAME.PART [default: its first]
    #[arg(long, value_name = "NAME")]
    scorer: Option<String>,
    /// The lowest score that is a pass [default: 1]
    #[arg(long, value_name = "X", allow_negative_numbers = true, value_parser = exchange::number)]
    pass_at: Option<f64>,
    /// Where an episode differs from the one stored, let the file's count
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    store: StoreFlag,
    #[command(flatten)]
    format: FormatFlag,
}

fn suite_name(text: &str) -> Result<String, &'static str> {
    if text.split('=').any(|part| part.trim().is_empty()) {
        Err("use SUITE, or TASK=SUITE")
    } else {
        Ok(text.into())
    }
}

impl Import {
    pub fn run(&self, out: &mut dyn Write) -> Result<()> {
        let choices = Choices {
            suites: self.suite.clone(),
            scorer: self.scorer.clone(),
            pass_at: self.pass_at,
        };
        let keep = if self.replace {
            Keep::Incoming
        } else {
            Keep::Stored
        };
        ingested(&import(&self.store.db, &self.files, &choices, keep)?)
            .write(self.format.format, out)
    }
}

/// Join other stores into this one. The order does not matter, nor does merging one twice
#[derive(Args)]
#[command(after_help = "Example:\n  edgeval merge orin.db thor.db --db all.db")]
pub struct Merge {
    /// The stores to read, which are left as they are
    #[arg(required = true, value_name = "DB")]
    sources: Vec<PathBuf>,
    #[command(flatten)]
    store: StoreFlag,
    #[command(flatten)]
    format: FormatFlag,
}

impl Merge {
    pub fn run(&self, out: &mut dyn Write) -> Result<()> {
        // `merge *.db` names the store itself too.
        let sources: Vec<&Path> = self
            .sources
            .iter()
            .map(PathBuf::as_path)
            .filter(|path| !self.store.is(path))
            .collect();
        ingested(&merge(&self.store.db, &sources)?).write(self.format.format, out)
    }
}
