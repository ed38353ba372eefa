//! `compat:` against scripted loopback servers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use crate::server::{Server, calling, completion, response};
use crate::{Scratch, columns};

fn run(server: &Server, options: &str) -> String {
    format!("run commuter --model compat:m@{} {options}", server.url)
}

#[test]
fn each_mistake_is_answered_and_kept_as_written() {
    let mut replies = [
        (
            calling("cerca_fermata", "{\"nome\": 'Termini'}"),
            "tool_calls",
        ),
        (calling("cerca_fermata", "{\"nome\": \"Term"), "length"),
        (calling("cerca", "{}"), "tool_calls"),
        (
            calling(
                "salva_itinerario",
                r#"{"tratte": [{"corsa": 752, "da_fermata": "F1", "a_fermata": "F2"}]}"#,
            ),
            "tool_calls",
        ),
        (
            calling(
                "prossime_partenze",
                r#"{"fermata": "Termini", "dalle": "08:00"}"#,
            ),
            "tool_calls",
        ),
        (
            calling("cerca_fermata", r#"{"nome": "stazione  CINECITTA'"}"#),
            "tool_calls",
        ),
        (json!({"content": "\u{1b}[2Jdone\nPASSED"}), "stop"),
    ]
    .into_iter();
    let scratch = Scratch::new();
    let server = Server::start(move |_| {
        replies
            .next()
            .map(|(message, finish)| completion(message, finish))
            .unwrap()
    });
    scratch
        .run(&run(&server, "--limit 1 --temperature 0.6 --context 50"))
        .ok();

    let episode = scratch.export().remove(0);
    let messages = episode["messages"].as_array().unwrap();
    let results = messages
        .iter()
        .filter(|message| message["role"] == "tool")
        .map(|message| message["content"].as_str().unwrap());
    let expected = [
        "malformed: expected a value",
        "cut off",
        "no tool cerca",
        "$.tratte[0].corsa: 752 is not of type",
        "Usa cerca_fermata",
        "Cinecittà (linee A)",
    ];
    assert!(
        results
            .zip(expected)
            .all(|(result, expected)| result.contains(expected))
            && messages.len() == 15,
        "{messages:#?}"
    );
    assert_eq!(
        messages[2]["tool_calls"][0]["function"]["arguments"],
        "{\"nome\": 'Termini'}"
    );
    assert_eq!(
        columns(
            &scratch.table(),
            &["passed", "errored", "where", "context", "output_tokens"]
        ),
        json!([[0, 0, "compat", null, 49]])
    );

    let last = server.take().pop().unwrap();
    let body = &last.body;
    let call = &last.body["messages"][2]["tool_calls"][0];
    assert_eq!(
        (
            last.path.as_str(),
            &body["model"],
            &body["temperature"],
            body.get("top_p")
        ),
        ("/v1/chat/completions", &json!("m"), &json!(0.6), None)
    );
    assert_eq!(
        (&call["function"]["arguments"], &call["id"]),
        (&json!("{}"), &body["messages"][3]["tool_call_id"])
    );
    let leg =
        body["tools"][3]["function"]["parameters"]["properties"]["tratte"]["items"]["properties"]
            .as_object()
            .unwrap();
    assert_eq!(
        (
            body["tools"].as_array().unwrap().len(),
            json!(leg.keys().collect::<Vec<_>>())
        ),
        (5, json!(["corsa", "da_fermata", "a_fermata"]))
    );
    let shown = scratch
        .run(&format!("show {}", episode["episode"].as_str().unwrap()))
        .ok()
        .out;
    assert!(
        !shown.contains('\u{1b}') && !shown.contains("\nPASSED"),
        "{shown}"
    );
}

#[test]
fn an_outage_is_not_scored_and_the_next_run_retries_it() {
    let scratch = Scratch::new();
    let mended = Arc::new(AtomicBool::new(false));
    let is_mended = mended.clone();
    let mut faults = [
        response(503, "busy"),
        response(200, "<html>"),
        response(429, ""),
    ]
    .into_iter()
    .cycle();
    let server = Server::start(move |asked| {
        match asked.body.to_string().contains("Bologna") && !is_mended.load(Ordering::Relaxed) {
            true => faults.next().unwrap(),
            false => completion(json!({"content": "No."}), "stop"),
        }
    });
    let fields = ["episodes", "errored", "score", "temperature"];
    scratch
        .run(&run(&server, "--limit 1"))
        .fails(1, "1 episode errored");
    assert_eq!(
        (columns(&scratch.table(), &fields), server.take().len()),
        (json!([[1, 1, null, null]]), 4)
    );
    scratch
        .run(&run(&server, "--limit 3"))
        .fails(1, "after 4 attempts");
    assert_eq!(
        columns(&scratch.table(), &fields),
        json!([[3, 1, 0.0, null]])
    );
    mended.store(true, Ordering::Relaxed);
    scratch
        .run(&run(&server, "--limit 3"))
        .ok()
        .says("1 episode to run");
    assert_eq!(
        columns(&scratch.table(), &fields),
        json!([[3, 0, 0.0, null]])
    );
}

#[test]
fn a_cut_off_reply_and_a_full_context_are_endings_not_outages() {
    let full = response(400, r#"{"error": {"type": "exceed_context_size_error"}}"#);
    for (answer, ending) in [
        (full, "context_full"),
        (completion(json!({"content": "Well"}), "length"), "cut_off"),
    ] {
        let scratch = Scratch::new();
        let server = Server::start(move |_| answer.clone());
        scratch.run(&run(&server, "--limit 1")).ok();
        assert_eq!(
            columns(&scratch.table(), &[ending, "errored"]),
            json!([[1, 0]])
        );
    }
}

#[test]
fn a_refused_key_stops_that_model_and_is_stored_nowhere() {
    let scratch = Scratch::new()
        .with("COMPAT_API_KEY", "own-secret")
        .with("OPENAI_API_KEY", "other-secret");
    let server = Server::start(|asked| response(401, &asked.headers));
    let ran = scratch
        .run(&run(&server, "--model oracle --concurrency 1"))
        .fails(1, "401");
    let asked = server.take();
    assert!(
        asked.len() == 1
            && asked[0].headers.contains("bearer own-secret")
            && !asked[0].headers.contains("other-secret")
    );
    let stored =
        String::from_utf8_lossy(&std::fs::read(scratch.path("edgeval.db")).unwrap()).into_owned();
    assert!(![ran.err, ran.out, stored].concat().contains("own-secret"));
    assert_eq!(
        columns(&scratch.table(), &["passed", "errored"]),
        json!([[0, 1], [10, 0]])
    );
}

#[test]
fn tokens_that_a_server_does_not_count_are_unknown() {
    for (usage, counts) in [
        (json!(null), json!([[null, null]])),
        (json!({"prompt_tokens": 100}), json!([[100, null]])),
    ] {
        let server = Server::start(move |_| {
            let choice = json!({"message": {"content": "No."}, "finish_reason": "stop"});
            response(
                200,
                json!({"choices": [choice], "usage": usage}).to_string(),
            )
        });
        let scratch = Scratch::new();
        scratch.run(&run(&server, "--limit 1")).ok();
        assert_eq!(
            columns(&scratch.table(), &["input_tokens", "output_tokens"]),
            counts
        );
    }
}
