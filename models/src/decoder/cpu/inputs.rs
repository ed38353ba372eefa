//! Activations, and the forms in which the matrix kernels read them.

use std::sync::OnceLock;

use rayon::prelude::*;

use super::simd::{Bytes32, Isa, Kernel, Simd};

/// Tokens that pass over a tile together: enough to pay for unpacking it, few enough to stay in
/// the second-level cache.
pub const GROUP: usize = 32;

/// One row of f32 for each token.
pub struct Rows {
    pub values: Vec<f32>,
    pub width: usize,
    // Several matrices read the same rows, so each form is made once.
    bytes: OnceLock<Vec<Bytes32>>,
    floats: OnceLock<Vec<Floats8>>,
}

impl Rows {
    pub fn new(values: Vec<f32>, width: usize) -> Self {
        Self {
            values,
            width,
            bytes: OnceLock::new(),
            floats: OnceLock::new(),
        }
    }

    pub fn count(&self) -> usize {
        self.values.len() / self.width
    }

    pub fn row(&self, index: usize) -> &[f32] {
        &self.values[index * self.width..][..self.width]
    }

    /// The rows in groups of [`GROUP`] tokens; within a group, ordered by block and then by token.
    pub fn as_input<I: Input>(&self, isa: Isa) -> &[I] {
        I::slot(self).get_or_init(|| {
            let blocks = self.width.div_ceil(I::WIDTH);
            let mut inputs = vec![I::default(); blocks * self.count()];
            inputs
                .par_chunks_mut(GROUP * blocks)
                .zip(self.values.par_chunks(GROUP * self.width))
                .for_each(|(inputs, rows)| {
                    isa.run(Convert {
                        rows,
                        width: self.width,
                        inputs,
                    })
                });
            inputs
        })
    }
}

/// A block of one token's activations.
pub trait Input: Clone + Default + Send + Sync {
    const WIDTH: usize;
    fn from_floats(values: &[f32]) -> Self;
    fn slot(rows: &Rows) -> &OnceLock<Vec<Self>>;
}

impl Input for Bytes32 {
    const WIDTH: usize = 32;

    #[inline(always)]
    fn from_floats(floats: &[f32]) -> Self {
        let floats = &floats[..32];
        // Compared as bits, NaN is the largest, so it reaches the logits instead of vanishing.
        let mut largest = 0;
        for value in floats {
            largest = largest.max(value.abs().to_bits());
        }
        let scale = f32::from_bits(largest) / 127.0;
        let inverse = if scale >= f32::MIN_POSITIVE {
            1.0 / scale
        } else {
            0.0
        };
        let mut values = [0; 32];
        for (byte, value) in values.iter_mut().zip(floats) {
            *byte = (value * inverse + super::math::ROUNDER).to_bits() as i8;
        }
        let mut front = 0;
        let mut back = 0;
        for i in 0..16 {
            front += i32::from(values[i]);
            back += i32::from(values[i + 16]);
        }
        Self {
            values,
            scale,
            minus_8_sum: scale * (-8 * (front + back)) as f32,
            minus_32_half_sums: [scale * (-32 * front) as f32, scale * (-32 * back) as f32],
            minus_128_sum: -128 * (front + back),
        }
    }

    fn slot(rows: &Rows) -> &OnceLock<Vec<Self>> {
        &rows.bytes
    }
}

/// Eight activations as they are, padded with zeros at the end of a row.
#[derive(Clone, Default)]
pub struct Floats8(pub [f32; 8]);

impl Input for Floats8 {
    const WIDTH: usize = 8;

    #[inline(always)]
    fn from_floats(values: &[f32]) -> Self {
        let mut padded = [0.0; 8];
        padded[..values.len()].copy_from_slice(values);
        Self(padded)
    }

    fn slot(rows: &Rows) -> &OnceLock<Vec<Self>> {
        &rows.floats
    }
}

struct Convert<'a, I> {
    rows: &'a [f32],
    width: usize,
    inputs: &'a mut [I],
}

impl<I: Input> Kernel for Convert<'_, I> {
    type Output = ();

    #[inline(always)]
    fn run<const L: usize, S: Simd<L>>(self, _: S) {
        let tokens = self.rows.len() / self.width;
        for (token, row) in self.rows.chunks_exact(self.width).enumerate() {
            for (block, values) in row.chunks(I::WIDTH).enumerate() {
                self.inputs[block * tokens + token] = I::from_floats(values);
            }
        }
    }
}
