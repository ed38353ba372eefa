//! `edgeval suite list` and `edgeval model list`.

use anyhow::Result;
use edgeval_models::{Spec, catalog, installed};
use serde_json::{Value, json};

use crate::report::Grid;
use crate::report::grid::Section;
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

/// Adds the models that other programs, or earlier commands, have put on this machine.
fn add_installed(grid: &mut Grid) {
    let mut cells = vec![["name", "source", "family"].map(String::from).into()];
    for model in installed::list() {
        let family = match model.family() {
            Ok(family) => family,
            // The hub's cache has models for every other purpose too.
            Err(_) if model.source == "hub" => continue,
            Err(why) => {
                let name = &model.name;
                grid.notes.push(format!("{name} cannot be run: {why}"));
                continue;
            }
        };
        grid.records.push(json!({
            "name": model.name,
            "repository": "",
            "quant": "",
            "call_format": "",
            "tested": false,
            "downloaded": true,
            "source": model.source,
            "path": model.path.display().to_string(),
        }));
        cells.push(vec![model.name, model.source.into(), family.into()]);
    }
    grid.fields.push("source".into());
    if cells.len() > 1 {
        let title = "on this machine".into();
        grid.sections.push(Section { title, cells });
    }
}

/// The catalog, and then the models on this machine.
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
            "source": "catalog",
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
    add_installed(&mut grid);
    Ok(grid)
}
