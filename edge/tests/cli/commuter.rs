use std::collections::BTreeSet;

use serde_json::json;

use crate::{Scratch, columns, shared};

#[test]
fn the_suite_proves_itself_in_both_languages() {
    for options in ["lang=it", "lang=en --set tasks=60 --set seed=9"] {
        let checks = Scratch::new()
            .run(&format!(
                "suite check commuter --format json --set {options}"
            ))
            .ok()
            .json();
        let checks = checks.as_array().unwrap();
        assert!(
            checks
                .iter()
                .all(|check| check["result"] == "ok" && check["cases"] != 0)
        );
        assert!(
            checks
                .iter()
                .filter(|check| check["check"].as_str().unwrap().starts_with("refused"))
                .count()
                >= 23
        );
    }
}

#[test]
fn the_default_tasks_cover_every_kind_and_more_leave_them_unchanged() {
    let scratch = Scratch::new();
    let tasks = scratch.run("suite tasks commuter").ok().lines();
    assert_eq!(
        (
            tasks.len(),
            tasks.iter().filter(|task| task["gold"].is_null()).count()
        ),
        (10, 2)
    );
    assert_eq!(
        tasks
            .iter()
            .map(|task| task["kind"].as_str().unwrap())
            .collect::<BTreeSet<_>>()
            .len(),
        10
    );
    // Stored results are keyed by these tasks, so generating them must never change.
    let first = json!({
        "from": ["bologna"],
        "to": ["piramide"],
        "objective": "earliest_arrival",
        "depart_after": "23:21",
        "arrive_by": null,
        "lines": null,
        "max_changes": 0,
    });
    assert_eq!(
        (&tasks[0]["query"], &tasks[0]["gold"]),
        (&first, &json!({"depart": "23:23", "arrive": "23:35"}))
    );

    let more = scratch
        .run("suite tasks commuter --set commuter.tasks=200")
        .ok()
        .lines();
    assert_eq!(more[..10], tasks);
    assert_eq!(
        more.iter()
            .map(|task| task["prompt"].as_str().unwrap())
            .collect::<BTreeSet<_>>()
            .len(),
        200
    );
    for task in &more {
        let prompt = task["prompt"].as_str().unwrap();
        let query = &task["query"];
        assert!(
            [&query["depart_after"], &query["arrive_by"]]
                .iter()
                .filter_map(|time| time.as_str())
                .all(|time| prompt.contains(time)),
            "{task}"
        );
    }
    let english = scratch
        .run("suite tasks commuter --set lang=en")
        .ok()
        .lines();
    assert_eq!(
        columns(&english, &["query", "gold"]),
        columns(&tasks, &["query", "gold"])
    );
    assert_ne!(
        columns(
            &scratch
                .run("suite tasks commuter --set seed=1")
                .ok()
                .lines(),
            &["query"]
        ),
        columns(&tasks, &["query"])
    );
}

#[test]
fn real_feeds_pass_the_check() {
    let feeds = [
        (
            "roma-metro-tram-2026-10.zip",
            "date=2026-10-14",
            "1644 trips and 110 stations",
        ),
        (
            "roma-metro-tram-2026-10.zip",
            "routes=MEA",
            "556 trips and 27 stations",
        ),
        ("trenord-2026.zip", "date=2026-10-14", "of 2026-10-14"),
        ("gtfs-spec-sample.zip", "date=2007-06-05", "140 trips"),
        ("porto-alegre-2019.zip", "routes=T1,T12,R4", "of 2019-04-15"),
    ];
    for (feed, option, frozen) in feeds {
        let Some(path) = shared(&format!("gtfs/{feed}")) else {
            return;
        };
        Scratch::new()
            .link(&path)
            .run(&format!(
                "suite check commuter --set gtfs={feed} --set {option}"
            ))
            .ok()
            .says(frozen);
    }
}

#[test]
fn running_out_of_turns_is_recorded_and_the_final_state_is_scored() {
    // The oracle saves the first task's itinerary in its fifth turn, and signs off in its sixth.
    for (turns, passed, out_of_turns) in [(4, 0, 1), (5, 1, 1), (6, 1, 0)] {
        let scratch = Scratch::new();
        scratch
            .run(&format!(
                "run commuter --model oracle --limit 1 --max-turns {turns}"
            ))
            .ok();
        assert_eq!(
            columns(&scratch.table(), &["passed", "out_of_turns"]),
            json!([[passed, out_of_turns]])
        );
    }
}
