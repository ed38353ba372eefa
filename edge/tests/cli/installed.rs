//! `model list` and `ollama:`, on the folders of other programs. `../peers/test_ollama.py` has a
//! store that Ollama itself made.

use serde_json::{Value, json};

use crate::{Scratch, columns, tiny_model};

fn home() -> Scratch {
    let scratch = Scratch::new();
    let folder = scratch.path("").display().to_string();
    scratch
        .with("HOME", folder)
        .with("HF_HUB_CACHE", "hub")
        .with("OLLAMA_MODELS", "ollama")
}

fn weights() -> Vec<u8> {
    std::fs::read(tiny_model("qwen3.gguf")).unwrap()
}

fn add_to_ollama(scratch: &Scratch, name: &str, layers: Value) {
    let manifest = json!({"schemaVersion": 2, "layers": layers}).to_string();
    scratch.write(&format!("ollama/manifests/{name}"), manifest);
}

#[test]
fn every_listed_model_runs_by_the_name_that_is_shown() {
    let scratch = home();
    scratch.write("hub/models--o--r/refs/main", "c0ffee");
    scratch.write("hub/models--o--r/snapshots/c0ffee/m-BF16.gguf", weights());
    scratch.write(".lmstudio/models/o/r/m.gguf", weights());
    scratch.write(".lmstudio/models/o/r/mmproj-m.gguf", weights());
    scratch.write(".lmstudio/models/o/r/broken.gguf", "half a download");
    scratch.write("ollama/blobs/sha256-aa", weights());
    let layer = json!({"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:aa"});
    add_to_ollama(&scratch, "registry.ollama.ai/library/q/4b", json!([layer]));
    add_to_ollama(&scratch, "hf.co/o/r/latest", json!([layer]));
    add_to_ollama(&scratch, "registry.ollama.ai/library/q/cloud", Value::Null);

    let listed = scratch.run("model list --format json").ok().json();
    let mut found = listed.as_array().unwrap().clone();
    found.retain(|model| model["source"] != "catalog");
    assert_eq!(
        columns(&found, &["source"]),
        json!([["hub"], ["ollama"], ["ollama"], ["lmstudio"]])
    );
    let logits = |name: &str| {
        let line = format!("model logits {name} --tokens 1,2 --offline --device cpu");
        scratch.run(&line).ok().out
    };
    let expected = logits("ollama/blobs/sha256-aa");
    for model in &found {
        assert_eq!(logits(model["name"].as_str().unwrap()), expected);
    }
    assert_eq!(logits("ollama:hf.co/o/r"), expected);
    let text = scratch.run("model list").ok().out;
    assert!(text.contains("ollama:q:4b") && text.contains("broken.gguf cannot be run"));

    let run = |name: &str| scratch.run(&format!("run nesting --model {name}"));
    run("ollama:q:4bb").fails(2, "did you mean `q:4b`");
    run("ollama:q:cloud").fails(2, "no GGUF weights");
}

#[test]
fn a_bare_name_of_ollamas_points_to_its_prefix() {
    let scratch = home();
    scratch
        .run("run nesting --model gemma4:e2b")
        .fails(2, "`ollama:gemma4:e2b`");
    scratch
        .run("run nesting --model ollama:gemma4:e2b")
        .fails(2, "run `ollama pull gemma4:e2b`");
}
