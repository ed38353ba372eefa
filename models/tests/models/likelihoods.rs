//! A reply's likelihood, where the vocabulary is whole and where a grammar holds it.

use std::collections::HashMap;

use edgeval_models::Model;
use edgeval_models::chat::{Likelihood, Reply, Request, Settings, Tool};
use edgeval_models::engine::{Drafting, Local, Options};
use futures::executor::block_on;
use futures::future::join_all;
use serde_json::json;

use crate::engine::{open, request};
use crate::fixture;

fn replies(model: &Local, requests: &[Request]) -> Vec<(Reply, Likelihood)> {
    let all = block_on(join_all(
        requests.iter().map(|it| model.reply_with_receipt(it)),
    ));
    let unwrapped = all
        .into_iter()
        .map(|(reply, receipt)| (reply.unwrap(), receipt.likelihood.unwrap()));
    unwrapped.collect()
}

fn at(temperature: f64) -> Settings {
    Settings {
        temperature: Some(temperature),
        ..Settings::default()
    }
}

#[test]
fn one_pass_over_stored_tokens_gives_what_sampling_kept() {
    for name in ["gemma4-edge-Q4_0.gguf", "qwen35.gguf", "llama"] {
        let drafting = Drafting::On;
        let model = open(
            &fixture(name),
            Options {
                drafting,
                ..Options::default()
            },
        );
        let temperatures = [0.0, 0.1, 0.1, 0.3, 1.0].into_iter().zip(0..);
        let requests = temperatures
            .map(|(temperature, repeat)| request(&model, "hello", at(temperature), repeat));
        let requests: Vec<Request> = requests.collect();
        let drawn = replies(&model, &requests);

        let drafting = Drafting::Off;
        let fresh = open(
            &fixture(name),
            Options {
                drafting,
                ..Options::default()
            },
        );
        let nothing = || Likelihood::of_nothing(&requests[1].settings, &[]);
        let passes = requests
            .iter()
            .zip(&drawn)
            .map(|(request, (reply, _))| fresh.likelihood(request, reply, nothing()));
        for (found, (_, kept)) in block_on(join_all(passes)).into_iter().zip(&drawn) {
            assert_eq!(&found.unwrap(), kept, "{name}");
        }
        assert!(
            fresh.work().unwrap().steps < 40,
            "{name}: {:?}",
            fresh.work()
        );
        assert_eq!(drawn[0].1.log_at(0.0), Some(0.0));
        assert_eq!(drawn[4].1.log_at(0.0), Some(f64::NEG_INFINITY));

        let mut damaged = drawn[4].0.clone();
        damaged.tokens[3] = u32::MAX;
        let error = block_on(fresh.likelihood(&requests[4], &damaged, nothing())).unwrap_err();
        assert!(
            error.to_string().contains("could not have written"),
            "{error}"
        );
    }
}

/// The trained model opens a call at once, and at this temperature often strays within it.
#[test]
fn a_constrained_reply_comes_as_often_as_its_likelihood_says() {
    const DRAWS: u32 = 1500;
    const TEMPERATURE: f64 = 1.5;
    let Some(template) = crate::shared("chat/templates/gemma4-r4-2026-07-09-edge.jinja") else {
        return;
    };
    let options = Options {
        template: Some(template),
        ..Options::default()
    };
    let model = open(&fixture("gemma4-trained"), options);
    let learnt = edgeval_models::files::read_json(&fixture("gemma4-trained.json")).unwrap();
    let tool = Tool {
        name: learnt["tools"][0]["function"]["name"]
            .as_str()
            .unwrap()
            .into(),
        description: String::new(),
        parameters: json!({"type": "object", "properties": {"x": {"enum": [1, 2, 3]}}, "required": ["x"]}),
    };
    let asked = Settings {
        constrained: true,
        thinking: Some(false),
        max_tokens: Some(14),
        ..at(TEMPERATURE)
    };
    let request = |repeat| Request {
        tools: vec![tool.clone()],
        ..request(&model, "book it", asked.clone(), repeat)
    };
    let drawn = replies(&model, &(0..DRAWS).map(request).collect::<Vec<_>>());
    let mut counts: HashMap<&[u32], (f64, &Reply, &Likelihood)> = HashMap::new();
    for (reply, likelihood) in &drawn {
        counts
            .entry(&reply.tokens)
            .or_insert((0.0, reply, likelihood))
            .0 += 1.0;
    }
    let mut checked = 0;
    for (count, reply, likelihood) in counts.into_values() {
        let expected = f64::from(DRAWS) * likelihood.log_at(TEMPERATURE).unwrap().exp();
        if count.max(expected) < 20.0 {
            continue;
        }
        assert!(
            (count - expected).abs() < 4.0 * expected.sqrt(),
            "{count} for {expected}: {reply:?}"
        );
        let nothing = Likelihood::of_nothing(&request(0).settings, &[]);
        let again = block_on(model.likelihood(&request(0), reply, nothing));
        assert_eq!(&again.unwrap(), likelihood);
        checked += usize::from(!reply.calls.is_empty());
    }
    assert!(checked >= 2, "{checked}");
}
