//! Runs local and served models on the same tool-calling suites, and puts them in one table.
//!
//! [`Evaluation`] is the entry point. It takes suites, built in or your own, runs the episodes that
//! its store does not have yet, and gives a [`Table`].
//!
//! ```
//! use edgeval::models::chat::Message;
//! use edgeval::{Evaluation, Ratio, Score, Suite, SuiteInfo, Task, Transcript};
//!
//! /// Passes a model that ends its turn by saying "Done."
//! struct Finishing {
//!     info: SuiteInfo,
//!     tasks: Vec<Task>,
//! }
//!
//! impl Suite for Finishing {
//!     fn about(&self) -> &SuiteInfo {
//!         &self.info
//!     }
//!
//!     fn tasks(&self) -> &[Task] {
//!         &self.tasks
//!     }
//!
//!     fn score(&self, _: &Task, transcript: &Transcript) -> anyhow::Result<Score> {
//!         let text = transcript.final_text().unwrap_or_default();
//!         Ok(Score::new(text == "Done.", format!("it said {text:?}")))
//!     }
//! }
//!
//! # let folder = tempfile::tempdir()?;
//! # let store = folder.path().join("results.db");
//! let task = Task {
//!     id: "finish".into(),
//!     messages: vec![Message::User { content: "Say: Done.".into() }],
//!     ..Task::default()
//! };
//! let suite = Finishing { info: SuiteInfo::new("finishing"), tasks: vec![task] };
//! let evaluation = Evaluation::builder(store).suite(suite).repeats(3).build()?;
//!
//! // `lazy` is a script that only ever says "Done."; `smollm2-135m` would be a real model.
//! let table = evaluation.run([evaluation.open_model("lazy")?])?;
//! assert_eq!(table.rows()[0].passed(), Ratio::new(3, 3));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The library prints nothing. It logs through `tracing`, to whatever subscriber the program has.
//!
//! The modules are the parts that the `edgeval` binary is made of. Most programs need none of them.

#![deny(missing_docs)]
#![cfg_attr(not(test), deny(clippy::print_stderr, clippy::print_stdout))]

mod analysis;
pub mod board;
mod cleanup;
pub mod cli;
mod compat;
pub mod diagnose;
mod error;
mod exchange;
pub mod input;
mod library;
pub mod report;
mod run;
pub mod serve;
pub mod store;
pub mod suite;
mod text;
mod types;

pub use edgeval_models as models;

pub use self::error::{Error, ErrorKind};
pub use self::library::{Evaluation, EvaluationBuilder, Row, Table};
pub use self::report::Format;
pub use self::run::rescore::Rescored;
pub use self::types::{
    Behaviour, Ending, ExpectedCalls, ExpectedValue, Exposure, Finding, Judgement, Ratio, Score,
    SubAgentTask, Suite, SuiteInfo, Task, ToolError, Toolbox, Transcript, Turn,
};

#[deprecated = "kept for older programs"]
#[doc(hidden)]
pub use self::compat::{
    check, compare, episode, import, judge, probe, scripted, stats, sweep, transcript,
};
