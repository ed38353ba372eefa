//! A GGUF file, which carries its config, tokenizer and template in its header.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::file_names::{is_gguf_model, split_name};
use super::layout::{separate_rope_pairs, split_fused};
use super::names::{from_gguf_name, is_other_modality};
use super::{Checkpoint, Stored, Tensors, Weights, header};
use crate::arch::{Architecture, Config, TensorIndex, complete_gguf_header};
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

impl TensorIndex for Tensors {
    fn rows(&self, name: &str) -> Option<usize> {
        self.get(name).map(Stored::rows)
    }

    fn values(&self, name: &str) -> Result<Option<Vec<f32>>> {
        self.get(name).map(Stored::all_floats).transpose()
    }

    fn has_other_modalities(&self) -> bool {
        self.keys().any(|name| is_other_modality(name))
    }
}

impl Config {
    /// Reads the shape from a GGUF header and its tensors, for a model that a `Config` describes
    /// in full.
    pub fn from_gguf(metadata: &Value, tensors: &Tensors) -> Result<Self> {
        let mut metadata = metadata.clone();
        complete_gguf_header(&mut metadata, tensors)?;
        Architecture::from_gguf(&metadata, tensors)?.into_whole_config()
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
    let (mut metadata, mut found) = header::read(path)?;
    if metadata["general.type"] == "adapter" {
        return Err(super::adapter::not_a_model());
    }
    let mut files = vec![path.to_owned()];
    for part in later_parts(path, &metadata)? {
        found.extend(header::read(&part)?.1);
        files.push(part);
    }
    let is_corrected = complete_gguf_header(&mut metadata, &found)?;
    let architecture = Architecture::from_gguf(&metadata, &found)?;
    let drafting = format!("{}.nextn_predict_layers", architecture.family.gguf_name);
    let draft_blocks: usize = Fields::new(&metadata).or(&drafting, 0)?;
    let mut tensors = Tensors::new();
    for (name, stored) in found {
        if let Some(name) = from_gguf_name(&name, &architecture, draft_blocks) {
            tensors.insert(name, stored);
        }
    }
    split_fused(&architecture, &mut tensors)?;
    separate_rope_pairs(&architecture, &mut tensors);
    let mut weights = Weights::of(architecture, tensors, 0.0)?;
    weights.corrections += u32::from(is_corrected);
    Ok(Checkpoint {
        weights,
        path: path.to_owned(),
        files,
        metadata,
        adapter_files: Vec::new(),
    })
}
