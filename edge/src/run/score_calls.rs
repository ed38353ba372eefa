//! Scores calls that were made elsewhere.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use edgeval_models::chat::{Reply, openai};
use edgeval_models::suggest;
use serde_json::{Value, json};

use super::check::play;
use super::scripted::Scripted;
use crate::error::refuse;
use crate::input::{parse_exact_records, parse_records};
use crate::suite::user::turns;
use crate::types::{Diagnosis, Suite, Task, grade};

/// Refuses a suite in which one reply is not a whole episode.
pub fn check_single_turn(suite: &dyn Suite) -> Result<()> {
    if suite.about().max_turns.is_some() {
        refuse!(
            "{} takes several turns, so a list of calls cannot be scored; use `edgeval run`",
            suite.about().name
        );
    }
    Ok(())
}

/// A verdict for each record, or else none, so that bad input is never half scored.
pub fn score_calls(suite: &dyn Suite, name: &str, text: &str) -> Result<Vec<Value>> {
    let records = parse_records(name, text)?;
    let exact = parse_exact_records(name, text)?;
    let tasks: BTreeMap<&str, &Task> = suite
        .tasks()
        .iter()
        .map(|task| (task.id.as_str(), task))
        .collect();
    let score_line = |line: &Value, exact: &Value| {
        let id = line["id"]
            .as_str()
            .map_or_else(|| line["id"].to_string(), str::to_owned);
        let unknown = || {
            format!(
                "there is no task `{id}`; {}",
                suggest(&id, tasks.keys().copied())
            )
        };
        verdict(
            suite,
            tasks.get(id.as_str()).with_context(unknown)?,
            line,
            exact,
        )
    };
    let each = records.iter().enumerate();
    each.map(|(at, record)| {
        record.read(|line| score_line(line, &exact.get(at).unwrap_or(record).value))
    })
    .collect()
}

fn reply(line: &Value) -> Result<Reply> {
    let is_only_text = line["calls"].is_null() && line["text"].is_string();
    if !line["calls"].is_array() && !is_only_text {
        bail!("`calls` must be a list");
    }
    Ok(openai::read_reply(
        &json!({"tool_calls": line["calls"], "content": line["text"].as_str()}),
    )?)
}

/// `exact` is the line with its long integers as strings.
fn verdict(suite: &dyn Suite, task: &Task, line: &Value, exact: &Value) -> Result<Value> {
    if !turns::is_one_reply(suite.about(), task) {
        bail!(
            "`{}` takes several turns, so one reply cannot be scored; use `edgeval run`",
            task.id
        );
    }
    let reply = Reply {
        raw: Some(exact["calls"].to_string()),
        ..reply(line)?
    };
    let transcript = play(suite, task, &Scripted::playing("given", vec![reply]));
    if let Some(cause) = transcript.ending.unscored_reason() {
        bail!("{cause}");
    }
    let score = grade(suite, task, &transcript)?;
    let diagnosis = Diagnosis::new(suite, task, &transcript, &[], score.passed)?;
    Ok(json!({
        "id": line["id"],
        "passed": score.passed,
        "reason": score.reason,
        "findings": diagnosis.findings,
        "misfiled": diagnosis.misfiled.is_some(),
        "marks": score.metadata(),
    }))
}
