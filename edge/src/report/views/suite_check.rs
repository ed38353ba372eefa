//! `edgeval suite check`.

use serde_json::{Value, json};

use crate::report::Grid;
use crate::run::check::{CheckReport, CheckResult};

fn record(
    prefix: &str,
    CheckResult {
        check,
        cases,
        failures,
    }: &CheckResult,
) -> Value {
    let result = match failures.first() {
        Some(first) => format!("{} FAILED, such as {first}", failures.len()),
        None if *cases == 0 => "not tried".into(),
        None => "ok".into(),
    };
    json!({
        "check": format!("{prefix}{check}"),
        "cases": cases,
        "result": result,
        "failures": failures,
    })
}

pub fn suite_check(report: &CheckReport) -> Grid {
    let mut records = Vec::new();
    for (prefix, results) in [
        ("", &report.agents),
        ("labelled: ", &report.behaviours),
        ("refused: ", &report.wrong_answers),
    ] {
        records.extend(results.iter().map(|result| record(prefix, result)));
    }
    let mut grid = Grid::of(&["check", "cases", "result"], records);
    if report.behaviours.is_empty() && !report.wrong_answers.is_empty() {
        let refused = report
            .wrong_answers
            .iter()
            .filter(|result| result.failures.is_empty())
            .count();
        grid.notes.push(format!(
            "{refused} of {} kinds of wrong answer were refused.",
            report.wrong_answers.len()
        ));
    }
    grid.notes.extend(
        report
            .unproved
            .iter()
            .map(|why| format!("Not given to oracle: {why}.")),
    );
    grid
}
