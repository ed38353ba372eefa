//! The operations of a backend that fuses none: the CPU's kernels, and candle.

use std::ops::Range;

use super::ops::{Activation, DeltaInputs};
use crate::Result;
use crate::arch::{DeltaNet, Heads};
use crate::weights::Stored;

/// One sequence's share of a batch. Spans take consecutive rows, in order.
pub struct Span<'a, Page> {
    pub positions: Range<usize>,
    /// The pages that those positions see in one layer, and the number of the first.
    pub pages: Vec<&'a Page>,
    pub first_page: usize,
}

impl<'a, Page> Span<'a, Page> {
    pub fn page(&self, number: usize) -> &'a Page {
        self.pages[number - self.first_page]
    }
}

/// One sequence's rows in a batch, and one slot of its recurrent state, which is a single row.
pub struct Carried<'a, Rows> {
    pub rows: Range<usize>,
    pub state: &'a mut Rows,
}

/// The small operations from which `unfused` builds [`Ops`](super::ops::Ops).
pub trait Primitives: Send + Sync + 'static {
    /// A row of f32 for each token.
    type Rows: Send + Sync;
    type Matrix: Send + Sync;
    /// One layer's keys and values for [`Self::PAGE_TOKENS`] consecutive tokens.
    type Page: Send + Sync + 'static;
    const PAGE_TOKENS: usize;

    fn matrix(&self, stored: &Stored) -> Result<Self::Matrix>;
    fn upload(&self, values: Vec<f32>, width: usize) -> Result<Self::Rows>;
    fn download(&self, x: Self::Rows) -> Result<Vec<Vec<f32>>>;

    /// `x` times the transposed weights.
    fn matmul(&self, x: &Self::Rows, weights: &Self::Matrix) -> Result<Self::Rows>;
    /// RMS norm over each run of values as long as `weight`, which is a single row.
    fn norm(&self, x: &Self::Rows, weight: &Self::Rows, eps: f32) -> Result<Self::Rows>;
    /// NeoX-style RoPE: rotates each head's dimension `d` with `d + half`, where `half`
    /// is the width of `cos` and `sin`.
    fn rope(&self, x: Self::Rows, cos: &Self::Rows, sin: &Self::Rows) -> Result<Self::Rows>;
    /// `activation(gate) * up`.
    fn gate(&self, activation: Activation, gate: Self::Rows, up: &Self::Rows)
    -> Result<Self::Rows>;
    fn add(&self, x: Self::Rows, other: &Self::Rows) -> Result<Self::Rows>;
    /// Adds the single row `bias` to every row.
    fn add_bias(&self, x: Self::Rows, bias: &Self::Rows) -> Result<Self::Rows>;
    fn scale(&self, x: Self::Rows, factor: f32) -> Result<Self::Rows>;
    /// `cap * tanh(x / cap)`, but not finite where `x` is not.
    fn softcap(&self, x: Self::Rows, cap: f32) -> Result<Self::Rows>;

    fn take_rows(&self, x: &Self::Rows, rows: &[u32]) -> Result<Self::Rows>;
    fn take_columns(&self, x: &Self::Rows, columns: Range<usize>) -> Result<Self::Rows>;
    /// `x[rows[i]] += other[i] * weights[i]`.
    fn add_to_rows(
        &self,
        x: Self::Rows,
        rows: &[u32],
        other: &Self::Rows,
        weights: &[f32],
    ) -> Result<Self::Rows>;

    fn new_page(&self, heads: &Heads) -> Result<Self::Page>;
    fn copy_page(&self, page: &Self::Page) -> Result<Self::Page>;
    /// Writes `rows` of the keys and the values into the page, from its token `at`.
    fn store(
        &self,
        page: &mut Self::Page,
        at: usize,
        kv: [&Self::Rows; 2],
        rows: Range<usize>,
    ) -> Result<()>;
    fn attend(
        &self,
        q: &Self::Rows,
        spans: &[Span<Self::Page>],
        heads: &Heads,
    ) -> Result<Self::Rows>;

    /// As [`Convolution`](super::ops::Convolution) says.
    fn convolve(
        &self,
        x: &Self::Rows,
        weights: &Self::Rows,
        has_silu: bool,
        sequences: Vec<Carried<Self::Rows>>,
    ) -> Result<Self::Rows>;
    /// As [`DeltaRule`](super::ops::DeltaRule) says. `decay` is its rates and its biases.
    fn delta_rule(
        &self,
        net: &DeltaNet,
        decay: [&Self::Rows; 2],
        inputs: &DeltaInputs<Self::Rows>,
        sequences: Vec<Carried<Self::Rows>>,
    ) -> Result<Self::Rows>;
}
