//! `boxed`: where an object or any text will do, the text goes in an object of its own.
//!
//! Offered both, a small model writes one of the object's values as the text, and a validator lets
//! that through. Once every branch is an object, it has to open one.

use serde_json::{Value, json};

use super::Obstacle;
use super::mapping::{Field, Mapping};
use super::shape::type_names;
use super::walker::{Walker, fields_mut};
use crate::json::items;
use crate::schema::Path;
use crate::schema::keywords::{Keywords, UNIONS};

/// The one field of a box.
const KEY: &str = "as_plain_text";

pub fn apply(schema: &mut Value, obstacles: &mut Vec<Obstacle>) -> Mapping {
    let mut walker = Walker::new(keep_fields, obstacles).with_any_of_rule(box_text);
    walker.walk(schema, &Path::root())
}

fn keep_fields(walker: &mut Walker, object: &mut Keywords, path: &Path) -> Mapping {
    let walk = |(name, field, _)| Field::in_place(name, walker.walk(field, &path.key(name)));
    Mapping::object(fields_mut(object).into_iter().map(walk).collect())
}

/// The branches of a branch that is itself a union, or else that branch.
fn innermost(branch: &Value) -> Vec<&Value> {
    match UNIONS.iter().find(|keyword| branch[keyword].is_array()) {
        Some(keyword) => items(&branch[keyword]).flat_map(innermost).collect(),
        None => vec![branch],
    }
}

fn is_free_text(branch: &Value) -> bool {
    branch["type"] == "string" && branch.get("enum").is_none() && branch.get("const").is_none()
}

/// `inner` is the mapping of the union's other branches.
fn box_text(branches: &mut Value, inner: Mapping) -> Mapping {
    let Some(text) = items(branches).position(is_free_text) else {
        return inner;
    };
    let others = items(branches).enumerate().filter(|(at, _)| *at != text);
    let others: Vec<&Value> = others.flat_map(|(_, it)| innermost(it)).collect();
    let has_fields = |branch: &&Value| branch["properties"].is_object();
    let is_in_the_way = |branch: &&Value| {
        let types = type_names(branch);
        types.is_empty() || types.contains(&"string") || branch["properties"].get(KEY).is_some()
    };
    if !others.iter().any(has_fields) || others.iter().any(is_in_the_way) {
        return inner;
    }
    branches[text] = json!({
        "type": "object",
        "properties": {KEY: branches[text].take()},
        "required": [KEY],
        "additionalProperties": false,
    });
    Mapping::Boxed {
        key: KEY.into(),
        inner: inner.into(),
    }
}
