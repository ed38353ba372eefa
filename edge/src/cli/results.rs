//! The commands that work on a store alone.

use std::collections::BTreeSet;
use std::io::Write;

use anyhow::Result;
use clap::{Args, ValueEnum};
use edgeval_models::suggest;
use serde_json::json;

use super::{FormatFlag, StoreFlag};
use crate::report::errors::{By, errors};
use crate::report::{Format, Grid, export, short, show::show, table::table};
use crate::store::{Store, Tally};

/// Print a row for each suite, model and setting in the store
#[derive(Args)]
#[command(after_help = "Example:\n  edgeval table --format md")]
pub struct Table {
    #[command(flatten)]
    store: StoreFlag,
    #[command(flatten)]
    format: FormatFlag,
}

impl Table {
    pub fn run(&self, out: &mut dyn Write) -> Result<()> {
        table(Store::open(&self.store.db)?.tallies()?).write(self.format.format, out)
    }
}

/// Name the fields that go wrong, how, and how often
#[derive(Args)]
#[command(after_help = "Example:\n  edgeval errors\n  edgeval errors --by depth --format csv")]
pub struct Errors {
    /// What each line counts
    #[arg(long, value_enum, default_value = "path")]
    by: By,
    /// Kinds of mistake shown for each row of the table; CSV and JSON have all
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: usize,
    /// Only this suite
    #[arg(long)]
    suite: Option<String>,
    /// Only this model, as the table names it
    #[arg(long, value_name = "M")]
    model: Option<String>,
    #[command(flatten)]
    store: StoreFlag,
    #[command(flatten)]
    format: FormatFlag,
}

/// Keeps the rows with the wanted name, of which there must be some.
pub fn only(tallies: &mut Vec<Tally>, what: &str, wanted: Option<&String>, name: fn(&Tally) -> &str) -> Result<()> {
    let Some(wanted) = wanted else { return Ok(()) };
    let names: BTreeSet<&str> = tallies.iter().map(name).collect();
    if !names.contains(wanted.as_str()) {
        crate::refuse!("the store has no {what} `{wanted}`; {}", suggest(wanted, names));
    }
    tallies.retain(|tally| name(tally) == wanted);
    Ok(())
}

impl Errors {
    pub fn run(&self, out: &mut dyn Write) -> Result<()> {
        let mut tallies = Store::open(&self.store.db)?.tallies()?;
        only(&mut tallies, "suite", self.suite.as_ref(), |tally| &tally.suite.name)?;
        only(&mut tallies, "model", self.model.as_ref(), |tally| &tally.setup.model.name)?;
        errors(tallies, self.by, self.top).write(self.format.format, out)
    }
}

/// Print an episode's transcript and why it passed or failed, or list the episodes
#[derive(Args)]
#[command(after_help = "Example:\n  edgeval show\n  edgeval show 3fa9c1")]
pub struct Show {
    /// The start of an episode's id
    episode: Option<String>,
    #[command(flatten)]
    store: StoreFlag,
    #[command(flatten)]
    format: FormatFlag,
}

impl Show {
    pub fn run(&self, out: &mut dyn Write) -> Result<()> {
        let store = Store::open(&self.store.db)?;
        let Some(prefix) = &self.episode else {
            let summary = |key: &String| {
                let mut summary = export::summary(&store.episode(key)?);
                summary["episode"] = json!(short(key));
                anyhow::Ok(summary)
            };
            let records = store.keys("")?.iter().map(summary).collect::<Result<_>>()?;
            let fields = ["episode", "suite", "task", "model", "temperature", "repeat", "passed", "reason"];
            return Grid::of(&fields, records).write(self.format.format, out);
        };
        let episode = store.find(prefix)?;
        match self.format.format {
            Format::Json => writeln!(out, "{:#}", export::whole(&episode))?,
            Format::Text => write!(out, "{}", show(&episode))?,
            Format::Md | Format::Csv => crate::refuse!("one episode is shown as text or json"),
        }
        Ok(())
    }
}

/// Score and diagnose the stored transcripts again, with no model
#[derive(Args)]
#[command(after_help = "Example:\n  edgeval rescore --db board.db")]
pub struct Rescore {
    #[command(flatten)]
    store: StoreFlag,
    #[command(flatten)]
    format: FormatFlag,
}

impl Rescore {
    pub fn run(&self, out: &mut dyn Write) -> Result<()> {
        let counts = Store::open(&self.store.db)?.rescore()?;
        Grid::of(&["rescored", "changed", "skipped"], vec![json!(counts)]).write(self.format.format, out)
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum ExportFormat {
    /// A line for each episode, with its messages in OpenAI's chat form
    Jsonl,
}

/// Write out every episode
#[derive(Args)]
#[command(after_help = "Example:\n  edgeval export --format jsonl > episodes.jsonl")]
pub struct Export {
    #[command(flatten)]
    store: StoreFlag,
    /// What to write
    #[arg(long, value_enum, default_value = "jsonl")]
    format: ExportFormat,
}

impl Export {
    pub fn run(&self, out: &mut dyn Write) -> Result<()> {
        let store = Store::open(&self.store.db)?;
        for key in store.keys("")? {
            match self.format {
                ExportFormat::Jsonl => writeln!(out, "{}", export::whole(&store.episode(&key)?))?,
            }
        }
        Ok(())
    }
}
