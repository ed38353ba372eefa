//! Suites. A new one is a module here and a line in [`BUILT_IN`].

mod about;
mod bfcl;
mod commuter;
mod expect;
mod figures;
mod mcq;
mod nesting;
mod options;
mod overclaim;
mod shortcuts;
mod task;
mod toolbox;
mod user;

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use edgeval_models::chat::{Message, Reply};
use edgeval_models::{bad_input, suggest};
use serde_json::Value;

pub use self::about::{About, Exposure};
pub use self::figures::{Amount, Columns, Figure, Marked};
pub use self::options::Options;
pub use self::task::{Score, Task};
pub use self::toolbox::{Errand, ToolError, Toolbox};
use crate::diagnose::{Expected, Finding};
use crate::refuse;
use crate::scripted::{Script, in_turn};
use crate::transcript::Transcript;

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
    fn expected(&self, _task: &Task) -> Result<Option<Expected>> {
        Ok(None)
    }

    /// The mistake in a failed episode whose calls fit both their schemas and [`Suite::expected`].
    fn objection(&self, _task: &Task, _transcript: &Transcript) -> Option<Finding> {
        None
    }

    /// Why no reply at all can pass this task, in a suite that is kept as its authors made it.
    fn flaw(&self, _task: &Task) -> Option<String> {
        None
    }

    /// All that scoring needs besides a task, for the store to keep and [`Entry::restore`] to read.
    fn save(&self) -> Result<String> {
        Ok(serde_json::to_string(self.about())?)
    }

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

/// Compiles a hard-coded regex, and panics if it is invalid.
fn pattern(text: &str) -> regex::Regex {
    regex::Regex::new(text).expect("a fixed pattern, which the tests compile")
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
        None if name.contains(['/', '.']) => {
            let path = Path::new(name);
            let beside = Path::new(".").join(path).with_file_name("").read_dir().into_iter().flatten().flatten();
            let beside: Vec<String> = beside.map(|entry| entry.file_name().to_string_lossy().into()).collect();
            let hint =
                suggest(&path.file_name().unwrap_or_default().to_string_lossy(), beside.iter().map(String::as_str));
            refuse!("there is no file or folder `{name}`; {hint}")
        }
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
        if suite.tasks().is_empty() {
            refuse!("`{name}` has no tasks with these options; is its data empty?");
        }
        if suites.iter().any(|other| other.about().name == suite.about().name) {
            refuse!("two of the suites are called `{}`, and would share their rows; rename one", suite.about().name);
        }
        suites.push(suite);
    }
    Ok(suites)
}
