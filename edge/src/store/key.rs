//! What identifies an episode in any store.

use edgeval_models::digest::sha256;
use serde_json::json;

use crate::types::{SuiteInfo, Task};

/// A row of the store, with the hash that identifies its content in any store.
#[derive(Clone)]
pub struct RowRef {
    /// Its id in this store.
    pub id: i64,
    /// The hash of its content.
    pub hash: String,
}

/// Identifies one episode: its task, model setup, seed and repeat (Inspect's epoch).
#[derive(Clone)]
pub struct EpisodeKey {
    /// The task.
    pub task: RowRef,
    /// The model and its settings.
    pub setup: RowRef,
    /// `None` where decoding is deterministic, so that no seed is used.
    pub seed: Option<u64>,
    /// Which attempt it is, from 0.
    pub repeat: u32,
}

impl EpisodeKey {
    /// The hash that names the episode.
    pub fn key(&self) -> String {
        key(&self.task.hash, &self.setup.hash, self.seed, self.repeat)
    }
}

pub(super) fn key(task_hash: &str, setup_hash: &str, seed: Option<u64>, repeat: u32) -> String {
    sha256(json!([task_hash, setup_hash, seed, repeat]).to_string())
}

pub(super) fn task_hash(about: &SuiteInfo, task: &Task) -> String {
    let parts = (&about.name, about.version, &about.variant, task);
    sha256(serde_json::to_string(&parts).expect("a task's keys are all text"))
}
