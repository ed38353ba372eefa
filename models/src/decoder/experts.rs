//! Gemma 4's mixture of experts, which runs beside the dense MLP.

use super::linear::Linear;
use super::loader::Loader;
use super::ops::{ExpertWeights, Norm, Ops, Update};
use crate::Result;
use crate::arch::Experts;
use crate::weights::Stored;

pub struct MoeBlock<O: Ops> {
    router_norm: Norm<O>,
    router: Linear<O>,
    experts: O::Experts,
    input_norm: Norm<O>,
    dense_norm: Norm<O>,
    output_norm: Norm<O>,
}

impl<O: Ops> MoeBlock<O> {
    pub fn load(load: &Loader<O>, config: &Experts) -> Result<Self> {
        let hidden = load.weights.config().hidden;
        // Each expert's `rows` of a tensor that stacks them all, after the first `skipped` of its
        // own.
        let slices = |name: &str, skipped: usize, rows: usize| -> Result<Vec<Stored>> {
            let stack = load.tensor(name)?;
            let starts =
                (0..config.count).map(|expert| expert * (stack.rows() / config.count) + skipped);
            Ok(starts
                .map(|start| stack.slice(start..start + rows))
                .collect())
        };
        let width = config.width;
        let weights = ExpertWeights {
            gate: slices(
                if config.fused {
                    "ffn_gate_up_exps"
                } else {
                    "ffn_gate_exps"
                },
                0,
                width,
            )?,
            up: if config.fused {
                slices("ffn_gate_up_exps", width, width)?
            } else {
                slices("ffn_up_exps", 0, width)?
            },
            down: slices("ffn_down_exps", 0, hidden)?,
            scales: load.values("ffn_down_exps.scale")?,
            used: config.used.min(config.count),
            activation: load.activation(),
        };
        let router_scale = load.values("ffn_gate_inp.scale")?;
        let router_weight = router_scale
            .iter()
            .map(|scale| scale / (hidden as f32).sqrt())
            .collect();
        Ok(Self {
            router_norm: load.norm_with(load.ops.vector(router_weight)?),
            router: load.linear(&["ffn_gate_inp"])?,
            experts: load.ops.experts(weights)?,
            input_norm: load.norm("pre_ffw_norm_2")?,
            dense_norm: load.norm("post_ffw_norm_1")?,
            output_norm: load.norm("post_ffw_norm_2")?,
        })
    }

    /// The experts' output for `hidden`, joined with the dense MLP's.
    pub fn join(&self, ops: &O, hidden: &O::Rows, dense: &O::Rows) -> Result<O::Rows> {
        let scores = self
            .router
            .forward(ops, &ops.norm(hidden, &self.router_norm)?)?;
        let rows = ops.moe_forward(&self.experts, scores, &ops.norm(hidden, &self.input_norm)?)?;
        ops.add(
            ops.norm(dense, &self.dense_norm)?,
            Update {
                rows,
                norm: Some(&self.output_norm),
            },
            None,
        )
    }
}
