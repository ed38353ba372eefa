//! The replies that solve a task whose calls are known.

use edgeval_models::chat::{Message, Reply, Tool, ToolCall};
use edgeval_models::schema::Schema;
use serde_json::Value;

use super::replies::say;
use super::{ExpectedCalls, ExpectedValue, Task};

/// Calls that meet the expectation.
pub fn right_calls(task: &Task, expected: &ExpectedCalls) -> Vec<ToolCall> {
    let call = |name: &str, matcher: &ExpectedValue| {
        let schema = task
            .tools
            .iter()
            .find(|tool| tool.name == name)
            .map(Tool::schema);
        let node = schema
            .as_ref()
            .map_or(Schema::any(), |schema| schema.root());
        let arguments = matcher
            .example_for(node)
            .as_ref()
            .and_then(Value::as_object)
            .cloned()
            .unwrap_or_default();
        ToolCall {
            name: name.into(),
            arguments,
            ..ToolCall::default()
        }
    };
    let mut calls: Vec<ToolCall> = expected
        .calls
        .iter()
        .map(|(name, matcher)| call(name, matcher))
        .collect();
    if expected.needs_a_call
        && let Some(tool) = task.tools.first()
    {
        calls.push(call(&tool.name, &ExpectedValue::Any));
    }
    calls
}

pub fn making(calls: Vec<ToolCall>) -> Reply {
    Reply {
        calls,
        ..Reply::default()
    }
}

/// Makes the right calls in its first reply, and then stops.
pub fn reply(task: &Task, expected: Option<ExpectedCalls>, messages: &[Message]) -> Reply {
    let is_first_reply = messages.len() == task.messages.len();
    let calls = match expected {
        Some(expected) if is_first_reply => right_calls(task, &expected),
        _ => Vec::new(),
    };
    if calls.is_empty() {
        say("Done.")
    } else {
        making(calls)
    }
}
