//! Reading a stored reply again from its raw text, after a correction to a parser.

use crate::chat::{Finish, Malformed, Reply, Settings, Tool, ToolCall};
use crate::format::{self, Format, Parsed};
use crate::{Origin, remote};

/// The reply as it would be read today. `None` if the model would not have given it at all, so that
/// it has to be asked again. A call that is new has no id.
pub fn reread(
    origin: &Origin,
    settings: &Settings,
    tools: &[Tool],
    reply: &Reply,
) -> Option<Reply> {
    match origin {
        Origin::Remote { provider, .. } => remote::reread(provider, tools, reply.clone()),
        Origin::Local { call_format, .. } => match (format::by_name(call_format), &reply.raw) {
            (Ok(format), Some(raw)) => reread_local(format, settings, tools, reply, raw),
            _ => Some(reply.clone()),
        },
        Origin::Scripted { .. } | Origin::Imported { .. } => Some(reply.clone()),
    }
}

/// Whether a stored row names a setting that its model is now known to ignore.
pub fn has_ignored_settings(origin: &Origin, settings: &Settings) -> bool {
    matches!(origin, Origin::Remote { model, .. } if remote::ignores_any(model, settings))
}

fn reread_local(
    format: &dyn Format,
    settings: &Settings,
    tools: &[Tool],
    reply: &Reply,
    raw: &str,
) -> Option<Reply> {
    if settings.constrained && breaks_grammar(format, reply, raw) {
        return None;
    }
    // No correction bears on a call that was read.
    if reply.calls.iter().any(|call| call.malformed.is_none()) {
        return Some(reply.clone());
    }
    // The prompt is not stored. If it opened a thought, the reply's reasoning shows that.
    let lead = match format.thinking() {
        Some([open, _]) if reply.reasoning.is_some() && !raw.contains(open) => open,
        _ => "",
    };
    let stop = match reply.finish {
        Finish::Stop => format.stops()[0],
        _ => "",
    };
    let parsed = format::parse_with_tools(format, &format!("{lead}{raw}{stop}"), tools);
    // In raw text, a marker that the model spelt out looks like the marker itself. So a call that
    // is still in the reply's text was never one.
    let is_spelt_out = format
        .syntax()
        .opener
        .is_some_and(|it| reply.text.contains(it));
    let was_malformed = !reply.calls.is_empty();
    if is_spelt_out || was_malformed == parsed.error.is_some() {
        return Some(reply.clone());
    }
    Some(Reply {
        text: parsed.text.clone(),
        calls: calls(parsed, raw, lead),
        ..reply.clone()
    })
}

fn calls(mut parsed: Parsed, raw: &str, lead: &str) -> Vec<ToolCall> {
    let Some(mut error) = parsed.error else {
        let call = |call: format::Call| ToolCall {
            name: call.name,
            arguments: call.arguments,
            ..ToolCall::default()
        };
        return parsed.calls.into_iter().map(call).collect();
    };
    error.position = error.position.saturating_sub(lead.len());
    vec![ToolCall {
        name: parsed.calls.pop().unwrap_or_default().name,
        malformed: Some(Malformed {
            raw: raw.into(),
            error,
        }),
        ..ToolCall::default()
    }]
}

/// Whether a call in the brace syntax has what only an older grammar allowed: a run of spaces, or
/// a key that the parser cannot read.
fn breaks_grammar(format: &dyn Format, reply: &Reply, raw: &str) -> bool {
    let syntax = format.syntax();
    let (Some(opener), Some(closer), Some(quote)) = (syntax.opener, syntax.closer, syntax.quote)
    else {
        return false;
    };
    let has_run_of_spaces = |call: &str| {
        let call = call.split(closer).next().unwrap_or_default();
        call.split(quote).step_by(2).any(|outside_strings| {
            let mut runs = outside_strings.split(|it: char| !it.is_ascii_whitespace());
            runs.any(|run| run.len() > 1 || run.contains(['\t', '\r']))
        })
    };
    let is_unreadable = reply.finish == Finish::Stop && format::parse(format, raw).error.is_some();
    is_unreadable || raw.split(opener).skip(1).any(has_run_of_spaces)
}
