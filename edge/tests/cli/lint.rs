//! `edgeval lint`, and the forms in which tools are read.

use serde_json::{Value, json};

use crate::{Scratch, columns, lines, root, shared, task_with};

fn lint_of(scratch: &Scratch, flags: &str, rule: &str) -> Value {
    let all = scratch.run(&format!("lint {flags} --format json")).json();
    let mut all = all.as_array().unwrap().clone();
    all.retain(|it| it["rule"] == rule);
    columns(&all, &["path", "severity", "rewrite"])
}

fn with_tool(properties: Value) -> Scratch {
    let scratch = Scratch::new();
    scratch.write(
        "t.json",
        task_with("", properties, json!([]))["tools"].to_string(),
    );
    scratch
}

#[test]
fn every_form_of_a_tool_reads_the_same() {
    let schema = json!({"type": "object", "properties": {"city": {"type": "string"}}});
    let tool = |key: &str| json!({"name": "f", "description": "Does it.", key: schema});
    let openai = json!({"type": "function", "function": tool("parameters")});
    let mut responses = tool("parameters");
    responses["type"] = json!("function");
    let task = json!({"id": 1, "messages": [{"role": "user", "content": "?"}], "tools": [openai], "expect": []});
    let forms = [
        json!([openai]),
        openai.clone(),
        json!({"model": "m", "messages": [{"role": "user", "content": "?"}], "tools": [openai]}),
        json!([responses, {"type": "web_search"}]),
        json!({"functions": [tool("parameters")]}),
        json!([tool("input_schema"), {"type": "web_search_20250305", "name": "web_search"}]),
        json!({"tools": [{"functionDeclarations": [tool("parameters")]}, {"googleSearch": {}, "urlContext": {"mode": 1}}]}),
        json!([{"function_declarations": [tool("parameters_json_schema")]}]),
        json!({"jsonrpc": "2.0", "id": 1, "result": {"tools": [tool("inputSchema")]}}),
        json!({"name": "f", "description": "Does it.", "parameters": {"type": "object", "any_of": null, "properties": schema["properties"]}}),
        task,
    ];
    let scratch = Scratch::new();
    let reports = forms.map(|form| {
        scratch.write("t.json", format!("{form:#}"));
        scratch.run("lint t.json --format json").ok().json()
    });
    assert_eq!(reports[0][0]["tool"], "f");
    assert!(reports.iter().all(|it| *it == reports[0]), "{reports:?}");
}

#[test]
fn tools_come_from_a_clients_file_and_from_a_built_in_suite() {
    let scratch = Scratch::new();
    scratch.link(&root().join("edge/tests/fixtures/mcp_server.py"));
    let server = json!({"command": "python3", "args": ["mcp_server.py", "plain"]});
    scratch.write("mcp.json", json!({"mcpServers": {"w": server}}).to_string());
    assert_eq!(
        scratch.run("lint mcp.json --format json").ok().json()[0]["tool"],
        "weather"
    );
    assert!(
        scratch
            .run("lint commuter")
            .ok()
            .out
            .contains("look-alike-fields")
    );
}

#[test]
fn a_file_that_is_no_tools_is_refused_with_the_cause() {
    let scratch = Scratch::new();
    let cases = [
        ("", "has no tools"),
        ("[]", "has no tools"),
        ("{\"tools\": [", "line 1: this is not JSON"),
        (
            "[{\"name\": \"f\"}, {\"description\": \"x\"}]",
            "tool 2: `name`",
        ),
        ("{\"tools\": [3]}", "tool 1"),
        (
            r#"{"name": "f", "schema": {"type": "object"}}"#,
            "it has `schema`, but no `parameters`",
        ),
    ];
    for (text, message) in cases {
        scratch.write("t.json", text);
        scratch.run("lint t.json").fails(2, message);
        scratch.run("suite generate t.json").fails(2, message);
    }
    scratch.run("lint u.json").fails(2, "did you mean `t.json`");
    scratch.write(
        "t.json",
        lines([json!({"name": "f", "parameters": {"type": "thing"}})]),
    );
    let ran = scratch.run("lint t.json --format json").fails(1, "1 error");
    assert_eq!(ran.json()[0]["rule"], "invalid-schema");
}

#[test]
fn each_risky_shape_is_named_with_its_rewrite_and_none_is_an_error() {
    let text = json!({"type": "string", "description": "Text."});
    let object =
        |properties| json!({"type": "object", "description": "It.", "properties": properties});
    let tagged = |tag| object(json!({"kind": {"const": tag}, "size": text}));
    let scratch = with_tool(json!({
        "outer": object(json!({"inner": object(json!({"name": text}))})),
        "legs": {"type": "array", "description": "All.", "items": object(json!({"from_stop": text, "to_stop": text}))},
        "pay": {"anyOf": [object(json!({"card": text})), object(json!({"iban": text})), text]},
        "shape": {"oneOf": [tagged("round"), tagged("square")]},
        "start_date": text,
        "end_date": {"type": "integer"},
    }));
    scratch.run("lint t.json").ok();
    let cases = [
        (
            "wrapper",
            json!([["$.outer.inner", "warning", "unwrapped"]]),
        ),
        (
            "deep-nesting",
            json!([["$.outer.inner.name", "warning", "flat"]]),
        ),
        (
            "look-alike-fields",
            json!([["$.legs[*].to_stop", "warning", "example"]]),
        ),
        ("text-or-object", json!([["$.pay", "warning", "boxed"]])),
        ("untagged-union", json!([["$.pay", "warning", "example"]])),
        (
            "missing-description",
            json!([
                ["$", "warning", "example"],
                ["$.end_date", "info", "example"]
            ]),
        ),
        (
            "not-rewritten",
            json!([
                ["$.legs", "info", null],
                ["$.pay", "info", null],
                ["$.shape", "info", null]
            ]),
        ),
    ];
    for (rule, found) in cases {
        assert_eq!(lint_of(&scratch, "t.json", rule), found, "{rule}");
    }
    let strict = scratch
        .run("lint t.json --model openai:gpt-5.5 --severity warning")
        .ok()
        .out;
    assert!(strict.contains("openai refuses the keyword `oneOf`") && !strict.contains("anthropic"));
}

#[test]
fn only_what_a_template_really_loses_is_an_error() {
    let Some(templates) = shared("chat/templates") else {
        return;
    };
    let scratch = with_tool(json!({
        "count": {"type": "integer", "minimum": 1},
        "unit": {"type": "string", "default": "kg", "writeOnly": true, "description": "A \"unit\", as in <kg>."},
        "either": {"type": ["string", "integer"]},
    }));
    scratch.link(&templates);
    let gemma = "t.json --template templates/gemma4-r4-2026-07-09-edge.jinja";
    scratch.run(&format!("lint {gemma}")).fails(1, "1 error");
    assert_eq!(
        lint_of(&scratch, gemma, "template-drops"),
        json!([
            ["$.count", "error", "example"],
            ["$.unit", "warning", null],
            ["$.unit", "warning", null]
        ])
    );
    assert_eq!(
        lint_of(&scratch, gemma, "template-garbles"),
        json!([["$.either", "warning", "example"]])
    );
    let granite = scratch.run("lint t.json --template templates/granite-4.0.jinja");
    assert!(!granite.ok().out.contains("template-"));
}

#[test]
fn the_tokens_of_a_tool_are_those_that_it_adds_to_a_prompt() {
    let scratch = with_tool(json!({"city": {"type": "string", "title": "The City Of It"}}));
    scratch.link(&crate::tiny_model("granite"));
    let tools: Value = std::fs::read_to_string(scratch.path("t.json"))
        .unwrap()
        .parse()
        .unwrap();
    let other = json!({"name": "g", "parameters": {"type": "object", "properties": {}}});
    let prompt_tokens = |tools: Value| {
        let request = json!({"messages": [{"role": "user", "content": "?"}], "tools": tools, "max_tokens": 1});
        let reply = scratch
            .feed("model chat ./granite", &request.to_string())
            .ok()
            .json();
        reply["usage"]["prompt_tokens"].as_u64().unwrap()
    };
    let added = prompt_tokens(json!([other, tools[0]])) - prompt_tokens(json!([other]));
    let all = scratch
        .run("lint t.json --model ./granite --format json")
        .ok()
        .json();
    let cost = all
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["rule"] == "tokens");
    assert_eq!(cost.unwrap()["tokens"], added);
}
