//! SmolLM2: tools go in a fixed system prompt, and all calls come in one JSON array.

use serde_json::{Value, json};

use super::history::PlainTurns;
use super::python::Dumps;
use super::{CallSyntax, Conversation, Format, Parsed};
use crate::chat::scanner::Scanner;
use crate::chat::{Message, ParseError, Tool, ToolCall, ToolResult};

// The prompt that the model was trained on, to the byte, from its card at
// huggingface.co/HuggingFaceTB/SmolLM2-1.7B-Instruct (Apache-2.0).
const BEFORE_TOOLS: &str = "\
    You are an expert in composing functions. You are given a question and a set of possible \
    functions. \n\
    Based on the question, you will need to make one or more function/tool calls to achieve the \
    purpose. \n\
    If none of the functions can be used, point it out and refuse to answer. \n\
    If the given question lacks the parameters required by the function, also point it out.\n\
    \n\
    You have access to the following tools:\n\
    <tools>";
const AFTER_TOOLS: &str = "\
    </tools>\n\
    \n\
    The output MUST strictly adhere to the following format, and NO other text MUST be \
    included.\n\
    The example format is as follows. Please make sure the parameter type is correct. If no \
    function call is needed, please make the tool calls an empty list '[]'.\n\
    <tool_call>[\n\
    {\"name\": \"func_name1\", \"arguments\": {\"argument1\": \"value1\", \"argument2\": \
    \"value2\"}},\n\
    ... (more tool calls as required)\n\
    ]</tool_call>";

pub struct SmolLm2;

impl PlainTurns for SmolLm2 {
    fn instructions(&self, tools: &[Value]) -> String {
        let dumps = Dumps {
            ascii: true,
            ..Dumps::default()
        };
        let tools = dumps.write(&json!(tools));
        format!("{BEFORE_TOOLS}{tools}{AFTER_TOOLS}")
    }

    fn calls(&self, calls: &[ToolCall]) -> String {
        let calls = calls
            .iter()
            .map(|call| json!({"name": call.name, "arguments": call.arguments}))
            .collect();
        format!("<tool_call>{}</tool_call>", Dumps::default().write(&calls))
    }

    /// The model's card gives no form for results; this is the one that SmolLM3 and Qwen use.
    fn result(&self, result: &ToolResult) -> String {
        format!("<tool_response>\n{}\n</tool_response>", result.content)
    }
}

impl Format for SmolLm2 {
    fn name(&self) -> &'static str {
        "smollm2"
    }

    fn recognises(&self, template: &str) -> bool {
        template.contains("<|im_start|>") && !template.contains("tools")
    }

    fn stops(&self) -> &[&'static str] {
        &["<|im_end|>", "<|endoftext|>"]
    }

    fn markers(&self) -> &[&'static str] {
        &["<|im_start|>"]
    }

    fn conversation(&self, messages: &[Message], tools: &[Tool]) -> Conversation {
        self.plain_turns(messages, tools)
    }

    fn syntax(&self) -> CallSyntax {
        CallSyntax {
            opener: Some("<tool_call>"),
            closer: Some("</tool_call>"),
            listed: true,
            ..CallSyntax::json("arguments")
        }
    }

    fn read(&self, output: &str, parsed: &mut Parsed) -> Result<(), ParseError> {
        let mut scanner = Scanner::json(output);
        loop {
            let (text, marker) = scanner.until(&["<tool_call>"]);
            parsed.text += text;
            if marker.is_none() {
                return Ok(());
            }
            scanner.json_calls("arguments", parsed)?;
            scanner.expect("</tool_call>")?;
        }
    }
}
