//! What a chat template drops from a tool, or garbles.

use std::cell::LazyCell;
use std::sync::LazyLock;

use edgeval_models::chat::{Message, Request, SchemaLoss, Tool};
use edgeval_models::format::Prompter;
use edgeval_models::schema::{Path, Schema, Step, simplify_schema};
use regex::Regex;
use serde_json::{Value, json};

use super::rules::{TEMPLATE_DROPS, TEMPLATE_FAILS, TEMPLATE_GARBLES};
use super::{Lints, Severity};
use crate::text::pattern;

/// Keywords that a right call can be written without, beside any that start with `x-`.
const HARMLESS: [&str; 11] = [
    "additionalProperties",
    "default",
    "deprecated",
    "discriminator",
    "example",
    "externalDocs",
    "propertyOrdering",
    "readOnly",
    "unevaluatedProperties",
    "writeOnly",
    "xml",
];
/// The rewrites that may bring back what is lost, the lightest first.
const REMEDIES: [&str; 2] = ["clean", "clean+flat"];

/// The shortest request with these tools.
pub fn request(tools: &[Tool]) -> Request {
    let content = "?".into();
    Request {
        messages: vec![Message::User { content }],
        tools: tools.to_vec(),
        ..Request::default()
    }
}

fn is_harmful(loss: &SchemaLoss) -> bool {
    let keyword = loss.keyword.as_deref().unwrap_or_default();
    !HARMLESS.contains(&keyword) && !keyword.starts_with("x-")
}

fn losses(prompter: &Prompter, tool: &Tool) -> Option<Vec<SchemaLoss>> {
    prompter.schema_losses(std::slice::from_ref(tool)).ok()
}

/// The places of the original at which something that matters is still lost under a rewrite.
fn lost_under(lints: &Lints, prompter: &Prompter, rewrite: &str) -> Vec<Path> {
    let rewritten = lints.rewritten(rewrite);
    let is_changed = rewritten.shown() != lints.tool;
    let Some(left) = is_changed
        .then(|| losses(prompter, rewritten.shown()))
        .flatten()
    else {
        return vec![Path::root()];
    };
    let harmful = left.iter().filter(|loss| is_harmful(loss));
    let original = |loss: &SchemaLoss| rewritten.original_path(&Path::parse(&loss.path));
    harmful.map(original).collect()
}

fn report_losses(lints: &mut Lints, prompter: &Prompter, lost: &[SchemaLoss]) {
    let left = LazyCell::new(|| REMEDIES.map(|it| lost_under(lints, prompter, it)));
    let remedy = |loss: &SchemaLoss| {
        let path = Path::parse(&loss.path);
        // Inlining a recursive reference only moves its loss further in.
        let is_reference = loss.keyword.as_deref() == Some("$ref");
        let remains = |it: &Path| path.is_within(it) || (is_reference && it.is_within(&path));
        let is_mended = |at: &usize| !left[*at].iter().any(remains);
        let mending = (0..REMEDIES.len()).find(is_mended);
        mending.map(|at| REMEDIES[at]).or(TEMPLATE_DROPS.rewrite)
    };
    let verdict = |loss: &SchemaLoss| match is_harmful(loss) {
        true => (Severity::Error, remedy(loss)),
        false => (Severity::Warning, None),
    };
    let verdicts: Vec<_> = lost.iter().map(verdict).collect();
    for (loss, (severity, rewrite)) in lost.iter().zip(verdicts) {
        let message = match &loss.keyword {
            // That is what a loss is called where a union is shown as one object.
            Some(keyword) if keyword == "dependentRequired" => {
                "the template shows it as optional, though some other fields or a branch require it"
                    .into()
            }
            Some(keyword) => format!("the template drops `{keyword}`"),
            None => "the template drops the whole field".into(),
        };
        let path = Path::parse(&loss.path);
        lints.add(&TEMPLATE_DROPS, severity, &path, message).rewrite = rewrite;
    }
}

/// Gemma's templates print `type` as if it were always one name.
fn garbled_types(lints: &mut Lints, prompt: &str) {
    static GARBLED: LazyLock<Regex> = LazyLock::new(|| pattern(r"type:<[^<>]+>(<[^<>]+>[,}]|\[')"));
    let plain = GARBLED
        .is_match(prompt)
        .then(|| simplify_schema(&lints.tool.parameters));
    let Some(Ok(plain)) = plain else { return };
    for place in Schema::of(&plain).places() {
        if !matches!(place.path.steps().last(), Some(Step::Key(_))) {
            continue;
        }
        let message = match place.node.keyword("type") {
            Some(Value::String(_)) => continue,
            Some(_) => "the template writes its types as one name, in the form of a Python list",
            None => "the template gives it an empty type",
        };
        lints.add(&TEMPLATE_GARBLES, Severity::Warning, &place.path, message);
    }
}

/// Whether a text is in the prompt as it is, or escaped as in a string of JSON or Python.
fn is_intact(text: &str, prompt: &str) -> bool {
    let in_json = json!(text).to_string();
    let in_json = &in_json[1..in_json.len() - 1];
    let in_python = in_json.replace("\\\"", "\"");
    let spellings = [
        text.trim(),
        in_json,
        &in_python,
        &in_python.replace('\'', "\\'"),
    ];
    spellings.iter().any(|it| prompt.contains(it))
}

fn garbled_texts(lints: &mut Lints, prompt: &str, lost: &[SchemaLoss]) {
    if !is_intact(&lints.tool.description, prompt) {
        let message = "the tool's description does not reach the prompt as it is written";
        lints.add(&TEMPLATE_GARBLES, Severity::Warning, &Path::root(), message);
    }
    let lost: Vec<Path> = lost.iter().map(|it| Path::parse(&it.path)).collect();
    for place in lints.tool.schema().places() {
        let choices = place.node.choices().unwrap_or_default();
        let texts = choices.iter().filter_map(Value::as_str);
        let mut texts = texts.chain([place.node.description()]);
        if let Some(text) = texts.find(|text| !is_intact(text, prompt))
            && !lost.iter().any(|it| place.path.is_within(it))
        {
            let start: String = text.chars().take(40).collect();
            let message = format!("the text {start:?} does not reach the prompt as it is written");
            lints.add(&TEMPLATE_GARBLES, Severity::Warning, &place.path, message);
        }
    }
}

pub fn check(lints: &mut Lints, prompter: &Prompter) {
    let render = |tool: &Tool| prompter.render(&request(std::slice::from_ref(tool)));
    let prompt = match render(lints.tool) {
        Ok(prompt) => prompt,
        Err(error) => {
            let works = |rewrite: &&str| render(lints.rewritten(rewrite).shown()).is_ok();
            let rewrite = REMEDIES.into_iter().find(works);
            let message = error.to_string();
            let lint = lints.add(&TEMPLATE_FAILS, Severity::Error, &Path::root(), message);
            lint.rewrite = rewrite;
            return;
        }
    };
    let lost = losses(prompter, lints.tool).unwrap_or_default();
    report_losses(lints, prompter, &lost);
    garbled_types(lints, &prompt);
    garbled_texts(lints, &prompt, &lost);
}
