//! Scoring and pricing stored transcripts again, with no model and no outside file.

use anyhow::Result;
use chrono::{DateTime, Utc};
use edgeval_models::Origin;
use edgeval_models::prices::Prices;
use serde::Serialize;

use super::registry::Scorers;
use super::reread;
use super::verdict::score_again;
use crate::store::{Store, StoredEpisode, Update};
use crate::text::counted;
use crate::types::{Diagnosis, Ending, SCORER_REVISION, Suite};

const TO_RUN_AGAIN: &str =
    "after a correction it would have gone on differently, so it must be run again";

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
    /// Those that would have gone on differently after a correction. Each is now an outage, so the
    /// next run of its sweep runs it again.
    #[serde(skip_serializing_if = "is_zero")]
    pub to_run_again: usize,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

/// What an episode cost, at the prices of the day that it was run.
fn price(episode: &StoredEpisode, prices: &Prices) -> Option<f64> {
    let started = episode.run["started"].as_str();
    let started = started.and_then(|it| it.parse::<DateTime<Utc>>().ok());
    let day = started.unwrap_or_else(Utc::now).date_naive();
    let replies = episode.transcript.all_replies();
    let own = prices.dollars_on(day, &episode.setup.model.origin, replies)?;
    Some(own + episode.provenance.outage_dollars)
}

fn as_outage(episode: &StoredEpisode) -> StoredEpisode {
    let mut outage = episode.clone();
    outage.transcript.ending = Ending::Outage {
        cause: TO_RUN_AGAIN.into(),
    };
    outage.provenance.scorer_revision = SCORER_REVISION;
    outage.passed = None;
    outage.reason = TO_RUN_AGAIN.into();
    outage.metadata = serde_json::Value::Null;
    outage.diagnosis = Diagnosis::default();
    // What it cost stays with the episode that is set aside.
    outage.cost.dollars = None;
    outage
}

/// The episode as it would be stored today; `None` if it must be run again.
fn rescored(
    old: &StoredEpisode,
    suite: &dyn Suite,
    prices: &Prices,
) -> Result<Option<StoredEpisode>> {
    let mut new = old.clone();
    if old.provenance.scorer_revision < SCORER_REVISION {
        let Some(transcript) = reread::transcript(old) else {
            return Ok(None);
        };
        new.transcript = transcript;
        let is_free = |reply: &edgeval_models::chat::Reply| reply.usage.billed == Some(0.0);
        if new.transcript.usage() != old.transcript.usage()
            || old.transcript.all_replies().any(is_free)
        {
            new.cost.dollars = price(&new, prices);
        }
    }
    score_again(&mut new, suite)?;
    new.provenance.scorer_revision = SCORER_REVISION;
    Ok(Some(new))
}

fn is_unchanged(old: &StoredEpisode, new: &StoredEpisode) -> bool {
    (old.passed, &old.reason, &old.metadata, old.cost)
        == (new.passed, &new.reason, &new.metadata, new.cost)
        && old.diagnosis == new.diagnosis
        && old.transcript == new.transcript
}

/// Computes each score and diagnosis afresh. It commits as it goes, so it can be interrupted.
pub fn rescore(store: &mut Store, mut scorers: Scorers, prices: &Prices) -> Result<Rescored> {
    let mut counts = Rescored::default();
    let mut unpriced = 0;
    let mut pages = store.key_pages()?;
    while let Some(keys) = pages.next(store)? {
        let mut updates = Vec::new();
        for key in keys {
            let old = store.load(&key)?;
            let Some(suite) = scorers.of(store, &old)? else {
                counts.skipped += 1;
                continue;
            };
            let Some(new) = rescored(&old, &*suite, prices)? else {
                counts.to_run_again += 1;
                updates.push(Update::Replaced {
                    unscored: as_outage(&old).into(),
                    old: old.into(),
                });
                continue;
            };
            counts.rescored += 1;
            unpriced += usize::from(old.cost.dollars.is_some() && new.cost.dollars.is_none());
            counts.changed += usize::from(new.passed != old.passed);
            if !is_unchanged(&old, &new) {
                updates.push(Update::Changed(new.into()));
            } else if old.provenance.scorer_revision < SCORER_REVISION {
                updates.push(Update::Confirmed(key));
            }
        }
        store.update(&updates)?;
    }
    if unpriced > 0 {
        tracing::warn!(
            "the cost of {} was understated, and is blank until `edgeval rescore --prices FILE` \
             gives a price",
            counted(unpriced, "episode")
        );
    }
    Ok(counts)
}

/// Prices each served episode afresh, where a price is known. Gives how many changed.
pub fn reprice(store: &mut Store, prices: &Prices) -> Result<usize> {
    let mut count = 0;
    let mut pages = store.key_pages()?;
    while let Some(keys) = pages.next(store)? {
        let mut changed = Vec::new();
        for key in keys {
            let episode = store.load(&key)?;
            // An outage may have paid for a response that is in no transcript.
            let is_unscored = episode.transcript.ending.unscored_reason().is_some();
            let is_known_better = is_unscored && episode.cost.dollars.is_some();
            match price(&episode, prices) {
                Some(dollars) if Some(dollars) != episode.cost.dollars && !is_known_better => {
                    changed.push((key, dollars));
                }
                _ => {}
            }
        }
        count += changed.len();
        store.set_dollars(&changed)?;
    }
    Ok(count)
}

/// Warns of the names in the user's price file that are of no model here or in the store.
pub fn warn_of_unmatched_prices(prices: &Prices, store: &Store, models: &[&Origin]) -> Result<()> {
    let setups = store.setups()?;
    let stored = setups.values().map(|setup| &setup.model.origin);
    let unmatched = prices.unmatched(stored.chain(models.iter().copied()));
    if !unmatched.is_empty() {
        tracing::warn!(
            "the price file names `{}`, which matches no model of this command or its store",
            unmatched.join("`, `")
        );
    }
    Ok(())
}
