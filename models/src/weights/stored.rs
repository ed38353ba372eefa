//! A tensor that stays in its file until rows of it are asked for.

use std::borrow::Cow;
use std::fs::File;
use std::num::NonZeroU64;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use candle_core::quantized::GgmlDType;
use rustix::fs::{Advice, fadvise};

use super::WeightType;
use crate::{Error, Result, bad_input};

pub trait Bytes: Send + Sync {
    fn length(&self) -> u64;
    fn read(&self, offset: u64, length: usize) -> Result<Vec<u8>>;
    /// A hint, so it cannot fail. `None` is everything.
    fn drop_from_page_cache(&self, _bytes: Option<Range<u64>>) {}
}

pub struct Source {
    pub file: File,
    path: PathBuf,
    length: u64,
}

impl Source {
    pub fn open(path: &Path) -> Result<Arc<Self>> {
        let file = File::open(path).map_err(|error| Error::reading(path, error))?;
        let length = file
            .metadata()
            .map_err(|error| Error::reading(path, error))?
            .len();
        Ok(Arc::new(Self {
            file,
            path: path.to_owned(),
            length,
        }))
    }
}

impl Bytes for Source {
    fn length(&self) -> u64 {
        self.length
    }

    fn read(&self, offset: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.file
            .read_exact_at(&mut bytes, offset)
            .map_err(|error| Error::reading(&self.path, error))?;
        Ok(bytes)
    }

    fn drop_from_page_cache(&self, bytes: Option<Range<u64>>) {
        let Some(bytes) = bytes else {
            // Pages that are not yet on the disk, as just after a copy, cannot be dropped.
            let _ = self.file.sync_data();
            let _ = fadvise(&self.file, 0, None, Advice::DontNeed);
            return;
        };
        let _ = fadvise(
            &self.file,
            bytes.start,
            NonZeroU64::new(bytes.end - bytes.start),
            Advice::DontNeed,
        );
    }
}

/// A tensor that was worked out while loading.
struct InMemory(Vec<u8>);

impl Bytes for InMemory {
    fn length(&self) -> u64 {
        self.0.len() as u64
    }

    fn read(&self, offset: u64, length: usize) -> Result<Vec<u8>> {
        Ok(self.0[offset as usize..][..length].to_vec())
    }
}

/// The last dimension is the width, and all others together count the rows.
#[derive(Clone)]
pub struct Stored {
    /// The type of its values. candle has no name for an I-quant, so that is given, and read, as
    /// `F32`.
    pub dtype: GgmlDType,
    /// Set where the file has an I-quant.
    i_quant: Option<WeightType>,
    shape: Vec<usize>,
    source: Arc<dyn Bytes>,
    /// Of its first row, or of the row from which `order` counts.
    offset: u64,
    /// The row in the file that each row is, unless they follow one another.
    order: Option<Arc<[u32]>>,
}

/// The bytes that `values` numbers of this type take.
pub fn byte_size(dtype: GgmlDType, values: usize) -> usize {
    values / dtype.block_size() * dtype.type_size()
}

impl Stored {
    /// Checks that the tensor lies within its file.
    pub fn new(
        source: &Arc<impl Bytes + 'static>,
        offset: u64,
        dtype: GgmlDType,
        shape: Vec<usize>,
    ) -> Result<Self> {
        Self::of_type(source, offset, dtype.into(), shape)
    }

    pub(super) fn of_type(
        source: &Arc<impl Bytes + 'static>,
        offset: u64,
        weight_type: WeightType,
        shape: Vec<usize>,
    ) -> Result<Self> {
        let values = shape
            .iter()
            .try_fold(1usize, |values, &size| values.checked_mul(size));
        let whole_blocks = shape
            .last()
            .unwrap_or(&1)
            .is_multiple_of(weight_type.block_size());
        let Some(values) = values.filter(|values| (1..1 << 48).contains(values) && whole_blocks)
        else {
            let name = weight_type.name();
            return Err(bad_input!("{name} cannot have the shape {shape:?}"));
        };
        let end = offset.saturating_add(weight_type.bytes(values) as u64);
        if end > source.length() {
            return Err(bad_input!(
                "it ends at byte {end}, but the file has only {}; was it cut short?",
                source.length()
            ));
        }
        let (dtype, i_quant) = match weight_type {
            WeightType::Ggml(dtype) => (dtype, None),
            i_quant => (GgmlDType::F32, Some(i_quant)),
        };
        Ok(Self {
            dtype,
            i_quant,
            shape,
            source: source.clone(),
            offset,
            order: None,
        })
    }

    pub(super) fn from_floats(values: &[f32], shape: Vec<usize>) -> Result<Self> {
        let bytes = values.iter().flat_map(|value| value.to_le_bytes());
        let source = Arc::new(InMemory(bytes.collect()));
        Self::new(&source, 0, GgmlDType::F32, shape)
    }

    /// The type that the file has.
    pub(crate) fn weight_type(&self) -> WeightType {
        self.i_quant.unwrap_or(self.dtype.into())
    }

    /// Its dimensions, outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Values in one row.
    pub fn width(&self) -> usize {
        self.shape.last().copied().unwrap_or(1)
    }

    /// How many rows it has.
    pub fn rows(&self) -> usize {
        self.shape.iter().rev().skip(1).product()
    }

    /// Bytes in one row.
    pub fn row_bytes(&self) -> usize {
        byte_size(self.dtype, self.width())
    }

    /// Bytes in all of it.
    pub fn bytes(&self) -> usize {
        self.rows() * self.row_bytes()
    }

    /// Bytes that one row takes in the file.
    pub(crate) fn stored_row_bytes(&self) -> usize {
        self.weight_type().bytes(self.width())
    }

    /// Some of the rows, as a matrix of their own.
    pub fn slice(&self, rows: Range<usize>) -> Self {
        let mut slice = self.clone();
        slice.shape = vec![rows.len(), self.width()];
        match &self.order {
            Some(order) => slice.order = Some(order[rows].into()),
            None => slice.offset += (rows.start * self.stored_row_bytes()) as u64,
        }
        slice
    }

    /// These rows, in this order.
    pub(crate) fn select(&self, rows: &[u32]) -> Self {
        let in_file = |&row: &u32| self.order.as_ref().map_or(row, |it| it[row as usize]);
        Self {
            shape: vec![rows.len(), self.width()],
            order: Some(rows.iter().map(in_file).collect()),
            ..self.clone()
        }
    }

    /// The same without any dimension of size one between the first and the last.
    pub(super) fn squeezed(mut self) -> Self {
        if let [rows, 1, width] = self.shape[..] {
            self.shape = vec![rows, width];
        }
        self
    }

    /// The rows of the file between the first and the last of these.
    fn span(&self, rows: Range<usize>) -> Range<usize> {
        let Some(order) = &self.order else {
            return rows;
        };
        let in_file = order[rows].iter().map(|&row| row as usize);
        in_file.clone().min().unwrap_or(0)..in_file.max().map_or(0, |last| last + 1)
    }

    fn offset_of(&self, row_in_file: usize) -> u64 {
        self.offset + (row_in_file * self.stored_row_bytes()) as u64
    }

    pub(crate) fn drop_from_page_cache(&self) {
        let span = self.span(0..self.rows());
        let bytes = self.offset_of(span.start)..self.offset_of(span.end);
        self.source.drop_from_page_cache(Some(bytes));
    }

    pub(super) fn source(&self) -> &Arc<dyn Bytes> {
        &self.source
    }

    /// Some rows, in the blocks of [`Self::weight_type`].
    pub(crate) fn blocks(&self, rows: Range<usize>) -> Result<Vec<u8>> {
        let size = self.stored_row_bytes();
        let span = self.span(rows.clone());
        let bytes = self
            .source
            .read(self.offset_of(span.start), span.len() * size)?;
        let Some(order) = &self.order else {
            return Ok(bytes);
        };
        let row = |&in_file: &u32| &bytes[(in_file as usize - span.start) * size..][..size];
        Ok(order[rows].iter().map(row).collect::<Vec<_>>().concat())
    }

    /// Some rows, as values of the type [`Self::dtype`].
    pub fn read(&self, rows: Range<usize>) -> Result<Vec<u8>> {
        if self.i_quant.is_none() {
            return self.blocks(rows);
        }
        let values = self.floats(rows)?;
        Ok(values.into_iter().flat_map(f32::to_le_bytes).collect())
    }

    /// Some rows, as floats.
    pub fn floats(&self, rows: Range<usize>) -> Result<Vec<f32>> {
        let count = rows.len() * self.width();
        let blocks = self.blocks(rows)?;
        if let Some(i_quant) = self.i_quant {
            return Ok(i_quant.expand_iq4(&blocks));
        }
        match self.dtype.from_data(Cow::Owned(blocks)).dequantize(count)? {
            candle_core::CpuStorage::F32(values) => Ok(values),
            _ => Err(Error::Fatal(format!(
                "{:?} did not expand to f32",
                self.dtype
            ))),
        }
    }

    pub(crate) fn all_floats(&self) -> Result<Vec<f32>> {
        self.floats(0..self.rows())
    }

    /// Whether the two hold the same numbers. It stops at the first that differs.
    pub(super) fn equals(&self, other: &Self) -> Result<bool> {
        const ROWS_AT_A_TIME: usize = 256;
        if self.shape != other.shape {
            return Ok(false);
        }
        for start in (0..self.rows()).step_by(ROWS_AT_A_TIME) {
            let rows = start..self.rows().min(start + ROWS_AT_A_TIME);
            if self.floats(rows.clone())? != other.floats(rows)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Random;

    #[test]
    fn any_chain_of_slices_and_selections_has_the_rows_that_it_names() {
        let whole = Stored::random(GgmlDType::Q4_0.into(), 70, 64).unwrap();
        let mut random = Random::new(1);
        for _ in 0..200 {
            let mut stored = whole.clone();
            let mut rows: Vec<usize> = (0..70).collect();
            for _ in 0..4 {
                let count = rows.len();
                if random.below(2) == 0 {
                    let start = random.below(count);
                    let range = start..start + 1 + random.below(count - start);
                    stored = stored.slice(range.clone());
                    rows = rows[range].to_vec();
                } else {
                    let picks: Vec<u32> = (0..9).map(|_| random.below(count) as u32).collect();
                    stored = stored.select(&picks);
                    rows = picks.iter().map(|&pick| rows[pick as usize]).collect();
                }
            }
            let expected = rows.iter().map(|&row| whole.read(row..row + 1).unwrap());
            assert_eq!(
                stored.read(0..rows.len()).unwrap(),
                expected.collect::<Vec<_>>().concat()
            );
        }
    }
}
