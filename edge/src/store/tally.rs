//! A row of the table, and the statistics that follow from it.

use std::collections::HashMap;

use edgeval_models::chat::Usage;

use super::{Cost, Setup};
use crate::diagnose::Rates;
use crate::stats::{self, Difference, Interval, Outcomes};
use crate::suite::{About, Marked};

const TOLERATED_TILT: f64 = 0.02;

/// The totals of one setup on one variant of a suite.
pub struct Tally {
    pub suite_id: i64,
    pub setup_id: i64,
    pub suite: About,
    pub setup: Setup,
    pub tasks: u64,
    /// A hash of the scored tasks. Rows with equal hashes were scored on the same tasks, of
    /// the same suite variant and version.
    pub task_set: String,
    pub episodes: u64,
    pub passed: u64,
    pub errored: u64,
    pub out_of_turns: u64,
    pub cut_off: u64,
    pub context_full: u64,
    pub usage: Usage,
    pub cost: Cost,
    /// Whether the board was throttled during any of its runs; `None` where none could tell.
    pub throttled: Option<bool>,
    /// Whether its suite has episodes that count nowhere, because their task has since been edited.
    pub has_superseded: bool,
    pub rates: Rates,
    pub groups: Vec<Group>,
    /// In the suite's order.
    pub by_task: Vec<TaskScore>,
    /// Whether every repeat would be the same, so that only one was run.
    pub is_deterministic: bool,
    /// Episodes whose task did not fit in the context. They are not among `episodes`.
    pub unfit: u64,
    /// The episodes whose score has suite-specific metadata, from which metrics are computed.
    pub marked: Vec<Marked>,
}

pub struct TaskScore {
    /// The same for the same task in every row.
    pub id: i64,
    pub name: String,
    pub episodes: u64,
    pub outcomes: Outcomes,
}

/// A row's part in one group of its suite's tasks.
pub struct Group {
    pub name: String,
    pub scored: u64,
    pub passed: u64,
    /// The score on each of the group's paired tasks.
    pub(super) scores: HashMap<String, f64>,
}

impl Tally {
    pub fn scored(&self) -> u64 {
        self.episodes - self.errored
    }

    pub fn tasks_scored(&self) -> usize {
        self.tasks_with(1)
    }

    pub fn score(&self) -> Option<f64> {
        Outcomes { passed: self.passed, scored: self.scored() }.rate()
    }

    fn outcomes(&self) -> Vec<Outcomes> {
        self.by_task.iter().map(|task| task.outcomes).collect()
    }

    pub fn interval(&self) -> Option<Interval> {
        stats::interval(&self.outcomes())
    }

    /// The score with every task weighed alike.
    pub fn task_mean(&self) -> Option<f64> {
        stats::pass_all(&self.outcomes(), 1)
    }

    /// Whether some tasks have so many more scored episodes than others that they tilt the score.
    pub fn is_lopsided(&self) -> bool {
        self.score().zip(self.task_mean()).is_some_and(|(pooled, by_task)| (pooled - by_task).abs() > TOLERATED_TILT)
    }

    /// The tasks that pass^k is taken over.
    pub fn tasks_with(&self, k: u64) -> usize {
        self.by_task.iter().filter(|task| task.outcomes.scored >= if self.is_deterministic { 1 } else { k }).count()
    }

    /// The scored repeats that every task has, which is the `k` of pass^k unless another is asked for.
    pub fn repeats(&self) -> u64 {
        self.by_task.iter().map(|task| task.outcomes.scored).filter(|scored| *scored > 0).min().unwrap_or(1)
    }

    pub fn pass_all(&self, k: u64) -> Option<f64> {
        stats::pass_all(&self.outcomes(), if self.is_deterministic { 1 } else { k })
    }

    /// The baseline group's score less this one's, on the tasks that both have.
    pub fn drop_to(&self, group: &Group) -> Option<Difference> {
        let baseline =
            self.groups.iter().find(|it| Some(&it.name) == self.suite.baseline.as_ref() && it.name != group.name)?;
        let mut drops: Vec<f64> =
            group.scores.iter().filter_map(|(pair, score)| Some(baseline.scores.get(pair)? - score)).collect();
        // Sorted, so that the sum does not depend on the map's order.
        drops.sort_by(f64::total_cmp);
        Difference::paired(&drops)
    }
}
