//! The real Granite 4.0 350M on a suite, and the warnings about templates that could harm a result.

use serde_json::json;

use crate::{Scratch, columns, shared, tiny_model};

#[test]
fn the_real_granite_makes_nested_calls() {
    let scratch = Scratch::new();
    let line =
        "run nesting --model granite-4.0-350m --limit 2 --set shapes=flat,depth4 --device cpu";
    scratch.run(line).ok().never_says("warning:");
    let fields = ["calls", "temperature", "passed", "nested_calls"];
    assert_eq!(
        columns(&scratch.table(), &fields),
        json!([["native", 0.0, 2, 1]])
    );
}

#[test]
fn a_template_that_prints_the_date_or_drops_past_calls_is_reported() {
    let call = json!({
        "id": "a",
        "type": "function",
        "function": {"name": "book", "arguments": "{\"to\": \"Pisa\"}"},
    });
    let request = json!({"max_tokens": 1, "messages": [
        {"role": "user", "content": "book it"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": "ok"},
    ]});
    let cases = [
        ("smollm3-3b-hub", true, true),
        ("lfm2.5-instruct", false, true),
        ("granite-4.0", false, false),
    ];
    for (name, prints_date, drops_calls) in cases {
        let Some(template) = shared(&format!("chat/templates/{name}.jinja")) else {
            return;
        };
        let scratch = Scratch::new();
        scratch.link(&tiny_model("smollm3")).link(&template);
        let ask = |command: &str| {
            let line = format!("model {command} smollm3 --template {name}.jinja");
            scratch.feed(&line, &request.to_string()).ok()
        };
        assert_eq!(ask("render").out.matches("Pisa").count(), 1, "{name}");
        let said = ask("chat").err;
        assert_eq!(said.contains("15 January 2026"), prints_date, "{said}");
        assert_eq!(said.contains("drops past calls"), drops_calls, "{said}");
    }
}
