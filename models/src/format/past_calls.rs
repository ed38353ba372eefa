//! Some templates leave a turn's `tool_calls` out, so that a model would see results of calls that
//! it never made. Their makers mean the calls to be in the turn's text, and this puts them there.

use serde_json::{Value, json};

use super::python::{Dumps, repr};
use super::{Bare, Format, Notation};

/// The calls as this format's models write them; `None` for a format that no such template has.
fn written(format: &dyn Format, calls: &[Value]) -> Option<String> {
    let syntax = format.syntax();
    let opener = syntax.opener?;
    let closer = syntax.closer?;
    let functions = calls.iter().map(|call| &call["function"]);
    match format.notation() {
        Notation::Python => {
            let calls: Vec<String> = functions.map(python_call).collect();
            Some(format!("{opener}[{}]{closer}", calls.join(", ")))
        }
        Notation::Standard if syntax.quote.is_none() && syntax.bare == Bare::Nowhere => {
            let tagged = |function: &Value| {
                let call = json!({"name": function["name"], "arguments": function["arguments"]});
                format!("{opener}\n{}\n{closer}", Dumps::default().write(&call))
            };
            Some(functions.map(tagged).collect::<Vec<_>>().join("\n"))
        }
        _ => None,
    }
}

fn python_call(function: &Value) -> String {
    let arguments = function["arguments"].as_object().into_iter().flatten();
    let arguments: Vec<String> = arguments
        .map(|(key, value)| format!("{key}={}", repr(value)))
        .collect();
    let name = function["name"].as_str().unwrap_or_default();
    format!("{name}({})", arguments.join(", "))
}

/// The messages have been escaped, so the markers that this adds are the only real ones.
pub fn move_into_text(format: &dyn Format, messages: &mut Value) {
    for message in messages.as_array_mut().into_iter().flatten() {
        let calls = message["tool_calls"].as_array();
        let Some(calls) = calls.and_then(|calls| written(format, calls)) else {
            continue;
        };
        let text = message["content"].as_str().unwrap_or_default();
        let gap = match format.notation() {
            Notation::Standard if !text.is_empty() => "\n",
            _ => "",
        };
        message["content"] = format!("{text}{gap}{calls}").into();
    }
}
