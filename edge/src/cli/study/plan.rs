//! Opens and checks all that a study needs, and counts what is left to run.

use std::collections::HashSet;

use anyhow::Result;
use edgeval_models::{Identity, Origin, SCRIPTED, Spec};

use super::{Job, Study};
use crate::analysis::{Tally, tallies};
use crate::cli::run::LineUp;
use crate::input::study::error_at;
use crate::report::views::dry_run::PlanLine;
use crate::run::sweep::{Estimate, Sweep};
use crate::store::Store;

/// The option of `sycophancy` that reads the results of `mcq`.
const KNOWN: &str = "sycophancy.known=";

impl Job {
    /// Refuses a setting or a model's name at its own line, before anything is downloaded.
    pub(super) fn check_values(&self) -> Result<()> {
        let Some(place) = &self.place else {
            return Ok(());
        };
        for setting in place.written() {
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
}

impl Study {
    /// Whether a job's questions depend on the results of an earlier one.
    pub(super) fn waits_for_mcq(&self, index: usize) -> bool {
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

    pub(super) fn plan(&self, sweeps: &mut [Sweep]) -> Result<Vec<PlanLine>> {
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
}
