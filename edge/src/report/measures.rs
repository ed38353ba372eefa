//! A suite's own columns.

use serde_json::Value;

use super::grid::{Section, cells};
use super::rows::{Row, names};
use super::{percent, points};
use crate::store::Tally;
use crate::suite::{Amount, Figure, Marked};
use crate::text::counted;

/// With more figures than this, each gets a line and each row a column.
const MAX_COLUMNS: usize = 7;

/// Those of the whole row, or of one of its groups.
fn figures(tally: &Tally, group: Option<&str>) -> Vec<Figure> {
    let columns =
        tally.suite.columns().filter(|columns| !tally.marked.is_empty() && (columns.by_group || group.is_none()));
    let episodes: Vec<&Marked> = tally.marked.iter().filter(|it| group.is_none_or(|group| it.is_in(group))).collect();
    columns.map(|columns| (columns.figures)(&episodes)).unwrap_or_default()
}

pub fn fields(tally: &Tally, group: Option<&str>) -> Value {
    figures(tally, group).iter().flat_map(Figure::fields).collect()
}

fn cell(figure: &Figure) -> String {
    match &figure.amount {
        Amount::Share { out_of: 0, .. } | Amount::Difference(None) => String::new(),
        &Amount::Share { count, out_of } => format!("{count}/{out_of} {}", percent(count, out_of)),
        &Amount::Difference(Some(gap)) => format!("{} points, {}", points(gap), counted(gap.pairs, "pair")),
        Amount::Text(text) => text.clone(),
    }
}

/// `rows` are of one variant and version of a suite.
pub fn section(rows: &[Row]) -> Option<Section> {
    let mut parts: Vec<(String, Vec<Figure>)> = Vec::new();
    for (Row { tally, .. }, name) in rows.iter().zip(names(rows)) {
        let groups = tally.groups.iter().filter(|_| tally.groups.len() > 1);
        parts.push((name.clone(), figures(tally, None)));
        parts.extend(groups.map(|group| (format!("{name}: {}", group.name), figures(tally, Some(&group.name)))));
    }
    parts.retain(|(_, figures)| !figures.is_empty());
    let headings: Vec<String> = parts.first()?.1.iter().map(|figure| figure.key.replace('_', " ")).collect();
    let lines =
        parts.iter().map(|(name, figures)| [name.clone()].into_iter().chain(figures.iter().map(cell)).collect());
    let mut cells = cells(["row"].into_iter().chain(headings.iter().map(String::as_str)), lines);
    if headings.len() > MAX_COLUMNS {
        cells = (0..cells[0].len()).map(|column| cells.iter().map(|line| line[column].clone()).collect()).collect();
        cells[0][0] = "measure".into();
    }
    Some(Section { title: format!("{}: its own measures", rows[0].label[0]), cells })
}
