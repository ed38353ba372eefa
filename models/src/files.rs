//! Where derived files are kept, and how files are read and written safely.

use std::env;
use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::{Error, Result};

/// The limit on a config, tokenizer, template or suite file.
const LARGEST_TEXT: u64 = 256 << 20;

/// An environment variable that is set and not empty.
pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}

pub(crate) fn user_cache() -> PathBuf {
    variable("XDG_CACHE_HOME")
        .map_or_else(|| env::home_dir().unwrap_or_else(env::temp_dir).join(".cache"), PathBuf::from)
}

/// Holds quantised weights, file hashes and timetable snapshots.
pub fn cache_folder() -> PathBuf {
    variable("EDGEVAL_CACHE").map_or_else(|| user_cache().join("edgeval"), PathBuf::from)
}

/// UTF-8, or UTF-16 with the byte-order mark that Windows writes. No mark is kept.
pub fn decode(bytes: &[u8]) -> Option<String> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        char::decode_utf16(rest.as_chunks().0.iter().copied().map(unit)).collect::<Result<_, _>>().ok()
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => str::from_utf8(rest).ok().map(str::to_owned),
    }
}

/// A file of the running system, like `proc/meminfo`. `EDGEVAL_SYSROOT` names another root, for
/// a container that mounts the board's files elsewhere.
pub fn system_path(path: &str) -> PathBuf {
    Path::new(&variable("EDGEVAL_SYSROOT").unwrap_or_else(|| "/".into())).join(path)
}

/// A file that is meant to be text, as bytes.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    if fs::metadata(path).is_ok_and(|file| file.len() > LARGEST_TEXT) {
        return Err(Error::reading(path, format!("it is over the limit of {} MiB", LARGEST_TEXT >> 20)));
    }
    fs::read(path).map_err(|error| Error::reading(path, error))
}

pub fn read_text(path: &Path) -> Result<String> {
    decode(&read(path)?).ok_or_else(|| Error::reading(path, "it is not UTF-8 or UTF-16 text"))
}

pub fn read_json(path: &Path) -> Result<Value> {
    serde_json::from_str(&read_text(path)?).map_err(|error| Error::reading(path, error))
}

/// Creates a file that appears whole and on disk, or not at all.
pub fn create(path: &Path, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let failed = |error| Error::writing(path, error);
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(folder).map_err(failed)?;
    let mut draft =
        tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder).map_err(failed)?;
    fill(draft.as_file_mut())?;
    draft.as_file().sync_all().map_err(failed)?;
    draft.persist(path).map_err(|error| failed(error.error))?;
    Ok(())
}

pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    create(path, |file| file.write_all(bytes).map_err(|error| Error::writing(path, error)))
}

/// Fills `NAME.incomplete` under a lock and renames it to `path`, unless `path` exists or another
/// process makes it first. `fill` gets whatever an interrupted attempt left, opened for appending.
pub(crate) fn complete(path: &Path, fill: impl FnOnce(&mut File, &Path) -> Result<()>) -> Result<()> {
    if path.exists() {
        return Ok(());
    }
    let failed = |error| Error::writing(path, error);
    let partial = path.with_added_extension("incomplete");
    fs::create_dir_all(path.parent().unwrap_or(Path::new("."))).map_err(failed)?;
    let mut file = File::options().create(true).append(true).open(&partial).map_err(failed)?;
    file.lock().map_err(failed)?;
    if path.exists() {
        // Only our own empty file can be left under that name.
        let _ = fs::remove_file(&partial);
        return Ok(());
    }
    fill(&mut file, &partial)?;
    file.sync_all().and_then(|()| fs::rename(&partial, path)).map_err(failed)
}
