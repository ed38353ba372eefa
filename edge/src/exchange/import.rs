//! Episodes from other harnesses' files. Each keeps its verdict, and has its calls diagnosed here.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use edgeval_models::Error;
use edgeval_models::json::without_nan;

use super::imported::{Choices, UNPLACED, renamed};
use super::{inspect, jsonl, scores};
use crate::error::refuse;
use crate::input::{is_json, parse_records, read_text};
use crate::store::{Ingested, Keep, Store, StoredEpisode};

/// Tells the kind of file by its content.
fn read_any(path: &Path, choices: &Choices) -> Result<Vec<StoredEpisode>> {
    let mut start = Vec::new();
    let shown = path.display().to_string();
    File::open(path)
        .and_then(|file| file.take(16).read_to_end(&mut start))
        .map_err(|error| Error::reading(path, error))?;
    if start.starts_with(b"PK\x03\x04") {
        return inspect::read_archive(path, choices);
    }
    if start.starts_with(b"SQLite format 3") {
        refuse!("{shown} is a store; `edgeval merge` takes those");
    }
    let text = read_text(path)?;
    if !is_json(&text) {
        return scores::read(path, &text, choices);
    }
    match &parse_records(&shown, &without_nan(&text))?[..] {
        [log] if log.value["eval"].is_object() => inspect::read_json(path, &log.value, choices),
        records => jsonl::read(path, records, choices),
    }
}

pub fn read(path: &Path, choices: &Choices) -> Result<Vec<StoredEpisode>> {
    let mut episodes = read_any(path, choices)?;
    let mut positions = HashMap::new();
    if episodes.is_empty() {
        refuse!("{} has no episodes", path.display());
    }
    for episode in &mut episodes {
        let next = positions.len() as i64;
        if episode.position == UNPLACED {
            episode.position = *positions.entry(episode.task.id.clone()).or_insert(next);
        }
        episode.task.data.sort_all_objects();
        episode.key = episode.own_key();
    }
    Ok(episodes)
}

/// Adds the files' episodes to a store, all of them or none. Gives what each file added.
pub fn import<'a>(
    store: &Path,
    files: &'a [PathBuf],
    choices: &Choices,
    keep: Keep,
) -> Result<Vec<(&'a Path, Ingested)>> {
    // All are read first, so that a bad file changes nothing.
    let by_file = files
        .iter()
        .map(|path| read(path, choices))
        .collect::<Result<Vec<_>>>()?;
    for (old, new) in choices.suites.iter().filter_map(|it| it.split_once('=')) {
        let is_mapped = |episode: &StoredEpisode| {
            old == new || episode.suite.variant.starts_with(&renamed(old))
        };
        if !by_file.iter().flatten().any(is_mapped) {
            refuse!("--suite {old}={new} maps nothing, since no file has a task `{old}`");
        }
    }
    let mut store = Store::create(store)?;
    let mut ingestion = store.begin_ingestion(keep)?;
    let mut counts = Vec::new();
    for (path, episodes) in files.iter().zip(by_file) {
        for episode in &episodes {
            ingestion.insert(episode)?;
        }
        counts.push((path.as_path(), ingestion.take_counts()));
    }
    ingestion.commit()?;
    Ok(counts)
}
