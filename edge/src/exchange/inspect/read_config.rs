//! How the model of an Inspect log was run.

use std::collections::BTreeMap;

use edgeval_models::chat::Settings;
use edgeval_models::digest::sha256;
use edgeval_models::json::items;
use serde_json::{Value, json};

use crate::exchange::imported::{self, name};

/// Config keys that `details` leaves out: they are in `Settings` already, or do not
/// distinguish one model setup from another.
const NO_DETAIL: [&str; 12] = [
    "temperature",
    "top_k",
    "top_p",
    "max_tokens",
    "reasoning_effort",
    "seed",
    "max_retries",
    "timeout",
    "attempt_timeout",
    "max_connections",
    "adaptive_connections",
    "cache",
];

/// The first value under any of `keys`, in a request or in its generation config.
fn sent<'a>(request: &'a Value, keys: &[&str]) -> Option<&'a Value> {
    let places = [
        "generation_config",
        "generationConfig",
        "config",
        "inferenceConfig",
        "options",
        "extra_body",
    ]
    .map(|it| &request[it]);
    [request]
        .into_iter()
        .chain(places)
        .flat_map(|place| keys.iter().map(move |key| &place[key]))
        .find(|it| !it.is_null())
}

/// Prefers the sampling settings in the logged request to those in the header, since
/// a provider may have dropped some of what was asked for.
pub fn settings(header: &Value, request: Option<&Value>) -> Settings {
    let asked = |key: &str| {
        let all = [
            &header["plan"]["config"][key],
            &header["eval"]["model_generate_config"][key],
        ];
        all.into_iter().find(|it| !it.is_null())
    };
    let used =
        |keys: &[&str]| request.map_or_else(|| asked(keys[0]), |request| sent(request, keys));
    let is_strict = |tool: &Value| tool["strict"] == true || tool["function"]["strict"] == true;
    Settings {
        temperature: used(&["temperature"]).and_then(Value::as_f64),
        top_k: used(&["top_k", "topK"])
            .and_then(Value::as_f64)
            .map(|count| count as usize),
        top_p: used(&["top_p", "topP"]).and_then(Value::as_f64),
        max_tokens: asked("max_tokens")
            .and_then(Value::as_u64)
            .map(|count| count as usize),
        effort: asked("reasoning_effort").and_then(|effort| effort.as_str()?.parse().ok()),
        constrained: request.is_some_and(|request| items(&request["tools"]).any(is_strict)),
        ..Settings::default()
    }
}

/// All else that can change a model's replies. Arguments may hold secrets, so only their hash is
/// kept.
pub fn details(header: &Value) -> String {
    let eval = &header["eval"];
    let steps = || items(&header["plan"]["steps"]);
    let config = [&eval["model_generate_config"], &header["plan"]["config"]]
        .into_iter()
        .filter_map(Value::as_object)
        .flatten();
    let config: BTreeMap<_, _> = config
        .filter(|(key, value)| !value.is_null() && !NO_DETAIL.contains(&key.as_str()))
        .collect();
    let (numbers, rest): (Vec<_>, Vec<_>) =
        config.into_iter().partition(|(_, value)| value.is_number());
    let mut arguments = json!([
        rest,
        eval["model_args"],
        steps().map(|step| &step["params"]).collect::<Vec<_>>()
    ]);
    arguments.sort_all_objects();
    let solvers = steps()
        .filter_map(|step| name(&step["solver"]))
        .collect::<Vec<_>>()
        .join("+");
    let own = name(&eval["metadata"]["edgeval"]["setup"])
        .unwrap_or_else(|| sha256(arguments.to_string())[..6].into());
    let numbers = numbers
        .into_iter()
        .map(|(key, value)| (key.clone(), value.to_string()));
    imported::details(numbers.chain([("solver".into(), solvers), ("config".into(), own)]))
}
