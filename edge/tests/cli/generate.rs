//! `edgeval suite generate`.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::server::{Server, completion};
use crate::{Scratch, columns, shared};

fn with_tools() -> Scratch {
    let text = json!({"type": "string"});
    let object = |properties: Value, required: Value| json!({"type": "object", "properties": properties, "required": required});
    let leg = object(
        json!({"from_city": text, "to_city": text}),
        json!(["from_city", "to_city"]),
    );
    let card = object(
        json!({"card": {"type": "string", "pattern": "^[0-9]{4}-[0-9]{4}$"}}),
        json!(["card"]),
    );
    let cash = object(
        json!({"euros": {"type": "integer", "minimum": 500, "maximum": 900}}),
        json!(["euros"]),
    );
    let trip = json!({
        "legs": {"type": "array", "items": leg, "minItems": 2},
        "day": {"type": "string", "format": "date"},
        "pay": {"anyOf": [card, cash]},
        "labels": {"type": "object", "additionalProperties": text},
        "$like": text,
    });
    let impossible = json!({"size": {"type": "integer", "minimum": 5, "maximum": 4}, "name": text});
    let tools = json!([
        {"name": "book_trip", "input_schema": object(trip, json!(["legs"]))},
        {"name": "ping", "input_schema": object(json!({}), json!([]))},
        {"name": "resize", "input_schema": object(impossible, json!([]))},
    ]);
    let scratch = Scratch::new();
    scratch.write("t.json", tools.to_string());
    scratch
}

/// Each scalar, after its path.
fn leaves(value: &Value, path: &str) -> Vec<(String, String)> {
    match value {
        Value::Array(items) => {
            Vec::from_iter(items.iter().flat_map(|it| leaves(it, &format!("{path}[]"))))
        }
        Value::Object(entries) => {
            let inner = |(key, it): (&String, _)| match key.as_str() {
                "$fields" => leaves(it, path),
                _ => leaves(it, &format!("{path}.{key}")),
            };
            entries.iter().flat_map(inner).collect()
        }
        Value::String(text) => vec![(path.into(), format!("\"{text}\""))],
        scalar => vec![(path.into(), scalar.to_string())],
    }
}

fn request(task: &Value) -> &str {
    task["messages"][0]["content"].as_str().unwrap()
}

#[test]
fn tasks_cover_the_schemas_state_each_value_once_and_can_be_passed() {
    let scratch = with_tools();
    let ran = scratch.run("suite generate t.json --set tasks=40").ok();
    let ran = ran.says("could not cover resize $.size").says("1 gap");
    let tasks = ran.lines();
    assert_eq!(tasks.len(), 40);
    assert_eq!(
        tasks.iter().filter(|it| it["expect"] == json!([])).count(),
        4
    );
    let mut paths = HashSet::new();
    for task in &tasks {
        assert_eq!(task["tools"].as_array().unwrap().len(), 3);
        let Some(call) = task["expect"].get(0) else {
            continue;
        };
        paths.insert(call["name"].as_str().unwrap().to_owned());
        for (path, value) in leaves(&call["arguments"], "") {
            assert_eq!(
                request(task).matches(&format!(" {value}")).count(),
                1,
                "{value}: {task}"
            );
            // Only once the list of cities is used up does one get a number.
            let is_numbered = value.contains(char::is_numeric);
            assert!(!(path.ends_with("_city") && is_numbered), "{task}");
            paths.insert(path);
        }
    }
    for wanted in [
        "ping",
        ".legs[].to_city",
        ".day",
        ".pay.card",
        ".pay.euros",
        ".$like",
        ".name",
    ] {
        assert!(paths.contains(wanted), "{wanted}");
    }
    scratch.write("tasks.jsonl", &ran.out);
    scratch.run("suite check tasks.jsonl").ok();
    scratch
        .run("run tasks.jsonl --model oracle --model lazy")
        .ok();
    assert_eq!(columns(&scratch.table(), &["passed"]), json!([[4], [40]]));
}

#[test]
fn a_seed_fixes_the_tasks_and_too_few_of_them_is_said() {
    let scratch = with_tools();
    let generate = |flags: &str| scratch.run(format!("suite generate t.json {flags}").trim());
    assert_eq!(generate("").ok().out, generate("--set seed=0").out);
    assert_ne!(generate("").out, generate("--set seed=1").ok().out);
    assert_eq!(generate("").lines().len(), 100);
    assert_eq!(
        generate("--set tasks=1")
            .ok()
            .says("it needs more tasks")
            .lines()
            .len(),
        1
    );
    let ping = generate("--set tools=ping --set tasks=50").ok();
    assert_eq!(ping.says("give only 2 different ones").lines().len(), 2);
    generate("--set tools=pong").fails(2, "did you mean `ping`");
    generate("--set tasks=0").fails(2, "use 1 to");
    generate("--set task=3").fails(2, "did you mean `tasks`");
}

#[test]
fn the_real_tools_are_covered_whole() {
    for name in ["github", "notion"] {
        let Some(tools) = shared(&format!("tools/{name}-mcp-tools.json")) else {
            return;
        };
        let scratch = Scratch::new();
        let line = format!("suite generate {name}-mcp-tools.json");
        let ran = scratch.link(&tools).run(&line).ok();
        scratch.write(
            "tasks.jsonl",
            ran.says("every tool, path and branch is covered").out,
        );
        scratch
            .run("run tasks.jsonl --model oracle --schema as-is,clean+unwrapped+flat+boxed")
            .ok();
        assert_eq!(columns(&scratch.table(), &["score"]), json!([[1.0], [1.0]]));
    }
}

#[test]
fn a_rewording_that_loses_a_value_is_dropped() {
    // It keeps every value, except that it adds a digit to a sum of money.
    let server = Server::start(|asked| {
        let prompt = asked.body["messages"][0]["content"].as_str().unwrap();
        let request = prompt.split_once("\n\n").unwrap().1;
        let content = format!("Hello! {}", request.replace("euros is ", "euros is 1"));
        completion(json!({"content": content}), "stop")
    });
    let scratch = with_tools();
    let plain = scratch
        .run("suite generate t.json --set tasks=30")
        .ok()
        .lines();
    let line = format!(
        "suite generate t.json --set tasks=30 --model {}",
        server.compat()
    );
    let reworded = scratch
        .run(&line)
        .ok()
        .says("of 27 rewordings were kept")
        .lines();
    assert!(plain.iter().any(|it| request(it).contains("euros")));
    for (plain, reworded) in plain.iter().zip(&reworded) {
        let is_kept = plain["expect"] != json!([]) && !request(plain).contains("euros");
        assert_eq!(
            request(reworded).starts_with("Hello!"),
            is_kept,
            "{reworded}"
        );
        assert_eq!(reworded["reworded_by"].is_string(), is_kept);
        assert_eq!(plain["expect"], reworded["expect"]);
    }
}

#[test]
fn what_pydantic_and_zod_write_gets_values_that_a_user_would_mean() {
    let text = |keyword: &str, value: &str| json!({"type": "string", keyword: value});
    let map = |keyword: &str, value: Value| json!({"type": "object", "additionalProperties": false, keyword: value});
    let mut by_size = map("propertyNames", json!({"enum": ["small", "large"]}));
    by_size["additionalProperties"] = json!({"type": "integer"});
    let properties = json!({
        "key": text("format", "uuid4"),
        "email": text("pattern", r"^(?!\.)(?!.*\.\.)[a-z0-9.]+@[a-z.]+$"),
        "password": text("pattern", r"^(?=.*[a-z])(?=.*[A-Z])(?=.*\d).+$"),
        "max_price": {"type": "number"},
        "min_price": {"type": "number"},
        "by_size": by_size,
        "by_code": map("patternProperties", json!({"^[A-Z]{3}$": {"type": "integer"}})),
        "note": {"type": ["string", "null"]},
        "filter": {"$ref": "#/$defs/Group"},
    });
    let condition = json!({"type": "object", "properties": {"field": {"type": "string"}}, "required": ["field"]});
    let children =
        json!({"type": "array", "items": {"anyOf": [condition, {"$ref": "#/$defs/Group"}]}});
    let group =
        json!({"type": "object", "properties": {"children": children}, "required": ["children"]});
    let required = Vec::from_iter(properties.as_object().unwrap().keys());
    let parameters =
        json!({"properties": properties, "required": required, "$defs": {"Group": group}});
    let scratch = Scratch::new();
    scratch.write(
        "t.json",
        json!({"name": "f", "parameters": parameters}).to_string(),
    );
    let ran = scratch.run("suite generate t.json --set tasks=30").ok();
    let tasks = ran.says("every tool, path and branch is covered").lines();
    let calls = Vec::from_iter(
        tasks
            .iter()
            .filter_map(|it| it["expect"][0].get("arguments")),
    );
    assert_eq!(calls.len(), 27);
    for call in &calls {
        assert_eq!(call["key"].as_str().unwrap().len(), 36);
        assert!(call["email"].as_str().unwrap().ends_with("@example.org"));
        assert!(call["min_price"].as_f64() < call["max_price"].as_f64());
    }
    let nulls = calls.iter().filter(|it| it["note"].is_null()).count();
    assert!(0 < nulls && nulls < calls.len());
}
