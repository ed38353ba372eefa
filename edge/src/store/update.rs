//! Changing what is stored about episodes that have been run.

use anyhow::Result;
use rusqlite::{Connection, TransactionBehavior, params};
use serde_json::to_string;

use super::transcript::{read_shown, write_body};
use super::write::{add_pattern, marks_column, set_aside, token_columns};
use super::{Store, StoredEpisode};
use crate::types::{SCORER_REVISION, Score, Transcript};

/// What scoring an episode again came to.
pub enum Update {
    /// Today's scorer agrees with the episode of this key.
    Confirmed(String),
    Changed(Box<StoredEpisode>),
    /// Its verdict no longer holds. It is set aside, and one with no verdict takes its place.
    Replaced {
        old: Box<StoredEpisode>,
        unscored: Box<StoredEpisode>,
    },
}

fn rewrite(connection: &Connection, episode: &StoredEpisode) -> Result<()> {
    let transcript = &episode.transcript;
    let [_, output_tokens, ..] = token_columns(transcript);
    let id: i64 = connection
        .prepare_cached(
            "UPDATE episodes
             SET (passed, reason, marks, pattern, ending, output_tokens, dollars, scorer_revision)
                 = (?, ?, ?, ?, ?, ?, ?, ?)
             WHERE key = ?
             RETURNING id",
        )?
        .query_row(
            params![
                episode.passed,
                episode.reason,
                marks_column(&episode.metadata),
                add_pattern(connection, &episode.diagnosis)?,
                transcript.ending.name(),
                output_tokens,
                episode.cost.dollars,
                episode.provenance.scorer_revision,
                episode.key,
            ],
            |row| row.get(0),
        )?;
    connection
        .prepare_cached("UPDATE transcripts SET body = ?, diagnosis = ? WHERE episode = ?")?
        .execute(params![
            write_body(transcript, episode.shown.as_ref())?,
            to_string(&episode.diagnosis)?,
            id
        ])?;
    Ok(())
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
        let query = "SELECT body FROM transcripts WHERE episode = ?";
        let body: String = transaction.query_row(query, [episode], |row| row.get(0))?;
        transaction.execute(
            "UPDATE transcripts SET body = ? WHERE episode = ?",
            params![
                write_body(transcript, read_shown(&body)?.as_ref())?,
                episode
            ],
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
    pub(crate) fn update(&mut self, updates: &[Update]) -> Result<()> {
        if updates.is_empty() {
            return Ok(());
        }
        let transaction = self
            .connection
            .transaction_with_behavior(TransactionBehavior::Immediate)?;
        for update in updates {
            match update {
                Update::Confirmed(key) => {
                    transaction
                        .prepare_cached("UPDATE episodes SET scorer_revision = ? WHERE key = ?")?
                        .execute(params![SCORER_REVISION, key])?;
                }
                Update::Changed(episode) => rewrite(&transaction, episode)?,
                Update::Replaced { old, unscored } => {
                    set_aside(&transaction, old)?;
                    rewrite(&transaction, unscored)?;
                }
            }
        }
        Ok(crate::cleanup::uninterrupted(|| transaction.commit())?)
    }
}
