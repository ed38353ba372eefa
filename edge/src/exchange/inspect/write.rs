//! A row of the table as an Inspect AI log, in its `.eval` form.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};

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
    /// Its content, in a temporary file.
    pub content: File,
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
    let options = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Deflated);
    let mut zip = ZipWriter::new(BufWriter::new(tempfile::tempfile()?));
    // They are one member of the archive, so they wait in a file of their own.
    let mut summaries = BufWriter::new(tempfile::tempfile()?);
    let mut dates = BTreeSet::new();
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
        zip.start_file(
            format!("samples/{}_epoch_{}.json", episode.task.id, epochs[at].1),
            options,
        )?;
        zip.write_all(sample.to_string().as_bytes())?;
        let mut summary: Value = SUMMARISED
            .into_iter()
            .map(|field| (field, sample[field].clone()))
            .collect();
        summary["error"] = sample["error"]["message"].clone();
        summary["limit"] = sample["limit"]["type"].clone();
        summary["completed"] = true.into();
        let separator = if dates.is_empty() { "" } else { "," };
        write!(summaries, "{separator}{summary}")?;
        dates.insert(started);
    }
    let span = [dates.first(), dates.last()].map(|date| date.map_or(LONG_AGO, String::as_str));
    let id = sha256(
        json!([
            row.tally.suite.label(),
            row.tally.suite.version,
            row.tally.setup.hash(),
            row.tally.task_set
        ])
        .to_string(),
    );
    let mut summaries = summaries.into_inner()?;
    summaries.rewind()?;
    zip.start_file("summaries.json", options)?;
    io::copy(&mut b"[".chain(summaries).chain(&b"]"[..]), &mut zip)?;
    zip.start_file("header.json", options)?;
    let header = header(row, record, short(&id), span, &epochs);
    zip.write_all(header.to_string().as_bytes())?;
    let mut content = zip.finish()?.into_inner()?;
    content.rewind()?;
    let file_name = format!(
        "{}_{}_{}.eval",
        slug(&row.tally.suite.name),
        slug(&model(row)),
        short(&id)
    );
    Ok(Log {
        file_name: file_name.trim_start_matches(['.', '-']).into(),
        content,
    })
}
