//! Diagnosis of an episode that another harness scored, whose right calls are not known.

use std::collections::BTreeSet;

use edgeval_models::chat::Tool;
use serde_json::{Value, json};

use super::calls;
use crate::types::{Class, Diagnosis, Finding, Location, Task, Transcript};

/// Words that make two field names the two ends of something.
const ENDS: [[&str; 2]; 9] = [
    ["from", "to"],
    ["origin", "destination"],
    ["source", "destination"],
    ["source", "target"],
    ["src", "dst"],
    ["departure", "arrival"],
    ["da", "a"],
    ["partenza", "arrivo"],
    ["origine", "destinazione"],
];

fn words(name: &str) -> Vec<String> {
    let spaced: String =
        name.chars().flat_map(|it| it.is_uppercase().then_some('_').into_iter().chain(it.to_lowercase())).collect();
    spaced.split(['_', '-', ' ']).filter(|word| !word.is_empty()).map(String::from).collect()
}

/// As `from_stop` and `to_stop` are. A trip may well start and end on one day, so dates are not.
fn are_ends(first: &str, second: &str, value: &str) -> bool {
    let (first, second) = (words(first), words(second));
    let differing: Vec<[&str; 2]> =
        first.iter().zip(&second).filter(|(a, b)| a != b).map(|(a, b)| [a.as_str(), b]).collect();
    first.len() == second.len()
        && matches!(differing[..], [ends] if ENDS.contains(&ends))
        && value.starts_with(char::is_alphabetic)
}

fn copies(value: &Value, place: &Location, found: &mut Vec<Finding>) {
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        copies(item, &place.item(index, index), found);
    }
    let entries = || value.as_object().into_iter().flatten();
    for (name, own) in entries() {
        let source =
            entries().find(|(other, its)| *its == own && own.as_str().is_some_and(|text| are_ends(other, name, text)));
        found.extend(
            source.map(|(other, _)| {
                place.key(name).finding(Class::CopiedSibling, format!("copies `{other}`"), Some(own))
            }),
        );
        copies(own, &place.key(name), found);
    }
}

impl Diagnosis {
    /// What breaks a schema, what a tool refused and, in a failed episode, a trip from a place to itself.
    pub fn schema_only(transcript: &Transcript, passed: bool) -> Self {
        let mut task = Task {
            messages: transcript.messages[..transcript.given].to_vec(),
            tools: transcript.tools.clone(),
            ..Task::default()
        };
        // Where the file has no schemas, a call cannot be held against one.
        let names: BTreeSet<&String> = transcript.calls().map(|call| &call.name).collect();
        for name in names.into_iter().filter(|name| transcript.tools.is_empty() && !name.is_empty()) {
            let parameters = json!({"type": "object", "additionalProperties": true});
            task.tools.push(Tool { name: name.clone(), description: String::new(), parameters });
        }
        let mut diagnosis = calls::review(&task, None, transcript).0;
        diagnosis.tools.retain(|_, _| !transcript.tools.is_empty());
        for (number, call) in transcript.calls().enumerate().filter(|_| !passed) {
            let mut found = Vec::new();
            copies(&json!(call.arguments), &Location::root(), &mut found);
            found.retain(|new| diagnosis.of_call(number).all(|known| known.case.at != new.case.at));
            diagnosis.findings.extend(found.into_iter().map(|it| Finding {
                call: Some(number),
                tool: call.name.clone(),
                ..it
            }));
        }
        diagnosis.findings.sort_by_key(|finding| finding.call);
        diagnosis
    }
}
