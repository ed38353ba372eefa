//! The axes of a sweep, and their cross product.

use edgeval_models::chat::Settings;

use crate::types::HarnessSettings;

/// One combination of settings, as it was asked for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Arm {
    pub model: Settings,
    pub harness: HarnessSettings,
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
