//! The results table: a row for each suite variant, model and setting.

use std::collections::BTreeSet;

use edgeval_models::json::joined;
use edgeval_models::reread::has_ignored_settings;
use serde_json::{Value, json};

use super::{breakdowns, latency, metrics};
use crate::analysis::{Group, LABELS, Row, Tally, rows};
use crate::report::Grid;
use crate::report::columns::{self, Line};
use crate::report::grid::cells;
use crate::report::numbers::share;
use crate::text::counted;

fn group(tally: &Tally, group: &Group) -> Value {
    let fields = json!({
        "group": group.name,
        "scored": group.passes.out_of,
        "passed": group.passes.count,
        "score": group.passes.rate(),
        "drop": tally.drop_to(group),
    });
    joined(fields, metrics::fields(tally, Some(&group.name)))
}

/// Every field of a row. `all` are the rows that it is shown among.
pub fn record(row: &Row, all: &[Row], k: Option<u64>) -> Value {
    let tally = &row.tally;
    let groups: Value = tally.groups.iter().map(|one| group(tally, one)).collect();
    let parts = [
        Line::new(row, all, k).fields(),
        json!({"groups": groups}),
        metrics::fields(tally, None),
    ];
    parts.into_iter().fold(json!(row.identity), joined)
}

/// A note for each suite that has several variants among the rows.
pub(super) fn variant_notes(rows: &[Row]) -> Vec<String> {
    let mut notes = Vec::new();
    for rows in rows.chunk_by(|a, b| a.tally.suite.name == b.tally.suite.name) {
        if rows
            .iter()
            .map(Row::suite_label)
            .collect::<BTreeSet<_>>()
            .len()
            > 1
        {
            notes.push(format!(
                "The variants of {} are different tests, so their scores are not comparable.",
                rows[0].tally.suite.name
            ));
        }
    }
    notes
}

/// What a reader must know before setting these rows side by side.
pub(super) fn notes(rows: &[Row]) -> Vec<String> {
    let mut notes = variant_notes(rows);
    for rows in rows.chunk_by(|a, b| a.suite_label() == b.suite_label()) {
        let suite = rows[0].suite_label();
        let is_mixed = rows
            .iter()
            .any(|row| row.tally.suite_id != rows[0].tally.suite_id);
        if rows.iter().any(|row| row.set.is_some()) {
            let how = if is_mixed {
                "are of different suite versions"
            } else {
                "cover different tasks"
            };
            notes.push(format!(
                "The rows of {suite} {how}, so only those with one task set are comparable."
            ));
        }
        if rows.iter().any(|row| row.tally.has_superseded) {
            notes.push(format!(
                "Some tasks of {suite} were edited or removed. Their older episodes are only in \
                 `export` and `show`."
            ));
        }
        let caps: BTreeSet<_> = rows
            .iter()
            .map(|row| row.identity.setup.max_tokens)
            .collect();
        if caps.len() > 1 && rows.iter().any(|row| row.tally.cut_off > 0) {
            notes.push(format!(
                "The rows of {suite} have different caps on a reply's tokens, and some replies \
                 were cut off, so a lower score may be a lower cap."
            ));
        }
    }
    for Row { name, tally, .. } in rows.iter().filter(|row| row.tally.is_lopsided()) {
        let by_task = share(tally.task_mean().unwrap_or_default());
        notes.push(format!(
            "Some tasks have more scored episodes than others in {name}, which \
            tilts its score; by task it is {by_task}."
        ));
    }
    for Row { name, tally, .. } in rows {
        if has_ignored_settings(&tally.setup.model.origin, &tally.setup.settings) {
            notes.push(format!(
                "{name} names a setting that its model ignores, so it measures the default."
            ));
        }
        for (names, what) in [(&tally.hosts, "hosts"), (&tally.served_models, "models")] {
            if names.len() > 1 {
                let names: Vec<&str> = names.keys().map(String::as_str).collect();
                notes.push(format!(
                    "{name} pools several {what}: {}.",
                    names.join(", ")
                ));
            }
        }
    }
    if rows.iter().any(|row| row.tally.unfit > 0) {
        notes.push(
            "An unfit episode's task is too large for the model's context, and is not \
            scored. Raise --context, or use a smaller size."
                .into(),
        );
    }
    if rows.iter().any(|row| row.tally.suite.is_imported()) {
        notes.push("Imported rows keep the verdicts of the files that they came from.".into());
    }
    if rows.iter().any(|row| row.tally.unjudged > 0) {
        notes.push(
            "An episode that a judge has not given a verdict counts as errored, and is not scored. \
             Running the sweep again asks the judge again."
                .into(),
        );
    }
    let has_outages = |row: &Row| row.tally.errored() > row.tally.unjudged;
    if rows.iter().any(has_outages) {
        let retried = rows
            .iter()
            .any(|row| has_outages(row) && !row.tally.suite.is_imported());
        let advice = if retried {
            " Running the sweep again retries them."
        } else {
            ""
        };
        notes.push(format!(
            "Errored episodes are outages, and are not scored.{advice}"
        ));
    }
    notes
}

/// What a reader must know if some verdicts are from before a correction to scoring.
pub fn outdated_note<'a>(tallies: impl IntoIterator<Item = &'a Tally>) -> Option<String> {
    let rescorable = tallies.into_iter().filter(|it| it.suite.is_rescorable());
    let outdated: u64 = rescorable.map(|tally| tally.outdated).sum();
    (outdated > 0).then(|| {
        format!(
            "This store has {} from before a correction to scoring; `edgeval rescore` brings them \
             up to date.",
            counted(outdated as usize, "verdict")
        )
    })
}

/// `k` is that of pass^k; by default, each row's own repeats.
pub fn table(tallies: Vec<Tally>, k: Option<u64>) -> Grid {
    of_rows(&rows(tallies), k)
}

pub fn of_rows(rows: &[Row], k: Option<u64>) -> Grid {
    let mut fields = columns::csv_fields();
    for row in rows {
        for (field, _) in metrics::fields(&row.tally, None)
            .as_object()
            .into_iter()
            .flatten()
        {
            if !fields.contains(field) {
                fields.push(field.clone());
            }
        }
    }
    let headings = LABELS
        .iter()
        .map(|label| label.heading)
        .chain(["differs by"])
        .chain(columns::headings());
    let line = |row: &Row| {
        [
            row.label_cells(),
            vec![row.differs_by.clone()],
            Line::new(row, rows, k).cells(),
        ]
        .concat()
    };
    let own_metrics = rows
        .chunk_by(|a, b| a.tally.suite_id == b.tally.suite_id)
        .filter_map(metrics::section);
    Grid {
        records: rows.iter().map(|row| record(row, rows, k)).collect(),
        fields,
        cells: cells(headings, rows.iter().map(line)),
        sections: own_metrics
            .chain(breakdowns::groups(rows))
            .chain(breakdowns::constrained_decoding_effects(rows))
            .chain(latency::section(rows))
            .collect(),
        notes: notes(rows),
        ..Grid::default()
    }
}
