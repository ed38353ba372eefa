//! One episode, as the page's viewer shows it.

use edgeval_models::chat::{Message, ToolCall};
use serde_json::{Value, json};

use super::expected::Expectations;
use super::shapes::Shapes;
use super::{ids, marked};
use crate::analysis::FindingKind;
use crate::report::views::show::ending;
use crate::store::StoredEpisode;
use crate::types::Finding;

pub fn transcript(
    episode: &StoredEpisode,
    mut expectations: Expectations,
    shapes: &mut Shapes,
) -> Value {
    let findings = &episode.diagnosis.findings;
    let mut numbers = 0..;
    let mut call = |call: &ToolCall, is_own: bool| {
        let number = if is_own { numbers.next() } else { None };
        let own: Vec<(usize, &Finding)> = findings
            .iter()
            .enumerate()
            .filter(|(_, it)| is_own && it.call == number)
            .collect();
        let (shown, _) = episode.as_the_model_had_it();
        let written = number.and_then(|number| shown.calls().nth(number));
        let written = written.filter(|written| *written != call);
        let expected = number.and_then(|number| expectations.by_call.remove(&number));
        json!({
            "name": call.name,
            "expected": expected.filter(|_| !own.is_empty()),
            "written": written.map(|it| json!(it.arguments).to_string()),
            "runs": marked::runs(call, &own),
            "findings": own.iter().map(|it| it.0).collect::<Value>(),
        })
    };
    let mut message = |message: &Message, is_own: bool| match message {
        Message::System { content } => json!({"role": "system", "text": content}),
        Message::User { content } => json!({"role": "user", "text": content}),
        Message::Tool(result) => {
            json!({
                "role": "tool",
                "name": result.name,
                "text": result.content,
                "refused": result.is_error,
            })
        }
        Message::Assistant(reply) => {
            let calls: Value = reply.calls.iter().map(|one| call(one, is_own)).collect();
            json!({
                "role": "assistant",
                "text": reply.text,
                "reasoning": reply.reasoning,
                "calls": calls,
            })
        }
    };
    let transcript = &episode.transcript;
    let messages: Value = transcript
        .messages
        .iter()
        .enumerate()
        .map(|(at, one)| message(one, at >= transcript.given))
        .collect();
    let sub_agents: Value = transcript
        .errands
        .iter()
        .map(|it| {
            it.messages
                .iter()
                .map(|one| message(one, false))
                .collect::<Value>()
        })
        .collect();
    let finding = |finding: &Finding| {
        let shape = finding.call.and_then(|call| shapes.of_call(episode, call));
        json!({
            "text": finding.to_string(),
            "class": finding.class,
            "mistake": ids::mistake(&FindingKind::of(finding)),
            "shape": shape,
            "field": shape.and_then(|shape| shapes.field(shape, finding)),
        })
    };
    json!({
        "reason": episode.reason,
        "ending": ending(episode),
        "messages": messages,
        "subAgents": sub_agents,
        "turnEnds": expectations.turn_ends,
        "judgement": transcript.judgement,
        "findings": findings.iter().map(finding).collect::<Value>(),
    })
}
