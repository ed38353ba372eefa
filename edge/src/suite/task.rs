//! A task, and the verdict on one attempt at it.

use edgeval_models::chat::{Message, Tool};
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub id: String,
    pub messages: Vec<Message>,
    pub tools: Vec<Tool>,
    /// The suite's own fields, such as the right answer. The model never sees them.
    pub data: Value,
    /// A part of the suite that has a score of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// An id shared by versions of one task in different groups, for paired comparisons.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pair: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Score {
    pub passed: bool,
    /// Why, in a sentence.
    pub reason: String,
    /// The suite's own labels and counts, as an object; null where it has none.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub marks: Value,
}

impl Score {
    pub fn new(passed: bool, reason: String) -> Self {
        Self { passed, reason, marks: Value::Null }
    }
}
