//! `--set [SUITE.]KEY=VALUE`.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::Result;
use edgeval_models::{bad_input, suggest};
use tracing::warn;

use super::SuiteEntry;
use crate::error::refuse;
use crate::types::{Ratio, SuiteInfo};

pub const MAX_TASKS: usize = 100_000;

/// What one suite is opened with.
#[derive(Clone, Debug, Default)]
pub struct Options {
    values: BTreeMap<String, String>,
    /// The suite's name or path, as it was given.
    pub suite: String,
    /// Whether downloads are forbidden.
    pub offline: bool,
    /// The command's store, which may not exist yet.
    pub store: PathBuf,
    history: Option<History>,
}

/// One model's passes on one task, in one row of a store.
pub struct PastResult {
    pub model: String,
    pub task: String,
    pub passes: Ratio,
}

/// The names of each task's tools, by the task's id.
pub type ToolOrders = HashMap<String, Vec<String>>;

/// Looks up what the store at a path has of a suite. Whoever opens a suite provides it.
#[derive(Clone, Copy, Debug)]
pub struct History {
    pub results: fn(&Path, &SuiteInfo) -> Result<Vec<PastResult>>,
    pub tool_orders: fn(&Path, &SuiteInfo) -> Result<ToolOrders>,
}

impl Options {
    /// The options of each entry. A bare key goes to all that know it, unless one names the suite.
    pub(crate) fn share_out(
        entries: &[&SuiteEntry],
        settings: &[String],
        offline: bool,
    ) -> Result<Vec<Self>> {
        let mut parsed = Vec::new();
        for setting in settings {
            let Some((key, value)) = setting.split_once('=') else {
                refuse!("--set {setting}: write it as KEY=VALUE")
            };
            let (suite, key) = key
                .trim()
                .split_once('.')
                .map_or((None, key.trim()), |(suite, key)| (Some(suite), key));
            let value = value.trim();
            let is_other = |earlier: &&(_, _, &str)| {
                // With one suite, naming it makes no difference.
                let is_same_suite = earlier.0 == suite || entries.len() == 1;
                is_same_suite && earlier.1 == key && earlier.2 != value
            };
            if let Some(&(earlier_suite, _, earlier)) = parsed.iter().rfind(is_other) {
                let (used, unused) = match (earlier_suite, suite) {
                    (Some(_), None) => (earlier, value),
                    _ => (value, earlier),
                };
                warn!(
                    "--set {key} is given twice, so `{used}` is used and `{unused}` is not; \
                     run one command for each"
                );
            }
            parsed.push((suite, key, value));
        }
        parsed.sort_by_key(|(suite, ..)| suite.is_some());

        let mut all = vec![
            Self {
                offline,
                ..Self::default()
            };
            entries.len()
        ];
        for (suite, key, value) in parsed {
            let meant = |entry: &SuiteEntry| suite.is_none_or(|suite| suite == entry.name);
            if let Some(suite) = suite
                && !entries.iter().any(|entry| meant(entry))
            {
                refuse!(
                    "--set {suite}.{key}: `{suite}` is not a suite of this command; {}",
                    suggest(suite, entries.iter().map(|entry| entry.name))
                );
            }
            let keys = |entry: &SuiteEntry| {
                entry
                    .options
                    .iter()
                    .map(|(key, _)| *key)
                    .collect::<Vec<_>>()
            };
            let known: Vec<&str> = entries
                .iter()
                .filter(|entry| meant(entry))
                .flat_map(|entry| keys(entry))
                .collect();
            if !known.contains(&key) {
                refuse!("--set: there is no option `{key}`; {}", suggest(key, known));
            }
            for (_, options) in entries
                .iter()
                .zip(&mut all)
                .filter(|(entry, _)| meant(entry) && keys(entry).contains(&key))
            {
                options.values.insert(key.to_owned(), value.to_owned());
            }
        }
        Ok(all)
    }

    pub(crate) fn for_suite(self, suite: &str, store: &Path, history: History) -> Self {
        Self {
            suite: suite.to_owned(),
            store: store.to_owned(),
            history: Some(history),
            ..self
        }
    }

    pub(super) fn set(&mut self, key: &str, value: &str) {
        self.values.insert(key.into(), value.into());
    }

    /// What models have scored on a suite in the command's store.
    pub(super) fn past_results(&self, suite: &SuiteInfo) -> Result<Vec<PastResult>> {
        self.history
            .map_or(Ok(Vec::new()), |it| (it.results)(&self.store, suite))
    }

    /// The order in which a suite's tasks have their tools in the command's store. A store that
    /// cannot be read has none, and whatever needs that store says why.
    pub(super) fn tool_orders(&self, suite: &SuiteInfo) -> ToolOrders {
        let orders = self
            .history
            .and_then(|it| (it.tool_orders)(&self.store, suite).ok());
        orders.unwrap_or_default()
    }

    /// A number of tasks, within the limit.
    pub fn count(&self, key: &str, default: usize) -> Result<usize> {
        match self.get(key)?.unwrap_or(default) {
            count @ 1..=MAX_TASKS => Ok(count),
            count => refuse!("--set {key}={count}: use 1 to {MAX_TASKS}"),
        }
    }

    /// Those of `known` that a list with commas names, or all of them.
    pub fn subset<'a>(&self, key: &str, known: &[&'a str]) -> Result<Vec<&'a str>> {
        let Some(list) = self.text(key) else {
            return Ok(known.to_vec());
        };
        let names: Vec<String> = list
            .split(',')
            .map(|name| name.trim().to_lowercase())
            .collect();
        if let Some(name) = names.iter().find(|name| !known.contains(&name.as_str())) {
            refuse!(
                "--set {key}: there is no `{name}`; {}",
                suggest(name, known.iter().copied())
            );
        }
        Ok(known
            .iter()
            .copied()
            .filter(|known| names.iter().any(|name| name == known))
            .collect())
    }

    /// An option as it was written.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str)
    }

    /// An option, parsed.
    pub fn get<T: FromStr<Err: Display>>(&self, key: &str) -> Result<Option<T>> {
        let parse = |value: &str| {
            value
                .parse()
                .map_err(|error| bad_input!("--set {key}={value}: {error}"))
        };
        Ok(self.text(key).map(parse).transpose()?)
    }
}
