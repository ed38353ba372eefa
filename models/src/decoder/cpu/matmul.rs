//! Weight matrices in memory, and their product with a batch of rows.

use candle_core::quantized::GgmlDType;
use half::{bf16, f16};
use rayon::prelude::*;

use super::inputs::{GROUP, Input, Rows};
use super::iq4::{Iq4Nl, Iq4Xs};
use super::planes::{Q2K, Q3K, Q4_1, Q5_0, Q5_1, Q5K};
use super::simd::{Isa, Kernel, LANES, Simd};
use super::tiles::{Dense, Q4_0, Q4K, Q6K, Q8_0, Tile};
use crate::Result;
use crate::decoder::blocks;
use crate::weights::{Stored, WeightType};

/// Rows that one thread takes at a time.
const STRIPE: usize = 8 * LANES;
/// How far ahead of the sum the weights are requested from memory.
const PREFETCH_BYTES: usize = 2048;
const CACHE_LINE: usize = 64;

pub trait Matrix: Send + Sync {
    /// `x` times the transposed matrix.
    fn multiply(&self, x: &Rows, isa: Isa) -> Rows;
}

pub fn load(stored: &Stored) -> Result<Box<dyn Matrix>> {
    let dtype = match stored.weight_type() {
        WeightType::Iq4Nl => return Tiled::<Iq4Nl>::load(stored),
        WeightType::Iq4Xs => return Tiled::<Iq4Xs>::load(stored),
        WeightType::Ggml(dtype) => dtype,
    };
    match dtype {
        GgmlDType::Q4_0 => Tiled::<Q4_0>::load(stored),
        GgmlDType::Q8_0 => Tiled::<Q8_0>::load(stored),
        GgmlDType::Q4K => Tiled::<Q4K>::load(stored),
        GgmlDType::Q6K => Tiled::<Q6K>::load(stored),
        GgmlDType::F32 => Tiled::<Dense<f32>>::load(stored),
        GgmlDType::F16 => Tiled::<Dense<f16>>::load(stored),
        GgmlDType::BF16 => Tiled::<Dense<bf16>>::load(stored),
        GgmlDType::Q4_1 => Tiled::<Q4_1>::load(stored),
        GgmlDType::Q5_0 => Tiled::<Q5_0>::load(stored),
        GgmlDType::Q5_1 => Tiled::<Q5_1>::load(stored),
        GgmlDType::Q2K => Tiled::<Q2K>::load(stored),
        GgmlDType::Q3K => Tiled::<Q3K>::load(stored),
        GgmlDType::Q5K => Tiled::<Q5K>::load(stored),
        other => Err(blocks::unsupported(other)),
    }
}

struct Tiled<T> {
    tiles: Vec<T>,
    rows: usize,
    /// Tiles that span the matrix's width.
    across: usize,
}

impl<T: Tile> Tiled<T> {
    /// Reads a stripe at a time, so the file's layout is never in memory beside ours.
    fn load(stored: &Stored) -> Result<Box<dyn Matrix>> {
        let rows = stored.rows();
        let across = stored.width().div_ceil(T::WIDTH);
        let mut tiles = vec![T::default(); rows.div_ceil(LANES) * across];
        let stripes = tiles.par_chunks_mut(STRIPE / LANES * across).enumerate();
        stripes.try_for_each(|(stripe, tiles)| -> Result<()> {
            let bytes = stored.blocks(stripe * STRIPE..rows.min((stripe + 1) * STRIPE))?;
            for (index, row) in bytes.chunks_exact(stored.stored_row_bytes()).enumerate() {
                let band = &mut tiles[index / LANES * across..][..across];
                for (tile, block) in band.iter_mut().zip(row.chunks(T::BLOCK_BYTES)) {
                    tile.set_row(index % LANES, block);
                }
            }
            Ok(())
        })?;
        Ok(Box::new(Self {
            tiles,
            rows,
            across,
        }))
    }
}

impl<T: Tile> Matrix for Tiled<T> {
    fn multiply(&self, x: &Rows, isa: Isa) -> Rows {
        let tokens = x.count();
        let inputs = x.as_input::<T::Input>(isa);
        let mut striped = vec![0.0; self.rows.next_multiple_of(STRIPE) * tokens];
        striped
            .par_chunks_mut(STRIPE * tokens)
            .zip(self.tiles.par_chunks(STRIPE / LANES * self.across))
            .for_each(|(out, tiles)| {
                isa.run(Stripe {
                    tiles,
                    across: self.across,
                    inputs,
                    out,
                })
            });
        if tokens == 1 {
            striped.truncate(self.rows);
            return Rows::new(striped, self.rows);
        }
        let mut values = vec![0.0; self.rows * tokens];
        values
            .par_chunks_mut(self.rows)
            .enumerate()
            .for_each(|(token, row)| {
                for (part, stripe) in row.chunks_mut(STRIPE).zip(striped.chunks(STRIPE * tokens)) {
                    part.copy_from_slice(&stripe[token * STRIPE..][..part.len()]);
                }
            });
        Rows::new(values, self.rows)
    }
}

/// One stripe of rows against every token. `out` holds [`STRIPE`] sums for each token.
struct Stripe<'a, T: Tile> {
    tiles: &'a [T],
    across: usize,
    inputs: &'a [T::Input],
    out: &'a mut [f32],
}

impl<T: Tile> Kernel for Stripe<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let blocks = self.across * T::WIDTH / T::Input::WIDTH;
        for (x, out) in self
            .inputs
            .chunks(GROUP * blocks)
            .zip(self.out.chunks_mut(GROUP * STRIPE))
        {
            let tokens = x.len() / blocks;
            for (index, band) in self.tiles.chunks_exact(self.across).enumerate() {
                let out = &mut out[index * LANES..];
                // With a constant count, a lone token's sum stays in a register.
                if tokens == 1 {
                    sum_band(simd, band, x, &mut [simd.splat(0.0)], out);
                } else {
                    sum_band(simd, band, x, &mut [simd.splat(0.0); GROUP][..tokens], out);
                }
            }
        }
    }
}

#[inline(always)]
fn sum_band<S: Simd, T: Tile>(
    simd: S,
    band: &[T],
    x: &[T::Input],
    sums: &mut [S::Floats],
    out: &mut [f32],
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
    for (token, &sum) in sums.iter().enumerate() {
        out[token * STRIPE..][..LANES].copy_from_slice(&simd.store(sum));
    }
}
