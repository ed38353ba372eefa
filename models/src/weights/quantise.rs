//! `--quant`: which type each matrix gets, and the cache of the result.

use std::fmt;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::str::FromStr;

use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{Device, Tensor};
use rayon::prelude::*;

use super::{Source, Stored, Weights, byte_size};
use crate::arch::Config;
use crate::{ENGINE_REVISION, Error, Result, bad_input, files, progress};

/// Numbers that one thread quantises at a time, and how many such pieces are in memory at once.
const PIECE_VALUES: usize = 1 << 18;
const PIECES: usize = 32;

/// How to quantise weights that are not quantised yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quant {
    /// The weights as they are stored.
    None,
    /// 8 bits a weight.
    Q8_0,
    /// 4 bits a weight, with a scale for every 32.
    Q4_0,
    /// 4 bits a weight, with a scale and a minimum for every 32.
    Q4K,
}

impl FromStr for Quant {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.trim().to_lowercase().as_str() {
            "none" => Ok(Self::None),
            "q8_0" => Ok(Self::Q8_0),
            "q4_0" => Ok(Self::Q4_0),
            "q4_k" | "q4_k_m" => Ok(Self::Q4K),
            _ => Err(bad_input!(
                "`{name}` is not a quantisation; use none, q8_0, q4_0 or q4_k"
            )),
        }
    }
}

impl fmt::Display for Quant {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.main_type().map_or("none".into(), super::type_name))
    }
}

impl Quant {
    /// The type that most matrices get.
    pub fn main_type(self) -> Option<GgmlDType> {
        match self {
            Self::None => None,
            Self::Q8_0 => Some(GgmlDType::Q8_0),
            Self::Q4_0 => Some(GgmlDType::Q4_0),
            Self::Q4K => Some(GgmlDType::Q4K),
        }
    }

    /// The type for one tensor, or `None` where it stays as stored. The mix follows llama.cpp's
    /// Q8_0, Q4_0 and Q4_K_M, but falls back to Q8_0 where a width does not fill whole blocks.
    pub fn type_of(self, config: &Config, name: &str, shape: &[usize]) -> Option<GgmlDType> {
        let main = self.main_type()?;
        let &[.., _, width] = shape else { return None };
        if name.contains("ffn_gate_inp") || name.starts_with("per_layer_model_proj") {
            return None;
        }
        let makes_logits =
            name == "output.weight" || (config.tied && name.ends_with("token_embd.weight"));
        let layer = name
            .split('.')
            .nth(1)
            .and_then(|layer| layer.parse::<usize>().ok());
        let first = config.layers.len() / 8;
        let last = 7 * config.layers.len() / 8;
        let sensitive = (name.contains("attn_v") || name.contains("ffn_down"))
            && layer
                .is_some_and(|layer| !(first..last).contains(&layer) || (layer - first) % 3 == 2);
        let finer = (self != Self::Q8_0 && makes_logits) || (self == Self::Q4K && sensitive);
        let wanted = if finer { GgmlDType::Q6K } else { main };
        [wanted, GgmlDType::Q8_0]
            .into_iter()
            .find(|dtype| width.is_multiple_of(dtype.block_size()))
    }
}

fn quantised_rows(stored: &Stored, start: usize, end: usize, dtype: GgmlDType) -> Result<Vec<u8>> {
    let values = stored.floats(start..end)?;
    if !values.iter().all(|value| value.is_finite()) {
        return Err(bad_input!("it holds a value that is not finite"));
    }
    let rows = Tensor::from_vec(values, (end - start, stored.width()), &Device::Cpu)?;
    Ok(QTensor::quantize(&rows, dtype)?.data()?.into_owned())
}

fn write(
    file: &mut File,
    path: &Path,
    plan: &[(String, &Stored, GgmlDType)],
    quant: Quant,
) -> Result<()> {
    file.set_len(0)
        .map_err(|error| Error::writing(path, error))?;
    let total = plan
        .iter()
        .map(|(_, stored, _)| stored.bytes() as u64)
        .sum();
    let bar = progress::bytes(&format!("quantising to {quant}, once"), Some(total));
    for (name, stored, dtype) in plan {
        let step = PIECE_VALUES.div_ceil(stored.width());
        let starts: Vec<usize> = (0..stored.rows()).step_by(step).collect();
        for starts in starts.chunks(PIECES) {
            let piece = |&start: &usize| {
                quantised_rows(stored, start, stored.rows().min(start + step), *dtype)
            };
            let pieces = starts.par_iter().map(piece).collect::<Result<Vec<_>>>();
            let bytes = pieces
                .map_err(|error| error.within(format!("`{name}`")))?
                .concat();
            file.write_all(&bytes)
                .map_err(|error| Error::writing(path, error))?;
        }
        bar.inc(stored.bytes() as u64);
    }
    Ok(())
}

/// The cache file is nothing but the quantised matrices end to end; its name fixes their layout.
pub fn cached(weights: &Weights, quant: Quant, source_hash: &str) -> Result<Weights> {
    let mut plan = Vec::new();
    for (name, shape) in weights.architecture.tensors() {
        if let Some(dtype) = quant.type_of(weights.config(), &name, &shape) {
            plan.push((name.clone(), &weights.tensors[&name], dtype));
        }
    }
    let path = files::cache_folder()
        .join("quantised")
        .join(format!("{source_hash}-{quant}-r{ENGINE_REVISION}"));
    let size = |stored: &Stored, dtype| byte_size(dtype, stored.rows() * stored.width()) as u64;
    let total: u64 = plan
        .iter()
        .map(|(_, stored, dtype)| size(stored, *dtype))
        .sum();
    if path.metadata().is_ok_and(|file| file.len() != total) {
        std::fs::remove_file(&path).map_err(|error| Error::writing(&path, error))?;
    }
    files::complete(&path, |file, partial| write(file, partial, &plan, quant))?;

    let source = Source::open(&path)?;
    let mut quantised = weights.clone();
    let mut offset = 0;
    for (name, stored, dtype) in plan {
        quantised.tensors.insert(
            name,
            Stored::new(&source, offset, dtype, stored.shape().to_vec())?,
        );
        offset += size(stored, dtype);
    }
    Ok(quantised)
}
