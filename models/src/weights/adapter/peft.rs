//! A folder that PEFT saved.

use std::collections::HashMap;
use std::path::Path;

use regex::Regex;
use serde_json::Value;
use tracing::info;

use super::super::names::from_transformers_name;
use super::super::{Tensors, safetensors};
use super::{Adapter, LowRank, other_base, pair_up};
use crate::arch::{Architecture, Definition};
use crate::fields::Fields;
use crate::files::read_json;
use crate::{Result, bad_input};

pub const CONFIG: &str = "adapter_config.json";
const WEIGHTS: &str = "adapter_model.safetensors";
/// PEFT puts it before the name that a module has in the base model.
const WRAPPER: &str = "base_model.model.";

/// Keys that turn on something other than plain LoRA, each with its usual name.
const VARIANTS: [(&str, &str); 12] = [
    ("use_dora", "DoRA"),
    ("use_qalora", "QA-LoRA"),
    ("use_bdlora", "block-diagonal LoRA"),
    ("lora_bias", "a bias in its factors"),
    ("fan_in_fan_out", "transposed weights"),
    ("alora_invocation_tokens", "activated LoRA"),
    ("arrow_config", "Arrow routing"),
    ("kasa_config", "KaSA"),
    ("monteclora_config", "MonteCLoRA"),
    ("layer_replication", "replicated layers"),
    ("trainable_token_indices", "trainable tokens"),
    ("target_parameters", "LoRA on experts or other parameters"),
];

/// Ways to start training that also change the base model, on which the adapter then depends.
const BASE_CHANGING_STARTS: [&str; 6] = ["pissa", "olora", "corda", "loftq", "lora_ga", "astra"];

/// The folder, if the path is one, or one of PEFT's files in it.
pub fn folder_of(path: &Path) -> Option<&Path> {
    if path.ends_with(CONFIG) || path.ends_with(WEIGHTS) {
        return path.parent();
    }
    path.is_dir().then_some(path)
}

fn refuse_other_kinds(keys: &Fields) -> Result<()> {
    let kind = keys.or("peft_type", "LORA".to_owned())?;
    if kind != "LORA" {
        return Err(bad_input!(
            "it is of type {kind}, and only LoRA is supported"
        ));
    }
    for (key, name) in VARIANTS {
        let value = keys.value(key);
        if !(value.is_null() || *value == false || value.as_array().is_some_and(Vec::is_empty)) {
            return Err(bad_input!(
                "it uses {name} (`{key}`), which is not supported"
            ));
        }
    }
    let start = keys.value("init_lora_weights").as_str().unwrap_or_default();
    if BASE_CHANGING_STARTS.iter().any(|it| start.starts_with(it)) {
        return Err(bad_input!(
            "it was started with `{start}`, which changes the base model; save it with PEFT's \
             `path_initial_model_for_weight_conversion`, or merge it"
        ));
    }
    Ok(())
}

/// The shapes of two families can agree, so this goes by the class that PEFT recorded, if it did.
fn refuse_other_family(config: &Value, family: &Definition) -> Result<()> {
    let module = config["auto_mapping"]["parent_library"].as_str();
    let model_type =
        module.and_then(|it| it.strip_prefix("transformers.models.")?.split('.').next());
    match model_type {
        Some(other) if !family.model_types.contains(&other) => Err(other_base(format!(
            "it was trained on `{other}`, and this is a {} model",
            family.name
        ))),
        _ => Ok(()),
    }
}

/// `alpha_pattern`, whose keys are regular expressions for the ends of modules' names.
fn alpha_patterns(keys: &Fields) -> Result<Vec<(Regex, f64)>> {
    let patterns = keys.value("alpha_pattern").as_object();
    let compile = |(pattern, alpha): (&String, &Value)| {
        let regex = Regex::new(&format!(r"^(.*\.)?({pattern})$")).ok();
        regex.zip(alpha.as_f64()).ok_or_else(|| {
            bad_input!("`alpha_pattern` has `{pattern}: {alpha}`, which is not supported")
        })
    };
    patterns.into_iter().flatten().map(compile).collect()
}

pub fn read(folder: &Path, architecture: &Architecture) -> Result<Adapter> {
    let files = vec![folder.join(CONFIG), folder.join(WEIGHTS)];
    if !files[0].exists() {
        return Err(bad_input!(
            "it has no {CONFIG}; for a GGUF adapter, give the file itself"
        ));
    }
    let config = read_json(&files[0])?;
    let keys = Fields::new(&config);
    let family = architecture.family;
    refuse_other_kinds(&keys)?;
    refuse_other_family(&config, family)?;
    if !files[1].exists() {
        return Err(bad_input!(
            "it has no {WEIGHTS}; PEFT writes that with `safe_serialization=True`"
        ));
    }

    // Another checkpoint of the same shape would load, and names are too free to refuse one by.
    if let Some(base) = config["base_model_name_or_path"]
        .as_str()
        .filter(|it| !it.is_empty())
    {
        info!("the adapter was trained on {base}");
    }

    let without_wrapper = |name: &str| Some(name.trim_start_matches(WRAPPER).to_owned());
    let mut found = safetensors::read(&files[1], without_wrapper)?;
    let patterns = alpha_patterns(&keys)?;
    let default_alpha = keys.or("lora_alpha", 8.0)?;
    let is_rank_stabilised = keys.or("use_rslora", false)?;
    let mut low_ranks = HashMap::new();
    for (module, a, b) in pair_up(&mut found, [".lora_A.weight", ".lora_B.weight"])? {
        let matched = patterns.iter().find(|(it, _)| it.is_match(&module));
        let alpha = matched.map_or(default_alpha, |(_, alpha)| *alpha);
        // The factors' shapes show what `rank_pattern` gave this module.
        let rank = a.rows() as f64;
        let divisor = if is_rank_stabilised {
            rank.sqrt()
        } else {
            rank
        };
        let scale = (alpha / divisor) as f32;
        if let Some(name) = from_transformers_name(&format!("{module}.weight"), family) {
            low_ranks.insert(name, LowRank { a, b, scale });
        }
    }

    // What is left was saved whole: `modules_to_save`, biases, and the layers under some factors.
    let mut replacements = Tensors::new();
    for (name, stored) in found {
        let Some(ours) = from_transformers_name(&name.replace(".base_layer.", "."), family) else {
            continue;
        };
        if name.contains(".lora_") {
            return Err(bad_input!(
                "it has `{name}`; only LoRA on linear layers is supported, not on embeddings"
            ));
        }
        replacements.insert(ours, stored);
    }
    Ok(Adapter {
        low_ranks,
        replacements,
        is_gguf: false,
        keeps_tying: keys.or("ensure_weight_tying", false)?,
        files,
    })
}
