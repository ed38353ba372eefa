//! `edgeval replay`.

use std::io::Write;

use anyhow::{Result, bail};
use clap::Args;
use edgeval_models::remote::RetryPolicy;
use tracing::info;

use super::engine::EngineFlags;
use super::subjects::SubjectFlags;
use super::{FormatFlag, StoreFlag};
use crate::report::views::replay::grid;
use crate::run::replay_store::ReplayRun;
use crate::store::Store;
use crate::text::counted;

/// Play stored episodes of local models again, on any device, and compare every token. It stores
/// nothing.
#[derive(Args)]
#[command(
    after_help = "Example:\n  edgeval replay --db board.db --device cpu\n  edgeval replay 3fa9c1"
)]
pub struct Replay {
    #[command(flatten)]
    chosen: SubjectFlags,
    #[command(flatten)]
    store: StoreFlag,
    #[command(flatten)]
    format: FormatFlag,
    #[command(flatten)]
    engine: EngineFlags,
}

impl Replay {
    pub fn run(&self, out: &mut dyn Write) -> Result<()> {
        let store = Store::read(&self.store.db)?;
        let run = ReplayRun {
            selection: self.chosen.selection(),
            models: self.engine.model_options(RetryPolicy::default())?,
        };
        let records = run.replay(&store)?;

        let count = |result: &str| {
            records
                .iter()
                .filter(|record| record["result"] == result)
                .count()
        };
        let [identical, different, skipped] = ["identical", "differs", "not replayed"].map(count);
        grid(records).write(self.format.format, out)?;
        if different + skipped > 0 {
            bail!("{identical} identical, {different} different, {skipped} not replayed");
        }
        info!("{}, all identical", counted(identical, "episode"));
        Ok(())
    }
}
