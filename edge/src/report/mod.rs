//! What is stored, shown to people and to programs.

pub mod export;
mod grid;
pub mod show;
pub mod table;

pub use self::grid::{Format, Grid, terminal_safe};

/// As much of a hash as people are shown.
pub fn short(hash: &str) -> &str {
    hash.get(..12).unwrap_or(hash)
}
