//! The recurrent layers in candle's operations, a token at a time.

use candle_core::{Result, Tensor};

use crate::arch::DeltaNet;
use crate::decoder::ops::DeltaInputs;
use crate::decoder::primitives::Carried;

pub fn convolve(x: &Tensor, weights: &Tensor, sequences: Vec<Carried<Tensor>>) -> Result<Tensor> {
    let channels = x.dim(1)?;
    let weights = weights.reshape(((), channels))?;
    let taps = weights.dim(0)?;
    let mut outputs = Vec::new();
    for Carried { rows, state } in sequences {
        let new = x.narrow(0, rows.start, rows.len())?;
        let inputs = Tensor::cat(&[state.reshape(((), channels))?, new.clone()], 0)?;
        let mut sum = new.zeros_like()?;
        for tap in 0..taps {
            let shifted = inputs.narrow(0, tap, rows.len())?;
            sum = (sum + shifted.broadcast_mul(&weights.get(tap)?)?)?;
        }
        outputs.push(sum);
        let latest = inputs.narrow(0, rows.len(), taps - 1)?;
        *state = latest.force_contiguous()?.reshape((1, ()))?;
    }
    Tensor::cat(&outputs, 0)
}

fn softplus(x: &Tensor) -> Result<Tensor> {
    x.relu()? + (x.abs()?.neg()?.exp()? + 1.0)?.log()?
}

pub fn delta_rule(
    net: &DeltaNet,
    [rates, biases]: [&Tensor; 2],
    inputs: &DeltaInputs<Tensor>,
    sequences: Vec<Carried<Tensor>>,
) -> Result<Tensor> {
    let heads = net.value_heads;
    let key_heads = (0..heads).map(|head| net.key_head(head) as u32);
    let key_heads = Tensor::from_iter(key_heads, rates.device())?;
    let for_value_heads = |x: &Tensor| {
        x.reshape(((), net.key_heads, net.key_dim, 1))?
            .index_select(&key_heads, 1)
    };
    let queries = for_value_heads(&inputs.queries)?;
    let keys = for_value_heads(&inputs.keys)?;
    let values = inputs.values.reshape(((), heads, 1, net.value_dim))?;
    let betas = candle_nn::ops::sigmoid(&inputs.betas)?.reshape(((), heads, 1, 1))?;
    let steps = softplus(&inputs.alphas.broadcast_add(biases)?)?;
    let decays = steps.broadcast_mul(rates)?.exp()?.reshape(betas.shape())?;

    let mut outputs = Vec::new();
    for Carried { rows, state } in sequences {
        let mut matrices = state.reshape((heads, net.key_dim, net.value_dim))?;
        for row in rows {
            let key = keys.get(row)?;
            matrices = matrices.broadcast_mul(&decays.get(row)?)?;
            let recalled = matrices.broadcast_mul(&key)?.sum_keepdim(1)?;
            let change = (values.get(row)? - recalled)?.broadcast_mul(&betas.get(row)?)?;
            matrices = (matrices + key.broadcast_mul(&change)?)?;
            let output = matrices.broadcast_mul(&queries.get(row)?)?.sum(1)?;
            outputs.push(output.reshape((1, ()))?);
        }
        *state = matrices.reshape((1, ()))?;
    }
    Tensor::cat(&outputs, 0)
}
