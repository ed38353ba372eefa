//! Anthropic's Messages API.

use serde_json::{Value, json};

use super::{Protocol, Provider, as_received, count, list, merge_same_role, object};
use crate::chat::{
    Effort, Finish, Message, ParseErrorKind, Reply, Request, Settings, Tool, ToolCall, Usage,
};
use crate::json::{items, string};
use crate::schema::strict::{self, Dialect};

pub static ANTHROPIC: Provider = Provider {
    name: "anthropic",
    reports_cost: false,
    key_variables: &["ANTHROPIC_API_KEY"],
    service: Some(("https://api.anthropic.com", "ANTHROPIC_BASE_URL")),
    protocol: &Messages,
};

/// This version takes no temperature, top-k or top-p.
const VERSION: &str = "2026-10-21";
/// The API needs a cap, and thinking counts towards it.
const DEFAULT_MAX_TOKENS: usize = 16_384;

#[derive(Debug)]
struct Messages;

fn is_call(block: &Value) -> bool {
    block["type"] == "tool_use"
}

/// The API refuses a blank text block, even one of its own.
fn is_blank(block: &Value) -> bool {
    block["type"] == "text" && string(&block["text"]).trim().is_empty()
}

/// The API takes only letters, digits, `_` and `-` in an id, and a task's own history may have
/// others.
fn id(id: &str) -> String {
    id.bytes()
        .map(|it| {
            if it.is_ascii_alphanumeric() || b"_-".contains(&it) {
                char::from(it).into()
            } else {
                format!("-{it:x}")
            }
        })
        .collect()
}

fn reply(reply: &Reply) -> Vec<Value> {
    let mut blocks: Vec<Value> = items(&as_received(reply)).cloned().collect();
    if blocks.is_empty() {
        blocks.push(json!({"type": "text", "text": reply.text}));
        blocks.extend(reply.calls.iter().map(|_| json!({"type": "tool_use"})));
    }
    for (block, call) in blocks
        .iter_mut()
        .filter(|block| is_call(block))
        .zip(&reply.calls)
    {
        block["id"] = id(&call.id).into();
        block["name"] = json!(call.name);
        block["input"] = json!(call.arguments);
    }
    blocks
}

fn turn(message: &Message) -> (&'static str, Vec<Value>) {
    let (role, mut blocks) = match message {
        Message::System { .. } => ("", Vec::new()),
        Message::User { content } => ("user", vec![json!({"type": "text", "text": content})]),
        Message::Assistant(own) => ("assistant", reply(own)),
        Message::Tool(result) => {
            let block = json!({
                "type": "tool_result",
                "tool_use_id": id(&result.call_id),
                "content": result.content,
                "is_error": result.is_error,
            });
            ("user", vec![block])
        }
    };
    blocks.retain(|block| !is_blank(block));
    (role, blocks)
}

fn tool(tool: &Tool, constrained: bool) -> Value {
    let tight = if constrained {
        strict::tighten(&tool.parameters, Dialect::Anthropic)
    } else {
        None
    };
    let strict = tight.is_some();
    let mut schema = tight.unwrap_or_else(|| tool.parameters.clone());
    if let Some(keywords) = schema.as_object_mut() {
        keywords.entry("type").or_insert("object".into());
    }
    object([
        ("name", json!(tool.name)),
        ("description", json!(tool.description)),
        ("input_schema", schema),
        ("strict", json!(strict.then_some(true))),
    ])
}

impl Protocol for Messages {
    fn path(&self, _: &str) -> String {
        "/v1/messages".into()
    }

    fn headers(&self, key: Option<&str>) -> Vec<(&'static str, String)> {
        key.map(|key| ("x-api-key", key.into()))
            .into_iter()
            .chain([("anthropic-version", VERSION.into())])
            .collect()
    }

    fn resolve_settings(&self, asked: Settings) -> Settings {
        let effort = asked.effort.filter(|effort| *effort >= Effort::Low);
        let implied = if asked.effort == Some(Effort::None) {
            Some(false)
        } else {
            effort.map(|_| true)
        };
        Settings {
            max_tokens: asked.max_tokens.or(Some(DEFAULT_MAX_TOKENS)),
            thinking: asked.thinking.or(implied),
            constrained: asked.constrained,
            effort,
            ..Settings::default()
        }
    }

    fn needs_plain_parameters(&self) -> bool {
        true
    }

    fn closes_objects(&self) -> bool {
        true
    }

    fn body(&self, model: &str, request: &Request) -> Value {
        let settings = &request.settings;
        let system = request
            .system()
            .map(|content| json!({"type": "text", "text": content}));
        object([
            ("model", model.into()),
            ("max_tokens", json!(settings.max_tokens)),
            ("system", list(system)),
            (
                "messages",
                merge_same_role(request.messages.iter().map(turn), "content"),
            ),
            (
                "tools",
                list(
                    request
                        .tools
                        .iter()
                        .map(|one| tool(one, settings.constrained)),
                ),
            ),
            (
                "thinking",
                json!(
                    settings
                        .thinking
                        .map(|on| json!({"type": if on { "adaptive" } else { "disabled" }}))
                ),
            ),
            (
                "output_config",
                json!(settings.effort.map(|effort| json!({"effort": effort}))),
            ),
            // Turns and repeats share most of their prompt, and the other services cache unasked.
            ("cache_control", json!({"type": "ephemeral"})),
        ])
    }

    fn read(&self, _: &Request, response: &Value) -> Option<Reply> {
        let blocks = response["content"].as_array()?;
        let all = |kind: &'static str| {
            blocks
                .iter()
                .filter(move |it| it["type"] == kind)
                .map(move |it| string(&it[kind]))
        };
        let finish = match response["stop_reason"].as_str() {
            None | Some("end_turn" | "tool_use" | "stop_sequence") => Finish::Stop,
            Some("max_tokens") => Finish::Length,
            Some("model_context_window_exceeded") => Finish::ContextFull,
            Some(other) => Finish::Other(other.into()),
        };
        let call = |(at, block): (usize, &Value)| {
            let id = string(&block["id"]);
            let name = string(&block["name"]);
            let written = block["input"].to_string();
            // A call that was cut off comes closed, and looks whole.
            match finish {
                Finish::Length | Finish::ContextFull if at + 1 == blocks.len() => ToolCall {
                    id,
                    name,
                    ..ToolCall::unreadable(written, ParseErrorKind::Truncated)
                },
                _ => ToolCall::written(id, name, &written),
            }
        };
        // After a refusal, or a failure to enforce the schema, the calls must not be run.
        let calls = blocks
            .iter()
            .enumerate()
            .filter(|(_, block)| is_call(block) && !matches!(finish, Finish::Other(_)));
        let [fresh, cached_tokens, cache_write_tokens] = ["", "cache_read_", "cache_creation_"]
            .map(|kind| count(response, &format!("/usage/{kind}input_tokens")));
        Some(Reply {
            text: all("text").collect(),
            reasoning: all("thinking")
                .filter(|thought| !thought.is_empty())
                .reduce(|all, one| format!("{all}\n\n{one}")),
            calls: calls.map(call).collect(),
            raw: Some(response["content"].to_string()),
            tokens: Vec::new(),
            finish,
            usage: Usage {
                input_tokens: fresh
                    .saturating_add(cached_tokens)
                    .saturating_add(cache_write_tokens),
                output_tokens: count(response, "/usage/output_tokens"),
                reasoning_tokens: count(response, "/usage/output_tokens_details/thinking_tokens"),
                cached_tokens,
                cache_write_tokens,
                billed: None,
            },
        })
    }
}
