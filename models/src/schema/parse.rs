//! Builds the graph of nodes from a schema's definitions.
//!
//! References and `allOf` are merged into one set of keywords. A union gives one such set for each
//! branch, with the keywords beside the union merged into each.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::definitions::{Definitions, referred};
use super::keywords::{Keywords, UNIONS, merge, required, subschemas, type_of};
use super::limits::MAX_INLINED_BYTES;
use super::node::{Array, Kind, NodeData, NodeId, Object, OtherKeys};
use crate::json::{items, size};

/// Unions under `allOf` multiply. Those past this many branches are left to the validator.
const MAX_BRANCHES: usize = 4096;

pub(super) struct Graph {
    pub nodes: Vec<NodeData>,
    pub root: NodeId,
    pub as_value: NodeId,
    /// The node of each branch as it was written, by the number of its definition.
    pub written_branches: HashMap<usize, NodeId>,
    /// Why a part of the schema was left out.
    pub omission: Option<String>,
    /// Whether some value must fit two unions at once.
    pub has_crossed_unions: bool,
}

/// One way to fit a schema.
#[derive(Clone, Default)]
struct Alternative {
    keywords: Keywords,
    definitions: Vec<usize>,
    branches: Vec<usize>,
    /// The unions in which no branch has been taken yet.
    unions: Vec<Vec<Value>>,
    /// Whether fields were listed beside a union, whose other branches may then add to them.
    has_shared_fields: bool,
}

struct Parser<'a> {
    definitions: &'a Definitions,
    graph: Graph,
    /// Equal subschemas are one node, which is also how a recursive reference closes on itself.
    by_text: HashMap<String, NodeId>,
    pending: Vec<(NodeId, Value)>,
    bytes: usize,
}

impl Graph {
    pub fn parse(definitions: &Definitions) -> Self {
        let graph = Self {
            nodes: vec![NodeData::default()],
            root: NodeId::ANY,
            as_value: NodeId::ANY,
            written_branches: HashMap::new(),
            omission: None,
            has_crossed_unions: false,
        };
        let mut parser = Parser {
            definitions,
            graph,
            by_text: HashMap::new(),
            pending: Vec::new(),
            bytes: 0,
        };
        parser.parse_root();
        let written = &definitions.list[0];
        let has_fields = written["properties"]
            .as_object()
            .is_some_and(|it| !it.is_empty());
        parser.graph.as_value = if written["type"] == "object" && has_fields {
            parser.graph.root
        } else {
            parser.intern(written)
        };
        for branch in definitions.unions.iter().flatten() {
            let node = parser.intern(branch);
            if let Some(number) = referred(&branch["$ref"]) {
                parser.graph.written_branches.insert(number, node);
            }
        }
        while let Some((id, schema)) = parser.pending.pop() {
            let alternatives = parser.alternatives(schema);
            parser.graph.nodes[id.0] = parser.combine(alternatives, false);
        }
        parser.graph
    }
}

impl Alternative {
    fn choices(&self) -> Option<Vec<Value>> {
        match self.keywords.get("const") {
            Some(only) => Some(vec![only.clone()]),
            None => self.keywords.get("enum")?.as_array().cloned(),
        }
    }

    /// The types that it states, or else those that its other keywords imply.
    fn types(&self) -> Vec<&str> {
        let has = |keywords: &[&str]| {
            keywords
                .iter()
                .any(|keyword| self.keywords.contains_key(*keyword))
        };
        let mut types = match (self.keywords.get("type"), self.choices()) {
            (Some(Value::String(name)), _) => vec![name.as_str()],
            (Some(names), _) => items(names).filter_map(Value::as_str).collect(),
            (None, Some(choices)) => choices.iter().map(type_of).collect(),
            (None, None)
                if has(&[
                    "properties",
                    "required",
                    "additionalProperties",
                    "patternProperties",
                ]) =>
            {
                vec!["object"]
            }
            (None, None) if has(&["items", "prefixItems"]) => vec!["array"],
            (None, None) => Vec::new(),
        };
        types.dedup();
        types
    }
}

impl Parser<'_> {
    fn parse_root(&mut self) {
        let mut alternatives = self.alternatives(self.definitions.list[0].clone());
        for alternative in &mut alternatives {
            alternative.keywords.insert("type".into(), json!("object"));
            // So that `#` is seen to lead back here.
            alternative.definitions.insert(0, 0);
        }
        let root = self.combine(alternatives, true);
        self.graph.root = self.push(root);
    }

    fn push(&mut self, node: NodeData) -> NodeId {
        self.graph.nodes.push(node);
        NodeId(self.graph.nodes.len() - 1)
    }

    /// Counts work done, and says whether there may be more.
    fn spend(&mut self, bytes: usize) -> bool {
        self.bytes += bytes;
        if self.bytes > MAX_INLINED_BYTES {
            let limit = MAX_INLINED_BYTES >> 20;
            self.graph.omission = Some(format!(
                "with its references inlined, the schema is over {limit} MiB"
            ));
        }
        self.bytes <= MAX_INLINED_BYTES
    }

    /// The node of a subschema, which is filled in later.
    fn intern(&mut self, schema: &Value) -> NodeId {
        if schema.as_object().is_none_or(Keywords::is_empty) {
            return NodeId::ANY;
        }
        let text = schema.to_string();
        if let Some(id) = self.by_text.get(&text) {
            return *id;
        }
        if !self.spend(text.len()) {
            return NodeId::ANY;
        }
        let id = self.push(NodeData::default());
        self.by_text.insert(text, id);
        self.pending.push((id, schema.clone()));
        id
    }

    /// Merges a schema in, with all that its reference and its `allOf` lead to.
    fn add(&mut self, alternative: &mut Alternative, schema: Value) {
        let mut pending = vec![schema];
        while let Some(part) = pending.pop() {
            if !self.spend(size(&part)) {
                return;
            }
            let Value::Object(mut keywords) = part else {
                continue;
            };
            for keyword in UNIONS {
                if let Some(Value::Array(branches)) = keywords.shift_remove(keyword) {
                    alternative.unions.push(branches);
                }
            }
            if let Some(Value::Array(parts)) = keywords.shift_remove("allOf") {
                pending.extend(parts.into_iter().rev());
            }
            if let Some(reference) = keywords.shift_remove("$ref") {
                match referred(&reference).filter(|number| *number < self.definitions.list.len()) {
                    Some(number) if alternative.definitions.contains(&number) => {}
                    Some(number) => {
                        alternative.definitions.push(number);
                        pending.push(self.definitions.list[number].clone());
                    }
                    None => {
                        let reference = reference.as_str().unwrap_or_default();
                        self.graph.omission =
                            Some(format!("`{reference}` is not a pointer into the schema"));
                    }
                }
            }
            merge(&mut alternative.keywords, keywords);
        }
    }

    /// Every way to fit a schema, in the order written.
    fn alternatives(&mut self, schema: Value) -> Vec<Alternative> {
        let mut whole = Alternative::default();
        self.add(&mut whole, schema);
        let mut pending = vec![whole];
        let mut done = Vec::new();
        while let Some(mut shared) = pending.pop() {
            if shared.unions.is_empty() {
                done.push(shared);
                continue;
            }
            let branches = shared.unions.remove(0);
            self.graph.has_crossed_unions |= !shared.unions.is_empty();
            shared.has_shared_fields |= shared.keywords.contains_key("properties");
            let bytes = shared.keywords.values().map(size).sum::<usize>() * branches.len();
            let is_too_many = !shared.branches.is_empty()
                && done.len() + pending.len() + branches.len() > MAX_BRANCHES;
            if branches.is_empty() || is_too_many || !self.spend(bytes) {
                shared.has_shared_fields = true;
                pending.push(shared);
                continue;
            }
            for branch in branches.iter().rev() {
                let mut alternative = shared.clone();
                self.add(&mut alternative, branch.clone());
                let number = referred(&branch["$ref"]);
                alternative
                    .definitions
                    .retain(|definition| Some(*definition) != number);
                alternative.branches.extend(number);
                pending.push(alternative);
            }
        }
        done
    }

    /// One node for all the alternatives.
    fn combine(&mut self, alternatives: Vec<Alternative>, is_root: bool) -> NodeData {
        let mut nodes = Vec::new();
        for alternative in &alternatives {
            nodes.extend(self.nodes_by_type(alternative, is_root));
        }
        let is_null = |node: &NodeData| matches!(node.kind, Kind::Null);
        let has_null = nodes.iter().any(is_null);
        if !nodes.iter().all(is_null) {
            nodes.retain(|node| !is_null(node));
        }
        let is_nullable = has_null || nodes.iter().any(|node| node.is_nullable);
        let is_one_enum = nodes.iter().all(|node| {
            node.choices.is_some()
                && std::mem::discriminant(&node.kind) == std::mem::discriminant(&nodes[0].kind)
        });
        let mut combined = if is_one_enum {
            let choices = nodes
                .iter_mut()
                .flat_map(|node| node.choices.take())
                .flatten()
                .collect();
            NodeData {
                choices: Some(choices),
                ..nodes.swap_remove(0)
            }
        } else if nodes.len() == 1 {
            nodes.swap_remove(0)
        } else {
            // Every branch has what was written beside the union.
            let mut keywords = nodes[0].keywords.clone();
            keywords.retain(|keyword, value| {
                nodes
                    .iter()
                    .all(|node| node.keywords.get(keyword) == Some(value))
            });
            let branches = nodes.into_iter().map(|node| self.push(node)).collect();
            NodeData {
                kind: Kind::Union(branches),
                keywords,
                ..NodeData::default()
            }
        };
        combined.is_nullable = is_nullable && !is_null(&combined);
        combined
    }

    /// A node for each type that the alternative allows, and at least one.
    fn nodes_by_type(&mut self, alternative: &Alternative, is_root: bool) -> Vec<NodeData> {
        let choices = alternative.choices();
        let mut types = alternative.types();
        // An enum lists all of its values, so it is one node whatever their types.
        if choices.is_some() && types.len() > 1 {
            types.retain(|name| *name != "null");
            types.dedup();
            if types.len() > 1 {
                types.clear();
            }
        }
        if types.is_empty() {
            types.push("any");
        }
        let keywords: Keywords = alternative
            .keywords
            .iter()
            .filter(|(keyword, value)| *keyword != "enum" && subschemas(keyword, value).is_empty())
            .map(|(keyword, value)| (keyword.clone(), value.clone()))
            .collect();
        let node = |name| NodeData {
            kind: self.kind(name, alternative, is_root),
            is_nullable: choices
                .as_ref()
                .is_some_and(|choices| choices.contains(&Value::Null)),
            is_type_implied: !alternative.keywords.contains_key("type"),
            choices: choices.clone(),
            keywords: keywords.clone(),
            definitions: alternative.definitions.clone(),
            branches: alternative.branches.clone(),
        };
        types.into_iter().map(node).collect()
    }

    fn kind(&mut self, name: &str, alternative: &Alternative, is_root: bool) -> Kind {
        match name {
            "null" => Kind::Null,
            "boolean" => Kind::Boolean,
            "integer" => Kind::Integer,
            "number" => Kind::Number,
            "string" => Kind::String,
            "array" => Kind::Array(self.array(&alternative.keywords)),
            "object" => Kind::Object(self.object(alternative, is_root)),
            _ => Kind::Any,
        }
    }

    fn array(&mut self, keywords: &Keywords) -> Array {
        let (prefix, rest) = match keywords.get("items") {
            list @ Some(Value::Array(_)) => (list, keywords.get("additionalItems")),
            rest => (keywords.get("prefixItems"), rest),
        };
        Array {
            prefix: prefix
                .into_iter()
                .flat_map(items)
                .map(|item| self.intern(item))
                .collect(),
            rest: rest.map_or(NodeId::ANY, |rest| self.intern(rest)),
        }
    }

    fn object(&mut self, alternative: &Alternative, is_root: bool) -> Object {
        let keywords = &alternative.keywords;
        let listed = keywords
            .get("properties")
            .and_then(Value::as_object)
            .into_iter()
            .flatten();
        let fields: Vec<(String, NodeId)> = listed
            .map(|(name, field)| (name.clone(), self.intern(field)))
            .collect();
        let required: Vec<String> = required(keywords).map(String::from).collect();

        let by_pattern = keywords.get("patternProperties").and_then(Value::as_object);
        let is_conditional = ["then", "else", "dependentSchemas"]
            .iter()
            .any(|keyword| keywords.contains_key(*keyword));
        let others = match (keywords.get("additionalProperties"), by_pattern) {
            (None | Some(Value::Bool(false)), Some(by_pattern)) => {
                match Vec::from_iter(by_pattern.values())[..] {
                    [only] => OtherKeys::Allowed(self.intern(only)),
                    _ => OtherKeys::Allowed(NodeId::ANY),
                }
            }
            (Some(Value::Bool(false)), None) => OtherKeys::Refused,
            (Some(values), _) => OtherKeys::Allowed(self.intern(values)),
            (None, None) if fields.is_empty() && required.is_empty() && !is_root => {
                OtherKeys::Allowed(NodeId::ANY)
            }
            (None, None) if fields.is_empty() && !is_root => OtherKeys::Tolerated,
            (None, None) if is_conditional || alternative.has_shared_fields => OtherKeys::Tolerated,
            (None, None) => OtherKeys::Refused,
        };
        let pattern = by_pattern.and_then(|all| all.keys().next());
        let pattern = pattern.map(|pattern| json!({"pattern": pattern}));
        let keys = keywords.get("propertyNames").or(pattern.as_ref());
        Object {
            keys: keys.map_or(NodeId::ANY, |keys| self.intern(keys)),
            by_name: fields.iter().cloned().collect(),
            fields,
            required,
            others,
        }
    }
}
