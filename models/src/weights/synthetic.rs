//! Random weights of any shape, with no file behind them, for self-checks and timing.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::Arc;

use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{Device, Tensor};
use half::f16;

use super::{Bytes, Quant, Stored, Tensors, WeightType, Weights};
use crate::Result;
use crate::arch::{Architecture, Config};
use crate::random::{Random, hash_text};

/// Runs of 256 numbers in a pool. It is prime, so that rows of any width rarely repeat.
const RUNS: usize = 251;

/// A pool of random blocks, repeated without end.
struct Cycle(Vec<u8>);

impl Bytes for Cycle {
    fn length(&self) -> u64 {
        u64::MAX
    }

    fn read(&self, offset: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(length);
        let mut start = (offset % self.0.len() as u64) as usize;
        while bytes.len() < length {
            bytes.extend_from_slice(&self.0[start..self.0.len().min(start + length - bytes.len())]);
            start = 0;
        }
        Ok(bytes)
    }
}

/// candle cannot quantise to these, so their bits are drawn. `size` is about the largest weight.
fn i_quant_blocks(weight_type: WeightType, size: f32, random: &mut Random) -> Vec<u8> {
    let largest_run_scale = if weight_type == WeightType::Iq4Xs {
        24.0
    } else {
        1.0
    };
    let mut blocks = Vec::new();
    for _ in 0..RUNS * 256 / weight_type.block_size() {
        let sign = random.around_zero(1.0).signum();
        let scale = sign * (1.0 + random.around_zero(0.2)) * size / (127.0 * largest_run_scale);
        blocks.extend(f16::from_f32(scale).to_le_bytes());
        blocks.extend((2..weight_type.block_bytes()).map(|_| random.below(256) as u8));
    }
    blocks
}

/// `width` is that of the matrices to fill, or `None` for norms and scales.
fn pool(weight_type: WeightType, width: Option<usize>) -> Result<Arc<Cycle>> {
    let mut random = Random::new(width.unwrap_or(0) as u64);
    // These sizes keep activations near one, as in a trained model.
    let (centre, size) = width.map_or((0.8, 0.3), |width| (0.0, (3.0 / width as f32).sqrt()));
    let WeightType::Ggml(dtype) = weight_type else {
        let blocks = i_quant_blocks(weight_type, size, &mut random);
        return Ok(Arc::new(Cycle(blocks)));
    };
    let values: Vec<f32> = (0..RUNS * 256)
        .map(|_| centre + random.around_zero(size))
        .collect();
    let blocks = QTensor::quantize(&Tensor::new(values, &Device::Cpu)?, dtype)?;
    Ok(Arc::new(Cycle(blocks.data()?.into_owned())))
}

impl Weights {
    /// `type_of` gives each matrix's type, from its name and shape.
    pub fn random(config: Config, type_of: impl Fn(&str, &[usize]) -> GgmlDType) -> Result<Self> {
        Self::random_for(config.into(), |name, shape| type_of(name, shape).into())
    }

    pub(crate) fn random_for(
        architecture: Architecture,
        type_of: impl Fn(&str, &[usize]) -> WeightType,
    ) -> Result<Self> {
        let mut pools = HashMap::new();
        let mut tensors = Tensors::new();
        for (name, shape) in architecture.tensors() {
            let width = match shape[..] {
                [_, .., width] => Some(width),
                _ => None,
            };
            let weight_type = width.map_or(GgmlDType::F32.into(), |_| type_of(&name, &shape));
            let pool = match pools.entry((weight_type, width)) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(pool(weight_type, width)?),
            };
            let offset = hash_text(&name) % (1 << 32) * weight_type.block_bytes() as u64;
            tensors.insert(name, Stored::of_type(pool, offset, weight_type, shape)?);
        }
        Self::of(architecture, tensors, 0.0)
    }

    /// Random weights in the types that `quant` would give a bf16 checkpoint.
    pub fn random_at(config: &Config, quant: Quant) -> Result<Self> {
        Self::random(config.clone(), |name, shape| {
            quant
                .type_of(config, name, shape)
                .unwrap_or(GgmlDType::BF16)
        })
    }
}

impl Stored {
    pub(crate) fn random(weight_type: WeightType, rows: usize, width: usize) -> Result<Self> {
        let pool = pool(weight_type, Some(width))?;
        Self::of_type(&pool, 0, weight_type, vec![rows, width])
    }

    /// A matrix that is one block over and over.
    #[cfg(test)]
    pub fn repeating(block: Vec<u8>, weight_type: WeightType, rows: usize, width: usize) -> Self {
        Self::of_type(&Arc::new(Cycle(block)), 0, weight_type, vec![rows, width]).unwrap()
    }
}
