//! The evidence of one episode. Scores are computed from this and the task alone.

use edgeval_models::chat::{Message, Reply, ToolCall, Usage};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transcript {
    /// The task's own messages, then all that followed.
    pub messages: Vec<Message>,
    /// How many of `messages` came with the task.
    pub given: usize,
    pub ending: Ending,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Ending {
    /// The model replied without calling a tool.
    Answered,
    /// The model was still calling tools in its last turn.
    OutOfTurns,
    /// A reply without a call reached the token cap.
    CutOff,
    ContextFull,
    /// The provider ended the reply for a reason of its own.
    Stopped {
        reason: String,
    },
    /// Something other than the model failed. Such an episode is not scored.
    Outage {
        cause: String,
    },
}

impl Ending {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Answered => "answered",
            Self::OutOfTurns => "out_of_turns",
            Self::CutOff => "cut_off",
            Self::ContextFull => "context_full",
            Self::Stopped { .. } => "stopped",
            Self::Outage { .. } => "outage",
        }
    }
}

impl Transcript {
    fn played(&self) -> &[Message] {
        self.messages.get(self.given..).unwrap_or_default()
    }

    pub fn replies(&self) -> impl Iterator<Item = &Reply> {
        self.played().iter().filter_map(Message::reply)
    }

    pub fn usage(&self) -> Usage {
        self.replies().map(|reply| reply.usage).sum()
    }

    /// The calls that a tool carried out, in order.
    pub fn accepted_calls(&self) -> impl Iterator<Item = &ToolCall> {
        // The harness answers every call, in order.
        let refused = self.played().iter().filter_map(|message| match message {
            Message::Tool(result) => Some(result.is_error),
            _ => None,
        });
        self.replies().flat_map(|reply| &reply.calls).zip(refused).filter(|(_, refused)| !refused).map(|(call, _)| call)
    }
}
