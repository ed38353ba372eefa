//! One episode as one JSON object.

use edgeval_models::openai::{self, BadCalls};
use serde_json::{Value, json};

use super::joined;
use super::rows::describe;
use crate::store::Stored;

const FORMAT_VERSION: u32 = 1;

/// The fields that identify an episode and give its verdict.
pub fn summary(episode: &Stored) -> Value {
    let identity = json!({"episode": episode.key, "suite": episode.suite.name, "variant": episode.suite.variant, "task": episode.task.id});
    let verdict = json!({
        "seed": episode.seed,
        "repeat": episode.repeat,
        "passed": episode.passed,
        "errored": episode.passed.is_none(),
        "ending": episode.transcript.ending.name(),
        "reason": episode.reason,
    });
    joined(joined(identity, describe(&episode.setup)), verdict)
}

pub fn whole(episode: &Stored) -> Value {
    let transcript = &episode.transcript;
    let reply = |reply: &edgeval_models::chat::Reply| {
        let errors: Vec<_> =
            reply.calls.iter().filter_map(|call| call.malformed.as_ref()).map(|malformed| &malformed.error).collect();
        json!({"raw": reply.raw, "finish": reply.finish, "usage": reply.usage, "parse_errors": errors})
    };
    let details = json!({
        "format_version": FORMAT_VERSION,
        "suite_version": episode.suite.version,
        "messages": transcript.messages.iter().map(|message| openai::write_message(message, BadCalls::AsWritten)).collect::<Value>(),
        "tools": episode.task.tools.iter().map(openai::write_tool).collect::<Value>(),
        "replies": transcript.replies().map(reply).collect::<Value>(),
        "task_data": episode.task.data,
        "group": episode.task.group,
        "superseded": episode.superseded,
        "findings": episode.diagnosis.findings,
        "misfiled": episode.diagnosis.misfiled.is_some(),
        "schema_losses": episode.schema_losses,
        "usage": transcript.usage(),
        "seconds": episode.cost.seconds,
        "joules": episode.cost.joules,
        "run": episode.run,
    });
    joined(summary(episode), details)
}
