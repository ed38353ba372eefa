//! Two sides scored on the same tasks, and the difference between them.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Ratio;

/// The normal distribution's 97.5th percentile.
pub const Z: f64 = 1.959_963_984_540_054;

/// The passes of two sides on each task, such as two rows, or two groups of a row. `K` tells tasks
/// apart.
pub struct PairedTasks<K>(BTreeMap<K, [Ratio; 2]>);

impl<K: Ord> PairedTasks<K> {
    /// Episodes of one task on one side are pooled.
    pub fn new(sides: [impl IntoIterator<Item = (K, Ratio)>; 2]) -> Self {
        let mut tasks: BTreeMap<K, [Ratio; 2]> = BTreeMap::new();
        for (side, results) in sides.into_iter().enumerate() {
            for (task, passes) in results {
                tasks.entry(task).or_default()[side] += passes;
            }
        }
        Self(tasks)
    }

    /// The tasks that have a score on both sides.
    pub fn pairs(&self) -> Vec<[Ratio; 2]> {
        self.0
            .values()
            .copied()
            .filter(|[first, second]| first.out_of > 0 && second.out_of > 0)
            .collect()
    }

    /// For each of those, the first side's score less the second's.
    pub fn differences(&self) -> Vec<f64> {
        self.0
            .values()
            .filter_map(|[first, second]| Some(first.rate()? - second.rate()?))
            .collect()
    }

    /// How many tasks have a score on this side alone.
    pub fn unpaired(&self, side: usize) -> usize {
        self.0
            .values()
            .filter(|sides| sides[side].out_of > 0 && sides[1 - side].out_of == 0)
            .count()
    }
}

/// A mean difference in score, with its 95% interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Difference {
    /// From -1 to 1.
    pub mean: f64,
    /// The interval's lower end.
    pub low: f64,
    /// The interval's upper end.
    pub high: f64,
    /// How many tasks it is taken over.
    pub pairs: usize,
}

impl Difference {
    /// From one difference for each task, so that repeats are not taken for more evidence.
    ///
    /// The interval is Agresti and Min's: half a task is added to each of the four outcomes of a
    /// pair, so that a few tasks that all agree do not give certainty.
    pub fn paired(differences: &[f64]) -> Option<Self> {
        let pairs = differences.len();
        let sum = differences.iter().sum::<f64>();
        let count = pairs as f64 + 2.0;
        let centre = sum / count;
        let squares = differences
            .iter()
            .map(|difference| difference * difference)
            .sum::<f64>()
            + 1.0;
        let margin = Z * (squares - sum * centre).sqrt() / count;
        let low = (centre - margin).max(-1.0);
        let high = (centre + margin).min(1.0);
        (pairs > 0).then(|| Self {
            mean: sum / pairs as f64,
            low,
            high,
            pairs,
        })
    }
}

#[cfg(test)]
mod tests {
    use edgeval_models::random::{Random, unit};

    use super::Difference;

    #[test]
    fn the_interval_covers_the_true_drop_about_95_times_in_100() {
        let mut random = Random::new(1);
        for (tasks, falls, rises) in [(10, 0.3, 0.05), (30, 0.5, 0.1), (100, 0.1, 0.1)] {
            let mut draw = || match unit(random.bits()) {
                chance if chance < falls => 1.0,
                chance => -f64::from(chance < falls + rises),
            };
            let mut covers = |_: &usize| {
                let found =
                    Difference::paired(&(0..tasks).map(|_| draw()).collect::<Vec<_>>()).unwrap();
                (found.low..=found.high).contains(&(falls - rises))
            };
            let covered = (0..4000).filter(&mut covers).count();
            assert!(
                (3720..3960).contains(&covered),
                "{covered} of 4000, with {tasks} tasks"
            );
        }
        assert_eq!(Difference::paired(&[]), None);
    }
}
