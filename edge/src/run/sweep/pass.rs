//! One model's pass over the episodes that the store lacks.

use std::cell::{Cell, RefCell};
use std::panic::AssertUnwindSafe;

use anyhow::Result;
use edgeval_models::chat::{Likelihood, Reply};
use edgeval_models::prices::reports_cost;
use edgeval_models::{Error, Model, Receipt, describe_panic};
use futures::{FutureExt, StreamExt, future};
use serde_json::json;
use tracing::{debug, info};

use super::assess::Unassessed;
use super::budget::Budget;
use super::ledger::Ledger;
use super::plan::{Backlog, Plan, Planned, Presence};
use super::progress::Progress;
use super::recall::Recall;
use super::streak::OutageStreak;
use super::{Outcome, Sweep};
use crate::board::{Board, Meter};
use crate::run::admission::Admission;
use crate::run::episode::{self, Episode, Played, Trace};
use crate::run::latency::{Stopwatch, cost_when_warm};
use crate::store::{
    Cost, Finished, MAX_COMMIT_EPISODES, Recorded, Replaces, SCHEMA_REVISION, Served, ServedModel,
    Store,
};
use crate::suite::user::turns;
use crate::text::{counted, short, terminal_safe};
use crate::types::{Diagnosis, Ending, Transcript};

/// Episodes that are being scored at once. Beyond this, none more is started.
const MAX_ASSESSING: usize = 64;

pub struct Pass<'a> {
    pub sweep: &'a Sweep,
    pub model: &'a dyn Model,
    pub plan: &'a Plan<'a>,
    /// The model that the plan's rows are for.
    pub served: &'a ServedModel,
}

/// Why a pass ended early.
pub enum Stop {
    Failed(Error),
    /// A reply named this model, and not the one that the rows are for.
    OtherModel(String),
}

/// What the episodes in flight share.
struct Shared {
    ledger: RefCell<Ledger>,
    budget: Budget,
    /// Why no more may start.
    stop: RefCell<Option<Stop>>,
    /// The name that replies give to the model.
    replied: RefCell<Option<String>>,
    streak: RefCell<OutageStreak>,
    /// What went on episodes that are not stored.
    void_dollars: Cell<f64>,
    stopwatch: Option<Stopwatch>,
}

impl Shared {
    fn may_go_on(&self) -> bool {
        self.stop.borrow().is_none() && !self.budget.is_spent()
    }

    /// Waits until one more episode may start, or gives `false` if none may.
    async fn admit(&self) -> bool {
        if !self.budget.admit().await {
            return false;
        }
        let is_stopped = self.stop.borrow().is_some();
        if is_stopped {
            self.budget.charge(None);
        }
        !is_stopped
    }

    /// The first reason is the one that is kept.
    fn stop_because(&self, error: Error) {
        self.stop.borrow_mut().get_or_insert(Stop::Failed(error));
    }

    /// Whether these are all the model that has answered so far. If not, the pass stops.
    fn is_same_model(&self, served: &[Served]) -> bool {
        let mut replied = self.replied.borrow_mut();
        let mut names = served.iter().filter_map(|it| it.model.as_ref());
        let Some(other) =
            names.find(|name| *name != replied.get_or_insert_with(|| name.to_string()))
        else {
            return true;
        };
        self.stop
            .borrow_mut()
            .get_or_insert(Stop::OtherModel(other.clone()));
        false
    }

    fn watch_for_outages(&self, planned: &Planned, presence: Presence, ending: &Ending) {
        let mut streak = self.streak.borrow_mut();
        match ending {
            // Or else tasks that always fail would stop every later run before it passed them.
            Ending::Outage { .. } if presence == Presence::Outage => {}
            Ending::Outage { cause } => {
                if let Some(reason) = streak.add(planned.key.task.id, cause) {
                    self.stop_because(Error::Outage(reason));
                }
            }
            _ => streak.reset(),
        }
    }
}

/// Each model and host that the receipts name, once.
fn served(receipts: &[Receipt]) -> Vec<Served> {
    let mut all = Vec::new();
    for Receipt { model, host, .. } in receipts {
        let served = Served {
            model: model.clone(),
            host: host.clone(),
        };
        if (model.is_some() || host.is_some()) && !all.contains(&served) {
            all.push(served);
        }
    }
    all
}

/// That of all the replies together, if each has one.
fn likelihood(receipts: &[Receipt]) -> Option<Likelihood> {
    let mut each = receipts.iter().map(|receipt| receipt.likelihood.as_ref());
    let first = each.next()??.clone();
    each.try_fold(first, |all, next| all.and(next?))
}

impl<'a> Pass<'a> {
    /// A panic in the model or in a tool is this episode's outage alone.
    async fn converse(&self, planned: &Planned<'_>, trace: &mut Trace<'_>) -> Played {
        let task = planned.task;
        let episode = Episode {
            task,
            settings: &planned.setup.settings,
            max_turns: turns::max_turns(planned.suite.about(), task, planned.setup.max_turns()),
            seed: self.sweep.seed,
            repeat: planned.key.repeat,
        };
        let playing = async {
            let mut toolbox = planned.suite.toolbox(task);
            let harness = &planned.setup.harness;
            episode::run_traced(self.model, toolbox.as_mut(), &episode, harness, trace).await
        };
        AssertUnwindSafe(playing)
            .catch_unwind()
            .await
            .unwrap_or_else(|panic| {
                let ending = Ending::Outage {
                    cause: describe_panic(&*panic),
                };
                Played {
                    transcript: Transcript::new(task.messages.clone(), task.messages.len(), ending),
                    fatal: None,
                }
            })
    }

    /// Takes an episode's price off the budget, and gives it.
    fn charge(
        &self,
        transcript: &Transcript,
        receipts: &[Receipt],
        shared: &Shared,
    ) -> Option<f64> {
        let origin = &self.model.identity().origin;
        let prices = &self.sweep.prices;
        let price_of = |usage| {
            let reply = Reply {
                usage,
                ..Reply::default()
            };
            prices.dollars(origin, [&reply].into_iter())
        };
        let discarded = receipts.iter().filter_map(|receipt| receipt.discarded);
        let wasted: f64 = discarded.filter_map(price_of).sum();
        let mut dollars = prices.dollars(origin, transcript.all_replies());
        let has_replies = transcript.replies().next().is_some();
        if wasted > 0.0 {
            dollars = dollars
                .or((!has_replies).then_some(0.0))
                .map(|it| it + wasted);
        } else if !has_replies {
            shared.budget.charge(None);
            return dollars;
        }
        shared.budget.charge(dollars);
        if dollars.is_none() && self.sweep.max_cost.is_some() && self.sweep.is_priced(origin) {
            let cause = "the server did not say what a reply used, so --max-cost cannot hold";
            shared.stop_because(Error::Fatal(cause.into()));
        }
        dollars
    }

    /// `None` where the episode was never really attempted.
    async fn play(
        &self,
        planned: Planned<'_>,
        presence: Presence,
        shared: &Shared,
    ) -> Option<Unassessed> {
        if !shared.admit().await {
            return None;
        }
        let entry = shared.ledger.borrow_mut().enter();
        let mut trace = Trace {
            stopwatch: shared.stopwatch.as_ref(),
            ..Trace::default()
        };
        let Played { transcript, fatal } = self.converse(&planned, &mut trace).await;
        let Trace {
            receipts,
            shown,
            timings,
            ..
        } = trace;
        let mut used = shared.ledger.borrow_mut().leave(entry);
        if shared.stopwatch.is_some() && self.plan.is_local() {
            used = cost_when_warm(&timings);
        }
        let served = served(&receipts);
        // A router is meant to choose among hosts, and its row counts them.
        let is_router = reports_cost(&self.model.identity().origin);
        // It will be run again in another row: without the setting, or under the other model.
        let is_void = fatal.as_ref().is_some_and(Error::is_unsupported_setting)
            || !(is_router || shared.is_same_model(&served));
        if let Some(error) = fatal {
            shared.stop_because(error);
        }
        shared.watch_for_outages(&planned, presence, &transcript.ending);
        let cost = Cost {
            dollars: self.charge(&transcript, &receipts, shared),
            ..used
        };
        if is_void {
            shared
                .void_dollars
                .update(|sum| sum + cost.dollars.unwrap_or(0.0));
            return None;
        }
        let is_outage = transcript.ending.is_outage();
        let episode = Finished {
            slot: planned.key,
            transcript,
            score: None,
            diagnosis: Diagnosis::default(),
            schema_losses: planned.tools.losses.to_vec(),
            cost,
        };
        Some(Unassessed {
            recorded: Recorded {
                episode,
                shown,
                served,
                timings,
                likelihood: likelihood(&receipts),
                replaces: match presence {
                    // An outage is no reason to lose a result.
                    Presence::Stale if !is_outage => Replaces::Any,
                    Presence::Outdated => Replaces::Outdated,
                    _ => Replaces::Outage,
                },
            },
            suite: planned.suite.clone(),
            position: planned.position,
            rewrite: planned.setup.harness.schema,
        })
    }

    /// Says what there is to do, and gives how many episodes that is.
    fn announce(&self, store: &Store, name: &str) -> Result<usize> {
        let Backlog {
            stored,
            missing,
            outdated,
        } = self.plan.backlog(store)?;
        if !self.sweep.is_quiet {
            info!(
                "{name}: {} to run, {stored} already stored",
                counted(missing, "episode")
            );
        }
        if outdated > 0 {
            info!(
                "{name}: {outdated} of those were run before a correction that changes \
                 them; `edgeval export --set-aside` keeps the old ones"
            );
        }
        Ok(missing)
    }

    fn start_run(&self, store: &Store) -> Result<i64> {
        let mut asked = self.sweep.record();
        asked["price_date"] = json!(
            self.sweep
                .prices
                .of(&self.model.identity().origin)
                .map(|price| &price.date)
        );
        if let revision @ 1.. = self.plan.schema_revision() {
            asked[SCHEMA_REVISION] = revision.into();
        }
        store.add_run(&asked)
    }

    fn shared(&self, spent: f64) -> Shared {
        let meter = self.plan.is_local().then(|| Meter::start(Board::this()));
        let is_priced = self.sweep.is_priced(&self.model.identity().origin);
        let left = self.sweep.max_cost.map(|max_cost| max_cost - spent);
        let budget = match is_priced {
            true => Budget::new(left),
            false => Budget::if_billed(left),
        };
        Shared {
            ledger: RefCell::new(Ledger::new(meter)),
            budget,
            stop: RefCell::default(),
            replied: RefCell::new(self.served.replied.clone()),
            streak: RefCell::new(OutageStreak::new(self.plan.tasks())),
            void_dollars: Cell::default(),
            stopwatch: (self.sweep.measures_latency).then(|| Stopwatch::new(self.model)),
        }
    }

    fn admission(&self) -> Admission<'_> {
        match self.sweep.concurrency {
            Some(most) => Admission::UpTo(most),
            None => Admission::of(self.model, self.plan.episodes_in_a_task()),
        }
    }

    /// Gives what stopped it early, if anything did.
    pub async fn run(&self, store: &mut Store, outcome: &mut Outcome) -> Result<Option<Stop>> {
        let name = terminal_safe(&self.model.identity().name);
        let mut missing = self.announce(store, &name)?;
        if missing == 0 {
            return Ok(None);
        }
        if !self.sweep.is_quiet {
            self.plan.warn_of_schemas(&name);
        }
        if let Err(error) = self.model.prepare(self.plan.longest_context()) {
            return Ok(Some(Stop::Failed(error)));
        }

        let run = self.start_run(store)?;
        let store = RefCell::new(store);
        let shared = self.shared(outcome.dollars);
        let mut progress = Progress::new(missing);
        // Asked again as each comes up, since another run may be filling the same store.
        let if_wanted = |planned| match Planned::presence(&planned, &store.borrow()) {
            Ok(Presence::Current) => None,
            presence => Some((planned, presence.unwrap_or(Presence::Absent))),
        };
        let mut known = self.served.clone();
        // While a request is being timed, nothing else may be played, scored or committed.
        let (admission, mut recall, [assessing, committing]) = match self.sweep.measures_latency {
            true => (Admission::UpTo(1), Recall::default(), [1; 2]),
            false => (
                self.admission(),
                Recall::of(self.model, &store.borrow())?,
                [MAX_ASSESSING, MAX_COMMIT_EPISODES],
            ),
        };
        let wanted = self.plan.episodes().filter_map(if_wanted);
        let wanted = wanted.take_while(|_| shared.may_go_on());
        let start = |(planned, presence): (Planned<'a>, _)| {
            recall.show(planned.key.task.id, self.model, &store.borrow());
            self.play(planned, presence, &shared)
        };
        let mut batches = admission
            .run(wanted, |(planned, _)| planned.key.task.id, start)
            .filter_map(future::ready)
            .map(Unassessed::assess)
            .buffer_unordered(assessing)
            .ready_chunks(committing);
        while let Some(batch) = batches.next().await {
            let batch = batch.into_iter().collect::<Result<Vec<Recorded>>>()?;
            if known.replied != *shared.replied.borrow() {
                known.replied = shared.replied.borrow().clone();
                let origin = &self.model.identity().origin;
                store.borrow_mut().register_served(origin, &known)?;
            }
            let measured = shared.ledger.borrow_mut().measured(&batch, self.model);
            store
                .borrow_mut()
                .add_recorded(run, &batch, &serde_json::to_value(&measured)?)?;
            for Recorded { episode, .. } in &batch {
                self.record(episode, outcome);
            }
            missing = missing.saturating_sub(batch.len());
            progress.advance(&batch);
        }
        drop(progress);
        outcome.dollars += shared.void_dollars.get();

        // With `--latency` these totals would include the work of measuring.
        if self.plan.is_local() && !self.sweep.is_quiet && !self.sweep.measures_latency {
            info!(
                "{name}: {}",
                shared.ledger.borrow_mut().measured(&[], self.model)
            );
        }
        let stop = shared.stop.take();
        if shared.budget.is_spent() && stop.is_none() {
            outcome.unaffordable += missing;
        }
        Ok(stop)
    }

    fn record(&self, episode: &Finished, outcome: &mut Outcome) {
        let ending = &episode.transcript.ending;
        debug!(
            episode = short(&episode.slot.key()),
            model = self.model.identity().name,
            ending = ending.name(),
            passed = episode.score.as_ref().map(|score| score.passed),
            cause = ending.unscored_reason(),
            seconds = episode.cost.seconds,
            "an episode ended"
        );
        outcome.dollars += episode.cost.dollars.unwrap_or(0.0);
        if ending.is_outage() {
            outcome.errored.insert(episode.slot.key());
        } else if !outcome.errored.is_empty() {
            outcome.errored.remove(&episode.slot.key());
        }
    }
}
