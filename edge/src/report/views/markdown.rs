//! `edgeval report` as Markdown: the findings and the tables, without charts or transcripts.

use std::io::Write;

use anyhow::Result;

use super::conclusions::{CAUTION, conclusions};
use super::contents::Contents;
use super::{curve, errors, rewrites, suites, table};
use crate::analysis::Row;
use crate::report::grid::markdown_safe;
use crate::report::{Format, Grid};
use crate::run::curve::stored_curves;

const MISTAKES_IN_A_ROW: usize = 10;

fn part(level: usize, heading: &str, grid: &Grid, out: &mut dyn Write) -> Result<()> {
    writeln!(out, "{} {}\n", "#".repeat(level), markdown_safe(heading))?;
    grid.write(Format::Md, out)?;
    Ok(writeln!(out)?)
}

fn summary(contents: &Contents) -> Grid {
    let tallies = contents.rows.iter().map(|row| &row.tally);
    let mut notes = Vec::from_iter(table::outdated_note(tallies));
    notes.extend(table::variant_notes(&contents.rows));
    for rows in contents.suites() {
        notes.push(contents.suite_heading(&rows[0]));
        let own = conclusions(rows, &contents.tunings);
        notes.extend(own.iter().map(|it| format!("  {}", it.text)));
    }
    notes.push(CAUTION.into());
    Grid {
        notes,
        ..suites::of_rows(&contents.rows)
    }
}

fn suite(contents: &Contents, rows: &[Row], out: &mut dyn Write) -> Result<()> {
    let heading = contents.suite_heading(&rows[0]);
    part(2, &heading, &table::of_rows(rows, None), out)?;
    let models: Vec<Row> = rows.iter().filter(|it| it.is_model()).cloned().collect();
    let has_calls = |row: &Row| row.tally.rates.calls.out_of > 0;
    let has_mistakes = |row: &Row| !row.tally.rates.kinds.is_empty();
    if models.iter().any(|row| has_calls(row) || has_mistakes(row)) {
        let mistakes = errors::by_path(&models, MISTAKES_IN_A_ROW);
        part(3, "Errors", &mistakes, out)?;
    }
    for forms in rewrites::forms(rows, &contents.tunings) {
        let heading = format!("Rewrites of {}", forms.baseline.name);
        part(3, &heading, &forms.grid(), out)?;
    }
    let curves = stored_curves(contents.store, rows)?;
    if !curves.is_empty() {
        part(3, "Estimated curve", &curve::grid(curves), out)?;
    }
    Ok(())
}

pub fn write(contents: &Contents, out: &mut dyn Write) -> Result<()> {
    if contents.rows.is_empty() {
        let title = markdown_safe(contents.title);
        return Ok(writeln!(out, "# {title}\n\nThe store has no episodes.")?);
    }
    part(1, contents.title, &summary(contents), out)?;
    for rows in contents.suites() {
        suite(contents, rows, out)?;
    }
    Ok(())
}
