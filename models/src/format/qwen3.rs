//! Qwen3: one JSON object between each pair of `<tool_call>` tags.

use super::{CallSyntax, Conversation, Format, Parsed, history};
use crate::chat::scanner::Scanner;
use crate::chat::{Message, ParseError, Tool};

const THINKING: [&str; 2] = ["<think>", "</think>"];

pub struct Qwen3;

impl Format for Qwen3 {
    fn name(&self) -> &'static str {
        "qwen3"
    }

    fn recognises(&self, template: &str) -> bool {
        // Qwen3.5 and SmolLM3 use the same tags for other conventions.
        template.contains("<tool_call>")
            && !template.contains("<function=")
            && !template.contains("xml_tools")
    }

    fn stops(&self) -> &[&'static str] {
        &["<|im_end|>", "<|endoftext|>"]
    }

    fn markers(&self) -> &[&'static str] {
        &[
            "<|im_start|>",
            "<tool_call>",
            "</tool_call>",
            "<tool_response>",
            "</tool_response>",
        ]
    }

    fn thinking(&self) -> Option<[&'static str; 2]> {
        Some(THINKING)
    }

    fn conversation(&self, messages: &[Message], tools: &[Tool]) -> Conversation {
        history::structured(messages, tools)
    }

    fn syntax(&self) -> CallSyntax {
        CallSyntax {
            opener: Some("<tool_call>"),
            closer: Some("</tool_call>"),
            drafts: true,
            ..CallSyntax::json("arguments")
        }
    }

    fn read(&self, output: &str, parsed: &mut Parsed) -> Result<(), ParseError> {
        let mut scanner = Scanner::json(output);
        // Thinking comes first, and may have been opened by the prompt. A call in it is a draft.
        let opened = scanner.eat(THINKING[0]);
        if opened || scanner.clone().until(&[THINKING[1], "<tool_call>"]).1 == Some(THINKING[1]) {
            parsed.reasoning += scanner.until(&THINKING[1..]).0;
        }
        loop {
            let (text, marker) = scanner.until(&["<tool_call>"]);
            parsed.text += text;
            if marker.is_none() {
                return Ok(());
            }
            scanner.json_call("arguments", parsed)?;
            scanner.expect("</tool_call>")?;
        }
    }
}
