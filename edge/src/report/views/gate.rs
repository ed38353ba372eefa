//! A gate's verdict, for people. It comes before the results, as a pull request's summary needs.

use std::io::Write;

use anyhow::Result;
use serde_json::json;

use crate::analysis::{Check, Gate};
use crate::report::grid::cells;
use crate::report::{Format, Grid, write_heading};

fn line(check: &Check) -> Vec<String> {
    let result = match (check.has_failed, check.warnings.is_empty()) {
        (true, _) => "FAILED",
        (false, true) => "passed",
        (false, false) => "warning",
    };
    vec![result.into(), check.subject.clone(), check.finding.clone()]
}

/// CSV and JSON are left as they are without a gate.
pub fn write(gate: &Gate, format: Format, out: &mut dyn Write) -> Result<()> {
    if matches!(format, Format::Csv | Format::Json) {
        return Ok(());
    }
    let heading = match gate.failures().next() {
        None => "The gate passed",
        Some(_) => "The gate failed",
    };
    write_heading(heading, format, out)?;
    let warnings = |check: &Check| {
        let each = check
            .warnings
            .iter()
            .map(|it| format!("{}: {it}.", check.subject));
        each.collect::<Vec<_>>()
    };
    let grid = Grid {
        cells: cells(["result", "check", "finding"], gate.checks.iter().map(line)),
        notes: gate.checks.iter().flat_map(warnings).collect(),
        ..Grid::default()
    };
    grid.write(format, out)?;
    Ok(writeln!(out)?)
}

/// Says in each record of a comparison whether it failed the gate.
pub fn add_regressions(comparisons: &mut Grid, gate: &Gate) {
    comparisons.fields.push("regression".into());
    for (record, check) in comparisons.records.iter_mut().zip(&gate.checks) {
        record["regression"] = json!(check.has_failed);
    }
}
