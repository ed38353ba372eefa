//! What one candidate's stored episodes came to.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use edgeval_models::chat::Usage;

use crate::analysis::selection::Scores;
use crate::store::Store;
use crate::types::{Class, Ratio};

/// A tool, a path of the original schema, and what went wrong there.
pub type ErrorKind = (String, String, Class);

struct Episode {
    key: String,
    position: usize,
    passed: bool,
    usage: Usage,
    errors: BTreeSet<ErrorKind>,
}

/// The episodes that have a score.
pub struct Measurement(Vec<Episode>);

impl Measurement {
    /// `keys` has each episode's key after its task's position.
    pub fn load(store: &Store, keys: &[(usize, String)]) -> Result<Self> {
        let mut episodes = Vec::new();
        for (position, key) in keys {
            let stored = store.load(key)?;
            let Some(passed) = stored.passed else {
                continue;
            };
            let findings = stored.diagnosis.findings.into_iter();
            episodes.push(Episode {
                key: key.clone(),
                position: *position,
                passed,
                usage: stored.transcript.usage(),
                errors: findings.map(|it| (it.tool, it.path, it.class)).collect(),
            });
        }
        Ok(Self(episodes))
    }

    /// Keeps only the tasks that the other has too, so that the two can be compared.
    pub fn pair_with(&mut self, other: &Self) {
        let tasks = other.scores();
        self.0.retain(|it| tasks.contains_key(&it.position));
    }

    pub fn first_key(&self) -> Option<&str> {
        self.0.first().map(|it| it.key.as_str())
    }

    pub fn scores(&self) -> Scores {
        let mut scores = Scores::new();
        for episode in &self.0 {
            *scores.entry(episode.position).or_default() += episode.passed.into();
        }
        scores
    }

    pub fn passes(&self) -> Ratio {
        self.0.iter().map(|it| Ratio::from(it.passed)).sum()
    }

    /// The tokens read and the tokens written, in a mean episode.
    pub fn mean_tokens(&self) -> [f64; 2] {
        let usage: Usage = self.0.iter().map(|it| it.usage).sum();
        [usage.input_tokens, usage.output_tokens].map(|it| it as f64 / self.0.len().max(1) as f64)
    }

    /// How many episodes have each kind of error.
    pub fn errors(&self) -> BTreeMap<&ErrorKind, u64> {
        let mut counts = BTreeMap::new();
        for kind in self.0.iter().flat_map(|it| &it.errors) {
            *counts.entry(kind).or_default() += 1;
        }
        counts
    }
}
