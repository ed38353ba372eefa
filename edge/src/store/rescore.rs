//! Scoring stored transcripts again, with no model and no outside file.

use std::collections::hash_map::{Entry, HashMap};

use anyhow::Result;
use edgeval_models::prices::Prices;
use rusqlite::{TransactionBehavior, params};
use serde::Serialize;

use super::Store;
use super::write::add_pattern;
use crate::diagnose::Diagnosis;
use crate::suite;

#[derive(Default, Serialize)]
pub struct Rescored {
    pub rescored: usize,
    /// How many of those now have the other verdict.
    pub changed: usize,
    /// Outages, imported episodes, and those of a suite or a suite version that this release does not have.
    pub skipped: usize,
}

impl Store {
    /// Prices each served episode afresh, where a price is known. Gives how many changed.
    pub fn reprice(&mut self, prices: &Prices) -> Result<usize> {
        let mut updates = Vec::new();
        for key in self.keys("")? {
            let episode = self.episode(&key)?;
            let dollars = prices.dollars(&episode.setup.model.origin, episode.transcript.replies());
            updates.extend(dollars.filter(|_| dollars != episode.cost.dollars).map(|dollars| (dollars, key)));
        }
        let transaction = self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        for (dollars, key) in &updates {
            transaction.execute("UPDATE episodes SET dollars = ? WHERE key = ?", params![dollars, key])?;
        }
        transaction.commit()?;
        Ok(updates.len())
    }

    /// Computes each score and diagnosis afresh.
    pub fn rescore(&mut self) -> Result<Rescored> {
        let (mut counts, mut suites, mut updates) = (Rescored::default(), HashMap::new(), Vec::new());
        for key in self.keys("")? {
            let episode = self.episode(&key)?;
            let suite = match suites.entry(episode.suite_id) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    let saved: String =
                        self.connection
                            .query_row("SELECT saved FROM suites WHERE id = ?", [new.key()], |row| row.get(0))?;
                    new.insert(suite::restore(&episode.suite, &saved)?)
                }
            };
            let Some(suite) = suite.as_deref().filter(|_| episode.passed.is_some()) else {
                counts.skipped += 1;
                continue;
            };
            let score = suite.score(&episode.task, &episode.transcript)?;
            let diagnosis =
                Diagnosis::new(suite, &episode.task, &episode.transcript, &episode.schema_losses, score.passed)?;
            counts.rescored += 1;
            counts.changed += usize::from(episode.passed != Some(score.passed));
            if episode.passed != Some(score.passed) || episode.reason != score.reason || episode.diagnosis != diagnosis
            {
                updates.push((key, score, diagnosis));
            }
        }
        let transaction = self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        for (key, score, diagnosis) in updates {
            let episode: i64 = transaction.query_row(
                "UPDATE episodes SET passed = ?, reason = ?, pattern = ? WHERE key = ? RETURNING id",
                params![score.passed, score.reason, add_pattern(&transaction, &diagnosis)?, key],
                |row| row.get(0),
            )?;
            let diagnosis = serde_json::to_string(&diagnosis)?;
            transaction
                .execute("UPDATE transcripts SET diagnosis = ? WHERE episode = ?", params![diagnosis, episode])?;
        }
        transaction.commit()?;
        Ok(counts)
    }
}
