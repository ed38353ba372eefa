//! LFM2 and 2.5: a Python list of calls with keyword arguments, between two markers.

use serde_json::Value;

use super::hermes::{CHATML_STOPS, THINKING};
use super::{Call, CallSyntax, Conversation, Format, Notation, Parsed, history, tagged};
use crate::chat::ParseErrorKind::DuplicateKey;
use crate::chat::scanner::{Scan, Scanner};
use crate::chat::{Message, ParseError, Tool};

const OPENER: &str = "<|tool_call_start|>";
const CLOSER: &str = "<|tool_call_end|>";
/// What ends the name of a keyword argument. The templates write any other character as it is.
const NOT_IN_KEYWORDS: &str = "=,()[]{}'\"\n";

pub struct Lfm2;

fn read_call(scanner: &mut Scanner, parsed: &mut Parsed) -> Scan<()> {
    let mut call = Call {
        name: scanner.function_name()?,
        ..Call::default()
    };
    parsed.calls.push(call.clone());
    scanner.expect("(")?;
    let mut more = !scanner.eat(")");
    while more {
        scanner.skip_space();
        let at_key = scanner.clone();
        let key = scanner
            .take_while(|it| !NOT_IN_KEYWORDS.contains(it))
            .trim_end();
        if scanner.rest().is_empty() {
            return Err(scanner.missing("`=`", &[]));
        }
        if key.is_empty() || !scanner.eat("=") {
            return Err(at_key.missing("an argument, as `name=value`", &[]));
        }
        if call.arguments.contains_key(key) {
            let expected = format!("a key other than `{key}`, which is already there,");
            return Err(at_key.error(DuplicateKey, &expected));
        }
        call.arguments.insert(key.to_owned(), scanner.value()?);
        more = scanner.more(")")?;
    }
    parsed.calls.pop();
    parsed.calls.push(call);
    parsed.leaves.append(&mut scanner.leaves);
    Ok(())
}

fn read_calls(scanner: &mut Scanner, parsed: &mut Parsed) -> Scan<()> {
    scanner.expect("[")?;
    let mut more = !scanner.eat("]");
    while more {
        read_call(scanner, parsed)?;
        more = scanner.more("]")?;
    }
    scanner.expect(CLOSER)
}

impl Format for Lfm2 {
    fn name(&self) -> &'static str {
        "lfm2"
    }

    fn recognises(&self, template: &str) -> bool {
        template.contains("List of tools: ") && template.contains("<|im_start|>")
    }

    fn stops(&self) -> &[&'static str] {
        CHATML_STOPS
    }

    fn markers(&self) -> &[&'static str] {
        &[
            "<|im_start|>",
            OPENER,
            CLOSER,
            "<|tool_list_start|>",
            "<|tool_list_end|>",
            "<|tool_response_start|>",
            "<|tool_response_end|>",
        ]
    }

    fn thinking(&self) -> Option<[&'static str; 2]> {
        Some(THINKING)
    }

    fn conversation(&self, messages: &[Message], tools: &[Tool]) -> Conversation {
        let mut conversation = history::structured(messages, tools);
        let turns = conversation.messages.iter_mut();
        for turn in turns.filter_map(Value::as_object_mut) {
            if let Some(thinking) = turn.shift_remove("reasoning_content") {
                turn.insert("thinking".into(), thinking);
            }
        }
        conversation
    }

    fn syntax(&self) -> CallSyntax {
        CallSyntax {
            opener: Some(OPENER),
            closer: Some(CLOSER),
            listed: true,
            drafts: true,
            ..CallSyntax::default()
        }
    }

    fn notation(&self) -> Notation {
        Notation::Python
    }

    fn read(&self, output: &str, parsed: &mut Parsed) -> Result<(), ParseError> {
        tagged::read(self, Scanner::python(output), parsed, read_calls)
    }
}
