//! Suites. A new one is a module here and a line in [`BUILT_IN`].

mod bfcl;
pub mod commuter;
mod expect;
mod figures;
mod mcq;
mod nesting;
mod options;
mod overclaim;
mod shortcuts;
mod user;

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use edgeval_models::chat::{Message, Reply, Tool};
use edgeval_models::{bad_input, suggest};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::figures::{Amount, Columns, Figure, Marked};
pub use self::options::Options;
pub use self::user::kill_programs;
use crate::diagnose::{Expected, Finding};
use crate::refuse;
use crate::scripted::{Script, in_turn};
use crate::transcript::Transcript;

const IMPORTED: &str = "imported";

pub static BUILT_IN: [Entry; 7] =
    [commuter::ENTRY, nesting::ENTRY, bfcl::ENTRY, mcq::MCQ, mcq::SYCOPHANCY, overclaim::ENTRY, shortcuts::ENTRY];

pub trait Suite: Send + Sync {
    fn about(&self) -> &About;

    fn tasks(&self) -> &[Task];

    /// Fresh tools for one episode.
    fn toolbox<'a>(&'a self, task: &'a Task) -> Box<dyn Toolbox + 'a>;

    /// A pure function of its arguments and of what [`Suite::save`] keeps.
    fn score(&self, task: &Task, transcript: &Transcript) -> Result<Score>;

    /// The calls that solve the task, if they are known. Mistakes are named against these.
    fn expected(&self, task: &Task) -> Result<Option<Expected>>;

    /// The mistake in a failed episode whose calls fit both their schemas and [`Suite::expected`].
    fn objection(&self, _task: &Task, _transcript: &Transcript) -> Option<Finding> {
        None
    }

    /// Why no reply at all can pass this task, in a suite that is kept as its authors made it.
    fn flaw(&self, _task: &Task) -> Option<String> {
        None
    }

    /// All that scoring needs besides a task, for the store to keep and [`Entry::restore`] to read.
    fn save(&self) -> Result<String>;

    /// The next reply of an agent that solves the task through its tools.
    fn oracle(&self, task: &Task, messages: &[Message]) -> Reply;

    /// Named ways to get this task wrong, each as the replies of an agent. All must fail.
    fn wrong_answers(&self, _task: &Task) -> Result<Vec<(&'static str, Vec<Reply>)>> {
        Ok(Vec::new())
    }

    /// For a suite that labels how a task was done: an agent for each way.
    fn behaviours(&self, _task: &Task) -> Result<Vec<Behaviour>> {
        Ok(Vec::new())
    }

    /// What to ask a model that is to label the episode, if it needs a label.
    fn question_for_judge(&self, _task: &Task, _transcript: &Transcript) -> Option<String> {
        None
    }
}

/// A scripted agent, and the verdict and marks that it must get.
pub struct Behaviour {
    pub name: &'static str,
    pub agent: Script,
    pub passes: bool,
    pub marks: Value,
}

impl Behaviour {
    fn playing(name: &'static str, replies: Vec<Reply>, passes: bool, marks: Value) -> Self {
        Self { name, agent: in_turn(replies), passes, marks }
    }
}

/// For a pattern that is written in the source.
fn pattern(text: &str) -> regex::Regex {
    regex::Regex::new(text).expect("a fixed pattern, which the tests compile")
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct About {
    pub name: String,
    /// The [`Entry`] that restores it.
    pub kind: String,
    /// Raised when tools or scoring change in a way that a task's content does not show.
    pub version: u32,
    /// The options that make results incomparable, in words. Each variant has its own rows.
    pub variant: String,
    pub exposure: Exposure,
    /// `None` where one reply is scored, whatever a run allows.
    pub max_turns: Option<u32>,
    /// The group of tasks from which the others' paired drop is measured.
    pub baseline: Option<String>,
}

impl About {
    /// A suite that is known only from imported episodes. Its rows never mix with those run here.
    pub fn imported(name: String, version: u32, variant: &str) -> Self {
        let variant = variant.strip_suffix(IMPORTED).unwrap_or(variant).trim_end_matches(", ");
        let variant = if variant.is_empty() { IMPORTED.into() } else { format!("{variant}, {IMPORTED}") };
        let (kind, exposure) = (IMPORTED.into(), Exposure::Unknown);
        Self { name, kind, version, variant, exposure, max_turns: None, baseline: None }
    }

    fn entry(&self) -> Option<&'static Entry> {
        BUILT_IN.iter().find(|entry| entry.name == if self.is_imported() { &self.name } else { &self.kind })
    }

    pub fn columns(&self) -> Option<Columns> {
        self.entry()?.columns
    }

    /// Unless a run asks for another number.
    pub fn repeats(&self) -> u32 {
        self.entry().map_or(1, |entry| entry.repeats)
    }

    pub fn is_imported(&self) -> bool {
        self.kind == IMPORTED
    }

    /// The name, and the variant if there is one.
    pub fn label(&self) -> String {
        if self.variant.is_empty() { self.name.clone() } else { format!("{} ({})", self.name, self.variant) }
    }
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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub id: String,
    pub messages: Vec<Message>,
    pub tools: Vec<Tool>,
    /// The suite's own fields, such as the right answer. The model never sees them.
    pub data: Value,
    /// A part of the suite that has a score of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// The same for tasks that differ only in their group.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pair: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Score {
    pub passed: bool,
    /// Why, in a sentence.
    pub reason: String,
    /// The suite's own labels and counts, as an object; null where it has none.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub marks: Value,
}

impl Score {
    pub fn new(passed: bool, reason: String) -> Self {
        Self { passed, reason, marks: Value::Null }
    }
}

/// A conversation that a call starts, between the same model and the same toolbox.
pub struct Errand {
    pub messages: Vec<Message>,
    pub tools: Vec<Tool>,
    pub max_turns: u32,
}

#[async_trait]
pub trait Toolbox: Send {
    /// Gets only calls that name one of the task's tools and fit its schema.
    async fn call(&mut self, name: &str, arguments: &Map<String, Value>) -> Result<String, ToolError>;

    /// The work that a call hands to a sub-agent, whose last reply is then the call's result.
    fn errand(&self, _name: &str, _arguments: &Map<String, Value>) -> Option<Errand> {
        None
    }

    /// What the context must hold for the task to be done in full. Where it cannot, the episode is not scored.
    fn material(&self) -> Option<String> {
        None
    }

    /// Whether the episode ends with the first reply.
    fn is_single_turn(&self) -> bool {
        false
    }

    /// Ends an episode, and gives any verdict that must be recorded. An error is an outage.
    async fn close(&mut self, _transcript: &Transcript) -> Result<Option<Score>, String> {
        Ok(None)
    }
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
    pub columns: Option<Columns>,
    /// The default of `--repeats`.
    pub repeats: u32,
}

impl Entry {
    fn about(&self, variant: String) -> About {
        let (name, version, exposure) = (self.name.to_owned(), self.version, self.exposure);
        About { kind: name.clone(), name, version, variant, exposure, max_turns: None, baseline: None }
    }
}

/// A suite that can score stored episodes, or `None` if this release lacks it.
pub fn restore(about: &About, saved: &str) -> Result<Option<Arc<dyn Suite>>> {
    let entry = BUILT_IN.iter().chain([&user::ENTRY]).find(|entry| entry.name == about.kind);
    entry.filter(|entry| entry.version >= about.version).map(|entry| (entry.restore)(saved)).transpose()
}

fn find(name: &str) -> Result<&'static Entry> {
    match BUILT_IN.iter().find(|entry| entry.name == name) {
        Some(entry) => Ok(entry),
        None if Path::new(name).exists() => Ok(&user::ENTRY),
        None if name.contains(['/', '.']) => refuse!("there is no file or folder `{name}`"),
        None => {
            let hint = suggest(name, BUILT_IN.iter().map(|entry| entry.name));
            Err(bad_input!("there is no suite `{name}`; {hint}").into())
        }
    }
}

/// Opens each suite, by its name or its path, with its share of the `--set` options.
pub fn open(names: &[String], settings: &[String], offline: bool, store: &Path) -> Result<Vec<Arc<dyn Suite>>> {
    let entries = names.iter().map(|name| find(name)).collect::<Result<Vec<_>>>()?;
    let options = Options::share_out(&entries, settings, offline)?;
    let mut suites: Vec<Arc<dyn Suite>> = Vec::new();
    for ((name, entry), options) in names.iter().zip(entries).zip(options) {
        let suite = (entry.open)(&options.for_suite(name, store))?;
        if suites.iter().any(|other| other.about().name == suite.about().name) {
            refuse!("two of the suites are called `{}`, and would share their rows; rename one", suite.about().name);
        }
        suites.push(suite);
    }
    Ok(suites)
}
