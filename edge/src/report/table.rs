//! The results table: a row for each suite variant, model and setting.

use std::collections::BTreeSet;

use edgeval_models::json::joined;
use serde_json::{Value, json};

use super::grid::cells;
use super::rows::{LABELS, Row, rows};
use super::{Grid, breakdowns, measures, percent, share};
use crate::diagnose::Share;
use crate::store::{Group, Tally};
use crate::text::{counted, dollars, short};

/// The CSV's columns. JSON also has `origin`.
const FIELDS: &str = "suite model temperature episodes passed errored score variant suite_version exposure tasks \
    task_set where quant calls call_format thinking decoding top_k top_p min_p max_tokens context max_turns \
    out_of_turns cut_off context_full flat_errors flat_calls nested_errors nested_calls misfiled input_tokens \
    output_tokens reasoning_tokens seconds joules throttled setup classes groups score_low score_high pass_k k \
    flat_error_rate nested_error_rate cached_tokens dollars effort imported comparable unfit \
    task_mean lopsided pass_k_tasks details";

const FIGURES: [&str; 14] = [
    "task set",
    "passed",
    "score",
    "95% interval",
    "pass^k",
    "flat errors",
    "nested errors",
    "errored",
    "unfinished",
    "tokens in",
    "tokens out",
    "seconds",
    "dollars",
    "joules",
];

fn group(tally: &Tally, group: &Group) -> Value {
    let Group { name, scored, passed, .. } = group;
    let default = json!({"group": name, "scored": scored, "passed": passed, "score": *passed as f64 / *scored as f64, "drop": tally.drop_to(group)});
    joined(default, measures::fields(tally, Some(name)))
}

/// `None` for an imported row's zero tokens or seconds, which mean "not recorded".
fn known<T: Default + PartialEq>(tally: &Tally, amount: T) -> Option<T> {
    Some(amount).filter(|amount| !tally.suite.is_imported() || *amount != T::default())
}

/// The other rows of its suite that have a score.
fn rivals<'a>(row: &Row, all: &'a [Row]) -> impl Iterator<Item = &'a Tally> {
    all.iter().map(|other| &other.tally).filter(|other| other.suite.name == row.tally.suite.name && other.scored() > 0)
}

pub(super) fn record(row: &Row, all: &[Row], k: Option<u64>) -> Value {
    let Row { tally, identity, .. } = row;
    let (rates, interval, k) = (&tally.rates, tally.interval(), k.unwrap_or(tally.repeats()));
    let scores = json!({
        "episodes": tally.episodes,
        "passed": tally.passed,
        "errored": tally.errored,
        "score": tally.score(),
        "score_low": interval.map(|it| it.low),
        "score_high": interval.map(|it| it.high),
        "pass_k": tally.pass_all(k),
        "k": k,
        "pass_k_tasks": tally.tasks_with(k),
        "task_mean": tally.task_mean(),
        "lopsided": tally.is_lopsided(),
        "exposure": tally.suite.exposure,
        "tasks": tally.tasks,
        "task_set": short(&tally.task_set),
        "comparable": rivals(row, all).all(|other| other.task_set == tally.task_set),
        "out_of_turns": tally.out_of_turns,
        "cut_off": tally.cut_off,
        "context_full": tally.context_full,
        "unfit": tally.unfit,
        "flat_errors": rates.flat.count,
        "flat_calls": rates.flat.out_of,
        "flat_error_rate": rates.flat.rate(),
        "nested_errors": rates.nested.count,
        "nested_calls": rates.nested.out_of,
        "nested_error_rate": rates.nested.rate(),
        "misfiled": rates.misfiled,
    });
    let costs = json!({
        "input_tokens": known(tally, tally.usage.input_tokens),
        "cached_tokens": known(tally, tally.usage.cached_tokens),
        "output_tokens": known(tally, tally.usage.output_tokens),
        "reasoning_tokens": known(tally, tally.usage.reasoning_tokens),
        "seconds": known(tally, tally.cost.seconds),
        "dollars": tally.cost.dollars,
        "joules": tally.cost.joules,
        "throttled": tally.throttled,
        "classes": rates.by_class,
        "groups": tally.groups.iter().map(|one| group(tally, one)).collect::<Value>(),
    });
    [scores, costs, measures::fields(tally, None)].into_iter().fold(identity.clone(), joined)
}

fn figures(Row { tally, set, .. }: &Row, k: Option<u64>) -> Vec<String> {
    let endings = [
        (tally.out_of_turns, "out of turns"),
        (tally.cut_off, "cut off"),
        (tally.context_full, "context full"),
        (tally.unfit, "unfit"),
    ];
    let unfinished: Vec<String> =
        endings.iter().filter(|(count, _)| *count > 0).map(|(count, ending)| format!("{count} {ending}")).collect();
    let errors = |errors: Share| errors.rate().map(|rate| format!("{errors} {}", share(rate)));
    let (k, throttled) = (k.unwrap_or(tally.repeats()), if tally.throttled == Some(true) { " throttled" } else { "" });
    let over = Some(tally.tasks_with(k))
        .filter(|used| *used < tally.tasks_scored())
        .map(|used| format!(", {}", counted(used, "task")))
        .unwrap_or_default();
    let cells = [
        set.as_ref().map(|set| format!("{set} ({})", tally.tasks_scored())),
        Some(format!("{}/{}", tally.passed, tally.scored())),
        Some(percent(tally.passed, tally.scored())),
        tally.interval().map(|it| format!("{:.0}-{:.0}%", 100.0 * it.low, 100.0 * it.high)),
        tally.pass_all(k).filter(|_| k > 1).map(|chance| format!("{} (k={k}{over})", share(chance))),
        errors(tally.rates.flat),
        errors(tally.rates.nested),
        Some(tally.errored.to_string()),
        Some(unfinished.join(", ")),
        known(tally, tally.usage.input_tokens).map(|tokens| tokens.to_string()),
        known(tally, tally.usage.output_tokens).map(|tokens| tokens.to_string()),
        known(tally, tally.cost.seconds).map(|seconds| format!("{seconds:.1}{throttled}")),
        tally.cost.dollars.map(dollars),
        tally.cost.joules.map(|joules| format!("{joules:.0}")),
    ];
    cells.map(Option::unwrap_or_default).into()
}

/// What a reader must know before setting these rows side by side.
pub(super) fn notes(rows: &[Row]) -> Vec<String> {
    let mut notes = Vec::new();
    for rows in rows.chunk_by(|a, b| a.tally.suite.name == b.tally.suite.name) {
        if rows.iter().map(|row| &row.label[0]).collect::<BTreeSet<_>>().len() > 1 {
            notes.push(format!(
                "The variants of {} are different tests, so their scores are not comparable.",
                rows[0].tally.suite.name
            ));
        }
    }
    for rows in rows.chunk_by(|a, b| a.label[0] == b.label[0]) {
        let (suite, is_mixed) =
            (&rows[0].label[0], rows.iter().any(|row| row.tally.suite_id != rows[0].tally.suite_id));
        if rows.iter().any(|row| row.set.is_some()) {
            let how = if is_mixed { "are of different suite versions" } else { "cover different tasks" };
            notes.push(format!("The rows of {suite} {how}, so only those with one task set are comparable."));
        }
        if rows.iter().any(|row| row.tally.has_superseded) {
            notes.push(format!(
                "Some tasks of {suite} were edited. Episodes of their older versions are only in `export` and `show`."
            ));
        }
    }
    for Row { name, tally, .. } in rows.iter().filter(|row| row.tally.is_lopsided()) {
        let by_task = share(tally.task_mean().unwrap_or_default());
        notes.push(format!("Some tasks have more scored episodes than others in {name}, which tilts its score; by task it is {by_task}."));
    }
    if rows.iter().any(|row| row.tally.unfit > 0) {
        notes.push("An unfit episode's task is too large for the model's context, and is not scored. Raise --context, or use a smaller size.".into());
    }
    if rows.iter().any(|row| row.tally.suite.is_imported()) {
        notes.push("Imported rows keep the verdicts of the files that they came from.".into());
    }
    if rows.iter().any(|row| row.tally.errored > 0) {
        let retried = rows.iter().any(|row| row.tally.errored > 0 && !row.tally.suite.is_imported());
        let advice = if retried { " Running the sweep again retries them." } else { "" };
        notes.push(format!("Errored episodes are outages, and are not scored.{advice}"));
    }
    notes
}

/// `k` is that of pass^k; by default, each row's own repeats.
pub fn table(tallies: Vec<Tally>, k: Option<u64>) -> Grid {
    let rows = rows(tallies);
    let mut fields: Vec<String> = FIELDS.split_whitespace().map(String::from).collect();
    for own in rows.iter().map(|row| measures::fields(&row.tally, None)) {
        let new: Vec<String> =
            own.as_object().into_iter().flat_map(|own| own.keys()).filter(|it| !fields.contains(it)).cloned().collect();
        fields.extend(new);
    }
    let own_measures = rows.chunk_by(|a, b| a.tally.suite_id == b.tally.suite_id).filter_map(measures::section);
    Grid {
        records: rows.iter().map(|row| record(row, &rows, k)).collect(),
        fields,
        cells: cells(
            LABELS.into_iter().chain(FIGURES),
            rows.iter().map(|row| [row.label.clone(), figures(row, k)].concat()),
        ),
        sections: own_measures
            .chain(breakdowns::groups(&rows))
            .chain(breakdowns::constrained_decoding_effects(&rows))
            .collect(),
        notes: notes(&rows),
        ..Grid::default()
    }
}
