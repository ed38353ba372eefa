//! The columns of a user's suite, from whatever marks its scores have.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::metrics::{self, Figure};
use crate::report::grid::plain;
use crate::suite::user::FAILED_TURN;
use crate::types::{MetricValue, Ratio, ScoredEpisode};

/// Before each mark's name in JSON and CSV, so that none can take the place of another field.
const PREFIX: &str = "mark_";
/// A scorer may name its marks differently in each episode.
const MAX_COLUMNS: usize = 100;
const LABELS_SHOWN: usize = 5;

/// The fields, by the ends of their names, and the cell.
type Summary = (Vec<(&'static str, Value)>, String);

fn mean(mut numbers: Vec<f64>) -> Summary {
    // Sorted, so that the sum does not depend on the order in which episodes were stored.
    numbers.sort_by(f64::total_cmp);
    let mean = numbers.iter().sum::<f64>() / numbers.len() as f64;
    let four_digits = format!("{mean:.3e}").parse().unwrap_or(mean);
    let cell = match mean.abs() {
        1e3..1e15 => format!("{mean:.0}"),
        0.0 | 1e-4..1e3 => four_digits.to_string(),
        _ => format!("{mean:.3e}"),
    };
    (vec![("", json!(mean)), ("_of", json!(numbers.len()))], cell)
}

fn share(switches: Vec<bool>) -> Summary {
    let Ratio { count, out_of } = switches.into_iter().map(Ratio::from).sum();
    let share = MetricValue::Share { count, out_of };
    (share.fields(), metrics::cell(&share))
}

fn counts(labels: &[&Value]) -> Summary {
    let mut counts: BTreeMap<String, u64> = BTreeMap::new();
    for label in labels {
        *counts.entry(plain(label)).or_default() += 1;
    }
    let mut commonest: Vec<_> = counts.iter().collect();
    commonest.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
    let shown = commonest.iter().take(LABELS_SHOWN);
    let mut parts: Vec<String> = shown
        .map(|(label, count)| format!("{label} ({count})"))
        .collect();
    if commonest.len() > LABELS_SHOWN {
        parts.push("...".into());
    }
    (vec![("", json!(counts))], parts.join(", "))
}

fn figure(name: &str, values: &[&Value]) -> Figure {
    let numbers: Option<Vec<f64>> = values.iter().map(|it| it.as_f64()).collect();
    let switches: Option<Vec<bool>> = values.iter().map(|it| it.as_bool()).collect();
    let (fields, cell) = match (numbers, switches) {
        (Some(numbers), _) if name != FAILED_TURN => mean(numbers),
        (_, Some(switches)) => share(switches),
        _ => counts(values),
    };
    let field = |(end, value)| (format!("{PREFIX}{name}{end}"), value);
    Figure {
        heading: name.into(),
        fields: fields.into_iter().map(field).collect::<Map<_, _>>(),
        cell,
    }
}

/// Numbers are averaged, switches become shares, and labels are counted, each over the episodes
/// that have the mark.
pub fn figures(episodes: &[&ScoredEpisode]) -> Vec<Figure> {
    let mut by_name: BTreeMap<&str, Vec<&Value>> = BTreeMap::new();
    for (name, value) in episodes
        .iter()
        .filter_map(|it| it.marks.as_object())
        .flatten()
    {
        by_name.entry(name).or_default().push(value);
    }
    let shown = by_name.iter().take(MAX_COLUMNS);
    shown.map(|(name, values)| figure(name, values)).collect()
}
