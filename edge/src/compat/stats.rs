//! `edgeval::stats` as it was released.

use crate::analysis::intervals;
pub use crate::analysis::intervals::wilson;
pub use crate::analysis::{Interval, PairedTest as Test};
pub use crate::types::Difference;
use crate::types::Ratio;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Outcomes {
    pub passed: u64,
    pub scored: u64,
}

impl Outcomes {
    pub(super) fn released(ratio: Ratio) -> Self {
        Self {
            passed: ratio.count,
            scored: ratio.out_of,
        }
    }

    pub(super) fn current(self) -> Ratio {
        Ratio::new(self.passed, self.scored)
    }

    pub fn rate(self) -> Option<f64> {
        self.current().rate()
    }
}

impl std::iter::Sum for Outcomes {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        Self::released(all.map(Self::current).sum())
    }
}

fn ratios(tasks: &[Outcomes]) -> Vec<Ratio> {
    tasks.iter().map(|task| task.current()).collect()
}

pub fn interval(tasks: &[Outcomes]) -> Option<Interval> {
    intervals::interval(&ratios(tasks))
}

pub fn pass_all(tasks: &[Outcomes], k: u64) -> Option<f64> {
    intervals::pass_all(&ratios(tasks), k)
}

impl Test {
    pub fn paired(pairs: &[[Outcomes; 2]]) -> Self {
        let pairs: Vec<[Ratio; 2]> = pairs
            .iter()
            .map(|pair| pair.map(Outcomes::current))
            .collect();
        Self::of(&pairs)
    }
}
