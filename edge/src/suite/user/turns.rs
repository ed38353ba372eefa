//! A task's `follow_up_turns`. Each turn of the user's is scored and diagnosed as a task of its own.

use std::borrow::Cow;

use anyhow::{Result, bail};
use edgeval_models::chat::Message;
use edgeval_models::json::items;
use edgeval_models::suggest;
use serde_json::{Value, json};

use super::answer;
use super::canned::CANNED_RESULTS;
use super::tasks::find;
use crate::suite::long_integers::EXACT;
use crate::types::{Ending, Judgement, SuiteInfo, Task, Transcript};

pub const FOLLOW_UPS: &str = "follow_up_turns";
/// Replies that a model may give to one turn of the user's.
pub(super) const DEFAULT_TURNS: u32 = 10;
const MAX_FOLLOW_UPS: usize = 100;
const KEYS: [&str; 8] = [
    "role",
    "content",
    "expect",
    "free",
    "target",
    "match",
    "tolerance",
    "rubric",
];

/// What the user said, and all that the model did about it.
pub struct UserTurn {
    pub task: Task,
    pub transcript: Transcript,
}

pub(super) fn follow_ups(task: &Task) -> &[Value] {
    task.data[FOLLOW_UPS].as_array().map_or(&[], Vec::as_slice)
}

/// What is written for each turn, from the first on.
pub(super) fn data_of_each(task: &Task) -> impl Iterator<Item = &Value> {
    [&task.data].into_iter().chain(follow_ups(task))
}

pub fn has_follow_ups(suite: &SuiteInfo, task: &Task) -> bool {
    suite.is_users() && !follow_ups(task).is_empty()
}

/// Whether the episode ends with the model's first reply.
pub fn is_one_reply(suite: &SuiteInfo, task: &Task) -> bool {
    let has_steps = !follow_ups(task).is_empty() || !task.data[CANNED_RESULTS].is_null();
    suite.max_turns.is_none() && !(suite.is_users() && has_steps)
}

/// The replies allowed in a row that allows `of_row`. A file's rows allow one unless a run asks for
/// more, so that adding a task of several steps leaves the others' keys as they are.
pub fn max_turns(suite: &SuiteInfo, task: &Task, of_row: u32) -> u32 {
    if suite.max_turns.is_none() && of_row == 1 && !is_one_reply(suite, task) {
        DEFAULT_TURNS
    } else {
        of_row
    }
}

pub(super) fn check_follow_ups(task: &Task) -> Result<()> {
    if !matches!(task.data[FOLLOW_UPS], Value::Null | Value::Array(_)) {
        bail!("`{FOLLOW_UPS}` must be a list of {{content, expect}}");
    }
    if follow_ups(task).len() > MAX_FOLLOW_UPS {
        bail!("`{FOLLOW_UPS}` is over the limit of {MAX_FOLLOW_UPS}");
    }
    for (follow_up, number) in follow_ups(task).iter().zip(1..) {
        let mut keys = follow_up
            .as_object()
            .into_iter()
            .flatten()
            .map(|it| &**it.0);
        if let Some(key) = keys.find(|key| *key != EXACT && !KEYS.contains(key)) {
            bail!(
                "follow-up {number} cannot have `{key}`; {}",
                suggest(key, KEYS)
            );
        }
        let is_users = follow_up["role"].is_null() || follow_up["role"] == "user";
        let content = follow_up["content"].as_str().unwrap_or_default();
        if !is_users || content.trim().is_empty() {
            bail!("follow-up {number} needs the user's words as its `content`");
        }
        if answer::is_attempted(follow_up) && !answer::is_checked(follow_up) {
            bail!("follow-up {number}: {}", answer::HOW);
        }
        let Ok(free) = serde_json::from_value::<Option<Vec<String>>>(follow_up["free"].clone())
        else {
            bail!("`free` must list names of tools");
        };
        for name in free.iter().flatten() {
            find(&task.tools, name)?;
        }
    }
    Ok(())
}

/// A task for each turn, with that turn's expectation and the first turn's messages.
pub(super) fn as_tasks(task: &Task) -> Cow<'_, [Task]> {
    if follow_ups(task).is_empty() {
        return std::slice::from_ref(task).into();
    }
    let turn = |written: &Value| {
        let mut data = written.as_object().cloned().unwrap_or_default();
        data.remove(FOLLOW_UPS);
        let free = items(&task.data["free"]).chain(items(&written["free"]));
        data.insert("free".into(), free.cloned().collect());
        // This marks it as a task of several steps, in which a refused call may be put right.
        data.insert(CANNED_RESULTS.into(), json!([]));
        Task {
            id: task.id.clone(),
            messages: task.messages.clone(),
            tools: task.tools.clone(),
            data: data.into(),
            ..Task::default()
        }
    };
    data_of_each(task).map(turn).collect()
}

/// The turns that the episode reached.
pub fn played(task: &Task, whole: &Transcript) -> Vec<UserTurn> {
    let is_follow_up = |at: &usize| matches!(whole.messages[*at], Message::User { .. });
    let ends = (whole.given..whole.messages.len()).filter(is_follow_up);
    let mut turns = Vec::new();
    let mut given = whole.given;
    let tasks = as_tasks(task).into_owned();
    for (mut task, end) in tasks.into_iter().zip(ends.map(Some).chain([None])) {
        let ending = end.map_or(whole.ending.clone(), |_| Ending::Answered);
        let end = end.unwrap_or(whole.messages.len());
        if !turns.is_empty() {
            task.messages = whole.messages[..given].to_vec();
        }
        let transcript = Transcript {
            verdict: whole.verdict.clone(),
            ..Transcript::new(whole.messages[..end].to_vec(), given, ending)
        };
        turns.push(UserTurn { task, transcript });
        given = end + 1;
    }
    if let Some(judgement) = &whole.judgement {
        share_out(judgement, &mut turns);
    }
    turns
}

/// A judge is asked about each judged turn equally often, and its replies are kept in that order.
fn share_out(judgement: &Judgement, turns: &mut [UserTurn]) {
    let is_judged = |turn: &&mut UserTurn| {
        answer::is_judged(&turn.task.data) && turn.transcript.final_text().is_some()
    };
    let judged: Vec<&mut UserTurn> = turns.iter_mut().filter(is_judged).collect();
    let repeats = judgement.replies.len().checked_div(judged.len());
    let shares = judgement.replies.chunks(repeats.unwrap_or(1).max(1));
    for (turn, replies) in judged.into_iter().zip(shares) {
        turn.transcript.judgement = Some(Judgement {
            judge: judgement.judge.clone(),
            replies: replies.to_vec(),
        });
    }
}
