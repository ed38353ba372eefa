//! What can befall a sweep overnight.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

use anyhow::Result;
use edgeval_models::random::Random;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rusqlite::Connection;
use serde_json::{Value, json};

use crate::server::{Server, completion, response};
use crate::{Ran, Scratch, columns, skip, tiny_model};

/// The table without the one column that a clock decides.
fn untimed(scratch: &Scratch) -> Vec<Value> {
    let mut rows = scratch.table();
    for row in rows.iter_mut() {
        row["seconds"] = Value::Null;
    }
    rows
}

/// The ids and keys of a store that must be sound. It is read from a copy, so that the next run is
/// the one to find any journal.
fn sound_episodes(scratch: &Scratch) -> BTreeSet<(i64, String)> {
    let copy = Scratch::new();
    for name in ["edgeval.db", "edgeval.db-journal"] {
        std::fs::copy(scratch.path(name), copy.path(name)).ok();
    }
    let store = Connection::open(copy.path("edgeval.db")).unwrap();
    assert_eq!(
        store
            .query_row("PRAGMA integrity_check", [], |row| row.get::<_, String>(0))
            .unwrap(),
        "ok"
    );
    if !store.table_exists(None, "episodes").unwrap() {
        return BTreeSet::new();
    }
    let orphans = "SELECT 1 FROM episodes WHERE id NOT IN (SELECT episode FROM transcripts)";
    assert!(!store.prepare(orphans).unwrap().exists([]).unwrap());
    let mut keys = store.prepare("SELECT id, key FROM episodes").unwrap();
    keys.query_map([], |row| row.try_into())
        .unwrap()
        .map(Result::unwrap)
        .collect()
}

#[test]
fn a_sweep_killed_at_100_random_moments_equals_an_uninterrupted_one() {
    let killed = Scratch::new();
    let whole = Scratch::new();
    let sweep = |scratch: &Scratch, repeats: usize| {
        let models =
            "--model oracle --model gemma4-edge-Q4_0.gguf --max-tokens 6 --threads 1 --draft on";
        scratch.command(
            &[],
            &format!("run nesting {models} --limit 2 --temperature 0,1 --repeats {repeats}"),
        )
    };
    for scratch in [&killed, &whole] {
        scratch.link(&tiny_model("gemma4-edge-Q4_0.gguf"));
    }
    // The sweep grows whenever it gets to its end, and the moments are drawn over about one run's
    // length, however fast the machine is.
    let mut random = Random::new(1);
    let mut span = 0.02;
    let mut repeats = 4;
    let mut kills = 0;
    let mut midway = 0;
    let mut known = BTreeSet::new();
    while kills < 100 {
        let mut run = sweep(&killed, repeats).spawn().unwrap();
        std::thread::sleep(Duration::from_secs_f64(
            span * random.below(1000) as f64 / 1000.0,
        ));
        run.kill().unwrap();
        let ended = run.wait_with_output().unwrap();
        let stored = sound_episodes(&killed);
        assert!(
            stored.is_superset(&known),
            "an episode was lost or run again"
        );
        if ended.status.signal().is_some() {
            kills += 1;
            span *= 1.08;
            midway += usize::from(stored.len() > known.len());
        } else {
            assert!(ended.status.success(), "{ended:?}");
            repeats += 8;
            span *= 0.7;
        }
        known = stored;
    }
    assert!(midway >= 5, "only {midway} kills came between two commits");
    for scratch in [&killed, &whole] {
        Scratch::finish(sweep(scratch, repeats), "").ok();
    }
    assert_eq!(untimed(&killed), untimed(&whole));
    let fields = ["episode", "passed", "messages", "replies"];
    assert_eq!(
        columns(&killed.export(), &fields),
        columns(&whole.export(), &fields)
    );
}

#[test]
fn ctrl_c_says_how_to_resume_and_leaves_only_the_store() {
    let scratch = Scratch::new();
    let run = scratch
        .command(
            &[],
            "run nesting --model oracle --repeats 1000000 --limit 1 --temperature 1",
        )
        .spawn()
        .unwrap();
    let started = Instant::now();
    while !scratch.run("table").out.contains("oracle") {
        assert!(started.elapsed() < Duration::from_secs(300));
    }
    kill(Pid::from_raw(run.id().cast_signed()), Signal::SIGINT).unwrap();
    Ran::from(run.wait_with_output().unwrap()).fails(130, "the same command resumes");
    assert!(!sound_episodes(&scratch).is_empty());
}

/// Runs a script with these mounts. In it, `$0` is the binary.
fn mounted(scratch: &Scratch, mounts: &[&str], script: &str) -> Option<Ran> {
    let under = |script| {
        scratch.command(
            &[
                &["bwrap", "--dev-bind", "/", "/"],
                mounts,
                &["sh", "-c", script],
            ]
            .concat(),
            "--version",
        )
    };
    if !under("true")
        .output()
        .is_ok_and(|output| output.status.success())
    {
        skip("bwrap cannot mount a folder here");
        return None;
    }
    Some(Scratch::finish(under(script), ""))
}

#[test]
fn a_full_disk_is_named_and_the_sweep_resumes_once_there_is_room() {
    let scratch = Scratch::new();
    let whole = Scratch::new();
    let sweep = "run commuter --model oracle --repeats 40";
    let script = format!(
        "cd small && head -c 7000000 /dev/zero > filler; $0 {sweep}; echo exit $? >&2
         $0 export --out lines.jsonl; ls -A >&2; rm filler; $0 {sweep} && cp edgeval.db .."
    );
    let disk = scratch.path("small").display().to_string();
    let Some(ran) = mounted(&scratch, &["--size", "9000000", "--tmpfs", &disk], &script) else {
        return;
    };
    let ran = ran
        .ok()
        .says("the disk is full")
        .says("exit 1")
        .says("No space left")
        .says("\nedgeval.db\nfiller\n");
    assert_eq!(
        ran.err.matches("400 episodes to run").count(),
        1,
        "the first run stored nothing: {}",
        ran.err
    );
    whole.run(sweep).ok();
    assert_eq!(untimed(&scratch), untimed(&whole));
}

#[test]
fn a_read_only_folder_can_be_read_and_says_why_it_cannot_be_written() {
    let scratch = Scratch::new();
    scratch.run("run nesting --model oracle --limit 2").ok();
    let folder = scratch.path("").display().to_string();
    let read_only = |line: &str| {
        mounted(
            &scratch,
            &["--ro-bind", &folder, &folder],
            &format!("$0 {line}"),
        )
    };
    let Some(table) = read_only("table") else {
        return;
    };
    assert!(table.ok().out.contains("2/2"));
    for line in [
        "run nesting --model lazy",
        "run nesting --model lazy --db new.db",
        "merge edgeval.db --db new.db",
    ] {
        read_only(line)
            .unwrap()
            .fails(1, "the store or its folder is read-only");
    }
    read_only("report")
        .unwrap()
        .fails(1, "cannot write report.html: Read-only");
}

#[test]
fn a_store_that_was_cut_short_says_so() {
    let scratch = Scratch::new();
    scratch.run("run commuter --model oracle").ok();
    let whole = std::fs::read(scratch.path("edgeval.db")).unwrap();
    scratch.write("edgeval.db", &whole[..whole.len() / 2]);
    scratch.run("table").fails(1, "was it copied whole?");
}

#[test]
fn a_server_that_stalls_or_sends_rubbish_costs_only_that_episode() {
    let deep = format!("{}{}", "[".repeat(110), "]".repeat(110));
    let fine = || completion(json!({"content": "No."}), "stop");
    let mut answers = [
        b"\x00\xffnot HTTP\r\n\r\n".to_vec(),
        response(200, [0xff; 99]),
        response(200, r#"{"choices": 7}"#),
        response(
            200,
            format!(r#"{{"choices": [{{"message": {{"content": "x", "extra": {deep}}}}}]}}"#),
        ),
        fine()[..90].to_vec(),
        Vec::new(),
        fine(),
    ]
    .into_iter();
    let server = Server::start(move |_| {
        answers.next().unwrap_or_else(|| {
            std::thread::sleep(Duration::from_secs(600));
            fine()
        })
    });
    let scratch = Scratch::new();
    let run = format!(
        "run nesting --model compat:m@{} --limit 8 --concurrency 1 --retries 0 --timeout 5",
        server.url
    );
    scratch
        .run(&run)
        .fails(1, "7 episodes errored")
        .says("timed out");
    assert_eq!(
        columns(&scratch.table(), &["episodes", "errored", "score"]),
        json!([[8, 7, 0.0]])
    );
}
