//! Replays the episodes in a store, one model after another, and gives a record of each.

use anyhow::{Result, anyhow};
use edgeval_models::engine::Local;
use edgeval_models::json::joined;
use edgeval_models::{Model, Origin, progress};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tracing::info;

use super::models::ModelOptions;
use super::registry::Scorers;
use super::replay::{Divergence, replay, suite_if_needed};
use super::runtime;
use super::subjects::{Opened, Selection, Subject};
use crate::error::refuse;
use crate::store::{Store, StoredEpisode};
use crate::text::{counted, short, terminal_safe};

const IN_FLIGHT: usize = 16;
/// The fields of a record.
pub const FIELDS: [&str; 17] = [
    "episode",
    "suite",
    "task",
    "model",
    "temperature",
    "repeat",
    "where",
    "replayed_on",
    "result",
    "sub_agent",
    "turn",
    "position",
    "stored_token",
    "replayed_token",
    "stored_text",
    "replayed_text",
    "error",
];

pub struct ReplayRun {
    pub selection: Selection,
    pub models: ModelOptions,
}

fn device_of(origin: &Origin) -> Option<&str> {
    if let Origin::Local { device, .. } = origin {
        Some(device)
    } else {
        None
    }
}

fn record(
    episode: &StoredEpisode,
    model: Option<&Local>,
    outcome: Result<Option<Divergence>>,
) -> Value {
    let blank: Value = FIELDS.iter().map(|&field| (field, Value::Null)).collect();
    let identity = json!({
        "episode": episode.key,
        "suite": episode.suite.name,
        "task": episode.task.id,
        "model": episode.setup.model.name,
        "temperature": episode.setup.settings.temperature,
        "repeat": episode.repeat,
        "where": device_of(&episode.setup.model.origin),
        "replayed_on": model.and_then(|model| device_of(&model.identity().origin)),
    });
    let text = |token: Option<u32>| model?.text_of(&[token?]).ok();
    let result = match outcome {
        Ok(None) => json!({"result": "identical"}),
        Ok(Some(Divergence {
            sub_agent,
            turn,
            position,
            stored,
            replayed,
        })) => json!({
            "result": "differs",
            "sub_agent": sub_agent,
            "turn": turn,
            "position": position,
            "stored_token": stored,
            "replayed_token": replayed,
            "stored_text": text(stored),
            "replayed_text": text(replayed),
        }),
        Err(error) => json!({"result": "not replayed", "error": format!("{error:#}")}),
    };
    joined(joined(blank, identity), result)
}

impl ReplayRun {
    fn replies_in(&self, episode: &StoredEpisode) -> Result<usize> {
        let replies = if episode.setup.is_local() {
            episode.transcript.replies().count()
        } else {
            0
        };
        if replies == 0 && !self.selection.episodes.is_empty() {
            refuse!(
                "episode {} has no reply from a local model, so there is nothing to replay",
                short(&episode.key)
            );
        }
        Ok(replies)
    }

    async fn replay_all(store: &Store, model: &Local, keys: &[String]) -> Result<Vec<Value>> {
        let bar = progress::bar(Some(keys.len() as u64));
        let mut scorers = Scorers::default();
        let replays = stream::iter(keys).map(|key| {
            let found = store.load(key).and_then(|episode| {
                let suite = suite_if_needed(&episode, store, &mut scorers)?;
                Ok((episode, suite))
            });
            async move {
                let (episode, suite) = found?;
                Ok(record(
                    &episode,
                    Some(model),
                    replay(model, &episode, suite.as_deref()).await,
                ))
            }
        });
        let records: Vec<Result<Value>> = replays
            .buffered(IN_FLIGHT)
            .inspect(|_| bar.inc(1))
            .collect()
            .await;
        bar.finish_and_clear();
        records.into_iter().collect()
    }

    /// No record where `--model` names other weights.
    fn replay_subject(&self, store: &Store, subject: &Subject) -> Result<Vec<Value>> {
        let Subject { context, keys, .. } = subject;
        let name = self.selection.name(subject);
        let model = match self.selection.open(subject, &self.models)? {
            Opened::Model(model) => model,
            Opened::NotChosen => return Ok(Vec::new()),
            Opened::Missing(why) => {
                info!(
                    "{}",
                    terminal_safe(&format!(
                        "cannot replay {name}: {why}; see --model and --template"
                    ))
                );
                return keys
                    .iter()
                    .map(|key| Ok(record(&store.load(key)?, None, Err(anyhow!("{why}")))))
                    .collect();
            }
        };
        info!(
            "{}: replaying {}",
            terminal_safe(name),
            counted(keys.len(), "episode")
        );
        model.prepare(*context)?;
        runtime()?.block_on(Self::replay_all(store, &model, keys))
    }

    pub fn replay(&self, store: &Store) -> Result<Vec<Value>> {
        let subjects = self
            .selection
            .subjects(store, |episode| self.replies_in(episode))?;
        if subjects.is_empty() {
            refuse!(
                "none of these episodes has a reply from a local model, so there is nothing to \
                 replay"
            );
        }
        let mut records = Vec::new();
        for subject in &subjects {
            records.extend(self.replay_subject(store, subject)?);
        }
        if records.is_empty()
            && let Some(name) = &self.selection.model
        {
            refuse!("none of these episodes was run with the weights and template of {name}");
        }
        Ok(records)
    }
}
