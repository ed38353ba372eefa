//! Templates for which there are no goldens, against Jinja2 itself; and our own templates for
//! Gemma files that have none, against Google's.

use std::io::{Seek, Write};
use std::path::Path;
use std::process::Command;

use edgeval_models::chat::openai::read_request;
use edgeval_models::format::{self, Prompter, Template};
use edgeval_models::weights::Checkpoint;
use serde_json::{Value, json};

use crate::published_files::without_template;
use crate::rendering::{exchange, source};
use crate::{json_lines, shared};

/// One for each of the goldens' scenarios.
fn contexts() -> Option<Vec<Value>> {
    let goldens = json_lines(&shared("chat/render-goldens.jsonl")?);
    let of_one_template = goldens.iter().filter(|it| it["template"] == "qwen3.jinja");
    Some(of_one_template.map(|it| it["context"].clone()).collect())
}

fn jinja2(template: &str, contexts: &[Value]) -> Option<Vec<Option<String>>> {
    let found = Command::new("python3")
        .args(["-c", "import jinja2"])
        .output();
    if !found.is_ok_and(|it| it.status.success()) {
        let note = b"skipped: the templates need `pip install jinja2`\n";
        std::io::stderr().write_all(note).unwrap();
        return None;
    }
    let mut input = tempfile::tempfile().unwrap();
    let asked = json!({"template": template, "contexts": contexts});
    input.write_all(asked.to_string().as_bytes()).unwrap();
    input.rewind().unwrap();
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/oracle/render.py");
    let output = Command::new("python3").arg(script).stdin(input).output();
    let output = output.unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{errors}");
    Some(serde_json::from_slice(&output.stdout).unwrap())
}

#[test]
fn templates_without_goldens_render_as_in_jinja2() {
    let Some(contexts) = contexts() else { return };
    for name in [
        "granite-4.0",
        "smollm3-3b-hub",
        "qwen2.5",
        "ministral-3-instruct",
        "lfm2.5-instruct",
        "lfm2.5-8b-a1b",
    ] {
        let source = source(name).unwrap();
        let Some(expected) = jinja2(&source, &contexts) else {
            return;
        };
        assert!(expected.iter().flatten().count() > 12, "{name}");
        let template = Template::new(&source).unwrap();
        for (context, expected) in contexts.iter().zip(expected) {
            // Jinja2 cannot loop over null, where minijinja can. A request never has null content.
            if expected.is_none() && context["messages"][1].get("content") == Some(&Value::Null) {
                continue;
            }
            assert_eq!(template.render(context).ok(), expected, "{name}: {context}");
        }
    }
}

#[test]
fn our_templates_for_bare_gemma_files_write_what_googles_do() {
    let Some(contexts) = contexts() else { return };
    let mut requests = vec![exchange(&json!({"to": ["Pisa", 1.5, null]}), "seat 12")];
    for context in &contexts {
        let Ok(mut request) = read_request(context) else {
            continue;
        };
        request.settings.thinking = context["enable_thinking"].as_bool();
        requests.push(request);
    }
    assert!(requests.len() > 15);
    for (model, googles) in [
        ("gemma3-text.gguf", "gemma3"),
        ("gemma4-edge.gguf", "gemma4-r4-2026-07-09-edge"),
        ("gemma4-unified.gguf", "gemma4-r4-2026-07-09-large"),
    ] {
        let file = without_template(model);
        let checkpoint = Checkpoint::open(file.path()).unwrap();
        let prompter = |source: &str| {
            let vocabulary = checkpoint.chat_files().unwrap().vocabulary;
            Prompter::new(format::detect(source).unwrap(), source, vocabulary).unwrap()
        };
        let ours = prompter(&checkpoint.chat_files().unwrap().template.unwrap());
        let theirs = prompter(&source(googles).unwrap());
        assert_eq!(ours.format().name(), theirs.format().name());
        for request in &requests {
            assert_eq!(
                ours.render(request).unwrap(),
                theirs.render(request).unwrap()
            );
        }
    }
}
