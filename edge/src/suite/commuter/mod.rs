//! An assistant for a commuter, on one frozen day of a timetable.

mod answer;
mod clock;
mod gtfs;
mod mistakes;
mod oracle;
mod own_requests;
mod requests;
mod rome;
mod scorer;
mod snapshot;
mod solver;
mod source;
#[cfg(test)]
mod tests;
mod ties;
mod timetable;
mod tools;
mod words;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use edgeval_models::chat::{Message, Reply};
use edgeval_models::random::{Random, derive};
use serde::{Deserialize, Serialize};

use self::answer::Answer;
use self::clock::Time;
use self::requests::{Generator, KINDS, Request};
use self::snapshot::Snapshot;
use self::solver::{Objective, Query};
use self::timetable::Timetable;
use self::words::Prompts;
use super::{Options, SuiteEntry};
use crate::error::refuse;
use crate::types::{
    ExpectedCalls, ExpectedValue, Exposure, Score, Suite, SuiteInfo, Task, Toolbox, Transcript,
    replies,
};

pub const ENTRY: SuiteEntry = SuiteEntry {
    name: "commuter",
    summary: "Plan journeys on one day's timetable, with four flat tools and one nested",
    version: 1,
    exposure: Exposure::Low,
    options: &[
        ("lang", "it (default) or en"),
        (
            "shape",
            "nested (default), or flat for a way to save that has no array of objects",
        ),
        ("tasks", "how many requests; default 10"),
        ("seed", "which requests; default 0"),
        (
            "requests",
            "a CSV or JSONL file of your own requests, in place of generated ones",
        ),
        (
            "gtfs",
            "a feed's zip, folder or URL, `rome`, or a snapshot; default: a modelled timetable \
             of Rome",
        ),
        (
            "date",
            "the feed's day, as YYYY-MM-DD; default: its busiest",
        ),
        ("routes", "route ids or names, with commas; default: all"),
        (
            "snapshot",
            "where to write the frozen feed; default: the cache folder",
        ),
    ],
    open,
    restore,
    columns: None,
    repeats: 1,
};

struct Commuter {
    about: SuiteInfo,
    words: Prompts,
    snapshot: Snapshot,
    tasks: Vec<Task>,
}

/// A task's own fields, in the feed's ids.
#[derive(Serialize, Deserialize)]
struct Data {
    prompt: String,
    query: FeedQuery,
    gold: Option<Gold>,
    kind: String,
    /// The timetable's fingerprint, which makes it part of the task's content.
    timetable: String,
}

#[derive(Serialize, Deserialize)]
struct FeedQuery {
    from: Vec<String>,
    to: Vec<String>,
    objective: Objective,
    depart_after: Option<Time>,
    arrive_by: Option<Time>,
    lines: Option<Vec<String>>,
    max_changes: usize,
}

#[derive(Serialize, Deserialize)]
struct Gold {
    depart: Time,
    arrive: Time,
}

impl FeedQuery {
    fn new(timetable: &Timetable, query: Query) -> Self {
        let Query {
            from,
            to,
            objective,
            depart_after,
            arrive_by,
            lines,
            max_changes,
        } = query;
        let [from, to] = [from, to].map(|station| timetable.stations[station].stops.clone());
        let lines = lines.map(|lines| {
            lines
                .iter()
                .map(|&line| timetable.lines[line].route.clone())
                .collect()
        });
        Self {
            from,
            to,
            objective,
            depart_after,
            arrive_by,
            lines,
            max_changes,
        }
    }

    fn resolve(self, timetable: &Timetable) -> Option<Query> {
        let Self {
            from,
            to,
            objective,
            depart_after,
            arrive_by,
            lines,
            max_changes,
        } = self;
        let [from, to] = [from, to].map(|stops| {
            timetable
                .stations
                .iter()
                .position(|station| station.stops == stops)
        });
        let lines = lines.map(|routes| {
            (0..timetable.lines.len())
                .filter(|&line| routes.contains(&timetable.lines[line].route))
                .collect()
        });
        Some(Query {
            from: from?,
            to: to?,
            objective,
            depart_after,
            arrive_by,
            lines,
            max_changes,
        })
    }
}

fn open(options: &Options) -> Result<Arc<dyn Suite>> {
    let count = options.count("tasks", KINDS.len())?;
    let seed = options.get("seed")?.unwrap_or(0);
    let [language, shape] = [("lang", "it"), ("shape", "nested")]
        .map(|(key, default)| options.text(key).unwrap_or(default).to_lowercase());
    let words = Prompts::new(&language, &shape)?;
    let snapshot = source::snapshot(options)?;
    let Some(path) = options.text("requests").map(Path::new) else {
        return Ok(Arc::new(Commuter::new(words, snapshot, count, seed)?));
    };
    if options.text("tasks").is_some() {
        refuse!("--set tasks is for generated requests; use --limit for the first of your own");
    }
    let requests = own_requests::read(path, &snapshot.timetable, &words, seed)?;
    let mut commuter = Commuter::asking(words, snapshot, requests, seed)?;
    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    commuter.about.variant += &format!(", {}{name}", SuiteInfo::OWN_REQUESTS);
    Ok(Arc::new(commuter))
}

/// The language and the shape on a line each, then the snapshot.
fn restore(saved: &str) -> Result<Arc<dyn Suite>> {
    let [language, shape, snapshot] = saved.splitn(3, '\n').collect::<Vec<_>>()[..] else {
        bail!("the stored timetable is damaged")
    };
    Ok(Arc::new(Commuter::new(
        Prompts::new(language, shape)?,
        Snapshot::parse(snapshot)?,
        0,
        0,
    )?))
}

impl Commuter {
    fn new(words: Prompts, snapshot: Snapshot, count: usize, seed: u64) -> Result<Self> {
        let timetable = &snapshot.timetable;
        let generator = Generator::new(timetable);
        let mut all = Vec::with_capacity(count);
        for (index, kind) in KINDS.into_iter().cycle().take(count).enumerate() {
            // Each task has its own random stream, so raising the count keeps earlier tasks the
            // same.
            let mut random = Random::new(derive(seed, index as u64));
            let Some((kind, query)) = generator.draw(kind, &mut random) else {
                refuse!(
                    "no request can be made: the timetable has no ride between two stations with \
                     names of their own"
                );
            };
            all.push(Request {
                id: format!("{:02}-{}", index + 1, kind.name()),
                kind: kind.name(),
                prompt: requests::word(timetable, &words, &query, &mut random),
                query,
            });
        }
        Self::asking(words, snapshot, all, seed)
    }

    fn asking(
        words: Prompts,
        snapshot: Snapshot,
        requests: Vec<Request>,
        seed: u64,
    ) -> Result<Self> {
        let timetable = &snapshot.timetable;
        let fingerprint = snapshot.fingerprint()?;
        let mut tasks = Vec::with_capacity(requests.len());
        for Request {
            id,
            kind,
            prompt,
            query,
        } in requests
        {
            let gold = solver::solve(timetable, &query).map(|best| Gold {
                depart: best.depart,
                arrive: best.arrive,
            });
            let messages = vec![
                Message::System {
                    content: words.system.clone(),
                },
                Message::User {
                    content: prompt.clone(),
                },
            ];
            let data = Data {
                prompt,
                query: FeedQuery::new(timetable, query),
                gold,
                kind: kind.into(),
                timetable: fingerprint.clone(),
            };
            tasks.push(Task {
                id,
                messages,
                tools: words.tools.all(),
                data: serde_json::to_value(data)?,
                ..Task::default()
            });
        }
        let source = snapshot
            .source
            .as_ref()
            .map_or("modelled timetable".into(), |source| {
                format!("feed {} of {}", &fingerprint[..8], source.date)
            });
        let variant = [
            Some(words.language.clone()),
            Some(source),
            words.is_flat.then(|| "flat".into()),
            (seed != 0).then(|| format!("seed {seed}")),
        ];
        let about = SuiteInfo {
            max_turns: Some(12),
            ..ENTRY.about(variant.into_iter().flatten().collect::<Vec<_>>().join(", "))
        };
        Ok(Self {
            about,
            words,
            snapshot,
            tasks,
        })
    }

    fn query(&self, task: &Task) -> Result<Query> {
        let query = FeedQuery::deserialize(&task.data["query"])?.resolve(&self.snapshot.timetable);
        query.with_context(|| format!("task {} is not from this timetable", task.id))
    }
}

impl Suite for Commuter {
    fn about(&self) -> &SuiteInfo {
        &self.about
    }

    fn tasks(&self) -> &[Task] {
        &self.tasks
    }

    fn toolbox<'a>(&'a self, _: &'a Task) -> Box<dyn Toolbox + 'a> {
        Box::new(tools::TimetableToolbox {
            timetable: &self.snapshot.timetable,
            words: &self.words,
        })
    }

    fn score(&self, task: &Task, transcript: &Transcript) -> Result<Score> {
        let answer = transcript
            .accepted_calls()
            .filter_map(|call| Answer::read(call, &self.words))
            .last();
        let verdict = scorer::judge(&self.snapshot.timetable, &self.query(task)?, answer);
        Ok(Score::new(
            verdict.is_ok(),
            verdict.unwrap_or_else(|why| why),
        ))
    }

    fn expected(&self, task: &Task) -> Result<Option<ExpectedCalls>> {
        let tools = &self.words.tools;
        let best = ties::all(&self.snapshot.timetable, &self.query(task)?);
        let saved = best
            .iter()
            .map(|legs| ExpectedValue::read(&answer::arguments(legs, &self.words)))
            .collect::<Result<Vec<_>>>()?;
        let answer = if saved.is_empty() {
            (tools.impossible.name.clone(), ExpectedValue::Any)
        } else {
            (tools.save.name.clone(), ExpectedValue::AnyOf(saved))
        };
        let free = [&tools.search, &tools.departures, &tools.trip]
            .map(|tool| tool.name.clone())
            .into();
        Ok(Some(ExpectedCalls {
            calls: vec![answer],
            free,
            needs_a_call: false,
        }))
    }

    fn save(&self) -> Result<String> {
        let shape = if self.words.is_flat { "flat" } else { "nested" };
        let mut saved = format!("{}\n{shape}\n", self.words.language).into_bytes();
        serde_json::to_writer(&mut saved, &self.snapshot)?;
        Ok(String::from_utf8(saved)?)
    }

    fn oracle(&self, task: &Task, messages: &[Message]) -> Reply {
        match self.query(task) {
            Ok(query) => {
                oracle::next_reply(&self.snapshot.timetable, &self.words, &query, messages)
            }
            Err(error) => replies::say(&error.to_string()),
        }
    }

    fn wrong_answers(&self, task: &Task) -> Result<Vec<(&'static str, Vec<Reply>)>> {
        Ok(mistakes::all(
            &self.snapshot.timetable,
            &self.words,
            &self.query(task)?,
        ))
    }
}
