//! Each tool's schema as a list of fields, and the fields that a call got wrong.

use std::collections::{BTreeSet, HashMap};

use edgeval_models::chat::Tool;
use serde::Serialize;
use serde_json::{Value, json};

use crate::diagnose::{Finding, Place, held, plain_schema, properties, required, within};
use crate::store::Stored;

/// Tools of one name can differ, and so have several of these.
#[derive(Serialize)]
pub struct Shape {
    tool: String,
    /// Depth first, from the call as a whole.
    fields: Vec<Field>,
}

#[derive(Serialize)]
struct Field {
    name: String,
    path: String,
    depth: usize,
    kind: String,
    optional: bool,
}

#[derive(Default)]
pub struct Shapes {
    pub all: Vec<Shape>,
    by_shape: HashMap<String, usize>,
    by_tool: HashMap<String, usize>,
}

fn kind(schema: &Value) -> String {
    match schema["type"].as_str() {
        Some("array") if schema["items"].is_object() => format!("list of {}", kind(&schema["items"])),
        _ if schema["enum"].is_array() => "choice".into(),
        kind => kind.unwrap_or("any").into(),
    }
}

fn add_inside(schema: &Value, place: &Place, fields: &mut Vec<Field>) {
    if schema["type"] == "array" {
        return add_inside(held(schema), &place.item(0, 0), fields);
    }
    for (name, inner) in properties(schema) {
        let (place, optional) = (place.key(name), required(schema).all(|it| it != name));
        if fields.iter().all(|known| known.path != place.path) {
            fields.push(Field {
                name: name.clone(),
                path: place.path.clone(),
                depth: place.depth(),
                kind: kind(inner),
                optional,
            });
            add_inside(inner, &place, fields);
        }
    }
    for options in ["anyOf", "oneOf"].iter().filter_map(|keyword| schema[keyword].as_array()) {
        options.iter().for_each(|option| add_inside(option, place, fields));
    }
}

impl Shapes {
    fn of(&mut self, tool: &Tool) -> usize {
        *self.by_tool.entry(json!([tool.name, tool.parameters]).to_string()).or_insert_with(|| {
            let mut fields = vec![Field {
                name: tool.name.clone(),
                path: "$".into(),
                depth: 0,
                kind: "as a whole".into(),
                optional: false,
            }];
            add_inside(&plain_schema(tool), &Place::root(), &mut fields);
            let shape = Shape { tool: tool.name.clone(), fields };
            *self.by_shape.entry(json!(shape).to_string()).or_insert_with(|| {
                self.all.push(shape);
                self.all.len() - 1
            })
        })
    }

    /// The shape of the tool that the episode's call was for.
    pub fn of_call(&mut self, episode: &Stored, call: usize) -> Option<usize> {
        let name = &episode.diagnosis.calls.get(call)?.tool;
        episode.tools().iter().find(|tool| tool.name == *name).map(|tool| self.of(tool))
    }

    /// The nearest declared field at or above the finding's path, if it is an error in an argument.
    pub fn field(&self, shape: usize, finding: &Finding) -> Option<usize> {
        let above = self.all[shape].fields.iter().enumerate().filter(|(_, field)| within(&finding.path, &field.path));
        above.max_by_key(|(_, field)| field.path.len()).map(|(at, _)| at).filter(|_| finding.is_argument_error())
    }

    /// For each call of a known tool, its shape and then its faulty fields.
    pub fn calls(&mut self, episode: &Stored) -> Vec<Vec<usize>> {
        let call = |call: usize| {
            let shape = self.of_call(episode, call)?;
            let faulty: BTreeSet<usize> =
                episode.diagnosis.of_call(call).filter_map(|it| self.field(shape, it)).collect();
            Some([shape].into_iter().chain(faulty).collect())
        };
        (0..episode.diagnosis.calls.len()).filter_map(call).collect()
    }
}
