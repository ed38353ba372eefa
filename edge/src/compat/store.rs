//! `edgeval::store` as it was released.

use edgeval_models::Identity;
use edgeval_models::chat::{SchemaLoss, Settings, Tool};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use super::tally::{Group, Tally, TaskScore};
use crate::store::{Cost, StoredEpisode};
pub use crate::store::{
    EpisodeKey as Slot, Ingested as Taken, Ingestion as Intake, RowRef as Known,
};
use crate::types::{self, Diagnosis, HarnessSettings, SuiteInfo, Task, Transcript};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    pub model: Identity,
    pub settings: Settings,
    pub max_turns: u32,
}

impl Setup {
    pub(super) fn released(setup: types::Setup) -> Self {
        Self {
            max_turns: setup.max_turns(),
            model: setup.model,
            settings: setup.settings,
        }
    }

    pub(super) fn current(&self) -> types::Setup {
        let harness = HarnessSettings::with_max_turns(self.max_turns);
        types::Setup {
            model: self.model.clone(),
            settings: self.settings.clone(),
            harness,
        }
    }

    pub fn hash(&self) -> String {
        self.current().hash()
    }

    pub fn is_local(&self) -> bool {
        self.current().is_local()
    }
}

#[derive(Serialize, Deserialize)]
pub struct Stored {
    pub key: String,
    #[serde(skip)]
    pub suite_id: i64,
    #[serde(skip)]
    pub task_id: i64,
    pub suite: SuiteInfo,
    pub task: Task,
    pub position: i64,
    pub superseded: bool,
    pub setup: Setup,
    pub seed: Option<u64>,
    pub repeat: u32,
    pub passed: Option<bool>,
    pub reason: String,
    pub marks: Value,
    pub transcript: Transcript,
    pub diagnosis: Diagnosis,
    pub schema_losses: Vec<SchemaLoss>,
    pub cost: Cost,
    pub run: Value,
}

impl Stored {
    pub(super) fn released(episode: StoredEpisode) -> Self {
        Self {
            setup: Setup::released(episode.setup),
            marks: episode.metadata,
            key: episode.key,
            suite_id: episode.suite_id,
            task_id: episode.task_id,
            suite: episode.suite,
            task: episode.task,
            position: episode.position,
            superseded: episode.superseded,
            seed: episode.seed,
            repeat: episode.repeat,
            passed: episode.passed,
            reason: episode.reason,
            transcript: episode.transcript,
            diagnosis: episode.diagnosis,
            schema_losses: episode.schema_losses,
            cost: episode.cost,
            run: episode.run,
        }
    }

    pub(super) fn current(&self) -> StoredEpisode {
        StoredEpisode {
            shown: None,
            setup: self.setup.current(),
            metadata: self.marks.clone(),
            key: self.key.clone(),
            suite_id: self.suite_id,
            task_id: self.task_id,
            suite: self.suite.clone(),
            task: self.task.clone(),
            position: self.position,
            superseded: self.superseded,
            seed: self.seed,
            repeat: self.repeat,
            passed: self.passed,
            reason: self.reason.clone(),
            transcript: self.transcript.clone(),
            diagnosis: self.diagnosis.clone(),
            schema_losses: self.schema_losses.clone(),
            cost: self.cost,
            run: self.run.clone(),
            provenance: Default::default(),
        }
    }

    pub fn tools(&self) -> &[Tool] {
        if self.transcript.tools.is_empty() {
            &self.task.tools
        } else {
            &self.transcript.tools
        }
    }

    pub fn own_key(&self) -> String {
        self.current().own_key()
    }
}
