//! Local models through the binary: tiny ones, and the real SmolLM2-135M.

use serde_json::{Value, json};

use crate::{Scratch, columns, tiny_model};

#[test]
fn smollm2_answers_token_for_token_as_in_transformers() {
    let expected = edgeval_models::files::read_json(&tiny_model("smollm2-135m.json")).unwrap();
    let request =
        json!({"messages": [{"role": "user", "content": expected["question"]}], "max_tokens": 64})
            .to_string();
    let scratch = Scratch::new();
    let response = scratch
        .feed(
            "model chat smollm2-135m --quant none --device cpu",
            &request,
        )
        .ok()
        .json();
    assert_eq!(response["choices"][0]["raw"], expected["reply"]);
    assert_eq!(
        (
            &response["usage"]["prompt_tokens"],
            &response["usage"]["completion_tokens"]
        ),
        (&expected["prompt_tokens"], &json!(64))
    );
    assert!(
        scratch
            .feed("model render smollm2-135m", &request)
            .ok()
            .out
            .ends_with("Give 3 reasons.<|im_end|>\n<|im_start|>assistant\n")
    );
}

#[test]
fn smollm2_takes_the_suite_and_lands_in_the_table() {
    let shared = Scratch::new();
    let alone = Scratch::new();
    let sweep =
        "run commuter --model smollm2-135m --device cpu --limit 1 --max-turns 2 --max-tokens 16";
    shared
        .run(&format!(
            "{sweep} --temperature 0,0.8 --repeats 2 --threads 2 --draft on"
        ))
        .ok()
        .says("3 episodes to run")
        .says("quantising");
    let rows = columns(
        &shared.table(),
        &[
            "model",
            "temperature",
            "episodes",
            "errored",
            "where",
            "quant",
            "calls",
            "joules",
        ],
    );
    assert_eq!(
        rows,
        json!([
            ["smollm2-135m", 0.0, 1, 0, "cpu", "q8_0", "native", null],
            ["smollm2-135m", 0.8, 2, 0, "cpu", "q8_0", "native", null]
        ])
    );

    let alone = alone.with("EDGEVAL_CACHE", shared.path("cache").display());
    assert!(
        !alone
            .run(&format!("{sweep} --temperature 0.8 --no-reuse --threads 3"))
            .ok()
            .err
            .contains("quantising")
    );
    let reference = alone.export();
    let fields = ["episode", "messages", "replies"];
    assert_eq!(
        columns(&reference, &fields),
        columns(&shared.export()[1..2], &fields)
    );
    assert!(reference[0]["usage"]["input_tokens"].as_u64().unwrap() > 800);
    let raw = reference[0]["replies"][0]["raw"].as_str().unwrap();
    assert!(!raw.is_empty());
}

#[test]
fn shards_resumes_threads_and_drafts_give_the_transcripts_of_lone_episodes() {
    let sweep = "run nesting --model gemma4-edge-Q4_0.gguf --device cpu --limit 4 --max-tokens \
        30 --temperature 0,0.3,1";
    let transcripts = |runs: &[&str]| {
        let scratch = Scratch::new();
        scratch.link(&tiny_model("gemma4-edge-Q4_0.gguf"));
        for options in runs.iter() {
            scratch.run(&format!("{sweep} {options}")).ok();
        }
        columns(&scratch.export(), &["episode", "messages", "replies"])
    };
    let pieces = [
        "--shard 2/2 --threads 3 --draft on",
        "--shard 1/2 --repeats 2 --kv-tokens 64 --draft off",
        "--repeats 3 --concurrency 5",
    ];
    let alone = transcripts(&["--repeats 3 --no-reuse --threads 1"]);
    assert_eq!(
        (alone.as_array().unwrap().len(), &transcripts(&pieces)),
        (28, &alone)
    );
}

#[test]
fn the_key_is_what_was_used_not_what_it_was_called() {
    let scratch = Scratch::new();
    scratch
        .link(&tiny_model("gemma4-unified"))
        .link(&tiny_model("gemma4-edge-Q4_0.gguf"));
    let run = |options: &str| {
        scratch.run(&format!(
            "run commuter --limit 1 --max-tokens 2 --model {options}"
        ))
    };
    run("gemma4-unified --quant none,q8_0,q4_0,q4_k --thinking on,off").ok();
    assert_eq!(
        columns(&scratch.table(), &["quant", "episodes"]),
        json!([["none", 1], ["q4_0", 1], ["q4_k", 1], ["q8_0", 1]])
    );
    // Greedy decoding uses no seed, repeat or filter, and a finished sweep loads no weights.
    assert!(
        !run("./gemma4-unified/ --seed 5 --repeats 3 --top-k 2")
            .ok()
            .says("0 episodes to run")
            .err
            .contains("memory:")
    );

    run("gemma4-unified --thinking on")
        .ok()
        .says("does not take --thinking");
    scratch.write("mute.jinja", "{# <|tool_call> #}hello");
    run("gemma4-unified --template mute.jinja").fails(2, "never shows the user's message");
    scratch.write(
        "other.jinja",
        "{# <|tool_call> #}{{ messages[-1].content }}",
    );
    for change in [
        "--temperature 1",
        "--temperature 1 --seed 1",
        "--context 4000",
        "--template other.jinja",
        "--call-format gemma3-json",
    ] {
        run(&format!("gemma4-unified {change}"))
            .ok()
            .says("1 episode to run");
    }
    assert!(scratch.run("table").ok().out.contains("prompted"));
    run("gemma4-edge-Q4_0.gguf --quant q8_0").fails(2, "already q4_0");
    run("gemma4-edge-Q4_0.gguf --context 20").ok();
    assert_eq!(scratch.table()[0]["context_full"], 1);
}

#[test]
fn what_the_template_drops_is_warned_of_and_recorded() {
    let scratch = Scratch::new();
    scratch.link(&tiny_model("gemma4-unified")).write(
        "names.jinja",
        "{# <|tool_call> #}{% for t in tools or [] %}{{ t.function.name }}{% endfor %}{{ \
         messages[-1].content }}",
    );
    scratch
        .run("run commuter --limit 1 --max-tokens 1 --model gemma4-unified --template names.jinja")
        .ok()
        .says("the property salva_itinerario $.tratte");
    assert!(
        scratch.export()[0]["schema_losses"]
            .as_array()
            .unwrap()
            .contains(&json!({"tool": "salva_itinerario", "path": "$.tratte", "keyword": null}))
    );
}

#[test]
fn logits_come_a_row_for_each_token_and_quantising_moves_them_a_little() {
    let scratch = Scratch::new();
    scratch.link(&tiny_model("llama"));
    let logits = |quant| {
        serde_json::from_value::<Vec<Vec<f32>>>(
            scratch
                .run(&format!(
                    "model logits llama --tokens 2,17,9 --quant {quant}"
                ))
                .ok()
                .json(),
        )
        .unwrap()
    };
    let exact = logits("none");
    assert_eq!((exact.len(), exact[0].len()), (3, 260));
    let [fine, coarse] = ["q8_0", "q4_0"].map(|quant| {
        edgeval_models::engine::selfcheck::difference(&exact.concat(), &logits(quant).concat())
    });
    assert!(
        0.0 < fine && fine < 0.03 && fine < coarse && coarse < 0.3,
        "{fine} {coarse}"
    );
    scratch
        .run("model logits llama --tokens 260")
        .fails(2, "outside the vocabulary");
}

#[test]
fn parse_and_list_give_json() {
    let scratch = Scratch::new();
    let parse = |raw| scratch.feed("model parse gemma4", raw).ok().json();
    assert_eq!(
        parse("Ok.<|tool_call>call:f{a:[1]}<tool_call|>\n"),
        json!({"calls": [{"name": "f", "arguments": {"a": [1]}}], "text": "Ok."})
    );
    assert_eq!(
        parse("<|tool_call>call:f{a=1}<tool_call|>"),
        json!({"error": "malformed", "position": 20, "expected": "`:`"})
    );
    let listed: Vec<Value> =
        serde_json::from_value(scratch.run("model list --format json").ok().json()).unwrap();
    assert!(
        listed
            .iter()
            .any(|model| model["name"] == "gemma-4-12b" && model["tested"] == false)
    );
    assert_eq!(
        scratch.run("suite list --format json").ok().json()[0]["name"],
        "commuter"
    );
}
