//! An episode on its way into the store, and out of it.

use edgeval_models::chat::{Likelihood, SchemaLoss, Tool};
use edgeval_models::digest::sha256;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::key::{EpisodeKey, key, task_hash};
use crate::types::{Diagnosis, Score, Setup, SuiteInfo, Task, Timing, Transcript};

/// In a run's `asked`: the latest correction to how schemas reach the model that bore on its tasks.
pub const SCHEMA_REVISION: &str = "schema_revision";

/// In a run's `asked`: whether it was told to replace the episodes that were stored.
pub const FRESH: &str = "fresh";

/// An episode's share of what its run used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    /// Its share of the time.
    pub seconds: f64,
    /// Its share of the energy, where the board measures that.
    pub joules: Option<f64>,
    /// Its price, where that is known.
    pub dollars: Option<f64>,
}

/// An episode that is ready to be stored.
pub struct Finished {
    /// What it is an attempt at.
    pub slot: EpisodeKey,
    /// All that was said.
    pub transcript: Transcript,
    /// `None` for an outage, or a task that did not fit.
    pub score: Option<Score>,
    /// Empty where there is no score.
    pub diagnosis: Diagnosis,
    /// The parts of the tools' schemas that the model was never shown.
    pub schema_losses: Vec<SchemaLoss>,
    /// What it used.
    pub cost: Cost,
}

/// What a server said of who answered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Served {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// Behind a router.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
}

/// An episode of a sweep, with what [`Finished`] has no place for.
pub struct Recorded {
    pub episode: Finished,
    /// See [`StoredEpisode::shown`].
    pub shown: Option<Transcript>,
    pub served: Vec<Served>,
    pub timings: Vec<Timing>,
    pub likelihood: Option<Likelihood>,
    pub replaces: Replaces,
}

/// Which stored episode with the same key a new one takes the place of.
#[derive(Clone, Copy, PartialEq)]
pub enum Replaces {
    Outage,
    /// Also one that a correction has shown to be wrong.
    Outdated,
    Any,
}

/// What made an episode's figures, beside its key.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Provenance {
    pub scorer_revision: u32,
    /// Each model and host that its replies named.
    pub served: Vec<Served>,
    /// The part of its price that went on earlier attempts, which ended in outages.
    pub outage_dollars: f64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub timings: Vec<Timing>,
    /// One for each choice of top-k, top-p and min-p that it is known under.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub likelihoods: Vec<Likelihood>,
}

/// An episode without its task's content and its transcript.
pub struct EpisodeSummary {
    pub key: String,
    pub suite: String,
    pub variant: String,
    pub task: String,
    pub seed: Option<u64>,
    pub repeat: u32,
    pub passed: Option<bool>,
    pub ending: String,
    pub reason: String,
    pub metadata: Value,
}

/// An episode with everything that it refers to.
#[derive(Clone, Serialize, Deserialize)]
pub struct StoredEpisode {
    pub key: String,
    #[serde(skip)]
    pub suite_id: i64,
    #[serde(skip)]
    pub task_id: i64,
    pub suite: SuiteInfo,
    pub task: Task,
    /// The task's place in its suite.
    pub position: i64,
    /// Whether the task has since been edited, or removed from its file.
    pub superseded: bool,
    pub setup: Setup,
    pub seed: Option<u64>,
    pub repeat: u32,
    /// `None` for an outage, or a task that did not fit.
    pub passed: Option<bool>,
    pub reason: String,
    #[serde(rename = "marks")]
    pub metadata: Value,
    pub transcript: Transcript,
    /// Under a rewrite: the tools as the model saw them, and the calls as it wrote them.
    /// `transcript` then has what the original tools got.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shown: Option<Transcript>,
    pub diagnosis: Diagnosis,
    pub schema_losses: Vec<SchemaLoss>,
    pub cost: Cost,
    /// When, where and how it was run, and what that run measured.
    pub run: Value,
    #[serde(default)]
    pub provenance: Provenance,
}

impl StoredEpisode {
    pub fn tools(&self) -> &[Tool] {
        if self.transcript.tools.is_empty() {
            &self.task.tools
        } else {
            &self.transcript.tools
        }
    }

    /// The conversation and the tools in the form that the model was given.
    pub fn as_the_model_had_it(&self) -> (&Transcript, &[Tool]) {
        match &self.shown {
            Some(shown) => (shown, &shown.tools),
            None => (&self.transcript, &self.task.tools),
        }
    }

    pub fn summary(&self) -> EpisodeSummary {
        EpisodeSummary {
            key: self.key.clone(),
            suite: self.suite.name.clone(),
            variant: self.suite.variant.clone(),
            task: self.task.id.clone(),
            seed: self.seed,
            repeat: self.repeat,
            passed: self.passed,
            ending: self.transcript.ending.name().into(),
            reason: self.reason.clone(),
            metadata: self.metadata.clone(),
        }
    }

    /// See [`SCHEMA_REVISION`].
    pub(super) fn schema_revision(&self) -> u64 {
        self.run["asked"][SCHEMA_REVISION].as_u64().unwrap_or(0)
    }

    /// The key that its task, setup, seed and repeat give.
    pub fn own_key(&self) -> String {
        key(
            &task_hash(&self.suite, &self.task),
            &self.setup.hash(),
            self.seed,
            self.repeat,
        )
    }
}

/// A content hash for finding duplicates of an episode. It ignores a judge's labels,
/// since only one of the copies may have been judged.
pub(super) fn digest(episode: &StoredEpisode) -> String {
    let transcript = Transcript {
        judgement: None,
        ..episode.transcript.clone()
    };
    let verdict = episode
        .metadata
        .get(Score::UNJUDGED_LABEL)
        .cloned()
        .unwrap_or(episode.passed.into());
    sha256(json!([episode.key, transcript, verdict]).to_string())
}
