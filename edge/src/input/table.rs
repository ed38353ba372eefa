//! A streaming CSV reader that finds the separator and the header row by itself.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt::Display;
use std::io::{Cursor, Read};

use anyhow::Result;
use csv::{ByteRecord, ReaderBuilder};
use edgeval_models::files::to_text;
use edgeval_models::{Error, bad_input};
use encoding_rs::{UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::error::refuse;

/// The header must start within this much of the file.
const HEAD_BYTES: u64 = 16 << 10;
pub const SEPARATORS: [u8; 4] = *b",;\t|";
const MAX_ROW_BYTES: u64 = 1 << 20;

/// A CSV file, read a row at a time.
pub struct Table<'a> {
    name: String,
    header: Vec<String>,
    reader: csv::Reader<RowLimitedReader<Box<dyn Read + 'a>>>,
    record: ByteRecord,
    separator: u8,
    is_crlf: bool,
    rows: u64,
    most_rows: u64,
}

/// A column, which the file may lack.
#[derive(Clone, Copy)]
pub struct Column {
    name: &'static str,
    index: Option<usize>,
}

impl Column {
    /// Whether the file has it.
    pub fn is_present(&self) -> bool {
        self.index.is_some()
    }
}

/// One row of a [`Table`].
pub struct Row<'a> {
    file: &'a str,
    record: &'a ByteRecord,
    line: u64,
    separator: u8,
}

/// Fails once a single row has taken too many bytes, before the row is in memory.
struct RowLimitedReader<R> {
    inner: R,
    since_row: u64,
    /// Whether lines end in CR alone, which the CSV reader would not count.
    is_cr: bool,
}

impl<R: Read> Read for RowLimitedReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        if self.since_row > MAX_ROW_BYTES {
            return Err(std::io::Error::other(
                "a row is over the limit of 1 MiB; is a quote left open?",
            ));
        }
        let count = self.inner.read(buffer)?;
        self.since_row += count as u64;
        if self.is_cr {
            for byte in buffer[..count].iter_mut().filter(|byte| **byte == b'\r') {
                *byte = b'\n';
            }
        }
        Ok(count)
    }
}

/// A field as text, without the spaces around it.
fn decode(field: &[u8]) -> Cow<'_, str> {
    // The CSV reader does not unquote a field that starts with a space, as in `a, "b"`.
    let quoted = field
        .strip_prefix(b" ")
        .and_then(|rest| rest.trim_ascii().strip_prefix(b"\"")?.strip_suffix(b"\""));
    let field = quoted
        .filter(|inner| !inner.contains(&b'"'))
        .unwrap_or(field);
    match to_text(field) {
        Ok(Cow::Borrowed(text)) => text.trim().into(),
        Ok(Cow::Owned(text)) => text.trim().to_owned().into(),
        Err(_) => String::from_utf8_lossy(field),
    }
}

/// `Stop ID`, `stop-id` and `stopId` are all `stop_id`.
fn heading(name: &str) -> String {
    name.chars()
        .filter(|character| character.is_alphanumeric())
        .flat_map(char::to_lowercase)
        .collect()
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
    ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(source)
}

impl<'a> Table<'a> {
    /// The header is the first row that has all the `required` columns.
    pub fn open(name: &str, source: impl Read + 'a, required: &[&str]) -> Result<Self> {
        Self::open_with_any(name, source, &required.chunks(1).collect::<Vec<_>>())
    }

    /// The same, where each required column goes by any of several names.
    pub fn open_with_any(name: &str, source: impl Read + 'a, required: &[&[&str]]) -> Result<Self> {
        let unreadable = |error: std::io::Error| bad_input!("cannot read {name}: {error}");
        let (head, source) = peek(source).map_err(unreadable)?;
        // Some feeds are UTF-16 with no byte-order mark, which no crate detects. A header starts in
        // ASCII.
        let unmarked = match head[..] {
            [1..=0x7f, 0, ..] => Some(UTF_16LE),
            [0, 1..=0x7f, ..] => Some(UTF_16BE),
            _ => None,
        };
        let source = DecodeReaderBytesBuilder::new()
            .encoding(unmarked)
            .utf8_passthru(true)
            .strip_bom(true)
            .build(source);
        let (head, source) = peek(source).map_err(unreadable)?;

        let missing = |row: &[String]| {
            let lacks = |names: &&&[&str]| names.iter().all(|name| !row.contains(&heading(name)));
            required
                .iter()
                .filter(lacks)
                .map(|names| names[0])
                .collect::<Vec<_>>()
        };
        let rows = |separator: u8| {
            reader(separator, &head[..])
                .into_byte_records()
                .flatten()
                .enumerate()
                .map(move |(at, row)| (separator, at, headings(&row)))
        };
        let best = SEPARATORS
            .into_iter()
            .flat_map(rows)
            .min_by_key(|(_, _, row)| missing(row).len());
        let Some((separator, at, header)) = best else {
            refuse!("{name} is empty")
        };
        if let Some(column) = missing(&header).first() {
            refuse!("{name} has no `{column}` column");
        }
        let mut seen = HashSet::new();
        if let Some(twice) = header
            .iter()
            .find(|heading| !heading.is_empty() && !seen.insert(*heading))
        {
            refuse!("{name} has two `{twice}` columns; rename or remove one");
        }
        let is_crlf = head.windows(2).any(|pair| pair == b"\r\n");
        // Append a line ending, so that a last line without one still gets the right number.
        let inner: Box<dyn Read> =
            Box::new(source.chain(if is_crlf { &b"\r\n"[..] } else { b"\n" }));
        let reader = reader(
            separator,
            RowLimitedReader {
                inner,
                since_row: 0,
                is_cr: !head.contains(&b'\n'),
            },
        );
        let mut table = Self {
            name: name.to_owned(),
            header,
            reader,
            record: ByteRecord::new(),
            separator,
            is_crlf,
            rows: 0,
            most_rows: u64::MAX,
        };
        for _ in 0..=at {
            table.advance()?;
        }
        Ok(table)
    }

    /// For a file whose rows are all kept in memory.
    pub fn at_most(self, most_rows: u64) -> Self {
        Self { most_rows, ..self }
    }

    /// The columns with these headings.
    pub fn columns<const N: usize>(&self, names: [&'static str; N]) -> [Column; N] {
        names.map(|name| Column {
            name,
            index: self.header.iter().position(|found| *found == heading(name)),
        })
    }

    /// The column with this heading, if the file has it.
    pub fn named(&self, name: &str) -> Option<Column> {
        Some(Column {
            name: "",
            index: Some(
                self.header
                    .iter()
                    .position(|found| *found == heading(name))?,
            ),
        })
    }

    /// The first of these columns that the file has.
    pub fn first_of(&self, names: &[&'static str]) -> Column {
        let found = names
            .iter()
            .map(|name| self.columns([name])[0])
            .find(Column::is_present);
        found.unwrap_or(Column {
            name: "",
            index: None,
        })
    }

    /// The headings of the columns that are not among these.
    pub fn others(&self, used: &[Column]) -> Vec<&str> {
        let is_other = |(at, name): &(usize, &String)| {
            !name.is_empty() && used.iter().all(|it| it.index != Some(*at))
        };
        self.header
            .iter()
            .enumerate()
            .filter(is_other)
            .map(|(_, name)| name.as_str())
            .collect()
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
        let blank = |field: &[u8]| {
            field
                .iter()
                .all(|byte| byte.is_ascii_whitespace() || *byte == 0x1a)
        };
        while self.advance()? {
            if self.record.iter().all(blank) {
                continue;
            }
            self.rows += 1;
            if self.rows > self.most_rows {
                refuse!("{} is over the limit of {} rows", self.name, self.most_rows);
            }
            // The reader counts a line when it passes its LF, which after a CR is in the next read.
            let later_lines = || {
                self.record
                    .iter()
                    .flat_map(|field| field.split(|byte| *byte == b'\n').skip(1))
            };
            let first =
                self.record.position().map_or(0, csv::Position::line) + u64::from(self.is_crlf);
            let last = self.reader.position().line() - u64::from(!self.is_crlf);
            let row = Row {
                file: &self.name,
                record: &self.record,
                separator: self.separator,
                line: first.max(last.saturating_sub(later_lines().count() as u64)),
            };
            let is_a_row = |line: &[u8]| {
                // A separator followed by a space is probably prose, so it is not counted as a
                // field.
                let parts = line
                    .split(|byte| *byte == self.separator)
                    .skip(1)
                    .filter(|part| !part.starts_with(b" "));
                parts.count() >= (self.header.len() - 1).max(1)
            };
            if later_lines().any(is_a_row) {
                return Err(
                    row.error("a quoted field runs on into the next rows; is a quote left open?")
                );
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
    /// The file and the line, for messages.
    pub fn place(&self) -> String {
        format!("{}, line {}", self.file, self.line)
    }

    /// Whether the row goes on as far as the column.
    pub fn reaches(&self, column: Column) -> bool {
        column.index.is_some_and(|index| index < self.record.len())
    }

    /// Refuses a number such as `1,250`, unless its mark is the decimal one that goes with the
    /// file's separator.
    pub fn check_thousands(&self, column: Column) -> Result<()> {
        let text = self.text(column);
        let mark = if self.separator == b';' { '.' } else { ',' };
        let are_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
        match text.trim_matches(['$', ' ']).split_once(mark) {
            Some((first, rest))
                if matches!(first.parse(), Ok(1..=999)) && rest.len() == 3 && are_digits(rest) =>
            {
                Err(self.error(format!(
                    "{}: `{text}` could be {first}{rest}, or have decimals; leave out a \
                     thousands mark, or add a 0",
                    column.name
                )))
            }
            _ => Ok(()),
        }
    }

    /// An error that names the file and the line.
    pub fn error(&self, cause: impl Display) -> anyhow::Error {
        bad_input!("{}: {cause}", self.place()).into()
    }

    /// Empty where the field or the whole column is absent.
    pub fn text(&self, column: Column) -> Cow<'_, str> {
        decode(
            column
                .index
                .and_then(|index| self.record.get(index))
                .unwrap_or_default(),
        )
    }

    /// Parses a field, unless it is empty.
    pub fn optional<T, E: Display>(
        &self,
        column: Column,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>> {
        let text = self.text(column);
        let parsed = (!text.is_empty()).then(|| parse(&text)).transpose();
        parsed.map_err(|cause| self.error(format!("{}: {cause}", column.name)))
    }

    /// Parses a field that must not be empty.
    pub fn required<T, E: Display>(
        &self,
        column: Column,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<T> {
        self.optional(column, parse)?
            .ok_or_else(|| self.error(format!("{} is empty", column.name)))
    }
}
