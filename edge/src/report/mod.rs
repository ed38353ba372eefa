//! What is stored, shown to people and to programs.

mod breakdowns;
pub mod errors;
pub mod export;
mod grid;
pub mod probe;
mod rows;
pub mod show;
pub mod table;

use serde_json::Value;

pub use self::grid::{Format, Grid, terminal_safe};

/// As much of a hash as people are shown.
pub fn short(hash: &str) -> &str {
    hash.get(..12).unwrap_or(hash)
}

/// The entries of both objects.
pub fn joined(first: Value, second: Value) -> Value {
    [first, second]
        .into_iter()
        .filter_map(|value| if let Value::Object(entries) = value { Some(entries) } else { None })
        .flatten()
        .collect()
}

/// Only none is 0%, and only all is 100%.
fn percent(count: u64, out_of: u64) -> String {
    match (100.0 * count as f64 / out_of as f64).round() {
        _ if out_of == 0 => "-".into(),
        0.0 if count > 0 => "<1%".into(),
        100.0 if count < out_of => ">99%".into(),
        share => format!("{share}%"),
    }
}
