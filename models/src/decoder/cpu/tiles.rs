//! Weight blocks of `L` rows side by side, and how each type is unpacked.
//!
//! A tile holds the same bits as `L` GGUF blocks, reordered so that each vector lane works on
//! one row. A row's sum therefore runs over its blocks from left to right, whatever else is in
//! the batch.

use bytemuck::Zeroable;
use half::f16;

use super::inputs::{Floats8, Input};
use super::runs::{Centred, CentredHalves, Run, Signed, WithMin};
use super::simd::{Bytes32, Element, Quads, Simd};
use crate::decoder::blocks::run_scales_and_mins;

pub trait Tile<const L: usize>: Clone + Zeroable + Send + Sync + 'static {
    type Input: Input;
    /// Columns covered.
    const WIDTH: usize;
    /// Bytes that one row's share takes in a file.
    const BLOCK_BYTES: usize;

    fn set_row(&mut self, lane: usize, block: &[u8]);

    /// Adds this tile's share to `sums`, one for each token. `x` holds the tokens' first input
    /// block, then their second, and so on.
    fn accumulate<S: Simd<L>>(&self, simd: S, x: &[Self::Input], sums: &mut [S::Floats]);
}

pub fn interleave<const L: usize>(quads: &mut [Quads<L>], lane: usize, bytes: &[u8]) {
    for (quads, four) in quads.iter_mut().zip(bytes.as_chunks::<4>().0) {
        quads[lane] = *four;
    }
}

/// Weights `scale * (nibble - 8)`.
#[derive(Clone, Zeroable)]
#[repr(C)]
pub struct Q4_0<const L: usize> {
    scale: [f16; L],
    nibbles: [Quads<L>; 4],
}

impl<const L: usize> Tile<L> for Q4_0<L> {
    type Input = Bytes32;
    const WIDTH: usize = 32;
    const BLOCK_BYTES: usize = 18;

    fn set_row(&mut self, lane: usize, block: &[u8]) {
        self.scale[lane] = f16::from_le(block);
        interleave(&mut self.nibbles, lane, &block[2..]);
    }

    #[inline(always)]
    fn accumulate<S: Simd<L>>(&self, simd: S, x: &[Bytes32], sums: &mut [S::Floats]) {
        let mut weights = [simd.bytes(&self.nibbles[0]); 8];
        for (i, quads) in self.nibbles.iter().enumerate() {
            weights[i] = simd.bits(simd.bytes(quads), 0, 15);
            weights[i + 4] = simd.bits(simd.bytes(quads), 4, 15);
        }
        let scale = simd.load_f16(&self.scale);
        Centred { weights, scale }.add_to_all(simd, x, sums);
    }
}

/// Weights `scale * byte`.
#[derive(Clone, Zeroable)]
#[repr(C)]
pub struct Q8_0<const L: usize> {
    scale: [f16; L],
    bytes: [Quads<L>; 8],
}

impl<const L: usize> Tile<L> for Q8_0<L> {
    type Input = Bytes32;
    const WIDTH: usize = 32;
    const BLOCK_BYTES: usize = 34;

    fn set_row(&mut self, lane: usize, block: &[u8]) {
        self.scale[lane] = f16::from_le(block);
        interleave(&mut self.bytes, lane, &block[2..]);
    }

    #[inline(always)]
    fn accumulate<S: Simd<L>>(&self, simd: S, x: &[Bytes32], sums: &mut [S::Floats]) {
        let mut weights = [simd.bytes(&self.bytes[0]); 8];
        for (weight, quads) in weights.iter_mut().zip(&self.bytes) {
            *weight = simd.signed(simd.bytes(quads));
        }
        let scale = simd.load_f16(&self.scale);
        Signed { weights, scale }.add_to_all(simd, x, sums);
    }
}

/// Eight runs of 32 weights, each `scale * run_scale * nibble - min * run_min`.
#[derive(Clone, Zeroable)]
#[repr(C)]
pub struct Q4K<const L: usize> {
    scale: [f16; L],
    min: [f16; L],
    run_scales: [[i8; L]; 8],
    run_mins: [[i8; L]; 8],
    nibbles: [Quads<L>; 32],
}

impl<const L: usize> Q4K<L> {
    #[inline(always)]
    fn add_run<S: Simd<L>>(
        &self,
        simd: S,
        run: usize,
        shift: u8,
        x: &[Bytes32],
        sums: &mut [S::Floats],
    ) {
        let mut weights = [simd.bytes(&self.nibbles[0]); 8];
        for (weight, quads) in weights.iter_mut().zip(&self.nibbles[8 * (run / 2)..][..8]) {
            *weight = simd.bits(simd.bytes(quads), shift, 15);
        }
        let scale = simd.mul(
            simd.load_f16(&self.scale),
            simd.load_i8(&self.run_scales[run]),
        );
        let eighth = simd.mul(simd.load_f16(&self.min), simd.splat(0.125));
        let eighth = simd.mul(eighth, simd.load_i8(&self.run_mins[run]));
        let x = &x[run * sums.len()..];
        WithMin::<4, L, S> {
            weights,
            scale,
            eighth,
        }
        .add_to_all(simd, x, sums);
    }
}

impl<const L: usize> Tile<L> for Q4K<L> {
    type Input = Bytes32;
    const WIDTH: usize = 256;
    const BLOCK_BYTES: usize = 144;

    fn set_row(&mut self, lane: usize, block: &[u8]) {
        self.scale[lane] = f16::from_le(block);
        self.min[lane] = f16::from_le(&block[2..]);
        let runs = run_scales_and_mins(&block[4..16]);
        for run in 0..8 {
            self.run_scales[run][lane] = runs[run] as i8;
            self.run_mins[run][lane] = runs[8 + run] as i8;
        }
        interleave(&mut self.nibbles, lane, &block[16..]);
    }

    #[inline(always)]
    fn accumulate<S: Simd<L>>(&self, simd: S, x: &[Bytes32], sums: &mut [S::Floats]) {
        for pair in 0..4 {
            self.add_run(simd, 2 * pair, 0, x, sums);
            self.add_run(simd, 2 * pair + 1, 4, x, sums);
        }
    }
}

/// Sixteen runs of 16 weights, each `scale * run_scale * (six_bits - 32)`.
#[derive(Clone, Zeroable)]
#[repr(C)]
pub struct Q6K<const L: usize> {
    scale: [f16; L],
    run_scales: [[i8; L]; 16],
    low_nibbles: [Quads<L>; 32],
    high_bits: [Quads<L>; 16],
}

impl<const L: usize> Q6K<L> {
    /// Adds 32 columns: quarter `quarter` of half `half` of the tile.
    #[inline(always)]
    fn add_quarter<S: Simd<L>>(
        &self,
        simd: S,
        half: usize,
        quarter: u8,
        x: &[Bytes32],
        sums: &mut [S::Floats],
    ) {
        let low = &self.low_nibbles[16 * half + 8 * usize::from(quarter % 2)..][..8];
        let high = &self.high_bits[8 * half..][..8];
        let mut weights = [simd.bytes(&low[0]); 8];
        for (i, weight) in weights.iter_mut().enumerate() {
            *weight = simd.join_bits(
                simd.bits(simd.bytes(&low[i]), quarter / 2 * 4, 15),
                simd.bits(simd.bytes(&high[i]), quarter * 2, 3),
                4,
            );
        }
        let block = 4 * half + usize::from(quarter);
        let scale = simd.load_f16(&self.scale);
        let front_scale = simd.mul(scale, simd.load_i8(&self.run_scales[2 * block]));
        let back_scale = simd.mul(scale, simd.load_i8(&self.run_scales[2 * block + 1]));
        let scales = [front_scale, back_scale];
        let x = &x[block * sums.len()..];
        CentredHalves { weights, scales }.add_to_all(simd, x, sums);
    }
}

impl<const L: usize> Tile<L> for Q6K<L> {
    type Input = Bytes32;
    const WIDTH: usize = 256;
    const BLOCK_BYTES: usize = 210;

    fn set_row(&mut self, lane: usize, block: &[u8]) {
        interleave(&mut self.low_nibbles, lane, &block[..128]);
        interleave(&mut self.high_bits, lane, &block[128..192]);
        for (scales, &scale) in self.run_scales.iter_mut().zip(&block[192..208]) {
            scales[lane] = scale as i8;
        }
        self.scale[lane] = f16::from_le(&block[208..]);
    }

    #[inline(always)]
    fn accumulate<S: Simd<L>>(&self, simd: S, x: &[Bytes32], sums: &mut [S::Floats]) {
        for half in 0..2 {
            self.add_quarter(simd, half, 0, x, sums);
            self.add_quarter(simd, half, 1, x, sums);
            self.add_quarter(simd, half, 2, x, sums);
            self.add_quarter(simd, half, 3, x, sums);
        }
    }
}

/// Eight columns of unquantised weights, which stay in their stored width and multiply in f32.
#[derive(Clone, Zeroable)]
pub struct Dense<E, const L: usize>([[E; L]; 8]);

impl<E: Element, const L: usize> Tile<L> for Dense<E, L> {
    type Input = Floats8;
    const WIDTH: usize = 8;
    const BLOCK_BYTES: usize = 8 * size_of::<E>();

    fn set_row(&mut self, lane: usize, block: &[u8]) {
        for (column, bytes) in self.0.iter_mut().zip(block.chunks_exact(size_of::<E>())) {
            column[lane] = E::from_le(bytes);
        }
    }

    #[inline(always)]
    fn accumulate<S: Simd<L>>(&self, simd: S, x: &[Floats8], sums: &mut [S::Floats]) {
        let mut weights = [simd.splat(0.0); 8];
        for (weight, column) in weights.iter_mut().zip(&self.0) {
            *weight = E::load(simd, column);
        }
        for (x, sum) in x.iter().zip(sums) {
            let mut part = simd.mul(weights[0], simd.splat(x.0[0]));
            for (&weight, &x) in weights.iter().zip(&x.0).skip(1) {
                part = simd.fma(weight, simd.splat(x), part);
            }
            *sum = simd.add(*sum, part);
        }
    }
}
