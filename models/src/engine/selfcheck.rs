//! Runs tiny random models on a backend and on our CPU kernels, and compares the logits.
//!
//! Tests check the CPU kernels against Hugging Face transformers. Matching the CPU
//! extends that check to a GPU
//! on which the tests never ran.

use candle_core::quantized::GgmlDType::{self, *};
use serde::Serialize;
use serde_json::{Value, json};
use tracing::info;

use super::Device;
use crate::arch::Config;
pub use crate::decoder::compare::difference;
use crate::decoder::compare::{same_bits, worst_difference};
use crate::decoder::{Backend, Capacity, Decoder, KvPrecision, Step};
use crate::digest::{sha256, sha256_of_file};
use crate::random::derive;
use crate::weights::{Weights, type_name};
use crate::{Error, Result, files};

/// Odd, so that the output matrix comes in two parts, as a large one does.
const VOCAB: usize = 301;
/// The weight types that are checked.
pub const TYPES: [GgmlDType; 13] = [F32, F16, BF16, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2K, Q3K, Q4K, Q5K, Q6K];
/// The ways of running a model that are compared.
pub const STAGES: [&str; 4] = ["prefill", "decode", "fork", "batch"];
/// The most that a row of logits may differ, as a share of its size, with unquantised weights.
/// Rounding to 16 bits makes about a hundredth, and a wrong mask or position a tenth or more.
pub const TOLERANCE: f32 = 0.04;
/// The same with quantised weights, where each side rounds activations to bytes in its own way.
/// That makes several hundredths, and a wrong product makes about one.
pub const QUANTISED_TOLERANCE: f32 = 0.2;

/// How far one tiny model's logits are from the reference.
#[derive(Debug, Serialize)]
pub struct Finding {
    /// The model's architecture.
    pub architecture: &'static str,
    /// The type of its weights.
    pub weights: String,
    /// The largest difference that passes.
    pub tolerance: f32,
    /// The difference at each of [`STAGES`], or why there are no logits.
    pub differences: Result<[f32; 4], String>,
}

impl Finding {
    /// Whether every stage is within the tolerance.
    pub fn passes(&self) -> bool {
        self.differences
            .as_ref()
            .is_ok_and(|differences| differences.iter().all(|difference| *difference <= self.tolerance))
    }
}

/// The index of the one among [`architectures`] with sliding layers, shared caches and per-layer embeddings.
pub(super) const WITH_MOST_PARTS: usize = 3;

/// Between them, every part that the decoder has. Some widths fill no whole K-quant block, as in
/// real Gemmas.
pub fn architectures() -> Vec<(&'static str, Value)> {
    let large = json!({"model_type": "gemma4", "attention_k_eq_v": true, "num_global_key_value_heads": 1, "hidden_size_per_layer_input": 0});
    let mut experts =
        json!({"enable_moe_block": true, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 96});
    extend(&mut experts, &large);
    let all = [
        // From this width on, candle's norm on a GPU takes another path.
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

/// The worst row of each stage. With experts it is the median row, since rounding may rightly
/// send a token to another expert.
pub fn compare(reference: &Decoder, candidate: &Decoder, length: usize) -> Result<[f32; 4]> {
    let (expected, found) = (exercise(reference, length)?, exercise(candidate, length)?);
    Ok(std::array::from_fn(|stage| stage_difference(reference.config(), &expected[stage], &found[stage])))
}

fn stage_difference(config: &Config, expected: &[Vec<f32>], found: &[Vec<f32>]) -> f32 {
    let mut rows: Vec<f32> = expected.iter().zip(found).map(|(a, b)| difference(a, b)).collect();
    rows.sort_by(f32::total_cmp);
    let index = if config.experts.is_some() { rows.len() / 2 } else { rows.len().saturating_sub(1) };
    rows.get(index).copied().unwrap_or(f32::NAN)
}

fn tolerance(dtype: GgmlDType) -> f32 {
    if dtype.block_size() > 1 { QUANTISED_TOLERANCE } else { TOLERANCE }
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
                tolerance: tolerance(dtype),
                differences: differences.map_err(|error| error.to_string()),
            });
        }
    }
    findings
}

/// Where this binary keeps what it found on this device.
pub(super) fn note_path(notes: &std::path::Path, device: &str) -> Result<std::path::PathBuf> {
    Ok(notes.join(sha256(format!("{} {device}", sha256_of_file("/proc/self/exe".as_ref())?))))
}

/// Calls `check` unless this binary has already passed it on this device.
pub fn once(notes: &std::path::Path, device: &str, check: impl FnOnce() -> Vec<Finding>) -> Result<()> {
    let note = note_path(notes, device)?;
    if note.exists() {
        return Ok(());
    }
    info!("checking the GPU against the CPU, once for this binary and device");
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
    batch_drift_on(&backend.clone().into())
}

/// The same on any device.
pub fn batch_drift_on(device: &Device) -> Result<f32> {
    // More than eight sequences, since a GPU has other kernels from there on.
    let sequences: Vec<Vec<u32>> =
        (0..12).map(|at| vec![(derive(9, at) % VOCAB as u64) as u32; 1 + at as usize % 3]).collect();
    let mut worst = 0f32;
    for (_, config) in architectures() {
        let decoder = device.load(&model(&config, Q4_0)?, KvPrecision::Half, capacity(), 0)?;
        let mut caches = vec![decoder.new_cache(); sequences.len()];
        let mut steps: Vec<Step> =
            caches.iter_mut().zip(&sequences).map(|(cache, tokens)| Step { cache, tokens, logits: 1 }).collect();
        for (batched, tokens) in decoder.step(&mut steps)?.iter().zip(&sequences) {
            worst = worst.max(difference(&decoder.feed(&mut decoder.new_cache(), tokens, 1)?[0], batched));
        }
    }
    Ok(worst)
}

/// Enough for any of the tiny models' sequences.
fn capacity() -> Capacity {
    Capacity::new(128, 1024)
}

/// One tiny model on some device, beside our CPU kernels.
#[derive(Debug)]
#[non_exhaustive]
pub struct Comparison {
    /// The model's architecture.
    pub architecture: &'static str,
    /// The type of its weights.
    pub weights: String,
    /// Zero where every bit must be the same.
    pub tolerance: f32,
    /// Each stage with its difference, or why there are no logits.
    pub differences: Result<Vec<(&'static str, f32)>, String>,
}

impl Comparison {
    /// Whether every stage is within the tolerance.
    pub fn passes(&self) -> bool {
        self.differences.as_ref().is_ok_and(|stages| stages.iter().all(|(_, difference)| *difference <= self.tolerance))
    }
}

impl From<Finding> for Comparison {
    fn from(Finding { architecture, weights, tolerance, differences }: Finding) -> Self {
        let differences = differences.map(|stages| STAGES.into_iter().zip(stages).collect());
        Self { architecture, weights, tolerance, differences }
    }
}

/// Exercises speculative decoding: two forks verify drafts in one step, across a KV
/// page boundary. One rolls back part of its draft, then both decode another token.
fn draft(decoder: &Decoder) -> Result<Vec<Vec<f32>>> {
    let tokens: Vec<u32> = (0..42).map(|index| (derive(8, index) % VOCAB as u64) as u32).collect();
    let mut first = decoder.new_cache();
    decoder.feed(&mut first, &tokens[..29], 0)?;
    let mut second = first.clone();
    let step = |first: &mut _, second: &mut _, [one, other]: [&[u32]; 2]| {
        decoder.step(&mut [
            Step { cache: first, tokens: one, logits: one.len() },
            Step { cache: second, tokens: other, logits: other.len() },
        ])
    };
    let drafted = step(&mut first, &mut second, [&tokens[29..35], &tokens[35..40]])?;
    first.rewind(31);
    Ok([drafted, step(&mut first, &mut second, [&tokens[40..41], &tokens[41..]])?].concat())
}

/// The logits of each of [`STAGES`], and then of a draft. The KV cache has the precision that a run would give it.
pub(super) fn logits_on(device: &Device, weights: &Weights) -> Result<Vec<Vec<Vec<f32>>>> {
    let kv = if weights.is_quantised() { KvPrecision::Half } else { KvPrecision::Full };
    let decoder = device.load(weights, kv, capacity(), 0)?;
    let mut stages = Vec::from(exercise(&decoder, decoder.page_tokens() + 10)?);
    stages.push(draft(&decoder)?);
    Ok(stages)
}

/// For our GPU kernels, which must give every bit unless they are known to be inexact.
pub(super) fn against_cpu(device: &Device, architecture: &'static str, weights: &Weights) -> Comparison {
    let is_exact = device.is_exact();
    let differ = |(expected, found): (Vec<Vec<f32>>, Vec<Vec<f32>>)| match same_bits(&expected, &found) {
        false if is_exact => worst_difference(&expected, &found).max(f32::MIN_POSITIVE),
        _ => stage_difference(weights.config(), &expected, &found),
    };
    let differences = logits_on(&Backend::Cpu.into(), weights).and_then(|expected| {
        let stages = expected.into_iter().zip(logits_on(device, weights)?).map(differ);
        Ok(STAGES.into_iter().chain(["draft"]).zip(stages).collect())
    });
    Comparison {
        architecture,
        weights: type_name(weights.main_type()),
        tolerance: if is_exact { 0.0 } else { tolerance(weights.main_type()) },
        differences: differences.map_err(|error| error.to_string()),
    }
}

/// Every architecture in every weight type. In place of the CPU itself, it checks candle's operations there.
pub fn run_on(device: &Device) -> Result<Vec<Comparison>> {
    if let Some(backend) = device.backend() {
        let candle = if backend.is_gpu() { backend.clone() } else { Backend::candle_on_cpu() };
        return Ok(run(&candle).into_iter().map(Comparison::from).collect());
    }
    let mut comparisons = Vec::new();
    for (architecture, config) in architectures() {
        for dtype in TYPES {
            let comparison = against_cpu(device, architecture, &model(&config, dtype)?);
            comparisons.push(Comparison { weights: type_name(dtype), ..comparison });
        }
    }
    Ok(comparisons)
}
