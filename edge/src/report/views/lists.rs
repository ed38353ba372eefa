//! `edgeval suite list` and `edgeval model list`.

use anyhow::Result;
use edgeval_models::{Spec, catalog};
use serde_json::{Value, json};

use crate::report::Grid;
use crate::run::registry::SUITES;
use crate::suite::SuiteEntry;

/// The built-in suites and their options.
pub fn suites() -> Grid {
    let record = |entry: &SuiteEntry| {
        let options: Value = entry.options.iter().copied().collect();
        json!({
            "name": entry.name,
            "version": entry.version,
            "exposure": entry.exposure,
            "summary": entry.summary,
            "options": options,
        })
    };
    let mut grid = Grid::of(
        &["name", "version", "exposure", "summary"],
        SUITES.iter().map(record).collect(),
    );
    for entry in SUITES {
        grid.notes.extend(
            entry
                .options
                .iter()
                .map(|(key, meaning)| format!("--set {}.{key}: {meaning}", entry.name)),
        );
    }
    grid
}

/// The catalog.
pub fn models() -> Result<Grid> {
    let record = |entry: &catalog::Entry| {
        let on_disk = Spec::parse(&format!("hf:{}", entry.repository))?
            .on_disk()
            .is_some();
        let catalog::Entry {
            name,
            repository,
            quant,
            call_format,
            tested,
            ..
        } = entry;
        anyhow::Ok(json!({
            "name": name,
            "repository": repository,
            "quant": quant,
            "call_format": call_format,
            "tested": tested,
            "downloaded": on_disk,
        }))
    };
    let records = catalog::entries()
        .iter()
        .map(record)
        .collect::<Result<_>>()?;
    let mut grid = Grid::of(
        &[
            "name",
            "repository",
            "quant",
            "call_format",
            "tested",
            "downloaded",
        ],
        records,
    );
    grid.notes.push(
        "Where tested is false, the architecture is checked on tiny models, but these weights \
         have not been run."
            .into(),
    );
    Ok(grid)
}
