//! A suite's own columns.

use serde_json::{Map, Value};

use super::marks;
use crate::analysis::{Row, Tally, names};
use crate::report::grid::{Section, cells};
use crate::report::numbers::{percent, points};
use crate::text::counted;
use crate::types::{Metric, MetricValue, Ratio, ScoredEpisode};

/// With more figures than this, each gets a line and each row a column.
const MAX_COLUMNS: usize = 7;

/// One measure of one row, for programs and for people.
pub(super) struct Figure {
    pub heading: String,
    pub fields: Map<String, Value>,
    pub cell: String,
}

/// Those of the whole row, or of one of its groups.
pub(super) fn figures_of(tally: &Tally, group: Option<&str>) -> Vec<Figure> {
    let episodes: Vec<&ScoredEpisode> = tally
        .with_metadata
        .iter()
        .filter(|it| group.is_none_or(|group| it.is_in(group)))
        .collect();
    if tally.suite.is_users() {
        return marks::figures(&episodes);
    }
    let Some(metrics) = tally.suite.columns() else {
        return Vec::new();
    };
    if tally.with_metadata.is_empty() || (group.is_some() && !metrics.by_group) {
        return Vec::new();
    }
    let figure = |metric: &Metric| Figure {
        heading: metric.key.replace('_', " "),
        fields: metric.fields(),
        cell: cell(&metric.amount),
    };
    (metrics.figures)(&episodes).iter().map(figure).collect()
}

pub fn fields(tally: &Tally, group: Option<&str>) -> Value {
    figures_of(tally, group)
        .into_iter()
        .flat_map(|figure| figure.fields)
        .collect()
}

pub(super) fn cell(amount: &MetricValue) -> String {
    match amount {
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
    let mut parts: Vec<(String, Vec<Figure>)> = Vec::new();
    for (Row { tally, .. }, name) in rows.iter().zip(names(rows)) {
        parts.push((name.clone(), figures_of(tally, None)));
        if tally.groups.len() > 1 {
            for group in &tally.groups {
                parts.push((
                    format!("{name}: {}", group.name),
                    figures_of(tally, Some(&group.name)),
                ));
            }
        }
    }
    parts.retain(|(_, figures)| !figures.is_empty());
    if parts.is_empty() {
        return None;
    }
    // A user's scorer need not give every row the same marks.
    let mut headings: Vec<&str> = Vec::new();
    for figure in parts.iter().flat_map(|(_, figures)| figures) {
        if !headings.contains(&figure.heading.as_str()) {
            headings.push(&figure.heading);
        }
    }
    let lines = parts.iter().map(|(name, figures)| {
        let cell = |heading: &&str| {
            let figure = figures.iter().find(|it| it.heading == *heading);
            figure.map(|it| it.cell.clone()).unwrap_or_default()
        };
        [name.clone()]
            .into_iter()
            .chain(headings.iter().map(cell))
            .collect()
    });
    let mut cells = cells(["row"].into_iter().chain(headings.iter().copied()), lines);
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
