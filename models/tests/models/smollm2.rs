//! The real SmolLM2-135M, which the first run downloads.

use candle_core::{DType, Device};
use edgeval_models::Spec;
use edgeval_models::decoder::{Backend, Decoder, KvPrecision};
use edgeval_models::weights::Checkpoint;

use crate::fixture;

#[test]
fn logits_and_greedy_tokens_match_transformers() {
    let oracle =
        candle_core::safetensors::load(fixture("smollm2-135m.logits"), &Device::Cpu).unwrap();
    let tokens: Vec<u32> = oracle["tokens"]
        .to_dtype(DType::U32)
        .unwrap()
        .to_vec1()
        .unwrap();
    let columns: Vec<Vec<i64>> = oracle["columns"].to_vec2().unwrap();
    let expected: Vec<Vec<f32>> = oracle["logits"].to_vec2().unwrap();
    let checkpoint =
        Checkpoint::open(&Spec::parse("smollm2-135m").unwrap().locate(false).unwrap()).unwrap();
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
}
