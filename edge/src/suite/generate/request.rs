//! A call's arguments as English sentences that state each value once.

use edgeval_models::schema::{Node, words_of};
use serde_json::{Map, Value};

const ORDINALS: [&str; 10] = [
    "first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth",
];

#[derive(Default)]
pub struct Statement {
    pub sentences: Vec<String>,
    /// Each value and each key of a map, as it must be copied.
    pub values: Vec<String>,
}

/// A name as words, unless another of `names` would read the same.
pub fn in_words<'a>(name: &str, mut names: impl Iterator<Item = &'a str>) -> String {
    let words = words_of(name);
    if words.is_empty() || names.any(|other| other != name && words_of(other) == words) {
        format!("`{name}`")
    } else {
        words.join(" ")
    }
}

fn listed(parts: &[String]) -> String {
    match parts {
        [others @ .., last] if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => parts.concat(),
    }
}

fn is_scalar(value: &Value) -> bool {
    !value.is_array() && !value.is_object()
}

/// `part` alone at the top of a call, or else as a part of its owner.
fn within(part: String, owner: Option<&str>) -> String {
    match owner {
        Some(owner) => format!("{part} of {owner}"),
        None => part,
    }
}

impl Statement {
    pub fn of(arguments: &Map<String, Value>, root: Node) -> Self {
        let mut statement = Self::default();
        statement.state_parts(&arguments.clone().into(), root, None);
        statement
    }

    /// Nothing is escaped, since the model is to copy the text as it stands.
    fn quote(&mut self, text: &str) -> String {
        self.values.push(text.into());
        if text.contains('"') {
            format!("“{text}”")
        } else {
            format!("\"{text}\"")
        }
    }

    fn scalar(&mut self, value: &Value) -> String {
        if let Value::String(text) = value {
            return self.quote(text);
        }
        self.values.push(value.to_string());
        value.to_string()
    }

    /// What follows the name of a value that one clause can state.
    fn predicate(&mut self, value: &Value) -> Option<String> {
        Some(match value {
            Value::Object(entries) if entries.is_empty() => "is an empty object".into(),
            Value::Object(_) => return None,
            Value::Array(items) if !items.iter().all(is_scalar) => return None,
            Value::Array(items) => {
                let items: Vec<String> = items.iter().map(|it| self.scalar(it)).collect();
                match &items[..] {
                    [] => "is an empty list".into(),
                    [only] => format!("is a list of just {only}"),
                    _ => format!("is a list of {}", listed(&items)),
                }
            }
            scalar => format!("is {}", self.scalar(scalar)),
        })
    }

    /// The fields or the items of a value, each with what it is called.
    fn parts<'v, 'n>(
        &mut self,
        value: &'v Value,
        node: Node<'n>,
    ) -> Vec<(String, &'v Value, Node<'n>)> {
        let mut parts = Vec::new();
        for (key, field) in value.as_object().into_iter().flatten() {
            let name = match node.field(key) {
                Some(_) => in_words(key, node.fields().map(|(name, _)| name)),
                None => format!("entry {}", self.quote(key)),
            };
            parts.push((format!("the {name}"), field, node.at_key(key)));
        }
        for (index, item) in value.as_array().into_iter().flatten().enumerate() {
            let name = match ORDINALS.get(index) {
                Some(ordinal) => format!("the {ordinal} item"),
                None => format!("item number {}", index + 1),
            };
            parts.push((name, item, node.at_index(index)));
        }
        parts
    }

    /// One sentence for the plain parts of a value, and then those of each other part.
    fn state_parts(&mut self, value: &Value, node: Node, owner: Option<&str>) {
        let mut clauses = Vec::new();
        let mut nested = Vec::new();
        for (name, part, node) in self.parts(value, node.choose(value)) {
            match self.predicate(part) {
                Some(predicate) => clauses.push(format!("{name} {predicate}")),
                None => nested.push((within(name, owner), part, node)),
            }
        }
        if !clauses.is_empty() {
            let clauses = clauses.join("; ");
            self.sentences.push(match owner {
                Some(owner) => format!("In {owner}, {clauses}."),
                None => format!("{}{}.", clauses[..1].to_uppercase(), &clauses[1..]),
            });
        }
        for (name, part, node) in nested {
            self.state_parts(part, node, Some(&name));
        }
    }
}
