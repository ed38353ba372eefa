//! TOML, and JSON records: one on each line, spread over several, or all in one array.

use std::borrow::Cow;
use std::path::Path;

use anyhow::Result;
use edgeval_models::files::read_text;
use edgeval_models::json::{MAX_DEPTH, depth, quote_long_integers, without_lone_surrogates};
use edgeval_models::{Error, bad_input};
use serde::de::DeserializeOwned;
use serde_json::{Deserializer, Value};

use crate::error::refuse;

/// One JSON object of a file.
pub struct Record {
    /// The object.
    pub value: Value,
    /// The file and the line or item, for messages.
    pub place: String,
}

impl Record {
    /// Puts the record's place before any error of `read`.
    pub fn read<T>(&self, read: impl FnOnce(&Value) -> Result<T>) -> Result<T> {
        read(&self.value).map_err(|error| bad_input!("{}: {error:#}", self.place).into())
    }
}

/// Whether a file that may also be CSV is meant as JSON, even if its first line is a comment or a
/// fence.
pub fn is_json(text: &str) -> bool {
    let mut lines = text
        .lines()
        .map(str::trim_start)
        .filter(|line| !line.is_empty());
    // A title may be in brackets too.
    let opens = |first: &str| {
        first.starts_with('{')
            || first
                .strip_prefix('[')
                .is_some_and(|rest| !rest.trim_start().starts_with(char::is_alphanumeric))
    };
    lines.next().is_some_and(opens) || lines.next().is_some_and(|second| second.starts_with("{\""))
}

/// Reads the JSON records of a file.
pub fn read_records(path: &Path) -> Result<Vec<Record>> {
    parse_records(&path.display().to_string(), &read_text(path)?)
}

/// Reads JSON records. `name` is for messages.
pub fn parse_records(name: &str, text: &str) -> Result<Vec<Record>> {
    // Files that were joined have a byte-order mark at each seam, and DOS ends one with Ctrl-Z.
    let text = text.replace("\n\u{feff}", "\n");
    let text = without_lone_surrogates(&text);
    let text = text.trim_end().trim_end_matches('\u{1a}');
    let mut records = Vec::new();
    let mut stream = Deserializer::from_str(text).into_iter::<Value>();
    let mut line = 1;
    let mut counted = 0;
    loop {
        let start = text.len() - text[stream.byte_offset()..].trim_start().len();
        line += text[counted..start].matches('\n').count();
        counted = start;
        match stream.next() {
            None => break,
            Some(Err(error)) => refuse!("{name}, line {line}: this is not JSON: {error}"),
            Some(Ok(value)) if depth(&value) > MAX_DEPTH => {
                refuse!("{name}, line {line}: it is nested over the limit of {MAX_DEPTH} levels")
            }
            Some(Ok(Value::Array(items))) => {
                records.extend((1..).zip(items).map(|(item, value): (usize, _)| Record {
                    value,
                    place: format!("{name}, item {item}"),
                }))
            }
            Some(Ok(value)) => records.push(Record {
                value,
                place: format!("{name}, line {line}"),
            }),
        }
    }
    match records.iter().find(|record| !record.value.is_object()) {
        Some(record) => refuse!("{}: this is not a JSON object", record.place),
        None => Ok(records),
    }
}

/// Each record again, with its integers of over 64 bits as strings. Empty where the text has none.
pub(crate) fn parse_exact_records(name: &str, text: &str) -> Result<Vec<Record>> {
    match quote_long_integers(text) {
        Cow::Borrowed(_) => Ok(Vec::new()),
        Cow::Owned(quoted) => parse_records(name, &quoted),
    }
}

/// TOML keeps CRLF inside a long string, where it would change a prompt.
pub fn read_toml<T: DeserializeOwned>(path: &Path) -> Result<T> {
    Ok(toml::from_str(&read_text(path)?.replace("\r\n", "\n"))
        .map_err(|error| Error::reading(path, error))?)
}
