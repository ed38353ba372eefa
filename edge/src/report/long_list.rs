//! Writes what [`Grid::of`](super::Grid::of) would, for more records than memory should hold.

use std::io::{BufRead, BufReader, BufWriter, Seek, Write};

use anyhow::Result;
use serde_json::Value;

use super::Format;
use super::grid::{Widths, markdown_safe, one_line, plain, spreadsheet_safe};
use crate::text::json_safe;

/// Is given each record in turn.
pub type Sink<'a> = &'a mut dyn FnMut(Value) -> Result<()>;

fn json(records: impl FnOnce(Sink) -> Result<()>, out: &mut dyn Write) -> Result<()> {
    let mut is_empty = true;
    write!(out, "[")?;
    records(&mut |record| {
        let separator = if is_empty { "" } else { "," };
        is_empty = false;
        let indented = format!("\n{record:#}").replace('\n', "\n  ");
        Ok(write!(out, "{separator}{}", json_safe(&indented))?)
    })?;
    Ok(writeln!(out, "{}]", if is_empty { "" } else { "\n" })?)
}

fn csv(
    fields: &[&str],
    records: impl FnOnce(Sink) -> Result<()>,
    out: &mut dyn Write,
) -> Result<()> {
    // A line at a time, so that a closed pipe gives the error that it always does.
    let mut write = |cells: Vec<String>| {
        let mut line = csv::WriterBuilder::new()
            .buffer_capacity(256)
            .from_writer(Vec::new());
        line.write_record(cells)?;
        Ok(out.write_all(&line.into_inner()?)?)
    };
    write(fields.iter().map(ToString::to_string).collect())?;
    records(&mut |record| {
        write(
            fields
                .iter()
                .map(|it| spreadsheet_safe(&record[it]))
                .collect(),
        )
    })
}

/// The cells wait in a file until the widest is known. They hold no tab and no line break.
fn aligned(
    fields: &[&str],
    records: impl FnOnce(Sink) -> Result<()>,
    is_markdown: bool,
    out: &mut dyn Write,
) -> Result<()> {
    let safe = if is_markdown { markdown_safe } else { one_line };
    let headings: Vec<String> = fields.iter().map(|it| it.replace('_', " ")).collect();
    let mut widths = Widths::new(fields.len(), is_markdown);
    widths.make_room(&headings);
    let mut waiting = BufWriter::new(tempfile::tempfile()?);
    records(&mut |record| {
        let row: Vec<String> = fields.iter().map(|it| safe(&plain(&record[it]))).collect();
        widths.make_room(&row);
        Ok(writeln!(waiting, "{}", row.join("\t"))?)
    })?;

    writeln!(out, "{}\n{}", widths.line(&headings), widths.rule())?;
    let mut waiting = waiting.into_inner()?;
    waiting.rewind()?;
    for line in BufReader::new(waiting).lines() {
        let row: Vec<String> = line?.split('\t').map(String::from).collect();
        writeln!(out, "{}", widths.line(&row))?;
    }
    Ok(())
}

pub fn write(
    fields: &[&str],
    records: impl FnOnce(Sink) -> Result<()>,
    format: Format,
    out: &mut dyn Write,
) -> Result<()> {
    match format {
        Format::Json => json(records, out),
        Format::Csv => csv(fields, records, out),
        Format::Text | Format::Md => aligned(fields, records, format == Format::Md, out),
    }
}
