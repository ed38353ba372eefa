//! Replies for scripted agents to give.

use edgeval_models::chat::{Reply, Request, ToolCall};
use serde_json::Value;

/// What a scripted agent replies to each request.
pub type Script = Box<dyn Fn(&Request) -> Reply + Send + Sync>;

/// A reply with only this text.
pub fn say(text: &str) -> Reply {
    Reply {
        text: text.to_owned(),
        ..Reply::default()
    }
}

/// A reply with only this call.
pub fn call(name: &str, arguments: Value) -> Reply {
    let arguments = if let Value::Object(arguments) = arguments {
        arguments
    } else {
        Default::default()
    };
    Reply {
        calls: vec![ToolCall {
            name: name.to_owned(),
            arguments,
            ..ToolCall::default()
        }],
        ..Reply::default()
    }
}

/// Gives these replies in turn, then stops.
pub fn in_turn(replies: Vec<Reply>) -> Script {
    Box::new(move |request| {
        replies
            .get(request.draw.turn as usize)
            .cloned()
            .unwrap_or_else(|| say("Done."))
    })
}
