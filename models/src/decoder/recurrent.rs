//! What recurrent layers have in place of attention: LFM2's short convolution, and Qwen3.5's Gated
//! DeltaNet.

use super::Step;
use super::linear::Linear;
use super::loader::Loader;
use super::ops::{Activation, Convolution, DeltaInputs, DeltaRule, Norm, Ops};
use crate::Result;
use crate::arch::DeltaNet;

/// Added to a query's or a key's sum of squares before it is brought to unit length.
const UNIT_EPS: f32 = 1e-6;

fn convolution<O: Ops>(
    load: &Loader<O>,
    name: &str,
    slot: usize,
    has_silu: bool,
) -> Result<Convolution<O>> {
    let stored = load.tensor(name)?;
    let taps = stored.width();
    let by_channel = stored.all_floats()?;
    let by_tap = (0..taps).flat_map(|tap| by_channel.iter().skip(tap).step_by(taps).copied());
    Ok(Convolution {
        weights: load.ops.vector(by_tap.collect())?,
        taps,
        has_silu,
        slot,
    })
}

pub struct ShortConvBlock<O: Ops> {
    /// The gate on the input, the gate on the output, and the input.
    projections: Linear<O>,
    convolution: Convolution<O>,
}

impl<O: Ops> ShortConvBlock<O> {
    /// `slot` is this layer's first in the state.
    pub fn load(load: &Loader<O>, slot: usize) -> Result<Self> {
        let hidden = load.weights.config().hidden;
        let whole = load.part("shortconv.in_proj")?;
        let thirds = [0, 1, 2].map(|third| whole.slice(third * hidden..(third + 1) * hidden));
        Ok(Self {
            projections: Linear::new(load.ops, &thirds)?,
            convolution: convolution(load, "shortconv.conv", slot, false)?,
        })
    }

    pub fn forward(
        &self,
        ops: &O,
        batch: &O::Batch,
        steps: &mut [Step],
        normed: &O::Rows,
    ) -> Result<O::Rows> {
        let mut parts = self.projections.parts(ops, normed)?;
        let input_gate = parts.remove(0);
        let output_gate = parts.remove(0);
        let gated = ops.gate(Activation::Identity, input_gate, &parts[0])?;
        let mixed = ops.convolve(&self.convolution, batch, steps, &gated)?;
        ops.gate(Activation::Identity, output_gate, &mixed)
    }
}

pub struct DeltaNetBlock<O: Ops> {
    /// Queries, keys and values as one; then the output's gate, the betas and the alphas.
    projections: Linear<O>,
    convolution: Convolution<O>,
    query_norm: Norm<O>,
    key_norm: Norm<O>,
    rule: DeltaRule<O>,
    output_norm: Norm<O>,
}

impl<O: Ops> DeltaNetBlock<O> {
    /// `slot` is this layer's first in the state.
    pub fn load(load: &Loader<O>, net: DeltaNet, slot: usize) -> Result<Self> {
        let ops = load.ops;
        let dim = net.key_dim as f32;
        // An RMS norm whose output has this length.
        let to_length = |length: f32| -> Result<Norm<O>> {
            Ok(Norm {
                weight: ops.vector(vec![length / dim.sqrt(); net.key_dim])?,
                eps: UNIT_EPS / dim,
            })
        };
        let mut decay_rates = load.values("ssm_a")?;
        if !net.is_in_gguf_form {
            for rate in &mut decay_rates {
                *rate = -f64::from(*rate).exp() as f32;
            }
        }
        Ok(Self {
            projections: load.linear(&["attn_qkv", "attn_gate", "ssm_beta", "ssm_alpha"])?,
            convolution: convolution(load, "ssm_conv1d", slot, true)?,
            query_norm: to_length(dim.sqrt().recip())?,
            key_norm: to_length(1.0)?,
            rule: DeltaRule {
                net,
                decay_rates: ops.vector(decay_rates)?,
                step_biases: ops.vector(load.values("ssm_dt.bias")?)?,
                slot: slot + 1,
            },
            output_norm: load.norm("ssm_norm")?,
        })
    }

    pub fn forward(
        &self,
        ops: &O,
        batch: &O::Batch,
        steps: &mut [Step],
        normed: &O::Rows,
    ) -> Result<O::Rows> {
        let net = &self.rule.net;
        let width = net.key_width();
        let mut parts = self.projections.parts(ops, normed)?;
        let mixed = ops.convolve(&self.convolution, batch, steps, &parts.remove(0))?;
        let gate = parts.remove(0);
        let inputs = DeltaInputs {
            queries: ops.norm(&ops.take_columns(&mixed, 0..width)?, &self.query_norm)?,
            keys: ops.norm(&ops.take_columns(&mixed, width..2 * width)?, &self.key_norm)?,
            values: ops.take_columns(&mixed, 2 * width..net.channels())?,
            betas: parts.remove(0),
            alphas: parts.remove(0),
        };
        let output = ops.delta_rule(&self.rule, batch, steps, &inputs)?;
        let output = ops.norm(&output, &self.output_norm)?;
        ops.gate(Activation::Silu, gate, &output)
    }
}
