//! One episode, for a person to read.

use std::collections::HashMap;
use std::io::Write;

use anyhow::Result;
use edgeval_models::chat::{Finish, Message, Reply};
use serde_json::json;

use crate::analysis::{SetupIdentity, summary_fields};
use crate::report::Format;
use crate::report::long_list::{self, Sink};
use crate::store::{Store, StoredEpisode};
use crate::suite::user::turns;
use crate::text::{short, terminal_safe};
use crate::types::{Ending, Finding, Transcript};

/// A heading over indented text, so that no text can pass for a heading.
fn block(heading: &str, text: &str) -> String {
    let lines: String = text.lines().map(|line| format!("    {line}\n")).collect();
    format!("\n{}\n{lines}", heading.replace('\n', " "))
}

/// `restored` has the calls that the tools got, which a rewrite may have changed.
fn reply(turn: usize, reply: &Reply, restored: &Reply) -> String {
    let mut lines = Vec::new();
    lines.extend(
        reply
            .reasoning
            .iter()
            .map(|reasoning| format!("(thinking) {reasoning}")),
    );
    if !reply.text.is_empty() {
        lines.push(reply.text.clone());
    }
    for (call, restored) in reply.calls.iter().zip(&restored.calls) {
        lines.push(match &call.malformed {
            Some(malformed) => format!("unreadable call, {}:\n{}", malformed.error, malformed.raw),
            None => format!("{} {}", call.name, json!(call.arguments)),
        });
        if restored != call {
            lines.push(format!("(for the tool) {}", json!(restored.arguments)));
        }
    }
    if lines.is_empty() {
        lines.push(format!(
            "(no text and no call) {}",
            reply.raw.as_deref().unwrap_or_default()
        ));
    }
    let cut = if reply.finish == Finish::Length {
        ", cut off at the token cap"
    } else {
        ""
    };
    block(&format!("assistant, turn {turn}{cut}"), &lines.join("\n"))
}

pub(super) fn ending(episode: &StoredEpisode) -> String {
    match &episode.transcript.ending {
        Ending::OutOfTurns if episode.setup.max_turns() == 0 => "the model ran out of turns".into(),
        Ending::Answered => "the model ended the episode".into(),
        Ending::OutOfTurns => format!(
            "the model ran out of turns, of which it had {}",
            turns::max_turns(&episode.suite, &episode.task, episode.setup.max_turns())
        ),
        Ending::CutOff => "the last reply was cut off at the token cap".into(),
        Ending::ContextFull => "the context was full".into(),
        Ending::Stopped { reason } => format!("it was stopped from outside: {reason}"),
        Ending::Unfit { .. } => "the task does not fit, and is not scored".into(),
        Ending::Outage { .. } => "an outage, which is not scored".into(),
    }
}

/// The conversation as the model had it. `original` is the same as the tools had it.
fn conversation(shown: &Transcript, original: &Transcript) -> String {
    let mut text = String::new();
    let mut turn = 0;
    for (message, restored) in shown.messages.iter().zip(&original.messages) {
        text += &match message {
            Message::System { content } => block("system", content),
            Message::User { content } => block("user", content),
            Message::Assistant(own) => {
                turn += 1;
                reply(turn, own, restored.reply().unwrap_or(own))
            }
            Message::Tool(result) => block(
                &format!(
                    "tool {}{}",
                    result.name,
                    if result.is_error { " (refused)" } else { "" }
                ),
                &result.content,
            ),
        };
    }
    text
}

/// Writes a line for each episode.
pub fn list(store: &Store, format: Format, out: &mut dyn Write) -> Result<()> {
    let fields = [
        "episode",
        "suite",
        "task",
        "model",
        "temperature",
        "repeat",
        "passed",
        "reason",
    ];
    let mut identities = HashMap::new();
    let records = |sink: Sink| {
        store.visit_keys(|key| {
            let (summary, setup_id) = store.summary(key)?;
            if !identities.contains_key(&setup_id) {
                let setups = store.setups()?.into_iter();
                identities.extend(setups.map(|(id, setup)| (id, SetupIdentity::of(&setup))));
            }
            let mut record = summary_fields(&summary, &identities[&setup_id]);
            record["episode"] = json!(short(key));
            sink(record)
        })
    };
    long_list::write(&fields, records, format, out)
}

pub fn show(episode: &StoredEpisode) -> String {
    let StoredEpisode {
        suite,
        task,
        setup,
        transcript,
        ..
    } = episode;
    let scripted = if setup.model.origin.is_scripted() {
        " (scripted)"
    } else {
        ""
    };
    let mut text = format!(
        "episode   {}\nsuite     {}, task {}\nmodel     {}{scripted}\nsettings  {}, repeat {}\n",
        short(&episode.key),
        suite.label(),
        task.id,
        setup.model.name,
        json!(setup.settings),
        episode.repeat,
    );
    if let Some(label) = &setup.harness.label {
        text += &format!("label     {label}\n");
    }
    if !setup.harness.schema.is_as_is() {
        text += &format!("schema    {}\n", setup.harness.schema);
    }
    let (shown, _) = episode.as_the_model_had_it();
    text += &conversation(shown, transcript);
    let sub_agents = shown.errands.iter().zip(&transcript.errands);
    for ((shown, original), number) in sub_agents.zip(1..) {
        text += &block(
            &format!("sub-agent {number}"),
            conversation(shown, original).trim_start(),
        );
    }
    for said in transcript.judgement.iter().flat_map(|it| {
        it.replies
            .iter()
            .map(|said| block(&format!("judge {}", it.judge), said))
    }) {
        text += &said;
    }
    if !episode.schema_losses.is_empty() {
        let losses: Vec<String> = episode
            .schema_losses
            .iter()
            .map(ToString::to_string)
            .collect();
        text += &block("the template never showed the model", &losses.join("\n"));
    }
    if !episode.diagnosis.findings.is_empty() {
        let line = |(index, finding): (usize, &Finding)| {
            let call = finding
                .call
                .map(|call| format!("call {}, ", call + 1))
                .unwrap_or_default();
            let alone = if episode.diagnosis.misfiled == Some(index) {
                "; but for this, it would have passed"
            } else {
                ""
            };
            format!("{call}{finding}{alone}").replace('\n', " ")
        };
        text += &block(
            "mistakes",
            &episode
                .diagnosis
                .findings
                .iter()
                .enumerate()
                .map(line)
                .collect::<Vec<_>>()
                .join("\n"),
        );
    }
    let verdict = episode.passed.map_or(
        match transcript.ending {
            Ending::Outage { .. } => "ERRORED",
            Ending::Unfit { .. } => "UNFIT",
            _ => "NOT JUDGED",
        },
        |passed| {
            if passed { "PASSED" } else { "FAILED" }
        },
    );
    text += &block(verdict, &format!("{}\n{}", episode.reason, ending(episode)));
    terminal_safe(&text)
}
