//! BFCL's functions as tools, and its answers as acceptable values.

use anyhow::{Context, Result};
use edgeval_models::chat::Tool;
use serde_json::{Value, json};

use super::checker::{alternatives, is_optional};
use crate::types::ExpectedValue;

/// BFCL's harness adds these two sentences, so models must see them here too.
const PYTHON_NOTE: &str = " Note that the provided function is in Python 3 syntax.";
const FLOAT_NOTE: &str = " This is a float type value.";

fn to_json_schema(schema: &mut Value, is_property: bool) {
    let Some(fields) = schema.as_object_mut() else {
        return;
    };
    let kind = match fields.get("type").and_then(Value::as_str) {
        None | Some("any" | "") => "string",
        Some("dict") => "object",
        Some("tuple") => "array",
        Some("float") => "number",
        Some(other) => other,
    }
    .to_owned();
    if is_property && fields.get("type").is_some_and(|kind| kind == "float") {
        let description = format!(
            "{}{FLOAT_NOTE}",
            fields
                .get("description")
                .and_then(Value::as_str)
                .unwrap_or_default()
        );
        fields.extend([
            ("description".into(), json!(description)),
            ("format".into(), json!("float")),
        ]);
    }
    fields.insert("type".into(), json!(kind));
    let properties = fields.get_mut("properties").and_then(Value::as_object_mut);
    for (_, property) in properties.into_iter().flatten() {
        to_json_schema(property, true);
    }
    if let Some(items) = fields.get_mut("items") {
        to_json_schema(items, false);
    }
}

pub fn tool(function: &Value) -> Result<Tool> {
    let mut parameters = function
        .get("parameters")
        .cloned()
        .unwrap_or(json!({"type": "dict"}));
    edgeval_models::schema::check_schema_size(&parameters)?;
    to_json_schema(&mut parameters, false);
    Ok(Tool {
        name: function["name"]
            .as_str()
            .context("a function has no `name`")?
            .to_owned(),
        description: format!(
            "{}{PYTHON_NOTE}",
            function["description"].as_str().unwrap_or_default()
        ),
        parameters,
    })
}

fn literally(value: &Value) -> ExpectedValue {
    match value {
        Value::Array(items) => ExpectedValue::Array {
            items: items.iter().map(literally).collect(),
            ordered: true,
        },
        Value::Object(fields) => ExpectedValue::Object(
            fields
                .iter()
                .map(|(key, value)| (key.clone(), literally(value)))
                .collect(),
        ),
        _ => ExpectedValue::Is(value.clone()),
    }
}

fn loosely(value: &Value) -> ExpectedValue {
    value.as_str().map_or_else(
        || literally(value),
        |text| ExpectedValue::Like(text.to_owned()),
    )
}

/// An object whose keys each list their alternatives.
fn object(answer: &Value, one: &dyn Fn(&str, &Value) -> ExpectedValue) -> ExpectedValue {
    let field = |(key, all): (&String, &Value)| {
        // The empty alternative goes last, so that an example is never made of it.
        let (empty, real): (Vec<_>, Vec<_>) = alternatives(all)
            .iter()
            .partition(|alternative| *alternative == "");
        let matcher = ExpectedValue::any_of(
            real.into_iter()
                .chain(empty)
                .map(|alternative| one(key, alternative)),
        );
        (
            key.clone(),
            if is_optional(all) {
                ExpectedValue::Optional(matcher.into())
            } else {
                matcher
            },
        )
    };
    answer.as_object().map_or_else(
        || loosely(answer),
        |fields| ExpectedValue::Object(fields.iter().map(field).collect()),
    )
}

/// The arguments that one answer allows. It is as close to the checker as values can say.
pub fn matcher(schema: &Value, parameters: &Value) -> ExpectedValue {
    let inner = |answer: &Value| object(answer, &|_, alternative| loosely(alternative));
    object(parameters, &|key, alternative| {
        let schema = &schema["properties"][key];
        let item = |item| {
            if schema["items"]["type"] == "dict" {
                inner(item)
            } else {
                loosely(item)
            }
        };
        match alternative {
            Value::Object(_) if schema["type"] == "dict" => inner(alternative),
            Value::Array(items) => ExpectedValue::Array {
                items: items.iter().map(item).collect(),
                ordered: true,
            },
            _ if alternative == "" && (schema["type"] == "array" || schema["type"] == "tuple") => {
                literally(&json!([]))
            }
            _ => loosely(alternative),
        }
    })
}
