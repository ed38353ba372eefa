//! Names that every service takes, `[A-Za-z_][A-Za-z0-9_-]{0,63}`, and the way back from them.

use serde_json::{Map, Value};

use crate::chat::{Message, Request, Tool, ToolCall};

const MAX_LENGTH: usize = 64;

/// Each name that had to change, and what it became.
#[derive(Default)]
struct Renaming(Vec<(String, String)>);

pub struct Names {
    tools: Renaming,
    parameters: Renaming,
}

fn plain(name: &str) -> String {
    let mut plain = name.replace(|it: char| !it.is_ascii_alphanumeric() && it != '-', "_");
    if !name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_') {
        plain.insert(0, '_');
    }
    plain.truncate(MAX_LENGTH);
    plain
}

impl Renaming {
    fn new<'a>(
        all: impl Iterator<Item = &'a str> + Clone,
        needs_change: impl Fn(&str) -> bool,
    ) -> Self {
        let mut changed: Vec<(String, String)> = Vec::new();
        for name in all.clone().filter(|name| needs_change(name)) {
            let base = plain(name);
            let mut new = plain(name);
            let mut number = 1;
            while all.clone().any(|own| own == new)
                || changed
                    .iter()
                    .any(|(old, taken)| *taken == new && old != name)
            {
                number += 1;
                let suffix = format!("_{number}");
                new = format!(
                    "{}{suffix}",
                    &base[..base.len().min(MAX_LENGTH - suffix.len())]
                );
            }
            changed.push((name.to_owned(), new));
        }
        Self(changed)
    }

    fn outward<'a>(&'a self, name: &'a str) -> &'a str {
        self.0
            .iter()
            .find(|(old, _)| old == name)
            .map_or(name, |(_, new)| new)
    }

    fn inward<'a>(&'a self, name: &'a str) -> &'a str {
        self.0
            .iter()
            .find(|(_, new)| new == name)
            .map_or(name, |(old, _)| old)
    }
}

fn rename_keys(entries: &mut Map<String, Value>, rename: impl Fn(&str) -> String) {
    *entries = std::mem::take(entries)
        .into_iter()
        .map(|(key, value)| (rename(&key), value))
        .collect();
}

impl Names {
    pub fn new(tools: &[Tool], plain_parameters: bool) -> Self {
        let with_plain_parameters = if plain_parameters { tools } else { &[] };
        let parameters = with_plain_parameters
            .iter()
            .filter_map(|it| it.parameters["properties"].as_object());
        let is_odd = |name: &str| {
            !(1..=MAX_LENGTH).contains(&name.len())
                || !name
                    .chars()
                    .all(|it| it.is_ascii_alphanumeric() || "_.-".contains(it))
        };
        let parameters: Vec<&str> = parameters.flat_map(Map::keys).map(String::as_str).collect();
        Self {
            tools: Renaming::new(tools.iter().map(|tool| tool.name.as_str()), |name| {
                plain(name) != name
            }),
            parameters: Renaming::new(parameters.into_iter(), is_odd),
        }
    }

    /// A name that the model made up must be plain too, or the server would refuse the history.
    fn tool(&self, name: &str) -> String {
        if name.is_empty() {
            "unknown".into()
        } else {
            plain(self.tools.outward(name))
        }
    }

    pub fn outward(&self, request: &Request) -> Request {
        let mut sent = request.clone();
        let parameter = |name: &str| self.parameters.outward(name).to_owned();
        for tool in &mut sent.tools {
            tool.name = self.tool(&tool.name);
            if let Some(Value::Object(properties)) = tool.parameters.get_mut("properties") {
                rename_keys(properties, parameter);
            }
            for name in tool
                .parameters
                .get_mut("required")
                .and_then(Value::as_array_mut)
                .into_iter()
                .flatten()
            {
                *name = name
                    .as_str()
                    .map_or(name.clone(), |name| parameter(name).into());
            }
        }
        for message in &mut sent.messages {
            match message {
                Message::Assistant(reply) => reply.calls.iter_mut().for_each(|call| {
                    call.name = self.tool(&call.name);
                    rename_keys(&mut call.arguments, parameter);
                }),
                Message::Tool(result) => result.name = self.tool(&result.name),
                _ => {}
            }
        }
        sent
    }

    pub fn inward(&self, call: &mut ToolCall) {
        call.name = self.tools.inward(&call.name).to_owned();
        rename_keys(&mut call.arguments, |name| {
            self.parameters.inward(name).to_owned()
        });
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::json;

    use super::*;
    use crate::random::Random;

    #[test]
    fn any_names_become_plain_and_distinct_and_come_back() {
        let mut random = Random::new(1);
        let long = "x".repeat(62);
        for _ in 0..500 {
            let mut name = |_| {
                (0..=random.below(3))
                    .map(|_| *random.pick(&["a", ".", "_", "2", "ñ", &long]).unwrap())
                    .collect()
            };
            let own: BTreeSet<String> = (0..12).map(&mut name).collect();
            let tool = |name: &String| Tool {
                name: name.clone(),
                description: String::new(),
                parameters: json!({}),
            };
            let request = Request {
                tools: own.iter().map(tool).collect(),
                ..Request::default()
            };
            let names = Names::new(&request.tools, true);
            for (sent, own) in names.outward(&request).tools.into_iter().zip(&own) {
                let is_plain = sent
                    .name
                    .bytes()
                    .all(|it| it.is_ascii_alphanumeric() || it == b'_');
                assert!(
                    is_plain && sent.name.len() <= 64 && !sent.name.starts_with('2'),
                    "{}",
                    sent.name
                );
                let mut call = ToolCall {
                    name: sent.name,
                    ..ToolCall::default()
                };
                names.inward(&mut call);
                assert_eq!(call.name, *own);
            }
        }
    }
}
