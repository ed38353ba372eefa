//! Takes a pass to each object of a schema that a call's shape alone can lead back to.

use serde_json::Value;

use super::Obstacle;
use super::mapping::Mapping;
use super::shape::{Shape, containers, tags};
use crate::json::items;
use crate::schema::keywords::{Keywords, required};
use crate::schema::{Path, Step};

/// Rewrites one object that lists its fields. It calls [`Walker::walk`] on those that it keeps.
type Rule = fn(&mut Walker, &mut Keywords, &Path) -> Mapping;

/// Rewrites the branches of an `anyOf`, given the mapping of what is inside them.
type AnyOfRule = fn(&mut Value, Mapping) -> Mapping;

pub struct Walker<'a> {
    rule: Rule,
    any_of_rule: AnyOfRule,
    obstacles: &'a mut Vec<Obstacle>,
}

impl<'a> Walker<'a> {
    pub fn new(rule: Rule, obstacles: &'a mut Vec<Obstacle>) -> Self {
        Self {
            rule,
            any_of_rule: |_, inner| inner,
            obstacles,
        }
    }

    pub fn with_any_of_rule(self, any_of_rule: AnyOfRule) -> Self {
        Self {
            any_of_rule,
            ..self
        }
    }

    /// Notes what the pass has to leave as it is.
    pub fn leave(&mut self, path: &Path, reason: &'static str) {
        let path = path.clone();
        self.obstacles.push(Obstacle { path, reason });
    }

    pub fn walk(&mut self, schema: &mut Value, path: &Path) -> Mapping {
        let default = schema.get("default").cloned();
        let examples = schema.get("examples").cloned();
        let mapping = self.walk_by_shape(schema, path);
        let Some(keywords) = schema.as_object_mut().filter(|_| mapping != Mapping::Same) else {
            return mapping;
        };
        // These hold values in the old form, which a model would copy.
        keywords.shift_remove("example");
        if let Some(default) = default {
            match mapping.forward(&default) {
                Some(shown) => keywords.insert("default".into(), shown),
                None => keywords.shift_remove("default"),
            };
        }
        if let Some(examples) = examples {
            let shown = items(&examples).filter_map(|example| mapping.forward(example));
            keywords.insert("examples".into(), shown.collect());
        }
        mapping
    }

    fn walk_by_shape(&mut self, schema: &mut Value, path: &Path) -> Mapping {
        match Shape::of(schema) {
            Shape::Object => match schema.as_object_mut() {
                Some(object) => (self.rule)(self, object, path),
                None => Mapping::Same,
            },
            Shape::List => match self.walk(&mut schema["items"], &path.then(Step::AnyIndex)) {
                Mapping::Same => Mapping::Same,
                inner => Mapping::List {
                    inner: inner.into(),
                },
            },
            Shape::Map => {
                let values = &mut schema["additionalProperties"];
                match self.walk(values, &path.then(Step::AnyKey)) {
                    Mapping::Same => Mapping::Same,
                    inner => Mapping::Map {
                        inner: inner.into(),
                    },
                }
            }
            Shape::Union("anyOf") => {
                let inner = self.walk_union(&mut schema["anyOf"], path);
                // A type beside the union would hold the new branches to the old types.
                match schema.get("type") {
                    None => (self.any_of_rule)(&mut schema["anyOf"], inner),
                    Some(_) => inner,
                }
            }
            Shape::Union(keyword) => self.walk_union(&mut schema[keyword], path),
            Shape::Scalar | Shape::Recursive | Shape::Opaque => Mapping::Same,
        }
    }

    /// Only a value's type or its tag can say which branch to map it back by.
    fn walk_union(&mut self, branches: &mut Value, path: &Path) -> Mapping {
        let containers = containers(branches);
        if let [only] = containers[..] {
            return self.walk(&mut branches[only], path);
        }
        let Some((tag, values)) = tags(branches) else {
            return Mapping::Same;
        };
        let mut mapped = Vec::new();
        for (index, value) in containers.into_iter().zip(values) {
            match self.walk(&mut branches[index], path) {
                Mapping::Same => {}
                mapping => mapped.push((value, mapping)),
            }
        }
        if mapped.is_empty() {
            return Mapping::Same;
        }
        Mapping::Union {
            tag,
            branches: mapped,
        }
    }
}

/// Each field of an object: its name, its schema, and whether it is required.
pub fn fields_mut(object: &mut Keywords) -> Vec<(&str, &mut Value, bool)> {
    let needed: Vec<String> = required(object).map(String::from).collect();
    let fields = object.get_mut("properties").and_then(Value::as_object_mut);
    let fields = fields.into_iter().flatten();
    fields
        .map(|(name, field)| (name.as_str(), field, needed.contains(name)))
        .collect()
}

/// Replaces an object's `required`, which is left out if it is empty.
pub fn set_required(object: &mut Keywords, names: Vec<String>) {
    if names.is_empty() {
        object.shift_remove("required");
    } else {
        object.insert("required".into(), names.into());
    }
}

/// Makes a description of these parts, each a sentence of its own.
pub fn describe(schema: &mut Keywords, parts: &[&str]) {
    let mut sentences: Vec<&str> = parts.iter().map(|part| part.trim()).collect();
    sentences.retain(|sentence| !sentence.is_empty());
    sentences.dedup();
    let mut text = String::new();
    for sentence in sentences {
        if !text.is_empty() {
            text += if text.ends_with(['.', '!', '?', ':']) {
                " "
            } else {
                ". "
            };
        }
        text += sentence;
    }
    if !text.is_empty() {
        schema.insert("description".into(), text.into());
    }
}
