//! Deleting whole rows.

use anyhow::Result;
use rusqlite::TransactionBehavior;

use super::Store;

const IN_ROW: &str = "SELECT episodes.id FROM episodes JOIN tasks ON tasks.id = task
    WHERE (suite, setup) = (?, ?)";

impl Store {
    /// Deletes every episode of these suites and setups, by their ids: all of them or none. Gives
    /// how many there were.
    pub(crate) fn remove_rows(&mut self, rows: &[(i64, i64)]) -> Result<usize> {
        let transaction = self
            .connection
            .transaction_with_behavior(TransactionBehavior::Immediate)?;
        let transcripts = format!("DELETE FROM transcripts WHERE episode IN ({IN_ROW})");
        let episodes = format!("DELETE FROM episodes WHERE id IN ({IN_ROW})");
        let set_aside = format!(
            "DELETE FROM set_aside WHERE body ->> 'key' IN (SELECT key FROM episodes WHERE id IN ({IN_ROW}))"
        );
        let tunings = format!(
            "DELETE FROM tunings WHERE key IN (SELECT key FROM episodes WHERE id IN ({IN_ROW}))"
        );
        let mut removed = 0;
        for &row in rows {
            transaction.execute(&set_aside, row)?;
            transaction.execute(&tunings, row)?;
            transaction.execute(&transcripts, row)?;
            removed += transaction.execute(&episodes, row)?;
        }
        crate::cleanup::uninterrupted(|| transaction.commit())?;
        Ok(removed)
    }
}
