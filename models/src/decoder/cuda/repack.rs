//! Weights in the layouts of `kernels/tiles.h` and `kernels/dense.cu`.

use candle_core::quantized::GgmlDType;

use crate::Result;
use crate::decoder::blocks::{self, Block, EACH_BYTE};
use crate::weights::WeightType;

const WARP: usize = 32;
/// Matrices are padded with zeros to a multiple of this many rows, so that no kernel checks a row's
/// bounds.
pub const BAND_ROWS: usize = 32;
const TILE_ROWS: usize = 16;

#[derive(Clone, Copy)]
pub enum Tiling {
    Dense { element_bytes: usize },
    Quantised(Planes),
}

#[derive(Clone, Copy)]
pub struct Planes {
    weight_type: WeightType,
    low_bits: usize,
    high_bits: usize,
    /// Runs of 32 columns in a tile.
    blocks: usize,
}

impl Tiling {
    pub fn of(weight_type: WeightType) -> Result<Self> {
        use GgmlDType::*;
        // An I-quant has the planes of the type with its blocks.
        let dtype = weight_type.nearest();
        let (low_bits, high_bits) = match dtype {
            F32 | F16 | BF16 => {
                return Ok(Self::Dense {
                    element_bytes: dtype.type_size(),
                });
            }
            Q2K => (2, 0),
            Q3K => (2, 1),
            Q4_0 | Q4_1 | Q4K => (4, 0),
            Q5_0 | Q5_1 | Q5K => (4, 1),
            Q6K => (4, 2),
            Q8_0 => (8, 0),
            other => return Err(blocks::unsupported(other)),
        };
        let blocks = if dtype.block_size() == 32 { 2 } else { 8 };
        Ok(Self::Quantised(Planes {
            weight_type,
            low_bits,
            high_bits,
            blocks,
        }))
    }

    /// Tiles that span a matrix of this width.
    pub fn tiles(self, width: usize) -> usize {
        match self {
            Self::Dense { .. } => width.div_ceil(8),
            Self::Quantised(planes) => width.div_ceil(32 * planes.blocks),
        }
    }

    /// What [`BAND_ROWS`] rows take.
    pub fn band_bytes(self, width: usize) -> usize {
        match self {
            Self::Dense { element_bytes } => self.tiles(width) * 8 * element_bytes * BAND_ROWS,
            Self::Quantised(planes) => {
                self.tiles(width) * planes.tile_bytes() * (BAND_ROWS / TILE_ROWS)
            }
        }
    }

    /// Puts a row, as its file has it, into a band that began as zeros.
    pub fn set_row(self, band: &mut [u8], index: usize, row: &[u8]) {
        match self {
            Self::Dense { .. } => {
                for (vector, bytes) in row.chunks(16).enumerate() {
                    band[16 * (vector * BAND_ROWS + index)..][..bytes.len()].copy_from_slice(bytes);
                }
            }
            Self::Quantised(planes) => {
                let half = band.len() / 2;
                planes.set_row(
                    &mut band[index / TILE_ROWS * half..][..half],
                    index % TILE_ROWS,
                    row,
                );
            }
        }
    }
}

impl Planes {
    fn plane_bytes(self, bits: usize) -> usize {
        TILE_ROWS * self.blocks * 32 * bits / 8
    }

    fn has_runs(self) -> bool {
        self.blocks == 8
    }

    fn has_block_mins(self) -> bool {
        matches!(
            self.weight_type.nearest(),
            GgmlDType::Q4_1 | GgmlDType::Q5_1
        )
    }

    fn tile_bytes(self) -> usize {
        let halves = if self.has_block_mins() { 4 } else { 2 };
        let runs = if self.has_runs() { 16 } else { 0 };
        self.plane_bytes(self.low_bits + self.high_bits) + TILE_ROWS * (2 * halves + runs)
    }

    fn set_row(self, tiles: &mut [u8], row: usize, bytes: &[u8]) {
        let mut block = Block::default();
        let runs_in_a_block = self.weight_type.block_size() / 32;
        for (index, bytes) in bytes
            .chunks_exact(self.weight_type.block_bytes())
            .enumerate()
        {
            block.unpack(self.weight_type, bytes);
            let first_run = index * runs_in_a_block;
            let tile =
                &mut tiles[first_run / self.blocks * self.tile_bytes()..][..self.tile_bytes()];
            let (low, rest) = tile.split_at_mut(self.plane_bytes(self.low_bits));
            let (high, scales) = rest.split_at_mut(self.plane_bytes(self.high_bits));
            let quads = &block.quads[..8 * runs_in_a_block];
            let run = first_run % self.blocks;
            match self.low_bits {
                2 => pack_plane::<2>(low, row, run, quads, 0),
                4 => pack_plane::<4>(low, row, run, quads, 0),
                _ => pack_plane::<8>(low, row, run, quads, 0),
            }
            match self.high_bits {
                1 => pack_plane::<1>(high, row, run, quads, self.low_bits),
                2 => pack_plane::<2>(high, row, run, quads, self.low_bits),
                _ => {}
            }
            self.set_scales(scales, row, run, &block);
        }
    }

    fn set_scales(self, scales: &mut [u8], row: usize, run: usize, block: &Block) {
        // Eight bytes serve rows g and g + 8, in two pairs.
        let pair = |index: usize| 8 * (row % 8) + 4 * index + 2 * (row / 8);
        let mut set = |at: usize, bytes: &[u8]| scales[at..][..bytes.len()].copy_from_slice(bytes);
        set(pair(run), &block.scale.to_le_bytes());
        if self.has_runs() {
            set(pair(1), &block.min.to_le_bytes());
            set(64 + 16 * row, &block.runs);
        } else if self.has_block_mins() {
            set(64 + pair(run), &block.min.to_le_bytes());
        }
    }
}

/// Gives each lane its `BITS` bits, from bit `lowest` up, of one row's quads from run `first_run`
/// on.
fn pack_plane<const BITS: usize>(
    plane: &mut [u8],
    row: usize,
    first_run: usize,
    quads: &[u32],
    lowest: usize,
) {
    let words = plane.as_chunks_mut::<4>().0;
    let vector = (words.len() / WARP).min(4);
    let mask = ((1 << BITS) - 1) * EACH_BYTE;
    for (half, quads) in quads.as_chunks::<4>().0.iter().enumerate() {
        let register = 4 * first_run + 2 * half + row / 8;
        let word = register / (8 / BITS);
        let shift = register % (8 / BITS) * BITS;
        for (lane, quad) in (row % 8 * 4..).zip(quads) {
            let stored = &mut words[(word / 4 * WARP + lane) * vector + word % 4];
            *stored =
                (u32::from_le_bytes(*stored) | (quad >> lowest & mask) << shift).to_le_bytes();
        }
    }
}
