//! The built-in suites, and the user's own files and folders. A new one is a module here, and a
//! line in the registry of `run`.

pub(crate) mod bfcl;
pub(crate) mod commuter;
mod entry;
mod expect;
pub(crate) mod generate;
mod long_integers;
pub(crate) mod mcq;
pub(crate) mod nesting;
mod options;
pub(crate) mod overclaim;
pub(crate) mod shortcuts;
pub(crate) mod user;

pub use self::entry::SuiteEntry;
pub use self::options::Options;
pub(crate) use self::options::{History, PastResult};

#[deprecated = "kept for older programs"]
#[doc(hidden)]
pub use crate::compat::suite::*;
