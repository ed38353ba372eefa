//! A tool's `parameters` and a call's `arguments`: parsing, validation, sampling and every rewrite.
#![no_main]

use edgeval_models::chat::{Rewritten, Tool};
use edgeval_models::schema::{Rewrite, Sampler, check_schema_size, simplify_schema};
use serde_json::{Value, json};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(given) = serde_json::from_slice::<Value>(bytes) else {
        return;
    };
    let tool = Tool {
        name: "f".into(),
        description: String::new(),
        parameters: given["parameters"].clone(),
    };
    if check_schema_size(&tool.parameters).is_err() {
        return;
    }
    let schema = tool.schema();
    schema.places();
    schema.strict_refusals();
    simplify_schema(&tool.parameters).ok();
    schema.violations(&given["arguments"], 10).ok();
    if schema.check().is_err() {
        return;
    }
    let sampled = Sampler::new(&schema, 0).next_call();
    if let Some(call) = &sampled {
        assert!(schema.accepts(&json!(call)).unwrap(), "{call:?}");
    }
    // One combination for each input, since all of them would leave little time for the rest.
    let rewrites = Vec::from_iter(Rewrite::all());
    let rewritten = Rewritten::of(&tool, rewrites[bytes.len() % rewrites.len()]);
    for call in sampled.iter().chain(given["arguments"].as_object()) {
        rewritten.back(call);
        if let Some(shown) = rewritten.forward(call) {
            rewritten.back(&shown);
        }
    }
});
