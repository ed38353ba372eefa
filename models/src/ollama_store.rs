//! The weights in a local Ollama store. Ollama itself need not be running.
//!
//! ```text
//! manifests/HOST/NAMESPACE/NAME/TAG   JSON that lists the model's layers
//! blobs/sha256-HASH                   a layer, such as a GGUF file
//! ```

use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::files::{self, files_under, variable};
use crate::{Error, Result, bad_input, suggest};

const DEFAULT_FOLDERS: [&str; 2] = ["registry.ollama.ai", "library"];
const DEFAULT_TAG: &str = "latest";

#[derive(Deserialize)]
struct Manifest {
    /// A model in Ollama's cloud has none.
    layers: Option<Vec<Layer>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Layer {
    media_type: String,
    digest: String,
}

/// One tag of one model.
pub struct Listed {
    /// As `ollama list` shows it.
    pub name: String,
    store: PathBuf,
    manifest: PathBuf,
}

#[derive(Clone, Debug)]
pub struct Blobs {
    pub weights: PathBuf,
    pub adapter: Option<PathBuf>,
}

/// Where Ollama keeps its models when a user runs it, and when systemd does.
fn stores() -> Vec<PathBuf> {
    if let Some(store) = variable("OLLAMA_MODELS") {
        return vec![store.into()];
    }
    let own = variable("HOME").map(|home| Path::new(&home).join(".ollama/models"));
    let services = ["usr/share/ollama/.ollama/models", "var/lib/ollama"].map(files::system_path);
    own.into_iter().chain(services).collect()
}

/// Without the parts that are the defaults.
fn short_name(name: &str) -> String {
    let mut name = name;
    for folder in DEFAULT_FOLDERS {
        let inside = name
            .strip_prefix(folder)
            .and_then(|it| it.strip_prefix('/'));
        name = inside.unwrap_or(name);
    }
    let has_tag = name.rsplit('/').next().is_some_and(|it| it.contains(':'));
    if has_tag {
        name.to_owned()
    } else {
        format!("{name}:{DEFAULT_TAG}")
    }
}

pub fn list() -> Vec<Listed> {
    let mut listed = Vec::new();
    for store in stores() {
        let manifests = store.join("manifests");
        for path in files_under(&manifests) {
            if let Some((model, tag)) = path.rsplit_once('/') {
                listed.push(Listed {
                    name: short_name(&format!("{model}:{tag}")),
                    manifest: manifests.join(&path),
                    store: store.clone(),
                });
            }
        }
    }
    listed
}

impl Listed {
    pub fn blobs(&self) -> Result<Blobs> {
        let manifest: Manifest = serde_json::from_value(files::read_json(&self.manifest)?)
            .map_err(|error| Error::reading(&self.manifest, error))?;
        let layers = manifest.layers.unwrap_or_default();
        let blobs = |kind: &str| -> Vec<PathBuf> {
            let media_type = format!("application/vnd.ollama.image.{kind}");
            let of_kind = layers.iter().filter(|it| it.media_type == media_type);
            let names = of_kind.map(|it| it.digest.replace([':', '/'], "-"));
            names.map(|it| self.store.join("blobs").join(it)).collect()
        };
        let name = &self.name;
        let weights = blobs("model").into_iter().next().ok_or_else(|| {
            bad_input!("Ollama's `{name}` has no GGUF weights here; is it a cloud or an MLX model?")
        })?;
        let mut adapters = blobs("adapter");
        if adapters.len() > 1 {
            return Err(bad_input!(
                "Ollama's `{name}` has several adapters, and only one is supported"
            ));
        }
        Ok(Blobs {
            weights,
            adapter: adapters.pop(),
        })
    }
}

/// Ollama ignores case too.
pub fn find(name: &str) -> Result<Blobs> {
    let wanted = short_name(name);
    let listed = list();
    if let Some(found) = listed
        .iter()
        .find(|it| it.name.eq_ignore_ascii_case(&wanted))
    {
        return found.blobs();
    }
    if listed.is_empty() {
        let stores: Vec<String> = stores().iter().map(|it| it.display().to_string()).collect();
        return Err(bad_input!(
            "no Ollama model can be read in {}; run `ollama pull {name}`, or set OLLAMA_MODELS to \
             the folder that has its `manifests`",
            stores.join(" or ")
        ));
    }
    Err(bad_input!(
        "Ollama's store has no `{wanted}`, which `ollama pull` would fetch; {}",
        suggest(&wanted, listed.iter().map(|it| it.name.as_str()))
    ))
}
