//! `edgeval replay`.

use serde_json::{Value, json};

use crate::{Scratch, columns, tiny_model};

fn after_a_sweep() -> Scratch {
    let scratch = Scratch::new();
    let sweep = "run commuter --model qwen3 --model oracle --limit 2 --max-tokens 9 \
        --temperature 0,1 --repeats 2 --seed 7";
    scratch
        .link(&tiny_model("qwen3"))
        .run(&format!("{sweep} --device cpu"))
        .ok();
    scratch
}

#[test]
fn stored_episodes_replay_on_any_device_and_nothing_is_stored() {
    let scratch = after_a_sweep();
    let before = std::fs::read(scratch.path("edgeval.db")).unwrap();
    let on_cpu = scratch.run("replay --device cpu --format json").ok().json();
    let on_gpu = scratch
        .emulate("", "replay --device cuda --format json")
        .ok();
    assert!(!on_gpu.err.contains("warning:"), "{}", on_gpu.err);
    for (records, device) in [(on_cpu, "cpu"), (on_gpu.json(), "emulated")] {
        let found = columns(
            records.as_array().unwrap(),
            &["model", "where", "replayed_on", "result"],
        );
        assert_eq!(
            found,
            json!(vec![json!(["qwen3", "cpu", device, "identical"]); 6])
        );
    }
    assert!(std::fs::read(scratch.path("edgeval.db")).unwrap() == before);
}

#[test]
fn the_first_token_that_differs_is_named() {
    let scratch = after_a_sweep();
    let store = rusqlite::Connection::open(scratch.path("edgeval.db")).unwrap();
    let query = "SELECT key, episode, body FROM transcripts JOIN episodes ON id = episode WHERE
        body LIKE '%\"tokens\":[%'";
    let (key, id, body) = store
        .query_row(query, [], |row| <(String, i64, String)>::try_from(row))
        .unwrap();
    let mut transcript: Value = serde_json::from_str(&body).unwrap();
    let given = transcript["given"].as_u64().unwrap() as usize;
    let token = &mut transcript["messages"][given]["tokens"][2];
    let right = token.as_u64().unwrap();
    *token = json!(right ^ 1);
    store
        .execute(
            "UPDATE transcripts SET body = ? WHERE episode = ?",
            (transcript.to_string(), id),
        )
        .unwrap();

    let all = scratch
        .run("replay --device cpu")
        .fails(1, "5 identical, 1 different");
    assert!(
        all.out.contains(&format!(
            "differs at token 3 of turn 1: stored {}",
            right ^ 1
        )),
        "{}",
        all.out
    );
    let one = scratch
        .run(&format!("replay {} --device cpu --format json", &key[..8]))
        .fails(1, "1 different")
        .json();
    let fields = [
        "episode",
        "result",
        "turn",
        "position",
        "stored_token",
        "replayed_token",
    ];
    assert_eq!(
        columns(one.as_array().unwrap(), &fields),
        json!([[key, "differs", 1, 3, right ^ 1, right]])
    );
}

#[test]
fn a_model_that_has_moved_is_found_by_its_weights_and_another_is_refused() {
    let scratch = after_a_sweep();
    std::fs::rename(scratch.path("qwen3"), scratch.path("moved")).unwrap();
    scratch
        .run("replay --device cpu")
        .fails(1, "6 not replayed")
        .says("see --model");
    scratch
        .run("replay --model moved --device cpu")
        .ok()
        .says("6 episodes, all identical");
    scratch
        .link(&tiny_model("qwen3.gguf"))
        .run("replay --model qwen3.gguf")
        .fails(2, "none of these episodes");

    let scripted = scratch
        .export()
        .into_iter()
        .find(|episode| episode["model"] == "oracle")
        .unwrap();
    scratch
        .run(&format!("replay {}", scripted["episode"].as_str().unwrap()))
        .fails(2, "nothing to replay");
    scratch
        .run("replay ffffffffffff")
        .fails(2, "no episode's id starts with");
}
