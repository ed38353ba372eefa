//! Floats and JSON as Python prints them, since that is what models saw in training.

use std::fmt::Write;

use serde_json::Value;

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
