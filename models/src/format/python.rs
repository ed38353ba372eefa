//! Floats, values and JSON as Python prints them, since that is what models saw in training.

use std::fmt::Write;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::tokenizer::is_escape;

/// `repr(float)`: the shortest digits, with an exponent below 1e-4 and from 1e16.
pub fn float(value: f64) -> String {
    // Rust's debug form switches at the same points, and differs only in the exponent's spelling.
    let text = format!("{value:?}");
    match text
        .split_once('e')
        .and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?)))
    {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => text.to_lowercase(),
    }
}

/// Python escapes the characters that Unicode classes as "other" or as separators, apart from the
/// space.
fn is_printable(character: char) -> bool {
    static HIDDEN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[\p{C}\p{Z}]").expect("the pattern is fixed"));
    character.is_ascii_graphic()
        || character == ' '
        || is_escape(character)
        || !HIDDEN.is_match(character.encode_utf8(&mut [0; 4]))
}

/// `repr(str)`.
fn string_repr(text: &str) -> String {
    let quote = if text.contains('\'') && !text.contains('"') {
        '"'
    } else {
        '\''
    };
    let mut out = String::from(quote);
    for character in text.chars() {
        let code = u32::from(character);
        match character {
            '\n' => out.push_str("\\n"),
            '\r' => out.push_str("\\r"),
            '\t' => out.push_str("\\t"),
            _ if character == quote || character == '\\' => out.extend(['\\', character]),
            _ if is_printable(character) => out.push(character),
            _ if code <= 0xff => out.push_str(&format!("\\x{code:02x}")),
            _ if code <= 0xffff => out.push_str(&format!("\\u{code:04x}")),
            _ => out.push_str(&format!("\\U{code:08x}")),
        }
    }
    out.push(quote);
    out
}

/// `repr` of what `json.loads` makes of the value.
pub fn repr(value: &Value) -> String {
    match value {
        Value::Null => "None".into(),
        Value::Bool(true) => "True".into(),
        Value::Bool(false) => "False".into(),
        Value::Number(_) => Dumps::default().write(value),
        Value::String(text) => string_repr(text),
        Value::Array(items) => {
            let items: Vec<String> = items.iter().map(repr).collect();
            format!("[{}]", items.join(", "))
        }
        Value::Object(entries) => {
            let entry = |(key, item): (&String, _)| format!("{}: {}", string_repr(key), repr(item));
            let entries: Vec<String> = entries.iter().map(entry).collect();
            format!("{{{}}}", entries.join(", "))
        }
    }
}

/// The options of `json.dumps`.
#[derive(Default)]
pub struct Dumps {
    pub ascii: bool,
    pub indent: Option<usize>,
    pub separators: Option<[String; 2]>,
}

impl Dumps {
    pub fn write(&self, value: &Value) -> String {
        let mut out = String::new();
        self.value(value, 0, &mut out);
        out
    }

    fn string(&self, text: &str, out: &mut String) {
        for character in Value::from(text).to_string().chars() {
            if !self.ascii || character < '\x7f' {
                out.push(character);
                continue;
            }
            for unit in character.encode_utf16(&mut [0; 2]) {
                let _ = write!(out, "\\u{unit:04x}");
            }
        }
    }

    fn value(&self, value: &Value, depth: usize, out: &mut String) {
        let (brackets, items): (_, Vec<(Option<&String>, &Value)>) = match value {
            Value::Array(items) if !items.is_empty() => {
                (['[', ']'], items.iter().map(|item| (None, item)).collect())
            }
            Value::Object(entries) if !entries.is_empty() => (
                ['{', '}'],
                entries
                    .iter()
                    .map(|(key, item)| (Some(key), item))
                    .collect(),
            ),
            Value::String(text) => return self.string(text, out),
            Value::Number(number) if number.is_f64() => {
                return out.push_str(&float(number.as_f64().unwrap_or_default()));
            }
            other => return out.push_str(&other.to_string()),
        };
        let default = [if self.indent.is_some() { "," } else { ", " }, ": "];
        let [comma, colon] = self
            .separators
            .as_ref()
            .map_or(default, |[comma, colon]| [comma, colon]);
        let line = |depth: usize| {
            self.indent.map_or(String::new(), |indent| {
                format!("\n{}", " ".repeat(indent * depth))
            })
        };
        out.push(brackets[0]);
        for (index, (key, item)) in items.into_iter().enumerate() {
            out.push_str(if index > 0 { comma } else { "" });
            out.push_str(&line(depth + 1));
            if let Some(key) = key {
                self.string(key, out);
                out.push_str(colon);
            }
            self.value(item, depth + 1, out);
        }
        out.push_str(&line(depth));
        out.push(brackets[1]);
    }
}
