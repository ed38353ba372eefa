//! The calls that an episode should have made, each beside the one that stood for it, and the
//! answers that it should have given.

use std::collections::BTreeMap;

use anyhow::Result;
use edgeval_models::chat::ToolCall;
use serde::Serialize;
use serde_json::{Value, json};

use super::marked;
use crate::diagnose::intentions;
use crate::store::StoredEpisode;
use crate::suite::user::answer;
use crate::suite::user::turns::{self, UserTurn};
use crate::types::{ExpectedValue, Suite, Task};

#[derive(Default)]
pub struct Expectations {
    /// By the number of the written call. A reply that cannot be parsed may stand for several.
    pub by_call: BTreeMap<usize, Vec<Value>>,
    pub turn_ends: Vec<TurnEnd>,
}

/// What is shown after all that the model did about one turn of the user's.
#[derive(Serialize)]
pub struct TurnEnd {
    /// How many messages come before.
    after: usize,
    /// The expected calls that no call stood for.
    omitted: Vec<Value>,
    /// What a free-text task asks for, in an episode that failed.
    answer: Option<Value>,
}

/// Differences are marked only against a readable call of the same tool. `None` if that is right.
fn expected_call(
    name: &str,
    arguments: &ExpectedValue,
    written: Option<&ToolCall>,
) -> Option<Value> {
    let comparable = written.filter(|call| call.name == name && call.malformed.is_none());
    let runs = match (comparable.map(|call| json!(call.arguments)), arguments) {
        (Some(written), _) if arguments.accepts(&written) => return None,
        (Some(written), _) => {
            let (value, changed) = arguments.nearest(&written);
            marked::changes(&value.unwrap_or_default(), changed)
        }
        (None, ExpectedValue::Any) => vec![("with any arguments".into(), Vec::new())],
        (None, _) => marked::changes(&arguments.first_choice().unwrap_or_default(), Vec::new()),
    };
    Some(json!({"name": name, "runs": runs}))
}

fn expected_answer(episode: &StoredEpisode, turn: &Task) -> Option<Value> {
    let data = &turn.data;
    let is_shown =
        episode.passed == Some(false) && episode.suite.is_users() && answer::is_checked(data);
    let keys = ["target", "match", "tolerance", "rubric"].into_iter();
    let given = keys.filter(|key| !data[key].is_null());
    is_shown.then(|| given.map(|key| (key, data[key].clone())).collect())
}

impl Expectations {
    pub fn of(suite: &dyn Suite, episode: &StoredEpisode) -> Result<Self> {
        let turns = match turns::has_follow_ups(&episode.suite, &episode.task) {
            true => turns::played(&episode.task, &episode.transcript),
            false => vec![UserTurn {
                task: episode.task.clone(),
                transcript: episode.transcript.clone(),
            }],
        };
        let mut all = Self::default();
        let mut earlier_calls = 0;
        for turn in &turns {
            let omitted = match episode.diagnosis.findings[..] {
                [] => Vec::new(),
                _ => all.add_calls(suite, turn, earlier_calls)?,
            };
            all.turn_ends.push(TurnEnd {
                after: turn.transcript.messages.len(),
                omitted,
                answer: expected_answer(episode, &turn.task),
            });
            earlier_calls += turn.transcript.calls().count();
        }
        Ok(all)
    }

    /// Gives back the expected calls that no call stood for.
    fn add_calls(
        &mut self,
        suite: &dyn Suite,
        UserTurn { task, transcript }: &UserTurn,
        earlier_calls: usize,
    ) -> Result<Vec<Value>> {
        let Some(expected) = suite.expected(task)? else {
            return Ok(Vec::new());
        };
        let written: Vec<&ToolCall> = transcript.calls().collect();
        let mut omitted: Vec<_> = expected.calls.iter().map(Some).collect();
        for (call, wanted) in intentions(task, &expected, transcript) {
            let (name, arguments) = &expected.calls[wanted];
            if let Some(shown) = expected_call(name, arguments, written.get(call).copied()) {
                let beside = self.by_call.entry(earlier_calls + call).or_default();
                beside.push(shown);
            }
            omitted[wanted] = None;
        }
        let omitted = omitted.into_iter().flatten();
        Ok(omitted
            .filter_map(|(name, arguments)| expected_call(name, arguments, None))
            .collect())
    }
}
