//! The commands that show or recompute what a store holds.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum};
use edgeval_models::prices::Prices;
use edgeval_models::remote::RetryPolicy;
use serde_json::json;
use tracing::{info, warn};

use super::engine::EngineFlags;
use super::judge::JudgeFlags;
use super::{FilterFlags, FormatFlag, PricesFlag, StoreFlag};
use crate::analysis::{Filter, Tally, compare, rows};
use crate::exchange::jsonl;
use crate::report::views::comparison::comparison;
use crate::report::views::errors::{By, errors};
use crate::report::views::table::{outdated_note, table};
use crate::report::views::tasks::tasks;
use crate::report::views::{html, show};
use crate::report::{Format, Grid};
use crate::run::registry::Scorers;
use crate::run::rescore::{reprice, rescore, warn_of_unmatched_prices};
use crate::run::runtime;
use crate::store::Store;
use crate::text::{counted, json_safe, terminal_safe};

#[derive(Clone, Copy, ValueEnum)]
enum View {
    /// A line for each suite, model and setting
    Model,
    /// A grid of tasks by models, with the hardest tasks first
    Task,
}

/// Print a row for each suite, model and setting in the store
#[derive(Args)]
#[command(after_help = "Example:\n  edgeval table --format md\n  edgeval table --by task")]
pub struct Table {
    /// What each line is
    #[arg(long, value_enum, default_value = "model")]
    by: View,
    /// The k of pass^k, the chance that k repeats of a task all pass [default: each row's repeats]
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    k: Option<u64>,
    #[command(flatten)]
    filter: FilterFlags,
    #[command(flatten)]
    store: StoreFlag,
    #[command(flatten)]
    format: FormatFlag,
}

/// The rows that a command shows, with a warning if their verdicts are out of date.
fn current_tallies(filter: &Filter, store: &Store) -> Result<Vec<Tally>> {
    let tallies = filter.tallies(store)?;
    warn_of_outdated(&tallies);
    Ok(tallies)
}

pub(super) fn warn_of_outdated(tallies: &[Tally]) {
    if let Some(note) = outdated_note(tallies) {
        warn!("{note}");
    }
}

impl Table {
    pub fn run(&self, out: &mut dyn Write) -> Result<()> {
        let tallies = current_tallies(&self.filter.filter(), &Store::read(&self.store.db)?)?;
        match self.by {
            View::Model => table(tallies, self.k).write(self.format.format, out),
            View::Task => tasks(tallies).write(self.format.format, out),
        }
    }
}

/// Compare two rows task by task: the difference, its interval and an exact test
#[derive(Args)]
#[command(after_help = "Example:\n  edgeval compare smollm2-1.7b,temp=0 openai:gpt-5.5,effort=low")]
pub struct Compare {
    /// A model, then after commas any of the table's fields that pick its row; or the row's setup
    /// id
    a: String,
    /// The row to hold it against
    b: String,
    /// Only this suite
    #[arg(long)]
    suite: Option<String>,
    #[command(flatten)]
    store: StoreFlag,
    #[command(flatten)]
    format: FormatFlag,
}

impl Compare {
    pub fn run(&self, out: &mut dyn Write) -> Result<()> {
        let filter = Filter::of_suite(self.suite.as_ref());
        let rows = rows(current_tallies(&filter, &Store::read(&self.store.db)?)?);
        comparison(&compare([&self.a, &self.b], &rows)?).write(self.format.format, out)
    }
}

/// Write one HTML page, with charts and every transcript, that works offline
#[derive(Args)]
#[command(after_help = "Example:\n  edgeval report --out report.html")]
pub struct Report {
    /// The file to write
    #[arg(long, value_name = "FILE", default_value = "report.html")]
    out: PathBuf,
    #[command(flatten)]
    filter: FilterFlags,
    #[command(flatten)]
    store: StoreFlag,
}

impl Report {
    pub fn run(&self) -> Result<()> {
        let store = Store::read(&self.store.db)?;
        self.store.write_beside(&self.out, |file| {
            Ok(file.write_all(
                html::report(&store, current_tallies(&self.filter.filter(), &store)?)?.as_bytes(),
            )?)
        })?;
        info!("wrote {}", terminal_safe(&self.out.display().to_string()));
        Ok(())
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
    #[command(flatten)]
    filter: FilterFlags,
    #[command(flatten)]
    store: StoreFlag,
    #[command(flatten)]
    format: FormatFlag,
}

impl Errors {
    pub fn run(&self, out: &mut dyn Write) -> Result<()> {
        let tallies = current_tallies(&self.filter.filter(), &Store::read(&self.store.db)?)?;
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
        let store = Store::read(&self.store.db)?;
        let Some(prefix) = &self.episode else {
            return show::list(&store, self.format.format, out);
        };
        let episode = store.load_by_prefix(prefix)?;
        match self.format.format {
            Format::Json => writeln!(
                out,
                "{}",
                json_safe(&format!("{:#}", jsonl::whole(&episode)))
            )?,
            Format::Text => write!(out, "{}", show::show(&episode))?,
            Format::Md | Format::Csv => {
                crate::error::refuse!("one episode is shown as text or json")
            }
        }
        Ok(())
    }
}

/// Score and diagnose the stored transcripts again; --prices reprices them, and --judge relabels
/// them
#[derive(Args)]
#[command(after_help = "Example:\n  edgeval rescore --db board.db")]
pub struct Rescore {
    #[command(flatten)]
    prices: PricesFlag,
    #[command(flatten)]
    judge: JudgeFlags,
    #[command(flatten)]
    store: StoreFlag,
    #[command(flatten)]
    format: FormatFlag,
    #[command(flatten)]
    engine: EngineFlags,
}

impl Rescore {
    pub fn run(&self, out: &mut dyn Write) -> Result<()> {
        let prices = Prices::load(self.prices.prices.as_deref())?;
        let judge = self
            .judge
            .open(&self.engine.model_options(RetryPolicy::default())?, true)?;
        let mut store = Store::open(&self.store.db)?;
        if let Some(judge) = judge {
            let judge = self.judge.judge(&*judge.model, &prices, None);
            runtime()?.block_on(judge.label_rows(&mut store, Scorers::default(), |_| true))?;
        }
        if self.prices.prices.is_some() {
            warn_of_unmatched_prices(&prices, &store, &[])?;
            info!(
                "{} episodes have a new price",
                reprice(&mut store, &prices)?
            );
        }
        let counts = rescore(&mut store, Scorers::default(), &prices)?;
        if counts.to_run_again > 0 {
            warn!(
                "{} would have gone on differently; each is an outage until its sweep is run again, \
                 and stays in `edgeval export --set-aside`",
                counted(counts.to_run_again, "episode")
            );
        }
        Grid::of(&["rescored", "changed", "skipped"], vec![json!(counts)])
            .write(self.format.format, out)
    }
}
