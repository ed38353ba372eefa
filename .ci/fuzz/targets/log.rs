//! A chat log or a fine-tuning file, in any of its shapes, as a suite whose tasks are then played.
#![no_main]

use edgeval_fuzz::{assess, open, write};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(suite) = open(write("log.jsonl", bytes).to_str().unwrap(), &[]) else {
        return;
    };
    for task in suite.tasks().iter().take(5) {
        assess(&*suite, task, suite.oracle(task, &task.messages));
    }
});
