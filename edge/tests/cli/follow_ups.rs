//! Tasks of several steps that need no server: follow-up turns, and canned results.

use edgeval_models::json::joined;
use serde_json::{Value, json};

use crate::answers::asking;
use crate::server::{Server, calling, completion, echo, saying};
use crate::{Scratch, columns, lines, task_with};

fn at(hour: u32) -> Value {
    json!([{"name": "f", "arguments": {"hour": hour}}])
}

/// The user says each of these hours in turn, and each turn expects the hour beside it.
fn booking(id: &str, turns: &[(&str, u32)]) -> Value {
    let follow_up = |(said, hour): &(&str, u32)| json!({"content": said, "expect": at(*hour)});
    let own = json!({
        "messages": [{"role": "user", "content": turns[0].0}],
        "follow_up_turns": turns[1..].iter().map(follow_up).collect::<Value>(),
    });
    joined(
        task_with(id, json!({"hour": {"type": "integer"}}), at(turns[0].1)),
        own,
    )
}

/// Books the hour that the user has just said, and is cut off if told to be.
fn booker() -> Server {
    Server::start(
        |asked| match (asked.last_message()["role"].as_str(), asked.last_text()) {
            (Some("user"), "cut") => completion(json!({"content": "I"}), "length"),
            (Some("user"), hour) => completion(
                calling("f", &format!(r#"{{"hour": {hour}}}"#)),
                "tool_calls",
            ),
            _ => saying("Booked."),
        },
    )
}

#[test]
fn the_result_names_the_first_turn_that_failed() {
    let tasks = [
        booking("a", &[("19", 19), ("18", 18), ("19", 19)]),
        booking("b", &[("19", 19), ("19", 18), ("1", 2)]),
        booking("c", &[("18", 19), ("19", 18)]),
        booking("d", &[("19", 19), ("cut", 18), ("17", 17)]),
    ];
    for options in ["", " --schema flat"] {
        let scratch = Scratch::new();
        scratch.write("s.jsonl", lines(tasks.clone()));
        scratch
            .run(&format!(
                "run s.jsonl --model {}{options}",
                booker().compat()
            ))
            .ok();
        let episodes = scratch.export();
        assert_eq!(
            columns(&episodes, &["passed", "marks", "ending"]),
            json!([
                [true, null, "answered"],
                [false, {"failed_turn": 2}, "answered"],
                [false, {"failed_turn": 1}, "answered"],
                [false, {"failed_turn": 2}, "cut_off"],
            ])
        );
        assert_eq!(
            episodes[1]["reason"],
            "turn 2 of 3: wrong_value: f $.hour has a wrong value; written 19; expected 18"
        );
        assert_eq!(episodes[0]["findings"], json!([]));
        let findings = episodes[1]["findings"].as_array().unwrap();
        assert_eq!(
            columns(findings, &["call", "expected"]),
            json!([[1, 18], [2, 2]])
        );
        assert_eq!(
            scratch.table()[0]["mark_failed_turn"],
            json!({"1": 1, "2": 2})
        );
        scratch.run("rescore").ok();
        assert_eq!(scratch.export(), episodes);
        scratch.run("suite check s.jsonl").ok();
    }
}

#[test]
fn each_judged_turn_gets_its_own_verdict() {
    let judge = Server::start(
        |asked| match asked.last_text().contains(r#"grade: "good""#) {
            true => saying("PASS"),
            false => saying("FAIL"),
        },
    );
    let turn = |said| json!({"content": said, "match": "judge", "rubric": "It is good."});
    let plain = json!({"content": "x", "match": "exact", "target": "x"});
    let first = json!({"match": "judge", "rubric": "It is good.", "follow_up_turns": [plain, turn("bad"), turn("good")]});
    let scratch = Scratch::new();
    scratch.write("s.jsonl", asking(1, "good", first).to_string());
    let models = format!("--model {} --judge {}", echo().compat(), judge.compat());
    scratch
        .run(&format!("run s.jsonl {models} --judge-repeats 3"))
        .ok();
    assert_eq!(scratch.export()[0]["marks"]["failed_turn"], 3);
    let questions = judge.take();
    assert_eq!(questions.len(), 9);
    let is_second = |it: &&crate::server::Asked| it.last_text().contains(r#"grade: "bad""#);
    let second = questions.iter().find(is_second).unwrap().last_text();
    assert!(
        second.contains("User: \"x\"\nAssistant: \"x\"\nUser: \"bad\""),
        "{second}"
    );
}

#[test]
fn a_call_gets_the_canned_result_that_fits_it() {
    let model = Server::start(|asked| {
        let hours = [1, 1, 1, 2, 9];
        match hours.get(asked.body["messages"].as_array().unwrap().len() / 2) {
            Some(hour) => completion(
                calling("f", &format!(r#"{{"hour": {hour}}}"#)),
                "tool_calls",
            ),
            None => saying("Done."),
        }
    });
    let results = json!([
        {"name": "f", "arguments": {"hour": 1}, "error": "Busy."},
        {"name": "f", "arguments": {"hour": {"$range": [1, 5]}}, "result": "early"},
        {"name": "f", "arguments": {"hour": 1}, "result": {"ok": true}},
    ]);
    let task = joined(
        booking("a", &[("?", 1)]),
        json!({"canned_results": results, "free": ["f"]}),
    );
    let scratch = Scratch::new();
    scratch.write("s.jsonl", task.to_string());
    let run = format!("run s.jsonl --model {}", model.compat());
    scratch.run(&run).ok();
    let episode = &scratch.export()[0];
    let told = episode["messages"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["role"] == "tool");
    assert_eq!(
        told.map(|it| it["content"].clone()).collect::<Value>(),
        json!([
            "Busy.",
            r#"{"ok":true}"#,
            r#"{"ok":true}"#,
            "early",
            "Error: nothing was found for these arguments."
        ])
    );
    assert_eq!(episode["passed"], true);
    scratch.run("suite check s.jsonl").ok();
    let limited = scratch
        .run(&format!("{run} --max-turns 2 --format json"))
        .ok()
        .json();
    assert_eq!(limited[0]["out_of_turns"], 1);
}

#[test]
fn adding_a_task_of_several_steps_runs_only_that_task() {
    let scratch = Scratch::new();
    let plain = task_with("plain", json!({}), json!([]));
    scratch.write("s.jsonl", plain.to_string());
    scratch.run("run s.jsonl --model oracle").ok();
    scratch.write(
        "s.jsonl",
        lines([plain, booking("a", &[("1", 1), ("2", 2)])]),
    );
    scratch
        .run("run s.jsonl --model oracle")
        .ok()
        .says("1 episode to run");
    assert_eq!(
        scratch.run("rescore --format json").ok().json()[0]["changed"],
        0
    );
    assert_eq!(columns(&scratch.table(), &["passed"]), json!([[2]]));
    scratch
        .feed("suite score s.jsonl", r#"{"id": "a", "calls": []}"#)
        .fails(2, "several turns");
}

#[test]
fn a_bad_follow_up_or_result_is_refused_with_its_line() {
    let cases = [
        (json!({"follow_up_turns": "no"}), "must be a list"),
        (
            json!({"follow_up_turns": [{"content": "no", "expect": [], "target": 1, "match": "exactly"}]}),
            "`match` as one of",
        ),
        (
            json!({"follow_up_turns": ["no"]}),
            "follow-up 1 needs the user's words",
        ),
        (
            json!({"follow_up_turns": [{"content": "no"}]}),
            "follow-up 1: `expect` is missing",
        ),
        (
            json!({"follow_up_turns": [{"content": "no", "expects": []}]}),
            "did you mean `expect`",
        ),
        (
            json!({"follow_up_turns": [{"content": "no", "expect": [{"name": "g"}]}]}),
            "no tool `g`",
        ),
        (
            json!({"canned_results": {"g": 1}}),
            "`canned_results`: there is no tool `g`",
        ),
        (
            json!({"canned_results": [{"name": "f"}]}),
            "a `result` or else an `error`",
        ),
        (
            json!({"canned_results": [{"name": "f", "arguments": {"hour": 2}, "result": 1}]}),
            "no result for the expected call",
        ),
    ];
    for (fields, message) in cases {
        let scratch = Scratch::new();
        scratch.write(
            "s.jsonl",
            format!("\n{}", joined(booking("a", &[("1", 1)]), fields)),
        );
        scratch
            .run("run s.jsonl --model oracle")
            .fails(2, "s.jsonl, line 2: ")
            .says(message);
    }
}

#[test]
fn a_refused_call_that_was_never_wanted_still_fails() {
    let results = json!([{"name": "f", "arguments": {"hour": 1}, "result": "ok"}]);
    let own = json!({"expect": [], "canned_results": results});
    let scratch = Scratch::new();
    scratch.write(
        "s.jsonl",
        joined(booking("a", &[("2", 2)]), own).to_string(),
    );
    scratch
        .run(&format!("run s.jsonl --model {}", booker().compat()))
        .ok();
    assert_eq!(
        scratch.export()[0]["reason"],
        "it tried to call `f` without need"
    );
    scratch.run("suite check s.jsonl").ok();
}

#[test]
fn a_turn_whose_answer_is_cut_off_is_the_one_that_failed() {
    let model = Server::start(|asked| match asked.last_message()["role"].as_str() {
        Some("user") => completion(calling("f", r#"{"hour": 1}"#), "tool_calls"),
        _ => completion(json!({"content": "I"}), "length"),
    });
    let scratch = Scratch::new();
    scratch.write("s.jsonl", booking("a", &[("1", 1), ("2", 2)]).to_string());
    scratch
        .run(&format!("run s.jsonl --model {}", model.compat()))
        .ok();
    assert_eq!(
        scratch.export()[0]["reason"],
        "turn 1 of 2: it did not finish, so the user never went on"
    );
}
