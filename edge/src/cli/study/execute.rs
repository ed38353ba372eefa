//! Checks a study, plans it, runs it, and holds its rows to their gates.

use std::collections::HashSet;
use std::io::Write;

use anyhow::{Result, bail};
use edgeval_models::{Identity, Origin, SCRIPTED, Spec};
use tracing::{error, info, warn};

use super::keys::Source;
use super::{Job, Study};
use crate::analysis::{Check, Gate, Row, Tally, rows, tallies};
use crate::cli::gate::enforce;
use crate::cli::results::warn_of_outdated;
use crate::cli::run::LineUp;
use crate::cli::sweep::{report_failures, report_spending};
use crate::error::refuse;
use crate::input::study::error_at;
use crate::report::views::dry_run::{self, PlanLine};
use crate::report::views::{gate, junit, table};
use crate::report::{Format, write_heading};
use crate::run::registry::Scorers;
use crate::run::runtime;
use crate::run::sweep::{Estimate, Outcome, Sweep};
use crate::store::Store;
use crate::text::counted;

/// The option of `sycophancy` that reads the results of `mcq`.
const KNOWN: &str = "sycophancy.known=";

const ALL_ARE_RUN: &str = "every episode is run";

/// What the jobs so far have come to.
#[derive(Default)]
struct Progress {
    outcome: Outcome,
    models: Vec<Identity>,
    has_gate: bool,
    /// The lowest score that a row may have, by the row's ids.
    thresholds: Vec<((i64, i64), f64)>,
    /// Why a job with a gate did not get through its episodes.
    unfinished: Vec<Check>,
    judge_failure: Option<anyhow::Error>,
}

impl Job {
    /// Refuses a setting or a model's name at its own line, before anything is downloaded.
    fn check_values(&self) -> Result<()> {
        let Some(place) = &self.place else {
            return Ok(());
        };
        for setting in place
            .settings
            .iter()
            .filter(|it| it.source != Source::CommandLine)
        {
            for (flags, line) in setting.each_alone() {
                let Ok(flags) = flags else { continue };
                let run = flags.run;
                let check = || {
                    let names = run.models.iter().chain(&run.judge.judge);
                    for name in names.filter(|name| !SCRIPTED.contains(&name.as_str())) {
                        Spec::parse(name)?;
                    }
                    run.model_options()?;
                    run.settings().map(drop)
                };
                check().map_err(|error| error_at(&place.path, line, format!("{error:#}")))?;
            }
        }
        Ok(())
    }

    fn is_afresh(&self) -> bool {
        self.run.fresh || self.run.latency
    }

    fn line_up(&self, sweep: &Sweep) -> Result<LineUp> {
        self.run.line_up(sweep).map_err(|error| self.locate(error))
    }

    /// `is_new` refuses the keys of earlier jobs' episodes, which are not counted again.
    fn plan(
        &self,
        sweep: &Sweep,
        stored: Option<&Store>,
        tallies: &[Tally],
        is_new: &mut dyn FnMut(&str) -> bool,
    ) -> Result<Vec<PlanLine>> {
        let LineUp { models, .. } = self.line_up(sweep)?;
        let counts = sweep.count_where(stored, &models, is_new);
        let mut counts = counts.map_err(|error| self.locate(error))?;
        for model in models.iter().filter(|_| !self.run.dry_run) {
            let Identity { name, origin } = model.identity();
            let has_work = counts
                .iter()
                .any(|it| it.missing > 0 && it.setup.model.origin == *origin);
            // For a served model, this only looks for its key.
            if has_work && matches!(origin, Origin::Remote { .. }) {
                model
                    .prepare(None)
                    .map_err(|error| self.locate(error.within(name).into()))?;
            }
        }
        counts.retain(|count| count.episodes > 0 || self.place.is_none());
        let line = |count| {
            let estimate = Estimate::of(&count, tallies, &sweep.prices);
            (count, estimate)
        };
        Ok(counts.into_iter().map(line).collect())
    }

    /// Notes what the job's gate is to hold it to.
    fn add_to_gate(&self, outcome: &Outcome, store: &Store, progress: &mut Progress) -> Result<()> {
        let Some(lowest) = self.run.fail_under else {
            return Ok(());
        };
        progress.has_gate = true;
        let setups = store.setups()?;
        for &(suite_id, setup_id) in &outcome.rows {
            let setup = &setups[&setup_id];
            // A model that no longer answers at its address is not the one under test.
            let answering = store
                .last_served(&setup.model.origin)?
                .and_then(|it| it.label);
            if setup.harness.served_as == answering {
                progress.thresholds.push(((suite_id, setup_id), lowest));
            }
        }
        let mut causes: Vec<String> = outcome.abandoned.iter().map(ToString::to_string).collect();
        if outcome.unaffordable > 0 {
            let left = counted(outcome.unaffordable, "episode");
            causes.push(format!("--max-cost left {left} unrun"));
        }
        // The rows do not show these, since they keep their earlier results.
        if self.is_afresh() && !outcome.errored.is_empty() {
            let episodes = counted(outcome.errored.len(), "episode");
            causes.push(format!("{episodes} ended in an outage"));
        }
        let checks = causes
            .into_iter()
            .map(|why| Check::failed(ALL_ARE_RUN, why));
        progress.unfinished.extend(checks);
        Ok(())
    }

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
        self.add_to_gate(&outcome, &store, progress)?;
        progress.outcome.add(outcome);
        Ok(())
    }
}

impl Progress {
    /// A row that several jobs have is held to the highest of their thresholds.
    fn gate(&mut self, rows: &[Row]) -> Gate {
        let check = |row: &Row| {
            let own = self.thresholds.iter().filter(|it| it.0 == row.tally.ids());
            Some(Check::of_row(row, own.map(|it| it.1).reduce(f64::max)?))
        };
        let mut checks: Vec<Check> = rows.iter().filter_map(check).collect();
        checks.append(&mut self.unfinished);
        if checks.is_empty() {
            checks.push(Check::failed(ALL_ARE_RUN, "there was none to run".into()));
        }
        Gate { checks }
    }

    fn failure(self, rows: &[Row]) -> Result<()> {
        self.judge_failure.map_or(Ok(()), Err)?;
        let is_paused = self.outcome.unaffordable > 0;
        report_failures(self.outcome)?;
        match rows.iter().map(|row| row.tally.unjudged as usize).sum() {
            unjudged @ 1.. if !is_paused => bail!(
                "{} got no verdict from the judge; the same command asks it again",
                counted(unjudged, "episode")
            ),
            _ => Ok(()),
        }
    }
}

impl Study {
    /// Whether a job's questions depend on the results of an earlier one.
    fn waits_for_mcq(&self, index: usize) -> bool {
        let runs_mcq = |job: &Job| job.run.suites.iter().any(|name| name == "mcq");
        self.jobs[..index].iter().any(runs_mcq)
            && self.jobs[index]
                .run
                .set
                .set
                .iter()
                .any(|it| it.starts_with(KNOWN))
    }

    /// A job's sweep. With `is_early`, one that waits for `mcq` may stand in with all its questions.
    pub(super) fn sweep(&self, index: usize, is_early: bool) -> Result<Sweep> {
        let job = &self.jobs[index];
        let mut options = job.run.set.set.clone();
        let mut sweep = job.sweep_with(&options);
        if sweep.is_err() && is_early && self.waits_for_mcq(index) {
            options.retain(|option| !option.starts_with(KNOWN));
            sweep = job.sweep_with(&options);
        }
        sweep
    }

    fn plan(&self, sweeps: &mut [Sweep]) -> Result<Vec<PlanLine>> {
        let path = &self.common().store.db;
        let stored = path.exists().then(|| Store::read(path)).transpose()?;
        let tallies = stored
            .as_ref()
            .map(tallies)
            .transpose()?
            .unwrap_or_default();
        let mut seen = HashSet::new();
        let mut lines = Vec::new();
        for (job, sweep) in self.jobs.iter().zip(sweeps) {
            // Each warning is given once, when the sweep is run.
            sweep.is_quiet = !job.run.dry_run;
            sweep.afresh_through = job.is_afresh().then_some(i64::MAX);
            let mut is_new =
                |key: &str| self.jobs.len() == 1 || seen.insert(key.to_owned()) || job.is_afresh();
            lines.extend(job.plan(sweep, stored.as_ref(), &tallies, &mut is_new)?);
            sweep.is_quiet = false;
        }
        for (count, _) in &mut lines {
            count.setup.model.name = self.display_name(&count.setup.model.name);
        }
        Ok(lines)
    }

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
        if self.jobs[0].place.is_some() {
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

    fn write_title(&self, format: Format, out: &mut dyn Write) -> Result<()> {
        self.title
            .iter()
            .try_for_each(|title| write_heading(title, format, out))
    }

    fn write(
        &self,
        store: &Store,
        rows: &[Row],
        gate: Option<&Gate>,
        out: &mut dyn Write,
    ) -> Result<()> {
        let Some(format) = self.common().format.plain() else {
            return junit::of_rows(store, rows, self.title.as_deref(), gate, out);
        };
        self.write_title(format, out)?;
        if let Some(gate) = gate {
            gate::write(gate, format, out)?;
        }
        table::of_rows(rows, None).write(format, out)
    }

    fn conclude(&self, mut progress: Progress, out: &mut dyn Write) -> Result<()> {
        let store = Store::read(&self.common().store.db)?;
        let mut tallies = tallies(&store)?;
        tallies.retain(|tally| progress.outcome.rows.contains(&tally.ids()));
        for stored in tallies.iter_mut().map(|tally| &mut tally.setup.model) {
            let own = progress.models.iter().find(|it| it.origin == stored.origin);
            if let Some(own) = own.filter(|_| self.jobs[0].place.is_some()) {
                stored.name = self.display_name(&own.name);
            }
        }
        warn_of_outdated(&tallies);
        let rows = rows(tallies);
        let gate = progress.has_gate.then(|| progress.gate(&rows));
        let written = self.write(&store, &rows, gate.as_ref(), out);
        report_spending(&progress.outcome);
        // A failed gate sets the exit code, even if its reader has gone or the sweep has failed too.
        match (enforce(gate.as_ref()), progress.failure(&rows)) {
            (Err(gate), Err(failure)) => {
                error!("{failure:#}");
                Err(gate)
            }
            (gate, failure) => gate.and(written).and(failure),
        }
    }
}
