//! Calls that a model made, and that its server did not pass on as calls.

use serde_json::json;

use crate::chat::{Finish, ParseErrorKind, Reply, Tool, ToolCall, openai, parse_arguments};
use crate::format::untagged::find_json_call;

/// How model families start a call.
const OPENERS: [&str; 11] = [
    "<｜tool▁call▁begin｜>",
    "<|tool_call_begin|>",
    "<|tool_call>",
    "<start_function_call>",
    "<tool_call>",
    "<|python_tag|>",
    "<|tool_call_start|>",
    "<|tool_call|>",
    "<function=",
    "[TOOL_CALLS]",
    "to=functions.",
];

/// The name in a reply that is all a list like `[f(x=1)]`, as Llama's smaller models write.
fn pythonic_call(text: &str) -> Option<String> {
    let calls = text.trim().strip_prefix('[')?.strip_suffix(")]")?;
    Some(calls.split_once('(')?.0.into())
}

/// The name of the tool that the text calls in a model's own syntax; empty if it is none of these.
fn call_in(text: &str, tools: &[Tool]) -> Option<String> {
    let mut by_length: Vec<&str> = tools.iter().map(|tool| tool.name.as_str()).collect();
    by_length.sort_by_key(|name| std::cmp::Reverse(name.len()));
    for opener in OPENERS {
        for after in text.split(opener).skip(1) {
            // Prose may name a marker, and SmolLM2 writes an empty list for no call.
            let start = after.trim_start_matches(['[', ' ', '\n']);
            let is_call = ["{", "call:", "<function=", "function<", "functions."]
                .iter()
                .chain(&by_length)
                .any(|sign| start.starts_with(sign));
            if is_call {
                let named = by_length
                    .iter()
                    .filter_map(|name| Some((after.find(name)?, name)));
                let first = named.min_by_key(|(at, _)| *at);
                return Some(first.map(|(_, name)| name.to_string()).unwrap_or_default());
            }
        }
    }
    let name = find_json_call(text).or_else(|| pythonic_call(text));
    name.filter(|name| by_length.contains(&name.as_str()))
}

/// Makes a malformed call of one that the server's parser left in the text, or in a thought that
/// nothing follows.
pub fn read_from_text(reply: &mut Reply, tools: &[Tool]) {
    if tools.is_empty() || !reply.calls.is_empty() || reply.finish != Finish::Stop {
        return;
    }
    let said = match &reply.reasoning {
        Some(reasoning) if reply.text.trim().is_empty() => reasoning,
        _ => &reply.text,
    };
    // A call in a thought that was closed is only a draft.
    let answer = said.rsplit("</think>").next().unwrap_or_default();
    if let Some(name) = call_in(answer, tools) {
        reply.calls.push(ToolCall {
            name,
            ..ToolCall::missed_by_server(said.clone())
        });
    }
}

/// Groq refuses a call that breaks its schema, and quotes it in the error. If it is well-formed, it
/// is diagnosed like any other.
pub fn read_rejected(reply: &mut Reply) {
    let [
        ToolCall {
            id,
            malformed: Some(malformed),
            ..
        },
    ] = &reply.calls[..]
    else {
        return;
    };
    if reply.raw.is_some() || malformed.error.kind != ParseErrorKind::Malformed {
        return;
    }
    let text = malformed.raw.trim();
    let list = if text.starts_with('[') {
        text.to_owned()
    } else {
        format!("[{text}]")
    };
    let Ok(mut message) = parse_arguments(&format!(r#"{{"tool_calls": {list}}}"#)) else {
        return;
    };
    let calls = message
        .values_mut()
        .filter_map(|it| it.as_array_mut())
        .flatten();
    for call in calls.filter_map(|it| it.as_object_mut()) {
        let Some(arguments) = call.get("arguments").or(call.get("parameters")).cloned() else {
            return;
        };
        call.insert("arguments".into(), arguments);
    }
    if let Ok(mut read) = openai::read_reply(&json!(message))
        && let Some(first) = read.calls.first_mut()
    {
        first.id.clone_from(id);
        reply.calls = read.calls;
    }
}
