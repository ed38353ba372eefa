//! The engine revision in a local model's key.
//!
//! It is [`ENGINE_REVISION`] plus a count for each narrower kind of change. Counts only rise, so
//! for one model on one device no sum comes twice, and a change re-keys only the results that it
//! can alter.

use candle_core::quantized::GgmlDType::*;

use crate::ENGINE_REVISION;
use crate::weights::{WeightType, Weights};

/// Raise it when our CPU kernels give other bits. The GPU's follow them, so it counts there too.
const CPU_KERNELS: u32 = 0;
/// Raise it when only what our GPU kernels give has changed, as when a wrong one is mended.
const CUDA_KERNELS: u32 = 1;
/// Raise it when candle's operations give other bits.
const CANDLE: u32 = 0;

/// The revision of the matmul kernel for one weight type. The types listed are at 1
/// because our own CPU kernels replaced candle's for them.
fn of_type(weight_type: WeightType) -> u32 {
    u32::from(matches!(
        weight_type,
        WeightType::Ggml(Q4_1 | Q5_0 | Q5_1 | Q2K | Q3K | Q5K)
    ))
}

pub fn on_cpu(weights: &Weights) -> u32 {
    let of_types = weights.multiplied_types().map(of_type).max().unwrap_or(0);
    ENGINE_REVISION + CPU_KERNELS + of_types + weights.corrections
}

pub fn on_cuda(weights: &Weights) -> u32 {
    on_cpu(weights) + CUDA_KERNELS
}

pub fn on_candle(weights: &Weights) -> u32 {
    ENGINE_REVISION + CANDLE + weights.corrections
}
