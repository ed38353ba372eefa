//! What a sweep would run, and what that is likely to cost.

use edgeval_models::Origin;
use edgeval_models::json::joined;
use serde_json::{Value, json};

use crate::analysis::{LABELS, RowIdentity, brief_fields_and, label_cells};
use crate::report::Grid;
use crate::report::grid::cells;
use crate::run::sweep::{Count, Estimate};
use crate::text::{counted, dollars};

/// One row's part of a plan.
pub type PlanLine = (Count, Option<Estimate>);

fn record((count, estimate): &PlanLine) -> Value {
    let own = json!({
        "episodes": count.episodes,
        "stored": count.episodes - count.missing,
        "to_run": count.missing,
        "likely_dollars": estimate.map(|it| it.dollars),
        "cost_basis": estimate.map(|it| it.basis),
    });
    joined(RowIdentity::of(&count.suite, &count.setup).brief(), own)
}

fn is_unpriced((count, estimate): &PlanLine) -> bool {
    estimate.is_none() && matches!(count.setup.model.origin, Origin::Remote { .. })
}

fn total(lines: &[PlanLine]) -> String {
    let episodes = lines.iter().map(|(count, _)| count.missing).sum();
    let mut total = format!("{} to run", counted(episodes, "episode"));
    let likely: f64 = lines
        .iter()
        .filter_map(|(_, it)| Some((*it)?.dollars))
        .sum();
    if likely > 0.0 {
        total += &format!(", for about ${}", dollars(likely));
    }
    if lines.iter().any(is_unpriced) {
        total += "; a model with no known price is left out of the cost";
    }
    total + "."
}

pub fn plan(lines: &[PlanLine]) -> Grid {
    let setups = || lines.iter().map(|(count, _)| &count.setup);
    let any_constrained = setups().any(|setup| setup.settings.constrained);
    let shows_schema = setups().any(|setup| !setup.harness.schema.is_as_is());
    let line = |line @ (count, estimate): &PlanLine| {
        let identity = RowIdentity {
            shows_schema,
            ..RowIdentity::of(&count.suite, &count.setup)
        };
        let mut cells = label_cells(&identity, any_constrained);
        let figures = [
            count.episodes,
            count.episodes - count.missing,
            count.missing,
        ];
        cells.extend(figures.map(|figure| figure.to_string()));
        cells.extend(match estimate.filter(|_| count.missing > 0) {
            Some(estimate) => [dollars(estimate.dollars), estimate.basis.into()],
            None if is_unpriced(line) => ["unknown".into(), String::new()],
            None => Default::default(),
        });
        cells
    };
    let own = ["episodes", "stored", "to run", "likely dollars", "going by"];
    let headings = LABELS.iter().map(|label| label.heading).chain(own);
    let mut fields = brief_fields_and("episodes stored to_run");
    fields.extend(["likely_dollars", "cost_basis"].map(String::from));
    Grid {
        records: lines.iter().map(record).collect(),
        fields,
        cells: cells(headings, lines.iter().map(line)),
        notes: vec![total(lines)],
        ..Grid::default()
    }
}

pub fn dry_run(lines: &[PlanLine]) -> Grid {
    let mut grid = plan(lines);
    grid.notes[0] += " Nothing was run or stored.";
    grid
}
