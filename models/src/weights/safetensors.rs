//! The header of a safetensors file.

use std::path::Path;

use candle_core::quantized::GgmlDType;
use safetensors::Dtype;
use safetensors::tensor::Metadata;

use super::{Bytes, Source, Stored, Tensors};
use crate::{Error, Result, bad_input};

const MAX_HEADER_BYTES: u64 = 100 << 20;

/// The file's tensors under the names that `rename` gives them, without those that it gives none.
pub fn read(path: &Path, rename: impl Fn(&str) -> Option<String>) -> Result<Tensors> {
    let source = Source::open(path)?;
    let length = source
        .read(0, 8)?
        .iter()
        .rev()
        .fold(0, |length, &byte| length << 8 | u64::from(byte));
    if length > MAX_HEADER_BYTES.min(source.length()) {
        return Err(Error::reading(
            path,
            "it is not a safetensors file; is it a Git LFS pointer, or cut short?",
        ));
    }
    let header: Metadata = serde_json::from_slice(&source.read(8, length as usize)?)
        .map_err(|error| Error::reading(path, error))?;
    let mut tensors = Tensors::new();
    for (name, info) in header.tensors() {
        let Some(ours) = rename(&name) else {
            continue;
        };
        let dtype = match info.dtype {
            Dtype::F32 => GgmlDType::F32,
            Dtype::F16 => GgmlDType::F16,
            Dtype::BF16 => GgmlDType::BF16,
            other => {
                return Err(bad_input!(
                    "`{name}` is {other:?}; use an unquantised checkpoint or a GGUF file"
                ));
            }
        };
        let offset = (8 + length).saturating_add(info.data_offsets.0 as u64);
        let stored = Stored::new(&source, offset, dtype, info.shape.clone())
            .map_err(|error| error.within(format!("`{name}` in {}", path.display())))?;
        tensors.insert(ours, stored);
    }
    Ok(tensors)
}
