//! Estimates what a model would score at one temperature from episodes that were drawn at others, by
//! multiple importance sampling.
//!
//! Each task is estimated alone. An episode's weight is Veach's balance heuristic: its probability at
//! the target, over the sum of its probabilities in all of the task's draws. A task's weights add up
//! to 1 on average, but seldom exactly. Dividing by their sum would bias every task that has few
//! episodes, and more tasks would not undo that. So what they lack is filled in from the task's other
//! repeats instead, or else from all tasks. That is a control variate, and leaves no such bias.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use super::intervals::{Interval, student_t, wilson};
use crate::types::Ratio;

/// No rate is given from a smaller effective sample.
pub const MIN_EFFECTIVE: f64 = 10.0;
/// Nor where the weights account for less of the target's probability than this.
pub const MIN_COVERAGE: f64 = 0.75;

/// One episode of a task.
#[derive(Clone)]
pub struct Draw {
    /// The index of the temperature that it was drawn at.
    pub source: usize,
    /// Episodes with the same seed and repeat share their noise. `None` at temperature 0.
    pub noise: Option<(i64, u32)>,
    /// The logarithm of its probability at each temperature that was run.
    pub log_p: Vec<f64>,
    /// The same at the target.
    pub log_target: f64,
    pub passed: bool,
    /// Its nested calls that have an error.
    pub nested: Ratio,
}

#[derive(Clone, Copy, Debug)]
pub struct Rate {
    pub value: f64,
    pub interval: Interval,
}

pub struct Estimate {
    /// `None` where the draws cannot support it.
    pub score: Option<Rate>,
    pub nested_error_rate: Option<Rate>,
    /// Kish's effective sample size, with the episodes that share their noise counted as one.
    pub effective_size: f64,
    /// The mean over tasks of the sum of their weights. It is near 1 if the draws include the kinds of
    /// episode that the target would give.
    pub coverage: f64,
}

/// The weighted sums over some episodes.
#[derive(Clone, Copy, Default)]
struct Sums {
    weight: f64,
    /// Passes, nested errors and nested calls.
    outcomes: [f64; 3],
}

impl Sums {
    fn add(&mut self, weight: f64, outcomes: [f64; 3]) {
        self.weight += weight;
        for (sum, outcome) in self.outcomes.iter_mut().zip(outcomes) {
            *sum += weight * outcome;
        }
    }

    fn plus(mut self, other: &Self) -> Self {
        self.weight += other.weight;
        for (sum, more) in self.outcomes.iter_mut().zip(other.outcomes) {
            *sum += more;
        }
        self
    }

    fn nested_calls(&self) -> f64 {
        self.outcomes[2]
    }

    fn mean(&self) -> Option<[f64; 3]> {
        (self.weight > 1e-9).then(|| self.outcomes.map(|sum| sum / self.weight))
    }
}

/// A task's episodes, in parts that are independent of each other.
#[derive(Default)]
struct Task {
    /// The episode at temperature 0, which has no noise.
    greedy: Sums,
    repeats: Vec<Sums>,
    /// Whether every repeat was run at the same temperatures.
    is_balanced: bool,
}

/// `counts` are the task's episodes at each temperature that was run.
fn weight(draw: &Draw, counts: &[f64]) -> f64 {
    let relative = draw
        .log_p
        .iter()
        .map(|log_p| (log_p - draw.log_target).exp());
    let terms = relative.zip(counts).filter(|(_, count)| **count > 0.0);
    let weight = 1.0 / terms.map(|(p, count)| p * count).sum::<f64>();
    // At the very edge of top-p, rounding can deny an episode any chance of having been drawn.
    if weight.is_finite() { weight } else { 0.0 }
}

impl Task {
    fn new(draws: &[Draw]) -> Self {
        let mut counts = vec![0.0; draws.first().map_or(0, |draw| draw.log_p.len())];
        for draw in draws {
            counts[draw.source] += 1.0;
        }
        let mut by_noise: BTreeMap<_, Sums> = BTreeMap::new();
        let mut sources: BTreeMap<_, BTreeSet<usize>> = BTreeMap::new();
        for draw in draws {
            sources.entry(draw.noise).or_default().insert(draw.source);
            let Ratio { count, out_of } = draw.nested;
            let outcomes = [draw.passed.into(), count as f64, out_of as f64];
            by_noise
                .entry(draw.noise)
                .or_default()
                .add(weight(draw, &counts), outcomes);
        }
        sources.remove(&None);
        Self {
            is_balanced: BTreeSet::from_iter(sources.values()).len() <= 1,
            greedy: by_noise.remove(&None).unwrap_or_default(),
            repeats: by_noise.into_values().collect(),
        }
    }

    fn parts(&self) -> impl Iterator<Item = &Sums> {
        self.repeats.iter().chain([&self.greedy])
    }

    /// The task's expected outcomes. `fallback` stands in where its other repeats cannot.
    fn outcomes(&self, fallback: [f64; 3]) -> [f64; 3] {
        let mut all = self.parts().fold(Sums::default(), Sums::plus);
        // A repeat's expected weight is known only where all repeats are alike.
        if !self.is_balanced {
            all.add(1.0 - all.weight, fallback);
            return all.outcomes;
        }
        let expected_weight = (1.0 - self.greedy.weight) / self.repeats.len() as f64;
        let mut after = vec![Sums::default(); self.repeats.len() + 1];
        for (index, repeat) in self.repeats.iter().enumerate().rev() {
            after[index] = after[index + 1].plus(repeat);
        }
        let mut before = self.greedy;
        for (repeat, after) in self.repeats.iter().zip(&after[1..]) {
            let control = before.plus(after).mean().unwrap_or(fallback);
            all.add(expected_weight - repeat.weight, control);
            before = before.plus(repeat);
        }
        all.outcomes
    }
}

fn effective_size(weights: impl Iterator<Item = f64> + Clone) -> f64 {
    let squares: f64 = weights.clone().map(|weight| weight * weight).sum();
    if squares > 0.0 {
        weights.sum::<f64>().powi(2) / squares
    } else {
        0.0
    }
}

/// The ratio of two sums over tasks. As for a measured row, the interval is Wilson's at the number of
/// trials that the variance among tasks implies, up to `most_trials`. Shared noise stays within a task,
/// so that allows for it too.
fn rate(tasks: &[[f64; 2]], most_trials: f64) -> Option<Rate> {
    let tasks: Vec<&[f64; 2]> = tasks.iter().filter(|[_, out_of]| *out_of != 0.0).collect();
    let count = tasks.len() as f64;
    let out_of: f64 = tasks.iter().map(|task| task[1]).sum();
    if out_of <= 0.0 {
        return None;
    }
    let ratio = tasks.iter().map(|task| task[0]).sum::<f64>() / out_of;
    // Rounding keeps outcomes that all agree from seeming to differ.
    let value = (ratio.clamp(0.0, 1.0) * 1e9).round() / 1e9 + 0.0;
    let mut interval = wilson(value, count.min(most_trials));
    if count < 2.0 {
        return Some(Rate { value, interval });
    }
    let squares: f64 = tasks.iter().map(|it| (it[0] - ratio * it[1]).powi(2)).sum();
    let variance = count / (count - 1.0) * squares / out_of.powi(2);
    if value > 0.0 && value < 1.0 {
        let correction = student_t(most_trials.max(count) - 1.0) / student_t(count - 1.0);
        let implied = value * (1.0 - value) / variance;
        let trials = (implied * correction.powi(2)).max(implied.min(count));
        interval = wilson(value, trials.min(most_trials));
    } else {
        // Noise can carry an estimate past the end of the scale, where it implies no number of trials.
        let margin = student_t(count - 1.0) * variance.sqrt();
        interval.low = interval.low.min(value - margin).max(0.0);
        interval.high = interval.high.max(value + margin).min(1.0);
    }
    Some(Rate { value, interval })
}

impl Rate {
    /// Allows for a share of episodes that no draw stands for, and that may have any outcome.
    fn with_unseen(self, share: f64) -> Self {
        let Interval { low, high } = self.interval;
        let interval = Interval {
            low: low * (1.0 - share),
            high: high + share * (1.0 - high),
        };
        Self { interval, ..self }
    }
}

pub fn estimate(draws_by_task: &[Vec<Draw>]) -> Estimate {
    let tasks: Vec<Task> = draws_by_task.iter().map(|draws| Task::new(draws)).collect();
    let parts: Vec<Sums> = tasks.iter().flat_map(Task::parts).copied().collect();
    let all = parts.iter().fold(Sums::default(), Sums::plus);
    let coverage = all.weight / tasks.len().max(1) as f64;
    let fallback = all.mean().unwrap_or_default();
    let outcomes: Vec<[f64; 3]> = tasks.iter().map(|task| task.outcomes(fallback)).collect();
    // Where every task has only its greedy episode, nothing was left to chance.
    let is_exact = tasks.iter().all(|task| task.repeats.is_empty());
    let supported = |by_task: Vec<[f64; 2]>, size: f64, trials_each: f64| {
        let is_supported = coverage >= MIN_COVERAGE && (is_exact || size >= MIN_EFFECTIVE - 1e-6);
        let rate = rate(&by_task, size * trials_each).filter(|_| is_supported)?;
        // The episodes that would have the largest weights are the likeliest to be missing, and no
        // variance shows that.
        Some(rate.with_unseen((1.0 - coverage).max(0.0)))
    };

    let size = effective_size(parts.iter().map(|part| part.weight));
    let passes = outcomes.iter().map(|[passes, ..]| [*passes, 1.0]);
    let score = supported(passes.collect(), size, 1.0);

    let nested_size = effective_size(parts.iter().map(Sums::nested_calls));
    let with_calls = parts.iter().filter(|part| part.nested_calls() > 0.0);
    let with_calls = with_calls.fold(Sums::default(), Sums::plus);
    let calls_each = (with_calls.nested_calls() / with_calls.weight).max(1.0);
    let errors = outcomes.iter().map(|[_, errors, calls]| [*errors, *calls]);
    Estimate {
        score,
        nested_error_rate: score.and(supported(errors.collect(), nested_size, calls_each)),
        effective_size: size,
        coverage,
    }
}
