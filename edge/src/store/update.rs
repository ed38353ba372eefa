//! Changing what is stored about episodes that have been run.

use anyhow::Result;
use rusqlite::{Connection, TransactionBehavior, params};

use super::Store;
use super::write::{add_pattern, marks_column};
use crate::types::{Diagnosis, Score, Transcript};

/// An episode's new score and diagnosis.
pub struct Rescoring {
    pub key: String,
    pub score: Score,
    pub diagnosis: Diagnosis,
}

/// Gives the episode's id.
fn set_score(connection: &Connection, key: &str, score: &Score) -> Result<i64> {
    let update = "UPDATE episodes SET passed = ?, reason = ?, marks = ? WHERE key = ? RETURNING id";
    Ok(connection.query_row(
        update,
        params![score.passed, score.reason, marks_column(&score.marks), key],
        |row| row.get(0),
    )?)
}

impl Store {
    /// Stores a transcript that has gained a judgement, with the score that it now has.
    pub fn amend(&mut self, key: &str, transcript: &Transcript, score: &Score) -> Result<()> {
        let transaction = self
            .connection
            .transaction_with_behavior(TransactionBehavior::Immediate)?;
        let episode = set_score(&transaction, key, score)?;
        transaction.execute(
            "UPDATE transcripts SET body = ? WHERE episode = ?",
            params![serde_json::to_string(transcript)?, episode],
        )?;
        Ok(transaction.commit()?)
    }

    /// Sets the price of each episode, by its key: all of them or none.
    pub(crate) fn set_dollars(&mut self, prices: &[(String, f64)]) -> Result<()> {
        let transaction = self
            .connection
            .transaction_with_behavior(TransactionBehavior::Immediate)?;
        for (key, dollars) in prices {
            transaction.execute(
                "UPDATE episodes SET dollars = ? WHERE key = ?",
                params![dollars, key],
            )?;
        }
        Ok(transaction.commit()?)
    }

    /// Stores all of them or none.
    pub(crate) fn set_scores(&mut self, rescorings: &[Rescoring]) -> Result<()> {
        let transaction = self
            .connection
            .transaction_with_behavior(TransactionBehavior::Immediate)?;
        for Rescoring {
            key,
            score,
            diagnosis,
        } in rescorings
        {
            let episode = set_score(&transaction, key, score)?;
            let pattern = add_pattern(&transaction, diagnosis)?;
            transaction.execute(
                "UPDATE episodes SET pattern = ? WHERE id = ?",
                [pattern, episode],
            )?;
            let diagnosis = serde_json::to_string(diagnosis)?;
            transaction.execute(
                "UPDATE transcripts SET diagnosis = ? WHERE episode = ?",
                params![diagnosis, episode],
            )?;
        }
        Ok(transaction.commit()?)
    }
}
