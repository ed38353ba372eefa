//! Running, judging and rescoring.

use std::path::PathBuf;

use edgeval_models::Model;

use super::Table;
use crate::analysis::{Tally, rows, tallies};
use crate::error::Error;
use crate::run::judge::Judge;
use crate::run::models::ModelOptions;
use crate::run::registry::Scorers;
use crate::run::rescore::{Rescored, rescore};
use crate::run::runtime;
use crate::run::sweep::Sweep;
use crate::store::Store;

/// Some suites and settings, and the store that keeps their results.
///
/// Every method blocks until it is done, and needs no async runtime. From async code, call it in
/// `spawn_blocking` or the like.
pub struct Evaluation {
    pub(super) store: PathBuf,
    pub(super) sweep: Sweep,
    pub(super) models: ModelOptions,
}

/// Does the work on a thread of its own, since it starts runtimes, and the caller may be inside
/// one.
pub(super) fn off_thread<T: Send>(
    work: impl FnOnce() -> anyhow::Result<T> + Send,
) -> Result<T, Error> {
    let dispatch = tracing::dispatcher::get_default(Clone::clone);
    let result = std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(8 << 20);
        let worker =
            thread.spawn_scoped(scope, || tracing::dispatcher::with_default(&dispatch, work))?;
        worker
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    result.map_err(Error::new)
}

impl Evaluation {
    /// Opens a model by any name that `edgeval run --model` takes, downloading it if need be.
    ///
    /// `oracle` is a script that solves this evaluation's suites, and `lazy` one that does nothing.
    pub fn open_model(&self, name: &str) -> Result<Box<dyn Model>, Error> {
        off_thread(|| {
            Ok(self
                .models
                .open_all(&[name.into()], &[], &self.sweep, &self.store, 0)?
                .remove(0))
        })
    }

    /// Runs the episodes that the store lacks, one model after another, and gives those models'
    /// rows.
    ///
    /// An episode that ends in an outage is no error: [`Row::errored`](super::Row::errored) counts
    /// it, and the next run tries it again. It is an error if a model had to be given up, as for a
    /// refused key. All that had finished is stored even then.
    pub fn run(&self, models: impl IntoIterator<Item = Box<dyn Model>>) -> Result<Table, Error> {
        let models = models.into_iter().collect();
        off_thread(|| {
            let mut store = Store::create(&self.store)?;
            let outcome = runtime()?.block_on(self.sweep.run(&mut store, models))?;
            if let Some(error) = outcome.abandoned.into_iter().next() {
                return Err(error.into());
            }
            let mut tallies = tallies(&store)?;
            tallies.retain(|tally| outcome.rows.contains(&tally.ids()));
            Ok(Table::new(rows(tallies)))
        })
    }

    /// Every row in the store, whoever ran it.
    pub fn table(&self) -> Result<Table, Error> {
        off_thread(|| Ok(Table::new(rows(tallies(&Store::read(&self.store)?)?))))
    }

    /// Scores every stored transcript again, with the caller's suites as they are now. No model is
    /// run.
    pub fn rescore(&self) -> Result<Rescored, Error> {
        off_thread(|| {
            rescore(
                &mut Store::open(&self.store)?,
                self.scorers(),
                &self.sweep.prices,
            )
        })
    }

    /// Asks a model each [`Suite::question_for_judge`](crate::Suite::question_for_judge) of this
    /// evaluation's suites, `repeats` times, and scores those episodes again.
    ///
    /// The replies are kept as the transcript's `judgement`, so the same judge is not asked twice.
    pub fn judge(&self, model: &dyn Model, repeats: u32) -> Result<(), Error> {
        let is_own = |tally: &Tally| {
            self.sweep
                .suites
                .iter()
                .any(|suite| suite.about().name == tally.suite.name)
        };
        off_thread(|| {
            let judge = Judge {
                model,
                repeats: repeats.max(1),
                prices: &self.sweep.prices,
                budget: self.sweep.max_cost,
            };
            runtime()?.block_on(judge.label_rows(
                &mut Store::open(&self.store)?,
                self.scorers(),
                is_own,
            ))?;
            Ok(())
        })
    }

    fn scorers(&self) -> Scorers {
        Scorers::with_own(self.sweep.suites.clone())
    }
}
