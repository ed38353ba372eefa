//! Runs a folder's scorer once, and reads its verdict.

use std::process::Stdio;
use std::time::Duration;

use edgeval_models::json;
use edgeval_models::secrets::Secrets;
use serde_json::{Map, Value};
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use crate::cleanup::Group;
use crate::types::Score;

pub const ROLE: &str = "scorer";
const MAX_VERDICT_LENGTH: u64 = 1 << 20;
/// Each mark is a column, and a scorer may write other things than were meant for a table.
const MAX_MARKS: usize = 50;
const MAX_LABEL_CHARACTERS: usize = 100;

/// Whether an outage with this cause came only after the model had finished.
pub fn is_scorer_outage(cause: &str) -> bool {
    cause.starts_with(&format!("the {ROLE} `"))
}

fn short(text: &str, secrets: &Secrets) -> String {
    secrets
        .redact(text)
        .chars()
        .take(MAX_LABEL_CHARACTERS)
        .collect()
}

/// The scorer's own numbers, switches and labels: those beside `passed` and `reason`, and those in
/// any object there.
fn marks(verdict: &Value, secrets: &Secrets) -> Map<String, Value> {
    let mut named = Vec::new();
    for (key, value) in verdict.as_object().into_iter().flatten() {
        match (key.as_str(), value) {
            ("passed" | "reason", _) => {}
            ("marks", Value::Object(inner)) => {
                named.extend(inner.iter().map(|(name, it)| (name.clone(), it)));
            }
            (_, Value::Object(inner)) => {
                named.extend(inner.iter().map(|(name, it)| (format!("{key}_{name}"), it)));
            }
            _ => named.push((key.clone(), value)),
        }
    }
    let mark = |(name, value): (String, &Value)| {
        let value = match value {
            Value::Bool(_) | Value::Number(_) => value.clone(),
            Value::String(label) => short(label, secrets).into(),
            _ => return None,
        };
        Some((short(&name, secrets), value))
    };
    named.into_iter().filter_map(mark).take(MAX_MARKS).collect()
}

fn read(output: &str, secrets: &Secrets) -> Result<Score, String> {
    // A scorer may print other things before its verdict.
    let last_line = output.trim_end().lines().last().unwrap_or_default();
    let verdict = json::parse(output).or_else(|_| json::parse(last_line));
    let verdict: Value = verdict.unwrap_or_default();
    let passed = verdict["passed"]
        .as_bool()
        .ok_or(r#"did not write {"passed": true} or {"passed": false}"#)?;
    let reason = verdict["reason"].as_str();
    let reason = reason.unwrap_or("the scorer gave no reason");
    let score = Score::new(passed, secrets.redact(reason));
    Ok(match marks(&verdict, secrets) {
        marks if marks.is_empty() => score,
        marks => score.with_metadata(marks),
    })
}

pub async fn run(
    mut command: Command,
    time_limit: Duration,
    secrets: Secrets,
) -> Result<Score, String> {
    let mut child = command
        .process_group(0)
        .stdout(Stdio::piped())
        .spawn()
        .map_err(|error| format!("cannot be started: {error}"))?;
    let _group = child.id().map(Group::led_by);
    let mut output = Vec::new();
    let pipe = child.stdout.take().ok_or("has no output")?;
    let finish = async {
        pipe.take(MAX_VERDICT_LENGTH)
            .read_to_end(&mut output)
            .await?;
        child.wait().await
    };
    let status = tokio::time::timeout(time_limit, finish)
        .await
        .map_err(|_| format!("did not end within {time_limit:?}"))?;
    let status = status.map_err(|error| format!("failed: {error}"))?;
    if !status.success() {
        return Err(format!("ended with {status}"));
    }
    read(&String::from_utf8_lossy(&output), &secrets)
}
