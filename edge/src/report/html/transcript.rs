//! One episode, as the page's viewer shows it.

use edgeval_models::chat::{Message, ToolCall};
use serde_json::{Value, json};

use super::marked;
use super::shapes::Shapes;
use crate::diagnose::Finding;
use crate::report::show::ending;
use crate::store::Stored;

pub fn transcript(episode: &Stored, shapes: &mut Shapes) -> Value {
    let (findings, mut numbers) = (&episode.diagnosis.findings, 0..);
    let mut call = |call: &ToolCall, is_own: bool| {
        let number = if is_own { numbers.next() } else { None };
        let own: Vec<(usize, &Finding)> =
            findings.iter().enumerate().filter(|(_, it)| is_own && it.call == number).collect();
        json!({"name": call.name, "runs": marked::runs(call, &own), "findings": own.iter().map(|it| it.0).collect::<Value>()})
    };
    let message = |(at, message): (usize, &Message)| match message {
        Message::System { content } => json!({"role": "system", "text": content}),
        Message::User { content } => json!({"role": "user", "text": content}),
        Message::Tool(result) => {
            json!({"role": "tool", "name": result.name, "text": result.content, "refused": result.is_error})
        }
        Message::Assistant(reply) => {
            let calls: Value = reply.calls.iter().map(|one| call(one, at >= episode.transcript.given)).collect();
            json!({"role": "assistant", "text": reply.text, "reasoning": reply.reasoning, "calls": calls})
        }
    };
    let finding = |finding: &Finding| {
        let shape = finding.call.and_then(|call| shapes.of_call(episode, call));
        json!({"text": finding.to_string(), "shape": shape, "field": shape.and_then(|shape| shapes.field(shape, finding))})
    };
    json!({
        "reason": episode.reason,
        "ending": ending(episode),
        "messages": episode.transcript.messages.iter().enumerate().map(message).collect::<Value>(),
        "findings": findings.iter().map(finding).collect::<Value>(),
    })
}
