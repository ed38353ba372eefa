//! What a weight file's name says about it.

/// Whether it is all or part of a language model in GGUF. Image encoders and draft heads lie beside
/// those, and macOS leaves a hidden file beside each one that it copies.
pub fn is_gguf_model(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path).to_lowercase();
    path.ends_with(".gguf")
        && !name.contains("mmproj")
        && !name.starts_with("mtp-")
        && !name.starts_with('.')
}

/// What precedes the numbers in a name that ends `-00001-of-00003.EXTENSION`, and the count.
pub fn split_name(name: &str) -> (&str, usize) {
    let parts = || {
        let (front, count) = name.rsplit_once('.')?.0.rsplit_once("-of-")?;
        Some((front.rsplit_once('-')?.0, count.parse().ok()?))
    };
    parts().unwrap_or((name, 1))
}
