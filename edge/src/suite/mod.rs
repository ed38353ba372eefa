//! Suites. A new one is a module here and a line in [`BUILT_IN`].

pub mod commuter;
mod options;

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use edgeval_models::chat::{Message, Reply, Tool};
use edgeval_models::{bad_input, suggest};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::options::Options;
use crate::transcript::Transcript;

pub static BUILT_IN: [Entry; 1] = [commuter::ENTRY];

pub trait Suite: Send + Sync {
    fn about(&self) -> &About;

    fn tasks(&self) -> &[Task];

    /// Fresh tools for one episode.
    fn toolbox<'a>(&'a self, task: &'a Task) -> Box<dyn Toolbox + 'a>;

    /// A pure function of its arguments and of what [`Suite::save`] keeps.
    fn score(&self, task: &Task, transcript: &Transcript) -> Result<Score>;

    /// All that scoring needs besides a task, for the store to keep and [`Entry::restore`] to read.
    fn save(&self) -> Result<String>;

    /// The next reply of an agent that solves the task through its tools.
    fn oracle(&self, task: &Task, messages: &[Message]) -> Reply;

    /// Named ways to get this task wrong, each as the replies of an agent. All must fail.
    fn wrong_answers(&self, task: &Task) -> Result<Vec<(&'static str, Vec<Reply>)>>;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct About {
    pub name: String,
    /// Raised when tools or scoring change in a way that a task's content does not show.
    pub version: u32,
    /// The options that make results incomparable, in words. Each variant has its own rows.
    pub variant: String,
    pub exposure: Exposure,
    pub max_turns: u32,
}

/// How likely a suite's answers are to be in training data.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exposure {
    /// Answers are computed from generated tasks, and published nowhere.
    Low,
    /// Questions and answers are public.
    High,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub id: String,
    pub messages: Vec<Message>,
    pub tools: Vec<Tool>,
    /// The suite's own fields, such as the right answer. The model never sees them.
    pub data: Value,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Score {
    pub passed: bool,
    /// Why, in a sentence.
    pub reason: String,
}

#[async_trait]
pub trait Toolbox: Send {
    /// Gets only calls that name one of the task's tools and fit its schema.
    async fn call(&mut self, name: &str, arguments: &Map<String, Value>) -> Result<String, ToolError>;
}

#[derive(Debug)]
pub enum ToolError {
    /// The model's mistake. It gets this text, and may try again.
    Refused(String),
    /// The tool itself failed, so the episode is not scored.
    Outage(String),
}

pub struct Entry {
    pub name: &'static str,
    pub summary: &'static str,
    pub version: u32,
    pub exposure: Exposure,
    /// Each `--set` key, and what it does.
    pub options: &'static [(&'static str, &'static str)],
    pub open: fn(&Options) -> Result<Arc<dyn Suite>>,
    /// A suite that can score, from what [`Suite::save`] gave.
    pub restore: fn(&str) -> Result<Arc<dyn Suite>>,
}

pub fn find(name: &str) -> Result<&'static Entry> {
    let unknown =
        || bad_input!("there is no suite `{name}`; {}", suggest(name, BUILT_IN.iter().map(|entry| entry.name)));
    Ok(BUILT_IN.iter().find(|entry| entry.name == name).ok_or_else(unknown)?)
}

/// Opens each named suite with its share of the `--set` options.
pub fn open(names: &[String], settings: &[String], offline: bool) -> Result<Vec<Arc<dyn Suite>>> {
    let entries = names.iter().map(|name| find(name)).collect::<Result<Vec<_>>>()?;
    let options = Options::share_out(&entries, settings, offline)?;
    entries.iter().zip(options).map(|(entry, options)| (entry.open)(&options)).collect()
}
