//! A suite's own columns.

use serde_json::Value;

use crate::analysis::{Row, Tally, names};
use crate::report::grid::{Section, cells};
use crate::report::numbers::{percent, points};
use crate::text::counted;
use crate::types::{Metric, MetricValue, Ratio, ScoredEpisode};

/// With more figures than this, each gets a line and each row a column.
const MAX_COLUMNS: usize = 7;

/// Those of the whole row, or of one of its groups.
fn metrics_of(tally: &Tally, group: Option<&str>) -> Vec<Metric> {
    let Some(metrics) = tally.suite.columns() else {
        return Vec::new();
    };
    if tally.with_metadata.is_empty() || (group.is_some() && !metrics.by_group) {
        return Vec::new();
    }
    let episodes: Vec<&ScoredEpisode> = tally
        .with_metadata
        .iter()
        .filter(|it| group.is_none_or(|group| it.is_in(group)))
        .collect();
    (metrics.figures)(&episodes)
}

pub fn fields(tally: &Tally, group: Option<&str>) -> Value {
    metrics_of(tally, group)
        .iter()
        .flat_map(Metric::fields)
        .collect()
}

fn cell(metric: &Metric) -> String {
    match &metric.amount {
        MetricValue::Share { out_of: 0, .. } | MetricValue::Difference(None) => String::new(),
        &MetricValue::Share { count, out_of } => {
            format!("{count}/{out_of} {}", percent(Ratio::new(count, out_of)))
        }
        &MetricValue::Difference(Some(gap)) => {
            format!("{} points, {}", points(gap), counted(gap.pairs, "pair"))
        }
        MetricValue::Text(text) => text.clone(),
    }
}

/// `rows` are of one variant and version of a suite.
pub fn section(rows: &[Row]) -> Option<Section> {
    let mut parts: Vec<(String, Vec<Metric>)> = Vec::new();
    for (Row { tally, .. }, name) in rows.iter().zip(names(rows)) {
        parts.push((name.clone(), metrics_of(tally, None)));
        if tally.groups.len() > 1 {
            for group in &tally.groups {
                parts.push((
                    format!("{name}: {}", group.name),
                    metrics_of(tally, Some(&group.name)),
                ));
            }
        }
    }
    parts.retain(|(_, metrics)| !metrics.is_empty());
    let headings: Vec<String> = parts
        .first()?
        .1
        .iter()
        .map(|metric| metric.key.replace('_', " "))
        .collect();
    let lines = parts.iter().map(|(name, metrics)| {
        [name.clone()]
            .into_iter()
            .chain(metrics.iter().map(cell))
            .collect()
    });
    let mut cells = cells(
        ["row"]
            .into_iter()
            .chain(headings.iter().map(String::as_str)),
        lines,
    );
    if headings.len() > MAX_COLUMNS {
        cells = (0..cells[0].len())
            .map(|column| cells.iter().map(|line| line[column].clone()).collect())
            .collect();
        cells[0][0] = "measure".into();
    }
    Some(Section {
        title: format!("{}: its own measures", rows[0].suite_label()),
        cells,
    })
}
