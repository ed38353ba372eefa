//! `edgeval compare`: the paired difference, and what it does and does not show.

use serde_json::{Value, json};

use crate::analysis::{Comparison, LEVEL, MIN_DECISIVE};
use crate::report::Grid;
use crate::report::grid::cells;
use crate::report::numbers::{chance, points, share};
use crate::text::counted;

const FIELDS: &str = "suite variant a b tasks score_a score_b difference low high p_value test \
    significant a_better b_better ties only_a only_b paired_by setup_a setup_b verdict";

fn verdict(comparison: &Comparison) -> String {
    let Comparison {
        rows,
        difference,
        test,
        ..
    } = comparison;
    let tasks = counted(difference.pairs, "task");
    let differing = test.leads[0] + test.leads[1];
    if let Some(winner) = comparison.winner() {
        let better = &rows[winner].name;
        let worse = &rows[1 - winner].name;
        return format!("`{better}` is better than `{worse}` on these {tasks}.");
    }
    let why = if differing < MIN_DECISIVE {
        format!(
            "they differ on {differing}, and it takes at least {MIN_DECISIVE} to rule out chance"
        )
    } else {
        format!(
            "chance alone gives a gap this large {} of the time",
            share(test.p)
        )
    };
    format!(
        "{tasks} cannot tell these rows apart: {why}. That does not show them equal; run more \
         tasks."
    )
}

pub(super) fn record(comparison: &Comparison) -> Value {
    let Comparison {
        rows: [a, b],
        scores,
        difference,
        test,
        left_out,
        by_name,
    } = comparison;
    json!({
        "suite": a.tally.suite.name,
        "variant": a.tally.suite.variant,
        "a": a.name,
        "b": b.name,
        "tasks": difference.pairs,
        "score_a": scores[0],
        "score_b": scores[1],
        "difference": difference.mean,
        "low": difference.low,
        "high": difference.high,
        "p_value": test.p,
        "test": test.name,
        "significant": test.p < LEVEL,
        "a_better": test.leads[0],
        "b_better": test.leads[1],
        "ties": difference.pairs as u64 - test.leads[0] - test.leads[1],
        "only_a": left_out[0],
        "only_b": left_out[1],
        "paired_by": if *by_name { "id" } else { "content" },
        "setup_a": a.identity.setup.id,
        "setup_b": b.identity.setup.id,
        "verdict": verdict(comparison),
    })
}

fn line(
    Comparison {
        rows: [a, b],
        scores,
        difference,
        test,
        ..
    }: &Comparison,
) -> Vec<String> {
    let [first, second] = test.leads.map(|count| count.to_string());
    let tasks = difference.pairs.to_string();
    let [score_a, score_b] = scores.map(share);
    vec![
        a.suite_label().into(),
        a.name.clone(),
        b.name.clone(),
        tasks,
        score_a,
        score_b,
        points(*difference),
        first,
        second,
        chance(test.p),
    ]
}

/// The verdict, and then what limits it.
pub(super) fn remarks(comparison: &Comparison) -> Vec<String> {
    let [only_a, only_b] = comparison.left_out;
    let mut notes = vec![verdict(comparison)];
    let has_zero = (comparison.difference.low..=comparison.difference.high).contains(&0.0);
    if has_zero == (comparison.test.p < LEVEL) {
        notes.push("The interval is approximate, and disagrees here; go by the test.".into());
    }
    if only_a + only_b > 0 {
        notes.push(format!(
"The rows cover different tasks: {only_a} that only A has, and {only_b} that only B has, are \
 left out."
));
    }
    if comparison.by_name {
        notes.push(
            "Imported tasks are paired by id. Check that both sides had the same tasks and scorer."
                .into(),
        );
    }
    notes
}

fn notes(comparison: &Comparison) -> Vec<String> {
    let suite = comparison.rows[0].suite_label();
    remarks(comparison)
        .iter()
        .map(|note| format!("{suite}: {note}"))
        .collect()
}

pub fn comparison(all: &[Comparison]) -> Grid {
    let headings = [
        "suite",
        "A",
        "B",
        "tasks",
        "A's score",
        "B's score",
        "A - B, in points (95% interval)",
        "A ahead",
        "B ahead",
        "p",
    ];
    Grid {
        records: all.iter().map(record).collect(),
        fields: FIELDS.split_whitespace().map(String::from).collect(),
        cells: cells(headings, all.iter().map(line)),
        notes: all.iter().flat_map(notes).collect(),
        ..Grid::default()
    }
}
