//! The results table, for a program to read.

use std::fmt;
use std::io::{self, Write};

use edgeval_models::chat::Settings;
use serde_json::Value;

use crate::analysis;
use crate::report::views::table;
use crate::report::{Format, Grid};
use crate::types::Ratio;

/// A row for each suite variant, model and setting. It displays as `edgeval table` prints it.
pub struct Table {
    rows: Vec<analysis::Row>,
    grid: Grid,
}

/// One row of a [`Table`].
#[derive(Clone, Copy)]
pub struct Row<'a> {
    row: &'a analysis::Row,
    record: &'a Value,
}

impl Table {
    pub(super) fn new(rows: Vec<analysis::Row>) -> Self {
        Self {
            grid: table::of_rows(&rows, None),
            rows,
        }
    }

    /// The rows, by suite, model and setting.
    pub fn rows(&self) -> Vec<Row<'_>> {
        self.rows
            .iter()
            .zip(&self.grid.records)
            .map(|(row, record)| Row { row, record })
            .collect()
    }

    /// Writes it as text, Markdown, CSV or JSON.
    pub fn write(&self, format: Format, out: &mut dyn Write) -> io::Result<()> {
        self.grid
            .write(format, out)
            .map_err(|error| error.downcast().unwrap_or_else(io::Error::other))
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut text = Vec::new();
        self.write(Format::Text, &mut text)
            .map_err(|_| fmt::Error)?;
        f.write_str(&String::from_utf8_lossy(&text))
    }
}

impl<'a> Row<'a> {
    /// The suite's name.
    pub fn suite(self) -> &'a str {
        &self.row.identity.suite
    }

    /// The model's name.
    pub fn model(self) -> &'a str {
        &self.row.identity.setup.model
    }

    /// The settings that the model really used.
    pub fn settings(self) -> &'a Settings {
        &self.row.tally.setup.settings
    }

    /// The episodes that passed, out of those that have a score.
    pub fn passed(self) -> Ratio {
        self.row.tally.passes
    }

    /// The ends of the score's 95% interval, from 0 to 1.
    pub fn interval(self) -> Option<(f64, f64)> {
        self.row
            .tally
            .interval()
            .map(|interval| (interval.low, interval.high))
    }

    /// The episodes that ended in an outage, and so have no score.
    pub fn errored(self) -> u64 {
        self.row.tally.errored()
    }

    /// The calls of flat tools that have an argument error.
    pub fn flat_errors(self) -> Ratio {
        self.row.tally.rates.flat
    }

    /// The calls of nested tools that have an argument error.
    pub fn nested_errors(self) -> Ratio {
        self.row.tally.rates.nested
    }

    /// Every field, as `edgeval table --format json` gives it.
    pub fn json(self) -> &'a Value {
        self.record
    }
}
