//! The shapes in which conversations are logged or published, each read into OpenAI's.

use std::borrow::Cow;
use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use edgeval_models::json::{self, items, quote_long_integers, string};
use edgeval_models::schema::{Schema, simplify_schema};
use regex::Regex;
use serde_json::{Map, Value, json};

use crate::input::{is_built_in, parse_records};
use crate::text::pattern;

static TOOLS: LazyLock<Regex> = LazyLock::new(|| block("tools"));
static CALL: LazyLock<Regex> = LazyLock::new(|| block("tool_call"));
static RESPONSE: LazyLock<Regex> = LazyLock::new(|| block("tool_response"));

/// Messages and tools in OpenAI's form.
pub struct Conversation {
    pub messages: Vec<Value>,
    pub tools: Vec<Value>,
}

/// Reads one record. Some shapes keep JSON inside strings.
#[derive(Clone, Copy)]
pub struct Reader {
    /// Whether integers of over 64 bits in those strings become strings themselves.
    pub is_exact: bool,
}

fn block(tag: &str) -> Regex {
    pattern(&format!(r"(?s)<{tag}>\s*(.*?)\s*</{tag}>"))
}

fn contents<'t>(block: &Regex, text: &'t str) -> Vec<&'t str> {
    let found = block.captures_iter(text);
    found.filter_map(|it| Some(it.get(1)?.as_str())).collect()
}

/// Whether a record has an assistant's turn, in any of the shapes.
pub fn has_answer(record: &Value) -> bool {
    items(&record["messages"]).any(|message| message["role"] == "assistant")
        || record["conversations"].is_array()
        || (record["query"].is_string() && !record["answers"].is_null())
}

/// A Hermes system prompt without its tools and its rules on syntax, which are the template's to
/// give.
fn without_tool_rules(system: &str) -> String {
    static SENTENCE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?s).*?(\. |\n|$)"));
    static ON_SYNTAX: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?i)</?tool|json (object|schema)"));
    let system = TOOLS.replace_all(system, "\n<tools>\n");
    let system = system.replace(" \n<tools>\n ", " <tools> ");
    let system = CALL.replace_all(&system, "<tool_call>");
    let sentences = SENTENCE.find_iter(&system).map(|it| it.as_str());
    let kept: String = sentences.filter(|it| !ON_SYNTAX.is_match(it)).collect();
    kept.trim().into()
}

/// xLAM's parameters are a map from each name to its Python type, with no object around them.
fn schema_of_parameters(parameters: &Map<String, Value>) -> Value {
    static REMARK: LazyLock<Regex> = LazyLock::new(|| pattern(r",\s*(optional|default).*"));
    let mut properties = Map::new();
    let mut required = Vec::new();
    for (name, parameter) in parameters {
        let mut field = parameter.as_object().cloned().unwrap_or_default();
        let written = parameter["type"].as_str().unwrap_or_default();
        let is_optional = REMARK.is_match(written) || field.contains_key("default");
        let is_required = field.shift_remove("required").and_then(|it| it.as_bool());
        if is_required.unwrap_or(!is_optional) {
            required.push(name);
        }
        field.insert("type".into(), json!(REMARK.replace(written, "")));
        // A type such as `Callable` says nothing that can be checked.
        if Schema::of(&json!({"properties": {name: field}}))
            .check()
            .is_err()
        {
            field.shift_remove("type");
        }
        properties.insert(name.clone(), field.into());
    }
    let schema = json!({"type": "object", "properties": properties, "required": required});
    // This gives the types JSON Schema's names.
    simplify_schema(&schema).unwrap_or(schema)
}

impl Reader {
    /// JSON objects, whether they are given as they are or in a string.
    fn objects(self, what: &str, value: &Value) -> Result<Vec<Value>> {
        let text = match value {
            Value::Null => return Ok(Vec::new()),
            Value::Array(items) => return Ok(items.clone()),
            Value::String(text) if self.is_exact => quote_long_integers(text),
            Value::String(text) => Cow::Borrowed(text.as_str()),
            _ => bail!("{what} must be a list"),
        };
        let records = parse_records(what, &text)?;
        Ok(records.into_iter().map(|record| record.value).collect())
    }

    fn openai(self, record: &Value) -> Result<Conversation> {
        let messages = record["messages"].as_array();
        let tools = record.get("tools").filter(|it| !it.is_null());
        let tools = tools.unwrap_or(&record["functions"]);
        Ok(Conversation {
            messages: messages.context("`messages` is missing")?.clone(),
            tools: self.objects("`tools`", tools)?,
        })
    }

    fn xlam(self, record: &Value) -> Result<Conversation> {
        let mut tools = self.objects("`tools`", &record["tools"])?;
        for tool in &mut tools {
            let is_map = |it: &&Map<String, Value>| it.values().all(Value::is_object);
            if let Some(parameters) = tool["parameters"].as_object().filter(is_map) {
                tool["parameters"] = schema_of_parameters(parameters);
            }
        }
        let calls = self.objects("`answers`", &record["answers"])?;
        Ok(Conversation {
            messages: vec![
                json!({"role": "user", "content": record["query"]}),
                json!({"role": "assistant", "tool_calls": calls}),
            ],
            tools,
        })
    }

    fn sharegpt_turn(self, turn: &Value) -> Result<Value> {
        let text = turn["value"].as_str().context("a turn has no `value`")?;
        let role = match string(&turn["from"]).as_str() {
            "system" => "system",
            "human" | "user" => "user",
            "gpt" | "assistant" => "assistant",
            "tool" | "observation" => "tool",
            "function_call" => {
                let calls = self.objects("a `function_call`", &turn["value"])?;
                return Ok(json!({"role": "assistant", "tool_calls": calls}));
            }
            other => bail!("a turn is from `{other}`, and not from system, human, gpt or tool"),
        };
        Ok(json!({"role": role, "content": text, "weight": turn["weight"]}))
    }

    fn sharegpt(self, record: &Value) -> Result<Conversation> {
        let turns = items(&record["conversations"]).map(|turn| self.sharegpt_turn(turn));
        Ok(Conversation {
            messages: turns.collect::<Result<_>>()?,
            tools: self.objects("`tools`", &record["tools"])?,
        })
    }

    /// Gives a reply all of its calls under `tool_calls`, wherever they were written.
    fn gather_calls(self, reply: &mut Value) -> Result<()> {
        static UNREAD: LazyLock<Regex> = LazyLock::new(|| {
            pattern(r"<\|?(tool_call|function_?call|start_function_call|python_tag)|\[TOOL_CALLS]")
        });
        if items(&reply["tool_calls"]).next().is_some() {
            return Ok(());
        }
        if reply["function_call"].is_object() {
            reply["tool_calls"] = json!([reply["function_call"].take()]);
            return Ok(());
        }
        let text = reply["content"].as_str().unwrap_or_default().to_owned();
        let mut calls = Vec::new();
        for call in contents(&CALL, &text) {
            calls.extend(self.objects("a `<tool_call>`", &json!(call))?);
        }
        let rest = CALL.replace_all(&text, "");
        if let Some(opener) = UNREAD.find(&rest) {
            bail!(
                "a reply has a call that cannot be read, from `{}`",
                opener.as_str()
            );
        }
        if !calls.is_empty() {
            reply["content"] = json!(rest.trim());
            reply["tool_calls"] = calls.into();
        }
        Ok(())
    }

    /// Takes tools, calls and results out of Hermes's tags, which files of any shape may have.
    fn untag(self, mut message: Value, tools: &mut Vec<Value>) -> Result<Vec<Value>> {
        let text = message["content"].as_str().unwrap_or_default().to_owned();
        let role = string(&message["role"]);
        if role == "assistant" {
            self.gather_calls(&mut message)?;
        } else if role == "system" && text.contains("<tools>") {
            if tools.is_empty() {
                *tools = self.objects("`<tools>`", &json!(contents(&TOOLS, &text).concat()))?;
            }
            message["content"] = json!(without_tool_rules(&text));
            return Ok(Vec::from_iter(
                Some(message).filter(|it| it["content"] != ""),
            ));
        } else if text.trim_start().starts_with("<tool_response>") {
            let result = |it| json!({"role": "tool", "content": response_content(it)});
            return Ok(contents(&RESPONSE, &text).into_iter().map(result).collect());
        }
        Ok(vec![message])
    }

    pub fn read(self, record: &Value) -> Result<Conversation> {
        let Conversation {
            messages: mut written,
            mut tools,
        } = if record["conversations"].is_array() {
            self.sharegpt(record)?
        } else if record["query"].is_string() && record["messages"].is_null() {
            self.xlam(record)?
        } else {
            self.openai(record)?
        };
        if let Some(system) = record["system"].as_str().filter(|it| !it.is_empty()) {
            written.insert(0, json!({"role": "system", "content": system}));
        }
        let mut messages = Vec::new();
        for message in written {
            messages.extend(self.untag(message, &mut tools)?);
        }
        messages.dedup_by(join_replies);
        tools.retain(|tool| !is_built_in(tool));
        Ok(Conversation { messages, tools })
    }
}

/// What the tool said, out of Hermes's `{name, content}`.
fn response_content(response: &str) -> String {
    let parsed = json::parse(response).unwrap_or_default();
    match &parsed["content"] {
        _ if !parsed["name"].is_string() => response.into(),
        Value::Null => response.into(),
        Value::String(text) => text.clone(),
        content => content.to_string(),
    }
}

/// Some logs give one turn's words and each of its calls a message of their own. Adds the later
/// message to the earlier if it is such a call, and says whether it did.
fn join_replies(later: &mut Value, earlier: &mut Value) -> bool {
    let are_replies = later["role"] == "assistant" && earlier["role"] == "assistant";
    if !are_replies || items(&later["tool_calls"]).next().is_none() {
        return false;
    }
    let calls = items(&earlier["tool_calls"]).chain(items(&later["tool_calls"]));
    earlier["tool_calls"] = calls.cloned().collect();
    earlier["weight"] = later["weight"].take();
    if let Some(more) = later["content"].as_str().filter(|it| !it.is_empty()) {
        let text = format!("{}\n{more}", string(&earlier["content"]));
        earlier["content"] = json!(text.trim_start());
    }
    true
}
