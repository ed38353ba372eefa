//! One episode as one JSON object.

use std::io::Write;

use anyhow::Result;
use edgeval_models::chat::{Message, Reply, openai};
use edgeval_models::json::joined;
use serde_json::{Value, json};

use super::FORMAT_VERSION;
use crate::analysis::{Filter, episode_summary};
use crate::store::{Store, StoredEpisode};
use crate::text::json_safe;
use crate::types::Transcript;

fn reply(reply: &Reply) -> Value {
    let malformed = reply
        .calls
        .iter()
        .enumerate()
        .filter_map(|(at, call)| Some((at, &call.malformed.as_ref()?.error)));
    let (places, errors): (Vec<_>, Vec<_>) = malformed.unzip();
    json!({
        "raw": reply.raw,
        "finish": reply.finish,
        "usage": reply.usage,
        "parse_errors": errors,
        "malformed_calls": places,
    })
}

/// The conversation as the model had it, under a rewrite.
fn shown(transcript: &Transcript) -> Value {
    let own = |it: &Transcript| openai::write_conversation(&it.messages, &it.tools);
    let sub_agents: Value = transcript.errands.iter().map(own).collect();
    joined(own(transcript), json!({"sub_agents": sub_agents}))
}

pub fn whole(episode: &StoredEpisode) -> Value {
    let StoredEpisode {
        suite,
        task,
        transcript,
        diagnosis,
        cost,
        ..
    } = episode;
    let is_refusal =
        |at: &usize| matches!(&transcript.messages[*at], Message::Tool(result) if result.is_error);
    let version = json!({"format_version": FORMAT_VERSION, "suite_version": suite.version});
    let sub_agents: Value = transcript
        .errands
        .iter()
        .map(|it| openai::write_conversation(&it.messages, &[])["messages"].take())
        .collect();
    let details = json!({
        "given": transcript.given,
        "refusals": (0..transcript.messages.len()).filter(is_refusal).collect::<Value>(),
        "replies": transcript.replies().map(reply).collect::<Value>(),
        "sub_agents": sub_agents,
        "judgement": transcript.judgement,
        "task_data": task.data,
        "group": task.group,
        "pair": task.pair,
        "position": episode.position,
        "baseline": suite.baseline,
        "superseded": episode.superseded,
        "findings": diagnosis.findings,
        "misfiled": diagnosis.misfiled.is_some(),
        "diagnosis": {
            "calls": diagnosis.calls,
            "expected": diagnosis.expected,
            "misfiled": diagnosis.misfiled,
        },
        "schema_losses": episode.schema_losses,
        "usage": transcript.usage(),
        "seconds": cost.seconds,
        "joules": cost.joules,
        "dollars": cost.dollars,
        "outage_dollars": episode.provenance.outage_dollars,
        "served": episode.provenance.served,
        "timings": episode.provenance.timings,
        "scorer_revision": episode.provenance.scorer_revision,
        "run": episode.run,
    });
    let shown = episode.shown.as_ref().map(shown);
    [
        version,
        openai::write_conversation(&transcript.messages, episode.tools()),
        details,
        json!({"shown": shown}),
    ]
    .into_iter()
    .fold(episode_summary(episode), joined)
}

/// Writes a line for each episode that the filter admits.
pub fn write_all(store: &Store, filter: &Filter, out: &mut dyn Write) -> Result<()> {
    filter.check(store)?;
    store.visit_keys(|key| {
        let episode = store.load(key)?;
        if filter.admits(&episode.suite, &episode.setup) {
            write_line(&episode, out)?;
        }
        Ok(())
    })
}

fn write_line(episode: &StoredEpisode, out: &mut dyn Write) -> Result<()> {
    Ok(writeln!(out, "{}", json_safe(&whole(episode).to_string()))?)
}

/// Writes a line for each episode that no longer counts.
pub fn write_set_aside(store: &Store, out: &mut dyn Write) -> Result<()> {
    store.visit_set_aside(|episode| write_line(&episode, out))
}
