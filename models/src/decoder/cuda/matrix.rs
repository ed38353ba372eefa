//! Weights on the GPU. They are listed first, so that the arena can be planned, and read only
//! afterwards.

use rayon::prelude::*;

use super::driver::{Address, Stream};
use super::repack::{BAND_ROWS, Tiling};
use crate::Result;
use crate::weights::{Stored, WeightType};

/// A larger matrix is cut into blocks of rows, each with a launch of its own, so that it fits the
/// arena's slabs.
const MAX_BLOCK_BYTES: usize = 512 << 20;
/// A grid has at most 65,535 bands.
const MAX_BANDS: usize = 1 << 15;
/// How much of a matrix the host holds at a time.
const UPLOAD_BYTES: usize = 16 << 20;

/// An index among the arena's pieces.
#[derive(Clone, Copy)]
pub struct Piece(pub usize);

/// What a piece will hold.
pub enum Content {
    Floats(Vec<f32>),
    /// These matrices end to end, each padded to whole bands.
    Bands(Tiling, Vec<Stored>),
}

/// Matrices that read the same rows, and whose outputs lie side by side.
pub struct Matrix {
    pub blocks: Vec<RowBlock>,
    /// Each part's first column in the output, and its width.
    pub parts: Vec<(usize, usize)>,
    pub padded_rows: usize,
    pub experts: usize,
}

/// Rows of one type, which one launch multiplies.
pub struct RowBlock {
    pub piece: Piece,
    /// Of its kernels, without the ending.
    pub kernel: String,
    pub is_dense: bool,
    pub first_row: usize,
    pub rows: usize,
    pub tiles: usize,
    pub expert_bytes: usize,
}

fn padded_rows(stored: &Stored) -> usize {
    stored.rows().next_multiple_of(BAND_ROWS)
}

fn bytes(tiling: Tiling, stored: &Stored) -> usize {
    padded_rows(stored) / BAND_ROWS * tiling.band_bytes(stored.width())
}

/// Neighbouring parts of one type, each with a matrix for every expert.
struct Group {
    weight_type: WeightType,
    parts: Vec<Vec<Stored>>,
    bands: usize,
}

fn groups(parts: &[&[Stored]]) -> Result<Vec<Group>> {
    let mut groups: Vec<Group> = Vec::new();
    for experts in parts {
        let weight_type = experts[0].weight_type();
        let band_bytes = experts.len() * Tiling::of(weight_type)?.band_bytes(experts[0].width());
        let most_bands = (MAX_BLOCK_BYTES / band_bytes).clamp(1, MAX_BANDS);
        for start in (0..experts[0].rows()).step_by(most_bands * BAND_ROWS) {
            let end = experts[0].rows().min(start + most_bands * BAND_ROWS);
            let part: Vec<Stored> = experts
                .iter()
                .map(|stored| stored.slice(start..end))
                .collect();
            let bands = (end - start).div_ceil(BAND_ROWS);
            match groups.last_mut() {
                Some(last)
                    if last.weight_type == weight_type && last.bands + bands <= most_bands =>
                {
                    last.parts.push(part);
                    last.bands += bands;
                }
                _ => groups.push(Group {
                    weight_type,
                    parts: vec![part],
                    bands,
                }),
            }
        }
    }
    Ok(groups)
}

impl Matrix {
    /// Each part has a matrix for every expert, or just one. `list` gives a piece for some content.
    pub fn new(parts: &[&[Stored]], mut list: impl FnMut(Content) -> Piece) -> Result<Self> {
        let experts = parts[0].len();
        let width = parts[0][0].width();
        let mut matrix = Self {
            blocks: Vec::new(),
            parts: Vec::new(),
            padded_rows: 0,
            experts,
        };
        for part in parts {
            matrix.parts.push((matrix.padded_rows, part[0].rows()));
            matrix.padded_rows += padded_rows(&part[0]);
        }
        let mut first_row = 0;
        for Group {
            weight_type,
            parts,
            bands,
        } in groups(parts)?
        {
            let tiling = Tiling::of(weight_type)?;
            let by_expert =
                (0..experts).flat_map(|expert| parts.iter().map(move |part| part[expert].clone()));
            matrix.blocks.push(RowBlock {
                piece: list(Content::Bands(tiling, by_expert.collect())),
                kernel: format!("matmul_{}", weight_type.name()),
                is_dense: matches!(tiling, Tiling::Dense { .. }),
                first_row,
                rows: bands * BAND_ROWS,
                tiles: tiling.tiles(width),
                expert_bytes: bands * tiling.band_bytes(width),
            });
            first_row += bands * BAND_ROWS;
        }
        Ok(matrix)
    }
}

impl Content {
    pub fn bytes(&self) -> usize {
        match self {
            Self::Floats(values) => size_of_val(&values[..]),
            Self::Bands(tiling, matrices) => {
                matrices.iter().map(|stored| bytes(*tiling, stored)).sum()
            }
        }
    }

    pub fn upload(&self, stream: &Stream, mut address: Address) -> Result<()> {
        let (tiling, matrices) = match self {
            Self::Floats(values) => return stream.upload(address, bytemuck::cast_slice(values)),
            Self::Bands(tiling, matrices) => (*tiling, matrices),
        };
        for stored in matrices {
            let step = UPLOAD_BYTES.div_ceil(tiling.band_bytes(stored.width())) * BAND_ROWS;
            for start in (0..stored.rows()).step_by(step) {
                let rows = stored.slice(start..stored.rows().min(start + step));
                let packed = repacked(tiling, &rows)?;
                rows.drop_from_page_cache();
                stream.upload(address, &packed)?;
                address += packed.len() as u64;
            }
        }
        Ok(())
    }
}

fn repacked(tiling: Tiling, stored: &Stored) -> Result<Vec<u8>> {
    let mut packed = vec![0; bytes(tiling, stored)];
    let bands = packed
        .par_chunks_mut(tiling.band_bytes(stored.width()))
        .enumerate();
    bands.try_for_each(|(index, band)| -> Result<()> {
        let rows = stored.blocks(index * BAND_ROWS..stored.rows().min((index + 1) * BAND_ROWS))?;
        for (index, row) in rows.chunks_exact(stored.stored_row_bytes()).enumerate() {
            tiling.set_row(band, index, row);
        }
        Ok(())
    })?;
    Ok(packed)
}
