//! A model's shape, the same whether it came from `config.json` or from a GGUF header.

use super::Family;
use crate::{Result, bad_input};

/// Limits far above any real model, so that a damaged header cannot ask for endless memory.
const MAX_LAYERS: usize = 1024;
const MAX_HEAD_DIM: usize = 4096;
const MAX_DIMENSION: usize = 1 << 24;

/// A model's shape.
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

/// RoPE frequencies, each divided by `divisor(pair, frequency)`.
pub(crate) fn frequencies(
    base: f64,
    dim: usize,
    divisor: impl Fn(usize, f64) -> f64,
) -> Result<Vec<f32>> {
    if !(2..=MAX_HEAD_DIM).contains(&dim) || !dim.is_multiple_of(2) {
        return Err(bad_input!(
            "a head size of {dim} is not an even number from 2 to {MAX_HEAD_DIM}"
        ));
    }
    let plain = (0..dim / 2).map(|pair| (pair, base.powf(-2.0 * pair as f64 / dim as f64)));
    Ok(plain
        .map(|(pair, frequency)| (frequency / divisor(pair, frequency)) as f32)
        .collect())
}

pub(crate) fn checked_layer_count(count: usize) -> Result<usize> {
    if !(1..=MAX_LAYERS).contains(&count) {
        return Err(bad_input!(
            "{count} layers is outside the limit of 1 to {MAX_LAYERS}"
        ));
    }
    Ok(count)
}

/// For each layer, the one whose cache it reads: the last `borrowing` layers read that of the
/// last other layer of their own kind.
pub(crate) fn kv_layers(sliding: &[bool], borrowing: usize) -> Result<Vec<usize>> {
    let owners = sliding.len().saturating_sub(borrowing);
    let source = |layer: usize| {
        let found = (0..owners.min(layer + 1)).rfind(|&owner| sliding[owner] == sliding[layer]);
        found.ok_or_else(|| {
            bad_input!("layer {layer} borrows keys, but no earlier layer of its kind has any")
        })
    };
    (0..sliding.len()).map(source).collect()
}

impl Config {
    /// The index of these frequencies among `ropes`, adding them if they are new.
    pub(crate) fn rope_index(ropes: &mut Vec<Vec<f32>>, frequencies: Vec<f32>) -> usize {
        ropes
            .iter()
            .position(|known| *known == frequencies)
            .unwrap_or_else(|| {
                ropes.push(frequencies);
                ropes.len() - 1
            })
    }

    pub(crate) fn checked(self) -> Result<Self> {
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
        match sizes
            .iter()
            .find(|(_, size)| !(1..=MAX_DIMENSION).contains(size))
        {
            Some((name, size)) => Err(bad_input!(
                "the {name} is {size}, outside the limit of 1 to {MAX_DIMENSION}"
            )),
            None => Ok(self),
        }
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
        let hidden = self.hidden;
        let inputs = self.layer_input_width;
        let mut tensors = Vec::new();
        let mut need = |present: bool, name: &str, shape: &[usize]| {
            if present {
                let ending = if name.ends_with(".scale") {
                    ""
                } else {
                    ".weight"
                };
                tensors.push((format!("{name}{ending}"), shape.to_vec()));
            }
        };
        need(true, "token_embd", &[self.vocab, hidden]);
        need(true, "output_norm", &[hidden]);
        need(!self.tied, "output", &[self.vocab, hidden]);
        need(
            inputs > 0,
            "per_layer_token_embd",
            &[self.vocab, self.layers.len() * inputs],
        );
        need(
            inputs > 0,
            "per_layer_model_proj",
            &[self.layers.len() * inputs, hidden],
        );
        need(inputs > 0, "per_layer_proj_norm", &[inputs]);
        let gemma = self.family.is_gemma();
        let head_norms = self.family != Family::Llama;
        for (index, layer) in self.layers.iter().enumerate() {
            let mut need = |present: bool, name: &str, shape: &[usize]| {
                need(present, &format!("blk.{index}.{name}"), shape)
            };
            let heads = &layer.heads;
            let owns = layer.kv_layer == index;
            need(true, "attn_norm", &[hidden]);
            need(true, "attn_q", &[heads.query * heads.dim, hidden]);
            need(head_norms, "attn_q_norm", &[heads.dim]);
            need(owns, "attn_k", &[heads.kv * heads.dim, hidden]);
            need(owns && head_norms, "attn_k_norm", &[heads.dim]);
            need(
                owns && !layer.value_is_key,
                "attn_v",
                &[heads.kv * heads.dim, hidden],
            );
            need(true, "attn_output", &[hidden, heads.query * heads.dim]);
            need(gemma, "post_attention_norm", &[hidden]);
            need(true, "ffn_norm", &[hidden]);
            need(true, "ffn_gate", &[layer.mlp, hidden]);
            need(true, "ffn_up", &[layer.mlp, hidden]);
            need(true, "ffn_down", &[hidden, layer.mlp]);
            need(gemma, "post_ffw_norm", &[hidden]);
            need(inputs > 0, "inp_gate", &[inputs, hidden]);
            need(inputs > 0, "proj", &[hidden, inputs]);
            need(inputs > 0, "post_norm", &[hidden]);
            need(self.family == Family::Gemma4, "layer_output_scale", &[1]);
            if let Some(Experts {
                count,
                width,
                fused,
                ..
            }) = self.experts
            {
                need(true, "ffn_gate_inp", &[count, hidden]);
                need(fused, "ffn_gate_up_exps", &[count, 2 * width, hidden]);
                need(!fused, "ffn_gate_exps", &[count, width, hidden]);
                need(!fused, "ffn_up_exps", &[count, width, hidden]);
                need(true, "ffn_down_exps", &[count, hidden, width]);
                need(true, "ffn_down_exps.scale", &[count]);
                for name in [
                    "ffn_gate_inp.scale",
                    "pre_ffw_norm_2",
                    "post_ffw_norm_1",
                    "post_ffw_norm_2",
                ] {
                    need(true, name, &[hidden]);
                }
            }
        }
        tensors
    }
}
