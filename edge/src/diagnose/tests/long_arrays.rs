//! Arrays that are too long for every pair of items to be measured.

use edgeval_models::random::Random;
use serde_json::{Value, json};

use super::{diagnose, named, task, tool};
use crate::diagnose::grounding::{Context, mentions};
use crate::types::ExpectedValue;
use crate::types::replies::call;

const LENGTH: usize = 2000;

fn findings(expected: Value, written: Vec<Value>) -> String {
    let text = json!({"type": "string"});
    let row = json!({"type": "object", "properties": {"a": text, "b": text, "c": text}});
    let schema = json!({"type": "object", "properties": {"rows": {"type": "array", "items": row}}});
    let task = task(
        "",
        vec![tool("t", schema)],
        json!([{"name": "t", "arguments": {"rows": expected}}]),
    );
    let (passed, diagnosis) = diagnose(&task, vec![call("t", json!({"rows": written}))], &[]);
    assert_eq!(passed, diagnosis.findings.is_empty());
    named(&diagnosis)
}

#[test]
fn a_mistake_in_a_long_array_is_one_finding() {
    let distinct = |at: usize| json!({"a": format!("a {at}"), "b": format!("b {at}"), "c": "same"});
    let repeating = |at: usize| json!({"a": format!("a {}", at % 3), "b": "b", "c": "same"});
    for row in [distinct, repeating] {
        let rows: Vec<Value> = (0..LENGTH).map(row).collect();
        let with = |change: fn(&mut Vec<Value>)| {
            let mut written = rows.clone();
            change(&mut written);
            findings(json!(rows), written)
        };
        assert_eq!(with(|_| {}), "");
        assert_eq!(
            with(|rows| rows[1500]["b"] = json!("no")),
            "wrong_value $.rows[1500].b"
        );
        assert_eq!(with(|rows| drop(rows.remove(7))), "wrong_count $.rows");
        assert_eq!(
            with(|rows| drop(rows.drain(100..200))),
            "wrong_count $.rows"
        );
        assert_eq!(
            with(|rows| rows.insert(0, json!({"a": "new"}))),
            "wrong_count $.rows"
        );
        assert_eq!(with(|rows| rows.swap(3, 1000)), "wrong_order $.rows");
        let both = with(|rows| {
            rows.remove(7);
            rows[1500]["b"] = json!("no");
        });
        assert_eq!(both, "wrong_count $.rows, wrong_value $.rows[1500].b");
    }
    let rows: Vec<Value> = (0..LENGTH).map(distinct).collect();
    let mut reversed: Vec<Value> = rows.iter().rev().cloned().collect();
    assert_eq!(findings(json!({"$any_order": rows}), reversed.clone()), "");
    reversed[10]["b"] = json!("no");
    assert_eq!(
        findings(json!({"$any_order": rows}), reversed.clone()),
        "wrong_value $.rows[10].b"
    );
    assert_eq!(
        findings(json!(rows), reversed),
        "wrong_order $.rows, wrong_value $.rows[1989].b"
    );
}

/// Tries every order.
fn fits_in_some_order(expected: &[ExpectedValue], written: &[Value]) -> bool {
    let Some((first, rest)) = expected.split_first() else {
        return written.is_empty();
    };
    (0..written.len()).any(|at| {
        first.accepts(&written[at])
            && fits_in_some_order(rest, &[&written[..at], &written[at + 1..]].concat())
    })
}

#[test]
fn items_in_any_order_are_accepted_just_where_some_order_fits() {
    let values = [
        json!(1),
        json!(1.0),
        json!(2),
        json!("A b"),
        json!("ab"),
        json!(null),
        json!({"k": 1}),
        json!({"k": 1, "z": null}),
    ];
    let matchers = [
        json!(1),
        json!(2),
        json!("ab"),
        json!(null),
        json!({"k": 1}),
        json!({"k": {"$optional": 1}}),
        json!({"$any": true}),
        json!({"$like": "AB"}),
        json!({"$any_of": [1, 2]}),
        json!({"$any_of": [2, "ab", {"k": {"$any": true}}]}),
    ];
    let mut random = Random::new(4);
    let mut accepted = 0;
    for _ in 0..20_000 {
        let length = random.below(6);
        let items: Vec<ExpectedValue> = (0..length)
            .map(|_| ExpectedValue::read(random.pick(&matchers).unwrap()).unwrap())
            .collect();
        let written: Vec<Value> = (0..length)
            .map(|_| random.pick(&values).unwrap().clone())
            .collect();
        let fits = fits_in_some_order(&items, &written);
        let expected = ExpectedValue::Array {
            items,
            ordered: false,
        };
        assert_eq!(
            expected.accepts(&json!(written)),
            fits,
            "{} and {written:?}",
            expected.to_json()
        );
        assert_eq!(
            expected.distance(&json!(written)) == 0,
            fits,
            "{} and {written:?}",
            expected.to_json()
        );
        accepted += usize::from(fits && length > 2);
    }
    assert!(accepted > 500, "{accepted}");
}

#[test]
fn an_indexed_context_finds_the_ids_that_a_search_does() {
    let mut random = Random::new(6);
    let parts = ["f1", "f12", "7", "tr", "n", "-", " ", "\\n", "è", "/"];
    let mut text = |count| {
        (0..count)
            .map(|_| *random.pick(&parts).unwrap())
            .collect::<String>()
    };
    for _ in 0..20 {
        let shown = text(80);
        let mut context = Context::default();
        context.add(&shown);
        for id in (0..300)
            .map(|number| text(1 + number % 3))
            .filter(|id| !id.trim().is_empty())
        {
            // A search skips a match that overlaps an earlier one, so the index may find more.
            assert!(
                !(mentions(&shown, &id) && context.lacks(&json!(id))),
                "{id:?} in {shown:?}"
            );
            assert!(
                shown.contains(&id) || context.lacks(&json!(id)),
                "{id:?} in {shown:?}"
            );
        }
        assert!(context.lacks(&json!("f")) && context.lacks(&json!("12")));
    }
}
