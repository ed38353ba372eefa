//! `-v`, `RUST_LOG` and `--log`.

use serde_json::json;

use crate::server::{Server, completion, response};
use crate::{Scratch, tiny_model};

const KEY: &str = "sk-a-secret-that-no-log-may-hold";
const RETRY: &str = "retrying a request";
const END: &str = "an episode ended";

/// Fails every other request, with an error that repeats the key.
fn careless_server() -> Server {
    let mut requests = 0;
    Server::start(move |asked| {
        requests += 1;
        if requests % 2 == 1 {
            response(503, format!("too busy for {}", asked.headers))
        } else {
            completion(json!({"content": "No."}), "stop")
        }
    })
}

/// Runs two episodes, and gives standard error.
fn run(scratch: &Scratch, flags: &str) -> String {
    let server = careless_server();
    let line = format!(
        "run nesting --model compat:m@{} --limit 2 --concurrency 1 {flags}",
        server.url
    );
    let said = scratch.run(line.trim()).ok().err;
    assert!(server.take()[0].headers.contains(KEY));
    said
}

fn with_key() -> Scratch {
    Scratch::new()
        .with("COMPAT_API_KEY", KEY)
        .with("RUST_LOG", "")
}

#[test]
fn the_log_file_has_each_retry_and_each_end_but_no_key() {
    let scratch = with_key();
    let said = run(&scratch, "--log night.log");
    assert!(!said.contains(RETRY) && !said.contains(END), "{said}");
    run(&scratch, "--log night.log");

    let log = std::fs::read_to_string(scratch.path("night.log")).unwrap();
    assert_eq!(log.matches(RETRY).count(), 4, "{log}");
    assert_eq!(log.matches(END).count(), 4, "{log}");
    assert!(log.contains("503: too busy") && !log.contains(KEY), "{log}");
    for line in log.lines() {
        let time = line.split(' ').next().unwrap();
        assert!(chrono::DateTime::parse_from_rfc3339(time).is_ok(), "{line}");
    }
}

#[test]
fn the_flag_shows_all_and_the_variable_what_it_names() {
    for (said, retries, ends) in [
        (run(&with_key(), "-v"), 2, 2),
        (run(&with_key().with("RUST_LOG", "trace"), ""), 2, 2),
        (
            run(&with_key().with("RUST_LOG", "edgeval_models=debug"), ""),
            2,
            0,
        ),
    ] {
        assert_eq!(said.matches(RETRY).count(), retries, "{said}");
        assert_eq!(said.matches(END).count(), ends, "{said}");
        assert!(!said.contains(KEY), "{said}");
    }
}

#[test]
fn an_eviction_is_logged() {
    let scratch = Scratch::new();
    scratch.link(&tiny_model("qwen3.gguf"));
    let task = |word: &str| {
        let messages = json!([{"role": "user", "content": word.repeat(60)}]);
        json!({"id": word, "messages": messages, "tools": [], "expect": []}).to_string()
    };
    scratch.write("own.jsonl", ["a ", "b ", "c ", "d "].map(task).join("\n"));
    scratch
        .run(
            "run own.jsonl --model ./qwen3.gguf --device cpu --max-tokens 2 --context 256 \
             --kv-tokens 256 --concurrency 1 -v",
        )
        .ok()
        .says("evicted a prefix from the KV cache");
}

#[test]
fn a_log_that_cannot_be_written_or_is_a_store_is_refused() {
    let scratch = Scratch::new();
    scratch.run("run nesting --model lazy --limit 1").ok();
    let store = std::fs::read(scratch.path("edgeval.db")).unwrap();
    scratch.run("table --log edgeval.db").fails(2, "is a store");
    assert_eq!(std::fs::read(scratch.path("edgeval.db")).unwrap(), store);
    scratch
        .run("table --log nowhere/night.log")
        .fails(2, "cannot write the log");
}
