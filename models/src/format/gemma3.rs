//! Gemma 3 has no call syntax, so the prompt asks for JSON, which often comes in a code fence.

use serde_json::{Value, json};

use super::history::{PlainTurns, with_one_system_message};
use super::python::Dumps;
use super::{Bare, CallSyntax, Conversation, Format, Parsed};
use crate::chat::scanner::Scanner;
use crate::chat::{Message, ParseError, Tool, ToolCall, ToolResult};

const FENCE: &str = "```";

pub struct Gemma3Json;

impl PlainTurns for Gemma3Json {
    fn instructions(&self, tools: &[Value]) -> String {
        let declarations: Vec<String> = tools
            .iter()
            .map(|tool| Dumps::default().write(&tool["function"]))
            .collect();
        format!(
            "You can call these functions:\n\
             {}\n\nTo call one, reply with only this JSON:\n\
             {{\"name\": \"function name\", \"parameters\": {{\"parameter name\": value}}}}\n\
             To call several, write one such object on each line. The results come in the next \
             message. When you need no function, reply in plain text.",
            declarations.join("\n"),
        )
    }

    fn calls(&self, calls: &[ToolCall]) -> String {
        let line = |call: &ToolCall| {
            Dumps::default().write(&json!({"name": call.name, "parameters": call.arguments}))
        };
        calls.iter().map(line).collect::<Vec<_>>().join("\n")
    }

    fn result(&self, result: &ToolResult) -> String {
        format!(
            "Result of {}:\n{}",
            if result.name.is_empty() {
                "the call"
            } else {
                &result.name
            },
            result.content
        )
    }
}

/// `text` without a fence that opens at its very end, such as `` ```json ``.
fn without_open_fence(text: &str) -> Option<&str> {
    let (before, label) = text.trim_end().rsplit_once(FENCE)?;
    let opens = before.matches(FENCE).count().is_multiple_of(2);
    (opens
        && label
            .chars()
            .all(|character| character.is_alphanumeric() || character == '_'))
    .then_some(before)
}

impl Format for Gemma3Json {
    fn name(&self) -> &'static str {
        "gemma3-json"
    }

    fn is_prompted(&self) -> bool {
        true
    }

    fn recognises(&self, template: &str) -> bool {
        template.contains("<start_of_turn>")
    }

    fn stops(&self) -> &[&'static str] {
        &["<end_of_turn>", "<eos>"]
    }

    fn markers(&self) -> &[&'static str] {
        &["<start_of_turn>", "<start_of_image>", "<end_of_image>"]
    }

    fn conversation(&self, messages: &[Message], tools: &[Tool]) -> Conversation {
        // The template takes a system message only at the start, and then a user's turn.
        let mut messages = with_one_system_message(messages);
        let start = usize::from(matches!(messages.first(), Some(Message::System { .. })));
        if let Some(Message::Assistant(_)) = messages.get(start) {
            let content = String::new();
            messages.insert(start, Message::User { content });
        }
        self.plain_turns(&messages, tools)
    }

    fn syntax(&self) -> CallSyntax {
        CallSyntax {
            bare: Bare::Anywhere,
            ..CallSyntax::json("parameters")
        }
    }

    fn read(&self, output: &str, parsed: &mut Parsed) -> Result<(), ParseError> {
        let mut scanner = Scanner::json(output);
        let mut fenced = false;
        loop {
            parsed.text += scanner.take_while(|character| !"{[".contains(character));
            if scanner.rest().is_empty() {
                return Ok(());
            }
            if !scanner.at_bare_call() {
                // Other JSON is text as a whole, even if something inside it looks like a call.
                let start = scanner.position;
                let mut ahead = scanner.clone();
                scanner.position = if ahead.value().is_ok() {
                    ahead.position
                } else {
                    start + 1
                };
                parsed.text += &output[start..scanner.position];
                continue;
            }
            if let Some(length) = without_open_fence(&parsed.text).map(str::len) {
                parsed.text.truncate(length);
                fenced = true;
            }
            if scanner.rest().starts_with('[') {
                scanner.json_calls("parameters", parsed)?;
            } else {
                scanner.json_call("parameters", parsed)?;
            }
            if scanner.rest().starts_with(['}', ']']) {
                scanner.expect_end()?;
            }
            fenced = fenced && !scanner.eat(FENCE);
        }
    }
}
