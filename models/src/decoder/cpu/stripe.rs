//! The inner loops of a matrix product: a stripe of rows against every token.

use super::inputs::{GROUP, Input};
use super::simd::Simd;
use super::tiles::Tile;

/// Rows that one thread takes at a time.
pub const STRIPE: usize = 64;
/// How far ahead of the sum the weights are requested from memory.
const PREFETCH_BYTES: usize = 2048;
const CACHE_LINE: usize = 64;

/// One stripe of rows against every token. `out` has a place for each token's sums.
#[inline(always)]
pub fn sum_stripe<const L: usize, T: Tile<L>, S: Simd<L>>(
    simd: S,
    tiles: &[T],
    across: usize,
    inputs: &[T::Input],
    out: &mut [&mut [f32]],
) {
    let blocks = across * T::WIDTH / T::Input::WIDTH;
    for (x, out) in inputs.chunks(GROUP * blocks).zip(out.chunks_mut(GROUP)) {
        let tokens = x.len() / blocks;
        for (index, band) in tiles.chunks_exact(across).enumerate() {
            let mut sums = [simd.splat(0.0); GROUP];
            // With a constant count, a lone token's sum stays in a register.
            if tokens == 1 {
                let mut sum = [simd.splat(0.0)];
                sum_band(simd, band, x, &mut sum);
                sums[0] = sum[0];
            } else {
                sum_band(simd, band, x, &mut sums[..tokens]);
            }
            for (&sum, out) in sums.iter().zip(&mut *out) {
                // The matrix's last band may have fewer rows than lanes.
                for (out, value) in out[index * L..].iter_mut().zip(&simd.store(sum)) {
                    *out = *value;
                }
            }
        }
    }
}

#[inline(always)]
fn sum_band<const L: usize, T: Tile<L>, S: Simd<L>>(
    simd: S,
    band: &[T],
    x: &[T::Input],
    sums: &mut [S::Floats],
) {
    let inputs_per_tile = sums.len() * (T::WIDTH / T::Input::WIDTH);
    for (index, tile) in band.iter().enumerate() {
        let ahead = std::ptr::from_ref(tile)
            .cast::<u8>()
            .wrapping_add(PREFETCH_BYTES);
        for line in 0..size_of::<T>().div_ceil(CACHE_LINE) {
            simd.prefetch(ahead.wrapping_add(line * CACHE_LINE));
        }
        tile.accumulate(simd, &x[index * inputs_per_tile..][..inputs_per_tile], sums);
    }
}
