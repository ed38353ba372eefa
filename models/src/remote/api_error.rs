//! What a server means by an error. Services agree on no codes, so most of this goes by their
//! words.

use serde_json::Value;

const CONTEXT_FULL: [&str; 8] = [
    "exceed_context_size",
    "context size",
    "maximum context length",
    "context_length_exceeded",
    "exceeds the context window",
    "prompt is too long",
    "exceed context limit",
    "exceeds the maximum number of tokens",
];
/// Ollama's, llama-server's and Groq's words for a call that their own parser gave up on.
const UNREADABLE_CALL: [&str; 4] = [
    "error parsing tool call",
    "failed to parse input at pos",
    "produced output that does not match",
    "tool_use_failed",
];
const NO_CREDIT: [&str; 4] = [
    "insufficient_quota",
    "credit balance is too low",
    "billing_hard_limit",
    "credits are depleted",
];
const BAD_KEY: [&str; 3] = ["api_key_invalid", "api key not valid", "api key expired"];
const NOT_TAKEN: [&str; 7] = [
    "unsupported",
    "not support",
    "deprecated",
    "unknown",
    "unrecognized",
    "not permitted",
    "not allowed",
];

fn says(error_body: &str, signs: &[&str]) -> bool {
    let error_body = error_body.to_lowercase();
    signs.iter().any(|sign| error_body.contains(sign))
}

pub fn is_context_full(error_body: &str) -> bool {
    says(error_body, &CONTEXT_FULL)
}

/// Whether it is the room asked for the reply that does not fit.
pub fn mentions_max_tokens(error_body: &str) -> bool {
    says(
        error_body,
        &["max_tokens", "max_completion_tokens", "in the completion"],
    )
}

pub fn is_unreadable_call(error_body: &str) -> bool {
    says(error_body, &UNREADABLE_CALL)
        && serde_json::from_str::<Value>(error_body).is_ok_and(|body| !body["error"].is_null())
}

/// OpenRouter's answer where no host of the model takes all the settings. It does not say which.
pub fn is_unroutable(error_body: &str) -> bool {
    says(error_body, &["no endpoints found that can handle"])
}

/// Why every further request would fail too, if it would.
pub fn fatal_reason(status: u16, error_body: &str) -> Option<&'static str> {
    match status {
        _ if status == 402 || says(error_body, &NO_CREDIT) => Some("the account has no credit"),
        _ if status == 401 || says(error_body, &BAD_KEY) => Some("the key was refused"),
        // OpenRouter answers 403 to a single prompt that its moderation flags.
        403 if !says(error_body, &["flagged"]) => Some("the key has no access"),
        404 if !is_unroutable(error_body) => Some("the model or the address is unknown"),
        300..400 => Some("the address redirects, and keys are never sent on"),
        _ => None,
    }
}

/// The error's own sentence, out of the JSON around it.
pub fn message(error_body: &str) -> String {
    let body: Value = serde_json::from_str(error_body).unwrap_or_default();
    let error = &body["error"];
    [&error["failed_generation"], &error["message"], error]
        .into_iter()
        .find_map(Value::as_str)
        .unwrap_or(error_body)
        .to_owned()
}

/// Whether the server would not take a setting that these words name.
pub fn rejects_setting(error_body: &str, words: &[&str]) -> bool {
    says(error_body, words) && says(error_body, &NOT_TAKEN)
}
