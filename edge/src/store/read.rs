//! Queries.

use anyhow::Result;
use edgeval_models::chat::{SchemaLoss, Usage};
use edgeval_models::weights::sha256;
use rusqlite::Row;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Cost, Setup, Slot, Store};
use crate::refuse;
use crate::suite::{About, Task};
use crate::transcript::Transcript;

/// An episode with everything that it refers to.
pub struct Stored {
    pub key: String,
    pub suite_id: i64,
    pub suite: About,
    pub task: Task,
    pub setup: Setup,
    pub seed: Option<u64>,
    pub repeat: u32,
    /// `None` for an outage.
    pub passed: Option<bool>,
    pub reason: String,
    pub transcript: Transcript,
    pub schema_losses: Vec<SchemaLoss>,
    pub cost: Cost,
    /// When, where and how it was run, and what that run measured.
    pub run: Value,
}

/// The totals of one setup on one variant of a suite.
pub struct Tally {
    pub suite_id: i64,
    pub setup_id: i64,
    pub suite: About,
    pub setup: Setup,
    pub tasks: u64,
    /// The same for rows that were asked the same tasks.
    pub task_set: String,
    pub episodes: u64,
    pub passed: u64,
    pub errored: u64,
    pub out_of_turns: u64,
    pub cut_off: u64,
    pub context_full: u64,
    pub usage: Usage,
    pub cost: Cost,
    /// Whether the board was throttled during any of its runs; `None` where none could tell.
    pub throttled: Option<bool>,
}

fn json<T: DeserializeOwned>(row: &Row, column: &str) -> Result<T> {
    Ok(serde_json::from_str(row.get_ref(column)?.as_str()?)?)
}

fn cost(row: &Row) -> Result<Cost> {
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

    pub fn tallies(&self) -> Result<Vec<Tally>> {
        let mut statement = self.connection.prepare(
            "WITH by_task AS (
                 SELECT e.setup, e.task, count(*) AS episodes, count(passed) AS scored, total(passed) AS passed,
                        sum(ending = 'out_of_turns') AS out_of_turns, sum(ending = 'cut_off') AS cut_off,
                        sum(ending = 'context_full') AS context_full, sum(input_tokens) AS input,
                        sum(output_tokens) AS output, sum(reasoning_tokens) AS reasoning, sum(seconds) AS seconds,
                        sum(joules) AS joules, count(joules) AS metered, max(measured ->> 'throttled') AS throttled
                 FROM episodes e JOIN runs ON runs.id = e.run GROUP BY e.setup, e.task)
             SELECT t.suite, b.setup, s.about, u.body, count(*) AS tasks, group_concat(t.hash ORDER BY t.hash) AS task_set,
                    sum(episodes) AS episodes, sum(episodes - scored) AS errored, CAST(sum(passed) AS INTEGER) AS passed,
                    sum(out_of_turns) AS out_of_turns, sum(cut_off) AS cut_off, sum(context_full) AS context_full,
                    sum(input) AS input, sum(output) AS output, sum(reasoning) AS reasoning, sum(seconds) AS seconds,
                    iif(sum(metered) = sum(episodes), sum(joules), NULL) AS joules, max(throttled) AS throttled
             FROM by_task b JOIN tasks t ON t.id = b.task JOIN suites s ON s.id = t.suite JOIN setups u ON u.id = b.setup
             GROUP BY t.suite, b.setup",
        )?;
        let tally = |row: &Row| {
            let count = |column| row.get(column).map(i64::cast_unsigned);
            Ok(Tally {
                suite_id: row.get("suite")?,
                setup_id: row.get("setup")?,
                suite: json(row, "about")?,
                setup: json(row, "body")?,
                tasks: count("tasks")?,
                task_set: sha256(row.get_ref("task_set")?.as_str()?),
                episodes: count("episodes")?,
                passed: count("passed")?,
                errored: count("errored")?,
                out_of_turns: count("out_of_turns")?,
                cut_off: count("cut_off")?,
                context_full: count("context_full")?,
                usage: Usage {
                    input_tokens: count("input")?,
                    output_tokens: count("output")?,
                    reasoning_tokens: count("reasoning")?,
                },
                cost: cost(row)?,
                throttled: row.get("throttled")?,
            })
        };
        statement.query_and_then([], tally)?.collect()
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
                    c.body AS transcript, schema_losses,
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
            schema_losses: json(row, "schema_losses")?,
            cost: cost(row)?,
            run: json(row, "run")?,
        })
    }
}
