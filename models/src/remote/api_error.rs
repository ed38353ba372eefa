//! What a server means by an error. Services agree on no codes, so most of this goes by their
//! words.

use serde_json::Value;

use crate::json::{items, string};

const CONTEXT_FULL: [&str; 12] = [
    "exceed_context_size",
    "context size",
    "maximum context length",
    "context_length_exceeded",
    "exceeds the context window",
    "prompt is too long",
    "exceed context limit",
    "exceeds the maximum number of tokens",
    "longer than the context length",
    "exceeds the context length",
    "trying to keep the first",
    LOST_THE_PROMPT,
];
/// A template's complaint, once Ollama has dropped the user's message to make room.
const LOST_THE_PROMPT: &str = "no user query found in messages";
/// Ollama's, llama-server's and Groq's words for a call that their own parser gave up on.
const UNREADABLE_CALL: [&str; 4] = [
    "error parsing tool call",
    "failed to parse input at pos",
    "produced output that does not match",
    "tool_use_failed",
];
/// The same from Ollama's other parsers, with a status of 500. With 400, these are about the request.
const PARSER_ERRORS: [&str; 8] = [
    "failed to parse json: ",
    "failed to parse xml: ",
    "xml syntax error",
    "expected element type <",
    "empty function name",
    "mismatched arg_key and arg_value",
    "incomplete glm tool call",
    "tool call parsing failed",
];
const NO_CREDIT: [&str; 5] = [
    "spend_limit_reached",
    "insufficient_quota",
    "credit balance is too low",
    "billing_hard_limit",
    "credits are depleted",
];
const BAD_KEY: [&str; 3] = ["api_key_invalid", "api key not valid", "api key expired"];
const NOT_TAKEN: [&str; 12] = [
    "only works in",
    "is mandatory",
    "cannot be disabled",
    "invalid reasoning value",
    "to turn thinking off",
    "unsupported",
    "not support",
    "deprecated",
    "unknown",
    "unrecognized",
    "not permitted",
    "not allowed",
];

pub fn says(error_body: &str, signs: &[&str]) -> bool {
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

pub fn is_unreadable_call(status: u16, error_body: &str) -> bool {
    let body: Value = serde_json::from_str(error_body).unwrap_or_default();
    let is_parsers = match status {
        400 => says(error_body, &UNREADABLE_CALL),
        500 => says(error_body, &UNREADABLE_CALL) || says(&message(error_body), &PARSER_ERRORS),
        _ => false,
    };
    is_parsers && !body["error"].is_null()
}

pub fn lost_the_prompt(error_body: &str) -> bool {
    says(error_body, &[LOST_THE_PROMPT])
}

/// The reason, if a service's monitor has stopped this one conversation.
pub fn stop_reason(error_body: &str) -> Option<&'static str> {
    const REASON: &str = "misalignment_policy_violation";
    says(error_body, &[REASON]).then_some(REASON)
}

fn is_daily_quota(error_body: &str) -> bool {
    let body: Value = serde_json::from_str(error_body).unwrap_or_default();
    // Google's Chat Completions endpoint puts its error in a list.
    let error = &body.get(0).unwrap_or(&body)["error"];
    let mut violations = items(&error["details"]).flat_map(|it| items(&it["violations"]));
    violations.any(|it| string(&it["quotaId"]).contains("PerDay"))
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
        429 if is_daily_quota(error_body) => Some("the quota for the day is used up"),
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

/// Whether a gateway passes on the complaint of a strict mode that needs closed objects.
pub fn demands_strict_form(status: u16, error_body: &str) -> bool {
    let complaints = [
        "additionalproperties",
        "invalid schema",
        "invalid json schema",
    ];
    says(error_body, &complaints) && !is_unreadable_call(status, error_body)
}

/// Whether the server would not take a setting that these words name.
pub fn rejects_setting(error_body: &str, words: &[&str]) -> bool {
    says(error_body, words) && says(error_body, &NOT_TAKEN)
}
