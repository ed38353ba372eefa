//! What a merge or an import took in.

use std::path::Path;

use serde_json::json;

use crate::report::Grid;
use crate::report::grid::{Section, cells};
use crate::store::{Conflict, Ingested};
use crate::text::{counted, short};

const CONFLICTS_SHOWN: usize = 20;

/// A line for each file that was taken in.
pub fn ingested(files: &[(&Path, Ingested)]) -> Grid {
    let record = |(
        file,
        Ingested {
            added,
            already_there,
            conflicts,
        },
    ): &(&Path, Ingested)| {
        json!({
            "file": file.to_string_lossy(),
            "added": added,
            "already_there": already_there,
            "conflicts": conflicts.len(),
            "details": conflicts,
        })
    };
    let mut grid = Grid::of(
        &["file", "added", "already_there", "conflicts"],
        files.iter().map(record).collect(),
    );
    let all: Vec<_> = files
        .iter()
        .flat_map(|(file, taken)| taken.conflicts.iter().map(move |it| (file, it)))
        .collect();
    let line = |(
        file,
        Conflict {
            suite,
            task,
            model,
            episode,
            what,
        },
    ): &(&&Path, &Conflict)| {
        let [task, model, episode] =
            [task, model, episode].map(|text| text.clone().unwrap_or_default());
        vec![
            file.display().to_string(),
            suite.clone(),
            task,
            model,
            short(&episode).into(),
            what.clone(),
        ]
    };
    if !all.is_empty() {
        let more = if all.len() > CONFLICTS_SHOWN {
            "; --format json lists them all"
        } else {
            ""
        };
        let cells = cells(
            ["file", "suite", "task", "model", "episode", "conflict"],
            all.iter().take(CONFLICTS_SHOWN).map(line),
        );
        grid.sections.push(Section {
            title: format!("{}{more}", counted(all.len(), "conflict")),
            cells,
        });
    }
    if all.iter().any(|(_, conflict)| conflict.episode.is_some()) {
        grid.notes.push(
            "An episode that does not count is kept, and `edgeval export --set-aside` prints it."
                .into(),
        );
    }
    grid
}
