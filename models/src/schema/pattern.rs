//! Patterns as JavaScript takes them.
//!
//! Schemas are mostly tried in JavaScript, which without its `u` flag forgives much that the
//! validator's engine refuses: `[\w-.]`, `\_`, or a brace that counts nothing.

use serde_json::json;

/// Escapes that mean the same to both engines.
const SHARED_ESCAPES: &str = "bBcdDfknpPrsStuvwWx0123456789\\^$.|?*+()[]{}/";

/// The pattern in a form that the validator compiles, if there is one.
pub(super) fn compilable(pattern: &str) -> Option<String> {
    let compiles =
        |pattern: &String| jsonschema::validator_for(&json!({"pattern": pattern})).is_ok();
    [pattern.to_owned(), made_strict(pattern)]
        .into_iter()
        .find(compiles)
}

fn starts_with_class_escape(text: &str) -> bool {
    text.strip_prefix('\\')
        .is_some_and(|rest| rest.starts_with(['d', 'D', 's', 'S', 'w', 'W']))
}

/// The count, such as `{2,5}`, that the text starts with.
fn leading_count(text: &str) -> Option<&str> {
    let inside = text.strip_prefix('{')?;
    let end = inside.find(|it: char| !it.is_ascii_digit() && it != ',')?;
    let is_count =
        inside.starts_with(|it: char| it.is_ascii_digit()) && inside[end..].starts_with('}');
    is_count.then(|| &text[..end + 2])
}

/// The escape that the text starts with, such as `\d` or `\p{L}`.
fn leading_escape(text: &str) -> &str {
    let is_braced = ["\\p{", "\\P{", "\\u{"]
        .iter()
        .any(|start| text.starts_with(start));
    let closing = if is_braced { text.find('}') } else { None };
    &text[..closing.map_or(text.ceil_char_boundary(2), |at| at + 1)]
}

/// A character that stands for itself, wherever it is.
fn literal(character: char) -> String {
    if character.is_ascii_punctuation() {
        format!("\\x{:02x}", u32::from(character))
    } else {
        character.into()
    }
}

/// The same pattern, with each character that JavaScript takes literally written so.
fn made_strict(pattern: &str) -> String {
    let mut strict = String::new();
    let mut rest = pattern;
    let mut is_in_class = false;
    let mut previous = "";
    while let Some(first) = rest.chars().next() {
        let token = match first {
            '\\' => leading_escape(rest),
            '{' if !is_in_class => leading_count(rest).unwrap_or("{"),
            '[' if !is_in_class && rest.starts_with("[^]") => "[^]",
            _ => &rest[..first.len_utf8()],
        };
        rest = &rest[token.len()..];
        let borders_a_class = starts_with_class_escape(previous) || starts_with_class_escape(rest);
        match token {
            "[^]" => strict += r"[\s\S]",
            "[" if !is_in_class => {
                is_in_class = true;
                strict += token;
            }
            "]" if is_in_class => {
                is_in_class = false;
                strict += token;
            }
            "[" | "]" | "{" | "}" | "&" | "~" => strict += &literal(first),
            "-" if is_in_class && borders_a_class => strict += &literal(first),
            _ => match token
                .strip_prefix('\\')
                .and_then(|escaped| escaped.chars().next())
            {
                Some(escaped) if !SHARED_ESCAPES.contains(escaped) => strict += &literal(escaped),
                _ => strict += token,
            },
        }
        previous = token;
    }
    strict
}
