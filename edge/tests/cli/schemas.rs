//! Schemas as people write them: unions, maps, tuples and other dialects.

use std::path::PathBuf;

use rusqlite::Connection;
use serde_json::{Value, json};

use crate::limits::in_a_gigabyte;
use crate::server::{Server, response};
use crate::{Scratch, columns, root, shared, tiny_model};

const GEMMA_TEMPLATE: &str = "chat/templates/gemma4-r4-2026-07-09-edge.jinja";

fn case_file(name: &str) -> PathBuf {
    root().join("edge/tests/fixtures/schema-cases").join(name)
}

fn case_text(name: &str) -> String {
    std::fs::read_to_string(case_file(name)).unwrap()
}

/// Like `flattened at $.a, misfiled`, or `passed`.
fn in_words(verdict: &Value) -> String {
    let mut words = Vec::new();
    if verdict["passed"] == true {
        words.push("passed".to_owned());
    }
    for finding in verdict["findings"].as_array().unwrap() {
        let class = finding["class"].as_str().unwrap();
        words.push(format!("{class} at {}", finding["at"].as_str().unwrap()));
    }
    if !verdict["misfiled"].is_null() && verdict["misfiled"] != false {
        words.push("misfiled".into());
    }
    words.join(", ")
}

fn task(id: &str, parameters: &Value, expected: &Value) -> Value {
    json!({
        "id": id,
        "messages": [{"role": "user", "content": format!("Use {expected}.")}],
        "tools": [{"name": "f", "parameters": parameters}],
        "expect": [{"name": "f", "arguments": expected}],
    })
}

fn calls(id: &str, arguments: &Value) -> Value {
    json!({"id": id, "calls": [{"name": "f", "arguments": arguments}]})
}

/// The verdict on a call to a tool with one required parameter, `x`.
fn verdict(x: Value, expected: Value, written: Value) -> String {
    let parameters = json!({"type": "object", "properties": {"x": x}, "required": ["x"]});
    let scratch = Scratch::new();
    let task = task("t", &parameters, &json!({"x": expected}));
    scratch.write("own.jsonl", task.to_string());
    let ran = scratch.feed("suite score own.jsonl", &calls("t", &written).to_string());
    in_words(&ran.ok().json())
}

#[test]
fn each_reported_case_gets_its_right_verdict() {
    let deepest = format!("wrong_type at $.filter{}.field", ".args[0]".repeat(7));
    let cases = [
        ("union-flattened", "flattened at $.delivery, misfiled"),
        ("union-valid-refused", "passed"),
        (
            "union-phantom-missing",
            "over_nested at $.delivery, misfiled",
        ),
        ("stringified-missed", "stringified at $.folder, misfiled"),
        ("recursive-union", &deepest),
        ("openapi-dialect", "passed"),
        ("tuple-items", "passed"),
        ("pattern-refused", "passed"),
    ];
    let scratch = Scratch::new();
    for (case, right) in cases {
        scratch.link(&case_file(&format!("{case}.jsonl")));
        let calls = case_text(&format!("{case}.calls.jsonl"));
        let ran = in_a_gigabyte(&scratch, &format!("suite score {case}.jsonl"), &calls);
        assert_eq!(in_words(&ran.ok().json()), right, "{case}");
    }
}

#[test]
fn googles_types_and_mcps_input_schema_are_read() {
    let scratch = Scratch::new();
    for (case, tool, field) in [
        ("google-types", "set_timer", "label"),
        ("mcp-inputschema", "water", "plant"),
    ] {
        scratch.link(&case_file(&format!("{case}.jsonl")));
        scratch.run(&format!("suite check {case}.jsonl")).ok();
        let calls = json!({"id": "t", "calls": [{"name": tool, "arguments": {field: 5}}]});
        let ran = scratch.feed(&format!("suite score {case}.jsonl"), &calls.to_string());
        assert_eq!(
            in_words(&ran.ok().json()),
            format!("wrong_type at $.{field}")
        );
    }
}

#[test]
fn a_map_can_be_flattened_and_its_value_stringified() {
    let counts = json!({"type": "object", "additionalProperties": {"type": "integer"}});
    let fruit = json!({"pears": 2, "figs": 3});
    assert_eq!(
        verdict(counts, fruit.clone(), fruit),
        "flattened at $.x, misfiled"
    );

    let room = json!({"type": "object", "properties": {"floor": {"type": "integer"}}});
    let rooms = json!({"type": "object", "additionalProperties": room});
    assert_eq!(
        verdict(
            rooms,
            json!({"hall": {"floor": 2}}),
            json!({"x": {"hall": "{\"floor\": 2}"}})
        ),
        "stringified at $.x.hall, misfiled"
    );
}

#[test]
fn a_value_of_a_wholly_other_branch_is_one_finding() {
    let with = |key: &str| object(json!({key: {"type": "string"}}));
    let either = json!({"anyOf": [with("street"), with("locker")]});
    for (written, right) in [
        (json!({"locker": "north"}), "wrong_value at $.x"),
        (json!({"locker": 5}), "wrong_type at $.x.locker"),
    ] {
        let expected = json!({"street": "Mill Lane"});
        assert_eq!(
            verdict(either.clone(), expected, json!({"x": written})),
            right
        );
    }
}

fn object(properties: Value) -> Value {
    let required: Vec<&String> = properties.as_object().unwrap().keys().collect();
    json!({"type": "object", "required": required, "properties": properties})
}

#[test]
fn one_mistake_in_a_union_or_a_tuple_is_one_finding() {
    let text = json!({"type": "string"});
    let number = json!({"type": "integer"});
    let cat = object(json!({"kind": {"const": "cat"}, "lives": number}));
    let dog = object(json!({"kind": {"const": "dog"}, "bark": text}));
    let email = object(json!({"email": text}));
    let phone = object(json!({"phone": text}));
    let both = json!({"email": "a", "phone": "b"});
    let cases = [
        (
            json!({"oneOf": [cat, dog]}),
            json!({"kind": "dog", "bark": "woof"}),
            json!({"kind": "cat", "lives": 3}),
            "wrong_value at $.x.kind",
        ),
        (
            json!({"anyOf": [email, phone]}),
            both.clone(),
            both,
            "passed",
        ),
        (
            json!({"type": "array", "prefixItems": [text, number, email]}),
            json!(["b", 7, {"email": "a"}]),
            json!(["b", {"email": "a"}]),
            "wrong_count at $.x",
        ),
        (
            json!({"anyOf": [{"anyOf": [{"not": {}}, text]}, {"type": "null"}]}),
            json!("a"),
            json!(5),
            "wrong_type at $.x",
        ),
    ];
    for (x, expected, written, right) in cases {
        assert_eq!(verdict(x, expected, json!({"x": written})), right);
    }
}

#[test]
fn operators_that_all_hold_each_other_are_within_the_limits() {
    let names: Vec<String> = (0..12).map(|number| format!("op{number}")).collect();
    let reference = |name: &String| json!({"$ref": format!("#/$defs/{name}")});
    let mut branches: Vec<Value> = names.iter().map(reference).collect();
    branches.push(json!({"type": "integer"}));
    let operand = json!({"anyOf": branches});
    let operator = |name| object(json!({"op": {"const": name}, "l": operand, "r": operand}));
    let mut parameters = object(json!({"x": operand}));
    parameters["$defs"] = names.iter().map(|name| (name, operator(name))).collect();
    let sum = json!({"x": {"op": "op3", "l": 1, "r": {"op": "op9", "l": 2, "r": 3}}});
    let scratch = Scratch::new();
    scratch.write("own.jsonl", task("t", &parameters, &sum).to_string());
    let ran = scratch.feed("suite score own.jsonl", &calls("t", &sum).to_string());
    assert_eq!(in_words(&ran.ok().json()), "passed");
}

#[test]
fn a_key_with_a_dot_is_not_two_steps() {
    let number = json!({"type": "integer"});
    let inner = json!({"type": "object", "properties": {"b": number}});
    let both = json!({"type": "object", "properties": {"a.b": number, "a": inner}});
    let right = json!({"a.b": 11, "a": {"b": 12}});
    for (written, found) in [
        (json!({"a.b": "no", "a": {"b": 12}}), r#"$.x["a.b"]"#),
        (json!({"a.b": 11, "a": {"b": "no"}}), "$.x.a.b"),
    ] {
        assert_eq!(
            verdict(both.clone(), right.clone(), json!({"x": written})),
            format!("wrong_type at {found}")
        );
    }
}

#[test]
fn an_error_in_a_tuple_of_objects_counts_as_nested() {
    let stop = json!({"type": "object", "properties": {"name": {"type": "string"}}});
    let ends = json!({"type": "array", "prefixItems": [stop, stop]});
    let parameters = json!({"type": "object", "properties": {"ends": ends}});
    let expected = json!({"ends": [{"name": "Pisa"}, {"name": "Lucca"}]});
    let scratch = Scratch::new();
    scratch.write("own.jsonl", task("t", &parameters, &expected).to_string());
    scratch.run("run own.jsonl --model oracle").ok();
    assert_eq!(
        columns(&scratch.table(), &["flat_calls", "nested_calls"]),
        json!([[0, 1]])
    );
}

#[test]
fn a_pattern_that_cannot_be_compiled_is_left_unchecked_with_a_warning() {
    let code = json!({"type": "string", "pattern": "^(a"});
    let parameters = json!({"type": "object", "properties": {"code": code}});
    let call = json!({"code": "b"});
    let scratch = Scratch::new();
    scratch.write("own.jsonl", task("t", &parameters, &call).to_string());
    let ran = scratch
        .feed("suite score own.jsonl", &calls("t", &call).to_string())
        .ok()
        .says("the pattern `^(a` of `f` cannot be compiled");
    assert_eq!(in_words(&ran.json()), "passed");
}

#[test]
fn gemma_is_shown_the_fields_and_tags_of_a_union() {
    let Some(template) = shared(GEMMA_TEMPLATE) else {
        return;
    };
    let scratch = Scratch::new();
    scratch.link(&template).link(&tiny_model("gemma4-trained"));
    let ran = scratch.feed(
        "model render ./gemma4-trained --template gemma4-r4-2026-07-09-edge.jinja",
        &case_text("union-hidden.json"),
    );
    let prompt = ran.ok().out.replace("<|\"|>", "'");
    let delivery = "delivery:{properties:{how:{enum:['locker','door'],type:'STRING'},\
        locker_no:{type:'INTEGER'},street:{type:'STRING'}},required:['how'],type:'OBJECT'}";
    assert!(prompt.contains(delivery), "{prompt}");
}

#[test]
fn a_look_ahead_in_a_strict_tool_is_no_outage() {
    let scratch = Scratch::new();
    let ran = scratch.feed(
        "model chat smollm2-135m --quant none --device cpu",
        &case_text("constrained-lookahead.json"),
    );
    assert_eq!(ran.ok().json()["usage"]["completion_tokens"], 4);
}

#[test]
fn only_episodes_whose_prompt_was_corrected_are_run_again() {
    let Some(template) = shared(GEMMA_TEMPLATE) else {
        return;
    };
    let scratch = Scratch::new();
    scratch.link(&template).link(&tiny_model("gemma4-trained"));
    let lines = ["union-flattened.jsonl", "pattern-refused.jsonl"].map(case_text);
    scratch.write("own.jsonl", lines.concat());
    let run = "run own.jsonl --model ./gemma4-trained --template gemma4-r4-2026-07-09-edge.jinja \
        --temperature 0 --max-tokens 4 --device cpu";
    scratch.run(run).ok().says("2 episodes to run");
    scratch.run(run).ok().says("0 episodes to run");
    let keys = || {
        let mut keys: Vec<String> = scratch
            .export()
            .iter()
            .map(|episode| episode["episode"].to_string())
            .collect();
        keys.sort();
        keys
    };
    let before = keys();

    // This is all that tells a store of the last release from today's.
    let store = || Connection::open(scratch.path("edgeval.db")).unwrap();
    let changed = store().execute(
        "UPDATE runs SET asked = json_remove(asked, '$.schema_revision')",
        [],
    );
    assert_eq!(changed.unwrap(), 1);
    scratch
        .run(run)
        .ok()
        .says("1 episode to run, 1 already stored")
        .says("were run before a correction");
    scratch.run(run).ok().says("0 episodes to run");
    assert_eq!(keys(), before);
    let set_aside = store().query_row("SELECT count(*) FROM set_aside", [], |row| row.get(0));
    assert_eq!(set_aside, Ok(1));
}

#[test]
fn strict_mode_is_left_off_for_a_tool_with_a_map() {
    let server = Server::start(|_| {
        let reply = json!({"status": "completed", "output": []});
        response(200, reply.to_string())
    });
    let scratch = Scratch::new()
        .with("OPENAI_API_KEY", "unused")
        .with("OPENAI_BASE_URL", &server.url);
    let map = json!({"type": "object", "additionalProperties": {"type": "integer"}});
    let with_map = json!({"type": "object", "properties": {"x": map}});
    let without = json!({"type": "object", "properties": {"x": {"type": "integer"}}});
    let mut task = task("t", &with_map, &json!({"x": {"figs": 3}}));
    let tools = task["tools"].as_array_mut().unwrap();
    tools.push(json!({"name": "g", "parameters": without}));
    scratch.write("own.jsonl", task.to_string());
    scratch
        .run("run own.jsonl --model openai:m --decoding constrained")
        .ok()
        .says("has no maps, so it is off for 1 tool, such as `f`");
    let sent = server.take().remove(0).body["tools"].take();
    assert_eq!(sent[0]["strict"], false);
    assert_eq!(sent[0]["parameters"], with_map);
    assert_eq!(sent[1]["strict"], true);
    assert_eq!(sent[1]["parameters"]["additionalProperties"], false);
}

/// A value with every field that a schema lists, made from the raw JSON and not from `Schema`.
/// `variant` chooses among branches, types and enums.
fn filled(schema: &Value, root: &Value, variant: usize, depth: usize) -> Value {
    let pick = |list: &Value| {
        let list = list.as_array()?;
        list.get(variant % list.len()).cloned()
    };
    let fill = |schema: &Value| filled(schema, root, variant, depth + 1);
    if let Some(reference) = schema["$ref"].as_str() {
        return fill(root.pointer(&reference[1..]).unwrap());
    }
    if let Some(value) = schema.get("const").cloned().or(pick(&schema["enum"])) {
        return value;
    }
    let branch = pick(&schema["anyOf"]).or(pick(&schema["oneOf"]));
    if let Some(branch) = branch.filter(|_| schema["properties"].is_null()) {
        return fill(&branch);
    }
    let name = pick(&schema["type"]).unwrap_or(schema["type"].clone());
    match name.as_str().unwrap_or("object") {
        "object" => {
            let fields = schema["properties"].as_object().into_iter().flatten();
            fields.map(|(key, field)| (key, fill(field))).collect()
        }
        "array" if depth > 8 || schema["items"].is_null() => json!([]),
        "array" => json!([fill(&schema["items"])]),
        "integer" | "number" => schema.get("minimum").cloned().unwrap_or(json!(7)),
        "boolean" => json!(true),
        "null" => Value::Null,
        _ => match schema["format"].as_str() {
            Some("uuid") => json!("59833787-2cf9-4fdf-8782-e53db20768a5"),
            Some("date") => json!("2026-03-01"),
            Some("date-time") => json!("2026-03-01T08:00:00Z"),
            Some("uri") => json!("https://example.com/seen"),
            _ => json!("seen"),
        },
    }
}

#[test]
fn a_valid_call_to_each_of_141_real_tools_has_no_finding() {
    let mut tools = Vec::new();
    for server in ["github", "notion"] {
        let Some(path) = shared(&format!("tools/{server}-mcp-tools.json")) else {
            return;
        };
        let listed = edgeval_models::files::read_json(&path).unwrap();
        tools.extend(listed.as_array().unwrap().clone());
    }
    assert_eq!(tools.len(), 141);

    let mut tasks = Vec::new();
    let mut written = Vec::new();
    for tool in &tools {
        let name = tool["name"].as_str().unwrap();
        let schema = &tool["inputSchema"];
        let validator = jsonschema::validator_for(schema).unwrap();
        let mut valid: Vec<Value> = (0..6)
            .map(|variant| filled(schema, schema, variant, 0))
            .filter(|arguments| validator.is_valid(arguments))
            .collect();
        valid.dedup();
        assert!(!valid.is_empty(), "{name}: no valid call was made");
        for (variant, arguments) in valid.iter().enumerate() {
            let id = format!("{name} {variant}");
            // Matchers, so that each value is held to the schema and is not excused as expected.
            let keys = arguments.as_object().unwrap().keys();
            let anything: Value = keys.map(|key| (key, json!({"$any": true}))).collect();
            for (id, expected) in [(format!("{id} any"), &anything), (id, arguments)] {
                let task = json!({
                    "id": id,
                    "messages": [{"role": "user", "content": "seen"}],
                    "tools": [tool],
                    "expect": [{"name": name, "arguments": expected}],
                });
                tasks.push(task.to_string());
                let calls = json!({"id": id, "calls": [{"name": name, "arguments": arguments}]});
                written.push(calls.to_string());
            }
        }
    }
    let scratch = Scratch::new();
    scratch.write("real.jsonl", tasks.join("\n"));
    scratch.write("calls.jsonl", written.join("\n"));
    let from_file = ["sh", "-c", "exec \"$0\" \"$@\" < calls.jsonl"];
    let ran = Scratch::finish(scratch.command(&from_file, "suite score real.jsonl"), "");
    let verdicts = ran.ok().lines();
    assert_eq!(verdicts.len(), tasks.len());
    for verdict in verdicts {
        assert_eq!(in_words(&verdict), "passed", "{verdict}");
    }
}
