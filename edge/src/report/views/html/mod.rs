//! `edgeval report`: one page that needs no network.
//!
//! The page holds JSON, which its scripts turn into elements with `textContent`, so that no text is
//! ever parsed as HTML. Every statistic is computed here, by the code that the other commands use.
//! A small index of every episode is read at once. Transcripts and comparisons are compressed, and
//! unpacked when they are opened.

mod comparisons;
mod episodes;
mod expected;
mod ids;
mod marked;
mod meanings;
mod packed;
mod shapes;
mod suite;
mod transcript;

use anyhow::Result;
use serde_json::{Value, json};

use self::episodes::{BATCH, Episodes};
use super::contents::Contents;
use super::{conclusions, rewrites, suites, table};
use crate::analysis::Row;
use crate::report::columns::page_columns;

const PAGE: &str = include_str!("page/page.html");
const STYLES: [&str; 2] = [
    include_str!("page/screen.css"),
    include_str!("page/print.css"),
];
/// Each may use those before it.
const SCRIPTS: [&str; 18] = [
    include_str!("page/elements.js"),
    include_str!("page/data.js"),
    include_str!("page/address.js"),
    include_str!("page/controls.js"),
    include_str!("page/tables.js"),
    include_str!("page/charts.js"),
    include_str!("page/curve.js"),
    include_str!("page/overview.js"),
    include_str!("page/scores.js"),
    include_str!("page/trees.js"),
    include_str!("page/errors.js"),
    include_str!("page/tasks.js"),
    include_str!("page/rewrites.js"),
    include_str!("page/compare.js"),
    include_str!("page/search.js"),
    include_str!("page/transcript.js"),
    include_str!("page/viewer.js"),
    include_str!("page/main.js"),
];

/// The lines of the grid of models by suites.
fn overview(rows: &[Row]) -> Value {
    let line = |line: suites::Line| {
        let cells: Vec<_> = line.cells.iter().map(|it| it.map(ids::row)).collect();
        json!({"name": line.name, "cells": cells})
    };
    let columns = rows.chunk_by(|a, b| a.tally.suite_id == b.tally.suite_id);
    suites::lines(rows, columns).into_iter().map(line).collect()
}

pub fn report(contents: &Contents) -> Result<String> {
    let rows = &contents.rows;
    let mut episodes = Episodes::new(contents.store);
    let mut suites = Vec::new();
    for own in contents.suites() {
        suites.push(suite::suite(contents, own, &mut episodes)?);
    }
    episodes.pack()?;
    let mut notes = Vec::from_iter(table::outdated_note(rows.iter().map(|row| &row.tally)));
    notes.extend(table::variant_notes(rows));
    let data = json!({
        "title": contents.title,
        "release": env!("CARGO_PKG_VERSION"),
        "notes": notes,
        "cautions": {"findings": conclusions::CAUTION, "rewrites": rewrites::CAUTION},
        "meanings": meanings::general(),
        "columns": page_columns(),
        "overview": overview(rows),
        "suites": suites,
        "shapes": episodes.shapes.all,
        "episodes": episodes.index,
        "batchSize": BATCH,
        "batches": episodes.batches,
    });
    // Escaping `<` keeps the data from closing its script element. The data is inserted
    // last, so that placeholder text inside it is never replaced.
    let shell = PAGE
        .replace("/*style*/", &STYLES.join("\n"))
        .replace("/*script*/", &SCRIPTS.join("\n"));
    Ok(shell.replacen("/*data*/", &data.to_string().replace('<', "\\u003c"), 1))
}
