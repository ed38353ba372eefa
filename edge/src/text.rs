//! Text for people, in messages and in tables alike, and fixed patterns to find in text.

use std::borrow::Cow;

/// Whether it is a control character, or changes the direction of the text after it.
fn drives_terminal(character: char) -> bool {
    let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    reorders || (character.is_control() && !matches!(character, '\n' | '\t'))
}

/// Shows control characters as escapes, so that no text can drive the terminal.
pub fn terminal_safe(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if drives_terminal(character) {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// The same JSON, with escapes for the control characters that JSON itself lets through.
pub fn json_safe(json: &str) -> Cow<'_, str> {
    if !json.contains(drives_terminal) {
        return json.into();
    }
    let mut safe = String::with_capacity(json.len());
    for character in json.chars() {
        if drives_terminal(character) {
            safe += &format!("\\u{:04x}", u32::from(character));
        } else {
            safe.push(character);
        }
    }
    safe.into()
}

/// As much of a hash as people are shown.
pub fn short(hash: &str) -> &str {
    hash.get(..12).unwrap_or(hash)
}

/// With cents, and with two digits of any amount that is not zero.
pub fn dollars(amount: f64) -> String {
    let decimals = if amount > 0.0 {
        (1.0 - amount.log10().floor()).clamp(2.0, 9.0) as usize
    } else {
        2
    };
    format!("{amount:.decimals$}")
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Compiles a hard-coded regex, and panics if it is invalid.
pub fn pattern(text: &str) -> regex::Regex {
    regex::Regex::new(text).expect("a fixed pattern, which the tests compile")
}
