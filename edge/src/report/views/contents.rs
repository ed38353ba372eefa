//! What a report is made from, whether it is written as HTML or as Markdown.

use std::collections::HashMap;

use anyhow::Result;

use crate::analysis::{Row, Tally, names, rows};
use crate::store::{Store, Tuning};

pub struct Contents<'a> {
    pub store: &'a Store,
    pub title: &'a str,
    /// Each is named among those of its own suite, under whose heading it is shown.
    pub rows: Vec<Row>,
    pub tunings: HashMap<(i64, i64), Tuning>,
}

fn is_same_suite(a: &Row, b: &Row) -> bool {
    a.tally.suite_id == b.tally.suite_id
}

impl<'a> Contents<'a> {
    pub fn new(store: &'a Store, tallies: Vec<Tally>, title: Option<&'a str>) -> Result<Self> {
        let mut rows = rows(tallies);
        for suite in rows.chunk_by_mut(is_same_suite) {
            let names = names(suite);
            for (row, name) in suite.iter_mut().zip(names) {
                row.name = name;
            }
        }
        Ok(Self {
            store,
            title: title.unwrap_or("edgeval report"),
            rows,
            tunings: store.tunings_by_row()?,
        })
    }

    /// The rows of each variant and version of a suite.
    pub fn suites(&self) -> impl Iterator<Item = &[Row]> {
        self.rows.chunk_by(is_same_suite)
    }

    /// The rows of every version of this row's suite and variant.
    pub fn versions(&self, row: &Row) -> &[Row] {
        let mut all = self
            .rows
            .chunk_by(|a, b| a.suite_label() == b.suite_label());
        let own = all.find(|rows| rows[0].suite_label() == row.suite_label());
        own.unwrap_or_default()
    }

    /// The row's suite and variant, with the version if there are several.
    pub fn suite_heading(&self, row: &Row) -> String {
        let label = row.suite_label();
        match self.versions(row).iter().all(|it| is_same_suite(it, row)) {
            true => label.into(),
            false => format!("{label}, version {}", row.tally.suite.version),
        }
    }
}
