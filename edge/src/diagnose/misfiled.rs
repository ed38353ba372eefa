//! "Knew it, filed it wrong": whether a failed episode passes once one field is put right.

use std::collections::BTreeSet;

use anyhow::Result;
use edgeval_models::chat::{Message, Reply, ToolCall, ToolResult};
use serde_json::Value;

use super::violations::violations;
use crate::types::{AwaitsJudge, Diagnosis, Finding, Suite, Task, Transcript, grade};

/// The transcript as if these calls had been made with their mended arguments, and accepted.
fn amended(transcript: &Transcript, calls: &[usize], mended: &[Value]) -> Transcript {
    let mut messages = transcript.messages[..transcript.given].to_vec();
    let mut numbers = 0..;
    for turn in transcript.turns() {
        let mut reply = Reply {
            calls: Vec::new(),
            ..turn.reply.clone()
        };
        let mut results = Vec::new();
        for ((call, result), number) in turn.calls().zip(&mut numbers) {
            let is_mended = calls.contains(&number);
            let Some(arguments) = (if is_mended {
                mended[number].as_object()
            } else {
                Some(&call.arguments)
            }) else {
                continue;
            };
            reply.calls.push(ToolCall {
                arguments: arguments.clone(),
                ..call.clone()
            });
            results.extend(result.map(|result| ToolResult {
                is_error: result.is_error && !is_mended,
                ..result.clone()
            }));
        }
        messages.push(Message::Assistant(reply));
        messages.extend(results.into_iter().map(Message::Tool));
    }
    Transcript {
        messages,
        ..transcript.clone()
    }
}

/// The index of the finding that alone made the episode fail.
pub fn find(
    suite: &dyn Suite,
    task: &Task,
    transcript: &Transcript,
    diagnosis: &Diagnosis,
    mended: &[Value],
) -> Result<Option<usize>> {
    let slips = diagnosis
        .findings
        .iter()
        .enumerate()
        .rev()
        .filter(|(_, it)| it.class.is_misfiling());
    let mut tried = BTreeSet::new();
    for (index, finding) in slips.filter(|(_, it)| tried.insert((&it.tool, &it.path, it.class))) {
        let same = |other: &Finding| {
            (&other.tool, &other.path, other.class) == (&finding.tool, &finding.path, finding.class)
        };
        let tool = task.tools.iter().find(|tool| tool.name == finding.tool);
        let is_only_slip = |&call: &usize| {
            let mut slips = diagnosis
                .of_call(call)
                .filter(|other| other.class.is_misfiling())
                .peekable();
            slips.peek().is_some()
                && slips.all(same)
                && tool.is_some_and(|tool| {
                    mended[call].is_null() || violations(&tool.schema(), &mended[call]).is_empty()
                })
        };
        // A model may try the same call again, or slip in the same way in several calls.
        let alone = finding.call.into_iter().filter(is_only_slip);
        let all = (0..mended.len()).filter(is_only_slip);
        for calls in [alone.collect::<Vec<_>>(), all.collect()] {
            if calls.is_empty() {
                continue;
            }
            match grade(suite, task, &amended(transcript, &calls, mended)) {
                Ok(score) if score.passed => return Ok(Some(index)),
                Err(error) if !error.is::<AwaitsJudge>() => return Err(error),
                _ => {}
            }
        }
    }
    Ok(None)
}
