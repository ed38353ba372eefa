//! All that the page shows of one variant and version of a suite.

use std::collections::HashMap;

use anyhow::Result;
use edgeval_models::json::joined;
use serde_json::{Value, json};

use super::comparisons::comparisons;
use super::episodes::Episodes;
use super::{ids, meanings};
use crate::analysis::{Row, temperature_series};
use crate::report::columns::unfinished_reasons;
use crate::report::views::conclusions::{Conclusion, Evidence, conclusions};
use crate::report::views::contents::Contents;
use crate::report::views::rewrites::{Forms, form_name, forms};
use crate::report::views::{curve, errors, latency, metrics, table, tasks};
use crate::run::curve::{Curve, stored_curves};

/// Those of `edgeval errors`, with each field's together and the worst field first.
fn mistakes(row: &Row) -> Vec<Value> {
    let mut all = Vec::new();
    for (field, rank) in errors::worst_fields(&row.tally.rates).iter().zip(1..) {
        for (kind, counts) in &field.kinds {
            let own = json!({"id": ids::mistake(kind), "rank": rank, "inField": field.total()});
            all.push(joined(errors::fields(row, kind, counts), own));
        }
    }
    all
}

fn row(contents: &Contents, row: &Row) -> Result<Value> {
    let own = json!({
        "id": ids::row(row),
        "name": row.name,
        "set": row.set,
        "isModel": row.is_model(),
        "unfinishedReasons": unfinished_reasons(&row.tally),
        "mistakes": mistakes(row),
        "comparisons": comparisons(row, &contents.rows)?,
    });
    Ok(joined(table::record(row, &contents.rows, None), own))
}

/// The evidence is the parts of an address, as `address.js` takes them.
fn finding(conclusion: &Conclusion) -> Value {
    let evidence = match conclusion.evidence {
        Evidence::Scores => json!({"view": "scores"}),
        Evidence::Groups => json!({"view": "scores", "at": "groups"}),
        Evidence::Measures => json!({"view": "scores", "at": "measures"}),
        Evidence::Rewrites => json!({"view": "rewrites"}),
        Evidence::Comparison([a, b]) => {
            json!({"view": "compare", "a": ids::row(a), "b": ids::row(b)})
        }
        Evidence::Mistake(row, kind) => json!({
            "view": "errors",
            "row": ids::row(row),
            "of-row": ids::row(row),
            "of-mistake": ids::mistake(kind),
        }),
        Evidence::Unfinished(row) => {
            json!({"view": "scores", "of-row": ids::row(row), "of-ending": "unfinished"})
        }
    };
    json!({"text": conclusion.text, "evidence": evidence})
}

fn rewrites(forms: &Forms) -> Value {
    let form =
        |row: &Row, gain| json!({"row": ids::row(row), "name": form_name(row), "gain": gain});
    let mut all = vec![form(forms.baseline, None)];
    for (row, comparison) in &forms.others {
        all.push(form(row, comparison.as_ref().map(|it| it.difference)));
    }
    json!({"forms": all, "verdict": forms.verdict})
}

fn estimates(curve: &Curve, rows: &[Row]) -> Value {
    let row = rows.iter().find(|row| row.tally.ids() == curve.tally.ids());
    let points: Value = curve.points.iter().map(curve::point_fields).collect();
    json!({
        "row": row.map(ids::row),
        "points": points,
        "episodes": curve.episodes,
        "tasks": curve.tasks,
        "temperatures": curve.run_temperatures,
        "lacksLikelihoods": curve.lacks_likelihoods(),
    })
}

/// Adds the suite's episodes to `episodes`.
pub fn suite(contents: &Contents, rows: &[Row], episodes: &mut Episodes) -> Result<Value> {
    let info = &rows[0].tally.suite;
    let lines = tasks::lines(rows);
    let places: HashMap<i64, usize> = lines.iter().map(|line| line.task.id).zip(0..).collect();
    let mut records = Vec::new();
    for own in rows {
        let first = episodes.index.len();
        episodes.add_row(own, &places)?;
        let span = json!({"span": [first, episodes.index.len()]});
        records.push(joined(row(contents, own)?, span));
    }
    let tasks: Value = lines
        .iter()
        .map(|line| json!([line.task.name, line.is_failed_by_all]))
        .collect();
    let series: Vec<Vec<String>> = temperature_series(rows)
        .into_iter()
        .map(|series| series.into_iter().map(ids::row).collect())
        .collect();
    let curves = stored_curves(contents.store, rows)?;
    Ok(json!({
        "label": contents.suite_heading(&rows[0]),
        "summary": info.summary(),
        "baseline": info.baseline,
        "notes": table::notes(contents.versions(&rows[0])),
        "findings": conclusions(rows, &contents.tunings).iter().map(finding).collect::<Value>(),
        "rows": records,
        "series": series,
        "tasks": tasks,
        "headline": tasks::headline(&lines),
        "measures": metrics::section(rows).map(|section| section.cells),
        "meanings": meanings::of_suite(info),
        "latency": latency::section(rows).map(|section| section.cells),
        "rewrites": forms(rows, &contents.tunings).iter().map(rewrites).collect::<Value>(),
        "curves": curves.iter().map(|curve| estimates(curve, rows)).collect::<Value>(),
    }))
}
