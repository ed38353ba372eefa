//! What a tool adds to every prompt, in tokens.

use edgeval_models::chat::{Tool, openai};
use edgeval_models::schema::Path;
use serde_json::json;

use super::rules::{NOISE, TOKENS};
use super::template::request;
use super::{Lints, Severity, Target};

/// For an estimate, where there is no tokenizer.
const BYTES_PER_TOKEN: usize = 4;
/// A field that costs this many tokens is named.
const COSTLY_FIELD: usize = 100;
/// Noise is reported once it is this share of a tool.
const NOISY_SHARE: f64 = 0.1;

fn prompt_tokens(target: &Target, tools: &[Tool]) -> Option<usize> {
    let Some(prompter) = &target.prompter else {
        let written = tools.iter().map(openai::write_tool);
        let bytes: usize = written.map(|it| it.to_string().len()).sum();
        return Some(bytes / BYTES_PER_TOKEN);
    };
    if target.has_tokenizer {
        Some(prompter.encode(&request(tools)).ok()?.len())
    } else {
        Some(prompter.render(&request(tools)).ok()?.len() / BYTES_PER_TOKEN)
    }
}

pub fn check(lints: &mut Lints, target: &Target) {
    // Beside another tool, so that the template's words on tools in general are not counted.
    let other = Tool {
        name: "other".into(),
        description: "Another tool.".into(),
        parameters: json!({"type": "object", "properties": {}}),
    };
    let without = prompt_tokens(target, std::slice::from_ref(&other)).unwrap_or(0);
    let cost = |tool: &Tool| {
        let with = prompt_tokens(target, &[other.clone(), tool.clone()])?;
        Some(with.saturating_sub(without))
    };
    let Some(tokens) = cost(lints.tool) else {
        return;
    };
    let about = if target.has_tokenizer { "" } else { "about " };
    let root = Path::root();
    let cleaned = lints.rewritten("clean");
    let changed = Some(cleaned.shown()).filter(|it| *it != lints.tool);
    let saved = tokens.saturating_sub(changed.and_then(cost).unwrap_or(tokens));
    let remedy = TOKENS.rewrite.filter(|_| saved > 0);
    let message = format!("the tool takes {about}{tokens} tokens");
    let lint = lints.add(&TOKENS, Severity::Info, &root, message);
    lint.tokens = Some(tokens);
    lint.rewrite = remedy;
    if saved > 0 && saved as f64 >= NOISY_SHARE * tokens as f64 {
        let message = format!("`clean` saves {about}{saved} of its {tokens} tokens");
        lints.add(&NOISE, Severity::Warning, &root, message);
    }

    let tool = lints.tool;
    let fields = tool.parameters["properties"]
        .as_object()
        .into_iter()
        .flatten();
    // No tokenizer has fewer than two bytes to a token in a schema.
    for (name, _) in fields.filter(|(_, it)| it.to_string().len() >= 2 * COSTLY_FIELD) {
        let mut smaller = tool.clone();
        if let Some(fields) = smaller.parameters["properties"].as_object_mut() {
            fields.shift_remove(name);
        }
        let own = tokens.saturating_sub(cost(&smaller).unwrap_or(tokens));
        if own >= COSTLY_FIELD {
            let message = format!("the field takes {about}{own} tokens");
            let lint = lints.add(&TOKENS, Severity::Info, &root.key(name), message);
            lint.tokens = Some(own);
            lint.rewrite = remedy;
        }
    }
}
