//! Adding to the store.

use anyhow::Result;
use edgeval_models::chat::SchemaLoss;
use edgeval_models::digest::sha256;
use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};
use serde_json::{Value, to_string};

use super::episode::digest;
use super::key::task_hash;
use super::{Cost, EpisodeKey, Finished, RowRef, SCHEMA_REVISION, Store, StoredEpisode};
use crate::cleanup;
use crate::types::{Diagnosis, Setup, Suite, SuiteInfo, Task, Transcript};

/// All that is stored of an episode.
pub(super) struct NewEpisode<'a> {
    pub slot: &'a EpisodeKey,
    pub run: i64,
    pub passed: Option<bool>,
    pub reason: &'a str,
    pub marks: &'a Value,
    pub transcript: &'a Transcript,
    pub diagnosis: &'a Diagnosis,
    pub schema_losses: &'a [SchemaLoss],
    pub cost: Cost,
}

pub(super) fn marks_column(marks: &Value) -> Option<String> {
    marks.is_object().then(|| marks.to_string())
}

pub(super) fn add_pattern(connection: &Connection, diagnosis: &Diagnosis) -> Result<i64> {
    let body = to_string(&diagnosis.pattern())?;
    let hash = sha256(&body);
    connection
        .prepare_cached("INSERT OR IGNORE INTO patterns (hash, body) VALUES (?, ?)")?
        .execute([&hash, &body])?;
    Ok(connection
        .prepare_cached("SELECT id FROM patterns WHERE hash = ?")?
        .query_row([&hash], |row| row.get(0))?)
}

/// `saved` is asked only if the suite is new.
pub(super) fn add_suite(
    connection: &Connection,
    about: &SuiteInfo,
    saved: impl FnOnce() -> Result<String>,
) -> Result<i64> {
    let found = (connection
        .prepare_cached("SELECT id FROM suites WHERE (name, version, variant) = (?, ?, ?)")?)
    .query_row(params![about.name, about.version, about.variant], |row| {
        row.get(0)
    });
    match found.optional()? {
        Some(id) => Ok(id),
        None => Ok(connection.query_row(
            "INSERT INTO suites (name, version, variant, about, saved)
             VALUES (?, ?, ?, ?, ?)
             RETURNING id",
            params![
                about.name,
                about.version,
                about.variant,
                to_string(about)?,
                saved()?
            ],
            |row| row.get(0),
        )?),
    }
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

/// Leaves only the latest task of this name current, since an edited task must not be counted
/// beside its older self. Gives how many that changed.
pub(super) fn supersede(connection: &Connection, suite: i64, name: &str) -> Result<usize> {
    // Most tasks have one version, and the update costs far more than this look.
    let is_only_version: bool = connection
        .prepare_cached(
            "SELECT count(*) = 1 AND NOT max(superseded) FROM tasks WHERE suite = ? AND name = ?",
        )?
        .query_row(params![suite, name], |row| row.get(0))?;
    if is_only_version {
        return Ok(0);
    }
    let mut statement = connection.prepare_cached(
        "UPDATE tasks SET superseded = NOT superseded
         WHERE (suite, name) = (?1, ?2) AND superseded = (id = (SELECT id FROM tasks WHERE
             (suite, name) = (?1, ?2) ORDER BY since DESC, hash LIMIT 1))",
    )?;
    Ok(statement.execute(params![suite, name])?)
}

pub(super) fn add_setup(connection: &Connection, setup: &Setup) -> Result<RowRef> {
    let hash = setup.hash();
    connection
        .prepare_cached("INSERT OR IGNORE INTO setups (hash, body) VALUES (?, ?)")?
        .execute([&hash, &to_string(setup)?])?;
    let id = connection
        .prepare_cached("SELECT id FROM setups WHERE hash = ?")?
        .query_row([&hash], |row| row.get(0))?;
    Ok(RowRef { id, hash })
}

/// Keeps an episode that no longer counts, for `export --set-aside`.
pub(super) fn set_aside(connection: &Connection, episode: &StoredEpisode) -> Result<()> {
    connection
        .prepare_cached(
            "INSERT INTO set_aside
             VALUES (?, ?)
             ON CONFLICT DO UPDATE SET body = min(body, excluded.body)",
        )?
        .execute([digest(episode), to_string(episode)?])?;
    Ok(())
}

pub(super) fn remove_episode(connection: &Connection, key: &str) -> Result<()> {
    for undo in [
        "DELETE FROM transcripts WHERE episode = (SELECT id FROM episodes WHERE key = ?)",
        "DELETE FROM episodes WHERE key = ?",
    ] {
        connection.prepare_cached(undo)?.execute([key])?;
    }
    Ok(())
}

pub(super) fn add_episode(connection: &Connection, episode: NewEpisode) -> Result<()> {
    let NewEpisode {
        slot,
        run,
        passed,
        reason,
        marks,
        transcript,
        diagnosis,
        schema_losses,
        cost,
    } = episode;
    let usage = transcript.usage();
    // A server may report any count; these must stay summable.
    let [input, output, reasoning, cached] = [
        usage.input_tokens,
        usage.output_tokens,
        usage.reasoning_tokens,
        usage.cached_tokens,
    ]
    .map(|count| u32::try_from(count).unwrap_or(u32::MAX));
    connection
        .prepare_cached(
            "INSERT INTO episodes (key, task, setup, run, seed, repeat, ending, passed, reason,
                 pattern, input_tokens, output_tokens, reasoning_tokens, cached_tokens, seconds,
                 joules, dollars, marks)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        )?
        .execute(params![
            slot.key(),
            slot.task.id,
            slot.setup.id,
            run,
            slot.seed.map(u64::cast_signed),
            slot.repeat,
            transcript.ending.name(),
            passed,
            reason,
            add_pattern(connection, diagnosis)?,
            input,
            output,
            reasoning,
            cached,
            cost.seconds,
            cost.joules,
            cost.dollars,
            marks_column(marks),
        ])?;
    (connection.prepare_cached("INSERT INTO transcripts VALUES (last_insert_rowid(), ?, ?, ?)")?)
        .execute([
        to_string(transcript)?,
        to_string(schema_losses)?,
        to_string(diagnosis)?,
    ])?;
    Ok(())
}

impl Store {
    /// Keeps a suite and these tasks of it, each with its position. Gives the suite's id, and each
    /// task's row.
    pub fn add_suite(
        &mut self,
        suite: &dyn Suite,
        tasks: &[(usize, &Task)],
    ) -> Result<(i64, Vec<RowRef>)> {
        let about = suite.about();
        let transaction = self
            .connection
            .transaction_with_behavior(TransactionBehavior::Immediate)?;
        let suite_id = add_suite(&transaction, about, || suite.save())?;
        let mut known = Vec::with_capacity(tasks.len());
        for &(position, task) in tasks {
            let row = add_task(&transaction, suite_id, about, task, position as i64)?;
            // A new or restored version of a task must be the latest of that name, even if this
            // machine's clock is behind, so `since` is set above that of every other version.
            transaction
                .prepare_cached(
                    "UPDATE tasks SET since = max(?1, (SELECT max(since) + 1 FROM tasks WHERE
                         (suite, name) = (?2, ?3)))
                     WHERE id = ?4 AND (superseded OR since = 0)",
                )?
                .execute(params![
                    chrono::Utc::now().timestamp_millis(),
                    suite_id,
                    task.id,
                    row.id
                ])?;
            supersede(&transaction, suite_id, &task.id)?;
            known.push(row);
        }
        transaction.commit()?;
        Ok((suite_id, known))
    }

    pub(crate) fn register_setup(&self, setup: &Setup) -> Result<RowRef> {
        add_setup(&self.connection, setup)
    }

    /// Records the start of a run, and gives its id.
    pub fn add_run(&self, asked: &Value) -> Result<i64> {
        let started = chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Millis, true);
        self.connection.execute(
            "INSERT INTO runs (started, host, release, asked) VALUES (?, ?, ?, ?)",
            params![
                started,
                gethostname::gethostname().to_string_lossy(),
                env!("CARGO_PKG_VERSION"),
                asked.to_string()
            ],
        )?;
        Ok(self.connection.last_insert_rowid())
    }

    /// Commits the episodes to disk together with the run's measurements so far. An episode
    /// replaces an earlier outage. It replaces a scored episode only if that is from before a
    /// correction to how schemas reach the model, and then that one is set aside.
    pub fn add_episodes(
        &mut self,
        run: i64,
        episodes: &[Finished],
        measured: &Value,
    ) -> Result<()> {
        let transaction =
            rusqlite::Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate)?;
        let revision: u32 = transaction
            .prepare_cached("SELECT asked ->> ? FROM runs WHERE id = ?")?
            .query_row(params![SCHEMA_REVISION, run], |row| {
                Ok(row.get(0).unwrap_or(0))
            })?;
        for Finished {
            slot,
            transcript,
            score,
            diagnosis,
            schema_losses,
            cost,
        } in episodes
        {
            if let Some(stored_revision) = self.schema_revision_of(slot)? {
                if stored_revision >= revision {
                    continue;
                }
                set_aside(&transaction, &self.load(&slot.key())?)?;
            }
            let reason = score
                .as_ref()
                .map(|score| &*score.reason)
                .or(transcript.ending.unscored_reason())
                .unwrap_or_default();
            let marks = score.as_ref().map_or(&Value::Null, |score| &score.marks);
            let passed = score.as_ref().map(|score| score.passed);
            remove_episode(&transaction, &slot.key())?;
            add_episode(
                &transaction,
                NewEpisode {
                    slot,
                    run,
                    passed,
                    reason,
                    marks,
                    transcript,
                    diagnosis,
                    schema_losses,
                    cost: *cost,
                },
            )?;
        }
        transaction.execute(
            "UPDATE runs SET measured = ? WHERE id = ?",
            params![measured.to_string(), run],
        )?;
        Ok(cleanup::uninterrupted(|| transaction.commit())?)
    }
}
