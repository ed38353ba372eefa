//! A sample's conversation, with each call as the model wrote it where the log still has that.

use edgeval_models::chat::{
    Finish, Message, ParseErrorKind, Reply, Tool, ToolCall, ToolResult, Usage, in_call_order,
    openai,
};
use edgeval_models::json::{items, string, total};
use serde_json::Value;

use super::PARSE_ERROR;
use crate::types::{Ending, Transcript};

/// Long strings are kept once, among the sample's attachments.
fn attachment<'a>(sample: &'a Value, value: &Value) -> Option<&'a str> {
    sample["attachments"][value.as_str()?.strip_prefix("attachment://")?].as_str()
}

/// The bytes that resolving attachments would add, counting every reference to each.
pub fn resolved_size(sample: &Value) -> usize {
    total(&sample["messages"], &|part| {
        attachment(sample, part).map_or(0, str::len)
    })
}

fn resolve(sample: &Value, value: &Value) -> Value {
    match value {
        Value::String(text) => attachment(sample, value).unwrap_or(text).into(),
        Value::Array(items) => items.iter().map(|item| resolve(sample, item)).collect(),
        Value::Object(entries) => entries
            .iter()
            .map(|(key, item)| (key.clone(), resolve(sample, item)))
            .collect(),
        other => other.clone(),
    }
}

pub fn text(sample: &Value, content: &Value) -> String {
    let part = |part: &Value| match part["type"].as_str() {
        Some("text") => Some(string(&resolve(sample, &part["text"]))),
        Some("reasoning") | None => None,
        Some(other) => Some(format!("[{other}]")),
    };
    if content.is_array() {
        items(content)
            .filter_map(part)
            .collect::<Vec<_>>()
            .join("\n")
    } else {
        string(&resolve(sample, content))
    }
}

/// The text of a call's arguments, anywhere in a provider's response.
fn as_sent<'a>(response: &'a Value, id: &Value) -> Option<&'a Value> {
    let own = [&response["function"]["arguments"], &response["arguments"]]
        .into_iter()
        .find(|it| it.is_string());
    if own.is_some() && (response["id"] == *id || response["call_id"] == *id) {
        return own;
    }
    match response {
        Value::Array(items) => items.iter().find_map(|item| as_sent(item, id)),
        Value::Object(entries) => entries.values().find_map(|entry| as_sent(entry, id)),
        _ => None,
    }
}

/// Inspect silently repairs some malformed calls, so the raw arguments in the
/// provider's response are preferred to Inspect's parsed ones.
fn call(sample: &Value, call: &Value, response: &Value) -> ToolCall {
    let id = string(&call["id"]);
    let name = string(&call["function"]);
    let complaint = call["parse_error"].as_str();
    if let Some(sent) = as_sent(response, &call["id"]) {
        return ToolCall::written(id, name, &string(&resolve(sample, sent)));
    }
    let Some(complaint) = complaint else {
        return ToolCall::written(id, name, &call["arguments"].to_string());
    };
    let quoted = complaint
        .strip_prefix(PARSE_ERROR[0])
        .and_then(|rest| rest.rsplit_once(PARSE_ERROR[1]))
        .map_or(complaint, |(raw, _)| raw);
    match ToolCall::written(id, name, quoted) {
        ToolCall {
            id,
            name,
            malformed: None,
            ..
        } => ToolCall {
            id,
            name,
            ..ToolCall::unreadable(quoted.into(), ParseErrorKind::Malformed)
        },
        malformed => malformed,
    }
}

fn usage(usage: &Value) -> Usage {
    let count = |key: &str| usage[key].as_u64().unwrap_or(0);
    let cached_tokens = count("input_tokens_cache_read");
    let cache_write_tokens = count("input_tokens_cache_write");
    Usage {
        input_tokens: count("input_tokens")
            .saturating_add(cached_tokens)
            .saturating_add(cache_write_tokens),
        output_tokens: count("output_tokens"),
        reasoning_tokens: count("reasoning_tokens"),
        cached_tokens,
        cache_write_tokens,
        billed: None,
    }
}

fn reply(sample: &Value, message: &Value, events: &[&Value]) -> Reply {
    let is_its = |event: &&&Value| {
        message["id"].is_string() && event["output"]["choices"][0]["message"]["id"] == message["id"]
    };
    let event = events.iter().find(is_its).copied().unwrap_or(&Value::Null);
    let finish = match event["output"]["choices"][0]["stop_reason"].as_str() {
        Some("max_tokens") => Finish::Length,
        Some("model_length") => Finish::ContextFull,
        Some(reason @ "content_filter") => Finish::Other(reason.into()),
        _ => Finish::Stop,
    };
    let mut calls: Vec<ToolCall> = items(&message["tool_calls"])
        .map(|one| call(sample, one, &event["call"]["response"]))
        .collect();
    for it in calls.iter_mut().filter_map(|call| call.malformed.as_mut()) {
        it.error.blame_model_if(finish == Finish::Stop);
    }
    let thoughts = items(&message["content"])
        .filter(|part| part["type"] == "reasoning" && part["redacted"] != true);
    let reasoning = thoughts
        .map(|part| string(&resolve(sample, &part["reasoning"])))
        .reduce(|all, one| format!("{all}\n\n{one}"));
    Reply {
        text: text(sample, &message["content"]),
        reasoning,
        calls,
        finish,
        usage: usage(&event["output"]["usage"]),
        ..Reply::default()
    }
}

fn message(sample: &Value, message: &Value, events: &[&Value]) -> Message {
    let content = text(sample, &message["content"]);
    match message["role"].as_str() {
        Some("system") => Message::System { content },
        Some("assistant") => Message::Assistant(reply(sample, message, events)),
        Some("tool") => Message::Tool(ToolResult {
            call_id: string(&message["tool_call_id"]),
            name: string(&message["function"]),
            content: message["error"]["message"]
                .as_str()
                .map_or(content, str::to_owned),
            is_error: message["error"].is_object(),
        }),
        _ => Message::User { content },
    }
}

/// `events` are the sample's calls of `model`.
pub fn transcript(sample: &Value, events: &[&Value], model: &str) -> Transcript {
    let mut messages = in_call_order(
        items(&sample["messages"])
            .map(|one| message(sample, one, events))
            .collect(),
    );
    let given = items(&sample["messages"])
        .take_while(|it| it["role"] != "assistant" || it["source"] == "input")
        .count();
    let mut replies: Vec<&mut Reply> = messages[given..]
        .iter_mut()
        .filter_map(|it| {
            if let Message::Assistant(reply) = it {
                Some(reply)
            } else {
                None
            }
        })
        .collect();
    // The sample's total also has the calls whose replies are not among its messages.
    let total = usage(&sample["model_usage"][model]);
    if total.input_tokens > 0 && replies.iter().map(|reply| reply.usage).sum::<Usage>() != total {
        for reply in replies.iter_mut() {
            reply.usage = Usage::default();
        }
        if let Some(reply) = replies.last_mut() {
            reply.usage = total;
        }
    }
    let ending = match (
        sample["limit"]["type"].as_str(),
        replies.last().map(|reply| &reply.finish),
    ) {
        (Some("message" | "turn"), _) => Ending::OutOfTurns,
        (Some("context"), _) | (None, Some(Finish::ContextFull)) => Ending::ContextFull,
        (Some(limit), _) => Ending::Stopped {
            reason: format!("Inspect's {limit} limit"),
        },
        (None, Some(Finish::Length)) => Ending::CutOff,
        (None, Some(Finish::Other(reason))) => Ending::Stopped {
            reason: reason.clone(),
        },
        (None, _) => Ending::Answered,
    };
    let mut tools: Vec<Tool> = Vec::new();
    for tool in events.iter().flat_map(|event| items(&event["tools"])) {
        if tools.iter().all(|known| tool["name"] != known.name) {
            tools.extend(openai::read_tool(&resolve(sample, tool)));
        }
    }
    Transcript {
        tools,
        ..Transcript::new(messages, given, ending)
    }
}
