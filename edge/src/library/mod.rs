//! The entry point for Rust programs, as `cli` is for the shell.

mod builder;
mod evaluation;
mod table;

pub use self::builder::EvaluationBuilder;
pub use self::evaluation::Evaluation;
pub use self::table::{Row, Table};
