//! What is stored, shown to people and to programs.

mod breakdowns;
pub mod comparison;
pub mod dry_run;
pub mod errors;
pub mod export;
mod grid;
pub mod html;
pub mod inspect;
pub mod intake;
mod measures;
pub mod probe;
pub mod rows;
pub mod show;
pub mod table;
pub mod tasks;

pub use self::grid::{Format, Grid};
use crate::stats::Difference;

/// Formats a rate as a percentage, never rounding to 0% or 100% unless it is exactly that.
fn share(rate: f64) -> String {
    match (100.0 * rate).round() {
        0.0 if rate > 0.0 => "<1%".into(),
        100.0 if rate < 1.0 => ">99%".into(),
        share => format!("{share}%"),
    }
}

fn percent(count: u64, out_of: u64) -> String {
    if out_of == 0 { "-".into() } else { share(count as f64 / out_of as f64) }
}

/// A difference and its interval, in points.
fn points(Difference { mean, low, high, .. }: Difference) -> String {
    // Adding zero turns -0 into 0.
    let [mean, low, high] = [mean, low, high].map(|share| (100.0 * share).round() + 0.0);
    format!("{mean} ({low} to {high})")
}
