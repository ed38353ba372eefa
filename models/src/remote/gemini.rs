//! Google's Gemini API, through `generateContent`.

use serde_json::{Value, json};

use super::{
    Outgoing, Protocol, Provider, as_received, count, list, merge_same_role, object, seed,
};
use crate::chat::{
    Effort, Finish, Message, ParseErrorKind, Reply, Request, Settings, ToolCall, ToolResult, Usage,
};
use crate::json::{items, string};

pub static GEMINI: Provider = Provider {
    name: "gemini",
    reports_cost: false,
    key_variables: &["GOOGLE_API_KEY", "GEMINI_API_KEY"],
    service: Some((
        "https://generativelanguage.googleapis.com",
        "GOOGLE_GEMINI_BASE_URL",
    )),
    protocol: &GenerateContent,
};

/// `skip_thought_signature_validator` in base64: the signature for a call that Gemini did not
/// write.
const NO_SIGNATURE: &str = "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I=";

/// The models that accept a temperature, top-p and top-k and ignore them, by the start of their
/// names.
const IGNORE_SAMPLING: [&str; 5] = [
    "gemini-3.5-flash",
    "gemini-3.6-flash",
    "gemini-3.7-flash",
    "gemini-3.8-flash",
    "gemini-4",
];
/// Those that go on thinking at a budget of 0, or refuse it without saying why.
const ALWAYS_THINK: [&str; 3] = [
    "gemini-3.5-flash-lite",
    "gemini-4-hydrogen",
    "gemini-4-neon",
];
/// The finish reason of an account that has been disabled.
const DISABLED: &str = "PUP_LIMITED_DISABLED";

/// Google's models are the same by way of any other service.
pub(super) fn without_ignored(model: &str, mut settings: Settings) -> Settings {
    let name = model.rsplit('/').next().unwrap_or(model);
    let is_among = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
    if is_among(&IGNORE_SAMPLING) {
        settings.temperature = None;
        settings.top_p = None;
        settings.top_k = None;
    }
    if is_among(&ALWAYS_THINK) {
        settings.thinking.take_if(|on| !*on);
    }
    settings
}

/// Whether a response says that every further request would fail too.
pub(super) fn is_disabled(response: &Value) -> bool {
    response["candidates"][0]["finishReason"] == DISABLED
}

/// Adds the call that Gemini rejected, if it did. `None` where the model was not at fault.
fn finish(candidate: &Value, calls: &mut Vec<ToolCall>) -> Option<Finish> {
    Some(match candidate["finishReason"].as_str() {
        None | Some("STOP") => Finish::Stop,
        Some("MAX_TOKENS" | "CONTINUATION") => Finish::Length,
        Some(reason @ ("MALFORMED_FUNCTION_CALL" | "UNEXPECTED_TOOL_CALL")) => {
            let raw = candidate["finishMessage"]
                .as_str()
                .filter(|it| !it.is_empty())
                .unwrap_or(reason);
            if calls.iter().all(|call| call.malformed.is_none()) {
                calls.push(ToolCall::unreadable(raw.into(), ParseErrorKind::Malformed));
            }
            Finish::Stop
        }
        Some("MISSING_THOUGHT_SIGNATURE" | "MALFORMED_RESPONSE" | DISABLED) => return None,
        Some("OTHER") if candidate["content"]["parts"][0].is_null() => return None,
        Some(other) => Finish::Other(other.into()),
    })
}

#[derive(Debug)]
struct GenerateContent;

fn is_call(part: &Value) -> bool {
    part["functionCall"].is_object()
}

/// The parts as received. A call that Gemini could not parse has none, so it is told in words.
fn reply(reply: &Reply) -> Vec<Value> {
    let mut parts: Vec<Value> = items(&as_received(reply)["content"]["parts"])
        .cloned()
        .collect();
    if reply.raw.is_none() {
        if !reply.text.is_empty() {
            parts.push(json!({"text": reply.text}));
        }
        parts.extend(
            reply
                .calls
                .iter()
                .map(|_| json!({"functionCall": {}, "thoughtSignature": NO_SIGNATURE})),
        );
    }
    let mut calls = reply.calls.iter();
    for (part, call) in parts
        .iter_mut()
        .filter(|part| is_call(part))
        .zip(calls.by_ref())
    {
        part["functionCall"]["name"] = json!(call.name);
        part["functionCall"]["args"] = json!(call.arguments);
    }
    parts.extend(
        calls
            .filter_map(|call| call.malformed.as_ref())
            .map(|malformed| json!({"text": malformed.raw})),
    );
    parts
}

/// `call` is the part that it answers.
fn result(result: &ToolResult, call: Option<Value>) -> Value {
    let Some(call) = call else {
        return json!({"text": result.content});
    };
    let response = json!({if result.is_error { "error" } else { "output" }: result.content});
    let answer = object([
        ("id", call["functionCall"]["id"].clone()),
        ("name", json!(result.name)),
        ("response", response),
    ]);
    json!({"functionResponse": answer})
}

fn contents(messages: &[Message]) -> Value {
    let mut unanswered = Vec::new();
    let turn = |message: &Message| match message {
        Message::System { .. } => ("", Vec::new()),
        Message::User { content } => ("user", vec![json!({"text": content})]),
        Message::Assistant(own) => {
            let parts = reply(own);
            unanswered = own
                .calls
                .iter()
                .map(|call| call.id.clone())
                .zip(parts.iter().filter(|it| is_call(it)).cloned())
                .collect();
            ("model", parts)
        }
        Message::Tool(own) => {
            let call = unanswered
                .iter()
                .find(|(id, _)| *id == own.call_id)
                .map(|(_, part)| part.clone());
            ("user", vec![result(own, call)])
        }
    };
    merge_same_role(messages.iter().map(turn), "parts")
}

fn thinking(settings: &Settings) -> Value {
    match (settings.thinking, settings.effort) {
        (_, Some(effort)) => {
            json!({"thinkingLevel": effort.to_string().to_uppercase(), "includeThoughts": true})
        }
        (Some(on), None) => {
            json!({"thinkingBudget": if on { -1 } else { 0 }, "includeThoughts": on})
        }
        (None, None) => Value::Null,
    }
}

impl Protocol for GenerateContent {
    fn path(&self, model: &str) -> String {
        format!(
            "/v1beta/models/{}:generateContent",
            model.trim_start_matches("models/").replace('/', "%2F")
        )
    }

    fn headers(&self, key: Option<&str>) -> Vec<(&'static str, String)> {
        key.map(|key| ("x-goog-api-key", key.into()))
            .into_iter()
            .collect()
    }

    fn resolve_settings(&self, model: &str, asked: Settings) -> Settings {
        let is_off = asked.thinking == Some(false) || asked.effort == Some(Effort::None);
        let effort = asked
            .effort
            .filter(|effort| !is_off && *effort < Effort::Max);
        let thinking = if is_off {
            Some(false)
        } else if effort.is_none() {
            asked.thinking
        } else {
            None
        };
        let settings = Settings {
            min_p: None,
            top_k: asked.top_k.filter(|count| *count > 0),
            thinking,
            effort,
            ..asked
        };
        without_ignored(model, settings)
    }

    fn needs_one_object(&self) -> bool {
        false
    }

    fn body(&self, _: &str, outgoing: &Outgoing) -> Value {
        let request = &outgoing.request;
        let settings = &request.settings;
        let system = list(request.system().map(|content| json!({"text": content})));
        let declarations = list(request.tools.iter().map(|tool| {
            json!({
                "name": tool.name,
                "description": tool.description,
                "parametersJsonSchema": tool.parameters,
            })
        }));
        let validated = settings.constrained && !request.tools.is_empty();
        let generation = object([
            ("temperature", json!(settings.temperature)),
            ("topK", json!(settings.top_k)),
            ("topP", json!(settings.top_p)),
            ("maxOutputTokens", json!(settings.max_tokens)),
            ("seed", seed(request)),
            ("thinkingConfig", thinking(settings)),
        ]);
        object([
            (
                "systemInstruction",
                json!(system.is_array().then(|| json!({"parts": system}))),
            ),
            ("contents", contents(&request.messages)),
            (
                "tools",
                json!(
                    declarations
                        .is_array()
                        .then(|| json!([{"functionDeclarations": declarations}]))
                ),
            ),
            (
                "toolConfig",
                json!(validated.then(|| json!({"functionCallingConfig": {"mode": "VALIDATED"}}))),
            ),
            ("generationConfig", generation),
        ])
    }

    fn usage(&self, response: &Value) -> Usage {
        let tokens = |kind: &str| count(response, &format!("/usageMetadata/{kind}TokenCount"));
        Usage {
            input_tokens: tokens("prompt"),
            output_tokens: tokens("candidates").saturating_add(tokens("thoughts")),
            reasoning_tokens: tokens("thoughts"),
            cached_tokens: tokens("cachedContent"),
            ..Usage::default()
        }
    }

    fn reread(&self, _: &Request, mut reply: Reply) -> Option<Reply> {
        if reply.raw.is_some() {
            reply.finish = finish(&as_received(&reply), &mut reply.calls)?;
        }
        Some(reply)
    }

    fn read(&self, _: &Request, response: &Value) -> Option<Reply> {
        let usage = self.usage(response);
        if let Some(reason) = response["promptFeedback"]["blockReason"].as_str() {
            return Some(Reply {
                finish: Finish::Other(reason.into()),
                usage,
                ..Reply::default()
            });
        }
        let candidate = response["candidates"]
            .get(0)
            .filter(|candidate| candidate.is_object())?;
        let parts = || items(&candidate["content"]["parts"]);
        let said = |thought: bool| {
            parts()
                .filter(|it| (it["thought"] == true) == thought)
                .map(|it| string(&it["text"]))
                .collect::<String>()
        };
        let call = |call: &Value| {
            ToolCall::written(
                string(&call["id"]),
                string(&call["name"]),
                &call.get("args").map(Value::to_string).unwrap_or_default(),
            )
        };
        let mut calls: Vec<ToolCall> = parts()
            .filter(|part| is_call(part))
            .map(|part| call(&part["functionCall"]))
            .collect();
        let finish = finish(candidate, &mut calls)?;
        let reasoning = Some(said(true)).filter(|thoughts| !thoughts.is_empty());
        Some(Reply {
            text: said(false),
            reasoning,
            calls,
            raw: Some(candidate.to_string()),
            tokens: Vec::new(),
            finish,
            usage,
        })
    }
}
