//! Runs suites × models × settings × repeats, skipping what the store already has.

mod assess;
mod budget;
mod estimate;
mod grid;
mod ledger;
mod pass;
mod plan;
mod progress;
mod recall;
mod streak;
mod tool_facts;
mod unused;

use std::collections::{BTreeSet, HashSet};
use std::ops::Deref;
use std::sync::Arc;

use anyhow::Result;
use edgeval_models::json::joined;
use edgeval_models::prices::{Prices, reports_cost};
use edgeval_models::remote::is_self_hosted;
use edgeval_models::{Error, Model, Origin, suggest};
use serde_json::{Value, json};
use tracing::warn;

pub use self::estimate::Estimate;
pub use self::grid::{Arm, Grid};
use self::pass::{Pass, Stop};
pub use self::plan::Count;
use self::plan::{Plan, Selection};
use self::unused::warn_of_unused;
use crate::error::refuse;
use crate::run::carry_over;
use crate::run::rescore::warn_of_unmatched_prices;
use crate::store::{FRESH, ServedModel, Store};
use crate::suite::user::needs_judge;
use crate::text::terminal_safe;
use crate::types::{Suite, Task};

/// How often the model behind an address may change in one command.
const MAX_MODEL_CHANGES: usize = 2;

pub struct Sweep {
    pub suites: Vec<Arc<dyn Suite>>,
    /// Every combination of settings asked for.
    pub arms: Vec<Arm>,
    /// By default, each suite's own.
    pub repeats: Option<u32>,
    pub seed: u64,
    /// Only the tasks at these indexes of each suite.
    pub positions: Option<HashSet<usize>>,
    /// Only the tasks with these ids.
    pub task_ids: Option<HashSet<String>>,
    /// Only the first so many tasks of each suite.
    pub limit: Option<usize>,
    /// This part, counted from 1, of so many: every `n`th task.
    pub shard: (usize, usize),
    pub concurrency: Option<usize>,
    pub prices: Prices,
    /// In dollars, for all models together.
    pub max_cost: Option<f64>,
    /// Stored episodes of this run and of earlier ones are played again, and set aside.
    pub afresh_through: Option<i64>,
    /// Whether episodes are played one at a time, and each request is timed.
    pub measures_latency: bool,
    /// What else to record with each run, as an object.
    pub notes: Value,
    /// Whether to leave out the notes that an earlier sweep of the command has given, or that only count its work.
    pub is_quiet: bool,
}

impl Default for Sweep {
    fn default() -> Self {
        Self {
            suites: Vec::new(),
            arms: vec![Arm::default()],
            repeats: None,
            seed: 0,
            positions: None,
            task_ids: None,
            afresh_through: None,
            measures_latency: false,
            limit: None,
            shard: (1, 1),
            concurrency: None,
            prices: Prices::default(),
            max_cost: None,
            notes: json!({}),
            is_quiet: false,
        }
    }
}

/// What a sweep came to.
#[derive(Default)]
pub struct Outcome {
    /// The table's rows that the sweep covers, as the ids of a suite and a setup.
    pub rows: Vec<(i64, i64)>,
    /// The keys of the episodes that ended in an outage.
    pub errored: HashSet<String>,
    /// Why a model was given up on, for each that was.
    pub abandoned: Vec<Error>,
    /// What it spent.
    pub dollars: f64,
    /// Episodes that `max_cost` left unrun.
    pub unaffordable: usize,
}

impl Outcome {
    /// Adds what a later sweep of the same command came to.
    pub(crate) fn add(&mut self, later: Self) {
        self.rows.extend(later.rows);
        self.errored.extend(later.errored);
        self.abandoned.extend(later.abandoned);
        self.dollars += later.dollars;
        self.unaffordable += later.unaffordable;
    }
}

impl Sweep {
    fn select(&self, store: &mut Store) -> Result<Vec<Selection<'_>>> {
        self.check()?;
        self.suites
            .iter()
            .map(|suite| Selection::new(self, suite, store))
            .collect()
    }

    /// Refuses what could not be run on any model.
    pub fn check(&self) -> Result<()> {
        let (part, parts) = self.shard;
        if !(1..=parts).contains(&part) {
            refuse!("there is no shard {part} of {parts}; they are counted from 1");
        }
        if self.concurrency == Some(0) {
            refuse!("the concurrency must be at least 1");
        }
        Ok(self.arms.iter().try_for_each(|arm| arm.model.check())?)
    }

    /// What was asked for, as each run records it. `probe` reads its `settings`.
    fn record(&self) -> Value {
        let settings: Vec<_> = self.arms.iter().map(|arm| &arm.model).collect();
        let mut asked = json!({
            "settings": settings,
            "repeats": self.repeats,
            "seed": self.seed,
            "limit": self.limit,
            "shard": self.shard,
            "max_turns": self.arms.first().and_then(|arm| arm.harness.max_turns),
            "concurrency": self.concurrency,
        });
        if self.afresh_through.is_some() {
            asked[FRESH] = true.into();
        }
        if self.measures_latency {
            asked["latency"] = true.into();
        }
        joined(asked, self.notes.clone())
    }

    /// Refuses an id that no suite has, and leaves out the suites that have none of them.
    pub fn keep_tasks(&mut self, ids: &[String]) -> Result<()> {
        let all = self.suites.iter().flat_map(|suite| suite.tasks());
        let known: BTreeSet<&str> = all.map(|task| task.id.as_str()).collect();
        if let Some(id) = ids.iter().find(|id| !known.contains(id.as_str())) {
            refuse!("--task: there is no task `{id}`; {}", suggest(id, known));
        }
        let ids: HashSet<String> = ids.iter().cloned().collect();
        let has_one = |suite: &Arc<dyn Suite>| suite.tasks().iter().any(|it| ids.contains(&it.id));
        self.suites.retain(has_one);
        self.task_ids = Some(ids);
        Ok(())
    }

    /// The tasks of a suite that are asked, each after its index.
    fn chosen<'a>(&self, suite: &'a dyn Suite) -> Vec<(usize, &'a Task)> {
        let (part, parts) = self.shard;
        let is_named = |(position, task): &(usize, &Task)| {
            let positions = self.positions.as_ref();
            positions.is_none_or(|all| all.contains(position))
                && self
                    .task_ids
                    .as_ref()
                    .is_none_or(|all| all.contains(&task.id))
        };
        let named = suite.tasks().iter().enumerate().filter(is_named);
        let first = named.take(self.limit.unwrap_or(usize::MAX));
        first.skip(part - 1).step_by(parts).collect()
    }

    /// The id of a task that is asked, and that only a judge can score.
    pub fn task_for_judge(&self) -> Option<&str> {
        self.suites.iter().find_map(|suite| {
            let mut tasks = self.chosen(&**suite).into_iter();
            let (_, task) = tasks.find(|(_, task)| needs_judge(&**suite, task))?;
            Some(task.id.as_str())
        })
    }

    /// How many episodes the store has in the rows that this model would fill, of whichever tasks.
    pub(crate) fn episodes_in_rows(&self, store: &Store, model: &dyn Model) -> Result<usize> {
        let mut count = 0;
        for suite in &self.suites {
            for asked in &self.arms {
                count += store.episodes_in_row(suite.about(), &asked.setup(model, &**suite)?)?;
            }
        }
        Ok(count)
    }

    /// Whether the model's episodes will have a cost.
    fn is_priced(&self, origin: &Origin) -> bool {
        self.prices.of(origin).is_some() || reports_cost(origin)
    }

    /// Done for every model first, so that one that cannot run stops the sweep before it starts.
    fn plan<'a>(
        &self,
        model: &dyn Model,
        served: &ServedModel,
        selections: &'a [Selection],
        store: &Store,
    ) -> Result<Plan<'a>> {
        let plan = Plan::new(self, model, served.label.as_deref(), selections, store)?;
        let identity = model.identity();
        if !self.is_quiet {
            warn_of_unused(model, &self.arms)?;
        }
        if let Origin::Remote { provider, .. } = &identity.origin
            && self.max_cost.is_some()
            && !self.is_priced(&identity.origin)
        {
            if !is_self_hosted(provider) {
                refuse!(
                    "{} has no known price, so --max-cost cannot hold; give one with --prices FILE",
                    identity.name
                );
            }
            if !self.is_quiet {
                warn!(
                    "{} has no price, so --max-cost takes it to be free unless its server sends a cost",
                    terminal_safe(&identity.name)
                );
            }
        }
        Ok(plan)
    }

    /// Counts each row's episodes, and those that `stored` already has. Nothing is run or written.
    pub fn count(&self, stored: Option<&Store>, models: &[Box<dyn Model>]) -> Result<Vec<Count>> {
        self.count_where(stored, models, &mut |_| true)
    }

    /// The same, of the episodes whose keys `is_counted` takes.
    pub fn count_where(
        &self,
        stored: Option<&Store>,
        models: &[Box<dyn Model>],
        is_counted: &mut dyn FnMut(&str) -> bool,
    ) -> Result<Vec<Count>> {
        let mut scratch = Store::scratch()?;
        let selections = self.select(&mut scratch)?;
        let stored = stored.unwrap_or(&scratch);
        let mut carried = HashSet::new();
        for suite in self.suites.iter().filter(|_| self.afresh_through.is_none()) {
            carried.extend(carry_over::new_keys(stored, &**suite)?);
        }
        let mut counts = Vec::new();
        for model in models {
            let served = stored.last_served(&model.identity().origin)?;
            let plan = self.plan(&**model, &served.unwrap_or_default(), &selections, &scratch)?;
            counts.extend(plan.count_where(stored, &carried, is_counted)?);
        }
        Ok(counts)
    }

    /// The key of each of the model's episodes, after its task's position, once they have been run.
    pub fn stored_keys(
        &self,
        store: &mut Store,
        model: &dyn Model,
    ) -> Result<Vec<(usize, String)>> {
        let selections = self.select(store)?;
        let served = store.last_served(&model.identity().origin)?;
        let label = served.and_then(|it| it.label);
        let plan = Plan::new(self, model, label.as_deref(), &selections, store)?;
        let keys = plan.episodes().map(|it| (it.position, it.key.key()));
        Ok(keys.collect())
    }

    /// Runs one model after another, and frees each when it is done.
    pub async fn run(&self, store: &mut Store, models: Vec<Box<dyn Model>>) -> Result<Outcome> {
        self.run_each(store, models).await
    }

    /// Runs one model, which stays loaded.
    pub async fn run_on(&self, store: &mut Store, model: &dyn Model) -> Result<Outcome> {
        self.run_each(store, vec![model]).await
    }

    async fn run_each<'m>(
        &self,
        store: &mut Store,
        models: Vec<impl Deref<Target = dyn Model + 'm>>,
    ) -> Result<Outcome> {
        let selections = self.select(store)?;
        for suite in self.suites.iter().filter(|_| self.afresh_through.is_none()) {
            carry_over::carry_over(store, &**suite).await?;
        }
        let origins: Vec<&Origin> = models.iter().map(|it| &it.identity().origin).collect();
        warn_of_unmatched_prices(&self.prices, store, &origins)?;
        let mut plans = Vec::new();
        for model in &models {
            let served = identify(&**model, None, store).await?;
            plans.push((self.plan(&**model, &served, &selections, store)?, served));
        }
        for (model, (plan, _)) in models.iter().zip(&plans) {
            if !plan.is_local() && plan.backlog(store)?.missing > 0 {
                model
                    .prepare(None)
                    .map_err(|error| error.within(&model.identity().name))?;
            }
        }
        let mut outcome = Outcome::default();
        for (model, (plan, served)) in models.into_iter().zip(plans) {
            self.run_model(&*model, (plan, served), &selections, store, &mut outcome)
                .await?;
        }
        Ok(outcome)
    }

    /// Plans again whenever the server turns out to take other settings, or to have another model.
    async fn run_model<'a>(
        &self,
        model: &dyn Model,
        (mut plan, mut served): (Plan<'a>, ServedModel),
        selections: &'a [Selection<'a>],
        store: &mut Store,
        outcome: &mut Outcome,
    ) -> Result<()> {
        let mut changes = 0;
        loop {
            let pass = Pass {
                sweep: self,
                model,
                plan: &plan,
                served: &served,
            };
            let error = match pass.run(store, outcome).await? {
                None => break,
                Some(Stop::Failed(error)) => Some(error),
                Some(Stop::OtherModel(_)) if changes == MAX_MODEL_CHANGES => Some(Error::Fatal(
                    "its replies keep naming different models, which one row cannot pool".into(),
                )),
                Some(Stop::OtherModel(name)) => {
                    changes += 1;
                    outcome.rows.extend(plan.rows());
                    served = identify(model, Some(name), store).await?;
                    None
                }
            };
            match error.map(|error| error.within(&model.identity().name)) {
                Some(error) if !error.is_unsupported_setting() => {
                    outcome.abandoned.push(error);
                    break;
                }
                Some(error) => {
                    warn!("{}", terminal_safe(&error.to_string()));
                    warn_of_unused(model, &self.arms)?;
                    served = store
                        .last_served(&model.identity().origin)?
                        .unwrap_or(served);
                }
                None => {}
            }
            plan = Plan::new(self, model, served.label.as_deref(), selections, store)?;
        }
        outcome.rows.extend(plan.rows());
        Ok(())
    }
}

/// Finds which of the models that have had this name and address answers now, and says if that has
/// changed. `replied` is the name that a reply has just given.
async fn identify(
    model: &dyn Model,
    replied: Option<String>,
    store: &mut Store,
) -> Result<ServedModel> {
    let identity = model.identity();
    let seen = ServedModel {
        label: None,
        listed: model.ask_server().await,
        replied,
    };
    let last = store.last_served(&identity.origin)?;
    if seen == ServedModel::default() {
        return Ok(last.unwrap_or_default());
    }
    let now = store.register_served(&identity.origin, &seen)?;
    if let Some(last) = last.filter(|last| last.label != now.label) {
        warn!(
            "the model behind {} has changed from `{}` to `{}`; each has rows of its own",
            identity.name,
            last.name(),
            now.name()
        );
    }
    Ok(now)
}
