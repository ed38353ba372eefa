//! Reading every episode's figures in one pass, for the table. SQLite would sort them for each
//! total.

use std::collections::HashMap;

use anyhow::{Context, Result};
use edgeval_models::chat::Usage;
use rusqlite::{Row, Transaction};

use super::read::json;
use super::{Cost, Store};
use crate::types::{Setup, SuiteInfo};

/// The store as it was at one moment, so that a running sweep cannot come between two queries.
pub struct Snapshot<'a>(Transaction<'a>);

pub struct TaskRow {
    pub id: i64,
    pub suite_id: i64,
    pub name: String,
    pub hash: String,
    pub group: Option<String>,
    pub pair: Option<String>,
}

/// An episode without its transcript.
pub struct EpisodeRow<'a> {
    pub task_id: i64,
    pub setup_id: i64,
    pub run_id: i64,
    pub key: &'a str,
    pub seed: Option<i64>,
    pub repeat: u32,
    pub ending: &'a str,
    pub passed: Option<bool>,
    pub pattern_id: i64,
    /// As JSON.
    pub metadata: Option<&'a str>,
    pub cost: Cost,
    pub usage: Usage,
    pub scorer_revision: u32,
    /// As JSON.
    pub served: Option<&'a str>,
    /// As JSON.
    pub timings: Option<&'a str>,
    /// The server's reason, if it stopped the reply.
    pub stop_reason: Option<&'a str>,
}

const EPISODES: &str =
    "SELECT task, setup, run, key, seed, repeat, ending, passed, pattern, marks, seconds,
         joules, dollars, input_tokens, output_tokens, reasoning_tokens, cached_tokens,
         scorer_revision, served, timings, CASE ending WHEN 'stopped' THEN
             (SELECT body ->> '$.ending.reason' FROM transcripts WHERE episode = episodes.id) END
     FROM episodes";

/// Reads the columns of [`EPISODES`] in their order. By name, each would be searched for in every
/// row.
fn episode_row<'a>(row: &'a Row) -> Result<EpisodeRow<'a>> {
    let mut column = 0;
    let mut next = || {
        column += 1;
        column - 1
    };
    Ok(EpisodeRow {
        task_id: row.get(next())?,
        setup_id: row.get(next())?,
        run_id: row.get(next())?,
        key: row.get_ref(next())?.as_str()?,
        seed: row.get(next())?,
        repeat: row.get(next())?,
        ending: row.get_ref(next())?.as_str()?,
        passed: row.get(next())?,
        pattern_id: row.get(next())?,
        metadata: row.get_ref(next())?.as_str_or_null()?,
        cost: Cost {
            seconds: row.get(next())?,
            joules: row.get(next())?,
            dollars: row.get(next())?,
        },
        usage: Usage {
            input_tokens: row.get::<_, u32>(next())?.into(),
            output_tokens: row.get::<_, u32>(next())?.into(),
            reasoning_tokens: row.get::<_, u32>(next())?.into(),
            cached_tokens: row.get::<_, u32>(next())?.into(),
            ..Usage::default()
        },
        scorer_revision: row.get(next())?,
        served: row.get_ref(next())?.as_str_or_null()?,
        timings: row.get_ref(next())?.as_str_or_null()?,
        stop_reason: row.get_ref(next())?.as_str_or_null()?,
    })
}

impl Store {
    pub(crate) fn snapshot(&self) -> Result<Snapshot<'_>> {
        Ok(Snapshot(self.connection.unchecked_transaction()?))
    }
}

impl Snapshot<'_> {
    fn all<T, C: FromIterator<T>>(
        &self,
        query: &str,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<C> {
        Ok(self
            .0
            .prepare(query)?
            .query_map([], read)?
            .collect::<Result<_, _>>()?)
    }

    /// The tasks that have not been edited or removed since, in their suites' order.
    pub fn current_tasks(&self) -> Result<Vec<TaskRow>> {
        let query = "SELECT id, suite, name, hash, subset, pair
            FROM tasks
            WHERE NOT superseded
            ORDER BY position, name, hash";
        self.all(query, |row| {
            let (id, suite_id, name, hash, group, pair) = row.try_into()?;
            Ok(TaskRow {
                id,
                suite_id,
                name,
                hash,
                group,
                pair,
            })
        })
    }

    /// The ids of the suites in which some task has been edited or removed.
    pub fn edited_suites(&self) -> Result<Vec<i64>> {
        self.all("SELECT DISTINCT suite FROM tasks WHERE superseded", |row| {
            row.get(0)
        })
    }

    /// For each run, whether the board was throttled, where it could tell.
    pub fn throttling(&self) -> Result<HashMap<i64, Option<bool>>> {
        self.all("SELECT id, measured ->> 'throttled' FROM runs", |row| {
            Ok((row.get(0)?, row.get(1).unwrap_or(None)))
        })
    }

    pub fn suite_and_setup(&self, suite_id: i64, setup_id: i64) -> Result<(SuiteInfo, Setup)> {
        let mut statement = self.0.prepare_cached(
            "SELECT about, body FROM suites, setups WHERE (suites.id, setups.id) = (?, ?)",
        )?;
        let mut rows = statement.query([suite_id, setup_id])?;
        let row = rows
            .next()?
            .context("the store has lost a suite or a setup")?;
        Ok((json(row, "about")?, json(row, "body")?))
    }

    /// Shows `read` the JSON of a diagnosis without the details of its findings, which many
    /// episodes share.
    pub fn with_pattern<T>(&self, id: i64, read: impl FnOnce(&str) -> Result<T>) -> Result<T> {
        let mut statement = self
            .0
            .prepare_cached("SELECT body FROM patterns WHERE id = ?")?;
        let mut rows = statement.query([id])?;
        let row = rows.next()?.context("the store has lost a diagnosis")?;
        read(row.get_ref(0)?.as_str()?)
    }

    pub fn whole_key(&self, start: &str) -> Result<String> {
        let query = "SELECT min(key) FROM episodes WHERE key >= ?";
        let mut statement = self.0.prepare_cached(query)?;
        Ok(statement.query_row([start], |row| row.get(0))?)
    }

    pub fn visit_episodes(&self, mut visit: impl FnMut(EpisodeRow) -> Result<()>) -> Result<()> {
        let mut statement = self.0.prepare(EPISODES)?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            visit(episode_row(row)?)?;
        }
        Ok(())
    }
}
