//! `edgeval curve`, and what a sweep of a local model spares itself.

use serde_json::{Value, json};

use crate::{Scratch, columns, idle_tasks, tiny_model};

const SWEEP: &str =
    "run talk.jsonl --model llama --device cpu --max-tokens 2 --top-k 3 --repeats 6";

/// A third of the model's tokens end its reply, and a task is passed by ending it within the cap.
fn add_model_and_tasks(scratch: &Scratch) {
    for file in std::fs::read_dir(tiny_model("llama")).unwrap() {
        let file = file.unwrap();
        let name = format!("llama/{}", file.file_name().display());
        scratch.write(&name, std::fs::read(file.path()).unwrap());
    }
    let stops = json!({"eos_token_id": Vec::from_iter((0..384).step_by(3))});
    scratch.write("llama/generation_config.json", stops.to_string());
    let task = |at: usize| {
        json!({
            "id": format!("t{at}"),
            "messages": [{"role": "user", "content": format!("say {at}")}],
            "target": "^",
            "match": "regex",
        })
    };
    scratch.write("talk.jsonl", crate::lines((0..12).map(task)));
}

fn after(flags: &str) -> Scratch {
    let scratch = Scratch::new();
    add_model_and_tasks(&scratch);
    scratch.run(&format!("{SWEEP} {flags}")).ok();
    scratch
}

fn points(scratch: &Scratch, flags: &str) -> Vec<Value> {
    let ran = scratch.run(&format!("curve --format json {flags}")).ok();
    ran.json().as_array().unwrap().clone()
}

fn execute(scratch: &Scratch, sql: &str) {
    let store = rusqlite::Connection::open(scratch.path("edgeval.db")).unwrap();
    store.execute_batch(sql).unwrap();
}

#[test]
fn a_curve_needs_no_model_and_is_never_a_row() {
    let scratch = after("--temperature 0.4,1");
    std::fs::remove_dir_all(scratch.path("llama")).unwrap();
    let before = std::fs::read(scratch.path("edgeval.db")).unwrap();
    let found = points(&scratch, "--temperature 0.6,1,3");
    assert_eq!(
        columns(
            &found,
            &[
                "suite",
                "model",
                "temperature",
                "estimated",
                "setup",
                "episodes"
            ]
        ),
        json!([0.6, 1.0, 3.0].map(|at| json!(["talk", "llama", at, true, null, 144])))
    );
    let [low, score, high] =
        ["score_low", "score", "score_high"].map(|it| found[0][it].as_f64().unwrap());
    assert!(0.0 < low && low < score && score < high && high < 1.0);
    assert!((20.0..=72.0).contains(&found[0]["effective_sample_size"].as_f64().unwrap()));
    assert_eq!(found[0]["measured_score"], Value::Null);
    assert_eq!(found[1]["measured_score"], scratch.table()[1]["score"]);
    assert_eq!(
        columns(&found[2..], &["score", "score_low", "suggested_run"]),
        json!([[null, null, "--temperature 3 --repeats 6"]])
    );
    let text = scratch.run("curve").ok().out;
    assert!(
        text.contains("estimated score") && text.contains('~'),
        "{text}"
    );
    assert_eq!(
        scratch.run("curve --format csv").ok().out.lines().count(),
        12
    );
    assert!(std::fs::read(scratch.path("edgeval.db")).unwrap() == before);

    scratch.run("merge edgeval.db --db laptop.db").ok();
    assert_eq!(
        points(&scratch, "--temperature 0.6,1,3 --db laptop.db"),
        found
    );
    scratch
        .run("curve --temperature 0.33")
        .fails(1, "see --weights");
}

#[test]
fn older_episodes_and_odd_temperatures_take_one_pass() {
    let scratch = after("--temperature 0,0.4,1");
    // Only the greedy episodes lack these filters.
    scratch.run("curve").ok().says("likelihoods of 12 episodes");
    let kept = points(&scratch, "--temperature 0,0.2,0.7");
    assert_eq!(kept[0]["score"], scratch.table()[0]["score"]);
    // The greedy replies end in time far more often than the sampled ones.
    assert!(kept.is_sorted_by(|a, b| a["score"].as_f64() > b["score"].as_f64()));
    execute(
        &scratch,
        "DROP TABLE likelihoods; DROP TABLE tunings; PRAGMA user_version = 4",
    );
    scratch.run("merge edgeval.db --db laptop.db").ok();
    std::fs::rename(scratch.path("llama"), scratch.path("moved")).unwrap();
    scratch
        .run("curve --temperature 0.33 --weights moved")
        .ok()
        .says("likelihoods of 156 episodes");
    assert_eq!(points(&scratch, "--temperature 0,0.2,0.7"), kept);
    assert!(points(&scratch, "--temperature 0.33")[0]["score"].is_f64());
    scratch.run("merge edgeval.db --db laptop.db").ok();
    assert_eq!(
        points(&scratch, "--temperature 0,0.2,0.7 --db laptop.db"),
        kept
    );

    let store = rusqlite::Connection::open(scratch.path("edgeval.db")).unwrap();
    let of_likelihoods = |what: &str| -> i64 {
        let query = format!("SELECT {what} FROM likelihoods");
        store.query_row(&query, [], |row| row.get(0)).unwrap()
    };
    assert!(of_likelihoods("max(length(body))") < 450);
    scratch.run("remove llama,temp=1 --yes").ok();
    assert_eq!(of_likelihoods("count(*)"), 84);

    execute(&scratch, "UPDATE likelihoods SET body = '[{'");
    assert_eq!(scratch.export().len(), 84);
    scratch
        .run("curve --weights moved")
        .ok()
        .says("likelihoods of 84 episodes");
}

#[test]
fn where_the_draws_support_no_estimate_it_says_which_run_would() {
    let reason = |flags: &str, temperature: f64| {
        let found = points(&after(flags), &format!("--temperature {temperature}"));
        assert_eq!(found[0]["score"], Value::Null);
        format!("{} {}", found[0]["reason"], found[0]["suggested_run"])
    };
    assert!(
        reason("--temperature 0", 0.1).contains(r#"only at 0" "--temperature 0.1 --repeats 2""#)
    );
    assert!(reason("--temperature 1 --top-p 0.9", 1.1).contains("top-p"));
    assert!(
        reason("--temperature 1 --limit 1", 1.0)
            .contains(r#"under 10" "--temperature 1 --repeats 20""#)
    );
}

#[test]
fn rows_that_differ_in_more_than_temperature_have_their_own_curves() {
    let scratch = after("--temperature 1");
    scratch
        .run(&format!("{SWEEP} --temperature 0.5 --min-p 0.2"))
        .ok();
    let found = points(&scratch, "--temperature 0.5");
    let mut found = columns(&found, &["run_temperatures", "min_p"])
        .as_array()
        .unwrap()
        .clone();
    found.sort_by_key(Value::to_string);
    assert_eq!(json!(found), json!([[[0.5], 0.2], [[1.0], null]]));
}

#[test]
fn only_a_local_model_has_a_curve() {
    let scratch = Scratch::new();
    let kept = crate::root().join("edge/tests/fixtures/store-v3.db");
    std::fs::copy(kept, scratch.path("edgeval.db")).unwrap();
    scratch
        .run("curve")
        .fails(2, "is served, and a server does not tell");
    scratch
        .run("curve --temperature -1")
        .fails(2, "temperature must be");
    add_model_and_tasks(&scratch);
    scratch.run(&format!("{SWEEP} --temperature 1")).ok();
    scratch
        .run("curve")
        .ok()
        .says("no curve: oracle is a script");
}

fn measured(scratch: &Scratch, temperature: f64) -> Value {
    let mut episodes = scratch.export().into_iter();
    let episode = episodes.find(|it| it["temperature"] == temperature);
    episode.unwrap()["run"]["measured"].clone()
}

#[test]
fn a_sweep_computes_no_reply_twice_and_a_later_one_drafts_from_it() {
    let sweep =
        "run idle.jsonl --model llama --device cpu --max-tokens 30 --repeats 5 --temperature";
    let start = || {
        let scratch = Scratch::new();
        scratch
            .link(&tiny_model("llama"))
            .write("idle.jsonl", idle_tasks(6));
        scratch
    };
    let [first, staggered, alone] = [start(), start(), start()];
    first.run(&format!("{sweep} 0,0.02,0.05 --draft off")).ok();
    staggered
        .run(&format!("{sweep} 0,0.02,0.05 --draft off --concurrency 7"))
        .ok();
    let [together, apart] = [&first, &staggered].map(|it| measured(it, 0.0));
    assert_eq!(together["waste"]["recomputed"], 0);
    let [needed, computed] = [&together, &apart].map(|it| it["computed_tokens"].as_u64().unwrap());
    assert!(needed < computed);
    assert_eq!(apart["waste"]["recomputed"], computed - needed);

    // This is hot enough that a reply's own past says nothing of its next token.
    let hot = "run idle.jsonl --model llama --device cpu --max-tokens 30 --limit 1 --temperature";
    first.run(&format!("{hot} 2 --draft off")).ok();
    let [rerun, fresh] = [&first, &alone].map(|scratch| {
        scratch.run(&format!("{hot} 2.01 --draft on")).ok();
        let mut episodes = scratch.export();
        episodes.retain(|it| it["temperature"] == 2.01);
        (columns(&episodes, &["replies"]), measured(scratch, 2.01))
    });
    assert_eq!(rerun.0, fresh.0);
    let [rerun, fresh] = [rerun.1, fresh.1];
    assert!(
        3 * rerun["steps"].as_u64().unwrap() < 2 * fresh["steps"].as_u64().unwrap(),
        "{rerun} {fresh}"
    );
    assert!(fresh["waste"]["rejected"].as_u64() > Some(0));
    assert_eq!(fresh["waste"]["rejected"], fresh["waste"]["unused_logits"]);
}
