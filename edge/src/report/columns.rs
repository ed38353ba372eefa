//! The table's columns, for JSON, CSV, text, Markdown and the page. A new one is a line in
//! [`COLUMNS`].

use std::collections::BTreeMap;

use edgeval_models::Origin;
use serde_json::{Value, json};

use super::numbers::{interval, percent, share};
use crate::analysis::{Interval, Row, Tally, latencies};
use crate::text::{counted, dollars, short};
use crate::types::Ratio;

/// The order of the CSV's columns as it was released. Those that are not here come after them.
const RELEASED_CSV_ORDER: &str = "suite model temperature episodes passed errored score variant \
    suite_version exposure tasks task_set where quant calls call_format thinking decoding top_k \
    top_p min_p max_tokens context max_turns out_of_turns cut_off context_full flat_errors \
    flat_calls nested_errors nested_calls misfiled input_tokens output_tokens reasoning_tokens \
    seconds joules throttled setup classes groups score_low score_high pass_k k flat_error_rate \
    nested_error_rate cached_tokens dollars effort imported comparable unfit task_mean lopsided \
    pass_k_tasks details";

/// Those that come next, among them the later parts of a row's identity.
const LATER_CSV_ORDER: &str = "stopped stop_reasons unfinished outdated served_models hosts served \
    schema system label";

/// A row, with what its columns need beside it.
pub struct Line<'a> {
    row: &'a Row,
    tally: &'a Tally,
    all: &'a [Row],
    /// The k of pass^k.
    k: u64,
    interval: Option<Interval>,
}

/// How the page's leaderboard shows a field.
#[derive(Clone, Copy)]
enum OnPage {
    Count,
    CountUnlessZero,
    Figure,
    /// With its reasons, and a link to those episodes.
    Unfinished,
    /// As a percentage of this other field.
    OutOf(&'static str),
}

/// A way to fill a column, under a name.
type Named<T> = Option<(&'static str, fn(&Line) -> T)>;

#[derive(Clone, Copy)]
struct Column {
    /// For programs: JSON and CSV.
    field: Named<Value>,
    /// For people: text and Markdown. A column that is empty in every row is left out.
    cell: Named<Option<String>>,
    /// The heading, the field to show, and how.
    on_page: Option<(&'static str, &'static str, OnPage)>,
}

const fn field(name: &'static str, value: fn(&Line) -> Value) -> Column {
    Column {
        field: Some((name, value)),
        cell: None,
        on_page: None,
    }
}

const fn cell(heading: &'static str, text: fn(&Line) -> Option<String>) -> Column {
    Column {
        field: None,
        cell: Some((heading, text)),
        on_page: None,
    }
}

impl Column {
    const fn cell(self, heading: &'static str, text: fn(&Line) -> Option<String>) -> Self {
        Self {
            cell: Some((heading, text)),
            ..self
        }
    }

    const fn on_page(self, heading: &'static str, field: &'static str, how: OnPage) -> Self {
        Self {
            on_page: Some((heading, field, how)),
            ..self
        }
    }
}

/// All that follows a row's identity and labels.
const COLUMNS: &[Column] = &[
    cell("task set", |it| {
        Some(format!(
            "{} ({})",
            it.row.set.as_ref()?,
            it.tally.tasks_scored()
        ))
    }),
    field("episodes", |it| json!(it.tally.episodes)),
    field("passed", |it| json!(it.tally.passes.count)).cell("passed", |it| {
        Some(format!("{}/{}", it.tally.passes.count, it.tally.scored()))
    }),
    field("errored", |it| json!(it.tally.errored())),
    field("score", |it| json!(it.tally.score())).cell("score", |it| Some(percent(it.tally.passes))),
    field("score_low", |it| {
        json!(it.interval.map(|interval| interval.low))
    }),
    field("score_high", |it| {
        json!(it.interval.map(|interval| interval.high))
    }),
    cell("95% interval", |it| it.interval.map(interval)),
    field("pass_k", |it| json!(it.tally.pass_all(it.k))).cell("pass^k", pass_k),
    field("k", |it| json!(it.k)),
    field("pass_k_tasks", |it| json!(it.tally.tasks_with(it.k))),
    field("task_mean", |it| json!(it.tally.task_mean())),
    field("lopsided", |it| json!(it.tally.is_lopsided())),
    field("exposure", |it| json!(it.tally.suite.exposure)),
    field("tasks", |it| json!(it.tally.tasks)),
    field("task_set", |it| json!(short(&it.tally.task_set))),
    field("comparable", |it| json!(it.is_comparable())),
    field("out_of_turns", |it| json!(it.tally.out_of_turns)),
    field("cut_off", |it| json!(it.tally.cut_off)),
    field("context_full", |it| json!(it.tally.context_full)),
    field("stopped", |it| json!(it.tally.stopped())),
    field("stop_reasons", |it| json!(it.tally.stop_reasons)),
    field("unfinished", |it| json!(it.tally.unfinished())).on_page(
        "unfinished",
        "unfinished",
        OnPage::Unfinished,
    ),
    field("outdated", |it| json!(it.tally.outdated)),
    field("unfit", |it| json!(it.tally.unfit)),
    field("flat_errors", |it| json!(it.tally.rates.flat.count))
        .cell("flat errors", |it| errors(it.tally.rates.flat))
        .on_page("flat errors", "flat_errors", OnPage::OutOf("flat_calls")),
    field("flat_calls", |it| json!(it.tally.rates.flat.out_of)),
    field("flat_error_rate", |it| json!(it.tally.rates.flat.rate())),
    field("nested_errors", |it| json!(it.tally.rates.nested.count))
        .cell("nested errors", |it| errors(it.tally.rates.nested))
        .on_page(
            "nested errors",
            "nested_errors",
            OnPage::OutOf("nested_calls"),
        ),
    field("nested_calls", |it| json!(it.tally.rates.nested.out_of)),
    field("nested_error_rate", |it| {
        json!(it.tally.rates.nested.rate())
    }),
    field("misfiled", |it| json!(it.tally.rates.misfiled)),
    cell("errored", |it| Some(it.tally.errored().to_string())).on_page(
        "errored",
        "errored",
        OnPage::Count,
    ),
    cell("unfinished", |it| Some(unfinished_reasons(it.tally))).on_page(
        "unfit",
        "unfit",
        OnPage::CountUnlessZero,
    ),
    field("input_tokens", |it| json!(it.input_tokens()))
        .cell("tokens in", |it| Some(it.input_tokens()?.to_string())),
    field("cached_tokens", |it| {
        json!(it.known_part(it.tally.usage.cached_tokens, it.input_tokens()))
    }),
    field("output_tokens", |it| json!(it.output_tokens()))
        .cell("tokens out", |it| Some(it.output_tokens()?.to_string()))
        .on_page("tokens out", "output_tokens", OnPage::Figure),
    field("reasoning_tokens", |it| {
        json!(it.known_part(it.tally.usage.reasoning_tokens, it.output_tokens()))
    }),
    field("seconds", |it| json!(it.known(it.tally.cost.seconds)))
        .cell("seconds", seconds)
        .on_page("seconds", "seconds", OnPage::Figure),
    field("dollars", |it| json!(it.tally.cost.dollars))
        .cell("dollars", |it| it.tally.cost.dollars.map(dollars))
        .on_page("dollars", "dollars", OnPage::Figure),
    field("joules", |it| json!(it.tally.cost.joules))
        .cell("joules", |it| Some(format!("{:.0}", it.tally.cost.joules?)))
        .on_page("joules", "joules", OnPage::Figure),
    field("throttled", |it| json!(it.tally.throttled)),
    field("served_models", |it| json!(it.tally.served_models)),
    field("hosts", |it| json!(it.tally.hosts))
        .cell("hosts", |it| Some(counts(&it.tally.hosts, ""))),
    field("unjudged", |it| json!(it.tally.unjudged)),
    field("latency", latency),
    field("classes", |it| json!(it.tally.rates.by_class)),
];

impl<'a> Line<'a> {
    /// `k` is that of pass^k; by default, the row's own repeats.
    pub fn new(row: &'a Row, all: &'a [Row], k: Option<u64>) -> Self {
        let tally = &row.tally;
        Self {
            row,
            tally,
            all,
            k: k.unwrap_or(tally.repeats()),
            interval: tally.interval(),
        }
    }

    pub fn fields(&self) -> Value {
        COLUMNS
            .iter()
            .filter_map(|column| column.field)
            .map(|(name, value)| (name, value(self)))
            .collect()
    }

    /// The cells under [`headings`].
    pub fn cells(&self) -> Vec<String> {
        COLUMNS
            .iter()
            .filter_map(|column| column.cell)
            .map(|(_, text)| text(self).unwrap_or_default())
            .collect()
    }

    /// Whether every scored row of its suite is on the same tasks.
    fn is_comparable(&self) -> bool {
        let tallies = self.all.iter().map(|other| &other.tally);
        let mut rivals =
            tallies.filter(|other| other.suite.name == self.tally.suite.name && other.scored() > 0);
        rivals.all(|other| other.task_set == self.tally.task_set)
    }

    /// An imported file that has no tokens or times did not measure zero.
    fn known<T: Default + PartialEq>(&self, amount: T) -> Option<T> {
        (!self.tally.suite.is_imported() || amount != T::default()).then_some(amount)
    }

    /// Nor did a server that replied and gave no count.
    fn known_total(&self, tokens: u64) -> Option<u64> {
        let is_served = matches!(self.tally.setup.model.origin, Origin::Remote { .. });
        if is_served && tokens == 0 && self.tally.scored() > 0 {
            None
        } else {
            self.known(tokens)
        }
    }

    fn known_part(&self, tokens: u64, total: Option<u64>) -> Option<u64> {
        if tokens == 0 && total.is_none() {
            None
        } else {
            self.known(tokens)
        }
    }

    fn input_tokens(&self) -> Option<u64> {
        self.known_total(self.tally.usage.input_tokens)
    }

    fn output_tokens(&self) -> Option<u64> {
        self.known_total(self.tally.usage.output_tokens)
    }
}

pub fn headings() -> impl Iterator<Item = &'static str> {
    COLUMNS.iter().filter_map(|column| Some(column.cell?.0))
}

/// The CSV's columns, apart from a suite's own.
pub fn csv_fields() -> Vec<String> {
    let mut fields: Vec<&str> = RELEASED_CSV_ORDER.split_whitespace().collect();
    let own = COLUMNS.iter().filter_map(|column| Some(column.field?.0));
    for name in LATER_CSV_ORDER.split_whitespace().chain(own) {
        if !fields.contains(&name) {
            fields.push(name);
        }
    }
    fields.into_iter().map(String::from).collect()
}

/// The leaderboard's columns after the score, as `scores.js` reads them.
pub fn page_columns() -> Value {
    let describe = |(heading, field, how)| match how {
        OnPage::Count => json!({"heading": heading, "field": field, "view": "count"}),
        OnPage::CountUnlessZero => {
            json!({"heading": heading, "field": field, "view": "countUnlessZero"})
        }
        OnPage::Unfinished => json!({"heading": heading, "field": field, "view": "unfinished"}),
        OnPage::Figure => json!({"heading": heading, "field": field, "view": "figure"}),
        OnPage::OutOf(total) => {
            json!({"heading": heading, "field": field, "view": "share", "total": total})
        }
    };
    COLUMNS
        .iter()
        .filter_map(|column| column.on_page)
        .map(describe)
        .collect()
}

fn latency(line: &Line) -> Value {
    let by_condition = latencies(&line.tally.timings);
    json!(Some(by_condition).filter(|all| !all.is_empty()))
}

fn pass_k(&Line { tally, k, .. }: &Line) -> Option<String> {
    if k < 2 {
        return None;
    }
    let chance = share(tally.pass_all(k)?);
    Some(match tally.tasks_with(k) {
        used if used < tally.tasks_scored() => {
            format!("{chance} (k={k}, {})", counted(used, "task"))
        }
        _ => format!("{chance} (k={k})"),
    })
}

fn errors(errors: Ratio) -> Option<String> {
    Some(format!("{errors} {}", share(errors.rate()?)))
}

/// Each count with its name, after `prefix`.
fn counts(by_name: &BTreeMap<String, u64>, prefix: &str) -> String {
    let each = by_name
        .iter()
        .map(|(name, count)| format!("{count} {prefix}{name}"));
    each.collect::<Vec<_>>().join(", ")
}

/// Such as `2 out of turns, 1 cut off`.
pub fn unfinished_reasons(tally: &Tally) -> String {
    let endings = [
        (tally.out_of_turns, "out of turns"),
        (tally.cut_off, "cut off"),
        (tally.context_full, "context full"),
        (tally.unfit, "unfit"),
    ];
    let occurring = endings.iter().filter(|(count, _)| *count > 0);
    let mut parts: Vec<String> = occurring
        .map(|(count, ending)| format!("{count} {ending}"))
        .collect();
    if tally.stopped() > 0 {
        parts.push(counts(&tally.stop_reasons, "stopped: "));
    }
    parts.join(", ")
}

fn seconds(line: &Line) -> Option<String> {
    let seconds = line.known(line.tally.cost.seconds)?;
    let throttled = if line.tally.throttled == Some(true) {
        " throttled"
    } else {
        ""
    };
    Some(format!("{seconds:.1}{throttled}"))
}
