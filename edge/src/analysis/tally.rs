//! A row of the table, and the statistics that follow from it.

use std::collections::BTreeMap;

use edgeval_models::chat::Usage;

use super::intervals::{self, Interval};
use super::rates::Rates;
use crate::store::Cost;
use crate::types::{Difference, PairedTasks, Ratio, ScoredEpisode, Setup, SuiteInfo, Timing};

const TOLERATED_TILT: f64 = 0.02;

/// The totals of one setup on one variant of a suite.
#[derive(Clone)]
pub struct Tally {
    pub suite_id: i64,
    pub setup_id: i64,
    pub suite: SuiteInfo,
    pub setup: Setup,
    pub tasks: u64,
    /// A hash of the scored tasks. Rows with equal hashes were scored on the same tasks, of
    /// the same suite variant and version.
    pub task_set: String,
    pub episodes: u64,
    /// Out of the episodes that have a score.
    pub passes: Ratio,
    pub out_of_turns: u64,
    pub cut_off: u64,
    pub context_full: u64,
    /// The episodes that a server stopped, by its reason.
    pub stop_reasons: BTreeMap<String, u64>,
    /// The episodes whose verdicts are from before a correction to scoring.
    pub outdated: u64,
    /// The episodes by each model, and by each host, that their replies named.
    pub served_models: BTreeMap<String, u64>,
    pub hosts: BTreeMap<String, u64>,
    pub usage: Usage,
    pub cost: Cost,
    /// Whether the board was throttled during any of its runs; `None` where none could tell.
    pub throttled: Option<bool>,
    /// Whether its suite has episodes that count nowhere, because their task has since been edited
    /// or removed.
    pub has_superseded: bool,
    pub rates: Rates,
    pub groups: Vec<Group>,
    /// In the suite's order.
    pub by_task: Vec<TaskScore>,
    /// Whether every repeat would be the same, so that only one was run.
    pub is_deterministic: bool,
    /// Episodes whose task did not fit in the context. They are not among `episodes`.
    pub unfit: u64,
    /// Those of the errored episodes that lack only a judge's verdict.
    pub unjudged: u64,
    /// The requests that were timed.
    pub timings: Vec<Timing>,
    /// The episodes whose score has suite-specific metadata, from which metrics are computed.
    pub with_metadata: Vec<ScoredEpisode>,
}

#[derive(Clone)]
pub struct TaskScore {
    /// The same for the same task in every row.
    pub id: i64,
    pub name: String,
    pub episodes: u64,
    pub passes: Ratio,
}

/// A row's part in one group of its suite's tasks.
#[derive(Clone)]
pub struct Group {
    pub name: String,
    pub passes: Ratio,
    /// The score on each of the group's paired tasks.
    pub by_pair: Vec<(String, Ratio)>,
}

impl Tally {
    /// The ids of its suite and its setup.
    pub fn ids(&self) -> (i64, i64) {
        (self.suite_id, self.setup_id)
    }

    pub fn scored(&self) -> u64 {
        self.passes.out_of
    }

    /// The episodes that ended in an outage, or that a judge has not scored.
    pub fn errored(&self) -> u64 {
        self.episodes - self.scored()
    }

    pub fn stopped(&self) -> u64 {
        self.stop_reasons.values().sum()
    }

    /// The scored episodes that the model did not end by itself.
    pub fn unfinished(&self) -> u64 {
        self.out_of_turns + self.cut_off + self.context_full + self.stopped()
    }

    pub fn tasks_scored(&self) -> usize {
        self.tasks_with(1)
    }

    pub fn score(&self) -> Option<f64> {
        self.passes.rate()
    }

    fn passes_by_task(&self) -> Vec<Ratio> {
        self.by_task.iter().map(|task| task.passes).collect()
    }

    pub fn interval(&self) -> Option<Interval> {
        intervals::interval(&self.passes_by_task())
    }

    /// The score with every task weighed alike.
    pub fn task_mean(&self) -> Option<f64> {
        intervals::pass_all(&self.passes_by_task(), 1)
    }

    /// Whether some tasks have so many more scored episodes than others that they tilt the score.
    pub fn is_lopsided(&self) -> bool {
        self.score()
            .zip(self.task_mean())
            .is_some_and(|(pooled, by_task)| (pooled - by_task).abs() > TOLERATED_TILT)
    }

    /// The tasks that pass^k is taken over.
    pub fn tasks_with(&self, k: u64) -> usize {
        self.by_task
            .iter()
            .filter(|task| task.passes.out_of >= if self.is_deterministic { 1 } else { k })
            .count()
    }

    /// The scored repeats that every task has, which is the `k` of pass^k unless another is asked
    /// for.
    pub fn repeats(&self) -> u64 {
        self.by_task
            .iter()
            .map(|task| task.passes.out_of)
            .filter(|scored| *scored > 0)
            .min()
            .unwrap_or(1)
    }

    pub fn pass_all(&self, k: u64) -> Option<f64> {
        intervals::pass_all(
            &self.passes_by_task(),
            if self.is_deterministic { 1 } else { k },
        )
    }

    /// The baseline group's score less this one's, on the tasks that both have.
    pub fn drop_to(&self, group: &Group) -> Option<Difference> {
        let baseline = self
            .groups
            .iter()
            .find(|it| Some(&it.name) == self.suite.baseline.as_ref() && it.name != group.name)?;
        let sides =
            [baseline, group].map(|side| side.by_pair.iter().map(|(pair, passes)| (pair, *passes)));
        let mut drops = PairedTasks::new(sides).differences();
        // Sorted, so that the sum does not depend on the names of the pairs.
        drops.sort_by(f64::total_cmp);
        Difference::paired(&drops)
    }
}
