//! `--schema` and `--system` as axes of a sweep.

use serde_json::{Value, json};

use crate::server::{Server, calling, completion, saying_no};
use crate::{Scratch, columns, lines, task_with, tiny_model};

/// `f` takes `trip`, which holds `from` and `to`, which each hold a `city`.
fn trip_task() -> Value {
    let object = |properties: Value| {
        let required = Vec::from_iter(properties.as_object().unwrap().keys().cloned());
        json!({"type": "object", "title": "T", "properties": properties, "required": required})
    };
    let place = object(json!({"city": {"type": "string"}}));
    let trip = object(json!({"from": place, "to": place}));
    let arguments = json!({"trip": {"from": {"city": "Pisa"}, "to": {"city": "Bari"}}});
    let expect = json!([{"name": "f", "arguments": arguments}]);
    let mut task = task_with("From Pisa to Bari", json!({"trip": trip}), expect);
    task["tools"][0]["function"]["parameters"]["required"] = json!(["trip"]);
    task
}

fn run_flat(arguments: Value) -> (Scratch, Value) {
    let scratch = Scratch::new();
    scratch.write("trip.jsonl", lines([trip_task()]));
    let server = Server::start(move |_| completion(calling("f", &arguments.to_string()), "stop"));
    let line = format!("run trip.jsonl --model {} --schema flat", server.compat());
    scratch.run(&line).ok();
    let shown = &server.take()[0].body["tools"][0]["function"]["parameters"]["properties"];
    let names = Vec::from_iter(shown.as_object().unwrap().keys());
    assert_eq!(names, ["trip_from_city", "trip_to_city"]);
    let episode = scratch.export().remove(0);
    (scratch, episode)
}

fn arguments(messages: &Value, at: usize) -> Value {
    let text = messages[at]["tool_calls"][0]["function"]["arguments"].as_str();
    text.unwrap().parse().unwrap()
}

#[test]
fn the_oracle_passes_every_suite_under_every_rewrite() {
    let scratch = Scratch::new();
    let rewrites = "as-is,clean,unwrapped,flat,example,clean+unwrapped+flat+example";
    let line =
        format!("run commuter nesting overclaim --model oracle --limit 7 --schema {rewrites}");
    scratch.run(&line).ok();
    let table = scratch.table();
    assert_eq!(table.len(), 3 * 6);
    assert!(table.iter().all(|row| row["score"] == 1.0), "{table:?}");
    assert_eq!(table[0]["schema"], "as-is");
    scratch.run(&line).ok().says("0 episodes to run");
    scratch
        .run("run nesting --model oracle --limit 7")
        .ok()
        .says("0 episodes to run");
    scratch
        .run("run nesting --model oracle --schema flatt")
        .fails(2, "did you mean `flat`");
}

#[test]
fn a_transcript_keeps_what_the_model_wrote_and_what_the_tool_got() {
    let written = json!({"trip_from_city": "Pisa", "trip_to_city": "Bari"});
    let (scratch, episode) = run_flat(written.clone());
    assert_eq!(episode["passed"], true);
    assert_eq!(arguments(&episode["shown"]["messages"], 1), written);
    assert_eq!(
        arguments(&episode["messages"], 1),
        trip_task()["expect"][0]["arguments"]
    );

    scratch.run("rescore").ok();
    assert_eq!(scratch.export(), std::slice::from_ref(&episode));
    let other = Scratch::new();
    other.write("all.jsonl", lines([episode.clone()]));
    other.run("import all.jsonl").ok();
    assert_eq!(other.export()[0]["shown"], episode["shown"]);
    assert_eq!(
        columns(&other.table(), &["schema", "score"]),
        json!([["flat", 1.0]])
    );
}

#[test]
fn findings_have_the_originals_paths() {
    let (_, episode) = run_flat(json!({"trip_from_city": "Pisa", "trip_to_city": "Rome"}));
    assert_eq!(episode["passed"], false);
    assert_eq!(episode["findings"][0]["path"], "$.trip.to.city");
}

#[test]
fn a_call_in_a_form_that_the_model_was_not_shown_fails() {
    let (scratch, episode) = run_flat(trip_task()["expect"][0]["arguments"].clone());
    assert_eq!(episode["passed"], false);
    assert_ne!(episode["findings"], json!([]));
    scratch.run("rescore").ok();
    assert_eq!(scratch.export()[0]["passed"], false);
}

#[test]
fn earlier_calls_and_their_errors_are_rewritten_too() {
    let mut task = trip_task();
    let earlier = json!({"trip": {"from": {"city": "Pisa"}, "to": {"city": "Bary"}}});
    let result = json!({"role": "tool", "content": "Error: trip.to.city is no city"});
    let messages = task["messages"].as_array_mut().unwrap();
    let success = json!({"role": "tool", "content": r#"{"error": null, "file": "trip.to.city"}"#});
    let call = calling("f", &earlier.to_string());
    messages.extend([call.clone(), result, call, success.clone()]);
    let scratch = Scratch::new();
    scratch.write("trip.jsonl", lines([task]));
    let server = Server::start(|_| saying_no(json!({})));
    let line = format!(
        "run trip.jsonl --model {} --schema unwrapped+flat",
        server.compat()
    );
    scratch.run(&line).ok();
    let messages = &server.take()[0].body["messages"];
    assert_eq!(
        arguments(messages, 1),
        json!({"from_city": "Pisa", "to_city": "Bary"})
    );
    assert_eq!(messages[2]["content"], "Error: to_city is no city");
    assert_eq!(messages[4]["content"], success["content"]);
}

#[test]
fn a_local_model_replays_under_a_rewrite() {
    let scratch = Scratch::new();
    scratch.link(&tiny_model("granite"));
    scratch.write("trip.jsonl", lines([trip_task()]));
    scratch.write("brief.txt", "Be brief.");
    let flags = "--schema as-is,clean+flat --system brief.txt --max-tokens 8";
    scratch
        .run(&format!("run trip.jsonl --model ./granite {flags}"))
        .ok();
    let table = scratch.table();
    assert!(table[0]["input_tokens"].as_u64() > table[1]["input_tokens"].as_u64());
    let replayed = scratch.run("replay --format json").ok().json();
    let results = columns(replayed.as_array().unwrap(), &["result"]);
    assert_eq!(results, json!([["identical"], ["identical"]]));
}

#[test]
fn each_system_prompt_has_a_row_that_goes_by_its_text() {
    let scratch = Scratch::new();
    scratch.write("trip.jsonl", lines([trip_task()]));
    scratch.write("none.txt", "");
    scratch.write("brief.txt", "Be brief.\nBe right.\n");
    scratch.write("copy.txt", "\u{feff}Be brief.\r\nBe right.");
    let server = Server::start(|_| saying_no(json!({})));
    let run = |flags: &str| {
        let line = format!("run trip.jsonl --model {} {flags}", server.compat());
        scratch.run(&line).ok();
        let firsts = server
            .take()
            .into_iter()
            .map(|it| it.body["messages"][0]["content"].to_string());
        let mut firsts = Vec::from_iter(firsts);
        firsts.sort();
        firsts
    };
    assert_eq!(
        run("--system none.txt --system brief.txt"),
        [r#""Be brief.\nBe right.""#, r#""From Pisa to Bari""#]
    );
    assert_eq!(
        columns(&scratch.table(), &["system"]),
        json!([[null], ["brief.txt"]])
    );
    assert!(run("--system copy.txt").is_empty());
    scratch.write("brief.txt", "Be long.");
    assert_eq!(run("--system brief.txt"), [r#""Be long.""#]);
    assert_eq!(scratch.table().len(), 3);
}
