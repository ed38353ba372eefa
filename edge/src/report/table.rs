//! The results table: a row for each suite variant, model and setting.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::grid::cells;
use super::rows::{LABELS, Row, rows};
use super::{Grid, breakdowns, joined, percent, short};
use crate::store::{Group, Tally};

/// The CSV's columns. JSON also has `origin`.
const FIELDS: &str = "suite model temperature episodes passed errored score variant suite_version exposure tasks \
    task_set where quant calls call_format thinking decoding top_k top_p min_p max_tokens context max_turns \
    out_of_turns cut_off context_full flat_errors flat_calls nested_errors nested_calls misfiled input_tokens \
    output_tokens reasoning_tokens seconds joules throttled setup classes groups";

const FIGURES: [&str; 9] =
    ["passed", "score", "flat errors", "nested errors", "errored", "unfinished", "tokens out", "seconds", "joules"];

fn group(tally: &Tally, group: &Group) -> Value {
    let Group { name, scored, passed, .. } = group;
    json!({"group": name, "scored": scored, "passed": passed, "score": *passed as f64 / *scored as f64, "drop": tally.drop_to(group)})
}

fn record(Row { tally, identity, .. }: &Row) -> Value {
    let (scored, rates) = (tally.episodes - tally.errored, &tally.rates);
    let totals = json!({
        "episodes": tally.episodes,
        "passed": tally.passed,
        "errored": tally.errored,
        "score": (scored > 0).then(|| tally.passed as f64 / scored as f64),
        "exposure": tally.suite.exposure,
        "tasks": tally.tasks,
        "task_set": short(&tally.task_set),
        "out_of_turns": tally.out_of_turns,
        "cut_off": tally.cut_off,
        "context_full": tally.context_full,
        "flat_errors": rates.flat.count,
        "flat_calls": rates.flat.out_of,
        "nested_errors": rates.nested.count,
        "nested_calls": rates.nested.out_of,
        "misfiled": rates.misfiled,
        "input_tokens": tally.usage.input_tokens,
        "output_tokens": tally.usage.output_tokens,
        "reasoning_tokens": tally.usage.reasoning_tokens,
        "seconds": tally.cost.seconds,
        "joules": tally.cost.joules,
        "throttled": tally.throttled,
        "classes": rates.by_class,
        "groups": tally.groups.iter().map(|one| group(tally, one)).collect::<Value>(),
    });
    joined(identity.clone(), totals)
}

fn figures(tally: &Tally) -> Vec<String> {
    let endings =
        [(tally.out_of_turns, "out of turns"), (tally.cut_off, "cut off"), (tally.context_full, "context full")];
    let unfinished: Vec<String> =
        endings.iter().filter(|(count, _)| *count > 0).map(|(count, ending)| format!("{count} {ending}")).collect();
    let scored = tally.episodes - tally.errored;
    vec![
        format!("{}/{scored}", tally.passed),
        percent(tally.passed, scored),
        tally.rates.flat.to_string(),
        tally.rates.nested.to_string(),
        tally.errored.to_string(),
        unfinished.join(", "),
        tally.usage.output_tokens.to_string(),
        format!("{:.1}{}", tally.cost.seconds, if tally.throttled == Some(true) { " throttled" } else { "" }),
        tally.cost.joules.map(|joules| format!("{joules:.0}")).unwrap_or_default(),
    ]
}

fn notes(rows: &[Row]) -> Vec<String> {
    let mut notes = Vec::new();
    for rows in rows.chunk_by(|a, b| a.tally.suite_id == b.tally.suite_id) {
        let suite = rows[0].tally.suite.label();
        if rows.iter().map(|row| &row.tally.task_set).collect::<BTreeSet<_>>().len() > 1 {
            notes.push(format!("The rows of {suite} cover different tasks, so their scores are not comparable."));
        }
        if rows.iter().any(|row| row.tally.has_superseded) {
            notes.push(format!(
                "Some tasks of {suite} were edited. Episodes of their older versions are only in `export` and `show`."
            ));
        }
    }
    if rows.iter().any(|row| row.tally.errored > 0) {
        notes.push("Errored episodes are outages, and are not scored. Running the sweep again retries them.".into());
    }
    notes
}

pub fn table(tallies: Vec<Tally>) -> Grid {
    let rows = rows(tallies);
    Grid {
        records: rows.iter().map(record).collect(),
        fields: FIELDS.split_whitespace().map(String::from).collect(),
        cells: cells(
            LABELS.into_iter().chain(FIGURES),
            rows.iter().map(|row| [row.label.clone(), figures(&row.tally)].concat()),
        ),
        sections: breakdowns::groups(&rows).into_iter().chain(breakdowns::cures(&rows)).collect(),
        notes: notes(&rows),
        ..Grid::default()
    }
}
