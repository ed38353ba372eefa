//! Which episodes a sweep consists of, and in what order.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;
use edgeval_models::Model;
use tracing::info;

use super::Sweep;
use super::tool_facts::{self, ToolFacts};
use crate::run::reread;
use crate::store::{EpisodeKey, RowRef, Standing, Store};
use crate::suite::user::turns;
use crate::types::{SCORER_REVISION, Setup, Suite, SuiteInfo, Task};

/// The tasks of one suite that the sweep asks.
pub struct Selection<'a> {
    suite: &'a Arc<dyn Suite>,
    suite_id: i64,
    tasks: Vec<SelectedTask<'a>>,
}

struct SelectedTask<'a> {
    task: &'a Task,
    /// Its index in the suite.
    position: usize,
    stored: RowRef,
}

fn prompt_bytes(task: &Task) -> usize {
    serde_json::to_vec(&(&task.messages, &task.tools)).map_or(0, |json| json.len())
}

impl<'a> Selection<'a> {
    pub fn new(sweep: &Sweep, suite: &'a Arc<dyn Suite>, store: &mut Store) -> Result<Self> {
        let chosen = sweep.chosen(&**suite);
        let registered = store.register_suite(&**suite, &chosen)?;
        if registered.retired > 0 {
            info!(
                "{} no longer has {} of its stored tasks; their episodes are now only in `export`",
                suite.about().name,
                registered.retired
            );
        }
        let selected = |((position, task), stored)| SelectedTask {
            task,
            position,
            stored,
        };
        Ok(Self {
            suite,
            suite_id: registered.suite_id,
            tasks: chosen
                .into_iter()
                .zip(registered.tasks)
                .map(selected)
                .collect(),
        })
    }
}

/// An arm as one model takes it, which is one row of the table.
struct ResolvedArm {
    setup: Setup,
    stored: RowRef,
    /// `None` where every repeat would be the same, so that there is only one.
    seed: Option<u64>,
}

/// One model on one suite.
struct Part<'a> {
    selection: &'a Selection<'a>,
    arms: Vec<ResolvedArm>,
    /// For each task, and in that for each arm. Neighbours with the same tools share one.
    tools: Vec<Arc<[ToolFacts]>>,
    repeats: u32,
    afresh_through: Option<i64>,
}

/// All the episodes of one model.
pub struct Plan<'a> {
    parts: Vec<Part<'a>>,
}

/// How much of a plan there is to run.
#[derive(Default)]
pub struct Backlog {
    pub stored: usize,
    pub missing: usize,
    /// Those of the missing that are stored, but that a correction would have made go on
    /// differently.
    pub outdated: usize,
}

/// The size of one row's part of a sweep.
pub struct Count {
    pub suite: SuiteInfo,
    pub setup: Setup,
    pub episodes: usize,
    /// Those that are still to be run.
    pub missing: usize,
    /// The size of the missing ones' first requests.
    pub missing_prompt_bytes: usize,
    /// How many of the missing go on after one reply.
    pub missing_conversations: usize,
}

impl Count {
    pub fn empty(suite: &SuiteInfo, setup: &Setup) -> Self {
        Self {
            suite: suite.clone(),
            setup: setup.clone(),
            episodes: 0,
            missing: 0,
            missing_prompt_bytes: 0,
            missing_conversations: 0,
        }
    }
}

/// One episode of a plan.
pub struct Planned<'a> {
    pub key: EpisodeKey,
    pub suite: &'a Arc<dyn Suite>,
    pub task: &'a Task,
    /// The task's index in the suite.
    pub position: usize,
    pub setup: &'a Setup,
    pub tools: &'a ToolFacts,
    arm: usize,
    afresh_through: Option<i64>,
}

/// What the store has of a planned episode.
#[derive(Clone, Copy, PartialEq)]
pub enum Presence {
    Absent,
    Outage,
    Outdated,
    /// It is sound, but is to be played afresh.
    Stale,
    Current,
}

impl Planned<'_> {
    pub fn presence(&self, store: &Store) -> Result<Presence> {
        let key = self.key.key();
        Ok(match store.standing(&key)? {
            None => Presence::Absent,
            Some(stored) if stored.is_outage() => Presence::Outage,
            Some(stored) if Some(stored.run_id) <= self.afresh_through => Presence::Stale,
            Some(stored) if stored.schema_revision < self.tools.revision => Presence::Outdated,
            Some(stored)
                if self.may_have_gone_otherwise(&stored)
                    && reread::transcript(&store.load(&key)?).is_none() =>
            {
                Presence::Outdated
            }
            Some(_) => Presence::Current,
        })
    }

    /// Any other episode has one reply, which scoring can read again. So its transcript need not
    /// be loaded.
    fn may_have_gone_otherwise(&self, stored: &Standing) -> bool {
        let has_turns = !turns::is_one_reply(self.suite.about(), self.task);
        stored.scorer_revision < SCORER_REVISION
            && (has_turns || self.setup.settings.constrained || stored.ending == "stopped")
    }
}

impl<'a> Part<'a> {
    fn new(
        sweep: &Sweep,
        model: &dyn Model,
        served_as: Option<&str>,
        selection: &'a Selection,
        store: &Store,
    ) -> Result<Self> {
        let mut arms: Vec<ResolvedArm> = Vec::new();
        for asked in &sweep.arms {
            let mut setup = asked.setup(model, &**selection.suite)?;
            setup.harness.served_as = served_as.map(String::from);
            // Settings that a model ignores can make two combinations one.
            if arms.iter().all(|arm| arm.stored.hash != setup.hash()) {
                let seed = (!model.is_deterministic(&setup.settings)).then_some(sweep.seed);
                arms.push(ResolvedArm {
                    stored: store.register_setup(&setup)?,
                    setup,
                    seed,
                });
            }
        }
        let mut tools = Vec::new();
        for alike in selection
            .tasks
            .chunk_by(|a, b| a.task.tools == b.task.tools)
        {
            let setups = arms.iter().map(|arm| &arm.setup);
            let facts = ToolFacts::of_arms(model, &alike[0].task.tools, setups)?.into();
            tools.extend(std::iter::repeat_n(facts, alike.len()));
        }
        let repeats = sweep.repeats.unwrap_or(selection.suite.about().repeats());
        Ok(Self {
            selection,
            arms,
            tools,
            repeats,
            afresh_through: sweep.afresh_through,
        })
    }

    /// A task's episodes come together, and one repeat's temperatures side by side, because those
    /// share the most tokens.
    fn episodes(&self) -> impl Iterator<Item = Planned<'_>> {
        let tasks = 0..self.selection.tasks.len();
        tasks.flat_map(|task| self.episodes_of(task))
    }

    fn episodes_of(&self, task: usize) -> impl Iterator<Item = Planned<'_>> {
        (0..self.repeats).flat_map(move |repeat| self.arms_of(task, repeat))
    }

    /// The episodes of one repeat of one task.
    fn arms_of(&self, task: usize, repeat: u32) -> impl Iterator<Item = Planned<'_>> {
        let selected = &self.selection.tasks[task];
        let arms = self
            .arms
            .iter()
            .enumerate()
            .filter(move |(_, arm)| repeat == 0 || arm.seed.is_some());
        arms.map(move |(index, arm)| Planned {
            key: EpisodeKey {
                task: selected.stored.clone(),
                setup: arm.stored.clone(),
                seed: arm.seed,
                repeat,
            },
            suite: self.selection.suite,
            task: selected.task,
            position: selected.position,
            setup: &arm.setup,
            tools: &self.tools[task][index],
            arm: index,
            afresh_through: self.afresh_through,
        })
    }

    fn count(
        &self,
        store: &Store,
        carried: &HashSet<String>,
        is_counted: &mut dyn FnMut(&str) -> bool,
    ) -> Result<Vec<Count>> {
        let about = self.selection.suite.about();
        let empty = |arm: &ResolvedArm| Count::empty(about, &arm.setup);
        let mut counts: Vec<Count> = self.arms.iter().map(empty).collect();
        for (index, SelectedTask { task, .. }) in self.selection.tasks.iter().enumerate() {
            let prompt_bytes = LazyCell::new(|| prompt_bytes(task));
            for planned in self.episodes_of(index) {
                let key = planned.key.key();
                if !is_counted(&key) {
                    continue;
                }
                let count = &mut counts[planned.arm];
                count.episodes += 1;
                if planned.presence(store)? == Presence::Current || carried.contains(&key) {
                    continue;
                }
                count.missing += 1;
                count.missing_prompt_bytes += *prompt_bytes;
                count.missing_conversations += usize::from(!turns::is_one_reply(about, task));
            }
        }
        Ok(counts)
    }
}

impl<'a> Plan<'a> {
    /// `served_as` is the label of the model that answers, if another did before it.
    pub fn new(
        sweep: &Sweep,
        model: &dyn Model,
        served_as: Option<&str>,
        selections: &'a [Selection],
        store: &Store,
    ) -> Result<Self> {
        let parts = selections
            .iter()
            .map(|selection| Part::new(sweep, model, served_as, selection, store));
        Ok(Self {
            parts: parts.collect::<Result<_>>()?,
        })
    }

    /// Made as they are needed, so a larger sweep takes no more memory.
    pub fn episodes(&self) -> impl Iterator<Item = Planned<'_>> {
        self.parts.iter().flat_map(Part::episodes)
    }

    pub fn backlog(&self, store: &Store) -> Result<Backlog> {
        // Outside a transaction, each of these reads would lock and unlock the file.
        let _snapshot = store.snapshot()?;
        let mut backlog = Backlog::default();
        for planned in self.episodes() {
            let presence = planned.presence(store)?;
            backlog.stored += usize::from(presence == Presence::Current);
            backlog.missing += usize::from(presence != Presence::Current);
            backlog.outdated += usize::from(presence == Presence::Outdated);
        }
        Ok(backlog)
    }

    /// `carried` are the keys that stored episodes will have once they are scored again.
    pub fn count_where(
        &self,
        store: &Store,
        carried: &HashSet<String>,
        is_counted: &mut dyn FnMut(&str) -> bool,
    ) -> Result<Vec<Count>> {
        let mut counts = Vec::new();
        for part in &self.parts {
            counts.extend(part.count(store, carried, is_counted)?);
        }
        Ok(counts)
    }

    pub fn rows(&self) -> impl Iterator<Item = (i64, i64)> {
        self.parts.iter().flat_map(|part| {
            part.arms
                .iter()
                .map(|arm| (part.selection.suite_id, arm.stored.id))
        })
    }

    fn setups(&self) -> impl Iterator<Item = &Setup> {
        self.parts
            .iter()
            .flat_map(|part| &part.arms)
            .map(|arm| &arm.setup)
    }

    fn tools(&self) -> impl Iterator<Item = &ToolFacts> {
        let by_task = self.parts.iter().flat_map(|part| &part.tools);
        by_task.flat_map(|by_arm| by_arm.iter())
    }

    pub fn is_local(&self) -> bool {
        self.setups().any(Setup::is_local)
    }

    pub fn longest_context(&self) -> Option<usize> {
        self.setups()
            .filter_map(|setup| setup.settings.context)
            .max()
    }

    pub fn tasks(&self) -> usize {
        self.parts
            .iter()
            .map(|part| part.selection.tasks.len())
            .sum()
    }

    pub fn episodes_in_a_task(&self) -> usize {
        self.parts
            .iter()
            .map(|part| part.arms.len().saturating_mul(part.repeats as usize))
            .max()
            .unwrap_or(0)
    }

    /// The highest that any of its episodes needs.
    pub fn schema_revision(&self) -> u32 {
        self.tools().map(|facts| facts.revision).max().unwrap_or(0)
    }

    /// Says what the model will not be shown, or not be held to.
    pub fn warn_of_schemas(&self, model: &str) {
        let culprit = if self.is_local() {
            "template"
        } else {
            "server"
        };
        let facts: Vec<&ToolFacts> = self.tools().collect();
        tool_facts::warn_of_losses(&facts, model, culprit);
        tool_facts::warn_of_unconstrained(&facts, model);
        tool_facts::tell_of_obstacles(&facts);
    }
}
