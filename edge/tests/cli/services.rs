//! What each service refuses, ignores or drops, from mocks that do as its documentation says.

use serde_json::{Value, json};

use crate::server::{Asked, Server, calling, completion, refusal, response, saying_no};
use crate::{Ran, Scratch, case, columns, idle_tasks, lines, task_with};

/// A plain reply in the protocol that was asked.
fn plain(asked: &Asked) -> Vec<u8> {
    let body = match asked.path.rsplit(['/', ':']).next().unwrap() {
        "messages" => json!({"content": [{"type": "text", "text": "No."}]}),
        "responses" => json!({"output": []}),
        "generateContent" => json!({"candidates": [{"content": {"parts": [{"text": "No."}]}}]}),
        _ => return saying_no(json!({})),
    };
    response(200, body.to_string())
}

struct Tried {
    ran: Ran,
    scratch: Scratch,
    bodies: Vec<Value>,
}

impl Tried {
    fn rows(&self, fields: &[&str]) -> Value {
        columns(&self.scratch.table(), fields)
    }
}

/// Runs the tasks on a model, with every provider's address at one mock.
fn run(
    tasks: &str,
    options: &str,
    answer: impl FnMut(&Asked) -> Vec<u8> + Send + 'static,
) -> Tried {
    let server = Server::start(answer);
    let mut scratch = Scratch::new();
    for name in [
        "OPENAI_BASE_URL",
        "ANTHROPIC_BASE_URL",
        "GOOGLE_GEMINI_BASE_URL",
        "OPENROUTER_BASE_URL",
    ] {
        scratch = scratch.with(name, &server.url);
    }
    for name in [
        "OPENAI_API_KEY",
        "ANTHROPIC_API_KEY",
        "GOOGLE_API_KEY",
        "OPENROUTER_API_KEY",
    ] {
        scratch = scratch.with(name, "key-0123456789");
    }
    scratch.write("a.jsonl", tasks);
    let options = options.replace("compat", &server.compat());
    let ran = scratch.run(&format!("run a.jsonl --concurrency 1 --model {options}"));
    let bodies = server.take().into_iter().map(|asked| asked.body).collect();
    Tried {
        ran,
        scratch,
        bodies,
    }
}

fn refusing(pointer: &'static str, message: &'static str) -> impl FnMut(&Asked) -> Vec<u8> {
    move |asked| match asked.body.pointer(pointer) {
        Some(_) => refusal(400, message),
        None => plain(asked),
    }
}

#[test]
fn a_row_never_names_a_setting_that_gemini_ignores() {
    for model in ["gemini:gemini-3.8-flash", "openrouter:google/gemini-4-neon"] {
        let tried = run(
            &idle_tasks(1),
            &format!("{model} --temperature 0,1 --top-k 5"),
            plain,
        );
        assert_eq!(tried.rows(&["temperature", "top_k"]), json!([[null, null]]));
        tried.ran.ok().says("does not take --temperature");
    }
    let tried = run(
        &idle_tasks(1),
        "gemini:gemini-3.1-pro-preview --temperature 0,1",
        plain,
    );
    assert_eq!(tried.rows(&["temperature"]), json!([[0.0], [1.0]]));
    let tried = run(
        &idle_tasks(1),
        "gemini:gemini-4-hydrogen --thinking off",
        plain,
    );
    assert_eq!(tried.rows(&["thinking"]), json!([[null]]));

    let thought = json!({"content": "No.", "reasoning": "Hm."});
    let tried = run(&idle_tasks(2), "compat --thinking off", move |_| {
        completion(thought.clone(), "stop")
    });
    assert_eq!(tried.ran.err.matches("though thinking is off").count(), 1);
}

#[test]
fn a_refused_setting_is_left_out_of_the_row_and_a_refused_extra_only_of_the_request() {
    let settings = [
        (
            "gemini:pro --thinking off",
            "/generationConfig/thinkingConfig",
            "Budget 0 is invalid. This model only works in thinking mode.",
        ),
        (
            "openrouter:m --thinking off",
            "/reasoning",
            "Reasoning is mandatory for this endpoint and cannot be disabled.",
        ),
        (
            "compat --effort low",
            "/reasoning_effort",
            "\"smol\" does not support thinking",
        ),
    ];
    for (options, pointer, message) in settings {
        let tried = run(&idle_tasks(2), options, refusing(pointer, message));
        assert_eq!(
            tried.rows(&["thinking", "effort", "passed"]),
            json!([[null, null, 2]]),
            "{options}"
        );
    }
    let refused = refusing(
        "/thinking",
        "adaptive thinking is not supported on this model",
    );
    let tried = run(&idle_tasks(1), "anthropic:m --effort low,medium", refused);
    assert_eq!(
        tried.rows(&["thinking", "effort"]),
        json!([[null, "low"], [null, "medium"]])
    );

    let extras = [
        (
            "openai:m --effort low",
            "/reasoning/summary",
            "Your organization must be verified to generate reasoning summaries.",
        ),
        (
            "compat --effort low",
            "/parallel_tool_calls",
            "parallel_tool_calls is not allowed",
        ),
    ];
    for (options, pointer, message) in extras {
        let tried = run(&idle_tasks(3), options, refusing(pointer, message));
        assert_eq!(
            (tried.rows(&["effort", "passed"]), tried.bodies.len()),
            (json!([["low", 3]]), 4)
        );
    }
    let seed: Value = serde_json::from_str(&case("seed-refused/a.json")).unwrap();
    let tried = run(
        &case("seed-refused/a.jsonl"),
        "compat",
        move |asked| match asked.body.get("seed") {
            Some(_) => response(400, seed["body"].to_string()),
            None => completion(seed["message"].clone(), "tool_calls"),
        },
    );
    assert_eq!(tried.rows(&["passed", "episodes"]), json!([[1, 1]]));
}

#[test]
fn each_model_is_asked_to_think_in_the_way_that_it_takes() {
    let cases = [
        (
            "anthropic:claude-haiku-4-5 --thinking on",
            "/thinking",
            json!({"type": "enabled", "budget_tokens": 8192}),
        ),
        (
            "anthropic:claude-opus-4-5 --effort low",
            "/output_config/effort",
            json!("low"),
        ),
        (
            "anthropic:claude-sonnet-5-5 --thinking off",
            "/thinking/type",
            json!("between_tools"),
        ),
        (
            "anthropic:claude-opus-5 --effort low",
            "/thinking/display",
            json!("summarized"),
        ),
        (
            "anthropic:claude-opus-5 --effort low",
            "/max_tokens",
            json!(16_384),
        ),
        (
            "anthropic:claude-opus-5 --effort max",
            "/max_tokens",
            json!(64_000),
        ),
        (
            "anthropic:claude-opus-5",
            "/tools/0/cache_control/type",
            json!("ephemeral"),
        ),
        (
            "openrouter:anthropic/claude-opus-5",
            "/cache_control/type",
            json!("ephemeral"),
        ),
        (
            "openai:gpt-5.4 --thinking on",
            "/reasoning",
            json!({"effort": "medium", "summary": "auto"}),
        ),
        ("openai:gpt-4.1", "/include", Value::Null),
    ];
    for (options, pointer, sent) in cases {
        let tried = run(&idle_tasks(1), options, plain);
        assert_eq!(
            *tried.bodies[0].pointer(pointer).unwrap_or(&Value::Null),
            sent,
            "{options}"
        );
    }
}

#[test]
fn rows_with_different_caps_and_cut_off_replies_get_a_note() {
    let tried = run(
        &idle_tasks(1),
        "compat --model anthropic:m",
        |asked| match asked.path.as_str() {
            "/v1/messages" => plain(asked),
            _ => completion(json!({"content": "Well"}), "length"),
        },
    );
    assert!(
        tried
            .ran
            .ok()
            .out
            .contains("different caps on a reply's tokens")
    );
}

#[test]
fn a_lasting_limit_or_a_run_of_identical_outages_stops_the_model() {
    let violations =
        ["RequestsPerMinute", "GenerateRequestsPerDayPerProject"].map(|id| json!({"quotaId": id}));
    let limits = [
        (
            "gemini:m",
            json!({"details": [{"violations": violations}]}),
            "quota for the day",
        ),
        (
            "anthropic:m",
            json!({"details": {"error_code": "enforced_spend_limit_reached"}}),
            "no credit",
        ),
    ];
    for (model, error, message) in limits {
        let tried = run(&idle_tasks(30), model, move |_| {
            response(429, json!({"error": error}).to_string())
        });
        assert_eq!(tried.bodies.len(), 1);
        tried.ran.fails(1, message);
    }

    let mut request_ids = 0..;
    let tried = run(&idle_tasks(30), "compat --model lazy", move |_| {
        refusal(
            400,
            &format!("bad request req_{}", request_ids.next().unwrap()),
        )
    });
    assert_eq!(
        tried.rows(&["errored", "passed"]),
        json!([[10, 0], [0, 30]])
    );
    tried.ran.fails(1, "stopped after 10 identical outages");

    // The repeats of one bad task stop nothing.
    let tried = run(&idle_tasks(3), "compat --repeats 12", |asked| {
        match asked.body["messages"][0]["content"] == "t0" {
            true => refusal(400, "bad request"),
            false => plain(asked),
        }
    });
    assert_eq!(tried.rows(&["errored", "passed"]), json!([[12, 24]]));
}

#[test]
fn each_of_geminis_finish_reasons_is_charged_to_the_right_party() {
    let cases = [
        ("UNEXPECTED_TOOL_CALL", json!([[2, 0, 0, {"malformed": 2}]])),
        ("CONTINUATION", json!([[2, 0, 2, {}]])),
        ("MALFORMED_RESPONSE", json!([[2, 2, 0, {}]])),
        ("PUP_LIMITED_DISABLED", json!([[1, 1, 0, {}]])),
    ];
    for (reason, row) in cases {
        let body = json!({"candidates": [{"finishReason": reason}]}).to_string();
        let tried = run(&idle_tasks(2), "gemini:m", move |_| response(200, &body));
        assert_eq!(
            tried.rows(&["episodes", "errored", "cut_off", "classes"]),
            row,
            "{reason}"
        );
        assert_eq!(tried.rows(&["passed"]), json!([[0]]));
    }
}

fn with_schemas(schemas: &[Value]) -> String {
    let mut task = task_with("t", json!({}), json!([]));
    let tool = |(at, schema)| json!({"name": format!("f{at}"), "parameters": schema});
    task["tools"] = schemas.iter().enumerate().map(tool).collect();
    task.to_string()
}

#[test]
fn a_schema_goes_in_a_form_that_its_service_takes_and_allows_the_same_calls() {
    let branch = |kind: &str, key: &str| json!({"properties": {"kind": {"const": kind}, key: {"type": "array"}}, "required": ["kind", key]});
    let tasks = with_schemas(&[
        json!({"type": "object"}),
        json!({"oneOf": [branch("a", "x"), branch("b", "y")]}),
    ]);
    for (model, key) in [("openai:m", "parameters"), ("anthropic:m", "input_schema")] {
        let tools = run(&tasks, model, plain).bodies[0]["tools"].take();
        assert_eq!(tools[0][key], json!({"type": "object", "properties": {}}));
        let merged = &tools[1][key];
        assert_eq!(
            (&merged["oneOf"], &merged["required"]),
            (&Value::Null, &json!(["kind"]))
        );
        assert_eq!(merged["properties"]["x"]["items"], json!({}));
        assert!(jsonschema::is_valid(merged, &json!({"kind": "b", "y": []})));
        assert!(!jsonschema::is_valid(merged, &json!({"kind": "c"})));
    }

    let fields = json!({
        "to": {"$ref": "#/$defs/place", "description": "Where to."},
        "price": {"type": "number", "format": "float", "optional": true},
    });
    let place = json!({"type": "object", "properties": {"name": {"type": "string"}}});
    let tasks = with_schemas(&[
        json!({"properties": fields, "required": ["to", "price"], "$defs": {"place": place}}),
    ]);
    for (model, pointer) in [
        ("openai:m", "/tools/0"),
        ("openrouter:m", "/tools/0/function"),
        ("compat", "/tools/0/function"),
    ] {
        let closed_only = move |asked: &Asked| match asked.body.pointer(pointer).unwrap()["parameters"]
            ["additionalProperties"]
        {
            Value::Null => refusal(400, "'additionalProperties' is required to be false"),
            _ => plain(asked),
        };
        let tried = run(
            &tasks,
            &format!("{model} --decoding constrained"),
            closed_only,
        );
        // A server of one's own is first asked with the schema as it was written.
        assert_eq!(tried.bodies.len(), if model == "compat" { 2 } else { 1 });
        let tool = tried.bodies.last().unwrap().pointer(pointer).unwrap();
        let sent = json!({
            "to": {"description": "Where to.", "anyOf": [{"$ref": "#/$defs/place"}]},
            "price": {"type": "number", "description": r#"{"format":"float","optional":true}"#},
        });
        assert_eq!(
            (&tool["strict"], &tool["parameters"]["properties"]),
            (&json!(true), &sent)
        );
        assert_eq!(
            tool["parameters"]["$defs"]["place"]["additionalProperties"],
            false
        );
    }

    let optional = |count| json!({"properties": (0..count).map(|at| (format!("p{at}"), json!({"type": "string"}))).collect::<Value>()});
    for (schemas, strict) in [(vec![optional(0); 22], 20), (vec![optional(13); 2], 1)] {
        let tried = run(
            &with_schemas(&schemas),
            "anthropic:m --decoding constrained",
            plain,
        );
        let tools = tried.bodies[0]["tools"].as_array().unwrap();
        assert_eq!(
            tools.iter().filter(|it| it["strict"] == true).count(),
            strict
        );
        tried.ran.ok().says("so it is off for");
    }
}

#[test]
fn the_nulls_that_strict_mode_demands_are_taken_out_again() {
    let expect = json!([{"name": "f", "arguments": {"a": 1}}]);
    let task = task_with(
        "t",
        json!({"a": {"type": "integer"}, "b": {"type": "string"}}),
        expect,
    );
    let answer = |_: &Asked| completion(calling("f", r#"{"a": 1, "b": null}"#), "tool_calls");
    assert_eq!(
        run(
            &task.to_string(),
            "openrouter:m --decoding constrained",
            answer
        )
        .rows(&["passed"]),
        json!([[1]])
    );
    assert_eq!(
        run(&task.to_string(), "openrouter:m", answer).rows(&["passed"]),
        json!([[0]])
    );
}

#[test]
fn too_few_tokens_are_a_full_context_on_ollama_and_elsewhere_a_warning() {
    let mut long = task_with("long", json!({}), json!([]));
    long["messages"][0]["content"] = json!("many words ".repeat(500));
    let tasks = lines([task_with("short", json!({}), json!([])), long]);
    let ollama = |_: &Asked| saying_no(json!({"system_fingerprint": "fp_ollama"}));
    let tried = run(
        &tasks,
        "compat --decoding free,constrained --min-p 0.5",
        ollama,
    );
    let row = tried.rows(&["decoding", "min_p", "passed", "context_full"]);
    assert_eq!(row, json!([["free", null, 1, 1]]));
    tried.ran.ok().says("OLLAMA_CONTEXT_LENGTH");

    let tried = run(&tasks, "compat", plain);
    assert_eq!(tried.rows(&["passed", "context_full"]), json!([[2, 0]]));
    tried.ran.ok().says("counts too few tokens");
}

#[test]
fn a_call_that_one_of_ollamas_parsers_refuses_or_drops_is_malformed() {
    let silent =
        json!({"system_fingerprint": "fp_ollama", "choices": [{"message": {"content": ""}}]});
    let answers = [
        refusal(500, "failed to parse JSON: invalid character '}'"),
        refusal(500, "XML syntax error on line 3"),
        saying_no(silent),
    ];
    for answer in answers {
        let tried = run(&idle_tasks(1), "compat", move |_| answer.clone());
        assert_eq!(
            tried.rows(&["errored", "classes"]),
            json!([[0, {"malformed": 1}]])
        );
    }
    let tried = run(&idle_tasks(1), "compat", |_| {
        refusal(400, "failed to parse JSON: bad request")
    });
    assert_eq!(tried.rows(&["errored"]), json!([[1]]));
}
