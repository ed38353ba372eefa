//! Reading single episodes.

use anyhow::Result;
use edgeval_models::chat::SchemaLoss;
use rusqlite::Row;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Cost, Setup, Slot, Store};
use crate::diagnose::Diagnosis;
use crate::refuse;
use crate::suite::{About, Task};
use crate::transcript::Transcript;

/// An episode with everything that it refers to.
pub struct Stored {
    pub key: String,
    pub suite_id: i64,
    pub suite: About,
    pub task: Task,
    /// Whether the task has been edited and run again since.
    pub superseded: bool,
    pub setup: Setup,
    pub seed: Option<u64>,
    pub repeat: u32,
    /// `None` for an outage.
    pub passed: Option<bool>,
    pub reason: String,
    pub transcript: Transcript,
    pub diagnosis: Diagnosis,
    pub schema_losses: Vec<SchemaLoss>,
    pub cost: Cost,
    /// When, where and how it was run, and what that run measured.
    pub run: Value,
}

pub(super) fn json<T: DeserializeOwned>(row: &Row, column: &str) -> Result<T> {
    Ok(serde_json::from_str(row.get_ref(column)?.as_str()?)?)
}

pub(super) fn cost(row: &Row) -> Result<Cost> {
    Ok(Cost { seconds: row.get("seconds")?, joules: row.get("joules")? })
}

impl Store {
    /// Whether the slot has a scored episode. An outage does not count, so it is run again.
    pub fn has(&self, slot: &Slot) -> Result<bool> {
        Ok(self
            .connection
            .prepare_cached("SELECT 1 FROM episodes WHERE key = ? AND passed IS NOT NULL")?
            .exists([slot.key()])?)
    }

    /// The keys that start with `prefix`, in an order that does not depend on when they finished.
    pub fn keys(&self, prefix: &str) -> Result<Vec<String>> {
        let mut statement = self.connection.prepare(
            "SELECT key FROM episodes e
             JOIN tasks t ON t.id = e.task JOIN suites s ON s.id = t.suite JOIN setups u ON u.id = e.setup
             WHERE substr(key, 1, length(?1)) = ?1
             ORDER BY s.name, s.variant, u.body ->> '$.model.name', u.body ->> '$.settings.temperature', u.hash,
                      t.name, seed, repeat, key",
        )?;
        Ok(statement.query_map([prefix], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    /// The one episode whose key starts with `prefix`.
    pub fn find(&self, prefix: &str) -> Result<Stored> {
        match &self.keys(&prefix.to_lowercase())?[..] {
            [key] => self.episode(key),
            [] => refuse!("no episode's id starts with `{prefix}`; `edgeval show` lists them"),
            several => refuse!("{} episodes have an id that starts with `{prefix}`; give more of it", several.len()),
        }
    }

    /// Reads one episode, so that a slow reader never holds the store against a running sweep.
    pub fn episode(&self, key: &str) -> Result<Stored> {
        let mut statement = self.connection.prepare_cached(
            "SELECT t.suite, s.about, t.body AS task, u.body AS setup, seed, repeat, passed, reason, seconds, joules,
                    c.body AS transcript, diagnosis, schema_losses, superseded,
                    json_object('started', started, 'host', host, 'release', release,
                                'asked', json(asked), 'measured', json(measured)) AS run
             FROM episodes e JOIN tasks t ON t.id = e.task JOIN suites s ON s.id = t.suite
             JOIN setups u ON u.id = e.setup JOIN transcripts c ON c.episode = e.id JOIN runs ON runs.id = e.run
             WHERE key = ?",
        )?;
        let mut rows = statement.query([key])?;
        let Some(row) = rows.next()? else { refuse!("there is no episode {key}") };
        Ok(Stored {
            key: key.to_owned(),
            suite_id: row.get("suite")?,
            suite: json(row, "about")?,
            task: json(row, "task")?,
            setup: json(row, "setup")?,
            seed: row.get::<_, Option<i64>>("seed")?.map(i64::cast_unsigned),
            repeat: row.get("repeat")?,
            passed: row.get("passed")?,
            reason: row.get("reason")?,
            transcript: json(row, "transcript")?,
            diagnosis: json(row, "diagnosis")?,
            superseded: row.get("superseded")?,
            schema_losses: json(row, "schema_losses")?,
            cost: cost(row)?,
            run: json(row, "run")?,
        })
    }
}
