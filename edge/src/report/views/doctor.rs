//! `edgeval doctor`.

use std::io::Write;

use anyhow::Result;
use edgeval_models::json::joined;
use serde_json::{Value, json};

use crate::report::{Format, Grid};
use crate::run::doctor::{Checkup, Part};

fn machine_grid(machine: &Value) -> Grid {
    let row = |(item, value): (&String, &Value)| {
        let value = match value {
            Value::Array(names) if !names.is_empty() => {
                json!(
                    names
                        .iter()
                        .filter_map(Value::as_str)
                        .collect::<Vec<_>>()
                        .join(" + ")
                )
            }
            Value::Null | Value::Array(_) => json!("not found"),
            other => other.clone(),
        };
        json!({"machine": item.replace('_', " "), "value": value})
    };
    Grid::of(
        &["machine", "value"],
        machine.as_object().into_iter().flatten().map(row).collect(),
    )
}

fn grid(part: &Part) -> Grid {
    let shown = Grid::of(
        &part.fields,
        part.shown.as_ref().unwrap_or(&part.records).clone(),
    );
    Grid {
        records: part.records.clone(),
        notes: part.notes.clone(),
        ..shown
    }
}

pub fn json(checkup: &Checkup) -> String {
    let notes: Vec<&String> = checkup
        .parts
        .iter()
        .flat_map(|(_, part)| &part.notes)
        .collect();
    let error = checkup.failure.as_ref().map(|error| format!("{error:#}"));
    let head = json!({"machine": checkup.machine, "notes": notes, "error": error});
    let parts = checkup
        .parts
        .iter()
        .map(|(name, part)| (*name, json!(part.records)))
        .collect();
    format!("{:#}\n", joined(head, parts))
}

/// Writes nothing if the device could not be opened.
pub fn write(checkup: &Checkup, format: Format, out: &mut dyn Write) -> Result<()> {
    if checkup.parts.is_empty() {
        return Ok(());
    }
    if format == Format::Json {
        return Ok(write!(out, "{}", crate::text::json_safe(&json(checkup)))?);
    }
    machine_grid(&checkup.machine).write(format, out)?;
    for (_, part) in &checkup.parts {
        writeln!(out)?;
        grid(part).write(format, out)?;
    }
    Ok(())
}
