//! The grid of models by suites.

use edgeval_models::json::joined;
use serde_json::json;

use super::table;
use crate::analysis::{Row, Tally, brief_fields_and, names_across_suites, rows};
use crate::report::Grid;
use crate::report::numbers::percent;

fn cell(row: &Row) -> String {
    let tally = &row.tally;
    let mut notes = vec![tally.passes.to_string()];
    if tally.errored() > 0 {
        notes.push(format!("{} errored", tally.errored()));
    }
    notes.extend(row.set.iter().map(|set| format!("task set {set}")));
    format!("{} ({})", percent(tally.passes), notes.join(", "))
}

fn record(row: &Row) -> serde_json::Value {
    let tally = &row.tally;
    let interval = tally.interval();
    let own = json!({
        "episodes": tally.episodes,
        "passed": tally.passes.count,
        "errored": tally.errored(),
        "score": tally.score(),
        "score_low": interval.map(|it| it.low),
        "score_high": interval.map(|it| it.high),
    });
    joined(row.identity.brief(), own)
}

pub fn suites(tallies: Vec<Tally>) -> Grid {
    let rows = rows(tallies);
    let mut headings = vec!["model".to_owned()];
    // Each has a name, its first row, and a cell for each suite so far.
    let mut lines: Vec<(String, &Row, Vec<String>)> = Vec::new();
    let named: Vec<(&Row, String)> = rows.iter().zip(names_across_suites(&rows)).collect();
    for suite in named.chunk_by(|a, b| a.0.suite_label() == b.0.suite_label()) {
        let column = headings.len() - 1;
        headings.push(suite[0].0.suite_label().into());
        for (row, name) in suite {
            let is_own = |(known, first, cells): &(String, &Row, Vec<String>)| {
                // Limits such as that on turns may differ from suite to suite.
                let is_same_model = first.identity.setup.origin == row.identity.setup.origin;
                known == name && is_same_model && cells.len() <= column
            };
            let at = lines.iter().position(is_own).unwrap_or_else(|| {
                lines.push((name.clone(), row, Vec::new()));
                lines.len() - 1
            });
            lines[at].2.resize(column, String::new());
            lines[at].2.push(cell(row));
        }
    }
    lines.sort_by(|a, b| a.1.identity.setup.model.cmp(&b.1.identity.setup.model));
    let line = |(name, _, mut cells): (String, _, Vec<String>)| {
        cells.insert(0, name);
        cells.resize(headings.len(), String::new());
        cells
    };
    let lines: Vec<Vec<String>> = lines.into_iter().map(line).collect();
    Grid {
        records: rows.iter().map(record).collect(),
        fields: brief_fields_and("episodes passed errored score score_low score_high"),
        cells: [vec![headings], lines].concat(),
        notes: table::notes(&rows),
        ..Grid::default()
    }
}
