//! The smaller tables under the main one.

use std::collections::BTreeSet;

use crate::analysis::{Group, Row};
use crate::report::grid::{Section, cells};
use crate::report::numbers::{percent, points};
use crate::text::counted;
use crate::types::{Class, Ratio, Setup};

/// For each suite whose tasks have groups, the score in each.
pub fn groups(rows: &[Row]) -> Vec<Section> {
    let section = |rows: &[Row]| {
        let suite = &rows[0].tally.suite;
        let line = |row: &Row, group: &Group| {
            let drop = row
                .tally
                .drop_to(group)
                .map(|it| format!("{}, {}", points(it), counted(it.pairs, "pair")))
                .unwrap_or_default();
            vec![
                row.name.clone(),
                group.name.clone(),
                group.passes.to_string(),
                percent(group.passes),
                drop,
            ]
        };
        let lines = rows
            .iter()
            .flat_map(|row| row.tally.groups.iter().map(|group| line(row, group)));
        let drop = format!(
            "drop from {}, in points (95% interval)",
            suite.baseline.as_deref().unwrap_or_default()
        );
        let cells = cells(["row", "group", "passed", "score", &drop], lines);
        // Skip this table if the suite's own metrics already compare its paired groups.
        let is_told = suite.columns().is_some()
            && suite.baseline.is_none()
            && rows[0]
                .tally
                .with_metadata
                .iter()
                .any(|it| it.pair.is_some());
        let is_one = suite.columns().is_some() && rows.iter().all(|row| row.tally.groups.len() < 2);
        (cells.len() > 1 && !is_told && !is_one).then(|| Section {
            title: format!("{} by group", suite.label()),
            cells,
        })
    };
    rows.chunk_by(|a, b| a.tally.suite_id == b.tally.suite_id)
        .filter_map(section)
        .collect()
}

fn effect(free: Ratio, constrained: Ratio) -> &'static str {
    match (free.count, constrained.count) {
        (_, 0) => "cured",
        (0, _) => "new",
        _ if constrained.rate() < free.rate() => "fewer",
        _ if constrained.rate() > free.rate() => "more",
        _ => "not cured",
    }
}

/// Compares mistakes by class between constrained and unconstrained decoding, for rows
/// that otherwise have the same setup and tasks.
pub fn constrained_decoding_effects(rows: &[Row]) -> Option<Section> {
    let mut lines = Vec::new();
    for constrained in rows
        .iter()
        .filter(|row| row.tally.setup.settings.constrained && row.tally.rates.episodes > 0)
    {
        let mut setup: Setup = constrained.tally.setup.clone();
        setup.settings.constrained = false;
        // On other tasks, a difference would say nothing about the grammar.
        let is_twin = |row: &&Row| {
            (row.tally.setup.hash(), &row.tally.task_set)
                == (setup.hash(), &constrained.tally.task_set)
        };
        let Some(free) = rows.iter().find(is_twin) else {
            continue;
        };
        let both = [free, constrained].map(|row| &row.tally.rates);
        for class in both
            .iter()
            .flat_map(|rates| rates.by_class.keys())
            .collect::<BTreeSet<&Class>>()
        {
            let [before, after] = both.map(|rates| Ratio {
                count: rates.by_class.get(class).copied().unwrap_or(0),
                out_of: rates.episodes,
            });
            let name = constrained.name_without_decoding(rows);
            lines.push(vec![
                name,
                class.to_string(),
                before.to_string(),
                after.to_string(),
                effect(before, after).into(),
            ]);
        }
    }
    let title = "What the grammar cures: episodes with each class of mistake".into();
    (!lines.is_empty()).then(|| Section {
        title,
        cells: cells(["row", "class", "free", "constrained", "effect"], lines),
    })
}
