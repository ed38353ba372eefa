//! Chat Completions: OpenRouter, and servers such as llama-server, Ollama and vLLM.

use serde_json::{Value, json};

use super::{Protocol, Provider, as_received, count, list, object, seed};
use crate::chat::openai::{self, BadCalls};
use crate::chat::{Finish, Message, Reply, Request, Settings, Usage};
use crate::json::{items, joined, string};

pub static OPENROUTER: Provider = Provider {
    name: "openrouter",
    reports_cost: true,
    key_variables: &["OPENROUTER_API_KEY"],
    service: Some(("https://openrouter.ai/api/v1", "OPENROUTER_BASE_URL")),
    protocol: &Completions {
        is_openrouter: true,
    },
};

/// It has its own variable, so that no provider's key is ever sent to an arbitrary host.
pub static COMPAT: Provider = Provider {
    name: "compat",
    reports_cost: false,
    key_variables: &["COMPAT_API_KEY"],
    service: None,
    protocol: &Completions {
        is_openrouter: false,
    },
};

/// Where servers keep reasoning and its signatures.
const ECHOED: [&str; 4] = [
    "reasoning_content",
    "reasoning",
    "reasoning_details",
    "extra_content",
];

#[derive(Debug)]
struct Completions {
    is_openrouter: bool,
}

fn echo(sent: &mut Value, received: &Value) {
    for key in ECHOED.into_iter().filter(|key| !received[key].is_null()) {
        sent[key] = received[key].clone();
    }
}

fn message(message: &Message) -> Value {
    let Message::Assistant(reply) = message else {
        return openai::write_message(message, BadCalls::Emptied);
    };
    let received = as_received(reply);
    let bare = Message::Assistant(Reply {
        reasoning: None,
        ..reply.clone()
    });
    let mut sent = openai::write_message(&bare, BadCalls::Emptied);
    echo(&mut sent, &received);
    for (index, (call, received)) in reply
        .calls
        .iter()
        .zip(items(&received["tool_calls"]))
        .enumerate()
    {
        let sent = &mut sent["tool_calls"][index];
        let written = &received["function"]["arguments"];
        echo(sent, received);
        if written.is_string() && !call.arguments.is_empty() {
            sent["function"]["arguments"] = written.clone();
        }
    }
    sent
}

impl Completions {
    fn own_fields(&self, request: &Request) -> Value {
        let Settings {
            thinking, effort, ..
        } = request.settings;
        if !self.is_openrouter {
            let switch = thinking.map(|on| json!({"enable_thinking": on}));
            return object([
                ("seed", seed(request)),
                ("reasoning_effort", json!(effort)),
                ("chat_template_kwargs", json!(switch)),
            ]);
        }
        let reasoning = (thinking.is_some() || effort.is_some())
            .then(|| object([("enabled", json!(thinking)), ("effort", json!(effort))]));
        // Otherwise it drops settings in silence, and moves to hosts that may quantise differently.
        let routing = json!({"require_parameters": true, "allow_fallbacks": false});
        object([("reasoning", json!(reasoning)), ("provider", routing)])
    }
}

impl Protocol for Completions {
    fn path(&self, _: &str) -> String {
        "/chat/completions".into()
    }

    fn resolve_settings(&self, asked: Settings) -> Settings {
        let is_off = self.is_openrouter && asked.thinking == Some(false);
        let effort = if is_off { None } else { asked.effort };
        Settings { effort, ..asked }
    }

    fn highest_temperature(&self) -> f64 {
        if self.is_openrouter {
            2.0
        } else {
            f64::INFINITY
        }
    }

    fn body(&self, model: &str, request: &Request) -> Value {
        let Settings {
            temperature,
            top_k,
            top_p,
            min_p,
            max_tokens,
            constrained,
            ..
        } = request.settings;
        let mut tools: Vec<Value> = request.tools.iter().map(openai::write_tool).collect();
        if constrained {
            for tool in &mut tools {
                tool["function"]["strict"] = true.into();
            }
        }
        // OpenRouter's hosts are named after a `@`, to pin one.
        let (model, host) = match model.split_once('@') {
            Some((model, host)) if self.is_openrouter => (model, Some(host)),
            _ => (model, None),
        };
        let mut body = object([
            ("model", model.into()),
            ("messages", request.messages.iter().map(message).collect()),
            ("tools", list(tools)),
            ("temperature", json!(temperature)),
            ("top_k", json!(top_k)),
            ("top_p", json!(top_p)),
            ("min_p", json!(min_p)),
            ("max_tokens", json!(max_tokens)),
        ]);
        body = joined(body, self.own_fields(request));
        if let Some(host) = host {
            body["provider"]["order"] = json!([host]);
        }
        body
    }

    fn read(&self, _: &Request, response: &Value) -> Option<Reply> {
        let choice = &response["choices"][0];
        let message = choice
            .get("message")
            .filter(|message| message.is_object())?;
        // A call with no name is the model's mistake, not the server's.
        let mut named = message.clone();
        for function in named["tool_calls"]
            .as_array_mut()
            .into_iter()
            .flatten()
            .filter_map(|call| call.get_mut("function")?.as_object_mut())
        {
            function.insert(
                "name".into(),
                string(function.get("name").unwrap_or(&Value::Null)).into(),
            );
        }
        let mut reply = openai::read_reply(&named).ok()?;
        reply.text += message["refusal"].as_str().unwrap_or_default();
        reply.usage = Usage {
            input_tokens: count(response, "/usage/prompt_tokens"),
            output_tokens: count(response, "/usage/completion_tokens"),
            reasoning_tokens: count(
                response,
                "/usage/completion_tokens_details/reasoning_tokens",
            ),
            cached_tokens: count(response, "/usage/prompt_tokens_details/cached_tokens"),
            cache_write_tokens: count(response, "/usage/prompt_tokens_details/cache_write_tokens"),
            billed: billed(&response["usage"]),
        };
        reply.finish = match choice["finish_reason"].as_str() {
            None | Some("stop" | "tool_calls") => Finish::Stop,
            Some("length") => Finish::Length,
            Some("error" | "abort") => return None,
            Some(other) => Finish::Other(other.to_owned()),
        };
        Some(Reply {
            raw: Some(message.to_string()),
            ..reply
        })
    }
}

/// With the user's own key for the host, OpenRouter's `cost` is only its fee.
fn billed(usage: &Value) -> Option<f64> {
    let upstream = if usage["is_byok"] == true {
        usage["cost_details"]["upstream_inference_cost"].as_f64()?
    } else {
        0.0
    };
    Some(usage["cost"].as_f64()? + upstream).filter(|dollars| (0.0..1e6).contains(dollars))
}
