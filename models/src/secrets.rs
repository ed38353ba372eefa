//! The keys that edgeval knows of, and keeping them out of text.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{files, hub, remote};

/// A shorter key, such as `none` or `ollama`, is a placeholder, and may well be an ordinary word.
const MIN_LENGTH: usize = 8;
/// What is escaped where a key is in an address.
const IN_URL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// Every provider's key and the hub's token, as this process has them.
#[derive(Clone)]
pub struct Secrets(Vec<String>);

impl Secrets {
    /// Reads them from the environment, from the hub's saved login, and from these further
    /// variables.
    pub fn find<'a>(further: impl Iterator<Item = &'a (String, String)>) -> Self {
        let names: Vec<&str> = remote::key_variables()
            .chain(hub::TOKEN_VARIABLES)
            .collect();
        let further = further.filter(|(name, _)| names.contains(&name.as_str()));
        let inherited = names.iter().filter_map(|name| files::variable(name));
        let values = inherited.chain(further.map(|(_, value)| value.clone()));
        let mut spellings = Vec::new();
        for value in values.chain(hub::saved_token()) {
            let value = value.trim();
            if value.len() >= MIN_LENGTH {
                spellings.push(value.to_owned());
                spellings.push(value.replace('/', "\\/"));
                spellings.push(utf8_percent_encode(value, IN_URL).to_string());
            }
        }
        // One key may be the start of another.
        spellings.sort_by_key(|spelling| std::cmp::Reverse(spelling.len()));
        Self(spellings)
    }

    /// The text, with `[key]` in place of each.
    pub fn redact(&self, text: &str) -> String {
        let redact = |text: String, secret: &String| text.replace(secret, "[key]");
        self.0.iter().fold(text.to_owned(), redact)
    }
}
