//! JSON records: one on each line, spread over several, or all in one array.

use std::path::Path;

use anyhow::Result;
use edgeval_models::{Error, bad_input, files};
use encoding_rs::WINDOWS_1252;
use serde_json::{Deserializer, Value};

use crate::refuse;

pub struct Record {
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

/// UTF-8 or UTF-16, or else Windows-1252.
pub fn read_text(path: &Path) -> Result<String> {
    let bytes = files::read(path)?;
    let text = files::decode(&bytes).unwrap_or_else(|| WINDOWS_1252.decode_without_bom_handling(&bytes).0.into());
    if text.contains('\0') {
        return Err(Error::reading(path, "it is not text, or is UTF-16 with no byte-order mark").into());
    }
    Ok(text)
}

/// Whether a file that may also be CSV is meant as JSON, even if its first line is a comment or a fence.
pub fn is_json(text: &str) -> bool {
    let mut lines = text.lines().map(str::trim_start).filter(|line| !line.is_empty());
    lines.next().is_some_and(|first| first.starts_with(['{', '[']))
        || lines.next().is_some_and(|second| second.starts_with("{\""))
}

pub fn read_records(path: &Path) -> Result<Vec<Record>> {
    parse_records(&path.display().to_string(), &read_text(path)?)
}

pub fn parse_records(name: &str, text: &str) -> Result<Vec<Record>> {
    // Files that were joined have a byte-order mark at each seam, and DOS ends one with Ctrl-Z.
    let text = text.replace("\n\u{feff}", "\n");
    let text = text.trim_end().trim_end_matches('\u{1a}');
    let (mut records, mut stream) = (Vec::new(), Deserializer::from_str(text).into_iter::<Value>());
    let (mut line, mut counted) = (1, 0);
    loop {
        let start = text.len() - text[stream.byte_offset()..].trim_start().len();
        (line, counted) = (line + text[counted..start].matches('\n').count(), start);
        match stream.next() {
            None => break,
            Some(Err(error)) => refuse!("{name}, line {line}: this is not JSON: {error}"),
            Some(Ok(Value::Array(items))) => records.extend(
                (1..)
                    .zip(items)
                    .map(|(item, value): (usize, _)| Record { value, place: format!("{name}, item {item}") }),
            ),
            Some(Ok(value)) => records.push(Record { value, place: format!("{name}, line {line}") }),
        }
    }
    match records.iter().find(|record| !record.value.is_object()) {
        Some(record) => refuse!("{}: this is not a JSON object", record.place),
        None => Ok(records),
    }
}
