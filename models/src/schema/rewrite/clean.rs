//! `clean`: no references, no noise, and an optional field in place of a nullable one.

use serde_json::Value;

use super::Obstacle;
use super::mapping::{Field, IfAbsent, Mapping};
use super::nullable::{has_meaningful_null, without_null};
use super::shape::{Shape, containers, tags};
use super::walker::{Walker, fields_mut, set_required};
use crate::json::items;
use crate::schema::Path;
use crate::schema::expand::conjoin;
use crate::schema::keywords::{Keywords, required, rewrite_all, subschemas_mut};

/// Keywords that tell a model nothing about a call.
const NOISE: [&str; 5] = [
    "$comment",
    "externalDocs",
    "propertyOrdering",
    "title",
    "xml",
];

pub fn apply(schema: &mut Value, obstacles: &mut Vec<Obstacle>) -> Mapping {
    rewrite_all(schema, &mut drop_noise);
    drop_optional_nulls(schema);
    let definitions = schema.get_mut("$defs").and_then(Value::as_object_mut);
    for (_, definition) in definitions.into_iter().flatten() {
        drop_optional_nulls(definition);
    }
    Walker::new(make_nullable_optional, obstacles).walk(schema, &Path::root())
}

fn drop_noise(keywords: &mut Keywords) {
    keywords.retain(|keyword, value| match keyword.as_str() {
        "default" => !value.is_null(),
        "description" => value != "",
        "required" => items(value).next().is_some(),
        _ => !NOISE.contains(&keyword.as_str()) && !keyword.starts_with("x-"),
    });
    let Some(Value::Array(branches)) = keywords.get_mut("anyOf") else {
        return;
    };
    for branch in std::mem::take(branches) {
        if !branches.contains(&branch) {
            branches.push(branch);
        }
    }
    if let [only] = &branches[..] {
        let only = only.clone();
        keywords.shift_remove("anyOf");
        conjoin(keywords, only);
    }
}

/// This needs no way back, so it reaches even into a union that has no tags.
fn drop_optional_nulls(schema: &mut Value) {
    let holder = match Shape::of(schema) {
        Shape::Object => "properties",
        Shape::List => "items",
        Shape::Map => "additionalProperties",
        Shape::Union("oneOf") => {
            // Null may be all that keeps a value from fitting two branches.
            let branches = &schema["oneOf"];
            if containers(branches).len() > 1 && tags(branches).is_none() {
                return;
            }
            "oneOf"
        }
        Shape::Union(keyword) => keyword,
        Shape::Scalar | Shape::Recursive | Shape::Opaque => return,
    };
    if let Some(object) = schema.as_object_mut() {
        for (_, field, is_required) in fields_mut(object) {
            if !is_required
                && !has_meaningful_null(field)
                && let Some(plain) = without_null(field)
            {
                *field = plain;
            }
        }
    }
    for inner in subschemas_mut(holder, &mut schema[holder]) {
        drop_optional_nulls(inner);
    }
}

/// A required field that may be null becomes optional, and is null where it is left out.
fn make_nullable_optional(walker: &mut Walker, object: &mut Keywords, path: &Path) -> Mapping {
    let mut needed: Vec<String> = required(object).map(String::from).collect();
    let mut fields = Vec::new();
    for (name, field, is_required) in fields_mut(object) {
        let mut if_absent = IfAbsent::Omit;
        if is_required && let Some(Value::Object(mut plain)) = without_null(field) {
            plain.shift_remove("default");
            *field = plain.into();
            needed.retain(|other| other != name);
            if_absent = IfAbsent::Null;
        }
        let inner = walker.walk(field, &path.key(name));
        fields.push(Field {
            if_absent,
            ..Field::in_place(name, inner)
        });
    }
    set_required(object, needed);
    Mapping::object(fields)
}
