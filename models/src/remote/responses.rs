//! OpenAI's Responses API. Nothing is stored there: each request carries the whole history.

use serde_json::{Value, json};

use super::{Extra, Outgoing, Protocol, Provider, as_received, count, list, object};
use crate::chat::{Effort, Finish, Message, Reply, Request, Settings, Tool, ToolCall, Usage};
use crate::json::{items, string};
use crate::schema::strict::Dialect;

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
fn tool((tool, strict): (&Tool, bool)) -> Value {
    json!({
        "type": "function",
        "name": tool.name,
        "description": tool.description,
        "parameters": tool.parameters,
        "strict": strict,
    })
}

impl Protocol for Responses {
    fn path(&self, _: &str) -> String {
        "/responses".into()
    }

    fn resolve_settings(&self, _: &str, asked: Settings) -> Settings {
        // Some models reason only if they are given an effort.
        let effort = match asked.thinking {
            Some(false) => Some(Effort::None),
            Some(true) => asked.effort.or(Some(Effort::Medium)),
            None => asked.effort,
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

    fn strict_dialect(&self, _: &str) -> Option<Dialect> {
        Some(Dialect::OpenAi)
    }

    /// An organisation must be verified to get summaries.
    fn extras(&self) -> &'static [Extra] {
        &[Extra {
            pointer: "/reasoning/summary",
            words: &["reasoning.summary", "reasoning summaries"],
        }]
    }

    fn body(&self, model: &str, outgoing: &Outgoing) -> Value {
        let request = &outgoing.request;
        let settings = &request.settings;
        let reasoning = settings.effort.map(|effort| {
            let summary = (effort > Effort::None).then_some("auto");
            object([("effort", json!(effort)), ("summary", json!(summary))])
        });
        object([
            ("model", model.into()),
            ("input", request.messages.iter().flat_map(input).collect()),
            ("tools", list(outgoing.tools().map(tool))),
            ("temperature", json!(settings.temperature)),
            ("top_p", json!(settings.top_p)),
            ("max_output_tokens", json!(settings.max_tokens)),
            ("reasoning", json!(reasoning)),
            // With this, reasoning comes back encrypted, to be sent again.
            ("store", false.into()),
        ])
    }

    fn usage(&self, response: &Value) -> Usage {
        let tokens = |kind: &str| count(response, &format!("/usage/{kind}_tokens"));
        Usage {
            input_tokens: tokens("input"),
            output_tokens: tokens("output"),
            reasoning_tokens: tokens("output_tokens_details/reasoning"),
            cached_tokens: tokens("input_tokens_details/cached"),
            cache_write_tokens: tokens("input_tokens_details/cache_write"),
            billed: None,
        }
    }

    fn read(&self, _: &Request, response: &Value) -> Option<Reply> {
        let output = response["output"].as_array()?;
        let parts = |kind: &'static str, key: &'static str| {
            output
                .iter()
                .filter(move |item| item["type"] == kind)
                .flat_map(move |item| items(&item[key]))
        };
        let call = |item: &Value| {
            Some(ToolCall::written(
                string(&item["call_id"]),
                string(&item["name"]),
                item["arguments"].as_str()?,
            ))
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
                _ if parts("message", "content").any(|part| part["type"] == "refusal") => {
                    Finish::Other("refusal".into())
                }
                (None | Some("completed"), _) => Finish::Stop,
                (Some("incomplete"), Some("max_output_tokens")) => Finish::Length,
                (Some("incomplete"), reason) => {
                    Finish::Other(reason.unwrap_or("incomplete").into())
                }
                _ => return None,
            },
            usage: self.usage(response),
        })
    }
}
