//! Rewrites for servers that take only a part of JSON Schema. Each allows every call that the
//! schema did.

use serde_json::{Map, Value, json};

use super::keywords::{Keywords, UNIONS, merge, required, rewrite_all, subschemas_mut};
use super::limits::{MAX_INLINED_BYTES, MAX_INLINED_DEPTH};
use crate::json::{items, size, target};

struct Inliner<'a> {
    root: &'a Value,
    /// The references being expanded, to catch a cycle.
    open: Vec<Value>,
    bytes: usize,
}

impl Inliner<'_> {
    /// The target of a reference, unless it recurs or the schema has grown too large.
    fn expand(&mut self, reference: &Value) -> Option<Keywords> {
        let is_over_limit = self.open.len() > MAX_INLINED_DEPTH || self.bytes > MAX_INLINED_BYTES;
        if is_over_limit || self.open.contains(reference) {
            return None;
        }
        let schema = target(self.root, reference)?;
        self.bytes += size(schema);
        let mut keywords = schema.as_object()?.clone();
        self.open.push(reference.clone());
        self.inline(&mut keywords);
        self.open.pop();
        Some(keywords)
    }

    fn inline(&mut self, keywords: &mut Keywords) {
        for (keyword, value) in keywords.iter_mut() {
            if ["$defs", "definitions"].contains(&keyword.as_str()) {
                continue;
            }
            let subschemas = subschemas_mut(keyword, value).into_iter();
            for subschema in subschemas.filter_map(Value::as_object_mut) {
                self.inline(subschema);
            }
        }
        if let Some(expanded) = keywords.get("$ref").and_then(|it| self.expand(it)) {
            keywords.shift_remove("$ref");
            merge(keywords, expanded);
        }
        let parts = keywords.shift_remove("allOf").unwrap_or_default();
        for part in items(&parts).filter_map(Value::as_object) {
            merge(keywords, part.clone());
        }
    }
}

/// The schema with each reference replaced by its target, and `allOf` merged. A recursive
/// reference stays.
pub fn inline_references(schema: &Value) -> Value {
    let Some(mut keywords) = schema.as_object().cloned() else {
        return schema.clone();
    };
    let mut inliner = Inliner {
        root: schema,
        open: vec![json!("#")],
        bytes: 0,
    };
    inliner.inline(&mut keywords);
    keywords.into()
}

/// The schema with `anyOf` for `oneOf`, and an `enum` for `const`.
pub fn with_basic_keywords(mut schema: Value) -> Value {
    rewrite_all(&mut schema, &mut |keywords| {
        if !keywords.contains_key("anyOf")
            && let Some(branches) = keywords.shift_remove("oneOf")
        {
            keywords.insert("anyOf".into(), branches);
        }
        if let Some(value) = keywords.shift_remove("const") {
            keywords.insert("enum".into(), json!([value]));
        }
    });
    schema
}

/// OpenAI refuses an object that has no `properties`, and an array that has no `items`.
pub fn add_empty_keywords(schema: &mut Value) {
    let has_type = |keywords: &Keywords, name: &str| {
        let types = keywords.get("type").unwrap_or(&Value::Null);
        types == name || items(types).any(|it| it == name)
    };
    rewrite_all(schema, &mut |keywords| {
        if has_type(keywords, "array") {
            keywords.entry("items").or_insert(json!({}));
        }
    });
    if let Some(root) = schema.as_object_mut() {
        root.entry("type").or_insert("object".into());
        root.entry("properties").or_insert(json!({}));
    }
}

/// Anthropic and OpenAI take only one object at the top. A union there becomes an object with the
/// fields of all its branches, and its description says which go together.
pub fn merge_top_level(schema: &Value) -> Value {
    let is_composed = ["allOf", "anyOf", "oneOf"]
        .iter()
        .any(|keyword| schema.get(keyword).is_some());
    if !is_composed {
        return schema.clone();
    }
    let Value::Object(mut root) = inline_references(schema) else {
        return schema.clone();
    };
    for keyword in UNIONS {
        if let Some(branches) = root.shift_remove(keyword) {
            merge_branches(&mut root, keyword, &branches);
        }
    }
    root.insert("type".into(), "object".into());
    root.into()
}

fn merge_branches(root: &mut Keywords, keyword: &str, branches: &Value) {
    let objects: Vec<&Keywords> = items(branches).filter_map(Value::as_object).collect();
    let mut forms: Map<String, Value> = Map::new();
    for branch in items(branches) {
        for (name, field) in branch["properties"].as_object().into_iter().flatten() {
            if let Value::Array(known) = forms.entry(name).or_insert(json!([]))
                && !known.contains(field)
            {
                known.push(field.clone());
            }
        }
    }
    for form in forms.values_mut() {
        *form = match form.get(1) {
            Some(_) => json!({"anyOf": form}),
            None => form[0].take(),
        };
    }
    let is_always_required = |name: &&str| {
        objects
            .iter()
            .all(|it| required(it).any(|own| own == *name))
    };
    let always: Vec<&str> = (objects.iter().take(1))
        .flat_map(|first| required(first))
        .filter(is_always_required)
        .collect();
    let own = root.get("description").and_then(Value::as_str);
    let description = format!("{} {}", own.unwrap_or_default(), json!({keyword: branches}));
    root.insert("description".into(), description.trim().into());
    let merged = [("properties", json!(forms)), ("required", json!(always))];
    merge(
        root,
        merged
            .into_iter()
            .map(|(key, it)| (key.into(), it))
            .collect(),
    );
}
