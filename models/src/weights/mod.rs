//! Model files: a GGUF file or a Hugging Face folder, behind one set of tensor names.
//!
//! Opening a [`Checkpoint`] reads only headers. Tensors go by their GGUF names, whichever kind
//! of file they are in, and are read a few rows at a time, so loading never holds a second copy.

mod adapter;
pub(crate) mod file_names;
mod folder;
mod gguf;
mod header;
mod layout;
mod names;
mod quantise;
mod safetensors;
mod stored;
mod synthetic;
mod weight_type;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use candle_core::quantized::GgmlDType;
use serde_json::Value;

pub(crate) use self::adapter::LowRank;
pub use self::header::read as read_gguf_header;
pub(crate) use self::header::read_architecture as read_gguf_architecture;
pub(crate) use self::header::read_keys as read_gguf_keys;
pub use self::quantise::Quant;
use self::stored::{Bytes, Source};
pub use self::stored::{Stored, byte_size};
pub(crate) use self::weight_type::{IQ4_CODEBOOK, WeightType, iq4_xs_run_scales};
use crate::arch::{Architecture, Config};
use crate::digest::{cached_sha256, sha256};
use crate::{Error, Result, bad_input};

#[deprecated = "kept for older programs"]
#[doc(hidden)]
pub use crate::compat::weights::*;

/// Tensors, by their GGUF names.
pub type Tensors = HashMap<String, Stored>;

/// A model's shape, and the tensors that it needs, checked against each other.
#[derive(Clone)]
pub struct Weights {
    architecture: Architecture,
    tensors: Tensors,
    /// Some families' norms multiply by one plus the weight. GGUF files have the one added already.
    norm_offset: f32,
    /// What an adapter adds to matrices, by their names.
    low_ranks: HashMap<String, LowRank>,
    /// The tensors that an adapter has in place of ours. They are never quantised.
    replacements: Tensors,
    /// How many times an earlier release has been found to read these files wrongly.
    pub(crate) corrections: u32,
}

/// Whether the tensor is a norm's weights, to which its family may add one.
fn takes_norm_offset(name: &str) -> bool {
    name.ends_with("norm.weight") && !name.ends_with("ssm_norm.weight")
}

impl Weights {
    /// Checks that `found` are just the tensors that the shape needs. `norm_offset` is added to
    /// each norm's weights.
    pub fn new(config: Config, found: Tensors, norm_offset: f32) -> Result<Self> {
        Self::of(config.into(), found, norm_offset)
    }

    fn of(architecture: Architecture, mut found: Tensors, norm_offset: f32) -> Result<Self> {
        let mut tensors = Tensors::new();
        for (name, shape) in architecture.tensors() {
            let stored = found
                .remove(&name)
                .ok_or_else(|| bad_input!("the tensor `{name}` is missing"))?;
            // transformers gives a convolution a middle dimension of one.
            let stored = if shape.len() == 2 {
                stored.squeezed()
            } else {
                stored
            };
            if stored.shape() != shape {
                return Err(bad_input!(
                    "`{name}` has the shape {:?}, but the config needs {shape:?}",
                    stored.shape()
                ));
            }
            tensors.insert(name, stored);
        }
        // Keys of borrowing layers and a copy of tied embeddings are harmless. Anything else left
        // over is arithmetic that we would skip.
        let spare = [
            "attn_k.weight",
            "attn_v.weight",
            "attn_k_norm.weight",
            "rope_freqs.weight",
        ];
        let unused = found.keys().filter(|name| {
            *name != "output.weight" && !spare.iter().any(|spare| name.ends_with(spare))
        });
        if let Some(name) = unused.min() {
            return Err(bad_input!(
                "the tensor `{name}` has no place in a {} model",
                architecture.family.name
            ));
        }
        Ok(Self {
            architecture,
            tensors,
            norm_offset,
            low_ranks: HashMap::new(),
            replacements: Tensors::new(),
            corrections: 0,
        })
    }

    /// The model's shape.
    pub fn config(&self) -> &Config {
        &self.architecture.config
    }

    pub(crate) fn architecture(&self) -> &Architecture {
        &self.architecture
    }

    /// The tensor of this GGUF name.
    pub fn tensor(&self, name: &str) -> Result<&Stored> {
        let found = self.replacements.get(name).or(self.tensors.get(name));
        found.ok_or_else(|| bad_input!("the tensor `{name}` is missing"))
    }

    /// The matrix that gives the logits. An adapter's own embedding table is not tied to it.
    pub(crate) fn output_matrix(&self) -> &Stored {
        self.tensor("output.weight")
            .unwrap_or_else(|_| &self.tensors["token_embd.weight"])
    }

    /// What an adapter adds to this matrix.
    pub(crate) fn low_rank(&self, name: &str) -> Option<&LowRank> {
        self.low_ranks.get(name)
    }

    /// A norm weight or a list of scales, ready to multiply by.
    pub fn vector(&self, name: &str) -> Result<Vec<f32>> {
        let offset = if takes_norm_offset(name) {
            self.norm_offset
        } else {
            0.0
        };
        Ok(self
            .tensor(name)?
            .floats(0..1)?
            .iter()
            .map(|value| value + offset)
            .collect())
    }

    /// The type that most weights of the layers are stored in. For an I-quant, which candle has no
    /// name for, it is the type with the same blocks and bits.
    pub fn main_type(&self) -> GgmlDType {
        self.main_weight_type().nearest()
    }

    pub(crate) fn main_weight_type(&self) -> WeightType {
        let mut counts: HashMap<WeightType, usize> = HashMap::new();
        for (_, stored) in self
            .tensors
            .iter()
            .filter(|(name, _)| name.starts_with("blk."))
        {
            *counts.entry(stored.weight_type()).or_default() += stored.rows() * stored.width();
        }
        let most = counts
            .into_iter()
            .max_by_key(|(weight_type, count)| (*count, weight_type.name()));
        most.map_or(GgmlDType::F32.into(), |(weight_type, _)| weight_type)
    }

    /// Whether its matrices are quantised.
    pub fn is_quantised(&self) -> bool {
        self.main_weight_type().is_quantised()
    }

    /// The type of each matrix that goes through a product.
    pub(crate) fn multiplied_types(&self) -> impl Iterator<Item = WeightType> {
        let matrices = self
            .tensors
            .iter()
            .filter(|(name, stored)| stored.shape().len() > 1 && !self.is_lookup_only(name));
        matrices.map(|(_, stored)| stored.weight_type())
    }

    /// The type of one of the model's own tensors, whatever an adapter has in its place.
    pub(crate) fn base_type(&self, name: &str) -> WeightType {
        let stored = self.tensors.get(name);
        stored.map_or(GgmlDType::F32.into(), Stored::weight_type)
    }

    /// The bytes of what an adapter brings.
    pub(crate) fn adapter_bytes(&self) -> usize {
        let factors = self.low_ranks.values().flat_map(|it| [&it.a, &it.b]);
        let replacements = self.replacements.iter();
        let loaded = replacements.filter(|(name, _)| !name.ends_with("token_embd.weight"));
        let tensors = factors.chain(loaded.map(|(_, stored)| stored));
        tensors.map(Stored::bytes).sum()
    }

    /// Whether a tensor is only looked up in, and so stays in its file.
    pub(crate) fn is_lookup_only(&self, name: &str) -> bool {
        name == "per_layer_token_embd.weight"
            || (!self.config().tied && name == "token_embd.weight")
    }

    /// Drops all of the files that hold the tensors.
    pub(crate) fn drop_from_page_cache(&self) {
        let mut dropped = HashSet::new();
        for source in self.tensors.values().map(Stored::source) {
            if dropped.insert(Arc::as_ptr(source).cast::<()>()) {
                source.drop_from_page_cache(None);
            }
        }
    }
}

/// A type as `--quant` and the table spell it: `q4_k`, `bf16`.
pub fn type_name(dtype: GgmlDType) -> String {
    format!("{dtype:?}").replace('K', "_k").to_lowercase()
}

/// What a model's makers say about sampling from it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Generation {
    /// Zero where they ask for greedy decoding, or say nothing.
    pub temperature: f64,
    /// Their top-k.
    pub top_k: Option<usize>,
    /// Their top-p.
    pub top_p: Option<f64>,
    /// Their min-p.
    pub min_p: Option<f64>,
    /// The tokens that end a reply.
    pub stop_tokens: Vec<u32>,
    /// The tokens that must never be drawn.
    pub suppressed_tokens: Vec<u32>,
}

/// A model's files, opened.
pub struct Checkpoint {
    /// Its tensors, which are read only when they are needed.
    pub weights: Weights,
    pub(crate) path: PathBuf,
    /// Every file that results depend on, apart from the template.
    files: Vec<PathBuf>,
    /// A GGUF header, or `config.json`.
    pub(crate) metadata: Value,
    /// Those of a LoRA adapter, if it has one.
    adapter_files: Vec<PathBuf>,
}

impl Checkpoint {
    /// `path` is a GGUF file, a folder with one GGUF model, or a Hugging Face folder.
    pub fn open(path: &Path) -> Result<Self> {
        let opened = if path.is_dir() {
            folder::open(path)
        } else {
            gguf::open(path)
        };
        opened.map_err(|error| error.within(path.display()))
    }

    /// Every file that results depend on, apart from the template.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// The SHA-256 of a lone GGUF file; for several files, that of their hashes. An adapter's files
    /// count among them.
    pub fn hash(&self) -> Result<String> {
        hash_of(self.files.iter().chain(&self.adapter_files))
    }

    /// Refuses to quantise what is quantised already: the result would not be what its name says.
    pub fn check_quant(&self, quant: Quant) -> Result<()> {
        let stored = self.weights.main_weight_type();
        match quant.main_type() {
            Some(wanted) if self.weights.is_quantised() && stored != wanted.into() => {
                Err(Error::Input(format!(
                    "{} is already {}; --quant {quant} needs unquantised weights",
                    self.path.display(),
                    stored.name(),
                )))
            }
            _ => Ok(()),
        }
    }

    /// The weights at this quantisation. The first call quantises them into the cache folder.
    pub fn quantised(&self, quant: Quant) -> Result<Weights> {
        self.check_quant(quant)?;
        if quant == Quant::None || self.weights.is_quantised() {
            return Ok(self.weights.clone());
        }
        quantise::cached(&self.weights, quant, &hash_of(self.files.iter())?)
    }
}

fn hash_of<'a>(files: impl Iterator<Item = &'a PathBuf>) -> Result<String> {
    let hashes = files
        .map(|file| cached_sha256(file))
        .collect::<Result<Vec<_>>>()?;
    Ok(match &hashes[..] {
        [only] => only.clone(),
        _ => sha256(hashes.join("\n")),
    })
}
