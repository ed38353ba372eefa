//! Tasks that are written from tools' schemas alone.

mod request;

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use anyhow::Result;
use edgeval_models::chat::{Tool, openai};
use edgeval_models::random::{Random, derive, hash_text};
use edgeval_models::schema::{Sampler, Schema};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use self::request::{Statement, in_words};
use super::options::MAX_TASKS;
use super::user::{check_tools, find_tool};
use super::{Options, SuiteEntry, user};
use crate::error::refuse;
use crate::input::ToolForm;
use crate::types::ExpectedValue;

/// The key of a line that says in which form the tools were given, for `tune` to write them so.
pub const FORM_KEY: &str = "tools_form";
/// The fewest tasks by default, which leaves `tune` 50 to confirm on.
const DEFAULT_TASKS: usize = 100;
const DEFAULT_DISTRACTORS: usize = 3;
/// One task in so many needs no call.
const NO_CALL_EVERY: usize = 10;
/// A tool has no new calls left after so many repeats in a row.
const MAX_REPEATS: usize = 30;

/// Only for its options.
const ENTRY: SuiteEntry = SuiteEntry {
    name: "generate",
    options: &[
        ("tasks", "how many"),
        ("seed", "which ones"),
        ("distractors", "the other tools in each task"),
        ("tools", "only those of these names"),
    ],
    ..user::ENTRY
};

#[derive(Deserialize)]
pub struct Words {
    openings: Vec<String>,
    no_call: Vec<String>,
    pub reword: String,
}

pub static WORDS: LazyLock<Words> = LazyLock::new(|| {
    toml::from_str(edgeval_prompts::generate::WORDS).expect("the tests read these words")
});

pub struct GenerateOptions {
    tasks: Option<usize>,
    pub seed: u64,
    distractors: usize,
    names: Option<Vec<String>>,
}

pub struct GeneratedTask {
    pub id: String,
    pub request: String,
    /// What the request must go on saying, in whatever words.
    pub values: Vec<String>,
    /// The model that reworded the request, if one did.
    pub reworded_by: Option<String>,
    /// The tool's name and its arguments.
    pub call: Option<(String, Map<String, Value>)>,
    tools: Arc<[Tool]>,
}

pub struct Generated {
    pub tasks: Vec<GeneratedTask>,
    /// What no task covers, and why.
    pub gaps: Vec<String>,
}

/// The calls that have been made for one tool.
struct Calls<'a> {
    tool: &'a Tool,
    sampler: Sampler<'a>,
    made: Vec<Map<String, Value>>,
    seen: HashSet<String>,
    is_exhausted: bool,
}

impl GenerateOptions {
    /// Reads the `--set` options.
    pub fn parse(settings: &[String]) -> Result<Self> {
        let options = Options::share_out(&[&ENTRY], settings, true)?.remove(0);
        let tasks = options.text("tasks").map(|_| options.count("tasks", 1));
        let names = |list: &str| list.split(',').map(|it| it.trim().to_owned()).collect();
        Ok(Self {
            tasks: tasks.transpose()?,
            seed: options.get("seed")?.unwrap_or(0),
            distractors: options.get("distractors")?.unwrap_or(DEFAULT_DISTRACTORS),
            names: options.text("tools").map(names),
        })
    }
}

impl GeneratedTask {
    /// The line of a `.jsonl` suite.
    pub fn to_line(&self, form: ToolForm) -> Value {
        let expected = self.call.iter().map(|(name, arguments)| {
            let arguments = ExpectedValue::literal(&json!(arguments)).to_json();
            json!({"name": name, "arguments": arguments})
        });
        let mut line = json!({
            "id": self.id,
            "group": self.call.as_ref().map_or("no call", |(name, _)| name),
            "messages": [{"role": "user", "content": self.request}],
            "expect": expected.collect::<Value>(),
            "tools": self.tools.iter().map(openai::write_tool).collect::<Value>(),
        });
        if form != ToolForm::OpenAi {
            line[FORM_KEY] = json!(form);
        }
        if let Some(model) = &self.reworded_by {
            line["reworded_by"] = json!(model);
        }
        line
    }
}

impl Calls<'_> {
    fn has_more_to_cover(&self) -> bool {
        !self.is_exhausted && (self.made.is_empty() || self.sampler.has_pending())
    }

    /// Adds a call unlike the others, and says whether there was one.
    fn add(&mut self) -> bool {
        let attempts = std::iter::from_fn(|| self.sampler.next_call());
        let is_new = |call: &Map<String, Value>| self.seen.insert(json!(call).to_string());
        let call = attempts.take(MAX_REPEATS).find(is_new);
        self.is_exhausted = call.is_none();
        self.made.extend(call);
        !self.is_exhausted
    }

    fn gaps(&self) -> Vec<String> {
        const NO_VALUE: &str = "no valid value could be made";
        const NO_ROOM: &str = "it needs more tasks";
        let name = &self.tool.name;
        if self.made.is_empty() {
            let why = if self.is_exhausted { NO_VALUE } else { NO_ROOM };
            return vec![format!("{name}: {why}")];
        }
        let gap = |(place, was_tried)| {
            let why = if was_tried { NO_VALUE } else { NO_ROOM };
            format!("{name} {place}: {why}")
        };
        self.sampler.uncovered().map(gap).collect()
    }
}

/// Gives the `wanted` tools a call each in turn, until there are `limit` in all. Returns how many.
fn add_in_turn(all: &mut [Calls], limit: usize, wanted: impl Fn(&Calls) -> bool) -> usize {
    let mut count = all.iter().map(|calls| calls.made.len()).sum();
    while count < limit && all.iter().any(&wanted) {
        for calls in all.iter_mut().filter(|it| wanted(it)) {
            if count < limit && calls.add() {
                count += 1;
            }
        }
    }
    count
}

/// Makes the calls, those that cover the schemas first. Returns how many tasks are to have none.
fn add_calls(all: &mut [Calls], asked: Option<usize>) -> usize {
    let limit = asked.unwrap_or(MAX_TASKS);
    let reserved = usize::from(limit > all.len());
    let covering = add_in_turn(all, limit - reserved, |it| it.has_more_to_cover());
    let enough = covering + covering.div_ceil(NO_CALL_EVERY - 1);
    let tasks = asked.unwrap_or(enough.clamp(DEFAULT_TASKS, MAX_TASKS));
    let wordings = WORDS.no_call.iter().filter(|it| it.contains("{tool}"));
    let possible = (wordings.count() * all.len()).min(tasks - covering);
    let without_call = (tasks / NO_CALL_EVERY).max(reserved).min(possible);
    let with_call = add_in_turn(all, tasks - without_call, |it| !it.is_exhausted);
    // Tools that have few different calls must not leave a suite of little but small talk.
    without_call.min(with_call.div_ceil(NO_CALL_EVERY - 1))
}

/// The tools that were asked for and can be used, in an order that the seed fixes.
fn usable(tools: &[Tool], options: &GenerateOptions, gaps: &mut Vec<String>) -> Result<Vec<Tool>> {
    for name in options.names.iter().flatten() {
        if let Err(error) = find_tool(tools, name) {
            refuse!("--set tools: {error}");
        }
    }
    let is_asked = |tool: &&Tool| (options.names.iter()).all(|it| it.contains(&tool.name));
    let mut usable = Vec::new();
    for tool in tools.iter().filter(is_asked) {
        match check_tools(std::slice::from_ref(tool)) {
            Ok(()) => usable.push(tool.clone()),
            Err(error) => gaps.push(format!("{}: {error:#}", tool.name)),
        }
    }
    usable.sort_by_cached_key(|tool| derive(options.seed, hash_text(&tool.name)));
    Ok(usable)
}

fn task_with_call(
    calls: &Calls,
    index: usize,
    tools: &Arc<[Tool]>,
    random: &mut Random,
) -> GeneratedTask {
    let name = &calls.tool.name;
    let action = in_words(name, tools.iter().map(|it| &*it.name));
    let opening = WORDS.openings[random.below(WORDS.openings.len())].replace("{tool}", &action);
    let statement = Statement::of(&calls.made[index], calls.tool.schema().root());
    GeneratedTask {
        id: format!("{name}/{}", index + 1),
        request: [vec![opening], statement.sentences].concat().join(" "),
        values: statement.values,
        reworded_by: None,
        call: Some((name.clone(), calls.made[index].clone())),
        tools: tools.clone(),
    }
}

/// The requests that need no call with these tools, each once.
fn small_talk(tools: &[Tool], random: &mut Random) -> Vec<String> {
    let mut requests = Vec::new();
    for tool in tools {
        let action = in_words(&tool.name, tools.iter().map(|it| &*it.name));
        requests.extend(WORDS.no_call.iter().map(|it| it.replace("{tool}", &action)));
    }
    requests.sort();
    requests.dedup();
    requests.sort_by_cached_key(|_| random.bits());
    requests
}

/// Tools are offered in fixed sets. So a tool's place in its set says nothing of whether it is
/// wanted, and a local model reads each set only once.
fn write_tasks(
    all: &[Calls],
    without_call: usize,
    options: &GenerateOptions,
) -> Vec<GeneratedTask> {
    let size = options.distractors.saturating_add(1).min(all.len());
    let sets = all.len().div_ceil(size);
    let mut random = Random::new(options.seed);
    let mut tasks = Vec::new();
    let mut numbers = 1..;
    for (set, own) in all.chunks(size).enumerate() {
        // The last set is filled up from the first.
        let offered = all.iter().cycle().skip(set * size).take(size);
        let tools: Arc<[Tool]> = offered.map(|calls| calls.tool.clone()).collect();
        let mut of_set = Vec::new();
        for calls in own {
            let indexes = 0..calls.made.len();
            of_set.extend(indexes.map(|at| task_with_call(calls, at, &tools, &mut random)));
        }
        let share = (set..without_call).step_by(sets).count();
        let requests = small_talk(&tools, &mut random).into_iter().take(share);
        of_set.extend(
            requests
                .zip(&mut numbers)
                .map(|(request, number)| GeneratedTask {
                    id: format!("no-call-{number}"),
                    request,
                    values: Vec::new(),
                    reworded_by: None,
                    call: None,
                    tools: tools.clone(),
                }),
        );
        of_set.sort_by_cached_key(|_| random.bits());
        tasks.extend(of_set);
    }
    tasks
}

/// The same tools and options always give the same tasks. Each tool must have a name of its own.
pub fn generate(tools: &[Tool], options: &GenerateOptions) -> Result<Generated> {
    let mut gaps = Vec::new();
    let tools = usable(tools, options, &mut gaps)?;
    let schemas: Vec<Arc<Schema>> = tools.iter().map(Tool::schema).collect();
    let mut all = Vec::new();
    for (tool, schema) in tools.iter().zip(&schemas) {
        all.push(Calls {
            tool,
            sampler: Sampler::new(schema, derive(options.seed, hash_text(&tool.name))),
            made: Vec::new(),
            seen: HashSet::new(),
            is_exhausted: false,
        });
    }
    let without_call = add_calls(&mut all, options.tasks);
    gaps.extend(all.iter().flat_map(Calls::gaps));
    if all.iter().all(|calls| calls.made.is_empty()) {
        refuse!("no task can be made of these tools: {}", gaps.join("; "));
    }
    let tasks = write_tasks(&all, without_call, options);
    if let Some(asked) = options.tasks.filter(|asked| *asked > tasks.len()) {
        let made = tasks.len();
        gaps.push(format!(
            "{asked} tasks: these tools give only {made} different ones"
        ));
    }
    Ok(Generated { tasks, gaps })
}
