//! The results table: a row for each suite variant, model and setting.

use std::collections::BTreeSet;

use edgeval_models::Origin;
use serde_json::{Value, json};

use super::{Grid, short};
use crate::store::{Setup, Tally};

/// The CSV's columns. JSON also has `origin`.
const FIELDS: [&str; 33] = [
    "suite",
    "model",
    "temperature",
    "episodes",
    "passed",
    "errored",
    "score",
    "variant",
    "suite_version",
    "exposure",
    "tasks",
    "task_set",
    "where",
    "quant",
    "calls",
    "call_format",
    "thinking",
    "top_k",
    "top_p",
    "min_p",
    "max_tokens",
    "context",
    "max_turns",
    "out_of_turns",
    "cut_off",
    "context_full",
    "input_tokens",
    "output_tokens",
    "reasoning_tokens",
    "seconds",
    "joules",
    "throttled",
    "setup",
];

/// Fields that are shown only to tell apart rows that would otherwise look the same.
const FINE_PRINT: [&str; 8] =
    ["max_turns", "max_tokens", "context", "top_k", "top_p", "min_p", "call_format", "suite_version"];

/// The fields that describe a setup, in the table and in exports.
pub fn describe(setup: &Setup) -> Value {
    let (place, quant, calls, call_format) = match &setup.model.origin {
        Origin::Local { device, quant, call_format, prompted, .. } => {
            (device.as_str(), Some(quant), Some(if *prompted { "prompted" } else { "native" }), Some(call_format))
        }
        Origin::Remote { provider, .. } => (provider.as_str(), None, Some("server"), None),
        Origin::Scripted { .. } => ("scripted", None, None, None),
    };
    let settings = &setup.settings;
    json!({
        "model": setup.model.name,
        "temperature": settings.temperature,
        "where": place,
        "quant": quant,
        "calls": calls,
        "call_format": call_format,
        "thinking": settings.thinking,
        "top_k": settings.top_k,
        "top_p": settings.top_p,
        "min_p": settings.min_p,
        "max_tokens": settings.max_tokens,
        "context": settings.context,
        "max_turns": setup.max_turns,
        "setup": short(&setup.hash()),
        "origin": setup.model.origin,
    })
}

/// The entries of both objects.
pub fn joined(first: Value, second: Value) -> Value {
    [first, second]
        .into_iter()
        .filter_map(|value| if let Value::Object(entries) = value { Some(entries) } else { None })
        .flatten()
        .collect()
}

fn record(tally: &Tally) -> Value {
    let scored = tally.episodes - tally.errored;
    let totals = json!({
        "episodes": tally.episodes,
        "passed": tally.passed,
        "errored": tally.errored,
        "score": (scored > 0).then(|| tally.passed as f64 / scored as f64),
        "variant": tally.suite.variant,
        "suite_version": tally.suite.version,
        "exposure": tally.suite.exposure,
        "tasks": tally.tasks,
        "task_set": short(&tally.task_set),
        "out_of_turns": tally.out_of_turns,
        "cut_off": tally.cut_off,
        "context_full": tally.context_full,
        "input_tokens": tally.usage.input_tokens,
        "output_tokens": tally.usage.output_tokens,
        "reasoning_tokens": tally.usage.reasoning_tokens,
        "seconds": tally.cost.seconds,
        "joules": tally.cost.joules,
        "throttled": tally.throttled,
    });
    joined(joined(json!({"suite": tally.suite.name}), describe(&tally.setup)), totals)
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// The cells that say what a row is.
fn label(record: &Value) -> Vec<String> {
    vec![
        format!("{} ({})", text(&record["suite"]), text(&record["variant"])),
        text(&record["model"]),
        text(&record["where"]),
        text(&record["quant"]),
        text(&record["calls"]),
        record["thinking"].as_bool().map_or("", |on| if on { "on" } else { "off" }).into(),
        record["temperature"].as_f64().map_or("default".into(), |temperature| temperature.to_string()),
    ]
}

/// What sets a row apart from others with its label.
fn fine_print(record: &Value, all: &[Value]) -> String {
    let twins: Vec<&Value> = all.iter().filter(|other| *other != record && label(other) == label(record)).collect();
    let mut fields: Vec<&str> =
        FINE_PRINT.into_iter().filter(|field| twins.iter().any(|twin| twin[field] != record[field])).collect();
    if twins.iter().any(|twin| fields.iter().all(|field| twin[field] == record[field])) {
        fields.push("setup");
    }
    fields
        .iter()
        .map(|field| format!("{field}={}", record[field].to_string().trim_matches('"')))
        .collect::<Vec<_>>()
        .join(" ")
}

fn figures(tally: &Tally, record: &Value) -> Vec<String> {
    let endings =
        [(tally.out_of_turns, "out of turns"), (tally.cut_off, "cut off"), (tally.context_full, "context full")];
    let unfinished: Vec<String> =
        endings.iter().filter(|(count, _)| *count > 0).map(|(count, ending)| format!("{count} {ending}")).collect();
    vec![
        format!("{}/{}", tally.passed, tally.episodes - tally.errored),
        record["score"].as_f64().map_or("-".into(), |score| format!("{:.0}%", 100.0 * score)),
        tally.errored.to_string(),
        unfinished.join(", "),
        tally.usage.output_tokens.to_string(),
        format!("{:.1}{}", tally.cost.seconds, if tally.throttled == Some(true) { " throttled" } else { "" }),
        tally.cost.joules.map(|joules| format!("{joules:.0}")).unwrap_or_default(),
    ]
}

fn notes(tallies: &[Tally]) -> Vec<String> {
    let mut notes = Vec::new();
    for rows in tallies.chunk_by(|a, b| a.suite_id == b.suite_id) {
        if rows.iter().map(|row| &row.task_set).collect::<BTreeSet<_>>().len() > 1 {
            let about = &rows[0].suite;
            notes.push(format!(
                "The rows of {} ({}) cover different tasks, so their scores are not comparable.",
                about.name, about.variant
            ));
        }
    }
    if tallies.iter().any(|tally| tally.errored > 0) {
        notes.push("Errored episodes are outages, and are not scored. Running the sweep again retries them.".into());
    }
    notes
}

pub fn table(mut tallies: Vec<Tally>) -> Grid {
    tallies.sort_by_cached_key(|tally| {
        let (suite, settings) = (&tally.suite, &tally.setup.settings);
        let model = (tally.setup.model.name.clone(), json!(tally.setup.model.origin).to_string());
        // The bits of a number that is not negative sort as the number does.
        let settings = (settings.thinking, settings.temperature.map(f64::to_bits), tally.setup.hash());
        (suite.name.clone(), suite.variant.clone(), suite.version, model, settings)
    });
    let records: Vec<Value> = tallies.iter().map(record).collect();
    let headings = [
        "suite",
        "model",
        "where",
        "quant",
        "calls",
        "thinking",
        "temp",
        "differs by",
        "passed",
        "score",
        "errored",
        "unfinished",
        "tokens out",
        "seconds",
        "joules",
    ];
    let row = |(tally, record): (&Tally, &Value)| {
        [label(record), vec![fine_print(record, &records)], figures(tally, record)].concat()
    };
    let mut cells: Vec<Vec<String>> =
        [headings.map(String::from).into()].into_iter().chain(tallies.iter().zip(&records).map(row)).collect();
    for column in (0..headings.len()).rev() {
        if cells.len() > 1 && cells[1..].iter().all(|row| row[column].is_empty()) {
            cells.iter_mut().for_each(|row| drop(row.remove(column)));
        }
    }
    Grid { notes: notes(&tallies), fields: FIELDS.map(String::from).into(), records, cells }
}
