//! The rows that every report has: one for each suite variant, model and setting.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use edgeval_models::Origin;
use edgeval_models::json::joined;
use serde_json::{Value, json};

use crate::store::{Setup, Tally};
use crate::suite::About;
use crate::text::short;

/// The headings of a row's `label`.
pub const LABELS: [&str; 10] =
    ["suite", "model", "where", "quant", "calls", "thinking", "effort", "decoding", "temp", "differs by"];

/// Fields that are shown only to tell apart rows that would otherwise look the same.
const FINE_PRINT: [&str; 9] =
    ["max_turns", "max_tokens", "context", "top_k", "top_p", "min_p", "call_format", "suite_version", "details"];

/// Enough to tell rows apart, in a report that has several records for each.
const BRIEF: [&str; 10] =
    ["suite", "model", "temperature", "variant", "quant", "thinking", "decoding", "setup", "effort", "where"];

pub struct Row {
    pub tally: Tally,
    /// The fields that say what the row is.
    pub identity: Value,
    pub label: Vec<String>,
    /// The model, the temperature, and whatever else differs among the rows.
    pub name: String,
    /// A letter for its tasks, where rows of its suite and variant are not all on the same ones.
    pub set: Option<String>,
}

/// The fields that describe a setup, in the table and in exports.
pub fn describe(setup: &Setup) -> Value {
    let (place, quant, calls, call_format) = match setup.model.origin.first() {
        Origin::Local { device, quant, call_format, prompted, .. } => {
            (device.as_str(), Some(quant), Some(if *prompted { "prompted" } else { "native" }), Some(call_format))
        }
        Origin::Remote { provider, .. } => (provider.as_str(), None, Some("server"), None),
        Origin::Scripted { .. } => ("scripted", None, None, None),
        Origin::Imported { .. } => ("imported", None, None, None),
    };
    let (settings, imported) = (&setup.settings, matches!(setup.model.origin, Origin::Imported { .. }));
    let is_known = place != "imported" || settings.constrained;
    json!({
        "model": setup.model.name,
        "temperature": settings.temperature,
        "where": if imported && place != "scripted" { "imported" } else { place },
    "imported": imported,
        "details": if let Origin::Imported { details, .. } = &setup.model.origin { Some(details) } else { None },
        "quant": quant,
        "calls": calls,
        "call_format": call_format,
        "thinking": settings.thinking,
        "effort": settings.effort,
        "decoding": is_known.then_some(if settings.constrained { "constrained" } else { "free" }),
        "top_k": settings.top_k,
        "top_p": settings.top_p,
        "min_p": settings.min_p,
        "max_tokens": settings.max_tokens,
        "context": settings.context,
        "max_turns": (setup.max_turns > 0).then_some(setup.max_turns),
        "setup": short(&setup.hash()),
        "origin": setup.model.origin,
    })
}

/// The fields that say what a row is.
pub fn identify(suite: &About, setup: &Setup) -> Value {
    let variant = json!({"variant": suite.variant, "suite_version": suite.version});
    joined(joined(json!({"suite": suite.name}), describe(setup)), variant)
}

pub fn brief(identity: &Value) -> Value {
    BRIEF.into_iter().map(|field| (field, identity[field].clone())).collect()
}

/// The CSV columns of records that have [`brief`]'s fields and their `own`.
pub fn fields(own: &str) -> Vec<String> {
    let (first, last) = BRIEF.split_at(3);
    first.iter().copied().chain(own.split_whitespace()).chain(last.iter().copied()).map(String::from).collect()
}

/// The cells under all of [`LABELS`] but the last.
pub fn label(suite: &About, setup: &Setup, any_constrained: bool) -> Vec<String> {
    let (described, settings) = (describe(setup), &setup.settings);
    let text = |field: &str| described[field].as_str().unwrap_or_default().to_owned();
    vec![
        suite.label(),
        text("model"),
        text("where"),
        text("quant"),
        text("calls"),
        settings.thinking.map_or("", |on| if on { "on" } else { "off" }).into(),
        text("effort"),
        if any_constrained { text("decoding") } else { String::new() },
        settings.temperature.map_or("default".into(), |temperature| temperature.to_string()),
    ]
}

fn row(tally: Tally, any_constrained: bool) -> Row {
    let (identity, label) = (identify(&tally.suite, &tally.setup), label(&tally.suite, &tally.setup, any_constrained));
    Row { tally, identity, label, name: String::new(), set: None }
}

/// Rows with no score at all are on no tasks, and get no letter.
fn letter_sets(rows: &mut [Row]) {
    for rows in rows.chunk_by_mut(|a, b| a.label[0] == b.label[0]) {
        let scored = rows.iter().filter(|row| row.tally.scored() > 0);
        let sets: BTreeSet<_> =
            scored.map(|row| (Reverse(row.tally.tasks_scored()), row.tally.task_set.clone())).collect();
        for row in rows.iter_mut().filter(|_| sets.len() > 1) {
            let letter = |at: usize| ('A'..='Z').nth(at).map_or((at + 1).to_string(), String::from);
            row.set = sets.iter().position(|(_, set)| *set == row.tally.task_set).map(letter);
        }
    }
}

/// The "differs by" cell: `key=value` for each field that distinguishes this row from
/// others with the same label.
fn fine_print(row: &Row, all: &[Row]) -> String {
    let (own, others) = (&row.identity, all.iter().filter(|other| other.identity != row.identity));
    let twins: Vec<&Value> = others.filter(|other| other.label == row.label).map(|other| &other.identity).collect();
    let mut fields: Vec<&str> =
        FINE_PRINT.into_iter().filter(|field| twins.iter().any(|twin| twin[field] != own[field])).collect();
    if twins.iter().any(|twin| fields.iter().all(|field| twin[field] == own[field])) {
        fields.push("setup");
    }
    fields
        .iter()
        .map(|field| format!("{field}={}", own[field].to_string().trim_matches('"')))
        .collect::<Vec<_>>()
        .join(" ")
}

fn name(row: &Row, all: &[Row]) -> String {
    let kin = |other: &&Row| other.tally.setup.model.name == row.tally.setup.model.name;
    let part = |(column, (heading, cell)): (usize, (&str, &String))| {
        let differs = |other: &Row| other.label[column] != *cell;
        match heading {
            _ if cell.is_empty() => None,
            "model" | "differs by" => Some(cell.clone()),
            "suite" => all.iter().any(differs).then(|| cell.clone()),
            "where" if cell == "scripted" || cell == "imported" => Some(cell.clone()),
            "temp" => (cell != "default").then(|| format!("temp {cell}")),
            "thinking" => all.iter().filter(kin).any(differs).then(|| format!("thinking {cell}")),
            "effort" => Some(format!("effort {cell}")),
            _ => all.iter().filter(kin).any(differs).then(|| cell.clone()),
        }
    };
    LABELS.into_iter().zip(&row.label).enumerate().filter_map(part).collect::<Vec<_>>().join(", ")
}

/// Names each row among these alone, for a view that shows only them.
pub fn names(rows: &[Row]) -> Vec<String> {
    rows.iter().map(|row| name(row, rows)).collect()
}

/// In the order in which they are shown.
pub fn rows(mut tallies: Vec<Tally>) -> Vec<Row> {
    tallies.sort_by_cached_key(|tally| {
        let (suite, settings) = (&tally.suite, &tally.setup.settings);
        let model = (tally.setup.model.name.clone(), json!(tally.setup.model.origin).to_string());
        // The bits of a number that is not negative sort as the number does.
        let settings = (
            settings.thinking,
            settings.effort,
            settings.constrained,
            settings.temperature.map(f64::to_bits),
            tally.setup.hash(),
        );
        (suite.name.clone(), suite.variant.clone(), suite.version, model, settings)
    });
    let any_constrained = tallies.iter().any(|tally| tally.setup.settings.constrained);
    let mut rows: Vec<Row> = tallies.into_iter().map(|tally| row(tally, any_constrained)).collect();
    letter_sets(&mut rows);
    let fine_prints: Vec<String> = rows.iter().map(|row| fine_print(row, &rows)).collect();
    rows.iter_mut().zip(fine_prints).for_each(|(row, fine_print)| row.label.push(fine_print));
    let names = names(&rows);
    rows.into_iter().zip(names).map(|(row, name)| Row { name, ..row }).collect()
}
