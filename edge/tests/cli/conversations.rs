//! Histories as people really log them, and keys as Gemma really writes them.

use serde_json::{Value, json};

use crate::{Ran, Scratch, case, shared, tiny_model};

const GEMMA4: &str = "gemma4-r4-2026-07-09-edge.jinja";

/// The prompt of a tiny model under a real template.
fn render(template: &str, request: &str) -> Option<Ran> {
    let scratch = Scratch::new();
    scratch.link(&shared(&format!("chat/templates/{template}"))?);
    scratch.link(&tiny_model("gemma4-edge"));
    let format = match template {
        GEMMA4 => "gemma4",
        "qwen3.jinja" => "qwen3",
        "gemma3.jinja" => "gemma3-json",
        _ => "functiongemma",
    };
    let line = format!("model render ./gemma4-edge --template {template} --call-format {format}");
    Some(scratch.feed(&line, request).ok())
}

#[test]
fn results_are_shown_in_the_order_of_their_calls() {
    let request = case("results-out-of-order/a.json");
    for template in [
        GEMMA4,
        "qwen3.jinja",
        "gemma3.jinja",
        "functiongemma-270m-it.jinja",
    ] {
        let Some(ran) = render(template, &request) else {
            return;
        };
        let [bolts, nuts] = ["250 left", "0 left"].map(|text| ran.out.rfind(text).unwrap());
        assert!(bolts + "250 left".len() < nuts, "{}", ran.out);
    }
}

#[test]
fn calls_with_one_id_or_with_none_are_paired_in_order() {
    let shared_id = case("history-call-ids/a.json");
    for request in [
        shared_id.replace(r#""0""#, r#""""#),
        shared_id.replace(r#""0""#, "0"),
        shared_id,
    ] {
        let Some(ran) = render(GEMMA4, &request) else {
            return;
        };
        for result in [
            r#"response:stock{value:<|"|>250"#,
            r#"response:price{value:<|"|>3"#,
        ] {
            assert!(ran.out.contains(result), "{}", ran.out);
        }
    }
}

#[test]
fn half_an_emoji_text_parts_and_any_order_of_turns_make_a_prompt() {
    let Some(ran) = render(GEMMA4, &case("lone-surrogate/a.json")) else {
        return;
    };
    assert!(ran.out.contains("250 left \u{fffd}"));

    let mut request: Value = serde_json::from_str(&case("gemma3-turn-order/a.json")).unwrap();
    let parts = ["First.", "Second."].map(|text| json!({"type": "text", "text": text}));
    let later = json!({"role": "system", "content": parts});
    request["messages"].as_array_mut().unwrap().push(later);
    let prompt = render("gemma3.jinja", &request.to_string()).unwrap().out;
    assert!(prompt.contains("model\nWelcome to the shop."), "{prompt}");
    assert!(prompt.contains("Any bolts?\n\nFirst.\nSecond."), "{prompt}");
}

#[test]
fn whatever_key_the_template_writes_is_parsed() {
    let scratch = Scratch::new();
    let parse = |raw: &str| scratch.feed("model parse gemma4", raw).json();
    let arguments = &parse(&case("gemma-bare-keys/a.txt"))["calls"][0]["arguments"];
    assert_eq!(*arguments, json!({"fields": {"Owner's name": "Pat"}}));

    let keys = [
        "name:de",
        "a=b",
        "filter[status]",
        "Last, first",
        "<5",
        "5\" disk",
        "'tis",
    ];
    let arguments: Value = keys.into_iter().zip(1..).collect();
    let call = json!({"function": {"name": "f", "arguments": arguments}});
    let messages =
        json!([{"role": "user", "content": "?"}, {"role": "assistant", "tool_calls": [call]}]);
    let request = json!({"messages": messages}).to_string();
    let Some(ran) = render(GEMMA4, &request) else {
        return;
    };
    let written = &ran.out[ran.out.find("<|tool_call>").unwrap()..];
    assert_eq!(parse(written)["calls"][0]["arguments"], arguments);

    for slip in [r#""n":1"#, "city:Turin,n:1", "n=3,m:1", "n:1,,m:2"] {
        let parsed = parse(&format!("<|tool_call>call:f{{{slip}}}<tool_call|>"));
        assert_eq!(parsed["error"], "malformed", "{slip}");
    }
}

#[test]
fn whatever_the_grammar_lets_a_model_write_is_parsed() {
    let Some(template) = shared(&format!("chat/templates/{GEMMA4}")) else {
        return;
    };
    let scratch = Scratch::new();
    scratch.link(&template).link(&tiny_model("gemma4-trained"));
    let mut calls = 0;
    for (seed, key) in ["name:de", "n:1,m", "{a}"]
        .repeat(3)
        .into_iter()
        .enumerate()
    {
        let request = case("gemma-bare-keys/c.json").replace("name:de", key);
        let request = request.replace(r#""seed": 0"#, &format!(r#""seed": {seed}"#));
        let line = format!("model chat ./gemma4-trained --template {GEMMA4}");
        let choice = scratch.feed(&line, &request).ok().json()["choices"][0].take();
        assert_eq!(choice["parse_error"], Value::Null, "{choice}");
        if let Some(arguments) =
            choice["message"]["tool_calls"][0]["function"]["arguments"].as_str()
        {
            assert!(serde_json::from_str::<Value>(arguments).unwrap()[key].is_boolean());
            calls += 1;
        }
    }
    assert!(calls >= 3, "{calls}");
}

#[test]
fn the_worst_of_a_templates_losses_come_first() {
    let Some(template) = shared(&format!("chat/templates/{GEMMA4}")) else {
        return;
    };
    let scratch = Scratch::new();
    scratch.link(&template).link(&tiny_model("gemma4-edge"));
    // So many fields that they are tried a branch at a time.
    let bounded = |at| {
        (
            format!("a{at}"),
            json!({"type": "integer", "exclusiveMinimum": 0, "description": "d"}),
        )
    };
    let mut properties: Value = (0..2000).map(bounded).collect();
    properties["z"] = json!({"oneOf": [{"type": "string"}, {"type": "array"}]});
    scratch.write(
        "a.jsonl",
        crate::task_with("t", properties, json!([])).to_string(),
    );
    let ran = scratch.run(&format!(
        "run a.jsonl --model ./gemma4-edge --template {GEMMA4} --context 8"
    ));
    let ran = ran.ok().says("never shows it 2001 parts");
    let first = ran.err.lines().find(|line| line.starts_with("  ")).unwrap();
    assert!(first.contains("$.z"), "{}", ran.err);
}
