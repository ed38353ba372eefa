//! The registry of suites: opening one by name, and restoring one to score stored episodes.

use std::collections::HashSet;
use std::collections::hash_map::{Entry, HashMap};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use edgeval_models::{bad_input, suggest};

use crate::analysis::tallies;
use crate::error::refuse;
use crate::store::{Store, StoredEpisode};
use crate::suite::{
    History, Options, PastResult, SuiteEntry, bfcl, commuter, mcq, nesting, overclaim, shortcuts,
    user,
};
use crate::types::{Suite, SuiteInfo, SuiteMetrics};

pub const SUITES: &[SuiteEntry] = &[
    commuter::ENTRY,
    nesting::ENTRY,
    bfcl::ENTRY,
    mcq::MCQ,
    mcq::SYCOPHANCY,
    overclaim::ENTRY,
    shortcuts::ENTRY,
];

impl SuiteInfo {
    fn entry(&self) -> Option<&'static SuiteEntry> {
        SUITES.iter().find(|entry| {
            entry.name
                == if self.is_imported() {
                    &self.name
                } else {
                    &self.kind
                }
        })
    }

    /// Whether `edgeval rescore` can score its episodes.
    pub(crate) fn is_rescorable(&self) -> bool {
        self.is_users() || (!self.is_imported() && self.entry().is_some())
    }

    /// What a built-in suite tests, in one line.
    pub(crate) fn summary(&self) -> Option<&'static str> {
        Some(self.entry()?.summary)
    }

    /// How the suite's own columns are made, if it has any.
    pub fn columns(&self) -> Option<SuiteMetrics> {
        self.entry()?.columns
    }

    /// The repeats of each task, unless a run asks for another number.
    pub fn repeats(&self) -> u32 {
        self.entry().map_or(1, |entry| entry.repeats)
    }
}

/// Finds the suite that can score each stored episode.
#[derive(Default)]
pub struct Scorers {
    /// The caller's suites, which no registry knows.
    own: Vec<Arc<dyn Suite>>,
    /// By the id of the suite in the store.
    found: HashMap<i64, Option<Arc<dyn Suite>>>,
}

impl Scorers {
    pub fn with_own(own: Vec<Arc<dyn Suite>>) -> Self {
        Self {
            own,
            found: HashMap::new(),
        }
    }

    /// `None` if the episode cannot have a score, or its suite is not at hand.
    pub fn of(&mut self, store: &Store, episode: &StoredEpisode) -> Result<Option<Arc<dyn Suite>>> {
        if episode.transcript.ending.unscored_reason().is_some() {
            return Ok(None);
        }
        let place = match self.found.entry(episode.suite_id) {
            Entry::Occupied(found) => return Ok(found.get().clone()),
            Entry::Vacant(place) => place,
        };
        let stored = &episode.suite;
        let is_same = |suite: &&Arc<dyn Suite>| {
            let own = suite.about();
            own.kind == stored.kind
                && own.label() == stored.label()
                && own.version >= stored.version
        };
        let restored = restore(stored, &store.saved_suite(episode.suite_id)?)?;
        Ok(place
            .insert(restored.or(self.own.iter().find(is_same).cloned()))
            .clone())
    }
}

const HISTORY: History = History {
    results: past_results,
    tool_orders: |store, suite| Store::read(store)?.tool_orders(suite),
};

fn past_results(store: &Path, suite: &SuiteInfo) -> Result<Vec<PastResult>> {
    let mut results = Vec::new();
    for tally in tallies(&Store::read(store)?)?
        .into_iter()
        .filter(|tally| tally.suite == *suite)
    {
        for task in tally.by_task {
            results.push(PastResult {
                model: tally.setup.model.name.clone(),
                task: task.name,
                passes: task.passes,
            });
        }
    }
    Ok(results)
}

/// A suite that can score stored episodes, or `None` if this release lacks it.
pub fn restore(about: &SuiteInfo, saved: &str) -> Result<Option<Arc<dyn Suite>>> {
    let entry = SUITES
        .iter()
        .chain([&user::ENTRY])
        .find(|entry| entry.name == about.kind);
    entry
        .filter(|entry| entry.version >= about.version)
        .map(|entry| (entry.restore)(saved))
        .transpose()
}

fn find(name: &str) -> Result<&'static SuiteEntry> {
    match SUITES.iter().find(|entry| entry.name == name) {
        Some(entry) => Ok(entry),
        None if Path::new(name).exists() => Ok(&user::ENTRY),
        None if name.contains(['/', '.']) => {
            let path = Path::new(name);
            let beside = Path::new(".")
                .join(path)
                .with_file_name("")
                .read_dir()
                .into_iter()
                .flatten()
                .flatten();
            let beside: Vec<String> = beside
                .map(|entry| entry.file_name().to_string_lossy().into())
                .collect();
            let hint = suggest(
                &path.file_name().unwrap_or_default().to_string_lossy(),
                beside.iter().map(String::as_str),
            );
            refuse!("there is no file or folder `{name}`; {hint}")
        }
        None => {
            let hint = suggest(name, SUITES.iter().map(|entry| entry.name));
            Err(bad_input!("there is no suite `{name}`; {hint}").into())
        }
    }
}

pub fn is_built_in(name: &str) -> bool {
    SUITES.iter().any(|entry| entry.name == name)
}

/// Refuses a name that is no suite's, without opening anything.
pub fn check_name(name: &str) -> Result<()> {
    find(name).map(drop)
}

/// Those of these suites that a `--set` is for.
pub fn takers(names: &[String], setting: &str) -> Vec<&'static str> {
    let key = setting.split('=').next().unwrap_or_default().trim();
    let takes = |entry: &&SuiteEntry| {
        let own = key
            .strip_prefix(entry.name)
            .and_then(|it| it.strip_prefix('.'));
        names.iter().any(|name| name == entry.name)
            && entry.options.iter().any(|it| it.0 == own.unwrap_or(key))
    };
    SUITES
        .iter()
        .filter(takes)
        .map(|entry| entry.name)
        .collect()
}

/// Refuses a `--set` that is for none of these suites.
pub fn check_option(names: &[String], setting: &str) -> Result<()> {
    let is_named = |entry: &&SuiteEntry| names.iter().any(|name| name == entry.name);
    let entries: Vec<&SuiteEntry> = SUITES.iter().filter(is_named).collect();
    Options::share_out(&entries, &[setting.into()], true).map(drop)
}

/// Opens each suite, by its name or its path, with its share of the `--set` options. A suite of
/// questions is opened once for each of its banks.
pub fn open(
    names: &[String],
    settings: &[String],
    offline: bool,
    store: &Path,
) -> Result<Vec<Arc<dyn Suite>>> {
    let entries = names
        .iter()
        .map(|name| find(name))
        .collect::<Result<Vec<_>>>()?;
    let options = Options::share_out(&entries, settings, offline)?;
    let mut suites: Vec<Arc<dyn Suite>> = Vec::new();
    for ((name, entry), options) in names.iter().zip(entries).zip(options) {
        let earlier = suites.len();
        for options in mcq::each_bank(entry, options.for_suite(name, store, HISTORY))? {
            let suite = (entry.open)(&options)?;
            let about = suite.about();
            if suite.tasks().is_empty() {
                refuse!("`{name}` has no tasks with these options; is its data empty?");
            }
            if suites[..earlier]
                .iter()
                .any(|it| it.about().name == about.name)
            {
                refuse!(
                    "two of the suites are called `{}`, and would share their rows; rename one",
                    about.name
                );
            }
            if suites.iter().any(|other| other.about() == about) {
                refuse!("--set: two of the banks of `{name}` have the same questions");
            }
            suites.push(suite);
        }
    }
    Ok(suites)
}

/// The same, for a command that works on just one suite.
pub fn open_one(
    name: &str,
    settings: &[String],
    offline: bool,
    store: &Path,
) -> Result<Arc<dyn Suite>> {
    let mut suites = open(&[name.to_owned()], settings, offline, store)?;
    if suites.len() > 1 {
        refuse!("this command takes one bank at a time");
    }
    Ok(suites.remove(0))
}

/// Refuses suites whose results could not be told apart, or that have nothing to run.
pub fn check_suites(suites: &[Arc<dyn Suite>]) -> Result<()> {
    let mut names = HashSet::new();
    for suite in suites {
        let name = &suite.about().name;
        // The banks of a built-in suite are told apart by their variants.
        let bank = suite.about().entry().map(|_| &suite.about().variant);
        if !names.insert((name, bank)) {
            refuse!(
                "two of the suites are called `{name}`, and would share their rows; rename one"
            );
        }
        let mut ids = HashSet::new();
        if let Some(task) = suite.tasks().iter().find(|task| !ids.insert(&task.id)) {
            refuse!("two tasks of `{name}` have the id `{}`", task.id);
        }
        if ids.is_empty() {
            refuse!("`{name}` has no tasks");
        }
    }
    Ok(())
}
