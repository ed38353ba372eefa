//! Rewrites on random schemas and on real tools, judged by the `jsonschema` crate alone.

use std::process::Command;
use std::sync::Arc;

use edgeval_models::chat::{Rewritten, Tool, openai, python_module};
use edgeval_models::digest::sha256;
use edgeval_models::schema::{Rewrite, Sampler};
use jsonschema::Validator;
use serde_json::{Value, json};

use crate::random_schemas::Maker;
use crate::{json_lines, shared};

/// Tools, each with calls that are mostly valid.
type Cases = Vec<(Tool, Vec<Value>)>;

fn tool(name: &str, parameters: Value) -> Tool {
    Tool {
        name: name.into(),
        description: "Does it.".into(),
        parameters,
    }
}

fn random_cases(count: u64) -> Cases {
    let case = |seed| {
        let mut maker = Maker::new(seed);
        let schema = maker.schema();
        let calls = (0..6).map(|_| maker.value(&schema, &schema, 0)).collect();
        (tool(&format!("t{seed}"), schema), calls)
    };
    (0..count).map(case).collect()
}

fn real_tools() -> Option<Vec<Tool>> {
    let mut entries: Vec<Value> = Vec::new();
    for name in ["github", "notion"] {
        let text = std::fs::read(shared(&format!("tools/{name}-mcp-tools.json"))?).unwrap();
        entries.extend(serde_json::from_slice::<Vec<Value>>(&text).unwrap());
    }
    for line in json_lines(&shared("acebench/nested.jsonl")?)
        .iter()
        .step_by(6)
    {
        entries.push(line["tools"][0].clone());
    }
    Some(Vec::from_iter(
        entries.iter().map(|it| openai::read_tool(it).unwrap()),
    ))
}

fn real_cases() -> Option<Cases> {
    let case = |tool: Tool| {
        let schema = tool.schema();
        let mut sampler = Sampler::new(&schema, 1);
        let mut calls = Vec::new();
        while calls.is_empty() || sampler.has_pending() {
            calls.push(sampler.next_call().expect(&tool.name).into());
        }
        (tool, calls)
    };
    Some(real_tools()?.into_iter().map(case).collect())
}

fn validator(tool: &Tool) -> Validator {
    jsonschema::validator_for(&tool.parameters).unwrap()
}

/// Without the fields that are null or an empty object, which may merge with absence.
fn essence(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(essence).collect(),
        Value::Object(entries) => (entries.iter())
            .map(|(key, value)| (key.clone(), essence(value)))
            .filter(|(_, value)| !value.is_null() && *value != json!({}))
            .collect(),
        scalar => scalar.clone(),
    }
}

fn leaves(value: &Value) -> Vec<String> {
    let mut all: Vec<String> = match value {
        Value::Array(items) => items.iter().flat_map(leaves).collect(),
        Value::Object(entries) => entries.values().flat_map(leaves).collect(),
        Value::Null => Vec::new(),
        scalar => vec![scalar.to_string()],
    };
    all.sort();
    all
}

fn forward(rewritten: &Rewritten, call: &Value) -> Option<Value> {
    rewritten.forward(call.as_object()?).map(Value::from)
}

/// `None` for a call with a field that only the original has.
fn back(rewritten: &Rewritten, written: &Value) -> Option<Value> {
    let restored = rewritten.back(written.as_object()?);
    restored
        .strays
        .is_empty()
        .then(|| restored.arguments.into())
}

/// `example` moves nothing, so one combination with it is enough.
fn rewrites() -> impl Iterator<Item = Rewrite> {
    let with_example = "clean+unwrapped+flat+example".parse().unwrap();
    let others = Rewrite::all().filter(|it| it.names().all(|name| name != "example"));
    others.skip(1).chain([with_example])
}

/// Gives how many valid calls changed their form, and how many invalid ones were tried.
fn check_round_trips(cases: &Cases) -> [usize; 2] {
    let mut maker = Maker::new(0);
    let mut counts = [0, 0];
    for (tool, calls) in cases {
        let original = validator(tool);
        for rewrite in rewrites() {
            let rewritten = Rewritten::of(tool, rewrite);
            let shown = validator(rewritten.shown());
            for call in calls.iter().filter(|it| original.is_valid(it)) {
                let case = || format!("{rewrite}: {call} of {}", tool.parameters);
                let written = forward(&rewritten, call).unwrap_or_else(|| panic!("{}", case()));
                assert!(shown.is_valid(&written), "{written} from {}", case());
                let restored = back(&rewritten, &written).unwrap_or_else(|| panic!("{}", case()));
                assert!(original.is_valid(&restored), "{restored} from {}", case());
                assert_eq!(essence(&restored), essence(call), "{}", case());
                counts[0] += usize::from(written != *call);

                let mut wrong = call.clone();
                maker.spoil(&mut wrong);
                if !original.is_valid(&wrong)
                    && let Some(written) = forward(&rewritten, &wrong)
                {
                    let is_mended =
                        back(&rewritten, &written).is_some_and(|it| original.is_valid(&it));
                    assert!(!is_mended, "{wrong} from {}", case());
                    counts[1] += 1;
                }

                let mut miswritten = written.clone();
                maker.spoil(&mut miswritten);
                if let Some(restored) = back(&rewritten, &miswritten) {
                    assert_eq!(leaves(&restored), leaves(&miswritten), "{}", case());
                }
            }
        }
    }
    counts
}

#[test]
fn on_random_schemas_there_and_back_is_the_identity_and_mends_nothing() {
    let [moved, invalid] = check_round_trips(&random_cases(600));
    assert!(moved > 3000 && invalid > 3000, "{moved} {invalid}");
}

#[test]
fn on_real_tools_there_and_back_is_the_identity_and_mends_nothing() {
    let Some(cases) = real_cases() else { return };
    let [moved, invalid] = check_round_trips(&cases);
    assert!(moved > 200 && invalid > 500, "{moved} {invalid}");
}

#[test]
fn sampled_calls_are_valid_and_reach_all_of_the_real_tools() {
    let random = random_cases(300).into_iter().map(|(tool, _)| (tool, false));
    let real = real_tools().into_iter().flatten().map(|tool| (tool, true));
    for (tool, is_real) in random.chain(real) {
        let schema = tool.schema();
        let options = jsonschema::options().should_validate_formats(true);
        let validator = options.build(&tool.parameters).unwrap();
        let mut sampler = Sampler::new(&schema, 5);
        while sampler.has_pending() {
            let Some(call) = sampler.next_call() else {
                break;
            };
            assert!(validator.is_valid(&json!(call)), "{call:?} of {tool:?}");
        }
        let uncovered: Vec<_> = sampler.uncovered().collect();
        assert!(
            !is_real || uncovered.is_empty(),
            "{}: {uncovered:?}",
            tool.name
        );
    }
}

const MAP_BACK_EACH_LINE: &str = "
import json
from map_back import map_back
for line in open('calls.jsonl', encoding='utf-8'):
    try:
        print(json.dumps(map_back(*json.loads(line))))
    except ValueError:
        print('null')
";

#[test]
fn the_python_function_maps_calls_back_as_we_do() {
    let mut cases = random_cases(200);
    cases.extend(real_cases().unwrap_or_default());
    let folder = tempfile::tempdir().unwrap();
    let mut maker = Maker::new(1);
    for rewrite in rewrites() {
        let mut tools: Vec<Arc<Rewritten>> = Vec::new();
        let mut lines = String::new();
        let mut ours = Vec::new();
        for (index, (tool, calls)) in cases.iter().enumerate() {
            let name = format!("{index} \"{}\" 😀", tool.name);
            let rewritten = Rewritten::of(&self::tool(&name, tool.parameters.clone()), rewrite);
            for call in calls {
                let right = forward(&rewritten, call).unwrap_or(call.clone());
                let mut wrong = right.clone();
                maker.spoil(&mut wrong);
                for written in [call, &right, &wrong]
                    .into_iter()
                    .filter(|it| it.is_object())
                {
                    lines += &format!("{}\n", json!([name, written]));
                    ours.push(json!(back(&rewritten, written)));
                }
            }
            tools.push(rewritten);
        }
        std::fs::write(folder.path().join("map_back.py"), python_module(&tools)).unwrap();
        std::fs::write(folder.path().join("calls.jsonl"), &lines).unwrap();
        let mut python = Command::new("python3");
        python
            .args(["-B", "-S", "-c", MAP_BACK_EACH_LINE])
            .current_dir(&folder);
        let ran = python.output().unwrap();
        assert!(
            ran.status.success(),
            "{}",
            String::from_utf8_lossy(&ran.stderr)
        );
        let theirs = String::from_utf8(ran.stdout).unwrap();
        assert_eq!(theirs.lines().count(), ours.len());
        for ((theirs, ours), line) in theirs.lines().zip(ours).zip(lines.lines()) {
            assert_eq!(theirs.parse::<Value>().unwrap(), ours, "{rewrite}: {line}");
        }
    }
}

/// As Pydantic writes a function whose one argument is a model.
fn pydantic_tool() -> Tool {
    let nullable = |name| json!([{"type": name}, {"type": "null"}]);
    let order = json!({
        "title": "Order",
        "type": "object",
        "properties": {
            "address": {"$ref": "#/$defs/Address"},
            "address_city": {"type": "boolean"},
            "note": {"anyOf": nullable("string"), "default": null, "title": "Note"},
            "gift": {"anyOf": nullable("integer")},
            "stops": {"type": "array", "items": {"$ref": "#/$defs/Address"}},
        },
        "required": ["address", "gift"],
    });
    let address = json!({
        "title": "Address",
        "type": "object",
        "properties": {"city": {"type": "string", "title": "City"}},
        "required": ["city"],
    });
    let parameters = json!({
        "$defs": {"Order": order, "Address": address},
        "type": "object",
        "properties": {"order": {"$ref": "#/$defs/Order"}},
        "required": ["order"],
    });
    tool("ship", parameters)
}

#[test]
fn a_pydantic_tool_becomes_plain_and_flat() {
    let rewritten = Rewritten::of(&pydantic_tool(), "flat+clean+unwrapped".parse().unwrap());
    let city = json!({"type": "string"});
    let address = json!({"type": "object", "properties": {"city": city}, "required": ["city"]});
    let properties = json!({
        "address__city": city,
        "address_city": {"type": "boolean"},
        "note": {"type": "string"},
        "gift": {"type": "integer"},
        "stops": {"type": "array", "items": address},
    });
    assert_eq!(
        rewritten.shown().parameters,
        json!({"type": "object", "properties": properties, "required": ["address__city"]})
    );
    assert_eq!(
        back(&rewritten, &json!({"address__city": "Pisa"})),
        Some(json!({"order": {"address": {"city": "Pisa"}, "gift": null}}))
    );
    assert_eq!(
        back(&rewritten, &json!({"address": {"city": "Pisa"}})),
        None
    );
    let obstacles = rewritten.obstacles().iter();
    let obstacles = Vec::from_iter(obstacles.map(|it| format!("{}: {}", it.path, it.reason)));
    assert_eq!(obstacles, ["$.order.stops: it is a list"]);
}

#[test]
fn an_example_is_a_valid_call_in_the_form_that_is_shown() {
    for tool in real_tools().into_iter().flatten().chain([pydantic_tool()]) {
        let rewritten = Rewritten::of(&tool, "clean+flat+example".parse().unwrap());
        let shown = rewritten.shown();
        match shown.description.split_once("Example of its arguments: ") {
            Some((_, call)) => assert!(validator(shown).is_valid(&call.parse().unwrap()), "{call}"),
            None => assert_eq!(tool.schema().places().len(), 1, "{}", tool.name),
        }
    }
}

/// A rewrite's name is in the key of stored episodes, so one that shows other tools needs a new name.
#[test]
fn each_rewrite_shows_what_it_always_has() {
    let mut tools = Vec::from_iter(random_cases(100).into_iter().map(|(tool, _)| tool));
    tools.push(pydantic_tool());
    let digests = ["clean", "unwrapped", "flat", "boxed", "example"].map(|name| {
        let shown = |tool| json!(Rewritten::of(tool, name.parse().unwrap()).shown());
        sha256(Value::from_iter(tools.iter().map(shown)).to_string())[..8].to_owned()
    });
    assert_eq!(
        digests,
        ["42bea9da", "0fbe18d6", "dbfa8365", "b440fe80", "b98867b2"]
    );
}

#[test]
fn an_object_whose_default_would_be_lost_is_left_whole() {
    for (default, is_lifted) in [(false, true), (true, false)] {
        let gift = json!({"type": "boolean", "default": false});
        let options =
            json!({"type": "object", "properties": {"gift": gift}, "default": {"gift": default}});
        let tool = tool(
            "f",
            json!({"type": "object", "properties": {"options": options}}),
        );
        for rewrite in ["flat", "unwrapped"] {
            let rewritten = Rewritten::of(&tool, rewrite.parse().unwrap());
            assert_eq!(*rewritten.shown() != tool, is_lifted, "{rewrite}");
            assert_eq!(rewritten.obstacles().is_empty(), is_lifted, "{rewrite}");
        }
    }
}

#[test]
fn text_beside_an_object_is_boxed_and_bare_text_is_then_wrong() {
    let page = json!({"type": "object", "properties": {"id": {"type": "string"}}});
    let parent = json!({"anyOf": [page, {"type": "string"}]});
    let tool = tool(
        "f",
        json!({"type": "object", "properties": {"parent": parent}}),
    );
    let rewritten = Rewritten::of(&tool, "boxed".parse().unwrap());
    let [bare, boxed, whole] = [
        json!("p"),
        json!({"as_plain_text": "p"}),
        json!({"id": "p"}),
    ]
    .map(|parent| json!({"parent": parent}));
    assert!(!validator(rewritten.shown()).is_valid(&bare));
    assert_eq!(back(&rewritten, &bare), None);
    assert_eq!(back(&rewritten, &boxed), Some(bare));
    assert_eq!(back(&rewritten, &whole), Some(whole));
}
