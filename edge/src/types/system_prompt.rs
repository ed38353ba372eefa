//! A system prompt that a sweep gives to every task.

use edgeval_models::chat::Message;
use edgeval_models::digest::sha256;
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SystemPrompt {
    /// Its file's name, which is no part of a key.
    pub name: String,
    /// The hash of `text` and `replaces`. An imported row has only this.
    pub sha256: String,
    #[serde(default)]
    text: String,
    /// Whether it takes the place of a task's own, which it otherwise follows.
    #[serde(default)]
    replaces: bool,
}

impl SystemPrompt {
    /// `None` where it would change nothing.
    pub fn new(name: String, text: &str, replaces: bool) -> Option<Self> {
        let text = text.replace("\r\n", "\n").trim().to_owned();
        (replaces || !text.is_empty()).then(|| Self {
            name,
            sha256: sha256(json!([text, replaces]).to_string()),
            text,
            replaces,
        })
    }

    /// One of which only the name and the hash are known.
    pub fn imported(name: String, sha256: String) -> Self {
        Self {
            name,
            sha256,
            text: String::new(),
            replaces: false,
        }
    }

    /// A task's messages, with this prompt.
    pub fn apply(&self, messages: &[Message]) -> Vec<Message> {
        let (own, rest) = match messages {
            [Message::System { content }, rest @ ..] => (content.as_str(), rest),
            _ => ("", messages),
        };
        let content = if self.replaces || own.is_empty() {
            self.text.clone()
        } else {
            format!("{own}\n\n{}", self.text)
        };
        let system = (!content.is_empty()).then_some(Message::System { content });
        system.into_iter().chain(rest.to_vec()).collect()
    }
}
