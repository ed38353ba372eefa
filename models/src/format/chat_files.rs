//! Reads a checkpoint's tokenizer, chat template and sampling defaults.

use std::path::Path;

use serde_json::Value;
use tracing::info;

use crate::fields::Fields;
use crate::files::{read_json, read_text};
use crate::tokenizer::Vocabulary;
use crate::weights::{Checkpoint, Generation, read_gguf_header, read_gguf_keys};
use crate::{Error, Result};

/// The parts of a checkpoint that only chatting needs.
pub struct ChatFiles {
    /// The tokenizer.
    pub vocabulary: Vocabulary,
    /// The chat template, if the files have one.
    pub template: Option<String>,
    /// The makers' settings for sampling.
    pub generation: Generation,
}

impl ChatFiles {
    /// From a folder that need have no weights, or the start of a GGUF file.
    pub(crate) fn without_weights(path: &Path) -> Result<Self> {
        let files = if path.is_dir() {
            from_folder(path, &Value::Null)
        } else {
            read_gguf_keys(path).and_then(|keys| from_gguf(Fields::new(&keys)))
        };
        files.map_err(|error| error.within(path.display()))
    }

    /// No template, and a tokenizer with no tokens.
    pub(crate) fn empty() -> Self {
        let tokenizer = tokenizers::Tokenizer::new(tokenizers::models::bpe::BPE::default());
        Self {
            vocabulary: Vocabulary {
                tokenizer,
                bos: String::new(),
                eos: String::new(),
            },
            template: None,
            generation: Generation::default(),
        }
    }
}

impl Checkpoint {
    /// Reads what chatting needs beside the weights.
    pub fn chat_files(&self) -> Result<ChatFiles> {
        let read = || {
            let mut files = if self.path.is_dir() {
                from_folder(&self.path, &self.metadata)?
            } else {
                from_gguf(Fields::new(&self.metadata))?
            };
            files.vocabulary.check_size(self.weights.config().vocab)?;
            if let Some(own) = self.adapters_template()? {
                if files.template.as_ref().is_some_and(|base| *base != own) {
                    info!("the adapter comes with a chat template of its own, which it is given");
                }
                files.template = Some(own);
            }
            if !self.path.is_dir() && files.template.is_none() {
                files.template = self.fallback_template(&files.vocabulary);
            }
            Ok(files)
        };
        read().map_err(|error: Error| error.within(self.path.display()))
    }

    /// Trainers save the template that an adapter was trained with in its folder.
    fn adapters_template(&self) -> Result<Option<String>> {
        let Some(folder) = self.adapter_folder() else {
            return Ok(None);
        };
        let settings = optional_json(&folder.join("tokenizer_config.json"))?;
        template(folder, &settings)
    }

    fn fallback_template(&self, vocabulary: &Vocabulary) -> Option<String> {
        let family = self.weights.architecture().family;
        let has_token = |text: &str| vocabulary.tokenizer.token_to_id(text).is_some();
        let template = (family.fallback_template)(self.weights.config(), &has_token)?;
        let name = family.name;
        info!("the file has no chat template; unless --template gives one, it gets {name}'s");
        Some(template)
    }
}

impl Vocabulary {
    /// The vocabulary in a GGUF file, which need hold no tensors.
    pub fn read_gguf(path: &Path) -> Result<Self> {
        let (metadata, _) = read_gguf_header(path)?;
        Self::from_gguf(Fields::new(&metadata).under("tokenizer.ggml."))
    }
}

fn from_gguf(keys: Fields) -> Result<ChatFiles> {
    let tokenizer = keys.under("tokenizer.ggml.");
    let sampling = keys.under("general.sampling.");
    let mut stop_tokens = Vec::new();
    for key in ["eos_token_id", "eot_token_id", "eom_token_id"] {
        stop_tokens.extend(tokenizer.get::<u32>(key)?);
    }
    let top_k = sampling.get("top_k")?;
    let top_p = sampling.get("top_p")?;
    let min_p = sampling.get("min_p")?;
    // The converter drops `do_sample`; a filter is the sign that it was on.
    let samples = top_k.is_some() || top_p.is_some() || min_p.is_some();
    let temperature = sampling.or("temp", if samples { 1.0 } else { 0.0 })?;
    let suppressed_tokens = tokenizer.list("suppress_tokens")?;
    Ok(ChatFiles {
        vocabulary: Vocabulary::from_gguf(tokenizer)?,
        template: keys
            .get("tokenizer.chat_template.tool_use")?
            .or(keys.get("tokenizer.chat_template")?),
        generation: Generation {
            temperature,
            top_k,
            top_p,
            min_p,
            stop_tokens,
            suppressed_tokens,
        },
    })
}

fn optional_json(path: &Path) -> Result<Value> {
    if path.exists() {
        read_json(path)
    } else {
        Ok(Value::Null)
    }
}

fn template(folder: &Path, tokenizer_config: &Value) -> Result<Option<String>> {
    if folder.join("chat_template.jinja").exists() {
        return read_text(&folder.join("chat_template.jinja")).map(Some);
    }
    let processor = optional_json(&folder.join("chat_template.json"))?;
    let entry = tokenizer_config
        .get("chat_template")
        .unwrap_or(&processor["chat_template"]);
    let named =
        |name: &str| entry.as_array()?.iter().find(|one| one["name"] == name)?["template"].as_str();
    Ok(entry
        .as_str()
        .or_else(|| named("tool_use"))
        .or_else(|| named("default"))
        .map(str::to_owned))
}

fn generation(folder: &Path, config: &Value) -> Result<Generation> {
    let json = optional_json(&folder.join("generation_config.json"))?;
    let keys = Fields::new(&json);
    // No one file lists every stop token.
    let mut stop_tokens = Vec::new();
    for source in [&json, config, &config["text_config"]] {
        stop_tokens.extend(Fields::new(source).list::<u32>("eos_token_id")?);
    }
    Ok(Generation {
        temperature: if keys.or("do_sample", false)? {
            keys.or("temperature", 1.0)?
        } else {
            0.0
        },
        top_k: keys.get("top_k")?,
        top_p: keys.get("top_p")?,
        min_p: keys.get("min_p")?,
        stop_tokens,
        suppressed_tokens: keys.list("suppress_tokens")?,
    })
}

fn from_folder(folder: &Path, config: &Value) -> Result<ChatFiles> {
    let settings = optional_json(&folder.join("tokenizer_config.json"))?;
    let token = |key: &str| {
        settings[key]
            .as_str()
            .or(settings[key]["content"].as_str())
            .unwrap_or_default()
            .to_owned()
    };
    let path = folder.join("tokenizer.json");
    let tokenizer = read_text(&path)?
        .parse()
        .map_err(|error| Error::reading(&path, error))?;
    Ok(ChatFiles {
        vocabulary: Vocabulary {
            tokenizer,
            bos: token("bos_token"),
            eos: token("eos_token"),
        },
        template: template(folder, &settings)?,
        generation: generation(folder, config)?,
    })
}
