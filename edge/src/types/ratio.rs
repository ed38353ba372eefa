//! A count out of a total.

use std::fmt;
use std::iter::Sum;
use std::ops::AddAssign;

/// So many out of so many: passes of scored episodes, or faulty calls of all calls.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Ratio {
    /// How many of them count.
    pub count: u64,
    /// How many there are.
    pub out_of: u64,
}

impl Ratio {
    /// `count` out of `out_of`.
    pub fn new(count: u64, out_of: u64) -> Self {
        Self { count, out_of }
    }

    /// Adds `weight` cases, which count if `holds`.
    pub(crate) fn add(&mut self, holds: bool, weight: u64) {
        *self += Self::new(if holds { weight } else { 0 }, weight);
    }

    /// From 0 to 1; `None` out of nothing.
    pub fn rate(self) -> Option<f64> {
        (self.out_of > 0).then(|| self.count as f64 / self.out_of as f64)
    }
}

/// One case, which counts or does not.
impl From<bool> for Ratio {
    fn from(holds: bool) -> Self {
        Self::new(holds.into(), 1)
    }
}

impl AddAssign for Ratio {
    fn add_assign(&mut self, more: Self) {
        self.count += more.count;
        self.out_of += more.out_of;
    }
}

impl Sum for Ratio {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        let mut sum = Self::default();
        for one in all {
            sum += one;
        }
        sum
    }
}

/// Like `3/10`, and empty out of nothing.
impl fmt::Display for Ratio {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.out_of == 0 {
            Ok(())
        } else {
            write!(f, "{}/{}", self.count, self.out_of)
        }
    }
}
