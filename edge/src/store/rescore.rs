//! Scoring stored transcripts again, with no model and no outside file.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::Arc;

use anyhow::Result;
use edgeval_models::prices::Prices;
use rusqlite::{Connection, TransactionBehavior, params};
use serde::Serialize;

use super::write::{add_pattern, marks_column};
use super::{Store, Stored};
use crate::diagnose::Diagnosis;
use crate::suite::{self, Score, Suite};
use crate::transcript::Transcript;

#[derive(Default, Serialize)]
pub struct Rescored {
    pub rescored: usize,
    /// How many of those now have the other verdict.
    pub changed: usize,
    /// Unscored and imported episodes, and those of a suite or a suite version that this release does not have.
    pub skipped: usize,
}

/// Gives the episode's id.
fn set_score(connection: &Connection, key: &str, score: &Score) -> Result<i64> {
    let update = "UPDATE episodes SET passed = ?, reason = ?, marks = ? WHERE key = ? RETURNING id";
    Ok(connection
        .query_row(update, params![score.passed, score.reason, marks_column(&score.marks), key], |row| row.get(0))?)
}

impl Store {
    /// Prices each served episode afresh, where a price is known. Gives how many changed.
    pub fn reprice(&mut self, prices: &Prices) -> Result<usize> {
        let mut updates = Vec::new();
        for key in self.keys("")? {
            let episode = self.episode(&key)?;
            let dollars = prices.dollars(&episode.setup.model.origin, episode.transcript.all_replies());
            updates.extend(dollars.filter(|_| dollars != episode.cost.dollars).map(|dollars| (dollars, key)));
        }
        let transaction = self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        for (dollars, key) in &updates {
            transaction.execute("UPDATE episodes SET dollars = ? WHERE key = ?", params![dollars, key])?;
        }
        transaction.commit()?;
        Ok(updates.len())
    }

    /// The suite that can score the episode again, if it has a score and this release has that suite.
    /// `known` keeps those restored so far.
    pub fn scorer(
        &self,
        episode: &Stored,
        known: &mut HashMap<i64, Option<Arc<dyn Suite>>>,
    ) -> Result<Option<Arc<dyn Suite>>> {
        let suite = match known.entry(episode.suite_id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let saved: String =
                    self.connection
                        .query_row("SELECT saved FROM suites WHERE id = ?", [new.key()], |row| row.get(0))?;
                new.insert(suite::restore(&episode.suite, &saved)?)
            }
        };
        Ok(suite.clone().filter(|_| episode.passed.is_some()))
    }

    /// Stores a transcript that has gained a judgement, with the score that it now has.
    pub fn amend(&mut self, key: &str, transcript: &Transcript, score: &Score) -> Result<()> {
        let transaction = self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let episode = set_score(&transaction, key, score)?;
        transaction.execute(
            "UPDATE transcripts SET body = ? WHERE episode = ?",
            params![serde_json::to_string(transcript)?, episode],
        )?;
        Ok(transaction.commit()?)
    }

    /// Computes each score and diagnosis afresh.
    pub fn rescore(&mut self) -> Result<Rescored> {
        let (mut counts, mut suites, mut updates) = (Rescored::default(), HashMap::new(), Vec::new());
        for key in self.keys("")? {
            let episode = self.episode(&key)?;
            let Some(suite) = self.scorer(&episode, &mut suites)? else {
                counts.skipped += 1;
                continue;
            };
            let score = suite.score(&episode.task, &episode.transcript)?;
            let diagnosis =
                Diagnosis::new(&*suite, &episode.task, &episode.transcript, &episode.schema_losses, score.passed)?;
            counts.rescored += 1;
            counts.changed += usize::from(episode.passed != Some(score.passed));
            if (episode.passed, &episode.reason, &episode.marks) != (Some(score.passed), &score.reason, &score.marks)
                || episode.diagnosis != diagnosis
            {
                updates.push((key, score, diagnosis));
            }
        }
        let transaction = self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        for (key, score, diagnosis) in updates {
            let episode = set_score(&transaction, &key, &score)?;
            transaction.execute(
                "UPDATE episodes SET pattern = ? WHERE id = ?",
                [add_pattern(&transaction, &diagnosis)?, episode],
            )?;
            let diagnosis = serde_json::to_string(&diagnosis)?;
            transaction
                .execute("UPDATE transcripts SET diagnosis = ? WHERE episode = ?", params![diagnosis, episode])?;
        }
        transaction.commit()?;
        Ok(counts)
    }
}
