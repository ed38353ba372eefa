//! Rewrites a schema into the plain subset that Gemma's templates show, keeping its meaning.
//!
//! What has no plain form, such as a recursive reference or a real union, stays as it is, and
//! is then found to be lost.

use serde_json::{Map, Value, json};

use crate::json::{self, items, size, total};
use crate::{Result, bad_input};

/// Limits on the schema after its references are inlined.
const MOST_NODES: usize = 10_000;
const DEEPEST: usize = 48;
pub(super) const LARGEST_INLINED: usize = 16 << 20;
/// Limits on it as it is written.
const LARGEST_SCHEMA: usize = 1 << 20;
const MOST_REFERENCES: usize = 1_000;

type Schema = Map<String, Value>;

struct Simplifier<'a> {
    root: &'a Value,
    /// The references being expanded, to catch a cycle.
    open: Vec<String>,
    nodes: usize,
    bytes: usize,
}

/// Refuses a schema that would take a validator too long to compile.
pub fn check_schema_size(schema: &Value) -> Result<()> {
    let references = |part: &Value| ["$ref", "$dynamicRef"].iter().filter(|key| part[key].is_string()).count();
    if size(schema) > LARGEST_SCHEMA
        || total(schema, &references) > MOST_REFERENCES
        || json::depth(schema) > json::DEEPEST
    {
        return Err(bad_input!(
            "the schema is over the limit of {} MiB, {MOST_REFERENCES} references or {} levels",
            LARGEST_SCHEMA >> 20,
            json::DEEPEST
        ));
    }
    Ok(())
}

pub fn simplify_schema(root: &Value) -> Result<Value> {
    let mut simple = Simplifier { root, open: vec!["#".into()], nodes: 0, bytes: 0 }.node(root, 0)?;
    simple.entry("type").or_insert(json!("object"));
    Ok(simple.into())
}

pub fn required(schema: &Value) -> impl Iterator<Item = &str> {
    items(&schema["required"]).filter_map(Value::as_str)
}

/// Adds what `other` says and `schema` does not.
pub(super) fn absorb(schema: &mut Schema, other: Schema) {
    for (key, value) in other {
        match (schema.get_mut(&key), value) {
            (Some(Value::Object(own)), Value::Object(more)) => absorb(own, more),
            (Some(Value::Array(own)), Value::Array(more)) if key == "required" => {
                let new: Vec<Value> = more.into_iter().filter(|name| !own.contains(name)).collect();
                own.extend(new);
            }
            (Some(_), _) => {}
            (None, value) => drop(schema.insert(key, value)),
        }
    }
}

fn type_of(value: &Value) -> &'static str {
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

/// One schema for a union that only adds null to a type, or only lists values of one type.
fn collapse(mut options: Vec<Schema>) -> Option<Schema> {
    let count = options.len();
    options.retain(|option| option.get("type") != Some(&json!("null")));
    let mut merged = options.first()?.clone();
    if options.len() > 1 {
        let lists = options
            .iter()
            .map(|option| option.get("enum")?.as_array().filter(|_| option.get("type") == merged.get("type")));
        let values: Vec<Value> = lists.collect::<Option<Vec<_>>>()?.into_iter().flatten().cloned().collect();
        merged.retain(|key, _| key == "type");
        merged.insert("enum".into(), values.into());
    }
    if options.len() < count {
        merged.insert("nullable".into(), true.into());
    }
    Some(merged)
}

/// Gives the schema the single `type` that the templates branch on, where one follows from it.
fn settle_type(schema: &mut Schema) {
    if let Some(value) = schema.shift_remove("const") {
        schema.insert("enum".into(), json!([value]));
    }
    let mut types: Vec<Value> = match (schema.get("type"), schema.get("enum").and_then(Value::as_array)) {
        (Some(Value::Array(types)), _) => types.clone(),
        (Some(single), _) => vec![single.clone()],
        (None, Some(values)) => values.iter().map(|value| type_of(value).into()).collect(),
        (None, None) if schema.contains_key("properties") => vec![json!("object")],
        (None, None) if schema.contains_key("items") => vec![json!("array")],
        (None, None) => Vec::new(),
    };
    let nullable = types.iter().any(|one| one == "null") && types.iter().any(|one| one != "null");
    types.retain(|one| !nullable || one != "null");
    types.dedup();
    if let [single] = &types[..] {
        schema.insert("type".into(), single.clone());
        if nullable {
            schema.insert("nullable".into(), true.into());
        }
        // Without this, the template lists the object's keywords as if they were its properties.
        if single == "object" {
            schema.entry("properties").or_insert(json!({}));
        }
    }
}

impl Simplifier<'_> {
    fn node(&mut self, schema: &Value, depth: usize) -> Result<Schema> {
        self.nodes += 1;
        if self.nodes > MOST_NODES || depth > DEEPEST || self.bytes > LARGEST_INLINED {
            return Err(bad_input!(
                "with its references inlined, the schema is over the limit of {MOST_NODES} parts, {DEEPEST} levels or {} MiB",
                LARGEST_INLINED >> 20
            ));
        }
        let mut simple = Schema::new();
        for (key, value) in schema.as_object().into_iter().flatten() {
            let value = match (key.as_str(), value) {
                ("$defs" | "definitions", _) => continue,
                ("properties", Value::Object(properties)) => {
                    self.bytes += properties.keys().map(String::len).sum::<usize>();
                    let property = |(name, property): (&String, _)| Ok((name.clone(), self.node(property, depth + 1)?));
                    properties.iter().map(property).collect::<Result<_>>()?
                }
                ("items", Value::Object(_)) => self.node(value, depth + 1)?.into(),
                _ => {
                    self.bytes += key.len() + size(value);
                    value.clone()
                }
            };
            simple.insert(key.clone(), value);
        }

        if let Some(reference) = schema["$ref"].as_str()
            && let Some(target) = json::target(self.root, &schema["$ref"])
        {
            if self.open.iter().any(|open| open == reference) {
                simple.extend(target.get("type").map(|kind| ("type".into(), kind.clone())));
            } else {
                self.open.push(reference.to_owned());
                simple.shift_remove("$ref");
                absorb(&mut simple, self.node(target, depth + 1)?);
                self.open.pop();
            }
        }
        for keyword in ["allOf", "anyOf", "oneOf"] {
            let Some(parts) = schema[keyword].as_array() else { continue };
            let parts = parts.iter().map(|part| self.node(part, depth + 1)).collect::<Result<Vec<_>>>()?;
            let plain = if keyword == "allOf" { Some(parts) } else { collapse(parts).map(|one| vec![one]) };
            if let Some(parts) = plain {
                simple.shift_remove(keyword);
                parts.into_iter().for_each(|part| absorb(&mut simple, part));
            }
        }
        settle_type(&mut simple);
        Ok(simple)
    }
}
