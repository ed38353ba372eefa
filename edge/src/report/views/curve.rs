//! `edgeval curve`: a line for each temperature of each curve.

use std::collections::HashMap;

use edgeval_models::json::joined;
use serde_json::{Value, json};

use crate::analysis::importance::{MIN_EFFECTIVE, Rate};
use crate::analysis::{Row, brief_fields_and, rows};
use crate::report::Grid;
use crate::report::grid::cells;
use crate::report::numbers::{interval, share};
use crate::run::curve::{Curve, Gap, Point};
use crate::text::counted;

const FIELDS: &str = "estimated score score_low score_high nested_error_rate nested_error_rate_low \
    nested_error_rate_high effective_sample_size coverage measured_score tasks episodes \
    run_temperatures reason suggested_run top_k top_p min_p max_tokens";
const HEADINGS: [&str; 9] = [
    "row",
    "temp",
    "estimated score",
    "95% interval",
    "estimated nested errors",
    "95% interval",
    "effective size",
    "measured",
    "why there is no estimate",
];

/// What a curve was estimated from.
struct Basis {
    run_temperatures: Vec<f64>,
    tasks: usize,
    episodes: usize,
}

fn reason(point: &Point) -> Option<String> {
    let coverage = point.estimate.as_ref().map_or(0.0, |it| it.coverage);
    Some(match point.gap? {
        Gap::OnlyGreedy => "some tasks were run only at 0".into(),
        Gap::WiderNucleus => "top-p or min-p would keep tokens that no run could draw".into(),
        Gap::TooHot => "it is far hotter than any run".into(),
        Gap::NoLikelihoods => "some likelihoods could not be computed".into(),
        Gap::LowCoverage => format!(
            "the draws stand for only {} of its episodes",
            share(coverage)
        ),
        Gap::FewDraws => format!("the effective size is under {MIN_EFFECTIVE}"),
    })
}

/// The flags of `run` that would give an estimate.
fn suggested_run(point: &Point) -> Option<String> {
    let temperature = point.temperature;
    Some(match point.repeats_needed? {
        1 if temperature == 0.0 => "--temperature 0".into(),
        repeats => format!("--temperature {temperature} --repeats {repeats}"),
    })
}

fn rates(point: &Point) -> [Option<Rate>; 2] {
    let estimate = point.estimate.as_ref();
    estimate.map_or([None; 2], |it| [it.score, it.nested_error_rate])
}

/// What is estimated at one temperature.
pub(super) fn point_fields(point: &Point) -> Value {
    let [score, nested] = rates(point);
    let estimate = point.estimate.as_ref();
    json!({
        "temperature": point.temperature,
        // No row has this setup, and an estimate must not pass for one.
        "setup": null,
        "estimated": true,
        "score": score.map(|it| it.value),
        "score_low": score.map(|it| it.interval.low),
        "score_high": score.map(|it| it.interval.high),
        "nested_error_rate": nested.map(|it| it.value),
        "nested_error_rate_low": nested.map(|it| it.interval.low),
        "nested_error_rate_high": nested.map(|it| it.interval.high),
        "effective_sample_size": estimate.map(|it| it.effective_size),
        "coverage": estimate.map(|it| it.coverage),
        "measured_score": point.measured.and_then(|it| it.rate()),
        "reason": reason(point),
        "suggested_run": suggested_run(point),
    })
}

fn record(row: &Row, basis: &Basis, point: &Point) -> Value {
    let setup = &row.identity.setup;
    let of_curve = json!({
        "tasks": basis.tasks,
        "episodes": basis.episodes,
        "run_temperatures": basis.run_temperatures,
        "top_k": setup.top_k,
        "top_p": setup.top_p,
        "min_p": setup.min_p,
        "max_tokens": setup.max_tokens,
    });
    joined(joined(row.identity.brief(), point_fields(point)), of_curve)
}

fn line(row: &Row, point: &Point) -> Vec<String> {
    let [score, nested] = rates(point);
    let about = |rate: Option<Rate>| rate.map(|it| format!("~{}", share(it.value)));
    let measured = point
        .measured
        .and_then(|it| Some(format!("{it} {}", share(it.rate()?))));
    let why = reason(point).map(|reason| match suggested_run(point) {
        Some(flags) => format!("{reason}; run with {flags}"),
        None => reason,
    });
    let cells = [
        Some(row.name.clone()),
        Some(point.temperature.to_string()),
        about(score).or(Some("-".into())),
        score.map(|it| interval(it.interval)),
        about(nested),
        nested.map(|it| interval(it.interval)),
        (point.estimate.as_ref()).map(|it| format!("{:.0}", it.effective_size)),
        measured,
        why,
    ];
    cells.map(Option::unwrap_or_default).into()
}

fn note(row: &Row, basis: &Basis) -> String {
    let temperatures: Vec<String> = basis.run_temperatures.iter().map(f64::to_string).collect();
    format!(
        "{} on {}: from {} of {}, run at {}.",
        row.name,
        row.suite_label(),
        counted(basis.episodes, "episode"),
        counted(basis.tasks, "task"),
        temperatures.join(", ")
    )
}

pub fn grid(curves: Vec<Curve>) -> Grid {
    let mut tallies = Vec::new();
    let mut by_ids = HashMap::new();
    for mut curve in curves {
        // A curve is named as a row would be that had no temperature.
        curve.tally.setup.settings.temperature = None;
        let basis = Basis {
            run_temperatures: curve.run_temperatures,
            tasks: curve.tasks,
            episodes: curve.episodes,
        };
        by_ids.insert(curve.tally.ids(), (basis, curve.points));
        tallies.push(curve.tally);
    }
    let mut grid = Grid {
        fields: brief_fields_and(FIELDS),
        notes: vec!["Figures with ~ are estimates, from episodes that were reweighted; only `measured` was run.".into()],
        ..Grid::default()
    };
    let mut lines = Vec::new();
    for row in rows(tallies) {
        let (basis, points) = &by_ids[&row.tally.ids()];
        grid.records
            .extend(points.iter().map(|point| record(&row, basis, point)));
        lines.extend(points.iter().map(|point| line(&row, point)));
        grid.notes.push(note(&row, basis));
    }
    grid.cells = cells(HEADINGS, lines);
    grid
}
