//! A store from before a correction to scoring, and a server whose model changes.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::folders::folder;
use crate::server::{Server, saying_no};
use crate::{Scratch, columns, idle_tasks, root};

const OUTDATED: &str = "from before a correction to scoring";

/// The first release wrote this store. It has a suite whose tasks are named for what a mock server
/// did, and the oracle's episodes of a folder suite whose tool gives a resource.
fn with_old_verdicts() -> Scratch {
    let scratch = folder("[server]\ncommand = ['python3', '../server.py', 'resource']");
    let fixtures = root().join("edge/tests/fixtures");
    std::fs::copy(
        fixtures.join("old-verdicts/store.db"),
        scratch.path("edgeval.db"),
    )
    .unwrap();
    scratch.link(&fixtures.join("old-verdicts/server.py"));
    scratch
}

fn verdicts(scratch: &Scratch) -> Value {
    let verdict = |it: &Value| {
        (
            it["task"].as_str().unwrap().to_owned(),
            it["passed"].clone(),
        )
    };
    scratch.export().iter().map(verdict).collect()
}

#[test]
fn old_verdicts_are_said_once_and_rescore_mends_them_from_the_raw_replies() {
    let scratch = with_old_verdicts();
    let untouched = std::fs::read(scratch.path("edgeval.db")).unwrap();
    for command in ["table", "errors", "table --format json", "report"] {
        assert_eq!(scratch.run(command).ok().err.matches(OUTDATED).count(), 1);
    }
    assert!(std::fs::read(scratch.path("edgeval.db")).unwrap() == untouched);
    let keys = columns(&scratch.export(), &["episode"]);
    let before = json!({
        "call": true, "idle": true,
        "call-in-text": true, "cut-off": true, "default": false, "function-call": false, "plain": true,
    });
    assert_eq!(verdicts(&scratch), before);

    let counts = scratch.run("rescore --format json").ok().json();
    assert_eq!(
        counts,
        json!([{"rescored": 6, "changed": 4, "skipped": 0, "to_run_again": 1}])
    );
    let after = json!({
        "call": null, "idle": true,
        "call-in-text": false, "cut-off": false, "default": true, "function-call": true, "plain": true,
    });
    assert_eq!(verdicts(&scratch), after);
    scratch.run("table").ok().never_says(OUTDATED);
    assert_eq!(scratch.run("rescore --format json").json()[0]["changed"], 0);

    scratch
        .run("run s --model oracle")
        .ok()
        .says("1 episode to run");
    assert_eq!(columns(&scratch.export(), &["episode"]), keys);
    assert_eq!(scratch.run("export --set-aside").lines().len(), 1);
}

#[test]
fn a_sweep_runs_again_only_the_episode_that_would_have_gone_on_differently() {
    let scratch = with_old_verdicts();
    let sweep = "run s --model oracle";
    scratch
        .run(sweep)
        .ok()
        .says("1 episode to run")
        .says(OUTDATED);
    scratch.run(sweep).ok().says("0 episodes to run");
    assert!(scratch.run("export").out.contains("sunny, 21 C"));
    assert!(
        scratch
            .run("export --set-aside")
            .out
            .contains("[content that is not text]")
    );
}

/// A server whose replies name whichever model the test last put in the lock.
fn switchable() -> (Server, Arc<Mutex<&'static str>>) {
    let name = Arc::new(Mutex::new("first"));
    let shared = name.clone();
    let server = Server::start(move |_| saying_no(json!({"model": *shared.lock().unwrap()})));
    (server, name)
}

fn rows(scratch: &Scratch) -> Value {
    let mut rows = scratch.table();
    rows.sort_by_key(|row| row["served_models"].to_string());
    columns(&rows, &["served_models", "episodes"])
}

#[test]
fn another_model_at_the_same_address_is_said_and_never_pooled() {
    let (server, name) = switchable();
    let scratch = Scratch::new();
    scratch.write("a.jsonl", idle_tasks(4));
    let sweep = format!("run a.jsonl --model {}", server.compat());
    server.list(json!({"id": "/models/one.gguf"}));
    scratch.run(&sweep).ok();
    let first_keys = columns(&scratch.export(), &["episode"]);

    *name.lock().unwrap() = "second";
    server.list(json!({"id": "/models/two.gguf"}));
    scratch
        .run(&sweep)
        .ok()
        .says("has changed from `/models/one.gguf, first` to `/models/two.gguf`")
        .says("4 episodes to run");
    assert_eq!(
        rows(&scratch),
        json!([[{"first": 4}, 4], [{"second": 4}, 4]])
    );
    assert!(scratch.run("table").out.contains("served=/models/two.gguf"));
    assert_eq!(
        scratch
            .run(&format!("{sweep} --dry-run --format json"))
            .json()[0]["to_run"],
        0
    );

    *name.lock().unwrap() = "first";
    server.list(json!({"id": "/models/one.gguf"}));
    scratch
        .run(&sweep)
        .ok()
        .says("has changed")
        .says("0 episodes to run");
    let mut episodes = scratch.export();
    episodes.retain(|it| it["served"] == json!([{"model": "first"}]));
    assert_eq!(columns(&episodes, &["episode"]), first_keys);
}

#[test]
fn a_change_that_only_replies_show_is_caught_in_a_sweep_and_in_a_merge() {
    let (server, name) = switchable();
    let scratch = Scratch::new();
    scratch.write("a.jsonl", idle_tasks(4));
    let sweep = format!("run a.jsonl --model {}", server.compat());
    scratch.run(&format!("{sweep} --limit 2")).ok();
    scratch
        .run(&format!("{sweep} --shard 1/2 --db one.db"))
        .ok();
    *name.lock().unwrap() = "second";
    scratch
        .run(&format!("{sweep} --shard 2/2 --db two.db"))
        .ok();
    scratch
        .run(&sweep)
        .ok()
        .says("has changed from `first` to `second`");
    assert_eq!(
        rows(&scratch),
        json!([[{"first": 2}, 2], [{"second": 4}, 4]])
    );

    std::fs::remove_file(scratch.path("edgeval.db")).unwrap();
    for _ in 0..2 {
        scratch
            .run("merge one.db two.db")
            .ok()
            .says("different models at one address");
        assert_eq!(
            rows(&scratch),
            json!([[{"first": 2}, 2], [{"second": 2}, 2]])
        );
    }
}

#[test]
fn a_routers_hosts_are_counted_and_a_server_that_keeps_changing_is_given_up() {
    let mut turns = ["a", "b"].into_iter().cycle();
    let server = Server::start(move |_| {
        let name = turns.next();
        saying_no(json!({"model": name, "provider": name}))
    });
    let scratch = Scratch::new()
        .with("OPENROUTER_BASE_URL", &server.url)
        .with("OPENROUTER_API_KEY", "k");
    scratch.write("a.jsonl", idle_tasks(8));
    let ran = scratch.run("run a.jsonl --model openrouter:m").ok();
    assert!(ran.out.contains("4 a, 4 b") && ran.out.contains("pools several hosts: a, b"));
    assert_eq!(scratch.table()[0]["hosts"], json!({"a": 4, "b": 4}));
    scratch
        .run(&format!(
            "run a.jsonl --model {} --concurrency 1",
            server.compat()
        ))
        .fails(1, "keep naming different models");
}
