//! `edgeval replay`.

use std::collections::HashMap;
use std::io::Write;

use anyhow::{Result, anyhow, bail};
use clap::Args;
use edgeval_models::engine::Local;
use edgeval_models::json::joined;
use edgeval_models::{Model, Origin};
use futures::{StreamExt, stream};
use indicatif::ProgressBar;
use serde_json::{Value, json};
use tracing::info;

use super::engine::EngineFlags;
use super::subjects::{Opened, Subject, SubjectFlags};
use super::{FormatFlag, StoreFlag, runtime};
use crate::refuse;
use crate::replay::{Divergence, replay};
use crate::report::Grid;
use crate::store::{Store, Stored};
use crate::text::{counted, short, terminal_safe};

const IN_FLIGHT: usize = 16;
const FIELDS: [&str; 17] = [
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

/// Play stored episodes of local models again, on any device, and compare every token. It stores nothing.
#[derive(Args)]
#[command(after_help = "Example:\n  edgeval replay --db board.db --device cpu\n  edgeval replay 3fa9c1")]
pub struct Replay {
    #[command(flatten)]
    chosen: SubjectFlags,
    #[command(flatten)]
    store: StoreFlag,
    #[command(flatten)]
    format: FormatFlag,
    #[command(flatten)]
    engine: EngineFlags,
}

fn device_of(origin: &Origin) -> Option<&str> {
    if let Origin::Local { device, .. } = origin { Some(device) } else { None }
}

fn record(episode: &Stored, model: Option<&Local>, outcome: Result<Option<Divergence>>) -> Value {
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
        Ok(Some(Divergence { sub_agent, turn, position, stored, replayed })) => json!({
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

/// What a record says, for people.
fn in_words(record: &Value) -> String {
    let token = |side: &str| match &record[format!("{side}_token")] {
        Value::Null => "the reply's end".into(),
        token => format!("{token} {}", record[format!("{side}_text")]),
    };
    match record["result"].as_str().unwrap_or_default() {
        "differs" => {
            let owner = record["sub_agent"].as_u64().map_or(String::new(), |number| format!(" of sub-agent {number}"));
            let place = format!("token {} of turn {}{owner}", record["position"], record["turn"]);
            format!("differs at {place}: stored {}, replayed {}", token("stored"), token("replayed"))
        }
        result => record["error"].as_str().map_or(result.into(), |error| format!("{result}: {error}")),
    }
}

fn grid(records: Vec<Value>) -> Grid {
    let shown = records.iter().map(|record| {
        let id = short(record["episode"].as_str().unwrap_or_default());
        joined(record.clone(), json!({"episode": id, "result": in_words(record)}))
    });
    let cells = Grid::of(&FIELDS[..9], shown.collect()).cells;
    Grid { cells, ..Grid::of(&FIELDS, records) }
}

impl Replay {
    fn replies_in(&self, episode: &Stored) -> Result<usize> {
        let replies = if episode.setup.is_local() { episode.transcript.replies().count() } else { 0 };
        if replies == 0 && !self.chosen.episodes.is_empty() {
            refuse!("episode {} has no reply from a local model, so there is nothing to replay", short(&episode.key));
        }
        Ok(replies)
    }

    async fn replay_all(store: &Store, model: &Local, keys: &[String]) -> Result<Vec<Value>> {
        let bar = ProgressBar::new(keys.len() as u64);
        let mut suites = HashMap::new();
        let replays = stream::iter(keys).map(|key| {
            let found = store.episode(key).and_then(|episode| {
                let suite =
                    if episode.transcript.errands.is_empty() { None } else { store.scorer(&episode, &mut suites)? };
                Ok((episode, suite))
            });
            async move {
                let (episode, suite) = found?;
                Ok(record(&episode, Some(model), replay(model, &episode, suite.as_deref()).await))
            }
        });
        let records: Vec<Result<Value>> = replays.buffered(IN_FLIGHT).inspect(|_| bar.inc(1)).collect().await;
        bar.finish_and_clear();
        records.into_iter().collect()
    }

    /// No record where `--model` names other weights.
    fn replay_subject(&self, store: &Store, subject: &Subject) -> Result<Vec<Value>> {
        let Subject { context, keys, .. } = subject;
        let name = self.chosen.name(subject);
        let model = match self.chosen.open(subject, &self.engine)? {
            Opened::Model(model) => model,
            Opened::NotChosen => return Ok(Vec::new()),
            Opened::Missing(why) => {
                info!("{}", terminal_safe(&format!("cannot replay {name}: {why}; see --model and --template")));
                return keys.iter().map(|key| Ok(record(&store.episode(key)?, None, Err(anyhow!("{why}"))))).collect();
            }
        };
        info!("{}: replaying {}", terminal_safe(name), counted(keys.len(), "episode"));
        model.prepare(*context)?;
        runtime()?.block_on(Self::replay_all(store, &model, keys))
    }

    pub fn run(&self, out: &mut dyn Write) -> Result<()> {
        let store = Store::read(&self.store.db)?;
        let subjects = self.chosen.subjects(&store, |episode| self.replies_in(episode))?;
        if subjects.is_empty() {
            refuse!("none of these episodes has a reply from a local model, so there is nothing to replay");
        }
        let mut records = Vec::new();
        for subject in &subjects {
            records.extend(self.replay_subject(&store, subject)?);
        }
        if let Some(name) = self.chosen.model.as_ref().filter(|_| records.is_empty()) {
            refuse!("none of these episodes was run with the weights and template of {name}");
        }

        let count = |result: &str| records.iter().filter(|record| record["result"] == result).count();
        let [identical, different, skipped] = ["identical", "differs", "not replayed"].map(count);
        grid(records).write(self.format.format, out)?;
        if different + skipped > 0 {
            bail!("{identical} identical, {different} different, {skipped} not replayed");
        }
        info!("{}, all identical", counted(identical, "episode"));
        Ok(())
    }
}
