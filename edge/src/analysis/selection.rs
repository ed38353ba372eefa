//! Choosing the best of several candidates on one part of the tasks, and testing that one choice on
//! the rest.
//!
//! The winner of many comparisons always looks better than it is. So nothing that is seen while
//! choosing counts as evidence: only the one test on the held-out tasks does.

use std::collections::BTreeMap;

use edgeval_models::random::{derive, hash_text};

use super::PairedTest;
use crate::types::{Difference, PairedTasks, Ratio, Z};

/// The candidate that changes nothing.
pub const BASELINE: usize = 0;
/// The first round has at least so many units, and each later one twice as many in all.
const FIRST_ROUND: usize = 10;
/// A candidate is dropped once the leader beats it with a p-value this low: four tasks to none will
/// do. A wrong drop costs only a gain, and never confirms a false one.
const DROP_AT: f64 = 0.125;
const SIGNIFICANT: f64 = 0.05;
/// The normal distribution's 80th percentile, for a test with that power.
const Z_POWER: f64 = 0.841_621_233_572_914;
/// The gain to plan for, where less than this was seen.
const SMALLEST_GAIN: f64 = 0.05;

/// The positions of tasks that are not independent, such as the turns of one conversation. They
/// stay on one side of the split, and count as one in a test.
pub type Unit = Vec<usize>;

/// One candidate's passes, by the task's position.
pub type Scores = BTreeMap<usize, Ratio>;

pub struct Split {
    pub choosing: Vec<Unit>,
    pub held_out: Vec<Unit>,
}

impl Split {
    /// Tasks with the same name are one unit. Sides go by a hash of that name, so that they do not
    /// follow the order of the file. With two units or more, neither side is empty.
    pub fn new(names: impl Iterator<Item = String>, held_out_share: f64) -> Self {
        let mut units: BTreeMap<(u64, String), Unit> = BTreeMap::new();
        for (position, name) in names.enumerate() {
            let order = derive(hash_text(&name), 0);
            units.entry((order, name)).or_default().push(position);
        }
        let mut choosing: Vec<Unit> = units.into_values().collect();
        let held = (choosing.len() as f64 * held_out_share).round() as usize;
        let first_held = choosing.len().saturating_sub(held.max(1)).max(1);
        let held_out = choosing.split_off(first_held.min(choosing.len()));
        Self { choosing, held_out }
    }
}

fn paired(units: &[Unit], sides: [&Scores; 2]) -> PairedTasks<usize> {
    let is_scored = |task: &&usize| sides.iter().all(|side| side.contains_key(*task));
    PairedTasks::new(sides.map(|side| {
        let mut passes = Vec::new();
        for (index, unit) in units.iter().enumerate() {
            passes.extend(unit.iter().filter(is_scored).map(|it| (index, side[it])));
        }
        passes
    }))
}

/// Candidates run in rounds on more and more of the tasks, and clear losers drop out after each.
pub struct Race<'a> {
    units: &'a [Unit],
    /// How many of the units have been run.
    done: usize,
    pub scores: Vec<Scores>,
    pub is_dropped: Vec<bool>,
}

impl<'a> Race<'a> {
    /// Of candidates that score the same, the one with the lower index is preferred.
    pub fn new(units: &'a [Unit], candidates: usize) -> Self {
        Self {
            units,
            done: 0,
            scores: vec![Scores::new(); candidates],
            is_dropped: vec![false; candidates],
        }
    }

    pub fn running(&self) -> Vec<usize> {
        Vec::from_iter((0..self.scores.len()).filter(|at| !self.is_dropped[*at]))
    }

    /// The units that each running candidate is to run next; none once the choice is made.
    pub fn next_round(&self) -> &'a [Unit] {
        let challengers = self.running().into_iter().filter(|at| *at != BASELINE);
        if challengers.count() < 2 {
            return &[];
        }
        let mut end = self.units.len();
        while end / 2 >= FIRST_ROUND && end / 2 > self.done {
            end /= 2;
        }
        &self.units[self.done..end]
    }

    /// A task that has no score counts as failed, or a candidate would gain by its outages.
    fn best_of(&self, candidates: impl DoubleEndedIterator<Item = usize>) -> Option<usize> {
        let total = |at: &usize| {
            self.scores[*at]
                .values()
                .filter_map(|it| it.rate())
                .sum::<f64>()
        };
        candidates
            .rev()
            .max_by(|a, b| total(a).total_cmp(&total(b)))
    }

    /// The best candidate other than the baseline, which is the one to be tested against it.
    pub fn choice(&self) -> Option<usize> {
        self.best_of(self.running().into_iter().filter(|at| *at != BASELINE))
    }

    /// To be called once `scores` has the results of a round of this many units.
    pub fn end_round(&mut self, units: usize) {
        self.done += units;
        let choice = self.choice();
        let Some(leader) = self.best_of(self.running().into_iter()) else {
            return;
        };
        for at in self.running().into_iter().filter(|at| Some(*at) != choice) {
            let sides = [&self.scores[leader], &self.scores[at]];
            let test = PairedTest::of(&paired(self.units, sides).pairs());
            self.is_dropped[at] = test.leads[0] > test.leads[1] && test.p <= DROP_AT + 1e-9;
        }
    }
}

/// The choice against the baseline, on the held-out tasks that both have a score for.
pub struct Confirmation {
    pub tasks: usize,
    /// The choice's score less the baseline's, with every task weighed alike.
    pub difference: Difference,
    pub test: PairedTest,
    /// The mean square of the units' differences.
    mean_square: f64,
}

impl Confirmation {
    /// `None` if no task has a score on both sides.
    pub fn of(units: &[Unit], choice: &Scores, baseline: &Scores) -> Option<Self> {
        let gain = |task: &usize| Some(choice.get(task)?.rate()? - baseline.get(task)?.rate()?);
        let gains = |unit: &Unit| Vec::from_iter(unit.iter().filter_map(gain));
        let gains = Vec::from_iter(units.iter().map(gains).filter(|it| !it.is_empty()));
        let tasks: usize = gains.iter().map(Vec::len).sum();
        let unit_size = tasks as f64 / gains.len() as f64;
        let scaled = |unit: &Vec<f64>| unit.iter().sum::<f64>() / unit_size;
        let differences: Vec<f64> = gains.iter().map(scaled).collect();
        let squares: f64 = differences.iter().map(|it| it * it).sum();
        Some(Self {
            tasks,
            difference: Difference::paired(&differences)?,
            test: PairedTest::of(&paired(units, [choice, baseline]).pairs()),
            mean_square: squares / differences.len() as f64,
        })
    }

    pub fn is_confirmed(&self) -> bool {
        self.test.p < SIGNIFICANT && self.difference.low > 0.0
    }

    /// The gain that [`Self::tasks_needed`] plans for.
    pub fn gain_to_settle(&self) -> f64 {
        self.difference.mean.max(SMALLEST_GAIN)
    }

    /// The held-out tasks that would confirm that gain four times in five. This is Connor's size
    /// for McNemar's test, with a correction for continuity since our test is exact.
    pub fn tasks_needed(&self) -> usize {
        let gain = self.gain_to_settle();
        let disagreement = self.mean_square.max(gain);
        let spread = Z * disagreement.sqrt() + Z_POWER * (disagreement - gain * gain).sqrt();
        let units = (spread / gain).powi(2) + 2.0 / gain;
        let unit_size = self.tasks as f64 / self.difference.pairs as f64;
        ((units * unit_size).ceil() as usize).max(self.tasks + 1)
    }
}

#[cfg(test)]
mod tests {
    use edgeval_models::random::{Random, unit};

    use super::*;

    struct Simulation {
        tasks: usize,
        unit_size: usize,
        /// What each candidate adds to the chance of a pass.
        gains: Vec<f64>,
    }

    /// Each task has a difficulty of its own, and the tasks of a unit pass or fail together.
    fn draw(simulation: &Simulation, seed: u64, candidate: usize, units: &[Unit]) -> Scores {
        let result = |task: &usize| {
            let key = derive(seed, (task / simulation.unit_size) as u64);
            let chance = 0.1 + 0.6 * unit(key) + simulation.gains[candidate];
            (
                *task,
                Ratio::from(unit(derive(key, candidate as u64)) < chance),
            )
        };
        units.iter().flatten().map(result).collect()
    }

    /// The choice, its test, and the episodes that choosing took.
    fn tune(simulation: &Simulation, seed: u64) -> (usize, Confirmation, usize) {
        let names = (0..simulation.tasks).map(|it| (it / simulation.unit_size).to_string());
        let split = Split::new(names, 0.5);
        let mut race = Race::new(&split.choosing, simulation.gains.len());
        while let units @ [_, ..] = race.next_round() {
            for at in race.running() {
                race.scores[at].extend(draw(simulation, seed, at, units));
            }
            race.end_round(units.len());
        }
        let choice = race.choice().unwrap();
        let [ours, base] = [choice, BASELINE].map(|it| draw(simulation, seed, it, &split.held_out));
        let confirmation = Confirmation::of(&split.held_out, &ours, &base).unwrap();
        (
            choice,
            confirmation,
            race.scores.iter().map(Scores::len).sum(),
        )
    }

    fn confirmed(simulation: &Simulation, runs: usize) -> f64 {
        let mut random = Random::new(7);
        let is_confirmed = |_: &usize| tune(simulation, random.bits()).1.is_confirmed();
        (0..runs).filter(is_confirmed).count() as f64 / runs as f64
    }

    #[test]
    fn rewrites_that_change_nothing_are_seldom_recommended() {
        for (tasks, unit_size) in [(20, 1), (100, 1), (400, 1), (300, 6)] {
            let simulation = Simulation {
                tasks,
                unit_size,
                gains: vec![0.0; 24],
            };
            let rate = confirmed(&simulation, 1000);
            println!("{tasks} tasks in units of {unit_size}: {rate}");
            assert!(
                rate <= 0.05,
                "{tasks} tasks in units of {unit_size}: {rate}"
            );
        }
    }

    #[test]
    fn a_real_gain_is_found_and_losers_are_dropped_early() {
        let mut gains = vec![0.0; 12];
        gains[7] = 0.3;
        let simulation = Simulation {
            tasks: 320,
            unit_size: 1,
            gains,
        };
        let runs: Vec<_> = (0..200).map(|seed| tune(&simulation, seed)).collect();
        let found = runs.iter().filter(|it| it.0 == 7 && it.1.is_confirmed());
        assert!(found.count() >= 170);
        let episodes: usize = runs.iter().map(|it| it.2).sum();
        assert!(episodes / runs.len() < 12 * 160 / 2, "{episodes}");
    }

    #[test]
    fn the_tasks_that_it_asks_for_do_settle_it() {
        let mut simulation = Simulation {
            tasks: 20_000,
            unit_size: 1,
            gains: vec![0.0, 0.15],
        };
        let mut seen = tune(&simulation, 1).1;
        seen.tasks = 1;
        seen.difference.pairs = 1;
        simulation.tasks = 2 * seen.tasks_needed();
        let power = confirmed(&simulation, 500);
        assert!((0.7..0.9).contains(&power), "{power}");
    }

    #[test]
    fn a_split_keeps_units_whole_and_ignores_the_order_of_tasks() {
        let names = Vec::from_iter((0..60).map(|it| format!("talk {}", it % 20)));
        let held_names = |names: &[String]| {
            let split = Split::new(names.iter().cloned(), 0.5);
            assert!(split.held_out.iter().all(|unit| unit.len() == 3));
            assert_eq!(split.choosing.len(), 10);
            Vec::from_iter(split.held_out.iter().map(|unit| names[unit[0]].clone()))
        };
        let reversed = Vec::from_iter(names.iter().rev().cloned());
        assert_eq!(held_names(&names), held_names(&reversed));
    }
}
