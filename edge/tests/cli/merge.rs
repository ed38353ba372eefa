use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::server::{Server, completion, response};
use crate::{Scratch, columns, skip, tiny_model};

fn contents(scratch: &Scratch, store: &str) -> [String; 3] {
    ["table --format json", "export", "export --set-aside"]
        .map(|command| scratch.run(&format!("{command} --db {store}")).ok().out)
}

#[test]
fn shards_run_by_gnu_parallel_merge_into_the_unsharded_table() {
    if Command::new("parallel").arg("--version").output().is_err() {
        return skip("GNU Parallel is not installed");
    }
    let scratch = Scratch::new();
    let sweep = "nesting --model gemma4-edge-Q4_0.gguf --model oracle --device cpu --limit 7 \
        --max-tokens 8 --temperature 0,1 --repeats 2";
    scratch
        .link(&tiny_model("gemma4-edge-Q4_0.gguf"))
        .run(&format!("run {sweep} --db whole.db"))
        .ok();
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/shards/parallel.sh");
    let mut sharded = Command::new(script);
    sharded
        .arg("3")
        .args(sweep.split(' '))
        .current_dir(scratch.path(""))
        .envs(scratch.variables.clone());
    let output = sharded
        .env("EDGEVAL", env!("CARGO_BIN_EXE_edgeval"))
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let [whole, merged] = ["whole.db", "edgeval.db"].map(|store| {
        let mut rows = scratch
            .run(&format!("table --format json --db {store}"))
            .ok()
            .json();
        for row in rows.as_array_mut().unwrap().iter_mut() {
            row["seconds"] = Value::Null;
        }
        (
            rows,
            scratch
                .run(&format!("table --by task --db {store}"))
                .ok()
                .out,
        )
    });
    assert_eq!(whole, merged);
    assert_eq!(merged.0.as_array().unwrap().len(), 4);
}

#[test]
fn a_merge_depends_on_neither_order_nor_repetition_and_loses_nothing() {
    let said = |text: &str| completion(json!({"content": text}), "stop");
    let mut answers = [
        response(400, "down"),
        said("first"),
        said("second"),
        said("third"),
        said("fourth"),
    ]
    .into_iter();
    let scratch = Scratch::new();
    let server = Server::start(move |_| answers.next().unwrap());
    let sweep = format!(
        "run commuter --model compat:m@{} --model oracle --concurrency 1",
        server.url
    );
    scratch
        .run(&format!("{sweep} --limit 2 --db a.db"))
        .fails(1, "errored");
    scratch.run(&format!("{sweep} --limit 2 --db b.db")).ok();
    scratch.run(&format!("{sweep} --limit 1 --db c.db")).ok();
    std::fs::copy(
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/store-v1.db"),
        scratch.path("old.db"),
    )
    .unwrap();
    let old = std::fs::read(scratch.path("old.db")).unwrap();

    let report = scratch
        .run("merge a.db b.db c.db old.db --db one.db --format json")
        .ok()
        .json();
    assert_eq!(
        columns(
            report.as_array().unwrap(),
            &["added", "already_there", "conflicts"]
        ),
        json!([[4, 0, 0], [1, 2, 1], [0, 1, 1], [3, 2, 0]])
    );
    let merged = contents(&scratch, "one.db");
    let counts = |text: &str| {
        ["first", "second", "third", "fourth"]
            .map(|reply| text.contains(&format!("\"content\":\"{reply}\"")))
    };
    assert_eq!(
        (counts(&merged[1]), counts(&merged[2])),
        ([true, true, false, false], [false, false, true, true])
    );

    scratch
        .run("merge old.db c.db b.db a.db b.db --db two.db")
        .ok();
    scratch.run("merge b.db old.db c.db --db c.db").ok();
    assert!(
        scratch
            .run("merge c.db one.db --db a.db")
            .ok()
            .out
            .contains("edgeval export --set-aside")
    );
    scratch.run("merge one.db two.db --db one.db").ok();
    for store in ["one.db", "two.db", "a.db"] {
        assert_eq!(contents(&scratch, store), merged, "{store}");
    }
    assert_eq!(std::fs::read(scratch.path("old.db")).unwrap(), old);
    scratch.write("notes.txt", "not a store at all, but somebody's notes");
    scratch
        .run("merge a.db notes.txt --db new.db")
        .fails(2, "not an edgeval store");
    assert!(!scratch.path("new.db").exists());
}

#[test]
fn of_an_edited_task_only_the_latest_version_counts() {
    let scratch = Scratch::new();
    for (store, expect) in [("early.db", json!([{"name": "f"}])), ("late.db", json!([]))] {
        let task = json!({
            "id": "t",
            "messages": [{"role": "user", "content": "Hi"}],
            "tools": [{"name": "f"}],
            "expect": expect,
        });
        scratch.write("mine.jsonl", task.to_string());
        scratch
            .run(&format!("run mine.jsonl --model lazy --db {store}"))
            .ok();
    }
    for (order, store) in [
        ("early.db late.db", "one.db"),
        ("late.db early.db", "two.db"),
    ] {
        assert!(
            scratch
                .run(&format!("merge {order} --db {store}"))
                .ok()
                .out
                .contains("the task was edited")
        );
        assert_eq!(
            scratch
                .run(&format!("table --format json --db {store}"))
                .json()[0]["score"],
            1.0
        );
    }
}
