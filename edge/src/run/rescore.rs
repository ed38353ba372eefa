//! Scoring and pricing stored transcripts again, with no model and no outside file.

use anyhow::Result;
use edgeval_models::prices::Prices;
use serde::Serialize;

use super::registry::Scorers;
use crate::store::{Rescoring, Store};
use crate::types::Diagnosis;

/// What scoring a store again came to.
#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Rescored {
    /// The episodes that were scored again.
    pub rescored: usize,
    /// How many of those now have the other verdict.
    pub changed: usize,
    /// Unscored and imported episodes, and those of a suite or a suite version that is not at hand.
    pub skipped: usize,
}

/// Computes each score and diagnosis afresh.
pub fn rescore(store: &mut Store, mut scorers: Scorers) -> Result<Rescored> {
    let mut counts = Rescored::default();
    let mut rescorings = Vec::new();
    for key in store.keys("")? {
        let episode = store.load(&key)?;
        let Some(suite) = scorers.of(store, &episode)? else {
            counts.skipped += 1;
            continue;
        };
        let score = suite.score(&episode.task, &episode.transcript)?;
        let diagnosis = Diagnosis::new(
            &*suite,
            &episode.task,
            &episode.transcript,
            &episode.schema_losses,
            score.passed,
        )?;
        let has_other_verdict = episode.passed != Some(score.passed);
        counts.rescored += 1;
        counts.changed += usize::from(has_other_verdict);
        let differs = has_other_verdict
            || episode.reason != score.reason
            || episode.metadata != *score.metadata()
            || episode.diagnosis != diagnosis;
        if differs {
            rescorings.push(Rescoring {
                key,
                score,
                diagnosis,
            });
        }
    }
    store.set_scores(&rescorings)?;
    Ok(counts)
}

/// Prices each served episode afresh, where a price is known. Gives how many changed.
pub fn reprice(store: &mut Store, prices: &Prices) -> Result<usize> {
    let mut changed = Vec::new();
    for key in store.keys("")? {
        let episode = store.load(&key)?;
        if let Some(dollars) = prices.dollars(
            &episode.setup.model.origin,
            episode.transcript.all_replies(),
        ) && Some(dollars) != episode.cost.dollars
        {
            changed.push((key, dollars));
        }
    }
    store.set_dollars(&changed)?;
    Ok(changed.len())
}
