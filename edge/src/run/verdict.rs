//! An episode's score and diagnosis, under whichever rewrite it was played.

use std::borrow::Cow;

use anyhow::Result;
use edgeval_models::chat::{Message, SchemaLoss, ToolCall};
use edgeval_models::schema::Rewrite;
use serde_json::{Value, json};

use super::rewriting::RewrittenTools;
use crate::types::{Diagnosis, ExpectedValue, Score, Suite, Task, Transcript, grade};

pub fn verdict(
    suite: &dyn Suite,
    task: &Task,
    transcript: &Transcript,
    schema_losses: &[SchemaLoss],
    rewrite: Rewrite,
) -> Result<(Score, Diagnosis)> {
    let transcript = if rewrite.is_as_is() {
        Cow::Borrowed(transcript)
    } else {
        Cow::Owned(with_expected_blanks(suite, task, transcript, rewrite)?)
    };
    let score = grade(suite, task, &transcript)?;
    let diagnosis = Diagnosis::new(suite, task, &transcript, schema_losses, score.passed)?;
    Ok((score, diagnosis))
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
