//! LoRA adapters. They are never merged: their product is added to that of the base model's matrix,
//! which may therefore be quantised.

mod gguf;
mod peft;
mod value_heads;

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

pub use self::peft::CONFIG as PEFT_CONFIG;
use super::layout::{Outputs, split_fused};
use super::{Checkpoint, Stored, Tensors, Weights, takes_norm_offset};
use crate::arch::AdapterShape;
use crate::{Error, Result, bad_input};

/// Far above any real adapter's. A GPU's scratch memory grows with it.
const MAX_RANK: usize = 4096;

/// Adds `scale * b * a` to a matrix.
#[derive(Clone)]
pub struct LowRank {
    pub a: Stored,
    pub b: Stored,
    pub scale: f32,
}

impl LowRank {
    /// What it adds to these outputs, in this order.
    pub fn select(&self, outputs: &[u32]) -> Self {
        Self {
            b: self.b.select(outputs),
            ..self.clone()
        }
    }
}

impl Outputs for LowRank {
    fn outputs(&self) -> usize {
        self.b.rows()
    }

    fn take(&self, outputs: Range<usize>) -> Result<Self> {
        Ok(Self {
            b: self.b.slice(outputs),
            ..self.clone()
        })
    }

    fn reorder(&mut self, outputs: &[u32]) {
        *self = self.select(outputs);
    }
}

/// An adapter's files, with its tensors under the names of those that they change.
struct Adapter {
    low_ranks: HashMap<String, LowRank>,
    replacements: Tensors,
    is_gguf: bool,
    /// Whether a new embedding table is the output matrix too.
    keeps_tying: bool,
    files: Vec<PathBuf>,
}

pub fn not_a_model() -> Error {
    bad_input!("it is a LoRA adapter; name its base model, and give this with --lora")
}

fn other_base(cause: String) -> Error {
    bad_input!("{cause}, so the adapter is for another base model")
}

/// The two factors of each tensor whose name ends in `a_ending`, by the rest of that name.
fn pair_up(
    found: &mut Tensors,
    [a_ending, b_ending]: [&str; 2],
) -> Result<Vec<(String, Stored, Stored)>> {
    let stems = found.keys().filter_map(|name| name.strip_suffix(a_ending));
    let mut stems: Vec<String> = stems.map(String::from).collect();
    stems.sort();
    let mut pairs = Vec::new();
    for stem in stems {
        let mut take = |ending: &str| {
            let name = format!("{stem}{ending}");
            let stored = found.remove(&name);
            stored.ok_or_else(|| bad_input!("the tensor `{name}` is missing"))
        };
        let a = take(a_ending)?;
        let b = take(b_ending)?;
        pairs.push((stem, a, b));
    }
    Ok(pairs)
}

impl Weights {
    fn shape_for_adapter(&self, name: &str) -> Result<&[usize]> {
        // A tied model has no output matrix of its own, but an adapter may change the one it uses.
        let own = match name {
            "output.weight" => "token_embd.weight",
            other => other,
        };
        let stored = self.tensors.get(own);
        stored.map(Stored::shape).ok_or_else(|| {
            other_base(format!(
                "it changes `{name}`, which this {} model lacks",
                self.architecture.family.name
            ))
        })
    }

    fn check_low_rank(&self, name: &str, LowRank { a, b, .. }: &LowRank) -> Result<()> {
        if ["token_embd", "_exps", "conv1d", "conv.conv"]
            .iter()
            .any(|part| name.contains(part))
        {
            return Err(bad_input!(
                "it adapts `{name}`; LoRA on embeddings, experts and convolutions is not supported"
            ));
        }
        let shape = self.shape_for_adapter(name)?;
        let is_product = a.shape().len() == 2 && b.shape().len() == 2 && a.rows() == b.width();
        if !is_product || shape != [b.rows(), a.width()] {
            return Err(other_base(format!(
                "`{name}` has the shape {shape:?}, but the adapter's factors have {:?} and {:?}",
                b.shape(),
                a.shape()
            )));
        }
        if a.rows() > MAX_RANK {
            return Err(bad_input!(
                "its rank of {} is over the limit of {MAX_RANK}",
                a.rows()
            ));
        }
        Ok(())
    }

    /// `norm_offset` is what the adapter's norms add to their weights.
    fn replace(&mut self, name: String, mut stored: Stored, norm_offset: f32) -> Result<()> {
        let shape = self.shape_for_adapter(&name)?;
        if shape.len() == 2 {
            stored = stored.squeezed();
        }
        if shape != stored.shape() {
            return Err(other_base(format!(
                "`{name}` has the shape {shape:?}, but the adapter's has {:?}",
                stored.shape()
            )));
        }
        if takes_norm_offset(&name) && norm_offset != self.norm_offset {
            let mut values = stored.all_floats()?;
            for value in &mut values {
                *value += norm_offset - self.norm_offset;
            }
            stored = Stored::from_floats(&values, shape.to_vec())?;
        }
        self.replacements.insert(name, stored);
        Ok(())
    }

    fn adapt(&mut self, mut adapter: Adapter) -> Result<()> {
        split_fused(&self.architecture, &mut adapter.low_ranks)?;
        split_fused(&self.architecture, &mut adapter.replacements)?;
        // Layers that read another's cache may have been saved with keys that nothing uses.
        let layers = self.config().layers.iter().enumerate();
        for (index, _) in layers.filter(|(index, layer)| layer.kv_layer != *index) {
            for part in ["attn_k", "attn_v"] {
                adapter
                    .low_ranks
                    .remove(&format!("blk.{index}.{part}.weight"));
            }
        }
        if adapter.low_ranks.is_empty() && adapter.replacements.is_empty() {
            return Err(bad_input!("it changes nothing in the text model"));
        }
        let mut names: Vec<&String> = adapter.low_ranks.keys().collect();
        names.sort();
        for name in names {
            self.check_low_rank(name, &adapter.low_ranks[name])?;
        }
        value_heads::match_order(&self.architecture, &mut adapter)?;

        let norm_offset = if adapter.is_gguf {
            0.0
        } else {
            self.architecture.family.norm_offset
        };
        for (name, stored) in adapter.replacements {
            self.replace(name, stored, norm_offset)?;
        }
        if self.config().tied
            && adapter.keeps_tying
            && let Some(table) = self.replacements.get("token_embd.weight").cloned()
        {
            let head = self.replacements.entry("output.weight".into());
            head.or_insert(table);
        }
        let ranks = adapter.low_ranks.values().map(|low_rank| low_rank.a.rows());
        self.architecture.adapter = ranks.max().map(|highest_rank| AdapterShape {
            highest_rank,
            adapts_output: adapter.low_ranks.contains_key("output.weight"),
        });
        self.low_ranks = adapter.low_ranks;
        Ok(())
    }
}

impl Checkpoint {
    /// The folder of its adapter, if that is one of PEFT's.
    pub(crate) fn adapter_folder(&self) -> Option<&Path> {
        peft::folder_of(self.adapter_files.first()?)
    }

    /// The same model with a LoRA adapter: a PEFT folder, or a GGUF file.
    pub fn with_adapter(mut self, path: &Path) -> Result<Self> {
        let mut adapt = || {
            if !self.adapter_files.is_empty() {
                return Err(bad_input!("the model has an adapter already"));
            }
            let architecture = &self.weights.architecture;
            let adapter = match peft::folder_of(path) {
                Some(folder) => peft::read(folder, architecture)?,
                None => gguf::read(path, architecture)?,
            };
            self.adapter_files.clone_from(&adapter.files);
            self.weights.adapt(adapter)
        };
        adapt().map_err(|error| error.within(format!("the adapter {}", path.display())))?;
        Ok(self)
    }
}
