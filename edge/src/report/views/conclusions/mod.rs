//! The main findings on one suite, in a few plain sentences, each with its evidence.

mod mistakes;
mod ranking;

use std::collections::HashMap;

use super::rewrites::{Forms, IF_EDITED, forms};
use crate::analysis::{Comparison, FindingKind, Row, temperature_series};
use crate::report::numbers::{points, share};
use crate::store::Tuning;
use crate::text::counted;

pub const CAUTION: &str = "Each finding is the largest of its kind, and its test does not allow for \
    having been picked. Confirm one that matters on fresh tasks.";
/// More verdicts of `tune` than this are only among the rewrites.
const MAX_TUNINGS: usize = 3;

pub enum Evidence<'a> {
    Scores,
    Groups,
    Measures,
    Rewrites,
    Mistake(&'a Row, &'a FindingKind),
    Comparison([&'a Row; 2]),
    Unfinished(&'a Row),
}

pub struct Conclusion<'a> {
    pub text: String,
    pub evidence: Evidence<'a>,
}

/// The first of the items with the highest key.
fn highest<T>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> f64) -> Option<T> {
    let items = items.into_iter();
    items.min_by(|a, b| key(b).total_cmp(&key(a)))
}

fn against_chance(comparison: &Comparison) -> String {
    let tasks = counted(comparison.difference.pairs, "task");
    match comparison.winner() {
        Some(_) => format!("on {tasks}, the gap is more than chance"),
        None => format!("on {tasks}, the gap may be chance"),
    }
}

fn largest_drop<'a>(models: &[&'a Row]) -> Option<Conclusion<'a>> {
    let drops = models.iter().flat_map(|row| {
        let groups = row.tally.groups.iter();
        groups.filter_map(move |group| Some((row, group, row.tally.drop_to(group)?)))
    });
    let (row, group, drop) = highest(drops, |(_, _, drop)| drop.low)?;
    let baseline = row.tally.suite.baseline.as_deref()?;
    let text = match drop.low > 0.0 {
        true => format!(
            "From {baseline} to {}, the score of {} drops by {} points.",
            group.name,
            row.name,
            points(drop)
        ),
        false => format!("No drop from {baseline} is large enough to rule out chance."),
    };
    Some(Conclusion {
        text,
        evidence: Evidence::Groups,
    })
}

/// The largest change from a series' coldest row. One that is more than chance comes first.
fn temperature(rows: &[Row]) -> Option<Conclusion<'_>> {
    let mut all = Vec::new();
    for mut series in temperature_series(rows) {
        series.retain(|row| {
            row.is_model() && row.identity.setup.temperature.is_some() && row.tally.scored() > 0
        });
        if let [coldest, hotter @ ..] = &series[..] {
            let hottest_first = hotter.iter().rev();
            all.extend(hottest_first.filter_map(|row| Comparison::new([coldest, row])));
        }
    }
    if all.iter().any(|it| it.winner().is_some()) {
        all.retain(|it| it.winner().is_some());
    }
    let comparison = highest(all, |it| it.difference.mean.abs())?;
    let [cold, hot] = comparison.rows;
    let [before, after] = comparison.scores.map(share);
    let temperature = hot.identity.setup.temperature?;
    let text = match comparison.difference.mean {
        0.0 => format!(
            "{} scores the same at temperature {temperature}, on {}.",
            cold.name,
            counted(comparison.difference.pairs, "task")
        ),
        _ => format!(
            "{} goes from {before} to {after} at temperature {temperature}; {}.",
            cold.name,
            against_chance(&comparison)
        ),
    };
    Some(Conclusion {
        text,
        evidence: Evidence::Comparison(comparison.rows),
    })
}

fn unfinished<'a>(models: &[&'a Row]) -> Option<Conclusion<'a>> {
    let rate = |row: &&Row| row.tally.unfinished() as f64 / row.tally.scored() as f64;
    let row = highest(models.iter().copied(), rate).filter(|row| rate(row) > 0.0)?;
    let text = format!(
        "{} left {} of {} unfinished, so its score may owe something to a limit.",
        row.name,
        row.tally.unfinished(),
        counted(row.tally.scored() as usize, "episode")
    );
    Some(Conclusion {
        text,
        evidence: Evidence::Unfinished(row),
    })
}

fn errored(rows: &[Row]) -> Option<Conclusion<'_>> {
    let rate = |row: &&Row| row.tally.errored() as f64 / row.tally.episodes as f64;
    let models = rows.iter().filter(|row| row.is_model());
    let row = highest(models, rate).filter(|row| rate(row) > 0.0)?;
    let text = format!(
        "{} errored in {} of {}, and an errored episode has no score.",
        row.name,
        row.tally.errored(),
        counted(row.tally.episodes as usize, "episode")
    );
    Some(Conclusion {
        text,
        evidence: Evidence::Scores,
    })
}

fn tuned<'a>(forms: &Forms) -> Option<Conclusion<'a>> {
    let gist = forms.verdict.get(..2)?.join(" ");
    let mut text = format!("{} was tuned. {gist}", forms.baseline.name);
    if forms.baseline.tally.has_superseded {
        text += IF_EDITED;
    }
    Some(Conclusion {
        text,
        evidence: Evidence::Rewrites,
    })
}

/// `rows` are of one variant and version of a suite. Scripts are left out.
pub fn conclusions<'a>(
    rows: &'a [Row],
    tunings: &HashMap<(i64, i64), Tuning>,
) -> Vec<Conclusion<'a>> {
    let mut models = Vec::from_iter(rows.iter().filter(|row| row.is_model()));
    if models.is_empty() {
        return vec![Conclusion {
            text: "No model has a score here. Scripts, such as oracle, are not models.".into(),
            evidence: Evidence::Scores,
        }];
    }
    models.retain(|row| row.tally.scored() > 0);
    let forms = forms(rows, tunings);
    let of_models = forms.iter().filter(|it| it.baseline.is_model());
    let mut all = Vec::from_iter(of_models.filter_map(tuned).take(MAX_TUNINGS));
    all.extend(ranking::conclusions(&models));
    all.extend(mistakes::conclusions(&models));
    all.extend(largest_drop(&models));
    all.extend(temperature(rows));
    all.extend(unfinished(&models));
    all.extend(errored(rows));
    all
}
