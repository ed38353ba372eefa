//! `edgeval::compare` as it was released.

use anyhow::Result;

use super::rows::Row;
use crate::analysis::{self, PairedTest};
use crate::types::Difference;

pub struct Comparison<'a> {
    pub rows: [&'a Row; 2],
    pub scores: [f64; 2],
    pub difference: Difference,
    pub test: PairedTest,
    pub left_out: [usize; 2],
    pub by_name: bool,
}

impl Comparison<'_> {
    pub(super) fn current<'r>(&self, rows: &'r [analysis::Row; 2]) -> analysis::Comparison<'r> {
        let Self {
            scores,
            difference,
            test,
            left_out,
            by_name,
            ..
        } = *self;
        analysis::Comparison {
            rows: rows.each_ref(),
            scores,
            difference,
            test,
            left_out,
            by_name,
        }
    }
}

pub fn compare<'a>(names: [&str; 2], all: &'a [Row]) -> Result<Vec<Comparison<'a>>> {
    let current: Vec<analysis::Row> = all.iter().map(Row::current).collect();
    let original = |row: &analysis::Row| {
        &all[current
            .iter()
            .take_while(|other| !std::ptr::eq(*other, row))
            .count()]
    };
    let released = |analysis::Comparison {
                        rows,
                        scores,
                        difference,
                        test,
                        left_out,
                        by_name,
                    }| Comparison {
        rows: rows.map(original),
        scores,
        difference,
        test,
        left_out,
        by_name,
    };
    Ok(analysis::compare(names, &current)?
        .into_iter()
        .map(released)
        .collect())
}
