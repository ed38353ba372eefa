//! `--lora`, as a sweep axis.

use serde_json::json;

use crate::{Scratch, columns, tiny_model};

const SWEEP: &str = "run nesting --limit 2 --max-tokens 6 --temperature 0 --device cpu";

fn with_files() -> Scratch {
    let scratch = Scratch::new();
    for name in ["llama", "qwen3", "llama-lora", "llama-lora.gguf"] {
        scratch.link(&tiny_model(name));
    }
    scratch
}

#[test]
fn each_adapter_gets_a_row_beside_its_base_that_compare_and_replay_find() {
    let scratch = with_files();
    scratch.run(&format!("{SWEEP} --model llama")).ok();
    let line = format!("{SWEEP} --model llama --model oracle --lora llama-lora");
    let both = format!("{line} --lora llama-lora.gguf");
    scratch
        .run(&both)
        .ok()
        .says("llama: 0 episodes to run, 2 already stored");
    assert_eq!(
        columns(&scratch.table(), &["model", "episodes"]),
        json!([
            ["llama", 2],
            ["llama+lora:llama-lora", 2],
            ["llama+lora:llama-lora.gguf", 2],
            ["oracle", 2],
        ])
    );
    let episodes = scratch.export();
    let written = |model: &str| -> Vec<_> {
        let own = episodes.iter().filter(|it| it["model"] == model);
        own.map(|it| &it["replies"][0]["raw"]).collect()
    };
    assert_ne!(written("llama"), written("llama+lora:llama-lora"));
    assert_eq!(
        written("llama+lora:llama-lora"),
        written("llama+lora:llama-lora.gguf")
    );

    let compared = scratch.run("compare llama llama+lora:llama-lora").ok();
    assert!(
        compared.out.contains("llama+lora:llama-lora"),
        "{compared:?}"
    );
    scratch.run("replay").ok().says("6 episodes, all identical");
}

#[test]
fn a_wrong_adapter_is_refused_before_anything_runs() {
    let scratch = with_files();
    let cases = [
        ("--model qwen3 --lora llama-lora", "another base model"),
        ("--model llama --lora none", "there is no adapter at `none`"),
        ("--model oracle --lora llama-lora", "needs a local model"),
        ("--model llama-lora", "give this with --lora"),
    ];
    for (flags, message) in cases {
        scratch.run(&format!("{SWEEP} {flags}")).fails(2, message);
    }
    assert!(!scratch.path("edgeval.db").exists());
}
