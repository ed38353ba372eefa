//! A row's totals as they were released.

use edgeval_models::chat::Usage;

use super::stats::Outcomes;
use super::store::Setup;
use crate::analysis::{self, Interval, Rates};
use crate::store::Cost;
use crate::types::{Difference, Ratio, ScoredEpisode, SuiteInfo};

pub struct Tally {
    pub suite_id: i64,
    pub setup_id: i64,
    pub suite: SuiteInfo,
    pub setup: Setup,
    pub tasks: u64,
    pub task_set: String,
    pub episodes: u64,
    pub passed: u64,
    pub errored: u64,
    pub out_of_turns: u64,
    pub cut_off: u64,
    pub context_full: u64,
    pub usage: Usage,
    pub cost: Cost,
    pub throttled: Option<bool>,
    pub has_superseded: bool,
    pub rates: Rates,
    pub groups: Vec<Group>,
    pub by_task: Vec<TaskScore>,
    pub is_deterministic: bool,
    pub unfit: u64,
    pub marked: Vec<ScoredEpisode>,
}

pub struct TaskScore {
    pub id: i64,
    pub name: String,
    pub episodes: u64,
    pub outcomes: Outcomes,
}

pub struct Group {
    pub name: String,
    pub scored: u64,
    pub passed: u64,
    by_pair: Vec<(String, Ratio)>,
}

impl TaskScore {
    fn released(task: analysis::TaskScore) -> Self {
        Self {
            id: task.id,
            name: task.name,
            episodes: task.episodes,
            outcomes: Outcomes::released(task.passes),
        }
    }

    fn current(&self) -> analysis::TaskScore {
        analysis::TaskScore {
            id: self.id,
            name: self.name.clone(),
            episodes: self.episodes,
            passes: self.outcomes.current(),
        }
    }
}

impl Group {
    fn released(group: analysis::Group) -> Self {
        Self {
            name: group.name,
            scored: group.passes.out_of,
            passed: group.passes.count,
            by_pair: group.by_pair,
        }
    }

    fn current(&self) -> analysis::Group {
        analysis::Group {
            name: self.name.clone(),
            passes: Ratio::new(self.passed, self.scored),
            by_pair: self.by_pair.clone(),
        }
    }
}

impl Tally {
    pub(super) fn released(tally: analysis::Tally) -> Self {
        Self {
            passed: tally.passes.count,
            errored: tally.errored(),
            setup: Setup::released(tally.setup),
            groups: tally.groups.into_iter().map(Group::released).collect(),
            by_task: tally.by_task.into_iter().map(TaskScore::released).collect(),
            marked: tally.with_metadata,
            suite_id: tally.suite_id,
            setup_id: tally.setup_id,
            suite: tally.suite,
            tasks: tally.tasks,
            task_set: tally.task_set,
            episodes: tally.episodes,
            out_of_turns: tally.out_of_turns,
            cut_off: tally.cut_off,
            context_full: tally.context_full,
            usage: tally.usage,
            cost: tally.cost,
            throttled: tally.throttled,
            has_superseded: tally.has_superseded,
            rates: tally.rates,
            is_deterministic: tally.is_deterministic,
            unfit: tally.unfit,
        }
    }

    pub(super) fn current(&self) -> analysis::Tally {
        analysis::Tally {
            stop_reasons: Default::default(),
            outdated: 0,
            unjudged: 0,
            timings: Vec::new(),
            served_models: Default::default(),
            hosts: Default::default(),
            passes: Ratio::new(self.passed, self.scored()),
            setup: self.setup.current(),
            groups: self.groups.iter().map(Group::current).collect(),
            by_task: self.by_task.iter().map(TaskScore::current).collect(),
            with_metadata: self.marked.clone(),
            suite_id: self.suite_id,
            setup_id: self.setup_id,
            suite: self.suite.clone(),
            tasks: self.tasks,
            task_set: self.task_set.clone(),
            episodes: self.episodes,
            out_of_turns: self.out_of_turns,
            cut_off: self.cut_off,
            context_full: self.context_full,
            usage: self.usage,
            cost: self.cost,
            throttled: self.throttled,
            has_superseded: self.has_superseded,
            rates: self.rates.clone(),
            is_deterministic: self.is_deterministic,
            unfit: self.unfit,
        }
    }

    pub fn scored(&self) -> u64 {
        self.episodes - self.errored
    }

    pub fn tasks_scored(&self) -> usize {
        self.current().tasks_scored()
    }

    pub fn score(&self) -> Option<f64> {
        self.current().score()
    }

    pub fn interval(&self) -> Option<Interval> {
        self.current().interval()
    }

    pub fn task_mean(&self) -> Option<f64> {
        self.current().task_mean()
    }

    pub fn is_lopsided(&self) -> bool {
        self.current().is_lopsided()
    }

    pub fn tasks_with(&self, k: u64) -> usize {
        self.current().tasks_with(k)
    }

    pub fn repeats(&self) -> u64 {
        self.current().repeats()
    }

    pub fn pass_all(&self, k: u64) -> Option<f64> {
        self.current().pass_all(k)
    }

    pub fn drop_to(&self, group: &Group) -> Option<Difference> {
        self.current().drop_to(&group.current())
    }
}

pub(super) fn current(tallies: &[Tally]) -> Vec<analysis::Tally> {
    tallies.iter().map(Tally::current).collect()
}
