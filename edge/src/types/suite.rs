//! The trait that every suite implements.

use anyhow::Result;
use edgeval_models::chat::{Message, Reply};
use serde_json::Value;

use super::replies::{Script, in_turn};
use super::{
    ExpectedCalls, Finding, Recorder, Score, SuiteInfo, Task, Toolbox, Transcript, oracle,
};

/// A set of tasks, with their tools and their scorer.
///
/// Only [`about`](Suite::about), [`tasks`](Suite::tasks) and [`score`](Suite::score) must be
/// written.
pub trait Suite: Send + Sync {
    /// Its name and version, which must be the same every time that they are asked for.
    fn about(&self) -> &SuiteInfo;

    /// Its tasks, each with an id of its own.
    fn tasks(&self) -> &[Task];

    /// Fresh tools for one episode.
    ///
    /// By default an episode is one reply, whose calls are recorded and not carried out.
    fn toolbox<'a>(&'a self, _task: &'a Task) -> Box<dyn Toolbox + 'a> {
        Box::new(Recorder)
    }

    /// A pure function of its arguments and of what [`Suite::save`] keeps.
    fn score(&self, task: &Task, transcript: &Transcript) -> Result<Score>;

    /// The calls that solve the task, if they are known. Mistakes are named against these.
    fn expected(&self, _task: &Task) -> Result<Option<ExpectedCalls>> {
        Ok(None)
    }

    /// The mistake in a failed episode whose calls fit both their schemas and [`Suite::expected`].
    fn explain_failure(&self, task: &Task, transcript: &Transcript) -> Option<Finding> {
        #[expect(deprecated, reason = "older programs implement only that one")]
        self.objection(task, transcript)
    }

    #[deprecated = "use `explain_failure`"]
    #[doc(hidden)]
    fn objection(&self, _task: &Task, _transcript: &Transcript) -> Option<Finding> {
        None
    }

    /// Why no reply at all can pass this task, in a suite that is kept as its authors made it.
    fn flaw(&self, _task: &Task) -> Option<String> {
        None
    }

    /// All that scoring needs besides a task, for the store to keep and a built-in suite to be
    /// restored from.
    fn save(&self) -> Result<String> {
        Ok(serde_json::to_string(self.about())?)
    }

    /// The next reply of an agent that solves the task through its tools.
    ///
    /// By default it makes the [`Suite::expected`] calls, all in its first reply.
    fn oracle(&self, task: &Task, messages: &[Message]) -> Reply {
        oracle::reply(task, self.expected(task).ok().flatten(), messages)
    }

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
    /// What the agent does, in a few words.
    pub name: &'static str,
    /// The agent.
    pub agent: Script,
    /// Whether it must pass.
    pub passes: bool,
    /// The metadata that its score must have.
    pub marks: Value,
}

impl Behaviour {
    pub(crate) fn playing(
        name: &'static str,
        replies: Vec<Reply>,
        passes: bool,
        marks: Value,
    ) -> Self {
        Self {
            name,
            agent: in_turn(replies),
            passes,
            marks,
        }
    }
}
