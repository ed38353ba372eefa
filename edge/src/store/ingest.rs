//! Taking in episodes from other stores and from files.
//!
//! A merge resolves each conflict by taking the minimum in a fixed order. So the result
//! depends neither on the order of the stores, nor on how often one is merged.

use std::collections::HashMap;

use anyhow::{Context, Result};
use rusqlite::{OptionalExtension, Transaction, TransactionBehavior, params};
use serde::Serialize;
use serde_json::{Value, json, to_string};

use super::episode::digest;
use super::likelihoods::{joined, set_likelihoods};
use super::read::{self, json};
use super::served::{self, ServedModel};
use super::tasks::{add_task, merge_listing, supersede};
use super::write::{NewEpisode, add_episode, add_setup, add_suite, remove_episode, set_aside};
use super::{EpisodeKey, RowRef, Store, StoredEpisode, tunings};
use crate::error::refuse;
use crate::types::{Setup, SuiteInfo, Task};

/// Which of two scored episodes with one key counts.
#[derive(Clone, Copy, PartialEq)]
pub enum Keep {
    /// That of the run that started first, which does not depend on the verdicts.
    Earlier,
    /// The one that the store has.
    Stored,
    /// The one that is being taken in.
    Incoming,
}

/// Nothing is stored until [`Ingestion::commit`].
pub struct Ingestion<'a> {
    transaction: Transaction<'a>,
    keep: Keep,
    counts: Ingested,
}

/// What came of taking in some episodes.
#[derive(Default, Serialize)]
pub struct Ingested {
    /// New episodes, and scored ones that replace an outage.
    pub added: usize,
    /// Those that the store already had.
    pub already_there: usize,
    /// Where the two sides disagreed.
    pub conflicts: Vec<Conflict>,
}

/// A disagreement between the store and what is taken in.
#[derive(Serialize)]
pub struct Conflict {
    /// The suite, with its variant.
    pub suite: String,
    /// The task's id, if it is about one task.
    pub task: Option<String>,
    /// The model, if it is about one episode.
    pub model: Option<String>,
    /// The key, if it is about one episode.
    pub episode: Option<String>,
    /// What differs, and which side was kept.
    pub what: String,
}

type Labels = HashMap<(String, Option<String>), Option<String>>;

/// Orders records with the same key; the lowest is kept. Between two copies from one
/// run, the one with more measured seconds is the more recent, and wins.
fn rank(episode: &StoredEpisode) -> impl Ord {
    let StoredEpisode {
        run,
        cost,
        reason,
        diagnosis,
        ..
    } = episode;
    let measured = std::cmp::Reverse(run["measured"]["seconds"].as_f64().map(f64::to_bits));
    let rest = json!([run, cost, reason, diagnosis, episode.transcript.judgement]).to_string();
    let lacks = (
        episode.transcript.judgement.is_none(),
        cost.dollars.is_none(),
    );
    (
        episode.passed.is_none(),
        episode.transcript.ending.is_outage(),
        std::cmp::Reverse((
            episode.schema_revision(),
            episode.provenance.scorer_revision,
        )),
        // An episode that was played afresh is meant to replace all earlier ones.
        std::cmp::Reverse((run["asked"][super::FRESH] == true).then(|| run["started"].to_string())),
        run["started"].to_string(),
        digest(episode),
        lacks,
        measured,
        rest,
    )
}

impl Store {
    /// Starts to take in episodes from elsewhere.
    pub fn begin_ingestion(&mut self, keep: Keep) -> Result<Ingestion<'_>> {
        let transaction = self
            .connection
            .transaction_with_behavior(TransactionBehavior::Immediate)?;
        Ok(Ingestion {
            transaction,
            keep,
            counts: Ingested::default(),
        })
    }
}

impl Ingestion<'_> {
    fn conflict(&mut self, suite: &SuiteInfo, task: Option<&Task>, what: &str) {
        let suite = suite.label();
        let task = task.map(|task| task.id.clone());
        self.counts.conflicts.push(Conflict {
            suite,
            task,
            model: None,
            episode: None,
            what: what.into(),
        });
    }

    fn merge_suite(
        &mut self,
        source: &Store,
        theirs: i64,
        about: &SuiteInfo,
        saved: String,
    ) -> Result<()> {
        let id = add_suite(&self.transaction, about, || Ok(saved.clone()))?;
        let offered = (to_string(about)?, saved);
        let own: (String, String) = self.transaction.query_row(
            "SELECT about, saved FROM suites WHERE id = ?",
            [id],
            |row| row.try_into(),
        )?;
        // An older release kept less of a user's folder, and the longer text sorts first.
        if own.0 != offered.0 || (own.1 != offered.1 && !about.is_users()) {
            self.conflict(
                about,
                None,
                "the stores describe the suite differently, and one description is kept",
            );
        }
        if own != offered {
            let (about, saved) = own.min(offered);
            self.transaction.execute(
                "UPDATE suites SET about = ?, saved = ? WHERE id = ?",
                params![about, saved, id],
            )?;
        }
        let mut tasks = source.connection.prepare(
            "SELECT body, position, since, retired, superseded
             FROM tasks
             WHERE suite = ?
             ORDER BY since DESC",
        )?;
        let mut rows = tasks.query([theirs])?;
        while let Some(row) = rows.next()? {
            let task: Task = json(row, "body")?;
            let since: i64 = row.get("since")?;
            let known = add_task(&self.transaction, id, about, &task, row.get("position")?)?;
            self.transaction
                .prepare_cached(
                    "UPDATE tasks SET since = max(since, ?1), retired = max(retired, ?2)
                     WHERE id = ?3 AND (since < ?1 OR retired < ?2)",
                )?
                .execute([since, row.get("retired")?, known.id])?;
            if !about.is_imported()
                && supersede(&self.transaction, id, &task.id)? > 0
                && !row.get::<_, bool>("superseded")?
            {
                self.conflict(
                    about,
                    Some(&task),
                    "the task was edited, and only its latest version counts",
                );
            }
        }
        let query = "SELECT listed, listing FROM suites WHERE id = ?";
        let listing = (source.connection).query_row(query, [theirs], |row| row.try_into())?;
        if let gone @ 1.. = merge_listing(&self.transaction, id, listing)? {
            let what = format!("its file no longer had {gone} of the tasks at its latest run");
            self.conflict(about, None, &format!("{what}, so they do not count"));
        }
        Ok(())
    }

    /// Another store may have known another model first at one address. Gives the label that each
    /// of its models has here, by its origin and its label there.
    fn merge_served_models(&mut self, source: &Store) -> Result<Labels> {
        let query = "SELECT * FROM served_models ORDER BY label";
        let mut statement = source.connection.prepare(query)?;
        let mut rows = statement.query([])?;
        let mut labels = Labels::new();
        while let Some(row) = rows.next()? {
            let origin: String = row.get("origin")?;
            let theirs = ServedModel::from_row(row)?;
            let ours = served::register(&self.transaction, &origin, &theirs)?;
            if ours.label != theirs.label {
                tracing::warn!(
                    "the stores have had different models at one address, so `{}` has rows of its own",
                    theirs.name()
                );
                labels.insert((origin, theirs.label), ours.label);
            }
        }
        Ok(labels)
    }

    /// Takes in the whole of another store.
    pub fn merge(&mut self, source: &Store) -> Result<()> {
        let _snapshot = source.connection.unchecked_transaction()?;
        let mut suites = source
            .connection
            .prepare("SELECT id, about, saved FROM suites")?;
        let mut rows = suites.query([])?;
        while let Some(row) = rows.next()? {
            self.merge_suite(
                source,
                row.get("id")?,
                &json(row, "about")?,
                row.get("saved")?,
            )?;
        }
        let labels = self.merge_served_models(source)?;
        let tunings = source.tunings_by_key()?;
        source.visit_keys(|key| {
            let mut episode = source.load(key)?;
            if episode.own_key() != key {
                refuse!(
                    "episode {key} does not match its task and settings, so the store is damaged"
                );
            }
            let Setup { model, harness, .. } = &mut episode.setup;
            if let Some(label) = labels.get(&(to_string(&model.origin)?, harness.served_as.clone()))
            {
                harness.served_as = label.clone();
                episode.key = episode.own_key();
            }
            if let Some(tuning) = tunings.get(key) {
                tunings::add(&self.transaction, &episode.key, tuning)?;
            }
            self.insert(&episode)
        })?;
        source.visit_set_aside(|episode| set_aside(&self.transaction, &episode))
    }

    /// One model may have had several names, such as its path on each board. The shortest is shown.
    fn setup(&self, setup: &Setup) -> Result<RowRef> {
        let known = add_setup(&self.transaction, setup)?;
        self.transaction
            .prepare_cached(
                "UPDATE setups SET body = ?1
                 WHERE id = ?2 AND (length(?1), ?1) < (length(body), body)",
            )?
            .execute(params![to_string(setup)?, known.id])?;
        Ok(known)
    }

    fn run(&self, run: &Value) -> Result<i64> {
        let text = |field: &str| Some(run[field].as_str().unwrap_or_default().to_owned());
        let measured = Some(&run["measured"])
            .filter(|it| it.is_object())
            .map(Value::to_string);
        let fields = [
            text("started"),
            text("host"),
            text("release"),
            Some(run["asked"].to_string()),
            measured,
        ];
        let ask = |query| {
            self.transaction
                .prepare_cached(query)?
                .query_row(fields.clone(), |row| row.get(0))
        };
        match ask("SELECT id
             FROM runs
             WHERE started = ? AND (host, release, asked, measured) IS (?, ?, ?, ?)")
        .optional()?
        {
            Some(id) => Ok(id),
            None => Ok(ask(
                "INSERT INTO runs (started, host, release, asked, measured)
                 VALUES (?, ?, ?, ?, ?)
                 RETURNING id",
            )?),
        }
    }

    /// Whether `new` takes the place of `old`, which has the same key.
    fn displaces(&mut self, new: &StoredEpisode, old: &StoredEpisode) -> Result<bool> {
        let (Some(new_verdict), Some(old_verdict), true) =
            (new.passed, old.passed, digest(new) != digest(old))
        else {
            let is_retry = new.passed.is_some() && old.passed.is_none();
            if is_retry {
                self.counts.added += 1;
            } else {
                self.counts.already_there += 1;
            }
            return Ok(match self.keep {
                Keep::Earlier => rank(new) < rank(old),
                Keep::Stored => is_retry,
                Keep::Incoming => new.passed.is_some() || old.passed.is_none(),
            });
        };
        let wins =
            self.keep == Keep::Incoming || (self.keep == Keep::Earlier && rank(new) < rank(old));
        set_aside(&self.transaction, if wins { old } else { new })?;
        let [here, there] =
            [old_verdict, new_verdict].map(|passed| if passed { "passed" } else { "failed" });
        let kept = if wins {
            "the incoming one"
        } else {
            "the stored one"
        };
        self.counts.conflicts.push(Conflict {
            suite: new.suite.label(),
            task: Some(new.task.id.clone()),
            model: Some(new.setup.model.name.clone()),
            episode: Some(new.key.clone()),
            what: format!(
                "the stored episode {here}, and the incoming one differs and {there}; {kept} counts"
            ),
        });
        Ok(wins)
    }

    pub(crate) fn insert(&mut self, episode: &StoredEpisode) -> Result<()> {
        let StoredEpisode {
            key,
            suite,
            task,
            seed,
            repeat,
            passed,
            reason,
            transcript,
            diagnosis,
            schema_losses,
            cost,
            ..
        } = episode;
        let suite_id = add_suite(&self.transaction, suite, || Ok(String::new()))?;
        let task = add_task(&self.transaction, suite_id, suite, task, episode.position)?;
        let setup = self.setup(&episode.setup)?;
        let old = read::episode(&self.transaction, key)?;
        // Either copy of an episode may have gained likelihoods since they parted.
        let own = &episode.provenance.likelihoods;
        let copy = old.as_ref().filter(|old| digest(old) == digest(episode));
        let both = copy.map_or(Vec::new(), |old| joined(&old.provenance.likelihoods, own));
        match old {
            None => self.counts.added += 1,
            Some(old) if self.displaces(episode, &old)? => remove_episode(&self.transaction, key)?,
            Some(_) => return set_likelihoods(&self.transaction, key, &both),
        }
        let slot = &EpisodeKey {
            task,
            setup,
            seed: *seed,
            repeat: *repeat,
        };
        let run = self.run(&episode.run)?;
        let passed = *passed;
        let cost = *cost;
        add_episode(
            &self.transaction,
            NewEpisode {
                slot,
                run,
                passed,
                reason,
                marks: &episode.metadata,
                transcript,
                shown: episode.shown.as_ref(),
                diagnosis,
                schema_losses,
                cost,
                provenance: &episode.provenance,
            },
        )?;
        set_likelihoods(&self.transaction, key, &both)
    }

    /// Stores an episode under its new key, in place of the one under its old.
    pub(crate) fn rekey(&mut self, old_key: &str, episode: &StoredEpisode) -> Result<()> {
        self.insert(episode)?;
        remove_episode(&self.transaction, old_key)
    }

    /// What has been taken in since this was last asked.
    pub fn take_counts(&mut self) -> Ingested {
        std::mem::take(&mut self.counts)
    }

    /// Stores all that has been taken in.
    pub fn commit(self) -> Result<()> {
        self.transaction
            .commit()
            .context("cannot commit to the store, which is as it was")
    }
}
