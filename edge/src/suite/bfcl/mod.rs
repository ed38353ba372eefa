//! The single-turn Python and relevance categories of the Berkeley Function Calling Leaderboard,
//! version 4, from the user's copy of its data.

mod checker;
mod convert;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use edgeval_models::chat::{Reply, ToolCall, openai};
use serde_json::{Value, json};

use self::checker::{alternatives, needed, parts, schema_of};
use super::{Options, SuiteEntry, expect};
use crate::error::refuse;
use crate::input::read_records;
use crate::types::{
    ExpectedCalls, Exposure, Finding, Location, Recorder, Score, Suite, SuiteInfo, Task, Toolbox,
    Transcript,
};

const CATEGORIES: [&str; 11] = [
    "simple_python",
    "multiple",
    "parallel",
    "parallel_multiple",
    "irrelevance",
    "live_simple",
    "live_multiple",
    "live_parallel",
    "live_parallel_multiple",
    "live_irrelevance",
    "live_relevance",
];

pub const ENTRY: SuiteEntry = SuiteEntry {
    name: "bfcl",
    summary: "BFCL v4's single-turn Python and relevance categories, scored by its own rules",
    version: 1,
    exposure: Exposure::High,
    options: &[
        (
            "data",
            "the folder with BFCL_v4_*.json and possible_answer/; required",
        ),
        (
            "category",
            "some of its categories, with commas; default: all that the folder has",
        ),
    ],
    open,
    restore: |_| Ok(Bfcl::with(Vec::new())),
    columns: None,
    repeats: 1,
};

struct Bfcl {
    about: SuiteInfo,
    tasks: Vec<Task>,
}

fn file_name(category: &str) -> String {
    format!("BFCL_v4_{category}.json")
}

fn id(case: &Value) -> Result<String> {
    Ok(case["id"].as_str().context("`id` is missing")?.to_owned())
}

fn read_category(folder: &Path, category: &str) -> Result<Vec<Task>> {
    let has_answers = !category.ends_with("relevance");
    let path = folder.join("possible_answer").join(file_name(category));
    let records = if has_answers {
        read_records(&path)?
    } else {
        Vec::new()
    };
    let answer = |line: &Value| match line["ground_truth"].as_array() {
        Some(calls) if calls.iter().all(|call| parts(call).is_some()) => {
            Ok((id(line)?, json!(calls)))
        }
        _ => bail!("`ground_truth` is not a list of calls"),
    };
    let answers: HashMap<String, Value> = records
        .iter()
        .map(|record| record.read(answer))
        .collect::<Result<_>>()?;
    let task = |case: &Value| {
        let id = id(case)?;
        let functions = case["function"]
            .as_array()
            .context("`function` is not a list")?;
        let answer = has_answers.then(|| {
            answers
                .get(&id)
                .with_context(|| format!("{} has no `{id}`", path.display()))
        });
        Ok(Task {
            messages: openai::read_request(&json!({"messages": case["question"][0]}))?.messages,
            tools: functions.iter().map(convert::tool).collect::<Result<_>>()?,
            data: json!({
                "category": category,
                "ground_truth": answer.transpose()?,
                "function": functions,
            }),
            group: Some(category.to_owned()),
            pair: None,
            id,
        })
    };
    read_records(&folder.join(file_name(category)))?
        .iter()
        .map(|record| record.read(task))
        .collect()
}

fn open(options: &Options) -> Result<Arc<dyn Suite>> {
    let Some(folder) = options.get::<PathBuf>("data")? else {
        refuse!(
            "bfcl needs --set data=DIR, the folder bfcl_eval/data of \
             github.com/ShishirPatil/gorilla"
        )
    };
    let mut categories = options.subset("category", &CATEGORIES)?;
    categories.retain(|category| {
        options.text("category").is_some() || folder.join(file_name(category)).exists()
    });
    if categories.is_empty() {
        refuse!(
            "--set data={}: it has no file such as {}",
            folder.display(),
            file_name(CATEGORIES[0])
        );
    }
    // The categories take turns, so that --limit samples them all.
    let mut tasks = Vec::new();
    for category in categories {
        tasks.extend(read_category(&folder, category)?.into_iter().enumerate());
    }
    tasks.sort_by_key(|(index, _)| *index);
    Ok(Bfcl::with(
        tasks.into_iter().map(|(_, task)| task).collect(),
    ))
}

fn functions(task: &Task) -> &[Value] {
    alternatives(&task.data["function"])
}

fn answers(task: &Task) -> &[Value] {
    task.data["ground_truth"]
        .as_array()
        .map_or(&[], Vec::as_slice)
}

fn wants_any_call(task: &Task) -> bool {
    task.data["category"] == "live_relevance"
}

impl Bfcl {
    fn with(tasks: Vec<Task>) -> Arc<dyn Suite> {
        Arc::new(Self {
            about: ENTRY.about("v4".into()),
            tasks,
        })
    }

    fn expectation(task: &Task) -> ExpectedCalls {
        let call = |(name, parameters): (&String, _)| {
            (
                name.clone(),
                convert::matcher(schema_of(functions(task), name), &json!(parameters)),
            )
        };
        let free = if wants_any_call(task) {
            task.tools.iter().map(|tool| tool.name.clone()).collect()
        } else {
            Vec::new()
        };
        ExpectedCalls {
            calls: answers(task).iter().filter_map(parts).map(call).collect(),
            free,
            needs_a_call: wants_any_call(task),
        }
    }
}

impl Suite for Bfcl {
    fn about(&self) -> &SuiteInfo {
        &self.about
    }

    fn tasks(&self) -> &[Task] {
        &self.tasks
    }

    fn toolbox<'a>(&'a self, _: &'a Task) -> Box<dyn Toolbox + 'a> {
        Box::new(Recorder)
    }

    /// Calls count whether or not they fit their schema, since BFCL's checker never asks.
    fn score(&self, task: &Task, transcript: &Transcript) -> Result<Score> {
        let calls: Vec<&ToolCall> = transcript.calls().collect();
        let readable = calls.iter().all(|call| call.malformed.is_none());
        let verdict = match (
            task.data["ground_truth"].is_null(),
            wants_any_call(task),
            readable && !calls.is_empty(),
        ) {
            (true, true, true) => Ok("it made a call"),
            (true, false, false) => Ok("it made no call that can be read"),
            (true, false, true) => Err("it made a call, and no tool is relevant".to_owned()),
            (_, _, false) => Err("it made no call that can be read".to_owned()),
            (false, _, true) => checker::check(functions(task), answers(task), &calls)
                .map(|()| "it made the expected calls")
                .map_err(|fault| fault.reason),
        };
        Ok(Score::new(
            verdict.is_ok(),
            verdict.map_or_else(|why| why, str::to_owned),
        ))
    }

    fn expected(&self, task: &Task) -> Result<Option<ExpectedCalls>> {
        Ok(Some(Self::expectation(task)))
    }

    /// Such as 5.0 for an integer, which JSON Schema allows.
    // Older programs call it by this name.
    fn objection(&self, task: &Task, transcript: &Transcript) -> Option<Finding> {
        self.explain_failure(task, transcript)
    }

    fn explain_failure(&self, task: &Task, transcript: &Transcript) -> Option<Finding> {
        let calls: Vec<&ToolCall> = transcript.calls().collect();
        let (call, key, class) = checker::check(functions(task), answers(task), &calls)
            .err()?
            .argument?;
        let finding = Location::root().key(&key).finding(
            class,
            "is refused by BFCL's checker",
            calls[call].arguments.get(&key),
        );
        Some(Finding {
            call: Some(call),
            tool: calls[call].name.clone(),
            ..finding
        })
    }

    fn flaw(&self, task: &Task) -> Option<String> {
        answers(task)
            .iter()
            .filter_map(parts)
            .find_map(|(name, parameters)| {
                let schema = schema_of(functions(task), name);
                let unusable = |key: &&str| {
                    schema["properties"].get(key).is_none()
                        || parameters
                            .get(*key)
                            .is_none_or(|all| alternatives(all).is_empty())
                };
                needed(schema, parameters)
                    .find(unusable)
                    .map(|key| format!("BFCL needs `{key}`, and accepts no value for it"))
            })
    }

    fn save(&self) -> Result<String> {
        Ok(String::new())
    }

    fn wrong_answers(&self, task: &Task) -> Result<Vec<(&'static str, Vec<Reply>)>> {
        Ok(expect::wrong_answers(task, &Self::expectation(task)))
    }
}
