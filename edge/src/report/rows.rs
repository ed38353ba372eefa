//! The rows that every report has: one for each suite variant, model and setting.

use edgeval_models::Origin;
use serde_json::{Value, json};

use super::{joined, short};
use crate::store::{Setup, Tally};

/// The headings of a row's `label`.
pub const LABELS: [&str; 9] =
    ["suite", "model", "where", "quant", "calls", "thinking", "decoding", "temp", "differs by"];

/// Fields that are shown only to tell apart rows that would otherwise look the same.
const FINE_PRINT: [&str; 8] =
    ["max_turns", "max_tokens", "context", "top_k", "top_p", "min_p", "call_format", "suite_version"];

pub struct Row {
    pub tally: Tally,
    /// The fields that say what the row is.
    pub identity: Value,
    pub label: Vec<String>,
    /// The model, the temperature, and whatever else differs among the rows.
    pub name: String,
}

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
        "decoding": if settings.constrained { "constrained" } else { "free" },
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

fn row(tally: Tally, any_constrained: bool) -> Row {
    let suite = &tally.suite;
    let variant = json!({"variant": suite.variant, "suite_version": suite.version});
    let identity = joined(joined(json!({"suite": suite.name}), describe(&tally.setup)), variant);
    let text = |field: &str| identity[field].as_str().unwrap_or_default().to_owned();
    let label = vec![
        suite.label(),
        text("model"),
        text("where"),
        text("quant"),
        text("calls"),
        tally.setup.settings.thinking.map_or("", |on| if on { "on" } else { "off" }).into(),
        if any_constrained { text("decoding") } else { String::new() },
        tally.setup.settings.temperature.map_or("default".into(), |temperature| temperature.to_string()),
    ];
    Row { tally, identity, label, name: String::new() }
}

/// What sets a row apart from others with its label.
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
            "where" if cell == "scripted" => Some(cell.clone()),
            "temp" => (cell != "default").then(|| format!("temp {cell}")),
            "thinking" => all.iter().filter(kin).any(differs).then(|| format!("thinking {cell}")),
            _ => all.iter().filter(kin).any(differs).then(|| cell.clone()),
        }
    };
    LABELS.into_iter().zip(&row.label).enumerate().filter_map(part).collect::<Vec<_>>().join(", ")
}

/// In the order in which they are shown.
pub fn rows(mut tallies: Vec<Tally>) -> Vec<Row> {
    tallies.sort_by_cached_key(|tally| {
        let (suite, settings) = (&tally.suite, &tally.setup.settings);
        let model = (tally.setup.model.name.clone(), json!(tally.setup.model.origin).to_string());
        // The bits of a number that is not negative sort as the number does.
        let settings =
            (settings.thinking, settings.constrained, settings.temperature.map(f64::to_bits), tally.setup.hash());
        (suite.name.clone(), suite.variant.clone(), suite.version, model, settings)
    });
    let any_constrained = tallies.iter().any(|tally| tally.setup.settings.constrained);
    let mut rows: Vec<Row> = tallies.into_iter().map(|tally| row(tally, any_constrained)).collect();
    let fine_prints: Vec<String> = rows.iter().map(|row| fine_print(row, &rows)).collect();
    rows.iter_mut().zip(fine_prints).for_each(|(row, fine_print)| row.label.push(fine_print));
    let names: Vec<String> = rows.iter().map(|row| name(row, &rows)).collect();
    rows.into_iter().zip(names).map(|(row, name)| Row { name, ..row }).collect()
}
