//! Chat Completions: OpenRouter, and servers such as llama-server, Ollama and vLLM.

use serde_json::{Value, json};

use super::{
    Extra, Outgoing, Protocol, Provider, as_received, count, gemini, list, missed_calls, object,
    seed,
};
use crate::chat::openai::{self, BadCalls};
use crate::chat::{Finish, Message, Reply, Request, Settings, Tool, ToolCall, Usage};
use crate::json::{items, joined, string};
use crate::schema::strict::Dialect;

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

fn is_claude(model: &str) -> bool {
    model.starts_with("anthropic/") || model.starts_with("claude-")
}

fn tool((tool, is_strict): (&Tool, bool)) -> Value {
    let mut tool = openai::write_tool(tool);
    if is_strict {
        tool["function"]["strict"] = true.into();
    }
    tool
}

/// Servers have many words for the two usual endings. `None` where the reply was broken off.
fn finish(reason: &str) -> Option<Finish> {
    Some(match reason.to_lowercase().as_str() {
        "" | "stop" | "tool_calls" | "tool_call" | "function_call" | "tool_use" | "end_turn"
        | "stop_sequence" | "eos" | "eos_token" | "complete" | "completed" => Finish::Stop,
        "length" | "max_tokens" => Finish::Length,
        "model_length" => Finish::ContextFull,
        "error" | "abort" | "insufficient_system_resource" => return None,
        _ => Finish::Other(reason.to_owned()),
    })
}

/// What the message says, in a reply that has its finish already.
fn read_message(request: &Request, message: &Value, finish: Finish) -> Option<Reply> {
    // A call with no name is the model's mistake, not the server's.
    let mut named = message.clone();
    for function in named["tool_calls"]
        .as_array_mut()
        .into_iter()
        .flatten()
        .filter_map(|call| call.get_mut("function")?.as_object_mut())
    {
        let name = string(function.get("name").unwrap_or(&Value::Null));
        function.insert("name".into(), name.into());
    }
    let mut reply = openai::read_reply(&named).ok()?;
    let refusal = string(&message["refusal"]);
    reply.text += &refusal;
    reply.finish = if refusal.is_empty() {
        finish
    } else {
        Finish::Other("refusal".into())
    };
    missed_calls::read_from_text(&mut reply, &request.tools);
    Some(reply)
}

impl Completions {
    fn own_fields(&self, model: &str, request: &Request) -> Value {
        let Settings {
            thinking, effort, ..
        } = request.settings;
        if !self.is_openrouter {
            let switch = thinking.map(|on| json!({"enable_thinking": on}));
            return object([
                ("seed", seed(request)),
                // Older builds of llama-server stop at the first call unless they are told.
                (
                    "parallel_tool_calls",
                    json!((!request.tools.is_empty()).then_some(true)),
                ),
                ("reasoning_effort", json!(effort)),
                ("chat_template_kwargs", json!(switch)),
            ]);
        }
        let reasoning = (thinking.is_some() || effort.is_some())
            .then(|| object([("enabled", json!(thinking)), ("effort", json!(effort))]));
        // Otherwise it drops settings in silence, and moves to hosts that may quantise differently.
        let routing = json!({"require_parameters": true, "allow_fallbacks": false});
        // Claude caches only where it is asked to.
        let cache = is_claude(model).then(|| json!({"type": "ephemeral"}));
        object([
            ("reasoning", json!(reasoning)),
            ("provider", routing),
            ("cache_control", json!(cache)),
        ])
    }
}

impl Protocol for Completions {
    fn path(&self, _: &str) -> String {
        "/chat/completions".into()
    }

    fn resolve_settings(&self, model: &str, asked: Settings) -> Settings {
        let is_off = self.is_openrouter && asked.thinking == Some(false);
        let effort = if is_off { None } else { asked.effort };
        gemini::without_ignored(model, Settings { effort, ..asked })
    }

    /// A local server's grammar would take empty `properties` to forbid every key.
    fn needs_one_object(&self) -> bool {
        self.is_openrouter
    }

    fn strict_dialect(&self, model: &str) -> Option<Dialect> {
        Some(if is_claude(model) {
            Dialect::Anthropic
        } else {
            Dialect::OpenAi
        })
    }

    /// Before that, every schema went as it was written.
    fn strict_revision(&self, _: &Value, _: Dialect) -> u32 {
        2
    }

    fn extras(&self) -> &'static [Extra] {
        &[
            Extra {
                pointer: "/seed",
                words: &["seed"],
            },
            Extra {
                pointer: "/parallel_tool_calls",
                words: &["parallel_tool_calls", "parallel tool call"],
            },
        ]
    }

    fn highest_temperature(&self) -> f64 {
        if self.is_openrouter {
            2.0
        } else {
            f64::INFINITY
        }
    }

    fn body(&self, model: &str, outgoing: &Outgoing) -> Value {
        let request = &outgoing.request;
        let Settings {
            temperature,
            top_k,
            top_p,
            min_p,
            max_tokens,
            ..
        } = request.settings;
        // OpenRouter's hosts are named after a `@`, to pin one.
        let (model, host) = match model.split_once('@') {
            Some((model, host)) if self.is_openrouter => (model, Some(host)),
            _ => (model, None),
        };
        let mut body = object([
            ("model", model.into()),
            ("messages", request.messages.iter().map(message).collect()),
            ("tools", list(outgoing.tools().map(tool))),
            ("temperature", json!(temperature)),
            ("top_k", json!(top_k)),
            ("top_p", json!(top_p)),
            ("min_p", json!(min_p)),
            ("max_tokens", json!(max_tokens)),
        ]);
        body = joined(body, self.own_fields(model, request));
        if let Some(host) = host {
            body["provider"]["order"] = json!([host]);
        }
        body
    }

    fn usage(&self, response: &Value) -> Usage {
        let tokens = |kind: &str| count(response, &format!("/usage/{kind}_tokens"));
        let input_tokens = tokens("prompt");
        let completion = tokens("completion");
        let reasoning = tokens("completion_tokens_details/reasoning").max(tokens("reasoning"));
        // xAI and some gateways count reasoning beside the completion, and not within it.
        let is_counted = input_tokens > 0 && completion > 0;
        let all_output = if is_counted {
            tokens("total").saturating_sub(input_tokens)
        } else {
            0
        };
        let beside = all_output.saturating_sub(completion);
        with_reasoning_inside(Usage {
            input_tokens,
            output_tokens: completion.max(all_output),
            reasoning_tokens: reasoning.max(beside),
            cached_tokens: tokens("prompt_tokens_details/cached"),
            cache_write_tokens: tokens("prompt_tokens_details/cache_write"),
            billed: billed(&response["usage"]),
        })
    }

    fn read(&self, request: &Request, response: &Value) -> Option<Reply> {
        let choice = &response["choices"][0];
        let message = choice
            .get("message")
            .filter(|message| message.is_object())?;
        let finish = finish(&string(&choice["finish_reason"]))?;
        let mut reply = Reply {
            raw: Some(message.to_string()),
            usage: self.usage(response),
            ..read_message(request, message, finish)?
        };
        if is_blank(&reply) && choice["finish_reason"] == "tool_calls" {
            reply.calls.push(ToolCall::missed_by_server(String::new()));
        }
        Some(stopped_if_unwritten(reply))
    }

    fn reread(&self, request: &Request, mut reply: Reply) -> Option<Reply> {
        if let Finish::Other(reason) = &reply.finish {
            reply.finish = finish(reason)?;
        }
        reply.usage = with_reasoning_inside(reply.usage);
        let message = as_received(&reply);
        if !reply.calls.is_empty() || !message.is_object() {
            return Some(reply);
        }
        let read = read_message(request, &message, reply.finish)?;
        Some(stopped_if_unwritten(Reply {
            calls: read.calls,
            finish: read.finish,
            ..reply
        }))
    }
}

fn is_blank(reply: &Reply) -> bool {
    reply.text.trim().is_empty() && reply.calls.is_empty() && reply.finish == Finish::Stop
}

/// A model that chooses to say nothing has at least read its prompt.
fn stopped_if_unwritten(mut reply: Reply) -> Reply {
    let is_uncounted = reply.usage.input_tokens == 0 && reply.usage.output_tokens == 0;
    if is_blank(&reply) && reply.reasoning.is_none() && is_uncounted {
        reply.finish = Finish::Other("empty".into());
    }
    reply
}

/// Reasoning that is more than the whole output cannot have been counted in it.
fn with_reasoning_inside(mut usage: Usage) -> Usage {
    if usage.reasoning_tokens > usage.output_tokens {
        usage.output_tokens = usage.output_tokens.saturating_add(usage.reasoning_tokens);
    }
    usage
}

/// With the user's own key for the host, `cost` is only a gateway's fee, which may be nothing.
fn billed(usage: &Value) -> Option<f64> {
    let cost = usage["cost"].as_f64()?;
    let upstream = usage["cost_details"]["upstream_inference_cost"].as_f64();
    let dollars = match upstream {
        _ if usage["is_byok"] == true => cost + upstream?,
        Some(upstream) if cost == 0.0 => upstream,
        _ => cost,
    };
    Some(dollars).filter(|dollars| (0.0..1e6).contains(dollars))
}
