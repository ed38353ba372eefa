//! The grammar of a call to any of some tools, in llguidance's dialect of Lark.
//!
//! llguidance's own JSON Schema compiler knows no brace syntax, and fixes the order of keys, which
//! would change calls that were right. So arrays and objects are written here, and only plain
//! values are left to it.

mod python;
mod xml;

use std::collections::HashMap;

use llguidance::derivre::RegexBuilder;
use llguidance::regex_to_lark;
use serde_json::{Value, json};

use super::python::{Dumps, repr};
use super::{Bare, CallSyntax, Format, Notation, mistral};
use crate::chat::Tool;
use crate::schema::{Kind, Node, NodeId, Schema};
use crate::tokenizer::Tokenizer;
use crate::{Error, Result};

const MAX_RULES: usize = 20_000;
const MAX_DEPTH: usize = 64;
/// A rule's parameter has one bit for each key of an object.
const TRACKED_KEYS: usize = 64;
/// The longest array whose bounds are spelled out.
const MAX_COUNTED: u64 = 1000;
const TYPES: [&str; 6] = ["object", "array", "string", "number", "boolean", "null"];
const VALUE_KEYWORDS: [&str; 7] = [
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
];

struct Writer<'a> {
    syntax: CallSyntax,
    notation: Notation,
    tokenizer: &'a Tokenizer,
    rules: Vec<String>,
    /// The rule of each node of the tool in hand, so that a recursive reference closes on itself.
    by_node: HashMap<NodeId, String>,
    /// The name of each terminal so far, by its pattern.
    terminals: HashMap<String, String>,
}

fn refuse<T>(why: impl std::fmt::Display) -> Result<T> {
    Err(Error::Outage(format!(
        "decoding cannot be constrained: {why}"
    )))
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
pub fn grammar(format: &dyn Format, tokenizer: &Tokenizer, tools: &[Tool]) -> Result<String> {
    let syntax = format.syntax();
    let mut writer = Writer {
        syntax,
        notation: format.notation(),
        tokenizer,
        rules: Vec::new(),
        by_node: HashMap::new(),
        terminals: HashMap::new(),
    };
    let mut calls = Vec::new();
    for tool in tools {
        calls.push(
            writer
                .call(tool)
                .map_err(|error| error.within(&tool.name))?,
        );
    }
    let body = if syntax.listed {
        r#""[" gap (call (comma call)* gap)? "]""#
    } else {
        "call"
    };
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
        // JSON may be indented, and the brace syntax has no spaces of its own.
        match syntax.quote {
            Some(_) => r"gap: /[ \n]/?".into(),
            None => r"gap: /[ \t\r\n]{1,80}/?".into(),
        },
        writer.rules.join("\n"),
    ]
    .join("\n"))
}

impl Writer<'_> {
    fn marker(&self, marker: &str) -> String {
        let token = self
            .tokenizer
            .id(marker)
            .filter(|&token| self.tokenizer.is_marker(token));
        token.map_or_else(|| text(marker), |token| format!("<[{token}]>"))
    }

    fn key(&self, name: &str) -> String {
        let spelled = if self.syntax.can_be_bare(name) {
            text(name)
        } else {
            self.constant(&json!(name))
        };
        format!(r#"{spelled} gap ":" gap"#)
    }

    fn quoted(&self, quote: &str, inside: &str) -> String {
        format!("{0} {inside} {0}", self.marker(quote))
    }

    fn constant(&self, value: &Value) -> String {
        match (value, self.syntax.quote) {
            (Value::String(inside), Some(quote)) => self.quoted(quote, &text(inside)),
            (Value::Array(items), _) => {
                format!(
                    r#""[" gap {} gap "]""#,
                    separated(items.iter().map(|item| self.constant(item)))
                )
            }
            (Value::Object(entries), _) => {
                let entry = |(name, value): (&String, _)| {
                    format!("{} {}", self.key(name), self.constant(value))
                };
                format!(
                    r#""{{" gap {} gap "}}""#,
                    separated(entries.iter().map(entry))
                )
            }
            _ => {
                let mut spellings = vec![
                    value.to_string(),
                    Dumps {
                        ascii: true,
                        ..Dumps::default()
                    }
                    .write(value),
                ];
                if self.notation == Notation::Python {
                    spellings.push(repr(value));
                }
                spellings.dedup();
                either(spellings.iter().map(|spelling| text(spelling)))
            }
        }
    }

    fn reserve(&mut self) -> Result<usize> {
        self.rules.push(String::new());
        if self.rules.len() > MAX_RULES {
            return refuse(format!("the schemas need more than {MAX_RULES} rules"));
        }
        Ok(self.rules.len() - 1)
    }

    fn call(&mut self, tool: &Tool) -> Result<String> {
        let schema = tool.schema();
        if let Some(omission) = schema.omission() {
            return refuse(omission);
        }
        self.by_node.clear();
        let name = &tool.name;
        match self.notation {
            Notation::Xml => return self.xml_call(name, schema.root()),
            Notation::Python => return self.python_call(name, schema.root()),
            Notation::Standard | Notation::NameThenJson => {}
        }
        let arguments = self.rule(schema.root(), 0)?;
        if self.notation == Notation::NameThenJson {
            let marker = self.marker(mistral::ARGUMENTS);
            return Ok(format!("{} {marker} gap {arguments}", text(name)));
        }
        if self.syntax.quote.is_some() {
            return Ok(format!("{} {arguments}", text(&format!("call:{name}"))));
        }
        let [name_key, key] = ["name", self.syntax.arguments_key].map(|key| self.key(key));
        let name = text(&text(name));
        Ok(format!(
            r#""{{" gap {name_key} {name} comma {key} {arguments} gap "}}""#
        ))
    }

    /// The name of the rule for a value of this node.
    fn rule(&mut self, node: Node, depth: usize) -> Result<String> {
        if let Some(name) = self.by_node.get(&node.id()) {
            return Ok(name.clone());
        }
        if depth > MAX_DEPTH {
            return refuse(format!("the schema is more than {MAX_DEPTH} levels deep"));
        }
        let index = self.reserve()?;
        let name = format!("v{index}");
        self.by_node.insert(node.id(), name.clone());
        let mut options = self.options(node, depth + 1)?;
        if node.is_nullable() {
            options.push(self.constant(&Value::Null));
        }
        self.rules[index] = format!("{name}: {}", either(options));
        Ok(name)
    }

    fn options(&mut self, node: Node, depth: usize) -> Result<Vec<String>> {
        if let Some(choices) = node.choices() {
            return Ok(choices.iter().map(|value| self.constant(value)).collect());
        }
        if let Kind::Union(_) = node.kind() {
            return node
                .branches()
                .into_iter()
                .map(|branch| self.rule(branch, depth))
                .collect();
        }
        // A valid call must stay writable, and a validator takes any type unless one is stated.
        let types = match node.type_name() {
            Some(name) if !node.is_type_implied() => vec![name],
            _ => TYPES.into(),
        };
        let is_python = self.notation == Notation::Python;
        let of_type = |name| match (name, self.syntax.quote) {
            ("object", _) => self.object(node, depth),
            ("array", _) => self.array(node, depth),
            ("string", Some(quote)) => self.delimited(node, quote),
            ("string", _) if is_python => self.python_string(node),
            ("boolean", _) if is_python => Ok(r#"("True" | "False" | "true" | "false")"#.into()),
            ("null", _) if is_python => Ok(self.constant(&Value::Null)),
            _ => Ok(plain_value(node, name)),
        };
        types.into_iter().map(of_type).collect()
    }

    /// A string in the brace syntax, which has no escapes.
    fn delimited(&mut self, node: Node, quote: &str) -> Result<String> {
        if !self
            .tokenizer
            .id(quote)
            .is_some_and(|token| self.tokenizer.is_marker(token))
        {
            return refuse(format!("the vocabulary has no token `{quote}`"));
        }
        let terminal = self.terminal(Self::string_regex(node, "(?s:.)"))?;
        Ok(self.quoted(quote, &terminal))
    }

    /// So many of `character` as the node allows, in any pattern that it has.
    fn string_regex(node: Node, character: &str) -> String {
        let min = count(node, "minLength").unwrap_or(0);
        let max = count(node, "maxLength")
            .map(|max| max.to_string())
            .unwrap_or_default();
        let mut regex = format!("/{character}{{{min},{max}}}/");
        if let Some(whole) = pattern(node).map(as_whole_match)
            && RegexBuilder::new().mk_regex(&whole).is_ok()
        {
            regex += &format!(" & /{whole}/");
        }
        regex
    }

    /// The name of the terminal with this definition.
    fn terminal(&mut self, definition: String) -> Result<String> {
        if let Some(name) = self.terminals.get(&definition) {
            return Ok(name.clone());
        }
        let index = self.reserve()?;
        let name = format!("TEXT{index}");
        self.rules[index] = format!("{name}: {definition}");
        self.terminals.insert(definition, name.clone());
        Ok(name)
    }

    fn array(&mut self, node: Node, depth: usize) -> Result<String> {
        let min = count(node, "minItems").unwrap_or(0).min(MAX_COUNTED);
        let max = count(node, "maxItems").filter(|max| *max <= MAX_COUNTED);
        let tuple = node.tuple();
        let items = if max == Some(0) {
            String::new()
        } else if tuple.is_empty() {
            let item = self.rule(node.at_index(0), depth)?;
            repeated(&item, min, max)
        } else {
            separated(
                tuple
                    .into_iter()
                    .map(|item| self.rule(item, depth))
                    .collect::<Result<Vec<_>>>()?,
            )
        };
        Ok(format!(r#""[" gap {items} gap "]""#))
    }

    /// What an object may hold. The required keys come first, and so have the lowest bits. `entry`
    /// writes a key, or any key, with its value.
    fn entries(
        &mut self,
        node: Node,
        mut entry: impl FnMut(&mut Self, Option<&str>, Node) -> Result<String>,
    ) -> Result<Vec<Entry>> {
        let optional = node
            .fields()
            .map(|(name, _)| name)
            .filter(|name| !node.requires(name));
        let mut entries = Vec::new();
        for (bit, name) in node.required().chain(optional).enumerate() {
            entries.push(Entry {
                text: entry(self, Some(name), node.at_key(name))?,
                bit: (bit < TRACKED_KEYS).then_some(bit),
            });
        }
        // A node of no stated type may be any object.
        let values = if node.is_object() {
            node.map_values()
        } else {
            Some(node.at_key(""))
        };
        if let Some(values) = values {
            let text = entry(self, None, values)?;
            entries.push(Entry { text, bit: None });
        }
        Ok(entries)
    }

    fn any_key(&mut self) -> Result<String> {
        let key = match (self.syntax.quote, self.notation) {
            (Some(_), _) => r"/[^:,{}\[\]\x22'=<\s]+/".into(),
            (None, Notation::Python) => self.python_string(Schema::any())?,
            (None, _) => plain_value(Schema::any(), "string"),
        };
        Ok(format!(r#"{key} gap ":" gap"#))
    }

    fn object(&mut self, node: Node, depth: usize) -> Result<String> {
        let entries = self.entries(node, |writer, key, value| {
            let key = match key {
                Some(key) => writer.key(key),
                None => writer.any_key()?,
            };
            Ok(format!("{key} {}", writer.rule(value, depth)?))
        })?;
        let enclosure = Enclosure {
            open: text("{"),
            before_first: "gap",
            between: "comma",
            close: r#"gap "}""#.into(),
        };
        self.in_any_order(node, &entries, &enclosure)
    }

    /// A call's arguments, where they are not written as an object is.
    fn keyword_arguments(
        &mut self,
        root: Node,
        enclosure: &Enclosure,
        entry: impl Fn(&mut Self, Option<&str>, Node) -> Result<String>,
    ) -> Result<String> {
        let mut options = Vec::new();
        for branch in root.branches() {
            let entries = self.entries(branch, &entry)?;
            options.push(self.in_any_order(branch, &entries, enclosure)?);
        }
        Ok(either(options))
    }

    /// Each key at most once and in any order, with a bit in the rule's parameter for each so far.
    fn in_any_order(
        &mut self,
        node: Node,
        entries: &[Entry],
        enclosure: &Enclosure,
    ) -> Result<String> {
        let open = &enclosure.open;
        let close = match node.required().count().min(TRACKED_KEYS) {
            0 => enclosure.close.clone(),
            required => format!("{} %if is_ones([0:{required}])", enclosure.close),
        };
        if entries.is_empty() {
            return Ok(format!("{open} {close}"));
        }
        let index = self.reserve()?;
        let options = |before: &str| {
            let option = |Entry { text, bit }: &Entry| match bit {
                Some(bit) => {
                    format!("{before} {text} rest{index}::set_bit({bit}) %if bit_clear({bit})")
                }
                None => format!("{before} {text} rest{index}::_"),
            };
            let mut options: Vec<String> = entries.iter().map(option).collect();
            options.push(close.clone());
            options.join("\n    | ")
        };
        self.rules[index] = format!(
            "first{index}::_: {}\nrest{index}::_: {}",
            options(enclosure.before_first),
            options(enclosure.between)
        );
        Ok(format!("{open} first{index}::0x0"))
    }
}

/// What is written around an object's entries and between them, as rules.
struct Enclosure {
    open: String,
    before_first: &'static str,
    between: &'static str,
    close: String,
}

/// A key with its value.
struct Entry {
    text: String,
    /// Set once it has been written; `None` where it may come any number of times.
    bit: Option<usize>,
}

fn count(node: Node, keyword: &str) -> Option<u64> {
    node.keyword(keyword)?.as_u64()
}

fn pattern(node: Node<'_>) -> Option<&str> {
    node.keyword("pattern")?.as_str()
}

/// From `min` to `max` items, with commas between them. `max` is not 0.
fn repeated(item: &str, min: u64, max: Option<u64>) -> String {
    let min_more = min.saturating_sub(1);
    let more = match max {
        Some(1) => String::new(),
        Some(max) => format!("(comma {item}){{{min_more},{}}}", max - 1),
        None => format!("(comma {item}){{{min_more},}}"),
    };
    format!("({item} {more}){}", if min == 0 { "?" } else { "" })
}

/// A pattern may match anywhere in a string, unless it is anchored.
fn as_whole_match(pattern: &str) -> String {
    const ANYTHING: &str = "(?s:.*)";
    let (before, pattern) = match pattern.strip_prefix('^') {
        Some(rest) => ("", rest),
        None => (ANYTHING, pattern),
    };
    let (pattern, after) = match pattern.strip_suffix('$') {
        Some(rest) if !rest.ends_with('\\') => (rest, ""),
        _ => (pattern, ANYTHING),
    };
    format!("{before}(?:{}){after}", regex_to_lark(pattern, "dw"))
}

/// A string, number, boolean or null in JSON, which is left to llguidance.
fn plain_value(node: Node, type_name: &str) -> String {
    let mut schema = json!({
        "type": type_name,
        "x-guidance": {"whitespace_flexible": false, "json_allow_general_unicode_escapes": true},
    });
    for keyword in VALUE_KEYWORDS {
        if let Some(value) = node.keyword(keyword) {
            schema[keyword] = value.clone();
        }
    }
    // A pattern that needs more than a finite automaton, such as a look-ahead, is only checked
    // afterwards.
    if let Some(pattern) = pattern(node)
        && RegexBuilder::new()
            .mk_regex_for_serach(&regex_to_lark(pattern, "dw"))
            .is_ok()
    {
        schema["pattern"] = pattern.into();
    }
    format!("%json {schema}")
}
