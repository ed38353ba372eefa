//! `edgeval report`: one page that needs no network.
//!
//! The page holds JSON, which its scripts turn into elements with `textContent`, so that no text is
//! ever parsed as HTML. A small index of every episode is read at once; transcripts are compressed
//! in batches, and unpacked when one is opened.

mod marked;
mod shapes;
mod transcript;

use std::collections::HashMap;
use std::io::Write;

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use edgeval_models::chat::Settings;
use edgeval_models::json::joined;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use self::shapes::Shapes;
use super::{metrics, table, tasks};
use crate::analysis::{Row, Tally, names, rows};
use crate::report::columns::page_columns;
use crate::store::Store;
use crate::text::short;

const PAGE: &str = include_str!("page.html");
const STYLE: &str = include_str!("style.css");
const SCRIPTS: [&str; 7] = [
    include_str!("elements.js"),
    include_str!("viewer.js"),
    include_str!("leaderboard.js"),
    include_str!("charts.js"),
    include_str!("grid.js"),
    include_str!("trees.js"),
    include_str!("main.js"),
];
const BATCH: usize = 50;

#[derive(Default)]
struct Page {
    shapes: Shapes,
    /// For each episode: its id, row, task, repeat, verdict, and each call's shape and faulty
    /// fields.
    index: Vec<Value>,
    unpacked: Vec<Value>,
    batches: Vec<String>,
}

/// The id of a row's chart series, shared by rows that differ only in temperature.
fn series(row: &Row, rows: &[Row]) -> String {
    let hash = |row: &Row, with_filters: bool| {
        let mut setup = row.tally.setup.clone();
        let filters = if with_filters {
            setup.settings.clone()
        } else {
            Settings::default()
        };
        setup.settings = Settings {
            temperature: None,
            top_k: filters.top_k,
            top_p: filters.top_p,
            min_p: filters.min_p,
            ..setup.settings
        };
        short(&setup.hash()).to_owned()
    };
    // At temperature 0 a local model has no top-k, top-p or min-p, so its row joins the
    // series of the first sampled row that otherwise matches.
    let is_kin = |other: &&Row| {
        row.tally.is_deterministic
            && !other.tally.is_deterministic
            && hash(other, false) == hash(row, false)
    };
    hash(rows.iter().find(is_kin).unwrap_or(row), true)
}

impl Page {
    fn pack(&mut self) -> Result<()> {
        let mut packer = GzEncoder::new(Vec::new(), Compression::default());
        packer.write_all(&serde_json::to_vec(&std::mem::take(&mut self.unpacked))?)?;
        self.batches.push(BASE64_STANDARD.encode(packer.finish()?));
        Ok(())
    }

    /// `rows` are of one variant and version of a suite.
    fn suite(&mut self, store: &Store, rows: &[Row], all: &[Row]) -> Result<Value> {
        let lines = tasks::lines(rows);
        let first = self.index.len();
        let places: HashMap<i64, usize> = lines.iter().map(|line| line.task.id).zip(0..).collect();
        for (column, row) in rows.iter().enumerate() {
            for key in store.keys_in_row(row.tally.suite_id, row.tally.setup_id)? {
                let episode = store.load(&key)?;
                // A running sweep may have added a task since the rows were counted.
                let Some(task) = places.get(&episode.task_id) else {
                    continue;
                };
                self.index.push(json!([
                    short(&key),
                    column,
                    task,
                    episode.repeat,
                    episode.passed,
                    self.shapes.calls(&episode)
                ]));
                self.unpacked
                    .push(transcript::transcript(&episode, &mut self.shapes));
                if self.unpacked.len() == BATCH {
                    self.pack()?;
                }
            }
        }
        let record = |(row, name): (&Row, String)| {
            joined(
                table::record(row, all, None),
                json!({"name": name, "set": row.set, "series": series(row, rows)}),
            )
        };
        let versions = all.iter().any(|row| {
            row.suite_label() == rows[0].suite_label()
                && row.tally.suite_id != rows[0].tally.suite_id
        });
        let version = if versions {
            format!(", version {}", rows[0].tally.suite.version)
        } else {
            String::new()
        };
        let task_names: Value = lines
            .iter()
            .map(|line| json!([line.task.name, line.is_failed_by_all]))
            .collect();
        Ok(json!({
            "label": format!("{}{version}", rows[0].suite_label()),
            "rows": rows.iter().zip(names(rows)).map(record).collect::<Value>(),
            "tasks": task_names,
            "headline": tasks::headline(&lines),
            "measures": metrics::section(rows).map(|section| section.cells),
            "episodes": [first, self.index.len()],
        }))
    }
}

pub fn report(store: &Store, tallies: Vec<Tally>, title: Option<&str>) -> Result<String> {
    let rows = rows(tallies);
    let mut page = Page::default();
    let suites = rows
        .chunk_by(|a, b| a.tally.suite_id == b.tally.suite_id)
        .map(|own| page.suite(store, own, &rows));
    let suites = suites.collect::<Result<Vec<_>>>()?;
    page.pack()?;
    let data = json!({
        "title": title.unwrap_or("edgeval report"),
        "release": env!("CARGO_PKG_VERSION"),
        "notes": table::outdated_note(rows.iter().map(|row| &row.tally)).into_iter().chain(table::notes(&rows)).collect::<Vec<_>>(),
        "suites": suites,
        "shapes": page.shapes.all,
        "episodes": page.index,
        "batch": BATCH,
        "batches": page.batches,
        "columns": page_columns(),
    });
    // Escaping `<` keeps the data from closing its script element. The data is inserted
    // last, so that placeholder text inside it is never replaced.
    let shell = PAGE
        .replace("/*style*/", STYLE)
        .replace("/*script*/", &SCRIPTS.join("\n"));
    Ok(shell.replacen("/*data*/", &data.to_string().replace('<', "\\u003c"), 1))
}
