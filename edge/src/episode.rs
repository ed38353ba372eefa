//! The loop between a model and a task's tools.

use edgeval_models::chat::{Draw, Finish, Message, ParseErrorKind, Request, Settings, Tool, ToolCall, ToolResult};
use edgeval_models::{Error, Model};
use serde_json::Value;

use crate::diagnose::Place;
use crate::suite::{Task, ToolError, Toolbox};
use crate::transcript::{Ending, Transcript};

/// Schema errors quoted back to the model for one call.
const MOST_COMPLAINTS: usize = 5;

pub struct Episode<'a> {
    pub task: &'a Task,
    /// As the model has settled them.
    pub settings: &'a Settings,
    pub max_turns: u32,
    pub seed: u64,
    pub repeat: u32,
}

pub struct Played {
    pub transcript: Transcript,
    /// Set where every further episode of this model, with these settings, would fail too.
    pub fatal: Option<Error>,
}

/// Lets a call through only if it parsed, names a tool and fits that tool's schema.
fn admit(call: &ToolCall, tools: &[Tool]) -> Result<(), ToolError> {
    if let Some(malformed) = &call.malformed {
        let fault = if malformed.error.kind == ParseErrorKind::Truncated { "cut off" } else { "malformed" };
        return Err(ToolError::Refused(format!("Error: the call is {fault}: {}.", malformed.error)));
    }
    let Some(tool) = tools.iter().find(|tool| tool.name == call.name) else {
        let names: Vec<&str> = tools.iter().map(|tool| tool.name.as_str()).collect();
        return Err(ToolError::Refused(format!(
            "Error: there is no tool {}. The tools are: {}.",
            call.name,
            names.join(", ")
        )));
    };
    let validator = jsonschema::validator_for(&tool.parameters)
        .map_err(|error| ToolError::Outage(format!("the schema of {} is not valid: {error}", tool.name)))?;
    let arguments = Value::Object(call.arguments.clone());
    let complaints: Vec<String> = (validator.iter_errors(&arguments).take(MOST_COMPLAINTS))
        .map(|error| format!("{}: {error}", Place::of(error.instance_path().as_str(), &arguments).at))
        .collect();
    if complaints.is_empty() { Ok(()) } else { Err(ToolError::Refused(format!("Error: {}.", complaints.join("; ")))) }
}

async fn play(
    model: &dyn Model,
    toolbox: &mut dyn Toolbox,
    request: &mut Request,
    max_turns: u32,
) -> Result<Ending, Error> {
    for turn in 0..max_turns {
        request.draw.turn = turn;
        let reply = model.reply(request).await?;
        let (calls, finish) = (reply.calls.clone(), reply.finish.clone());
        request.messages.push(Message::Assistant(reply));
        for call in &calls {
            let answer = match admit(call, &request.tools) {
                Ok(()) => toolbox.call(&call.name, &call.arguments).await,
                Err(refusal) => Err(refusal),
            };
            let (content, is_error) = match answer {
                Ok(content) => (content, false),
                Err(ToolError::Refused(why)) => (why, true),
                Err(ToolError::Outage(cause)) => return Ok(Ending::Outage { cause }),
            };
            request.messages.push(Message::Tool(ToolResult {
                call_id: call.id.clone(),
                name: call.name.clone(),
                content,
                is_error,
            }));
        }
        match finish {
            Finish::ContextFull => return Ok(Ending::ContextFull),
            _ if !calls.is_empty() && !toolbox.is_single_turn() => {}
            Finish::Stop => return Ok(Ending::Answered),
            Finish::Length => return Ok(Ending::CutOff),
            Finish::Other(reason) => return Ok(Ending::Stopped { reason }),
        }
    }
    Ok(Ending::OutOfTurns)
}

/// Plays until the model replies without a call, or has used its turns.
pub async fn run(model: &dyn Model, toolbox: &mut dyn Toolbox, episode: &Episode<'_>) -> Played {
    let Episode { task, settings, max_turns, seed, repeat } = *episode;
    let mut request = Request {
        messages: task.messages.clone(),
        tools: task.tools.clone(),
        settings: settings.clone(),
        draw: Draw { seed, task: task.id.clone(), repeat, turn: 0 },
    };
    let (ending, fatal) = match play(model, toolbox, &mut request, max_turns).await {
        Ok(ending) => (ending, None),
        Err(error) => (
            Ending::Outage { cause: error.to_string() },
            Some(error).filter(|error| matches!(error, Error::Fatal(_) | Error::Unsettled(_))),
        ),
    };
    let mut transcript = Transcript::new(request.messages, task.messages.len(), ending);
    if !matches!(transcript.ending, Ending::Outage { .. }) {
        match toolbox.close(&transcript).await {
            Ok(verdict) => transcript.verdict = verdict,
            Err(cause) => transcript.ending = Ending::Outage { cause },
        }
    }
    Played { transcript, fatal }
}
