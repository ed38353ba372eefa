//! An episode from before a correction, as it would be today if the model wrote the same.

use edgeval_models::chat::{Finish, Message, Reply, Request, ToolCall, ToolResult};
use edgeval_models::reread::reread;

use super::episode::{ending_after, validate_call};
use crate::store::StoredEpisode;
use crate::suite::user::{NOT_TEXT, turns};
use crate::types::{Ending, Recorder, ToolError, Transcript, Turn};

/// How the harness's own refusals of a call's arguments start.
const SCHEMA_REFUSAL: &str = "Error: $";

fn is_same_call(old: &ToolCall, new: &ToolCall) -> bool {
    old.malformed.is_some() == new.malformed.is_some()
        && (old.malformed.is_some() || (&old.name, &old.arguments) == (&new.name, &new.arguments))
}

/// Whether the model would be told of its calls what it was told then.
fn is_answered_alike(
    episode: &StoredEpisode,
    turn: &Turn,
    reply: &Reply,
    is_sub_agent: bool,
) -> bool {
    let is_alike = |((old, result), new): ((&ToolCall, Option<&ToolResult>), &ToolCall)| {
        let Some(result) = result.filter(|_| !is_sub_agent) else {
            return is_same_call(old, new);
        };
        let is_checked_alike = match validate_call(new, &episode.task.tools) {
            Ok(()) => !(result.is_error && result.content.starts_with(SCHEMA_REFUSAL)),
            Err(_) => result.is_error,
        };
        // It may have stood for a resource, whose text is now passed on.
        let hid_something = episode.suite.is_users() && result.content.contains(NOT_TEXT);
        is_same_call(old, new) && is_checked_alike && !hid_something
    };
    turn.reply.calls.len() == reply.calls.len() && turn.calls().zip(&reply.calls).all(is_alike)
}

/// The only reply of an episode, and the harness's answers to its calls.
fn answered_anew(episode: &StoredEpisode, before: &[Message], mut reply: Reply) -> Vec<Message> {
    let request = Request {
        messages: before.to_vec(),
        ..Request::default()
    };
    let mut results = Vec::new();
    for (index, call) in reply.calls.iter_mut().enumerate() {
        if call.id.is_empty() {
            call.id = request.call_id(index);
        }
        let (content, is_error) = match validate_call(call, &episode.task.tools) {
            Ok(()) => (Recorder::ANSWER.into(), false),
            Err(ToolError::Refused(why) | ToolError::Outage(why)) => (why, true),
        };
        results.push(Message::Tool(ToolResult {
            call_id: call.id.clone(),
            name: call.name.clone(),
            content,
            is_error,
        }));
    }
    [request.messages, vec![Message::Assistant(reply)], results].concat()
}

fn conversation(
    episode: &StoredEpisode,
    old: &Transcript,
    is_sub_agent: bool,
) -> Option<Transcript> {
    let setup = &episode.setup;
    let is_one_reply =
        turns::is_one_reply(&episode.suite, &episode.task) && old.ending != Ending::OutOfTurns;
    let mut new = old.clone();
    let mut last_finish = None;
    for turn in old.turns() {
        // A reply that fills the context ends an episode at once.
        if last_finish == Some(Finish::ContextFull) {
            return None;
        }
        let reply = reread(
            &setup.model.origin,
            &setup.settings,
            &episode.task.tools,
            turn.reply,
        )?;
        last_finish = Some(reply.finish.clone());
        if is_answered_alike(episode, &turn, &reply, is_sub_agent) {
            new.messages[turn.before.len()] = Message::Assistant(reply);
        } else if is_one_reply && !is_sub_agent {
            new.messages = answered_anew(episode, turn.before, reply);
        } else {
            return None;
        }
    }
    if let (Some(finish), Ending::Answered | Ending::Stopped { .. }) = (last_finish, &old.ending) {
        new.ending = ending_after(finish);
    }
    Some(new)
}

/// Whether the replies that were written for rewritten tools still hold the same calls.
fn is_read_alike(episode: &StoredEpisode, shown: &Transcript) -> bool {
    let setup = &episode.setup;
    shown.with_sub_agents().all(|own| {
        own.replies().all(|old| {
            let new = reread(&setup.model.origin, &setup.settings, &own.tools, old);
            new.is_some_and(|new| new.calls == old.calls && new.finish == old.finish)
        })
    })
}

/// The transcript with its replies read again from their raw text. `None` if the episode would have
/// gone on differently, so that only the model can say how it ends.
pub fn transcript(episode: &StoredEpisode) -> Option<Transcript> {
    if let Some(shown) = &episode.shown {
        return is_read_alike(episode, shown).then(|| episode.transcript.clone());
    }
    let mut transcript = conversation(episode, &episode.transcript, false)?;
    for sub_agent in &mut transcript.errands {
        *sub_agent = conversation(episode, sub_agent, true)?;
    }
    Some(transcript)
}
