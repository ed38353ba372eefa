//! Tiles for IQ4_NL and IQ4_XS, whose nibbles are looked up in a codebook.

use half::f16;

use super::inputs::Bytes32;
use super::simd::{Element, LANES, Quads, Simd};
use super::tiles::{Tile, interleave};
use crate::weights::{IQ4_CODEBOOK, iq4_xs_run_scales};

/// Adds 32 columns of weights `scale * IQ4_CODEBOOK[nibble]`.
#[inline(always)]
fn add_run<S: Simd>(
    simd: S,
    nibbles: &[Quads; 4],
    scale: S::Floats,
    x: &[Bytes32],
    sums: &mut [S::Floats],
) {
    let mut weights = [simd.bytes(&nibbles[0]); 8];
    for (i, weight) in weights.iter_mut().enumerate() {
        let indices = simd.bits(simd.bytes(&nibbles[i % 4]), i as u8 / 4 * 4, 15);
        *weight = simd.signed(simd.look_up(&IQ4_CODEBOOK, indices));
    }
    for (x, sum) in x.iter().zip(sums) {
        let dot = simd.dot_i8(&weights, &x.values, x.minus_128_sum);
        *sum = simd.fma(simd.mul(dot, simd.splat(x.scale)), scale, *sum);
    }
}

#[derive(Clone, Default)]
#[repr(C)]
pub struct Iq4Nl {
    scale: [f16; LANES],
    nibbles: [Quads; 4],
}

impl Tile for Iq4Nl {
    type Input = Bytes32;
    const WIDTH: usize = 32;
    const BLOCK_BYTES: usize = 18;

    fn set_row(&mut self, lane: usize, block: &[u8]) {
        self.scale[lane] = f16::from_le(block);
        interleave(&mut self.nibbles, lane, &block[2..]);
    }

    #[inline(always)]
    fn accumulate<S: Simd>(&self, simd: S, x: &[Bytes32], sums: &mut [S::Floats]) {
        add_run(simd, &self.nibbles, simd.load_f16(&self.scale), x, sums);
    }
}

/// Eight runs, each of which multiplies the scale by one of its own.
#[derive(Clone, Default)]
#[repr(C)]
pub struct Iq4Xs {
    scale: [f16; LANES],
    run_scales: [[i8; LANES]; 8],
    nibbles: [[Quads; 4]; 8],
}

impl Tile for Iq4Xs {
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
    fn accumulate<S: Simd>(&self, simd: S, x: &[Bytes32], sums: &mut [S::Floats]) {
        let scale = simd.load_f16(&self.scale);
        let tokens = sums.len();
        for run in 0..8 {
            let scale = simd.mul(scale, simd.load_i8(&self.run_scales[run]));
            let x = &x[run * tokens..][..tokens];
            add_run(simd, &self.nibbles[run], scale, x, sums);
        }
    }
}
