//! Runs tiny random models on a backend and on our CPU kernels, and compares the logits.
//!
//! The CPU kernels are what the tests hold to transformers, so this carries that proof to a GPU
//! on which the tests never ran.

use candle_core::quantized::GgmlDType::{self, *};
use serde::Serialize;
use serde_json::{Value, json};

use crate::decoder::{Backend, Config, Decoder, KvPrecision, Step};
use crate::digest::{sha256, sha256_of_file};
use crate::random::derive;
use crate::weights::{Weights, type_name};
use crate::{Error, Result, files, note};

/// Odd, so that the output matrix comes in two parts, as a large one does.
const VOCAB: usize = 301;
pub const TYPES: [GgmlDType; 13] = [F32, F16, BF16, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2K, Q3K, Q4K, Q5K, Q6K];
pub const STAGES: [&str; 4] = ["prefill", "decode", "fork", "batch"];
/// The most that a row of logits may differ, as a share of its size, with unquantised weights.
/// Rounding to 16 bits makes about a hundredth, and a wrong mask or position a tenth or more.
pub const TOLERANCE: f32 = 0.04;
/// The same with quantised weights, where each side rounds activations to bytes in its own way.
/// That makes several hundredths, and a wrong product makes about one.
pub const QUANTISED_TOLERANCE: f32 = 0.2;

#[derive(Debug, Serialize)]
pub struct Finding {
    pub architecture: &'static str,
    pub weights: String,
    pub tolerance: f32,
    /// The difference at each of [`STAGES`], or why there are no logits.
    pub differences: Result<[f32; 4], String>,
}

impl Finding {
    pub fn passes(&self) -> bool {
        self.differences
            .as_ref()
            .is_ok_and(|differences| differences.iter().all(|difference| *difference <= self.tolerance))
    }
}

/// Between them, every part that the decoder has. Some widths fill no whole K-quant block, as in
/// real Gemmas.
pub fn architectures() -> Vec<(&'static str, Value)> {
    let large = json!({"model_type": "gemma4", "attention_k_eq_v": true, "num_global_key_value_heads": 1, "hidden_size_per_layer_input": 0});
    let mut experts =
        json!({"enable_moe_block": true, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 96});
    extend(&mut experts, &large);
    let all = [
        // From this width on, CUDA's norm takes another path.
        ("llama", json!({"model_type": "llama", "num_hidden_layers": 1, "hidden_size": 1024})),
        ("qwen3", json!({"model_type": "qwen3", "num_hidden_layers": 1})),
        ("gemma3", json!({"model_type": "gemma3", "query_pre_attn_scalar": 64})),
        (
            "gemma4 edge",
            json!({"model_type": "gemma4", "num_hidden_layers": 4, "num_kv_shared_layers": 2, "hidden_size_per_layer_input": 32}),
        ),
        ("gemma4 dense", large),
        ("gemma4 experts", experts),
    ];
    let complete = |own: Value| {
        let mut config = json!({
            "vocab_size": VOCAB, "hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4,
            "num_key_value_heads": 2, "head_dim": 64, "global_head_dim": 128, "sliding_window": 9, "sliding_window_pattern": 2,
            "final_logit_softcapping": (own["model_type"] == "gemma4").then_some(30.0),
        });
        extend(&mut config, &own);
        config
    };
    all.into_iter().map(|(name, own)| (name, complete(own))).collect()
}

fn extend(config: &mut Value, more: &Value) {
    more.as_object().into_iter().flatten().for_each(|(key, value)| config[key] = value.clone());
}

/// A random model whose matrices are `dtype` wherever their width allows.
pub fn model(config: &Value, dtype: GgmlDType) -> Result<Weights> {
    let mut config = Config::from_transformers(config)?;
    for layer in &mut config.layers {
        // Gemma 4 leaves this scale to its trained norms. Without it, random attention is so
        // sharp that rounding alone changes which token is read.
        layer.heads.scale = 2.0 / (layer.heads.dim as f32).sqrt();
    }
    Weights::random(config, |name, shape| {
        let fits = |dtype: &GgmlDType| shape.last().is_some_and(|width| width.is_multiple_of(dtype.block_size()));
        Some(dtype)
            .filter(|_| !name.contains("ffn_gate_inp"))
            .map_or(F32, |dtype| if fits(&dtype) { dtype } else { Q4_0 })
    })
}

/// The logits of each of [`STAGES`], after a prompt of `length` tokens.
pub fn exercise(decoder: &Decoder, length: usize) -> Result<[Vec<Vec<f32>>; 4]> {
    let tokens: Vec<u32> = (0..length as u64 + 24).map(|index| (derive(7, index) % VOCAB as u64) as u32).collect();
    let (prompt, rest) = tokens.split_at(length);
    let mut first = decoder.new_cache();
    let prefill = decoder.feed(&mut first, prompt, 12)?;
    let mut second = first.clone();
    let decode =
        rest[..5].chunks(1).map(|token| decoder.feed(&mut first, token, 1)).collect::<Result<Vec<_>>>()?.concat();
    second.rewind(length - 3);
    let fork = decoder.feed(&mut second, &rest[5..11], 6)?;
    let batch = decoder.step(&mut [
        Step { cache: &mut first, tokens: &rest[11..12], logits: 1 },
        Step { cache: &mut second, tokens: &rest[12..15], logits: 3 },
        Step { cache: &mut decoder.new_cache(), tokens: &rest[15..], logits: 4 },
    ])?;
    Ok([prefill, decode, fork, batch])
}

/// The root of the squared differences over that of the reference's squares.
pub fn difference(reference: &[f32], other: &[f32]) -> f32 {
    let squares = reference.iter().zip(other).map(|(a, b)| [(a - b).powi(2), a * a]);
    let [apart, size] = squares.fold([0.0; 2], |sum, one| [sum[0] + one[0], sum[1] + one[1]]);
    (apart / size).sqrt()
}

/// The worst row of each stage. With experts it is the median row, since rounding may rightly
/// send a token to another expert.
pub fn compare(reference: &Decoder, candidate: &Decoder, length: usize) -> Result<[f32; 4]> {
    let (expected, found) = (exercise(reference, length)?, exercise(candidate, length)?);
    Ok(std::array::from_fn(|stage| {
        let mut rows: Vec<f32> = expected[stage].iter().zip(&found[stage]).map(|(a, b)| difference(a, b)).collect();
        rows.sort_by(f32::total_cmp);
        let index = if reference.config().experts.is_some() { rows.len() / 2 } else { rows.len().saturating_sub(1) };
        rows.get(index).copied().unwrap_or(f32::NAN)
    }))
}

/// Every architecture in every weight type.
pub fn run(backend: &Backend) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (architecture, config) in architectures() {
        for dtype in TYPES {
            // A GPU has other kernels for whole chunks, so each type goes through those and past a
            // page of the KV cache. Elsewhere one type is enough, and far quicker.
            let length = if backend.is_gpu() || dtype == BF16 { backend.page_tokens() + 10 } else { 14 };
            let differences = model(&config, dtype).and_then(|weights| {
                let load = |backend| Decoder::load(&weights, backend, KvPrecision::Half, 0);
                compare(&load(&Backend::Cpu)?, &load(backend)?, length)
            });
            findings.push(Finding {
                architecture,
                weights: type_name(dtype),
                tolerance: if dtype.block_size() > 1 { QUANTISED_TOLERANCE } else { TOLERANCE },
                differences: differences.map_err(|error| error.to_string()),
            });
        }
    }
    findings
}

/// Calls `check` unless this binary has already passed it on this device.
pub fn once(notes: &std::path::Path, device: &str, check: impl FnOnce() -> Vec<Finding>) -> Result<()> {
    let note = notes.join(sha256(format!("{} {device}", sha256_of_file("/proc/self/exe".as_ref())?)));
    if note.exists() {
        return Ok(());
    }
    note!("checking the GPU against the CPU, once for this binary and device");
    if let Some(Finding { architecture, weights, differences, .. }) =
        check().into_iter().find(|finding| !finding.passes())
    {
        let found = differences.map_or_else(|error| error, |differences| format!("logits differ by {differences:.3?}"));
        return Err(Error::Fatal(format!(
            "the GPU fails its self-check on {architecture} at {weights} ({found}), so no result from it is recorded; \
             `edgeval doctor` has the details, and --device cpu still works"
        )));
    }
    // With a read-only cache, the check only runs again next time.
    let _ = files::write(&note, device.as_bytes());
    Ok(())
}

pub(super) fn require(backend: &Backend, device: &str) -> Result<()> {
    once(&files::cache_folder().join("checked"), device, || run(backend))
}

/// The most that a row of logits differs between a batch of sequences and each of them alone, over
/// every architecture at Q4_0. It is zero where scheduling cannot change a result.
pub fn batch_drift(backend: &Backend) -> Result<f32> {
    // More than eight sequences, since a GPU has other kernels from there on.
    let sequences: Vec<Vec<u32>> =
        (0..12).map(|at| vec![(derive(9, at) % VOCAB as u64) as u32; 1 + at as usize % 3]).collect();
    let mut worst = 0f32;
    for (_, config) in architectures() {
        let decoder = Decoder::load(&model(&config, Q4_0)?, backend, KvPrecision::Half, 0)?;
        let mut caches = vec![decoder.new_cache(); sequences.len()];
        let mut steps: Vec<Step> =
            caches.iter_mut().zip(&sequences).map(|(cache, tokens)| Step { cache, tokens, logits: 1 }).collect();
        for (batched, tokens) in decoder.step(&mut steps)?.iter().zip(&sequences) {
            worst = worst.max(difference(&decoder.feed(&mut decoder.new_cache(), tokens, 1)?[0], batched));
        }
    }
    Ok(worst)
}
