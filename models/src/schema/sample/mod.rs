//! Valid calls with realistic values, made from a schema alone, that together reach all of it.

mod call;
mod numbers;
mod patterns;
mod ranges;
mod targets;
mod texts;
mod vocabulary;

use serde_json::{Map, Value};

use self::call::CallMaker;
use self::targets::{Target, Turn, targets};
pub use self::vocabulary::words_of;
use self::vocabulary::{Draws, Pool};
use super::Schema;
use crate::random::Random;

/// Optional fields and branches in one call, beyond which a request reads like a form.
const MAX_CHOICES: usize = 4;
/// The attempts at a call with several targets, then with one, then with one and fields at random.
const ATTEMPTS: usize = 12;

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    Pending,
    Covered,
    Failed,
}

/// Makes one call after another. The first ones aim at what no call has reached yet.
pub struct Sampler<'a> {
    schema: &'a Schema,
    random: Random,
    pool: Pool,
    targets: Vec<(Target, Progress)>,
}

impl<'a> Sampler<'a> {
    /// The same schema and seed always give the same calls.
    pub fn new(schema: &'a Schema, seed: u64) -> Self {
        let targets = targets(schema).into_iter();
        Self {
            schema,
            random: Random::new(seed),
            pool: Pool::Tasks,
            targets: targets.map(|it| (it, Progress::Pending)).collect(),
        }
    }

    /// A call to show a model, whose words no generated task uses.
    pub(crate) fn example(schema: &'a Schema) -> Option<Map<String, Value>> {
        let mut sampler = Self::new(schema, 0);
        sampler.pool = Pool::Examples;
        // The deepest places are those that most need showing.
        let mut deepest = Vec::from_iter(0..sampler.targets.len());
        deepest.retain(|at| !sampler.targets[*at].0.is_unusual);
        deepest.sort_by_key(|at| std::cmp::Reverse(sampler.targets[*at].0.path.depth()));
        let with_options = sampler.attempt(&deepest).map(|(call, _)| call);
        with_options.or_else(|| sampler.attempt(&[]).map(|(call, _)| call))
    }

    /// Whether there is a place or a branch that no call has been tried for.
    pub fn has_pending(&self) -> bool {
        self.targets.iter().any(|(_, it)| *it == Progress::Pending)
    }

    /// The places and branches that no call has reached, each with whether one was tried.
    pub fn uncovered(&self) -> impl Iterator<Item = (String, bool)> {
        let left = self.targets.iter();
        left.filter(|(_, progress)| *progress != Progress::Covered)
            .map(|(target, progress)| (target.to_string(), *progress == Progress::Failed))
    }

    /// The next valid call; `None` if none can be made.
    pub fn next_call(&mut self) -> Option<Map<String, Value>> {
        while self.has_pending() {
            let goals = self.shuffled(Progress::Pending);
            let made = self.attempt(&goals);
            self.targets[goals[0]].1 = Progress::Failed;
            if let Some((call, reached)) = made {
                for index in reached {
                    self.targets[index].1 = Progress::Covered;
                }
                return Some(call);
            }
        }
        let mut goals = self.shuffled(Progress::Covered);
        goals.retain(|at| !self.targets[*at].0.is_unusual);
        goals.truncate(self.random.below(2 * MAX_CHOICES));
        self.attempt(&goals).map(|(call, _)| call)
    }

    fn shuffled(&mut self, progress: Progress) -> Vec<usize> {
        let mut indexes = Vec::from_iter(0..self.targets.len());
        indexes.retain(|at| self.targets[*at].1 == progress);
        indexes.sort_by_cached_key(|_| self.random.bits());
        indexes
    }

    /// A valid call that reaches the first of the goals and a few others, with all that it reaches.
    fn attempt(&mut self, goals: &[usize]) -> Option<(Map<String, Value>, Vec<usize>)> {
        // Catch-all branches go together, so that they take few calls.
        let goes_with_the_first = |at: &&usize| {
            let [first, other] = [goals[0], **at].map(|at| &self.targets[at].0);
            other.is_a_choice && other.is_unusual == first.is_unusual
        };
        let others = goals.iter().skip(1).filter(goes_with_the_first);
        let goals = goals.iter().take(1).chain(others).take(MAX_CHOICES);
        let routes: Vec<&[Turn]> = goals.map(|at| &self.targets[*at].0.route[..]).collect();
        for attempt in 0..3 * ATTEMPTS {
            let aimed_at = if attempt < ATTEMPTS { MAX_CHOICES } else { 1 };
            let draws = Draws::new(self.random.bits(), self.pool);
            let mut maker = CallMaker::new(draws, attempt >= 2 * ATTEMPTS);
            let routes = &routes[..aimed_at.min(routes.len())];
            let Some(call) = maker.call(self.schema.root(), routes) else {
                continue;
            };
            let faults = self.schema.violations(&call, 1);
            if let (Ok([]), Value::Object(call)) = (faults.as_deref(), call) {
                let mut reached = Vec::from_iter(0..self.targets.len());
                reached.retain(|at| maker.has_reached(&self.targets[*at].0));
                return Some((call, reached));
            }
        }
        None
    }
}
