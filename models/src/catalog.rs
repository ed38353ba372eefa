//! Short names for models, from `catalog.toml`.

use std::sync::LazyLock;

use candle_core::quantized::GgmlDType;
use serde::Deserialize;

use crate::Result;
use crate::arch::{Architecture, Config};
use crate::weights::{Quant, Weights};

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
    /// Whether its file has the embedding table in 16 bits, and not quantised.
    #[serde(default)]
    f16_embeddings: bool,
    /// The keys of `config.json` that give the model's size.
    shape: serde_json::Value,
}

impl Entry {
    /// Its sizes. Running reads the downloaded files instead.
    pub fn shape(&self) -> Result<Config> {
        Ok(Architecture::from_transformers(&self.shape)?.config)
    }

    /// Weights of its whole architecture and its types, for planning memory and for timing.
    pub fn random_weights(&self) -> Result<Weights> {
        let architecture = Architecture::from_transformers(&self.shape)?;
        let config = architecture.config.clone();
        let quant: Quant = self.quant.parse()?;
        Weights::random_for(architecture, |name, shape| {
            if self.f16_embeddings && name == "token_embd.weight" {
                return GgmlDType::F16.into();
            }
            let dtype = quant.type_of(&config, name, shape);
            dtype.unwrap_or(GgmlDType::BF16).into()
        })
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shapes_have_the_published_counts_of_weights() {
        let count = |name: &str| -> usize {
            let architecture = Architecture::from_transformers(&find(name).unwrap().shape).unwrap();
            let tensors = architecture.tensors().into_iter();
            tensors.map(|(_, it)| it.iter().product::<usize>()).sum()
        };
        assert_eq!(count("qwen3.5-0.8b"), 752_393_024);
        let millions = [
            ("qwen3.5-2b", 2000),
            ("qwen3.5-4b", 4000),
            ("qwen3.5-9b", 9000),
            ("lfm2.5-350m", 350),
            ("lfm2.5-1.2b", 1200),
            ("ministral-3-3b", 3400),
            ("ministral-3-8b", 8400),
        ];
        for (name, published) in millions {
            let ratio = count(name) as f64 / 1e6 / f64::from(published);
            assert!((ratio - 1.0).abs() < 0.08, "{name}: {ratio}");
        }
    }
}
