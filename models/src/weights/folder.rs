//! A Hugging Face folder: `config.json`, safetensors in one file or in shards, and a tokenizer.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use super::layout::split_fused;
use super::names::from_transformers_name;
use super::{Checkpoint, Tensors, Weights, adapter, gguf, safetensors};
use crate::arch::Architecture;
use crate::fields::Fields;
use crate::files::read_json;
use crate::{Result, bad_input};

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

/// A fine-tune may save an output matrix of its own, and still say that it is the embedding table.
/// transformers then unties the two.
fn has_own_head(tensors: &Tensors) -> Result<bool> {
    match (
        tensors.get("output.weight"),
        tensors.get("token_embd.weight"),
    ) {
        (Some(head), Some(table)) => Ok(!head.equals(table)?),
        _ => Ok(false),
    }
}

pub fn open(folder: &Path) -> Result<Checkpoint> {
    let has = |name: &str| folder.join(name).exists();
    if !(has("config.json") && (has("model.safetensors") || has("model.safetensors.index.json")))
        && let Some(model) = gguf::model_in(folder)?
    {
        return gguf::open(&model);
    }
    if has(adapter::PEFT_CONFIG) && !has("config.json") {
        return Err(adapter::not_a_model());
    }
    if !has("config.json") {
        return Err(bad_input!("it has no config.json, and no GGUF model"));
    }
    let metadata = read_json(&folder.join("config.json"))?;
    let mut architecture =
        Architecture::from_transformers(&metadata).map_err(|error| error.within("config.json"))?;
    let mut files = shards(folder)?;
    let mut tensors = Tensors::new();
    for shard in &files {
        let our_name = |name: &str| from_transformers_name(name, architecture.family);
        tensors.extend(safetensors::read(shard, our_name)?);
    }
    split_fused(&architecture, &mut tensors)?;
    let is_untied = architecture.config.tied && has_own_head(&tensors)?;
    architecture.config.tied &= !is_untied;
    let companions = ["config.json", "generation_config.json", "tokenizer.json"];
    files.extend(
        companions
            .iter()
            .map(|name| folder.join(name))
            .filter(|path| path.exists()),
    );
    let norm_offset = architecture.family.norm_offset;
    let mut weights = Weights::of(architecture, tensors, norm_offset)?;
    weights.corrections += u32::from(is_untied);
    Ok(Checkpoint {
        weights,
        path: folder.to_owned(),
        files,
        metadata,
        adapter_files: Vec::new(),
    })
}
