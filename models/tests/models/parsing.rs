use edgeval_models::chat::ParseErrorKind::{self, *};
use edgeval_models::chat::{Tool, parse_arguments};
use edgeval_models::format::{ALL, Format, Parsed, by_name, parse, parse_with_tools};
use proptest::prelude::*;
use serde_json::{Map, Value, json};

use crate::{json_lines, property_settings, shared};

fn read(format: &str, raw: &str) -> Parsed {
    parse(by_name(format).unwrap(), raw)
}

#[test]
fn the_outside_cases_pass() {
    let Some(path) = shared("chat/parse-cases.jsonl") else {
        return;
    };
    let mut checked = 0;
    for case in json_lines(&path) {
        let Ok(format) = by_name(case["family"].as_str().unwrap()) else {
            continue;
        };
        let parsed = parse(format, case["raw"].as_str().unwrap());
        let found = parsed.error.map_or_else(
            || json!({"calls": parsed.calls, "text": parsed.text}),
            |error| json!({"error": error.kind}),
        );
        assert_eq!(found, case["expect"], "{}", case["id"]);
        checked += 1;
    }
    assert_eq!(checked, 65);
}

#[test]
fn an_error_gives_the_position_and_what_was_expected() {
    let cases: [(&str, &str, ParseErrorKind, &str); 22] = [
        ("mistral", "[TOOL_CALLS]f^{}", Malformed, "`[ARGS]`"),
        (
            "mistral",
            "[TOOL_CALLS]f[ARGS]^[1]",
            ArgumentsNotObject,
            "an object",
        ),
        (
            "mistral",
            "[TOOL_CALLS]f[ARGS]{\"a\": {}}^}",
            Malformed,
            "nothing more",
        ),
        (
            "lfm2",
            "<|tool_call_start|>[f(^'Pisa')]<|tool_call_end|>",
            Malformed,
            "`name=value`",
        ),
        (
            "lfm2",
            "<|tool_call_start|>[f(a=1, ^a=2)]<|tool_call_end|>",
            DuplicateKey,
            "other than `a`",
        ),
        (
            "lfm2",
            "<|tool_call_start|>[f(a='x' ^b='y')]<|tool_call_end|>",
            Malformed,
            "`,` or `)`",
        ),
        (
            "lfm2",
            "<|tool_call_start|>[f(a=^Pisa)]<|tool_call_end|>",
            Malformed,
            "a value",
        ),
        (
            "qwen3.5",
            "<tool_call>\n^{\"name\": \"f\"}</tool_call>",
            Malformed,
            "`<function=`",
        ),
        (
            "qwen3.5",
            "<tool_call><function=f><parameter=a>\n1^\n<parameter=b>\n2\n</parameter></function>",
            Malformed,
            "`</parameter>`",
        ),
        (
            "qwen3.5",
            "<tool_call><function=f><parameter=a>1</parameter><parameter=^a>2</parameter>",
            DuplicateKey,
            "other than `a`",
        ),
        (
            "gemma4",
            "<|tool_call>call:f{a:[1^}<tool_call|>",
            Malformed,
            "`,` or `]`",
        ),
        (
            "gemma4",
            "<|tool_call>call:f{città:^Forlì}<tool_call|>",
            Malformed,
            "text goes between `<|\"|>`",
        ),
        (
            "gemma4",
            "<|tool_call>call:f{a:1,^a:2}<tool_call|>",
            DuplicateKey,
            "other than `a`",
        ),
        (
            "gemma4",
            "<|tool_call>call:f{a:^01}<tool_call|>",
            Malformed,
            "a value",
        ),
        // The model ended its own turn, so it was not cut off.
        (
            "gemma4",
            "<|tool_call>call:f{a:1}^<turn|>",
            Malformed,
            "`<tool_call|>`",
        ),
        (
            "qwen3",
            "<tool_call>{\"name\": \"f\", \"arguments\": {}, \"to\": ^1}</tool_call>",
            Malformed,
            "not `to`",
        ),
        (
            "qwen3",
            "<tool_call>^{\"name\": \"f\"}</tool_call>",
            Malformed,
            "`arguments`",
        ),
        (
            "smollm2",
            "<tool_call>^{\"name\": \"f\", \"arguments\": {}}</tool_call>",
            Malformed,
            "`[`",
        ),
        (
            "smollm2",
            "<tool_call>[{\"name\": \"f\", \"arguments\": {\"a\": ^\"\\x\"}}]</tool_call>",
            Malformed,
            "escapes",
        ),
        (
            "llama3",
            "{\"name\": \"f\", \"parameters\": {}}^; {}",
            Malformed,
            "nothing more",
        ),
        (
            "gemma3-json",
            "{^'name': 'f', 'parameters': {}}",
            Malformed,
            "double quotes",
        ),
        (
            "gemma3-json",
            "{\"name\": \"f\", \"parameters\": ^[1]}",
            ArgumentsNotObject,
            "an object",
        ),
    ];
    for (format, marked, kind, expected) in cases {
        let error = read(format, &marked.replace('^', "")).error.expect(marked);
        assert_eq!(
            (error.kind, Some(error.position)),
            (kind, marked.find('^')),
            "{marked}"
        );
        assert!(error.expected.contains(expected), "{marked}: {error}");
    }
}

#[test]
fn thinking_and_text_are_kept_apart_from_calls() {
    let cases = [
        (
            "gemma4",
            "<|channel>thought\nHm.<channel|>Wait.<|tool_call>call:a-b.c<tool_call|>",
            "Hm.",
            "Wait.",
            1,
        ),
        (
            "gemma4",
            "<|channel>thought\nNever closed",
            "Never closed",
            "",
            0,
        ),
        (
            "qwen3",
            "<think>\nMaybe <tool_call>{</think>\n\nNo.<|im_end|>",
            "Maybe <tool_call>{",
            "No.",
            0,
        ),
        (
            "gemma3-json",
            "Sure:\n```json\n[{\"name\": \"f\", \"parameters\": {}}, {\"name\": \"g\", \
             \"parameters\": {}}]\n```",
            "",
            "Sure:",
            2,
        ),
        (
            "gemma3-json",
            "```json\n{\"name\": \"Ada\", \"age\": 36}\n```",
            "",
            "```json\n{\"name\": \"Ada\", \"age\": 36}\n```",
            0,
        ),
    ];
    for (format, raw, reasoning, text, calls) in cases {
        let parsed = read(format, raw);
        assert_eq!(
            (
                parsed.reasoning.as_str(),
                parsed.text.as_str(),
                parsed.calls.len(),
                parsed.error
            ),
            (reasoning, text, calls, None),
            "{raw}"
        );
    }
}

#[test]
fn endless_nesting_is_refused_quickly() {
    for &format in ALL {
        let start = write_call(format.name(), &Map::from_iter([("a".to_owned(), json!(0))]));
        let raw = start.replace('0', &"[".repeat(200_000));
        assert!(
            parse_as(format, &raw, &Map::from_iter([("a".to_owned(), json!([]))]))
                .error
                .unwrap()
                .expected
                .contains("64 levels"),
            "{}",
            format.name()
        );
    }
}

fn braces(value: &Value, quote: &str) -> String {
    let list = |items: Vec<String>| items.join(",");
    match value {
        Value::String(text) => format!("{quote}{text}{quote}"),
        Value::Array(items) => format!(
            "[{}]",
            list(items.iter().map(|item| braces(item, quote)).collect())
        ),
        Value::Object(entries) => {
            let key = |key: &String| {
                if !key.is_empty() && key.chars().all(char::is_alphanumeric) {
                    key.clone()
                } else {
                    format!("{quote}{key}{quote}")
                }
            };
            format!(
                "{{{}}}",
                list(
                    entries
                        .iter()
                        .map(|(name, item)| format!("{}:{}", key(name), braces(item, quote)))
                        .collect()
                )
            )
        }
        other => other.to_string(),
    }
}

fn python(value: &Value) -> String {
    let quoted = |text: &str| {
        let escaped = text.replace('\\', r"\\").replace('\'', r"\'");
        format!("'{}'", escaped.replace('\n', r"\n"))
    };
    match value {
        Value::Null => "None".into(),
        Value::Bool(truth) => if *truth { "True" } else { "False" }.into(),
        Value::Number(number) => number.to_string(),
        Value::String(text) => quoted(text),
        Value::Array(items) => {
            let items: Vec<String> = items.iter().map(python).collect();
            format!("[{}]", items.join(", "))
        }
        Value::Object(entries) => {
            let entry = |(key, item): (&String, _)| format!("{}: {}", quoted(key), python(item));
            let entries: Vec<String> = entries.iter().map(entry).collect();
            format!("{{{}}}", entries.join(", "))
        }
    }
}

/// Parses a call of a tool `f` whose parameters have the types of these arguments.
pub fn parse_as(format: &dyn Format, raw: &str, arguments: &Map<String, Value>) -> Parsed {
    let schema = |(key, value): (&String, &Value)| {
        let kind = match value {
            Value::Null => "null",
            Value::Bool(_) => "boolean",
            Value::Number(_) => "number",
            Value::String(_) => "string",
            Value::Array(_) => "array",
            Value::Object(_) => "object",
        };
        (key.clone(), json!({"type": kind}))
    };
    let properties: Value = arguments.iter().map(schema).collect();
    let tool = Tool {
        name: "f".into(),
        description: String::new(),
        parameters: json!({"type": "object", "properties": properties}),
    };
    parse_with_tools(format, raw, &[tool])
}

/// The formats that write an argument's name bare cannot write every name.
fn writable(format: &dyn Format, arguments: &Map<String, Value>) -> Map<String, Value> {
    let mut arguments = arguments.clone();
    if matches!(format.name(), "lfm2" | "qwen3.5") {
        arguments.retain(|key, _| !key.is_empty() && key.chars().all(char::is_alphanumeric));
    }
    arguments
}

#[test]
fn a_bare_parameter_gets_its_type_from_its_schema() {
    let nullable = json!({"type": ["string", "null"]});
    let either = json!({"anyOf": [{"type": "string"}, {"type": "integer"}]});
    let cases = [
        (json!({"type": "string"}), "12", Some(json!("12"))),
        (json!({"type": "string"}), "None", Some(json!("None"))),
        (
            json!({"type": "string"}),
            "{\"a\": 1}",
            Some(json!("{\"a\": 1}")),
        ),
        (json!({"type": "string"}), "[sic", Some(json!("[sic"))),
        (json!({"type": "string"}), "\"so\"", Some(json!("\"so\""))),
        (json!({"enum": ["1", 2]}), "1", Some(json!("1"))),
        (json!({"enum": ["1", 2]}), "2", Some(json!(2))),
        (nullable.clone(), "None", Some(json!(null))),
        (nullable, "7", Some(json!("7"))),
        (either.clone(), "7", Some(json!(7))),
        (either, "true", Some(json!("true"))),
        (json!({"type": "boolean"}), "True", Some(json!(true))),
        (json!({"type": "boolean"}), "false", Some(json!(false))),
        // A wrong type is the schema's to find, and broken JSON the parser's.
        (json!({"type": "integer"}), "twelve", Some(json!("twelve"))),
        (
            json!({"type": "array"}),
            "{\"a\": 1}",
            Some(json!({"a": 1})),
        ),
        (json!({"type": "array"}), "[{\"a\": 1}", None),
        (json!({"type": "array"}), "[{'a': 1}]", None),
    ];
    for (schema, bare, expected) in cases {
        let tool = Tool {
            name: "f".into(),
            description: String::new(),
            parameters: json!({"type": "object", "properties": {"x": schema}}),
        };
        let raw = write_call("qwen3.5", &Map::from_iter([("x".into(), bare.into())]));
        let parsed = parse_with_tools(by_name("qwen3.5").unwrap(), &raw, &[tool]);
        let error = parsed.error.map(|error| error.kind);
        assert_eq!(error, expected.is_none().then_some(Malformed), "{bare}");
        assert_eq!(
            parsed.calls[0].arguments.get("x"),
            expected.as_ref(),
            "{bare}"
        );
    }
}

#[test]
fn a_bare_parameter_gets_its_type_from_the_branch_that_fits() {
    let branch = |kind: &str, code: &str| json!({"type": "object", "properties": {"code": {"type": code}, "kind": {"const": kind}}});
    let tools = [Tool {
        name: "f".into(),
        description: String::new(),
        parameters: json!({"anyOf": [branch("seat", "integer"), branch("zip", "string")]}),
    }];
    for arguments in [
        json!({"code": 12, "kind": "seat"}),
        json!({"code": "12", "kind": "zip"}),
    ] {
        let raw = write_call("qwen3.5", arguments.as_object().unwrap());
        let parsed = parse_with_tools(by_name("qwen3.5").unwrap(), &raw, &tools);
        assert_eq!(json!(parsed.calls[0].arguments), arguments);
    }
}

#[test]
fn a_slip_in_a_call_never_passes_for_text_or_for_a_value() {
    let cases = [
        (
            "lfm2",
            "<|tool_call_start|>[f(a='Pisa, b='Roma')]<|tool_call_end|>",
        ),
        ("mistral", r#"[TOOL_CALLS]f[ARGS]{"a":{"x":1}} "b":2}</s>"#),
        ("mistral", r#"[TOOL_CALLS]f[ARGS]{"a":1}{"b":2}</s>"#),
        ("mistral", r#"[TOOL_CALLS]f[ARGS]{"a":1}g[ARGS]{"b":2}</s>"#),
        ("mistral", r#"f[ARGS]{"a":1}</s>"#),
    ];
    for (format, raw) in cases {
        let error = read(format, raw).error;
        assert_eq!(error.map(|it| it.kind), Some(Malformed), "{raw}");
    }
    let empty = read("lfm2", "<|tool_call_start|>[]<|tool_call_end|><|im_end|>");
    assert_eq!((empty.calls.len(), empty.error), (0, None));
}

#[test]
fn lfm2_writes_values_as_python_as_json_and_unescaped() {
    let raw = r#"<|tool_call_start|>[a.b-c(s='L'Aquila
x', t="it's \"\ud83d\ude86\x41\d", o={"k": [true, null], 'n': (None)},), g()]<|tool_call_end|>Done."#;
    assert_eq!(read("lfm2", raw).error.unwrap().kind, Malformed, "a tuple");
    let parsed = read("lfm2", &raw.replace("(None)", "None"));
    let first =
        json!({"s": "L'Aquila\nx", "t": "it's \"🚆A\\d", "o": {"k": [true, null], "n": null}});
    assert_eq!(
        (json!(parsed.calls), parsed.text.as_str(), parsed.error),
        (
            json!([{"name": "a.b-c", "arguments": first}, {"name": "g", "arguments": {}}]),
            "Done.",
            None
        )
    );
}

/// A call of `f`, written from the formats' grammars without the crate's help.
pub fn write_call(format: &str, entries: &Map<String, Value>) -> String {
    let arguments = json!(entries);
    match format {
        "gemma4" => format!(
            "<|tool_call>call:f{}<tool_call|>",
            braces(&arguments, "<|\"|>")
        ),
        "functiongemma" => format!(
            "<start_function_call>call:f{}<end_function_call>",
            braces(&arguments, "<escape>")
        ),
        "mistral" => format!("[TOOL_CALLS]f[ARGS]{arguments}"),
        "lfm2" => {
            let keywords = entries
                .iter()
                .map(|(key, it)| format!("{key}={}", python(it)));
            let keywords = keywords.collect::<Vec<_>>().join(", ");
            format!("<|tool_call_start|>[f({keywords})]<|tool_call_end|>")
        }
        "qwen3.5" => {
            let mut call = "<tool_call>\n<function=f>\n".to_owned();
            for (key, value) in entries {
                let bare = match value {
                    Value::String(text) => text.clone(),
                    Value::Array(_) | Value::Object(_) => value.to_string(),
                    _ => python(value),
                };
                call += &format!("<parameter={key}>\n{bare}\n</parameter>\n");
            }
            call + "</function>\n</tool_call>"
        }
        "qwen3" | "granite" | "smollm3" => format!(
            "<tool_call>\n{:#}\n</tool_call>",
            json!({"name": "f", "arguments": arguments})
        ),
        "smollm2" => format!(
            "<tool_call>{}</tool_call>",
            json!([{"name": "f", "arguments": arguments}])
        ),
        _ => json!({"name": "f", "parameters": arguments}).to_string(),
    }
}

pub fn arguments(keys: &'static str) -> impl Strategy<Value = Map<String, Value>> {
    let text = prop_oneof![
        "\\PC{0,6}",
        "[\\]\\[{}:,\"'\\\\<>| \n\ta]{0,8}",
        Just("</tool_call>```".to_owned())
    ];
    let float = any::<f64>().prop_map(|number| json!(number));
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        float,
        text.prop_map(Value::from)
    ];
    let object =
        move |inner| prop::collection::btree_map(keys, inner, 0..4).prop_map(Map::from_iter);
    let value = leaf.prop_recursive(4, 24, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            object(inner).prop_map(Value::from)
        ]
    });
    object(value.boxed())
}

proptest! {
    #![proptest_config(property_settings(300))]

    #[test]
    fn any_value_written_comes_back_the_same(arguments in arguments("[a-zà]{1,4}|\\PC{0,4}")) {
        for &format in ALL {
            let arguments = writable(format, &arguments);
            let parsed = parse_as(format, &write_call(format.name(), &arguments), &arguments);
            prop_assert_eq!((parsed.error, parsed.text.as_str()), (None, ""), "{}", format.name());
            prop_assert_eq!(json!(parsed.calls), json!([{"name": "f", "arguments": arguments}]));
        }
        prop_assert_eq!(parse_arguments(&json!(arguments).to_string()), Ok(arguments));
    }

    #[test]
    fn a_call_cut_anywhere_is_truncated(arguments in arguments("[a-zà]{1,4}|\\PC{0,4}"), cut in any::<prop::sample::Index>()) {
        for &format in ALL {
            let raw = write_call(format.name(), &writable(format, &arguments));
            // Until its opener or first key is whole, nothing says that it is a call.
            let start = if raw.starts_with('{') { "{\"name".len() } else { format.syntax().opener.unwrap().len() };
            let end = raw.floor_char_boundary(start + cut.index(raw.len() - start));
            prop_assert_eq!(parse(format, &raw[..end]).error.map(|error| error.kind), Some(Truncated), "{}", &raw[..end]);
        }
    }

    #[test]
    fn json_is_accepted_exactly_where_serde_json_accepts_it(text in "\\{\"k\":[\\]\\[{}\"\\\\,: a-eEtrun0-9.+-]{0,9}\\}") {
        let ours = parse_arguments(&text);
        if ours.as_ref().err().is_none_or(|error| error.kind != DuplicateKey) {
            prop_assert_eq!(ours.ok(), serde_json::from_str(&text).ok());
        }
    }

    #[test]
    fn no_damage_makes_a_parser_panic(arguments in arguments("[a-z]{1,3}"), at in any::<[prop::sample::Index; 2]>(), junk in "\\PC{0,3}|[\\]\\[{}:,\"\\\\<]{1,3}") {
        for &format in ALL {
            let raw = write_call(format.name(), &arguments);
            let [from, to] = at.map(|index| raw.floor_char_boundary(index.index(raw.len())));
            let damaged = format!("{}{junk}{}", &raw[..from], &raw[to..]);
            prop_assert!(parse(format, &damaged).error.is_none_or(|error| damaged.is_char_boundary(error.position)));
        }
    }
}

#[test]
fn what_is_streamed_of_any_output_is_never_taken_back() {
    let Some(path) = shared("chat/parse-cases.jsonl") else {
        return;
    };

    for case in json_lines(&path) {
        let (Ok(format), Some(raw)) = (
            by_name(case["family"].as_str().unwrap()),
            case["raw"].as_str(),
        ) else {
            continue;
        };
        // The engine knows when the prompt has opened a thought, and puts the marker back.
        let opened = format
            .thinking()
            .filter(|[open, close]| raw.contains(close) && !raw.contains(open));
        let raw = format!("{}{raw}", opened.map_or("", |[open, _]| open));
        let whole = parse(format, &raw);
        for (end, _) in raw.char_indices() {
            let so_far = edgeval_models::format::parse_so_far(format, &raw[..end]);
            assert!(
                whole.text.starts_with(&so_far.text)
                    && whole.reasoning.starts_with(&so_far.reasoning),
                "{:?}",
                &raw[..end]
            );
        }
    }
    for &format in ALL {
        let begun = format.syntax().opener.map_or("{", |opener| &opener[..4]);
        assert_eq!(
            edgeval_models::format::parse_so_far(format, &format!("One moment. {begun}")).text,
            "One moment."
        );
    }
}
