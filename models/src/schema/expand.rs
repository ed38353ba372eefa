//! A schema in one piece, which accepts just what it did: standard keywords, and each reference
//! replaced by its target. Only what recurs, or is too large, stays under `$defs`.

use std::collections::{HashMap, HashSet};

use jsonschema::Draft;
use serde_json::{Map, Value, json};

use super::Schema;
use super::definitions::{Definitions, referred};
use super::keywords::{Keywords, descendants, is_annotation, merge, subschemas_mut};
use super::limits::MAX_INLINED_DEPTH;
use crate::json::{items, size};

/// Definitions that use each other twice over would double a prompt at each level.
const MAX_ADDED_BYTES: usize = 256 << 10;

/// Keywords whose meaning depends on the others of their group that stand beside them.
const INTERDEPENDENT: [&[&str]; 4] = [
    &["additionalProperties", "patternProperties", "properties"],
    &["additionalItems", "items", "prefixItems"],
    &["contains", "maxContains", "minContains"],
    &["else", "if", "then"],
];

struct Expander<'a> {
    definitions: &'a Definitions,
    /// The definitions that are only the branches of unions.
    branches: HashSet<usize>,
    is_recursive: HashMap<usize, bool>,
    /// Those that stay under `$defs`, with their names there.
    kept: Vec<(usize, String)>,
    depth: usize,
    bytes: usize,
}

impl Schema {
    pub(crate) fn expanded(&self) -> Value {
        let definitions = &self.definitions;
        let branches = definitions.unions.iter().flatten();
        let mut expander = Expander {
            definitions,
            branches: branches.filter_map(|it| referred(&it["$ref"])).collect(),
            is_recursive: HashMap::new(),
            kept: Vec::new(),
            depth: 0,
            bytes: 0,
        };
        let mut root = expander.root();
        let mut kept = Map::new();
        while let Some((number, name)) = expander.kept.get(kept.len()).cloned() {
            kept.insert(name, expander.definition(number));
        }
        if let Some(keywords) = root.as_object_mut().filter(|_| !kept.is_empty()) {
            keywords.insert("$defs".into(), kept.into());
        }
        root
    }
}

impl Expander<'_> {
    /// The arguments' own fields are spelled out, even if they are a recursive definition's.
    fn root(&mut self) -> Value {
        let mut root = self.definitions.list[0].clone();
        if let Some(number) = self.target(&root["$ref"])
            && let Some(keywords) = root.as_object_mut()
        {
            keywords.shift_remove("$ref");
            let target = self.definitions.list[number].clone();
            self.put_in_place(keywords, target);
        }
        self.expand(&mut root);
        root
    }

    fn target(&self, reference: &Value) -> Option<usize> {
        referred(reference).filter(|number| *number < self.definitions.list.len())
    }

    fn leads_back(&self, start: usize) -> bool {
        let mut seen = HashSet::new();
        let mut pending = vec![start];
        while let Some(number) = pending.pop() {
            let parts = descendants(&self.definitions.list[number]);
            let targets = parts.filter_map(|part| self.target(&part["$ref"]));
            pending.extend(targets.filter(|target| seen.insert(*target)));
        }
        seen.contains(&start)
    }

    fn must_stay(&mut self, number: usize) -> bool {
        if self.depth >= MAX_INLINED_DEPTH {
            return true;
        }
        if self.branches.contains(&number) {
            return false;
        }
        if !self.is_recursive.contains_key(&number) {
            self.is_recursive.insert(number, self.leads_back(number));
        }
        self.is_recursive[&number] || self.bytes > MAX_ADDED_BYTES
    }

    fn reference_to(&mut self, number: usize) -> Value {
        if self.kept.iter().all(|(known, _)| *known != number) {
            let is_usable = |title: &&str| {
                title.chars().all(|it| it.is_ascii_alphabetic())
                    && !title.is_empty()
                    && self.kept.iter().all(|(_, name)| name != title)
            };
            let title = self.definitions.list[number]["title"].as_str();
            let numbered = format!("part{}", self.kept.len() + 1);
            let name = title.filter(is_usable).map_or(numbered, String::from);
            self.kept.push((number, name));
        }
        let kept = self.kept.iter().find(|(known, _)| *known == number);
        let name = kept.map_or("", |(_, name)| name);
        json!({"$ref": format!("#/$defs/{name}")})
    }

    fn definition(&mut self, number: usize) -> Value {
        let mut definition = self.definitions.list[number].clone();
        self.bytes += size(&definition);
        self.depth += 1;
        self.expand(&mut definition);
        self.depth -= 1;
        definition
    }

    fn put_in_place(&self, keywords: &mut Keywords, target: Value) {
        // Before 2019, a validator ignored whatever stood beside a reference.
        if self.definitions.draft == Draft::Draft7 {
            keywords.retain(|keyword, _| is_annotation(keyword));
        }
        conjoin(keywords, target);
    }

    fn expand(&mut self, schema: &mut Value) {
        let Some(keywords) = schema.as_object_mut() else {
            return;
        };
        // OpenAPI keeps its definitions here.
        keywords.shift_remove("components");
        for (keyword, value) in keywords.iter_mut() {
            for subschema in subschemas_mut(keyword, value) {
                self.expand(subschema);
            }
        }
        if let Some(number) = keywords.get("$ref").and_then(|it| self.target(it)) {
            keywords.shift_remove("$ref");
            let target = match self.must_stay(number) {
                true => self.reference_to(number),
                false => self.definition(number),
            };
            self.put_in_place(keywords, target);
        }
        let parts = keywords.shift_remove("allOf").unwrap_or_default();
        for part in items(&parts) {
            conjoin(keywords, part.clone());
        }
    }
}

/// Whether the two accept together what they would as one set of keywords.
fn can_merge(own: &Keywords, other: &Keywords) -> bool {
    let agree = |(keyword, value): (&String, &Value)| match (own.get(keyword), value) {
        (None, _) => true,
        (Some(Value::Object(fields)), Value::Object(more)) if keyword == "properties" => more
            .iter()
            .all(|(name, field)| fields.get(name).is_none_or(|it| it == field)),
        (Some(known), _) => known == value || keyword == "required" || is_annotation(keyword),
    };
    let interfere = |group: &&[&str]| {
        let [ours, theirs] = [own, other].map(|keywords| {
            let present = group.iter().filter(|it| keywords.contains_key(**it));
            present.copied().collect::<Vec<&str>>()
        });
        let only_list_fields = ours == ["properties"] && theirs == ["properties"];
        !ours.is_empty() && !theirs.is_empty() && !only_list_fields
    };
    let looks_around = |keyword: &String| keyword.starts_with("unevaluated");
    let only_annotates = own.keys().all(|keyword| is_annotation(keyword));
    only_annotates
        || (other.iter().all(agree)
            && !INTERDEPENDENT.iter().any(interfere)
            && !other.keys().any(looks_around))
}

/// Makes a value fit `other` too: by merging it in where that is exact, and else under `allOf`.
pub(super) fn conjoin(keywords: &mut Keywords, other: Value) {
    match other {
        Value::Bool(true) => {}
        Value::Object(mut other) if can_merge(keywords, &other) => {
            // A `default` that is an object must not be merged key by key.
            other.retain(|keyword, _| !is_annotation(keyword) || !keywords.contains_key(keyword));
            merge(keywords, other);
        }
        other => {
            if let Value::Array(parts) = keywords.entry("allOf").or_insert(json!([])) {
                parts.push(other);
            }
        }
    }
}
