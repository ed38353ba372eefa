//! What Ollama's Chat Completions endpoint ignores or drops without a word.

use serde_json::{Value, json};

use super::http::Endpoint;
use crate::chat::{Effort, Finish, Message, Reply, Request, SchemaLoss, Settings, Tool, ToolCall};
use crate::format::losses;
use crate::json::items;
use crate::schema::inline::{inline_references, with_basic_keywords};
use crate::schema::standardize;

/// The keywords that it keeps at the top of a schema, and those that it keeps in a property.
const KEPT_AT_TOP: [&str; 4] = ["type", "items", "required", "properties"];
const KEPT_INSIDE: [&str; 7] = [
    "anyOf",
    "type",
    "items",
    "description",
    "enum",
    "properties",
    "required",
];
/// The schema revision at which it began to get schemas rewritten.
pub const SCHEMA_REVISION: u32 = 2;
/// An empty reply takes no more tokens than this.
const MAX_SILENT_TOKENS: usize = 4;

/// What is known of one model on an Ollama server.
#[derive(Clone, Default)]
pub struct Ollama {
    /// The hash of the model's files.
    pub digest: Option<String>,
    pub cannot_think: bool,
    /// Only gpt-oss has levels of effort. For any other model, each of them means "on".
    has_levels: bool,
}

fn api(base: &str, route: &str) -> String {
    format!("{}/api/{route}", base.trim_end_matches("/v1"))
}

async fn entry(endpoint: &Endpoint, base: &str, route: &str, id: &str) -> Option<Value> {
    let listing = endpoint.look_up(&api(base, route), None).await?;
    let is_it = |it: &&Value| it["name"] == id || it["name"] == format!("{id}:latest");
    items(&listing["models"]).find(is_it).cloned()
}

impl Ollama {
    /// `None` if the server is no Ollama. `id` is the model's in the server's listing.
    pub async fn ask(endpoint: &Endpoint, base: &str, id: &str) -> Option<Self> {
        // Each of Ollama's ids has a tag.
        if !id.contains(':') {
            return None;
        }
        let model = entry(endpoint, base, "tags", id).await?;
        let digest = model["digest"].as_str().filter(|it| !it.is_empty())?;
        let question = json!({"model": id});
        let shown = endpoint.look_up(&api(base, "show"), Some(&question)).await;
        let abilities = shown.unwrap_or_default()["capabilities"].take();
        Some(Self {
            digest: Some(digest.chars().take(12).collect()),
            cannot_think: abilities.is_array() && items(&abilities).all(|it| it != "thinking"),
            has_levels: model["details"]["family"] == "gptoss",
        })
    }

    /// For a server that gave no listing, and is known only by its reply.
    pub fn recognise(model: &str, response: &Value) -> Option<Self> {
        (response["system_fingerprint"] == "fp_ollama").then(|| Self {
            has_levels: model.contains("gpt-oss"),
            ..Self::default()
        })
    }

    /// The context that the model was loaded with.
    pub async fn context(endpoint: &Endpoint, base: &str, model: &str) -> Option<u64> {
        entry(endpoint, base, "ps", model).await?["context_length"].as_u64()
    }

    /// Only the settings that it heeds.
    pub fn resolve_settings(&self, asked: Settings) -> Settings {
        let thinking = asked.thinking.or(asked.effort.map(|it| it > Effort::None));
        let (thinking, effort) = if self.cannot_think {
            (None, None)
        } else if self.has_levels {
            // Such a model always thinks.
            (None, asked.effort.filter(|it| *it > Effort::None))
        } else {
            (thinking, None)
        };
        Settings {
            top_k: None,
            min_p: None,
            constrained: false,
            thinking,
            effort,
            ..asked
        }
    }
}

/// Its only switch for thinking is the effort.
pub fn switch_thinking(body: &mut Value, settings: &Settings) {
    if let (Some(on), Some(fields)) = (settings.thinking, body.as_object_mut()) {
        fields.shift_remove("chat_template_kwargs");
        let effort = if on { Effort::Medium } else { Effort::None };
        fields.insert("reasoning_effort".into(), json!(effort));
    }
}

/// A schema in the keywords that it keeps, as far as they can say the same.
pub fn schema(written: &Value) -> Value {
    with_basic_keywords(inline_references(&standardize(written)))
}

/// What is left of a schema once it has read it. It keeps `items` whole.
fn kept(schema: &Value, keywords: &[&str]) -> Value {
    let Some(mut schema) = schema.as_object().cloned() else {
        return schema.clone();
    };
    schema.retain(|keyword, _| keywords.contains(&keyword.as_str()));
    for (keyword, value) in &mut schema {
        let parts: Vec<&mut Value> = match (keyword.as_str(), value) {
            ("properties", Value::Object(fields)) => fields.values_mut().collect(),
            ("anyOf", Value::Array(branches)) => branches.iter_mut().collect(),
            _ => continue,
        };
        for part in parts {
            *part = kept(part, &KEPT_INSIDE);
        }
    }
    schema.into()
}

/// What it drops before its template sees the tools. The template may drop more.
pub fn schema_losses(tools: &[Tool]) -> crate::Result<Vec<SchemaLoss>> {
    let render = |tool: &Tool| Ok(kept(&tool.parameters, &KEPT_AT_TOP).to_string());
    let mut all = Vec::new();
    for tool in tools {
        let mut sent = tool.clone();
        sent.parameters = schema(&tool.parameters);
        // A reference that is left is recursive, and its target is never shown.
        if let Some(keywords) = sent.parameters.as_object_mut() {
            keywords.retain(|keyword, _| keyword != "$defs" && keyword != "definitions");
        }
        all.extend(losses::find(&sent, &render)?);
    }
    Ok(all)
}

/// Fewer tokens than any tokenizer makes of these messages. What the model itself said is left
/// out, since a template may not show it again.
fn fewest_tokens(messages: &[Message]) -> u64 {
    let count = |message: &Message| {
        let text = match message {
            Message::System { content } | Message::User { content } => content,
            Message::Tool(result) => &result.content,
            Message::Assistant(_) => return 0,
        };
        let words = text.split(|it: char| !it.is_alphanumeric());
        let tokens: usize = words.map(|word| word.len().div_ceil(16)).sum();
        tokens as u64 * 9 / 10
    };
    messages.iter().map(count).sum()
}

/// Whether a server counted too few tokens to have read the whole conversation.
pub fn is_undercounted(request: &Request, input_tokens: u64) -> bool {
    let messages = &request.messages;
    let last_counted = messages.iter().enumerate().rev().find_map(|(at, message)| {
        let tokens = message.reply()?.usage.input_tokens;
        (tokens > 0).then_some((at, tokens))
    });
    let fewest = match last_counted {
        Some((at, before)) => before.saturating_add(fewest_tokens(&messages[at..]).max(1)),
        None => fewest_tokens(messages),
    };
    (1..fewest).contains(&input_tokens)
}

/// Some of its parsers drop a call that they cannot read. All that shows is a reply that took
/// tokens and says nothing.
pub fn note_dropped_call(request: &Request, reply: &mut Reply) {
    let is_silent = reply.text.trim().is_empty() && reply.calls.is_empty();
    let most_for_thinking = reply.reasoning.as_ref().map_or(0, |it| it.len() / 2);
    let wrote_more = reply.usage.output_tokens > (most_for_thinking + MAX_SILENT_TOKENS) as u64;
    if is_silent && wrote_more && reply.finish == Finish::Stop && !request.tools.is_empty() {
        reply.calls.push(ToolCall::missed_by_server(String::new()));
    }
}
