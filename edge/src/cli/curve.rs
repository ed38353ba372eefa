//! `edgeval curve`.

use std::io::Write;

use anyhow::{Result, bail};
use clap::Args;
use edgeval_models::remote::RetryPolicy;

use super::engine::EngineFlags;
use super::{FilterFlags, FormatFlag, StoreFlag};
use crate::report::views;
use crate::run::curve::{self, CurveRun};

/// Estimate a local model's score at temperatures that were never run, from its stored episodes
#[derive(Args)]
#[command(
    after_help = "Example:\n  edgeval curve\n  edgeval curve --temperature 0.2,0.6 --suite nesting"
)]
pub struct Curve {
    /// Temperatures to estimate at [default: each tenth up to 1 or the hottest that was run]
    #[arg(long, value_delimiter = ',', allow_negative_numbers = true)]
    temperature: Vec<f64>,
    #[command(flatten)]
    filter: FilterFlags,
    /// Where the model is now, if it has moved and is needed
    #[arg(long, value_name = "M")]
    weights: Option<String>,
    #[command(flatten)]
    store: StoreFlag,
    #[command(flatten)]
    format: FormatFlag,
    #[command(flatten)]
    engine: EngineFlags,
}

impl Curve {
    pub fn run(&self, out: &mut dyn Write) -> Result<()> {
        let run = CurveRun {
            filter: self.filter.filter(),
            temperatures: &self.temperature,
            weights: self.weights.clone(),
            models: self.engine.model_options(RetryPolicy::default())?,
        };
        let curves = run.curves(&self.store.db)?;
        let has_failed = curves.iter().any(curve::Curve::lacks_likelihoods);
        views::curve::grid(curves).write(self.format.format, out)?;
        if has_failed {
            bail!("some estimates are missing, since their likelihoods could not be computed");
        }
        Ok(())
    }
}
