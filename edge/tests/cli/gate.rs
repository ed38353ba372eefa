//! Gates, labels, chosen tasks, fresh runs and removing rows.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;

use crate::answers::asking;
use crate::server::{Server, refusal, saying};
use crate::{Scratch, columns, lines};

/// A suite of 20 tasks, and a server that gets the first so many of them right.
fn set_up(right: usize) -> (Scratch, Server, Arc<AtomicUsize>) {
    let scratch = Scratch::new();
    let task = |at: usize| {
        asking(
            format!("t{at}"),
            &at.to_string(),
            json!({"match": "exact", "target": "yes"}),
        )
    };
    scratch.write("s.jsonl", lines((0..20).map(task)));
    let right = Arc::new(AtomicUsize::new(right));
    let shared = right.clone();
    let server = Server::start(move |asked| {
        match (
            asked.last_text().parse::<usize>().unwrap(),
            shared.load(Ordering::Relaxed),
        ) {
            (19, usize::MAX) => refusal(500, "down"),
            (at, right) => saying(if at < right { "yes" } else { "no" }),
        }
    });
    (scratch, server, right)
}

#[test]
fn a_run_fails_under_its_threshold_and_with_an_outage() {
    let (scratch, server, right) = set_up(14);
    let run = |options: &str| {
        scratch.run(&format!(
            "run s.jsonl --model {} {options}",
            server.compat()
        ))
    };
    run("--fail-under 0.7").ok();
    let ran =
        run("--model oracle --fail-under 0.71 --format json").fails(3, "70% (14/20) is below 71%");
    assert_eq!(
        ran.never_says("oracle, scripted:")
            .json()
            .as_array()
            .unwrap()
            .len(),
        2
    );
    let summary = run("--fail-under 1 --format md")
        .fails(3, "the gate failed")
        .out;
    assert!(summary.starts_with("### The gate failed"), "{summary}");
    for share in ["80", "-0.1", "NaN"] {
        run(&format!("--fail-under {share}")).fails(2, "from 0 to 1");
    }

    right.store(usize::MAX, Ordering::Relaxed);
    run("--label down --retries 0").fails(1, "errored");
    run("--label down --retries 0 --fail-under 0").fails(3, "1 episode ended in an outage");

    let refusing = Server::start(|_| refusal(401, "bad key")).compat();
    scratch
        .run(&format!("run s.jsonl --model {refusing} --fail-under 0"))
        .fails(3, "bad key");
}

#[test]
fn a_regression_needs_a_drop_that_the_test_supports_beyond_the_margin() {
    let (scratch, server, right) = set_up(0);
    for (label, count) in [("old", 18), ("new", 10), ("near", 15)] {
        right.store(count, Ordering::Relaxed);
        scratch
            .run(&format!(
                "run s.jsonl --model {} --label {label}",
                server.compat()
            ))
            .ok();
    }
    assert_eq!(
        columns(&scratch.table(), &["label", "passed"]),
        json!([["near", 15], ["new", 10], ["old", 18]])
    );
    let compare = |rest: &str| scratch.run(&format!("compare --fail-on-regression {rest}"));
    scratch.run("compare old new").ok();
    let ran = compare("old new --format json").fails(3, "a drop of 40 points on 20 tasks");
    assert_eq!(ran.json()[0]["regression"], true);
    compare("old new --margin 0.39").fails(3, "a drop");
    compare("old new --margin 0.4").ok().never_says("warning");
    compare("new old").ok().never_says("warning");
    compare("old near")
        .ok()
        .says("warning: ")
        .says("too few tasks to tell");
    compare("old neww").fails(2, "did you mean `new`");
}

#[test]
fn two_labels_are_compared_like_with_like_and_survive_an_export() {
    let scratch = Scratch::new();
    for label in ["a", "b"] {
        let models = "--model oracle --model lazy --temperature 0,1";
        scratch
            .run(&format!("run nesting --limit 3 {models} --label {label}"))
            .ok();
    }
    let found = scratch
        .run("compare a b --fail-on-regression --format json")
        .ok()
        .says("too few")
        .json();
    assert_eq!(found.as_array().unwrap().len(), 4);
    for pair in found.as_array().unwrap() {
        assert_eq!(
            pair["a"].as_str().unwrap().replace(", a,", ", b,"),
            pair["b"]
        );
    }
    scratch.run("export --out all.jsonl").ok();
    scratch.run("export --format inspect --out logs").ok();
    let logs = std::fs::read_dir(scratch.path("logs")).unwrap();
    let logs: Vec<String> = logs
        .map(|it| it.unwrap().path().display().to_string())
        .collect();
    for (file, db) in [("all.jsonl", "lines.db"), (&logs.join(" "), "logs.db")] {
        scratch.run(&format!("import {file} --db {db}")).ok();
        let rows = scratch
            .run(&format!("table --db {db} --format json"))
            .ok()
            .json();
        let labelled = rows
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["label"] == "b");
        assert_eq!(labelled.count(), 4, "{file}");
    }
}

#[test]
fn chosen_tasks_are_run_afresh_and_the_old_episodes_are_kept_aside() {
    let (scratch, server, right) = set_up(0);
    let run = |options: &str| {
        scratch.run(&format!(
            "run s.jsonl nesting --model {} {options}",
            server.compat()
        ))
    };
    run("--task t1 --task t22").fails(2, "did you mean `t2`");
    run("--task t1 --task t7").ok();
    assert_eq!(
        columns(&scratch.export(), &["task"]),
        json!([["t1"], ["t7"]])
    );
    right.store(20, Ordering::Relaxed);
    server.take();
    run("--task t7 --fresh").ok();
    assert_eq!(server.take().len(), 1);
    assert_eq!(
        columns(&scratch.export(), &["passed"]),
        json!([[false], [true]])
    );
    let aside = scratch.run("export --set-aside").ok().lines();
    assert_eq!(columns(&aside, &["task", "passed"]), json!([["t7", false]]));
}

#[test]
fn a_row_is_removed_only_after_a_yes() {
    let scratch = Scratch::new();
    let run = "run nesting mcq --limit 2 --model oracle --model lazy";
    scratch.run(run).ok();
    for answer in ["", "no\n", "yesterday\n"] {
        scratch
            .feed("remove lazy", answer)
            .fails(2, "nothing was removed")
            .says("mcq (en): lazy");
    }
    scratch
        .run("remove lzy --yes")
        .fails(2, "did you mean `lazy`");
    assert_eq!(scratch.export().len(), 8);
    scratch
        .feed("remove lazy --suite mcq", "y\n")
        .ok()
        .says("removed 1 row, with 2 episodes");
    scratch.run("remove oracle --yes").ok();
    assert_eq!(
        columns(&scratch.table(), &["suite", "model"]),
        json!([["nesting", "lazy"]])
    );
    scratch.run(run).ok().says("oracle: 4 episodes to run");
    assert_eq!(scratch.export().len(), 8);
}

#[test]
fn a_fresh_run_outlives_an_outage_and_a_merge() {
    let (scratch, server, right) = set_up(0);
    let run = |options: &str| {
        scratch.run(&format!(
            "run s.jsonl --model {} --task t19 {options}",
            server.compat()
        ))
    };
    run("--retries 0").ok();
    std::fs::copy(scratch.path("edgeval.db"), scratch.path("earlier.db")).unwrap();
    right.store(20, Ordering::Relaxed);
    run("--fresh").ok();
    right.store(usize::MAX, Ordering::Relaxed);
    run("--fresh --retries 0 --fail-under 0").fails(3, "1 episode ended in an outage");
    scratch.run("merge earlier.db");
    assert_eq!(columns(&scratch.export(), &["passed"]), json!([[true]]));
    scratch
        .run(&format!("remove {} --yes", server.compat()))
        .ok();
    assert_eq!(scratch.run("export --set-aside").ok().out, "");
}

#[test]
fn a_suite_that_the_candidate_lacks_is_named_in_the_gate() {
    let scratch = Scratch::new();
    scratch
        .run("run nesting mcq --limit 6 --model oracle --label old")
        .ok();
    scratch
        .run("run mcq --limit 6 --model oracle --label new")
        .ok();
    let ran = scratch
        .run("compare old new --fail-on-regression --format md")
        .ok();
    assert!(
        ran.says("warning: nesting (en)")
            .out
            .contains("not compared")
    );
}

#[test]
fn a_gate_is_not_failed_by_the_model_that_answered_before() {
    let (scratch, ..) = set_up(0);
    let mut replies = [("v1", "no")].into_iter();
    let server = Server::start(move |_| {
        let (model, text) = replies.next().unwrap_or(("v2", "yes"));
        let choices = json!([{"message": {"content": text}, "finish_reason": "stop"}]);
        crate::server::saying_no(json!({"model": model, "choices": choices}))
    });
    let run = format!(
        "run s.jsonl --model {} --limit 1 --fresh --fail-under 1",
        server.compat()
    );
    scratch.run(&run).fails(3, "0%");
    scratch.run(&run).ok().says("has changed from");
}
