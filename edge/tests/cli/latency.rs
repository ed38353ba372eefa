//! What is timed, and what is never shown as a latency. No test here rests on the machine's speed.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::board::orin_nano;
use crate::server::{Server, refusal, saying};
use crate::{Scratch, columns, idle_tasks, tiny_model};

fn figure(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn a_local_model_is_timed_only_alone_and_always_afresh() {
    let scratch = orin_nano(7_000_000);
    scratch.link(&tiny_model("gemma4-edge-Q4_0.gguf"));
    let run = "run nesting --model gemma4-edge-Q4_0.gguf --device cpu --limit 3 --max-tokens 8 --temperature 1";
    let text = scratch.run(run).ok().out;
    assert!(!text.contains("Latency"));
    assert_eq!(scratch.table()[0]["latency"], Value::Null);
    let batched = columns(&scratch.export(), &["episode", "messages", "passed"]);
    std::fs::copy(scratch.path("edgeval.db"), scratch.path("batched.db")).unwrap();

    for _ in 0..2 {
        let ran = scratch
            .run(&format!("{run} --latency"))
            .ok()
            .says("3 episodes to run");
        assert!(ran.out.contains("cold prefix") && ran.out.contains("warm prefix"));
    }
    scratch.run("merge batched.db").ok();
    let episodes = scratch.export();
    assert_eq!(
        columns(&episodes, &["episode", "messages", "passed"]),
        batched
    );
    for timing in episodes
        .iter()
        .flat_map(|it| it["timings"].as_array().unwrap())
    {
        let seconds = figure(&timing["seconds"]);
        assert!((0.0..=seconds).contains(&figure(&timing["first_token_seconds"])));
        // The board draws 15 W, over a span that holds the reply.
        assert!(
            figure(&timing["joules"]) >= 15.0 * seconds * 0.999,
            "{timing}"
        );
    }
    let latency = &scratch.table()[0]["latency"];
    assert_eq!(
        [&latency["cold"]["replies"], &latency["warm"]["replies"]],
        [3, 3]
    );
    scratch
        .run(&format!("{run} --latency --no-reuse"))
        .fails(2, "cannot be used with");
}

#[test]
fn a_cold_prefix_is_computed_whole_and_a_warm_one_is_not() {
    // With sliding layers, with recurrent ones, and with neither.
    for model in ["gemma4-unified", "qwen35", "llama"] {
        let scratch = Scratch::new();
        scratch.link(&tiny_model(model));
        let messages = json!([
            {"role": "system", "content": "book a trip to pisa ".repeat(10)},
            {"role": "user", "content": "book"},
        ]);
        let task = json!({"id": 1, "messages": messages, "target": "x", "match": "exact"});
        scratch.write("s.jsonl", task.to_string());
        let options = "--device cpu --max-tokens 1 --draft off --latency";
        scratch
            .run(&format!("run s.jsonl --model {model} {options}"))
            .ok();
        let episode = &scratch.export()[0];
        let prompt = figure(&episode["usage"]["input_tokens"]);
        let computed = figure(&episode["run"]["measured"]["computed_tokens"]);
        // The warm-up and the cold request read it all, and a recurrent model's warm-up does so twice.
        let readings = if model.starts_with("qwen") { 3.0 } else { 2.0 };
        assert_eq!(
            (computed / prompt).round(),
            readings,
            "{model}: {computed} for {prompt}"
        );
    }
}

#[test]
fn a_served_request_is_timed_apart_from_its_retries() {
    let failing = Duration::from_millis(400);
    let answering = Duration::from_millis(50);
    let mut has_failed = false;
    let server = Server::start(move |_| {
        let is_first = !std::mem::replace(&mut has_failed, true);
        std::thread::sleep(if is_first { failing } else { answering });
        if is_first {
            refusal(503, "busy")
        } else {
            saying("No.")
        }
    });
    let scratch = Scratch::new();
    scratch.write("s.jsonl", idle_tasks(1));
    let run = format!("run s.jsonl --model {}", server.compat());
    let started = Instant::now();
    scratch.run(&run).ok();
    let without_retry = started.elapsed() - failing;
    let in_sweep = &scratch.table()[0]["latency"]["sweep"];
    let seconds = Duration::from_secs_f64(figure(&in_sweep["reply_seconds"]["median"]));
    assert!((answering..without_retry).contains(&seconds), "{seconds:?}");
    assert_eq!(in_sweep["retries"], 1);
    assert_eq!(in_sweep["first_token_seconds"], Value::Null);

    server.take();
    scratch.run(&format!("{run} --latency")).ok();
    assert_eq!(server.take().len(), 1);
    let latency = scratch.table()[0]["latency"].take();
    assert_eq!(
        latency.as_object().unwrap().keys().collect::<Vec<_>>(),
        ["alone"]
    );
}
