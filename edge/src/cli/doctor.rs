//! `edgeval doctor`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use edgeval_models::engine::DeviceName;
use tracing::info;

use super::{FormatFlag, StoreFlag};
use crate::report::views::doctor;
use crate::run::doctor::Checkup;

/// Describe this machine, say which models fit, and check the GPU against the CPU
#[derive(Args)]
#[command(after_help = "Example:\n  edgeval doctor --device cuda --bench gemma-4-e2b,gemma-4-12b")]
pub struct Doctor {
    /// auto, cpu, candle, or cuda, which fails where there is no GPU
    #[arg(long, default_value = "auto")]
    device: DeviceName,
    /// Also time random weights in the shapes of these catalog models
    #[arg(long, value_name = "MODELS", value_delimiter = ',')]
    bench: Vec<String>,
    /// Also write the report to this file, as JSON, even if the GPU fails
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    format: FormatFlag,
}

fn save(path: &Path, json: &str) -> Result<()> {
    StoreFlag::at_default_path().write_beside(path, |file| Ok(file.write_all(json.as_bytes())?))?;
    info!("the report is in {}", path.display());
    Ok(())
}

impl Doctor {
    pub fn run(&self, out: &mut dyn Write) -> Result<()> {
        let checkup = Checkup::run(self.device, &self.bench)?;
        // The file comes first, so that a closed pipe cannot lose it; and a file that cannot be
        // written loses no table.
        let saved = self
            .out
            .as_ref()
            .map_or(Ok(()), |path| save(path, &doctor::json(&checkup)));
        doctor::write(&checkup, self.format.format, out)?;
        checkup.failure.map_or(saved, Err)
    }
}
