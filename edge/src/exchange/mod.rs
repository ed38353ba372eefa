//! Episodes in other formats than the store's. Each format has its reader beside its writer.

mod import;
mod imported;
pub(crate) mod inspect;
pub(crate) mod jsonl;
mod merge;
mod scores;
mod verdict;

pub use self::import::{import, read};
pub use self::imported::{Choices, renamed};
pub use self::merge::merge;
pub use self::verdict::number;
