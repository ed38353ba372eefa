//! `edgeval report`.

use std::path::PathBuf;

use anyhow::Result;
use clap::{ArgMatches, Args};
use tracing::{info, warn};

use super::study::StudyFlag;
use super::{FilterFlags, StoreFlag};
use crate::report::views::contents::Contents;
use crate::report::views::{html, markdown};
use crate::text::terminal_safe;

/// Write one offline page with the findings, charts and every transcript
#[derive(Args)]
#[command(
    after_help = "Example:\n  edgeval report --out report.html\n  edgeval report study.toml --out report.md"
)]
pub struct Report {
    #[command(flatten)]
    study: StudyFlag,
    /// The file to write: HTML, or Markdown if its name ends in .md
    #[arg(long, value_name = "FILE", default_value = "report.html")]
    out: PathBuf,
    #[command(flatten)]
    filter: FilterFlags,
    #[command(flatten)]
    store: StoreFlag,
}

impl Report {
    pub fn run(&self, given: &ArgMatches) -> Result<()> {
        let shown = self.study.open(&self.store, &self.filter, given)?;
        let contents = Contents::new(&shown.store, shown.tallies, shown.title.as_deref())?;
        let extension = self.out.extension().unwrap_or_default();
        let extension = extension.to_string_lossy().to_lowercase();
        let is_markdown = matches!(&*extension, "md" | "markdown");
        shown.store_flag.write_beside(&self.out, |file| {
            if is_markdown {
                return markdown::write(&contents, file);
            }
            Ok(file.write_all(html::report(&contents)?.as_bytes())?)
        })?;
        let name = terminal_safe(&self.out.display().to_string());
        info!("wrote {name}");
        if !is_markdown && !matches!(&*extension, "" | "html" | "htm") {
            warn!(
                "{name} holds HTML, whatever its name says; a name that ends in .md gets Markdown, \
                 and `edgeval table --format` has CSV and JSON"
            );
        }
        Ok(())
    }
}
