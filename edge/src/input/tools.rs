//! A user's tools in whichever form they keep them, and the same document with the tools changed.

use anyhow::{Result, bail};
use edgeval_models::bad_input;
use edgeval_models::chat::{Tool, openai};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tracing::{info, warn};

use crate::text::terminal_safe;

/// The keys under which a request, a response or an SDK keeps its list of tools.
const HOLDERS: [&str; 5] = [
    "tools",
    "result",
    "functions",
    "functionDeclarations",
    "function_declarations",
];

/// The objects that a tool without arguments may have.
const BESIDE_A_SCHEMA: [&str; 6] = [
    "_meta",
    "annotations",
    "cache_control",
    "outputSchema",
    "response",
    "responseJsonSchema",
];

/// How one provider or protocol writes a list of tools.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ToolForm {
    #[default]
    OpenAi,
    /// That of OpenAI's Responses API, which has no `function` around the fields.
    Responses,
    /// Just a name, a description and `parameters`.
    Functions,
    Anthropic,
    Gemini,
    Mcp,
}

impl ToolForm {
    /// `pointer` is the entry's place in its document.
    fn of(entry: &Value, pointer: &str) -> Self {
        let has = |key: &str| entry.get(key).is_some();
        if has("function") {
            Self::OpenAi
        } else if has("inputSchema") {
            Self::Mcp
        } else if has("input_schema") {
            Self::Anthropic
        } else if pointer.to_lowercase().contains("declarations") || has("parametersJsonSchema") {
            Self::Gemini
        } else if has("type") {
            Self::Responses
        } else {
            Self::Functions
        }
    }

    fn write_tool(self, tool: &Tool) -> Value {
        let schema_key = match self {
            Self::OpenAi => return openai::write_tool(tool),
            Self::Anthropic => "input_schema",
            Self::Mcp => "inputSchema",
            Self::Responses | Self::Functions | Self::Gemini => "parameters",
        };
        let mut entry = json!({"name": tool.name, "description": tool.description});
        entry[schema_key] = tool.parameters.clone();
        if self == Self::Responses {
            entry["type"] = json!("function");
        }
        entry
    }
}

/// Tools, with the document that they came in.
pub struct ToolSet {
    document: Value,
    /// Each tool, after the JSON pointer to its entry.
    entries: Vec<(String, Tool)>,
}

/// Whether the provider runs this tool itself, as it does a web search, so that it has no schema.
pub fn is_built_in(entry: &Value) -> bool {
    let has = |key: &str| entry.get(key).is_some();
    let fields = entry.as_object().into_iter().flatten();
    let mut values = fields
        .map(|(_, it)| it)
        .filter(|it| !it.is_null())
        .peekable();
    match entry["type"].as_str() {
        _ if ["function", "parameters", "input_schema", "inputSchema"]
            .into_iter()
            .any(has) =>
        {
            false
        }
        Some(kind) => kind != "function" && kind != "object",
        // Gemini's are like `{"googleSearch": {}}`.
        None => values.peek().is_some() && values.all(Value::is_object),
    }
}

/// Gemini's Python SDK writes null for every keyword that is not set.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(entries) => entries.retain(|_, value| {
            drop_nulls(value);
            !value.is_null()
        }),
        _ => {}
    }
}

/// A schema under a key that no form has must not pass for a tool without arguments.
fn read_entry(entry: &Value) -> Result<Tool> {
    let tool = openai::read_tool(entry)?;
    let fields = entry.get("function").unwrap_or(entry).as_object();
    let others = fields.into_iter().flatten();
    let others = Vec::from_iter(
        others.filter(|(key, it)| it.is_object() && !BESIDE_A_SCHEMA.contains(&key.as_str())),
    );
    if let Some((key, _)) = others.first()
        && others.iter().all(|(_, it)| **it != tool.parameters)
    {
        bail!("it has `{key}`, but no `parameters`, `input_schema` or `inputSchema`");
    }
    Ok(tool)
}

fn find_entries(value: &Value, pointer: String, found: &mut Vec<String>) {
    let is_holder = |key: &&str| value[*key].is_array() || value[*key].is_object();
    if let Value::Array(items) = value {
        for (index, item) in items.iter().enumerate() {
            find_entries(item, format!("{pointer}/{index}"), found);
        }
    } else if let Some(key) = HOLDERS.into_iter().find(is_holder) {
        find_entries(&value[key], format!("{pointer}/{key}"), found);
    } else if is_built_in(value) {
        let entry: String = value.to_string().chars().take(60).collect();
        info!("{} has no schema, and is left out", terminal_safe(&entry));
    } else {
        found.push(pointer);
    }
}

/// Gemini's `parameters` takes only OpenAPI's subset of JSON Schema.
fn needs_json_schema(schema: &Value) -> bool {
    let text = schema.to_string();
    let beyond = [
        "\"null\"",
        "\"$ref\"",
        "\"const\"",
        "\"additionalProperties\"",
    ];
    let mut enums = text.split("\"enum\":[").skip(1);
    beyond.iter().any(|it| text.contains(it)) || enums.any(|it| !it.starts_with('"'))
}

fn replace_tool(entry: &mut Value, form: ToolForm, old: &Tool, new: &Tool) {
    let holder = match form {
        ToolForm::OpenAi => &mut entry["function"],
        _ => entry,
    };
    let Some(fields) = holder.as_object_mut() else {
        return;
    };
    if new.description != old.description {
        fields.insert("description".into(), json!(new.description));
    }
    let is_schema = |key: &&String| fields[*key] == old.parameters && *key != "outputSchema";
    let Some(mut key) = fields.keys().find(is_schema).cloned() else {
        return;
    };
    let has_changed = new.parameters != old.parameters;
    if form == ToolForm::Gemini
        && key == "parameters"
        && has_changed
        && needs_json_schema(&new.parameters)
    {
        fields.shift_remove(&key);
        key = "parametersJsonSchema".into();
    }
    fields.insert(key, new.parameters.clone());
    let provider = match form {
        ToolForm::Anthropic => "anthropic",
        _ => "openai",
    };
    let is_refused = || (new.schema().strict_refusals().iter()).any(|it| it.provider == provider);
    if fields.get("strict") == Some(&json!(true)) && has_changed && is_refused() {
        fields.insert("strict".into(), json!(false));
        warn!(
            "`{}` is written with `strict` off, since a strict mode would refuse its new schema",
            terminal_safe(&new.name)
        );
    }
}

impl ToolSet {
    /// Finds the tools in a list, a request, a server's answer or a single tool. `name` is for
    /// messages.
    pub fn read(name: &str, mut document: Value) -> Result<Self> {
        let mut pointers = Vec::new();
        find_entries(&document, String::new(), &mut pointers);
        let mut entries = Vec::new();
        for (number, pointer) in (1..).zip(pointers) {
            let Some(entry) = document.pointer_mut(&pointer) else {
                continue;
            };
            if entry["parameters"].get("any_of") == Some(&Value::Null) {
                drop_nulls(entry);
            }
            let tool =
                read_entry(entry).map_err(|error| bad_input!("{name}, tool {number}: {error}"))?;
            entries.push((pointer, tool));
        }
        if entries.is_empty() {
            return Err(bad_input!("{name} has no tools").into());
        }
        Ok(Self { document, entries })
    }

    /// Tools that came in no document of their own.
    pub fn written(name: &str, tools: &[Tool], form: ToolForm) -> Result<Self> {
        let list: Value = tools.iter().map(|tool| form.write_tool(tool)).collect();
        match form {
            ToolForm::Gemini => Self::read(name, json!([{"functionDeclarations": list}])),
            _ => Self::read(name, list),
        }
    }

    /// One name may come several times, as in a suite whose tasks each have their own tools.
    pub fn tools(&self) -> impl Iterator<Item = &Tool> {
        self.entries.iter().map(|(_, tool)| tool)
    }

    pub fn form(&self) -> ToolForm {
        let (pointer, _) = &self.entries[0];
        let entry = self.document.pointer(pointer).unwrap_or(&Value::Null);
        ToolForm::of(entry, pointer)
    }

    /// The document with each tool's schema and description changed, and all else as it was.
    pub fn changed(&self, change: impl Fn(&Tool) -> Tool) -> Value {
        let mut document = self.document.clone();
        for (pointer, tool) in &self.entries {
            if let Some(entry) = document.pointer_mut(pointer) {
                replace_tool(entry, ToolForm::of(entry, pointer), tool, &change(tool));
            }
        }
        document
    }
}
