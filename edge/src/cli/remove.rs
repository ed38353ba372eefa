//! `edgeval remove`.

use std::io::{self, BufRead, Read};

use anyhow::Result;
use clap::Args;
use tracing::info;

use super::StoreFlag;
use crate::analysis::{Filter, named, names_across_suites, rows};
use crate::error::refuse;
use crate::store::Store;
use crate::text::counted;

const MAX_ANSWER_BYTES: u64 = 100;

/// Delete rows of the table, with their episodes, for good. It lists them and asks first.
#[derive(Args)]
#[command(after_help = "Example:\n  edgeval remove smollm2-1.7b,temp=1 --suite commuter")]
pub struct Remove {
    /// A label; or a model, then after commas any of the table's fields that pick its rows; or a
    /// row's setup id
    row: String,
    /// Only in this suite
    #[arg(long)]
    suite: Option<String>,
    /// Do not ask
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    store: StoreFlag,
}

fn is_confirmed() -> Result<bool> {
    info!("Delete for good? Type yes or no:");
    let mut answer = Vec::new();
    io::stdin()
        .lock()
        .take(MAX_ANSWER_BYTES)
        .read_until(b'\n', &mut answer)?;
    let answer = answer.trim_ascii().to_ascii_lowercase();
    Ok(answer == b"y" || answer == b"yes")
}

impl Remove {
    pub fn run(&self) -> Result<()> {
        let filter = Filter::of_suite(self.suite.as_ref());
        let all = rows(filter.tallies(&Store::read(&self.store.db)?)?);
        let ids: Vec<_> = named(&self.row, &all)?
            .iter()
            .map(|row| row.tally.ids())
            .collect();
        for (row, name) in all.iter().zip(names_across_suites(&all)) {
            if ids.contains(&row.tally.ids()) {
                let episodes = counted((row.tally.episodes + row.tally.unfit) as usize, "episode");
                info!("{}: {name} ({episodes})", row.suite_label());
            }
        }
        if !self.yes && !is_confirmed()? {
            refuse!("nothing was removed; answer yes, or give --yes");
        }
        let removed = Store::open(&self.store.db)?.remove_rows(&ids)?;
        info!(
            "removed {}, with {}",
            counted(ids.len(), "row"),
            counted(removed, "episode")
        );
        Ok(())
    }
}
