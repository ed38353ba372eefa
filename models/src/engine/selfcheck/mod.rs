//! Runs tiny random models on a backend and on our CPU kernels, and compares the logits.
//!
//! Tests check the CPU kernels against Hugging Face transformers. Matching the CPU extends that
//! check to a GPU on which the tests never ran.

mod on_device;
mod tiny_models;

use candle_core::quantized::GgmlDType::{self, *};
use serde::Serialize;
use tracing::info;

pub use self::on_device::{Comparison, batch_drift, batch_drift_on, run_on};
pub(super) use self::on_device::{against_cpu, logits_on};
pub(crate) use self::tiny_models::WITH_MOST_PARTS;
#[cfg(test)]
pub(crate) use self::tiny_models::other_architectures;
use self::tiny_models::{VOCAB, every_model, model_of_type};
pub use self::tiny_models::{architectures, model};
use crate::arch::Config;
pub use crate::decoder::compare::difference;
use crate::decoder::{Backend, Decoder, KvPrecision, Step};
use crate::digest::{sha256, sha256_of_file};
use crate::random::derive;
use crate::weights::WeightType;
use crate::{Error, Result, files};

/// The weight types that are checked.
pub const TYPES: [GgmlDType; 13] = [
    F32, F16, BF16, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2K, Q3K, Q4K, Q5K, Q6K,
];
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
        self.differences.as_ref().is_ok_and(|differences| {
            differences
                .iter()
                .all(|difference| *difference <= self.tolerance)
        })
    }
}

/// The logits of each of [`STAGES`], after a prompt of `length` tokens.
pub fn exercise(decoder: &Decoder, length: usize) -> Result<[Vec<Vec<f32>>; 4]> {
    let tokens: Vec<u32> = (0..length as u64 + 24)
        .map(|index| (derive(7, index) % VOCAB as u64) as u32)
        .collect();
    let (prompt, rest) = tokens.split_at(length);
    let mut first = decoder.new_cache();
    let prefill = decoder.feed(&mut first, prompt, 12)?;
    let mut second = first.clone();
    let decode = rest[..5]
        .chunks(1)
        .map(|token| decoder.feed(&mut first, token, 1))
        .collect::<Result<Vec<_>>>()?
        .concat();
    second.rewind(length - 3);
    let fork = decoder.feed(&mut second, &rest[5..11], 6)?;
    let batch = decoder.step(&mut [
        Step {
            cache: &mut first,
            tokens: &rest[11..12],
            logits: 1,
        },
        Step {
            cache: &mut second,
            tokens: &rest[12..15],
            logits: 3,
        },
        Step {
            cache: &mut decoder.new_cache(),
            tokens: &rest[15..],
            logits: 4,
        },
    ])?;
    Ok([prefill, decode, fork, batch])
}

/// The worst row of each stage. With experts it is the median row, since rounding may rightly
/// send a token to another expert.
pub fn compare(reference: &Decoder, candidate: &Decoder, length: usize) -> Result<[f32; 4]> {
    let expected = exercise(reference, length)?;
    let found = exercise(candidate, length)?;
    Ok(std::array::from_fn(|stage| {
        stage_difference(reference.config(), &expected[stage], &found[stage])
    }))
}

fn stage_difference(config: &Config, expected: &[Vec<f32>], found: &[Vec<f32>]) -> f32 {
    let mut rows: Vec<f32> = expected
        .iter()
        .zip(found)
        .map(|(a, b)| difference(a, b))
        .collect();
    rows.sort_by(f32::total_cmp);
    let index = if config.experts.is_some() {
        rows.len() / 2
    } else {
        rows.len().saturating_sub(1)
    };
    rows.get(index).copied().unwrap_or(f32::NAN)
}

/// [`TYPES`], and the I-quants.
pub(crate) fn weight_types() -> impl Iterator<Item = WeightType> {
    let i_quants = [WeightType::Iq4Nl, WeightType::Iq4Xs];
    TYPES.into_iter().map(WeightType::from).chain(i_quants)
}

fn tolerance(weight_type: WeightType) -> f32 {
    if weight_type.is_quantised() {
        QUANTISED_TOLERANCE
    } else {
        TOLERANCE
    }
}

/// Every architecture, and every weight type.
pub fn run(backend: &Backend) -> Vec<Finding> {
    let check = |(architecture, config, weight_type)| {
        // A GPU has other kernels for whole chunks, so each type goes through those and past a
        // page of the KV cache. Elsewhere one type is enough, and far quicker.
        let length = if backend.is_gpu() || weight_type == WeightType::from(BF16) {
            backend.page_tokens() + 10
        } else {
            14
        };
        let differences = model_of_type(&config, weight_type).and_then(|weights| {
            let load = |backend| Decoder::load(&weights, backend, KvPrecision::Half, 0);
            compare(&load(&Backend::Cpu)?, &load(backend)?, length)
        });
        Finding {
            architecture,
            weights: weight_type.name(),
            tolerance: tolerance(weight_type),
            differences: differences.map_err(|error| error.to_string()),
        }
    };
    every_model().into_iter().map(check).collect()
}

/// Where this binary keeps what it found on this device.
pub(super) fn note_path(notes: &std::path::Path, device: &str) -> Result<std::path::PathBuf> {
    Ok(notes.join(sha256(format!(
        "{} {device}",
        sha256_of_file("/proc/self/exe".as_ref())?
    ))))
}

/// Calls `check` unless this binary has already passed it on this device.
pub fn once(
    notes: &std::path::Path,
    device: &str,
    check: impl FnOnce() -> Vec<Finding>,
) -> Result<()> {
    let note = note_path(notes, device)?;
    if note.exists() {
        return Ok(());
    }
    info!("checking the GPU against the CPU, once for this binary and device");
    if let Some(Finding {
        architecture,
        weights,
        differences,
        ..
    }) = check().into_iter().find(|finding| !finding.passes())
    {
        let found = differences.map_or_else(
            |error| error,
            |differences| format!("logits differ by {differences:.3?}"),
        );
        return Err(Error::Fatal(format!(
            "the GPU fails its self-check on {architecture} at {weights} ({found}), so no result \
             from it is recorded; `edgeval doctor` has the details, and --device cpu still works"
        )));
    }
    // With a read-only cache, the check only runs again next time.
    let _ = files::write(&note, device.as_bytes());
    Ok(())
}

pub(super) fn require(backend: &Backend, device: &str) -> Result<()> {
    once(&files::cache_folder().join("checked"), device, || {
        run(backend)
    })
}
