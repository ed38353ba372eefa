//! The evidence of one episode. Scores are computed from this and the task alone.

use edgeval_models::chat::{Message, Reply, Tool, ToolCall, ToolResult, Usage};
use serde::{Deserialize, Serialize};

use super::Score;

/// All that was said in one episode.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transcript {
    /// The task's own messages, then all that followed.
    pub messages: Vec<Message>,
    /// How many of `messages` came with the task.
    pub given: usize,
    /// Why it ended.
    pub ending: Ending,
    /// What a user's scorer or a run of tests said, which cannot be computed again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Score>,
    /// What the model was offered, in an imported episode, whose task has no tools of its own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<Tool>,
    /// The conversations of its sub-agents, in the order in which they were started.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub errands: Vec<Transcript>,
    /// What a judge said of it, if one was asked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub judgement: Option<Judgement>,
}

/// What a model that was asked to label the episode said, each time that it was asked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Judgement {
    /// The judge's name.
    pub judge: String,
    /// Its replies, as they were written.
    pub replies: Vec<String>,
}

/// One reply, with what came before and after it.
pub struct Turn<'a> {
    /// The conversation that the model was given.
    pub before: &'a [Message],
    /// What it replied.
    pub reply: &'a Reply,
    after: &'a [Message],
}

impl<'a> Turn<'a> {
    /// Each call and its result. The harness answers every call, in order, until an outage.
    pub fn calls(&self) -> impl Iterator<Item = (&'a ToolCall, Option<&'a ToolResult>)> + use<'a> {
        let after = self.after;
        self.reply
            .calls
            .iter()
            .enumerate()
            .map(move |(index, call)| match after.get(index) {
                Some(Message::Tool(result)) => (call, Some(result)),
                _ => (call, None),
            })
    }
}

/// Why an episode ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Ending {
    /// The model replied without calling a tool, or gave its only reply.
    Answered,
    /// The model was still calling tools in its last turn.
    OutOfTurns,
    /// A reply without a call reached the token cap.
    CutOff,
    /// The conversation filled the model's context.
    ContextFull,
    /// The provider ended the reply for a reason of its own.
    Stopped {
        /// The provider's own word for it.
        reason: String,
    },
    /// The task cannot fit in the context. Such an episode is neither scored nor retried.
    Unfit {
        /// What was needed, and what there was.
        cause: String,
    },
    /// Something other than the model failed. Such an episode is not scored.
    Outage {
        /// What failed.
        cause: String,
    },
}

impl Ending {
    /// Its name in the store and in exports.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Answered => "answered",
            Self::OutOfTurns => "out_of_turns",
            Self::CutOff => "cut_off",
            Self::ContextFull => "context_full",
            Self::Stopped { .. } => "stopped",
            Self::Unfit { .. } => "unfit",
            Self::Outage { .. } => "outage",
        }
    }

    /// Why the episode has no score, if it has none.
    pub fn unscored_reason(&self) -> Option<&str> {
        if let Self::Outage { cause } | Self::Unfit { cause } = self {
            Some(cause)
        } else {
            None
        }
    }

    /// Whether something other than the model failed.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Outage { .. })
    }
}

impl Transcript {
    /// A transcript with no verdict, sub-agent or judgement.
    pub fn new(messages: Vec<Message>, given: usize, ending: Ending) -> Self {
        Self {
            messages,
            given,
            ending,
            verdict: None,
            tools: Vec::new(),
            errands: Vec::new(),
            judgement: None,
        }
    }

    /// Each reply of the model's, with what came around it.
    pub fn turns(&self) -> impl Iterator<Item = Turn<'_>> {
        let all = &self.messages;
        (self.given..all.len()).filter_map(|at| {
            Some(Turn {
                before: &all[..at],
                reply: all[at].reply()?,
                after: &all[at + 1..],
            })
        })
    }

    /// Each reply of the model's; not those that came with the task.
    pub fn replies(&self) -> impl Iterator<Item = &Reply> {
        self.turns().map(|turn| turn.reply)
    }

    /// The last reply's text, if the model ended by itself.
    pub fn final_text(&self) -> Option<&str> {
        if self.ending != Ending::Answered {
            return None;
        }
        self.replies().last().map(|reply| reply.text.as_str())
    }

    /// This conversation, then those of its sub-agents.
    pub fn with_sub_agents(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(&self.errands)
    }

    /// Every reply that had to be paid for.
    pub fn all_replies(&self) -> impl Iterator<Item = &Reply> {
        self.with_sub_agents().flat_map(Self::replies)
    }

    /// The tokens of all its replies, those of sub-agents included.
    pub fn usage(&self) -> Usage {
        self.all_replies().map(|reply| reply.usage).sum()
    }

    /// Every call, even one that could not be read.
    pub fn calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.replies().flat_map(|reply| &reply.calls)
    }

    /// The calls that a tool carried out, in order.
    pub fn accepted_calls(&self) -> impl Iterator<Item = &ToolCall> {
        let answered = self.turns().flat_map(|turn| turn.calls());
        answered
            .filter(|(_, result)| result.is_some_and(|result| !result.is_error))
            .map(|(call, _)| call)
    }
}
