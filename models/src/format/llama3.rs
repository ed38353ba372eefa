//! Llama 3.1 and 3.2: a call is the whole reply, as bare JSON.

use std::collections::VecDeque;

use serde_json::json;

use super::{Bare, CallSyntax, Conversation, Format, Parsed, history};
use crate::chat::scanner::Scanner;
use crate::chat::{Message, ParseError, Tool};

pub struct Llama3;

impl Format for Llama3 {
    fn name(&self) -> &'static str {
        "llama3"
    }

    fn recognises(&self, template: &str) -> bool {
        template.contains("<|start_header_id|>") && template.contains("ipython")
    }

    fn stops(&self) -> &[&'static str] {
        &["<|eot_id|>", "<|eom_id|>", "<|end_of_text|>"]
    }

    fn markers(&self) -> &[&'static str] {
        &["<|start_header_id|>", "<|end_header_id|>", "<|python_tag|>"]
    }

    /// The template takes one call a message, so parallel calls become a call and its result each.
    fn conversation(&self, messages: &[Message], tools: &[Tool]) -> Conversation {
        let Conversation { messages, tools } = history::structured(messages, tools);
        let mut waiting = VecDeque::from(messages);
        let mut messages = Vec::new();
        while let Some(message) = waiting.pop_front() {
            let Some(calls) = message["tool_calls"].as_array() else {
                messages.push(message);
                continue;
            };
            for call in calls {
                messages.push(json!({"role": "assistant", "content": "", "tool_calls": [call]}));
                let result = waiting
                    .iter()
                    .position(|later| later["tool_call_id"] == call["id"]);
                messages.extend(result.and_then(|index| waiting.remove(index)));
            }
        }
        Conversation { messages, tools }
    }

    fn syntax(&self) -> CallSyntax {
        CallSyntax {
            opener: Some("<|python_tag|>"),
            bare: Bare::WholeReply,
            ..CallSyntax::json("parameters")
        }
    }

    fn read(&self, output: &str, parsed: &mut Parsed) -> Result<(), ParseError> {
        let mut scanner = Scanner::json(output);
        if !scanner.eat("<|python_tag|>") && !scanner.at_bare_call() {
            parsed.text += output;
            return Ok(());
        }
        scanner.json_call("parameters", parsed)?;
        scanner.expect_end()
    }
}
