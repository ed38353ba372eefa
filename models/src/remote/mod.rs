//! Models behind an HTTP API. A provider is one module and one line in [`ALL`].
//!
//! A `Protocol` only translates. [`Remote`] does what all have in common: it gives tools names that
//! every service takes, posts with retries, and learns which settings the server refuses.

mod address;
mod anthropic;
mod api_error;
mod client;
mod completions;
mod extras;
mod gemini;
mod http;
mod listing;
mod missed_calls;
mod names;
mod ollama;
mod rejected_settings;
mod responses;

use serde_json::Value;

pub use self::client::Remote;
use self::extras::Extra;
pub use self::http::{RetryPolicy, ran_out_of_retries};
use crate::chat::{Reply, Request, Settings, Tool, Usage};
use crate::schema::strict::{self, Dialect};

#[deprecated = "kept for older programs"]
#[doc(hidden)]
pub use crate::compat::remote::*;

/// Every provider.
pub static ALL: &[&Provider] = &[
    &responses::OPENAI,
    &anthropic::ANTHROPIC,
    &gemini::GEMINI,
    &completions::OPENROUTER,
    &completions::COMPAT,
];

/// A service, or a kind of server.
#[derive(Debug)]
pub struct Provider {
    /// The prefix in `PROVIDER:MODEL`.
    pub name: &'static str,
    /// Whether each response says what it cost.
    pub reports_cost: bool,
    /// The first that is set holds the key.
    key_variables: &'static [&'static str],
    /// The service's address and the variable that overrides it; `None` where the model's name has
    /// one.
    service: Option<(&'static str, &'static str)>,
    protocol: &'static dyn Protocol,
}

/// Whether the provider of this name is a server of the user's own, which may well be free.
pub fn is_self_hosted(name: &str) -> bool {
    ALL.iter()
        .any(|provider| provider.name == name && provider.service.is_none())
}

/// The variables that hold any provider's key.
pub(crate) fn key_variables() -> impl Iterator<Item = &'static str> {
    ALL.iter()
        .flat_map(|provider| provider.key_variables)
        .copied()
}

/// Whether a model is known to take one of these settings and ignore it.
pub(crate) fn ignores_any(model: &str, settings: &Settings) -> bool {
    gemini::without_ignored(model, settings.clone()) != *settings
}

/// A stored reply as it would be read today; `None` if it would be an outage.
pub(crate) fn reread(provider: &str, tools: &[Tool], mut reply: Reply) -> Option<Reply> {
    let Some(provider) = ALL.iter().find(|it| it.name == provider) else {
        return Some(reply);
    };
    let names = names::Names::new(tools, provider.protocol.needs_plain_parameters());
    let request = Request {
        tools: tools.to_vec(),
        ..Request::default()
    };
    reply = provider.protocol.reread(&names.outward(&request), reply)?;
    missed_calls::read_rejected(&mut reply);
    for call in &mut reply.calls {
        names.inward(call);
    }
    Some(reply)
}

/// A request, in the form that its server takes.
struct Outgoing {
    request: Request,
    /// For each tool, whether it goes in strict mode.
    is_strict: Vec<bool>,
    /// The strict form that those were rewritten to, if any.
    dialect: Option<Dialect>,
}

impl Outgoing {
    fn tools(&self) -> impl Iterator<Item = (&Tool, bool)> {
        self.request
            .tools
            .iter()
            .zip(self.is_strict.iter().copied())
    }
}

trait Protocol: std::fmt::Debug + Sync {
    /// What follows the base address.
    fn path(&self, model: &str) -> String;

    fn headers(&self, key: Option<&str>) -> Vec<(&'static str, String)> {
        key.map(|key| ("authorization", format!("Bearer {key}")))
            .into_iter()
            .collect()
    }

    /// The settings that [`Protocol::body`] will send.
    fn resolve_settings(&self, model: &str, asked: Settings) -> Settings;

    fn highest_temperature(&self) -> f64 {
        2.0
    }

    /// Whether parameters, and not only tools, must have plain names.
    fn needs_plain_parameters(&self) -> bool {
        false
    }

    /// Whether a schema must be one object at the top, with every keyword that OpenAI demands.
    fn needs_one_object(&self) -> bool {
        true
    }

    /// The form that constrained decoding needs its schemas in, if it does not take any.
    fn strict_dialect(&self, _model: &str) -> Option<Dialect> {
        None
    }

    /// The last schema revision at which this schema went otherwise in strict mode.
    fn strict_revision(&self, schema: &Value, dialect: Dialect) -> u32 {
        strict::revision(schema, dialect)
    }

    /// The fields of its requests that some servers refuse, and that no row names.
    fn extras(&self) -> &'static [Extra] {
        &[]
    }

    fn body(&self, model: &str, outgoing: &Outgoing) -> Value;

    fn usage(&self, response: &Value) -> Usage;

    /// `None` if the response is not of this protocol, or holds no reply.
    fn read(&self, request: &Request, response: &Value) -> Option<Reply>;

    /// Applies to a stored reply the corrections that [`Protocol::read`] has had.
    fn reread(&self, _request: &Request, reply: Reply) -> Option<Reply> {
        Some(reply)
    }
}

/// Reads a response as each provider's, and sends each reply back in a further request.
#[cfg(fuzzing)]
pub fn read_and_replay(request: &Request, response: &Value) -> Vec<Reply> {
    let replay = |provider: &&Provider| {
        let reply = provider.protocol.read(request, response)?;
        let mut next = request.clone();
        next.messages
            .push(crate::chat::Message::Assistant(reply.clone()));
        let outgoing = Outgoing {
            request: names::Names::new(&next.tools, true).outward(&next),
            is_strict: vec![false; next.tools.len()],
            dialect: None,
        };
        provider.protocol.body("model", &outgoing);
        Some(reply)
    };
    ALL.iter().filter_map(replay).collect()
}

/// An object of the fields that are not null.
fn object<const N: usize>(fields: [(&str, Value); N]) -> Value {
    fields
        .into_iter()
        .filter(|(_, value)| !value.is_null())
        .collect()
}

/// A list, or null in place of an empty one.
fn list(items: impl IntoIterator<Item = Value>) -> Value {
    Some(items.into_iter().collect::<Vec<_>>())
        .filter(|items| !items.is_empty())
        .into()
}

/// A token count; 0 where the server gave none, which prices and tables take for unknown.
fn count(response: &Value, pointer: &str) -> u64 {
    response
        .pointer(pointer)
        .and_then(Value::as_u64)
        .unwrap_or(0)
}

/// What the server itself sent for this reply; null for one that came with the task.
fn as_received(reply: &Reply) -> Value {
    reply
        .raw
        .as_deref()
        .and_then(|raw| serde_json::from_str(raw).ok())
        .unwrap_or_default()
}

/// 31 bits, which every server takes.
fn seed(request: &Request) -> Value {
    (request.draw.key() >> 33).into()
}

/// Joins neighbours with one role, each given as that role and its parts.
fn merge_same_role(
    all: impl Iterator<Item = (&'static str, Vec<Value>)>,
    parts_key: &str,
) -> Value {
    let all: Vec<_> = all.filter(|(_, parts)| !parts.is_empty()).collect();
    let turn = |run: &[(&str, Vec<Value>)]| {
        object([
            ("role", run[0].0.into()),
            (
                parts_key,
                run.iter().flat_map(|(_, parts)| parts.clone()).collect(),
            ),
        ])
    };
    all.chunk_by(|a, b| a.0 == b.0).map(turn).collect()
}
