//! Reads a request, and refuses the known fields that would change the reply and cannot be
//! honoured.

use std::hash::{BuildHasher, RandomState};
use std::sync::Once;

use edgeval_models::chat::{Request, Settings, openai};
use edgeval_models::{Model, Result, bad_input};
use serde_json::{Value, json};
use tracing::info;

const MAX_STOPS: usize = 16;
const MAX_STOP_LENGTH: usize = 256;

/// The server's own settings.
pub struct Policy {
    /// The cap on a prompt and its reply together.
    pub context: Option<usize>,
    /// For requests that do not say.
    pub thinking: Option<bool>,
    /// Likewise.
    pub temperature: Option<f64>,
    /// Overrides the requests' `strict`.
    pub constrained: Option<bool>,
}

/// Where a request wants its reply cut.
pub struct ReplyLimits {
    pub stops: Vec<String>,
    /// Whether it takes only the first call.
    pub one_call: bool,
}

pub struct CompletionRequest {
    pub id: String,
    pub request: Request,
    pub limits: ReplyLimits,
    pub streams: bool,
    pub streams_usage: bool,
}

fn refuse_unsupported(body: &Value) -> Result<()> {
    let harmless = [
        ("n", vec![json!(1)]),
        ("logprobs", vec![json!(false)]),
        ("frequency_penalty", vec![json!(0), json!(0.0)]),
        ("presence_penalty", vec![json!(0), json!(0.0)]),
        ("repetition_penalty", vec![json!(1), json!(1.0)]),
        ("repeat_penalty", vec![json!(1), json!(1.0)]),
        ("top_logprobs", vec![json!(0)]),
        ("logit_bias", vec![json!({})]),
        ("response_format", vec![json!({"type": "text"})]),
        ("tool_choice", vec![json!("auto"), json!("none")]),
        ("stream", vec![json!(true), json!(false)]),
        ("functions", vec![json!([])]),
        ("continue_final_message", vec![json!(false)]),
        ("add_generation_prompt", vec![json!(true)]),
        ("grammar", vec![json!("")]),
        ("json_schema", vec![json!({})]),
        ("structured_outputs", vec![json!({})]),
        ("guided_json", vec![json!({})]),
        ("guided_regex", vec![json!("")]),
        ("guided_choice", vec![json!([])]),
        ("guided_grammar", vec![json!("")]),
    ];
    match harmless
        .iter()
        .find(|(field, values)| !body[field].is_null() && !values.contains(&body[field]))
    {
        Some((field, values)) => Err(bad_input!(
            "`{field}` is not supported, other than as one of {}",
            json!(values)
        )),
        None => Ok(()),
    }
}

fn stops(stop: &Value) -> Result<Vec<String>> {
    let all = if stop.is_string() {
        json!([stop])
    } else {
        stop.clone()
    };
    let all = serde_json::from_value::<Option<Vec<String>>>(all)
        .map(Option::unwrap_or_default)
        .ok();
    all.filter(|all| {
        all.len() <= MAX_STOPS
            && all
                .iter()
                .all(|one| (1..=MAX_STOP_LENGTH).contains(&one.len()))
    })
    .ok_or_else(|| {
        bad_input!("`stop` must be up to {MAX_STOPS} texts of 1 to {MAX_STOP_LENGTH} bytes")
    })
}

impl CompletionRequest {
    pub fn read(body: &Value, policy: &Policy, model: &dyn Model) -> Result<Self> {
        let mut request = openai::read_request(body)?;
        refuse_unsupported(body)?;
        let asked = &request.settings;
        let fresh = || RandomState::new().hash_one(0);
        if asked.constrained && policy.constrained.is_none() {
            static TOLD: Once = Once::new();
            TOLD.call_once(|| {
                info!(
                    "note: a client sent `strict`, so its calls are held to \
                their schemas; --decoding free measures their errors instead"
                )
            });
        }
        let thinking = asked
            .thinking
            .or(asked
                .effort
                .map(|it| it > edgeval_models::chat::Effort::None))
            .or(policy.thinking);
        let constrained = policy.constrained.unwrap_or(asked.constrained);
        request.settings = model.resolve_settings(&Settings {
            context: policy.context,
            temperature: asked.temperature.or(policy.temperature),
            thinking,
            constrained,
            ..asked.clone()
        })?;
        // With no seed, a client's repeats must be independent.
        request.draw.seed = if body["seed"].is_null() {
            fresh()
        } else {
            request.draw.seed
        };
        request.draw.turn = request.replies().count() as u32;
        request.tools.retain(|_| body["tool_choice"] != "none");
        Ok(Self {
            id: format!("chatcmpl-{:016x}", fresh()),
            request,
            limits: ReplyLimits {
                stops: stops(&body["stop"])?,
                one_call: body["parallel_tool_calls"] == false,
            },
            streams: body["stream"] == true,
            streams_usage: body["stream_options"]["include_usage"] == true,
        })
    }
}
