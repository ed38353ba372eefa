//! What `run`, `table` and `compare` share for the sake of CI: JUnit, and the exit code of a gate.

use std::fmt;

use anyhow::Result;
use clap::{Args, ValueEnum};
use tracing::warn;

use crate::analysis::Gate;
use crate::report::Format;

#[derive(Clone, Copy, ValueEnum)]
enum ResultsFormat {
    Text,
    Md,
    Csv,
    Json,
    Junit,
}

#[derive(Args)]
pub struct ResultsFormatFlag {
    /// How to print the result
    #[arg(long, value_enum, default_value = "text")]
    format: ResultsFormat,
}

impl ResultsFormatFlag {
    /// `None` for JUnit, which is no form of a grid.
    pub fn plain(&self) -> Option<Format> {
        match self.format {
            ResultsFormat::Text => Some(Format::Text),
            ResultsFormat::Md => Some(Format::Md),
            ResultsFormat::Csv => Some(Format::Csv),
            ResultsFormat::Json => Some(Format::Json),
            ResultsFormat::Junit => None,
        }
    }
}

pub fn share(text: &str) -> Result<f64, &'static str> {
    let share = text.trim().parse().ok();
    let share = share.filter(|it| (0.0..=1.0).contains(it));
    share.ok_or("use a share from 0 to 1, such as 0.8 for 80%")
}

/// The error for which the binary exits with 3.
#[derive(Debug)]
pub struct GateFailed(Vec<String>);

impl fmt::Display for GateFailed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "the gate failed\n  {}", self.0.join("\n  "))
    }
}

impl std::error::Error for GateFailed {}

/// Gives a gate's warnings, and fails if it has.
pub fn enforce(gate: Option<&Gate>) -> Result<()> {
    let Some(gate) = gate else { return Ok(()) };
    for check in &gate.checks {
        for warning in &check.warnings {
            warn!("{}: {warning}", check.subject);
        }
    }
    let failures = gate
        .failures()
        .map(|it| format!("{}: {}", it.subject, it.finding));
    match failures.collect::<Vec<_>>() {
        failures if failures.is_empty() => Ok(()),
        failures => Err(GateFailed(failures).into()),
    }
}
