//! One model's pass over the episodes that the store lacks.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Result, anyhow};
use edgeval_models::json::joined;
use edgeval_models::{Error, Model, describe_panic};
use futures::{FutureExt, StreamExt, future, stream};
use serde_json::json;
use tracing::info;

use super::budget::Budget;
use super::ledger::Ledger;
use super::plan::{Plan, Planned};
use super::progress::Progress;
use super::{Outcome, Sweep};
use crate::board::{Board, Meter};
use crate::diagnose::Diagnosis;
use crate::episode::{self, Episode, Played};
use crate::store::{Cost, Finished, Store};
use crate::text::{counted, terminal_safe};
use crate::transcript::{Ending, Transcript};

/// A local model gets at least this many episodes at once, or else all those of one task. More
/// would only lose more to an interruption.
const DEFAULT_IN_FLIGHT: usize = 8;
/// Episodes that finish together are committed together, up to this many.
const MAX_COMMIT_EPISODES: usize = 64;

pub struct Pass<'a> {
    pub sweep: &'a Sweep,
    pub model: &'a dyn Model,
    pub plan: &'a Plan<'a>,
}

/// What the episodes in flight share.
struct Shared {
    ledger: RefCell<Ledger>,
    budget: Budget,
    /// Why no more may start.
    stop: RefCell<Option<Error>>,
}

impl Pass<'_> {
    /// `None` where the episode was never really attempted. Whatever goes wrong is this episode's outage alone.
    async fn play(&self, planned: Planned<'_>, shared: &Shared) -> Option<Finished> {
        let (Planned { slot, suite, task, setup, schema_losses }, Shared { ledger, budget, stop }) = (planned, shared);
        if !budget.admit().await {
            return None;
        }
        if stop.borrow().is_some() {
            budget.charge(None);
            return None;
        }
        let (settings, max_turns, origin) = (&setup.settings, setup.max_turns, &setup.model.origin);
        let episode = Episode { task, settings, max_turns, seed: self.sweep.seed, repeat: slot.repeat };
        let entry = ledger.borrow_mut().enter();
        let playing = async { episode::run(self.model, suite.toolbox(task).as_mut(), &episode).await };
        let Played { mut transcript, fatal } = AssertUnwindSafe(playing).catch_unwind().await.unwrap_or_else(|panic| {
            let ending = Ending::Outage { cause: describe_panic(&*panic) };
            Played { transcript: Transcript::new(task.messages.clone(), task.messages.len(), ending), fatal: None }
        });
        let cost = Cost {
            dollars: self.sweep.prices.dollars(origin, transcript.all_replies()),
            ..ledger.borrow_mut().leave(entry)
        };
        let has_replies = transcript.replies().next().is_some();
        budget.charge(cost.dollars.filter(|_| has_replies));
        let is_blind =
            has_replies && cost.dollars.is_none() && self.sweep.max_cost.is_some() && self.sweep.is_priced(origin);
        let blind = || Error::Fatal("the server did not say what a reply used, so --max-cost cannot hold".into());
        let is_void = matches!(fatal, Some(Error::Unsettled(_)));
        if let Some(error) = fatal.or(is_blind.then(blind)) {
            stop.borrow_mut().get_or_insert(error);
        }
        if is_void {
            return None;
        }
        let assess = || {
            let score = suite.score(task, &transcript)?;
            anyhow::Ok((Diagnosis::new(suite, task, &transcript, schema_losses, score.passed)?, Some(score)))
        };
        let assessed = match transcript.ending.excuse() {
            Some(_) => Ok(Default::default()),
            None => {
                catch_unwind(AssertUnwindSafe(assess)).unwrap_or_else(|panic| Err(anyhow!(describe_panic(&*panic))))
            }
        };
        let (diagnosis, score) = assessed.unwrap_or_else(|error| {
            transcript.ending = Ending::Outage { cause: format!("it could not be scored: {error:#}") };
            Default::default()
        });
        Some(Finished { slot, transcript, score, diagnosis, schema_losses: schema_losses.to_vec(), cost })
    }

    /// Gives the error that stopped it early, if any did.
    pub async fn run(&self, store: &mut Store, outcome: &mut Outcome) -> Result<Option<Error>> {
        let Self { sweep, model, plan } = *self;
        let (name, origin) = (terminal_safe(&model.identity().name), &model.identity().origin);
        let counts = plan.count(store)?;
        let (total, mut missing) = counts.iter().fold((0, 0), |sum, it| (sum.0 + it.episodes, sum.1 + it.missing));
        info!("{name}: {} to run, {} already stored", counted(missing, "episode"), total - missing);
        if missing == 0 {
            return Ok(None);
        }
        plan.warn_of_schema_losses(&name);
        if let Err(error) = model.prepare(plan.longest_context()) {
            return Ok(Some(error));
        }

        let price_date = json!({"price_date": sweep.prices.of(origin).map(|price| &price.date)});
        let (run, store) = (store.add_run(&joined(sweep.asked.clone(), price_date))?, RefCell::new(store));
        let shared = Shared {
            ledger: RefCell::new(Ledger::new(plan.is_local().then(|| Meter::start(Board::this())))),
            budget: Budget::new(sweep.max_cost.filter(|_| sweep.is_priced(origin)).map(|most| most - outcome.dollars)),
            stop: RefCell::default(),
        };
        let mut progress = Progress::new(missing);
        let in_flight =
            sweep.concurrency.unwrap_or(model.concurrency().min(plan.episodes_in_a_task().max(DEFAULT_IN_FLIGHT)));
        // Asked again as each comes up, since another run may be filling the same store.
        let wanted = plan.episodes().filter(|planned| !store.borrow().has(&planned.slot).unwrap_or(false));
        let goes_on = |_: &Planned| future::ready(shared.stop.borrow().is_none() && !shared.budget.is_spent());
        let episodes = stream::iter(wanted).take_while(goes_on).map(|planned| self.play(planned, &shared));
        let mut batches = episodes.buffer_unordered(in_flight).ready_chunks(MAX_COMMIT_EPISODES);

        while let Some(batch) = batches.next().await {
            let batch: Vec<Finished> = batch.into_iter().flatten().collect();
            let measured = shared.ledger.borrow_mut().measured(&batch, model.work());
            store.borrow_mut().add_episodes(run, &batch, &serde_json::to_value(&measured)?)?;
            for episode in &batch {
                outcome.dollars += episode.cost.dollars.unwrap_or(0.0);
                if episode.transcript.ending.is_outage() {
                    outcome.errored.insert(episode.slot.key());
                } else if !outcome.errored.is_empty() {
                    outcome.errored.remove(&episode.slot.key());
                }
            }
            missing = missing.saturating_sub(batch.len());
            progress.advance(&batch);
        }
        drop(progress);
        if plan.is_local() {
            info!("{name}: {}", shared.ledger.borrow_mut().measured(&[], model.work()));
        }
        let stop = shared.stop.take();
        outcome.unaffordable += if shared.budget.is_spent() && stop.is_none() { missing } else { 0 };
        Ok(stop)
    }
}
