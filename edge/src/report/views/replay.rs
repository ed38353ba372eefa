//! `edgeval replay`: a line for each episode.

use edgeval_models::json::joined;
use serde_json::{Value, json};

use crate::report::Grid;
use crate::run::replay_store::FIELDS;
use crate::text::short;

/// What a record says, for people.
fn in_words(record: &Value) -> String {
    let token = |side: &str| match &record[format!("{side}_token")] {
        Value::Null => "the reply's end".into(),
        token => format!("{token} {}", record[format!("{side}_text")]),
    };
    match record["result"].as_str().unwrap_or_default() {
        "differs" => {
            let owner = record["sub_agent"]
                .as_u64()
                .map_or(String::new(), |number| format!(" of sub-agent {number}"));
            let place = format!(
                "token {} of turn {}{owner}",
                record["position"], record["turn"]
            );
            format!(
                "differs at {place}: stored {}, replayed {}",
                token("stored"),
                token("replayed")
            )
        }
        result => record["error"]
            .as_str()
            .map_or(result.into(), |error| format!("{result}: {error}")),
    }
}

pub fn grid(records: Vec<Value>) -> Grid {
    let shown = records.iter().map(|record| {
        let id = short(record["episode"].as_str().unwrap_or_default());
        joined(
            record.clone(),
            json!({"episode": id, "result": in_words(record)}),
        )
    });
    let cells = Grid::of(&FIELDS[..9], shown.collect()).cells;
    Grid {
        cells,
        ..Grid::of(&FIELDS, records)
    }
}
