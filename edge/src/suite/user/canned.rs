//! A task's `canned_results`: what its tools answer, with no server.

use anyhow::{Context, Result, bail};
use edgeval_models::chat::ToolCall;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::tasks::find;
use crate::suite::expect;
use crate::types::{ExpectedValue, Task, ToolError};

pub const CANNED_RESULTS: &str = "canned_results";
const NO_RESULT: &str = "Error: nothing was found for these arguments.";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    name: String,
    arguments: Option<Value>,
    #[serde(default)]
    result: Value,
    error: Option<String>,
}

/// The answers to one kind of call.
struct Entry {
    tool: String,
    arguments: ExpectedValue,
    /// Given in turn, and then the last one again.
    answers: Vec<Result<String, String>>,
    calls: usize,
}

#[derive(Default)]
pub struct CannedResults(Vec<Entry>);

fn written(results: &Value) -> Result<Vec<Written>> {
    let by_tool = |(name, result): (&String, &Value)| Written {
        name: name.clone(),
        arguments: None,
        result: result.clone(),
        error: None,
    };
    let listed = |item: &Value| {
        if item.get("result").is_some() == item.get("error").is_some() {
            bail!("each needs a `result` or else an `error`");
        }
        Ok(Written::deserialize(item)?)
    };
    match results {
        Value::Null => Ok(Vec::new()),
        Value::Object(entries) => Ok(entries.iter().map(by_tool).collect()),
        Value::Array(items) => items.iter().map(listed).collect(),
        _ => bail!("it must be a list of {{name, arguments, result}}"),
    }
}

impl CannedResults {
    pub fn read(task: &Task) -> Result<Self> {
        let mut canned = Self::default();
        let mut add_all = || {
            let all = written(&task.data[CANNED_RESULTS])?;
            all.into_iter().try_for_each(|one| canned.add(one, task))
        };
        add_all().with_context(|| format!("`{CANNED_RESULTS}`"))?;
        Ok(canned)
    }

    fn add(&mut self, written: Written, task: &Task) -> Result<()> {
        find(&task.tools, &written.name)?;
        let arguments = written.arguments.unwrap_or(json!({"$any": true}));
        let call = json!({"name": written.name, "arguments": arguments});
        let (tool, arguments) = expect::read_call(&call, &task.tools)?;
        let answer = match (written.error, written.result) {
            (Some(error), _) => Err(error),
            (None, Value::String(text)) => Ok(text),
            (None, other) => Ok(other.to_string()),
        };
        let is_same = |it: &&mut Entry| it.tool == tool && it.arguments == arguments;
        match self.0.iter_mut().find(is_same) {
            Some(entry) => entry.answers.push(answer),
            None => self.0.push(Entry {
                tool,
                arguments,
                answers: vec![answer],
                calls: 0,
            }),
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn covers(&self, tool: &str) -> bool {
        self.0.iter().any(|entry| entry.tool == tool)
    }

    fn position(&self, tool: &str, arguments: &Map<String, Value>) -> Option<usize> {
        let fits = |entry: &Entry| {
            let mut named = arguments.clone();
            // An argument that the entry does not name may be anything.
            if let ExpectedValue::Object(fields) = &entry.arguments {
                named.retain(|key, _| fields.iter().any(|(name, _)| name == key));
            }
            entry.tool == tool && entry.arguments.accepts(&named.into())
        };
        self.0.iter().position(fits)
    }

    /// Whether the call would be refused however often it was made.
    pub fn lacks_result_for(&self, call: &ToolCall) -> bool {
        match self.position(&call.name, &call.arguments) {
            Some(at) => self.0[at].answers.iter().all(Result::is_err),
            None => self.covers(&call.name),
        }
    }

    /// `None` for a tool that has no canned results.
    pub fn answer(
        &mut self,
        tool: &str,
        arguments: &Map<String, Value>,
    ) -> Option<Result<String, ToolError>> {
        let Some(at) = self.position(tool, arguments) else {
            return self
                .covers(tool)
                .then(|| Err(ToolError::Refused(NO_RESULT.into())));
        };
        let entry = &mut self.0[at];
        let answer = entry.answers.get(entry.calls).or(entry.answers.last())?;
        entry.calls += 1;
        Some(answer.clone().map_err(ToolError::Refused))
    }
}
