//! Every pass is earned, and every failure is the model's.

use serde_json::{Value, json};

use crate::server::{Server, calling, completion, refusal, response};
use crate::{Scratch, case, columns, idle_tasks, lines, task_with, tiny_model};

fn score(tasks: &str, calls: &str) -> Vec<Value> {
    let scratch = Scratch::new();
    scratch.write("a.jsonl", tasks);
    scratch.feed("suite score a.jsonl", calls).ok().lines()
}

fn score_case(name: &str) -> Vec<Value> {
    score(
        &case(&format!("{name}/a.jsonl")),
        &case(&format!("{name}/a.calls.jsonl")),
    )
}

/// The verdict on arguments, which are given as text so that no digit is lost.
fn judge(properties: Value, expected: &str, written: &str) -> Value {
    let task = task_with("t", properties, json!([{"name": "f", "arguments": "?"}]));
    let call = format!(r#"{{"id": "t", "calls": [{{"name": "f", "arguments": {written}}}]}}"#);
    score(&task.to_string().replace(r#""?""#, expected), &call).remove(0)
}

/// The episodes of these tasks, on a server that always gives this answer.
fn serve(tasks: &str, answer: Vec<u8>) -> (Scratch, Vec<Value>) {
    let server = Server::start(move |_| answer.clone());
    let scratch = Scratch::new();
    scratch.write("a.jsonl", tasks);
    scratch
        .run(&format!("run a.jsonl --model {}", server.compat()))
        .ok();
    let episodes = scratch.export();
    (scratch, episodes)
}

fn findings(verdict: &Value) -> Value {
    columns(verdict["findings"].as_array().unwrap(), &["class", "at"])
}

#[test]
fn only_a_finished_reply_passes_and_the_table_says_why_the_others_did_not() {
    let text = json!({"content": "Well"});
    let nothing = json!({"choices": [{"message": {"content": null}}]});
    let cases = [
        (response(200, nothing.to_string()), "2 stopped: empty"),
        (completion(text.clone(), "length"), "2 cut off"),
        (
            completion(text.clone(), "content_filter"),
            "2 stopped: content_filter",
        ),
        (
            completion(json!({"refusal": "No."}), "stop"),
            "2 stopped: refusal",
        ),
        (
            refusal(400, "the request exceeds the available context size"),
            "2 context full",
        ),
        (
            refusal(400, "the input length exceeds the context length"),
            "2 context full",
        ),
        (
            refusal(400, "Trying to keep the first 9000 tokens"),
            "2 context full",
        ),
        (
            refusal(500, "No user query found in messages."),
            "2 context full",
        ),
        (
            refusal(403, "misalignment_policy_violation"),
            "2 stopped: misalignment",
        ),
    ];
    for (answer, why) in cases {
        let (scratch, _) = serve(&idle_tasks(2), answer);
        let counts = columns(&scratch.table(), &["passed", "errored", "unfinished"]);
        assert_eq!(counts, json!([[0, 0, 2]]), "{why}");
        assert!(scratch.run("table").out.contains(why), "{why}");
    }
    for finish in ["stop", "eos", "END_TURN"] {
        let (_, episodes) = serve(&idle_tasks(1), completion(text.clone(), finish));
        assert_eq!(episodes[0]["passed"], true, "{finish}");
    }
}

#[test]
fn a_local_model_with_no_room_to_reply_passes_nothing() {
    let scratch = Scratch::new();
    scratch.write("a.jsonl", case("no-reply/a.jsonl"));
    scratch.link(&tiny_model("qwen3.gguf"));
    scratch
        .run("run a.jsonl --model qwen3.gguf --context 4")
        .ok();
    let counts = columns(&scratch.table(), &["passed", "context_full"]);
    assert_eq!(counts, json!([[0, 10]]));
}

#[test]
fn a_call_that_the_server_left_in_the_text_is_malformed() {
    let tasks = case("served-call-in-content/a.jsonl");
    let json_call = r#"{"name": "water", "arguments": {"plant": "fern"}}"#;
    let in_text = [
        case("served-call-in-content/a.txt"),
        format!("<tool_call>\n{json_call}\n</tool_call>"),
        format!("Sure.\n```json\n{json_call}\n```"),
        r#"[TOOL_CALLS]water[ARGS]{"plant": "fern"}"#.into(),
        "<function=water><parameter=plant>fern</parameter></function>".into(),
        "[water(plant='fern')]".into(),
        "<|tool_call_begin|>functions.water:0<|tool_call_argument_begin|>{}".into(),
    ];
    for text in in_text {
        let (_, episodes) = serve(&tasks, completion(json!({"content": text}), "stop"));
        assert_eq!(
            findings(&episodes[0]),
            json!([["malformed", "$"]]),
            "{text}"
        );
        assert!(
            episodes[0]["reason"]
                .as_str()
                .unwrap()
                .contains("server's parser")
        );
    }
    let (_, dropped) = serve(
        &idle_tasks(1),
        completion(json!({"content": ""}), "tool_calls"),
    );
    assert_eq!(dropped[0]["passed"], false);
    let texts = [
        (
            r#"<tool_call>{"name": "f", "arguments": {}}</tool_call>"#,
            false,
        ),
        ("<tool_call>[]</tool_call>", true),
        ("Qwen writes <tool_call> before a call.", true),
        (
            r#"<think><tool_call>{"name": "f"}</tool_call></think>No."#,
            true,
        ),
        (r#"{"name": "Ada", "arguments": 2}"#, true),
    ];
    for (text, passes) in texts {
        let (_, episodes) = serve(&idle_tasks(1), completion(json!({"content": text}), "stop"));
        assert_eq!(episodes[0]["passed"], passes, "{text}");
    }
}

#[test]
fn a_call_that_was_tried_is_never_read_as_text() {
    let scratch = Scratch::new();
    let parse =
        |format: &str, raw: &str| scratch.feed(&format!("model parse {format}"), raw).json();
    let call = r#"{"name": "water", "parameters": {"plant": "fern"}}"#;
    let tried = [
        ("qwen3", case("tried-call-is-text/a.txt")),
        ("llama3", format!("```json\n{call}\n```")),
        (
            "llama3",
            format!(r#"{{"type": "function", "function": {call}}}"#),
        ),
        ("llama3", call.replace("name", "function")),
        ("gemma3-json", format!(r#"{{"function": {call}}}"#)),
    ];
    for (format, raw) in tried {
        assert_eq!(parse(format, &raw)["error"], "malformed", "{raw}");
    }
    let draft = format!("{} And so", case("tried-call-is-text/a.txt"));
    assert_eq!(parse("qwen3", &draft)["calls"], json!([]));
}

#[test]
fn a_rejected_call_and_a_servers_other_forms_are_read() {
    let rejected: Value = serde_json::from_str(&case("rejected-call-undiagnosed/a.json")).unwrap();
    let tasks = case("rejected-call-undiagnosed/a.jsonl");
    let (_, episodes) = serve(&tasks, response(400, rejected["body"].to_string()));
    assert_eq!(findings(&episodes[0]), json!([["flattened", "$.kinds"]]));
    assert_eq!(
        findings(&episodes[0]),
        findings(&score_case("rejected-call-undiagnosed")[0])
    );

    let tasks = case("served-thinking-parts/a.jsonl");
    let parts: Value = serde_json::from_str(&case("served-thinking-parts/a.json")).unwrap();
    let (_, episodes) = serve(&tasks, completion(parts["message"].clone(), "tool_calls"));
    assert_eq!(episodes[0]["passed"], true);
    assert_eq!(
        episodes[0]["messages"][1]["reasoning_content"],
        "The hall lamp, level 30."
    );

    let mut numbered = calling("set_lamp", r#"{"room": "hall", "level": 30}"#);
    numbered["tool_calls"][0]["id"] = json!(7);
    let older = json!({"function_call": numbered["tool_calls"][0]["function"]});
    for (message, finish) in [(numbered, "tool_calls"), (older, "function_call")] {
        assert_eq!(
            serve(&tasks, completion(message, finish)).1[0]["passed"],
            true
        );
    }
}

#[test]
fn every_digit_of_a_long_integer_counts() {
    let wrong = &score_case("big-integers")[0];
    assert_eq!(findings(wrong), json!([["wrong_value", "$.iccid"]]));

    let [one, next] = ["89390100001234567891", "89390100001234567892"];
    let pair = |a: &str, b: &str| format!(r#"{{"a": {a}, "b": {b}}}"#);
    let cases = [
        (pair(one, next), pair(one, next), true),
        (pair(one, next), pair(next, one), false),
        (pair(one, "1"), pair("8.939010000123457e19", "1"), false),
        (
            pair("1234567890123456789", "1"),
            pair("1.2345678901234568e18", "1"),
            false,
        ),
        (
            pair("1234567890123456789", "1"),
            pair("1234567890123456789", "1.0"),
            true,
        ),
    ];
    for (expected, written, passes) in cases {
        let integers = json!({"a": {"type": "integer"}, "b": {"type": "integer"}});
        assert_eq!(
            judge(integers, &expected, &written)["passed"],
            passes,
            "{written}"
        );
    }

    for (digits, passes) in [(one, true), (next, false)] {
        let arguments = format!(r#"{{"iccid": {digits}}}"#);
        let mut message = calling("suspend_sim", "?");
        message["reasoning_content"] = json!(format!("It is {one}."));
        let body = json!({"choices": [{"message": message}]}).to_string();
        for written in [json!(arguments).to_string(), arguments] {
            let answer = response(200, body.replace(r#""?""#, &written));
            assert_eq!(
                serve(&case("big-integers/a.jsonl"), answer).1[0]["passed"],
                passes,
                "{written}"
            );
        }
    }
}

#[test]
fn a_format_is_checked_under_every_draft_unless_the_task_spells_the_value_out() {
    for verdict in score_case("format-by-draft") {
        assert_eq!(verdict["passed"], false);
        assert_eq!(findings(&verdict), json!([["constraint", "$.day"]]));
    }
    let any = r#"{"x": {"$any": true}}"#;
    let formats = [
        ("date-time", "2026-10-14T10:00:00+02:00", "2026-10-14 10:00"),
        ("time", "18:30:00", "6pm"),
        ("email", "ada@example.org", "ada"),
        ("uuid", "123e4567-e89b-12d3-a456-426614174000", "123"),
    ];
    for (format, right, wrong) in formats {
        let properties = json!({"x": {"type": "string", "format": format}});
        let like = json!({"x": {"$like": wrong.to_uppercase()}}).to_string();
        let [right, wrong] = [right, wrong].map(|text| json!({"x": text}).to_string());
        let cases = [
            (any, &right, true),
            (any, &wrong, false),
            (&wrong, &wrong, true),
            (&like, &wrong, true),
        ];
        for (expected, written, passes) in cases {
            let verdict = judge(properties.clone(), expected, written);
            let is_clean = findings(&verdict) == json!([]);
            assert_eq!(
                (&verdict["passed"], is_clean),
                (&json!(passes), passes),
                "{verdict}"
            );
        }
    }
    let branches = ["date", "date-time"].map(|it| json!({"type": "string", "format": it}));
    let verdict = judge(
        json!({"x": {"oneOf": branches}}),
        any,
        r#"{"x": "2026-10-14"}"#,
    );
    assert_eq!(verdict["passed"], true);

    let scratch = Scratch::new();
    scratch.write("a.jsonl", case("format-by-draft/a.jsonl"));
    scratch.run("suite check a.jsonl").ok();
}

#[test]
fn like_keeps_what_a_number_means_and_ignores_how_text_is_encoded() {
    assert_eq!(
        columns(&score_case("like-digits"), &["passed"]),
        json!([[false], [false], [false], [false]])
    );
    let power = judge(
        json!({"x": {}}),
        r#"{"x": {"$like": "x^2"}}"#,
        r#"{"x": "x*2"}"#,
    );
    assert_eq!(power["passed"], false);
    let alike = [
        ("x^2 + 3*x", "x**2+3x"),
        ("Forlì", "forli\u{300}"),
        ("New York", "New\u{a0}York"),
        ("2^3", "2 ** 3"),
        ("555-1234", "555 1234"),
        ("2026/10/14", "2026-10-14"),
        ("April 1, 2026", "april 1 2026"),
    ];
    for (expected, written) in alike {
        let expected = json!({"x": {"$like": expected}}).to_string();
        let verdict = judge(
            json!({"x": {}}),
            &expected,
            &json!({"x": written}).to_string(),
        );
        assert_eq!(verdict["passed"], true, "{written}");
    }
}

#[test]
fn an_argument_that_is_left_out_may_be_written_with_its_default() {
    let leg = json!({"properties": {"to": {}, "seats": {"type": "integer", "default": 1}}});
    let properties = json!({
        "unit": {"type": "string", "default": "C"},
        "tags": {"type": "array", "default": []},
        "legs": {"type": "array", "items": leg},
    });
    let cases = [
        (
            r#"{"unit": "C", "tags": [], "legs": [{"to": "a", "seats": 1}]}"#,
            true,
        ),
        (r#"{"unit": "F", "legs": [{"to": "a"}]}"#, false),
        (r#"{"legs": [{"to": "a", "seats": 2}]}"#, false),
    ];
    for (written, passes) in cases {
        let verdict = judge(properties.clone(), r#"{"legs": [{"to": "a"}]}"#, written);
        assert_eq!(
            (&verdict["passed"], findings(&verdict) == json!([])),
            (&json!(passes), passes)
        );
    }
    let verdict = judge(properties, r#"{"unit": "F"}"#, r#"{"unit": "C"}"#);
    assert_eq!(verdict["passed"], false);
}

#[test]
fn a_task_that_ends_with_its_answer_does_not_show_it() {
    let mut task = task_with(
        "t",
        json!({"x": {}}),
        json!([{"name": "f", "arguments": {"x": 41}}]),
    );
    let asked = task["messages"][0].clone();
    let call = calling("f", r#"{"x": 41}"#);
    let result = json!({"role": "tool", "content": "ok"});
    let thanks = json!({"role": "assistant", "content": "Done."});
    let cases = [
        (json!([asked, call]), 1),
        (json!([asked, call, result, thanks]), 1),
        (json!([asked, call, result, asked]), 4),
    ];
    for (messages, shown) in cases {
        task["messages"] = messages;
        let (_, episodes) = serve(&task.to_string(), completion(thanks.clone(), "stop"));
        assert_eq!(episodes[0]["given"], shown);
    }
}

#[test]
fn an_unknown_matcher_and_an_option_given_twice_are_named() {
    let scratch = Scratch::new();
    let task = |id, schema| {
        let expect = json!([{"name": "f", "arguments": {"x": [{"$regexp": "^a"}]}}]);
        task_with(id, json!({"x": {"type": "array", "items": schema}}), expect)
    };
    let query = task("query", json!({"type": "object"}));
    scratch.write("query.jsonl", query.to_string());
    let checked = scratch.run("suite check query.jsonl");
    checked.ok().says("line 1: `$regexp` is no matcher");
    scratch.write(
        "a.jsonl",
        lines([query, task("text", json!({"type": "string"}))]),
    );
    scratch
        .run("suite check a.jsonl")
        .fails(2, "line 2: there is no matcher `$regexp`");

    scratch.write("b.jsonl", case("mcq-shapes/a.jsonl"));
    scratch
        .run("suite tasks mcq --set data=a.jsonl --set data=b.jsonl")
        .ok()
        .says("--set data is given twice, so `b.jsonl` is used and `a.jsonl` is not");
    scratch
        .run("suite tasks mcq --set mcq.data=b.jsonl --set data=a.jsonl")
        .ok()
        .says("so `b.jsonl` is used");
}

#[test]
fn json_output_cannot_drive_the_terminal() {
    let text = "a\u{9b}b\u{202e}c";
    let tasks = task_with(text, json!({}), json!([])).to_string();
    let (scratch, episodes) = serve(&tasks, completion(json!({"content": text}), "stop"));
    let one = format!(
        "show {} --format json",
        episodes[0]["episode"].as_str().unwrap()
    );
    let commands = [
        "export",
        "show --format json",
        "table --by task --format json",
        "suite tasks a.jsonl",
        &one,
    ];
    for command in commands {
        let out = scratch.run(command).ok().out;
        assert!(
            out.contains(r"a\u009bb\u202ec") && !out.contains(['\u{9b}', '\u{202e}']),
            "{command}"
        );
    }
    assert_eq!(episodes[0]["task"], text);
}
