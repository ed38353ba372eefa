//! One layer. Parts that an architecture lacks are `None`.

use super::Step;
use super::attention::AttentionBlock;
use super::capacity::CacheLayout;
use super::experts::MoeBlock;
use super::linear::Linear;
use super::loader::Loader;
use super::ops::{Activation, Norm, Ops, Update};
use super::recurrent::{DeltaNetBlock, ShortConvBlock};
use crate::Result;
use crate::arch::Recurrence;
use crate::weights::Weights;

/// Mixes in this layer's share of the per-layer embeddings.
struct InputGate<O: Ops> {
    columns: std::ops::Range<usize>,
    gate: Linear<O>,
    projection: Linear<O>,
    norm: Norm<O>,
}

/// What carries information from one token to later ones.
enum Mixer<O: Ops> {
    Attention(AttentionBlock<O>),
    ShortConv(ShortConvBlock<O>),
    DeltaNet(DeltaNetBlock<O>),
}

/// A layer's rows once it has written to the caches: attention's queries and their gates, or a
/// recurrent layer's outputs.
pub struct Mixing<O: Ops> {
    pub rows: O::Rows,
    pub gate: Option<O::Rows>,
}

impl<O: Ops> Mixing<O> {
    pub fn take_rows(&self, ops: &O, rows: &[u32]) -> Result<Self> {
        let gate = self.gate.as_ref().map(|gate| ops.take_rows(gate, rows));
        Ok(Self {
            rows: ops.take_rows(&self.rows, rows)?,
            gate: gate.transpose()?,
        })
    }
}

pub struct Layer<O: Ops> {
    mixer_norm: Norm<O>,
    mixer: Mixer<O>,
    mixer_output: Linear<O>,
    after_mixer_norm: Option<Norm<O>>,
    mlp_norm: Norm<O>,
    activation: Activation,
    gate_up: Linear<O>,
    down: Linear<O>,
    mixture: Option<MoeBlock<O>>,
    after_mlp_norm: Option<Norm<O>>,
    residual_multiplier: f32,
    input_gate: Option<InputGate<O>>,
    output_scale: Option<f32>,
}

impl<O: Ops> Mixer<O> {
    /// The mixer, and the name of the matrix that follows it.
    fn load(load: &Loader<O>, layout: &CacheLayout, index: usize) -> Result<(Self, &'static str)> {
        let architecture = load.weights.architecture();
        let Some(recurrence) = architecture.recurrence_of(index) else {
            let block = AttentionBlock::load(load, index, layout.place(architecture, index))?;
            return Ok((Self::Attention(block), "attn_output"));
        };
        let layers = architecture.recurrent_layers.iter();
        let earlier = layers.filter(|&&layer| layer < index).count();
        let slot = earlier * recurrence.state_sizes(architecture.config.hidden).len();
        Ok(match recurrence {
            Recurrence::ShortConv { .. } => {
                let block = ShortConvBlock::load(load, slot)?;
                (Self::ShortConv(block), "shortconv.out_proj")
            }
            Recurrence::GatedDeltaNet(net) => {
                let block = DeltaNetBlock::load(load, net, slot)?;
                (Self::DeltaNet(block), "ssm_out")
            }
        })
    }
}

impl<O: Ops> Layer<O> {
    pub fn load(ops: &O, weights: &Weights, layout: &CacheLayout, index: usize) -> Result<Self> {
        let load = Loader {
            ops,
            weights,
            prefix: format!("blk.{index}."),
        };
        let architecture = weights.architecture();
        let model = &architecture.config;
        let parts = architecture.family.parts;
        let input_gate = || -> Result<_> {
            Ok(InputGate {
                columns: index * model.layer_input_width..(index + 1) * model.layer_input_width,
                gate: load.linear(&["inp_gate"])?,
                projection: load.linear(&["proj"])?,
                norm: load.norm("post_norm")?,
            })
        };
        let output_scale = || {
            load.values("layer_output_scale.weight")
                .map(|scale| scale[0])
        };
        let post_norm = |name| parts.post_norms.then(|| load.norm(name)).transpose();
        let mixer_norm = load.norm("attn_norm")?;
        let (mixer, output_name) = Mixer::load(&load, layout, index)?;
        Ok(Self {
            mixer_norm,
            mixer,
            mixer_output: load.linear(&[output_name])?,
            after_mixer_norm: post_norm("post_attention_norm")?,
            mlp_norm: load.norm("ffn_norm")?,
            activation: load.activation(),
            gate_up: load.linear(&["ffn_gate", "ffn_up"])?,
            down: load.linear(&["ffn_down"])?,
            mixture: model
                .experts
                .as_ref()
                .map(|experts| MoeBlock::load(&load, experts))
                .transpose()?,
            after_mlp_norm: post_norm("post_ffw_norm")?,
            residual_multiplier: architecture.multipliers.residual,
            input_gate: (model.layer_input_width > 0).then(input_gate).transpose()?,
            output_scale: parts.output_scale.then(output_scale).transpose()?,
        })
    }

    /// All of the layer's work that later tokens depend on.
    pub fn write_caches(
        &self,
        ops: &O,
        batch: &O::Batch,
        steps: &mut [Step],
        hidden: &O::Rows,
    ) -> Result<Mixing<O>> {
        let normed = ops.norm(hidden, &self.mixer_norm)?;
        let rows = match &self.mixer {
            Mixer::Attention(block) => return block.project(ops, batch, steps, normed),
            Mixer::ShortConv(block) => block.forward(ops, batch, steps, &normed)?,
            Mixer::DeltaNet(block) => block.forward(ops, batch, steps, &normed)?,
        };
        Ok(Mixing { rows, gate: None })
    }

    /// What the mixer adds to the hidden state.
    pub fn mix(
        &self,
        ops: &O,
        batch: &O::Batch,
        steps: &[Step],
        mixing: Mixing<O>,
    ) -> Result<Update<'_, O>> {
        let mixed = match &self.mixer {
            Mixer::Attention(block) => block.attend(ops, batch, steps, mixing)?,
            Mixer::ShortConv(_) | Mixer::DeltaNet(_) => mixing.rows,
        };
        let rows = self.mixer_output.forward(ops, &mixed)?;
        self.update(ops, rows, &self.after_mixer_norm)
    }

    fn update<'a>(
        &self,
        ops: &O,
        mut rows: O::Rows,
        norm: &'a Option<Norm<O>>,
    ) -> Result<Update<'a, O>> {
        if self.residual_multiplier != 1.0 {
            rows = ops.scale(rows, self.residual_multiplier)?;
        }
        Ok(Update {
            rows,
            norm: norm.as_ref(),
        })
    }

    fn mlp(&self, ops: &O, x: &O::Rows) -> Result<O::Rows> {
        let mut gate_up = self.gate_up.parts(ops, x)?;
        let gate = gate_up.remove(0);
        let gated = ops.gate(self.activation, gate, &gate_up[0])?;
        self.down.forward(ops, &gated)
    }

    /// The rest of the layer.
    pub fn feed_forward(
        &self,
        ops: &O,
        hidden: O::Rows,
        mixed: Update<O>,
        layer_inputs: Option<&O::Rows>,
    ) -> Result<O::Rows> {
        let [hidden, normed] = ops.add_and_norm(hidden, mixed, &self.mlp_norm)?;
        let mut rows = self.mlp(ops, &normed)?;
        if let Some(mixture) = &self.mixture {
            rows = mixture.join(ops, &hidden, &rows)?;
        }
        let update = self.update(ops, rows, &self.after_mlp_norm)?;
        let (Some(input), Some(inputs)) = (&self.input_gate, layer_inputs) else {
            return ops.add(hidden, update, self.output_scale);
        };

        let hidden = ops.add(hidden, update, None)?;
        let own = ops.take_columns(inputs, input.columns.clone())?;
        let gated = ops.gate(self.activation, input.gate.forward(ops, &hidden)?, &own)?;
        let update = Update {
            rows: input.projection.forward(ops, &gated)?,
            norm: Some(&input.norm),
        };
        ops.add(hidden, update, self.output_scale)
    }
}
