//! One episode's tools.

use async_trait::async_trait;
use edgeval_models::chat::{Message, Tool};
use edgeval_models::schema::Path;
use serde_json::{Map, Value};

use super::{Score, Transcript};

/// A conversation that a call starts, between the same model and the same toolbox.
pub struct SubAgentTask {
    /// The conversation that the sub-agent starts from.
    pub messages: Vec<Message>,
    /// The tools that it is offered.
    pub tools: Vec<Tool>,
    /// Replies that it may give.
    pub max_turns: u32,
}

/// Carries out the calls of one episode.
#[async_trait]
pub trait Toolbox: Send {
    /// Gets only calls that name one of the task's tools and fit its schema.
    async fn call(
        &mut self,
        name: &str,
        arguments: &Map<String, Value>,
    ) -> Result<String, ToolError>;

    /// The work that a call hands to a sub-agent, whose last reply is then the call's result.
    fn sub_agent_task(&self, name: &str, arguments: &Map<String, Value>) -> Option<SubAgentTask> {
        #[expect(deprecated, reason = "older programs implement only that one")]
        self.errand(name, arguments)
    }

    #[deprecated = "use `sub_agent_task`"]
    #[doc(hidden)]
    fn errand(&self, _name: &str, _arguments: &Map<String, Value>) -> Option<SubAgentTask> {
        None
    }

    /// What the context must hold for the task to be done in full. Where it cannot, the episode is
    /// not scored.
    fn material(&self) -> Option<String> {
        None
    }

    /// Whether the episode ends with the first reply.
    fn is_single_turn(&self) -> bool {
        false
    }

    /// What the user says next, once the model has answered. `None` ends the episode.
    fn follow_up(&mut self) -> Option<String> {
        None
    }

    /// Ends an episode, and gives any verdict that must be recorded. An error is an outage.
    async fn close(&mut self, _transcript: &Transcript) -> Result<Option<Score>, String> {
        Ok(None)
    }
}

/// Why a call has no result.
#[derive(Debug)]
pub enum ToolError {
    /// The model's mistake. It gets this text, and may try again.
    Refused(String),
    /// The tool itself failed, so the episode is not scored.
    Outage(String),
}

const NOT_AS_SHOWN: &str = ": the rewritten tool, which the model was shown, does not take this.";

/// The result, in a transcript, of a call that fits its tool but not the rewritten one.
pub(crate) fn refusal_as_shown(path: &Path) -> String {
    format!("Error: {path}{NOT_AS_SHOWN}")
}

/// The path in such a result.
pub(crate) fn path_refused_as_shown(result: &str) -> Option<Path> {
    let path = result.strip_prefix("Error: ")?.strip_suffix(NOT_AS_SHOWN)?;
    Some(Path::parse(path))
}

/// Takes the calls of one reply, and carries none of them out.
pub struct Recorder;

impl Recorder {
    pub(crate) const ANSWER: &str = "Recorded.";
}

#[async_trait]
impl Toolbox for Recorder {
    async fn call(&mut self, _: &str, _: &Map<String, Value>) -> Result<String, ToolError> {
        Ok(Self::ANSWER.into())
    }

    fn is_single_turn(&self) -> bool {
        true
    }
}
