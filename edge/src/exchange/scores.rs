//! A CSV of scores, with a row for each episode, or for all the episodes of one task.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::Result;
use edgeval_models::chat::Settings;
use edgeval_models::{bad_input, json, random, suggest};
use tracing::warn;

use super::imported::{self, Choices, DETAILS, details, episode, setup};
use super::verdict::{Verdicts, is_absent};
use crate::error::refuse;
use crate::input::{Column, Row, Table, decimal, is_constrained};
use crate::store::{Cost, StoredEpisode};
use crate::text::terminal_safe;
use crate::types::{Ending, Task, Transcript};

const MAX_EPISODES: usize = 1_000_000;
// The accepted headings of each column, in order of preference.
const SUITE: [&str; 2] = ["suite", "benchmark"];
const MODEL: [&str; 2] = ["model", "model_name"];
const TASK: [&str; 6] = [
    "sample_id",
    "question_id",
    "task",
    "sample",
    "task_id",
    "id",
];
// `correct` may also be the right answer, so it gives way to `is_correct`.
const SCORE: [&str; 6] = ["passed", "score", "is_correct", "correct", "pass", "result"];
/// What tells a table from Inspect's `samples_df`. There, `sample_id` is new in every epoch.
const INSPECT: [&str; 5] = ["sample_id", "eval_id", "model", "id", "epoch"];
const SUMMARIES: [&str; 6] = ["average", "mean", "total", "overall", "media", "totale"];

struct Columns {
    suite: Column,
    variant: Column,
    model: Column,
    task: Column,
    score: Column,
    temperature: Column,
    effort: Column,
    thinking: Column,
    decoding: Column,
    details: [Column; 3],
    seed: Column,
    repeat: Column,
    episodes: Column,
    errored: Column,
    seconds: Column,
    dollars: Column,
    /// Inspect's settings, as JSON.
    config: Column,
}

/// A spreadsheet may save 3 as `3.0`.
fn whole(text: &str) -> Result<u32, String> {
    let number = decimal(text)
        .ok()
        .filter(|it| it.fract() == 0.0 && (0.0..=MAX_EPISODES as f64).contains(it));
    number
        .map(|it| it as u32)
        .ok_or_else(|| format!("`{text}` is not a whole number from 0 to {MAX_EPISODES}"))
}

fn amount(text: &str) -> Result<Option<f64>, String> {
    let within = |number: f64| {
        imported::amount(&number.into()).ok_or_else(|| format!("`{text}` is out of range"))
    };
    (!is_absent(text))
        .then(|| decimal(text.trim_matches(['$', ' '])).and_then(within))
        .transpose()
}

/// Our own CSV puts a quote before text that a spreadsheet would take for a formula.
fn name(text: &str) -> Result<String, String> {
    Ok(text
        .strip_prefix('\'')
        .filter(|rest| rest.starts_with(['=', '+', '-', '@']))
        .unwrap_or(text)
        .into())
}

/// Inspect writes `score_NAME` for each scorer, and `score_NAME_PART` for each part of a score.
fn inspect_score(path: &Path, table: &Table, scorer: Option<&str>) -> Result<Column> {
    let mut names = table.others(&[]);
    names.retain(|name| name.starts_with("score"));
    let column = match (scorer, &names[..]) {
        (Some(scorer), _) => table.named(&format!("score_{scorer}")),
        (None, [only]) => table.named(only),
        (None, _) => table.named("score"),
    };
    let scorers = names.iter().map(|name| &name["score".len()..]);
    column.ok_or_else(|| {
        let choices = suggest(scorer.unwrap_or_default(), scorers);
        bad_input!(
            "{} has no single score; give --scorer, for which {choices}",
            path.display()
        )
        .into()
    })
}

fn warn_of_other_scores(path: &Path, table: &Table) {
    let mut present = SCORE.to_vec();
    present.retain(|name| table.named(name).is_some());
    // Our own table has a count and a share.
    if let [used, other, ..] = present[..]
        && [used, other] != ["passed", "score"]
    {
        warn!(
            "{} has both `{used}` and `{other}`, and `{used}` is taken for the score",
            path.display()
        );
    }
}

impl Columns {
    fn find(path: &Path, table: &Table, choices: &Choices) -> Result<Self> {
        let mut columns = Self::by_name(path, table)?;
        if INSPECT.iter().all(|name| table.named(name).is_some()) {
            columns.task = table.first_of(&["id"]);
            columns.score = inspect_score(path, table, choices.scorer.as_deref())?;
            columns.seed = table.first_of(&["eval_id"]);
            columns.seconds = table.first_of(&["total_time"]);
        } else {
            warn_of_other_scores(path, table);
        }
        Ok(columns)
    }

    fn by_name(path: &Path, table: &Table) -> Result<Self> {
        let has = |names: &[&'static str]| table.first_of(names).is_present();
        let rivals = if has(&SUITE) { &TASK[3..4] } else { &TASK[3..] };
        if has(&["task"])
            && !has(&TASK[..2])
            && let Some(rival) = rivals.iter().find(|rival| has(&[rival]))
        {
            refuse!(
                "{} has both `task` and `{rival}`; name its columns `suite`, `task` and `repeat` \
                 to say which is which",
                path.display()
            );
        }
        // Inspect's tables call the suite `task`, and the task `sample_id`.
        let task_is_suite = has(&TASK[..2]) && !has(&SUITE);
        let columns = Self {
            suite: table.first_of(if task_is_suite {
                &["task_name", "task"]
            } else {
                &SUITE
            }),
            variant: table.first_of(&["variant"]),
            model: table.first_of(&MODEL),
            task: table.first_of(&TASK),
            score: table.first_of(&SCORE),
            temperature: table.first_of(&["temperature", "temp"]),
            effort: table.first_of(&["effort"]),
            thinking: table.first_of(&["thinking"]),
            decoding: table.first_of(&["decoding"]),
            details: table.columns(DETAILS),
            seed: table.first_of(&["seed", "run"]),
            repeat: table.first_of(&["repeat", "epoch", "trial"]),
            episodes: table.first_of(&["episodes"]),
            errored: table.first_of(&["errored"]),
            seconds: table.first_of(&["seconds"]),
            dollars: table.first_of(&["dollars", "cost"]),
            config: table.first_of(&["model_generate_config"]),
        };
        if columns.episodes.is_present() && !table.first_of(&["passed"]).is_present() {
            refuse!(
                "{} has an `episodes` column, so it needs the count that `passed`",
                path.display()
            );
        }
        Ok(columns)
    }

    fn all(&self) -> Vec<Column> {
        let Self {
            suite,
            variant,
            model,
            task,
            score,
            temperature,
            effort,
            thinking,
            decoding,
            details,
            ..
        } = *self;
        let counts = [
            self.seed,
            self.repeat,
            self.episodes,
            self.errored,
            self.seconds,
            self.dollars,
        ];
        [
            &[
                suite,
                variant,
                model,
                task,
                score,
                temperature,
                effort,
                thinking,
                decoding,
            ][..],
            &details,
            &counts,
        ]
        .concat()
    }

    fn verdicts(&self, row: &Row, verdicts: &mut Verdicts) -> Result<Vec<Option<bool>>> {
        if !row.reaches(self.score) {
            return Err(row.error("it ends before its score"));
        }
        if !self.episodes.is_present() {
            return Ok(vec![
                verdicts
                    .read(&row.text(self.score).into())
                    .map_err(|cause| row.error(cause))?,
            ]);
        }
        let episodes = row.required(self.episodes, whole)?;
        let passed = row.required(self.score, whole)?;
        let Some(scored) = episodes
            .checked_sub(row.optional(self.errored, whole)?.unwrap_or(0))
            .filter(|it| *it >= passed)
        else {
            return Err(row.error("more episodes passed or errored than there are"));
        };
        Ok((0..episodes)
            .map(|at| (at < scored).then_some(at < passed))
            .collect())
    }

    fn settings(&self, row: &Row) -> Result<Settings> {
        let temperature = |text: &str| {
            (!text.eq_ignore_ascii_case("default") && !is_absent(text))
                .then(|| decimal(text))
                .transpose()
        };
        let config = row.optional(self.config, json::parse)?.unwrap_or_default();
        let temperature = row.optional(self.temperature, temperature)?.flatten();
        let temperature = temperature.or(config["temperature"].as_f64());
        let effort = row.optional(self.effort, str::parse)?;
        let effort = effort.or(json::string(&config["reasoning_effort"]).parse().ok());
        let switch = |text: &str| match text.to_lowercase().as_str() {
            word @ ("on" | "off") => Ok(Some(word == "on")),
            word => Verdicts::new(None)
                .read(&word.into())
                .or(Err("use on or off")),
        };

        let thinking = row.optional(self.thinking, switch)?.flatten();
        let constrained = row.optional(self.decoding, is_constrained)? == Some(true);
        Ok(Settings {
            temperature,
            effort,
            thinking,
            constrained,
            ..Settings::default()
        })
    }
}

pub fn read(path: &Path, text: &str, choices: &Choices) -> Result<Vec<StoredEpisode>> {
    let required = [
        &MODEL[..],
        &[&["task"][..], &TASK].concat(),
        &[&["score"][..], &SCORE].concat(),
    ];
    let shown = path.display().to_string();
    let mut table = Table::open(&shown, text.as_bytes(), &INSPECT)
        .or_else(|_| Table::open_with_any(&shown, text.as_bytes(), &required))?;
    let columns = Columns::find(path, &table, choices)?;
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let mut episodes = Vec::new();
    let mut verdicts = Verdicts::new(choices.pass_at);
    let mut repeats: HashMap<String, HashSet<u32>> = HashMap::new();
    let mut unread = table.others(&columns.all()).join(", ");
    while let Some(row) = table.next_row()? {
        let large = [columns.seconds, columns.dollars]
            .into_iter()
            .chain(choices.pass_at.map(|_| columns.score));
        for column in large {
            row.check_thousands(column)?;
        }
        let suite = choices.suite(
            &row.optional(columns.suite, name)?
                .unwrap_or(stem.to_string()),
            0,
            &row.text(columns.variant),
        );
        let task = Task {
            id: row.required(columns.task, name)?,
            ..Task::default()
        };
        if SUMMARIES.contains(&task.id.to_lowercase().as_str()) {
            warn!(
                "{}: `{}` counts as a task; remove the row if it sums up the others",
                terminal_safe(&row.place()),
                task.id
            );
        }
        let details = details(
            DETAILS
                .into_iter()
                .zip(columns.details)
                .map(|(name, column)| (name.into(), row.text(column).into())),
        );
        let seed = Some(row.text(columns.seed)).filter(|seed| !seed.is_empty());
        let seed = seed
            .map(|seed| whole(&seed).map_or_else(|_| random::hash_text(&seed) >> 11, u64::from));
        let setup = setup(
            "csv",
            &row.required(columns.model, name)?,
            None,
            details,
            columns.settings(&row)?,
        )
        .map_err(|cause| row.error(cause))?;
        let all = columns.verdicts(&row, &mut verdicts)?;
        let given = row.optional(columns.repeat, whole)?;
        if episodes.len() + all.len() > MAX_EPISODES {
            return Err(row.error(format!(
                "the file is over the limit of {MAX_EPISODES} episodes"
            )));
        }
        let share = |column| {
            anyhow::Ok(
                row.optional(column, amount)?
                    .flatten()
                    .map(|total| total / all.len() as f64),
            )
        };
        let cost = Cost {
            seconds: share(columns.seconds)?.unwrap_or(0.0),
            joules: None,
            dollars: share(columns.dollars)?,
        };
        for &passed in &all {
            let reason = passed.map_or("the file has no score", |passed| {
                if passed {
                    "the file says that it passed"
                } else {
                    "the file says that it failed"
                }
            });
            let empty = Transcript::new(Vec::new(), 0, Ending::Answered);
            let one = StoredEpisode {
                seed,
                ..episode(
                    suite.clone(),
                    task.clone(),
                    setup.clone(),
                    empty,
                    passed,
                    reason.into(),
                )
            };
            let seen = repeats.entry(one.own_key()).or_default();
            let repeat = given.unwrap_or(seen.len() as u32);
            if given.is_none() && repeat > 0 && all.len() == 1 && !unread.is_empty() {
                let place = terminal_safe(&row.place());
                let unread = std::mem::take(&mut unread);
                warn!(
                    "{place} counts as a repeat of an earlier row, since these columns are not \
                     read: {unread}"
                );
            }
            if !seen.insert(repeat) {
                return Err(row.error(format!(
                    "an earlier row has repeat {repeat} of this model and task too"
                )));
            }
            episodes.push(StoredEpisode {
                repeat,
                cost,
                ..one
            });
        }
    }
    verdicts.warn_of_partial(path);
    Ok(episodes)
}
