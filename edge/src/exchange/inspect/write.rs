//! A row of the table as an Inspect AI log, in its `.eval` form.

use std::collections::HashMap;
use std::io::{Cursor, Write};

use anyhow::Result;
use edgeval_models::digest::sha256;
use serde_json::{Value, json};
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use super::{SCORER, write_sample as sample};
use crate::analysis::Row;
use crate::store::Store;
use crate::text::short;

const SUMMARISED: [&str; 9] = [
    "id",
    "epoch",
    "input",
    "target",
    "metadata",
    "scores",
    "model_usage",
    "total_time",
    "uuid",
];
/// For an imported row that has no date.
const LONG_AGO: &str = "1970-01-01T00:00:00Z";

/// A log, ready to be saved.
pub struct Log {
    /// A name for its file.
    pub file_name: String,
    /// The file's content.
    pub bytes: Vec<u8>,
}

fn slug(text: &str) -> String {
    text.chars()
        .map(|it| {
            if it.is_ascii_alphanumeric() || it == '.' {
                it
            } else {
                '-'
            }
        })
        .take(60)
        .collect()
}

/// The model's name, prefixed for a scripted agent so that it is not taken for a real one.
fn model(row: &Row) -> String {
    let identity = &row.tally.setup.model;
    if identity.origin.is_scripted() {
        format!("scripted/{}", identity.name)
    } else {
        identity.name.clone()
    }
}

fn config(row: &Row) -> Value {
    let settings = &row.tally.setup.settings;
    json!({
        "temperature": settings.temperature,
        "top_k": settings.top_k,
        "top_p": settings.top_p,
        "max_tokens": settings.max_tokens,
        "reasoning_effort": settings.effort,
    })
}

fn header(
    row: &Row,
    record: &Value,
    id: &str,
    [first, last]: [&str; 2],
    epochs: &[(String, u32)],
) -> Value {
    let tally = &row.tally;
    let interval = row.tally.interval();
    let metrics = [
        ("accuracy", tally.score()),
        ("low_95", interval.map(|it| it.low)),
        ("high_95", interval.map(|it| it.high)),
    ];
    let metrics: Value = metrics
        .into_iter()
        .filter_map(|(name, value)| Some((name, json!({"name": name, "value": value?}))))
        .collect();
    json!({
        "version": 2,
        "status": "success",
        "eval": {
            "eval_id": id,
            "run_id": id,
            "task_id": id,
            "created": first,
            "task": tally.suite.name,
            "task_version": tally.suite.version,
            "dataset": {
                "name": tally.suite.label(),
                "samples": epochs.len(),
                "sample_ids": epochs.iter().map(|it| &it.0).collect::<Vec<_>>(),
            },
            "model": model(row),
            "model_generate_config": config(row),
            "config": {"epochs": epochs.iter().map(|it| it.1).max()},
            "packages": {"edgeval": env!("CARGO_PKG_VERSION")},
            "metadata": {"edgeval": record},
        },
        "plan": {"name": "plan", "steps": [], "config": config(row)},
        "results": {
            "total_samples": tally.episodes,
            "completed_samples": tally.scored(),
            "scores": [{"name": SCORER, "scorer": SCORER, "params": {}, "metrics": metrics}],
        },
        "stats": {
            "started_at": first,
            "completed_at": last,
            "model_usage": {model(row): sample::usage(tally.usage, tally.cost.dollars)},
        },
    })
}

/// `record` is the row as the table gives it, which goes into the log's metadata.
pub fn log(store: &Store, row: &Row, record: &Value) -> Result<Log> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    let mut add = |name: &str, value: &Value| {
        zip.start_file(
            name,
            SimpleFileOptions::default().compression_method(zip::CompressionMethod::Deflated),
        )?;
        anyhow::Ok(zip.write_all(value.to_string().as_bytes())?)
    };
    let mut summaries = Vec::new();
    let mut dates = Vec::new();
    let (mut epochs, mut places): (Vec<(String, u32)>, HashMap<String, usize>) = Default::default();
    for key in store.keys_in_row(row.tally.suite_id, row.tally.setup_id)? {
        let episode = store.load(&key)?;
        let at = *places.entry(episode.task.id.clone()).or_insert_with(|| {
            epochs.push((episode.task.id.clone(), 0));
            epochs.len() - 1
        });
        epochs[at].1 += 1;
        let started = episode.run["started"]
            .as_str()
            .filter(|it| chrono::DateTime::parse_from_rfc3339(it).is_ok());
        let started = started.unwrap_or(LONG_AGO).to_owned();
        let sample = sample::sample(&episode, epochs[at].1, &model(row), &config(row), &started);
        // Inspect finds a sample by this very name.
        add(
            &format!("samples/{}_epoch_{}.json", episode.task.id, epochs[at].1),
            &sample,
        )?;
        let mut summary: Value = SUMMARISED
            .into_iter()
            .map(|field| (field, sample[field].clone()))
            .collect();
        summary["error"] = sample["error"]["message"].clone();
        summary["limit"] = sample["limit"]["type"].clone();
        summary["completed"] = true.into();
        summaries.push(summary);
        dates.push(started);
    }
    let span =
        [dates.iter().min(), dates.iter().max()].map(|date| date.map_or(LONG_AGO, String::as_str));
    let id = sha256(
        json!([
            row.tally.suite.label(),
            row.tally.suite.version,
            row.tally.setup.hash(),
            row.tally.task_set
        ])
        .to_string(),
    );
    add("summaries.json", &summaries.into())?;
    add(
        "header.json",
        &header(row, record, short(&id), span, &epochs),
    )?;
    let file_name = format!(
        "{}_{}_{}.eval",
        slug(&row.tally.suite.name),
        slug(&model(row)),
        short(&id)
    );
    Ok(Log {
        file_name: file_name.trim_start_matches(['.', '-']).into(),
        bytes: zip.finish()?.into_inner(),
    })
}
