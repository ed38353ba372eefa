//! One episode's tools.

use async_trait::async_trait;
use edgeval_models::chat::{Message, Tool};
use serde_json::{Map, Value};

use super::Score;
use crate::transcript::Transcript;

/// A conversation that a call starts, between the same model and the same toolbox.
pub struct Errand {
    pub messages: Vec<Message>,
    pub tools: Vec<Tool>,
    pub max_turns: u32,
}

#[async_trait]
pub trait Toolbox: Send {
    /// Gets only calls that name one of the task's tools and fit its schema.
    async fn call(&mut self, name: &str, arguments: &Map<String, Value>) -> Result<String, ToolError>;

    /// The work that a call hands to a sub-agent, whose last reply is then the call's result.
    fn errand(&self, _name: &str, _arguments: &Map<String, Value>) -> Option<Errand> {
        None
    }

    /// What the context must hold for the task to be done in full. Where it cannot, the episode is not scored.
    fn material(&self) -> Option<String> {
        None
    }

    /// Whether the episode ends with the first reply.
    fn is_single_turn(&self) -> bool {
        false
    }

    /// Ends an episode, and gives any verdict that must be recorded. An error is an outage.
    async fn close(&mut self, _transcript: &Transcript) -> Result<Option<Score>, String> {
        Ok(None)
    }
}

#[derive(Debug)]
pub enum ToolError {
    /// The model's mistake. It gets this text, and may try again.
    Refused(String),
    /// The tool itself failed, so the episode is not scored.
    Outage(String),
}
