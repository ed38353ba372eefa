//! The vocabulary that all models share. These types are also what a transcript is stored as.

mod likelihood;
pub mod openai;
mod python_strings;
mod rewritten;
pub(crate) mod scanner;
mod settings;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::likelihood::Likelihood;
pub(crate) use self::likelihood::Scope;
pub use self::rewritten::{Restored, Rewritten, python_module};
pub use self::scanner::parse_arguments;
pub use self::settings::{Effort, SamplingSeed, Settings};
use crate::schema::Schema;

#[deprecated = "kept for older programs"]
#[doc(hidden)]
pub use crate::compat::chat::*;

/// The limit on calls in a server's reply, or in a conversation that is read from outside.
pub const MAX_CALLS: usize = 10_000;

const MISSED_BY_SERVER: &str = "a call that the server's parser takes for one";

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "role", rename_all = "snake_case")]
pub enum Message {
    /// Instructions for the model.
    System {
        /// The text.
        content: String,
    },
    /// What the user says.
    User {
        /// The text.
        content: String,
    },
    /// What the model says.
    Assistant(Reply),
    /// The result of a call.
    Tool(ToolResult),
}

/// A function that a model may call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tool {
    /// What a call names it by.
    pub name: String,
    /// What it does, for the model to read.
    pub description: String,
    /// A JSON Schema for the arguments.
    pub parameters: Value,
}

impl Tool {
    /// Its parameters, parsed.
    pub fn schema(&self) -> Arc<Schema> {
        Schema::of(&self.parameters)
    }
}

/// What a model said in one turn.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    /// What is left for the user, without calls, thinking or the stop token.
    pub text: String,
    /// Its thinking, if it showed any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reasoning: Option<String>,
    /// Its calls, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<ToolCall>,
    /// A local model's whole output before parsing, or the message that a server sent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub raw: Option<String>,
    /// A local model's output as it was drawn, since its text may have other tokenisations.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tokens: Vec<u32>,
    /// Why it ended.
    pub finish: Finish,
    /// The tokens that it took.
    pub usage: Usage,
}

/// A call, whether or not it could be parsed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    /// What its result refers to it by.
    pub id: String,
    /// Empty where a malformed call did not get as far as a name.
    pub name: String,
    /// Empty where the call is malformed.
    pub arguments: Map<String, Value>,
    /// Set where it could not be parsed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub malformed: Option<Malformed>,
}

impl ToolCall {
    /// Parses the arguments strictly. Some servers send no text at all for a tool without
    /// parameters.
    pub fn written(id: String, name: String, arguments: &str) -> Self {
        let parsed = if arguments.trim().is_empty() {
            Ok(Map::new())
        } else {
            parse_arguments(arguments)
        };
        match parsed {
            Ok(arguments) => Self {
                id,
                name,
                arguments,
                malformed: None,
            },
            Err(error) => Self {
                id,
                name,
                malformed: Some(Malformed {
                    raw: arguments.to_owned(),
                    error,
                }),
                ..Self::default()
            },
        }
    }

    /// For a call that a server's own parser gave up on.
    pub fn unreadable(raw: String, kind: ParseErrorKind) -> Self {
        let error = ParseError {
            kind,
            position: 0,
            expected: "a whole, well-formed call".into(),
        };
        Self {
            malformed: Some(Malformed { raw, error }),
            ..Self::default()
        }
    }

    /// For a call that a server left in the reply's text, or dropped.
    pub(crate) fn missed_by_server(raw: String) -> Self {
        let error = ParseError {
            kind: ParseErrorKind::Malformed,
            position: 0,
            expected: MISSED_BY_SERVER.into(),
        };
        Self {
            malformed: Some(Malformed { raw, error }),
            ..Self::default()
        }
    }

    /// Whether it is malformed only in that its server's parser did not take it for a call.
    pub fn is_missed_by_server(&self) -> bool {
        let error = self.malformed.as_ref().map(|malformed| &malformed.error);
        error.is_some_and(|error| error.expected == MISSED_BY_SERVER)
    }
}

/// A call that could not be parsed. It is a result, so it is kept as written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Malformed {
    /// The text of the call.
    pub raw: String,
    /// What is wrong with it.
    pub error: ParseError,
}

/// Why a call could not be parsed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("expected {expected} at byte {position}")]
pub struct ParseError {
    /// What sort of fault it is.
    pub kind: ParseErrorKind,
    /// A byte offset into the raw text.
    pub position: usize,
    /// What should have been there.
    pub expected: String,
}

impl ParseError {
    /// Changes `Truncated` to `Malformed` if the model stopped by itself, since no token
    /// limit cut the call short.
    pub fn blame_model_if(&mut self, it_stopped: bool) {
        if it_stopped && self.kind == ParseErrorKind::Truncated {
            self.kind = ParseErrorKind::Malformed;
        }
    }
}

/// The sorts of [`ParseError`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ParseErrorKind {
    /// The output was cut off inside a call.
    Truncated,
    /// The syntax is wrong.
    Malformed,
    /// An object has a key twice.
    DuplicateKey,
    /// The arguments are not an object.
    ArgumentsNotObject,
}

/// A tool's answer to a call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolResult {
    /// The call's id.
    pub call_id: String,
    /// The tool's name.
    pub name: String,
    /// What the model is shown.
    pub content: String,
    /// Whether the call was refused, and so changed nothing.
    pub is_error: bool,
}

/// Why a reply ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finish {
    /// The model ended the reply itself.
    #[default]
    Stop,
    /// The reply reached the token cap.
    Length,
    /// The conversation filled the context.
    ContextFull,
    /// A server's own reason, such as a content filter.
    Other(String),
}

/// The tokens that a reply took. A count that a server did not give is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// Those read from or written to a provider's cache included.
    pub input_tokens: u64,
    /// Reasoning included.
    pub output_tokens: u64,
    /// The output tokens that were thinking.
    pub reasoning_tokens: u64,
    /// The input tokens that a provider read from its cache.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub cached_tokens: u64,
    /// The input tokens that it wrote to its cache.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub cache_write_tokens: u64,
    /// In dollars, where the provider itself says what it charged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub billed: Option<f64>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl std::iter::Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, one| Self {
            input_tokens: sum.input_tokens.saturating_add(one.input_tokens),
            output_tokens: sum.output_tokens.saturating_add(one.output_tokens),
            reasoning_tokens: sum.reasoning_tokens.saturating_add(one.reasoning_tokens),
            cached_tokens: sum.cached_tokens.saturating_add(one.cached_tokens),
            cache_write_tokens: sum
                .cache_write_tokens
                .saturating_add(one.cache_write_tokens),
            billed: match (sum.billed, one.billed) {
                (Some(sum), Some(one)) => Some(sum + one),
                (sum, one) => sum.or(one),
            },
        })
    }
}

/// What a model is asked.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    /// The conversation so far.
    pub messages: Vec<Message>,
    /// The tools on offer.
    pub tools: Vec<Tool>,
    /// How to decode.
    pub settings: Settings,
    /// Which random numbers to draw with.
    pub draw: SamplingSeed,
}

impl Request {
    /// The replies in the conversation so far.
    pub fn replies(&self) -> impl Iterator<Item = &Reply> {
        self.messages.iter().filter_map(Message::reply)
    }

    /// The system messages that say anything, for services that take them apart from the turns.
    pub fn system(&self) -> impl Iterator<Item = &str> {
        self.messages.iter().filter_map(|message| match message {
            Message::System { content } if !content.trim().is_empty() => Some(content.as_str()),
            _ => None,
        })
    }

    /// An id for call `index` of the reply to this request, for models that give none.
    pub fn call_id(&self, index: usize) -> String {
        format!(
            "call_{}",
            self.replies().map(|reply| reply.calls.len()).sum::<usize>() + index + 1
        )
    }
}

impl Message {
    /// The reply, if this is the model's turn.
    pub fn reply(&self) -> Option<&Reply> {
        match self {
            Self::Assistant(reply) => Some(reply),
            _ => None,
        }
    }
}

/// Puts the results after each reply in the order of its calls. Most templates show no ids, so the
/// order is all that pairs them.
pub fn in_call_order(mut messages: Vec<Message>) -> Vec<Message> {
    for at in 0..messages.len() {
        let (before, after) = messages.split_at_mut(at + 1);
        let Some(reply) = before[at].reply() else {
            continue;
        };
        let is_result = |message: &&Message| matches!(message, Message::Tool(_));
        let count = after.iter().take_while(is_result).count();
        after[..count].sort_by_cached_key(|message| {
            let is_answered = |call: &ToolCall| {
                matches!(message, Message::Tool(result) if result.call_id == call.id)
            };
            reply.calls.iter().position(is_answered).unwrap_or(usize::MAX)
        });
    }
    messages
}

/// Something in a tool's schema that never reaches the model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SchemaLoss {
    /// The tool's name.
    pub tool: String,
    /// The argument that it describes, like `$.legs[*].to`.
    pub path: String,
    /// The keyword lost, or `None` where the whole property is.
    pub keyword: Option<String>,
}

impl SchemaLoss {
    /// Orders losses by how much they hide, the worst first.
    pub fn rank(&self) -> usize {
        match self.keyword.as_deref() {
            None | Some("$ref" | "anyOf" | "oneOf" | "allOf" | "items" | "prefixItems") => 0,
            Some("type" | "required" | "enum" | "const" | "patternProperties") => 1,
            Some("additionalProperties" | "default" | "deprecated") => 3,
            Some(_) => 2,
        }
    }
}

impl std::fmt::Display for SchemaLoss {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match &self.keyword {
            Some(keyword) => write!(f, "`{keyword}` on {} {}", self.tool, self.path),
            None => write!(f, "the property {} {}", self.tool, self.path),
        }
    }
}
