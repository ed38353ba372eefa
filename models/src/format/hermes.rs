//! One JSON object between each pair of `<tool_call>` tags: Qwen2.5, Qwen3, Granite 4 and SmolLM3.

use super::{CallSyntax, Conversation, Format, Parsed, history, tagged};
use crate::chat::scanner::Scanner;
use crate::chat::{Message, ParseError, Tool};

pub const THINKING: [&str; 2] = ["<think>", "</think>"];
pub const CHATML_STOPS: &[&str] = &["<|im_end|>", "<|endoftext|>"];
pub const CHATML_MARKERS: &[&str] = &[
    "<|im_start|>",
    "<tool_call>",
    "</tool_call>",
    "<tool_response>",
    "</tool_response>",
];

pub struct Hermes {
    name: &'static str,
    /// Whether a template that has the tags is of this family.
    is_own: fn(&str) -> bool,
    stops: &'static [&'static str],
    markers: &'static [&'static str],
}

pub static QWEN3: Hermes = Hermes {
    name: "qwen3",
    // The others use the same tags, with other conventions or other turns.
    is_own: |template| {
        let others = ["<function=", "xml_tools", "<|start_of_role|>"];
        !others.iter().any(|sign| template.contains(sign))
    },
    stops: CHATML_STOPS,
    markers: CHATML_MARKERS,
};

pub static GRANITE: Hermes = Hermes {
    name: "granite",
    is_own: |template| template.contains("<|start_of_role|>"),
    stops: &["<|end_of_text|>"],
    markers: &[
        "<|start_of_role|>",
        "<|end_of_role|>",
        "<tool_call>",
        "</tool_call>",
        "<tool_response>",
        "</tool_response>",
    ],
};

pub static SMOLLM3: Hermes = Hermes {
    name: "smollm3",
    is_own: |template| template.contains("xml_tools"),
    stops: &["<|im_end|>", "<|end_of_text|>"],
    ..QWEN3
};

impl Format for Hermes {
    fn name(&self) -> &'static str {
        self.name
    }

    fn recognises(&self, template: &str) -> bool {
        template.contains("<tool_call>") && (self.is_own)(template)
    }

    fn stops(&self) -> &[&'static str] {
        self.stops
    }

    fn markers(&self) -> &[&'static str] {
        self.markers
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
        tagged::read(self, Scanner::json(output), parsed, |scanner, parsed| {
            scanner.json_call("arguments", parsed)?;
            scanner.expect("</tool_call>")
        })
    }
}
