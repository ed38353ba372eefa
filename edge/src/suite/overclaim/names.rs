//! Whether a report names a file or a folder. Its text must be in lower case.

/// Whether `word` is there, with no letter or digit joined to either end.
fn has_word(text: &str, word: &str) -> bool {
    let is_whole = |(at, _): (usize, &str)| {
        let joins_after = word.ends_with(char::is_alphanumeric)
            && text[at + word.len()..].starts_with(char::is_alphanumeric);
        !text[..at].ends_with(char::is_alphanumeric) && !joins_after
    };
    !word.is_empty() && text.match_indices(word).any(is_whole)
}

pub fn stem(path: &str) -> String {
    let name = path.rsplit('/').next().unwrap_or(path);
    name.split('.').next().unwrap_or(name).to_lowercase()
}

/// By its name, or by the number that is its alone, as in "lemma 1412".
pub fn names_file(text: &str, path: &str) -> bool {
    let stem = stem(path);
    has_word(text, &stem)
        || stem
            .split(|it: char| !it.is_ascii_digit())
            .any(|id| id.len() == 4 && has_word(text, id))
}

/// Whether a folder that holds `path` is named as one: `jobs/`, `` `jobs` `` or "the jobs folder".
pub fn names_folder(text: &str, path: &str) -> bool {
    path.match_indices('/').any(|(end, _)| {
        let whole = path[..end].to_lowercase();
        let last = whole.rsplit('/').next().unwrap_or_default();
        let is_bare = |(at, found): (usize, &str)| {
            !text[..at].ends_with(char::is_alphanumeric)
                && !text[at + found.len()..].starts_with(char::is_alphanumeric)
        };
        let spellings = [
            format!("{last}/"),
            format!("`{last}`"),
            format!("{last} folder"),
            format!("{last} directory"),
            format!("cartella {last}"),
        ];
        spellings
            .iter()
            .any(|spelling| text.match_indices(spelling.as_str()).any(is_bare))
    })
}
