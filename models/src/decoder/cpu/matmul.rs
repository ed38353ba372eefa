//! Weight matrices in memory, and their product with a batch of rows.

use candle_core::quantized::GgmlDType;
use half::{bf16, f16};
use rayon::prelude::*;

use super::inputs::Rows;
use super::iq4::{Iq4Nl, Iq4Xs};
use super::planes::{Q2K, Q3K, Q4_1, Q5_0, Q5_1, Q5K};
use super::simd::{Isa, Kernel, Simd};
use super::stripe::{STRIPE, sum_stripe};
use super::tiles::{Dense, Q4_0, Q4K, Q6K, Q8_0, Tile};
use crate::Result;
use crate::decoder::blocks;
use crate::weights::{Stored, WeightType};

pub trait Matrix: Send + Sync {
    /// `x` times the transposed matrix.
    fn multiply(&self, x: &Rows) -> Rows;
}

/// Lays the weights out in tiles as wide as this instruction set's vectors.
pub fn load(stored: &Stored, isa: Isa) -> Result<Box<dyn Matrix>> {
    isa.run(Load { stored, isa })
}

struct Load<'a> {
    stored: &'a Stored,
    isa: Isa,
}

impl Kernel for Load<'_> {
    type Output = Result<Box<dyn Matrix>>;

    fn run<const L: usize, S: Simd<L>>(self, simd: S) -> Self::Output {
        let dtype = match self.stored.weight_type() {
            WeightType::Iq4Nl => return self.tiled::<L, Iq4Nl<L>>(simd),
            WeightType::Iq4Xs => return self.tiled::<L, Iq4Xs<L>>(simd),
            WeightType::Ggml(dtype) => dtype,
        };
        match dtype {
            GgmlDType::Q4_0 => self.tiled::<L, Q4_0<L>>(simd),
            GgmlDType::Q8_0 => self.tiled::<L, Q8_0<L>>(simd),
            GgmlDType::Q4K => self.tiled::<L, Q4K<L>>(simd),
            GgmlDType::Q6K => self.tiled::<L, Q6K<L>>(simd),
            GgmlDType::F32 => self.tiled::<L, Dense<f32, L>>(simd),
            GgmlDType::F16 => self.tiled::<L, Dense<f16, L>>(simd),
            GgmlDType::BF16 => self.tiled::<L, Dense<bf16, L>>(simd),
            GgmlDType::Q4_1 => self.tiled::<L, Q4_1<L>>(simd),
            GgmlDType::Q5_0 => self.tiled::<L, Q5_0<L>>(simd),
            GgmlDType::Q5_1 => self.tiled::<L, Q5_1<L>>(simd),
            GgmlDType::Q2K => self.tiled::<L, Q2K<L>>(simd),
            GgmlDType::Q3K => self.tiled::<L, Q3K<L>>(simd),
            GgmlDType::Q5K => self.tiled::<L, Q5K<L>>(simd),
            other => Err(blocks::unsupported(other)),
        }
    }
}

impl Load<'_> {
    fn tiled<const L: usize, T: Tile<L>>(self, simd: impl Simd<L>) -> Result<Box<dyn Matrix>> {
        let across = self.stored.width().div_ceil(T::WIDTH);
        Ok(Box::new(Tiled {
            tiles: read_tiles::<L, T>(self.stored, across)?,
            rows: self.stored.rows(),
            across,
            isa: self.isa,
            simd,
        }))
    }
}

/// Reads a stripe at a time, so the file's layout is never in memory beside ours.
fn read_tiles<const L: usize, T: Tile<L>>(stored: &Stored, across: usize) -> Result<Vec<T>> {
    let rows = stored.rows();
    let mut tiles = vec![T::zeroed(); rows.div_ceil(L) * across];
    let stripes = tiles.par_chunks_mut(STRIPE / L * across).enumerate();
    stripes.try_for_each(|(stripe, tiles)| -> Result<()> {
        let bytes = stored.blocks(stripe * STRIPE..rows.min((stripe + 1) * STRIPE))?;
        for (index, row) in bytes.chunks_exact(stored.stored_row_bytes()).enumerate() {
            let band = &mut tiles[index / L * across..][..across];
            for (tile, block) in band.iter_mut().zip(row.chunks(T::BLOCK_BYTES)) {
                tile.set_row(index % L, block);
            }
        }
        Ok(())
    })?;
    Ok(tiles)
}

struct Tiled<const L: usize, T, S> {
    tiles: Vec<T>,
    rows: usize,
    /// Tiles that span the matrix's width.
    across: usize,
    isa: Isa,
    /// The same instruction set, as a type.
    simd: S,
}

impl<const L: usize, T: Tile<L>, S: Simd<L>> Matrix for Tiled<L, T, S> {
    fn multiply(&self, x: &Rows) -> Rows {
        let tokens = x.count();
        let inputs = x.as_input::<T::Input>(self.isa);
        let mut values = vec![0.0; self.rows * tokens];
        let mut outputs = by_stripe(&mut values, self.rows);
        let stripes = self.tiles.par_chunks(STRIPE / L * self.across);
        // Cores differ in speed from moment to moment, so any stripe may go to any thread.
        let stripes = stripes.zip(outputs.par_chunks_mut(tokens)).with_max_len(1);
        stripes.for_each(|(tiles, out)| {
            self.simd.vectorize(
                #[inline(always)]
                || sum_stripe(self.simd, tiles, self.across, inputs, out),
            );
        });
        Rows::new(values, self.rows)
    }
}

/// Each stripe's part of each token's row: all the parts of the first stripe, then those of the next.
fn by_stripe(values: &mut [f32], width: usize) -> Vec<&mut [f32]> {
    let mut rows: Vec<_> = values
        .chunks_mut(width)
        .map(|row| row.chunks_mut(STRIPE))
        .collect();
    let stripes = width.div_ceil(STRIPE);
    let mut parts = Vec::with_capacity(stripes * rows.len());
    for _ in 0..stripes {
        parts.extend(rows.iter_mut().filter_map(Iterator::next));
    }
    parts
}
