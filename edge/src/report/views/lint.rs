//! What `edgeval lint` prints.

use serde_json::{Value, json};

use crate::diagnose::lint::{Lint, Rule, Severity, TOKENS};
use crate::report::grid::{Grid, Section, cells, plain};
use crate::text::counted;

const FIELDS: [&str; 8] = [
    "tool", "path", "rule", "severity", "message", "rewrite", "reason", "tokens",
];
const SHOWN: [&str; 6] = ["tool", "path", "severity", "rule", "message", "rewrite"];

fn record(lint: &Lint) -> Value {
    json!({
        "tool": lint.tool,
        "path": lint.path,
        "rule": lint.rule.name,
        "severity": lint.severity,
        "message": lint.message,
        "rewrite": lint.rewrite,
        "reason": lint.rule.reason,
        "tokens": lint.tokens,
    })
}

fn legend(lints: &[&Lint]) -> Section {
    let mut rules: Vec<&Rule> = lints.iter().map(|lint| lint.rule).collect();
    rules.sort_by_key(|rule| rule.name);
    rules.dedup();
    let row = |rule: &Rule| {
        let count = lints.iter().filter(|lint| lint.rule == rule).count();
        vec![rule.name.into(), count.to_string(), rule.reason.into()]
    };
    Section {
        title: "The rules".into(),
        cells: cells(
            ["rule", "found", "why it matters"],
            rules.into_iter().map(row),
        ),
    }
}

fn totals(lints: &[Lint], tools: usize) -> String {
    let count = |severity| lints.iter().filter(|it| it.severity == severity).count();
    let of_tools = lints
        .iter()
        .filter(|it| *it.rule == TOKENS && it.path == "$");
    format!(
        "{}, with {} tokens in all: {}, {} and {}.",
        counted(tools, "tool"),
        of_tools.filter_map(|it| it.tokens).sum::<usize>(),
        counted(count(Severity::Error), "error"),
        counted(count(Severity::Warning), "warning"),
        counted(count(Severity::Info), "note"),
    )
}

/// The findings of at least this severity. The totals count them all.
pub fn lint(lints: &[Lint], tools: usize, least: Severity) -> Grid {
    let listed: Vec<&Lint> = lints.iter().filter(|it| it.severity >= least).collect();
    let records: Vec<Value> = listed.iter().map(|it| record(it)).collect();
    let row = |record: &Value| SHOWN.map(|field| plain(&record[field])).to_vec();
    let mut grid = Grid {
        fields: FIELDS.map(String::from).to_vec(),
        notes: vec![totals(lints, tools)],
        ..Grid::default()
    };
    if !listed.is_empty() {
        grid.cells = cells(SHOWN, records.iter().map(row));
        grid.sections.push(legend(&listed));
        let advice = "Whether a rewrite helps depends on the model; `edgeval tune` measures it.";
        grid.notes.push(advice.into());
    }
    Grid { records, ..grid }
}
