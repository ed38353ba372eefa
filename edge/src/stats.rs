//! Intervals.

use serde::Serialize;

/// The normal distribution's 97.5th percentile.
const Z: f64 = 1.959_963_984_540_054;

/// A mean difference in score, with its 95% interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Difference {
    pub mean: f64,
    pub low: f64,
    pub high: f64,
    pub pairs: usize,
}

impl Difference {
    /// From one difference for each task, so that repeats are not taken for more evidence.
    ///
    /// The interval is Agresti and Min's: half a task is added to each of the four outcomes of a
    /// pair, so that a few tasks that all agree do not give certainty.
    pub fn paired(differences: &[f64]) -> Option<Self> {
        let (pairs, sum) = (differences.len(), differences.iter().sum::<f64>());
        let count = pairs as f64 + 2.0;
        let centre = sum / count;
        let squares = differences.iter().map(|difference| difference * difference).sum::<f64>() + 1.0;
        let margin = Z * (squares - sum * centre).sqrt() / count;
        let (low, high) = ((centre - margin).max(-1.0), (centre + margin).min(1.0));
        (pairs > 0).then(|| Self { mean: sum / pairs as f64, low, high, pairs })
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
                let found = Difference::paired(&(0..tasks).map(|_| draw()).collect::<Vec<_>>()).unwrap();
                (found.low..=found.high).contains(&(falls - rises))
            };
            let covered = (0..4000).filter(&mut covers).count();
            assert!((3720..3960).contains(&covered), "{covered} of 4000, with {tasks} tasks");
        }
        assert_eq!(Difference::paired(&[]), None);
    }
}
