//! Adding to the store.

use anyhow::{Context, Result};
use edgeval_models::weights::sha256;
use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};
use serde_json::{Value, to_string};

use super::{Finished, Known, Setup, Store, task_hash};
use crate::diagnose::Diagnosis;
use crate::suite::{Suite, Task};
use crate::transcript::Ending;

pub(super) fn add_pattern(connection: &Connection, diagnosis: &Diagnosis) -> Result<i64> {
    let body = to_string(&diagnosis.pattern())?;
    let hash = sha256(&body);
    connection.prepare_cached("INSERT OR IGNORE INTO patterns (hash, body) VALUES (?, ?)")?.execute([&hash, &body])?;
    Ok(connection.prepare_cached("SELECT id FROM patterns WHERE hash = ?")?.query_row([&hash], |row| row.get(0))?)
}

impl Store {
    /// Keeps a suite and these tasks of it. Gives the suite's id, and each task's row.
    pub fn add_suite(&mut self, suite: &dyn Suite, tasks: &[&Task]) -> Result<(i64, Vec<Known>)> {
        let (about, transaction) =
            (suite.about(), self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?);
        let identity = params![about.name, about.version, about.variant];
        let found = transaction.query_row(
            "SELECT id FROM suites WHERE (name, version, variant) = (?, ?, ?)",
            identity,
            |row| row.get(0),
        );
        let suite_id = match found.optional()? {
            Some(id) => id,
            None => transaction.query_row(
                "INSERT INTO suites (name, version, variant, about, saved) VALUES (?, ?, ?, ?, ?) RETURNING id",
                params![about.name, about.version, about.variant, to_string(about)?, suite.save()?],
                |row| row.get(0),
            )?,
        };
        let mut known = Vec::with_capacity(tasks.len());
        for task in tasks {
            let hash = task_hash(about, task);
            transaction
                .prepare_cached(
                    "INSERT OR IGNORE INTO tasks (hash, suite, name, subset, pair, body) VALUES (?, ?, ?, ?, ?, ?)",
                )?
                .execute(params![hash, suite_id, task.id, task.group, task.pair, to_string(task)?])?;
            // An edited task must not be counted beside its older self.
            transaction
                .prepare_cached("UPDATE tasks SET superseded = hash != ?1 WHERE (suite, name) = (?2, ?3) AND superseded != (hash != ?1)")?
                .execute(params![hash, suite_id, task.id])?;
            let id = transaction
                .prepare_cached("SELECT id FROM tasks WHERE hash = ?")?
                .query_row([&hash], |row| row.get(0))?;
            known.push(Known { id, hash });
        }
        transaction.commit()?;
        Ok((suite_id, known))
    }

    pub fn add_setup(&self, setup: &Setup) -> Result<Known> {
        let hash = setup.hash();
        self.connection
            .execute("INSERT OR IGNORE INTO setups (hash, body) VALUES (?, ?)", [&hash, &to_string(setup)?])?;
        let id = self.connection.query_row("SELECT id FROM setups WHERE hash = ?", [&hash], |row| row.get(0))?;
        Ok(Known { id, hash })
    }

    pub fn add_run(&self, asked: &Value) -> Result<i64> {
        let started = chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Secs, true);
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
    /// replaces an earlier outage, and never a scored episode.
    pub fn add_episodes(&mut self, run: i64, episodes: &[Finished], measured: &Value) -> Result<()> {
        let transaction = self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        for Finished { slot, transcript, score, diagnosis, schema_losses, cost } in episodes {
            let key = slot.key();
            for undo in [
                "DELETE FROM transcripts WHERE episode = (SELECT id FROM episodes WHERE key = ? AND passed IS NULL)",
                "DELETE FROM episodes WHERE key = ? AND passed IS NULL",
            ] {
                transaction.prepare_cached(undo)?.execute([&key])?;
            }
            let reason = match (score, &transcript.ending) {
                (Some(score), _) => &score.reason,
                (None, Ending::Outage { cause }) => cause,
                (None, _) => "not scored",
            };
            let usage = transcript.usage();
            // A server may report any count; these must stay summable.
            let [input, output, reasoning] = [usage.input_tokens, usage.output_tokens, usage.reasoning_tokens]
                .map(|count| u32::try_from(count).unwrap_or(u32::MAX));
            let added = transaction
                .prepare_cached(
                    "INSERT INTO episodes (key, task, setup, run, seed, repeat, ending, passed, reason, pattern,
                                           input_tokens, output_tokens, reasoning_tokens, seconds, joules)
                     VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (key) DO NOTHING",
                )?
                .execute(params![
                    key,
                    slot.task.id,
                    slot.setup.id,
                    run,
                    slot.seed.map(u64::cast_signed),
                    slot.repeat,
                    transcript.ending.name(),
                    score.as_ref().map(|score| score.passed),
                    reason,
                    add_pattern(&transaction, diagnosis)?,
                    input,
                    output,
                    reasoning,
                    cost.seconds,
                    cost.joules,
                ])?;
            if added == 1 {
                (transaction.prepare_cached("INSERT INTO transcripts VALUES (last_insert_rowid(), ?, ?, ?)")?)
                    .execute([to_string(transcript)?, to_string(schema_losses)?, to_string(diagnosis)?])?;
            }
        }
        transaction.execute("UPDATE runs SET measured = ? WHERE id = ?", params![measured.to_string(), run])?;
        transaction.commit().context("cannot commit to the store; the episodes before these are safe")
    }
}
