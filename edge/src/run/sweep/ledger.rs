//! Divides a run's time and energy among its episodes.
//!
//! Episodes share forward passes, so none has a cost of its own. Each moment is split equally
//! among the episodes then in flight, and their shares add up to the run's total.

use std::fmt;
use std::time::Instant;

use edgeval_models::{Model, Waste};
use serde::Serialize;

use crate::board::{Conditions, Meter};
use crate::store::{Cost, Recorded};
use crate::text::counted;

/// Seconds and joules.
type Amounts = [f64; 2];

pub struct Ledger {
    started: Instant,
    meter: Option<Meter>,
    in_flight: usize,
    /// The totals when they were last divided.
    divided: Amounts,
    /// What an episode in flight since the start would have been charged.
    charged: Amounts,
    output_tokens: u64,
}

/// What had been charged when an episode began.
pub struct Entry(Amounts);

/// A run's totals, from after the model has loaded.
#[derive(Serialize)]
pub struct Measured {
    seconds: f64,
    joules: Option<f64>,
    output_tokens: u64,
    tokens_per_second: f64,
    computed_tokens: Option<u64>,
    delivered_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    steps: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    waste: Option<Waste>,
    #[serde(flatten)]
    conditions: Conditions,
}

impl Ledger {
    pub fn new(meter: Option<Meter>) -> Self {
        Self {
            started: Instant::now(),
            meter,
            in_flight: 0,
            divided: [0.0; 2],
            charged: [0.0; 2],
            output_tokens: 0,
        }
    }

    fn joules(&self) -> Option<f64> {
        self.meter.as_ref().and_then(Meter::joules)
    }

    fn divide(&mut self, totals: Amounts) {
        // With nothing in flight, the amounts wait for the next episode.
        if self.in_flight > 0 {
            self.charged = [0, 1].map(|kind| {
                self.charged[kind] + (totals[kind] - self.divided[kind]) / self.in_flight as f64
            });
            self.divided = totals;
        }
    }

    fn totals(&self) -> Amounts {
        [
            self.started.elapsed().as_secs_f64(),
            self.joules().unwrap_or(self.divided[1]),
        ]
    }

    pub fn enter(&mut self) -> Entry {
        self.enter_at(self.totals())
    }

    fn enter_at(&mut self, totals: Amounts) -> Entry {
        self.divide(totals);
        self.in_flight += 1;
        Entry(self.charged)
    }

    pub fn leave(&mut self, entry: Entry) -> Cost {
        let [seconds, joules] = self.leave_at(entry, self.totals());
        Cost {
            seconds,
            joules: self.joules().map(|_| joules),
            dollars: None,
        }
    }

    fn leave_at(&mut self, Entry(before): Entry, totals: Amounts) -> Amounts {
        self.divide(totals);
        self.in_flight -= 1;
        [0, 1].map(|kind| self.charged[kind] - before[kind])
    }

    /// The totals, once these further episodes are counted.
    pub fn measured(&mut self, finished: &[Recorded], model: &dyn Model) -> Measured {
        let work = model.work();
        self.output_tokens = finished
            .iter()
            .map(|it| it.episode.transcript.usage().output_tokens)
            .fold(self.output_tokens, u64::saturating_add);
        let seconds = self.started.elapsed().as_secs_f64();
        Measured {
            seconds,
            joules: self.joules(),
            output_tokens: self.output_tokens,
            tokens_per_second: self.output_tokens as f64 / seconds,
            computed_tokens: work.map(|work| work.computed),
            delivered_tokens: work.map(|work| work.delivered),
            steps: work.map(|work| work.steps),
            waste: model.waste(),
            conditions: self
                .meter
                .as_ref()
                .map(Meter::conditions)
                .unwrap_or_default(),
        }
    }
}

impl fmt::Display for Measured {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{:.1} s, {:.1} output tokens/s",
            self.seconds, self.tokens_per_second
        )?;
        if let (Some(computed), Some(delivered)) = (self.computed_tokens, self.delivered_tokens) {
            write!(f, "; computed {computed} tokens to deliver {delivered}")?;
        }
        if let (Some(steps), Some(waste)) = (self.steps, self.waste) {
            let Waste {
                rejected,
                recomputed,
                ..
            } = waste;
            let steps = counted(steps as usize, "step");
            let rejected = counted(rejected as usize, "rejected draft");
            write!(
                f,
                " in {steps}, with {rejected} and {recomputed} computed again"
            )?;
        }
        if let Some(joules) = self.joules {
            write!(f, "; {joules:.0} J")?;
        }
        f.write_str(if self.conditions.throttled == Some(true) {
            "; the board was throttled"
        } else {
            ""
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Ledger;

    #[test]
    fn each_moment_is_split_among_the_episodes_in_flight() {
        let mut ledger = Ledger::new(None);
        let first = ledger.enter_at([0.0, 0.0]);
        let second = ledger.enter_at([2.0, 10.0]);
        assert_eq!(ledger.leave_at(first, [6.0, 50.0]), [4.0, 30.0]);
        assert_eq!(ledger.leave_at(second, [7.0, 55.0]), [3.0, 25.0]);
        let third = ledger.enter_at([8.0, 56.0]);
        assert_eq!(ledger.leave_at(third, [9.0, 60.0]), [2.0, 5.0]);
    }
}
