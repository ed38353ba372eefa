//! Integers of over 64 bits, such as a SIM card's 20-digit number.
//!
//! A JSON value holds one only as a rounded float, so two ids can look the same. A task that
//! expects one also keeps its `expect` with those integers as strings, and a call's own digits are
//! read from the raw reply.

use std::borrow::Cow;
use std::sync::LazyLock;

use anyhow::Result;
use edgeval_models::chat::{Reply, ToolCall};
use edgeval_models::json::{self, quote_long_integers};
use regex::Regex;
use serde_json::{Value, json};

use super::expect;
use crate::text::pattern;
use crate::types::{Class, Finding, Location, Task, Transcript};

/// The key in a task's data.
pub const EXACT: &str = "expect_exact";

/// `expect` from a line that was read with its long integers quoted, with those quoted too that are
/// in arguments given as a string of JSON.
pub fn exact_expectation(mut expect: Value) -> Value {
    let calls = match &mut expect {
        Value::Array(calls) => calls.iter_mut().collect(),
        one => vec![one],
    };
    for call in calls {
        for pointer in ["/arguments", "/function/arguments"] {
            if let Some(Value::String(text)) = call.pointer_mut(pointer) {
                *text = quote_long_integers(text).into_owned();
            }
        }
    }
    expect
}

fn is_long(number: &str) -> bool {
    matches!(quote_long_integers(number), Cow::Owned(_))
}

/// Gives each rounded number the digits of the last unused number in the raw reply that rounds to
/// it. Thinking and prose may repeat a number, but they come before the calls.
fn restore_digits(value: &mut Value, written: &mut Vec<&str>) {
    match value {
        Value::Array(items) => items
            .iter_mut()
            .rev()
            .for_each(|it| restore_digits(it, written)),
        Value::Object(entries) => entries
            .values_mut()
            .rev()
            .for_each(|it| restore_digits(it, written)),
        Value::Number(number) if number.is_f64() => {
            let rounds_to_it = |text: &&str| text.parse().ok() == number.as_f64();
            if let Some(at) = written.iter().rposition(rounds_to_it) {
                let digits = written.remove(at).trim_end_matches(".0");
                if is_long(digits) {
                    *value = digits.into();
                }
            }
        }
        _ => {}
    }
}

fn exact_calls(reply: &Reply, raw: &str) -> Vec<ToolCall> {
    static NUMBER: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?"));
    // A server may put a message's reasoning after its calls.
    let in_message = json::parse(raw)
        .ok()
        .and_then(|it| it.get("tool_calls").map(Value::to_string));
    let raw = in_message.as_deref().unwrap_or(raw);
    let mut written: Vec<&str> = NUMBER.find_iter(raw).map(|it| it.as_str()).collect();
    let mut calls = reply.calls.clone();
    for argument in calls
        .iter_mut()
        .flat_map(|it| it.arguments.values_mut())
        .rev()
    {
        restore_digits(argument, &mut written);
    }
    calls
}

/// The mistake in calls that are right only once their long integers are rounded.
pub fn mistake(task: &Task, transcript: &Transcript) -> Result<Option<Finding>> {
    let Some(exact) = task.data.get(EXACT) else {
        return Ok(None);
    };
    let data = json!({"expect": exact, "free": task.data["free"]});
    let expected = expect::read_with_defaults(&data, &task.tools)?.unwrap_or_default();
    let mut accepted = Vec::new();
    let mut numbers = 0..;
    for turn in transcript
        .turns()
        .filter(|turn| !turn.reply.calls.is_empty())
    {
        // A script writes no text, and so no digits.
        let Some(raw) = &turn.reply.raw else {
            return Ok(None);
        };
        let calls = exact_calls(turn.reply, raw).into_iter().zip(turn.calls());
        for ((call, (_, result)), number) in calls.zip(&mut numbers) {
            if result.is_some_and(|result| !result.is_error) {
                accepted.push((number, call));
            }
        }
    }
    let calls: Vec<&ToolCall> = accepted.iter().map(|(_, call)| call).collect();
    if expected.is_met_by(&calls) {
        return Ok(None);
    }
    for (number, call) in accepted
        .iter()
        .filter(|(_, it)| !expected.is_free(&it.name))
    {
        let own = expected.calls.iter().filter(|(name, _)| *name == call.name);
        let arguments = json!(call.arguments);
        let Some((_, closest)) = own.min_by_key(|(_, matcher)| matcher.distance(&arguments)) else {
            continue;
        };
        let mut entries = call.arguments.iter();
        if let Some((name, value)) = entries.find(|(name, it)| !closest.field(name).accepts(it)) {
            let finding = Location::root().key(name).finding(
                Class::WrongValue,
                "has wrong digits",
                Some(value),
            );
            return Ok(Some(Finding {
                call: Some(*number),
                tool: call.name.clone(),
                ..finding
            }));
        }
    }
    let finding = Location::root().finding(Class::WrongValue, "has wrong digits", None);
    Ok(Some(finding))
}
