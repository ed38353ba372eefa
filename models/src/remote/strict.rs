//! A schema in the form that a provider's constrained decoding demands.

use serde_json::{Map, Value, json};

use crate::format::{required, simplify_schema};
use crate::json;

/// Anthropic refuses these, so the model gets them as words, as from Anthropic's own SDK.
const TOLD_ONLY: [&str; 10] = [
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "uniqueItems",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    /// Every field is required, and null stands for one that is left out.
    OpenAi,
    Anthropic,
}

pub fn tighten(schema: &Value, dialect: Dialect) -> Value {
    let Some(keywords) = schema.as_object() else { return schema.clone() };
    let inner = |part: &Value| tighten(part, dialect);
    let (mut tight, mut told) = (Map::new(), Map::new());
    for (keyword, value) in keywords {
        let value = match (keyword.as_str(), value) {
            ("properties" | "$defs" | "definitions", Value::Object(parts)) => {
                parts.iter().map(|(name, part)| (name.clone(), inner(part))).collect()
            }
            ("anyOf" | "oneOf" | "allOf", Value::Array(parts)) => parts.iter().map(inner).collect(),
            ("items", _) => inner(value),
            _ => value.clone(),
        };
        let is_refused =
            keyword == "default" || (dialect == Dialect::Anthropic && TOLD_ONLY.contains(&keyword.as_str()));
        (if is_refused { &mut told } else { &mut tight }).insert(keyword.replace("oneOf", "anyOf"), value);
    }
    let mut tight = Value::Object(tight);
    if !told.is_empty() {
        tight["description"] =
            format!("{} {}", schema["description"].as_str().unwrap_or_default(), json!(told)).trim().into();
    }
    if schema["type"] == "object" || schema["properties"].is_object() {
        let mut properties = tight["properties"].as_object().cloned().unwrap_or_default();
        if dialect == Dialect::OpenAi {
            for (_, property) in properties.iter_mut().filter(|(name, _)| required(schema).all(|it| it != *name)) {
                *property = json!({"anyOf": [property, {"type": "null"}]});
            }
            tight["required"] = properties.keys().cloned().collect();
        }
        tight["properties"] = properties.into();
        tight["additionalProperties"] = false.into();
    }
    tight
}

/// Takes out the nulls that [`Dialect::OpenAi`] made a model write for optional fields.
pub fn loosen(schema: &Value, arguments: &mut Map<String, Value>) {
    drop_nulls(schema, &simplify_schema(schema).unwrap_or_default(), arguments);
}

fn drop_nulls(root: &Value, schema: &Value, entries: &mut Map<String, Value>) {
    let target = |schema: &Value| json::target(root, &schema["$ref"]);
    let options = ["anyOf", "oneOf"].iter().filter_map(|keyword| schema[keyword].as_array()).flatten();
    // Each field of the alternative that was chosen has been written, so it is the one with just these.
    let has_these = |option: &&Value| {
        option["properties"]
            .as_object()
            .is_some_and(|fields| fields.len() == entries.len() && fields.keys().all(|name| entries.contains_key(name)))
    };
    let mut candidates = [schema].into_iter().chain(options).map(|one| target(one).unwrap_or(one));
    let Some(schema) = candidates.find(has_these) else { return };
    entries.retain(|name, value| !value.is_null() || required(schema).any(|it| it == name));
    for (name, value) in entries {
        let mut pending = vec![(&schema["properties"][name], value)];
        while let Some((schema, value)) = pending.pop() {
            match value {
                Value::Object(entries) => drop_nulls(root, schema, entries),
                Value::Array(items) => pending.extend(items.iter_mut().map(|item| (&schema["items"], item))),
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_written_for_the_tight_schema_fits_the_tool_once_loosened() {
        let leg = json!({"type": "object", "required": ["to", "via"],
            "properties": {"to": {"type": "string"}, "via": {"type": ["string", "null"]}, "seats": {"type": "integer", "minimum": 1}}});
        let schema = json!({"type": "object", "$defs": {"leg": leg}, "required": ["legs"],
            "properties": {"legs": {"type": "array", "items": {"$ref": "#/$defs/leg"}}, "note": {"type": "string"}}});
        let (mut written, meant) = (
            json!({"legs": [{"to": "a", "via": null, "seats": null}, {"to": "b", "via": "c", "seats": 2}], "note": null}),
            json!({"legs": [{"to": "a", "via": null}, {"to": "b", "via": "c", "seats": 2}]}),
        );
        let tight = tighten(&schema, Dialect::OpenAi);
        assert!(jsonschema::is_valid(&tight, &written) && !jsonschema::is_valid(&tight, &meant));
        loosen(&schema, written.as_object_mut().unwrap());
        assert_eq!(written, meant);

        let tight = tighten(&schema, Dialect::Anthropic);
        assert!(
            jsonschema::is_valid(&tight, &meant) && !jsonschema::is_valid(&tight, &json!({"legs": [], "other": 1}))
        );
        assert_eq!(
            tight["$defs"]["leg"]["properties"]["seats"],
            json!({"type": "integer", "description": "{\"minimum\":1}"})
        );
    }
}
