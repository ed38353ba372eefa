//! Short names for models, from `catalog.toml`.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::arch::Config;

/// A model that has a short name.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    /// The short name.
    pub name: String,
    /// `OWNER/REPO[:QUANT]` on huggingface.co.
    pub repository: String,
    /// What the weights are, or are quantised to unless `--quant` says otherwise.
    pub quant: String,
    /// The name of its call format.
    pub call_format: String,
    /// Whether these very weights have been run.
    pub tested: bool,
    /// The keys of `config.json` that give the model's size.
    shape: serde_json::Value,
}

impl Entry {
    /// For planning memory and timing random weights. Running reads the downloaded files instead.
    pub fn shape(&self) -> crate::Result<Config> {
        Config::from_transformers(&self.shape)
    }
}

/// Every model in the catalog.
pub fn entries() -> &'static [Entry] {
    #[derive(Deserialize)]
    struct Catalog {
        model: Vec<Entry>,
    }
    static CATALOG: LazyLock<Catalog> = LazyLock::new(|| {
        toml::from_str(include_str!("../catalog.toml"))
            .expect("the embedded catalog is checked by a test")
    });
    &CATALOG.model
}

/// Ignores case, and takes the repository's own name too.
pub fn find(name: &str) -> Option<&'static Entry> {
    let own_name = |entry: &'static Entry| entry.repository.rsplit('/').next().unwrap_or_default();
    entries().iter().find(|entry| {
        entry.name.eq_ignore_ascii_case(name) || own_name(entry).eq_ignore_ascii_case(name)
    })
}
