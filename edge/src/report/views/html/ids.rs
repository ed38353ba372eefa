//! The names that the page's addresses use. They follow from content, so that a link still works
//! when the report is written again with more in it.

use edgeval_models::digest::sha256;
use serde_json::{Value, json};

use crate::analysis::{FindingKind, Row};
use crate::text::short;

fn id(parts: Value) -> String {
    short(&sha256(parts.to_string())).into()
}

pub fn row(row: &Row) -> String {
    let tally = &row.tally;
    id(json!([
        row.suite_label(),
        tally.suite.version,
        tally.setup.hash()
    ]))
}

pub fn mistake(kind: &FindingKind) -> String {
    id(json!([
        kind.tool,
        kind.path,
        kind.class,
        kind.blame,
        kind.omitted
    ]))
}

pub fn shape(shape: &str) -> String {
    id(json!(shape))
}
