//! Runs suites × models × settings × repeats, skipping what the store already has.

mod budget;
mod ledger;
mod pass;
mod plan;
mod progress;

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;
use edgeval_models::chat::Settings;
use edgeval_models::prices::{Prices, reports_cost};
use edgeval_models::{Error, Model, Origin};
use serde_json::Value;
use tracing::warn;

use self::pass::Pass;
pub use self::plan::Count;
use self::plan::{Plan, Selection, warn_of_unused};
use crate::refuse;
use crate::store::{Setup, Store};
use crate::suite::Suite;
use crate::text::terminal_safe;

pub struct Sweep {
    pub suites: Vec<Arc<dyn Suite>>,
    /// Every combination of settings asked for.
    pub settings: Vec<Settings>,
    /// By default, each suite's own.
    pub repeats: Option<u32>,
    pub seed: u64,
    /// Only the first so many tasks of each suite.
    pub limit: Option<usize>,
    /// This part, counted from 1, of so many: every `n`th task.
    pub shard: (usize, usize),
    pub max_turns: Option<u32>,
    pub concurrency: Option<usize>,
    pub prices: Prices,
    /// In dollars, for all models together.
    pub max_cost: Option<f64>,
    /// The command's options, for the record.
    pub asked: Value,
}

#[derive(Default)]
pub struct Outcome {
    /// The table's rows that the sweep covers, as the ids of a suite and a setup.
    pub rows: Vec<(i64, i64)>,
    /// The keys of the episodes that ended in an outage.
    pub errored: HashSet<String>,
    /// Why a model was given up on, for each that was.
    pub abandoned: Vec<Error>,
    pub dollars: f64,
    /// Episodes that `max_cost` left unrun.
    pub unaffordable: usize,
}

impl Sweep {
    fn select(&self, store: &mut Store) -> Result<Vec<Selection<'_>>> {
        self.suites.iter().map(|suite| Selection::new(self, &**suite, store)).collect()
    }

    fn setup(&self, model: &dyn Model, suite: &dyn Suite, asked: &Settings) -> Result<Setup> {
        let max_turns = suite.about().max_turns.map_or(1, |default| self.max_turns.unwrap_or(default));
        Ok(Setup { model: model.identity().clone(), settings: model.resolve_settings(asked)?, max_turns })
    }

    /// How many episodes the store has in the rows that this model would fill, of whichever tasks.
    pub(crate) fn episodes_in_rows(&self, store: &Store, model: &dyn Model) -> Result<usize> {
        let mut count = 0;
        for suite in &self.suites {
            for asked in &self.settings {
                count += store.episodes_in_row(suite.about(), &self.setup(model, &**suite, asked)?)?;
            }
        }
        Ok(count)
    }

    /// Whether the model's episodes will have a cost.
    fn is_priced(&self, origin: &Origin) -> bool {
        self.prices.of(origin).is_some() || reports_cost(origin)
    }

    /// Done for every model first, so that one that cannot run stops the sweep before it starts.
    fn plan<'a>(&self, model: &dyn Model, selections: &'a [Selection], store: &Store) -> Result<Plan<'a>> {
        let (plan, identity) = (Plan::new(self, model, selections, store)?, model.identity());
        warn_of_unused(model, &self.settings)?;
        if let Origin::Remote { provider, .. } = &identity.origin
            && self.max_cost.is_some()
            && !self.is_priced(&identity.origin)
        {
            if provider != "compat" {
                refuse!("{} has no known price, so --max-cost cannot hold; give one with --prices FILE", identity.name);
            }
            warn!("{} has no price, so --max-cost takes it to be free", terminal_safe(&identity.name));
        }
        Ok(plan)
    }

    /// Counts each row's episodes, and those that `stored` already has. Nothing is run or written.
    pub fn count(&self, stored: Option<&Store>, models: &[Box<dyn Model>]) -> Result<Vec<Count>> {
        let mut scratch = Store::scratch()?;
        let selections = self.select(&mut scratch)?;
        let counts =
            models.iter().map(|model| self.plan(&**model, &selections, &scratch)?.count(stored.unwrap_or(&scratch)));
        Ok(counts.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }

    /// Runs one model after another, and frees each when it is done.
    pub async fn run(&self, store: &mut Store, models: Vec<Box<dyn Model>>) -> Result<Outcome> {
        let selections = self.select(store)?;
        let plans = models.iter().map(|model| self.plan(&**model, &selections, store)).collect::<Result<Vec<_>>>()?;
        for (model, plan) in models.iter().zip(&plans).filter(|(_, plan)| !plan.is_local()) {
            if plan.count(store)?.iter().any(|count| count.missing > 0) {
                model.prepare(None).map_err(|error| error.within(&model.identity().name))?;
            }
        }
        let mut outcome = Outcome::default();
        for (model, mut plan) in models.into_iter().zip(plans) {
            loop {
                let stop = Pass { sweep: self, model: &*model, plan: &plan }.run(store, &mut outcome).await?;
                match stop.map(|error| error.within(&model.identity().name)) {
                    Some(Error::Unsettled(why)) => warn!("{}", terminal_safe(&why)),
                    other => break outcome.abandoned.extend(other),
                }
                plan = Plan::new(self, &*model, &selections, store)?;
            }
            outcome.rows.extend(plan.rows());
        }
        Ok(outcome)
    }
}
