//! Any server that speaks Chat Completions: llama-server, Ollama, vLLM.

use async_trait::async_trait;
use serde_json::{Value, json};

use super::http::{Answer, Endpoint};
use crate::chat::{Finish, Reply, Request, Settings, Usage};
use crate::openai::{self, BadCalls};
use crate::{Error, Identity, Model, Origin, Result, bad_input, files};

/// Its own variable, so that no provider's key is ever sent to an arbitrary host.
const KEY_VARIABLE: &str = "COMPAT_API_KEY";
const CONCURRENCY: usize = 4;
/// How llama-server, vLLM and OpenAI-style servers say that a prompt does not fit.
const CONTEXT_FULL: [&str; 4] =
    ["exceed_context_size", "context size", "maximum context length", "context_length_exceeded"];

struct Compat {
    identity: Identity,
    model: String,
    endpoint: Endpoint,
}

/// `text` is `NAME@BASE_URL`.
pub fn open(text: &str) -> Result<Box<dyn Model>> {
    let usage =
        || bad_input!("a served model is written compat:NAME@BASE_URL, like compat:gemma@http://localhost:8080/v1");
    let at = text.find("@http").filter(|&at| at > 0).ok_or_else(usage)?;
    let (model, url) = (&text[..at], reqwest::Url::parse(&text[at + 1..]).map_err(|_| usage())?);
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
        return Err(bad_input!(
            "the address is stored with the results, so it cannot hold a login or a query; put a key in {KEY_VARIABLE}"
        ));
    }
    let base = url.as_str().trim_end_matches('/').trim_end_matches("/chat/completions");
    let base = if url.path() == "/" { format!("{base}/v1") } else { base.to_owned() };
    let origin = Origin::Remote { provider: "compat".into(), model: model.to_owned(), base_url: Some(base.clone()) };
    Ok(Box::new(Compat {
        identity: Identity { name: format!("compat:{text}"), origin },
        model: model.to_owned(),
        endpoint: Endpoint::new(format!("{base}/chat/completions"), files::variable(KEY_VARIABLE))?,
    }))
}

impl Compat {
    fn body(&self, request: &Request) -> Value {
        let Settings { temperature, top_k, top_p, min_p, max_tokens, thinking, constrained, context: _ } =
            request.settings;
        let messages: Value =
            request.messages.iter().map(|message| openai::write_message(message, BadCalls::Emptied)).collect();
        let mut tools: Vec<Value> = request.tools.iter().map(openai::write_tool).collect();
        tools.iter_mut().filter(|_| constrained).for_each(|tool| tool["function"]["strict"] = true.into());
        let fields = [
            ("model", json!(self.model)),
            ("messages", messages),
            ("tools", json!((!tools.is_empty()).then_some(tools))),
            ("temperature", json!(temperature)),
            ("top_k", json!(top_k)),
            ("top_p", json!(top_p)),
            ("min_p", json!(min_p)),
            ("max_tokens", json!(max_tokens)),
            ("chat_template_kwargs", json!(thinking.map(|on| json!({"enable_thinking": on})))),
            // 31 bits, which every server takes.
            ("seed", json!(request.draw.key() >> 33)),
        ];
        fields.into_iter().filter(|(_, value)| !value.is_null()).collect()
    }

    fn read(&self, request: &Request, response: &Value) -> Result<Reply> {
        let choice = &response["choices"][0];
        let unreadable = || {
            Error::Outage(format!(
                "the server's answer is not a chat completion: {}",
                self.endpoint.quote(&response.to_string())
            ))
        };
        let message = choice.get("message").filter(|message| message.is_object()).ok_or_else(unreadable)?;
        let mut reply = openai::read_reply(message).map_err(|_| unreadable())?;
        for index in 0..reply.calls.len() {
            let id = &reply.calls[index].id;
            if id.is_empty() || reply.calls[..index].iter().any(|earlier| earlier.id == *id) {
                reply.calls[index].id = request.call_id(index);
            }
        }
        let count = |pointer| response.pointer(pointer).and_then(Value::as_u64).unwrap_or(0);
        reply.usage = Usage {
            input_tokens: count("/usage/prompt_tokens"),
            output_tokens: count("/usage/completion_tokens"),
            reasoning_tokens: count("/usage/completion_tokens_details/reasoning_tokens"),
        };
        reply.finish = match choice["finish_reason"].as_str() {
            None | Some("stop" | "tool_calls") => Finish::Stop,
            Some("length") => Finish::Length,
            Some("error") => return Err(unreadable()),
            Some(other) => Finish::Other(other.to_owned()),
        };
        for malformed in reply.calls.iter_mut().filter_map(|call| call.malformed.as_mut()) {
            malformed.error.blame_model_if(reply.finish == Finish::Stop);
        }
        reply.raw = Some(message.to_string());
        Ok(reply)
    }
}

#[async_trait]
impl Model for Compat {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    /// The context is the server's own choice, and the request has no field for it.
    fn settle(&self, asked: &Settings) -> Result<Settings> {
        asked.check()?;
        Ok(Settings { context: None, temperature: asked.temperature.map(f64::abs), ..asked.clone() })
    }

    fn concurrency(&self) -> usize {
        CONCURRENCY
    }

    async fn reply(&self, request: &Request) -> Result<Reply> {
        match self.endpoint.post(&self.body(request)).await? {
            Answer::Json(response) => self.read(request, &response),
            Answer::Refused(cause) if CONTEXT_FULL.iter().any(|sign| cause.contains(sign)) => {
                Ok(Reply { finish: Finish::ContextFull, ..Reply::default() })
            }
            Answer::Refused(cause) => Err(Error::Outage(cause)),
        }
    }
}
