//! Scoring stored transcripts again, with no model and no outside file.

use std::collections::hash_map::{Entry, HashMap};

use anyhow::Result;
use rusqlite::params;
use serde::Serialize;

use super::Store;
use crate::suite;
use crate::transcript::Ending;

#[derive(Default, Serialize)]
pub struct Rescored {
    pub rescored: usize,
    /// How many of those now have the other verdict.
    pub changed: usize,
    /// Outages, and episodes of a suite or a suite version that this release does not have.
    pub skipped: usize,
}

impl Store {
    pub fn rescore(&mut self) -> Result<Rescored> {
        let (mut counts, mut suites, mut updates) = (Rescored::default(), HashMap::new(), Vec::new());
        for key in self.keys("")? {
            let episode = self.episode(&key)?;
            let entry = suite::find(&episode.suite.name).ok().filter(|entry| entry.version >= episode.suite.version);
            let Some(entry) = entry.filter(|_| !matches!(episode.transcript.ending, Ending::Outage { .. })) else {
                counts.skipped += 1;
                continue;
            };
            let suite = match suites.entry(episode.suite_id) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    let saved: String =
                        self.connection
                            .query_row("SELECT saved FROM suites WHERE id = ?", [new.key()], |row| row.get(0))?;
                    new.insert((entry.restore)(&saved)?)
                }
            };
            let score = suite.score(&episode.task, &episode.transcript)?;
            counts.rescored += 1;
            counts.changed += usize::from(episode.passed != Some(score.passed));
            if episode.passed != Some(score.passed) || episode.reason != score.reason {
                updates.push((key, score));
            }
        }
        let transaction = self.connection.transaction()?;
        for (key, score) in updates {
            transaction.execute(
                "UPDATE episodes SET passed = ?, reason = ? WHERE key = ?",
                params![score.passed, score.reason, key],
            )?;
        }
        transaction.commit()?;
        Ok(counts)
    }
}
