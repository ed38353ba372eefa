use std::path::{Path, PathBuf};

use rusqlite::Connection;
use serde_json::json;

use crate::{Scratch, columns};

#[test]
fn the_same_command_resumes_and_a_larger_one_adds_only_what_is_new() {
    let scratch = Scratch::new();
    let sweep = "run commuter --model oracle --model lazy --temperature 0,0.6";
    scratch
        .run(&format!("{sweep} --limit 4"))
        .ok()
        .says("oracle: 8 episodes to run, 0 already stored");
    let before = scratch.export();
    scratch
        .run(&format!("{sweep} --limit 4 --threads 1"))
        .ok()
        .says("oracle: 0 episodes to run, 8 already stored");
    assert_eq!(scratch.export(), before);
    scratch
        .run(&format!("{sweep} --repeats 2"))
        .ok()
        .says("lazy: 32 episodes to run, 8 already stored");

    let rows = json!([
        ["commuter", "lazy", 0.0, 20, 0, 0, 0.0, "scripted"],
        ["commuter", "lazy", 0.6, 20, 0, 0, 0.0, "scripted"],
        ["commuter", "oracle", 0.0, 20, 20, 0, 1.0, "scripted"],
        ["commuter", "oracle", 0.6, 20, 20, 0, 1.0, "scripted"],
    ]);
    assert_eq!(
        columns(
            &scratch.table(),
            &[
                "suite",
                "model",
                "temperature",
                "episodes",
                "passed",
                "errored",
                "score",
                "where"
            ]
        ),
        rows
    );
    assert!(
        scratch
            .run("table")
            .ok()
            .out
            .contains("commuter (it, modelled timetable)  oracle  scripted  0.6   20/20")
    );
}

#[test]
fn rows_that_differ_are_kept_apart_and_say_how() {
    let scratch = Scratch::new();
    for options in [
        "--limit 2",
        "--limit 1 --max-turns 3",
        "--limit 1 --set lang=en",
    ] {
        scratch
            .run(&format!("run commuter --model oracle {options}"))
            .ok();
    }
    let text = scratch.run("table").ok().out;
    assert!(
        [
            "max_turns=3",
            "max_turns=12",
            "(en, modelled",
            "cover different tasks",
            "default"
        ]
        .iter()
        .all(|part| text.contains(part)),
        "{text}"
    );
    assert_eq!(
        columns(&scratch.table(), &["temperature"]),
        json!([[null], [null], [null]])
    );

    let csv = scratch.run("table --format csv").ok().out;
    let mut reader = csv::Reader::from_reader(csv.as_bytes());
    assert_eq!(
        reader.headers().unwrap().len() + 1,
        scratch.table()[0].as_object().unwrap().len(),
        "all but `origin`"
    );
    assert_eq!(reader.records().count(), 3);
}

#[test]
fn shards_and_simultaneous_runs_fill_one_table() {
    let whole = Scratch::new();
    let parts = Scratch::new();
    let sweep = "run commuter --model oracle --repeats 3 --set tasks=30";
    whole.run(sweep).ok();
    let runs = ["1/2", "2/2", "2/2"].map(|shard| {
        parts
            .command(&[], &format!("{sweep} --shard {shard}"))
            .spawn()
            .unwrap()
    });
    assert!(
        runs.into_iter()
            .all(|run| run.wait_with_output().unwrap().status.success())
    );
    let fields = ["episode", "passed", "messages"];
    assert_eq!(
        columns(&parts.export(), &fields),
        columns(&whole.export(), &fields)
    );
}

#[test]
fn show_says_why_and_rescore_recomputes_it_from_the_transcript() {
    let scratch = Scratch::new();
    scratch.run("run commuter --model oracle --limit 2").ok();
    let episode = scratch.export().remove(0);
    let saved = episode["messages"]
        .as_array()
        .unwrap()
        .iter()
        .rev()
        .find_map(|message| message["tool_calls"][0]["function"]["arguments"].as_str());
    let leg = &saved.unwrap().parse::<serde_json::Value>().unwrap()["tratte"][0];
    let arrival = |stop: &serde_json::Value| format!("\"a_fermata\":{stop}");
    let edit = [arrival(&leg["a_fermata"]), arrival(&leg["da_fermata"])];
    Connection::open(scratch.path("edgeval.db"))
        .unwrap()
        .execute("UPDATE transcripts SET body = replace(body, ?, ?)", edit)
        .unwrap();

    assert_eq!(
        scratch.run("rescore --format json").ok().json(),
        json!([{"rescored": 2, "changed": 1, "skipped": 0}])
    );
    let id = &episode["episode"].as_str().unwrap()[..8];
    let shown = scratch.run(&format!("show {id}")).ok().out;
    assert!(
        shown.contains("FAILED\n    leg 1: it goes from Bologna to Bologna")
            && shown.contains("tool prossime_partenze"),
        "{shown}"
    );
    assert!(scratch.run("show").ok().out.contains(id));
    scratch.run("show xyz").fails(2, "no episode");
}

#[test]
fn a_foreign_or_newer_file_is_refused_untouched() {
    let scratch = Scratch::new();
    scratch
        .run("run commuter --model lazy --limit 1 --db newer.db")
        .ok();
    Connection::open(scratch.path("newer.db"))
        .unwrap()
        .pragma_update(None, "user_version", 99)
        .unwrap();
    Connection::open(scratch.path("other.db"))
        .unwrap()
        .execute("CREATE TABLE mine (x)", [])
        .unwrap();
    scratch.write("notes.txt", "not a database, but somebody's notes");
    for (file, message) in [
        ("newer.db", "version 99"),
        ("other.db", "not an edgeval store"),
        ("notes.txt", "not an edgeval store"),
    ] {
        let before = std::fs::read(scratch.path(file)).unwrap();
        scratch
            .run(&format!("run commuter --model lazy --db {file}"))
            .fails(2, message);
        assert_eq!(std::fs::read(scratch.path(file)).unwrap(), before);
    }
}

/// A file as an earlier release wrote it. These are never made again.
fn kept(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/fixtures")
        .join(name)
}

#[test]
fn a_store_of_format_1_opens_whole_and_resumes() {
    let scratch = Scratch::new();
    std::fs::copy(kept("store-v1.db"), scratch.path("edgeval.db")).unwrap();
    let rows = json!([
        ["compat:gone@http://127.0.0.1:9/v1", 1, 0, 1],
        ["oracle", 3, 3, 0],
        ["smollm2-135m", 1, 0, 0]
    ]);
    assert_eq!(
        columns(
            &scratch.table(),
            &["model", "episodes", "passed", "errored"]
        ),
        rows
    );
    assert_eq!(
        scratch.run("rescore --format json").ok().json(),
        json!([{"rescored": 4, "changed": 0, "skipped": 1}])
    );
    assert_eq!(scratch.export().len(), 5);
    scratch
        .run("run commuter --model oracle --limit 3")
        .ok()
        .says("0 episodes to run");
}

#[test]
fn a_store_of_format_2_opens_whole_and_resumes() {
    let scratch = Scratch::new();
    std::fs::copy(kept("store-v2.db"), scratch.path("edgeval.db")).unwrap();
    let rows = json!([
        ["commuter", "oracle", 1, null],
        ["nesting", "oracle", 1, null],
        ["nesting", "tiny.gguf", 0, null],
        ["overclaim", "oracle", 1, null],
        ["s", "m", 1, 0.5],
        ["shortcuts", "oracle", 1, null],
        ["sycophancy", "oracle", 4, null],
    ]);
    assert_eq!(
        columns(&scratch.table(), &["suite", "model", "passed", "dollars"]),
        rows
    );
    assert_eq!(
        scratch.run("rescore --format json").ok().json(),
        json!([{"rescored": 9, "changed": 0, "skipped": 1}])
    );
    assert_eq!(
        (
            scratch.export().len(),
            scratch.run("export --set-aside").ok().lines().len()
        ),
        (10, 1)
    );
    scratch.link(&kept("snapshot-v1.json"));
    scratch
        .run("run commuter --model oracle --limit 1 --set gtfs=snapshot-v1.json")
        .ok()
        .says("0 episodes to run");
}

#[test]
fn a_store_of_format_3_opens_whole_and_resumes() {
    let scratch = Scratch::new();
    std::fs::copy(kept("store-v3.db"), scratch.path("edgeval.db")).unwrap();
    assert_eq!(
        columns(&scratch.table(), &["suite", "served", "passed", "dollars"]),
        json!([
            ["idle", "second", 1, 0.25],
            ["idle", "first", 1, 0.5],
            ["nesting", null, 1, null],
        ])
    );
    assert_eq!(
        columns(&scratch.export(), &["task", "superseded", "outage_dollars"]),
        json!([
            ["kept", false, 0.0],
            ["gone", true, 0.25],
            ["kept", false, 0.25],
            ["001-trains-flat", false, 0.0],
        ])
    );
    scratch
        .run("run nesting --model oracle --limit 1")
        .ok()
        .says("0 episodes to run");
}

#[test]
fn a_store_of_format_4_opens_whole() {
    let scratch = Scratch::new();
    std::fs::copy(kept("store-v4.db"), scratch.path("edgeval.db")).unwrap();
    let row = &scratch.table()[0];
    assert_eq!(row["label"], "board");
    assert_eq!(row["latency"]["warm"]["reply_seconds"]["median"], 0.0008065);
    assert_eq!(
        scratch.run("rescore --format json").ok().json(),
        json!([{"rescored": 1, "changed": 0, "skipped": 0}])
    );
}

#[test]
fn a_store_of_format_5_opens_whole() {
    let scratch = Scratch::new();
    std::fs::copy(kept("store-v5.db"), scratch.path("edgeval.db")).unwrap();
    assert_eq!(scratch.table()[0]["episodes"], 16);
    let curve = scratch.run("curve --temperature 0.5 --format json").ok();
    let size = curve.json()[0]["effective_sample_size"].as_f64().unwrap();
    assert!((size - 15.8108).abs() < 1e-3, "{size}");
}

#[test]
fn a_store_of_format_6_opens_whole() {
    let scratch = Scratch::new();
    std::fs::copy(kept("store-v6.db"), scratch.path("edgeval.db")).unwrap();
    assert_eq!(scratch.table().len(), 2);
    scratch.run("report --out r.md").ok();
    let report = std::fs::read_to_string(scratch.path("r.md")).unwrap();
    assert!(report.contains("no gain is confirmed for flat"), "{report}");
    // A verdict is not shown without its evidence.
    scratch.run("remove schema=flat --yes").ok();
    scratch.run("report --out r.md").ok();
    let report = std::fs::read_to_string(scratch.path("r.md")).unwrap();
    assert!(!report.contains("confirmed"), "{report}");
}

#[test]
fn an_export_of_format_1_is_read_and_a_newer_one_is_refused() {
    let scratch = Scratch::new();
    let lines = std::fs::read_to_string(kept("export-v1.jsonl")).unwrap();
    scratch.write(
        "newer.jsonl",
        lines.replace("\"format_version\":1", "\"format_version\":99"),
    );
    scratch
        .run("import newer.jsonl")
        .fails(2, "format version 99");
    assert!(!scratch.path("edgeval.db").exists());
    scratch.write("older.jsonl", lines);
    scratch.run("import older.jsonl").ok();
    assert_eq!(
        columns(&scratch.table(), &["model", "passed"]),
        json!([["oracle", 1], ["tiny.gguf", 0]])
    );
}
