//! "Knew it, filed it wrong": whether a failed episode passes once one field is put right.

use anyhow::Result;
use edgeval_models::chat::Message;
use serde_json::Value;

use super::{Diagnosis, Finding, schema};
use crate::suite::{Suite, Task};
use crate::transcript::Transcript;

/// The transcript as if these calls had been made with their mended arguments, and accepted.
fn amended(transcript: &Transcript, calls: &[usize], mended: &[Value]) -> Transcript {
    let mut amended = transcript.clone();
    let (mut made, mut answered) = (0.., 0..);
    for message in amended.messages.iter_mut().skip(transcript.given) {
        match message {
            Message::Assistant(reply) => {
                for (call, number) in reply.calls.iter_mut().zip(&mut made).filter(|(_, number)| calls.contains(number))
                {
                    call.arguments = mended[number].as_object().cloned().unwrap_or_default();
                }
            }
            Message::Tool(result) => result.is_error &= answered.next().is_none_or(|number| !calls.contains(&number)),
            _ => {}
        }
    }
    amended
}

/// The index of the finding that alone made the episode fail.
pub fn find(
    suite: &dyn Suite,
    task: &Task,
    transcript: &Transcript,
    diagnosis: &Diagnosis,
    mended: &[Value],
) -> Result<Option<usize>> {
    for (index, finding) in diagnosis.findings.iter().enumerate().rev().filter(|(_, it)| it.class.is_misfiling()) {
        let same =
            |other: &Finding| (&other.tool, &other.path, other.class) == (&finding.tool, &finding.path, finding.class);
        let tool = task.tools.iter().find(|tool| tool.name == finding.tool);
        let is_only_slip = |&call: &usize| {
            let mut slips = diagnosis.of_call(call).filter(|other| other.class.is_misfiling()).peekable();
            slips.peek().is_some()
                && slips.all(same)
                && tool.is_some_and(|tool| schema::violations(tool, &mended[call]).is_empty())
        };
        // A model may try the same call again, or slip in the same way in several calls.
        let (alone, all) = (finding.call.into_iter().filter(is_only_slip), (0..mended.len()).filter(is_only_slip));
        for calls in [alone.collect::<Vec<_>>(), all.collect()] {
            if !calls.is_empty() && suite.score(task, &amended(transcript, &calls, mended))?.passed {
                return Ok(Some(index));
            }
        }
    }
    Ok(None)
}
