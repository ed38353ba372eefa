//! Mistral: `[TOOL_CALLS]name[ARGS]{...}` for each call, with nothing to close it.

use serde_json::{Value, json};

use super::{Call, CallSyntax, Conversation, Format, Notation, Parsed, history, tagged};
use crate::chat::ParseErrorKind::{ArgumentsNotObject, Malformed};
use crate::chat::scanner::{Scan, Scanner};
use crate::chat::{Message, ParseError, Tool};

const OPENER: &str = "[TOOL_CALLS]";
pub const ARGUMENTS: &str = "[ARGS]";
const CALL_ID: &str = "[CALL_ID]";

pub struct Mistral;

/// The forms of Mistral Nemo, a list of JSON calls, and of Mistral Small, with an id, are read too.
fn read_call(scanner: &mut Scanner, parsed: &mut Parsed) -> Scan<()> {
    let mut ahead = scanner.clone();
    if ahead.eat("[") && ahead.eat("{") {
        return scanner.json_calls("arguments", parsed);
    }
    let name = scanner.function_name()?;
    let mut call = Call {
        name,
        ..Call::default()
    };
    parsed.calls.push(call.clone());
    if scanner.eat(CALL_ID) {
        scanner.take_while(char::is_alphanumeric);
    }
    if !scanner.eat(ARGUMENTS) {
        return Err(scanner.missing(&format!("`{ARGUMENTS}`"), &[ARGUMENTS, CALL_ID]));
    }
    scanner.skip_space();
    let start = scanner.clone();
    let Value::Object(arguments) = scanner.value()? else {
        return Err(start.error(ArgumentsNotObject, "an object of arguments"));
    };
    // Nothing closes a call, so the rest of an object that was closed early would pass for text.
    if scanner
        .rest()
        .trim_start()
        .starts_with(['}', ']', ',', '"', '{'])
    {
        scanner.expect_end()?;
    }
    call.arguments = arguments;
    parsed.calls.pop();
    parsed.calls.push(call);
    parsed.leaves.append(&mut scanner.leaves);
    Ok(())
}

/// The template reads thinking from a list of parts, and refuses a turn with nothing in it.
fn fit_reply(message: &mut Value) {
    if let Some(thinking) = message.get("reasoning_content").cloned() {
        message["content"] = json!([
            {"type": "thinking", "thinking": thinking},
            {"type": "text", "text": message["content"]},
        ]);
    } else if message["content"] == "" && message.get("tool_calls").is_none() {
        message["content"] = " ".into();
    }
}

impl Format for Mistral {
    fn name(&self) -> &'static str {
        "mistral"
    }

    fn recognises(&self, template: &str) -> bool {
        template.contains(OPENER) && template.contains(ARGUMENTS) && !template.contains(CALL_ID)
    }

    fn stops(&self) -> &[&'static str] {
        &["</s>"]
    }

    fn markers(&self) -> &[&'static str] {
        &[
            OPENER,
            ARGUMENTS,
            "[INST]",
            "[/INST]",
            "[SYSTEM_PROMPT]",
            "[/SYSTEM_PROMPT]",
            "[AVAILABLE_TOOLS]",
            "[/AVAILABLE_TOOLS]",
            "[TOOL_RESULTS]",
            "[/TOOL_RESULTS]",
        ]
    }

    fn thinking(&self) -> Option<[&'static str; 2]> {
        Some(["[THINK]", "[/THINK]"])
    }

    /// The template demands that users and final replies alternate, so an empty turn of the other
    /// side goes between two of one.
    fn conversation(&self, messages: &[Message], tools: &[Tool]) -> Conversation {
        let messages = history::with_one_system_message(messages);
        let Conversation { messages, tools } = history::structured(&messages, tools);
        let mut fitted: Vec<Value> = Vec::new();
        let mut awaits_reply = false;
        for mut message in messages {
            if message["role"] == "user" {
                if awaits_reply {
                    fitted.push(history::turn("assistant", " "));
                }
                awaits_reply = true;
            } else if message["role"] == "assistant" {
                if !awaits_reply {
                    fitted.push(history::turn("user", ""));
                }
                awaits_reply = message.get("tool_calls").is_some();
                fit_reply(&mut message);
            }
            fitted.push(message);
        }
        Conversation {
            messages: fitted,
            tools,
        }
    }

    fn syntax(&self) -> CallSyntax {
        CallSyntax {
            opener: Some(OPENER),
            drafts: true,
            ..CallSyntax::json("arguments")
        }
    }

    fn notation(&self) -> Notation {
        Notation::NameThenJson
    }

    fn read(&self, output: &str, parsed: &mut Parsed) -> Result<(), ParseError> {
        tagged::read(self, Scanner::json(output), parsed, read_call)?;
        if !parsed.text.contains(ARGUMENTS) {
            return Ok(());
        }
        parsed.calls.push(Call::default());
        Err(ParseError {
            kind: Malformed,
            position: output.rfind(ARGUMENTS).unwrap_or(0),
            expected: format!("`{OPENER}` before each call"),
        })
    }
}
