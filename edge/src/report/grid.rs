//! Records as a text table, Markdown, CSV or JSON. In each, what a user or a model wrote stays
//! text.

use std::io::Write;

use anyhow::Result;
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use crate::text::{json_safe, terminal_safe};

/// How results are printed.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// Aligned columns.
    #[default]
    #[value(help = None)]
    Text,
    /// Markdown.
    #[value(help = None)]
    Md,
    /// Comma-separated values, with every field.
    #[value(help = None)]
    Csv,
    /// An array of objects, with every field.
    #[value(help = None)]
    Json,
}

/// The same data twice: every field for programs, and chosen cells for people.
#[derive(Default)]
pub struct Grid {
    /// Objects with the keys in `fields`.
    pub records: Vec<Value>,
    /// The columns of the CSV, in order.
    pub fields: Vec<String>,
    /// Lines that come before the cells.
    pub lead: Vec<String>,
    /// The headings, then each row.
    pub cells: Vec<Vec<String>>,
    /// Further tables, after the cells.
    pub sections: Vec<Section>,
    /// Lines that come last.
    pub notes: Vec<String>,
}

/// A further table for people.
pub struct Section {
    pub title: String,
    pub cells: Vec<Vec<String>>,
}

/// The headings and the rows, without the columns that are empty in every row.
pub(super) fn cells<'a>(
    headings: impl IntoIterator<Item = &'a str>,
    rows: impl IntoIterator<Item = Vec<String>>,
) -> Vec<Vec<String>> {
    let mut cells: Vec<Vec<String>> = [headings.into_iter().map(String::from).collect()]
        .into_iter()
        .chain(rows)
        .collect();
    for column in (0..cells[0].len()).rev() {
        if cells.len() > 1 && cells[1..].iter().all(|row| row[column].is_empty()) {
            for row in cells.iter_mut() {
                row.remove(column);
            }
        }
    }
    cells
}

pub(super) fn one_line(text: &str) -> String {
    terminal_safe(text).replace(['\n', '\t'], " ")
}

pub(super) fn markdown_safe(text: &str) -> String {
    let mut escaped = String::new();
    for character in one_line(text).chars() {
        if "\\`*_[]<>|&~!$".contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

pub(super) fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// A leading quote keeps a spreadsheet from running text as a formula.
pub(super) fn spreadsheet_safe(value: &Value) -> String {
    let formula = value
        .as_str()
        .is_some_and(|text| text.trim_start().starts_with(['=', '+', '-', '@']));
    format!(
        "{}{}",
        if formula { "'" } else { "" },
        terminal_safe(&plain(value))
    )
}

/// Writes a line that stands over what follows, in the formats that are for people.
pub(crate) fn write_heading(text: &str, format: Format, out: &mut dyn Write) -> Result<()> {
    match format {
        Format::Text => writeln!(out, "{}\n", one_line(text))?,
        Format::Md => writeln!(out, "### {}\n", markdown_safe(text))?,
        Format::Csv | Format::Json => {}
    }
    Ok(())
}

impl Grid {
    /// A grid that shows people the same fields as programs.
    pub fn of(fields: &[&str], records: Vec<Value>) -> Self {
        let headings = fields.iter().map(|field| field.replace('_', " ")).collect();
        let rows = records
            .iter()
            .map(|record| fields.iter().map(|field| plain(&record[field])).collect());
        let cells = [headings].into_iter().chain(rows).collect();
        Self {
            fields: fields.iter().map(ToString::to_string).collect(),
            cells,
            records,
            ..Self::default()
        }
    }

    /// Writes it in one format.
    pub fn write(&self, format: Format, out: &mut dyn Write) -> Result<()> {
        match format {
            Format::Json => writeln!(
                out,
                "{}",
                json_safe(&serde_json::to_string_pretty(&self.records)?)
            )?,
            Format::Csv => {
                let mut csv = csv::Writer::from_writer(Vec::new());
                csv.write_record(&self.fields)?;
                for record in &self.records {
                    csv.write_record(
                        self.fields
                            .iter()
                            .map(|field| spreadsheet_safe(&record[field])),
                    )?;
                }
                out.write_all(&csv.into_inner()?)?;
            }
            Format::Text => writeln!(out, "{}", self.blocks(false).join("\n\n"))?,
            Format::Md => writeln!(out, "{}", self.blocks(true).join("\n\n"))?,
        }
        Ok(())
    }

    fn blocks(&self, markdown: bool) -> Vec<String> {
        let safe = if markdown { markdown_safe } else { one_line };
        let prose = |line: &String| match line.trim_start() {
            text if markdown => format!("{}- {}", &line[..line.len() - text.len()], safe(text)),
            _ => safe(line),
        };
        let prose = |lines: &[String]| lines.iter().map(prose).collect::<Vec<_>>().join("\n");
        let table = |cells| aligned(cells, safe, markdown);
        let sections = self
            .sections
            .iter()
            .flat_map(|section| [safe(&section.title), table(&section.cells)]);
        let all = [prose(&self.lead), table(&self.cells)]
            .into_iter()
            .chain(sections)
            .chain([prose(&self.notes)]);
        all.filter(|block| !block.is_empty()).collect()
    }
}

/// The widths of a table's columns.
pub(super) struct Widths {
    widths: Vec<usize>,
    is_markdown: bool,
}

impl Widths {
    pub fn new(columns: usize, is_markdown: bool) -> Self {
        Self {
            widths: vec![3; columns],
            is_markdown,
        }
    }

    pub fn make_room(&mut self, row: &[String]) {
        for (width, cell) in self.widths.iter_mut().zip(row) {
            *width = cell.width().max(*width);
        }
    }

    pub fn line(&self, row: &[String]) -> String {
        let padded: Vec<String> = (row.iter().zip(&self.widths))
            .map(|(cell, width)| format!("{cell}{}", " ".repeat(width - cell.width())))
            .collect();
        if self.is_markdown {
            format!("| {} |", padded.join(" | "))
        } else {
            padded.join("  ").trim_end().to_owned()
        }
    }

    /// The line under the headings.
    pub fn rule(&self) -> String {
        let dashes: Vec<String> = self.widths.iter().map(|&width| "-".repeat(width)).collect();
        self.line(&dashes)
    }
}

fn aligned(cells: &[Vec<String>], safe: fn(&str) -> String, is_markdown: bool) -> String {
    let rows: Vec<Vec<String>> = cells
        .iter()
        .map(|row| row.iter().map(|cell| safe(cell)).collect())
        .collect();
    let mut widths = Widths::new(rows.first().map_or(0, Vec::len), is_markdown);
    for row in &rows {
        widths.make_room(row);
    }
    let mut lines: Vec<String> = rows.iter().map(|row| widths.line(row)).collect();
    if !lines.is_empty() {
        lines.insert(1, widths.rule());
    }
    lines.join("\n")
}
