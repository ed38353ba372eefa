//! Rewrites a schema into the plain subset that Gemma's templates show.
//!
//! A union of objects becomes one object with the fields of all. What has no plain form, such as a
//! recursive reference or a union of types, stays as it is, and is then found to be lost.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use super::keywords::{Keywords, UNIONS, allows_nothing, is_recursive, merge, required, type_of};
use super::limits::{MAX_INLINED_BYTES, MAX_INLINED_DEPTH, MAX_INLINED_PARTS};
use super::{Path, Step, standardize};
use crate::json::{self, size};
use crate::{Result, bad_input};

/// A schema in the plain subset.
pub(crate) struct Simplified {
    pub schema: Value,
    /// The fields that some branches of a union require, and that are shown as optional.
    pub conditionally_required: Vec<Path>,
    /// Whether it is other than at schema revision 0, when no union became one object.
    pub is_revised: bool,
}

struct Simplifier<'a> {
    root: &'a Value,
    /// The references being expanded, to catch a cycle.
    open: Vec<String>,
    /// How many recursive references may be open at once; `None` expands each until it meets
    /// itself.
    max_recursive: Option<usize>,
    /// Whether each reference that has been asked about leads back to itself.
    recursive: HashMap<String, bool>,
    parts: usize,
    bytes: usize,
    conditionally_required: Vec<Path>,
    is_revised: bool,
}

pub(crate) fn simplify(written: &Value) -> Result<Simplified> {
    let root = standardize(written);
    // Definitions that all refer to each other can be entered in any order, which soon makes more
    // parts than the limit. They are then shown less deeply.
    let mut simplified = simplify_within(&root, None)
        .or_else(|_| simplify_within(&root, Some(2)))
        .or_else(|_| simplify_within(&root, Some(1)))?;
    simplified.is_revised |= root != *written;
    Ok(simplified)
}

fn simplify_within(root: &Value, max_recursive: Option<usize>) -> Result<Simplified> {
    let mut simplifier = Simplifier {
        root,
        open: vec!["#".into()],
        max_recursive,
        recursive: HashMap::new(),
        parts: 0,
        bytes: 0,
        conditionally_required: Vec::new(),
        is_revised: false,
    };
    let mut simple = simplifier.simplify(root, &Path::root(), 0)?;
    simple.entry("type").or_insert(json!("object"));
    let Simplifier {
        mut conditionally_required,
        is_revised,
        ..
    } = simplifier;
    conditionally_required.sort();
    conditionally_required.dedup();
    Ok(Simplified {
        schema: simple.into(),
        conditionally_required,
        is_revised,
    })
}

/// The schema as Gemma's templates are given it: with references inlined, and no `allOf`.
pub fn simplify_schema(root: &Value) -> Result<Value> {
    Ok(simplify(root)?.schema)
}

fn is_null(schema: &Keywords) -> bool {
    schema.get("type").is_some_and(|name| name == "null")
}

fn fields(schema: &Keywords) -> Option<&Keywords> {
    let is_whole = !["$ref", "anyOf", "oneOf"]
        .iter()
        .any(|keyword| schema.contains_key(*keyword));
    let is_object = schema.get("type").is_some_and(|name| name == "object");
    if is_whole && is_object {
        schema.get("properties")?.as_object()
    } else {
        None
    }
}

/// One enum, for branches that only list values of one type.
fn merge_enums(branches: &[Keywords]) -> Option<Keywords> {
    let mut merged = branches.first()?.clone();
    merged.retain(|keyword, _| keyword == "type");
    let mut values = Vec::new();
    for branch in branches {
        if branch.get("type") != merged.get("type") {
            return None;
        }
        values.extend(branch.get("enum")?.as_array()?.iter().cloned());
    }
    merged.insert("enum".into(), values.into());
    Some(merged)
}

/// Gives the schema the single `type` that the templates branch on, where one follows from it.
fn state_type(schema: &mut Keywords) {
    if let Some(value) = schema.shift_remove("const") {
        schema.insert("enum".into(), json!([value]));
    }
    let mut types: Vec<Value> = match (
        schema.get("type"),
        schema.get("enum").and_then(Value::as_array),
    ) {
        (Some(Value::Array(types)), _) => types.clone(),
        (Some(single), _) => vec![single.clone()],
        (None, Some(values)) => values.iter().map(|value| type_of(value).into()).collect(),
        (None, None) if schema.contains_key("properties") => vec![json!("object")],
        (None, None) if schema.contains_key("items") => vec![json!("array")],
        (None, None) => Vec::new(),
    };
    let is_nullable =
        types.iter().any(|name| name == "null") && types.iter().any(|name| name != "null");
    if is_nullable {
        types.retain(|name| name != "null");
    }
    types.dedup();
    let [single] = &types[..] else { return };
    schema.insert("type".into(), single.clone());
    if is_nullable {
        schema.insert("nullable".into(), true.into());
    }
    // Without this, the template lists the object's keywords as if they were its properties.
    if single == "object" {
        schema.entry("properties").or_insert(json!({}));
    }
}

impl Simplifier<'_> {
    fn simplify(&mut self, schema: &Value, path: &Path, depth: usize) -> Result<Keywords> {
        self.parts += 1;
        if self.parts > MAX_INLINED_PARTS
            || depth > MAX_INLINED_DEPTH
            || self.bytes > MAX_INLINED_BYTES
        {
            return Err(bad_input!(
                "with its references inlined, the schema is over the limit of \
                 {MAX_INLINED_PARTS} parts, {MAX_INLINED_DEPTH} levels or {} MiB",
                MAX_INLINED_BYTES >> 20
            ));
        }
        let mut simple = self.own_keywords(schema, path, depth)?;
        self.inline_reference(&mut simple, schema, path, depth)?;
        for keyword in ["allOf"].into_iter().chain(UNIONS) {
            let Some(parts) = schema[keyword].as_array() else {
                continue;
            };
            let is_wanted = |part: &&Value| keyword == "allOf" || !allows_nothing(part);
            self.is_revised |= parts.iter().any(|part| !is_wanted(&part));
            let parts = parts
                .iter()
                .filter(is_wanted)
                .map(|part| self.simplify(part, path, depth + 1));
            let mut parts = parts.collect::<Result<Vec<_>>>()?;
            if keyword != "allOf" {
                let Some(merged) = self.merge_branches(parts, path) else {
                    continue;
                };
                parts = vec![merged];
            }
            simple.shift_remove(keyword);
            for part in parts {
                merge(&mut simple, part);
            }
        }
        state_type(&mut simple);
        Ok(simple)
    }

    fn own_keywords(&mut self, schema: &Value, path: &Path, depth: usize) -> Result<Keywords> {
        let mut simple = Keywords::new();
        for (keyword, value) in schema.as_object().into_iter().flatten() {
            let value = match (keyword.as_str(), value) {
                ("$defs" | "definitions", _) => continue,
                ("properties", Value::Object(written)) => {
                    let mut fields = Map::new();
                    for (name, field) in written {
                        self.bytes += name.len();
                        fields.insert(
                            name.clone(),
                            self.simplify(field, &path.key(name), depth + 1)?.into(),
                        );
                    }
                    fields.into()
                }
                ("items", Value::Object(_)) => self
                    .simplify(value, &path.then(Step::AnyIndex), depth + 1)?
                    .into(),
                _ => {
                    self.bytes += keyword.len() + size(value);
                    value.clone()
                }
            };
            simple.insert(keyword.clone(), value);
        }
        Ok(simple)
    }

    fn inline_reference(
        &mut self,
        simple: &mut Keywords,
        schema: &Value,
        path: &Path,
        depth: usize,
    ) -> Result<()> {
        let Some(reference) = schema["$ref"].as_str() else {
            return Ok(());
        };
        let Some(target) = json::target(self.root, &schema["$ref"]) else {
            return Ok(());
        };
        if self.open.iter().any(|open| open == reference) || self.is_too_deep_for(reference) {
            if let Some(name) = target.get("type") {
                simple.insert("type".into(), name.clone());
            }
            return Ok(());
        }
        self.open.push(reference.to_owned());
        simple.shift_remove("$ref");
        merge(simple, self.simplify(target, path, depth + 1)?);
        self.open.pop();
        Ok(())
    }

    fn is_too_deep_for(&mut self, reference: &str) -> bool {
        let Some(max_recursive) = self.max_recursive else {
            return false;
        };
        let known = self.recursive.entry(reference.into());
        let is_recursive = *known.or_insert_with(|| is_recursive(self.root, reference));
        let open = self.open[1..].iter().filter(|open| self.recursive[*open]);
        is_recursive && open.count() >= max_recursive
    }

    /// One schema for a union of objects or of enums, or one that only adds null to a type.
    fn merge_branches(&mut self, mut branches: Vec<Keywords>, path: &Path) -> Option<Keywords> {
        let is_nullable = branches.iter().any(is_null);
        branches.retain(|branch| !is_null(branch));
        let mut merged = match &branches[..] {
            [] => return None,
            [only] => only.clone(),
            _ => merge_enums(&branches).or_else(|| self.merge_objects(&branches, path))?,
        };
        if is_nullable {
            merged.insert("nullable".into(), true.into());
        }
        Some(merged)
    }

    /// One object with the fields of every branch. It requires those that every branch requires.
    fn merge_objects(&mut self, branches: &[Keywords], path: &Path) -> Option<Keywords> {
        let fields_by_branch = branches.iter().map(fields).collect::<Option<Vec<_>>>()?;
        if fields_by_branch.iter().all(|fields| fields.is_empty()) {
            return None;
        }
        self.is_revised = true;

        let mut properties = Keywords::new();
        for name in fields_by_branch.iter().flat_map(|fields| fields.keys()) {
            if !properties.contains_key(name) {
                let versions = fields_by_branch
                    .iter()
                    .filter_map(|fields| fields.get(name)?.as_object());
                properties.insert(
                    name.clone(),
                    self.merge_field(versions, &path.key(name)).into(),
                );
            }
        }
        let mut always = Vec::new();
        for name in branches.iter().flat_map(required) {
            if !branches
                .iter()
                .all(|branch| required(branch).any(|other| other == name))
            {
                self.conditionally_required.push(path.key(name));
            } else if !always.contains(&name) {
                always.push(name);
            }
        }
        let mut merged = Keywords::new();
        merged.insert("type".into(), json!("object"));
        merged.insert("properties".into(), properties.into());
        if !always.is_empty() {
            merged.insert("required".into(), json!(always));
        }
        if branches
            .iter()
            .any(|branch| branch.get("nullable") == Some(&Value::Bool(true)))
        {
            merged.insert("nullable".into(), true.into());
        }
        Some(merged)
    }

    /// One schema for a field that several branches have. A tag's constants become one enum.
    fn merge_field<'a>(
        &mut self,
        versions: impl Iterator<Item = &'a Keywords>,
        path: &Path,
    ) -> Keywords {
        let mut description = None;
        let mut distinct: Vec<Keywords> = Vec::new();
        for version in versions {
            description = description.or(version.get("description"));
            let mut version = version.clone();
            version.retain(|keyword, _| {
                !["description", "title", "default"].contains(&keyword.as_str())
            });
            if !distinct.contains(&version) {
                distinct.push(version);
            }
        }
        let mut merged = self
            .merge_branches(distinct.clone(), path)
            .unwrap_or_else(|| {
                // What they agree on is shown, and the rest is lost as a union.
                let mut shared = distinct.first().cloned().unwrap_or_default();
                shared.retain(|keyword, value| {
                    distinct
                        .iter()
                        .all(|version| version.get(keyword) == Some(value))
                });
                shared.insert("anyOf".into(), json!(distinct));
                state_type(&mut shared);
                shared
            });
        if let Some(description) = description {
            merged.insert("description".into(), description.clone());
        }
        merged
    }
}
