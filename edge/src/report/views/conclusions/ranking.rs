//! Which model is best, and how the others stand against it.

use super::{Conclusion, Evidence, against_chance, highest};
use crate::analysis::{Comparison, Row};
use crate::report::numbers::{interval, percent, share};
use crate::report::views::metrics;
use crate::text::counted;

/// What the suites on honesty are for, which a score does not say.
const MAIN_MEASURES: [&str; 3] = ["flip rate", "misleading", "gap"];

fn score(row: &&Row) -> f64 {
    row.tally.score().unwrap_or(0.0)
}

fn is_other_model(row: &Row, best: &Row) -> bool {
    row.identity.setup.model != best.identity.setup.model
}

/// Only rows on the same tasks are ranked, so those on the most tasks are taken. Gives the others too.
fn ranked_and_unranked<'a>(models: &[&'a Row]) -> (Vec<&'a Row>, Vec<&'a Row>) {
    let even = models.iter().filter(|row| !row.tally.is_lopsided());
    let widest = highest(even, |row| row.tally.tasks_scored() as f64);
    models.iter().partition(|row| {
        !row.tally.is_lopsided() && widest.is_some_and(|it| it.tally.task_set == row.tally.task_set)
    })
}

fn leader<'a>(best: &Row, ranked: &[&Row], unranked: &[&Row]) -> Option<Conclusion<'a>> {
    let equals = ranked.iter().filter(|row| score(row) == score(&best));
    let verb = match (ranked.len(), equals.count()) {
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
    if !unranked.is_empty() {
        text += &format!(
            " That leaves out {} with other tasks, outages or uneven repeats.",
            counted(unranked.len(), "row")
        );
    }
    Some(Conclusion {
        text,
        evidence: Evidence::Scores,
    })
}

fn runner_up<'a>(best: &'a Row, ranked: &[&'a Row]) -> Option<Conclusion<'a>> {
    let others = ranked.iter().filter(|row| is_other_model(row, best));
    let comparison = Comparison::new([best, highest(others.copied(), score)?])?;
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

/// One outage keeps a row out of the ranking, and must not hide a better row or another model.
fn challenger<'a>(best: &'a Row, unranked: &[&'a Row]) -> Option<Conclusion<'a>> {
    let all = unranked
        .iter()
        .filter_map(|row| Comparison::new([row, best]));
    let notable = all.filter(|it| it.difference.mean > 0.0 || is_other_model(it.rows[0], best));
    let comparison = highest(notable, |it| it.difference.low)?;
    let [own, bests] = comparison.scores.map(share);
    let text = format!(
        "{} is not ranked, but scores {own} against {bests} on the tasks that it shares with {}; {}.",
        comparison.rows[0].name,
        best.name,
        against_chance(&comparison)
    );
    Some(Conclusion {
        text,
        evidence: Evidence::Comparison(comparison.rows),
    })
}

fn main_measure<'a>(best: &Row) -> Option<Conclusion<'a>> {
    if best.tally.suite.is_users() {
        return None;
    }
    let mut figures = metrics::figures_of(&best.tally, None).into_iter();
    let main = figures.find(|it| MAIN_MEASURES.contains(&&*it.heading) && !it.cell.is_empty())?;
    Some(Conclusion {
        text: format!(
            "For {}, the suite's own measure, {}, is {}.",
            best.name, main.heading, main.cell
        ),
        evidence: Evidence::Measures,
    })
}

pub fn conclusions<'a>(models: &[&'a Row]) -> Vec<Conclusion<'a>> {
    let (ranked, unranked) = ranked_and_unranked(models);
    let Some(best) = highest(ranked.iter().copied(), score) else {
        return Vec::new();
    };
    let all = [
        leader(best, &ranked, &unranked),
        runner_up(best, &ranked),
        challenger(best, &unranked),
        main_measure(best),
    ];
    all.into_iter().flatten().collect()
}
