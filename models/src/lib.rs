//! Everything that answers a chat.
//!
//! A [`Model`] turns a [`chat::Request`] into a [`chat::Reply`], and callers need no more than
//! that. A [`Spec`] names one, as the command line does, and opens it.
//!
//! A served model is a thin client in [`remote`]. A local one is [`engine::Local`], in which a
//! request passes through four parts:
//!
//! ```text
//! messages -> format -> tokenizer -> engine (scheduler, sampler) <-> decoder <- weights
//! ```
//!
//! [`format`](mod@format) writes the prompt with the model's own template, and parses the calls.
//! [`engine`] batches waiting requests and reuses the KV cache among them. [`decoder`] is the
//! forward pass, and [`weights`] reads GGUF and safetensors, which `hub` downloads.

// The library prints nothing: it logs through `tracing`.
#![deny(missing_docs)]
#![cfg_attr(not(test), deny(clippy::print_stderr, clippy::print_stdout))]

pub mod arch;
pub mod catalog;
pub mod chat;
mod compat;
pub mod decoder;
pub mod digest;
pub mod download;
pub mod engine;
mod error;
mod fields;
pub mod files;
pub mod format;
mod hub;
pub mod installed;
pub mod json;
mod model;
mod ollama_store;
pub mod prices;
pub mod progress;
pub mod random;
pub mod remote;
pub mod reread;
pub mod schema;
pub mod secrets;
mod spec;
pub mod tokenizer;
pub mod weights;

pub use self::error::{Error, Result, describe_panic, suggest};
pub use self::model::{ENGINE_REVISION, Identity, Model, Origin, Receipt, Waste, Work};
pub use self::spec::{SCRIPTED, Spec};

#[deprecated = "use `chat::openai`"]
#[doc(hidden)]
pub use self::compat::openai;
