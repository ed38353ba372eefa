//! Whether an id came from anywhere.

use edgeval_models::chat::{Message, Tool};
use serde_json::{Value, json};

/// All that the model had been shown when it made a call.
#[derive(Default)]
pub struct Context {
    text: String,
}

impl Context {
    pub fn new(tools: &[Tool], given: &[Message]) -> Self {
        let mut context = Self { text: json!(tools).to_string().to_lowercase() };
        for message in given {
            match message {
                Message::System { content } | Message::User { content } => context.add(content),
                Message::Assistant(reply) => context.add(&format!("{} {}", reply.text, json!(reply.calls))),
                Message::Tool(result) => context.add(&result.content),
            }
        }
        context
    }

    pub fn add(&mut self, text: &str) {
        self.text.extend(["\n", &text.to_lowercase()]);
    }

    pub fn lacks(&self, value: &Value) -> bool {
        spelling(value).is_some_and(|text| !mentions(&self.text, &text.to_lowercase()))
    }
}

/// A string or a whole number, as it would appear in text.
pub fn spelling(value: &Value) -> Option<String> {
    match value {
        Value::String(text) if !text.trim().is_empty() => Some(text.clone()),
        Value::Number(number) if !number.is_f64() => Some(number.to_string()),
        _ => None,
    }
}

/// Whether `word` is there, and not only as part of a longer word.
pub fn mentions(text: &str, word: &str) -> bool {
    let joins = |character: char| character.is_ascii_alphanumeric();
    // In JSON text, a word may follow an escaped line break.
    let starts = |before: &str| !before.ends_with(joins) || before.ends_with("\\n") || before.ends_with("\\t");
    text.match_indices(word).any(|(at, _)| starts(&text[..at]) && !text[at + word.len()..].starts_with(joins))
}

/// Whether the field's name, or the start of its description, calls it an id.
pub fn is_id_field(name: &str, schema: &Value) -> bool {
    let words = |text: &str, most| {
        let words = text.split(|character: char| !character.is_alphanumeric()).filter(|word| !word.is_empty());
        words.take(most).any(|word| ["id", "ids", "identifier"].contains(&&*word.to_lowercase()))
    };
    name.ends_with("Id")
        || name.ends_with("Ids")
        || words(name, usize::MAX)
        || words(schema["description"].as_str().unwrap_or_default(), 3)
}

/// Whether it looks like `F12`, `2407-KX` or a hash, and not like `5pm`, a date or a time.
pub fn is_code(value: &Value) -> bool {
    let Some(text) = value.as_str() else { return false };
    let has = |wanted: fn(&char) -> bool| text.chars().any(|character| wanted(&character));
    let is_hash = text.chars().all(|character| character.is_ascii_hexdigit() || character == '-');
    let is_measure = text.starts_with(|first: char| first.is_ascii_digit())
        && (text.len() < 6 || has(char::is_ascii_lowercase) && !is_hash);
    has(char::is_ascii_digit) && has(char::is_ascii_alphabetic) && !text.contains([' ', ':', '\n']) && !is_measure
}
