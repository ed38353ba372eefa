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

/// The last dimension is the width, and all others together count the rows.
#[derive(Clone)]
pub struct Stored {
    /// The type of its values.
    pub dtype: GgmlDType,
    shape: Vec<usize>,
    source: Arc<dyn Bytes>,
    /// Of the tensor in its file, and then the row of it at which this slice starts.
    offset: u64,
    first_row: usize,
    /// The head size, where the file has each RoPE pair on neighbouring rows.
    paired_head: Option<usize>,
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
        let values = shape
            .iter()
            .try_fold(1usize, |values, &size| values.checked_mul(size));
        let whole_blocks = shape
            .last()
            .unwrap_or(&1)
            .is_multiple_of(dtype.block_size());
        let Some(values) = values.filter(|values| (1..1 << 48).contains(values) && whole_blocks)
        else {
            return Err(bad_input!("{dtype:?} cannot have the shape {shape:?}"));
        };
        let end = offset.saturating_add(byte_size(dtype, values) as u64);
        if end > source.length() {
            return Err(bad_input!(
                "it ends at byte {end}, but the file has only {}; was it cut short?",
                source.length()
            ));
        }
        Ok(Self {
            dtype,
            shape,
            source: source.clone(),
            offset,
            first_row: 0,
            paired_head: None,
        })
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

    /// Some of the rows, as a matrix of their own.
    pub fn slice(&self, rows: Range<usize>) -> Self {
        Self {
            shape: vec![rows.len(), self.width()],
            first_row: self.first_row + rows.start,
            ..self.clone()
        }
    }

    fn start(&self) -> u64 {
        self.offset + (self.first_row * self.row_bytes()) as u64
    }

    pub(crate) fn drop_from_page_cache(&self) {
        self.source
            .drop_from_page_cache(Some(self.start()..self.start() + self.bytes() as u64));
    }

    pub(super) fn source(&self) -> &Arc<dyn Bytes> {
        &self.source
    }

    /// llama.cpp reorders Llama's query and key rows for its own RoPE. Reads will undo that.
    pub(super) fn undo_rope_permutation(&mut self, head: usize) {
        // Heads count from here, even in a slice of a fused tensor.
        self.offset = self.start();
        self.first_row = 0;
        self.paired_head = Some(head);
    }

    /// Some rows, as they are stored.
    pub fn read(&self, rows: Range<usize>) -> Result<Vec<u8>> {
        let size = self.row_bytes();
        let rows = self.first_row + rows.start..self.first_row + rows.end;
        let plain = |rows: Range<usize>| {
            self.source
                .read(self.offset + (rows.start * size) as u64, rows.len() * size)
        };
        let Some(head) = self.paired_head else {
            return plain(rows);
        };
        let first = rows.start / head * head;
        let heads = plain(first..rows.end.next_multiple_of(head))?;
        let stored_at =
            |row: usize| row / head * head + row % (head / 2) * 2 + row % head / (head / 2) - first;
        Ok(rows
            .map(|row| &heads[stored_at(row) * size..][..size])
            .collect::<Vec<_>>()
            .concat())
    }

    /// Some rows, as floats.
    pub fn floats(&self, rows: Range<usize>) -> Result<Vec<f32>> {
        let count = rows.len() * self.width();
        match self
            .dtype
            .from_data(Cow::Owned(self.read(rows)?))
            .dequantize(count)?
        {
            candle_core::CpuStorage::F32(values) => Ok(values),
            _ => Err(Error::Fatal(format!(
                "{:?} did not expand to f32",
                self.dtype
            ))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Random;

    #[test]
    fn any_slice_of_paired_heads_has_the_rows_of_the_whole() {
        let mut whole = Stored::random(GgmlDType::Q4_0, 70, 64)
            .unwrap()
            .slice(5..53);
        let paired = whole.read(0..48).unwrap();
        whole.undo_rope_permutation(12);
        let expected = whole.read(0..48).unwrap();
        let size = whole.row_bytes();
        assert_eq!(expected[size..2 * size], paired[2 * size..3 * size]);
        let mut random = Random::new(1);
        for _ in 0..200 {
            let mut cuts = [0; 3].map(|_| random.below(48));
            cuts.sort_unstable();
            let [outer, inner, last] = cuts;
            let slice = whole
                .slice(outer..48)
                .slice(inner - outer..last + 1 - outer);
            assert_eq!(
                slice.read(0..slice.rows()).unwrap(),
                expected[inner * size..(last + 1) * size]
            );
        }
    }
}
