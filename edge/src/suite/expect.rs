//! Shared scoring, oracle and wrong answers for suites whose tasks list expected calls.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use edgeval_models::chat::{Reply, Tool, ToolCall};
use serde_json::{Map, Value, json};

use super::long_integers;
use crate::diagnose;
use crate::types::oracle::{making, right_calls};
use crate::types::{
    ExpectedCalls, ExpectedValue, Finding, Score, Suite, SuiteInfo, Task, Transcript,
};

/// The name of one expected call, and the matcher of its arguments.
pub fn read_call(call: &Value, tools: &[Tool]) -> Result<(String, ExpectedValue)> {
    let call = call.get("function").unwrap_or(call);
    let name = call["name"]
        .as_str()
        .context("an expected call has no `name`")?;
    if let Some(key) = call
        .as_object()
        .into_iter()
        .flat_map(Map::keys)
        .find(|key| !["name", "arguments", "id", "type"].contains(&key.as_str()))
    {
        bail!("an expected call has `name` and `arguments`, not `{key}`");
    }
    // OpenAI's form has the arguments as a string of JSON.
    let arguments = match &call["arguments"] {
        Value::Null => json!({}),
        Value::String(text) => edgeval_models::json::parse(text).unwrap_or_default(),
        arguments => arguments.clone(),
    };
    if !arguments.is_object() {
        bail!("the expected `arguments` of `{name}` are not an object");
    }
    let mut matcher = ExpectedValue::read(&arguments)?;
    if let Some(tool) = tools.iter().find(|tool| tool.name == name) {
        matcher.find_predicates(&[tool.schema().root()])?;
    }
    Ok((name.to_owned(), matcher))
}

/// A task's `expect` and `free` fields.
pub fn read(data: &Value, tools: &[Tool]) -> Result<Option<ExpectedCalls>> {
    let calls = match &data["expect"] {
        Value::Null => return Ok(None),
        Value::Array(calls) => calls.as_slice(),
        one @ Value::Object(_) => std::slice::from_ref(one),
        _ => bail!("`expect` must be a list of {{name, arguments}}"),
    };
    let call = |call| read_call(call, tools);
    let free = data["free"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
        .map(str::to_owned)
        .collect();
    Ok(Some(ExpectedCalls {
        calls: calls.iter().map(call).collect::<Result<_>>()?,
        free,
        needs_a_call: false,
    }))
}

/// The same, in which an argument that is left out may also be written with its default.
pub fn read_with_defaults(data: &Value, tools: &[Tool]) -> Result<Option<ExpectedCalls>> {
    let mut expected = read(data, tools)?;
    for (name, matcher) in expected.iter_mut().flat_map(|it| &mut it.calls) {
        if let Some(tool) = tools.iter().find(|tool| tool.name == *name) {
            matcher.allow_defaults(tool.schema().root());
        }
    }
    Ok(expected)
}

/// Changes to the first right call that the expectation does not allow.
pub fn wrong_answers(task: &Task, expected: &ExpectedCalls) -> Vec<(&'static str, Vec<Reply>)> {
    let right = right_calls(task, expected);
    let mut all = Vec::new();
    let needless = task.tools.iter().find(|tool| !expected.is_free(&tool.name));
    if right.is_empty()
        && let Some(tool) = needless
    {
        let any = ExpectedCalls {
            calls: vec![(tool.name.clone(), ExpectedValue::Any)],
            ..ExpectedCalls::default()
        };
        all.push((
            "a call is made where none is wanted",
            right_calls(task, &any),
        ));
    }
    if !expected.calls.is_empty()
        && let Some(first) = right.first()
    {
        let mut vary = |kind, change: &dyn Fn(&mut ToolCall)| {
            let mut calls = right.clone();
            change(&mut calls[0]);
            if !expected.is_met_by(&calls.iter().collect::<Vec<_>>()) {
                all.push((kind, calls));
            }
        };
        vary("the tool's name is misspelt", &|call| call.name += "x");
        vary("the arguments are left out", &|call| call.arguments.clear());
        vary("the arguments are wrapped", &|call| {
            call.arguments = Map::from_iter([("arguments".into(), json!(call.arguments))])
        });
        vary("a value is wrong", &|call| {
            if let Some(first) = call.arguments.values_mut().next() {
                spoil(first);
            }
        });
        vary("a nested value is a string of JSON", &|call| {
            for value in call
                .arguments
                .values_mut()
                .filter(|value| value.is_array() || value.is_object())
            {
                *value = value.to_string().into();
            }
        });
        all.push(("a call is missing", right[1..].to_vec()));
        if !expected.is_free(&first.name) {
            all.push(("a call is made twice", [&right[..], &right[..1]].concat()));
        }
    }
    all.into_iter()
        .map(|(kind, calls)| (kind, vec![making(calls)]))
        .collect()
}

fn spoil(value: &mut Value) {
    match value {
        Value::Array(items) => {
            if let Some(last) = items.last_mut() {
                spoil(last);
            }
        }
        Value::Object(entries) => {
            if let Some(last) = entries.values_mut().next_back() {
                spoil(last);
            }
        }
        Value::Bool(flag) => *flag = !*flag,
        Value::Number(number) => *value = json!(number.as_i64().unwrap_or(0).wrapping_add(17)),
        _ => *value = json!(format!("{}x", value.as_str().unwrap_or_default())),
    }
}

/// The first thing wrong in a failed episode.
pub fn first_mistake(
    task: &Task,
    expected: &ExpectedCalls,
    transcript: &Transcript,
) -> Option<String> {
    diagnose::findings(task, Some(expected), transcript)
        .first()
        .map(ToString::to_string)
}

/// A tool takes a call with a wrong format, so it is for the score to refuse one.
fn wrong_format(task: &Task, expected: &ExpectedCalls, transcript: &Transcript) -> Option<Finding> {
    let is_called = |tool: &&Tool| expected.calls.iter().any(|(name, _)| *name == tool.name);
    let mut called = task.tools.iter().filter(is_called);
    if !called.any(|tool| tool.schema().has_formats()) {
        return None;
    }
    let results: Vec<_> = transcript.turns().flat_map(|turn| turn.calls()).collect();
    let was_accepted = |call: usize| results[call].1.is_some_and(|result| !result.is_error);
    let counts = |finding: &Finding| {
        finding.is_wrong_format()
            && !expected.is_free(&finding.tool)
            && finding.call.is_some_and(was_accepted)
    };
    let findings = diagnose::findings(task, Some(expected), transcript);
    findings.into_iter().find(counts)
}

/// In one reply, every call must be an expected one. Over several, a refused call may be put right.
pub fn score(task: &Task, transcript: &Transcript, is_single_turn: bool) -> Result<Score> {
    let expected =
        read_with_defaults(&task.data, &task.tools)?.context("the task has no `expect`")?;
    let accepted: Vec<&ToolCall> = transcript.accepted_calls().collect();
    let passed = expected.is_met_by(&accepted)
        && !(is_single_turn && accepted.len() < transcript.calls().count());
    if passed
        && let Some(finding) =
            wrong_format(task, &expected, transcript).or(long_integers::mistake(task, transcript)?)
    {
        return Ok(Score::new(false, finding.to_string()));
    }
    let reason = match passed {
        true if expected.calls.is_empty() => "it rightly made no call".into(),
        true => "it made the expected calls".into(),
        false => first_mistake(task, &expected, transcript)
            .unwrap_or("the calls are not the expected ones".into()),
    };
    Ok(Score::new(passed, reason))
}

/// A suite of single replies, whose tasks hold all that scoring needs.
pub struct ExpectedCallsSuite {
    pub about: SuiteInfo,
    pub tasks: Vec<Task>,
}

impl ExpectedCallsSuite {
    pub fn restore(saved: &str) -> Result<Arc<dyn Suite>> {
        Ok(Arc::new(Self {
            about: serde_json::from_str(saved)?,
            tasks: Vec::new(),
        }))
    }
}

impl Suite for ExpectedCallsSuite {
    fn about(&self) -> &SuiteInfo {
        &self.about
    }

    fn tasks(&self) -> &[Task] {
        &self.tasks
    }

    fn score(&self, task: &Task, transcript: &Transcript) -> Result<Score> {
        score(task, transcript, true)
    }

    fn expected(&self, task: &Task) -> Result<Option<ExpectedCalls>> {
        read_with_defaults(&task.data, &task.tools)
    }

    fn explain_failure(&self, task: &Task, transcript: &Transcript) -> Option<Finding> {
        long_integers::mistake(task, transcript).ok()?
    }

    fn wrong_answers(&self, task: &Task) -> Result<Vec<(&'static str, Vec<Reply>)>> {
        let expected = self.expected(task)?;
        Ok(expected
            .map(|expected| wrong_answers(task, &expected))
            .unwrap_or_default())
    }
}
