//! Shows a local model what it wrote in earlier runs of a task, for it to draft from.

use std::collections::HashMap;

use anyhow::Result;
use edgeval_models::{Model, Origin};
use tracing::debug;

use crate::store::Store;

/// The latest of a task's stored episodes that are read.
const EPISODES_OF_A_TASK: usize = 32;

/// The keys of the episodes that are still to be shown, by their task's id.
#[derive(Default)]
pub struct Recall(HashMap<i64, Vec<String>>);

fn weights(origin: &Origin) -> Option<&str> {
    match origin {
        Origin::Local { weights_sha256, .. } => Some(weights_sha256),
        _ => None,
    }
}

impl Recall {
    /// The episodes that were run on the same weights, with any settings and on any device.
    pub fn of(model: &dyn Model, store: &Store) -> Result<Self> {
        let Some(own) = weights(&model.identity().origin) else {
            return Ok(Self::default());
        };
        let mut setups = store.setups()?;
        setups.retain(|_, setup| weights(&setup.model.origin) == Some(own));
        let ids: Vec<i64> = setups.into_keys().collect();
        Ok(Self(store.latest_keys_by_task(&ids, EPISODES_OF_A_TASK)?))
    }

    /// Does nothing after the first time for a task. Drafts change no result, so nor does an episode
    /// that cannot be read.
    pub fn show(&mut self, task_id: i64, model: &dyn Model, store: &Store) {
        for key in self.0.remove(&task_id).unwrap_or_default() {
            match store.load(&key) {
                Ok(episode) => {
                    for reply in episode.transcript.all_replies() {
                        model.recall(&episode.task.id, &reply.tokens);
                    }
                }
                Err(error) => debug!(cause = error.to_string(), "an episode gave no drafts"),
            }
        }
    }
}
