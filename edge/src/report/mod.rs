//! What is stored, shown to people and to programs.

mod columns;
mod grid;
mod long_list;
mod numbers;
pub(crate) mod views;

pub(crate) use self::grid::write_heading;
pub use self::grid::{Format, Grid};

#[deprecated = "kept for older programs"]
#[doc(hidden)]
pub use crate::compat::report::*;
