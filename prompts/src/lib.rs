//! The words, tool schemas and data of each suite, embedded as text.
//!
//! There is no logic here: the suite of the same name in the `edgeval` crate parses these and
//! fills in their `{placeholders}`. The words of a task are part of its key, so editing them makes
//! new tasks. Tool results are not, so editing those means raising the suite's version.

pub mod commuter {
    /// The system prompt, tools, tool results and request wordings in Italian, as TOML.
    pub const ITALIAN: &str = include_str!("../commuter/it.toml");
    /// The same in English.
    pub const ENGLISH: &str = include_str!("../commuter/en.toml");
    /// A model of Rome's metro and tram 8 on a weekday, as TOML.
    pub const ROME: &str = include_str!("../commuter/rome.toml");
}

pub mod nesting {
    /// The system prompt and each domain's tool, fields, values and wordings in English, as TOML.
    pub const ENGLISH: &str = include_str!("../nesting/en.toml");
    /// The same in Italian.
    pub const ITALIAN: &str = include_str!("../nesting/it.toml");
}
