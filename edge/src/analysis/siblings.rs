//! Rows that differ in one respect only, and so show what that respect does.

use edgeval_models::schema::Rewrite;

use super::{Row, Tally};

fn temperature(tally: &Tally) -> f64 {
    tally.setup.settings.temperature.unwrap_or(0.0)
}

/// Whether `row` is the same as `other` but for temperature. At 0 a local model has no top-k, top-p
/// or min-p, and is the limit of every choice of them.
pub fn is_temperature_of(row: &Tally, other: &Tally) -> bool {
    let mut setup = row.setup.clone();
    let settings = &other.setup.settings;
    if row.is_deterministic {
        setup.settings.top_k = settings.top_k;
        setup.settings.top_p = settings.top_p;
        setup.settings.min_p = settings.min_p;
    }
    setup.settings.temperature = settings.temperature;
    row.suite_id == other.suite_id && setup.hash() == other.setup.hash()
}

/// The rows in series that differ only in temperature, each from its coldest.
pub fn temperature_series(rows: &[Row]) -> Vec<Vec<&Row>> {
    let mut hottest_first = Vec::from_iter(rows);
    hottest_first.sort_by(|a, b| temperature(&b.tally).total_cmp(&temperature(&a.tally)));
    let mut all: Vec<Vec<&Row>> = Vec::new();
    for row in hottest_first {
        let fits = |series: &&mut Vec<&Row>| is_temperature_of(&row.tally, &series[0].tally);
        match all.iter_mut().find(fits) {
            Some(series) => series.push(row),
            None => all.push(vec![row]),
        }
    }
    for series in &mut all {
        series.reverse();
    }
    all
}

/// The rows that differ from `baseline` only in the form of their tools or in their decoding. There
/// are none unless its tools are as-is and its decoding is free.
pub fn rewrites_of<'a>(baseline: &Row, rows: &'a [Row]) -> Vec<&'a Row> {
    let wanted = baseline.tally.setup.hash();
    let is_rewrite = |row: &&Row| {
        let mut setup = row.tally.setup.clone();
        setup.harness.schema = Rewrite::default();
        setup.settings.constrained = false;
        row.tally.suite_id == baseline.tally.suite_id
            && row.tally.setup_id != baseline.tally.setup_id
            && setup.hash() == wanted
    };
    rows.iter().filter(is_rewrite).collect()
}
