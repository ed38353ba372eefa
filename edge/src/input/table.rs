//! A streaming CSV reader that finds the encoding, the separator and the header row by itself.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{Cursor, Read};

use anyhow::Result;
use csv::{ByteRecord, ReaderBuilder};
use edgeval_models::{Error, bad_input};
use encoding_rs::{UTF_16BE, UTF_16LE, WINDOWS_1252};
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::refuse;

/// The header must start within this much of the file.
const HEAD_BYTES: u64 = 16 << 10;
const LONGEST_ROW: u64 = 1 << 20;

pub struct Table<'a> {
    name: String,
    header: Vec<String>,
    reader: csv::Reader<Metered<Box<dyn Read + 'a>>>,
    record: ByteRecord,
    separator: u8,
    is_crlf: bool,
}

/// A column, which the file may lack.
#[derive(Clone, Copy)]
pub struct Column {
    name: &'static str,
    index: Option<usize>,
}

impl Column {
    pub fn is_present(&self) -> bool {
        self.index.is_some()
    }
}

pub struct Row<'a> {
    file: &'a str,
    record: &'a ByteRecord,
    line: u64,
}

/// Fails once a single row has taken too many bytes, before the row is in memory.
struct Metered<R> {
    inner: R,
    since_row: u64,
}

impl<R: Read> Read for Metered<R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        if self.since_row > LONGEST_ROW {
            return Err(std::io::Error::other("a row is over the limit of 1 MiB; is a quote left open?"));
        }
        self.inner.read(buffer).inspect(|count| self.since_row += *count as u64)
    }
}

/// UTF-8, or else Windows-1252, in which older spreadsheets save.
fn decode(field: &[u8]) -> Cow<'_, str> {
    match std::str::from_utf8(field) {
        Ok(text) => text.trim().into(),
        Err(_) => WINDOWS_1252.decode_without_bom_handling(field).0.trim().to_owned().into(),
    }
}

/// `Stop ID`, `stop-id` and `stopId` are all `stop_id`.
fn heading(name: &str) -> String {
    name.chars().filter(|character| character.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

fn headings(record: &ByteRecord) -> Vec<String> {
    record.iter().map(|field| heading(&decode(field))).collect()
}

/// The start of a stream, and the whole stream again.
fn peek<'a>(mut source: impl Read + 'a) -> std::io::Result<(Vec<u8>, Box<dyn Read + 'a>)> {
    let mut head = Vec::new();
    source.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(source))))
}

fn reader<R: Read>(separator: u8, source: R) -> csv::Reader<R> {
    ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(source)
}

impl<'a> Table<'a> {
    /// The header is the first row that has all the `required` columns.
    pub fn open(name: &str, source: impl Read + 'a, required: &[&str]) -> Result<Self> {
        let unreadable = |error: std::io::Error| bad_input!("cannot read {name}: {error}");
        let (head, source) = peek(source).map_err(unreadable)?;
        let unmarked = match head[..] {
            [1..=0x7f, 0, ..] => Some(UTF_16LE),
            [0, 1..=0x7f, ..] => Some(UTF_16BE),
            _ => None,
        };
        let source =
            DecodeReaderBytesBuilder::new().encoding(unmarked).utf8_passthru(true).strip_bom(true).build(source);
        let (head, source) = peek(source).map_err(unreadable)?;

        let missing =
            |row: &[String]| required.iter().copied().filter(|name| !row.contains(&heading(name))).collect::<Vec<_>>();
        let rows = |separator: u8| {
            reader(separator, &head[..])
                .into_byte_records()
                .flatten()
                .enumerate()
                .map(move |(at, row)| (separator, at, headings(&row)))
        };
        let best = b",;\t|".iter().copied().flat_map(rows).min_by_key(|(_, _, row)| missing(row).len());
        let Some((separator, at, header)) = best else { refuse!("{name} is empty") };
        if let Some(column) = missing(&header).first() {
            refuse!("{name} has no `{column}` column");
        }
        let reader = reader(separator, Metered { inner: source, since_row: 0 });
        let is_crlf = head.windows(2).any(|pair| pair == b"\r\n");
        let mut table = Self { name: name.to_owned(), header, reader, record: ByteRecord::new(), separator, is_crlf };
        for _ in 0..=at {
            table.advance()?;
        }
        Ok(table)
    }

    pub fn columns<const N: usize>(&self, names: [&'static str; N]) -> [Column; N] {
        names.map(|name| Column { name, index: self.header.iter().position(|found| *found == heading(name)) })
    }

    pub fn named(&self, name: &str) -> Option<Column> {
        Some(Column { name: "", index: Some(self.header.iter().position(|found| *found == heading(name))?) })
    }

    /// The first of these columns that the file has.
    pub fn first_of(&self, names: &[&'static str]) -> Column {
        let found = names.iter().map(|name| self.columns([name])[0]).find(Column::is_present);
        found.unwrap_or(Column { name: "", index: None })
    }

    fn advance(&mut self) -> Result<bool, Error> {
        self.reader.get_mut().since_row = 0;
        let line = self.reader.position().line() + u64::from(self.is_crlf);
        self.reader
            .read_byte_record(&mut self.record)
            .map_err(|error| bad_input!("{}, line {line}: {error}", self.name))
    }

    /// The next row that has anything in it.
    pub fn next_row(&mut self) -> Result<Option<Row<'_>>> {
        let blank = |field: &[u8]| field.iter().all(|byte| byte.is_ascii_whitespace() || *byte == 0x1a);
        while self.advance()? {
            if self.record.iter().all(blank) {
                continue;
            }
            // The reader counts a line when it passes its LF, which after a CR is in the next read.
            let later_lines = || self.record.iter().flat_map(|field| field.split(|byte| *byte == b'\n').skip(1));
            let first = self.record.position().map_or(0, csv::Position::line) + u64::from(self.is_crlf);
            let last = self.reader.position().line() - u64::from(!self.is_crlf);
            let row = Row {
                file: &self.name,
                record: &self.record,
                line: first.max(last.saturating_sub(later_lines().count() as u64)),
            };
            let is_a_row = |line: &[u8]| {
                line.iter().filter(|byte| **byte == self.separator).count() >= (self.header.len() - 1).max(1)
            };
            if later_lines().any(is_a_row) {
                return Err(row.error("a quoted field runs on into the next rows; is a quote left open?"));
            }
            if !self.record.iter().skip(self.header.len()).all(blank) {
                return Err(row.error(format!(
                    "it has {} fields, but the header has {}; is a separator unquoted?",
                    self.record.len(),
                    self.header.len()
                )));
            }
            return Ok(Some(row));
        }
        Ok(None)
    }
}

impl Row<'_> {
    /// An error that names the file and the line.
    pub fn error(&self, cause: impl Display) -> anyhow::Error {
        bad_input!("{}, line {}: {cause}", self.file, self.line).into()
    }

    /// Empty where the field or the whole column is absent.
    pub fn text(&self, column: Column) -> Cow<'_, str> {
        decode(column.index.and_then(|index| self.record.get(index)).unwrap_or_default())
    }

    pub fn optional<T, E: Display>(&self, column: Column, parse: impl Fn(&str) -> Result<T, E>) -> Result<Option<T>> {
        let text = self.text(column);
        let parsed = (!text.is_empty()).then(|| parse(&text)).transpose();
        parsed.map_err(|cause| self.error(format!("{}: {cause}", column.name)))
    }

    pub fn required<T, E: Display>(&self, column: Column, parse: impl Fn(&str) -> Result<T, E>) -> Result<T> {
        self.optional(column, parse)?.ok_or_else(|| self.error(format!("{} is empty", column.name)))
    }
}
