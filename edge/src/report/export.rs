//! One episode as one JSON object.

use edgeval_models::chat::{Message, Reply, openai};
use edgeval_models::json::joined;
use serde_json::{Value, json};

use super::rows::describe;
use crate::store::Stored;

pub const FORMAT_VERSION: u32 = 1;

/// The fields that identify an episode and give its verdict.
pub fn summary(episode: &Stored) -> Value {
    let identity = json!({"episode": episode.key, "suite": episode.suite.name, "variant": episode.suite.variant, "task": episode.task.id});
    let verdict = json!({
        "seed": episode.seed,
        "repeat": episode.repeat,
        "passed": episode.passed,
        "errored": episode.transcript.ending.is_outage(),
        "ending": episode.transcript.ending.name(),
        "reason": episode.reason,
        "marks": episode.marks,
    });
    joined(joined(identity, describe(&episode.setup)), verdict)
}

fn reply(reply: &Reply) -> Value {
    let malformed = reply.calls.iter().enumerate().filter_map(|(at, call)| Some((at, &call.malformed.as_ref()?.error)));
    let (places, errors): (Vec<_>, Vec<_>) = malformed.unzip();
    json!({"raw": reply.raw, "finish": reply.finish, "usage": reply.usage, "parse_errors": errors, "malformed_calls": places})
}

pub fn whole(episode: &Stored) -> Value {
    let Stored { suite, task, transcript, diagnosis, cost, .. } = episode;
    let is_refusal = |at: &usize| matches!(&transcript.messages[*at], Message::Tool(result) if result.is_error);
    let version = json!({"format_version": FORMAT_VERSION, "suite_version": suite.version});
    let details = json!({
        "given": transcript.given,
        "refusals": (0..transcript.messages.len()).filter(is_refusal).collect::<Value>(),
        "replies": transcript.replies().map(reply).collect::<Value>(),
        "sub_agents": transcript.errands.iter().map(|it| openai::write_conversation(&it.messages, &[])["messages"].take()).collect::<Value>(),
        "judgement": transcript.judgement,
        "task_data": task.data,
        "group": task.group,
        "pair": task.pair,
        "position": episode.position,
        "baseline": suite.baseline,
        "superseded": episode.superseded,
        "findings": diagnosis.findings,
        "misfiled": diagnosis.misfiled.is_some(),
        "diagnosis": {"calls": diagnosis.calls, "expected": diagnosis.expected, "misfiled": diagnosis.misfiled},
        "schema_losses": episode.schema_losses,
        "usage": transcript.usage(),
        "seconds": cost.seconds,
        "joules": cost.joules,
        "dollars": cost.dollars,
        "run": episode.run,
    });
    [version, openai::write_conversation(&transcript.messages, episode.tools()), details]
        .into_iter()
        .fold(summary(episode), joined)
}
