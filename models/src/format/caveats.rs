//! Finds by experiment what a template does that could harm a result.

use serde_json::json;

use super::Prompter;
use super::prompter::question;
use crate::chat::{Message, Reply, ToolCall, ToolResult};

/// Words that no template has of its own.
const ARGUMENT: &str = "argument4f1c";
const RESULT: &str = "result4f1c";

impl Prompter {
    /// The prompt after one call and its result. A template that fails on those needs no warning.
    fn after_a_call(&self) -> Option<String> {
        let call = ToolCall {
            id: "call_0".into(),
            name: "tool".into(),
            arguments: json!({"key": ARGUMENT}).as_object()?.clone(),
            malformed: None,
        };
        let result = ToolResult {
            call_id: call.id.clone(),
            name: call.name.clone(),
            content: RESULT.into(),
            is_error: false,
        };
        let reply = Reply {
            calls: vec![call],
            ..Reply::default()
        };
        let mut messages = Vec::from(question());
        messages.extend([Message::Assistant(reply), Message::Tool(result)]);
        self.fill(&messages, &[], None).ok()
    }

    pub(super) fn fails_on_thinking(&self) -> bool {
        let fails = |reasoning: Option<&str>| {
            let reply = Message::Assistant(Reply {
                text: "!".into(),
                reasoning: reasoning.map(String::from),
                ..Reply::default()
            });
            let messages = [question(), [reply], question()].concat();
            self.fill(&messages, &[], None).is_err()
        };
        fails(Some("hm")) && !fails(None)
    }

    pub(super) fn shows_past_calls(&self) -> bool {
        self.after_a_call().is_none_or(|it| it.contains(ARGUMENT))
    }

    /// An earlier release left past calls out where this one puts them in.
    pub(crate) fn corrections(&self) -> u32 {
        u32::from(self.replays_calls)
    }

    /// What a user should know once a conversation has calls in it.
    pub(crate) fn history_caveat(&self) -> Option<&'static str> {
        let prompt = self.after_a_call()?;
        if !prompt.contains(ARGUMENT) {
            Some("the chat template drops past calls, so the model cannot see what it has called")
        } else if !prompt.contains(RESULT) {
            Some("the chat template drops tools' results, so the model never sees them")
        } else {
            self.replays_calls.then_some(
                "the chat template drops past calls, so they are written into the text of their \
                 turns",
            )
        }
    }

    /// What a user should know if the template tells the model the date.
    pub(crate) fn date_caveat(&self) -> Option<String> {
        const MAX_QUOTED: usize = 80;
        let prompt = self.fill(&question(), &[], None).ok()?;
        let year = super::template::TODAY.format("%Y").to_string();
        let gives_date = |line: &&str| line.contains("Today Date") || line.contains(&year);
        let line: String = prompt
            .lines()
            .find(gives_date)?
            .chars()
            .take(MAX_QUOTED)
            .collect();
        Some(format!(
            "the chat template tells the model `{line}` on every day, which may mislead it in a \
             task that gives another date; --template replaces the template"
        ))
    }
}
