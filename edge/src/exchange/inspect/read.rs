//! Inspect AI's logs: a `.json` file, or a `.eval` archive with a member for each sample.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, bail};
use edgeval_models::chat::Settings;
use edgeval_models::json::{self, items, without_nan};
use edgeval_models::{Error, random, suggest};
use serde_json::{Value, json};
use tracing::warn;
use zip::ZipArchive;

use super::{read_config, read_messages};
use crate::exchange::imported::{Choices, amount, episode, name, setup};
use crate::exchange::verdict::Verdicts;
use crate::store::{Cost, StoredEpisode};
use crate::text::terminal_safe;
use crate::types::{SuiteInfo, Task};

const LOG_VERSION: u64 = 2;
const MAX_MEMBER_BYTES: u64 = 256 << 20;
const MAX_ARCHIVE_BYTES: u64 = 8 << 30;
const QUOTED_CHARACTERS: usize = 400;

struct Log<'a> {
    header: &'a Value,
    suite: SuiteInfo,
    verdicts: Verdicts,
    /// The first request to the model that the log has in full.
    request: Option<Value>,
    scorer: Option<String>,
    has_scored: bool,
    /// Whether the chosen scorer has given a score of several parts, none of which was chosen.
    has_parts: bool,
    /// The scores that the log does have, for a message.
    others: Option<String>,
    episodes: Vec<StoredEpisode>,
}

impl<'a> Log<'a> {
    fn new(header: &'a Value, choices: &Choices) -> Result<Self> {
        let eval = &header["eval"];
        if let Some(version) = header["version"]
            .as_u64()
            .filter(|version| *version != LOG_VERSION)
        {
            bail!(
                "it is an Inspect log of version {version}, and this release reads version \
                 {LOG_VERSION}"
            );
        }
        let version = eval["task_version"]
            .as_u64()
            .and_then(|version| u32::try_from(version).ok());
        let arguments = eval["task_args_passed"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, value)| format!("{key}={value}"));
        let variant: Vec<String> = eval["task_version"]
            .as_str()
            .map(|it| format!("version {it}"))
            .into_iter()
            .chain(arguments)
            .chain(name(&eval["metadata"]["edgeval"]["variant"]))
            .collect();
        let suite = choices.suite(
            &name(&eval["task"]).context("the log names no task")?,
            version.unwrap_or(0),
            &variant.join(", "),
        );
        let results = &header["results"];
        let default = [
            &results["headline"]["scorer"],
            &results["scores"][0]["scorer"],
        ]
        .into_iter()
        .find_map(name);
        let verdicts = Verdicts::new(choices.pass_at);
        let scorer = choices.scorer.clone().or(default);
        Ok(Self {
            header,
            suite,
            verdicts,
            request: None,
            scorer,
            has_scored: false,
            has_parts: false,
            others: None,
            episodes: Vec::new(),
        })
    }

    /// The chosen score's value, and the score that it is part of.
    fn score<'s>(&mut self, sample: &'s Value) -> Option<(&'s Value, &'s Value)> {
        let scores = sample["scores"]
            .as_object()
            .filter(|scores| !scores.is_empty())?;
        let mut all = Vec::new();
        for (scorer, score) in scores {
            match score["value"].as_object() {
                Some(parts) => all.extend(
                    parts
                        .iter()
                        .map(|(part, value)| (format!("{scorer}.{part}"), value, score)),
                ),
                None => all.push((scorer.clone(), &score["value"], score)),
            }
        }
        let wanted = self
            .scorer
            .get_or_insert_with(|| scores.keys().next().cloned().unwrap_or_default());
        let found = all
            .iter()
            .find(|(name, ..)| name == wanted)
            .map(|(_, value, score)| (*value, *score));
        self.has_scored |= found.is_some();
        let has_parts = scores.get(wanted).is_some_and(|it| it["value"].is_object());
        self.has_parts |= has_parts;
        // A sample that went unscored has NaN in place of its parts.
        if has_parts || self.others.is_none() {
            self.others = Some(suggest("", all.iter().map(|it| it.0.as_str())));
        }
        found
    }

    fn add(&mut self, sample: &Value) -> Result<()> {
        let id = name(&sample["id"]).context("a sample has no id")?;
        if read_messages::resolved_size(sample) as u64 > MAX_MEMBER_BYTES {
            bail!(
                "with its attachments in place, sample {id} is over the limit of {} MiB",
                MAX_MEMBER_BYTES >> 20
            );
        }
        let score = self.score(sample);
        let model = name(&self.header["eval"]["model"]).context("the log names no model")?;
        let passed = score
            .map(|(value, _)| self.verdicts.read(value))
            .transpose()
            .with_context(|| format!("sample {id}"))?
            .flatten();
        let is_valid = sample["invalidation"].is_null();
        let passed = if is_valid { passed } else { None };
        let reason = match (score, sample["error"]["message"].as_str()) {
            (Some((value, score)), _) if passed.is_some() => {
                let explanation = score["explanation"]
                    .as_str()
                    .map(|it| format!(": {it}"))
                    .unwrap_or_default();
                format!(
                    "{} gave {}{explanation}",
                    self.scorer.as_deref().unwrap_or_default(),
                    name(value).unwrap_or(value.to_string())
                )
            }
            (_, Some(error)) => error.into(),
            _ => "the log has no valid score".into(),
        };
        let events: Vec<&Value> = items(&sample["events"])
            .filter(|it| it["event"] == "model" && it["model"] == model)
            .collect();
        if self.request.is_none() {
            self.request = events
                .iter()
                .map(|event| &event["call"]["request"])
                .find(|it| it.is_object())
                .cloned();
        }
        // Messages have a new id in every run, and choices may be shuffled, so neither is part of
        // the task.
        let input: Value = if sample["input"].is_array() {
            items(&sample["input"])
                .map(|it| read_messages::text(sample, &it["content"]))
                .collect()
        } else {
            sample["input"].clone()
        };
        let task = Task {
            id,
            data: json!({"input": input}),
            ..Task::default()
        };
        let transcript = read_messages::transcript(sample, &events, &model);
        let reason = reason.chars().take(QUOTED_CHARACTERS).collect();
        let one = episode(
            self.suite.clone(),
            task,
            setup("inspect", &model, None, String::new(), Settings::default())?,
            transcript,
            passed,
            reason,
        );
        let dollars = amount(&sample["model_usage"][&model]["total_cost"]);
        let cost = Cost {
            seconds: amount(&sample["total_time"]).unwrap_or(0.0),
            joules: None,
            dollars,
        };
        let repeat = sample["epoch"]
            .as_u64()
            .and_then(|epoch| u32::try_from(epoch.checked_sub(1)?).ok());
        self.episodes.push(StoredEpisode {
            repeat: repeat.context("a sample has no epoch")?,
            cost,
            ..one
        });
        Ok(())
    }

    fn finish(mut self, path: &Path) -> Result<Vec<StoredEpisode>> {
        let eval = &self.header["eval"];
        let settings = read_config::settings(self.header, self.request.as_ref());
        let details = read_config::details(self.header);
        if (!self.has_scored || self.has_parts)
            && let Some(others) = self.others.take()
        {
            bail!(
                "no single score is called `{}`; give --scorer, for which {others}",
                self.scorer.unwrap_or_default()
            );
        }
        // The seed is a hash of the run's id, so separate runs count as extra repeats, while
        // a retried run, which keeps its `task_id`, maps to the same episodes.
        let run = ["task_id", "eval_id", "created"]
            .iter()
            .find_map(|key| name(&eval[key]))
            .unwrap_or_default();
        let order: HashMap<_, _> = items(&eval["dataset"]["sample_ids"])
            .filter_map(name)
            .zip(0..)
            .collect();
        self.episodes.sort_by_cached_key(|it| {
            (
                order.get(&it.task.id).copied().unwrap_or(usize::MAX),
                it.task.id.clone(),
                it.repeat,
            )
        });
        for episode in &mut self.episodes {
            episode.setup = setup(
                "inspect",
                &episode.setup.model.name,
                None,
                details.clone(),
                settings.clone(),
            )?;
            episode.setup.harness.label = name(&eval["metadata"]["edgeval"]["label"]);
            episode.seed = Some(random::hash_text(&run) >> 11);
            let release = name(&eval["packages"]["inspect_ai"])
                .map(|version| format!("inspect_ai {version}"));
            episode.run = json!({"started": eval["created"], "release": release, "asked": {}});
        }
        if settings.constrained && eval["metadata"]["edgeval"].is_null() {
            warn!(
                "{} sent `strict`, so its row says `constrained`, whether or not the server heeded \
                 that; to measure free decoding, run Inspect with -M strict_tools=false",
                terminal_safe(&path.display().to_string())
            );
        }
        if self.header["status"] != "success" {
            warn!(
                "the run in {} did not finish, so it may lack samples",
                terminal_safe(&path.display().to_string())
            );
        }
        self.verdicts.warn_of_partial(path);
        Ok(self.episodes)
    }
}

pub fn read_json(path: &Path, header: &Value, choices: &Choices) -> Result<Vec<StoredEpisode>> {
    let read = || {
        let mut log = Log::new(header, choices)?;
        for sample in items(&header["samples"]) {
            log.add(sample)?;
        }
        log.finish(path)
    };
    Ok(read().map_err(|error| Error::reading(path, format!("{error:#}")))?)
}

pub fn read_archive(path: &Path, choices: &Choices) -> Result<Vec<StoredEpisode>> {
    let read = || {
        let mut archive = ZipArchive::new(BufReader::new(File::open(path)?))?;
        if archive
            .decompressed_size()
            .is_some_and(|size| size > MAX_ARCHIVE_BYTES.into())
        {
            bail!(
                "unpacked, it is over the limit of {} GiB",
                MAX_ARCHIVE_BYTES >> 30
            );
        }
        let names: Vec<String> = archive
            .file_names()
            .map(|name| Ok(name?.into()))
            .collect::<Result<_>>()?;
        let mut member = |name: &str| {
            let file = archive.by_name(name)?;
            let mut bytes = Vec::new();
            let size = file.size();
            if size > MAX_MEMBER_BYTES {
                bail!("{name} is over the limit of {} MiB", MAX_MEMBER_BYTES >> 20);
            }
            file.take(size + 1)
                .read_to_end(&mut bytes)
                .context(name.to_owned())?;
            json::parse(&without_nan(&String::from_utf8_lossy(&bytes))).context(name.to_owned())
        };
        // The header is written last, so a run that was cut short has only its start.
        let header = ["header.json", "_journal/start.json"]
            .into_iter()
            .find(|it| names.iter().any(|name| name == it));
        let header = member(
            header
                .context("it is a zip file, but not an Inspect log; save a spreadsheet as CSV")?,
        )?;
        let is_chunk =
            |name: &String| name.starts_with("samples/") && name.ends_with("/sample.json");
        if names.iter().any(is_chunk) {
            bail!("its samples are in chunks; give the log that it was converted from");
        }
        let mut log = Log::new(&header, choices)?;
        for name in names
            .iter()
            .filter(|name| name.starts_with("samples/") && name.ends_with(".json"))
        {
            log.add(&member(name)?)?;
        }
        log.finish(path)
    };
    Ok(read().map_err(|error| Error::reading(path, format!("{error:#}")))?)
}
