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
    let mut spaced = String::new();
    for character in name.chars() {
        if character.is_uppercase() {
            spaced.push('_');
        }
        spaced.extend(character.to_lowercase());
    }
    spaced
        .split(['_', '-', ' '])
        .filter(|word| !word.is_empty())
        .map(String::from)
        .collect()
}

/// As `from_stop` and `to_stop` are. A trip may well start and end on one day, so dates are not.
fn are_ends(first: &str, second: &str, value: &str) -> bool {
    let first = words(first);
    let second = words(second);
    let differing: Vec<[&str; 2]> = first
        .iter()
        .zip(&second)
        .filter(|(a, b)| a != b)
        .map(|(a, b)| [a.as_str(), b])
        .collect();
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
        let source = entries().find(|(other, its)| {
            *its == own && own.as_str().is_some_and(|text| are_ends(other, name, text))
        });
        found.extend(source.map(|(other, _)| {
            place
                .key(name)
                .finding(Class::CopiedSibling, format!("copies `{other}`"), Some(own))
        }));
        copies(own, &place.key(name), found);
    }
}

impl Diagnosis {
    /// What breaks a schema, what a tool refused and, in a failed episode, a trip from a place to
    /// itself.
    pub fn schema_only(transcript: &Transcript, passed: bool) -> Self {
        let mut task = Task {
            messages: transcript.messages[..transcript.given].to_vec(),
            tools: transcript.tools.clone(),
            ..Task::default()
        };
        // Where the file has no schemas, a call cannot be held against one.
        if transcript.tools.is_empty() {
            let names: BTreeSet<&String> = transcript.calls().map(|call| &call.name).collect();
            for name in names.into_iter().filter(|name| !name.is_empty()) {
                let parameters = json!({"type": "object", "additionalProperties": true});
                task.tools.push(Tool {
                    name: name.clone(),
                    description: String::new(),
                    parameters,
                });
            }
        }
        let mut diagnosis = calls::review(&task, None, transcript).0;
        if transcript.tools.is_empty() {
            diagnosis.tools.clear();
        }
        if passed {
            return diagnosis;
        }
        for (number, call) in transcript.calls().enumerate() {
            let mut found = Vec::new();
            copies(&json!(call.arguments), &Location::root(), &mut found);
            found.retain(|new| {
                diagnosis
                    .of_call(number)
                    .all(|known| known.case.at != new.case.at)
            });
            diagnosis
                .findings
                .extend(found.into_iter().map(|it| Finding {
                    call: Some(number),
                    tool: call.name.clone(),
                    ..it
                }));
        }
        diagnosis.findings.sort_by_key(|finding| finding.call);
        diagnosis
    }
}
