//! A score's interval, and pass^k. Repeats of one task are not independent, so the task is the unit
//! in all of them.

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};

use crate::types::{Ratio, Z};

/// At 95%.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Interval {
    /// The lower end, from 0 to 1.
    pub low: f64,
    /// The upper end, from 0 to 1.
    pub high: f64,
}

/// Wilson's interval for a rate that is as sure as `count` independent trials would make it.
pub fn wilson(rate: f64, count: f64) -> Interval {
    let centre = rate * count + Z * Z / 2.0;
    let margin = Z * (count * rate * (1.0 - rate) + Z * Z / 4.0).sqrt();
    let [low, high] = [centre - margin, centre + margin].map(|end| end / (count + Z * Z));
    Interval {
        low: if rate == 0.0 { 0.0 } else { low },
        high: if rate == 1.0 { 1.0 } else { high },
    }
}

/// The two-sided 95% point of Student's t distribution.
pub fn student_t(freedom: f64) -> f64 {
    StudentsT::new(0.0, 1.0, freedom).map_or(Z, |t| t.inverse_cdf(0.975))
}

/// The interval of the score: Wilson's, at Korn and Graubard's effective number of trials. That
/// runs from the tasks, where repeats always agree, to the episodes, where they are independent.
pub fn interval(tasks: &[Ratio]) -> Option<Interval> {
    let all: Ratio = tasks.iter().copied().sum();
    let rate = all.rate()?;
    let episodes = all.out_of as f64;
    let count = tasks.iter().filter(|task| task.out_of > 0).count() as f64;
    if count < 2.0 || count == episodes || all.count == 0 || all.count == all.out_of {
        return Some(wilson(rate, count));
    }
    let squares: f64 = tasks
        .iter()
        .map(|task| (task.count as f64 - rate * task.out_of as f64).powi(2))
        .sum();
    let variance = count / (count - 1.0) * squares / episodes.powi(2);
    let correction = student_t(episodes - 1.0) / student_t(count - 1.0);
    let effective = rate * (1.0 - rate) / variance * correction.powi(2);
    Some(wilson(rate, effective.clamp(count, episodes)))
}

/// pass^k: the chance that `k` repeats of a task all pass, over the tasks that have so many scored.
pub fn pass_all(tasks: &[Ratio], k: u64) -> Option<f64> {
    let chance = |task: &Ratio| -> f64 {
        (0..k)
            .map(|drawn| task.count.saturating_sub(drawn) as f64 / (task.out_of - drawn) as f64)
            .product()
    };
    let chances: Vec<f64> = tasks
        .iter()
        .filter(|task| task.out_of >= k)
        .map(chance)
        .collect();
    (!chances.is_empty()).then(|| chances.iter().sum::<f64>() / chances.len() as f64)
}

#[cfg(test)]
mod tests {
    use edgeval_models::random::{Random, unit};

    use super::{Ratio, interval, pass_all};

    #[test]
    fn repeats_that_always_agree_add_no_certainty() {
        let tasks = |repeats: u64| {
            (0..10)
                .map(|task| Ratio::new(repeats * u64::from(task < 3), repeats))
                .collect::<Vec<_>>()
        };
        let once = interval(&tasks(1)).unwrap();
        assert_eq!(
            [once.low, once.high].map(|end| (end * 1e4).round()),
            [1078.0, 6032.0]
        );
        assert_eq!(
            (interval(&tasks(50)), interval(&[Ratio::default()])),
            (Some(once), None)
        );
    }

    #[test]
    fn the_interval_covers_the_true_score_however_much_tasks_differ() {
        let mut random = Random::new(2);
        for (tasks, repeats, easy, share_easy, hard) in [
            (10, 5, 0.5, 0.5, 0.5),
            (10, 20, 0.95, 0.3, 0.05),
            (30, 4, 1.0, 0.8, 0.3),
            (100, 3, 0.7, 0.5, 0.2),
        ] {
            let truth = share_easy * easy + (1.0 - share_easy) * hard;
            let mut task = || {
                let chance = if unit(random.bits()) < share_easy {
                    easy
                } else {
                    hard
                };
                Ratio {
                    count: (0..repeats)
                        .map(|_| u64::from(unit(random.bits()) < chance))
                        .sum(),
                    out_of: repeats,
                }
            };
            let mut covers = |_: &usize| {
                let found = interval(&(0..tasks).map(|_| task()).collect::<Vec<_>>()).unwrap();
                (found.low..=found.high).contains(&truth)
            };
            let covered = (0..2000).filter(&mut covers).count();
            assert!(
                (1860..1990).contains(&covered),
                "{covered} of 2000, with {tasks} tasks of {repeats}"
            );
        }
    }

    #[test]
    fn pass_all_is_the_chance_of_drawing_only_passes() {
        let tasks =
            [(3, 4), (4, 4), (1, 4), (1, 1)].map(|(passed, scored)| Ratio::new(passed, scored));
        assert_eq!(
            [1, 2, 4, 5].map(|k| pass_all(&tasks, k)),
            [Some(0.75), Some(0.5), Some(1.0 / 3.0), None]
        );
    }
}
