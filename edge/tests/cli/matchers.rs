//! The matchers that accept a value by a test.

use serde_json::{Value, json};

use crate::{Scratch, lines, task_with};

fn task(id: &str, schema: &Value, matcher: &Value) -> Value {
    task_with(
        id,
        json!({"x": schema}),
        json!([{"name": "f", "arguments": {"x": matcher}}]),
    )
}

/// Holds each matcher to the values that it must accept, and then to those that it must not.
fn check(cases: Value) -> Scratch {
    let scratch = Scratch::new();
    let mut tasks = Vec::new();
    let mut calls = Vec::new();
    let mut wanted = Vec::new();
    for (at, case) in cases.as_array().unwrap().iter().enumerate() {
        tasks.push(task(&at.to_string(), &case[0], &case[1]));
        for (values, passes) in [(&case[2], true), (&case[3], false)] {
            for value in values.as_array().unwrap() {
                calls.push(json!({"id": at, "calls": [{"name": "f", "arguments": {"x": value}}]}));
                wanted.push((passes, format!("{} on {value}", case[1])));
            }
        }
    }
    scratch.write("s.jsonl", lines(tasks));
    let verdicts = scratch
        .feed("suite score s.jsonl", &lines(calls))
        .ok()
        .lines();
    assert_eq!(verdicts.len(), wanted.len());
    for (verdict, (passes, case)) in verdicts.iter().zip(wanted) {
        assert_eq!(verdict["passed"], passes, "{case}");
        assert_eq!(verdict["findings"] == json!([]), passes, "{case}");
    }
    scratch
}

#[test]
fn each_accepts_just_what_it_says() {
    let text = json!({"type": "string"});
    let number = json!({"type": "number"});
    let whole = json!({"type": "integer"});
    let texts = json!({"type": "array", "items": text});
    let either = json!({"anyOf": [text, {"type": "null"}]});
    let scratch = check(json!([
        [text, {"$regex": "^[A-Z]{2}\\d+$"}, ["AZ610"], ["az610", "AZ610 "]],
        [either, {"$optional": {"$regex": "b"}}, ["abc", null], ["ac"]],
        [number, {"$range": [1, 2.5]}, [1, 2.5], [0.99, 3]],
        [whole, {"$range": {"min": 2.5}}, [3, 1000], [2]],
        [whole, {"$range": [null, -4]}, [-4], [0]],
        [number, {"$approx": [0.3, 0.1]}, [0.2, 0.4], [0.41]],
        [number, {"$approx": 200}, [198, 202], [203]],
        [text, {"$contains": "Forlì"}, ["to FORLI\u{300} now"], ["Forli"]],
        [texts, {"$contains": "b"}, [["a", "b"]], [["ab"], []]],
        [texts, {"$contains": {"$regex": "^b"}}, [["a", "bc"]], [["ab"]]],
        [texts, {"$any_order": [{"$regex": "a"}, {"$regex": "^a$"}, "c"]}, [["a", "c", "ab"]], [["ab", "ab", "c"]]],
        [
            text,
            {"$date": "2026-11-03"},
            ["3 Nov 2026", "November 3rd, 2026", "Tuesday, the 3rd of November 2026", "03.11.2026"],
            ["03/11/2026", "2026-03-11", "Monday 3 November 2026", "tomorrow"]
        ],
        [
            text,
            {"$instant": "2026-10-14T18:00:00+02:00"},
            ["2026-10-14T16:00Z", "2026-10-14 16:00:00.000 UTC", "October 14, 2026 at 6 PM GMT+2", "2026-10-15T01:00+09"],
            ["2026-10-14T18:00:00", "2026-10-14T18:00:00Z", "2026-10-14T16:00:01Z"]
        ],
        [text, {"$instant": "2026-10-14 18:00"}, ["2026-10-14T18:00:00"], ["2026-10-14T18:00Z"]],
        [whole, {"$instant": "2026-10-14T16:00:00Z"}, [1791993600, 1791993600.0], [1791993601]],
        [text, {"$instant": "2026-10-14T16:00Z"}, ["2026-10-14T18:00+02:00[Europe/Rome]"], ["1"]],
        [
            text,
            {"$date": "1879-09-14"},
            ["Sept 14, 1879", "14 Sep. 1879", "1879-09-14T00:00:00.000+02:00"],
            ["1879-09-14T10:00"]
        ],
        [{"type": "string", "format": "email"}, {"$regex": "@acme"}, ["a@acme.com"], ["a@b.com"]],
        [{"type": "string", "format": "date"}, {"$date": "14 Oct 2026"}, ["2026-10-14"], ["14 Oct 2026"]],
    ]));
    scratch
        .run("suite check s.jsonl")
        .ok()
        .never_says("warning");
}

#[test]
fn a_query_keeps_its_own_operators() {
    let query = json!({"name": {"$regex": "^A"}});
    let scratch = check(json!([[{"type": "object"}, query, [query], [{"name": "Ann"}]]]));
    scratch
        .run("suite check s.jsonl")
        .ok()
        .says("`$regex` is no matcher where the schema would take an object");
}

#[test]
fn a_bad_one_is_refused_with_its_line() {
    let cases = [
        (json!({"$regex": "("}), "unclosed group"),
        (json!({"$regex": "a", "flags": "i"}), "the only key"),
        (json!({"$regexp": "a"}), "$regex, $range"),
        (json!({"$range": [2, 1]}), "[lowest, highest]"),
        (json!({"$range": [1, 2]}), "breaks the schema"),
        (json!({"$approx": [1, -1]}), "[number, tolerance]"),
        (json!({"$date": "03/11/2026"}), "could be"),
        (json!({"$instant": "2026-10-14"}), "is not a time"),
    ];
    for (matcher, message) in cases {
        let scratch = Scratch::new();
        scratch.write(
            "s.jsonl",
            task("a", &json!({"type": "string"}), &matcher).to_string(),
        );
        scratch
            .run("run s.jsonl --model oracle")
            .fails(2, "line 1: ")
            .says(message);
    }
}
