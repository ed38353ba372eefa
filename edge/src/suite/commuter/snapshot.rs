//! A timetable with its provenance, and the file that keeps both.

use std::path::{Path, PathBuf};

use anyhow::Result;
use chrono::NaiveDate;
use edgeval_models::digest::sha256;
use edgeval_models::{bad_input, files};
use serde::{Deserialize, Serialize};

use super::timetable::Timetable;
use crate::error::refuse;

const FORMAT: &str = "edgeval-timetable";
const VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    format: String,
    version: u32,
    /// `None` for the built-in model of Rome.
    pub source: Option<Source>,
    pub timetable: Timetable,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Source {
    pub name: String,
    pub sha256: String,
    pub date: NaiveDate,
}

impl Snapshot {
    pub fn new(source: Option<Source>, timetable: Timetable) -> Self {
        Self {
            format: FORMAT.into(),
            version: VERSION,
            source,
            timetable,
        }
    }

    pub fn parse(text: &str) -> Result<Self, edgeval_models::Error> {
        #[derive(Deserialize)]
        struct Stamp {
            format: String,
            version: u32,
        }
        let damaged = |error| bad_input!("it is not a timetable snapshot, or is damaged: {error}");
        let Stamp { format, version } = serde_json::from_str(text).map_err(damaged)?;
        if format != FORMAT || version > VERSION {
            return Err(bad_input!(
                "it is {format} version {version}, and this release reads {FORMAT} up to version \
                 {VERSION}"
            ));
        }
        let snapshot: Self = serde_json::from_str(text).map_err(damaged)?;
        if !snapshot.timetable.is_sound() {
            return Err(bad_input!("its trips are damaged; freeze the feed again"));
        }
        Ok(snapshot)
    }

    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self::parse(&files::read_text(path)?).map_err(|error| error.within(path.display()))?)
    }

    /// Identifies the timetable alone, so that the same day from a zip or a folder is one.
    pub fn fingerprint(&self) -> Result<String> {
        Ok(sha256(serde_json::to_vec(&self.timetable)?))
    }

    /// Writes to `path`, or else into the cache folder.
    pub fn write(&self, path: Option<&Path>) -> Result<PathBuf> {
        let text = serde_json::to_string(self)?;
        if let Some(path) = path.filter(|path| path.exists() && Self::read(path).is_err()) {
            refuse!(
                "{} exists and is not a snapshot, so it was left alone",
                path.display()
            );
        }
        let cached = || {
            files::cache_folder()
                .join("timetables")
                .join(format!("{}.json", &sha256(&text)[..16]))
        };
        let path = path.map_or_else(cached, Path::to_owned);
        files::write(&path, text.as_bytes())?;
        Ok(path)
    }
}
