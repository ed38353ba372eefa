//! Reads a user's tasks, and refuses any that no model could pass.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use anyhow::{Context, Result, bail};
use edgeval_models::chat::{Message, Tool, openai};
use edgeval_models::schema::{check_schema_size, simplify_schema};
use edgeval_models::suggest;
use serde_json::{Map, Value, json};

use super::canned::CANNED_RESULTS;
use super::turns::FOLLOW_UPS;
use super::{answer, expectation, logs, turns};
use crate::error::refuse;
use crate::input::{parse_exact_records, parse_records, read_text};
use crate::suite::long_integers::{self, exact_expectation};
use crate::suite::options::MAX_TASKS;
use crate::text::counted;
use crate::types::Task;

/// Kinds of warning for one file. Each is given for the first line that has it.
const MAX_DOUBTS: usize = 10;
const KEYS: [&str; 6] = ["id", "messages", "tools", "expect", "free", "group"];

/// What a folder gives to all of its tasks.
#[derive(Default)]
pub struct Shared {
    pub system: Option<String>,
    /// The server's words on how to use its tools.
    pub instructions: Option<String>,
    /// The server's; `None` where each task lists its own.
    pub tools: Option<Vec<Tool>>,
    pub free: Vec<String>,
    pub has_scorer: bool,
}

pub fn check_tools(tools: &[Tool]) -> Result<()> {
    for (index, tool) in tools.iter().enumerate() {
        if tools[..index].iter().any(|other| other.name == tool.name) {
            bail!("there are two tools called `{}`", tool.name);
        }
        let invalid = || format!("the schema of `{}` is not valid", tool.name);
        check_schema_size(&tool.parameters)
            .and_then(|()| simplify_schema(&tool.parameters))
            .with_context(invalid)?;
        tool.schema().check().with_context(invalid)?;
    }
    Ok(())
}

pub fn find<'a>(tools: &'a [Tool], name: &str) -> Result<&'a Tool> {
    let unknown = || {
        format!(
            "there is no tool `{name}`; {}",
            suggest(name, tools.iter().map(|tool| tool.name.as_str()))
        )
    };
    tools
        .iter()
        .find(|tool| tool.name == name)
        .with_context(unknown)
}

/// Rejects `system` and miscapitalised known keys, which would otherwise be silently
/// kept as the user's own task data.
fn check_keys(line: &Value) -> Result<()> {
    for key in line.as_object().into_iter().flat_map(Map::keys) {
        if key == "system" {
            bail!(
                "`system` would never be sent; make it the first of `messages`, with the role \
                 `system`"
            );
        }
        if let Some(ours) = KEYS
            .iter()
            .find(|ours| key != *ours && key.eq_ignore_ascii_case(ours))
        {
            bail!("write `{key}` as `{ours}`");
        }
    }
    Ok(())
}

fn keep_long_integers(turn: &mut Map<String, Value>, exact: &Value) {
    let expect = exact_expectation(exact["expect"].clone());
    if expect != *turn.get("expect").unwrap_or(&Value::Null) {
        turn.insert(long_integers::EXACT.into(), expect);
    }
    if answer::is_checked(exact) && turn.contains_key("target") {
        turn.insert("target".into(), exact["target"].clone());
    }
}

/// `exact` is the line with its long integers as strings.
pub fn task(line: &Value, exact: &Value, shared: &Shared) -> Result<Task> {
    check_keys(line)?;
    let id = match &line["id"] {
        Value::String(id) if !id.trim().is_empty() => id.clone(),
        Value::Number(id) => id.to_string(),
        _ => bail!("`id` is missing"),
    };
    let own_tools = if shared.tools.is_none() {
        &line["tools"]
    } else {
        &Value::Null
    };
    let request = openai::read_request(&json!({"messages": line["messages"], "tools": own_tools}))?;
    let mut messages = request.messages;
    if let Some(system) = shared.system.clone()
        && !matches!(messages[0], Message::System { .. })
    {
        messages.insert(0, Message::System { content: system });
    }
    match (&shared.instructions, &mut messages[0]) {
        (None, _) => {}
        (Some(more), Message::System { content }) => *content += &format!("\n\n{more}"),
        (Some(content), _) => messages.insert(
            0,
            Message::System {
                content: content.clone(),
            },
        ),
    }
    let tools = match (&shared.tools, &line["tools"]) {
        (None, Value::Null) if !shared.has_scorer && !answer::is_attempted(line) => {
            bail!("`tools` is missing; a free-text task has `target` and `match` instead")
        }
        (None, _) => check_tools(&request.tools).map(|()| request.tools)?,
        (Some(all), Value::Null) => all.clone(),
        (Some(all), names) => {
            let names: Vec<String> = serde_json::from_value(names.clone())
                .context("`tools` must list names of the server's tools")?;
            names
                .iter()
                .map(|name| find(all, name).cloned())
                .collect::<Result<_>>()?
        }
    };
    let mut data = line.as_object().cloned().unwrap_or_default();
    data.retain(|key, _| !["id", "messages", "tools", "free"].contains(&key.as_str()));
    let own: Option<Vec<String>> =
        serde_json::from_value(line["free"].clone()).context("`free` must list names of tools")?;
    for name in own.iter().flatten() {
        find(&tools, name)?;
    }
    let free: Vec<&String> = shared.free.iter().chain(own.iter().flatten()).collect();
    if !free.is_empty() {
        data.insert("free".into(), json!(free));
    }
    keep_long_integers(&mut data, exact);
    // An answer after calls takes several steps. Saying so in the task also sets it apart from a
    // stored one of an older release, in which `target` and `match` were only the user's own data.
    let may_call = !tools.is_empty() || !line["expect"].is_null();
    if may_call && !shared.has_scorer && answer::is_checked(line) && line[CANNED_RESULTS].is_null()
    {
        data.insert(CANNED_RESULTS.into(), json!([]));
    }
    if let Some(Value::Array(follow_ups)) = data.get_mut(FOLLOW_UPS) {
        for (at, follow_up) in follow_ups.iter_mut().enumerate() {
            if let Value::Object(follow_up) = follow_up {
                keep_long_integers(follow_up, &exact[FOLLOW_UPS][at]);
                follow_up.sort_keys();
            }
        }
    }
    // The order in which an editor saves these is no change to the task.
    data.sort_keys();
    let group = line["group"]
        .as_str()
        .map(str::to_owned)
        .or(line["group"].as_number().map(ToString::to_string));
    let task = Task {
        id,
        messages,
        tools,
        group,
        data: data.into(),
        pair: None,
    };
    turns::check_follow_ups(&task)?;
    expectation::check(&task, shared.has_scorer)?;
    Ok(task)
}

pub fn read(path: &Path, shared: &Shared) -> Result<Vec<Task>> {
    let name = path.display().to_string();
    let text = read_text(path)?;
    let records = parse_records(&name, &text)?;
    let exact = parse_exact_records(&name, &text)?;
    if shared.tools.is_none() && !shared.has_scorer && logs::is_log(&records) {
        let tasks = logs::read(&name, &records, &exact)?;
        warn_of_unchecked_patterns(&tasks);
        return Ok(tasks);
    }
    let mut ids = HashSet::new();
    if !(1..=MAX_TASKS).contains(&records.len()) {
        refuse!(
            "{} has {} tasks, and a suite must have 1 to {MAX_TASKS}",
            path.display(),
            records.len()
        );
    }
    let mut tasks = Vec::new();
    for (at, record) in records.iter().enumerate() {
        let exact = &exact.get(at).unwrap_or(record).value;
        let unique = |line: &Value| match task(line, exact, shared)? {
            task if ids.insert(task.id.clone()) => Ok(task),
            task => bail!("an earlier task has the id `{}` too", task.id),
        };
        tasks.push(record.read(unique)?);
    }
    let held_back = tasks.iter_mut().map(expectation::hold_back_answer);
    let held_back = held_back.collect::<Result<Vec<bool>>>()?;
    if let Some(first) = held_back.iter().position(|it| *it) {
        tracing::warn!(
            "{}: its messages end with the expected call, which is held back from the model ({} in \
             all)",
            records[first].place,
            counted(held_back.iter().filter(|it| **it).count(), "task")
        );
    }
    let mut doubts = HashSet::new();
    for (task, record) in tasks.iter().zip(&records) {
        if let Some(doubt) = expectation::doubt(task, shared.has_scorer)
            && doubts.len() < MAX_DOUBTS
            && doubts.insert(doubt.clone())
        {
            tracing::warn!("{}: {doubt}", record.place);
        }
    }
    warn_of_unchecked_patterns(&tasks);
    Ok(tasks)
}

fn warn_of_unchecked_patterns(tasks: &[Task]) {
    let mut unchecked = BTreeSet::new();
    for alike in tasks.chunk_by(|a, b| a.tools == b.tools) {
        for tool in &alike[0].tools {
            unchecked.extend(
                tool.schema()
                    .unchecked_patterns()
                    .iter()
                    .map(|pattern| (&tool.name, pattern.clone())),
            );
        }
    }
    for (tool, pattern) in unchecked {
        tracing::warn!(
            "the pattern `{pattern}` of `{tool}` cannot be compiled, so no value is checked \
             against it"
        );
    }
}
