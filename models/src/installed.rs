//! The models that are already on this machine, wherever other programs have put them.

use std::path::{Path, PathBuf};

use crate::arch::{Architecture, Definition};
use crate::files::{self, files_under, variable};
use crate::weights::file_names::{is_gguf_model, is_later_part};
use crate::weights::read_gguf_architecture;
use crate::{Result, hub, ollama_store};

/// A model's files, found on this machine.
#[derive(Debug)]
#[non_exhaustive]
pub struct Installed {
    /// What `--model` takes for it.
    pub name: String,
    /// `hub`, `ollama` or `lmstudio`.
    pub source: &'static str,
    /// Its file or folder.
    pub path: PathBuf,
}

impl Installed {
    /// Its family's name, or why it cannot be run. Only the start of a file is read, so opening it
    /// may still find a fault.
    pub fn family(&self) -> Result<&'static str> {
        if self.path.is_dir() {
            let config = files::read_json(&self.path.join("config.json"))?;
            return Ok(Architecture::from_transformers(&config)?.family.name);
        }
        Ok(Definition::of_gguf_name(&read_gguf_architecture(&self.path)?)?.name)
    }
}

/// The folder that its settings name, or else the usual ones, of which the second is the older.
fn lm_studio_folders() -> Vec<PathBuf> {
    let Some(home) = variable("HOME").map(PathBuf::from) else {
        return Vec::new();
    };
    let folder = |own: &str| {
        let settings = files::read_json(&home.join(own).join("settings.json")).ok();
        let chosen = settings.and_then(|it| it["downloadsFolder"].as_str().map(PathBuf::from));
        chosen.unwrap_or(home.join(own).join("models"))
    };
    let mut folders = Vec::from([".lmstudio", ".cache/lm-studio"].map(folder));
    folders.dedup();
    folders
}

fn in_lm_studio(folder: &Path) -> impl Iterator<Item = Installed> {
    let names = files_under(folder).into_iter();
    let models = names.filter(|name| is_gguf_model(name) && !is_later_part(name));
    models.map(|name| {
        let path = folder.join(name);
        Installed {
            name: path.display().to_string(),
            source: "lmstudio",
            path,
        }
    })
}

/// Those in the cache of huggingface.co's files, in Ollama's store and in LM Studio's folder.
pub fn list() -> Vec<Installed> {
    let mut found = Vec::new();
    for (name, path) in hub::cached_models() {
        found.push(Installed {
            name: format!("hf:{name}"),
            source: "hub",
            path,
        });
    }
    for listed in ollama_store::list() {
        if let Ok(blobs) = listed.blobs() {
            found.push(Installed {
                name: format!("ollama:{}", listed.name),
                source: "ollama",
                path: blobs.weights,
            });
        }
    }
    for folder in lm_studio_folders() {
        found.extend(in_lm_studio(&folder));
    }
    found
}
