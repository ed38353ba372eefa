//! The forms of one model's tools side by side, with what `tune` made of them.

use std::collections::HashMap;

use crate::analysis::{Comparison, Row, rewrites_of};
use crate::report::grid::{Grid, cells};
use crate::report::numbers::{percent, points};
use crate::store::Tuning;
use crate::text::counted;

pub const CAUTION: &str = "Each gain is over all the tasks that the form shares with as-is. The best \
    of several flatters itself, so go by the held-out test of `edgeval tune`.";
pub const IF_EDITED: &str = " If the tasks were edited after that, tune again.";

/// A row with its tools as they are, and the rows that change only their form or the decoding.
pub struct Forms<'a> {
    pub baseline: &'a Row,
    /// Each with its comparison to the baseline, if they share a scored task.
    pub others: Vec<(&'a Row, Option<Comparison<'a>>)>,
    /// Empty if the baseline was never tuned.
    pub verdict: Vec<String>,
}

/// Such as `clean+flat, constrained`.
pub fn form_name(row: &Row) -> String {
    let setup = &row.tally.setup;
    match setup.settings.constrained {
        true => format!("{}, constrained", setup.harness.schema),
        false => setup.harness.schema.to_string(),
    }
}

fn verdict(baseline: &Row, tuning: &Tuning) -> Vec<String> {
    let day = tuning.finished.split('T').next().unwrap_or_default();
    let mut lines = tuning.verdict.clone();
    let mut source = format!("This is the verdict that `edgeval tune` gave on {day}.");
    if baseline.tally.has_superseded {
        source += IF_EDITED;
    }
    lines.push(source);
    lines
}

/// `rows` are of one variant and version of a suite.
pub fn forms<'a>(rows: &'a [Row], tunings: &HashMap<(i64, i64), Tuning>) -> Vec<Forms<'a>> {
    let of_baseline = |baseline: &'a Row| {
        let others = rewrites_of(baseline, rows).into_iter();
        let tuning = tunings.get(&baseline.tally.ids());
        Forms {
            baseline,
            others: others
                .map(|row| (row, Comparison::new([row, baseline])))
                .collect(),
            verdict: tuning.map_or(Vec::new(), |it| verdict(baseline, it)),
        }
    };
    let all = rows.iter().map(of_baseline);
    all.filter(|it| !it.others.is_empty()).collect()
}

impl Forms<'_> {
    /// As a table for Markdown.
    pub fn grid(&self) -> Grid {
        let line = |row: &Row, comparison: Option<&Comparison>| {
            let gain = comparison.map(|it| {
                let tasks = counted(it.difference.pairs, "task");
                format!("{}, {tasks}", points(it.difference))
            });
            vec![
                form_name(row),
                row.tally.passes.to_string(),
                percent(row.tally.passes),
                gain.unwrap_or_default(),
            ]
        };
        let others = self.others.iter().map(|(row, it)| line(row, it.as_ref()));
        let lines = [line(self.baseline, None)].into_iter().chain(others);
        let gain = "gain over as-is, in points (95% interval)";
        Grid {
            lead: self.verdict.clone(),
            cells: cells(["form", "passed", "score", gain], lines),
            notes: vec![CAUTION.into()],
            ..Grid::default()
        }
    }
}
