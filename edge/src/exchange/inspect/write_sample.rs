//! One episode as a sample of an Inspect AI log.

use edgeval_models::chat::{Finish, Message, Reply, Tool, ToolCall, ToolResult, Usage};
use edgeval_models::json::joined;
use edgeval_models::schema::simplify_schema;
use serde_json::{Value, json};

use super::{PARSE_ERROR, SCORER};
use crate::store::StoredEpisode;
use crate::text::{short, terminal_safe};
use crate::types::Ending;

/// Inspect counts cached tokens apart from the input.
pub fn usage(usage: Usage, dollars: Option<f64>) -> Value {
    let uncached = usage
        .input_tokens
        .saturating_sub(usage.cached_tokens)
        .saturating_sub(usage.cache_write_tokens);
    json!({
        "input_tokens": uncached,
        "output_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens.saturating_add(usage.output_tokens),
        "input_tokens_cache_read": usage.cached_tokens,
        "input_tokens_cache_write": usage.cache_write_tokens,
        "reasoning_tokens": usage.reasoning_tokens,
        "total_cost": dollars,
    })
}

fn call(call: &ToolCall) -> Value {
    let [before, between] = PARSE_ERROR;
    let error = call
        .malformed
        .as_ref()
        .map(|it| format!("{before}{}{between}{}", it.raw, it.error));
    json!({
        "id": call.id,
        "function": call.name,
        "arguments": call.arguments,
        "parse_error": error,
        "type": "function",
    })
}

fn error(result: &ToolResult) -> Value {
    json!(
        result
            .is_error
            .then(|| json!({"type": "unknown", "message": result.content}))
    )
}

fn message(message: &Message) -> Value {
    match message {
        Message::System { content } => json!({"role": "system", "content": content}),
        Message::User { content } => json!({"role": "user", "content": content}),
        Message::Assistant(reply) => {
            let thought = reply
                .reasoning
                .iter()
                .map(|reasoning| json!({"type": "reasoning", "reasoning": reasoning}));
            let content: Value = thought
                .chain([json!({"type": "text", "text": reply.text})])
                .collect();
            json!({
                "role": "assistant",
                "content": content,
                "tool_calls": reply.calls.iter().map(call).collect::<Value>(),
            })
        }
        Message::Tool(result) => {
            json!({
                "role": "tool",
                "tool_call_id": result.call_id,
                "function": result.name,
                "content": result.content,
                "error": error(result),
            })
        }
    }
}

fn output(model: &str, reply: &Reply, message: &Value) -> Value {
    let stop_reason = match reply.finish {
        Finish::Stop if reply.calls.is_empty() => "stop",
        Finish::Stop => "tool_calls",
        Finish::Length => "max_tokens",
        Finish::ContextFull => "model_length",
        Finish::Other(_) => "unknown",
    };
    json!({
        "model": model,
        "choices": [{"message": message, "stop_reason": stop_reason}],
        "completion": reply.text,
        "usage": usage(reply.usage, None),
    })
}

/// Inspect's schemas allow only some keywords' shapes, and it keeps no others.
fn tools(episode: &StoredEpisode) -> Value {
    let tool = |tool| {
        let mut plain = plain_parameters(tool);
        plain["type"] = "object".into();
        json!({"name": tool.name, "description": tool.description, "parameters": plain})
    };
    episode.tools().iter().map(tool).collect()
}

pub fn sample(
    episode: &StoredEpisode,
    epoch: u32,
    model: &str,
    config: &Value,
    started: &str,
) -> Value {
    let transcript = &episode.transcript;
    let tools = tools(episode);
    let tag = |at: usize| {
        json!({
            "id": format!("{}-{at}", short(&episode.key)),
            "source": (at < transcript.given).then_some("input"),
        })
    };
    let messages: Vec<Value> = transcript
        .messages
        .iter()
        .enumerate()
        .map(|(at, one)| joined(message(one), tag(at)))
        .collect();
    let mut events = Vec::new();
    let mut last = json!({"model": model, "choices": []});
    for turn in transcript.turns() {
        last = output(model, turn.reply, &messages[turn.before.len()]);
        events.push(json!({
            "event": "model",
            "model": model,
            "input": [],
            "input_refs": [[0, turn.before.len()]],
            "tools": tools,
            "tool_choice": "auto",
            "config": config,
            "output": last,
        }));
        events.extend(turn.calls().filter_map(|(call, result)| {
            Some(json!({
                "event": "tool",
                "id": call.id,
                "function": call.name,
                "arguments": call.arguments,
                "result": result?.content,
                "error": error(result?),
            }))
        }));
    }
    let findings: Vec<String> = episode
        .diagnosis
        .findings
        .iter()
        .map(ToString::to_string)
        .collect();
    let score = episode.passed.map(|passed| {
        json!({
            "value": if passed { "C" } else { "I" },
            "explanation": episode.reason,
            "metadata": {"findings": findings, "marks": episode.metadata},
        })
    });
    events.extend(
        score
            .iter()
            .map(|score| json!({"event": "score", "score": score})),
    );
    let stamp = |(at, event)| {
        joined(
            event,
            json!({
                "uuid": format!("{}-e{at}", short(&episode.key)),
                "timestamp": started,
                "working_start": 0,
            }),
        )
    };
    let limit = match transcript.ending {
        Ending::OutOfTurns => json!({"type": "message", "limit": messages.len()}),
        Ending::ContextFull => {
            json!({"type": "context", "limit": episode.setup.settings.context.unwrap_or(0)})
        }
        _ => Value::Null,
    };
    let input = match transcript.given {
        0 => json!(""),
        given => json!(messages[..given]),
    };
    json!({
        "id": episode.task.id,
        "epoch": epoch,
        "uuid": episode.key,
        "input": input,
        "target": "",
        "messages": messages,
        "output": last,
        "scores": score.map(|score| json!({SCORER: score})),
        "metadata": {"group": episode.task.group, "ending": transcript.ending.name()},
        "events": events.into_iter().enumerate().map(stamp).collect::<Value>(),
        "events_data": {"messages": messages, "calls": []},
        "model_usage": {model: usage(transcript.usage(), episode.cost.dollars)},
        "total_time": episode.cost.seconds,
        "working_time": episode.cost.seconds,
        "limit": limit,
        "error": episode.passed.is_none().then(|| json!({
            "message": episode.reason,
            "traceback": episode.reason,
            "traceback_ansi": terminal_safe(&episode.reason),
        })),
    })
}

/// The tool's schema with its references inlined, or as it is where that is too large.
pub fn plain_parameters(tool: &Tool) -> Value {
    let mut plain = simplify_schema(&tool.parameters).unwrap_or_else(|_| tool.parameters.clone());
    // A tool that lists no parameters takes none, unlike an object that lists no fields.
    if let Some(keywords) = plain.as_object_mut() {
        keywords
            .entry("additionalProperties")
            .or_insert(false.into());
    }
    plain
}
