//! A task, and the verdict on one attempt at it.

use edgeval_models::chat::{Message, Tool};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// One thing for a model to do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Task {
    /// Its name, which no other task of the suite has.
    pub id: String,
    /// The conversation that the model is to go on with.
    pub messages: Vec<Message>,
    /// The tools that it is offered.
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

/// The verdict on one episode.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Score {
    /// Whether the model did the task.
    pub passed: bool,
    /// Why, in a sentence.
    pub reason: String,
    /// The suite's own labels and counts, as an object; null where it has none.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub marks: Value,
}

impl Score {
    /// In the metadata of a judged suite: whose label counts, the judge's name or the rules'.
    pub(crate) const LABELLED_BY: &str = "labelled_by";
    /// Likewise: the label that the episode has without a judge.
    pub(crate) const UNJUDGED_LABEL: &str = "label_by_rules";

    /// A verdict with its reason, and no metadata.
    pub fn new(passed: bool, reason: String) -> Self {
        Self {
            passed,
            reason,
            marks: Value::Null,
        }
    }

    /// The same score, with labels and counts of the suite's own.
    pub fn with_metadata(self, metadata: Map<String, Value>) -> Self {
        Self {
            marks: metadata.into(),
            ..self
        }
    }

    /// The suite's own labels and counts, as an object; null where it has none. JSON has them as
    /// `marks`.
    pub fn metadata(&self) -> &Value {
        &self.marks
    }
}
