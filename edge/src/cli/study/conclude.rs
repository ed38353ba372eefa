//! Prints what a study came to, and holds its rows to their gates.

use std::io::Write;

use anyhow::{Result, bail};
use edgeval_models::Identity;
use tracing::error;

use super::{Job, Study};
use crate::analysis::{Check, Gate, Row, rows, tallies};
use crate::cli::gate::enforce;
use crate::cli::results::warn_of_outdated;
use crate::cli::sweep::{report_failures, report_spending};
use crate::report::views::{gate, junit, table};
use crate::report::{Format, write_heading};
use crate::run::sweep::Outcome;
use crate::store::Store;
use crate::text::counted;

const ALL_ARE_RUN: &str = "every episode is run";

/// What the jobs so far have come to.
#[derive(Default)]
pub struct Progress {
    pub outcome: Outcome,
    pub models: Vec<Identity>,
    has_gate: bool,
    /// The lowest score that a row may have, by the row's ids.
    thresholds: Vec<((i64, i64), f64)>,
    /// Why a job with a gate did not get through its episodes.
    unfinished: Vec<Check>,
    pub judge_failure: Option<anyhow::Error>,
}

impl Progress {
    /// Notes what a job's gate is to hold it to.
    pub(super) fn add_to_gate(
        &mut self,
        job: &Job,
        outcome: &Outcome,
        store: &Store,
    ) -> Result<()> {
        let Some(lowest) = job.run.fail_under else {
            return Ok(());
        };
        self.has_gate = true;
        let setups = store.setups()?;
        for &(suite_id, setup_id) in &outcome.rows {
            let setup = &setups[&setup_id];
            // A model that no longer answers at its address is not the one under test.
            let answering = store
                .last_served(&setup.model.origin)?
                .and_then(|it| it.label);
            if setup.harness.served_as == answering {
                self.thresholds.push(((suite_id, setup_id), lowest));
            }
        }
        let mut causes: Vec<String> = outcome.abandoned.iter().map(ToString::to_string).collect();
        if outcome.unaffordable > 0 {
            let left = counted(outcome.unaffordable, "episode");
            causes.push(format!("--max-cost left {left} unrun"));
        }
        // The rows do not show these, since they keep their earlier results.
        if job.is_afresh() && !outcome.errored.is_empty() {
            let episodes = counted(outcome.errored.len(), "episode");
            causes.push(format!("{episodes} ended in an outage"));
        }
        let checks = causes
            .into_iter()
            .map(|why| Check::failed(ALL_ARE_RUN, why));
        self.unfinished.extend(checks);
        Ok(())
    }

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
    pub(super) fn write_title(&self, format: Format, out: &mut dyn Write) -> Result<()> {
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

    pub(super) fn conclude(&self, mut progress: Progress, out: &mut dyn Write) -> Result<()> {
        let store = Store::read(&self.common().store.db)?;
        let mut tallies = tallies(&store)?;
        tallies.retain(|tally| progress.outcome.rows.contains(&tally.ids()));
        for stored in tallies.iter_mut().map(|tally| &mut tally.setup.model) {
            let own = progress.models.iter().find(|it| it.origin == stored.origin);
            if let Some(own) = own.filter(|_| self.has_file()) {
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
