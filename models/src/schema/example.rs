//! A value that fits a simple schema.

use serde_json::{Value, json};

use super::limits::{MAX_INLINED_DEPTH, MAX_INLINED_PARTS};
use super::{Kind, Node, NodeId, formats};

const MAX_ITEMS: u64 = 100;

struct Maker {
    /// The nodes being made, to catch one that needs itself.
    open: Vec<NodeId>,
    steps: usize,
}

impl Node<'_> {
    /// A value with only what is required. It heeds types, enums, defaults and formats, but no pattern.
    pub fn example(self) -> Value {
        let mut maker = Maker {
            open: Vec::new(),
            steps: 0,
        };
        maker.make(self, MAX_ITEMS).unwrap_or_else(|| json!({}))
    }
}

impl Maker {
    /// Lists inside lists share `max_items`, since their lengths multiply.
    fn make(&mut self, node: Node, max_items: u64) -> Option<Value> {
        let given = [
            node.choices().and_then(<[Value]>::first),
            node.default(),
            node.keyword("examples")
                .and_then(|examples| examples.get(0)),
            node.keyword("minimum"),
        ];
        if let Some(value) = given.into_iter().flatten().find(|value| !value.is_null()) {
            return Some(value.clone());
        }
        self.steps += 1;
        let is_endless = self.open.contains(&node.id()) || self.open.len() > MAX_INLINED_DEPTH;
        let made = if is_endless || self.steps > MAX_INLINED_PARTS {
            None
        } else {
            self.open.push(node.id());
            let made = self.make_by_type(node, max_items);
            self.open.pop();
            made
        };
        made.or(node.is_nullable().then_some(Value::Null))
    }

    fn make_by_type(&mut self, node: Node, max_items: u64) -> Option<Value> {
        match node.kind() {
            Kind::Object(_) => {
                let entry = |name| Some((name, self.make(node.at_key(name), max_items)?));
                node.required().map(entry).collect()
            }
            Kind::Array(array) => {
                let min_items = node
                    .keyword("minItems")
                    .and_then(Value::as_u64)
                    .unwrap_or(0);
                let count = min_items.min(max_items).max(array.prefix.len() as u64);
                (0..count)
                    .map(|index| self.make(node.at_index(index as usize), max_items / count))
                    .collect()
            }
            Kind::Union(_) => node
                .branches()
                .into_iter()
                .find_map(|branch| self.make(branch, max_items)),
            Kind::Integer | Kind::Number => Some(json!(1)),
            Kind::Boolean => Some(json!(true)),
            Kind::Null => Some(Value::Null),
            Kind::Any | Kind::String => {
                let format = node.keyword("format").and_then(Value::as_str);
                Some(json!(format.and_then(formats::example).unwrap_or("text")))
            }
        }
    }
}
