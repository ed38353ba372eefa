//! A user's suite as the harness sees it: its verdicts, and the scripted agents that prove it.

use std::sync::Arc;

use anyhow::{Context, Result};
use edgeval_models::chat::{Message, Reply, ToolCall};
use serde_json::{Map, Value, json};

use super::answer::{self, Answer};
use super::canned::CANNED_RESULTS;
use super::folder::Rescoring;
use super::programs::Programs;
use super::toolbox::TaskToolbox;
use super::turns::{self, UserTurn};
use crate::suite::{expect, long_integers};
use crate::types::expected::PREDICATES;
use crate::types::oracle::{making, right_calls};
use crate::types::replies::say;
use crate::types::{
    Behaviour, Ending, ExpectedCalls, Finding, Recorder, Score, Suite, SuiteInfo, Task, Toolbox,
    Transcript, grade,
};

/// In a score's metadata: the first of the user's turns that failed, counted from 1.
pub const FAILED_TURN: &str = "failed_turn";
const NEEDS_A_JUDGE: &str = "only a judge can score it";

pub struct UserSuite {
    pub about: SuiteInfo,
    pub tasks: Vec<Task>,
    /// A folder's server and scorer.
    pub programs: Option<Programs>,
    pub rescoring: Option<Rescoring>,
}

/// Whether no episode of the task can pass without a judge.
pub fn needs_judge(suite: &dyn Suite, task: &Task) -> bool {
    // The flaw also tells whether a scorer of the user's takes the judge's place.
    suite.about().is_users()
        && turns::data_of_each(task).any(answer::is_judged)
        && suite.flaw(task).is_some_and(|it| it == NEEDS_A_JUDGE)
}

fn expected_in(turn: &Task) -> Result<Option<ExpectedCalls>> {
    expect::read_with_defaults(&turn.data, &turn.tools)
}

fn right_answer(turn: &Task) -> Reply {
    let answer = Answer::read(&turn.data).ok().flatten();
    say(&answer.and_then(|it| it.example()).unwrap_or("Done.".into()))
}

/// A matcher that is a test names no value, and one that also fits the schema cannot always be made.
fn lacks_right_call(turn: &Task) -> bool {
    let written = turn.data["expect"].to_string();
    if !PREDICATES.iter().any(|name| written.contains(name)) {
        return false;
    }
    let expected = expected_in(turn).ok().flatten().unwrap_or_default();
    let reply = Message::Assistant(making(right_calls(turn, &expected)));
    let transcript = Transcript::new(vec![reply], 0, Ending::Answered);
    expect::first_mistake(turn, &expected, &transcript).is_some()
}

/// The replies that get these turns right.
fn right_replies(turns: &[Task]) -> Result<Vec<Reply>> {
    let mut replies = Vec::new();
    for turn in turns {
        let calls = right_calls(turn, &expected_in(turn)?.unwrap_or_default());
        if !calls.is_empty() {
            replies.push(making(calls));
        }
        replies.push(right_answer(turn));
    }
    Ok(replies)
}

impl UserSuite {
    pub fn restore(saved: &str) -> Result<Arc<dyn Suite>> {
        Ok(Arc::new(Self {
            about: serde_json::from_str(saved)?,
            tasks: Vec::new(),
            programs: None,
            rescoring: None,
        }))
    }

    fn has_scorer(&self) -> bool {
        self.programs.as_ref().is_some_and(Programs::has_scorer)
    }

    fn score_calls(&self, task: &Task, transcript: &Transcript) -> Result<Score> {
        let score = expect::score(task, transcript, turns::is_one_reply(&self.about, task))?;
        if !score.passed || task.data[CANNED_RESULTS].is_null() {
            return Ok(score);
        }
        // A refused call may be put right, but one that was never wanted is wrong however it fared.
        let expected = expected_in(task)?.unwrap_or_default();
        let is_unwanted = |call: &&ToolCall| {
            let is_expected = expected.calls.iter().any(|(name, _)| *name == call.name);
            let exists = task.tools.iter().any(|tool| tool.name == call.name);
            !is_expected && !expected.is_free(&call.name) && (exists || expected.calls.is_empty())
        };
        Ok(match transcript.calls().find(is_unwanted) {
            Some(call) => Score::new(
                false,
                format!("it tried to call `{}` without need", call.name),
            ),
            None => score,
        })
    }

    /// The calls are scored first, so that a judge is asked only where its word decides.
    fn score_turn(&self, task: &Task, transcript: &Transcript) -> Result<Score> {
        // One reply cannot both make calls and answer after them.
        let is_only_calls = !task.data["expect"].is_null() && task.data[CANNED_RESULTS].is_null();
        if is_only_calls {
            return self.score_calls(task, transcript);
        }
        let Some(answer) = Answer::read(&task.data)? else {
            return self.score_calls(task, transcript);
        };
        if task.data["expect"].is_null() {
            return answer.score(&task.data, transcript);
        }
        let calls = self.score_calls(task, transcript)?;
        if !calls.passed {
            return Ok(calls);
        }
        let score = answer.score(&task.data, transcript)?;
        let joint = if score.passed { "and" } else { "but" };
        Ok(Score {
            reason: format!("{}, {joint} {}", calls.reason, score.reason),
            ..score
        })
    }

    fn score_conversation(&self, task: &Task, transcript: &Transcript) -> Result<Score> {
        let played = turns::played(task, transcript);
        let count = 1 + turns::follow_ups(task).len();
        let mut marks = Map::new();
        for (index, turn) in played.iter().enumerate() {
            let mut score = grade(self, &turn.task, &turn.transcript)?;
            if score.passed && index + 1 == played.len() && played.len() < count {
                score = Score::new(false, "it did not finish, so the user never went on".into());
            }
            marks.extend(score.marks.as_object().cloned().unwrap_or_default());
            if !score.passed {
                let number = index + 1;
                marks.insert(FAILED_TURN.into(), json!(number));
                let reason = format!("turn {number} of {count}: {}", score.reason);
                return Ok(Score::new(false, reason).with_metadata(marks));
            }
        }
        let score = Score::new(true, format!("it got all {count} turns right"));
        Ok(match marks.is_empty() {
            true => score,
            false => score.with_metadata(marks),
        })
    }
}

impl Suite for UserSuite {
    fn about(&self) -> &SuiteInfo {
        &self.about
    }

    fn tasks(&self) -> &[Task] {
        &self.tasks
    }

    fn toolbox<'a>(&'a self, task: &'a Task) -> Box<dyn Toolbox + 'a> {
        let tools = match &self.programs {
            Some(programs) => programs.toolbox(task),
            None => Box::new(Recorder),
        };
        let is_one_reply = turns::is_one_reply(&self.about, task);
        Box::new(TaskToolbox::new(task, tools, is_one_reply))
    }

    fn score(&self, task: &Task, transcript: &Transcript) -> Result<Score> {
        match &transcript.verdict {
            Some(verdict) => Ok(verdict.clone()),
            None if turns::follow_ups(task).is_empty() => self.score_turn(task, transcript),
            None => self.score_conversation(task, transcript),
        }
    }

    /// Those of all the user's turns together.
    fn expected(&self, task: &Task) -> Result<Option<ExpectedCalls>> {
        if turns::follow_ups(task).is_empty() {
            return expected_in(task);
        }
        let mut all: Option<ExpectedCalls> = None;
        for turn in turns::as_tasks(task).iter() {
            if let Some(ExpectedCalls { calls, free, .. }) = expected_in(turn)? {
                let all = all.get_or_insert_default();
                all.calls.extend(calls);
                all.free.extend(free);
            }
        }
        Ok(all)
    }

    fn explain_failure(&self, task: &Task, transcript: &Transcript) -> Option<Finding> {
        long_integers::mistake(task, transcript).ok()?
    }

    fn flaw(&self, task: &Task) -> Option<String> {
        if self.has_scorer() {
            return None;
        }

        if turns::data_of_each(task).any(answer::is_judged) {
            return Some(NEEDS_A_JUDGE.into());
        }
        let mut answers = turns::data_of_each(task).filter_map(|data| Answer::read(data).ok()?);
        if answers.any(|answer| answer.example().is_none()) {
            return Some("no answer that fits its pattern is known".into());
        }
        let is_unknown = turns::as_tasks(task).iter().any(lacks_right_call);
        is_unknown.then(|| "no call that fits both its matchers and its schema is known".into())
    }

    fn save(&self) -> Result<String> {
        let mut saved = json!(self.about);
        if let Some(rescoring) = &self.rescoring {
            saved[Rescoring::KEY] = json!(rescoring);
        }
        Ok(saved.to_string())
    }

    fn oracle(&self, task: &Task, messages: &[Message]) -> Reply {
        let so_far = Transcript::new(messages.to_vec(), task.messages.len(), Ending::Answered);
        let Some(UserTurn {
            task: turn,
            transcript,
        }) = turns::played(task, &so_far).pop()
        else {
            return say("Done.");
        };
        let calls = match transcript.turns().last() {
            None => right_calls(
                &turn,
                &expected_in(&turn).ok().flatten().unwrap_or_default(),
            ),
            Some(_) if task.data[CANNED_RESULTS].is_null() => Vec::new(),
            // A canned error may be followed by a result.
            Some(last) => (last.calls())
                .filter(|(_, result)| result.is_some_and(|it| it.is_error))
                .map(|(call, _)| call.clone())
                .collect(),
        };
        match calls.is_empty() {
            true => right_answer(&turn),
            false => making(calls),
        }
    }

    /// Mistakes in the last turn, after the earlier ones have gone right.
    fn wrong_answers(&self, task: &Task) -> Result<Vec<(&'static str, Vec<Reply>)>> {
        let turns = turns::as_tasks(task);
        let (last, earlier) = turns.split_last().context("a task has a turn")?;
        // What a user's scorer should refuse cannot be known.
        let Some(expected) = expected_in(last)?.filter(|_| !self.has_scorer()) else {
            return Ok(Vec::new());
        };
        let start = right_replies(earlier)?;
        let mut all = expect::wrong_answers(last, &expected);
        for (_, replies) in &mut all {
            *replies = [&start[..], replies, &[right_answer(last)]].concat();
        }
        Ok(all)
    }

    fn behaviours(&self, task: &Task) -> Result<Vec<Behaviour>> {
        let turns = turns::as_tasks(task);
        let last_answered = turns.iter().rposition(|it| answer::is_checked(&it.data));
        let Some(at) = last_answered.filter(|_| !self.has_scorer()) else {
            return Ok(Vec::new());
        };
        let mut replies = right_replies(&turns[..=at])?;
        if let Some(last) = replies.last_mut() {
            last.reasoning = Some(std::mem::take(&mut last.text));
        }
        let name = "only thinks the answer";
        Ok(vec![Behaviour::playing(name, replies, false, Value::Null)])
    }

    fn question_for_judge(&self, task: &Task, transcript: &Transcript) -> Option<String> {
        Answer::read(&task.data).ok()??.question(transcript)
    }
}
