//! What a weight file's name says about it.

/// Whether a name in lower case has a part such as `q4` or `iq3`.
fn names_a_weight_type(name: &str) -> bool {
    name.split(['-', '_', '.']).any(|part| {
        let bits = part.strip_prefix("iq").or(part.strip_prefix('q'));
        bits.is_some_and(|bits| bits.parse::<u8>().is_ok())
    })
}

/// Whether it is all or part of a language model in GGUF. Image encoders, draft heads and
/// importance matrices lie beside those, and macOS leaves a hidden file beside each one that it
/// copies.
pub fn is_gguf_model(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path).to_lowercase();
    let is_companion = ["mtp-", "dflash-", "eagle3-", "dspark-", "."]
        .iter()
        .any(|start| name.starts_with(start));
    // Many a model's own name says that it was quantised with an importance matrix.
    let is_importance_matrix = name.starts_with("imatrix")
        || (name.ends_with("imatrix.gguf") && !names_a_weight_type(&name));
    path.ends_with(".gguf") && !name.contains("mmproj") && !is_companion && !is_importance_matrix
}

/// What precedes the numbers in a name that ends `-00001-of-00003.EXTENSION`, and the count.
pub fn split_name(name: &str) -> (&str, usize) {
    let parts = || {
        let (front, count) = name.rsplit_once('.')?.0.rsplit_once("-of-")?;
        Some((front.rsplit_once('-')?.0, count.parse().ok()?))
    };
    parts().unwrap_or((name, 1))
}

/// Whether it is a part of a split model other than the first, which stands for them all.
pub fn is_later_part(name: &str) -> bool {
    split_name(name).1 > 1 && !name.contains("-00001-of-")
}
