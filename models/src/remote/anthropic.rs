//! Anthropic's Messages API.

use serde_json::{Value, json};

use super::{
    Extra, Outgoing, Protocol, Provider, as_received, count, list, merge_same_role, object,
};
use crate::chat::{
    Effort, Finish, Message, ParseErrorKind, Reply, Request, Settings, Tool, ToolCall, Usage,
};
use crate::json::{items, string};
use crate::schema::strict::Dialect;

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
/// The models that think only within a budget, by the start of their names. Of them, only Opus 4.5
/// takes an effort.
const BUDGETED: [&str; 9] = [
    "claude-3",
    "claude-haiku-4-5",
    "claude-opus-4-0",
    "claude-opus-4-1",
    "claude-opus-4-2025",
    "claude-opus-4-5",
    "claude-sonnet-4-0",
    "claude-sonnet-4-2025",
    "claude-sonnet-4-5",
];
const MIN_THINKING_BUDGET: usize = 1024;

fn is_budgeted(model: &str) -> bool {
    BUDGETED.iter().any(|start| model.starts_with(start))
}

/// With room for as much thinking as the effort asks for.
fn default_max_tokens(effort: Option<Effort>) -> usize {
    match effort {
        Some(Effort::High) => 32_000,
        Some(Effort::Xhigh | Effort::Max) => 64_000,
        _ => DEFAULT_MAX_TOKENS,
    }
}

fn thinking(model: &str, settings: &Settings) -> Value {
    match settings.thinking {
        None => Value::Null,
        // Its least thinking, since it refuses `disabled`.
        Some(false) if model.starts_with("claude-sonnet-5-5") => json!({"type": "between_tools"}),
        Some(false) => json!({"type": "disabled"}),
        Some(true) if is_budgeted(model) => {
            let half = settings.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS) / 2;
            json!({"type": "enabled", "budget_tokens": half.max(MIN_THINKING_BUDGET)})
        }
        Some(true) => json!({"type": "adaptive", "display": "summarized"}),
    }
}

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

fn tool((tool, strict): (&Tool, bool)) -> Value {
    object([
        ("name", json!(tool.name)),
        ("description", json!(tool.description)),
        ("input_schema", tool.parameters.clone()),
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

    fn resolve_settings(&self, model: &str, asked: Settings) -> Settings {
        let effort = asked.effort.filter(|effort| *effort >= Effort::Low);
        let implied = if asked.effort == Some(Effort::None) {
            Some(false)
        } else {
            effort.map(|_| true)
        };
        let takes_effort = !is_budgeted(model) || model.starts_with("claude-opus-4-5");
        let effort = effort.filter(|_| takes_effort);
        let max_tokens = asked.max_tokens.unwrap_or(default_max_tokens(effort));
        let has_room = !is_budgeted(model) || max_tokens > MIN_THINKING_BUDGET;
        Settings {
            max_tokens: Some(max_tokens),
            thinking: asked.thinking.or(implied).filter(|on| !on || has_room),
            constrained: asked.constrained,
            effort,
            ..Settings::default()
        }
    }

    fn needs_plain_parameters(&self) -> bool {
        true
    }

    fn strict_dialect(&self, _: &str) -> Option<Dialect> {
        Some(Dialect::Anthropic)
    }

    fn extras(&self) -> &'static [Extra] {
        &[Extra {
            pointer: "/thinking/display",
            words: &["display"],
        }]
    }

    fn body(&self, model: &str, outgoing: &Outgoing) -> Value {
        let request = &outgoing.request;
        let settings = &request.settings;
        let text = |content| json!({"type": "text", "text": content});
        let mut system: Vec<Value> = request.system().map(text).collect();
        let mut tools: Vec<Value> = outgoing.tools().map(tool).collect();
        // The other services cache unasked. Tasks share their tools and system prompt, and an
        // episode's turns share all that came before.
        let cache = json!({"type": "ephemeral"});
        if let Some(last_shared) = system.last_mut().or(tools.last_mut()) {
            last_shared["cache_control"] = cache.clone();
        }
        let messages = merge_same_role(request.messages.iter().map(turn), "content");
        let output_config = settings.effort.map(|effort| json!({"effort": effort}));
        object([
            ("model", model.into()),
            ("max_tokens", json!(settings.max_tokens)),
            ("system", list(system)),
            ("messages", messages),
            ("tools", list(tools)),
            ("thinking", thinking(model, settings)),
            ("output_config", json!(output_config)),
            ("cache_control", cache),
        ])
    }

    fn usage(&self, response: &Value) -> Usage {
        let [fresh, cached_tokens, cache_write_tokens] = ["", "cache_read_", "cache_creation_"]
            .map(|kind| count(response, &format!("/usage/{kind}input_tokens")));
        Usage {
            input_tokens: fresh
                .saturating_add(cached_tokens)
                .saturating_add(cache_write_tokens),
            output_tokens: count(response, "/usage/output_tokens"),
            reasoning_tokens: count(response, "/usage/output_tokens_details/thinking_tokens"),
            cached_tokens,
            cache_write_tokens,
            billed: None,
        }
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
        Some(Reply {
            text: all("text").collect(),
            reasoning: all("thinking")
                .filter(|thought| !thought.is_empty())
                .reduce(|all, one| format!("{all}\n\n{one}")),
            calls: calls.map(call).collect(),
            raw: Some(response["content"].to_string()),
            tokens: Vec::new(),
            finish,
            usage: self.usage(response),
        })
    }
}
