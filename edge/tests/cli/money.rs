//! All that was spent is counted.

use serde_json::{Value, json};

use crate::server::{Server, response, saying_no};
use crate::{Scratch, idle_tasks};

/// A dollar for each token, in or out.
const PRICES: &str =
    "date = 2026-01-01\n[models]\n'compat:m' = { input = 999999, output = 999999 }";

fn priced(tasks: usize) -> Scratch {
    let scratch = Scratch::new().with("EDGEVAL_PRICES", "prices.toml");
    scratch.write("prices.toml", PRICES);
    scratch.write("a.jsonl", idle_tasks(tasks));
    scratch
}

fn dollars(scratch: &Scratch) -> Option<f64> {
    scratch.table()[0]["dollars"].as_f64().map(f64::round)
}

#[test]
fn a_cost_of_nothing_and_reasoning_beside_the_completion_do_not_lower_the_price() {
    let reasoning = |tokens| json!({"reasoning_tokens": tokens});
    let cases = [
        (json!({"cost": 0}), 110.0),
        (
            json!({"cost": 0, "cost_details": {"upstream_inference_cost": 3}}),
            3.0,
        ),
        (
            json!({"total_tokens": 115, "completion_tokens_details": reasoning(5)}),
            115.0,
        ),
        (
            json!({"total_tokens": 110, "completion_tokens_details": reasoning(5)}),
            110.0,
        ),
        (json!({"completion_tokens_details": reasoning(50)}), 160.0),
        (json!({"total_tokens": 140}), 140.0),
    ];
    for (more, cost) in cases {
        let counts = json!({"prompt_tokens": 100, "completion_tokens": 10});
        let usage = edgeval_models::json::joined(counts, more.clone());
        let server = Server::start(move |_| saying_no(json!({"usage": usage})));
        let scratch = priced(1);
        scratch
            .run(&format!("run a.jsonl --model {}", server.compat()))
            .ok();
        assert_eq!(dollars(&scratch), Some(cost), "{more}");
    }
}

fn broken_off() -> Vec<u8> {
    saying_no(json!({"choices": [{"message": {"content": ""}, "finish_reason": "abort"}]}))
}

#[test]
fn what_an_outage_cost_stays_in_the_row_and_counts_towards_the_cap() {
    let mut answers = vec![saying_no(json!({})), response(400, "{}"), broken_off()];
    let server = Server::start(move |_| answers.pop().unwrap());
    let scratch = priced(1);
    let sweep = format!("run a.jsonl --model {}", server.compat());
    scratch.run(&sweep).fails(1, "this command spent $107");
    scratch.run(&sweep).fails(1, "errored");
    scratch.run(&sweep).ok();
    assert_eq!(dollars(&scratch), Some(214.0));
    scratch.run("rescore").ok();
    assert_eq!(dollars(&scratch), Some(214.0));

    let server = Server::start(|_| broken_off());
    priced(9)
        .run(&format!(
            "run a.jsonl --model {} --max-cost 200",
            server.compat()
        ))
        .fails(1, "--max-cost was reached with 7 episodes left");
}

#[test]
fn a_price_has_dates_and_a_name_that_matches_nothing_is_said() {
    let server = Server::start(|_| saying_no(Value::Null));
    let scratch = priced(1);
    let free = "input = 0, output = 0";
    let later = format!(
        "from = 2020-01-01, input = 999999, output = 0, later = {{ from = '2999-01-01', {free} }}"
    );
    let models =
        format!("'compat:m' = {{ {free}, later = {{ {later} }} }}\n'compat:n' = {{ {free} }}");
    scratch.write(
        "prices.toml",
        format!("date = 2026-01-01\n[models]\n{models}"),
    );
    let unmatched = "the price file names `compat:n`, which matches no model";
    scratch
        .run(&format!("run a.jsonl --model {}", server.compat()))
        .ok()
        .says(unmatched);
    assert_eq!(dollars(&scratch), Some(100.0));
    scratch.run("rescore").ok().says(unmatched);
}

#[test]
fn the_cap_holds_for_a_model_with_no_price_once_its_server_sends_a_cost() {
    let usage = json!({"prompt_tokens": 1, "completion_tokens": 1, "cost": 1});
    let server = Server::start(move |_| saying_no(json!({"usage": usage})));
    let scratch = Scratch::new();
    scratch.write("a.jsonl", idle_tasks(9));
    let line = format!(
        "run a.jsonl --model {} --max-cost 2 --concurrency 1",
        server.compat()
    );
    scratch.run(&line).ok();
    assert_eq!(dollars(&scratch), Some(2.0));
}
