//! A suite's tasks, and which version of each counts.
//!
//! A task's `since` is when it last became the current one of its name, and its `retired` is when
//! its file was last found to lack it. Of each name, the latest version counts, unless it has been
//! retired since. A merge keeps the later of each time, so its order does not matter.
//!
//! A fresh store cannot retire a task that it never had. So each store also lists all that the file
//! had at its last run, and a merge holds every task to the latest such listing.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use rusqlite::{Connection, TransactionBehavior, params};
use serde_json::to_string;

use super::key::task_hash;
use super::read::json;
use super::write::add_suite;
use super::{RowRef, Store};
use crate::types::{Suite, SuiteInfo, Task};

/// A time that is later than any other of this name's, even if this machine's clock is behind.
const NOW: &str =
    "max(?1, (SELECT max(max(since, retired)) + 1 FROM tasks WHERE (suite, name) = (?2, ?3)))";

/// A suite as a sweep has stored it.
pub struct Registered {
    pub suite_id: i64,
    /// The row of each task that was asked for.
    pub tasks: Vec<RowRef>,
    /// How many tasks have just stopped counting, since their file no longer has them.
    pub retired: usize,
}

pub(super) fn add_task(
    connection: &Connection,
    suite: i64,
    about: &SuiteInfo,
    task: &Task,
    position: i64,
) -> Result<RowRef> {
    let hash = task_hash(about, task);
    connection
        .prepare_cached(
            "INSERT INTO tasks (hash, suite, name, subset, pair, body, position)
             VALUES (?, ?, ?, ?, ?, ?, ?)
             ON CONFLICT (hash) DO UPDATE SET position = excluded.position
             WHERE excluded.position < position",
        )?
        .execute(params![
            hash,
            suite,
            task.id,
            task.group,
            task.pair,
            to_string(task)?,
            position
        ])?;
    let id = connection
        .prepare_cached("SELECT id FROM tasks WHERE hash = ?")?
        .query_row([&hash], |row| row.get(0))?;
    Ok(RowRef { id, hash })
}

/// Leaves at most one task of this name current, since an edited task must not be counted beside
/// its older self. Gives how many that changed.
pub(super) fn supersede(connection: &Connection, suite: i64, name: &str) -> Result<usize> {
    // Most tasks have one version, and the update costs far more than this look.
    let is_only_version: bool = connection
        .prepare_cached(
            "SELECT count(*) = 1 AND NOT max(superseded OR retired)
             FROM tasks
             WHERE suite = ? AND name = ?",
        )?
        .query_row(params![suite, name], |row| row.get(0))?;
    if is_only_version {
        return Ok(0);
    }
    let mut statement = connection.prepare_cached(
        "WITH versions AS (SELECT id, hash, since, retired FROM tasks WHERE (suite, name) = (?1, ?2))
         UPDATE tasks SET superseded = NOT superseded
         WHERE (suite, name) = (?1, ?2) AND superseded = (id IS (
             SELECT id
             FROM versions
             WHERE since >= (SELECT max(retired) FROM versions)
             ORDER BY since DESC, hash
             LIMIT 1))",
    )?;
    Ok(statement.execute(params![suite, name])?)
}

/// Stores a task as the version of its name that counts.
fn make_current(
    connection: &Connection,
    suite_id: i64,
    about: &SuiteInfo,
    (position, task): (usize, &Task),
) -> Result<RowRef> {
    let row = add_task(connection, suite_id, about, task, position as i64)?;
    let now = chrono::Utc::now().timestamp_millis();
    connection
        .prepare_cached(&format!(
            "UPDATE tasks SET since = {NOW} WHERE id = ?4 AND (superseded OR since = 0)"
        ))?
        .execute(params![now, suite_id, task.id, row.id])?;
    if about.lists_all_tasks() {
        connection
            .prepare_cached("UPDATE tasks SET position = ?1 WHERE id = ?2 AND position != ?1")?
            .execute([position as i64, row.id])?;
    }
    supersede(connection, suite_id, &task.id)?;
    Ok(row)
}

fn retire(connection: &Connection, suite_id: i64, name: &str) -> Result<()> {
    let now = chrono::Utc::now().timestamp_millis();
    connection
        .prepare_cached(&format!(
            "UPDATE tasks SET retired = {NOW} WHERE (suite, name) = (?2, ?3)"
        ))?
        .execute(params![now, suite_id, name])?;
    supersede(connection, suite_id, name).map(drop)
}

/// Each name that the suite has had, and whether a task of that name counts.
fn names(connection: &Connection, suite_id: i64) -> Result<HashMap<String, bool>> {
    let query = "SELECT name, NOT min(superseded) FROM tasks WHERE suite = ? GROUP BY name";
    let mut statement = connection.prepare(query)?;
    let names = statement.query_map([suite_id], |row| row.try_into())?;
    Ok(names.collect::<Result<_, _>>()?)
}

/// Notes all that a user's file has now.
fn list(connection: &Connection, suite_id: i64, suite: &dyn Suite) -> Result<()> {
    let hash = |task| task_hash(suite.about(), task);
    let listing: Vec<String> = suite.tasks().iter().map(hash).collect();
    let now = chrono::Utc::now().timestamp_millis();
    connection.execute(
        "UPDATE suites SET listing = ?3, listed = max(?1, listed + 1,
             (SELECT coalesce(max(max(since, retired)), 0) + 1 FROM tasks WHERE suite = ?2))
         WHERE id = ?2",
        params![now, suite_id, to_string(&listing)?],
    )?;
    Ok(())
}

/// Keeps the later of a suite's own listing and this one, and holds its tasks to that. Gives how many
/// no longer count for it.
pub(super) fn merge_listing(
    connection: &Connection,
    suite_id: i64,
    (listed, listing): (i64, String),
) -> Result<usize> {
    connection.execute(
        "UPDATE suites SET (listed, listing) = (?2, ?3) WHERE id = ?1 AND (listed, listing) < (?2, ?3)",
        params![suite_id, listed, listing],
    )?;
    let query = "SELECT listed, listing FROM suites WHERE id = ?";
    let (listed, listing): (i64, String) =
        connection.query_row(query, [suite_id], |row| row.try_into())?;
    if listed == 0 {
        return Ok(0);
    }
    for update in [
        "UPDATE tasks SET since = max(since, ?2)
         WHERE suite = ?1 AND hash IN (SELECT value FROM json_each(?3))",
        "UPDATE tasks SET retired = max(retired, ?2)
         WHERE suite = ?1 AND hash NOT IN (SELECT value FROM json_each(?3))",
    ] {
        connection.execute(update, params![suite_id, listed, listing])?;
    }
    let before = names(connection, suite_id)?;
    for name in before.keys() {
        supersede(connection, suite_id, name)?;
    }
    let after = names(connection, suite_id)?;
    let is_gone = |(name, counted): &(&String, &bool)| **counted && !after[*name];
    Ok(before.iter().filter(is_gone).count())
}

impl Store {
    /// Keeps a suite and these tasks of it, each with its position. Gives the suite's id, and each
    /// task's row.
    pub fn add_suite(
        &mut self,
        suite: &dyn Suite,
        tasks: &[(usize, &Task)],
    ) -> Result<(i64, Vec<RowRef>)> {
        let registered = self.register_suite(suite, tasks)?;
        Ok((registered.suite_id, registered.tasks))
    }

    /// The same. The tasks that were not chosen are brought up to date too, so that a part of a
    /// suite is never pooled with an older version of the rest.
    pub(crate) fn register_suite(
        &mut self,
        suite: &dyn Suite,
        chosen: &[(usize, &Task)],
    ) -> Result<Registered> {
        let about = suite.about();
        let transaction = self
            .connection
            .transaction_with_behavior(TransactionBehavior::Immediate)?;
        let suite_id = add_suite(&transaction, about, || suite.save())?;
        if about.is_users() {
            // An older release kept less of a folder.
            let update = "UPDATE suites SET saved = ? WHERE id = ?";
            transaction.execute(update, params![suite.save()?, suite_id])?;
        }
        let mut stored = names(&transaction, suite_id)?;
        let mut tasks = Vec::with_capacity(chosen.len());
        for &(position, task) in chosen {
            stored.remove(&task.id);
            tasks.push(make_current(
                &transaction,
                suite_id,
                about,
                (position, task),
            )?);
        }
        for (position, task) in suite.tasks().iter().enumerate() {
            if stored.remove(&task.id).is_some() {
                make_current(&transaction, suite_id, about, (position, task))?;
            }
        }
        // Any other suite has options that choose among its tasks.
        let is_gone = |(_, counts): &(String, bool)| *counts && about.lists_all_tasks();
        let gone: HashSet<String> = stored.into_iter().filter(is_gone).map(|it| it.0).collect();
        for name in &gone {
            retire(&transaction, suite_id, name)?;
        }
        if about.lists_all_tasks() {
            list(&transaction, suite_id, suite)?;
        }
        transaction.commit()?;
        Ok(Registered {
            suite_id,
            tasks,
            retired: gone.len(),
        })
    }

    /// The names of the tools in the latest version of each task.
    pub(crate) fn tool_orders(&self, suite: &SuiteInfo) -> Result<HashMap<String, Vec<String>>> {
        let mut statement = self.connection.prepare(
            "SELECT t.name,
                 (SELECT json_group_array(value ->> 'name') FROM json_each(body, '$.tools')) AS tools
             FROM tasks t
             JOIN suites s ON s.id = t.suite
             WHERE (s.name, version, variant) = (?, ?, ?)
             ORDER BY since",
        )?;
        let suite = params![suite.name, suite.version, suite.variant];
        let orders =
            statement.query_and_then(suite, |row| Ok((row.get(0)?, json(row, "tools")?)))?;
        orders.collect()
    }
}
