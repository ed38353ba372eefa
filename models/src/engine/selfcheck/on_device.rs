//! The comparison with the CPU on any device, our own GPU kernels included.

use candle_core::quantized::GgmlDType::*;

use super::super::Device;
use super::tiny_models::{
    VOCAB, architectures, every_model, model, model_of_type, other_architectures,
};
use super::{Finding, STAGES, difference, exercise, run, stage_difference, tolerance};
use crate::Result;
use crate::decoder::compare::{same_bits, worst_difference};
use crate::decoder::{Backend, Capacity, Decoder, KvPrecision, Step};
use crate::random::derive;
use crate::weights::Weights;

/// The most that a row of logits differs between a batch of sequences and each of them alone, over
/// every architecture at Q4_0. It is zero where scheduling cannot change a result.
pub fn batch_drift(backend: &Backend) -> Result<f32> {
    batch_drift_on(&backend.clone().into())
}

/// The same on any device.
pub fn batch_drift_on(device: &Device) -> Result<f32> {
    // More than eight sequences, since a GPU has other kernels from there on.
    let sequences: Vec<Vec<u32>> = (0..12)
        .map(|at| vec![(derive(9, at) % VOCAB as u64) as u32; 1 + at as usize % 3])
        .collect();
    let mut worst = 0f32;
    for (_, config) in [architectures(), other_architectures()].concat() {
        let decoder = device.load(&model(&config, Q4_0)?, KvPrecision::Half, capacity(), 0)?;
        let mut caches = vec![decoder.new_cache(); sequences.len()];
        let mut steps: Vec<Step> = caches
            .iter_mut()
            .zip(&sequences)
            .map(|(cache, tokens)| Step {
                cache,
                tokens,
                logits: 1,
            })
            .collect();
        for (batched, tokens) in decoder.step(&mut steps)?.iter().zip(&sequences) {
            worst = worst.max(difference(
                &decoder.feed(&mut decoder.new_cache(), tokens, 1)?[0],
                batched,
            ));
        }
    }
    Ok(worst)
}

/// Enough for any of the tiny models' sequences.
fn capacity() -> Capacity {
    Capacity::new(128, 1024).with_forks(12, 0)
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
        self.differences.as_ref().is_ok_and(|stages| {
            stages
                .iter()
                .all(|(_, difference)| *difference <= self.tolerance)
        })
    }
}

impl From<Finding> for Comparison {
    fn from(finding: Finding) -> Self {
        let with_names = |stages| STAGES.into_iter().zip(stages).collect();
        Self {
            architecture: finding.architecture,
            weights: finding.weights,
            tolerance: finding.tolerance,
            differences: finding.differences.map(with_names),
        }
    }
}

/// Exercises speculative decoding: two forks verify drafts in one step, across a KV
/// page boundary. One rolls back part of its draft, then both decode another token.
fn draft(decoder: &Decoder) -> Result<Vec<Vec<f32>>> {
    let tokens: Vec<u32> = (0..42)
        .map(|index| (derive(8, index) % VOCAB as u64) as u32)
        .collect();
    let mut first = decoder.new_cache();
    decoder.feed(&mut first, &tokens[..29], 0)?;
    let mut second = first.clone();
    let step = |first: &mut _, second: &mut _, [one, other]: [&[u32]; 2]| {
        decoder.step(&mut [
            Step {
                cache: first,
                tokens: one,
                logits: one.len(),
            },
            Step {
                cache: second,
                tokens: other,
                logits: other.len(),
            },
        ])
    };
    let drafted = step(&mut first, &mut second, [&tokens[29..35], &tokens[35..40]])?;
    first.rewind(31);
    Ok([
        drafted,
        step(&mut first, &mut second, [&tokens[40..41], &tokens[41..]])?,
    ]
    .concat())
}

/// The logits of each of [`STAGES`], and then of a draft. The KV cache has the precision that a run
/// would give it.
pub fn logits_on(device: &Device, weights: &Weights) -> Result<Vec<Vec<Vec<f32>>>> {
    let kv = if weights.is_quantised() {
        KvPrecision::Half
    } else {
        KvPrecision::Full
    };
    let decoder = device.load(weights, kv, capacity(), 0)?;
    let mut stages = Vec::from(exercise(&decoder, decoder.page_tokens() + 10)?);
    stages.push(draft(&decoder)?);
    Ok(stages)
}

/// For our GPU kernels, which must give every bit unless they are known to be inexact.
pub fn against_cpu(device: &Device, architecture: &'static str, weights: &Weights) -> Comparison {
    let is_exact = device.is_exact();
    let differ =
        |(expected, found): (Vec<Vec<f32>>, Vec<Vec<f32>>)| match same_bits(&expected, &found) {
            false if is_exact => worst_difference(&expected, &found).max(f32::MIN_POSITIVE),
            _ => stage_difference(weights.config(), &expected, &found),
        };
    let differences = logits_on(&Backend::Cpu.into(), weights).and_then(|expected| {
        let stages = expected
            .into_iter()
            .zip(logits_on(device, weights)?)
            .map(differ);
        Ok(STAGES.into_iter().chain(["draft"]).zip(stages).collect())
    });
    Comparison {
        architecture,
        weights: weights.main_weight_type().name(),
        tolerance: if is_exact {
            0.0
        } else {
            tolerance(weights.main_weight_type())
        },
        differences: differences.map_err(|error| error.to_string()),
    }
}

/// Every architecture, and every weight type. In place of the CPU itself, it checks candle's
/// operations there.
pub fn run_on(device: &Device) -> Result<Vec<Comparison>> {
    if let Some(backend) = device.backend() {
        let candle = if backend.is_gpu() {
            backend.clone()
        } else {
            Backend::candle_on_cpu()
        };
        return Ok(run(&candle).into_iter().map(Comparison::from).collect());
    }
    let compare = |(architecture, config, weight_type)| {
        let weights = model_of_type(&config, weight_type)?;
        Ok(Comparison {
            weights: weight_type.name(),
            ..against_cpu(device, architecture, &weights)
        })
    };
    every_model().into_iter().map(compare).collect()
}
