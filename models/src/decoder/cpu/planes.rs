//! Tiles for the weight types whose bits do not fill nibbles or bytes, or that have a min for each
//! block.
//!
//! Each weight is `scale * q - min`, with `q` split into a plane of low bits and one of high bits.

use bytemuck::Zeroable;
use candle_core::quantized::GgmlDType;
use half::f16;

use super::runs::{HalvesWithMin, Run, WithMin};
use super::simd::{Bytes32, Quads, Simd};
use super::tiles::Tile;
use crate::decoder::blocks::{Block, EACH_BYTE};

/// `COUNT` bits of each weight, in `N` quads. It covers `32 * N / COUNT` columns.
#[derive(Clone, Zeroable)]
struct Plane<const COUNT: usize, const N: usize, const L: usize>([Quads<L>; N]);

impl<const COUNT: usize, const N: usize, const L: usize> Plane<COUNT, N, L> {
    const PER_BYTE: usize = 8 / COUNT;
    const MASK: u8 = (1 << COUNT) - 1;

    /// Takes the bits of each weight from `lowest` up.
    fn set_row(&mut self, lane: usize, block: &Block, lowest: usize) {
        self.set_quads(lane, &block.quads, lowest);
    }

    fn set_quads(&mut self, lane: usize, weights: &[u32], lowest: usize) {
        for (quads, parts) in self.0.iter_mut().zip(weights.chunks(Self::PER_BYTE)) {
            let mut word = 0;
            for (index, part) in parts.iter().enumerate() {
                word |= (part >> lowest & (u32::from(Self::MASK) * EACH_BYTE)) << (index * COUNT);
            }
            quads[lane] = word.to_le_bytes();
        }
    }

    /// The eight quads of one run of 32 columns.
    #[inline(always)]
    fn run<S: Simd<L>>(&self, simd: S, run: usize) -> [S::Bytes; 8] {
        let packed = &self.0[run * COUNT..][..COUNT];
        let mut weights = [simd.bytes(&packed[0]); 8];
        for (i, weight) in weights.iter_mut().enumerate() {
            let shift = i % Self::PER_BYTE * COUNT;
            *weight = simd.bits(
                simd.bytes(&packed[i / Self::PER_BYTE]),
                shift as u8,
                Self::MASK,
            );
        }
        weights
    }
}

#[inline(always)]
fn join<const L: usize, S: Simd<L>>(
    simd: S,
    mut low: [S::Bytes; 8],
    high: [S::Bytes; 8],
    shift: u8,
) -> [S::Bytes; 8] {
    for (low, high) in low.iter_mut().zip(high) {
        *low = simd.join_bits(*low, high, shift);
    }
    low
}

/// 32 columns of five-bit weights.
#[derive(Clone, Zeroable)]
#[repr(C)]
struct FiveBits<const L: usize> {
    high: Plane<1, 1, L>,
    low: Plane<4, 4, L>,
}

impl<const L: usize> FiveBits<L> {
    /// Takes the block's `run`th 32 columns.
    fn set_row(&mut self, lane: usize, block: &Block, run: usize) {
        let quads = &block.quads[8 * run..];
        self.low.set_quads(lane, quads, 0);
        self.high.set_quads(lane, quads, 4);
    }

    #[inline(always)]
    fn unpack<S: Simd<L>>(&self, simd: S) -> [S::Bytes; 8] {
        // With each half of the high bits in the top nibble, one shift puts a bit in its place.
        let high = simd.bytes(&self.high.0[0]);
        let first_half = simd.bits(high, 0, 15);
        let halves = [simd.join_bits(first_half, first_half, 4), high];
        let mut weights = self.low.run(simd, 0);
        for (i, weight) in weights.iter_mut().enumerate() {
            let fifth = simd.bits(halves[i / 4], i as u8 % 4, 16);
            *weight = simd.join_bits(*weight, fifth, 0);
        }
        weights
    }
}

fn unpacked(dtype: GgmlDType, bytes: &[u8]) -> Block {
    let mut block = Block::default();
    block.unpack(dtype.into(), bytes);
    block
}

fn set_runs<const L: usize>(runs: &mut [[i8; L]; 16], lane: usize, values: [u8; 16]) {
    for (run, value) in runs.iter_mut().zip(values) {
        run[lane] = value as i8;
    }
}

/// Weights `scale * nibble + min`.
#[derive(Clone, Zeroable)]
pub struct Q4_1<const L: usize> {
    scale: [f16; L],
    min: [f16; L],
    low: Plane<4, 4, L>,
}

impl<const L: usize> Tile<L> for Q4_1<L> {
    type Input = Bytes32;
    const WIDTH: usize = 32;
    const BLOCK_BYTES: usize = 20;

    fn set_row(&mut self, lane: usize, bytes: &[u8]) {
        let block = unpacked(GgmlDType::Q4_1, bytes);
        self.scale[lane] = block.scale;
        self.min[lane] = block.min;
        self.low.set_row(lane, &block, 0);
    }

    #[inline(always)]
    fn accumulate<S: Simd<L>>(&self, simd: S, x: &[Bytes32], sums: &mut [S::Floats]) {
        let eighth = simd.mul(simd.load_f16(&self.min), simd.splat(-0.125));
        let weights = self.low.run(simd, 0);
        let scale = simd.load_f16(&self.scale);
        WithMin::<4, L, S> {
            weights,
            scale,
            eighth,
        }
        .add_to_all(simd, x, sums);
    }
}

/// Weights `scale * (five_bits - 16)`.
#[derive(Clone, Zeroable)]
pub struct Q5_0<const L: usize> {
    scale: [f16; L],
    weights: FiveBits<L>,
}

impl<const L: usize> Q5_0<L> {
    fn set_block(&mut self, lane: usize, block: &Block) {
        self.scale[lane] = block.scale;
        self.weights.set_row(lane, block, 0);
    }

    #[inline(always)]
    fn add<S: Simd<L>>(&self, simd: S, eighth: S::Floats, x: &[Bytes32], sums: &mut [S::Floats]) {
        let weights = self.weights.unpack(simd);
        let scale = simd.load_f16(&self.scale);
        WithMin::<5, L, S> {
            weights,
            scale,
            eighth,
        }
        .add_to_all(simd, x, sums);
    }
}

impl<const L: usize> Tile<L> for Q5_0<L> {
    type Input = Bytes32;
    const WIDTH: usize = 32;
    const BLOCK_BYTES: usize = 22;

    fn set_row(&mut self, lane: usize, bytes: &[u8]) {
        self.set_block(lane, &unpacked(GgmlDType::Q5_0, bytes));
    }

    #[inline(always)]
    fn accumulate<S: Simd<L>>(&self, simd: S, x: &[Bytes32], sums: &mut [S::Floats]) {
        self.add(
            simd,
            simd.mul(simd.load_f16(&self.scale), simd.splat(2.0)),
            x,
            sums,
        );
    }
}

/// Weights `scale * five_bits + min`.
#[derive(Clone, Zeroable)]
pub struct Q5_1<const L: usize> {
    min: [f16; L],
    rest: Q5_0<L>,
}

impl<const L: usize> Tile<L> for Q5_1<L> {
    type Input = Bytes32;
    const WIDTH: usize = 32;
    const BLOCK_BYTES: usize = 24;

    fn set_row(&mut self, lane: usize, bytes: &[u8]) {
        let block = unpacked(GgmlDType::Q5_1, bytes);
        self.min[lane] = block.min;
        self.rest.set_block(lane, &block);
    }

    #[inline(always)]
    fn accumulate<S: Simd<L>>(&self, simd: S, x: &[Bytes32], sums: &mut [S::Floats]) {
        self.rest.add(
            simd,
            simd.mul(simd.load_f16(&self.min), simd.splat(-0.125)),
            x,
            sums,
        );
    }
}

/// Eight runs of 32 weights, each `scale * run_scale * five_bits - min * run_min`.
#[derive(Clone, Zeroable)]
#[repr(C)]
pub struct Q5K<const L: usize> {
    scale: [f16; L],
    min: [f16; L],
    runs: [[i8; L]; 16],
    weights: [FiveBits<L>; 8],
}

impl<const L: usize> Tile<L> for Q5K<L> {
    type Input = Bytes32;
    const WIDTH: usize = 256;
    const BLOCK_BYTES: usize = 176;

    fn set_row(&mut self, lane: usize, bytes: &[u8]) {
        let block = unpacked(GgmlDType::Q5K, bytes);
        self.scale[lane] = block.scale;
        self.min[lane] = block.min;
        set_runs(&mut self.runs, lane, block.runs);
        for (run, weights) in self.weights.iter_mut().enumerate() {
            weights.set_row(lane, &block, run);
        }
    }

    #[inline(always)]
    fn accumulate<S: Simd<L>>(&self, simd: S, x: &[Bytes32], sums: &mut [S::Floats]) {
        let scale = simd.load_f16(&self.scale);
        let eighth = simd.mul(simd.load_f16(&self.min), simd.splat(0.125));
        let tokens = sums.len();
        for run in 0..8 {
            let x = &x[run * tokens..][..tokens];
            let weights = self.weights[run].unpack(simd);
            let scale = simd.mul(scale, simd.load_i8(&self.runs[run]));
            let eighth = simd.mul(eighth, simd.load_i8(&self.runs[8 + run]));
            WithMin::<5, L, S> {
                weights,
                scale,
                eighth,
            }
            .add_to_all(simd, x, sums);
        }
    }
}

/// Sixteen runs of 16 weights, each `scale * run_scale * two_bits - min * run_min`.
#[derive(Clone, Zeroable)]
pub struct Q2K<const L: usize> {
    scale: [f16; L],
    min: [f16; L],
    run_scales: [[i8; L]; 16],
    run_mins: [[i8; L]; 16],
    low: Plane<2, 16, L>,
}

impl<const L: usize> Tile<L> for Q2K<L> {
    type Input = Bytes32;
    const WIDTH: usize = 256;
    const BLOCK_BYTES: usize = 84;

    fn set_row(&mut self, lane: usize, bytes: &[u8]) {
        let block = unpacked(GgmlDType::Q2K, bytes);
        self.scale[lane] = block.scale;
        self.min[lane] = block.min;
        set_runs(&mut self.run_scales, lane, block.runs.map(|both| both & 15));
        set_runs(&mut self.run_mins, lane, block.runs.map(|both| both >> 4));
        self.low.set_row(lane, &block, 0);
    }

    #[inline(always)]
    fn accumulate<S: Simd<L>>(&self, simd: S, x: &[Bytes32], sums: &mut [S::Floats]) {
        let scale = simd.load_f16(&self.scale);
        let offset = simd.mul(simd.load_f16(&self.min), simd.splat(1.0 / 32.0));
        for (run, x) in x.chunks_exact(sums.len()).enumerate() {
            let mut factors = [[scale, offset]; 2];
            for (half, [scale, offset]) in factors.iter_mut().enumerate() {
                *scale = simd.mul(*scale, simd.load_i8(&self.run_scales[2 * run + half]));
                *offset = simd.mul(*offset, simd.load_i8(&self.run_mins[2 * run + half]));
            }
            let weights = self.low.run(simd, run);
            HalvesWithMin { weights, factors }.add_to_all(simd, x, sums);
        }
    }
}

/// Sixteen runs of 16 weights, each `scale * run_scale * (three_bits - 4)`.
#[derive(Clone, Zeroable)]
pub struct Q3K<const L: usize> {
    scale: [f16; L],
    run_scales: [[i8; L]; 16],
    low: Plane<2, 16, L>,
    high: Plane<1, 8, L>,
}

impl<const L: usize> Tile<L> for Q3K<L> {
    type Input = Bytes32;
    const WIDTH: usize = 256;
    const BLOCK_BYTES: usize = 110;

    fn set_row(&mut self, lane: usize, bytes: &[u8]) {
        let block = unpacked(GgmlDType::Q3K, bytes);
        self.scale[lane] = block.scale;
        set_runs(&mut self.run_scales, lane, block.runs);
        self.low.set_row(lane, &block, 0);
        self.high.set_row(lane, &block, 2);
    }

    #[inline(always)]
    fn accumulate<S: Simd<L>>(&self, simd: S, x: &[Bytes32], sums: &mut [S::Floats]) {
        let scale = simd.load_f16(&self.scale);
        for (run, x) in x.chunks_exact(sums.len()).enumerate() {
            let mut factors = [[scale; 2]; 2];
            for (half, [scale, offset]) in factors.iter_mut().enumerate() {
                *scale = simd.mul(*scale, simd.load_i8(&self.run_scales[2 * run + half]));
                *offset = simd.mul(*scale, simd.splat(0.125));
            }
            let weights = join(simd, self.low.run(simd, run), self.high.run(simd, run), 2);
            HalvesWithMin { weights, factors }.add_to_all(simd, x, sums);
        }
    }
}
