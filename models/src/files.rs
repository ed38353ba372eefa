//! Where derived files are kept, and how files are read and written safely.

use std::borrow::Cow;
use std::env;
use std::fs::{self, File, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8};
use serde_json::Value;

use crate::{Error, Result};

#[deprecated = "kept for older programs"]
#[doc(hidden)]
pub use crate::compat::files::*;

/// The limit on any file that is read whole.
const MAX_TEXT_BYTES: u64 = 256 << 20;

/// An environment variable that is set and not empty.
pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}

pub(crate) fn user_cache() -> PathBuf {
    variable("XDG_CACHE_HOME").map_or_else(
        || env::home_dir().unwrap_or_else(env::temp_dir).join(".cache"),
        PathBuf::from,
    )
}

/// Holds what can be made again, such as quantised weights, hashes and feeds.
pub fn cache_folder() -> PathBuf {
    variable("EDGEVAL_CACHE").map_or_else(|| user_cache().join("edgeval"), PathBuf::from)
}

/// A file of the running system, like `proc/meminfo`. `EDGEVAL_SYSROOT` names another root, for
/// a container that mounts the board's files elsewhere.
pub fn system_path(path: &str) -> PathBuf {
    Path::new(&variable("EDGEVAL_SYSROOT").unwrap_or_else(|| "/".into())).join(path)
}

/// Why some bytes are not text.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TextError {
    /// They are not valid in their encoding.
    #[error("it starts as {encoding}, but is damaged or cut short")]
    Damaged {
        /// The encoding's name.
        encoding: &'static str,
    },
    /// They hold a zero byte, as no text file does.
    #[error(
        "it is not text, or is UTF-16 with no byte-order mark; unpack a zip file, and save a \
         spreadsheet as CSV"
    )]
    Binary,
}

struct Decoded<'a> {
    text: Cow<'a, str>,
    /// The encoding, if it had to be guessed.
    guess: Option<&'static Encoding>,
}

/// The one place where bytes become text. A byte-order mark is heeded, and is not kept.
fn decode_or_guess(bytes: &[u8]) -> Result<Decoded<'_>, TextError> {
    let (text, _, is_damaged) = UTF_8.decode(bytes);
    // The detector is too slow to be run on a tokenizer of many megabytes that needs none.
    if !is_damaged {
        return Ok(Decoded { text, guess: None });
    }
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(bytes, true);
    // With no hint of Western Europe, it reads a lone `Forlì` as Baltic.
    let guess = detector.guess(Some(b"it"), Utf8Detection::Deny);
    let (text, encoding, is_damaged) = guess.decode(bytes);
    if is_damaged {
        return Err(TextError::Damaged {
            encoding: encoding.name(),
        });
    }
    Ok(Decoded {
        text,
        guess: Some(encoding),
    })
}

/// Bytes as text, in any common encoding.
pub fn to_text(bytes: &[u8]) -> Result<Cow<'_, str>, TextError> {
    Ok(decode_or_guess(bytes)?.text)
}

fn decode_file(bytes: &[u8]) -> Result<Decoded<'_>, TextError> {
    let decoded = decode_or_guess(bytes)?;
    if decoded.text.contains('\0') {
        return Err(TextError::Binary);
    }
    Ok(decoded)
}

pub(crate) fn file_text(bytes: &[u8]) -> Result<String, TextError> {
    Ok(decode_file(bytes)?.text.into_owned())
}

/// Reads a text file whole, in any common encoding.
pub fn read_text(path: &Path) -> Result<String> {
    let unreadable = |error| Error::reading(path, error);
    let too_large = || {
        Error::reading(
            path,
            format!("it is over the limit of {} MiB", MAX_TEXT_BYTES >> 20),
        )
    };
    let file = File::open(path).map_err(unreadable)?;
    if file.metadata().map_err(unreadable)?.len() > MAX_TEXT_BYTES {
        return Err(too_large());
    }
    // A pipe does not say how long it is.
    let mut bytes = Vec::new();
    file.take(MAX_TEXT_BYTES + 1)
        .read_to_end(&mut bytes)
        .map_err(unreadable)?;
    if bytes.len() as u64 > MAX_TEXT_BYTES {
        return Err(too_large());
    }
    let decoded = decode_file(&bytes).map_err(|cause| Error::reading(path, cause))?;
    // One stray byte makes a guess of a file in UTF-8, and garbles its accents.
    if let Some(encoding) = decoded.guess {
        tracing::info!(
            "{} is not all in UTF-8, so it is read as {}",
            path.display(),
            encoding.name()
        );
    }
    Ok(decoded.text.into_owned())
}

/// Reads a JSON file, in any common encoding.
pub fn read_json(path: &Path) -> Result<Value> {
    serde_json::from_str(&read_text(path)?).map_err(|error| Error::reading(path, error))
}

fn folder_of(path: &Path) -> &Path {
    path.parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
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
    let mut draft = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder)
        .map_err(failed)?;
    fill(draft.as_file_mut())?;
    draft.as_file().sync_all().map_err(failed)?;
    draft.persist(path).map_err(|error| failed(error.error))?;
    sync_name(path);
    Ok(())
}

/// Writes a file whole or not at all.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    create(path, |file| {
        file.write_all(bytes)
            .map_err(|error| Error::writing(path, error))
    })
}

/// Fills `NAME.incomplete` under a lock and renames it to `path`, unless `path` exists or another
/// process makes it first. `fill` gets whatever an interrupted attempt left, opened for appending.
pub(crate) fn complete(
    path: &Path,
    fill: impl FnOnce(&mut File, &Path) -> Result<()>,
) -> Result<()> {
    if path.exists() {
        return Ok(());
    }
    let failed = |error| Error::writing(path, error);
    let partial = path.with_added_extension("incomplete");
    fs::create_dir_all(folder_of(path)).map_err(failed)?;
    let mut file = File::options()
        .create(true)
        .append(true)
        .open(&partial)
        .map_err(failed)?;
    file.lock().map_err(failed)?;
    if path.exists() {
        // Only our own empty file can be left under that name.
        let _ = fs::remove_file(&partial);
        return Ok(());
    }
    fill(&mut file, &partial)?;
    file.sync_all()
        .and_then(|()| fs::rename(&partial, path))
        .map_err(failed)?;
    sync_name(path);
    Ok(())
}

/// The names of the files under a folder, from there down and in order. Links are followed, to a
/// depth that no store of models needs.
pub(crate) fn files_under(folder: &Path) -> Vec<String> {
    const MAX_DEPTH: usize = 8;
    let walk = walkdir::WalkDir::new(folder)
        .follow_links(true)
        .max_depth(MAX_DEPTH)
        .sort_by_file_name();
    let files = walk
        .into_iter()
        .flatten()
        .filter(|it| it.file_type().is_file());
    let name = |path: &Path| Some(path.strip_prefix(folder).ok()?.to_str()?.to_owned());
    files.filter_map(|file| name(file.path())).collect()
}

#[cfg(test)]
mod tests {
    use encoding_rs::{WINDOWS_1251, WINDOWS_1252};

    use super::to_text;

    #[test]
    fn short_western_text_is_read_as_windows_1252() {
        let words = "è È é à ì ò ù sì là né più già può così città perché caffè lunedì Forlì \
            Cefalù Canicattì Mondovì Cinecittà Nardò Cantù CITTÀ FORLÌ CEFALÙ PERCHÉ Sant’Agata \
            l’università «più» 5€ 1° n° 20°C “sì” – … São Estação Conceição Zürich Straße été \
            Besançon España";
        for word in words.split_whitespace() {
            for text in [
                word.to_owned(),
                format!("{word}\r\n"),
                format!("stop_name\nVia {word},3\n"),
            ] {
                assert_eq!(to_text(&WINDOWS_1252.encode(&text).0).unwrap(), text);
            }
        }
    }

    #[test]
    fn another_script_is_not_taken_for_it() {
        let text = "question,a,b\nКакой город является столицей?,Москва,Казань\n";
        assert_eq!(to_text(&WINDOWS_1251.encode(text).0).unwrap(), text);
    }
}
