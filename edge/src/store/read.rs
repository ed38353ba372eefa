//! Reading single episodes.

use std::collections::HashMap;

use anyhow::Result;
use edgeval_models::chat::Settings;
use rusqlite::{Connection, OptionalExtension, Row};
use serde::de::DeserializeOwned;

use super::keys::IN_ORDER;
use super::likelihoods::read_likelihoods;
use super::transcript::read_shown;
use super::{Cost, EpisodeKey, EpisodeSummary, Provenance, SCHEMA_REVISION, Store, StoredEpisode};
use crate::error::refuse;
use crate::types::{Setup, SuiteInfo};

pub(super) fn json<T: DeserializeOwned>(row: &Row, column: &str) -> Result<T> {
    Ok(serde_json::from_str(row.get_ref(column)?.as_str()?)?)
}

fn cost(row: &Row) -> Result<Cost> {
    Ok(Cost {
        seconds: row.get("seconds")?,
        joules: row.get("joules")?,
        dollars: row.get("dollars")?,
    })
}

/// What decides whether a stored episode is run again.
pub struct Standing {
    pub ending: String,
    /// The [`SCHEMA_REVISION`] of the run that made it.
    pub schema_revision: u32,
    pub scorer_revision: u32,
    pub dollars: Option<f64>,
    pub run_id: i64,
}

impl Standing {
    pub fn is_outage(&self) -> bool {
        self.ending == "outage"
    }
}

impl Store {
    /// Whether there is an episode with this key. An outage does not count, so it is run again.
    pub fn has(&self, slot: &EpisodeKey) -> Result<bool> {
        self.has_key(&slot.key())
    }

    pub(crate) fn has_key(&self, key: &str) -> Result<bool> {
        Ok(self.standing(key)?.is_some_and(|it| !it.is_outage()))
    }

    pub(crate) fn standing(&self, key: &str) -> Result<Option<Standing>> {
        let mut statement = self.connection.prepare_cached(
            "SELECT ending, asked ->> ?, scorer_revision, dollars, run
             FROM episodes
             JOIN runs ON runs.id = run
             WHERE key = ?",
        )?;
        let standing = |row: &Row| {
            Ok(Standing {
                ending: row.get(0)?,
                schema_revision: row.get(1).unwrap_or(0),
                scorer_revision: row.get(2)?,
                dollars: row.get(3)?,
                run_id: row.get(4)?,
            })
        };
        Ok(statement
            .query_row([SCHEMA_REVISION, key], standing)
            .optional()?)
    }

    /// The id of the latest run, which every later one's is above.
    pub(crate) fn last_run(&self) -> Result<i64> {
        let query = "SELECT coalesce(max(id), 0) FROM runs";
        Ok(self.connection.query_row(query, [], |row| row.get(0))?)
    }

    /// The settings that were asked for in the runs that filled a row.
    pub(crate) fn settings_asked(&self, suite_id: i64, setup_id: i64) -> Result<Vec<Settings>> {
        let mut statement = self.connection.prepare_cached(
            "SELECT DISTINCT value
             FROM runs, json_each(asked, '$.settings')
             WHERE runs.id IN (
                 SELECT run FROM episodes JOIN tasks ON tasks.id = task WHERE (suite, setup) = (?, ?))",
        )?;
        let asked = statement.query_and_then([suite_id, setup_id], |row| json(row, "value"))?;
        asked.collect()
    }

    /// The id of each other variant of a suite, the latest first, with what it saved.
    pub(crate) fn other_variants(&self, suite: &SuiteInfo) -> Result<Vec<(i64, String)>> {
        let mut statement = self.connection.prepare(
            "SELECT id, saved FROM suites WHERE (name, version) = (?, ?) AND variant != ?
             ORDER BY id DESC",
        )?;
        let suite = rusqlite::params![suite.name, suite.version, suite.variant];
        let variants = statement.query_map(suite, |row| row.try_into())?;
        Ok(variants.collect::<Result<_, _>>()?)
    }

    /// The keys of a suite's episodes, without those of edited tasks.
    pub(crate) fn keys_in_suite(&self, suite_id: i64) -> Result<Vec<String>> {
        let mut statement = self.connection.prepare(
            "SELECT key FROM episodes JOIN tasks ON tasks.id = task
             WHERE suite = ? AND NOT superseded
             ORDER BY position, key",
        )?;
        let keys = statement.query_map([suite_id], |row| row.get(0))?;
        Ok(keys.collect::<Result<_, _>>()?)
    }

    /// The keys of the `most` latest episodes of each task in these setups, by the task's id.
    pub(crate) fn latest_keys_by_task(
        &self,
        setup_ids: &[i64],
        most: usize,
    ) -> Result<HashMap<i64, Vec<String>>> {
        let mut statement = self.connection.prepare(
            "SELECT task, key FROM episodes WHERE setup IN (SELECT value FROM json_each(?))
             ORDER BY id DESC",
        )?;
        let mut rows = statement.query([serde_json::to_string(setup_ids)?])?;
        let mut by_task: HashMap<i64, Vec<String>> = HashMap::new();
        while let Some(row) = rows.next()? {
            let keys = by_task.entry(row.get("task")?).or_default();
            if keys.len() < most {
                keys.push(row.get("key")?);
            }
        }
        Ok(by_task)
    }

    /// Every setup that the store has, by its id.
    pub(crate) fn setups(&self) -> Result<HashMap<i64, Setup>> {
        let mut statement = self.connection.prepare("SELECT id, body FROM setups")?;
        let setups =
            statement.query_and_then([], |row| Ok((row.get("id")?, json(row, "body")?)))?;
        setups.collect()
    }

    /// An episode's summary and the id of its setup, without reading its transcript.
    pub(crate) fn summary(&self, key: &str) -> Result<(EpisodeSummary, i64)> {
        let mut statement = self.connection.prepare_cached(
            "SELECT s.name AS suite, variant, t.name AS task, setup, seed, repeat, passed, ending,
                 reason, coalesce(marks, 'null') AS marks
             FROM episodes e
             JOIN tasks t ON t.id = e.task
             JOIN suites s ON s.id = t.suite
             WHERE key = ?",
        )?;
        let mut rows = statement.query([key])?;
        let Some(row) = rows.next()? else {
            refuse!("there is no episode {key}")
        };
        let summary = EpisodeSummary {
            key: key.into(),
            suite: row.get("suite")?,
            variant: row.get("variant")?,
            task: row.get("task")?,
            seed: row.get::<_, Option<i64>>("seed")?.map(i64::cast_unsigned),
            repeat: row.get("repeat")?,
            passed: row.get("passed")?,
            ending: row.get("ending")?,
            reason: row.get("reason")?,
            metadata: json(row, "marks")?,
        };
        Ok((summary, row.get("setup")?))
    }

    /// What [`Suite::save`](crate::types::Suite::save) gave for the suite with this id.
    pub(crate) fn saved_suite(&self, id: i64) -> Result<String> {
        Ok(self
            .connection
            .query_row("SELECT saved FROM suites WHERE id = ?", [id], |row| {
                row.get(0)
            })?)
    }

    /// Outages do not count.
    pub(crate) fn episodes_in_row(&self, suite: &SuiteInfo, setup: &Setup) -> Result<usize> {
        let mut statement = self.connection.prepare_cached(
            "SELECT count(*)
             FROM episodes e
             JOIN tasks t ON t.id = e.task
             JOIN suites s ON s.id = t.suite
             JOIN setups u ON u.id = e.setup
             WHERE (s.name, s.version, s.variant, u.hash) = (?, ?, ?, ?) AND ending != 'outage'",
        )?;
        let row = rusqlite::params![suite.name, suite.version, suite.variant, setup.hash()];
        Ok(statement.query_row(row, |row| row.get::<_, i64>(0))? as usize)
    }

    /// The keys that start with `prefix`, in an order that does not depend on when they finished.
    pub fn keys(&self, prefix: &str) -> Result<Vec<String>> {
        let mut statement = self.connection.prepare(&format!("SELECT key {IN_ORDER}"))?;
        Ok(statement
            .query_map([prefix], |row| row.get(0))?
            .collect::<Result<_, _>>()?)
    }

    /// The one episode whose key starts with `prefix`.
    pub(crate) fn load_by_prefix(&self, prefix: &str) -> Result<StoredEpisode> {
        match &self.keys(&prefix.to_lowercase())?[..] {
            [key] => self.load(key),
            [] => refuse!("no episode's id starts with `{prefix}`; `edgeval show` lists them"),
            several => refuse!(
                "{} episodes have an id that starts with `{prefix}`; give more of it",
                several.len()
            ),
        }
    }

    /// The keys of a row's episodes, by task and repeat, without those of edited or unfit tasks.
    pub(crate) fn keys_in_row(&self, suite_id: i64, setup_id: i64) -> Result<Vec<String>> {
        let mut statement = self.connection.prepare_cached(
            "SELECT key
             FROM episodes
             JOIN tasks ON tasks.id = task
             WHERE (suite, setup) = (?, ?) AND NOT superseded AND ending != 'unfit'
             ORDER BY position, name, hash, seed, repeat",
        )?;
        Ok(statement
            .query_map([suite_id, setup_id], |row| row.get(0))?
            .collect::<Result<_, _>>()?)
    }

    /// Reads one episode, so that a slow reader never holds the store against a running sweep.
    pub(crate) fn load(&self, key: &str) -> Result<StoredEpisode> {
        let Some(episode) = episode(&self.connection, key)? else {
            refuse!("there is no episode {key}")
        };
        Ok(episode)
    }

    /// Shows `visit` each episode that lost a conflict.
    pub(crate) fn visit_set_aside(
        &self,
        mut visit: impl FnMut(StoredEpisode) -> Result<()>,
    ) -> Result<()> {
        let mut statement = self
            .connection
            .prepare("SELECT body FROM set_aside ORDER BY digest")?;
        statement
            .query_and_then([], |row| json(row, "body"))?
            .try_for_each(|lost: Result<StoredEpisode>| {
                // Skip it if a later merge has made it the episode that counts again.
                let lost = lost?;
                let counts = episode(&self.connection, &lost.key)?.is_some_and(|it| {
                    (&it.transcript, it.passed) == (&lost.transcript, lost.passed)
                });
                if counts { Ok(()) } else { visit(lost) }
            })
    }
}

pub(super) fn episode(connection: &Connection, key: &str) -> Result<Option<StoredEpisode>> {
    let mut statement = connection.prepare_cached(
        "SELECT t.suite, t.id, s.about, t.body AS task, u.body AS setup, seed, repeat, passed,
             reason, seconds, joules, dollars, coalesce(marks, 'null') AS marks, position,
             scorer_revision, coalesce(served, '[]') AS served, outage_dollars,
             coalesce(timings, '[]') AS timings, l.body AS likelihoods,
             c.body AS transcript, diagnosis, schema_losses, superseded, json_object('started',
             started, 'host', host, 'release', release, 'asked', json(asked), 'measured',
             json(measured)) AS run
         FROM episodes e
         JOIN tasks t ON t.id = e.task
         JOIN suites s ON s.id = t.suite
         JOIN setups u ON u.id = e.setup
         JOIN transcripts c ON c.episode = e.id
         JOIN runs ON runs.id = e.run
         LEFT JOIN likelihoods l ON l.episode = e.id
         WHERE key = ?",
    )?;
    let mut rows = statement.query([key])?;
    let Some(row) = rows.next()? else {
        return Ok(None);
    };
    let setup: Setup = json(row, "setup")?;
    let shown = match setup.harness.schema.is_as_is() {
        true => None,
        false => read_shown(row.get_ref("transcript")?.as_str()?)?,
    };
    Ok(Some(StoredEpisode {
        key: key.to_owned(),
        suite_id: row.get("suite")?,
        task_id: row.get("id")?,
        suite: json(row, "about")?,
        task: json(row, "task")?,
        position: row.get("position")?,
        setup,
        shown,
        seed: row.get::<_, Option<i64>>("seed")?.map(i64::cast_unsigned),
        repeat: row.get("repeat")?,
        passed: row.get("passed")?,
        reason: row.get("reason")?,
        metadata: json(row, "marks")?,
        transcript: json(row, "transcript")?,
        diagnosis: json(row, "diagnosis")?,
        superseded: row.get("superseded")?,
        schema_losses: json(row, "schema_losses")?,
        cost: cost(row)?,
        run: json(row, "run")?,
        provenance: Provenance {
            scorer_revision: row.get("scorer_revision")?,
            served: json(row, "served")?,
            outage_dollars: row.get("outage_dollars")?,
            timings: json(row, "timings")?,
            likelihoods: read_likelihoods(row),
        },
    }))
}
