//! An adapter that llama.cpp's converter wrote.

use std::collections::HashMap;
use std::path::Path;

use super::super::layout::{separate_rope_pairs, split_fused};
use super::super::names::from_gguf_name;
use super::super::{Tensors, header};
use super::{Adapter, LowRank, other_base, pair_up};
use crate::arch::Architecture;
use crate::fields::Fields;
use crate::{Result, bad_input};

pub fn read(path: &Path, architecture: &Architecture) -> Result<Adapter> {
    let (metadata, mut found) = header::read(path)?;
    let keys = Fields::new(&metadata);
    if metadata["adapter.type"] != "lora" {
        return Err(bad_input!("it is a GGUF file, but not of a LoRA adapter"));
    }
    if !metadata["adapter.alora.invocation_tokens"].is_null() {
        return Err(bad_input!("it uses activated LoRA, which is not supported"));
    }
    let family = architecture.family;
    let trained_on: String = keys.need("general.architecture")?;
    if trained_on != family.gguf_name {
        return Err(other_base(format!(
            "it was trained on `{trained_on}`, and this is a {} model",
            family.name
        )));
    }

    let alpha: f32 = keys.or("adapter.lora.alpha", 0.0)?;
    let our_name = |name: &str| from_gguf_name(name, architecture, 0);
    let mut low_ranks = HashMap::new();
    for (name, a, b) in pair_up(&mut found, [".lora_a", ".lora_b"])? {
        // As in llama.cpp, a file without an alpha has factors that are scaled already.
        let scale = if alpha == 0.0 {
            1.0
        } else {
            alpha / a.rows() as f32
        };
        low_ranks.extend(our_name(&name).map(|name| (name, LowRank { a, b, scale })));
    }
    split_fused(architecture, &mut low_ranks)?;
    separate_rope_pairs(architecture, &mut low_ranks);
    let whole = found.into_iter();
    let replacements: Tensors = whole
        .filter_map(|(name, stored)| Some((our_name(&name)?, stored)))
        .collect();
    Ok(Adapter {
        low_ranks,
        replacements,
        is_gguf: true,
        keeps_tying: false,
        files: vec![path.to_owned()],
    })
}
