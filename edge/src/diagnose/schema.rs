//! What a tool's schema declares, and what a validator finds against it.

use edgeval_models::chat::Tool;
use edgeval_models::format::simplify_schema;
use jsonschema::ValidationError;
use jsonschema::error::ValidationErrorKind as Kind;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::finding::{Class, Finding, Place};

/// The paths that a schema declares.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outline {
    /// That of the deepest path. A tool is nested from 2 on.
    pub depth: usize,
    pub paths: Vec<String>,
}

/// The tool's schema with its references inlined, or as it is where that is too large.
pub fn plain(tool: &Tool) -> Value {
    simplify_schema(&tool.parameters).unwrap_or_else(|_| tool.parameters.clone())
}

pub fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema["properties"].as_object().into_iter().flatten()
}

pub fn required(schema: &Value) -> impl Iterator<Item = &str> {
    schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str)
}

/// Whether an object may not have this key. JSON Schema allows any unless told otherwise, but a
/// tool that lists its fields reads no others.
pub fn excludes(schema: &Value, key: &str) -> bool {
    let closed = match schema.get("additionalProperties") {
        Some(others) => others == false,
        None => properties(schema).next().is_some(),
    };
    let more_elsewhere = ["patternProperties", "anyOf", "oneOf", "$ref", "then"].map(|key| schema.get(key));
    closed && schema["properties"].get(key).is_none() && more_elsewhere.iter().all(Option::is_none)
}

/// A value that fits a simple schema.
pub fn example(schema: &Value) -> Value {
    let given = [&schema["enum"][0], &schema["default"], &schema["examples"][0], &schema["minimum"]];
    let made = || match schema["type"].as_str() {
        Some("object") => required(schema).map(|name| (name, example(&schema["properties"][name]))).collect(),
        Some("array") => {
            (0..schema["minItems"].as_u64().unwrap_or(0).min(100)).map(|_| example(&schema["items"])).collect()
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
        validator.iter_errors(arguments).for_each(|error| explain(&error, arguments, &mut findings));
    }
    findings.sort_by_key(|finding| finding.class);
    findings
}
