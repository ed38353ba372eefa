//! Computes the likelihoods that stored episodes lack, by one pass over their tokens.

use std::cell::RefCell;

use anyhow::{Context, Result};
use edgeval_models::chat::{Likelihood, Settings};
use edgeval_models::engine::Local;
use edgeval_models::{Model, progress};
use futures::StreamExt;
use tracing::{info, warn};

use super::family::{Episode, Family};
use crate::run::admission::Admission;
use crate::run::registry::Scorers;
use crate::run::replay::{StoredTurn, stored_turns, suite_if_needed};
use crate::run::runtime;
use crate::store::{MAX_COMMIT_EPISODES, Store};
use crate::text::{counted, short, terminal_safe};

fn lacks(episode: &Episode, filters: &Settings, temperatures: &[f64]) -> bool {
    let has_all = |it: &Likelihood| temperatures.iter().all(|&at| it.log_at(at).is_some());
    !episode.likelihood(filters).is_some_and(has_all)
}

pub fn is_complete(family: &Family, temperatures: &[f64]) -> bool {
    let mut episodes = family.tasks.iter().flatten();
    !episodes.any(|episode| lacks(episode, family.settings(), temperatures))
}

struct Pass<'a> {
    store: &'a Store,
    model: &'a Local,
    filters: &'a Settings,
    temperatures: &'a [f64],
    scorers: RefCell<Scorers>,
}

impl Pass<'_> {
    /// Gives the episode's key, and all the likelihoods that it then has.
    async fn complete(&self, episode: &mut Episode) -> Result<(String, Vec<Likelihood>)> {
        let stored = self.store.load(&episode.stored.key)?;
        let suite = suite_if_needed(&stored, self.store, &mut self.scorers.borrow_mut())?;
        let mut temperatures = self.temperatures.to_vec();
        if let Some(known) = episode.likelihood(self.filters) {
            temperatures.extend(known.temperatures());
        }
        let mut likelihood = Likelihood::of_nothing(self.filters, &temperatures);
        for StoredTurn { request, reply, .. } in stored_turns(&stored, suite.as_deref())? {
            let with_reply = self.model.likelihood(&request, reply, likelihood).await;
            likelihood = with_reply.with_context(|| format!("episode {}", short(&stored.key)))?;
        }
        let all = &mut episode.stored.likelihoods;
        all.retain(|known| !known.has_filters_of(self.filters));
        all.push(likelihood);
        Ok((stored.key, all.clone()))
    }

    async fn complete_all(&self, episodes: Vec<&mut Episode>) -> Result<()> {
        let bar = progress::bar(Some(episodes.len() as u64));
        let mut batches = Admission::of(self.model, 1)
            .run(
                episodes.into_iter(),
                |it| it.stored.task_id,
                |it| self.complete(it),
            )
            .ready_chunks(MAX_COMMIT_EPISODES);
        let mut may_store = true;
        let mut first_error = None;
        while let Some(batch) = batches.next().await {
            bar.inc(batch.len() as u64);
            let mut done = Vec::new();
            for result in batch {
                match result {
                    Ok(episode) => done.push(episode),
                    Err(error) => drop(first_error.get_or_insert(error)),
                }
            }
            if may_store && let Err(error) = self.store.set_likelihoods(&done) {
                warn!(
                    "the store cannot keep these likelihoods, so they will be computed again: {error:#}"
                );
                may_store = false;
            }
        }
        bar.finish_and_clear();
        first_error.map_or(Ok(()), Err)
    }
}

/// Gives every episode of the family its likelihood at these temperatures, and stores those.
pub fn complete(
    family: &mut Family,
    temperatures: &[f64],
    model: &Local,
    store: &Store,
) -> Result<()> {
    let filters = &family.tally.setup.settings;
    let episodes = family.tasks.iter_mut().flatten();
    let episodes: Vec<&mut Episode> = episodes
        .filter(|it| lacks(it, filters, temperatures))
        .collect();
    info!(
        "{}: computing the likelihoods of {}, once",
        terminal_safe(&model.identity().name),
        counted(episodes.len(), "episode")
    );
    model.prepare(filters.context)?;
    let pass = Pass {
        store,
        model,
        filters,
        temperatures,
        scorers: RefCell::default(),
    };
    runtime()?.block_on(pass.complete_all(episodes))
}
