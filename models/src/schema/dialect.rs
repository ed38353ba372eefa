//! Turns the dialects that people have into JSON Schema.
//!
//! Pydantic and Zod write JSON Schema already, of one draft or another. OpenAPI 3.0 has `nullable`
//! and boolean bounds, Gemini upper-case types and counts in strings, and datasets Python's types.

use jsonschema::Draft;
use serde_json::{Value, json};

use super::discriminator::spell_out_tags;
use super::keywords::{Keywords, UNIONS, rewrite_all, subschemas_mut};

const COUNTS: [&str; 6] = [
    "minItems",
    "maxItems",
    "minLength",
    "maxLength",
    "minProperties",
    "maxProperties",
];

/// Keywords as Gemini's Python SDK writes them.
const SNAKE_CASE: [(&str, &str); 8] = [
    ("additional_properties", "additionalProperties"),
    ("any_of", "anyOf"),
    ("max_items", "maxItems"),
    ("max_length", "maxLength"),
    ("max_properties", "maxProperties"),
    ("min_items", "minItems"),
    ("min_length", "minLength"),
    ("min_properties", "minProperties"),
];
/// No type has a longer name, and `Optional[Optional[...` must not exhaust the stack.
const MAX_TYPE_NAME: usize = 256;

/// The draft that a schema names, or else the newest.
pub(super) fn draft(schema: &Value) -> Draft {
    let named = schema["$schema"].as_str().unwrap_or_default();
    if named.contains("draft-04") {
        Draft::Draft4
    } else if named.contains("draft-0") {
        Draft::Draft7
    } else if named.contains("2019-09") {
        Draft::Draft201909
    } else {
        Draft::Draft202012
    }
}

/// The schema as valid JSON Schema. One that is valid already comes back unchanged.
pub(crate) fn standardize(written: &Value) -> Value {
    let draft = draft(written);
    let mut standard = written.clone();
    let mut rewrite = |keywords: &mut Keywords| {
        standardize_keywords(keywords, draft);
        spell_out_tags(keywords, written);
        if draft == Draft::Draft202012 {
            follow_renamed_tuple(keywords, written);
        }
    };
    rewrite_all(&mut standard, &mut rewrite);
    // OpenAPI keeps its definitions here.
    let components = standard.pointer_mut("/components/schemas");
    for (_, schema) in components
        .and_then(Value::as_object_mut)
        .into_iter()
        .flatten()
    {
        rewrite_all(schema, &mut rewrite);
    }
    standard
}

/// Mends one schema's own keywords, where `draft` would refuse them.
pub(super) fn standardize_keywords(keywords: &mut Keywords, draft: Draft) {
    standardize_names(keywords, draft);
    add_element_type(keywords, draft);
    standardize_type(keywords);
    standardize_integer_enum(keywords);
    for keyword in COUNTS {
        let count = keywords
            .get(keyword)
            .and_then(Value::as_str)
            .and_then(|text| text.parse::<u64>().ok());
        if let Some(count) = count {
            keywords[keyword] = count.into();
        }
    }
    if draft != Draft::Draft4 {
        standardize_bound(keywords, "exclusiveMinimum", "minimum");
        standardize_bound(keywords, "exclusiveMaximum", "maximum");
    }
    if draft == Draft::Draft202012 {
        standardize_tuple(keywords);
    }
}

fn standardize_names(keywords: &mut Keywords, draft: Draft) {
    for (written, standard) in SNAKE_CASE {
        let Some(mut value) = keywords.shift_remove(written).filter(|it| !it.is_null()) else {
            continue;
        };
        // Under its old name, nothing took it for a holder of subschemas.
        for subschema in subschemas_mut(standard, &mut value) {
            rewrite_all(subschema, &mut |inner| standardize_keywords(inner, draft));
        }
        keywords.entry(standard).or_insert(value);
    }
}

/// Gemini's enums are lists of strings, even those of integers.
fn standardize_integer_enum(keywords: &mut Keywords) {
    if keywords.get("type").is_none_or(|name| name != "integer") {
        return;
    }
    let choices = keywords.get_mut("enum").and_then(Value::as_array_mut);
    for choice in choices.into_iter().flatten() {
        if let Some(number) = choice.as_str().and_then(|text| text.parse::<i64>().ok()) {
            *choice = number.into();
        }
    }
}

/// The keyword and the type of what `List[int]` or `Dict[str, int]` holds.
fn element_type(name: &str) -> Option<(&'static str, &str)> {
    let (head, inner) = name.strip_suffix(']')?.split_once('[')?;
    match head.trim().to_lowercase().as_str() {
        "optional" => element_type(inner),
        "list" | "set" => Some(("items", inner)),
        "dict" => Some(("additionalProperties", inner.split_once(',')?.1)),
        _ => None,
    }
}

fn add_element_type(keywords: &mut Keywords, draft: Draft) {
    let name = keywords.get("type").and_then(Value::as_str);
    let name = name.filter(|name| name.len() < MAX_TYPE_NAME);
    let Some((keyword, element)) = name.and_then(element_type) else {
        return;
    };
    let mut schema = Keywords::from_iter([("type".into(), json!(element))]);
    standardize_keywords(&mut schema, draft);
    // The name of a class says nothing that can be checked.
    if jsonschema::meta::is_valid(&json!(schema)) {
        keywords.entry(keyword).or_insert(schema.into());
    }
}

/// JSON Schema's names for a type that is written in any dialect. Empty for "any type".
fn type_names(written: &str) -> Vec<String> {
    let name = written.trim().to_lowercase();
    let name = name.strip_suffix(", optional").unwrap_or(&name);
    let (head, inner) = name
        .strip_suffix(']')
        .and_then(|name| name.split_once('['))
        .unwrap_or((name, ""));
    let standard = match head {
        "any" | "type_unspecified" => return Vec::new(),
        "optional" if !inner.is_empty() => {
            let mut names = type_names(inner);
            if !names.is_empty() {
                names.push("null".into());
            }
            return names;
        }
        "string" | "str" => "string",
        "integer" | "int" => "integer",
        "number" | "float" => "number",
        "boolean" | "bool" => "boolean",
        "object" | "dict" => "object",
        "array" | "list" | "tuple" | "set" => "array",
        "null" | "none" | "nonetype" => "null",
        // The validator names it as it was written.
        _ => written,
    };
    vec![standard.into()]
}

fn standardize_type(keywords: &mut Keywords) {
    let is_name = |name: &&str| name.len() < MAX_TYPE_NAME;
    let written: Option<Vec<&str>> = match keywords.get("type") {
        Some(Value::Array(names)) => names
            .iter()
            .map(|name| name.as_str().filter(is_name))
            .collect(),
        Some(name) => name.as_str().filter(is_name).map(|name| vec![name]),
        None => None,
    };
    let Some(written) = written else { return };
    let alternatives: Vec<Vec<String>> = written.iter().map(|name| type_names(name)).collect();
    if alternatives.iter().any(Vec::is_empty) {
        keywords.shift_remove("type");
        return;
    }
    let mut names = alternatives.concat();
    if names == written {
        return;
    }
    names.sort();
    names.dedup();
    keywords["type"] = match &names[..] {
        [single] => json!(single),
        _ => json!(names),
    };
}

/// In OpenAPI 3.0 and draft 4, `exclusiveMinimum` is a switch on `minimum`.
fn standardize_bound(keywords: &mut Keywords, exclusive: &str, inclusive: &str) {
    let Some(&Value::Bool(is_exclusive)) = keywords.get(exclusive) else {
        return;
    };
    keywords.shift_remove(exclusive);
    if is_exclusive && let Some(bound) = keywords.shift_remove(inclusive) {
        keywords.insert(exclusive.into(), bound);
    }
}

/// Before 2020, a tuple was a list under `items`.
fn standardize_tuple(keywords: &mut Keywords) {
    if !keywords.get("items").is_some_and(Value::is_array) {
        return;
    }
    for (old, new) in [("items", "prefixItems"), ("additionalItems", "items")] {
        match keywords.shift_remove(old) {
            Some(value) if value != json!([]) => {
                keywords.insert(new.into(), value);
            }
            _ => {}
        }
    }
}

/// Zod refers to a tuple's item by its place, which [`standardize_tuple`] has renamed.
fn follow_renamed_tuple(keywords: &mut Keywords, written: &Value) {
    let Some(Value::String(reference)) = keywords.get_mut("$ref") else {
        return;
    };
    let Some(pointer) = reference.strip_prefix("#/") else {
        return;
    };
    let mut part = written;
    let mut renamed = String::from("#");
    for token in pointer.split('/') {
        part = part.pointer(&format!("/{token}")).unwrap_or(&Value::Null);
        renamed.push('/');
        renamed.push_str(if token == "items" && part.is_array() {
            "prefixItems"
        } else {
            token
        });
    }
    *reference = renamed;
}

/// Says OpenAPI's `nullable: true` in keywords that a validator knows.
pub(super) fn expand_nullable(keywords: &mut Keywords) {
    if keywords.shift_remove("nullable") != Some(Value::Bool(true)) {
        return;
    }
    let is_composed = ["$ref", "allOf", "const"]
        .iter()
        .chain(&UNIONS)
        .any(|keyword| keywords.contains_key(*keyword));
    if is_composed {
        let inner = std::mem::take(keywords);
        keywords.insert("anyOf".into(), json!([inner, {"type": "null"}]));
        return;
    }
    if let Some(name @ Value::String(_)) = keywords.get_mut("type") {
        *name = json!([name]);
    }
    for (keyword, null) in [("type", json!("null")), ("enum", Value::Null)] {
        if let Some(Value::Array(list)) = keywords.get_mut(keyword)
            && !list.contains(&null)
        {
            list.push(null);
        }
    }
}
