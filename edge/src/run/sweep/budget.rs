//! Keeps a sweep's spending to `--max-cost`.
//!
//! An episode's cost is known only when it ends, and none is abandoned half paid for. So one starts
//! beside others only if they would all fit at the dearest cost so far.

use std::cell::Cell;
use std::time::Duration;

const PAUSE: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Budget {
    /// In dollars. `None` is no limit.
    left: Cell<Option<f64>>,
    /// A limit that starts to hold once an episode turns out to cost something.
    if_billed: Cell<Option<f64>>,
    dearest: Cell<Option<f64>>,
    in_flight: Cell<u32>,
}

impl Budget {
    pub fn new(left: Option<f64>) -> Self {
        Self {
            left: Cell::new(left),
            ..Self::default()
        }
    }

    /// For a model with no price, which is free unless its server sends a bill.
    pub fn if_billed(left: Option<f64>) -> Self {
        Self {
            if_billed: Cell::new(left),
            ..Self::default()
        }
    }

    pub fn is_spent(&self) -> bool {
        self.left.get().is_some_and(|left| left <= 0.0)
    }

    /// Waits until one more episode may start, or gives `false` if none may.
    pub async fn admit(&self) -> bool {
        while let (Some(left), running @ 1..) = (self.left.get(), self.in_flight.get()) {
            if self
                .dearest
                .get()
                .is_some_and(|dearest| dearest * f64::from(running + 1) <= left)
            {
                break;
            }
            tokio::time::sleep(PAUSE).await;
        }
        self.in_flight
            .update(|running| running + u32::from(!self.is_spent()));
        !self.is_spent()
    }

    /// `None` for an episode that never got a reply, which says nothing of what the next will cost.
    pub fn charge(&self, dollars: Option<f64>) {
        self.in_flight.update(|running| running - 1);
        if let Some(dollars) = dollars {
            if dollars > 0.0 {
                self.left.update(|left| left.or(self.if_billed.take()));
            }
            self.left.update(|left| left.map(|left| left - dollars));
            self.dearest
                .update(|dearest| Some(dearest.map_or(dollars, |dearest| dearest.max(dollars))));
        }
    }
}
