//! Whether what a user's task expects can be met, and is not given away.

use std::cell::LazyCell;

use anyhow::{Context, Result, bail};
use edgeval_models::chat::{Message, ToolCall};
use edgeval_models::schema::Node;
use serde_json::Value;

use super::answer::{self, Answer};
use super::canned::{CANNED_RESULTS, CannedResults};
use super::tasks::find;
use super::turns::{self, FOLLOW_UPS};
use crate::diagnose::conflict;
use crate::suite::expect;
use crate::types::expected::{MARKERS, PREDICATES};
use crate::types::oracle::right_calls;
use crate::types::{ExpectedValue, Task};

/// A key with a dollar that can only be meant as a matcher, since the schema has no place for it.
fn unknown_matcher<'a>(expected: &'a ExpectedValue, node: Node) -> Option<&'a str> {
    let branches = node.branches();
    let takes = |key: &str| {
        let takes = |it: &Node| it.type_name().is_none() || (it.is_object() && !it.refuses(key));
        branches.iter().any(takes)
    };
    // Unknown to every branch.
    let inside = |part: &'a ExpectedValue, step: &dyn Fn(Node<'_>) -> Node<'_>| {
        let is_holder = |it: &&Node| it.is_object() || it.is_array();
        let holders = branches.iter().filter(is_holder);
        let all: Option<Vec<&str>> = holders.map(|it| unknown_matcher(part, step(*it))).collect();
        all?.pop()
    };
    expected
        .options()
        .into_iter()
        .find_map(|option| match option {
            ExpectedValue::Object(fields) => fields.iter().find_map(|(key, field)| {
                if key.starts_with('$') && !takes(key) {
                    return Some(key.as_str());
                }
                inside(field, &|node| node.at_key(key))
            }),
            ExpectedValue::Array { items, .. } => (items.iter().enumerate())
                .find_map(|(index, item)| inside(item, &|node| node.at_index(index))),
            _ => None,
        })
}

/// An expected key with a dollar that no tool's schema names. It may be meant as a matcher, or be a
/// query's own operator.
fn doubtful_key(task: &Task) -> Option<String> {
    fn find(value: &Value, is_doubtful: &dyn Fn(&str) -> bool) -> Option<String> {
        match value {
            Value::Array(items) => items.iter().find_map(|it| find(it, is_doubtful)),
            Value::Object(fields) => fields.iter().find_map(|(key, field)| match key.as_str() {
                "$fields" => None,
                key if is_doubtful(key) => Some(key.into()),
                _ => find(field, is_doubtful),
            }),
            _ => None,
        }
    }
    let is_named = |key: &str| {
        task.tools
            .iter()
            .any(|it| it.parameters.to_string().contains(key))
    };
    let expected = LazyCell::new(|| expect::read(&task.data, &task.tools).ok().flatten());
    let is_literal = |key: &str| {
        let mut calls = expected.iter().flat_map(|it| &it.calls);
        calls.any(|(_, matcher)| has_key(matcher, key))
    };
    let is_doubtful = |key: &str| {
        key.starts_with('$') && !MARKERS.contains(&key) && !is_named(key) && is_literal(key)
    };
    find(&task.data["expect"], &is_doubtful)
}

fn has_key(expected: &ExpectedValue, key: &str) -> bool {
    expected.options().into_iter().any(|option| match option {
        ExpectedValue::Array { items, .. } => items.iter().any(|item| has_key(item, key)),
        other => (other.fields().iter()).any(|(name, field)| name == key || has_key(field, key)),
    })
}

/// Something that is taken as it is written, but may have been meant otherwise.
pub fn doubt(task: &Task, has_scorer: bool) -> Option<String> {
    if let Some(key) = turns::as_tasks(task).iter().find_map(doubtful_key) {
        let why = match PREDICATES.contains(&key.as_str()) {
            true => " where the schema would take an object",
            false => "",
        };
        return Some(format!(
            "`{key}` is no matcher{why}, so the model must write that very key"
        ));
    }
    if !has_scorer && answer::is_attempted(&task.data) && !answer::is_checked(&task.data) {
        return Some(format!("the answer is not checked: {}", answer::HOW));
    }
    task.data.as_object()?.keys().find_map(|key| {
        let is_near = |name: &str| strsim::levenshtein(&key.to_lowercase(), name) <= 2;
        let ours = match key.as_str() {
            FOLLOW_UPS | CANNED_RESULTS => return None,
            _ if is_near(FOLLOW_UPS) || is_near("follow_ups") || key == "turns" => FOLLOW_UPS,
            _ if is_near(CANNED_RESULTS) || is_near("tool_results") => CANNED_RESULTS,
            _ => return None,
        };
        Some(format!("`{key}` plays no part; did you mean `{ours}`?"))
    })
}

/// Refuses a task that no model could pass.
pub fn check(task: &Task, has_scorer: bool) -> Result<()> {
    let canned = CannedResults::read(task)?;
    for (index, turn) in turns::as_tasks(task).iter().enumerate() {
        let checked = check_turn(turn, has_scorer, &canned);
        match index {
            0 => checked?,
            _ => checked.with_context(|| format!("follow-up {index}"))?,
        }
    }
    Ok(())
}

fn check_turn(task: &Task, has_scorer: bool, canned: &CannedResults) -> Result<()> {
    let has_answer = !has_scorer && Answer::read(&task.data)?.is_some();
    let Some(expected) = expect::read(&task.data, &task.tools)? else {
        if has_scorer || has_answer {
            return Ok(());
        }
        if answer::is_attempted(&task.data) {
            bail!("{}", answer::HOW);
        }
        bail!("`expect` is missing; write [] where no call is right, or give `target` and `match`");
    };
    for (name, matcher) in &expected.calls {
        let tool = find(&task.tools, name)?;
        if let Some(key) = unknown_matcher(matcher, tool.schema().root()) {
            bail!(
                "there is no matcher `{key}`; the matchers are {}",
                [MARKERS, PREDICATES].concat().join(", ")
            );
        }
        if let Some(finding) = conflict(tool, matcher) {
            bail!(
                "the expected call breaks the schema of `{name}`: {} {}",
                finding.case.at,
                finding.detail
            );
        }
    }
    if canned.is_empty() {
        return Ok(());
    }
    for call in right_calls(task, &expected) {
        if canned.lacks_result_for(&call) {
            bail!(
                "`{CANNED_RESULTS}` has no result for the expected call of `{}`",
                call.name
            );
        }
    }
    Ok(())
}

/// A task that was cut from a log may still end with its answer. Takes that off, with whatever
/// follows it, and says whether it did.
pub fn hold_back_answer(task: &mut Task) -> Result<bool> {
    // After a result, the same call may well be wanted again.
    if task.messages.last().and_then(Message::reply).is_none() {
        return Ok(false);
    }
    let expected = expect::read_with_defaults(&task.data, &task.tools)?.unwrap_or_default();
    let is_expected = |call: &ToolCall| {
        let arguments = serde_json::json!(call.arguments);
        let is_it = |(name, matcher): &(String, ExpectedValue)| {
            *name == call.name && matcher.accepts(&arguments)
        };
        expected.calls.iter().any(is_it)
    };
    let is_user = |message: &Message| matches!(message, Message::User { .. });
    let Some(asked) = task.messages.iter().rposition(is_user) else {
        return Ok(false);
    };
    let answers = |message: &Message| {
        message
            .reply()
            .is_some_and(|it| it.calls.iter().any(is_expected))
    };
    let answer = task.messages[asked..].iter().position(answers);
    if let Some(answer) = answer {
        task.messages.truncate(asked + answer);
    }
    Ok(answer.is_some())
}
