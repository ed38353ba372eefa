//! The grid of tasks by rows, with the hardest tasks first.

use std::collections::HashMap;

use edgeval_models::json::joined;
use serde_json::json;

use super::table;
use crate::analysis::{Row, Tally, TaskScore, brief_fields_and, names, rows};
use crate::report::Grid;
use crate::report::grid::Section;
use crate::report::numbers::percent;
use crate::text::counted;
use crate::types::Ratio;

const TASKS_NAMED: usize = 10;

/// One task of a suite, and what each row made of it.
pub(super) struct Line<'a> {
    pub task: &'a TaskScore,
    pub cells: Vec<Option<&'a TaskScore>>,
    /// Over all the rows, less the scripted ones if there are others.
    pub overall: Ratio,
    /// Whether every scored episode counted in `overall` failed.
    pub is_failed_by_all: bool,
}

/// `rows` are of one variant and version of a suite.
pub(super) fn lines(rows: &[Row]) -> Vec<Line<'_>> {
    let any_model = rows.iter().any(Row::is_model);
    let counts: Vec<bool> = rows
        .iter()
        .map(|row| row.tally.scored() > 0 && row.is_model() == any_model)
        .collect();
    let mut lines = Vec::new();
    let mut places = HashMap::new();
    for (column, row) in rows.iter().enumerate() {
        for task in &row.tally.by_task {
            let at = *places.entry(task.id).or_insert_with(|| {
                lines.push(Line {
                    task,
                    cells: vec![None; rows.len()],
                    overall: Ratio::default(),
                    is_failed_by_all: false,
                });
                lines.len() - 1
            });
            lines[at].cells[column] = Some(task);
        }
    }
    for line in &mut lines {
        let cells = line
            .cells
            .iter()
            .zip(&counts)
            .filter(|(_, counts)| **counts);
        line.overall = cells.filter_map(|(cell, _)| Some((*cell)?.passes)).sum();
        line.is_failed_by_all = line.overall.rate() == Some(0.0);
    }
    lines.sort_by(|a, b| {
        a.overall
            .rate()
            .unwrap_or(2.0)
            .total_cmp(&b.overall.rate().unwrap_or(2.0))
    });
    lines
}

pub(super) fn headline(lines: &[Line]) -> String {
    let failed: Vec<&str> = lines
        .iter()
        .filter(|line| line.is_failed_by_all)
        .map(|line| line.task.name.as_str())
        .collect();
    let has_gaps = lines
        .iter()
        .any(|line| line.is_failed_by_all && line.cells.iter().any(Option::is_none));
    let who = if has_gaps { " that ran them" } else { "" };
    let more = if failed.len() > TASKS_NAMED {
        ", ..."
    } else {
        ""
    };
    match failed.len() {
        0 => "no task is failed by every model".into(),
        count => format!(
            "every model{who} fails {}: {}{more}",
            counted(count, "task"),
            failed[..count.min(TASKS_NAMED)].join(", ")
        ),
    }
}

fn cell(task: &Option<&TaskScore>) -> String {
    match task.map(|task| task.passes) {
        None => String::new(),
        Some(Ratio { out_of: 0, .. }) => "outage".into(),
        Some(passes) => passes.to_string(),
    }
}

pub fn tasks(tallies: Vec<Tally>) -> Grid {
    let rows = rows(tallies);
    let mut grid = Grid {
        fields: brief_fields_and("task episodes passed errored score failed_by_all"),
        notes: table::notes(&rows),
        ..Grid::default()
    };
    for rows in rows.chunk_by(|a, b| a.tally.suite_id == b.tally.suite_id) {
        let lines = lines(rows);
        let mut cells = vec![
            ["task".into(), "all".into()]
                .into_iter()
                .chain(names(rows))
                .collect(),
        ];
        for line in &lines {
            let overall = percent(line.overall);
            cells.push(
                [line.task.name.clone(), overall]
                    .into_iter()
                    .chain(line.cells.iter().map(cell))
                    .collect(),
            );
            for (
                row,
                TaskScore {
                    name,
                    episodes,
                    passes,
                    ..
                },
            ) in rows
                .iter()
                .zip(&line.cells)
                .filter_map(|(row, it)| Some((row, (*it)?)))
            {
                let own = json!({
                    "task": name,
                    "episodes": episodes,
                    "passed": passes.count,
                    "errored": episodes - passes.out_of,
                    "score": passes.rate(),
                    "failed_by_all": line.is_failed_by_all,
                });
                grid.records.push(joined(row.identity.brief(), own));
            }
        }
        grid.sections.push(Section {
            title: format!("{}: {}", rows[0].suite_label(), headline(&lines)),
            cells,
        });
    }
    grid
}
