//! BFCL, against the verdicts of its own checker.

use serde_json::{Value, json};

use crate::{Scratch, columns, shared};

#[test]
fn every_verdict_agrees_with_the_official_checker() {
    let Some(data) = shared("bfcl") else { return };
    let scratch = Scratch::new();
    let text = std::fs::read_to_string(data.join("verdicts.jsonl")).unwrap();
    let ours = scratch
        .link(&data)
        .feed("suite score bfcl --set data=bfcl", &text)
        .ok()
        .lines();
    let theirs: Vec<Value> = text
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert_eq!((ours.len(), theirs.len()), (2635, 2635));
    // Each line says how it was spoilt, which is an outside check on the diagnosis too.
    let classes = json!({
        "bool_as_int": "wrong_type",
        "int_as_float": "wrong_type",
        "drop_call": "no_call",
        "drop_object": "wrong_count",
        "extra_param": "unknown_field",
        "inner_copy_sibling": "copied_sibling",
        "inner_drop_key": "missing",
        "reverse_objects": "wrong_order",
        "stringified_container": "stringified",
        "unwrap_array": "flattened",
        "wrong_name": "unknown_tool",
    });
    for (ours, theirs) in ours.iter().zip(&theirs) {
        assert_eq!(
            (&ours["id"], &ours["passed"]),
            (&theirs["id"], &theirs["valid"]),
            "{ours}\n{theirs}"
        );
        let findings = ours["findings"].as_array().unwrap();
        let class = &classes[theirs["mutation"].as_str().unwrap()];
        let is_named = findings
            .iter()
            .any(|finding| class.is_null() || finding["class"] == *class);
        // Where the answer itself lacks a required parameter, that is found first.
        let was_flawed = theirs["error_type"] == "simple_function_checker:missing_required"
            && !findings.is_empty();
        assert!(
            ours["passed"] == true || is_named || was_flawed,
            "{ours}\n{theirs}"
        );
    }
}

#[test]
fn the_oracle_passes_every_case_that_can_be_passed() {
    let Some(data) = shared("bfcl") else { return };
    let scratch = Scratch::new();
    scratch
        .link(&data)
        .run("run bfcl --set data=bfcl --model oracle")
        .ok();
    let failed: Vec<Value> = scratch
        .run("show --format json")
        .ok()
        .json()
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["passed"] != true)
        .cloned()
        .collect();
    assert_eq!(
        columns(&failed, &["task"]),
        json!([
            ["live_multiple_862-181-3"],
            ["live_multiple_964-207-0"],
            ["live_simple_106-63-0"],
            ["live_simple_112-68-0"]
        ])
    );
    let row = scratch.table().remove(0);
    assert_eq!(
        (
            &row["episodes"],
            row["groups"].as_array().unwrap().len(),
            &row["exposure"]
        ),
        (&json!(3491), 11, &json!("high"))
    );
    // Some of BFCL's answers break their own schema, and giving one is no mistake.
    scratch
        .run(
            "run bfcl --set data=bfcl --set category=live_simple,live_parallel_multiple --model \
            oracle --db live.db",
        )
        .ok();
    let values = scratch.run("errors --format json --db live.db").ok().json();
    assert!(
        values
            .as_array()
            .unwrap()
            .iter()
            .all(|kind| kind["class"] != "wrong_type" && kind["class"] != "constraint"),
        "{values}"
    );
    scratch
        .run(
            "suite check bfcl --set data=bfcl --set \
        category=live_simple,parallel,irrelevance,live_relevance",
        )
        .ok();
    scratch
        .run("run bfcl --model oracle")
        .fails(2, "--set data=DIR");
    scratch
        .run("run bfcl --model oracle --set data=.")
        .fails(2, "BFCL_v4_simple_python.json");
}
