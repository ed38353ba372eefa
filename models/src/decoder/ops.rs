//! The backend trait for the forward pass. Operations are fused to suit GPU kernels.

use std::ops::Range;

use super::Step;
use super::capacity::{KvCacheGroup, Place};
use crate::Result;
use crate::arch::{DeltaNet, Heads};
use crate::weights::Stored;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    Silu,
    GeluTanh,
    Sigmoid,
    Identity,
}

impl Activation {
    /// The `a` and `b` of `sigmoid(a x + b x³)`, by which SiLU and GELU multiply `x`. GELU has
    /// that form, since `(1 + tanh z) / 2 = sigmoid(2z)`.
    pub fn coefficients(self) -> (f32, f32) {
        const GELU_SLOPE: f32 = std::f32::consts::FRAC_2_SQRT_PI * std::f32::consts::SQRT_2;
        match self {
            Self::Silu | Self::Sigmoid | Self::Identity => (1.0, 0.0),
            Self::GeluTanh => (GELU_SLOPE, GELU_SLOPE * 0.044715),
        }
    }
}

/// An RMS norm.
pub struct Norm<O: Ops> {
    pub weight: O::Vector,
    pub eps: f32,
}

/// What one layer's attention needs, beside its matrices.
pub struct Attention<O: Ops> {
    pub heads: Heads,
    /// Indices into the batch's RoPE tables, for the keys and for the queries.
    pub rope: usize,
    pub query_rope: usize,
    /// Where its keys and values are cached.
    pub place: Place,
    pub query_norm: Option<O::Vector>,
    pub key_norm: Option<O::Vector>,
    pub value_norm: Option<O::Vector>,
    pub eps: f32,
}

/// A causal convolution of each channel alone.
pub struct Convolution<O: Ops> {
    /// Indexed by tap and channel. The last tap is on the newest token.
    pub weights: O::Vector,
    pub taps: usize,
    pub has_silu: bool,
    /// Where the state has the past inputs, indexed by token and channel.
    pub slot: usize,
}

/// The gated delta rule. For each value head and token, with `S` a matrix that starts as zeros:
///
/// ```text
/// S *= exp(decay_rate * softplus(alpha + step_bias))
/// S += outer(key, sigmoid(beta) * (value - key S))
/// output = query S
/// ```
pub struct DeltaRule<O: Ops> {
    pub net: DeltaNet,
    pub decay_rates: O::Vector,
    pub step_biases: O::Vector,
    /// Where the state has `S`, indexed by head, key dimension and value dimension.
    pub slot: usize,
}

pub struct DeltaInputs<Rows> {
    pub queries: Rows,
    pub keys: Rows,
    pub values: Rows,
    pub betas: Rows,
    pub alphas: Rows,
}

/// One RoPE's cosines and sines, each `half` wide for every row of a batch.
pub struct CosSin {
    pub cos: Vec<f32>,
    pub sin: Vec<f32>,
    pub half: usize,
}

/// What a layer adds to the hidden state.
pub struct Update<'a, O: Ops> {
    pub rows: O::Rows,
    pub norm: Option<&'a Norm<O>>,
}

/// Each list has a matrix for every expert.
pub struct ExpertWeights {
    pub gate: Vec<Stored>,
    pub up: Vec<Stored>,
    pub down: Vec<Stored>,
    pub scales: Vec<f32>,
    /// How many experts each row goes to.
    pub used: usize,
    pub activation: Activation,
}

pub trait Ops: Sized + Send + Sync + 'static {
    /// A row of f32 for each token.
    type Rows;
    type Vector: Send + Sync;
    /// One or more matrices that read the same rows.
    type Matrix: Send + Sync;
    type Experts: Send + Sync;
    /// The keys and values of one kind of layer, for [`Self::PAGE_TOKENS`] consecutive tokens.
    type Page: Send + Sync + 'static;
    /// What all of a sequence's recurrent layers carry from token to token.
    type State: Send + Sync + 'static;
    /// Which sequence and position each row has.
    type Batch;
    const PAGE_TOKENS: usize;

    fn vector(&self, values: Vec<f32>) -> Result<Self::Vector>;
    fn matrix(&self, parts: &[&Stored]) -> Result<Self::Matrix>;
    fn experts(&self, weights: ExpertWeights) -> Result<Self::Experts>;
    /// Comes after the last of the three above, and before any of those below.
    fn finish_loading(&self) -> Result<()> {
        Ok(())
    }

    fn new_page(&self, index: usize, kind: &KvCacheGroup) -> Result<Self::Page>;
    fn copy_page(&self, page: &Self::Page) -> Result<Self::Page>;
    /// `slots` are its parts' sizes. It counts as zeros at position zero.
    fn new_state(&self, slots: &[usize]) -> Result<Self::State>;
    fn copy_state(&self, state: &Self::State) -> Result<Self::State>;
    /// The sequences take consecutive rows, one for each of their `positions`.
    fn batch(
        &self,
        steps: &[Step],
        positions: Vec<Range<usize>>,
        ropes: Vec<CosSin>,
    ) -> Result<Self::Batch>;

    fn upload(&self, values: Vec<f32>, width: usize) -> Result<Self::Rows>;
    fn download(&self, x: Self::Rows) -> Result<Vec<Vec<f32>>>;
    fn take_rows(&self, x: &Self::Rows, rows: &[u32]) -> Result<Self::Rows>;
    fn take_columns(&self, x: &Self::Rows, columns: Range<usize>) -> Result<Self::Rows>;

    /// `x` times each transposed part.
    fn matmuls(&self, x: &Self::Rows, weights: &Self::Matrix) -> Result<Vec<Self::Rows>>;
    /// The same for a matrix of one part.
    fn matmul(&self, x: &Self::Rows, weights: &Self::Matrix) -> Result<Self::Rows> {
        Ok(self.matmuls(x, weights)?.swap_remove(0))
    }

    /// Norms each run of values that is as long as the weight.
    fn norm(&self, x: &Self::Rows, norm: &Norm<Self>) -> Result<Self::Rows>;
    /// `(x + update) * scale`.
    fn add(&self, x: Self::Rows, update: Update<Self>, scale: Option<f32>) -> Result<Self::Rows>;
    /// `x + update`, and the norm of that.
    fn add_and_norm(
        &self,
        x: Self::Rows,
        update: Update<Self>,
        norm: &Norm<Self>,
    ) -> Result<[Self::Rows; 2]>;
    fn add_bias(&self, x: Self::Rows, bias: &Self::Vector) -> Result<Self::Rows>;
    fn scale(&self, x: Self::Rows, factor: f32) -> Result<Self::Rows>;
    /// `activation(gate) * up`.
    fn gate(&self, activation: Activation, gate: Self::Rows, up: &Self::Rows)
    -> Result<Self::Rows>;
    /// `cap * tanh(x / cap)`, but not finite where `x` is not.
    fn softcap(&self, x: Self::Rows, cap: f32) -> Result<Self::Rows>;

    /// Applies the per-head RMS norms, applies RoPE to queries and keys, stores any keys
    /// and values in the KV cache, and returns the queries.
    fn rope_and_store_kv(
        &self,
        attention: &Attention<Self>,
        batch: &Self::Batch,
        steps: &mut [Step],
        queries: Self::Rows,
        keys_and_values: Option<[Self::Rows; 2]>,
    ) -> Result<Self::Rows>;
    fn attend(
        &self,
        attention: &Attention<Self>,
        batch: &Self::Batch,
        steps: &[Step],
        queries: &Self::Rows,
    ) -> Result<Self::Rows>;
    /// This and the next also bring each sequence's state up to date.
    fn convolve(
        &self,
        convolution: &Convolution<Self>,
        batch: &Self::Batch,
        steps: &mut [Step],
        x: &Self::Rows,
    ) -> Result<Self::Rows>;
    fn delta_rule(
        &self,
        rule: &DeltaRule<Self>,
        batch: &Self::Batch,
        steps: &mut [Step],
        inputs: &DeltaInputs<Self::Rows>,
    ) -> Result<Self::Rows>;
    /// Sends each row of `x` to the experts with its highest `scores`, and sums what they give.
    fn moe_forward(
        &self,
        experts: &Self::Experts,
        scores: Self::Rows,
        x: &Self::Rows,
    ) -> Result<Self::Rows>;
}
