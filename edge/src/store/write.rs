//! Adding to the store.

use anyhow::Result;
use edgeval_models::chat::SchemaLoss;
use edgeval_models::digest::sha256;
use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};
use serde_json::{Value, to_string};

use super::episode::digest;
use super::likelihoods::set_likelihoods;
use super::transcript::write_body;
use super::{
    Cost, EpisodeKey, Finished, Provenance, Recorded, Replaces, RowRef, SCHEMA_REVISION, Store,
    StoredEpisode,
};
use crate::cleanup;
use crate::types::{AwaitsJudge, Diagnosis, SCORER_REVISION, Setup, SuiteInfo, Transcript};

/// All that is stored of an episode.
pub(super) struct NewEpisode<'a> {
    pub slot: &'a EpisodeKey,
    pub run: i64,
    pub passed: Option<bool>,
    pub reason: &'a str,
    pub marks: &'a Value,
    pub transcript: &'a Transcript,
    pub shown: Option<&'a Transcript>,
    pub diagnosis: &'a Diagnosis,
    pub schema_losses: &'a [SchemaLoss],
    pub cost: Cost,
    pub provenance: &'a Provenance,
}

impl<'a> NewEpisode<'a> {
    fn of(episode: &'a Finished, run: i64, provenance: &'a Provenance) -> Self {
        let score = episode.score.as_ref();
        let reason = score.map(|score| &*score.reason);
        let unscored_reason = episode.transcript.ending.unscored_reason();
        let mut cost = episode.cost;
        cost.dollars = match cost.dollars {
            Some(own) => Some(own + provenance.outage_dollars),
            // One outage after another must not lose what the first cost.
            None if score.is_none() => Some(provenance.outage_dollars).filter(|it| *it > 0.0),
            None => None,
        };
        Self {
            slot: &episode.slot,
            run,
            passed: score.map(|score| score.passed),
            reason: reason
                .or(unscored_reason)
                .unwrap_or(AwaitsJudge::NotAsked.reason()),
            marks: score.map_or(&Value::Null, |score| &score.marks),
            transcript: &episode.transcript,
            shown: None,
            diagnosis: &episode.diagnosis,
            schema_losses: &episode.schema_losses,
            cost,
            provenance,
        }
    }
}

pub(super) fn marks_column(marks: &Value) -> Option<String> {
    marks.is_object().then(|| marks.to_string())
}

/// The input, output, reasoning and cached tokens. A server may report any count, and these must
/// stay summable.
pub(super) fn token_columns(transcript: &Transcript) -> [u32; 4] {
    let usage = transcript.usage();
    [
        usage.input_tokens,
        usage.output_tokens,
        usage.reasoning_tokens,
        usage.cached_tokens,
    ]
    .map(|count| u32::try_from(count).unwrap_or(u32::MAX))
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
        shown,
        diagnosis,
        schema_losses,
        cost,
        provenance,
    } = episode;
    let key = slot.key();
    let [input, output, reasoning, cached] = token_columns(transcript);
    let served = Some(&provenance.served).filter(|served| !served.is_empty());
    let timings = Some(&provenance.timings).filter(|timings| !timings.is_empty());
    connection
        .prepare_cached(
            "INSERT INTO episodes (key, task, setup, run, seed, repeat, ending, passed, reason,
                 pattern, input_tokens, output_tokens, reasoning_tokens, cached_tokens, seconds,
                 joules, dollars, marks, scorer_revision, served, outage_dollars, timings)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        )?
        .execute(params![
            key,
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
            provenance.scorer_revision,
            served.map(to_string).transpose()?,
            provenance.outage_dollars,
            timings.map(to_string).transpose()?,
        ])?;
    (connection.prepare_cached("INSERT INTO transcripts VALUES (last_insert_rowid(), ?, ?, ?)")?)
        .execute([
        write_body(transcript, shown)?,
        to_string(schema_losses)?,
        to_string(diagnosis)?,
    ])?;
    set_likelihoods(connection, &key, &provenance.likelihoods)
}

/// In a form that sorts as time does.
pub(super) fn now() -> String {
    chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Millis, true)
}

impl Store {
    pub(crate) fn register_setup(&self, setup: &Setup) -> Result<RowRef> {
        add_setup(&self.connection, setup)
    }

    /// Records the start of a run, and gives its id.
    pub fn add_run(&self, asked: &Value) -> Result<i64> {
        self.connection.execute(
            "INSERT INTO runs (started, host, release, asked) VALUES (?, ?, ?, ?)",
            params![
                now(),
                gethostname::gethostname().to_string_lossy(),
                env!("CARGO_PKG_VERSION"),
                asked.to_string()
            ],
        )?;
        Ok(self.connection.last_insert_rowid())
    }

    /// Commits the episodes to disk together with the run's measurements so far. An episode
    /// replaces an earlier outage, and takes on what that cost.
    pub fn add_episodes(
        &mut self,
        run: i64,
        episodes: &[Finished],
        measured: &Value,
    ) -> Result<()> {
        self.commit_episodes(run, episodes.iter().map(|it| (it, None)), measured)
    }

    /// The same. An episode that a rerun replaces is set aside.
    pub(crate) fn add_recorded(
        &mut self,
        run: i64,
        episodes: &[Recorded],
        measured: &Value,
    ) -> Result<()> {
        let each = episodes.iter().map(|it| (&it.episode, Some(it)));
        self.commit_episodes(run, each, measured)
    }

    fn commit_episodes<'a>(
        &mut self,
        run: i64,
        episodes: impl Iterator<Item = (&'a Finished, Option<&'a Recorded>)>,
        measured: &Value,
    ) -> Result<()> {
        let transaction =
            rusqlite::Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate)?;
        let schema_revision: u32 = transaction
            .prepare_cached("SELECT asked ->> ? FROM runs WHERE id = ?")?
            .query_row(params![SCHEMA_REVISION, run], |row| {
                Ok(row.get(0).unwrap_or(0))
            })?;
        for (episode, recorded) in episodes {
            let replaces = recorded.map_or(Replaces::Outage, |it| it.replaces);
            let key = episode.slot.key();
            let mut outage_dollars = 0.0;
            if let Some(stored) = self.standing(&key)? {
                // Another run may have stored the same episode in the meantime.
                let is_older = stored.schema_revision < schema_revision
                    || stored.scorer_revision < SCORER_REVISION;
                if stored.is_outage() {
                    outage_dollars = stored.dollars.unwrap_or(0.0);
                } else if replaces == Replaces::Any || (replaces == Replaces::Outdated && is_older)
                {
                    set_aside(&transaction, &self.load(&key)?)?;
                } else {
                    continue;
                }
                remove_episode(&transaction, &key)?;
            }
            let provenance = Provenance {
                scorer_revision: SCORER_REVISION,
                served: recorded.map(|it| it.served.clone()).unwrap_or_default(),
                outage_dollars,
                timings: recorded.map(|it| it.timings.clone()).unwrap_or_default(),
                likelihoods: Vec::from_iter(recorded.and_then(|it| it.likelihood.clone())),
            };
            let new = NewEpisode {
                shown: recorded.and_then(|it| it.shown.as_ref()),
                ..NewEpisode::of(episode, run, &provenance)
            };
            add_episode(&transaction, new)?;
        }
        transaction.execute(
            "UPDATE runs SET measured = ? WHERE id = ?",
            params![measured.to_string(), run],
        )?;
        Ok(cleanup::uninterrupted(|| transaction.commit())?)
    }
}
