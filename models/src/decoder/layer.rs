//! One layer. Parts that an architecture lacks are `None`.

use std::ops::Range;

use super::experts::Mixture;
use super::ops::{Activation, Ops, Span};
use super::{Config, Family, LayerConfig, Step};
use crate::Result;
use crate::weights::Weights;

/// What all layers share during one forward step.
pub struct Pass<'a, O: Ops> {
    pub ops: &'a O,
    pub config: &'a Config,
    /// For each sequence, the positions that have a row in the batch.
    pub positions: Vec<Range<usize>>,
    /// The cosines and sines of those rows, for each of the config's RoPEs.
    pub turns: Vec<[O::Rows; 2]>,
}

impl<O: Ops> Pass<'_, O> {
    pub fn norm(&self, x: &O::Rows, weight: &O::Rows) -> Result<O::Rows> {
        self.ops.norm(x, weight, self.config.eps)
    }

    fn norm_if(&self, x: O::Rows, weight: &Option<O::Rows>) -> Result<O::Rows> {
        match weight {
            Some(weight) => self.norm(&x, weight),
            None => Ok(x),
        }
    }

    fn gate(&self, gate: O::Rows, up: &O::Rows) -> Result<O::Rows> {
        let activation = if self.config.family.is_gemma() { Activation::GeluTanh } else { Activation::Silu };
        self.ops.gate(activation, gate, up)
    }
}

/// Reads tensors under one name prefix.
pub struct Loader<'a, O> {
    pub ops: &'a O,
    pub weights: &'a Weights,
    pub prefix: String,
}

impl<O: Ops> Loader<'_, O> {
    fn weight(&self, name: &str) -> String {
        format!("{}{name}.weight", self.prefix)
    }

    pub fn matrix(&self, name: &str) -> Result<O::Matrix> {
        self.ops.matrix(self.weights.tensor(&self.weight(name))?)
    }

    pub fn row(&self, values: Vec<f32>) -> Result<O::Rows> {
        let width = values.len();
        self.ops.upload(values, width)
    }

    pub fn norm(&self, name: &str) -> Result<O::Rows> {
        self.row(self.weights.vector(&self.weight(name))?)
    }

    fn norm_if(&self, present: bool, name: &str) -> Result<Option<O::Rows>> {
        present.then(|| self.norm(name)).transpose()
    }
}

pub struct Mlp<O: Ops> {
    pub gate: O::Matrix,
    pub up: O::Matrix,
    pub down: O::Matrix,
}

impl<O: Ops> Mlp<O> {
    pub fn apply(&self, pass: &Pass<O>, x: &O::Rows) -> Result<O::Rows> {
        let gated = pass.gate(pass.ops.matmul(x, &self.gate)?, &pass.ops.matmul(x, &self.up)?)?;
        pass.ops.matmul(&gated, &self.down)
    }
}

struct KeysAndValues<O: Ops> {
    key: O::Matrix,
    key_norm: Option<O::Rows>,
    /// Absent where values start from the key projection.
    value: Option<O::Matrix>,
    value_norm: Option<O::Rows>,
}

/// Mixes in this layer's share of the per-layer embeddings.
struct InputGate<O: Ops> {
    gate: O::Matrix,
    projection: O::Matrix,
    norm: O::Rows,
}

pub struct Layer<O: Ops> {
    index: usize,
    config: LayerConfig,
    attention_norm: O::Rows,
    query: O::Matrix,
    query_norm: Option<O::Rows>,
    /// Absent in a layer that reads an earlier one's cache.
    own: Option<KeysAndValues<O>>,
    attention_output: O::Matrix,
    after_attention_norm: Option<O::Rows>,
    mlp_norm: O::Rows,
    mlp: Mlp<O>,
    mixture: Option<Mixture<O>>,
    after_mlp_norm: Option<O::Rows>,
    input_gate: Option<InputGate<O>>,
    output_scale: Option<f32>,
}

impl<O: Ops> Layer<O> {
    pub fn load(ops: &O, weights: &Weights, index: usize) -> Result<Self> {
        let load = Loader { ops, weights, prefix: format!("blk.{index}.") };
        let (model, config) = (weights.config(), weights.config().layers[index].clone());
        let (gemma, gemma4) = (model.family.is_gemma(), model.family == Family::Gemma4);
        let head_norms = model.family != Family::Llama;
        let own = || -> Result<_> {
            Ok(KeysAndValues {
                key: load.matrix("attn_k")?,
                key_norm: load.norm_if(head_norms, "attn_k_norm")?,
                value: (!config.value_is_key).then(|| load.matrix("attn_v")).transpose()?,
                value_norm: gemma4.then(|| load.row(vec![1.0; config.heads.dim])).transpose()?,
            })
        };
        let input_gate = || -> Result<_> {
            Ok(InputGate {
                gate: load.matrix("inp_gate")?,
                projection: load.matrix("proj")?,
                norm: load.norm("post_norm")?,
            })
        };
        let output_scale = || weights.vector(&load.weight("layer_output_scale")).map(|scale| scale[0]);
        Ok(Self {
            index,
            attention_norm: load.norm("attn_norm")?,
            query: load.matrix("attn_q")?,
            query_norm: load.norm_if(head_norms, "attn_q_norm")?,
            own: (config.kv_layer == index).then(own).transpose()?,
            attention_output: load.matrix("attn_output")?,
            after_attention_norm: load.norm_if(gemma, "post_attention_norm")?,
            mlp_norm: load.norm("ffn_norm")?,
            mlp: Mlp { gate: load.matrix("ffn_gate")?, up: load.matrix("ffn_up")?, down: load.matrix("ffn_down")? },
            mixture: model.experts.as_ref().map(|experts| Mixture::load(&load, experts)).transpose()?,
            after_mlp_norm: load.norm_if(gemma, "post_ffw_norm")?,
            input_gate: (model.layer_input_width > 0).then(input_gate).transpose()?,
            output_scale: gemma4.then(output_scale).transpose()?,
            config,
        })
    }

    pub fn attention_input(&self, pass: &Pass<O>, hidden: &O::Rows) -> Result<O::Rows> {
        pass.norm(hidden, &self.attention_norm)
    }

    fn turn(&self, pass: &Pass<O>, x: O::Rows, norm: &Option<O::Rows>) -> Result<O::Rows> {
        let [cos, sin] = &pass.turns[self.config.rope];
        pass.ops.rope(pass.norm_if(x, norm)?, cos, sin)
    }

    /// Writes the batch's keys and values into each sequence's cache.
    pub fn remember(&self, pass: &Pass<O>, x: &O::Rows, steps: &mut [Step]) -> Result<()> {
        let Some(own) = &self.own else { return Ok(()) };
        let keys = pass.ops.matmul(x, &own.key)?;
        let values = match &own.value {
            Some(value) => pass.ops.matmul(x, value)?,
            None => pass.ops.take_columns(&keys, 0..self.config.heads.kv * self.config.heads.dim)?,
        };
        let (keys, values) = (self.turn(pass, keys, &own.key_norm)?, pass.norm_if(values, &own.value_norm)?);
        let mut row = 0;
        for (step, positions) in steps.iter_mut().zip(&pass.positions) {
            let mut position = positions.start;
            while position < positions.end {
                let at = position % O::PAGE_TOKENS;
                let count = (O::PAGE_TOKENS - at).min(positions.end - position);
                let page = step.cache.page_mut::<O>(self.index, position)?;
                pass.ops.store(page, at, [&keys, &values], row..row + count)?;
                (row, position) = (row + count, position + count);
            }
        }
        Ok(())
    }

    /// What attention adds to the hidden state.
    pub fn attend(&self, pass: &Pass<O>, x: &O::Rows, steps: &[Step]) -> Result<O::Rows> {
        let queries = self.turn(pass, pass.ops.matmul(x, &self.query)?, &self.query_norm)?;
        let mut spans = Vec::with_capacity(steps.len());
        for (step, positions) in steps.iter().zip(&pass.positions).filter(|(_, positions)| !positions.is_empty()) {
            spans.push(Span { positions: positions.clone(), pages: step.cache.pages::<O>(self.config.kv_layer)? });
        }
        let mixed = pass.ops.attend(&queries, &spans, &self.config.heads)?;
        pass.norm_if(pass.ops.matmul(&mixed, &self.attention_output)?, &self.after_attention_norm)
    }

    /// The rest of the layer, from the hidden state after attention.
    pub fn feed_forward(&self, pass: &Pass<O>, hidden: O::Rows, layer_inputs: Option<&O::Rows>) -> Result<O::Rows> {
        let ops = pass.ops;
        let mut update = self.mlp.apply(pass, &pass.norm(&hidden, &self.mlp_norm)?)?;
        if let Some(mixture) = &self.mixture {
            update = mixture.join(pass, &hidden, &update)?;
        }
        let mut hidden = ops.add(hidden, &pass.norm_if(update, &self.after_mlp_norm)?)?;
        if let (Some(input), Some(inputs)) = (&self.input_gate, layer_inputs) {
            let width = pass.config.layer_input_width;
            let own = ops.take_columns(inputs, self.index * width..(self.index + 1) * width)?;
            let gated = pass.gate(ops.matmul(&hidden, &input.gate)?, &own)?;
            hidden = ops.add(hidden, &pass.norm(&ops.matmul(&gated, &input.projection)?, &input.norm)?)?;
        }
        match self.output_scale {
            Some(scale) => ops.scale(hidden, scale),
            None => Ok(hidden),
        }
    }
}
