//! Brings a file's tensors into the one layout that the decoder reads. Only rows move, so the same
//! steps serve a model's matrices and an adapter's.

use std::collections::HashMap;
use std::ops::Range;

use super::Stored;
use crate::Result;
use crate::arch::Architecture;

/// Tensors that some files hold as one, each with its parts in order.
const FUSED: [(&str, &[&str]); 5] = [
    (
        "attn_qkv.weight",
        &["attn_q.weight", "attn_k.weight", "attn_v.weight"],
    ),
    (
        "attn_qkv.bias",
        &["attn_q.bias", "attn_k.bias", "attn_v.bias"],
    ),
    ("ffn_gate_up.weight", &["ffn_gate.weight", "ffn_up.weight"]),
    (
        "attn_qkv_gate.weight",
        &["attn_qkv.weight", "attn_gate.weight"],
    ),
    (
        "ssm_beta_alpha.weight",
        &["ssm_beta.weight", "ssm_alpha.weight"],
    ),
];

/// A matrix with a row for each output, or a bias with a value for each.
pub trait Outputs: Sized {
    fn outputs(&self) -> usize;
    fn take(&self, outputs: Range<usize>) -> Result<Self>;
    fn reorder(&mut self, outputs: &[u32]);
}

impl Outputs for Stored {
    fn outputs(&self) -> usize {
        self.shape().first().copied().unwrap_or(1)
    }

    fn take(&self, outputs: Range<usize>) -> Result<Self> {
        if self.shape().len() > 1 {
            return Ok(self.slice(outputs));
        }
        Self::from_floats(&self.all_floats()?[outputs.clone()], vec![outputs.len()])
    }

    fn reorder(&mut self, outputs: &[u32]) {
        if self.shape().len() == 2 {
            *self = self.select(outputs);
        }
    }
}

/// A tensor of the wrong size stays as it is, for the check of all shapes to name.
pub fn split_fused(
    architecture: &Architecture,
    tensors: &mut HashMap<String, impl Outputs>,
) -> Result<()> {
    let shapes: HashMap<String, Vec<usize>> = architecture.tensors().into_iter().collect();
    for layer in 0..architecture.config.layers.len() {
        let name = |part: &str| format!("blk.{layer}.{part}");
        for (fused_name, parts) in FUSED {
            let size = |part: &&str| Some(shapes.get(&name(part))?[0]);
            let Some(sizes) = parts.iter().map(size).collect::<Option<Vec<usize>>>() else {
                continue;
            };
            let fused = tensors.get(&name(fused_name));
            let Some(fused) = fused.filter(|it| it.outputs() == sizes.iter().sum::<usize>()) else {
                continue;
            };
            let mut start = 0;
            let mut pieces = Vec::new();
            for (part, size) in parts.iter().zip(sizes) {
                pieces.push((name(part), fused.take(start..start + size)?));
                start += size;
            }
            tensors.remove(&name(fused_name));
            tensors.extend(pieces);
        }
    }
    Ok(())
}

/// llama.cpp reorders some families' query and key rows for its own RoPE. This undoes that.
pub fn separate_rope_pairs(
    architecture: &Architecture,
    tensors: &mut HashMap<String, impl Outputs>,
) {
    if !architecture.family.pairs_rope_rows_in_gguf {
        return;
    }
    for (index, layer) in architecture.config.layers.iter().enumerate() {
        let dim = layer.heads.dim;
        let half = dim / 2;
        let stored_at = |row: usize| (row / dim * dim + row % half * 2 + row % dim / half) as u32;
        for (part, heads) in [("q", layer.heads.query), ("k", layer.heads.kv)] {
            if let Some(tensor) = tensors.get_mut(&format!("blk.{index}.attn_{part}.weight"))
                && tensor.outputs() == heads * dim
            {
                tensor.reorder(&(0..heads * dim).map(stored_at).collect::<Vec<_>>());
            }
        }
    }
}
