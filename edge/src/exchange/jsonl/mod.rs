//! edgeval's own export: a line of JSON for each episode.

mod read;
mod write;

pub use self::read::read;
pub use self::write::{whole, write_all, write_set_aside};

/// The version of the lines that this release writes, and the newest that it reads.
pub const FORMAT_VERSION: u32 = 1;
