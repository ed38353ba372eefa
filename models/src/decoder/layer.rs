//! One layer. Parts that an architecture lacks are `None`.

use super::Step;
use super::cache::Place;
use super::experts::MoeBlock;
use super::loader::{Loader, activation};
use super::ops::{Activation, Attention, Norm, Ops, Update};
use crate::Result;
use crate::arch::Family;
use crate::weights::Weights;

/// Mixes in this layer's share of the per-layer embeddings.
struct InputGate<O: Ops> {
    columns: std::ops::Range<usize>,
    gate: O::Matrix,
    projection: O::Matrix,
    norm: Norm<O>,
}

pub struct Layer<O: Ops> {
    attention_norm: Norm<O>,
    /// Queries, keys and values. A layer that reads an earlier one's cache has only the first, and
    /// one whose values start from its keys the first two.
    qkv: O::Matrix,
    attention: Attention<O>,
    attention_output: O::Matrix,
    after_attention_norm: Option<Norm<O>>,
    mlp_norm: Norm<O>,
    activation: Activation,
    gate_up: O::Matrix,
    down: O::Matrix,
    mixture: Option<MoeBlock<O>>,
    after_mlp_norm: Option<Norm<O>>,
    input_gate: Option<InputGate<O>>,
    output_scale: Option<f32>,
}

impl<O: Ops> Layer<O> {
    pub fn load(ops: &O, weights: &Weights, index: usize, place: Place) -> Result<Self> {
        let load = Loader {
            ops,
            weights,
            prefix: format!("blk.{index}."),
        };
        let model = weights.config();
        let config = &model.layers[index];
        let gemma = model.family.is_gemma();
        let gemma4 = model.family == Family::Gemma4;
        let head_norms = model.family != Family::Llama;
        let owns_cache = config.kv_layer == index;

        let projections: &[&str] = match (owns_cache, config.value_is_key) {
            (false, _) => &["attn_q"],
            (true, true) => &["attn_q", "attn_k"],
            (true, false) => &["attn_q", "attn_k", "attn_v"],
        };
        let attention = Attention {
            heads: config.heads.clone(),
            rope: config.rope,
            place,
            query_norm: head_norms.then(|| load.vector("attn_q_norm")).transpose()?,
            key_norm: (owns_cache && head_norms)
                .then(|| load.vector("attn_k_norm"))
                .transpose()?,
            value_norm: (owns_cache && gemma4)
                .then(|| ops.vector(vec![1.0; config.heads.dim]))
                .transpose()?,
            eps: model.eps,
        };
        let input_gate = || -> Result<_> {
            Ok(InputGate {
                columns: index * model.layer_input_width..(index + 1) * model.layer_input_width,
                gate: load.matrix(&["inp_gate"])?,
                projection: load.matrix(&["proj"])?,
                norm: load.norm("post_norm")?,
            })
        };
        let output_scale = || {
            load.values("layer_output_scale.weight")
                .map(|scale| scale[0])
        };
        Ok(Self {
            attention_norm: load.norm("attn_norm")?,
            qkv: load.matrix(projections)?,
            attention,
            attention_output: load.matrix(&["attn_output"])?,
            after_attention_norm: gemma
                .then(|| load.norm("post_attention_norm"))
                .transpose()?,
            mlp_norm: load.norm("ffn_norm")?,
            activation: activation(model),
            gate_up: load.matrix(&["ffn_gate", "ffn_up"])?,
            down: load.matrix(&["ffn_down"])?,
            mixture: model
                .experts
                .as_ref()
                .map(|experts| MoeBlock::load(&load, experts))
                .transpose()?,
            after_mlp_norm: gemma.then(|| load.norm("post_ffw_norm")).transpose()?,
            input_gate: (model.layer_input_width > 0).then(input_gate).transpose()?,
            output_scale: gemma4.then(output_scale).transpose()?,
        })
    }

    /// Writes the batch's keys and values into each sequence's cache, and gives its queries.
    pub fn project(
        &self,
        ops: &O,
        batch: &O::Batch,
        steps: &mut [Step],
        hidden: &O::Rows,
    ) -> Result<O::Rows> {
        let mut projections = ops.matmuls(&ops.norm(hidden, &self.attention_norm)?, &self.qkv)?;
        if let [_, keys] = &projections[..] {
            let heads = &self.attention.heads;
            projections.push(ops.take_columns(keys, 0..heads.kv * heads.dim)?);
        }
        let queries = projections.remove(0);
        ops.rope_and_store_kv(
            &self.attention,
            batch,
            steps,
            queries,
            projections.try_into().ok(),
        )
    }

    /// What attention adds to the hidden state.
    pub fn attend(
        &self,
        ops: &O,
        batch: &O::Batch,
        steps: &[Step],
        queries: O::Rows,
    ) -> Result<Update<'_, O>> {
        let mixed = ops.attend(&self.attention, batch, steps, &queries)?;
        let rows = ops.matmul(&mixed, &self.attention_output)?;
        Ok(Update {
            rows,
            norm: self.after_attention_norm.as_ref(),
        })
    }

    fn mlp(&self, ops: &O, x: &O::Rows) -> Result<O::Rows> {
        let mut gate_up = ops.matmuls(x, &self.gate_up)?;
        let gate = gate_up.remove(0);
        ops.matmul(&ops.gate(self.activation, gate, &gate_up[0])?, &self.down)
    }

    /// The rest of the layer.
    pub fn feed_forward(
        &self,
        ops: &O,
        hidden: O::Rows,
        attended: Update<O>,
        layer_inputs: Option<&O::Rows>,
    ) -> Result<O::Rows> {
        let [hidden, normed] = ops.add_and_norm(hidden, attended, &self.mlp_norm)?;
        let mut rows = self.mlp(ops, &normed)?;
        if let Some(mixture) = &self.mixture {
            rows = mixture.join(ops, &hidden, &rows)?;
        }
        let update = Update {
            rows,
            norm: self.after_mlp_norm.as_ref(),
        };
        let (Some(input), Some(inputs)) = (&self.input_gate, layer_inputs) else {
            return ops.add(hidden, update, self.output_scale);
        };

        let hidden = ops.add(hidden, update, None)?;
        let own = ops.take_columns(inputs, input.columns.clone())?;
        let gated = ops.gate(self.activation, ops.matmul(&hidden, &input.gate)?, &own)?;
        let update = Update {
            rows: ops.matmul(&gated, &input.projection)?,
            norm: Some(&input.norm),
        };
        ops.add(hidden, update, self.output_scale)
    }
}
