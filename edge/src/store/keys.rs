//! Going through every episode, in memory that does not grow with the store.

use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;

use super::Store;

/// An order that does not depend on when episodes finished.
pub(super) const IN_ORDER: &str = "FROM episodes e
     JOIN tasks t ON t.id = e.task
     JOIN suites s ON s.id = t.suite
     JOIN setups u ON u.id = e.setup
     WHERE substr(key, 1, length(?1)) = ?1
     ORDER BY s.name, s.variant, u.body ->> '$.model.name',
         u.body ->> '$.settings.temperature', u.hash, t.name, seed, repeat, key";
const PAGE: i64 = 500;

/// The keys that a store had at one moment. They wait in a temporary table, which SQLite keeps on
/// disk, so that the store is not held against a running sweep while they are worked through.
pub struct KeyPages {
    table: String,
    done: i64,
}

impl Store {
    pub(crate) fn key_pages(&self) -> Result<KeyPages> {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let table = format!("temp.keys_{}", MADE.fetch_add(1, Ordering::Relaxed));
        let query = format!("CREATE TABLE {table} AS SELECT key {IN_ORDER}");
        self.connection.execute(&query, [""])?;
        Ok(KeyPages { table, done: 0 })
    }

    /// Shows `visit` every key, in the order of [`Store::keys`].
    pub(crate) fn visit_keys(&self, mut visit: impl FnMut(&str) -> Result<()>) -> Result<()> {
        let mut pages = self.key_pages()?;
        while let Some(keys) = pages.next(self)? {
            keys.iter().try_for_each(|key| visit(key))?;
        }
        Ok(())
    }
}

impl KeyPages {
    pub fn next(&mut self, store: &Store) -> Result<Option<Vec<String>>> {
        let query = format!(
            "SELECT key FROM {} WHERE rowid > ? ORDER BY rowid LIMIT ?",
            self.table
        );
        let mut statement = store.connection.prepare_cached(&query)?;
        let keys = statement.query_map([self.done, PAGE], |row| row.get(0))?;
        let keys: Vec<String> = keys.collect::<Result<_, _>>()?;
        self.done += PAGE;
        Ok(Some(keys).filter(|keys| !keys.is_empty()))
    }
}
