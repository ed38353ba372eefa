//! Tiles for IQ4_NL and IQ4_XS, whose nibbles are looked up in a codebook.

use bytemuck::Zeroable;
use half::f16;

use super::runs::{Run, Signed};
use super::simd::{Bytes32, Element, Quads, Simd};
use super::tiles::{Tile, interleave};
use crate::weights::{IQ4_CODEBOOK, iq4_xs_run_scales};

/// Adds 32 columns of weights `scale * IQ4_CODEBOOK[nibble]`.
#[inline(always)]
fn add_run<const L: usize, S: Simd<L>>(
    simd: S,
    nibbles: &[Quads<L>; 4],
    scale: S::Floats,
    x: &[Bytes32],
    sums: &mut [S::Floats],
) {
    let mut weights = [simd.bytes(&nibbles[0]); 8];
    for (i, weight) in weights.iter_mut().enumerate() {
        let indices = simd.bits(simd.bytes(&nibbles[i % 4]), i as u8 / 4 * 4, 15);
        *weight = simd.signed(simd.look_up(&IQ4_CODEBOOK, indices));
    }
    Signed { weights, scale }.add_to_all(simd, x, sums);
}

#[derive(Clone, Zeroable)]
#[repr(C)]
pub struct Iq4Nl<const L: usize> {
    scale: [f16; L],
    nibbles: [Quads<L>; 4],
}

impl<const L: usize> Tile<L> for Iq4Nl<L> {
    type Input = Bytes32;
    const WIDTH: usize = 32;
    const BLOCK_BYTES: usize = 18;

    fn set_row(&mut self, lane: usize, block: &[u8]) {
        self.scale[lane] = f16::from_le(block);
        interleave(&mut self.nibbles, lane, &block[2..]);
    }

    #[inline(always)]
    fn accumulate<S: Simd<L>>(&self, simd: S, x: &[Bytes32], sums: &mut [S::Floats]) {
        add_run(simd, &self.nibbles, simd.load_f16(&self.scale), x, sums);
    }
}

/// Eight runs, each of which multiplies the scale by one of its own.
#[derive(Clone, Zeroable)]
#[repr(C)]
pub struct Iq4Xs<const L: usize> {
    scale: [f16; L],
    run_scales: [[i8; L]; 8],
    nibbles: [[Quads<L>; 4]; 8],
}

impl<const L: usize> Tile<L> for Iq4Xs<L> {
    type Input = Bytes32;
    const WIDTH: usize = 256;
    const BLOCK_BYTES: usize = 136;

    fn set_row(&mut self, lane: usize, block: &[u8]) {
        self.scale[lane] = f16::from_le(block);
        for (scales, scale) in self.run_scales.iter_mut().zip(iq4_xs_run_scales(block)) {
            scales[lane] = scale;
        }
        interleave(self.nibbles.as_flattened_mut(), lane, &block[8..]);
    }

    #[inline(always)]
    fn accumulate<S: Simd<L>>(&self, simd: S, x: &[Bytes32], sums: &mut [S::Floats]) {
        let scale = simd.load_f16(&self.scale);
        let tokens = sums.len();
        for run in 0..8 {
            let scale = simd.mul(scale, simd.load_i8(&self.run_scales[run]));
            let x = &x[run * tokens..][..tokens];
            add_run(simd, &self.nibbles[run], scale, x, sums);
        }
    }
}
