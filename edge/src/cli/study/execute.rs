//! Runs a study's jobs, one after another.

use std::io::Write;

use anyhow::Result;
use tracing::{info, warn};

use super::conclude::Progress;
use super::{Job, Study};
use crate::analysis::Tally;
use crate::cli::run::LineUp;
use crate::error::refuse;
use crate::report::Format;
use crate::report::views::dry_run;
use crate::run::registry::Scorers;
use crate::run::runtime;
use crate::run::sweep::Sweep;
use crate::store::Store;

impl Job {
    fn run(&self, mut sweep: Sweep, progress: &mut Progress) -> Result<()> {
        let LineUp { models, judge } = self.line_up(&sweep)?;
        if self.run.latency && models.iter().any(|it| it.identity().origin.is_scripted()) {
            warn!("a script is no model, so --latency does not time it");
        }
        progress
            .models
            .extend(models.iter().map(|it| it.identity().clone()));
        let mut store = Store::create(&self.run.store.db)?;
        sweep.afresh_through = self.is_afresh().then_some(store.last_run()?);
        let runtime = runtime()?;
        let mut outcome = runtime.block_on(sweep.run(&mut store, models))?;
        if let Some(judge) = judge {
            let budget = sweep.max_cost.map(|max_cost| max_cost - outcome.dollars);
            let judge = self.run.judge.judge(&*judge.model, &sweep.prices, budget);
            let is_own = |tally: &Tally| outcome.rows.contains(&tally.ids());
            // The table is printed even if the judge fails.
            match runtime.block_on(judge.label_rows(&mut store, Scorers::default(), is_own)) {
                Ok(dollars) => outcome.dollars += dollars,
                Err(error) => progress.judge_failure = Some(error),
            }
        }
        progress.add_to_gate(self, &outcome, &store)?;
        progress.outcome.add(outcome);
        Ok(())
    }
}

impl Study {
    pub fn execute(&self, out: &mut dyn Write) -> Result<()> {
        let common = self.common();
        self.jobs.iter().try_for_each(Job::check_values)?;
        let sweeps = (0..self.jobs.len()).map(|index| self.sweep(index, true));
        let mut sweeps = sweeps.collect::<Result<Vec<_>>>()?;
        self.check_shared_tasks(&sweeps)?;
        if common.dry_run {
            let Some(format) = common.format.plain() else {
                refuse!("--dry-run has no results to give as junit");
            };
            let grid = dry_run::dry_run(&self.plan(&mut sweeps)?);
            self.write_title(format, out)?;
            return grid.write(format, out);
        }
        if self.has_file() {
            let mut plan = Vec::new();
            dry_run::plan(&self.plan(&mut sweeps)?).write(Format::Text, &mut plan)?;
            info!("{}", String::from_utf8_lossy(&plan));
        }

        let mut progress = Progress::default();
        for (index, (job, mut sweep)) in self.jobs.iter().zip(sweeps).enumerate() {
            if self.waits_for_mcq(index) {
                sweep = self.sweep(index, false)?;
            }
            let left = self.max_cost.map(|all| all - progress.outcome.dollars);
            sweep.max_cost = sweep.max_cost.into_iter().chain(left).reduce(f64::min);
            if !sweep.suites.is_empty() {
                job.run(sweep, &mut progress)?;
            }
        }
        self.conclude(progress, out)
    }
}
