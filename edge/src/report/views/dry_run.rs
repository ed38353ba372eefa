//! What a sweep would run.

use edgeval_models::json::joined;
use serde_json::json;

use crate::analysis::{LABELS, RowIdentity, brief_fields_and, label_cells};
use crate::report::Grid;
use crate::report::grid::cells;
use crate::run::sweep::Count;
use crate::text::counted;

pub fn dry_run(counts: &[Count]) -> Grid {
    let any_constrained = counts.iter().any(|count| count.setup.settings.constrained);
    let shows_schema = (counts.iter()).any(|count| !count.setup.harness.schema.is_as_is());
    let record = |Count {
                      suite,
                      setup,
                      episodes,
                      missing,
                      ..
                  }: &Count| {
        joined(
            RowIdentity::of(suite, setup).brief(),
            json!({"episodes": episodes, "stored": episodes - missing, "to_run": missing}),
        )
    };
    let line = |Count {
                    suite,
                    setup,
                    episodes,
                    missing,
                    ..
                }: &Count| {
        let figures = [*episodes, episodes - missing, *missing].map(|count| count.to_string());
        let identity = RowIdentity {
            shows_schema,
            ..RowIdentity::of(suite, setup)
        };
        label_cells(&identity, any_constrained)
            .into_iter()
            .chain(figures)
            .collect()
    };
    let headings = LABELS
        .iter()
        .map(|label| label.heading)
        .chain(["episodes", "stored", "to run"]);
    Grid {
        records: counts.iter().map(record).collect(),
        fields: brief_fields_and("episodes stored to_run"),
        cells: cells(headings, counts.iter().map(line)),
        notes: vec![format!(
            "{} to run. Nothing was run or stored.",
            counted(counts.iter().map(|it| it.missing).sum(), "episode")
        )],
        ..Grid::default()
    }
}
