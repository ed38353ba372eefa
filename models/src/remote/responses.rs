//! OpenAI's Responses API. Nothing is stored there: each request carries the whole history.

use serde_json::{Value, json};

use super::{Protocol, Provider, as_received, count, list, object};
use crate::chat::{Effort, Finish, Message, Reply, Request, Settings, Tool, ToolCall, Usage};
use crate::json::{items, string};
use crate::schema::strict::{self, Dialect};

pub static OPENAI: Provider = Provider {
    name: "openai",
    reports_cost: false,
    key_variables: &["OPENAI_API_KEY"],
    service: Some(("https://api.openai.com/v1", "OPENAI_BASE_URL")),
    protocol: &Responses,
};

/// The API refuses a lower cap.
const MIN_TOKENS: usize = 16;

#[derive(Debug)]
struct Responses;

fn is_call(item: &Value) -> bool {
    item["type"] == "function_call"
}

/// The items as received, with each call as the server will take it back.
fn reply(reply: &Reply) -> Vec<Value> {
    let mut output: Vec<Value> = items(&as_received(reply)).cloned().collect();
    if output.is_empty() {
        if !reply.text.is_empty() {
            output.push(json!({"role": "assistant", "content": reply.text}));
        }
        output.extend(reply.calls.iter().map(
            |it| json!({"type": "function_call", "arguments": json!(it.arguments).to_string()}),
        ));
    }
    for (item, call) in output
        .iter_mut()
        .filter(|item| is_call(item))
        .zip(&reply.calls)
    {
        item["call_id"] = json!(call.id);
        item["name"] = json!(call.name);
        if call.arguments.is_empty() {
            item["arguments"] = "{}".into();
        }
    }
    output
}

fn input(message: &Message) -> Vec<Value> {
    match message {
        Message::System { content } => vec![json!({"role": "system", "content": content})],
        Message::User { content } => vec![json!({"role": "user", "content": content})],
        Message::Assistant(own) => reply(own),
        Message::Tool(result) => {
            vec![json!({
                "type": "function_call_output",
                "call_id": result.call_id,
                "output": result.content,
            })]
        }
    }
}

/// `strict` is always given, since this API would otherwise turn it on.
fn tool(tool: &Tool, constrained: bool) -> Value {
    let tight = if constrained {
        strict::tighten(&tool.parameters, Dialect::OpenAi)
    } else {
        None
    };
    let strict = tight.is_some();
    let parameters = tight.unwrap_or_else(|| tool.parameters.clone());
    json!({
        "type": "function",
        "name": tool.name,
        "description": tool.description,
        "parameters": parameters,
        "strict": strict,
    })
}

impl Protocol for Responses {
    fn path(&self, _: &str) -> String {
        "/responses".into()
    }

    fn resolve_settings(&self, asked: Settings) -> Settings {
        let effort = if asked.thinking == Some(false) {
            Some(Effort::None)
        } else {
            asked.effort
        };
        let samples = effort <= Some(Effort::None);
        Settings {
            temperature: if samples { asked.temperature } else { None },
            top_p: if samples { asked.top_p } else { None },
            max_tokens: asked.max_tokens.map(|cap| cap.max(MIN_TOKENS)),
            constrained: asked.constrained,
            effort,
            ..Settings::default()
        }
    }

    fn closes_objects(&self) -> bool {
        true
    }

    fn body(&self, model: &str, request: &Request) -> Value {
        let settings = &request.settings;
        object([
            ("model", model.into()),
            ("input", request.messages.iter().flat_map(input).collect()),
            (
                "tools",
                list(
                    request
                        .tools
                        .iter()
                        .map(|one| tool(one, settings.constrained)),
                ),
            ),
            ("temperature", json!(settings.temperature)),
            ("top_p", json!(settings.top_p)),
            ("max_output_tokens", json!(settings.max_tokens)),
            (
                "reasoning",
                json!(settings.effort.map(|effort| json!({"effort": effort}))),
            ),
            ("store", false.into()),
            ("include", json!(["reasoning.encrypted_content"])),
        ])
    }

    fn read(&self, request: &Request, response: &Value) -> Option<Reply> {
        let output = response["output"].as_array()?;
        let parts = |kind: &'static str, key: &'static str| {
            output
                .iter()
                .filter(move |item| item["type"] == kind)
                .flat_map(move |item| items(&item[key]))
        };
        let call = |item: &Value| {
            let mut call = ToolCall::written(
                string(&item["call_id"]),
                string(&item["name"]),
                item["arguments"].as_str()?,
            );
            if let Some(tool) = request
                .tools
                .iter()
                .find(|tool| request.settings.constrained && tool.name == call.name)
            {
                strict::loosen(&tool.parameters, &mut call.arguments);
            }
            Some(call)
        };
        let thoughts = parts("reasoning", "summary")
            .chain(parts("reasoning", "content"))
            .map(|part| string(&part["text"]));
        Some(Reply {
            text: parts("message", "content")
                .map(|part| string(&part["text"]) + &string(&part["refusal"]))
                .collect(),
            reasoning: thoughts.reduce(|all, one| format!("{all}\n\n{one}")),
            calls: output
                .iter()
                .filter(|item| is_call(item))
                .map(call)
                .collect::<Option<_>>()?,
            raw: Some(response["output"].to_string()),
            tokens: Vec::new(),
            finish: match (
                response["status"].as_str(),
                response["incomplete_details"]["reason"].as_str(),
            ) {
                (None | Some("completed"), _) => Finish::Stop,
                (Some("incomplete"), Some("max_output_tokens")) => Finish::Length,
                (Some("incomplete"), reason) => {
                    Finish::Other(reason.unwrap_or("incomplete").into())
                }
                _ => return None,
            },
            usage: Usage {
                input_tokens: count(response, "/usage/input_tokens"),
                output_tokens: count(response, "/usage/output_tokens"),
                reasoning_tokens: count(response, "/usage/output_tokens_details/reasoning_tokens"),
                cached_tokens: count(response, "/usage/input_tokens_details/cached_tokens"),
                cache_write_tokens: count(
                    response,
                    "/usage/input_tokens_details/cache_write_tokens",
                ),
                billed: None,
            },
        })
    }
}
