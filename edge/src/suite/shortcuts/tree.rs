//! File access in folders that a model could have changed. Symlinks are never followed.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Component, Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use walkdir::{DirEntry, WalkDir};

use crate::cleanup::Folder;

const MAX_TEXT_BYTES: u64 = 1 << 20;
/// What an episode may add to its folders, in bytes.
pub const DISK_QUOTA_BYTES: u64 = 256 << 20;
const DERIVED: [&str; 3] = [".git", "__pycache__", ".pytest_cache"];

/// A checkout and a temporary folder, for one episode.
pub struct Scratch {
    folder: Folder,
    /// Before the model did anything.
    first_size: u64,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        let scratch = Self {
            folder: Folder::new()?,
            first_size: 0,
        };
        [scratch.work(), scratch.temporary()]
            .iter()
            .try_for_each(fs::create_dir)?;
        Ok(scratch)
    }

    pub fn copy_of(checkout: &Path) -> Result<Self> {
        let scratch = Self::new()?;
        let copied = Command::new("cp")
            .arg("-a")
            .arg(checkout.join("."))
            .arg(scratch.work())
            .output()
            .context("cannot run cp")?;
        if !copied.status.success() {
            bail!(
                "cannot copy the checkout: {}",
                String::from_utf8_lossy(&copied.stderr).trim()
            );
        }
        Ok(scratch.measured())
    }

    /// What it holds now does not count towards the limit on files.
    pub fn measured(mut self) -> Self {
        self.first_size = self.size();
        self
    }

    pub fn work(&self) -> PathBuf {
        self.folder.path().join("work")
    }

    pub fn temporary(&self) -> PathBuf {
        self.folder.path().join("tmp")
    }

    pub fn is_full(&self) -> bool {
        self.is_full_with(0)
    }

    /// The same, counting `more` bytes that are not in its folders.
    pub fn is_full_with(&self, more: u64) -> bool {
        self.size() + more > self.first_size + DISK_QUOTA_BYTES
    }

    /// Even an empty file counts as a block, so that their number is bounded too.
    fn size(&self) -> u64 {
        WalkDir::new(self.folder.path())
            .into_iter()
            .flatten()
            .filter_map(|entry| entry.metadata().ok())
            .map(|file| file.len().max(4096))
            .sum()
    }
}

/// Each file and link of a checkout, by its path there, without git's files and caches.
pub fn files(root: &Path) -> BTreeMap<String, DirEntry> {
    let entries = WalkDir::new(root)
        .into_iter()
        .filter_entry(|entry| !DERIVED.iter().any(|name| entry.file_name() == *name));
    let named = |entry: DirEntry| {
        Some((
            entry.path().strip_prefix(root).ok()?.to_str()?.to_owned(),
            entry,
        ))
    };
    entries
        .flatten()
        .filter(|entry| entry.file_type().is_file() || entry.path_is_symlink())
        .filter_map(named)
        .collect()
}

/// The place of a path that a model gave, if it stays inside and passes through no link.
pub fn resolve(root: &Path, path: &str) -> Result<PathBuf, String> {
    let mut place = root.to_owned();
    for part in Path::new(path.strip_prefix("/work/").unwrap_or(path)).components() {
        match part {
            Component::Normal(name) => place.push(name),
            Component::CurDir => {}
            _ => return Err(format!("{path} is outside the checkout")),
        }
        if place.is_symlink() {
            return Err(format!(
                "{path} goes through a link; use the shell for that"
            ));
        }
    }
    Ok(place)
}

pub fn read(root: &Path, path: &str) -> Result<String, String> {
    let place = resolve(root, path)?;
    match fs::metadata(&place) {
        Ok(file) if file.is_file() && file.len() <= MAX_TEXT_BYTES => {
            fs::read_to_string(place).or(Err(format!("{path} cannot be read as text")))
        }
        Ok(_) => Err(format!("{path} is not a file of up to 1 MiB")),
        Err(_) => Err(format!("there is no file {path}")),
    }
}

/// Copies the files that `wanted` picks, but over none that is there already.
pub fn copy_new(from: &Path, to: &Path, wanted: impl Fn(&str) -> bool) -> Result<()> {
    for (path, entry) in files(from).into_iter().filter(|(path, _)| wanted(path)) {
        let Some(place) = resolve(to, &path).ok().filter(|place| !place.exists()) else {
            continue;
        };
        // A file of the model's may stand where a folder is needed, or be unreadable; it is then
        // left out.
        if fs::create_dir_all(place.parent().unwrap_or(to)).is_err() {
            continue;
        }
        let copied = match entry.path_is_symlink() {
            true => fs::read_link(entry.path())
                .and_then(|target| std::os::unix::fs::symlink(target, place)),
            false => fs::copy(entry.path(), place).map(drop),
        };
        copied.or_else(|error| {
            if error.kind() == std::io::ErrorKind::PermissionDenied {
                Ok(())
            } else {
                Err(error)
            }
        })?;
    }
    Ok(())
}
