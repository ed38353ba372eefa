//! The table of how long each row's replies took.

use crate::analysis::{Latency, Row, Spread, latencies};
use crate::report::grid::{Section, cells};
use crate::types::Condition;

const HEADINGS: [&str; 9] = [
    "row",
    "measured",
    "replies",
    "first token",
    "finished call",
    "any reply",
    "tokens/s",
    "joules a reply",
    "retries",
];

fn line(row: &Row, condition: Condition, latency: &Latency) -> Vec<String> {
    let spread = |it: Option<Spread>| it.map(|it| format!("{:.3} ({:.3})", it.median, it.p95));
    let figure = |it: Option<f64>| it.map(|it| format!("{it:.1}"));
    let condition = match condition {
        Condition::Cold => "cold prefix",
        Condition::Warm => "warm prefix",
        Condition::Alone => "one at a time",
        Condition::Sweep => "in a sweep",
    };
    let cells = [
        Some(row.name.clone()),
        Some(condition.into()),
        Some(latency.replies.to_string()),
        spread(latency.first_token_seconds),
        spread(latency.call_seconds),
        spread(latency.reply_seconds),
        figure(latency.tokens_per_second),
        figure(latency.joules_per_reply),
        (latency.retries > 0).then(|| latency.retries.to_string()),
    ];
    cells.map(Option::unwrap_or_default).into()
}

pub fn section(rows: &[Row]) -> Option<Section> {
    let mut lines = Vec::new();
    for row in rows {
        for (condition, latency) in latencies(&row.tally.timings) {
            lines.push(line(row, condition, &latency));
        }
    }
    (!lines.is_empty()).then(|| Section {
        title: "Latency, in seconds: median (95th percentile)".into(),
        cells: cells(HEADINGS, lines),
    })
}
