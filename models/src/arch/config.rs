//! A model's shape, the same whether it came from `config.json` or from a GGUF header.

use super::{Architecture, Family};
use crate::{Result, bad_input};

/// Limits far above any real model, so that a damaged header cannot ask for endless memory.
const MAX_LAYERS: usize = 1024;
const MAX_DIMENSION: usize = 1 << 24;

/// A model's shape.
///
/// It describes Llama, Qwen3 and Gemma in full. For another family it has the sizes, and names the
/// most similar of those; the parts that it has no field for travel with the model's `Weights`.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// Its architecture.
    pub family: Family,
    /// Tokens in its vocabulary.
    pub vocab: usize,
    /// The width of the residual stream.
    pub hidden: usize,
    /// The longest sequence that the model was trained for.
    pub context: usize,
    /// The epsilon of its RMS norms.
    pub eps: f32,
    /// Whether the embedding table is also the output matrix.
    pub tied: bool,
    /// The bound on its logits, if it has one.
    pub softcap: Option<f32>,
    /// The width of each layer's own embedding; zero where there is none.
    pub layer_input_width: usize,
    /// Its mixture of experts, if it has one.
    pub experts: Option<Experts>,
    /// Each RoPE's radians per position, for every pair of dimensions.
    pub ropes: Vec<Vec<f32>>,
    /// Its layers, in order.
    pub layers: Vec<LayerConfig>,
}

/// The shape of one layer.
#[derive(Clone, Debug, PartialEq)]
pub struct LayerConfig {
    /// Its attention.
    pub heads: Heads,
    /// An index into [`Config::ropes`].
    pub rope: usize,
    /// The width of its MLP.
    pub mlp: usize,
    /// The layer whose keys and values this one reads: itself, or an earlier one.
    pub kv_layer: usize,
    /// Whether values start from the key projection.
    pub value_is_key: bool,
}

/// The shape of one layer's attention.
#[derive(Clone, Debug, PartialEq)]
pub struct Heads {
    /// Query heads.
    pub query: usize,
    /// Key and value heads.
    pub kv: usize,
    /// The width of one head.
    pub dim: usize,
    /// How many positions a query sees, its own included. `None` is all of them.
    pub window: Option<usize>,
    /// What scores are multiplied by before the softmax.
    pub scale: f32,
}

impl Heads {
    /// The first position that a query at this one sees.
    pub fn first_visible(&self, position: usize) -> usize {
        self.window
            .map_or(0, |window| (position + 1).saturating_sub(window))
    }
}

/// A mixture of experts.
#[derive(Clone, Debug, PartialEq)]
pub struct Experts {
    /// Experts in each layer.
    pub count: usize,
    /// Experts that each token goes to.
    pub used: usize,
    /// The width of each expert's MLP.
    pub width: usize,
    /// Whether the gate and up matrices are stored as one tensor.
    pub fused: bool,
}

pub(super) fn checked_layer_count(count: usize) -> Result<usize> {
    if !(1..=MAX_LAYERS).contains(&count) {
        return Err(bad_input!(
            "{count} layers is outside the limit of 1 to {MAX_LAYERS}"
        ));
    }
    Ok(count)
}

/// Whether the layer at this index is among every `n`th, as configs count them, from one.
pub(super) fn is_every_nth(layer: usize, n: usize) -> bool {
    (layer + 1).is_multiple_of(n)
}

/// Refuses the first of these sizes that is zero or absurd.
pub(super) fn check_sizes(sizes: &[(&str, usize)]) -> Result<()> {
    let is_wrong = |(_, size): &&(&str, usize)| !(1..=MAX_DIMENSION).contains(size);
    match sizes.iter().find(is_wrong) {
        Some((name, size)) => Err(bad_input!(
            "the {name} is {size}, outside the limit of 1 to {MAX_DIMENSION}"
        )),
        None => Ok(()),
    }
}

impl Config {
    /// The index of these frequencies among `ropes`, adding them if they are new.
    pub(super) fn rope_index(ropes: &mut Vec<Vec<f32>>, frequencies: Vec<f32>) -> usize {
        ropes
            .iter()
            .position(|known| *known == frequencies)
            .unwrap_or_else(|| {
                ropes.push(frequencies);
                ropes.len() - 1
            })
    }

    pub(super) fn check(&self) -> Result<()> {
        let mut sizes = vec![
            ("vocabulary", self.vocab),
            ("hidden size", self.hidden),
            ("context", self.context),
        ];
        sizes.push(("per-layer embedding width", self.layer_input_width.max(1)));
        if let Some(experts) = &self.experts {
            sizes.extend([
                ("expert count", experts.count),
                ("expert width", experts.width),
                ("experts used", experts.used),
            ]);
        }
        for (
            index,
            LayerConfig {
                heads,
                mlp,
                kv_layer,
                ..
            },
        ) in self.layers.iter().enumerate()
        {
            sizes.extend([
                ("head count", heads.query),
                ("MLP width", *mlp),
                ("window", heads.window.unwrap_or(1)),
            ]);
            if heads.kv == 0 || !heads.query.is_multiple_of(heads.kv) {
                return Err(bad_input!(
                    "{} query heads cannot share {} key heads",
                    heads.query,
                    heads.kv
                ));
            }
            if *heads != self.layers[*kv_layer].heads {
                return Err(bad_input!(
                    "layer {index} borrows keys of another shape from layer {kv_layer}"
                ));
            }
        }
        check_sizes(&sizes)
    }

    /// The layers with a KV cache of their own. They precede all layers that share one.
    pub fn kv_owners(&self) -> impl Iterator<Item = &LayerConfig> {
        self.layers
            .iter()
            .enumerate()
            .filter(|(index, layer)| layer.kv_layer == *index)
            .map(|(_, layer)| layer)
    }

    /// Numbers cached for each token.
    pub fn kv_values_per_token(&self) -> usize {
        self.kv_owners()
            .map(|layer| 2 * layer.heads.kv * layer.heads.dim)
            .sum()
    }

    /// The GGUF name and shape of every tensor that the decoder reads.
    pub fn tensors(&self) -> Vec<(String, Vec<usize>)> {
        Architecture::from(self.clone()).tensors()
    }
}
