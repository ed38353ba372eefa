//! `edgeval probe`.

use std::io::Write;

use anyhow::{Result, bail};
use clap::Args;
use edgeval_models::remote::RetryPolicy;

use super::engine::{EngineFlags, count};
use super::subjects::SubjectFlags;
use super::{FormatFlag, StoreFlag};
use crate::report::views;
use crate::run::probe_store::ProbeRun;

/// Replay each wrong value of a local model, and tell sampling noise from a habit
#[derive(Args)]
#[command(after_help = "Example:\n  edgeval probe --temperature 0.3,0.6,1\n  edgeval probe 3fa9c1")]
pub struct Probe {
    #[command(flatten)]
    chosen: SubjectFlags,
    /// Temperatures to give the odds at [default: the run's own, and 0, 0.6 and 1]
    #[arg(long, value_delimiter = ',', allow_negative_numbers = true)]
    temperature: Vec<f64>,
    /// Only the first N wrong values of each model
    #[arg(long, value_name = "N", value_parser = count(1 << 32))]
    limit: Option<usize>,
    #[command(flatten)]
    store: StoreFlag,
    #[command(flatten)]
    format: FormatFlag,
    #[command(flatten)]
    engine: EngineFlags,
}

impl Probe {
    pub fn run(&self, out: &mut dyn Write) -> Result<()> {
        let run = ProbeRun {
            selection: self.chosen.selection(),
            models: self.engine.model_options(RetryPolicy::default())?,
            temperatures: &self.temperature,
            limit: self.limit,
        };
        let outcome = run.probe(&self.store.db)?;
        views::probe::probe(&outcome.probed).write(self.format.format, out)?;
        if outcome.failures > 0 {
            bail!("{} wrong values could not be probed", outcome.failures);
        }
        Ok(())
    }
}
