//! SHA-256, in hexadecimal.

use std::fs::{self, File};
use std::io::BufReader;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use sha2::{Digest, Sha256};

use crate::{Error, Result, files};

const WORTH_REMEMBERING: u64 = 64 << 20;

/// The hash, in hexadecimal.
pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

/// The hash of a file's content, in hexadecimal.
pub fn sha256_of_file(path: &Path) -> Result<String> {
    let mut hasher = Sha256::new();
    File::open(path)
        .and_then(|file| std::io::copy(&mut BufReader::with_capacity(1 << 20, file), &mut hasher))
        .map_err(|error| Error::reading(path, error))?;
    Ok(format!("{:x}", hasher.finalize()))
}

/// For model files, so that a resumed sweep does not read gigabytes again.
pub(crate) fn cached_sha256(path: &Path) -> Result<String> {
    let file = fs::metadata(path).map_err(|error| Error::reading(path, error))?;
    if file.len() < WORTH_REMEMBERING {
        return sha256_of_file(path);
    }
    // Any write moves the change time, which, unlike the modification time, cannot be set back.
    let stamp = (
        file.dev(),
        file.ino(),
        file.len(),
        file.ctime(),
        file.ctime_nsec(),
    );
    let note = files::cache_folder()
        .join("hashes")
        .join(sha256(format!("{stamp:?}")));
    if let Some(hash) = fs::read_to_string(&note)
        .ok()
        .filter(|hash| hash.len() == 64)
    {
        return Ok(hash);
    }
    let hash = sha256_of_file(path)?;
    // A read-only cache only costs time.
    let _ = files::write(&note, hash.as_bytes());
    Ok(hash)
}
