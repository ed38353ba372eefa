//! A schema as a numbered list of definitions, with every reference resolved to a number.
//!
//! The whole schema is definition 0. Each target of a reference and each branch of a union is
//! another, so that the validator can be asked about one branch alone.

use std::collections::HashMap;

use jsonschema::Draft;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::discriminator::spell_out_tags;
use super::keywords::{Keywords, UNIONS, allows_nothing, descendants, subschemas_mut};
use super::{dialect, pattern};

/// The validator gets the definitions as the properties of one object.
const REFERENCE_PREFIX: &str = "#/properties/";
/// Keywords that only serve references, and would mislead once those are numbers.
const ADDRESSES: [&str; 8] = [
    "$anchor",
    "$defs",
    "$dynamicAnchor",
    "$id",
    "$recursiveAnchor",
    "$schema",
    "definitions",
    "id",
];

pub(super) struct Definitions {
    pub draft: Draft,
    pub list: Vec<Value>,
    /// The list of branches of every `anyOf` and `oneOf`.
    pub unions: Vec<Vec<Value>>,
    pub unchecked_patterns: Vec<String>,
}

/// A subschema, and the resource that its own `#` means.
#[derive(Clone, Copy)]
struct Target<'a> {
    schema: &'a Value,
    base: &'a Value,
}

struct Collector<'a> {
    root: &'a Value,
    definitions: Definitions,
    /// The number of each target so far, by its address in `root`.
    numbers: HashMap<*const Value, usize>,
    pending: Vec<(usize, Target<'a>)>,
}

fn reference_to(number: usize) -> Value {
    format!("{REFERENCE_PREFIX}{number}").into()
}

/// The definition that a `$ref` names.
pub(super) fn referred(reference: &Value) -> Option<usize> {
    reference
        .as_str()?
        .strip_prefix(REFERENCE_PREFIX)?
        .parse()
        .ok()
}

impl Definitions {
    pub fn collect(root: &Value) -> Self {
        // The validator needs `if`, which came with draft 7.
        let draft = match dialect::draft(root) {
            Draft::Draft4 => Draft::Draft7,
            draft => draft,
        };
        let definitions = Self {
            draft,
            list: Vec::new(),
            unions: Vec::new(),
            unchecked_patterns: Vec::new(),
        };
        let mut collector = Collector {
            root,
            definitions,
            numbers: HashMap::new(),
            pending: Vec::new(),
        };
        collector.number(Target {
            schema: root,
            base: root,
        });
        while let Some((number, target)) = collector.pending.pop() {
            let mut definition = target.schema.clone();
            collector.convert(&mut definition, target.base);
            collector.definitions.list[number] = definition;
        }
        collector.definitions
    }
}

impl<'a> Collector<'a> {
    fn number(&mut self, target: Target<'a>) -> usize {
        *self.numbers.entry(target.schema).or_insert_with(|| {
            let number = self.definitions.list.len();
            self.definitions.list.push(Value::Null);
            self.pending.push((number, target));
            number
        })
    }

    fn resource(&self, id: &str) -> Option<&'a Value> {
        let has_id = |part: &&Value| {
            let own = part["$id"]
                .as_str()
                .or(part["id"].as_str())
                .unwrap_or_default()
                .trim_end_matches('#');
            own == id || own.ends_with(&format!("/{}", id.trim_start_matches('/')))
        };
        descendants(self.root).find(has_id)
    }

    fn resolve(&self, reference: &str, base: &'a Value) -> Option<Target<'a>> {
        let (id, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let base = if id.is_empty() {
            base
        } else {
            self.resource(id)?
        };
        let fragment = percent_decode_str(fragment).decode_utf8_lossy();
        let schema = if fragment.is_empty() || fragment.starts_with('/') {
            base.pointer(&fragment)
                .or_else(|| self.root.pointer(&fragment))?
        } else {
            let as_id = format!("#{fragment}");
            let is_anchor = |part: &&Value| {
                part["$anchor"] == *fragment
                    || part["$dynamicAnchor"] == *fragment
                    || part["$id"] == as_id
                    || part["id"] == as_id
            };
            descendants(base).find(is_anchor)?
        };
        Some(Target { schema, base })
    }

    fn convert(&mut self, schema: &mut Value, base: &'a Value) {
        let own_id = schema["$id"].as_str().filter(|id| !id.starts_with('#'));
        let base = own_id.and_then(|id| self.resource(id)).unwrap_or(base);
        let Some(keywords) = schema.as_object_mut() else {
            return;
        };
        keywords.retain(|keyword, _| !ADDRESSES.contains(&keyword.as_str()));
        dialect::standardize_keywords(keywords, self.definitions.draft);
        dialect::expand_nullable(keywords);
        self.convert_patterns(keywords);
        self.convert_reference(keywords, base);

        spell_out_tags(keywords, self.root);
        keywords.shift_remove("discriminator");
        for (keyword, value) in keywords.iter_mut() {
            if UNIONS.contains(&keyword.as_str())
                && let Value::Array(branches) = value
            {
                self.convert_union(branches, base);
                continue;
            }
            for subschema in subschemas_mut(keyword, value) {
                self.convert(subschema, base);
            }
        }
    }

    /// A reference that leads nowhere stays, for the validator to name.
    fn convert_reference(&mut self, keywords: &mut Keywords, base: &'a Value) {
        for keyword in ["$ref", "$dynamicRef", "$recursiveRef"] {
            let reference = keywords.get(keyword).and_then(Value::as_str);
            let Some(target) = reference.and_then(|reference| self.resolve(reference, base)) else {
                continue;
            };
            keywords.shift_remove(keyword);
            keywords.insert("$ref".into(), reference_to(self.number(target)));
        }
    }

    fn convert_union(&mut self, branches: &mut Vec<Value>, base: &'a Value) {
        if !branches.iter().all(allows_nothing) {
            branches.retain(|branch| !allows_nothing(branch));
        }
        for branch in branches.iter_mut() {
            self.convert(branch, base);
            let number = self.definitions.list.len();
            self.definitions.list.push(branch.take());
            *branch = json!({"$ref": reference_to(number)});
        }
        self.definitions.unions.push(branches.to_vec());
    }

    fn compilable(&mut self, written: &str) -> Option<String> {
        let pattern = pattern::compilable(written);
        if pattern.is_none() {
            self.definitions.unchecked_patterns.push(written.into());
        }
        pattern
    }

    fn convert_patterns(&mut self, keywords: &mut Keywords) {
        if let Some(Value::String(written)) = keywords.get_mut("pattern") {
            match self.compilable(written) {
                Some(pattern) => *written = pattern,
                None => {
                    keywords.shift_remove("pattern");
                }
            }
        }
        let Some(Value::Object(by_pattern)) = keywords.get_mut("patternProperties") else {
            return;
        };
        let mut is_complete = true;
        for (written, schema) in std::mem::take(by_pattern) {
            match self.compilable(&written) {
                Some(pattern) => {
                    by_pattern.insert(pattern, schema);
                }
                None => is_complete = false,
            }
        }
        // Keys that the lost pattern allowed must not be refused.
        if !is_complete {
            keywords.shift_remove("additionalProperties");
        }
    }
}
