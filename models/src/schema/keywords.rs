//! A schema as JSON: where its subschemas are, and how two are merged. Rewrites build on this.

use std::collections::HashSet;

use serde_json::{Map, Value};

use super::Step;
use crate::json::{items, pointer_step, target};

pub(super) type Keywords = Map<String, Value>;

pub(super) const UNIONS: [&str; 2] = ["anyOf", "oneOf"];

/// Keywords whose value is a subschema, or a list of them.
const APPLICATORS: [&str; 16] = [
    "additionalItems",
    "additionalProperties",
    "allOf",
    "anyOf",
    "contains",
    "contentSchema",
    "else",
    "if",
    "items",
    "not",
    "oneOf",
    "prefixItems",
    "propertyNames",
    "then",
    "unevaluatedItems",
    "unevaluatedProperties",
];

/// Keywords whose value is an object of subschemas.
const NAMED_APPLICATORS: [&str; 6] = [
    "$defs",
    "definitions",
    "dependencies",
    "dependentSchemas",
    "patternProperties",
    "properties",
];

/// Whether a keyword only tells of a value, and refuses none.
pub(super) fn is_annotation(keyword: &str) -> bool {
    let annotations = [
        "$comment",
        "default",
        "deprecated",
        "description",
        "example",
        "examples",
        "readOnly",
        "title",
        "writeOnly",
    ];
    annotations.contains(&keyword) || keyword.starts_with("x-")
}

/// Whether null in an optional field is not the same as leaving it out: the field has another
/// default, or its description speaks of null, as in "pass null to clear it".
pub(super) fn gives_null_a_meaning(field: &Keywords) -> bool {
    let description = field.get("description").and_then(Value::as_str);
    let description = description.unwrap_or_default().to_lowercase();
    let mut words = description.split(|it: char| !it.is_alphabetic());
    field.get("default").is_some_and(|it| !it.is_null()) || words.any(|word| word == "null")
}

/// The subschemas that one keyword holds.
pub(super) fn subschemas<'a>(keyword: &str, value: &'a Value) -> Vec<&'a Value> {
    match value {
        Value::Object(named) if NAMED_APPLICATORS.contains(&keyword) => named.values().collect(),
        _ if !APPLICATORS.contains(&keyword) => Vec::new(),
        Value::Array(list) => list.iter().collect(),
        single => vec![single],
    }
}

/// The same, to be changed.
pub(super) fn subschemas_mut<'a>(keyword: &str, value: &'a mut Value) -> Vec<&'a mut Value> {
    let is_applicator = APPLICATORS.contains(&keyword);
    match (NAMED_APPLICATORS.contains(&keyword), value) {
        (true, Value::Object(named)) => named.values_mut().collect(),
        _ if !is_applicator => Vec::new(),
        (_, Value::Array(list)) => list.iter_mut().collect(),
        (_, single) => vec![single],
    }
}

/// A schema and every subschema in it. References are not followed.
pub(super) fn descendants(schema: &Value) -> impl Iterator<Item = &Value> {
    let mut pending = vec![schema];
    std::iter::from_fn(move || {
        let next = pending.pop()?;
        for (keyword, value) in next.as_object().into_iter().flatten() {
            pending.extend(subschemas(keyword, value));
        }
        Some(next)
    })
}

/// Whether a reference leads back to itself.
pub(super) fn is_recursive(root: &Value, reference: &str) -> bool {
    let start = Value::from(reference);
    let mut seen = HashSet::new();
    let mut pending = vec![&start];
    while let Some(next) = pending.pop() {
        for part in target(root, next).into_iter().flat_map(descendants) {
            if part["$ref"] == start {
                return true;
            }
            if part["$ref"].as_str().is_some_and(|it| seen.insert(it)) {
                pending.push(&part["$ref"]);
            }
        }
    }
    false
}

/// Applies `rewrite` to a schema and every subschema in it, innermost first.
pub(super) fn rewrite_all(schema: &mut Value, rewrite: &mut impl FnMut(&mut Keywords)) {
    let Some(keywords) = schema.as_object_mut() else {
        return;
    };
    for (keyword, value) in keywords.iter_mut() {
        for subschema in subschemas_mut(keyword, value) {
            rewrite_all(subschema, rewrite);
        }
    }
    rewrite(keywords);
}

/// A subschema that describes a part of the value.
pub(crate) struct Child<'a> {
    /// From the value to its part.
    pub step: Step,
    /// From the schema to the subschema, as a JSON pointer.
    pub pointer: String,
    pub schema: &'a Value,
}

/// The fields, items or map values that one keyword describes.
pub(crate) fn children<'a>(keyword: &str, value: &'a Value) -> Vec<Child<'a>> {
    let child = |step, token: &str, schema| Child {
        step,
        pointer: format!("/{keyword}{token}"),
        schema,
    };
    match (keyword, value) {
        ("properties", Value::Object(fields)) => fields
            .iter()
            .map(|(name, field)| {
                child(
                    Step::Key(name.clone()),
                    &format!("/{}", pointer_step(name)),
                    field,
                )
            })
            .collect(),
        ("items" | "prefixItems", Value::Array(tuple)) => tuple
            .iter()
            .enumerate()
            .map(|(index, item)| child(Step::AnyIndex, &format!("/{index}"), item))
            .collect(),
        ("items" | "additionalItems", _) => vec![child(Step::AnyIndex, "", value)],
        ("additionalProperties", _) => vec![child(Step::AnyKey, "", value)],
        _ => Vec::new(),
    }
}

/// Zod writes this as the branch of a union that stands for `undefined`.
pub(super) fn allows_nothing(schema: &Value) -> bool {
    schema
        .as_object()
        .is_some_and(|keywords| keywords.len() == 1)
        && schema["not"].as_object().is_some_and(Map::is_empty)
}

/// The names in a schema's `required`.
pub(super) fn required(keywords: &Keywords) -> impl Iterator<Item = &str> {
    keywords
        .get("required")
        .into_iter()
        .flat_map(items)
        .filter_map(Value::as_str)
}

/// Adds what `other` says and `schema` does not.
pub(super) fn merge(schema: &mut Keywords, other: Keywords) {
    for (key, value) in other {
        match (schema.get_mut(&key), value) {
            (Some(Value::Object(own)), Value::Object(more)) => merge(own, more),
            (Some(Value::Array(own)), Value::Array(mut more)) if key == "required" => {
                more.retain(|name| !own.contains(name));
                own.extend(more);
            }
            (Some(_), _) => {}
            (None, value) => {
                schema.insert(key, value);
            }
        }
    }
}

/// The name that JSON Schema gives to a value's type.
pub(super) fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}
