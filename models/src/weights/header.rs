//! The header of a GGUF file, read within limits.
//!
//! candle's reader allows a billion of anything, and divides by the alignment that a file gives.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use candle_core::quantized::GgmlDType;
use serde_json::{Map, Value};

use super::names::is_other_modality;
use super::{Source, Stored, Tensors, WeightType};
use crate::{Result, bad_input};

/// Gemma's header, the largest known, takes 16 MiB and has 1.3 million values.
const MAX_HEADER_BYTES: u64 = 64 << 20;
const MAX_VALUES: u64 = 5_000_000;
/// Of tensors, and of keys. A 31B model has about a thousand tensors.
const MAX_ENTRIES: u64 = 1 << 16;
const MAX_DIMENSIONS: u32 = 4;
const MAX_ARRAY_DEPTH: usize = 8;
const DEFAULT_ALIGNMENT: u64 = 32;

struct Reader<'a> {
    file: BufReader<&'a File>,
    position: u64,
    values: u64,
}

fn weight_type(id: u32) -> Result<WeightType> {
    use GgmlDType::*;
    let dtype = match id {
        0 => F32,
        1 => F16,
        2 => Q4_0,
        3 => Q4_1,
        6 => Q5_0,
        7 => Q5_1,
        8 => Q8_0,
        10 => Q2K,
        11 => Q3K,
        12 => Q4K,
        13 => Q5K,
        14 => Q6K,
        20 => return Ok(WeightType::Iq4Nl),
        23 => return Ok(WeightType::Iq4Xs),
        30 => BF16,
        _ => return Err(unsupported_type(id)),
    };
    Ok(dtype.into())
}

fn unsupported_type(id: u32) -> crate::Error {
    let name = match id {
        16 => " (IQ2_XXS)",
        17 => " (IQ2_XS)",
        18 => " (IQ3_XXS)",
        19 => " (IQ1_S)",
        21 => " (IQ3_S)",
        22 => " (IQ2_S)",
        29 => " (IQ1_M)",
        39 => " (MXFP4)",
        _ => "",
    };
    bad_input!(
        "its weight type {id}{name} is not supported; use a file of Q4_0, Q8_0, K-quants or IQ4"
    )
}

impl Reader<'_> {
    fn advance(&mut self, length: u64) -> Result<usize> {
        self.position = self.position.saturating_add(length);
        if self.position > MAX_HEADER_BYTES {
            return Err(bad_input!(
                "its header is damaged, or over the limit of {} MiB",
                MAX_HEADER_BYTES >> 20
            ));
        }
        Ok(length as usize)
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.file
            .read_exact(bytes)
            .map_err(|error| bad_input!("its header is damaged or cut short: {error}"))
    }

    fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.advance(N as u64)?;
        self.fill(&mut bytes).map(|()| bytes)
    }

    fn u32(&mut self) -> Result<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64> {
        self.bytes().map(u64::from_le_bytes)
    }

    /// Some converters end a string with NUL, or cut one inside a character.
    fn string(&mut self) -> Result<String> {
        let length = self.u64()?;
        let mut bytes = vec![0; self.advance(length)?];
        self.fill(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes)
            .trim_end_matches('\0')
            .to_owned())
    }

    fn array(&mut self, depth: usize) -> Result<Value> {
        let kind = self.u32()?;
        let count = self.u64()?;
        self.values = self.values.saturating_add(count);
        if self.values > MAX_VALUES || depth == MAX_ARRAY_DEPTH {
            return Err(bad_input!(
                "its header is damaged, or over the limit of {MAX_VALUES} values or \
                 {MAX_ARRAY_DEPTH} nested lists"
            ));
        }
        (0..count).map(|_| self.value(kind, depth + 1)).collect()
    }

    fn value(&mut self, kind: u32, depth: usize) -> Result<Value> {
        Ok(match kind {
            0 => u8::from_le_bytes(self.bytes()?).into(),
            1 => i8::from_le_bytes(self.bytes()?).into(),
            2 => u16::from_le_bytes(self.bytes()?).into(),
            3 => i16::from_le_bytes(self.bytes()?).into(),
            4 => self.u32()?.into(),
            5 => i32::from_le_bytes(self.bytes()?).into(),
            // Through its shortest decimal, so that a top-p of 0.95 stays 0.95.
            6 => f32::from_le_bytes(self.bytes()?)
                .to_string()
                .parse::<f64>()
                .ok()
                .into(),
            7 => (self.bytes()? != [0]).into(),
            8 => self.string()?.into(),
            9 => self.array(depth)?,
            10 => self.u64()?.into(),
            11 => i64::from_le_bytes(self.bytes()?).into(),
            12 => f64::from_le_bytes(self.bytes()?).into(),
            _ => {
                return Err(bad_input!(
                    "its header is damaged: no value has the type {kind}"
                ));
            }
        })
    }

    fn entry(&mut self) -> Result<(String, Value)> {
        let key = self.string()?;
        let kind = self.u32()?;
        Ok((key, self.value(kind, 0)?))
    }

    /// The name, shape, type and offset.
    fn tensor(&mut self) -> Result<(String, Vec<usize>, u32, u64)> {
        let name = self.string()?;
        let dimensions = self.u32()?;
        if dimensions > MAX_DIMENSIONS {
            return Err(bad_input!(
                "its header is damaged: a tensor has {dimensions} dimensions"
            ));
        }
        let mut shape = (0..dimensions)
            .map(|_| Ok(self.u64()? as usize))
            .collect::<Result<Vec<_>>>()?;
        shape.reverse();
        Ok((name, shape, self.u32()?, self.u64()?))
    }
}

/// A reader at the first key, and the numbers of tensors and of keys.
fn begin(source: &Source) -> Result<(Reader<'_>, u64, u64)> {
    let mut reader = Reader {
        file: BufReader::new(&source.file),
        position: 0,
        values: 0,
    };
    if reader.bytes().ok() != Some(*b"GGUF") {
        return Err(bad_input!(
            "it is not a GGUF file; for safetensors, give the folder"
        ));
    }
    let version = reader.u32()?;
    let tensors = reader.u64()?;
    let keys = reader.u64()?;
    if !matches!(version, 2 | 3) {
        return Err(bad_input!(
            "it has GGUF version {version}, and only little-endian versions 2 and 3 are read"
        ));
    }
    if tensors.max(keys) > MAX_ENTRIES {
        return Err(bad_input!(
            "its header lists {tensors} tensors and {keys} keys; the limit on each is {MAX_ENTRIES}"
        ));
    }
    Ok((reader, tensors, keys))
}

/// Reads no further than the key that names the architecture, which usually comes first.
pub fn read_architecture(path: &Path) -> Result<String> {
    let source = Source::open(path)?;
    let (mut reader, _, keys) = begin(&source)?;
    for _ in 0..keys {
        if let (key, Value::String(name)) = reader.entry()?
            && key == "general.architecture"
        {
            return Ok(name);
        }
    }
    Err(bad_input!("`general.architecture` is missing"))
}

/// The header's keys, from a file of which only the start need be there.
pub fn read_keys(path: &Path) -> Result<Value> {
    let source = Source::open(path)?;
    let (mut reader, _, keys) = begin(&source)?;
    (0..keys).map(|_| reader.entry()).collect()
}

/// The header's keys as one flat JSON object, and its tensors.
pub fn read(path: &Path) -> Result<(Value, Tensors)> {
    let source = Source::open(path)?;
    let (mut reader, tensors, keys) = begin(&source)?;
    let metadata: Map<String, Value> = (0..keys).map(|_| reader.entry()).collect::<Result<_>>()?;
    let listed = (0..tensors)
        .map(|_| reader.tensor())
        .collect::<Result<Vec<_>>>()?;
    let alignment = metadata
        .get("general.alignment")
        .map_or(Some(DEFAULT_ALIGNMENT), Value::as_u64);
    let Some(alignment) = alignment.filter(|alignment| alignment.is_power_of_two()) else {
        return Err(bad_input!("`general.alignment` is not a power of two"));
    };
    let start = reader.position.next_multiple_of(alignment);
    let mut tensors = Tensors::new();
    for (name, shape, kind, offset) in listed {
        let stored = weight_type(kind)
            .and_then(|kind| Stored::of_type(&source, start.saturating_add(offset), kind, shape));
        // An encoder that is never run may be of any type.
        if stored.is_err() && is_other_modality(&name) {
            continue;
        }
        tensors.insert(
            name.clone(),
            stored.map_err(|error| error.within(format!("`{name}`")))?,
        );
    }
    Ok((metadata.into(), tensors))
}
