//! What a tool's schema declares, and what a validator finds against it.

use edgeval_models::chat::Tool;
pub use edgeval_models::format::required;
use edgeval_models::format::simplify_schema;
use edgeval_models::json::target;
use jsonschema::ValidationError;
use jsonschema::error::ValidationErrorKind as Kind;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::finding::{Class, Finding, MOST_FINDINGS, Place};

const MOST_EXAMPLE_ITEMS: u64 = 100;

/// The paths that a schema declares.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outline {
    /// That of the deepest path. A tool is nested from 2 on.
    pub depth: usize,
    pub paths: Vec<String>,
}

/// The tool's schema with its references inlined, or as it is where that is too large.
pub fn plain(tool: &Tool) -> Value {
    let mut plain = simplify_schema(&tool.parameters).unwrap_or_else(|_| tool.parameters.clone());
    // A tool that lists no parameters takes none, unlike an object that lists no fields.
    if let Some(keywords) = plain.as_object_mut() {
        keywords.entry("additionalProperties").or_insert(false.into());
    }
    plain
}

/// A part of the tool's schema that [`plain`] left as it was, made plain too.
fn inlined(tool: &Tool, part: &Value) -> Option<Value> {
    let part = target(&tool.parameters, &part["$ref"]).unwrap_or(part);
    let around = json!({"properties": {"it": part}, "$defs": tool.parameters["$defs"], "definitions": tool.parameters["definitions"]});
    Some(simplify_schema(&around).ok()?["properties"]["it"].take())
}

/// For a recursive reference, its target; for a union, the alternative that `value` is most like.
pub fn narrow(tool: &Tool, schema: &Value, value: &Value) -> Option<Value> {
    let Some(options) = schema.get("anyOf").or(schema.get("oneOf")).filter(|_| properties(schema).next().is_none())
    else {
        return schema.get("$ref").and_then(|_| inlined(tool, schema));
    };
    let parsed = value.as_str().and_then(|text| serde_json::from_str::<Value>(text).ok());
    let likeness = |option: &Value| {
        let fields = || parsed.as_ref().unwrap_or(value).as_object().into_iter().flatten();
        let tags = fields().filter(|(name, value)| option["properties"][name]["enum"] == json!([value])).count();
        let known = fields().filter(|(name, _)| declares(option, name)).count();
        (
            has_type(option, value) || option.get("type").is_none(),
            parsed.as_ref().is_some_and(|it| has_type(option, it)),
            tags,
            known,
        )
    };
    options.as_array()?.iter().rev().filter_map(|option| inlined(tool, option)).max_by_key(likeness)
}

pub fn has_type(schema: &Value, value: &Value) -> bool {
    matches!(
        (schema["type"].as_str(), value),
        (Some("object"), Value::Object(_))
            | (Some("array"), Value::Array(_))
            | (Some("string"), Value::String(_))
            | (Some("integer" | "number"), Value::Number(_))
            | (Some("boolean"), Value::Bool(_))
            | (Some("null"), Value::Null)
    )
}

/// The schema of the object that a field holds, alone or in a list.
pub fn held(schema: &Value) -> &Value {
    if schema["type"] == "array" { &schema["items"] } else { schema }
}

/// Whether `name` is a field anywhere inside.
pub fn declares(schema: &Value, name: &str) -> bool {
    properties(held(schema)).any(|(known, inner)| known == name || declares(inner, name))
}

pub fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema["properties"].as_object().into_iter().flatten()
}

/// Whether an object may not have this key. JSON Schema allows any unless told otherwise, but a
/// tool that lists its fields reads no others.
pub fn excludes(schema: &Value, key: &str) -> bool {
    if schema["properties"].get(key).is_some() {
        return false;
    }
    let closed = match schema.get("additionalProperties") {
        Some(others) => others == false,
        None => properties(schema).next().is_some(),
    };
    let more_elsewhere = ["patternProperties", "anyOf", "oneOf", "$ref", "then"].map(|key| schema.get(key));
    closed && more_elsewhere.iter().all(Option::is_none)
}

/// A value that fits a simple schema.
pub fn example(schema: &Value) -> Value {
    example_within(schema, MOST_EXAMPLE_ITEMS)
}

/// Lists inside lists share `most_items`, since their lengths multiply.
fn example_within(schema: &Value, most_items: u64) -> Value {
    let given = [&schema["enum"][0], &schema["default"], &schema["examples"][0], &schema["minimum"]];
    let made = || match schema["type"].as_str() {
        Some("object") => {
            required(schema).map(|name| (name, example_within(&schema["properties"][name], most_items))).collect()
        }
        Some("array") => {
            let count = schema["minItems"].as_u64().unwrap_or(0).min(most_items);
            (0..count).map(|_| example_within(&schema["items"], most_items / count)).collect()
        }
        Some("integer" | "number") => json!(1),
        Some("boolean") => json!(true),
        _ => json!("text"),
    };
    given.into_iter().find(|value| !value.is_null()).map_or_else(made, Value::clone)
}

impl Outline {
    pub fn of(schema: &Value) -> Self {
        let mut outline = Self::default();
        outline.add(schema, &Place::root());
        outline
    }

    fn add(&mut self, schema: &Value, place: &Place) {
        // An object is nesting even if it lists no fields.
        self.depth = self.depth.max(place.depth() + usize::from(schema["type"] == "object"));
        if !self.paths.contains(&place.path) {
            self.paths.push(place.path.clone());
        }
        properties(schema).for_each(|(name, property)| self.add(property, &place.key(name)));
        schema.get("items").into_iter().for_each(|items| self.add(items, &place.item(0, 0)));
        for options in ["anyOf", "oneOf"].iter().filter_map(|keyword| schema[keyword].as_array()) {
            options.iter().for_each(|option| self.add(option, place));
        }
    }

    /// The nearest declared path at or above this one.
    pub fn anchor<'a>(&'a self, path: &str) -> &'a str {
        let above = self.paths.iter().filter(|known| super::finding::within(path, known));
        above.max_by_key(|known| known.len()).map_or("$", String::as_str)
    }
}

fn explain(error: &ValidationError, whole: &Value, findings: &mut Vec<Finding>) {
    let place = Place::of(error.instance_path().as_str(), whole);
    let (written, keyword) = (Some(&**error.instance()), error.kind().keyword());
    let mut note = |mut finding: Finding| {
        finding.case.keyword = Some(keyword.to_owned());
        findings.push(finding);
    };
    match error.kind() {
        Kind::Required { property } => {
            note(place.key(property.as_str().unwrap_or_default()).finding(Class::Missing, "is missing", None));
        }
        Kind::AdditionalProperties { unexpected } | Kind::UnevaluatedProperties { unexpected } => {
            for name in unexpected {
                note(place.key(name).finding(Class::UnknownField, "is not in the schema", error.instance().get(name)));
            }
        }
        Kind::Type { .. } => note(wrong_type(&place, error.instance())),
        // A union's mistakes are those of the alternative that the value comes closest to.
        Kind::AnyOf { context } | Kind::OneOfNotValid { context } => {
            let other_type = |cause: &ValidationError| {
                matches!(cause.kind(), Kind::Type { .. }) && cause.instance_path() == error.instance_path()
            };
            let other_tag = |cause: &&ValidationError| matches!(cause.kind(), Kind::Constant { .. });
            let possible = context.iter().filter(|causes| !causes.iter().any(other_type));
            match possible.min_by_key(|causes| (causes.iter().filter(other_tag).count(), causes.len())) {
                Some(causes) => causes.iter().for_each(|cause| explain(cause, whole, findings)),
                None => note(wrong_type(&place, error.instance())),
            }
        }
        _ => note(place.finding(Class::Constraint, format!("breaks `{keyword}`"), written)),
    }
}

fn wrong_type(place: &Place, written: &Value) -> Finding {
    let kind = match written {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "an array",
        Value::Object(_) => "an object",
    };
    place.finding(Class::WrongType, format!("is wrongly {kind}"), Some(written))
}

/// Everything in `arguments` that breaks the tool's own schema, the most basic first.
pub fn violations(tool: &Tool, arguments: &Value) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Ok(validator) = jsonschema::validator_for(&tool.parameters) {
        validator
            .iter_errors(arguments)
            .take(MOST_FINDINGS)
            .for_each(|error| explain(&error, arguments, &mut findings));
    }
    findings.sort_by_key(|finding| finding.class);
    findings
}
