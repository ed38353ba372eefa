//! Random weights of any shape, with no file behind them, for self-checks and timing.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::Arc;

use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{Device, Tensor};

use super::{Bytes, Stored, Tensors, Weights};
use crate::Result;
use crate::arch::Config;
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

/// `width` is that of the matrices to fill, or `None` for norms and scales.
fn pool(dtype: GgmlDType, width: Option<usize>) -> Result<Arc<Cycle>> {
    let mut random = Random::new(width.unwrap_or(0) as u64);
    // These sizes keep activations near one, as in a trained model.
    let (centre, size) = width.map_or((0.8, 0.3), |width| (0.0, (3.0 / width as f32).sqrt()));
    let values: Vec<f32> = (0..RUNS * 256)
        .map(|_| centre + random.around_zero(size))
        .collect();
    let blocks = QTensor::quantize(&Tensor::new(values, &Device::Cpu)?, dtype)?;
    Ok(Arc::new(Cycle(blocks.data()?.into_owned())))
}

impl Weights {
    /// `type_of` gives each matrix's type, from its name and shape.
    pub fn random(config: Config, type_of: impl Fn(&str, &[usize]) -> GgmlDType) -> Result<Self> {
        let mut pools = HashMap::new();
        let mut tensors = Tensors::new();
        for (name, shape) in config.tensors() {
            let width = match shape[..] {
                [_, .., width] => Some(width),
                _ => None,
            };
            let dtype = width.map_or(GgmlDType::F32, |_| type_of(&name, &shape));
            let pool = match pools.entry((dtype, width)) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(pool(dtype, width)?),
            };
            let offset = hash_text(&name) % (1 << 32) * dtype.type_size() as u64;
            tensors.insert(name, Stored::new(pool, offset, dtype, shape)?);
        }
        Self::new(config, tensors, 0.0)
    }

    /// Random weights in the types that `quant` would give a bf16 checkpoint.
    pub fn random_at(config: &Config, quant: super::Quant) -> Result<Self> {
        Self::random(config.clone(), |name, shape| {
            quant
                .type_of(config, name, shape)
                .unwrap_or(GgmlDType::BF16)
        })
    }
}

impl Stored {
    pub(crate) fn random(dtype: GgmlDType, rows: usize, width: usize) -> Result<Self> {
        Self::new(&pool(dtype, Some(width))?, 0, dtype, vec![rows, width])
    }

    /// A matrix that is one block over and over, for timing.
    #[cfg(test)]
    pub fn repeating(block: Vec<u8>, dtype: GgmlDType, rows: usize, width: usize) -> Self {
        Self::new(&Arc::new(Cycle(block)), 0, dtype, vec![rows, width]).unwrap()
    }
}
