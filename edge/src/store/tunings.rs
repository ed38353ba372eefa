//! The verdicts of `tune`, which the report shows beside the rows that they rest on.

use std::collections::HashMap;

use anyhow::Result;
use rusqlite::{Connection, Row};

use super::Store;
use super::read::json;
use super::write::now;

pub struct Tuning {
    /// When the verdict was given, in RFC 3339 form.
    pub finished: String,
    /// In sentences, of which the first says what to do.
    pub verdict: Vec<String>,
}

fn read(row: &Row) -> Result<Tuning> {
    Ok(Tuning {
        finished: row.get("finished")?,
        verdict: json(row, "verdict")?,
    })
}

/// Of two under one key, the later is kept, whichever comes first.
pub(super) fn add(connection: &Connection, key: &str, tuning: &Tuning) -> Result<()> {
    connection.execute(
        "INSERT INTO tunings VALUES (?1, ?2, ?3)
         ON CONFLICT DO UPDATE SET finished = ?2, verdict = ?3
         WHERE (?2, ?3) > (finished, verdict)",
        [
            key,
            &tuning.finished,
            &serde_json::to_string(&tuning.verdict)?,
        ],
    )?;
    Ok(())
}

impl Store {
    /// `key` is that of any episode in the row whose tools are as-is.
    pub(crate) fn add_tuning(&self, key: &str, verdict: Vec<String>) -> Result<()> {
        let finished = now();
        add(&self.connection, key, &Tuning { finished, verdict })
    }

    pub(super) fn tunings_by_key(&self) -> Result<HashMap<String, Tuning>> {
        let mut statement = self.connection.prepare("SELECT * FROM tunings")?;
        let all = statement.query_and_then([], |row| Ok((row.get("key")?, read(row)?)))?;
        all.collect()
    }

    /// The latest verdict for each as-is row, by the ids of its suite and its setup.
    pub(crate) fn tunings_by_row(&self) -> Result<HashMap<(i64, i64), Tuning>> {
        let mut statement = self.connection.prepare(
            "SELECT suite, setup, finished, verdict
             FROM tunings
             JOIN episodes USING (key)
             JOIN tasks ON tasks.id = task
             ORDER BY finished, verdict",
        )?;
        let all = statement.query_and_then([], |row| {
            Ok(((row.get("suite")?, row.get("setup")?), read(row)?))
        })?;
        all.collect()
    }
}
