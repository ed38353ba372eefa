//! Whether a user's `expect` can be met, and is not given away.

use anyhow::{Result, bail};
use edgeval_models::chat::{Message, ToolCall};
use edgeval_models::schema::Node;
use serde_json::Value;

use super::tasks::find;
use crate::diagnose::conflict;
use crate::suite::expect;
use crate::types::expected::MARKERS;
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
pub fn doubtful_key(task: &Task) -> Option<String> {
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
    let is_doubtful = |key: &str| key.starts_with('$') && !MARKERS.contains(&key) && !is_named(key);
    find(&task.data["expect"], &is_doubtful)
}

/// Refuses a task that no model could pass.
pub fn check(task: &Task, has_scorer: bool) -> Result<()> {
    let Some(expected) = expect::read(&task.data)? else {
        if has_scorer {
            return Ok(());
        }
        bail!("`expect` is missing; write [] where no call is right");
    };
    for (name, matcher) in &expected.calls {
        let tool = find(&task.tools, name)?;
        if let Some(key) = unknown_matcher(matcher, tool.schema().root()) {
            bail!(
                "there is no matcher `{key}`; the matchers are {}",
                MARKERS.join(", ")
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
