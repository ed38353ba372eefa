//! Where derived files are kept, and how files are read and written safely.

use std::env;
use std::fs::{self, File, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use serde_json::Value;

use crate::{Error, Result};

/// The limit on any file that is read whole.
const LARGEST_TEXT: u64 = 256 << 20;

/// An environment variable that is set and not empty.
pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}

pub(crate) fn user_cache() -> PathBuf {
    variable("XDG_CACHE_HOME")
        .map_or_else(|| env::home_dir().unwrap_or_else(env::temp_dir).join(".cache"), PathBuf::from)
}

/// Holds what can be made again, such as quantised weights, hashes and feeds.
pub fn cache_folder() -> PathBuf {
    variable("EDGEVAL_CACHE").map_or_else(|| user_cache().join("edgeval"), PathBuf::from)
}

/// UTF-8, or UTF-16 with the byte-order mark that Windows writes. No mark is kept.
pub fn decode(bytes: &[u8]) -> Option<String> {
    let (text, _, is_damaged) = UTF_8.decode(bytes);
    (!is_damaged).then(|| text.into_owned())
}

/// A file of the running system, like `proc/meminfo`. `EDGEVAL_SYSROOT` names another root, for
/// a container that mounts the board's files elsewhere.
pub fn system_path(path: &str) -> PathBuf {
    Path::new(&variable("EDGEVAL_SYSROOT").unwrap_or_else(|| "/".into())).join(path)
}

/// Text as [`decode`] takes it, or else in Windows-1252; or why it is neither.
pub fn text_of(bytes: &[u8]) -> Result<String, String> {
    if bytes.starts_with(b"PK\x03\x04") {
        return Err("it is a zip file or a spreadsheet; unpack it, or save it as CSV".into());
    }
    let text = match (decode(bytes), Encoding::for_bom(bytes)) {
        (Some(text), _) => text,
        (None, Some((marked, _))) => {
            return Err(format!("it starts as {}, but is damaged or cut short", marked.name()));
        }
        (None, None) => {
            // Windows-1252 seldom makes a letter of UTF-8 by chance.
            let letters = bytes.utf8_chunks().flat_map(|chunk| chunk.valid().chars()).filter(|it| !it.is_ascii());
            if letters.count() >= bytes.utf8_chunks().filter(|chunk| !chunk.invalid().is_empty()).count() {
                let line = bytes.utf8_chunks().next().map_or(0, |chunk| chunk.valid().matches('\n').count()) + 1;
                return Err(format!("it is in UTF-8, but line {line} is not; save it in one encoding"));
            }
            WINDOWS_1252.decode(bytes).0.into_owned()
        }
    };
    if text.contains('\0') { Err("it is not text, or is UTF-16 with no byte-order mark".into()) } else { Ok(text) }
}

pub fn read_text(path: &Path) -> Result<String> {
    let (unreadable, mut bytes) = (|error| Error::reading(path, error), Vec::new());
    let file = File::open(path).map_err(unreadable)?;
    // A pipe does not say how long it is.
    if file.metadata().map_err(unreadable)?.len() > LARGEST_TEXT
        || file.take(LARGEST_TEXT + 1).read_to_end(&mut bytes).map_err(unreadable)? as u64 > LARGEST_TEXT
    {
        return Err(Error::reading(path, format!("it is over the limit of {} MiB", LARGEST_TEXT >> 20)));
    }
    text_of(&bytes).map_err(|cause| Error::reading(path, cause))
}

pub fn read_json(path: &Path) -> Result<Value> {
    serde_json::from_str(&read_text(path)?).map_err(|error| Error::reading(path, error))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Makes a new name outlast a power cut, on file systems that can.
fn sync_name(path: &Path) {
    let _ = File::open(folder_of(path)).and_then(|folder| folder.sync_all());
}

/// Creates a file that appears whole and on disk, or not at all.
pub fn create(path: &Path, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let failed = |error| Error::writing(path, error);
    let folder = folder_of(path);
    fs::create_dir_all(folder).map_err(failed)?;
    let mut draft =
        tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder).map_err(failed)?;
    fill(draft.as_file_mut())?;
    draft.as_file().sync_all().map_err(failed)?;
    draft.persist(path).map_err(|error| failed(error.error))?;
    sync_name(path);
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
    fs::create_dir_all(folder_of(path)).map_err(failed)?;
    let mut file = File::options().create(true).append(true).open(&partial).map_err(failed)?;
    file.lock().map_err(failed)?;
    if path.exists() {
        // Only our own empty file can be left under that name.
        let _ = fs::remove_file(&partial);
        return Ok(());
    }
    fill(&mut file, &partial)?;
    file.sync_all().and_then(|()| fs::rename(&partial, path)).map_err(failed)?;
    sync_name(path);
    Ok(())
}
