//! A Hugging Face folder: `config.json`, safetensors in one file or in shards, and a tokenizer.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use candle_core::quantized::GgmlDType;
use safetensors::Dtype;
use safetensors::tensor::Metadata;

use super::names::gguf_name;
use super::{Bytes, Checkpoint, Source, Stored, Tensors, Weights, gguf};
use crate::arch::{Config, Family};
use crate::fields::Fields;
use crate::files::read_json;
use crate::{Error, Result, bad_input};

const MAX_HEADER_BYTES: u64 = 100 << 20;

fn shards(folder: &Path) -> Result<Vec<PathBuf>> {
    let single = folder.join("model.safetensors");
    let index = folder.join("model.safetensors.index.json");
    if single.exists() {
        return Ok(vec![single]);
    }
    if !index.exists() {
        return Err(bad_input!(
            "it has neither model.safetensors nor model.safetensors.index.json"
        ));
    }
    let by_tensor: HashMap<String, String> = Fields::new(&read_json(&index)?).need("weight_map")?;
    Ok(by_tensor
        .into_values()
        .collect::<BTreeSet<_>>()
        .iter()
        .map(|name| folder.join(name))
        .collect())
}

fn add_tensors(path: &Path, family: Family, tensors: &mut Tensors) -> Result<()> {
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
    for (name, info) in header.tensors() {
        let Some(ours) = gguf_name(&name, family) else {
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
        let stored = Stored::new(
            &source,
            (8 + length).saturating_add(info.data_offsets.0 as u64),
            dtype,
            info.shape.clone(),
        );
        tensors.insert(
            ours,
            stored.map_err(|error| error.within(format!("`{name}` in {}", path.display())))?,
        );
    }
    Ok(())
}

pub fn open(folder: &Path) -> Result<Checkpoint> {
    let has = |name: &str| folder.join(name).exists();
    if !(has("config.json") && (has("model.safetensors") || has("model.safetensors.index.json")))
        && let Some(model) = gguf::model_in(folder)?
    {
        return gguf::open(&model);
    }
    if !has("config.json") {
        return Err(bad_input!("it has no config.json, and no GGUF model"));
    }
    let metadata = read_json(&folder.join("config.json"))?;
    let config =
        Config::from_transformers(&metadata).map_err(|error| error.within("config.json"))?;
    let mut files = shards(folder)?;
    let mut tensors = Tensors::new();
    for shard in &files {
        add_tensors(shard, config.family, &mut tensors)?;
    }
    let companions = ["config.json", "generation_config.json", "tokenizer.json"];
    files.extend(
        companions
            .iter()
            .map(|name| folder.join(name))
            .filter(|path| path.exists()),
    );
    let norm_offset = if config.family == Family::Gemma3 {
        1.0
    } else {
        0.0
    };
    Ok(Checkpoint {
        weights: Weights::new(config, tensors, norm_offset)?,
        path: folder.to_owned(),
        files,
        metadata,
    })
}
