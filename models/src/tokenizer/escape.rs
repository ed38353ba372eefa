//! Escapes text that looks like a special token ("marker"), such as `<|im_end|>` in a
//! user's message, so that neither the tokenizer nor a parser treats it as one.
//!
//! Escaping puts a Unicode noncharacter inside the marker, so that nothing matches it; unescaping
//! takes it out again. The model is shown the text unchanged, in ordinary tokens.

use std::collections::BTreeSet;
use std::ops::Range;

use aho_corasick::{AhoCorasick, MatchKind};

use crate::{Result, bad_input};

const ESCAPE: char = '\u{fdd0}';
/// Follows an escape character that was in the text to begin with.
const LITERAL: char = '\u{fdd1}';

/// Whether the character is one that escaping adds, which must pass through a template unchanged.
pub(crate) fn is_escape(character: char) -> bool {
    character == ESCAPE || character == LITERAL
}

/// The texts of the tokens that are syntax.
pub struct Markers {
    longest: AhoCorasick,
    every: AhoCorasick,
}

impl Markers {
    /// Prepares to find these markers in text.
    pub fn new<'a>(markers: impl Iterator<Item = &'a String> + Clone) -> Result<Self> {
        let build = |kind| {
            let built = AhoCorasick::builder()
                .match_kind(kind)
                .build(markers.clone());
            built.map_err(|error| bad_input!("the special tokens cannot be indexed: {error}"))
        };
        Ok(Self {
            longest: build(MatchKind::LeftmostLongest)?,
            every: build(MatchKind::Standard)?,
        })
    }

    pub(super) fn find_in(&self, text: &str) -> impl Iterator<Item = Range<usize>> {
        self.longest.find_iter(text).map(|found| found.range())
    }

    /// The text with every marker broken up, so that it is encoded as ordinary text.
    pub fn escape(&self, text: &str) -> String {
        let starts: BTreeSet<usize> = self
            .every
            .find_overlapping_iter(text)
            .map(|found| found.start())
            .collect();
        let mut escaped = String::with_capacity(text.len());
        for (at, character) in text.char_indices() {
            escaped.push(character);
            if character == ESCAPE {
                escaped.push(LITERAL);
            } else if starts.contains(&at) {
                escaped.push(ESCAPE);
            }
        }
        escaped
    }
}

/// Undoes [`Markers::escape`].
pub fn unescape_markers(text: &str) -> String {
    let mut unescaped = String::with_capacity(text.len());
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        if character != ESCAPE || characters.next_if_eq(&LITERAL).is_some() {
            unescaped.push(character);
        }
    }
    unescaped
}
