//! `unwrapped`: an object whose only field is another object is shown as that other.

use serde_json::Value;

use super::Obstacle;
use super::mapping::{Field, IfAbsent, Mapping};
use super::nullable::{has_meaningful_null, without_null};
use super::shape::{has_own_default, is_open, is_plain_object};
use super::walker::{Walker, describe, fields_mut};
use crate::json::string;
use crate::schema::Path;
use crate::schema::keywords::{Keywords, required};

pub fn apply(schema: &mut Value, obstacles: &mut Vec<Obstacle>) -> Mapping {
    Walker::new(unwrap, obstacles).walk(schema, &Path::root())
}

/// Why some call could not be written without this wrapper, if so.
fn obstacle(
    wrapper: &Keywords,
    name: &str,
    field: &Value,
    inner: &Keywords,
) -> Option<&'static str> {
    let is_required = required(wrapper).any(|it| it == name);
    let is_nullable = without_null(field).is_some();
    if is_open(wrapper) || required(wrapper).any(|it| it != name) {
        Some("the object around it takes other keys too")
    } else if has_meaningful_null(field) {
        Some("null means something there")
    } else if !is_required && has_own_default(field) {
        Some("it has a default of its own")
    } else if (!is_required || is_nullable) && required(inner).next().is_some() {
        Some("it may be left out or null, though it has required fields")
    } else {
        None
    }
}

fn unwrap(walker: &mut Walker, object: &mut Keywords, path: &Path) -> Mapping {
    let mut fields = Vec::new();
    for (name, field, _) in fields_mut(object) {
        let inner = walker.walk(field, &path.key(name));
        fields.push((name.to_owned(), inner));
    }
    if let [(name, mapping)] = &fields[..] {
        let field = &object["properties"][name];
        let plain = without_null(field).unwrap_or(field.clone());
        if let Some(inner) = plain.as_object().filter(|_| is_plain_object(&plain)) {
            match obstacle(object, name, field, inner) {
                Some(reason) => walker.leave(&path.key(name), reason),
                None => return replace(object, name, inner.clone(), mapping.clone()),
            }
        }
    }
    let in_place = |(name, inner): (String, _)| Field::in_place(&name, inner);
    Mapping::object(fields.into_iter().map(in_place).collect())
}

fn replace(wrapper: &mut Keywords, name: &str, inner: Keywords, mapping: Mapping) -> Mapping {
    let if_absent = match required(wrapper).next() {
        Some(_) => IfAbsent::EmptyObject,
        None => IfAbsent::Omit,
    };
    let [outside, inside] = [&*wrapper, &inner].map(|it| it.get("description").map(string));
    let mut outer = std::mem::replace(wrapper, inner);
    // The wrapper's own type may allow null.
    for keyword in ["type", "$defs"] {
        wrapper.extend(outer.shift_remove_entry(keyword));
    }
    let descriptions = [&outside, &inside].map(|it| it.as_deref().unwrap_or_default());
    describe(wrapper, &descriptions);
    Mapping::Wrapper {
        name: name.into(),
        inner: mapping.into(),
        if_absent,
    }
}
