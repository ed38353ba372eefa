//! The paired comparisons of one row with every other, as `edgeval compare` gives them.

use anyhow::Result;
use edgeval_models::json::joined;
use serde_json::{Map, json};

use super::ids;
use super::packed::packed;
use crate::analysis::{Comparison, Row, can_pair};
use crate::report::views::comparison::{record, remarks};

/// The pairs grow as the square of this. With more rows in a suite, the page names the command.
const MAX_ROWS: usize = 200;

/// By the other row's id, and packed. `None` if there are too many.
pub fn comparisons(row: &Row, all: &[Row]) -> Result<Option<String>> {
    let others: Vec<&Row> = all
        .iter()
        .filter(|other| other.tally.ids() != row.tally.ids() && can_pair(row, other))
        .collect();
    if others.len() >= MAX_ROWS {
        return Ok(None);
    }
    let mut by_id = Map::new();
    for other in others {
        if let Some(comparison) = Comparison::new([row, other]) {
            let remarks = json!({"remarks": remarks(&comparison)});
            by_id.insert(ids::row(other), joined(record(&comparison), remarks));
        }
    }
    packed(&by_id).map(Some)
}
