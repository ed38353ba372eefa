//! Recursive descent over the values in a call, as JSON, as Python or in Gemma's brace syntax.
//!
//! serde_json would hide a repeated key, and does not say where each value was written.

use std::ops::Range;

use serde_json::{Map, Value};

use super::ParseError;
use super::ParseErrorKind::{self, ArgumentsNotObject, DuplicateKey, Malformed, Truncated};
use crate::json::without_lone_surrogates;

/// The limit on nested arrays and objects.
const MAX_DEPTH: usize = 64;
/// How far ahead the end of a bare key with punctuation in it is looked for.
const MAX_KEY_BYTES: usize = 256;

pub type Scan<T> = Result<T, ParseError>;

#[derive(Clone)]
pub struct Scanner<'a> {
    text: &'a str,
    pub position: usize,
    /// The brace syntax's string delimiter; `None` for JSON.
    delimiter: Option<&'static str>,
    /// Whether Python's strings, words and trailing commas are read, beside JSON.
    is_python: bool,
    /// Where each value read was, other than arrays and objects.
    pub leaves: Vec<Range<usize>>,
}

impl<'a> Scanner<'a> {
    pub fn json(text: &'a str) -> Self {
        Self {
            text,
            position: 0,
            delimiter: None,
            is_python: false,
            leaves: Vec::new(),
        }
    }

    pub fn python(text: &'a str) -> Self {
        Self {
            is_python: true,
            ..Self::json(text)
        }
    }

    pub fn braces(text: &'a str, delimiter: &'static str) -> Self {
        Self {
            delimiter: Some(delimiter),
            ..Self::json(text)
        }
    }

    pub fn rest(&self) -> &'a str {
        &self.text[self.position..]
    }

    pub fn error(&self, kind: ParseErrorKind, expected: &str) -> ParseError {
        ParseError {
            kind,
            position: self.position,
            expected: expected.to_owned(),
        }
    }

    /// The error for finding none of `wanted` here. If the text ends part-way into one of them,
    /// it was cut off.
    pub fn missing(&self, expected: &str, wanted: &[&str]) -> ParseError {
        let cut_off =
            self.rest().is_empty() || wanted.iter().any(|wanted| wanted.starts_with(self.rest()));
        self.error(if cut_off { Truncated } else { Malformed }, expected)
    }

    pub fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest();
        let taken = &rest[..rest
            .find(|character| !wanted(character))
            .unwrap_or(rest.len())];
        self.position += taken.len();
        taken
    }

    pub fn skip_space(&mut self) {
        self.take_while(|character| matches!(character, ' ' | '\t' | '\n' | '\r'));
    }

    pub fn eat(&mut self, token: &str) -> bool {
        self.skip_space();
        let found = self.rest().starts_with(token);
        self.position += if found { token.len() } else { 0 };
        found
    }

    pub fn expect(&mut self, token: &str) -> Scan<()> {
        if self.eat(token) {
            Ok(())
        } else {
            Err(self.missing(&format!("`{token}`"), &[token]))
        }
    }

    pub fn expect_end(&mut self) -> Scan<()> {
        self.skip_space();
        if self.rest().is_empty() {
            Ok(())
        } else {
            Err(self.error(Malformed, "nothing more"))
        }
    }

    /// Moves past the nearest of `markers`, and gives the text before it and which it was.
    pub fn until<'m>(&mut self, markers: &[&'m str]) -> (&'a str, Option<&'m str>) {
        let rest = self.rest();
        let at_marker = |(at, _)| {
            markers
                .iter()
                .find(|marker| rest[at..].starts_with(**marker))
                .map(|marker| (at, *marker))
        };
        let (length, marker) = rest
            .char_indices()
            .find_map(at_marker)
            .map_or((rest.len(), None), |(at, marker)| (at, Some(marker)));
        self.position += length + marker.map_or(0, str::len);
        (&rest[..length], marker)
    }

    /// A tool's name, where it is written bare.
    pub fn function_name(&mut self) -> Scan<String> {
        self.skip_space();
        match self.take_while(|it| !it.is_whitespace() && !"()[]{}<>,'\"".contains(it)) {
            "" => Err(self.missing("a function's name", &["["])),
            name => Ok(name.to_owned()),
        }
    }

    /// A string, if one starts here.
    fn string(&mut self) -> Scan<Option<String>> {
        if self.is_python {
            return self.python_string();
        }
        let quote = self.delimiter.unwrap_or("\"");
        if !self.eat(quote) {
            return Ok(None);
        }
        let start = self.position;
        loop {
            match (
                self.until(&[quote, self.delimiter.unwrap_or("\\")]).1,
                self.delimiter,
            ) {
                (None, _) => return Err(self.error(Truncated, &format!("a closing `{quote}`"))),
                (Some(_), Some(_)) => {
                    return Ok(Some(
                        self.text[start..self.position - quote.len()].to_owned(),
                    ));
                }
                (Some("\\"), None) => {
                    self.position += self.rest().chars().next().map_or(0, char::len_utf8)
                }
                (Some(_), None) => break,
            }
        }
        let quoted = without_lone_surrogates(&self.text[start - 1..self.position]);
        serde_json::from_str(&quoted).map_err(|_| {
            self.position = start - 1;
            self.error(
                Malformed,
                "a JSON string with valid escapes and no raw control characters",
            )
        })
    }

    /// Gemma's templates write any key bare, even `name:de` or `Owner's name`. It ends at the first
    /// colon that a value follows.
    fn bare_key(&self, delimiter: &str) -> Option<&'a str> {
        let rest = self.rest();
        let ahead = &rest[..rest.floor_char_boundary(MAX_KEY_BYTES)];
        let starts_value = |at: usize| {
            let mut value = Self {
                position: self.position + at + 1,
                leaves: Vec::new(),
                ..*self
            };
            value.skip_space();
            value.rest().starts_with(['{', '[']) || value.eat(delimiter) || value.scalar().is_ok()
        };
        let mut colons = ahead.match_indices(':').map(|(at, _)| at);
        let key = &ahead[..colons.find(|&at| starts_value(at))?];

        // The usual slips must not pass for a key: `"city":`, and `city:Turin,` or `n=3,` before
        // the next key.
        let is_quoted = ['"', '\''].into_iter().any(|quote| {
            let inside = key.strip_prefix(quote).and_then(|it| it.split_once(quote));
            inside.is_some_and(|(_, after)| after.trim().is_empty() || after.starts_with(':'))
        });
        let holds_an_entry = key
            .split_once([':', '='])
            .is_some_and(|(_, after)| after.contains([',', '[']));
        let is_key = !key.trim().is_empty()
            && !key.starts_with([',', ':'])
            && !key.contains(['{', '}', '\n'])
            && !key.contains(delimiter);
        (is_key && !is_quoted && !holds_an_entry).then_some(key)
    }

    fn key(&mut self) -> Scan<String> {
        if let Some(key) = self.string()? {
            return Ok(key);
        }
        let Some(delimiter) = self.delimiter else {
            let quotes = if self.is_python { "" } else { "double " };
            return Err(self.missing(&format!("a key in {quotes}quotes"), &[]));
        };
        if let Some(key) = self.bare_key(delimiter) {
            self.position += key.len();
            return Ok(key.trim_end().to_owned());
        }
        // No value follows, so this only finds the place of the error.
        match self
            .take_while(|character| !":,{}[]\"'=<\n".contains(character))
            .trim_end()
        {
            "" => Err(self.missing("a key", &[delimiter])),
            key => Ok(key.to_owned()),
        }
    }

    /// After an item: whether another follows, rather than `closer`.
    pub fn more(&mut self, closer: &str) -> Scan<bool> {
        if self.eat(closer) {
            return Ok(false);
        }
        if self.eat(",") {
            Ok(!(self.is_python && self.eat(closer)))
        } else {
            Err(self.missing(&format!("`,` or `{closer}`"), &[]))
        }
    }

    /// Reads an object's entries, each through `entry`, which is left at the start of the value.
    pub fn entries(
        &mut self,
        mut entry: impl FnMut(&mut Self, &str) -> Scan<Value>,
    ) -> Scan<Map<String, Value>> {
        self.expect("{")?;
        let mut object = Map::new();
        let mut more = !self.eat("}");
        while more {
            self.skip_space();
            let start = self.position;
            let key = self.key()?;
            if object.contains_key(&key) {
                self.position = start;
                return Err(self.error(
                    DuplicateKey,
                    &format!("a key other than `{key}`, which is already there,"),
                ));
            }
            self.expect(":")?;
            self.skip_space();
            let value = entry(self, &key)?;
            object.insert(key, value);
            more = self.more("}")?;
        }
        Ok(object)
    }

    pub fn object(&mut self) -> Scan<Map<String, Value>> {
        self.entries(|scanner, _| scanner.nested(1))
    }

    pub fn value(&mut self) -> Scan<Value> {
        self.nested(0)
    }

    fn nested(&mut self, depth: usize) -> Scan<Value> {
        self.skip_space();
        if !self.rest().starts_with(['{', '[']) {
            let start = self.position;
            let leaf = self
                .string()?
                .map_or_else(|| self.scalar(), |text| Ok(text.into()))?;
            self.leaves.push(start..self.position);
            return Ok(leaf);
        }
        if depth >= MAX_DEPTH {
            return Err(self.error(
                Malformed,
                &format!("no more than {MAX_DEPTH} levels of nesting"),
            ));
        }
        if !self.eat("[") {
            return self
                .entries(|scanner, _| scanner.nested(depth + 1))
                .map(Value::Object);
        }
        let mut items = Vec::new();
        let mut more = !self.eat("]");
        while more {
            items.push(self.nested(depth + 1)?);
            more = self.more("]")?;
        }
        Ok(items.into())
    }

    fn scalar(&mut self) -> Scan<Value> {
        let start = self.position;
        let word = self
            .take_while(|character| character.is_ascii_alphanumeric() || "+-.".contains(character));
        let python_words: &[&str] = match self.delimiter {
            // Earlier Gemma templates show null as Python prints it.
            Some(_) => &["None"],
            None if self.is_python => &["None", "True", "False"],
            None => &[],
        };
        let in_json = match word {
            _ if !python_words.contains(&word) => word,
            "True" => "true",
            "False" => "false",
            _ => "null",
        };
        if let Ok(value) = serde_json::from_str(in_json) {
            return Ok(value);
        }
        let unfinished_number =
            self.rest().is_empty() && format!("{word}0").parse::<serde_json::Number>().is_ok();
        self.position = start;
        let quote = self.delimiter.unwrap_or("\"");
        let expected = format!("a value (text goes between `{quote}` marks)");
        if unfinished_number {
            return Err(self.error(Truncated, &expected));
        }
        let starts = [&["true", "false", "null", quote], python_words].concat();
        Err(self.missing(&expected, &starts))
    }
}

/// Reads the `arguments` string of a served model's call, as strictly as a local model's.
pub fn parse_arguments(text: &str) -> Scan<Map<String, Value>> {
    let mut scanner = Scanner::json(text);
    let value = scanner.value()?;
    scanner.expect_end()?;
    match value {
        Value::Object(arguments) => Ok(arguments),
        _ => Err(Scanner::json(text).error(ArgumentsNotObject, "an object")),
    }
}
