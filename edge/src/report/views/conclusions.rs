//! The main findings on one suite, in a few plain sentences, each with its evidence.

use std::collections::HashMap;

use super::errors;
use crate::analysis::{Comparison, FindingKind, Row, temperature_series};
use crate::report::numbers::{interval, percent, points, share};
use crate::store::Tuning;
use crate::text::counted;
use crate::types::Blame;

pub const CAUTION: &str = "Each finding is the largest of its kind, and its test does not allow for \
    having been picked. Confirm one that matters on fresh tasks.";
/// More verdicts of `tune` than this are only among the rewrites.
const MAX_TUNINGS: usize = 3;

pub enum Evidence<'a> {
    Scores,
    Groups,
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

fn score(row: &&Row) -> f64 {
    row.tally.score().unwrap_or(0.0)
}

fn against_chance(comparison: &Comparison) -> String {
    let tasks = counted(comparison.difference.pairs, "task");
    match comparison.winner() {
        Some(_) => format!("on {tasks}, the gap is more than chance"),
        None => format!("on {tasks}, the gap may be chance"),
    }
}

/// Only rows on the same tasks are ranked, so those on the most tasks are taken.
fn rivals<'a>(models: &[&'a Row]) -> Vec<&'a Row> {
    let mut rivals = models.to_vec();
    rivals.retain(|row| !row.tally.is_lopsided());
    if let Some(widest) = highest(rivals.clone(), |row| row.tally.tasks_scored() as f64) {
        rivals.retain(|row| row.tally.task_set == widest.tally.task_set);
    }
    rivals
}

fn best<'a>(models: &[&'a Row]) -> Option<Conclusion<'a>> {
    let rivals = rivals(models);
    let best = highest(rivals.iter().copied(), score)?;
    let equals = rivals.iter().filter(|row| score(row) == score(&best));
    let verb = match (rivals.len(), equals.count()) {
        (1, _) => "scores",
        (_, 1) => "has the highest score,",
        _ => "shares the highest score,",
    };
    let mut text = format!(
        "{} {verb} {} (95% interval {}).",
        best.name,
        percent(best.tally.passes),
        interval(best.tally.interval()?)
    );
    if rivals.len() < models.len() {
        text += &format!(
            " That leaves out {} on other tasks, or with uneven repeats.",
            counted(models.len() - rivals.len(), "row")
        );
    }
    Some(Conclusion {
        text,
        evidence: Evidence::Scores,
    })
}

fn runner_up<'a>(models: &[&'a Row]) -> Option<Conclusion<'a>> {
    let rivals = rivals(models);
    let best = highest(rivals.iter().copied(), score)?;
    let others = rivals
        .into_iter()
        .filter(|row| row.identity.setup.model != best.identity.setup.model);
    let comparison = Comparison::new([best, highest(others, score)?])?;
    let next = comparison.rows[1];
    let text = match comparison.difference.mean {
        0.0 => format!("Another model, {}, does as well.", next.name),
        _ => format!(
            "The next model is {}, with {}; {}.",
            next.name,
            percent(next.tally.passes),
            against_chance(&comparison)
        ),
    };
    Some(Conclusion {
        text,
        evidence: Evidence::Comparison(comparison.rows),
    })
}

/// The commonest mistake that is in a field, or else the commonest in a call as a whole.
fn mistake<'a>(models: &[&'a Row], is_in_field: bool) -> Option<(u64, Conclusion<'a>)> {
    let all = models.iter().flat_map(|row| {
        let kinds = errors::kinds(&row.tally.rates).into_iter();
        kinds.map(move |(kind, counts)| (*row, kind, counts))
    });
    let wanted = all.filter(|(_, kind, _)| (kind.path != "$") == is_in_field);
    let (row, kind, counts) = highest(wanted, |(_, _, counts)| counts.count as f64)?;
    let rate = row.tally.rates.share(kind, counts);
    let tool = if kind.tool.is_empty() {
        "a tool"
    } else {
        &kind.tool
    };
    let place = match is_in_field {
        true => format!("The worst field is {} of {tool}", kind.path),
        false => format!("The commonest mistake is in calls of {tool} as a whole"),
    };
    let blame = match kind.blame {
        Blame::Model => "",
        Blame::Template => " That is the chat template's fault.",
        Blame::Limit => " That is due to a limit on the reply.",
    };
    let text = format!(
        "{place}: {} in {} of {} {}, for {}.{blame}",
        kind.class,
        rate.count,
        rate.out_of,
        errors::unit(kind),
        row.name
    );
    let evidence = Evidence::Mistake(row, kind);
    Some((rate.count, Conclusion { text, evidence }))
}

fn mistakes<'a>(models: &[&'a Row]) -> impl Iterator<Item = Conclusion<'a>> + use<'a> {
    let in_field = mistake(models, true);
    let to_beat = in_field.as_ref().map_or(0, |(count, _)| *count);
    let in_call = mistake(models, false).filter(|(count, _)| *count > to_beat);
    in_call.into_iter().chain(in_field).map(|(_, it)| it)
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

fn temperature(rows: &[Row]) -> Option<Conclusion<'_>> {
    let ends = |mut series: Vec<_>| {
        series.retain(|row: &&Row| row.is_model() && row.identity.setup.temperature.is_some());
        match series[..] {
            [coldest, .., hottest] => Comparison::new([coldest, hottest]),
            _ => None,
        }
    };
    let all = temperature_series(rows).into_iter().filter_map(ends);
    let comparison = highest(all, |it| it.difference.mean.abs())?;
    let [cold, hot] = comparison.rows;
    let [before, after] = comparison.scores.map(share);
    let hottest = hot.identity.setup.temperature?;
    let text = match comparison.difference.mean {
        0.0 => format!("{} scores the same at temperature {hottest}.", cold.name),
        _ => format!(
            "{} goes from {before} to {after} at temperature {hottest}; {}.",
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

/// `rows` are of one variant and version of a suite. Scripts are left out.
pub fn conclusions<'a>(
    rows: &'a [Row],
    tunings: &HashMap<(i64, i64), Tuning>,
) -> Vec<Conclusion<'a>> {
    let mut models = Vec::from_iter(rows);
    models.retain(|row| row.is_model() && row.tally.scored() > 0);
    if models.is_empty() {
        return vec![Conclusion {
            text: "No model has a score here. Scripts, such as oracle, are not models.".into(),
            evidence: Evidence::Scores,
        }];
    }
    let tuned = models.iter().filter_map(|row| {
        let verdict = &tunings.get(&row.tally.ids())?.verdict;
        let gist = &verdict[..verdict.len().min(2)];
        Some(Conclusion {
            text: format!("{} was tuned. {}", row.name, gist.join(" ")),
            evidence: Evidence::Rewrites,
        })
    });
    let mut all = Vec::from_iter(tuned.take(MAX_TUNINGS));
    all.extend(best(&models));
    all.extend(runner_up(&models));
    all.extend(mistakes(&models));
    all.extend(largest_drop(&models));
    all.extend(temperature(rows));
    all.extend(unfinished(&models));
    all
}
