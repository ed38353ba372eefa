//! Scores and differences, for people.

use crate::analysis::Interval;
use crate::types::{Difference, Ratio};

/// Formats a rate as a percentage, never rounding to 0% or 100% unless it is exactly that.
pub fn share(rate: f64) -> String {
    match (100.0 * rate).round() {
        0.0 if rate > 0.0 => "<1%".into(),
        100.0 if rate < 1.0 => ">99%".into(),
        share => format!("{share}%"),
    }
}

pub fn percent(ratio: Ratio) -> String {
    ratio.rate().map_or("-".into(), share)
}

pub fn interval(Interval { low, high }: Interval) -> String {
    format!("{:.0}-{:.0}%", 100.0 * low, 100.0 * high)
}

/// A p-value.
pub fn chance(p: f64) -> String {
    if p < 0.001 {
        "<0.001".into()
    } else {
        format!("{p:.3}")
    }
}

/// A difference and its interval, in points.
pub fn points(
    Difference {
        mean, low, high, ..
    }: Difference,
) -> String {
    // Adding zero turns -0 into 0.
    let [mean, low, high] = [mean, low, high].map(|share| (100.0 * share).round() + 0.0);
    format!("{mean} ({low} to {high})")
}
