//! A GGUF file, which carries its config, tokenizer and template in its header.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::file_names::{is_gguf_model, split_name};
use super::{Checkpoint, Tensors, Weights, header};
use crate::arch::{Config, Family};
use crate::fields::Fields;
use crate::{Error, Result, bad_input};

/// The other parts of a model split as `NAME-00001-of-00003.gguf`.
fn later_parts(path: &Path, metadata: &Value) -> Result<Vec<PathBuf>> {
    let count: u16 = Fields::new(metadata).or("split.count", 1)?;
    if count <= 1 {
        return Ok(Vec::new());
    }
    let ending = |part: u16| format!("-{part:05}-of-{count:05}.gguf");
    let name = path.to_string_lossy();
    let stem = name.strip_suffix(&ending(1)).ok_or_else(|| {
        bad_input!(
            "it is one of {count} parts; give the one named *{}",
            ending(1)
        )
    })?;
    Ok((2..=count)
        .map(|part| format!("{stem}{}", ending(part)).into())
        .collect())
}

/// Gives queries and keys the layout that safetensors has.
fn separate_heads(config: &Config, tensors: &mut Tensors) {
    for (index, layer) in config.layers.iter().enumerate() {
        let name = |part: &str| format!("blk.{index}.attn_{part}.weight");
        let q = layer.heads.query * layer.heads.dim;
        let kv = layer.heads.kv * layer.heads.dim;
        if let Some(fused) = tensors
            .get(&name("qkv"))
            .filter(|fused| fused.rows() == q + 2 * kv)
            .cloned()
        {
            tensors.remove(&name("qkv"));
            for (part, rows) in [("q", 0..q), ("k", q..q + kv), ("v", q + kv..q + 2 * kv)] {
                tensors.insert(name(part), fused.slice(rows));
            }
        }
        if config.family == Family::Llama {
            for part in ["q", "k"] {
                tensors
                    .entry(name(part))
                    .and_modify(|stored| stored.undo_rope_permutation(layer.heads.dim));
            }
        }
    }
}

/// The one GGUF model in a folder, such as `model pull --to` makes: its file, or its first part.
pub fn model_in(folder: &Path) -> Result<Option<PathBuf>> {
    let entries = std::fs::read_dir(folder).map_err(|error| Error::reading(folder, error))?;
    let names = entries
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok());
    let mut models: Vec<String> = names.filter(|name| is_gguf_model(name)).collect();
    models.sort();
    models.dedup_by(|later, first| split_name(later) == split_name(first));
    if models.len() > 1 {
        return Err(bad_input!(
            "it has several GGUF models, so give the file itself: {}",
            models.join(", ")
        ));
    }
    Ok(models.pop().map(|name| folder.join(name)))
}

pub fn open(path: &Path) -> Result<Checkpoint> {
    let (metadata, mut tensors) = header::read(path)?;
    let mut files = vec![path.to_owned()];
    for part in later_parts(path, &metadata)? {
        tensors.extend(header::read(&part)?.1);
        files.push(part);
    }
    let config = Config::from_gguf(&metadata, &tensors)?;
    separate_heads(&config, &mut tensors);
    Ok(Checkpoint {
        weights: Weights::new(config, tensors, 0.0)?,
        path: path.to_owned(),
        files,
        metadata,
    })
}
