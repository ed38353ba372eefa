//! Joining stores.

use std::path::Path;

use anyhow::{Context, Result};

use crate::store::{Ingested, Keep, Store};

/// Adds other stores to one, all of them or none. Gives what each added.
pub fn merge<'a>(store: &Path, sources: &[&'a Path]) -> Result<Vec<(&'a Path, Ingested)>> {
    // A source that cannot be read must not leave a new, empty store behind.
    for source in sources {
        Store::read(source)?;
    }
    let mut store = Store::create(store)?;
    let mut ingestion = store.begin_ingestion(Keep::Earlier)?;
    let mut counts = Vec::new();
    for source in sources {
        ingestion
            .merge(&Store::read(source)?)
            .with_context(|| format!("merging {}", source.display()))?;
        counts.push((*source, ingestion.take_counts()));
    }
    ingestion.commit()?;
    Ok(counts)
}
