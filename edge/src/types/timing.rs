//! How long one request to a model took.

use serde::{Deserialize, Serialize};

/// What else was going on, without which a time means nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    /// A local model alone, with nothing in its prefix cache.
    Cold,
    /// A local model alone, with the system prompt, the tools and earlier turns in its cache.
    Warm,
    /// A served model, asked one thing at a time.
    Alone,
    /// A served model in an ordinary sweep, which may have had other requests in flight.
    Sweep,
}

/// One request's own time, which is never a share of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    pub condition: Condition,
    /// Until the reply was finished.
    pub seconds: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_token_seconds: Option<f64>,
    pub output_tokens: u64,
    /// Whether the reply called a tool.
    pub has_call: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub joules: Option<f64>,
    /// Attempts that failed first. Their time is not in `seconds`.
    pub retries: u32,
}
