//! The grid of models by suites.

use edgeval_models::json::joined;
use serde_json::json;

use super::table;
use crate::analysis::{Row, Tally, brief_fields_and, names_across_suites, rows};
use crate::report::Grid;
use crate::report::numbers::percent;

fn cell(row: &Row) -> String {
    let tally = &row.tally;
    let mut notes = Vec::new();
    if tally.scored() > 0 {
        notes.push(tally.passes.to_string());
    }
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

/// One model with one choice of settings.
pub(super) struct Line<'a> {
    pub name: String,
    first: &'a Row,
    /// Its row in each suite.
    pub cells: Vec<Option<&'a Row>>,
}

/// `columns` are `rows`, in order, divided into suites.
pub(super) fn lines<'a>(rows: &[Row], columns: impl Iterator<Item = &'a [Row]>) -> Vec<Line<'a>> {
    let columns = Vec::from_iter(columns);
    let mut names = names_across_suites(rows).into_iter();
    let mut lines: Vec<Line> = Vec::new();
    for (column, suite) in columns.iter().enumerate() {
        for (row, name) in suite.iter().zip(&mut names) {
            let is_own = |line: &Line| {
                // Limits such as that on turns may differ from suite to suite.
                let is_same_model = line.first.identity.setup.origin == row.identity.setup.origin;
                line.name == name && is_same_model && line.cells[column].is_none()
            };
            let at = lines.iter().position(is_own).unwrap_or_else(|| {
                lines.push(Line {
                    name,
                    first: row,
                    cells: vec![None; columns.len()],
                });
                lines.len() - 1
            });
            lines[at].cells[column] = Some(row);
        }
    }
    lines.sort_by_key(|line| &line.first.identity.setup.model);
    lines
}

pub fn suites(tallies: Vec<Tally>) -> Grid {
    of_rows(&rows(tallies))
}

pub(super) fn of_rows(rows: &[Row]) -> Grid {
    let columns = || rows.chunk_by(|a, b| a.suite_label() == b.suite_label());
    let labels = columns().map(|suite| suite[0].suite_label());
    let mut cells = vec![
        ["model"]
            .into_iter()
            .chain(labels)
            .map(String::from)
            .collect(),
    ];
    for line in lines(rows, columns()) {
        let scores = line
            .cells
            .iter()
            .map(|row| row.map(cell).unwrap_or_default());
        cells.push([line.name].into_iter().chain(scores).collect());
    }
    Grid {
        records: rows.iter().map(record).collect(),
        fields: brief_fields_and("episodes passed errored score score_low score_high"),
        cells,
        notes: table::notes(rows),
        ..Grid::default()
    }
}
