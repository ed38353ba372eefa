//! A paired comparison of two rows of the results table, on the tasks that they share.

use std::collections::BTreeSet;

use anyhow::Result;
use edgeval_models::suggest;
use serde_json::{Value, json};

use super::tally::TaskScore;
use super::{PairedTest, Row};
use crate::error::refuse;
use crate::types::{Difference, PairedTasks};

/// The chance of a false alarm that a test may have.
pub const LEVEL: f64 = 0.05;
/// If fewer tasks differ, p is at least 2 / 2⁵ > 0.05 even when one row wins them all.
pub const MIN_DECISIVE: u64 = 6;

pub struct Comparison<'a> {
    pub rows: [&'a Row; 2],
    /// The mean over the shared tasks of each row's score.
    pub scores: [f64; 2],
    pub difference: Difference,
    pub test: PairedTest,
    /// Scored tasks that each row has and the other lacks.
    pub left_out: [usize; 2],
    /// Whether tasks were paired by their ids alone, because an imported one's content is not
    /// known.
    pub by_name: bool,
}

/// Whether a word, such as `temp=0.6`, `q4_0` or the start of a setup's id, describes the row.
fn describes(word: &str, row: &Row) -> bool {
    let is = |found: &Value, wanted: &str| match found {
        Value::Null => wanted == "default",
        Value::Bool(on) => [if *on { "on" } else { "off" }, &on.to_string()].contains(&wanted),
        Value::Number(number) => number.as_f64() == wanted.parse().ok(),
        other => other == wanted,
    };
    // A user may name any field of the table's JSON.
    let fields = json!(row.identity);
    let field = |name: &str| fields.get(if name == "temp" { "temperature" } else { name });
    let is_id = word.len() >= 4 && row.identity.setup.id.starts_with(word);
    match word
        .split_once(['=', ' '])
        .and_then(|(name, wanted)| Some((field(name.trim())?, wanted.trim())))
    {
        Some((found, wanted)) => is(found, wanted),
        None => {
            is_id
                || [
                    "model", "where", "quant", "decoding", "schema", "system", "label",
                ]
                .iter()
                .any(|name| fields[name] == word)
        }
    }
}

/// `name` is a model with any further words after commas, or `MODEL@TEMPERATURE`.
fn is_named(name: &str, row: &Row) -> bool {
    let rest = name
        .strip_prefix(&row.tally.setup.model.name)
        .filter(|rest| rest.is_empty() || rest.starts_with([',', '@']));
    let words = rest.map_or(name.to_owned(), |rest| {
        rest.strip_prefix('@')
            .map_or(rest.into(), |rest| format!("temp={rest}"))
    });
    name == row.name
        || (!name.trim_matches([',', ' ']).is_empty()
            && words
                .split(',')
                .map(str::trim)
                .all(|word| word.is_empty() || describes(word, row)))
}

fn has_label(row: &Row, label: &str) -> bool {
    row.identity.setup.label.as_deref() == Some(label)
}

/// The rows with this label, or else those that the name describes.
pub fn named<'a>(name: &str, all: &'a [Row]) -> Result<Vec<&'a Row>> {
    if all.iter().any(|row| has_label(row, name)) {
        return Ok(all.iter().filter(|row| has_label(row, name)).collect());
    }
    let rows: Vec<&Row> = all.iter().filter(|row| is_named(name, row)).collect();
    if rows.is_empty() {
        let model = name.split([',', '@']).next().unwrap_or(name);
        let own: BTreeSet<&str> = all
            .iter()
            .filter(|row| is_named(model, row))
            .map(|row| row.name.as_str())
            .collect();
        let advice = if own.is_empty() {
            suggest(
                model,
                all.iter()
                    .map(|row| &row.identity.setup)
                    .flat_map(|setup| setup.label.iter().chain([&setup.model]))
                    .map(String::as_str)
                    .collect::<BTreeSet<_>>(),
            )
        } else {
            format!(
                "those of `{model}` are `{}`",
                Vec::from_iter(own).join("`, `")
            )
        };
        refuse!("no row of the table is `{name}`; {advice}");
    }
    Ok(rows)
}

/// Whether a row is in several of the pairs.
fn is_ambiguous(pairs: &[[&Row; 2]]) -> bool {
    let ids: BTreeSet<_> = pairs.iter().flatten().map(|row| row.tally.ids()).collect();
    ids.len() < 2 * pairs.len()
}

/// A label may have several rows in a suite. Each is then held against the one with the same
/// settings, and if that leaves a choice, against the one of the same model.
fn pair_like_with_like(pairs: &mut Vec<[&Row; 2]>) {
    let tests: [fn(&Row) -> Value; 5] = [
        |row| {
            let it = &row.identity.setup;
            json!([
                it.temperature,
                it.thinking,
                it.effort,
                it.decoding,
                it.schema
            ])
        },
        |row| json!(row.identity.setup.model),
        |row| json!(row.identity.setup.quant),
        |row| json!(row.identity.setup.system),
        |row| json!([row.tally.setup.settings, row.tally.setup.max_turns()]),
    ];
    let mut kept = Vec::new();
    for suite in pairs.chunk_by(|a, b| a[0].tally.suite_id == b[0].tally.suite_id) {
        let mut own = suite.to_vec();
        for test in tests {
            let is_alike = |[a, b]: &[&Row; 2]| test(a) == test(b);
            if is_ambiguous(&own) && own.iter().any(is_alike) {
                own.retain(is_alike);
            }
        }
        kept.extend(own);
    }
    *pairs = kept;
}

impl<'a> Comparison<'a> {
    /// Which side is ahead, if the test rules out chance.
    pub fn winner(&self) -> Option<usize> {
        let first_wins = match self.test.name {
            "sign" => self.test.leads[0] > self.test.leads[1],
            _ => self.difference.mean > 0.0,
        };
        (self.test.p < LEVEL).then_some(usize::from(!first_wins))
    }

    /// `None` if no task has a score in both.
    pub fn new(rows: [&'a Row; 2]) -> Option<Self> {
        let by_name = rows.iter().any(|row| row.tally.suite.is_imported());
        let tasks = PairedTasks::new(rows.map(|row| {
            let key = move |task: &'a TaskScore| (&task.name, if by_name { 0 } else { task.id });
            row.tally
                .by_task
                .iter()
                .map(move |task| (key(task), task.passes))
        }));
        let pairs = tasks.pairs();
        let score = |side: usize| {
            pairs
                .iter()
                .filter_map(|pair| pair[side].rate())
                .sum::<f64>()
                / pairs.len() as f64
        };
        Some(Self {
            rows,
            scores: [score(0), score(1)],
            difference: Difference::paired(&tasks.differences())?,
            test: PairedTest::of(&pairs),
            left_out: [tasks.unpaired(0), tasks.unpaired(1)],
            by_name,
        })
    }
}

/// Whether two rows are of one variant and version of a suite, as far as an imported one can tell.
pub fn can_pair(a: &Row, b: &Row) -> bool {
    let a = &a.tally;
    let b = &b.tally;
    a.suite_id == b.suite_id
        || (a.suite.name == b.suite.name && (a.suite.is_imported() || b.suite.is_imported()))
}

/// One comparison for each suite variant in which both names have a row.
pub fn compare<'a>(names: [&str; 2], all: &'a [Row]) -> Result<Vec<Comparison<'a>>> {
    let first = named(names[0], all)?;
    let second = named(names[1], all)?;
    let mut pairs: Vec<[&Row; 2]> = first
        .iter()
        .flat_map(|a| second.iter().map(|b| [*a, *b]))
        .filter(|[a, b]| can_pair(a, b))
        .collect();
    let are_labels = has_label(first[0], names[0]) && has_label(second[0], names[1]);
    if are_labels {
        pair_like_with_like(&mut pairs);
    }
    let is_settled = are_labels && !is_ambiguous(&pairs);
    for (side, (name, rows)) in names.into_iter().zip([&first, &second]).enumerate() {
        for pair in pairs.iter().filter(|_| !is_settled) {
            let alike = rows
                .iter()
                .filter(|row| row.tally.suite_id == pair[side].tally.suite_id);
            let choices: Vec<String> = alike
                .map(|row| format!("`{}` ({})", row.identity.setup.id, row.name))
                .collect();
            if choices.len() > 1 {
                refuse!(
                    "`{name}` is several rows of {}; add a setting, as in `{name},temp=0.6`, or \
                     give one of {}",
                    pair[side].suite_label(),
                    choices.join(", ")
                );
            }
        }
    }
    let distinct: Vec<[&Row; 2]> = pairs
        .iter()
        .copied()
        .filter(|[a, b]| !std::ptr::eq(*a, *b))
        .collect();
    match distinct
        .iter()
        .filter_map(|pair| Comparison::new(*pair))
        .collect::<Vec<_>>()
    {
        _ if pairs.is_empty() => refuse!(
            "`{}` and `{}` have no variant and version of a suite in common, so they cannot be \
             compared",
            names[0],
            names[1]
        ),
        _ if distinct.is_empty() => refuse!("`{}` and `{}` are the same row", names[0], names[1]),
        found if found.is_empty() => refuse!(
            "`{}` and `{}` have no scored task in common",
            names[0],
            names[1]
        ),
        found => Ok(found),
    }
}

/// The rows that `name` picks, and that are in none of the comparisons.
pub fn unpaired<'a>(name: &str, all: &'a [Row], found: &[Comparison]) -> Result<Vec<&'a Row>> {
    let paired: BTreeSet<_> = found
        .iter()
        .flat_map(|it| it.rows)
        .map(|it| it.tally.ids())
        .collect();
    let mut rows = named(name, all)?;
    rows.retain(|row| !paired.contains(&row.tally.ids()));
    Ok(rows)
}
