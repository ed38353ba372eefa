//! `flat`: the fields of a nested object stand in its place, named like `address_city`.
//!
//! A list stays a list, and the objects inside each of its items are lifted to the top of that item.

use std::collections::HashSet;

use serde_json::{Map, Value};

use super::Obstacle;
use super::mapping::{Field, IfAbsent, Mapping, Source};
use super::nullable::{has_meaningful_null, without_null};
use super::shape::{Shape, containers, has_own_default, is_open, is_plain_object, type_names};
use super::walker::{Walker, describe, fields_mut, set_required};
use crate::json::string;
use crate::schema::Path;
use crate::schema::keywords::{Keywords, descendants, required};

pub fn apply(schema: &mut Value, obstacles: &mut Vec<Obstacle>) -> Mapping {
    let mut walker = Walker::new(flatten, obstacles);
    let has_nested_fields = |part: &Value| !std::ptr::eq(part, schema) && may_have_fields(part);
    if Shape::of(schema) == Shape::Opaque && descendants(schema).any(has_nested_fields) {
        walker.leave(&Path::root(), CONDITIONS);
    } else if let Shape::Union(_) = Shape::of(schema) {
        walker.leave(&Path::root(), UNION);
    }
    walker.walk(schema, &Path::root())
}

const CONDITIONS: &str = "it has conditions on its parts, or fixed places for them";
const UNION: &str = "it is a union";

/// The object that fields are lifted into, as it is built.
struct Host {
    properties: Map<String, Value>,
    required: Vec<String>,
    /// Every name in use, those of the objects that are lifted away included.
    taken: HashSet<String>,
}

/// The objects between a field and its host.
#[derive(Clone, Default)]
struct Ancestry {
    names: Vec<String>,
    /// The prefix of the innermost that may be left out.
    optional_prefix: Option<String>,
    /// Whether all inside that one are required.
    is_needed_there: bool,
}

fn may_have_fields(schema: &Value) -> bool {
    schema.get("properties").is_some()
        || schema.get("$ref").is_some()
        || type_names(schema).contains(&"object")
}

/// The object in a field if it can be lifted, or else why not; `Ok(None)` if there is none.
fn liftable(field: &Value, is_required: bool) -> Result<Option<Keywords>, &'static str> {
    let plain = without_null(field).unwrap_or(field.clone());
    if !descendants(&plain).any(may_have_fields) {
        return Ok(None);
    }
    match (Shape::of(&plain), plain.as_object()) {
        (Shape::Scalar, _) | (_, None) => Ok(None),
        (Shape::List, _) => Err("it is a list"),
        (Shape::Recursive, _) => Err("it is recursive"),
        (Shape::Union(keyword), _) if containers(&plain[keyword]).is_empty() => Ok(None),
        (Shape::Union(_), _) => Err(UNION),
        (Shape::Object, Some(object)) if is_open(object) => Err("it takes other keys too"),
        (Shape::Object, _) if !is_plain_object(&plain) => Err(CONDITIONS),
        (Shape::Object, _) if !is_required && has_meaningful_null(field) => {
            Err("null means something there")
        }
        (Shape::Object, _) if !is_required && has_own_default(&plain) => {
            Err("it has a default of its own")
        }
        (Shape::Object, Some(object)) => Ok(Some(object.clone())),
        (Shape::Opaque, _) if descendants(&plain).any(|it| it.get("properties").is_some()) => {
            Err(CONDITIONS)
        }
        (Shape::Map | Shape::Opaque, _) => Err("its keys are free"),
    }
}

impl Host {
    fn new_key(&mut self, names: &[String]) -> String {
        let numbered = (2..).map(|number| format!("{}_{number}", names.join("_")));
        let candidates = [names.join("_"), names.join("__")].into_iter();
        let mut candidates = candidates.chain(numbered);
        let free = candidates.find(|key| self.taken.insert(key.clone()));
        free.unwrap_or_default()
    }

    /// Adds the fields of `object`, which is the host itself or was nested in it.
    fn add_all(
        &mut self,
        walker: &mut Walker,
        object: &mut Keywords,
        path: &Path,
        above: &Ancestry,
    ) -> Vec<Field> {
        let mut fields = Vec::new();
        for (name, field, is_required) in fields_mut(object) {
            let path = path.key(name);
            let mut ancestry = above.clone();
            ancestry.names.push(name.into());
            ancestry.is_needed_there &= is_required;
            let nested = liftable(field, is_required).unwrap_or_else(|reason| {
                walker.leave(&path, reason);
                None
            });
            let is_nullable = without_null(field).is_some();
            let if_absent = match (&nested, is_required, is_nullable) {
                (None, ..) | (_, false, _) => IfAbsent::Omit,
                (Some(_), true, true) => IfAbsent::Null,
                (Some(_), true, false) => IfAbsent::EmptyObject,
            };
            let source = match nested {
                Some(nested) => self.lift(walker, nested, &path, ancestry, if_absent),
                None => self.add(walker, field.take(), &path, &ancestry),
            };
            fields.push(Field {
                name: name.into(),
                source,
                if_absent,
            });
        }
        fields
    }

    fn lift(
        &mut self,
        walker: &mut Walker,
        mut nested: Keywords,
        path: &Path,
        mut ancestry: Ancestry,
        if_absent: IfAbsent,
    ) -> Source {
        if if_absent != IfAbsent::EmptyObject {
            ancestry.optional_prefix = Some(ancestry.names.join("_"));
            ancestry.is_needed_there = true;
        }
        let first = self.properties.len();
        let lifted = self.add_all(walker, &mut nested, path, &ancestry);
        // The object's own description is said once, with the first of its fields.
        let outside = nested.get("description").map(string).unwrap_or_default();
        if let Some(Value::Object(field)) = self.properties.values_mut().nth(first) {
            let own = field.get("description").map(string).unwrap_or_default();
            describe(field, &[&outside, &own]);
        }
        Source::Lifted { lifted }
    }

    fn add(
        &mut self,
        walker: &mut Walker,
        mut field: Value,
        path: &Path,
        ancestry: &Ancestry,
    ) -> Source {
        let key = match &ancestry.names[..] {
            [own] => own.clone(),
            names => self.new_key(names),
        };
        let inner = walker.walk(&mut field, path);
        match (&ancestry.optional_prefix, field.as_object_mut()) {
            _ if !ancestry.is_needed_there => {}
            (None, _) => self.required.push(key.clone()),
            (Some(prefix), Some(field)) => {
                let own = field.get("description").map(string).unwrap_or_default();
                let condition = format!("Required if any {prefix}_ field is given.");
                describe(field, &[&own, &condition]);
            }
            (Some(_), None) => {}
        }
        self.properties.insert(key.clone(), field);
        Source::Key { key, inner }
    }
}

fn flatten(walker: &mut Walker, object: &mut Keywords, path: &Path) -> Mapping {
    let own_names = fields_mut(object).into_iter();
    let mut taken: HashSet<String> = own_names.map(|(name, ..)| name.into()).collect();
    let unlisted = required(object).filter(|name| taken.insert((*name).into()));
    let mut host = Host {
        properties: Map::new(),
        required: unlisted.map(String::from).collect(),
        taken,
    };
    let top = Ancestry {
        is_needed_there: true,
        ..Ancestry::default()
    };
    let fields = host.add_all(walker, object, path, &top);
    let is_lifted = |field: &Field| matches!(field.source, Source::Lifted { .. });
    if fields.iter().any(is_lifted) {
        set_required(object, host.required);
        // Gemini's list of the fields would name those that are gone.
        object.shift_remove("propertyOrdering");
    }
    object.insert("properties".into(), host.properties.into());
    Mapping::object(fields)
}
