//! The loop between a model and a task's tools.

use edgeval_models::chat::{
    Finish, ParseErrorKind, Request, SamplingSeed, Settings, Tool, ToolCall,
};
use edgeval_models::schema::Rewrite;
use edgeval_models::{Error, Model, Receipt};
use serde_json::{Value, json};

use super::dialogue::Dialogue;
use super::latency::{self, Stopwatch};
use crate::types::{
    Ending, HarnessSettings, SubAgentTask, Task, Timing, ToolError, Toolbox, Transcript,
};

/// Schema errors quoted back to the model for one call.
const MAX_COMPLAINTS: usize = 5;
const MAX_SUB_AGENTS: u32 = 100;
/// Sub-agent n (from 1) numbers its turns from n times this. The turn number is part
/// of the sampling seed, so each sub-agent gets its own random stream.
pub const SUB_AGENT_TURNS: u32 = 1 << 24;
/// Context tokens reserved for the reply, when checking whether a task fits.
const RESERVED_REPLY_TOKENS: usize = 512;

/// One attempt at a task, about to be played.
pub struct Episode<'a> {
    /// The task.
    pub task: &'a Task,
    /// The generation settings, after the model has applied its defaults and limits.
    pub settings: &'a Settings,
    /// Replies that the model may give, each time that the user speaks.
    pub max_turns: u32,
    /// The seed of the sampling noise.
    pub seed: u64,
    /// Which attempt it is, from 0.
    pub repeat: u32,
}

/// An episode that has been played, and not yet scored.
pub struct Played {
    /// All that was said.
    pub transcript: Transcript,
    /// Set where every further episode of this model, with these settings, would fail too.
    pub fatal: Option<Error>,
}

/// What an episode leaves beside its transcript.
#[derive(Default)]
pub(super) struct Trace<'a> {
    /// Set where the episode has the model to itself, and its latency is to be measured.
    pub stopwatch: Option<&'a Stopwatch>,
    pub timings: Vec<Timing>,
    /// What a server said beside each reply.
    pub receipts: Vec<Receipt>,
    /// The conversation as the model had it, where its tools were rewritten.
    pub shown: Option<Transcript>,
}

/// Lets a call through only if it parsed, names a tool and fits that tool's schema.
pub(super) fn validate_call(call: &ToolCall, tools: &[Tool]) -> Result<(), ToolError> {
    if let Some(malformed) = &call.malformed {
        let fault = if malformed.error.kind == ParseErrorKind::Truncated {
            "cut off"
        } else {
            "malformed"
        };
        return Err(ToolError::Refused(format!(
            "Error: the call is {fault}: {}.",
            malformed.error
        )));
    }
    let Some(tool) = tools.iter().find(|tool| tool.name == call.name) else {
        let names: Vec<&str> = tools.iter().map(|tool| tool.name.as_str()).collect();
        return Err(ToolError::Refused(format!(
            "Error: there is no tool {}. The tools are: {}.",
            call.name,
            names.join(", ")
        )));
    };
    let complaints = tool
        .schema()
        .complaints(&Value::Object(call.arguments.clone()), MAX_COMPLAINTS);
    let complaints = complaints.map_err(|error| {
        ToolError::Outage(format!("the schema of {} is not valid: {error}", tool.name))
    })?;
    if complaints.is_empty() {
        Ok(())
    } else {
        Err(ToolError::Refused(format!(
            "Error: {}.",
            complaints.join("; ")
        )))
    }
}

/// The ending of an episode whose last reply has this finish.
pub(super) fn ending_after(finish: Finish) -> Ending {
    match finish {
        Finish::Stop => Ending::Answered,
        Finish::Length => Ending::CutOff,
        Finish::ContextFull => Ending::ContextFull,
        Finish::Other(reason) => Ending::Stopped { reason },
    }
}

/// One episode, with the conversations of its sub-agents.
struct EpisodeRunner<'a> {
    model: &'a dyn Model,
    toolbox: &'a mut dyn Toolbox,
    rewrite: Rewrite,
    sub_agents: Vec<Transcript>,
    /// The same as the model had them, under a rewrite.
    shown_sub_agents: Vec<Transcript>,
    stopwatch: Option<&'a Stopwatch>,
    timings: &'a mut Vec<Timing>,
    receipts: &'a mut Vec<Receipt>,
}

impl EpisodeRunner<'_> {
    /// The sub-agent's report, or why there is none.
    async fn delegate(
        &mut self,
        sub_agent: SubAgentTask,
        parent: &Request,
    ) -> Result<Result<String, ToolError>, Error> {
        let SubAgentTask {
            messages,
            tools,
            max_turns,
        } = sub_agent;
        let started = self.sub_agents.len() as u32;
        if started == MAX_SUB_AGENTS {
            return Ok(Err(ToolError::Refused(format!(
                "Error: there can be no more than {MAX_SUB_AGENTS} sub-agents."
            ))));
        }
        let draw = SamplingSeed {
            turn: (started + 1) * SUB_AGENT_TURNS,
            ..parent.draw.clone()
        };
        let request = Request {
            messages,
            tools,
            settings: parent.settings.clone(),
            draw,
        };
        let mut dialogue = Dialogue::new(request, self.rewrite);
        let ended = Box::pin(self.converse(&mut dialogue, max_turns)).await;
        let ending = ended.clone().unwrap_or_else(|error| Ending::Outage {
            cause: error.to_string(),
        });
        let (transcript, shown) = dialogue.finish(ending);
        let report = transcript
            .replies()
            .last()
            .map(|reply| reply.text.clone())
            .unwrap_or_default();
        self.sub_agents.push(transcript);
        self.shown_sub_agents.extend(shown);
        Ok(match ended? {
            Ending::Answered => Ok(report),
            Ending::Outage { cause } => Err(ToolError::Outage(cause)),
            other => Ok(format!(
                "{report}\n[The sub-agent did not finish: {}.]",
                other.name().replace('_', " ")
            )
            .trim_start()
            .into()),
        })
    }

    async fn converse(&mut self, dialogue: &mut Dialogue, max_turns: u32) -> Result<Ending, Error> {
        for turn in (dialogue.request.draw.turn..).take(max_turns as usize) {
            dialogue.request.draw.turn = turn;
            let (reply, receipt) =
                latency::ask(self.model, &dialogue.request, self.stopwatch, self.timings).await;
            self.receipts.push(receipt);
            let reply = reply?;
            let finish = reply.finish.clone();
            let calls = dialogue.add_reply(reply);
            let goes_on = !calls.is_empty() && !self.toolbox.is_single_turn();
            for mut received in calls {
                let call = &received.call;
                let answer = match (
                    received.refusal.take(),
                    self.toolbox.sub_agent_task(&call.name, &call.arguments),
                ) {
                    (Some(refusal), _) => Err(refusal),
                    (None, Some(sub_agent)) => self.delegate(sub_agent, &dialogue.request).await?,
                    (None, None) => self.toolbox.call(&call.name, &call.arguments).await,
                };
                let (content, is_error) = match answer {
                    Ok(content) => (content, false),
                    Err(ToolError::Refused(why)) => (why, true),
                    Err(ToolError::Outage(cause)) => return Ok(Ending::Outage { cause }),
                };
                dialogue.add_result(received, content, is_error);
            }
            if finish == Finish::ContextFull || !goes_on {
                return Ok(ending_after(finish));
            }
        }
        Ok(Ending::OutOfTurns)
    }

    /// Converses until the user has no more to say, or the model fails to finish an answer.
    async fn converse_with_user(
        &mut self,
        dialogue: &mut Dialogue,
        max_turns: u32,
    ) -> Result<Ending, Error> {
        loop {
            let ending = self.converse(dialogue, max_turns).await?;
            if ending != Ending::Answered {
                return Ok(ending);
            }
            let Some(follow_up) = self.toolbox.follow_up() else {
                return Ok(ending);
            };
            dialogue.add_follow_up(follow_up);
            dialogue.request.draw.turn += 1;
        }
    }

    /// Runs the conversation, but ends it as unfit if the text that the task requires
    /// reading exceeds the context. A local model's tokens are counted up front; with a
    /// served model, the overflow shows only when the server reports a full context.
    async fn converse_if_fit(
        &mut self,
        dialogue: &mut Dialogue,
        max_turns: u32,
    ) -> Result<Ending, Error> {
        let Some(material) = self.toolbox.material() else {
            return self.converse_with_user(dialogue, max_turns).await;
        };
        let request = &dialogue.request;
        let needs = self.model.count_tokens(&format!(
            "{}{material}",
            json!([request.messages, request.tools])
        ));
        if let Some((needs, context)) = needs
            .zip(request.settings.context)
            .filter(|(needs, context)| needs + RESERVED_REPLY_TOKENS > *context)
        {
            let cause = format!(
                "the task needs about {} tokens, and the context has {context}",
                needs + RESERVED_REPLY_TOKENS
            );
            return Ok(Ending::Unfit { cause });
        }
        Ok(match self.converse_with_user(dialogue, max_turns).await? {
            Ending::ContextFull if needs.is_none() => Ending::Unfit {
                cause: "the task filled the server's context".into(),
            },
            other => other,
        })
    }
}

/// Plays until the model replies without a call, or has used its turns.
pub async fn run(model: &dyn Model, toolbox: &mut dyn Toolbox, episode: &Episode<'_>) -> Played {
    let harness = HarnessSettings::default();
    run_traced(model, toolbox, episode, &harness, &mut Trace::default()).await
}

/// The same, with the harness's rewrite and system prompt.
pub(super) async fn run_traced(
    model: &dyn Model,
    toolbox: &mut dyn Toolbox,
    episode: &Episode<'_>,
    harness: &HarnessSettings,
    trace: &mut Trace<'_>,
) -> Played {
    let Episode {
        task,
        settings,
        max_turns,
        seed,
        repeat,
    } = *episode;
    let request = Request {
        messages: match &harness.system {
            Some(system) => system.apply(&task.messages),
            None => task.messages.clone(),
        },
        tools: task.tools.clone(),
        settings: settings.clone(),
        draw: SamplingSeed {
            seed,
            task: task.id.clone(),
            repeat,
            turn: 0,
        },
    };
    let mut dialogue = Dialogue::new(request, harness.schema);
    if let Some(stopwatch) = trace.stopwatch {
        stopwatch.warm_up(model, &dialogue.request).await;
    }
    let mut play = EpisodeRunner {
        model,
        toolbox,
        rewrite: harness.schema,
        sub_agents: Vec::new(),
        shown_sub_agents: Vec::new(),
        stopwatch: trace.stopwatch,
        timings: &mut trace.timings,
        receipts: &mut trace.receipts,
    };
    let (ending, fatal) = match play.converse_if_fit(&mut dialogue, max_turns).await {
        Ok(ending) => (ending, None),
        Err(error) => {
            let ends_all = matches!(error, Error::Fatal(_)) || error.is_unsupported_setting();
            (
                Ending::Outage {
                    cause: error.to_string(),
                },
                ends_all.then_some(error),
            )
        }
    };
    let (mut transcript, shown) = dialogue.finish(ending);
    transcript.errands = play.sub_agents;
    trace.shown = shown.map(|shown| Transcript {
        errands: play.shown_sub_agents,
        ..shown
    });
    if transcript.ending.unscored_reason().is_none() {
        match play.toolbox.close(&transcript).await {
            Ok(verdict) => transcript.verdict = verdict,
            Err(cause) => transcript.ending = Ending::Outage { cause },
        }
    }
    Played { transcript, fatal }
}
