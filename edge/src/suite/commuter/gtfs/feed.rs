//! The files of a feed, in a zip or a folder, at its top or in a subfolder.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use edgeval_models::digest::{sha256, sha256_of_file};
use edgeval_models::{Error, bad_input};
use tracing::warn;
use walkdir::WalkDir;
use zip::ZipArchive;

use crate::error::refuse;
use crate::input::Table;

/// The limit on one file, unpacked. Rome's largest, buses included, is a few hundred MiB.
const MAX_FILE_BYTES: u64 = 4 << 30;
/// Real feeds shrink up to some twenty times.
const MAX_EXPANSION: u64 = 500;

/// The limit on a file's rows, some times what a whole country has. Stop times are streamed.
fn most_rows(file: &str) -> u64 {
    match file {
        "stop_times.txt" => u64::MAX,
        "calendar_dates.txt" => 20_000_000,
        "trips.txt" | "frequencies.txt" => 5_000_000,
        _ => 2_000_000,
    }
}

pub struct Feed {
    path: PathBuf,
    zip: Option<ZipArchive<File>>,
    /// The files beside `stop_times.txt`, by their path within the feed.
    names: Vec<String>,
}

fn folder_and_file(name: &str) -> (&str, &str) {
    name.rsplit_once(['/', '\\']).unwrap_or(("", name))
}

/// If `name` is the wanted file with an accepted extension, that extension's rank.
/// Lower is preferred.
fn ending(name: &str, wanted: &str) -> Option<usize> {
    let file = folder_and_file(name).1.to_lowercase();
    [".txt", ".txt.txt", ".csv", ".txt.csv"]
        .iter()
        .position(|ending| file == wanted.replace(".txt", ending))
}

fn list(root: &Path) -> Vec<String> {
    let entries = WalkDir::new(root)
        .max_depth(3)
        .follow_links(true)
        .into_iter()
        .flatten();
    let name = |path: PathBuf| Some(path.strip_prefix(root).ok()?.to_str()?.to_owned());
    entries
        .filter(|entry| entry.file_type().is_file())
        .filter_map(|entry| name(entry.into_path()))
        .collect()
}

impl Feed {
    pub fn open(path: &Path) -> Result<Self> {
        let unreadable = |error| Error::reading(path, error);
        let (zip, mut names) = if path.is_dir() {
            (None, list(path))
        } else {
            let zip = ZipArchive::new(File::open(path).map_err(unreadable)?);
            let zip = zip.map_err(|error| {
                bad_input!("it is neither a folder, a whole zip file nor a snapshot: {error}")
            })?;
            let names = zip.file_names().flatten().map(String::from).collect();
            (Some(zip), names)
        };
        names.retain(|name| !name.contains("__MACOSX"));
        names.sort();
        let mut folders: Vec<String> = names
            .iter()
            .filter(|name| ending(name, "stop_times.txt").is_some())
            .map(|name| folder_and_file(name).0.to_owned())
            .collect();
        folders.dedup();
        let folder = match &folders[..] {
            [] => refuse!("it has no stop_times.txt, so it is not a GTFS feed"),
            [only] => only.as_str(),
            _ if folders.iter().any(String::is_empty) => "",
            _ => refuse!(
                "it holds several feeds, in {}; give one of them",
                folders.join(" and ")
            ),
        };
        names.retain(|name| folder_and_file(name).0 == folder);
        Ok(Self {
            path: path.to_owned(),
            zip,
            names,
        })
    }

    pub fn optional(&mut self, file: &str, columns: &[&str]) -> Result<Option<Table<'_>>> {
        let found: Vec<_> = self
            .names
            .iter()
            .filter_map(|name| Some((ending(name, file)?, name)))
            .collect();
        let Some(&(_, name)) = found.iter().min() else {
            return Ok(None);
        };
        if found.len() > 1 {
            warn!("several files could be {file}; {name:?} is read");
        }
        let unreadable = |error: &dyn std::fmt::Display| Error::reading(Path::new(file), error);
        let (size, packed, source): (_, _, Box<dyn Read>) = match &mut self.zip {
            Some(zip) => {
                let entry = zip.by_name(name).map_err(|error| unreadable(&error))?;
                (entry.size(), entry.compressed_size(), Box::new(entry))
            }
            None => {
                let opened = File::open(self.path.join(name))
                    .and_then(|file| Ok((file.metadata()?.len(), file)));
                let (size, file) = opened.map_err(|error| unreadable(&error))?;
                (size, size, Box::new(file))
            }
        };
        if size > MAX_FILE_BYTES || size > packed.max(1 << 16).saturating_mul(MAX_EXPANSION) {
            refuse!(
                "{file} unpacks to {size} bytes; the limits are {} GiB and {MAX_EXPANSION} times \
                 its packed size",
                MAX_FILE_BYTES >> 30
            );
        }
        if size == 0 {
            warn!("{file} is empty; was it copied whole?");
        }
        // One byte more than declared, so that the zip's checksum is still reached.
        (size > 0)
            .then(
                || Ok(Table::open(file, source.take(size + 1), columns)?.at_most(most_rows(file))),
            )
            .transpose()
    }

    pub fn required(&mut self, file: &str, columns: &[&str]) -> Result<Table<'_>> {
        Ok(self
            .optional(file, columns)?
            .ok_or_else(|| bad_input!("{file} is missing or empty"))?)
    }

    /// The zip's hash; for a folder, that of `sha256sum *.txt` run in it.
    pub fn sha256(&self) -> Result<String> {
        if self.zip.is_some() {
            return Ok(sha256_of_file(&self.path)?);
        }
        let mut listing = String::new();
        for name in self.names.iter().filter(|name| {
            [".txt", ".csv"]
                .iter()
                .any(|ending| name.to_lowercase().ends_with(ending))
        }) {
            listing += &format!(
                "{}  {}\n",
                sha256_of_file(&self.path.join(name))?,
                folder_and_file(name).1
            );
        }
        Ok(sha256(listing))
    }
}
