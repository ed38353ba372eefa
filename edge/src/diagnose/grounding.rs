//! Whether an id came from anywhere.

use std::cell::{Cell, OnceCell};
use std::collections::HashMap;

use edgeval_models::chat::{Message, Tool};
use serde_json::{Value, json};

/// After this many searches of one context, it pays to index it.
const MAX_PLAIN_SEARCHES: usize = 32;

/// All that the model had been shown when it made a call.
#[derive(Default)]
pub struct Context {
    text: String,
    searches: Cell<usize>,
    /// Where each word of `text` starts.
    word_starts: OnceCell<HashMap<String, Vec<usize>>>,
}

impl Context {
    pub fn new(tools: &[Tool], given: &[Message]) -> Self {
        let mut context = Self {
            text: json!(tools).to_string().to_lowercase(),
            ..Self::default()
        };
        for message in given {
            match message {
                Message::System { content } | Message::User { content } => context.add(content),
                Message::Assistant(reply) => {
                    context.add(&format!("{} {}", reply.text, json!(reply.calls)))
                }
                Message::Tool(result) => context.add(&result.content),
            }
        }
        context
    }

    pub fn add(&mut self, text: &str) {
        self.text.extend(["\n", &text.to_lowercase()]);
        self.searches.set(0);
        self.word_starts.take();
    }

    pub fn lacks(&self, value: &Value) -> bool {
        spelling(value).is_some_and(|text| !self.mentions(&text.to_lowercase()))
    }

    fn mentions(&self, id: &str) -> bool {
        self.searches.update(|count| count + 1);
        if self.searches.get() <= MAX_PLAIN_SEARCHES {
            return mentions(&self.text, id);
        }
        let word_starts = self.word_starts.get_or_init(|| index_words(&self.text));
        let starts_of = |word: &str| word_starts.get(word).map_or(&[][..], Vec::as_slice);
        let Some((offset, rarest)) = words(id).min_by_key(|(_, word)| starts_of(word).len()) else {
            return mentions(&self.text, id);
        };
        let mut starts = starts_of(rarest)
            .iter()
            .filter_map(|start| start.checked_sub(offset));
        starts.any(|start| is_whole_at(&self.text, start, id))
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

fn joins(character: char) -> bool {
    character.is_ascii_alphanumeric()
}

/// Each run of letters and digits, with its offset.
fn words(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let words = text
        .split(|character| !joins(character))
        .filter(|word| !word.is_empty());
    words.map(|word| (word.as_ptr().addr() - text.as_ptr().addr(), word))
}

fn index_words(text: &str) -> HashMap<String, Vec<usize>> {
    let mut starts: HashMap<String, Vec<usize>> = HashMap::new();
    for (start, word) in words(text) {
        starts.entry(word.into()).or_default().push(start);
        // The first letter may belong to an escape.
        if text[..start].ends_with('\\') {
            starts.entry(word[1..].into()).or_default().push(start + 1);
        }
    }
    starts
}

/// Whether `id` is at this offset, and not only as part of a longer word.
fn is_whole_at(text: &str, offset: usize, id: &str) -> bool {
    let Some((before, rest)) = text.split_at_checked(offset) else {
        return false;
    };
    // In JSON text, a word may follow an escaped line break.
    let starts = !before.ends_with(joins) || before.ends_with("\\n") || before.ends_with("\\t");
    starts
        && rest
            .strip_prefix(id)
            .is_some_and(|after| !after.starts_with(joins))
}

/// Whether `id` is anywhere in the text, and not only as part of a longer word.
pub fn mentions(text: &str, id: &str) -> bool {
    text.match_indices(id)
        .any(|(offset, _)| is_whole_at(text, offset, id))
}

/// Whether the field's name, or the start of its description, calls it an id.
pub fn is_id_field(name: &str, description: &str) -> bool {
    let words = |text: &str, most| {
        let words = text
            .split(|character: char| !character.is_alphanumeric())
            .filter(|word| !word.is_empty());
        words
            .take(most)
            .any(|word| ["id", "ids", "identifier"].contains(&&*word.to_lowercase()))
    };
    name.ends_with("Id")
        || name.ends_with("Ids")
        || words(name, usize::MAX)
        || words(description, 3)
}

/// Whether it looks like `F12`, `2407-KX` or a hash, and not like `5pm`, a date or a time.
pub fn is_code(value: &Value) -> bool {
    let Some(text) = value.as_str() else {
        return false;
    };
    let has = |wanted: fn(&char) -> bool| text.chars().any(|character| wanted(&character));
    let is_hash = text
        .chars()
        .all(|character| character.is_ascii_hexdigit() || character == '-');
    let is_measure = text.starts_with(|first: char| first.is_ascii_digit())
        && (text.len() < 6 || has(char::is_ascii_lowercase) && !is_hash);
    has(char::is_ascii_digit)
        && has(char::is_ascii_alphabetic)
        && !text.contains([' ', ':', '\n'])
        && !is_measure
}
