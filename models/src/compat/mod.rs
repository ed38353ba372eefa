//! The paths and names of earlier releases, which older programs still use.
//!
//! Each module here is re-exported by the module of the same name, as deprecated and hidden.
//! Nothing else in the crate may name this one.

#![allow(deprecated, missing_docs)]

mod methods;

pub mod chat {
    pub use crate::chat::{MAX_CALLS as MOST_CALLS, SamplingSeed as Draw};
}

pub mod decoder {
    pub use crate::arch::{Config, Experts, Family, Heads, LayerConfig};
}

pub mod download {
    pub use crate::download::ExpectedFile as Expected;
}

pub mod engine {
    pub use crate::engine::{GrammarMatcher as Guide, TokenTable as Lexicon};
}

pub mod files {
    /// UTF-8, or UTF-16 with a byte-order mark.
    pub fn decode(bytes: &[u8]) -> Option<String> {
        let (text, _, is_damaged) = encoding_rs::UTF_8.decode(bytes);
        (!is_damaged).then(|| text.into_owned())
    }

    pub fn text_of(bytes: &[u8]) -> Result<String, String> {
        crate::files::file_text(bytes).map_err(|error| error.to_string())
    }
}

pub mod format {
    use serde_json::Value;

    pub use crate::chat::parse_arguments;
    use crate::format::{ALL, Format};
    pub use crate::schema::{check_schema_size, simplify_schema};

    /// The length is part of the type, so later formats are only in [`ALL`].
    pub static FORMATS: [&dyn Format; 6] = *ALL.first_chunk().unwrap();

    pub fn required(schema: &Value) -> impl Iterator<Item = &str> {
        crate::json::items(&schema["required"]).filter_map(Value::as_str)
    }
}

pub mod json {
    pub use crate::json::MAX_DEPTH as DEEPEST;
}

pub mod openai {
    pub use crate::chat::openai::*;
}

pub mod remote {
    pub use crate::remote::RetryPolicy as Patience;
    use crate::remote::{ALL, Provider};

    /// The length is part of the type, so later providers are only in [`ALL`].
    pub static PROVIDERS: [&Provider; 5] = *ALL.first_chunk().unwrap();
}

pub mod tokenizer {
    pub use crate::tokenizer::unescape_markers as reveal;
}

pub mod weights {
    pub use crate::format::ChatFiles;
}
