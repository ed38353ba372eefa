//! The grammar of a call to any of some tools, in llguidance's dialect of Lark.
//!
//! llguidance's own JSON Schema compiler knows no brace syntax, and fixes the order of keys, which
//! would change calls that were right. So arrays and objects are written here, and only plain
//! values are left to it.

use std::collections::HashMap;

use llguidance::regex_to_lark;
use serde_json::{Map, Value, json};

use super::python::Dumps;
use super::simplify::{LARGEST_INLINED, absorb};
use super::{Bare, CallSyntax};
use crate::chat::Tool;
use crate::json::{items, target};
use crate::tokenizer::Tokenizer;
use crate::{Error, Result};

const MOST_RULES: usize = 20_000;
const DEEPEST: usize = 64;
/// A rule's parameter has one bit for each key of an object.
const TRACKED_KEYS: usize = 64;
/// The longest array whose bounds are spelled out.
const MOST_COUNTED: u64 = 1000;
const TYPES: [&str; 6] = ["object", "array", "string", "number", "boolean", "null"];
const VALUE_KEYWORDS: [&str; 8] =
    ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength", "pattern"];

type Schema = Map<String, Value>;

struct Writer<'a> {
    syntax: CallSyntax,
    tokenizer: &'a Tokenizer,
    /// The schema of the tool in hand.
    root: &'a Value,
    rules: Vec<String>,
    /// The rule of each part of `root`, so that a recursive reference closes on itself.
    named: HashMap<String, String>,
    /// Of all the parts visited.
    bytes: usize,
}

fn refuse<T>(why: impl std::fmt::Display) -> Result<T> {
    Err(Error::Outage(format!("decoding cannot be constrained: {why}")))
}

fn text(literal: &str) -> String {
    json!(literal).to_string()
}

fn either(options: impl IntoIterator<Item = String>) -> String {
    format!("({})", options.into_iter().collect::<Vec<_>>().join(" | "))
}

fn separated(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().collect::<Vec<_>>().join(" comma ")
}

/// The grammar of what follows the opener, up to and including the closer.
pub fn grammar(syntax: CallSyntax, tokenizer: &Tokenizer, tools: &[Tool]) -> Result<String> {
    let mut writer =
        Writer { syntax, tokenizer, root: &Value::Null, rules: Vec::new(), named: HashMap::new(), bytes: 0 };
    let mut calls = Vec::new();
    for tool in tools {
        (writer.root, writer.named) = (&tool.parameters, HashMap::new());
        let mut schema = tool.parameters.as_object().cloned().unwrap_or_default();
        schema.insert("type".into(), json!("object"));
        let arguments = writer.rule(schema, 0).map_err(|error| error.within(&tool.name))?;
        calls.push(match syntax.quote {
            Some(_) => format!("{} {arguments}", text(&format!("call:{}", tool.name))),
            None => {
                let [name, key] = ["name", syntax.arguments_key].map(|key| writer.key(key));
                format!(r#""{{" gap {name} {} comma {key} {arguments} gap "}}""#, text(&text(&tool.name)))
            }
        });
    }
    let body = if syntax.listed { r#""[" gap (call (comma call)* gap)? "]""# } else { "call" };
    let end = match (syntax.closer, syntax.bare) {
        (Some(closer), _) => format!("gap {}", writer.marker(closer)),
        // The token that closes a bare call may run on into what comes after it.
        (None, Bare::Anywhere) => r"/[ \n,\]`]+/?".into(),
        (None, _) => "gap".into(),
    };
    Ok([
        format!("start: gap {body} {end}"),
        format!("call: {}", either(calls)),
        r#"comma: gap "," gap"#.into(),
        // Bounded, or a model with nothing else allowed could write spaces until the token cap.
        r"gap: /[ \t\r\n]{1,80}/?".into(),
        writer.rules.join("\n"),
    ]
    .join("\n"))
}

impl Writer<'_> {
    fn marker(&self, marker: &str) -> String {
        let token = self.tokenizer.id(marker).filter(|&token| self.tokenizer.is_marker(token));
        token.map_or_else(|| text(marker), |token| format!("<[{token}]>"))
    }

    fn key(&self, name: &str) -> String {
        let spelled = if self.syntax.quote.is_some() { text(name) } else { self.constant(&json!(name)) };
        format!(r#"{spelled} gap ":" gap"#)
    }

    fn quoted(&self, quote: &str, inside: &str) -> String {
        format!("{0} {inside} {0}", self.marker(quote))
    }

    fn constant(&self, value: &Value) -> String {
        match (value, self.syntax.quote) {
            (Value::String(inside), Some(quote)) => self.quoted(quote, &text(inside)),
            (Value::Array(items), _) => {
                format!(r#""[" gap {} gap "]""#, separated(items.iter().map(|item| self.constant(item))))
            }
            (Value::Object(entries), _) => {
                let entry = |(name, value): (&String, _)| format!("{} {}", self.key(name), self.constant(value));
                format!(r#""{{" gap {} gap "}}""#, separated(entries.iter().map(entry)))
            }
            _ => {
                let mut spellings = vec![value.to_string(), Dumps { ascii: true, ..Dumps::default() }.write(value)];
                spellings.dedup();
                either(spellings.iter().map(|spelling| text(spelling)))
            }
        }
    }

    fn reserve(&mut self) -> Result<usize> {
        self.rules.push(String::new());
        if self.rules.len() > MOST_RULES {
            return refuse(format!("the schemas need more than {MOST_RULES} rules"));
        }
        Ok(self.rules.len() - 1)
    }

    fn part(&mut self, schema: &Value, depth: usize) -> Result<String> {
        self.rule(schema.as_object().cloned().unwrap_or_default(), depth + 1)
    }

    /// The name of the rule for a value of this schema.
    fn rule(&mut self, mut schema: Schema, depth: usize) -> Result<String> {
        schema.retain(|key, _| !["description", "title", "default", "$defs", "definitions"].contains(&key.as_str()));
        let identity = json!(schema).to_string();
        self.bytes += identity.len();
        if self.bytes > LARGEST_INLINED {
            return refuse(format!(
                "with their references inlined, the schemas are over {} MiB",
                LARGEST_INLINED >> 20
            ));
        }
        if let Some(name) = self.named.get(&identity) {
            return Ok(name.clone());
        }
        if depth > DEEPEST {
            return refuse(format!("the schema is more than {DEEPEST} levels deep"));
        }
        let index = self.reserve()?;
        self.named.insert(identity, format!("v{index}"));
        self.rules[index] = format!("v{index}: {}", self.body(schema, depth)?);
        Ok(format!("v{index}"))
    }

    fn body(&mut self, mut schema: Schema, depth: usize) -> Result<String> {
        let joined = |mut schema: Schema, part: &Value| {
            absorb(&mut schema, part.as_object().cloned().unwrap_or_default());
            schema
        };
        let resolved = |part: &Value| match part["$ref"].as_str() {
            None => Ok(part.clone()),
            Some(reference) => match target(self.root, &part["$ref"]) {
                Some(target) => Ok(target.clone()),
                None => refuse(format!("`{reference}` is not a pointer into the schema")),
            },
        };
        let reference = schema.shift_remove("$ref").map(|reference| json!({"$ref": reference}));
        let all_of = schema.shift_remove("allOf").unwrap_or_default();
        let parts = reference.iter().chain(items(&all_of)).map(resolved).collect::<Result<Vec<_>>>()?;
        if !parts.is_empty() {
            return self.rule(parts.iter().fold(schema, joined), depth + 1);
        }
        if let Some(Value::Array(options)) = schema.shift_remove("anyOf").or_else(|| schema.shift_remove("oneOf")) {
            let rules = options.iter().map(|option| self.rule(joined(schema.clone(), option), depth + 1));
            return rules.collect::<Result<Vec<_>>>().map(either);
        }
        let schema = Value::Object(schema);
        if let Some(values) =
            schema.get("const").map(std::slice::from_ref).or(schema["enum"].as_array().map(Vec::as_slice))
        {
            return Ok(either(values.iter().map(|value| self.constant(value))));
        }
        let types: Vec<&str> = match &schema["type"] {
            Value::String(only) => vec![only],
            Value::Array(types) => types.iter().filter_map(Value::as_str).collect(),
            _ => TYPES.into(),
        };
        let of_type = |kind| match (kind, self.syntax.quote) {
            ("object", _) => self.object(&schema, depth),
            ("array", _) => self.array(&schema, depth),
            ("string", Some(quote)) => self.delimited(&schema, quote),
            _ => {
                let mut plain: Value =
                    VALUE_KEYWORDS.iter().filter_map(|key| Some((*key, schema.get(key)?.clone()))).collect();
                plain["type"] = json!(kind);
                plain["x-guidance"] = json!({"whitespace_flexible": false, "json_allow_general_unicode_escapes": true});
                Ok(format!("%json {plain}"))
            }
        };
        types.into_iter().map(of_type).collect::<Result<Vec<_>>>().map(either)
    }

    /// A string in the brace syntax, which has no escapes.
    fn delimited(&mut self, schema: &Value, quote: &str) -> Result<String> {
        if !self.tokenizer.id(quote).is_some_and(|token| self.tokenizer.is_marker(token)) {
            return refuse(format!("the vocabulary has no token `{quote}`"));
        }
        let (least, most) = (schema["minLength"].as_u64().unwrap_or(0), schema["maxLength"].as_u64());
        let mut terminal = format!("/(?s:.{{{least},{}}})/", most.map(|most| most.to_string()).unwrap_or_default());
        if let Some(pattern) = schema["pattern"].as_str() {
            // A pattern may match anywhere, unless it is anchored.
            let (before, pattern) = pattern.strip_prefix('^').map_or(("(?s:.*)", pattern), |rest| ("", rest));
            let anchored = pattern.strip_suffix('$').filter(|rest| !rest.ends_with('\\'));
            let (pattern, after) = anchored.map_or((pattern, "(?s:.*)"), |rest| (rest, ""));
            terminal += &format!(" & /{before}(?:{}){after}/", regex_to_lark(pattern, "dw"));
        }
        let index = self.reserve()?;
        self.rules[index] = format!("TEXT{index}: {terminal}");
        Ok(self.quoted(quote, &format!("TEXT{index}")))
    }

    fn array(&mut self, schema: &Value, depth: usize) -> Result<String> {
        let (least, most) = (schema["minItems"].as_u64().unwrap_or(0).min(MOST_COUNTED), schema["maxItems"].as_u64());
        let most = most.filter(|most| *most <= MOST_COUNTED);
        let items = match schema.get("prefixItems").unwrap_or(&schema["items"]) {
            _ if most == Some(0) => String::new(),
            Value::Array(tuple) => {
                separated(tuple.iter().map(|item| self.part(item, depth)).collect::<Result<Vec<_>>>()?)
            }
            item => {
                let (item, most) =
                    (self.part(item, depth)?, most.map(|most| (most - 1).to_string()).unwrap_or_default());
                let more =
                    if most == "0" { String::new() } else { format!("(comma {item}){{{},{most}}}", least.max(1) - 1) };
                format!("({item} {more}){}", if least == 0 { "?" } else { "" })
            }
        };
        Ok(format!(r#""[" gap {items} gap "]""#))
    }

    /// Each key at most once and in any order, with a bit in the rule's parameter for each so far.
    fn object(&mut self, schema: &Value, depth: usize) -> Result<String> {
        let required: Vec<&str> = super::required(schema).collect();
        let listed = schema["properties"].as_object().into_iter().flatten().map(|(name, _)| name.as_str());
        let names: Vec<&str> = required.iter().copied().chain(listed.filter(|name| !required.contains(name))).collect();
        let mut entries = Vec::new();
        for (bit, name) in names.iter().enumerate() {
            let entry = format!("{} {}", self.key(name), self.part(&schema["properties"][name], depth)?);
            entries.push((entry, (bit < TRACKED_KEYS).then_some(bit)));
        }
        // As in the diagnosis, an object that lists its fields has no others unless it says so.
        let others = schema.get("additionalProperties");
        if others.map_or(names.is_empty() && depth > 0 || schema.get("patternProperties").is_some(), |others| {
            others != false
        }) {
            let key = match self.syntax.quote {
                Some(_) => r"/[^:,{}\[\]\x22'=<\s]+/".into(),
                None => self.part(&json!({"type": "string"}), depth)?,
            };
            entries.push((format!(r#"{key} gap ":" gap {}"#, self.part(others.unwrap_or(&Value::Null), depth)?), None));
        }

        let (index, needed) = (self.reserve()?, required.len().min(TRACKED_KEYS));
        let close = if needed == 0 { r#"gap "}""#.into() } else { format!(r#"gap "}}" %if is_ones([0:{needed}])"#) };
        let options = |before: &str| {
            let option = |(entry, bit): &(String, Option<usize>)| match bit {
                Some(bit) => format!("{before} {entry} rest{index}::set_bit({bit}) %if bit_clear({bit})"),
                None => format!("{before} {entry} rest{index}::_"),
            };
            entries.iter().map(option).chain([close.clone()]).collect::<Vec<_>>().join("\n    | ")
        };
        if entries.is_empty() {
            return Ok(format!(r#""{{" {close}"#));
        }
        self.rules[index] = format!("first{index}::_: {}\nrest{index}::_: {}", options("gap"), options("comma"));
        Ok(format!(r#""{{" first{index}::0x0"#))
    }
}
