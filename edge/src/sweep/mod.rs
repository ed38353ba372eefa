//! Runs suites × models × settings × repeats, skipping what the store already has.

mod ledger;
mod plan;
mod progress;

use std::cell::RefCell;
use std::sync::Arc;

use anyhow::Result;
use edgeval_models::chat::Settings;
use edgeval_models::{Error, Model};
use futures::{StreamExt, future, stream};
use serde_json::Value;

use self::ledger::Ledger;
use self::plan::{Plan, Planned, Selection};
use self::progress::Progress;
use crate::board::{Board, Meter};
use crate::diagnose::Diagnosis;
use crate::episode::{self, Episode, Played};
use crate::store::{Finished, Store};
use crate::suite::{Score, Suite};
use crate::transcript::Ending;

/// A local model gets at least this many episodes at once, or else all those of one task. More
/// would only lose more to an interruption.
const USUAL_IN_FLIGHT: usize = 8;
/// Episodes that finish together are committed together, up to this many.
const LARGEST_COMMIT: usize = 64;

pub struct Sweep {
    pub suites: Vec<Arc<dyn Suite>>,
    /// Every combination of settings asked for.
    pub settings: Vec<Settings>,
    pub repeats: u32,
    pub seed: u64,
    /// Only the first so many tasks of each suite.
    pub limit: Option<usize>,
    /// This part, counted from 1, of so many: every `n`th task.
    pub shard: (usize, usize),
    pub max_turns: Option<u32>,
    pub concurrency: Option<usize>,
    /// The command's options, for the record.
    pub asked: Value,
}

#[derive(Default)]
pub struct Outcome {
    /// The table's rows that the sweep covers, as the ids of a suite and a setup.
    pub rows: Vec<(i64, i64)>,
    pub errored: usize,
    /// Why a model was given up on, for each that was.
    pub abandoned: Vec<Error>,
}

impl Sweep {
    /// Runs one model after another, and frees each when it is done.
    pub async fn run(&self, store: &mut Store, models: Vec<Box<dyn Model>>) -> Result<Outcome> {
        let selections =
            self.suites.iter().map(|suite| Selection::new(self, &**suite, store)).collect::<Result<Vec<_>>>()?;
        // Planned first, so that a setting that any model refuses stops the sweep before it starts.
        let plans =
            models.iter().map(|model| Plan::new(self, &**model, &selections, store)).collect::<Result<Vec<_>>>()?;
        let mut outcome = Outcome::default();
        for (model, plan) in models.into_iter().zip(plans) {
            outcome.rows.extend(plan.rows());
            self.run_model(store, &*model, &plan, &mut outcome).await?;
        }
        Ok(outcome)
    }

    async fn run_model(
        &self,
        store: &mut Store,
        model: &dyn Model,
        plan: &Plan<'_>,
        outcome: &mut Outcome,
    ) -> Result<()> {
        let name = &model.identity().name;
        let (mut total, mut missing) = (0, 0);
        for planned in plan.episodes() {
            total += 1;
            missing += usize::from(!store.has(&planned.slot)?);
        }
        eprintln!("{name}: {missing} episodes to run, {} already stored", total - missing);
        if missing == 0 {
            return Ok(());
        }
        plan.warn_of_schema_losses(name);
        if let Err(error) = model.prepare(plan.longest_context()) {
            outcome.abandoned.push(error.within(name));
            return Ok(());
        }

        let run = store.add_run(&self.asked)?;
        let (store, fatal) = (RefCell::new(store), RefCell::new(None));
        let ledger = RefCell::new(Ledger::new(plan.is_local().then(|| Meter::start(Board::this()))));
        let mut progress = Progress::new(missing);
        let play = async |planned: Planned<'_>| {
            let Planned { slot, suite, task, setup, schema_losses } = planned;
            let episode = Episode {
                task,
                settings: &setup.settings,
                max_turns: setup.max_turns,
                seed: self.seed,
                repeat: slot.repeat,
            };
            let entry = ledger.borrow_mut().enter();
            let Played { transcript, fatal: error } = episode::run(model, suite.toolbox(task).as_mut(), &episode).await;
            let cost = ledger.borrow_mut().leave(entry);
            if error.is_some() {
                fatal.replace(error);
            }
            let scored = !matches!(transcript.ending, Ending::Outage { .. });
            let score = scored.then(|| suite.score(task, &transcript)).transpose()?;
            let diagnose = |score: &Score| Diagnosis::new(suite, task, &transcript, schema_losses, score.passed);
            let diagnosis = score.as_ref().map(diagnose).transpose()?.unwrap_or_default();
            anyhow::Ok(Finished { slot, transcript, score, diagnosis, schema_losses: schema_losses.to_vec(), cost })
        };
        let in_flight =
            self.concurrency.unwrap_or(model.concurrency().min(plan.episodes_in_a_task().max(USUAL_IN_FLIGHT)));
        // Asked again as each comes up, since another run may be filling the same store.
        let wanted = plan.episodes().filter(|planned| !store.borrow().has(&planned.slot).unwrap_or(false));
        let episodes = stream::iter(wanted).take_while(|_| future::ready(fatal.borrow().is_none()));
        let mut batches = episodes.map(&play).buffer_unordered(in_flight).ready_chunks(LARGEST_COMMIT);

        while let Some(batch) = batches.next().await {
            let batch = batch.into_iter().collect::<Result<Vec<_>>>()?;
            let measured = ledger.borrow_mut().measured(&batch, model.work());
            store.borrow_mut().add_episodes(run, &batch, &serde_json::to_value(&measured)?)?;
            outcome.errored += batch.iter().filter(|episode| episode.score.is_none()).count();
            progress.advance(&batch);
        }
        drop(progress);
        if plan.is_local() {
            eprintln!("{name}: {}", ledger.borrow_mut().measured(&[], model.work()));
        }
        outcome.abandoned.extend(fatal.take().map(|error| error.within(name)));
        Ok(())
    }
}
