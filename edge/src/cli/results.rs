//! The commands that show or recompute what a store holds.

use std::io::Write;

use anyhow::Result;
use clap::{ArgMatches, Args, ValueEnum};
use edgeval_models::prices::Prices;
use edgeval_models::remote::RetryPolicy;
use serde_json::json;
use tracing::{info, warn};

use super::engine::EngineFlags;
use super::gate::{ResultsFormatFlag, enforce, share};
use super::judge::JudgeFlags;
use super::study::{Shown, StudyFlag};
use super::{FilterFlags, FormatFlag, PricesFlag, StoreFlag};
use crate::analysis::{Filter, Gate, Tally, compare, rows, unpaired};
use crate::exchange::jsonl;
use crate::report::views::comparison::comparison;
use crate::report::views::errors::{By, errors};
use crate::report::views::table::{outdated_note, table};
use crate::report::views::tasks::tasks;
use crate::report::views::{gate, junit, show, suites};
use crate::report::{Format, Grid, write_heading};
use crate::run::carry_over::carry_over;
use crate::run::registry::{self, Scorers};
use crate::run::rescore::{reprice, rescore, warn_of_unmatched_prices};
use crate::run::runtime;
use crate::store::Store;
use crate::text::{counted, json_safe};

#[derive(Clone, Copy, ValueEnum)]
enum View {
    /// A line for each suite, model and setting
    Model,
    /// A grid of tasks by models, with the hardest tasks first
    Task,
    /// A grid of models by suites
    Suite,
}

/// Print a row for each suite, model and setting in the store
#[derive(Args)]
#[command(
    after_help = "Example:\n  edgeval table --format md\n  edgeval table study.toml --by suite"
)]
pub struct Table {
    #[command(flatten)]
    study: StudyFlag,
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
    format: ResultsFormatFlag,
}

pub(super) fn warn_of_outdated(tallies: &[Tally]) {
    if let Some(note) = outdated_note(tallies) {
        warn!("{note}");
    }
}

impl Table {
    pub fn run(&self, given: &ArgMatches, out: &mut dyn Write) -> Result<()> {
        let Shown {
            store,
            tallies,
            title,
            ..
        } = self.study.open(&self.store, &self.filter, given)?;
        let Some(format) = self.format.plain() else {
            return junit::of_rows(&store, &rows(tallies), title.as_deref(), None, out);
        };
        if let Some(title) = &title {
            write_heading(title, format, out)?;
        }
        let grid = match self.by {
            View::Model => table(tallies, self.k),
            View::Task => tasks(tallies),
            View::Suite => suites::suites(tallies),
        };
        grid.write(format, out)
    }
}

/// Compare two rows task by task: the difference, its interval and an exact test
#[derive(Args)]
#[command(
    after_help = "Example:\n  edgeval compare smollm2-1.7b,temp=0 openai:gpt-5.5,effort=low\n  edgeval compare last-week today --fail-on-regression"
)]
pub struct Compare {
    /// A label; or a model, then after commas any of the table's fields that pick its row; or the
    /// row's setup id
    a: String,
    /// The row to hold it against
    b: String,
    /// Only this suite
    #[arg(long)]
    suite: Option<String>,
    /// Exit with 3 if B scores below A, by a drop that the test supports
    #[arg(long)]
    fail_on_regression: bool,
    /// The drop that is allowed, as a share: 0.05 is five points
    #[arg(
        long,
        value_name = "SHARE",
        default_value_t = 0.0,
        requires = "fail_on_regression",
        allow_negative_numbers = true,
        value_parser = share
    )]
    margin: f64,
    #[command(flatten)]
    store: StoreFlag,
    #[command(flatten)]
    format: ResultsFormatFlag,
}

impl Compare {
    pub fn run(&self, out: &mut dyn Write) -> Result<()> {
        let filter = Filter::of_suite(self.suite.as_ref());
        let tallies = filter.tallies(&Store::read(&self.store.db)?)?;
        warn_of_outdated(&tallies);
        let rows = rows(tallies);
        let comparisons = compare([&self.a, &self.b], &rows)?;
        let unpaired = unpaired(&self.a, &rows, &comparisons)?;
        let gate = Gate::of_comparisons(&comparisons, &unpaired, self.margin);
        let Some(format) = self.format.plain() else {
            let written = junit::of_gate(&gate, out);
            return enforce(Some(&gate).filter(|_| self.fail_on_regression)).and(written);
        };
        let mut grid = comparison(&comparisons);
        if !self.fail_on_regression {
            return grid.write(format, out);
        }
        gate::add_regressions(&mut grid, &gate);
        let written = gate::write(&gate, format, out).and_then(|()| grid.write(format, out));
        enforce(Some(&gate)).and(written)
    }
}

/// Name the fields that go wrong, how, and how often
#[derive(Args)]
#[command(after_help = "Example:\n  edgeval errors\n  edgeval errors --by depth --format csv")]
pub struct Errors {
    #[command(flatten)]
    study: StudyFlag,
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
    pub fn run(&self, given: &ArgMatches, out: &mut dyn Write) -> Result<()> {
        let Shown { tallies, title, .. } = self.study.open(&self.store, &self.filter, given)?;
        if let Some(title) = &title {
            write_heading(title, self.format.format, out)?;
        }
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
    /// Folder suites whose scorers have been edited, and are to be run on their stored episodes
    #[arg(value_name = "FOLDER")]
    folders: Vec<String>,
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
        let offline = self.engine.offline.is_on();
        let mut changed = 0;
        for suite in registry::open(&self.folders, &[], offline, &self.store.db)? {
            changed += runtime()?.block_on(carry_over(&mut store, &*suite))?;
        }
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
        let mut counts = rescore(&mut store, Scorers::default(), &prices)?;
        counts.changed += changed;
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
