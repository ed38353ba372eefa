//! The graph as JSON Schema again, with each object whole and in one place.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use super::keywords::Keywords;
use super::{Kind, Node, Schema};

struct Exporter<'a> {
    names: HashSet<String>,
    pending: Vec<(String, Node<'a>)>,
}

impl Schema {
    /// With no `allOf`, no fields beside a union, and references only into `$defs`. Keywords that
    /// only test a value, such as `not`, are left out.
    pub(super) fn export(&self) -> Value {
        let mut exporter = Exporter {
            names: HashSet::new(),
            pending: Vec::new(),
        };
        let mut root = exporter.keywords(self.root());
        let mut definitions = Map::new();
        while let Some((name, node)) = exporter.pending.pop() {
            definitions.insert(name, exporter.keywords(node).into());
        }
        if !definitions.is_empty() {
            root.insert("$defs".into(), definitions.into());
        }
        root.into()
    }
}

impl<'a> Exporter<'a> {
    /// Objects and arrays go by reference, since any of them may recur.
    fn subschema(&mut self, node: Node<'a>) -> Value {
        let schema = if node.is_object() || node.is_array() {
            let name = format!("d{}", node.id().0);
            let reference = json!({"$ref": format!("#/$defs/{name}")});
            if self.names.insert(name.clone()) {
                self.pending.push((name, node));
            }
            reference
        } else {
            self.keywords(node).into()
        };
        if node.is_nullable() {
            json!({"anyOf": [schema, {"type": "null"}]})
        } else {
            schema
        }
    }

    fn subschemas(&mut self, nodes: Vec<Node<'a>>) -> Value {
        nodes.into_iter().map(|node| self.subschema(node)).collect()
    }

    fn keywords(&mut self, node: Node<'a>) -> Keywords {
        let mut keywords = node.data().keywords.clone();
        keywords.retain(|keyword, _| !["type", "const", "components"].contains(&keyword.as_str()));
        if let Some(name) = node.type_name() {
            keywords.insert("type".into(), name.into());
        }
        if let Some(choices) = node.choices() {
            keywords.insert("enum".into(), choices.into());
        }
        match node.kind() {
            Kind::Union(_) => {
                keywords.retain(|keyword, _| keyword == "description");
                keywords.insert("anyOf".into(), self.subschemas(node.branches()));
            }
            Kind::Object(_) => {
                let fields = node.fields().map(|(name, it)| (name, self.subschema(it)));
                keywords.insert("properties".into(), fields.collect());
            }
            Kind::Array(array) => {
                if !array.prefix.is_empty() {
                    keywords.insert("prefixItems".into(), self.subschemas(node.tuple()));
                }
                if let Some(items) = node.list_items() {
                    keywords.insert("items".into(), self.subschema(items));
                }
            }
            _ => {}
        }
        keywords
    }
}
