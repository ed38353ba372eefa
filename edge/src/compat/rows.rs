//! `edgeval::report::rows` as it was released.

use serde_json::{Value, json};

use super::store::Setup;
use super::tally::{self, Tally};
pub use crate::analysis::brief_fields_and as fields;
use crate::analysis::{self, BRIEF_FIELDS, RowIdentity, SetupIdentity};
use crate::types::SuiteInfo;

pub const LABELS: [&str; 10] = [
    "suite",
    "model",
    "where",
    "quant",
    "calls",
    "thinking",
    "effort",
    "decoding",
    "temp",
    "differs by",
];
const DECODING: usize = 7;
const DIFFERS_BY: usize = 9;

pub struct Row {
    pub tally: Tally,
    pub identity: Value,
    pub label: Vec<String>,
    pub name: String,
    pub set: Option<String>,
}

impl Row {
    fn released(row: analysis::Row) -> Self {
        let mut label = released_label(&row.identity, row.shows_decoding);
        label.push(row.differs_by);
        Self {
            tally: Tally::released(row.tally),
            identity: json!(row.identity),
            label,
            name: row.name,
            set: row.set,
        }
    }

    pub(super) fn current(&self) -> analysis::Row {
        let tally = self.tally.current();
        analysis::Row {
            identity: RowIdentity::of(&tally.suite, &tally.setup),
            tally,
            shows_decoding: self
                .label
                .get(DECODING)
                .is_some_and(|cell| !cell.is_empty()),
            differs_by: self.label.get(DIFFERS_BY).cloned().unwrap_or_default(),
            name: self.name.clone(),
            set: self.set.clone(),
        }
    }
}

/// Only the cells under [`LABELS`], whichever labels have been added since.
fn released_label(identity: &RowIdentity, shows_decoding: bool) -> Vec<String> {
    let cells = analysis::LABELS
        .iter()
        .zip(analysis::label_cells(identity, shows_decoding));
    cells
        .filter(|(label, _)| LABELS.contains(&label.heading))
        .map(|(_, cell)| cell)
        .collect()
}

pub fn describe(setup: &Setup) -> Value {
    json!(SetupIdentity::of(&setup.current()))
}

pub fn identify(suite: &SuiteInfo, setup: &Setup) -> Value {
    json!(RowIdentity::of(suite, &setup.current()))
}

pub fn brief(identity: &Value) -> Value {
    BRIEF_FIELDS
        .into_iter()
        .filter(|field| !["schema", "system", "label"].contains(field))
        .map(|field| (field, identity[field].clone()))
        .collect()
}

pub fn label(suite: &SuiteInfo, setup: &Setup, any_constrained: bool) -> Vec<String> {
    released_label(&RowIdentity::of(suite, &setup.current()), any_constrained)
}

pub fn names(rows: &[Row]) -> Vec<String> {
    analysis::names(&rows.iter().map(Row::current).collect::<Vec<_>>())
}

pub fn rows(tallies: Vec<Tally>) -> Vec<Row> {
    analysis::rows(tally::current(&tallies))
        .into_iter()
        .map(Row::released)
        .collect()
}
