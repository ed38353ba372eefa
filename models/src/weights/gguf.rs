//! A GGUF file, which carries its config, tokenizer and template in its header.

use std::io::{BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use candle_core::quantized::gguf_file::{self, Content};
use serde_json::Value;

use super::{Bytes, ChatFiles, Checkpoint, Generation, Source, Stored, Tensors, Weights};
use crate::decoder::{Config, Family};
use crate::fields::Fields;
use crate::tokenizer::Vocabulary;
use crate::{Result, bad_input};

/// Gemma's header, the largest known, takes 16 MiB.
const LARGEST_HEADER: u64 = 64 << 20;

/// The start of a file, as if it were all of it. candle checks every count in a header against
/// the bytes left, so this bounds what a damaged header can make it allocate.
struct Head<R> {
    reader: R,
    position: u64,
    end: u64,
}

impl<R: Read> Read for Head<R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let count = (&mut self.reader).take(self.end.saturating_sub(self.position)).read(buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl<R: Seek> Seek for Head<R> {
    fn seek(&mut self, to: SeekFrom) -> std::io::Result<u64> {
        self.position = match to {
            SeekFrom::End(by) => self.reader.seek(SeekFrom::Start(self.end.saturating_add_signed(by)))?,
            other => self.reader.seek(other)?,
        };
        Ok(self.position)
    }

    fn stream_position(&mut self) -> std::io::Result<u64> {
        Ok(self.position)
    }
}

fn json(value: gguf_file::Value) -> Value {
    use gguf_file::Value::*;
    match value {
        U8(number) => number.into(),
        I8(number) => number.into(),
        U16(number) => number.into(),
        I16(number) => number.into(),
        U32(number) => number.into(),
        I32(number) => number.into(),
        U64(number) => number.into(),
        I64(number) => number.into(),
        // Through its shortest decimal, so that a top-p of 0.95 stays 0.95.
        F32(number) => number.to_string().parse::<f64>().ok().into(),
        F64(number) => number.into(),
        Bool(flag) => flag.into(),
        String(text) => text.into(),
        Array(items) => items.into_iter().map(json).collect(),
    }
}

/// The header's keys as one flat JSON object, and its tensors.
pub fn read_header(path: &Path) -> Result<(Value, Tensors)> {
    let source = Source::open(path)?;
    if source.read(0, 4).ok().as_deref() != Some(b"GGUF") {
        return Err(bad_input!("it is not a GGUF file; for safetensors, give the folder"));
    }
    let mut head = Head { reader: BufReader::new(&source.file), position: 0, end: source.length().min(LARGEST_HEADER) };
    let content = Content::read(&mut head).map_err(|error| {
        let cause = error.to_string();
        if cause.contains("unknown dtype") {
            return bad_input!(
                "it has a weight type that is not supported ({cause}); use a Q4_0, Q8_0 or K-quant file"
            );
        }
        bad_input!("its header is damaged, cut short or over {} MiB: {cause}", LARGEST_HEADER >> 20)
    })?;
    let mut tensors = Tensors::new();
    for (name, info) in content.tensor_infos {
        let offset = content.tensor_data_offset.saturating_add(info.offset);
        let stored = Stored::new(&source, offset, info.ggml_dtype, info.shape.dims().to_vec());
        tensors.insert(name.clone(), stored.map_err(|error| error.within(format!("`{name}`")))?);
    }
    Ok((content.metadata.into_iter().map(|(key, value)| (key, json(value))).collect(), tensors))
}

/// The other parts of a model split as `NAME-00001-of-00003.gguf`.
fn later_parts(path: &Path, metadata: &Value) -> Result<Vec<PathBuf>> {
    let count: u16 = Fields::new(metadata).or("split.count", 1)?;
    if count <= 1 {
        return Ok(Vec::new());
    }
    let ending = |part: u16| format!("-{part:05}-of-{count:05}.gguf");
    let name = path.to_string_lossy();
    let stem = name
        .strip_suffix(&ending(1))
        .ok_or_else(|| bad_input!("it is one of {count} parts; give the one named *{}", ending(1)))?;
    Ok((2..=count).map(|part| format!("{stem}{}", ending(part)).into()).collect())
}

/// Gives queries and keys the layout that safetensors has.
fn separate_heads(config: &Config, tensors: &mut Tensors) {
    for (index, layer) in config.layers.iter().enumerate() {
        let name = |part: &str| format!("blk.{index}.attn_{part}.weight");
        let (q, kv) = (layer.heads.query * layer.heads.dim, layer.heads.kv * layer.heads.dim);
        if let Some(fused) = tensors.get(&name("qkv")).filter(|fused| fused.rows() == q + 2 * kv).cloned() {
            tensors.remove(&name("qkv"));
            for (part, rows) in [("q", 0..q), ("k", q..q + kv), ("v", q + kv..q + 2 * kv)] {
                tensors.insert(name(part), fused.slice(rows));
            }
        }
        if config.family == Family::Llama {
            for part in ["q", "k"] {
                tensors.entry(name(part)).and_modify(|stored| stored.unpair(layer.heads.dim));
            }
        }
    }
}

pub fn open(path: &Path) -> Result<Checkpoint> {
    let (metadata, mut tensors) = read_header(path)?;
    let mut files = vec![path.to_owned()];
    for part in later_parts(path, &metadata)? {
        tensors.extend(read_header(&part)?.1);
        files.push(part);
    }
    let config = Config::from_gguf(&metadata, &tensors)?;
    separate_heads(&config, &mut tensors);
    Ok(Checkpoint { weights: Weights::new(config, tensors, 0.0)?, path: path.to_owned(), files, metadata })
}

pub fn chat_files(keys: Fields) -> Result<ChatFiles> {
    let (tokenizer, sampling) = (keys.under("tokenizer.ggml."), keys.under("general.sampling."));
    let mut stop_tokens = Vec::new();
    for key in ["eos_token_id", "eot_token_id", "eom_token_id"] {
        stop_tokens.extend(tokenizer.get::<u32>(key)?);
    }
    let (top_k, top_p, min_p) = (sampling.get("top_k")?, sampling.get("top_p")?, sampling.get("min_p")?);
    // The converter drops `do_sample`; a filter is the sign that it was on.
    let samples = top_k.is_some() || top_p.is_some() || min_p.is_some();
    let temperature = sampling.or("temp", if samples { 1.0 } else { 0.0 })?;
    let suppressed_tokens = tokenizer.list("suppress_tokens")?;
    Ok(ChatFiles {
        vocabulary: Vocabulary::from_gguf(tokenizer)?,
        template: keys.get("tokenizer.chat_template.tool_use")?.or(keys.get("tokenizer.chat_template")?),
        generation: Generation { temperature, top_k, top_p, min_p, stop_tokens, suppressed_tokens },
    })
}
