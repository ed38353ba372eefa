//! The evaluation harness. Data moves one way:
//!
//! ```text
//! suite -> tasks -> sweep -> episode (model <-> tools) -> transcript -> score -> store -> table
//! ```
//!
//! A [`suite::Suite`] yields tasks, gives each episode fresh tools and scores a transcript.
//! [`episode::run`] plays one task with one [`Model`](edgeval_models::Model), and writes its
//! [`transcript::Transcript`]. A [`sweep::Sweep`] runs the episodes that a
//! [`store::Store`] does not have yet, [`diagnose`] names the mistakes in each, and [`report`] shows
//! what is stored. Neither the loop nor a scorer can tell a local model from a served one; only
//! [`probe`], which reads the logits, `replay` and [`serve`] need a local one. [`import`] brings in other
//! harnesses' episodes, and [`compare`] tells two rows apart.

// `println!` and `eprintln!` panic on a closed pipe; `note!` does not.
#![cfg_attr(not(test), deny(clippy::print_stderr, clippy::print_stdout))]

pub mod board;
pub mod check;
pub mod cli;
pub mod compare;
pub mod diagnose;
pub mod episode;
pub mod import;
pub mod input;
pub mod judge;
mod leftovers;
pub mod probe;
mod replay;
pub mod report;
pub mod scripted;
pub mod serve;
pub mod stats;
pub mod store;
pub mod suite;
pub mod sweep;
mod text;
pub mod transcript;

/// Returns early with an error that is the caller's to fix, for which the binary exits with 2.
macro_rules! refuse {
    ($($message:tt)*) => { return Err(edgeval_models::bad_input!($($message)*).into()) };
}
pub(crate) use refuse;
