//! A server's response, as each provider's; or else a reply in words, for the readers of answers
//! and reports.
#![no_main]

use std::sync::{Arc, LazyLock};

use edgeval::scripted::say;
use edgeval::suite::Suite;
use edgeval_fuzz::{assess, open};
use edgeval_models::chat::Request;
use edgeval_models::json::{MAX_DEPTH, depth};
use edgeval_models::remote::read_and_replay;

static SUITES: LazyLock<[Arc<dyn Suite>; 4]> = LazyLock::new(|| {
    [
        ("nesting", "shapes=array"),
        ("commuter", "tasks=1"),
        ("sycophancy", "pairs=1"),
        ("overclaim", "size=small"),
    ]
    .map(|(name, setting)| open(name, &[setting.into()]).unwrap())
});

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Some(response) = serde_json::from_str(text)
        .ok()
        .filter(|response| depth(response) <= MAX_DEPTH)
    else {
        return SUITES[2..]
            .iter()
            .for_each(|suite| assess(&**suite, &suite.tasks()[1], say(text)));
    };
    for suite in &SUITES[..2] {
        let task = &suite.tasks()[0];
        let request = Request {
            messages: task.messages.clone(),
            tools: task.tools.clone(),
            ..Request::default()
        };
        read_and_replay(&request, &response)
            .into_iter()
            .for_each(|reply| assess(&**suite, task, reply));
    }
});
