//! The episodes that a curve is estimated from, and their likelihoods.

use std::cmp::Reverse;

use anyhow::Result;
use edgeval_models::chat::Likelihood;
use rusqlite::{Connection, Row, Transaction, TransactionBehavior};

use super::Store;
use super::read::json;
use crate::cleanup;

/// A scored episode, without its transcript.
pub struct ScoredDraw {
    pub key: String,
    pub task_id: i64,
    /// Its seed and repeat, which with its task choose its noise. `None` at temperature 0.
    pub noise: Option<(i64, u32)>,
    pub passed: bool,
    pub pattern_id: i64,
    pub likelihoods: Vec<Likelihood>,
}

/// They can be computed again, so damage to them is no reason to refuse their episode.
pub(super) fn read_likelihoods(row: &Row) -> Vec<Likelihood> {
    json(row, "likelihoods").unwrap_or_default()
}

/// All that two copies of one episode know. Of two under the same filters, it keeps the one with more
/// temperatures.
pub(super) fn joined(first: &[Likelihood], second: &[Likelihood]) -> Vec<Likelihood> {
    let mut all = [first, second].concat();
    all.sort_by_cached_key(|it| {
        (
            Reverse(it.temperatures().count()),
            serde_json::to_string(it).ok(),
        )
    });
    let mut kept: Vec<Likelihood> = Vec::new();
    for likelihood in all {
        if !kept.iter().any(|it| it.has_same_filters(&likelihood)) {
            kept.push(likelihood);
        }
    }
    kept
}

pub(super) fn set_likelihoods(
    connection: &Connection,
    key: &str,
    likelihoods: &[Likelihood],
) -> Result<()> {
    if !likelihoods.is_empty() {
        connection
            .prepare_cached(
                "INSERT OR REPLACE INTO likelihoods SELECT id, ? FROM episodes WHERE key = ?",
            )?
            .execute([&serde_json::to_string(likelihoods)?, key])?;
    }
    Ok(())
}

impl Store {
    /// The episodes that a row's score is made of, in an order that is the same in any store.
    pub(crate) fn scored_draws(&self, suite_id: i64, setup_id: i64) -> Result<Vec<ScoredDraw>> {
        let mut statement = self.connection.prepare_cached(
            "SELECT key, task, seed, repeat, passed, pattern, l.body AS likelihoods
             FROM episodes e
             JOIN tasks t ON t.id = e.task
             LEFT JOIN likelihoods l ON l.episode = e.id
             WHERE (suite, setup) = (?, ?) AND NOT superseded AND passed IS NOT NULL
             ORDER BY position, name, hash, seed, repeat",
        )?;
        let draws = statement.query_and_then([suite_id, setup_id], |row| {
            let seed: Option<i64> = row.get("seed")?;
            Ok(ScoredDraw {
                key: row.get("key")?,
                task_id: row.get("task")?,
                noise: seed.zip(Some(row.get("repeat")?)),
                passed: row.get("passed")?,
                pattern_id: row.get("pattern")?,
                likelihoods: read_likelihoods(row),
            })
        })?;
        draws.collect()
    }

    /// Replaces the likelihoods of each episode, by its key: all of them or none.
    pub(crate) fn set_likelihoods(&self, episodes: &[(String, Vec<Likelihood>)]) -> Result<()> {
        let transaction =
            Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate)?;
        for (key, likelihoods) in episodes {
            set_likelihoods(&transaction, key, likelihoods)?;
        }
        Ok(cleanup::uninterrupted(|| transaction.commit())?)
    }
}
