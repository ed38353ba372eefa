//! Taking null out of what a field allows.

use serde_json::Value;

use super::shape::type_names;
use crate::json::items;
use crate::schema::expand::conjoin;
use crate::schema::keywords::{UNIONS, gives_null_a_meaning, is_annotation};

fn is_only_null(schema: &Value) -> bool {
    type_names(schema) == ["null"]
}

/// Whether it can be seen at once that null does not fit.
fn refuses_null(schema: &Value) -> bool {
    let types = type_names(schema);
    let no_branch_fits =
        |keyword: &&str| schema[keyword].is_array() && items(&schema[keyword]).all(refuses_null);
    (!types.is_empty() && !types.contains(&"null"))
        || schema.get("const").is_some_and(|it| !it.is_null())
        || (schema["enum"].is_array() && !items(&schema["enum"]).any(Value::is_null))
        || UNIONS.iter().any(no_branch_fits)
}

/// For `anyOf: [A, B, null]`.
fn without_null_branch(schema: &Value, keyword: &str) -> Option<Value> {
    let mut keywords = schema.as_object()?.clone();
    let branches = keywords.shift_remove(keyword)?;
    let (nulls, others): (Vec<&Value>, Vec<&Value>) =
        items(&branches).partition(|it| is_only_null(it));
    let is_clear = |branch: &&Value| keyword == "anyOf" || refuses_null(branch);
    if nulls.len() != 1 || !others.iter().all(is_clear) {
        return None;
    }
    if !keywords.keys().all(|keyword| is_annotation(keyword)) {
        return None;
    }
    let plain = |branch: &Value| without_null(branch).unwrap_or(branch.clone());
    match others[..] {
        [] => return None,
        [only] => {
            let beside = std::mem::take(&mut keywords);
            conjoin(&mut keywords, plain(only));
            keywords.extend(beside);
        }
        _ => {
            keywords.insert(keyword.into(), others.into_iter().map(plain).collect());
        }
    }
    Some(keywords.into())
}

/// For `type: [T, "null"]`, or an enum with null in it.
fn without_null_type(schema: &Value) -> Option<Value> {
    let composing = ["$ref", "allOf", "anyOf", "const", "if", "not", "oneOf"];
    if composing.iter().any(|it| schema.get(it).is_some()) || refuses_null(schema) {
        return None;
    }
    let mut plain = schema.clone();
    let mut is_changed = false;
    for (keyword, null) in [("type", Value::from("null")), ("enum", Value::Null)] {
        let Some(Value::Array(list)) = plain.get_mut(keyword) else {
            continue;
        };
        list.retain(|it| *it != null);
        is_changed = true;
        match &list[..] {
            [] => return None,
            [only] if keyword == "type" => plain[keyword] = only.clone(),
            _ => {}
        }
    }
    is_changed.then_some(plain)
}

/// The schema of the other values, if it names null beside some.
pub fn without_null(schema: &Value) -> Option<Value> {
    let mut plain = match UNIONS.iter().find(|it| schema.get(it).is_some()) {
        Some(keyword) => without_null_branch(schema, keyword)?,
        None => without_null_type(schema)?,
    };
    if plain["default"].is_null() {
        plain.as_object_mut()?.shift_remove("default");
    }
    Some(plain)
}

/// Whether a tool could tell null in this optional field from the field left out.
pub fn has_meaningful_null(field: &Value) -> bool {
    without_null(field).is_some_and(|plain| plain.as_object().is_some_and(gives_null_a_meaning))
}
