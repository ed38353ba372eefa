//! The two ways to hand past turns to a template: as calls and results, or as plain turns.

use serde_json::{Value, json};

use super::{Conversation, Format, before_stop};
use crate::chat::openai::write_tool;
use crate::chat::{Message, Reply, Tool, ToolCall, ToolResult};

pub fn turn(role: &str, content: &str) -> Value {
    json!({"role": role, "content": content})
}

/// For templates that know about tools. A malformed call appears with no arguments, as it does
/// for a served model, and its result says what was wrong.
pub fn structured(messages: &[Message], tools: &[Tool]) -> Conversation {
    let call = |call: &ToolCall| {
        let name = if call.name.is_empty() {
            "unknown"
        } else {
            &call.name
        };
        json!({
            "id": call.id,
            "type": "function",
            "function": {"name": name, "arguments": call.arguments},
        })
    };
    let message = |message: &Message| match message {
        Message::System { content } => turn("system", content),
        Message::User { content } => turn("user", content),
        Message::Assistant(reply) => {
            let mut message = turn("assistant", &reply.text);
            if !reply.calls.is_empty() {
                message["tool_calls"] = reply.calls.iter().map(call).collect();
            }
            if let Some(reasoning) = &reply.reasoning {
                message["reasoning_content"] = json!(reasoning);
            }
            message
        }
        Message::Tool(ToolResult {
            call_id,
            name,
            content,
            ..
        }) => {
            let name = if name.is_empty() { "unknown" } else { name };
            json!({"role": "tool", "name": name, "tool_call_id": call_id, "content": content})
        }
    };
    Conversation {
        messages: messages.iter().map(message).collect(),
        tools: tools.iter().map(write_tool).collect(),
    }
}

/// For templates that take one system message, at the start. Those at the start become one, and a
/// later one becomes the user's.
pub fn with_one_system_message(messages: &[Message]) -> Vec<Message> {
    let mut fitted: Vec<Message> = Vec::new();
    for message in messages {
        match (message, &mut fitted[..]) {
            (Message::System { content }, [Message::System { content: first }]) => {
                *first = format!("{first}\n\n{content}");
            }
            (Message::System { content }, [_, ..]) => fitted.push(Message::User {
                content: content.clone(),
            }),
            _ => fitted.push(message.clone()),
        }
    }
    fitted
}

/// How a format whose template ignores tools writes them into ordinary turns.
pub trait PlainTurns: Format + Sized {
    fn instructions(&self, tools: &[Value]) -> String;
    fn calls(&self, calls: &[ToolCall]) -> String;
    fn result(&self, result: &ToolResult) -> String;

    /// The model sees its own words again where they are known.
    fn replay(&self, reply: &Reply) -> String {
        match &reply.raw {
            Some(raw) => before_stop(self, raw).to_owned(),
            None if reply.calls.is_empty() => reply.text.clone(),
            None => format!("{}\n{}", reply.text, self.calls(&reply.calls))
                .trim_start()
                .to_owned(),
        }
    }

    /// Neighbours with one role become one turn, since some templates demand that roles alternate.
    fn plain_turns(&self, messages: &[Message], tools: &[Tool]) -> Conversation {
        let tools: Vec<Value> = tools.iter().map(write_tool).collect();
        let instructions = (!tools.is_empty()).then(|| ("system", self.instructions(&tools)));
        let turns = messages.iter().map(|message| match message {
            Message::System { content } => ("system", content.clone()),
            Message::User { content } => ("user", content.clone()),
            Message::Assistant(reply) => ("assistant", self.replay(reply)),
            Message::Tool(result) => ("user", self.result(result)),
        });
        let turns: Vec<(&str, String)> = instructions.into_iter().chain(turns).collect();
        let joined = |run: &[(&str, String)]| {
            turn(
                run[0].0,
                &run.iter()
                    .map(|(_, text)| text.as_str())
                    .collect::<Vec<_>>()
                    .join("\n\n"),
            )
        };
        Conversation {
            messages: turns.chunk_by(|a, b| a.0 == b.0).map(joined).collect(),
            tools: Vec::new(),
        }
    }
}
