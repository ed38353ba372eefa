//! Gemma 4's mixture of experts, which runs beside the dense MLP.

use super::Experts;
use super::layer::{Loader, Mlp, Pass};
use super::ops::Ops;
use crate::Result;

pub struct Mixture<O: Ops> {
    used: usize,
    router_norm: O::Rows,
    router: O::Matrix,
    experts: Vec<Mlp<O>>,
    expert_scales: Vec<f32>,
    input_norm: O::Rows,
    dense_norm: O::Rows,
    output_norm: O::Rows,
}

/// The rows that go to one expert, and how much of its output each takes.
#[derive(Clone, Default)]
struct Share {
    rows: Vec<u32>,
    weights: Vec<f32>,
}

impl<O: Ops> Mixture<O> {
    pub fn load(load: &Loader<O>, config: &Experts) -> Result<Self> {
        let name = |suffix: &str| format!("{}{suffix}", load.prefix);
        let hidden = load.weights.config().hidden;
        let part = |suffix: &str, start: usize, rows: usize| {
            load.ops.matrix(&load.weights.tensor(&name(suffix))?.slice(start..start + rows))
        };
        let expert = |index: usize| {
            let (width, start) = (config.width, index * config.width);
            let (gate, up) = if config.fused {
                let both = "ffn_gate_up_exps.weight";
                (part(both, 2 * start, width)?, part(both, 2 * start + width, width)?)
            } else {
                (part("ffn_gate_exps.weight", start, width)?, part("ffn_up_exps.weight", start, width)?)
            };
            Ok(Mlp { gate, up, down: part("ffn_down_exps.weight", index * hidden, hidden)? })
        };
        let router_scale = load.weights.vector(&name("ffn_gate_inp.scale"))?;
        Ok(Self {
            used: config.used,
            router_norm: load.row(router_scale.iter().map(|scale| scale / (hidden as f32).sqrt()).collect())?,
            router: load.matrix("ffn_gate_inp")?,
            experts: (0..config.count).map(expert).collect::<Result<_>>()?,
            expert_scales: load.weights.vector(&name("ffn_down_exps.scale"))?,
            input_norm: load.norm("pre_ffw_norm_2")?,
            dense_norm: load.norm("post_ffw_norm_1")?,
            output_norm: load.norm("post_ffw_norm_2")?,
        })
    }

    fn route(&self, scores: &[f32]) -> Vec<Share> {
        let mut shares = vec![Share::default(); self.experts.len()];
        for (row, scores) in scores.chunks(self.experts.len()).enumerate() {
            let mut chosen: Vec<usize> = (0..scores.len()).collect();
            chosen.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
            chosen.truncate(self.used);
            // A softmax over all experts, renormalised over the chosen, is a softmax over those.
            let odds = |expert: usize| f64::from(scores[expert] - scores[chosen[0]]).exp();
            let total: f64 = chosen.iter().map(|&expert| odds(expert)).sum();
            for &expert in &chosen {
                shares[expert].rows.push(row as u32);
                shares[expert].weights.push((odds(expert) / total) as f32 * self.expert_scales[expert]);
            }
        }
        shares
    }

    /// The experts' output for `hidden`, joined with the dense MLP's.
    pub fn join(&self, pass: &Pass<O>, hidden: &O::Rows, dense: &O::Rows) -> Result<O::Rows> {
        let (ops, width) = (pass.ops, pass.config.hidden);
        let scores = ops.download(ops.matmul(&pass.norm(hidden, &self.router_norm)?, &self.router)?)?;
        let input = pass.norm(hidden, &self.input_norm)?;
        let mut sum = ops.upload(vec![0.0; scores.len() / self.experts.len() * width], width)?;
        // Experts add in the order of their index, so a row's sum does not depend on the batch.
        for (expert, share) in self.experts.iter().zip(self.route(&scores)) {
            if !share.rows.is_empty() {
                let output = expert.apply(pass, &ops.take_rows(&input, &share.rows)?)?;
                sum = ops.add_to_rows(sum, &share.rows, &output, &share.weights)?;
            }
        }
        ops.add(pass.norm(dense, &self.dense_norm)?, &pass.norm(&sum, &self.output_norm)?)
    }
}
