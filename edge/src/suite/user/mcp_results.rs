//! What a model is shown of an MCP tool's result.

use edgeval_models::json;
use rmcp::model::CallToolResult;
use serde_json::{Value, json};

/// In place of an image, a sound or a file of bytes.
pub const NOT_TEXT: &str = "[content that is not text]";

fn block_text(block: &Value) -> String {
    let resource = &block["resource"];
    if let Some(text) = block["text"].as_str().or(resource["text"].as_str()) {
        return text.into();
    }
    let Some(uri) = block["uri"].as_str().or(resource["uri"].as_str()) else {
        return NOT_TEXT.into();
    };
    let words = [&block["name"], &block["description"]].map(Value::as_str);
    let words = [uri].into_iter().chain(words.into_iter().flatten());
    format!("[resource: {}]", words.collect::<Vec<_>>().join(", "))
}

/// Whether the texts already say it, as the official SDKs have them do. Those put a plain value
/// under `result`, and write a block for each item of a list.
fn is_repeated(structured: &Value, texts: &[String]) -> bool {
    let says = |text: &String, value: &Value| {
        value == text || json::parse(text).is_ok_and(|it| it == *value)
    };
    let is_said = |value: &Value| texts.iter().any(|text| says(text, value));
    let plain = match structured.as_object() {
        Some(fields) if fields.len() == 1 => fields.get("result"),
        _ => None,
    };
    let items = plain.and_then(Value::as_array);
    is_said(structured)
        || plain.is_some_and(is_said)
        || items.is_some_and(|items| {
            items.len() == texts.len() && texts.iter().zip(items).all(|(text, it)| says(text, it))
        })
}

pub fn text(result: &CallToolResult) -> String {
    let blocks = result.content.iter().map(|block| block_text(&json!(block)));
    let mut texts: Vec<String> = blocks.collect();
    if let Some(structured) = &result.structured_content
        && (texts.is_empty() || !is_repeated(structured, &texts))
    {
        texts.push(structured.to_string());
    }
    texts.join("\n")
}
