//! `edgeval probe`: a line for each wrong value.

use edgeval_models::json::joined;
use serde_json::{Value, json};

use crate::report::Grid;
use crate::report::grid::cells;
use crate::run::probe::{Probed, Verdict};
use crate::text::short;

const LEFT_OUT: &str = "(left out)";
const FIELDS: &str = "episode suite task model temperature repeat decoding tool path at class \
    written right greedy verdict chances";

fn record(probed: &Probed) -> Value {
    let Probed {
        episode,
        finding,
        right,
        temperatures,
        odds,
        verdict,
    } = probed;
    let chance = |at: usize| {
        json!({
            "temperature": temperatures[at],
            "right": odds.right[at],
            "written": odds.written[at],
        })
    };
    let own = json!({
        "tool": finding.tool,
        "path": finding.path,
        "at": finding.case.at,
        "class": finding.class,
        "written": finding.case.written,
        "right": right,
        "greedy": odds.greedy,
        "verdict": verdict,
        "chances": (0..temperatures.len()).map(chance).collect::<Value>(),
    });
    let known = FIELDS
        .split(' ')
        .filter_map(|field| Some((field, episode.get(field)?.clone())));
    joined(known.collect(), own)
}

/// Two digits, without rounding a small chance to none or a large one to certainty.
fn chance(chance: f64) -> String {
    match chance {
        0.0 => "0".into(),
        ..0.005 => format!("{chance:.0e}"),
        0.995..1.0 => ">0.99".into(),
        1.0.. => "1".into(),
        _ => format!("{chance:.2}"),
    }
}

/// A line for each value that was probed.
pub fn probe(all: &[Probed]) -> Grid {
    let mut temperatures: Vec<f64> = all
        .iter()
        .flat_map(|probed| probed.temperatures.clone())
        .filter(|it| *it > 0.0)
        .collect();
    temperatures.sort_by(f64::total_cmp);
    temperatures.dedup();
    let several_models = all
        .iter()
        .any(|probed| probed.episode["model"] != all[0].episode["model"]);
    let line = |Probed {
                    episode,
                    finding,
                    right,
                    temperatures: own,
                    odds,
                    verdict,
                }: &Probed| {
        let text = |field: &str| episode[field].as_str().unwrap_or_default().to_owned();
        let at_temperature = |temperature: &f64| {
            let at = own.iter().position(|own| own == temperature);
            at.map(|at| format!("{} : {}", chance(odds.right[at]), chance(odds.written[at])))
                .unwrap_or_default()
        };
        let facts = [
            short(&text("episode")).to_owned(),
            if several_models {
                text("model")
            } else {
                String::new()
            },
            episode["temperature"]
                .as_f64()
                .unwrap_or_default()
                .to_string(),
            finding.case.at.clone(),
            finding.class.to_string(),
            json!(finding.case.written).to_string(),
            if right.is_empty() {
                LEFT_OUT.into()
            } else {
                right
                    .iter()
                    .map(Value::to_string)
                    .collect::<Vec<_>>()
                    .join(" or ")
            },
            odds.greedy.as_ref().map_or("-".into(), |it| {
                if it.is_null() && right.is_empty() {
                    LEFT_OUT.into()
                } else {
                    it.to_string()
                }
            }),
            json!(verdict).as_str().unwrap_or_default().to_owned(),
        ];
        facts
            .into_iter()
            .chain(temperatures.iter().map(at_temperature))
            .collect()
    };
    let odds: Vec<String> = temperatures
        .iter()
        .map(|temperature| format!("right : written at {temperature}"))
        .collect();
    let headings = [
        "episode", "model", "temp", "field", "class", "written", "right", "greedy", "verdict",
    ];
    let structural = all
        .iter()
        .filter(|probed| probed.verdict == Verdict::Structural)
        .count();
    let summary = format!(
        "Of {} wrong values, {structural} are structural, which cooling cannot cure, and {} came \
         from sampling.",
        all.len(),
        all.len() - structural
    );
    Grid {
        records: all.iter().map(record).collect(),
        fields: FIELDS.split(' ').map(String::from).collect(),
        cells: cells(
            headings.into_iter().chain(odds.iter().map(String::as_str)),
            all.iter().map(line),
        ),
        notes: vec![summary],
        ..Grid::default()
    }
}
