//! However a store came to be, a full run leaves the table of the suite as it is now.

use std::collections::BTreeMap;
use std::time::Duration;

use edgeval_models::random::Random;
use serde_json::{Value, json};

use crate::{Scratch, columns, lines, task_with};

/// Each task's version, by its id.
type Versions = BTreeMap<String, u64>;

/// `lazy` passes the even versions.
fn save(scratch: &Scratch, tasks: impl IntoIterator<Item = (String, u64)>) {
    let task = |(id, version): (String, u64)| {
        let expect = if version % 2 == 0 {
            json!([])
        } else {
            json!([{"name": "f"}])
        };
        let mut task = task_with(&id, json!({}), expect);
        task["group"] = json!(version);
        task
    };
    scratch.write("a.jsonl", lines(tasks.into_iter().map(task)));
}

fn numbered(range: std::ops::Range<u32>, version: u64) -> Versions {
    range.map(|at| (format!("t{at}"), version)).collect()
}

fn counts(scratch: &Scratch) -> Value {
    columns(&scratch.table(), &["passed", "episodes"])
}

#[test]
fn a_row_has_the_files_present_tasks_and_no_selection_retires_one() {
    let scratch = Scratch::new();
    let sweep = "run a.jsonl --model lazy";
    save(&scratch, numbered(0..8, 0));
    scratch.run(sweep).ok();
    for part in ["--limit 2", "--shard 2/3"] {
        scratch.run(&format!("{sweep} {part}")).ok();
        assert_eq!(counts(&scratch), json!([[8, 8]]));
    }

    save(&scratch, numbered(4..10, 0));
    scratch
        .run(sweep)
        .ok()
        .says("no longer has 4 of its stored tasks");
    assert_eq!(counts(&scratch), json!([[6, 6]]));
    let is_retired = |episode: &&Value| episode["superseded"] == true;
    assert_eq!(scratch.export().iter().filter(is_retired).count(), 4);

    save(&scratch, numbered(0..8, 0));
    scratch.run(sweep).ok().says("0 episodes to run");
    save(&scratch, numbered(0..8, 1));
    scratch.run(&format!("{sweep} --limit 3")).ok();
    assert_eq!(counts(&scratch), json!([[0, 3]]));

    let scratch = Scratch::new();
    for options in ["tasks=10", "tasks=5", "shapes=flat --set tasks=1"] {
        scratch
            .run(&format!("run nesting --model oracle --set {options}"))
            .ok();
        assert_eq!(counts(&scratch), json!([[10, 10]]));
    }
}

#[test]
fn fresh_shards_of_a_changed_file_retire_its_old_tasks_in_a_merge() {
    let scratch = Scratch::new();
    let sweep = "run a.jsonl --model lazy";
    save(&scratch, numbered(0..8, 0));
    scratch.run(&format!("{sweep} --db old.db")).ok();
    save(
        &scratch,
        numbered(4..6, 1).into_iter().chain(numbered(6..10, 0)),
    );
    for shard in [1, 2] {
        let line = format!("{sweep} --shard {shard}/2 --db {shard}.db");
        scratch.run(&line).ok();
    }
    for (stores, expected) in [
        ("old.db 1.db 2.db", [4, 6]),
        ("2.db 1.db old.db", [4, 6]),
        ("1.db old.db", [3, 4]),
    ] {
        scratch.run(&format!("merge {stores}")).ok();
        assert_eq!(counts(&scratch), json!([expected]), "{stores}");
        std::fs::remove_file(scratch.path("edgeval.db")).unwrap();
    }
}

#[test]
fn any_edits_limits_kills_and_merges_end_in_the_table_of_a_clean_run() {
    let sweep = "run a.jsonl --model lazy --model oracle --repeats 2";
    let table = |scratch: &Scratch, store: &str| {
        let mut rows = scratch
            .run(&format!("{sweep} --db {store} --format json"))
            .ok()
            .json();
        for row in rows.as_array_mut().unwrap() {
            row["seconds"].take();
        }
        rows
    };
    for seed in 0..12 {
        let mut random = Random::new(seed);
        let scratch = Scratch::new();
        let mut tasks: Vec<(String, u64)> = numbered(0..6, 0).into_iter().collect();
        let mut history = Vec::new();
        for _ in 0..16 {
            let name = format!("t{}", random.below(9));
            let at = random.below(tasks.len());
            match random.below(5) {
                0 => tasks[at].1 = random.below(3) as u64,
                1 if tasks.len() > 1 => drop(tasks.remove(at)),
                2 if tasks.iter().all(|(id, _)| *id != name) => tasks.insert(at, (name, 0)),
                3 if tasks.iter().all(|(id, _)| *id != name) => tasks[at].0 = name,
                _ => tasks.swap(0, at),
            }
            save(&scratch, tasks.clone());
            let [store, other] = *random.pick(&[["a.db", "b.db"], ["b.db", "a.db"]]).unwrap();
            let step = random.below(6);
            let line = match step {
                0 => format!("{sweep} --db {store} --limit {}", at + 1),
                1 => format!("{sweep} --db {store} --shard {}/2", at % 2 + 1),
                2 if scratch.path(other).exists() => format!("merge {other} --db {store}"),
                _ => format!("{sweep} --db {store}"),
            };
            if step == 3 {
                let mut child = scratch.command(&[], &line).spawn().unwrap();
                std::thread::sleep(Duration::from_millis(random.below(40) as u64));
                child.kill().unwrap();
                child.wait().unwrap();
            } else {
                scratch.run(&line).ok();
            }
            history.push(format!("{tasks:?}: {line}"));
        }
        let clean = table(&scratch, "clean.db");
        for store in ["a.db", "b.db"] {
            assert_eq!(table(&scratch, store), clean, "{history:#?}");
        }
        scratch.run("merge a.db b.db --db both.db").ok();
        assert_eq!(table(&scratch, "both.db"), clean, "{history:#?}");
    }
}
