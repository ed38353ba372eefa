//! The calls that an episode should have made, each beside the one that stood for it.

use std::collections::BTreeMap;

use anyhow::Result;
use edgeval_models::chat::ToolCall;
use serde_json::{Value, json};

use super::marked;
use crate::diagnose::intentions;
use crate::store::StoredEpisode;
use crate::suite::user::turns;
use crate::types::{ExpectedValue, Suite, Task, Transcript};

#[derive(Default)]
pub struct Expectations {
    /// By the number of the written call. A reply that cannot be parsed may stand for several.
    pub by_call: BTreeMap<usize, Vec<Value>>,
    /// Those that no call stood for.
    pub omitted: Vec<Value>,
}

/// Differences are marked only against a readable call of the same tool.
fn expected_call(name: &str, arguments: &ExpectedValue, written: Option<&ToolCall>) -> Value {
    let comparable = written.filter(|call| call.name == name && call.malformed.is_none());
    let (value, changed) = match comparable {
        Some(call) => arguments.nearest(&json!(call.arguments)),
        None => (arguments.first_choice(), Vec::new()),
    };
    json!({"name": name, "runs": marked::changes(&value.unwrap_or_default(), changed)})
}

impl Expectations {
    pub fn of(suite: &dyn Suite, episode: &StoredEpisode) -> Result<Self> {
        let mut all = Self::default();
        if !turns::has_follow_ups(&episode.suite, &episode.task) {
            all.add(suite, &episode.task, &episode.transcript, 0)?;
            return Ok(all);
        }
        let mut earlier_calls = 0;
        for turn in turns::played(&episode.task, &episode.transcript) {
            all.add(suite, &turn.task, &turn.transcript, earlier_calls)?;
            earlier_calls += turn.transcript.calls().count();
        }
        Ok(all)
    }

    fn add(
        &mut self,
        suite: &dyn Suite,
        task: &Task,
        transcript: &Transcript,
        earlier_calls: usize,
    ) -> Result<()> {
        let Some(expected) = suite.expected(task)? else {
            return Ok(());
        };
        let written: Vec<&ToolCall> = transcript.calls().collect();
        let mut is_omitted = vec![true; expected.calls.len()];
        for (call, wanted) in intentions(task, &expected, transcript) {
            let (name, arguments) = &expected.calls[wanted];
            let shown = expected_call(name, arguments, written.get(call).copied());
            let beside = self.by_call.entry(earlier_calls + call).or_default();
            beside.push(shown);
            is_omitted[wanted] = false;
        }
        for ((name, arguments), is_omitted) in expected.calls.iter().zip(is_omitted) {
            if is_omitted {
                self.omitted.push(expected_call(name, arguments, None));
            }
        }
        Ok(())
    }
}
