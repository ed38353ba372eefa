//! The Chat Completions form of requests, messages and responses, in both directions.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use super::{
    Finish, MAX_CALLS, Message, Reply, Request, SamplingSeed, Settings, Tool, ToolCall, ToolResult,
    Usage, in_call_order,
};
use crate::fields::Fields;
use crate::json::items;
use crate::{Result, bad_input};

const MAX_MESSAGES: usize = 20_000;
/// Between the text parts of a prompt, as llama-server and vLLM join them.
const PART_SEPARATOR: &str = "\n";
/// Where OpenAI, Anthropic, MCP and Gemini each keep a tool's schema.
const SCHEMA_KEYS: [&str; 5] = [
    "parameters",
    "input_schema",
    "inputSchema",
    "parametersJsonSchema",
    "parameters_json_schema",
];

/// What to write as the arguments of a call that could not be parsed.
#[derive(Clone, Copy, PartialEq)]
pub enum BadCalls {
    /// The raw text, for people and scorers.
    AsWritten,
    /// `{}`, for servers, which reject a history with broken JSON in it.
    Emptied,
}

/// A tool, as an item of `tools`.
pub fn write_tool(tool: &Tool) -> Value {
    json!({
        "type": "function",
        "function": {
            "name": tool.name,
            "description": tool.description,
            "parameters": tool.parameters,
        },
    })
}

fn write_call(call: &ToolCall, bad_calls: BadCalls) -> Value {
    let arguments = match &call.malformed {
        Some(malformed) if bad_calls == BadCalls::AsWritten => malformed.raw.clone(),
        _ => json!(call.arguments).to_string(),
    };
    json!({
        "id": call.id,
        "type": "function",
        "function": {"name": call.name, "arguments": arguments},
    })
}

fn write_reply(reply: &Reply, bad_calls: BadCalls) -> Value {
    let silent = reply.text.is_empty() && !reply.calls.is_empty();
    let mut message = json!({"role": "assistant", "content": (!silent).then_some(&reply.text)});
    if let Some(reasoning) = &reply.reasoning {
        message["reasoning_content"] = json!(reasoning);
    }
    if !reply.calls.is_empty() {
        message["tool_calls"] = reply
            .calls
            .iter()
            .map(|call| write_call(call, bad_calls))
            .collect();
    }
    message
}

/// A message, as an item of `messages`.
pub fn write_message(message: &Message, bad_calls: BadCalls) -> Value {
    match message {
        Message::System { content } => json!({"role": "system", "content": content}),
        Message::User { content } => json!({"role": "user", "content": content}),
        Message::Assistant(reply) => write_reply(reply, bad_calls),
        Message::Tool(result) => {
            json!({"role": "tool", "tool_call_id": result.call_id, "content": result.content})
        }
    }
}

/// A conversation as people and scorers see it.
pub fn write_conversation(messages: &[Message], tools: &[Tool]) -> Value {
    let messages: Value = messages
        .iter()
        .map(|message| write_message(message, BadCalls::AsWritten))
        .collect();
    json!({
        "messages": messages,
        "tools": tools.iter().map(write_tool).collect::<Value>(),
    })
}

/// A response that also carries the unparsed output, and the reason for any parse failure.
pub fn write_response(model: &str, reply: &Reply) -> Value {
    let finish_reason = match &reply.finish {
        Finish::Length | Finish::ContextFull => "length",
        Finish::Other(reason) => reason,
        Finish::Stop if reply.calls.is_empty() => "stop",
        Finish::Stop => "tool_calls",
    };
    let mut choice = json!({
        "index": 0,
        "message": write_reply(reply, BadCalls::AsWritten),
        "finish_reason": finish_reason,
        "raw": reply.raw,
    });
    if let Some(malformed) = reply.calls.iter().find_map(|call| call.malformed.as_ref()) {
        choice["parse_error"] = json!(malformed.error);
    }
    json!({
        "id": format!("chatcmpl-{:016x}", crate::random::hash_text(&choice.to_string())),
        "object": "chat.completion",
        "created": std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs()),
        "model": model,
        "choices": [choice],
        "usage": write_usage(reply.usage),
    })
}

fn write_usage(usage: Usage) -> Value {
    json!({
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens.saturating_add(usage.output_tokens),
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    })
}

/// `separator` goes between the parts of a list.
fn read_content(content: &Value, separator: &str) -> Result<String> {
    let text = |part: &Value| {
        part["text"]
            .as_str()
            .map(str::to_owned)
            .ok_or_else(|| bad_input!("only text content is supported, not {}", part["type"]))
    };
    match content {
        Value::Null => Ok(String::new()),
        Value::String(text) => Ok(text.clone()),
        Value::Array(parts) => {
            let texts: Vec<String> = parts.iter().map(text).collect::<Result<_>>()?;
            Ok(texts.join(separator))
        }
        _ => Err(bad_input!("`content` must be text or a list of text parts")),
    }
}

fn read_call(call: &Value) -> Result<ToolCall> {
    let function = Fields::new(call.get("function").unwrap_or(call));
    let written = match function.value("arguments") {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    let id = read_id(call, "id")?;
    Ok(ToolCall::written(id, function.need("name")?, &written))
}

/// Some servers and logs number their calls. Empty where there is none.
fn read_id(holder: &Value, key: &str) -> Result<String> {
    match &holder[key] {
        Value::Number(number) => Ok(number.to_string()),
        _ => Fields::new(holder).or(key, String::new()),
    }
}

/// Mistral's servers, and those that pass on Anthropic's blocks, give thinking as a part of
/// `content`. Gives that thinking, and the other parts.
fn split_thinking(content: &Value) -> (String, Value) {
    let Value::Array(parts) = content else {
        return (String::new(), content.clone());
    };
    let is_thought = |part: &&Value| {
        ["thinking", "redacted_thinking", "reasoning"]
            .iter()
            .any(|kind| part["type"] == *kind)
    };
    let (thoughts, others): (Vec<&Value>, Vec<&Value>) = parts.iter().partition(is_thought);
    let thinking = thoughts
        .into_iter()
        .flat_map(|part| ["thinking", "reasoning", "text"].map(|key| &part[key]))
        .filter_map(|text| read_content(text, "").ok());
    (thinking.collect(), json!(others))
}

/// An assistant message. Calls that came without an id have an empty one.
pub fn read_reply(message: &Value) -> Result<Reply> {
    let reasoning = ["reasoning_content", "reasoning"]
        .iter()
        .find_map(|key| message[key].as_str());
    let (thinking, content) = split_thinking(&message["content"]);
    let reasoning = reasoning.unwrap_or_default().to_owned() + &thinking;
    let mut calls: Vec<Value> = Fields::new(message).or("tool_calls", Vec::new())?;
    // The form from before there could be several calls.
    if calls.is_empty() && message["function_call"].is_object() {
        calls.push(message["function_call"].clone());
    }
    Ok(Reply {
        text: read_content(&content, "")?,
        reasoning: Some(reasoning).filter(|text| !text.is_empty()),
        calls: calls.iter().map(read_call).collect::<Result<_>>()?,
        ..Reply::default()
    })
}

/// A reply whose results are being read.
#[derive(Default)]
struct OpenCalls {
    /// Each call's id as it was written, which may be empty or another call's too.
    written_ids: Vec<String>,
    calls: Vec<ToolCall>,
    is_answered: Vec<bool>,
}

impl OpenCalls {
    /// Gives each of the reply's calls an id of its own, since templates find results by it.
    fn new(reply: &mut Reply, earlier: &Request) -> Self {
        let written_ids = reply.calls.iter().map(|call| call.id.clone()).collect();
        let mut taken = HashSet::new();
        for (index, call) in reply.calls.iter_mut().enumerate() {
            if call.id.is_empty() {
                call.id = earlier.call_id(index);
            }
            while !taken.insert(call.id.clone()) {
                call.id += &format!("_{}", index + 1);
            }
        }
        Self {
            written_ids,
            calls: reply.calls.clone(),
            is_answered: vec![false; reply.calls.len()],
        }
    }

    /// The call that a result with this id answers: the first of that id that has no result yet.
    fn answer(&mut self, id: &str) -> Option<&ToolCall> {
        let has_id =
            |&at: &usize| id.is_empty() || self.written_ids[at] == id || self.calls[at].id == id;
        let mut candidates = (0..self.calls.len()).filter(has_id);
        let index = match candidates.clone().find(|&at| !self.is_answered[at]) {
            None if !id.is_empty() => candidates.next_back()?,
            unanswered => unanswered?,
        };
        self.is_answered[index] = true;
        Some(&self.calls[index])
    }
}

fn read_result(message: &Value, open: &mut OpenCalls) -> Result<ToolResult> {
    let call = open
        .answer(&read_id(message, "tool_call_id")?)
        .ok_or_else(|| {
            bad_input!("this tool result answers no call of the assistant message before it")
        })?;
    let content = &message["content"];
    let content = if content.is_object() {
        content.to_string()
    } else {
        read_content(content, PART_SEPARATOR)?
    };
    Ok(ToolResult {
        call_id: call.id.clone(),
        name: call.name.clone(),
        content,
        is_error: false,
    })
}

fn read_message(message: &Value, earlier: &Request, open: &mut OpenCalls) -> Result<Message> {
    let fields = Fields::new(message);
    Ok(match fields.need::<String>("role")?.as_str() {
        "system" | "developer" | "user" if message["content"].is_null() => {
            return Err(bad_input!("`content` is missing"));
        }
        "system" | "developer" => Message::System {
            content: read_content(&message["content"], PART_SEPARATOR)?,
        },
        "user" => Message::User {
            content: read_content(&message["content"], PART_SEPARATOR)?,
        },
        "assistant" => {
            let mut reply = Reply {
                raw: fields.get("raw")?,
                ..read_reply(message)?
            };
            *open = OpenCalls::new(&mut reply, earlier);
            Message::Assistant(reply)
        }
        "tool" | "function" => Message::Tool(read_result(message, open)?),
        other => {
            return Err(bad_input!(
                "the role `{other}` is not system, developer, user, assistant or tool"
            ));
        }
    })
}

/// Reads a tool in OpenAI's, Anthropic's, Gemini's or MCP's form.
pub fn read_tool(tool: &Value) -> Result<Tool> {
    let function = Fields::new(tool.get("function").unwrap_or(tool));
    let mut parameters: Option<Map<String, Value>> = None;
    for key in SCHEMA_KEYS {
        parameters = parameters.or(function.get(key)?);
    }
    let parameters = parameters.map_or_else(
        || json!({"type": "object", "properties": {}}),
        Value::Object,
    );
    crate::schema::check_schema_size(&parameters)?;
    Ok(Tool {
        name: function.need("name")?,
        description: function.or("description", String::new())?,
        parameters,
    })
}

/// Reads the body of a request.
pub fn read_request(body: &Value) -> Result<Request> {
    let fields = Fields::new(body);
    let settings = Settings {
        temperature: fields.get("temperature")?,
        top_k: fields
            .get::<i64>("top_k")?
            .map(|count| count.max(0) as usize),
        top_p: fields.get("top_p")?,
        min_p: fields.get("min_p")?,
        max_tokens: fields
            .get("max_completion_tokens")?
            .or(fields.get("max_tokens")?),
        context: None,
        thinking: Fields::new(&body["chat_template_kwargs"]).get("enable_thinking")?,
        constrained: fields
            .value("tools")
            .as_array()
            .into_iter()
            .flatten()
            .any(|tool| tool["function"]["strict"] == true),
        effort: fields.get("reasoning_effort")?,
    };
    settings.check()?;
    let draw = SamplingSeed {
        seed: fields.or("seed", 0i128)? as u64,
        ..SamplingSeed::default()
    };
    let mut request = Request {
        settings,
        draw,
        ..Request::default()
    };
    let messages: Vec<Value> = fields.need("messages")?;
    if messages.len() > MAX_MESSAGES
        || messages
            .iter()
            .map(|it| items(&it["tool_calls"]).count())
            .sum::<usize>()
            > MAX_CALLS
    {
        return Err(bad_input!(
            "it is over the limit of {MAX_MESSAGES} messages or {MAX_CALLS} calls"
        ));
    }
    let mut open = OpenCalls::default();
    for (index, message) in messages.iter().enumerate() {
        let message = read_message(message, &request, &mut open)
            .map_err(|error| error.within(format!("messages[{index}]")))?;
        request.messages.push(message);
    }
    request.messages = in_call_order(request.messages);
    if request.messages.is_empty() {
        return Err(bad_input!("`messages` is empty"));
    }
    for (index, tool) in fields.or("tools", Vec::new())?.iter().enumerate() {
        request
            .tools
            .push(read_tool(tool).map_err(|error| error.within(format!("tools[{index}]")))?);
    }
    Ok(request)
}
