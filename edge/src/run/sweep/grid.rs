//! The axes of a sweep, and their cross product.

use anyhow::Result;
use edgeval_models::Model;
use edgeval_models::chat::Settings;

use crate::suite::user::turns::is_one_reply;
use crate::types::{HarnessSettings, Setup, Suite};

/// One combination of settings, as it was asked for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Arm {
    pub model: Settings,
    pub harness: HarnessSettings,
}

impl Arm {
    /// The harness's settings as they are in this suite's row.
    pub fn harness_for(&self, suite: &dyn Suite) -> HarnessSettings {
        let about = suite.about();
        let has_steps = || suite.tasks().iter().any(|task| !is_one_reply(about, task));
        let asked = self.harness.max_turns.filter(|_| has_steps());
        HarnessSettings {
            max_turns: asked.or(about.max_turns).or(Some(1)),
            ..self.harness.clone()
        }
    }

    /// What a model makes of it, on one suite.
    pub fn setup(&self, model: &dyn Model, suite: &dyn Suite) -> Result<Setup> {
        Ok(Setup {
            model: model.identity().clone(),
            settings: model.resolve_settings(&self.model)?,
            harness: self.harness_for(suite),
        })
    }
}

/// Every combination of the values on some axes. A new axis is one call of [`Grid::vary`].
pub struct Grid(Vec<Arm>);

impl Grid {
    /// `base` has what is the same in every arm.
    pub fn new(base: Arm) -> Self {
        Self(vec![base])
    }

    /// Adds an axis, which varies faster than those before it. With no values, it changes nothing.
    pub fn vary<T: Clone>(self, values: &[T], set: fn(&mut Arm, T)) -> Self {
        if values.is_empty() {
            return self;
        }
        let mut arms = Vec::new();
        for arm in &self.0 {
            for value in values {
                let mut arm = arm.clone();
                set(&mut arm, value.clone());
                arms.push(arm);
            }
        }
        Self(arms)
    }

    pub fn arms(self) -> Vec<Arm> {
        self.0
    }
}
