//! An episode's score and diagnosis, under whichever rewrite it was played.

use std::borrow::Cow;

use anyhow::Result;
use edgeval_models::chat::{Message, SchemaLoss, ToolCall};
use edgeval_models::schema::Rewrite;
use serde_json::{Value, json};

use super::rewriting::RewrittenTools;
use crate::store::StoredEpisode;
use crate::suite::user::turns::{self, UserTurn};
use crate::types::{
    AwaitsJudge, Diagnosis, Ending, ExpectedValue, Score, Suite, Task, Transcript, grade,
};

/// The error is [`AwaitsJudge`] where only a judge can give one.
pub fn verdict(
    suite: &dyn Suite,
    task: &Task,
    transcript: &Transcript,
    schema_losses: &[SchemaLoss],
    rewrite: Rewrite,
) -> Result<(Score, Diagnosis)> {
    if turns::has_follow_ups(suite.about(), task) {
        return turn_by_turn(suite, task, transcript, schema_losses, rewrite);
    }
    let transcript = if rewrite.is_as_is() {
        Cow::Borrowed(transcript)
    } else {
        Cow::Owned(with_expected_blanks(suite, task, transcript, rewrite)?)
    };
    let score = grade(suite, task, &transcript)?;
    let diagnosis = Diagnosis::new(suite, task, &transcript, schema_losses, score.passed)?;
    Ok((score, diagnosis))
}

/// Each call is held against what its own turn of the user's expects.
fn turn_by_turn(
    suite: &dyn Suite,
    task: &Task,
    transcript: &Transcript,
    schema_losses: &[SchemaLoss],
    rewrite: Rewrite,
) -> Result<(Score, Diagnosis)> {
    let mut whole = transcript.clone();
    let mut diagnosis = Diagnosis::default();
    let mut slips = Vec::new();
    for UserTurn {
        task,
        mut transcript,
    } in turns::played(task, transcript)
    {
        if !rewrite.is_as_is() {
            transcript = with_expected_blanks(suite, &task, &transcript, rewrite)?;
            let own = transcript.given..transcript.messages.len();
            whole.messages[own.clone()].clone_from_slice(&transcript.messages[own]);
        }
        let passed = grade(suite, &task, &transcript).is_ok_and(|score| score.passed);
        let own = Diagnosis::new(suite, &task, &transcript, schema_losses, passed)?;
        if !passed {
            slips.push(own.misfiled.map(|at| diagnosis.findings.len() + at));
        }
        diagnosis.append(own);
    }
    if let ([only], Ending::Answered) = (&slips[..], &whole.ending) {
        diagnosis.misfiled = *only;
    }
    Ok((grade(suite, task, &whole)?, diagnosis))
}

/// Gives a stored episode the verdict that its transcript has now, or none if that awaits a judge.
pub fn score_again(episode: &mut StoredEpisode, suite: &dyn Suite) -> Result<()> {
    let losses = &episode.schema_losses;
    let rewrite = episode.setup.harness.schema;
    match verdict(suite, &episode.task, &episode.transcript, losses, rewrite) {
        Ok((score, diagnosis)) => {
            episode.passed = Some(score.passed);
            episode.reason = score.reason;
            episode.metadata = score.marks;
            episode.diagnosis = diagnosis;
        }
        Err(error) => {
            episode.reason = error.downcast::<AwaitsJudge>()?.to_string();
            episode.passed = None;
            episode.metadata = Value::Null;
            episode.diagnosis = Diagnosis::default();
        }
    }
    Ok(())
}

/// A rewrite can make null, an empty object and a field left out one and the same. A model then has
/// no way to write which of them a task expects, so its call is taken for the expected one.
fn with_expected_blanks(
    suite: &dyn Suite,
    task: &Task,
    transcript: &Transcript,
    rewrite: Rewrite,
) -> Result<Transcript> {
    let expected = suite.expected(task)?.unwrap_or_default();
    let tools = RewrittenTools::new(&task.tools, rewrite);
    let as_expected = |call: &ToolCall, matcher: &ExpectedValue| {
        let mut arguments = json!(call.arguments);
        fill_blanks(matcher, &mut arguments);
        let filled = ToolCall {
            arguments: arguments.as_object()?.clone(),
            ..call.clone()
        };
        let looks_the_same = tools.show_call(&filled) == tools.show_call(call);
        (looks_the_same && filled != *call).then(|| (matcher.distance(&arguments), filled))
    };
    let mut transcript = transcript.clone();
    for message in &mut transcript.messages[transcript.given..] {
        let Message::Assistant(reply) = message else {
            continue;
        };
        for call in &mut reply.calls {
            let own = expected.calls.iter().filter(|(name, _)| *name == call.name);
            let written = json!(call.arguments);
            let distance = own.clone().map(|(_, it)| it.distance(&written)).min();
            let filled = own.filter_map(|(_, matcher)| as_expected(call, matcher));
            if let Some((nearer, filled)) = filled.min_by_key(|(distance, _)| *distance)
                && Some(nearer) < distance
            {
                *call = filled;
            }
        }
    }
    Ok(transcript)
}

fn is_blank(value: &Value) -> bool {
    match value {
        Value::Object(entries) => entries.values().all(is_blank),
        other => other.is_null(),
    }
}

/// Puts what is expected wherever both that and the value are blank.
fn fill_blanks(matcher: &ExpectedValue, value: &mut Value) {
    match (matcher.options().first(), value) {
        (Some(ExpectedValue::Object(fields)), Value::Object(entries)) => {
            for (name, field) in fields {
                let blank = field.example(&json!({})).filter(is_blank);
                match (entries.get_mut(name), blank) {
                    (None, Some(blank)) if !field.is_optional() => {
                        entries.insert(name.clone(), blank);
                    }
                    (Some(written), Some(blank)) if is_blank(written) => *written = blank,
                    (Some(written), _) => fill_blanks(field, written),
                    (None, _) => {}
                }
            }
        }
        (Some(ExpectedValue::Array { items, .. }), Value::Array(written)) => {
            for (item, written) in items.iter().zip(written) {
                fill_blanks(item, written);
            }
        }
        _ => {}
    }
}
