//! What a rewrite may do with one part of an expanded schema.

use serde_json::Value;

use crate::json::items;
use crate::schema::keywords::{Keywords, UNIONS, required};

/// Keywords that test a value as a whole, so that moving its parts would change their meaning.
const WHOLE_VALUE_TESTS: [&str; 16] = [
    "allOf",
    "const",
    "contains",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "enum",
    "if",
    "maxProperties",
    "minProperties",
    "not",
    "patternProperties",
    "prefixItems",
    "propertyNames",
    "unevaluatedItems",
    "unevaluatedProperties",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// It is never an object or an array.
    Scalar,
    /// An object that lists its fields.
    Object,
    List,
    Map,
    /// With its keyword.
    Union(&'static str),
    Recursive,
    /// Anything else, which no rewrite reaches into.
    Opaque,
}

fn is_container(value: &Value) -> bool {
    value.is_object() || value.is_array()
}

/// The names under `type`; none if any type will do.
pub fn type_names(schema: &Value) -> Vec<&str> {
    let names = [&schema["type"]].into_iter().chain(items(&schema["type"]));
    names.filter_map(Value::as_str).collect()
}

fn is_scalar(schema: &Value) -> bool {
    let types = type_names(schema);
    let by_type = !types.is_empty() && !types.contains(&"object") && !types.contains(&"array");
    let by_constant = schema.get("const").is_some_and(|it| !is_container(it));
    let by_choices = schema["enum"].is_array() && !items(&schema["enum"]).any(is_container);
    by_type || by_constant || by_choices
}

impl Shape {
    pub fn of(schema: &Value) -> Self {
        let has = |keyword: &&str| schema.get(keyword).is_some();
        if is_scalar(schema) {
            return Self::Scalar;
        }
        if has(&"$ref") {
            return Self::Recursive;
        }
        if WHOLE_VALUE_TESTS.iter().any(has) {
            return Self::Opaque;
        }
        let has_fields = schema["properties"]
            .as_object()
            .is_some_and(|it| !it.is_empty());
        let has_values = schema["additionalProperties"]
            .as_object()
            .is_some_and(|it| !it.is_empty());
        let mut shapes: Vec<Self> = UNIONS.into_iter().filter(has).map(Self::Union).collect();
        let has_own_keys = ["required", "additionalProperties"].iter().any(has);
        if !shapes.is_empty() && has_own_keys {
            return Self::Opaque;
        }
        shapes.extend(has_fields.then_some(Self::Object));
        shapes.extend(has_values.then_some(Self::Map));
        shapes.extend(schema["items"].is_object().then_some(Self::List));
        match shapes[..] {
            [only] => only,
            _ => Self::Opaque,
        }
    }
}

/// Whether it lists its fields, can be nothing but an object, and needs no key that it omits.
pub fn is_plain_object(schema: &Value) -> bool {
    let is_listed = |name: &str| schema["properties"].get(name).is_some();
    Shape::of(schema) == Shape::Object
        && matches!(type_names(schema)[..], [] | ["object"])
        && schema
            .as_object()
            .is_some_and(|it| required(it).all(is_listed))
}

/// Whether an object says that it takes keys beside those that it lists.
pub fn is_open(object: &Keywords) -> bool {
    object
        .get("additionalProperties")
        .is_some_and(|others| others != false)
}

/// The indexes of the branches that may be objects or arrays.
pub fn containers(branches: &Value) -> Vec<usize> {
    let indexed = items(branches).enumerate();
    let containers = indexed.filter(|(_, branch)| Shape::of(branch) != Shape::Scalar);
    containers.map(|(index, _)| index).collect()
}

/// The one text that a required field can have.
fn constant<'a>(object: &'a Value, name: &str) -> Option<&'a str> {
    let field = &object["properties"][name];
    let only_choice = match field["enum"].as_array().map(Vec::as_slice) {
        Some([only]) => Some(only),
        _ => None,
    };
    let is_required = items(&object["required"]).any(|it| it == name);
    let constant = field.get("const").or(only_choice)?.as_str();
    constant.filter(|_| is_required && Shape::of(object) == Shape::Object)
}

/// The field that tells a union's [`containers`] apart, and its value in each of them.
pub fn tags(branches: &Value) -> Option<(String, Vec<String>)> {
    let objects: Vec<&Value> = containers(branches)
        .iter()
        .map(|it| &branches[it])
        .collect();
    let mut names = objects.first()?["properties"].as_object()?.keys();
    names.find_map(|name| {
        let mut values: Vec<String> = Vec::new();
        for object in &objects {
            let value = constant(object, name)?;
            if values.iter().any(|known| known == value) {
                return None;
            }
            values.push(value.into());
        }
        Some((name.clone(), values))
    })
}

/// Whether an object's default says other than its fields' own do. It would be lost with the object.
pub fn has_own_default(object: &Value) -> bool {
    let mut entries = object["default"].as_object().into_iter().flatten();
    entries.any(|(name, value)| {
        let field = &object["properties"][name];
        field["default"] != *value
    })
}
