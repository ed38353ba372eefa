//! A chat log or a fine-tuning file as a suite: each of the assistant's turns is a task.

mod shapes;

use std::collections::HashSet;

use anyhow::{Result, bail};
use edgeval_models::chat::{Tool, openai};
use edgeval_models::digest::sha256;
use edgeval_models::json::{items, size};
use edgeval_models::schema::Node;
use serde_json::{Value, json};
use tracing::{info, warn};

use self::shapes::{Conversation, Reader, has_answer};
use super::tasks::{self, Shared};
use crate::error::refuse;
use crate::input::Record;
use crate::suite::long_integers::exact_expectation;
use crate::suite::options::MAX_TASKS;
use crate::text::{counted, terminal_safe};
use crate::types::{ExpectedValue, Task};

/// The key in a task's data whose value is the same for all the turns of one conversation.
pub const CONVERSATION: &str = "conversation";
/// Each task repeats the turns before it, so a long conversation grows with its square.
const MAX_BYTES: usize = 512 << 20;
const MAX_WARNINGS: usize = 20;
const HASH_DIGITS: usize = 12;

fn has_expectation(record: &Record) -> bool {
    let has = |name: &str| {
        let mut fields = record.value.as_object().into_iter().flatten();
        fields.any(|(key, _)| key.eq_ignore_ascii_case(name))
    };
    has("expect") || (has("match") && (has("target") || has("rubric")))
}

/// Whether these are conversations with their answers, and not tasks with `expect` or `target`.
pub fn is_log(records: &[Record]) -> bool {
    !records.iter().any(has_expectation) && records.iter().any(|it| has_answer(&it.value))
}

/// Whether these are a suite of either kind.
pub fn has_tasks(records: &[Record]) -> bool {
    records.iter().any(has_expectation) || is_log(records)
}

/// Takes out each null that stands for a field left out, as a strict mode writes them.
fn drop_idle_nulls(value: &mut Value, node: Node) {
    let node = node.choose(value);
    match value {
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                drop_idle_nulls(item, node.at_index(index));
            }
        }
        Value::Object(entries) => entries.retain(|key, value| {
            drop_idle_nulls(value, node.at_key(key));
            let is_idle = |field: Node| field.is_nullable() && !field.has_meaningful_null();
            !value.is_null() || node.requires(key) || !node.field(key).is_some_and(is_idle)
        }),
        _ => {}
    }
}

/// The `expect` that asks for just the calls of this message.
fn expectation(message: &Value, tools: &[Tool]) -> Result<Value> {
    let mut expected = Vec::new();
    for call in openai::read_reply(message)?.calls {
        if let Some(malformed) = call.malformed {
            let name = call.name;
            bail!(
                "the arguments of `{name}` cannot be read: {}",
                malformed.error
            );
        }
        let mut arguments = Value::Object(call.arguments);
        let tool = tasks::find(tools, &call.name)?;
        drop_idle_nulls(&mut arguments, tool.schema().root());
        let arguments = ExpectedValue::literal(&arguments).to_json();
        expected.push(json!({"name": call.name, "arguments": arguments}));
    }
    Ok(expected.into())
}

/// The message with the long integers in its arguments as strings.
fn with_exact_digits(message: &Value) -> Value {
    json!({"tool_calls": exact_expectation(message["tool_calls"].clone())})
}

/// It leaves out the order of keys, which a program that saves the file again may change.
fn digest(mut content: Value) -> String {
    content.sort_all_objects();
    sha256(content.to_string())[..HASH_DIGITS].to_owned()
}

/// One record, read in both ways.
struct Logged {
    own_id: Option<String>,
    conversation: Conversation,
    /// The same messages, with their long integers as strings.
    exact: Vec<Value>,
    tools: Vec<Tool>,
    /// The index of the user's first message.
    opening: usize,
}

impl Logged {
    fn read(record: &Value, exact: &Value) -> Result<Self> {
        let conversation = Reader { is_exact: false }.read(record)?;
        let tools = conversation.tools.iter().map(openai::read_tool);
        let tools = tools.collect::<Result<Vec<_>, _>>()?;
        tasks::check_tools(&tools)?;
        let messages = &conversation.messages;
        let Some(opening) = messages.iter().position(|it| it["role"] == "user") else {
            bail!("it has no message from a user");
        };
        Ok(Self {
            own_id: match &record["id"] {
                Value::String(id) => Some(id.clone()),
                id => id.as_number().map(ToString::to_string),
            },
            exact: Reader { is_exact: true }.read(exact)?.messages,
            conversation,
            tools,
            opening,
        })
    }

    /// The indexes of the messages that become tasks. A weight of 0 marks one as not to be learnt.
    fn turns(&self) -> Vec<usize> {
        let messages = &self.conversation.messages;
        let is_reply = |at: usize| messages[at]["role"] == "assistant";
        let is_wanted = |at: &usize| messages[*at]["weight"].as_f64() != Some(0.0);
        let turns = (self.opening + 1..messages.len()).filter(|at| is_reply(*at));
        turns
            .filter(|at| !is_reply(at - 1))
            .filter(is_wanted)
            .collect()
    }

    /// The same for the same conversation up to this message, wherever in the file it stands.
    fn digest_up_to(&self, last: usize) -> String {
        digest(json!([self.exact[..=last], self.conversation.tools]))
    }

    fn task(&self, turn: usize, digest: &str) -> Result<Task> {
        let messages = &self.conversation.messages;
        let expect = expectation(&messages[turn], &self.tools)?;
        let group = match (items(&expect).next(), messages[turn - 1]["role"] == "user") {
            (Some(_), true) => "call",
            (Some(_), false) => "call after a result",
            (None, true) => "reply",
            (None, false) => "reply after a result",
        };
        let line = json!({
            "id": self.own_id.as_ref().map_or(digest.into(), |id| format!("{id}-{digest}")),
            "messages": messages[..turn],
            "tools": self.conversation.tools,
            "expect": expect,
            "group": group,
            CONVERSATION: self.digest_up_to(self.opening),
        });
        let exact = expectation(&with_exact_digits(&self.exact[turn]), &self.tools)?;
        tasks::task(&line, &json!({"expect": exact}), &Shared::default())
    }
}

/// `exact` has the records with their long integers as strings, if they have any.
pub fn read(name: &str, records: &[Record], exact: &[Record]) -> Result<Vec<Task>> {
    let mut tasks = Vec::new();
    let mut left_out = Vec::new();
    let mut seen = HashSet::new();
    let mut bytes = 0;
    for (at, record) in records.iter().enumerate() {
        let place = &record.place;
        let logged = match Logged::read(&record.value, &exact.get(at).unwrap_or(record).value) {
            Ok(logged) => logged,
            Err(error) => {
                left_out.push(format!("{place}: {error:#}"));
                continue;
            }
        };
        let turns = logged.turns();
        bytes += turns.len() * size(&record.value) / 2;
        if bytes > MAX_BYTES || tasks.len() + turns.len() > MAX_TASKS {
            refuse!(
                "{place}: the log's turns come to over {MAX_TASKS} tasks or {} MiB; split the file",
                MAX_BYTES >> 20
            );
        }
        for (number, turn) in (1..).zip(turns) {
            let digest = logged.digest_up_to(turn);
            match seen
                .insert(digest.clone())
                .then(|| logged.task(turn, &digest))
            {
                Some(Ok(task)) => tasks.push(task),
                Some(Err(error)) => left_out.push(format!("{place}, reply {number}: {error:#}")),
                None => {}
            }
        }
    }
    if tasks.is_empty() {
        let why = left_out
            .first()
            .map_or("it has no reply to a user", |it| it);
        refuse!("{name} has no `expect`, and as a log it gives no task: {why}");
    }
    report(name, tasks.len(), &left_out);
    Ok(tasks)
}

fn report(name: &str, tasks: usize, left_out: &[String]) {
    for why in left_out.iter().take(MAX_WARNINGS) {
        warn!("{}; it is left out", terminal_safe(why));
    }
    for why in left_out.iter().skip(MAX_WARNINGS) {
        tracing::debug!("{}; it is left out", terminal_safe(why));
    }
    let rest = match left_out.len() {
        0 => String::new(),
        count @ ..=MAX_WARNINGS => format!(", with {count} left out"),
        count => format!(", with {count} left out (--verbose names them all)"),
    };
    let tasks = counted(tasks, "task");
    info!("{} is read as a log: {tasks}{rest}", terminal_safe(name));
}
