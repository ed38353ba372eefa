//! `--db`, and writing other files without harm to it.

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use edgeval_models::{Error, files};

use crate::error::refuse;

const DEFAULT_PATH: &str = "edgeval.db";

#[derive(Args)]
pub struct StoreFlag {
    /// The SQLite file that holds the results
    #[arg(long, value_name = "FILE", default_value = DEFAULT_PATH)]
    pub db: PathBuf,
}

impl StoreFlag {
    /// For a command that has no `--db`, but writes a file.
    pub fn at_default_path() -> Self {
        Self {
            db: DEFAULT_PATH.into(),
        }
    }

    pub fn is(&self, path: &Path) -> bool {
        let [own, other] =
            [&self.db, path].map(|path| path.metadata().ok().map(|file| (file.dev(), file.ino())));
        own.is_some() && own == other
    }

    /// Writes a file whole or not at all, and never over the store.
    pub fn write_beside(
        &self,
        path: &Path,
        fill: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<()> {
        if self.is(path) || path.is_dir() {
            refuse!(
                "--out {} is {}; name a file to write",
                path.display(),
                if path.is_dir() {
                    "a folder"
                } else {
                    "the store"
                }
            );
        }
        // A device or a pipe, such as /dev/stdout, must not be replaced.
        if path.exists() && !path.is_file() {
            return fill(&mut std::fs::File::create(path)?);
        }
        Ok(files::create(path, |file| {
            let mut buffered = std::io::BufWriter::new(file);
            let filled = fill(&mut buffered).and_then(|()| Ok(buffered.flush()?));
            filled.map_err(|error| {
                error
                    .downcast()
                    .unwrap_or_else(|other| Error::writing(path, format!("{other:#}")))
            })
        })?)
    }
}
