mod generated;
mod long_arrays;
mod planted;

use edgeval_models::chat::{Message, Reply, SchemaLoss, Tool};
use edgeval_models::random::Random;
use serde_json::{Value, json};

use crate::run::check::play;
use crate::run::scripted::Scripted;
use crate::suite;
use crate::types::replies::call;
use crate::types::{Blame, Diagnosis, ExpectedValue, Task};

fn tool(name: &str, parameters: Value) -> Tool {
    Tool {
        name: name.into(),
        description: String::new(),
        parameters,
    }
}

fn task(prompt: &str, tools: Vec<Tool>, expect: Value) -> Task {
    Task {
        messages: vec![Message::User {
            content: prompt.into(),
        }],
        tools,
        data: json!({"expect": expect}),
        ..Task::default()
    }
}

/// The verdict and the diagnosis, in a suite that scores one reply against `expect`.
fn diagnose(task: &Task, replies: Vec<Reply>, losses: &[SchemaLoss]) -> (bool, Diagnosis) {
    thread_local! {
        static SUITE: std::sync::Arc<dyn suite::Suite> =
            suite::open(&["nesting".into()], &[], true, "".as_ref()).unwrap().remove(0);
    }
    SUITE.with(|suite| {
        let transcript = play(&**suite, task, &Scripted::playing("given", replies));
        let passed = suite.score(task, &transcript).unwrap().passed;
        (
            passed,
            Diagnosis::new(&**suite, task, &transcript, losses, passed).unwrap(),
        )
    })
}

fn named(diagnosis: &Diagnosis) -> String {
    diagnosis
        .findings
        .iter()
        .map(|finding| format!("{} {}", finding.class, finding.case.at))
        .collect::<Vec<_>>()
        .join(", ")
}

/// As pydantic writes it: with references, and a union for what may be null.
fn booking(arguments: Value) -> Task {
    let text = json!({"type": "string"});
    let seats = json!({"anyOf": [{"type": "integer", "minimum": 1}, {"type": "null"}]});
    let leg = json!({
        "type": "object",
        "properties": {"from": text, "to": text, "seats": seats},
        "required": ["from", "to"],
    });
    let way = |name: &str, field: &str| {
        json!({
            "type": "object",
            "properties": {"by": {"const": name}, field: text},
            "required": ["by", field],
        })
    };
    let properties = json!({
        "name": text,
        "legs": {"type": "array", "items": {"$ref": "#/$defs/Leg"}},
        "pay": {"oneOf": [way("card", "number"), way("cash", "desk")]},
    });
    let schema = json!({
        "type": "object",
        "properties": properties,
        "required": ["name", "legs"],
        "$defs": {"Leg": leg},
    });
    task(
        "",
        vec![tool("book", schema)],
        json!([{"name": "book", "arguments": arguments}]),
    )
}

#[test]
fn mistakes_as_models_make_them_are_each_named_once() {
    let legs =
        json!([{"from": "a", "to": "b"}, {"from": "c", "to": "d"}, {"from": "e", "to": "f"}]);
    let one = &legs[0];
    let two = &legs[1];
    let three = &legs[2];
    let task = booking(json!({"name": "n", "legs": legs, "pay": {"$optional": {"$any": true}}}));
    let with_name = |leg: &Value| edgeval_models::json::joined(leg.clone(), json!({"name": "n"}));
    let cases = [
        (
            json!({"name": "n", "legs": [two, three]}),
            "wrong_count $.legs",
        ),
        (
            json!({"name": "n", "legs": [one, {"from": "e", "to": "x"}]}),
            "wrong_count $.legs, wrong_value $.legs[1].to",
        ),
        (
            json!({"name": "n", "legs": [three, {"from": "a", "to": "a"}, two]}),
            "wrong_order $.legs, copied_sibling $.legs[0].to",
        ),
        (
            json!({"name": "n", "legs": json!([one, two, {"from": "f", "to": "e"}]).to_string()}),
            "stringified $.legs, swapped $.legs[2].from",
        ),
        (
            json!({"name": "n", "legs": "[{'from': 'a'}]"}),
            "stringified $.legs",
        ),
        (
            json!({"name": "n", "from": ["a", "c", "e"], "to": ["b", "d", "f"]}),
            "flattened $.legs",
        ),
        (
            json!({"name": "n", "legs_from": "a", "legs.to": "b"}),
            "flattened $.legs, wrong_count $.legs",
        ),
        (
            json!({
                "name": "n",
                "from_1": "a",
                "to_1": "b",
                "from_2": "c",
                "to_2": "d",
                "from_3": "e",
                "to_3": "f",
            }),
            "flattened $.legs",
        ),
        (
            json!({
                "name": "n",
                "legs[0].from": "a",
                "legs[0].to": "b",
                "legs.1.from": "c",
                "legs.1.to": "d",
            }),
            "flattened $.legs, wrong_count $.legs",
        ),
        (
            json!({"name": "n", "legs": {"from": ["a", "c", "e"], "to": ["b", "d", "f"]}}),
            "flattened $.legs",
        ),
        (
            json!({"name": "n", "legs": legs, "pay": r#"{"by": "cash", "desk": "4"}"#}),
            "stringified $.pay",
        ),
        (
            json!({"name": "n", "legs": [one, two, {"from": "e", "to": "f", "seats": null}]}),
            "",
        ),
        (
            json!({"name": "n", "legs": [one, two, {"from": "e", "to": "1-Mar-2026"}]}),
            "wrong_value $.legs[2].to",
        ),
        (
            json!({"legs": [with_name(one), with_name(two), with_name(three)]}),
            "over_nested $.name",
        ),
        (
            json!({"name": "n", "legs": [one, two, {"from": "e", "route": {"to": "f"}}]}),
            "over_nested $.legs[2]",
        ),
        (
            json!({"name": "n", "legs": [one, two, {"from": "e", "too": "f"}]}),
            "missing $.legs[2].to, unknown_field $.legs[2].too",
        ),
        (
            json!({"name": "n", "legs": [one, two, {"from": "e", "to": "f", "seats": 2}]}),
            "wrong_value $.legs[2].seats",
        ),
        (
            json!({"name": "n", "legs": [one, two, {"from": "e", "to": "f", "seats": 0}]}),
            "constraint $.legs[2].seats",
        ),
        (
            json!({"name": "n", "legs": [one, two, {"from": "e", "to": "f", "seats": "2"}]}),
            "wrong_type $.legs[2].seats",
        ),
        (
            json!({"name": "n", "legs": legs, "pay": {"by": "cash"}}),
            "missing $.pay.desk",
        ),
        (
            json!({"name": "n", "legs": legs, "pay": {"by": "card", "number": 752}}),
            "wrong_type $.pay.number",
        ),
        (
            json!({"name": "n", "legs": legs, "pay": {"by": "cash", "desk": "D4"}}),
            "",
        ),
    ];
    for (written, findings) in cases {
        let (passed, diagnosis) = diagnose(&task, vec![call("book", written.clone())], &[]);
        assert_eq!(
            (named(&diagnosis).as_str(), passed),
            (findings, findings.is_empty()),
            "{written}"
        );
        let is_one_slip = diagnosis.findings.len() == 1
            && diagnosis.findings[0].class.is_misfiling()
            && !written["legs"].is_string();
        assert_eq!(diagnosis.misfiled.is_some(), is_one_slip, "{written}");
    }
}

#[test]
fn swapped_legs_that_share_a_stop_are_not_taken_for_each_other() {
    let task = booking(json!({
        "name": "n",
        "legs": [{"from": "Rome", "to": "Pisa"}, {"from": "Pisa", "to": "Lucca"}],
    }));
    let written = json!({
        "name": "n",
        "legs": [{"from": "Pisa", "to": "Rome"}, {"from": "Lucca", "to": "Pisa"}],
    });
    let (_, diagnosis) = diagnose(&task, vec![call("book", written)], &[]);
    assert_eq!(
        (named(&diagnosis).as_str(), diagnosis.misfiled.is_some()),
        ("swapped $.legs[0].from, swapped $.legs[1].from", true)
    );
}

#[test]
fn a_copy_is_known_only_if_the_model_was_shown_the_right_value() {
    for (prompt, knew) in [("Rome to Pisa", true), ("from Rome to the tower", false)] {
        let mut task = booking(json!({"name": "n", "legs": [{"from": "Rome", "to": "Pisa"}]}));
        task.messages = vec![Message::User {
            content: prompt.into(),
        }];
        let (_, diagnosis) = diagnose(
            &task,
            vec![call(
                "book",
                json!({"name": "n", "legs": [{"from": "Rome", "to": "Rome"}]}),
            )],
            &[],
        );
        assert_eq!(
            (named(&diagnosis).as_str(), diagnosis.misfiled.is_some()),
            ("copied_sibling $.legs[0].to", knew)
        );
    }
}

#[test]
fn a_recursive_schema_is_followed_to_its_last_level() {
    let schema = json!({
        "type": "object",
        "properties": {"v": {"type": "integer"}, "kids": {"type": "array", "items": {"$ref": "#"}}},
    });
    let tree = |leaf: Value| (0..28).fold(leaf, |inner, _| json!({"kids": [inner]}));
    let task = task(
        "",
        vec![tool("grow", schema)],
        json!([{"name": "grow", "arguments": tree(json!({"v": 1}))}]),
    );
    let (_, diagnosis) = diagnose(&task, vec![call("grow", tree(json!(r#"{"v": 1}"#)))], &[]);
    assert_eq!(
        named(&diagnosis),
        format!("stringified ${}", ".kids[0]".repeat(28))
    );
}

#[test]
fn a_call_for_each_item_is_one_slip_in_each() {
    let task =
        booking(json!({"name": "n", "legs": [{"from": "a", "to": "b"}, {"from": "c", "to": "d"}]}));
    let bare = |from, to| json!({"name": "n", "from": from, "to": to});
    let listed = |name, from, to| json!({"name": name, "legs": [{"from": from, "to": to}]});
    let cases = [
        (
            [bare("a", "b"), bare("c", "d")],
            "flattened $.legs, flattened $.legs",
            true,
        ),
        (
            [listed("n", "a", "b"), listed("n", "c", "d")],
            "flattened $.legs, flattened $.legs",
            true,
        ),
        (
            [bare("a", "x"), bare("c", "d")],
            "flattened $.legs, wrong_value $.legs[0].to, flattened $.legs",
            false,
        ),
        (
            [listed("n", "a", "b"), listed("m", "c", "d")],
            "wrong_count $.legs, unexpected_call $",
            false,
        ),
    ];
    for (written, findings, misfiled) in cases {
        let calls = written
            .iter()
            .flat_map(|arguments| call("book", arguments.clone()).calls)
            .collect();
        let (passed, diagnosis) = diagnose(
            &task,
            vec![Reply {
                calls,
                ..Reply::default()
            }],
            &[],
        );
        assert_eq!(
            (
                passed,
                named(&diagnosis).as_str(),
                diagnosis.misfiled.is_some()
            ),
            (false, findings, misfiled)
        );
    }
}

#[test]
fn an_error_on_what_the_template_dropped_is_the_templates() {
    let task =
        booking(json!({"name": "n", "legs": [{"from": "a", "to": "b", "seats": {"$any": true}}]}));
    let loss = |path: &str, keyword: Option<&str>| SchemaLoss {
        tool: "book".into(),
        path: path.into(),
        keyword: keyword.map(String::from),
    };
    let losses = [
        loss("$.legs[*].seats", Some("minimum")),
        loss("$.legs[*].to", None),
    ];
    let cases = [
        (json!({"from": "a", "to": "b", "seats": 0}), Blame::Template),
        (json!({"from": "a", "seats": 1}), Blame::Template),
        (json!({"from": "a", "to": "b", "seats": "1"}), Blame::Model),
        (json!({"to": "b", "seats": 1}), Blame::Model),
    ];
    for (leg, blame) in cases {
        let (_, diagnosis) = diagnose(
            &task,
            vec![call("book", json!({"name": "n", "legs": [leg]}))],
            &losses,
        );
        assert_eq!(
            diagnosis
                .findings
                .iter()
                .map(|finding| finding.blame)
                .collect::<Vec<_>>(),
            [blame],
            "{leg}"
        );
    }
}

#[test]
fn alternatives_are_matched_so_that_none_steals_anothers_value() {
    let matcher = ExpectedValue::read(
        &json!({"$any_order": [{"$any_of": [1, 2]}, 1, {"$like": "New York"}]}),
    )
    .unwrap();
    assert!(
        matcher.accepts(&json!([1.0, "new-york", 2]))
            && !matcher.accepts(&json!([2, "new-york", 2]))
    );
    assert_eq!(ExpectedValue::read(&matcher.to_json()).unwrap(), matcher);
    assert!(
        !ExpectedValue::read(&json!(9_007_199_254_740_993_u64))
            .unwrap()
            .accepts(&json!(9_007_199_254_740_992_u64))
    );
    let query = ExpectedValue::read(&json!({"$and": [{"$fields": {"$like": "a%"}}]})).unwrap();
    assert!(
        query.accepts(&json!({"$and": [{"$like": "a%"}]}))
            && ExpectedValue::read(&query.to_json()).unwrap() == query
    );
    for (wanted, written, alike) in [
        ("1.5 mg", "15 mg", false),
        ("-5", "5", false),
        ("1.5 mg", "1,5MG", true),
        ("TR-48", "tr 48", true),
    ] {
        assert_eq!(
            ExpectedValue::Like(wanted.into()).accepts(&json!(written)),
            alike,
            "{wanted} and {written}"
        );
    }
    assert!(
        ExpectedValue::read(&json!({"$anyOf": [1]}))
            .unwrap_err()
            .to_string()
            .contains("did you mean `$any_of`")
    );
}

fn junk(random: &mut Random, depth: usize) -> Value {
    let count = random.below(4);
    let key = |random: &mut Random| {
        random
            .pick(&[
                "name", "legs", "from", "to", "pay", "by", "legs_to", "0", "a/b",
            ])
            .unwrap()
            .to_string()
    };
    match random.below(if depth < 4 { 7 } else { 3 }) {
        0 => json!(random.pick(&["a", "b", "n", "card", "", "[]", "{}", "[è]", "\"a\""])),
        1 => json!(random.below(3)),
        2 => json!(random.pick(&[None, Some(true)])),
        3 | 4 => (0..count).map(|_| junk(random, depth + 1)).collect(),
        _ => (0..count)
            .map(|_| (key(random), junk(random, depth + 1)))
            .collect(),
    }
}

#[test]
fn any_call_that_fails_has_a_finding_and_none_panics() {
    let mut random = Random::new(3);
    let task = booking(json!({
        "name": "n",
        "legs": [{"from": "a", "to": {"$any_of": ["b", "n"]}}],
        "pay": {"$optional": {"$any": true}},
    }));
    for _ in 0..3000 {
        let mut written = json!({"name": "n", "legs": [{"from": "a", "to": "b"}]});
        let pointer = random
            .pick(&["", "/name", "/legs", "/legs/0", "/legs/0/to"])
            .unwrap();
        *written.pointer_mut(pointer).unwrap() = junk(&mut random, 0);
        let (passed, diagnosis) = diagnose(&task, vec![call("book", written.clone())], &[]);
        // A null in a field that the schema does not know is noted, and harms nothing.
        let harmless = diagnosis.findings.iter().all(|it| {
            it.class == super::Class::UnknownField && it.case.written == Some(Value::Null)
        });
        assert_eq!(passed, harmless, "{written}: {}", named(&diagnosis));
    }
}
