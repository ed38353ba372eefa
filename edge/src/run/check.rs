//! Validates a suite with scripted agents, before anyone pays for a real run.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use edgeval_models::chat::Settings;
use futures::executor::block_on;
use serde_json::Value;

use super::episode::{self, Episode};
use super::scripted::Scripted;
use crate::suite::user::turns;
use crate::types::{AwaitsJudge, Behaviour, Ending, Suite, Task, Transcript, grade};

/// How one check of a suite came out.
pub struct CheckResult {
    /// What was checked.
    pub check: String,
    /// How many cases were tried.
    pub cases: usize,
    /// The tasks on which the check does not hold, each with the scorer's reason.
    pub failures: Vec<String>,
}

/// How all the checks of a suite came out.
pub struct CheckReport {
    /// Whether `oracle` passes, `lazy` fails, and two runs agree.
    pub agents: Vec<CheckResult>,
    /// One for each kind of wrong answer that some task allows.
    pub wrong_answers: Vec<CheckResult>,
    /// One for each way of behaving that the suite labels.
    pub behaviours: Vec<CheckResult>,
    /// The tasks that `oracle` was not given, each with the reason.
    pub unproved: Vec<String>,
}

impl CheckReport {
    /// Whether every check held on every task.
    pub fn holds(&self) -> bool {
        self.agents
            .iter()
            .chain(&self.wrong_answers)
            .chain(&self.behaviours)
            .all(|finding| finding.failures.is_empty())
    }
}

impl CheckResult {
    fn new(check: &str) -> Self {
        Self {
            check: check.to_owned(),
            cases: 0,
            failures: Vec::new(),
        }
    }

    fn note(&mut self, holds: bool, task: &Task, why: &str) {
        self.cases += 1;
        if !holds {
            self.failures.push(format!("{}: {why}", task.id));
        }
    }

    /// Plays the task, and notes whether it gets the verdict and the marks that it should.
    fn expect(
        &mut self,
        (passes, marks): (bool, &Value),
        suite: &dyn Suite,
        task: &Task,
        agent: &Scripted,
    ) -> Result<()> {
        let transcript = play(suite, task, agent);
        if let Ending::Outage { cause } = &transcript.ending {
            self.note(false, task, cause);
            return Ok(());
        }
        let score = match grade(suite, task, &transcript) {
            Err(error) if error.is::<AwaitsJudge>() => return Ok(()),
            score => score?,
        };
        match marks
            .as_object()
            .into_iter()
            .flatten()
            .find(|(mark, wanted)| score.marks[mark] != **wanted)
        {
            Some((mark, wanted)) => self.note(
                false,
                task,
                &format!("its {mark} is {}, not {wanted}", score.marks[mark]),
            ),
            None => self.note(score.passed == passes, task, &score.reason),
        }
        Ok(())
    }
}

/// Plays one task with a scripted agent.
pub fn play(suite: &dyn Suite, task: &Task, agent: &Scripted) -> Transcript {
    let about = suite.about();
    let max_turns = turns::max_turns(about, task, about.max_turns.unwrap_or(1));
    let episode = Episode {
        task,
        settings: &Settings::default(),
        max_turns,
        seed: 0,
        repeat: 0,
    };
    block_on(episode::run(agent, suite.toolbox(task).as_mut(), &episode)).transcript
}

/// A server may list its tools in another order each time that it starts.
pub(super) fn is_same_task(one: &Task, other: &Task) -> bool {
    let [one, other] = [one, other].map(|task| {
        let mut task = task.clone();
        task.tools.sort_by(|a, b| a.name.cmp(&b.name));
        task
    });
    one == other
}

/// `open` is called twice, to see that the suite comes out the same.
pub fn check(open: impl Fn() -> Result<Arc<dyn Suite>>) -> Result<CheckReport> {
    let suite = open()?;
    let again = open()?;
    let oracle = Scripted::oracle(vec![suite.clone()]);
    let oracle_again = Scripted::oracle(vec![again.clone()]);
    let [mut solved, mut unsolved, mut same] =
        ["oracle passes", "lazy fails", "two runs are identical"].map(CheckResult::new);
    let mut wrong = BTreeMap::<&str, CheckResult>::new();
    let mut unproved = Vec::new();
    let mut labelled = BTreeMap::<&str, CheckResult>::new();
    for (index, task) in suite.tasks().iter().enumerate() {
        let expected = suite.expected(task)?;
        let behaviours = suite.behaviours(task)?;
        let mut flaw = suite.flaw(task);
        if flaw.is_none() && expected.is_none() && behaviours.is_empty() {
            flaw = Some("it lists no expected calls".into());
        }
        match flaw {
            Some(why) => unproved.push(format!("{}: {why}", task.id)),
            None => solved.expect((true, &Value::Null), &*suite, task, &oracle)?,
        }
        // Doing nothing is the right answer to some tasks.
        if expected.is_none_or(|expected| !expected.is_met_by(&[])) {
            unsolved.expect((false, &Value::Null), &*suite, task, &Scripted::lazy())?;
        }
        let identical = again
            .tasks()
            .get(index)
            .is_some_and(|other| is_same_task(task, other))
            && play(&*suite, task, &oracle) == play(&*again, task, &oracle_again);
        same.note(identical, task, "the task or its transcript differs");
        for Behaviour {
            name,
            agent,
            passes,
            marks,
        } in behaviours
        {
            let finding = labelled
                .entry(name)
                .or_insert_with(|| CheckResult::new(name));
            finding.expect((passes, &marks), &*suite, task, &Scripted::new(name, agent))?;
        }
        for (kind, replies) in suite.wrong_answers(task)? {
            let finding = wrong.entry(kind).or_insert_with(|| CheckResult::new(kind));
            finding.expect(
                (false, &Value::Null),
                &*suite,
                task,
                &Scripted::playing(kind, replies),
            )?;
        }
    }
    Ok(CheckReport {
        agents: vec![solved, unsolved, same],
        wrong_answers: wrong.into_values().collect(),
        behaviours: labelled.into_values().collect(),
        unproved,
    })
}
