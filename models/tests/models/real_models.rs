//! The real SmolLM2-135M and Granite 4.0 350M, which the first run downloads.

use candle_core::{DType, Device};
use edgeval_models::Spec;
use edgeval_models::chat::openai::read_request;
use edgeval_models::decoder::{Backend, Decoder, KvPrecision};
use edgeval_models::engine::Options;
use edgeval_models::files::read_json;
use edgeval_models::weights::Checkpoint;
use serde_json::json;

use crate::fixture;

fn assert_logits_and_greedy_tokens_match_transformers(name: &str) {
    let path = fixture(&format!("{name}.logits"));
    let oracle = candle_core::safetensors::load(path, &Device::Cpu).unwrap();
    let tokens: Vec<u32> = oracle["tokens"]
        .to_dtype(DType::U32)
        .unwrap()
        .to_vec1()
        .unwrap();
    let columns: Vec<Vec<i64>> = oracle["columns"].to_vec2().unwrap();
    let expected: Vec<Vec<f32>> = oracle["logits"].to_vec2().unwrap();
    let checkpoint = Checkpoint::open(&Spec::parse(name).unwrap().locate(false).unwrap()).unwrap();
    let decoder = Decoder::load(&checkpoint.weights, &Backend::Cpu, KvPrecision::Full, 0).unwrap();
    let logits = decoder
        .feed(&mut decoder.new_cache(), &tokens, tokens.len())
        .unwrap();

    let mut worst = 0f32;
    for ((row, columns), expected) in logits.iter().zip(&columns).zip(&expected) {
        worst = columns
            .iter()
            .zip(expected)
            .map(|(&column, expected)| (row[column as usize] - expected).abs())
            .fold(worst, f32::max);
        assert_eq!(
            (0..row.len()).max_by(|&a, &b| row[a].total_cmp(&row[b])),
            Some(columns[0] as usize)
        );
    }
    println!("largest difference: {worst}");
    assert!(
        worst < 1e-3 && logits.len() == expected.len(),
        "off by {worst}"
    );

    // transformers was given a prompt, and wrote the last 64 tokens.
    let asked = read_json(&fixture(&format!("{name}.json"))).unwrap();
    let messages = json!([{"role": "user", "content": asked["question"]}]);
    let request = read_request(&json!({"messages": messages, "tools": asked["tools"]})).unwrap();
    let (prompter, ..) = Options::default().load_prompter(&checkpoint).unwrap();
    assert_eq!(
        prompter.encode(&request).unwrap(),
        tokens[..tokens.len() - 64]
    );
}

#[test]
fn smollm2_matches_transformers() {
    assert_logits_and_greedy_tokens_match_transformers("smollm2-135m");
}

#[test]
fn granite_matches_transformers() {
    assert_logits_and_greedy_tokens_match_transformers("granite-4.0-350m");
}
