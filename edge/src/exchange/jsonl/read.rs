//! Lines as `edgeval export` writes them. Only `suite`, `task`, `model` and `passed` are needed.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use anyhow::{Context, Result, bail};
use edgeval_models::chat::{
    Finish, Malformed, Message, ParseError, Request, Settings, Usage, openai,
};
use edgeval_models::json::joined;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::FORMAT_VERSION;
use crate::exchange::imported::{Choices, DETAILS, amount, details, episode, name, setup};
use crate::exchange::verdict::Verdicts;
use crate::input::Record;
use crate::store::{Cost, Provenance, StoredEpisode};
use crate::types::{
    Attempt, Diagnosis, Ending, Finding, HarnessSettings, Setup, SuiteInfo, SystemPrompt, Task,
    Transcript,
};

/// What OpenAI's form of a reply leaves out.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ReplyMetadata {
    raw: Option<String>,
    finish: Finish,
    usage: Usage,
    parse_errors: Vec<ParseError>,
    malformed_calls: Vec<usize>,
}

/// The exported parts of a diagnosis that cannot be recomputed without the suite.
#[derive(Deserialize)]
struct Diagnosed {
    calls: Vec<Attempt>,
    expected: BTreeSet<String>,
    misfiled: Option<usize>,
}

fn field<T: DeserializeOwned>(line: &Value, key: &str) -> Result<Option<T>> {
    Deserialize::deserialize(&line[key]).with_context(|| format!("`{key}`"))
}

fn settings(line: &Value) -> Result<Settings> {
    let keys = [
        "temperature",
        "top_k",
        "top_p",
        "min_p",
        "max_tokens",
        "context",
        "thinking",
        "effort",
    ];
    let settings = Settings::deserialize(
        keys.into_iter()
            .map(|key| (key, line[key].clone()))
            .collect::<Value>(),
    );
    Ok(Settings {
        constrained: line["decoding"] == "constrained",
        ..settings.context("a setting")?
    })
}

fn transcript(line: &Value) -> Result<Transcript> {
    let Request {
        mut messages,
        tools,
        ..
    } = match field::<Vec<Value>>(line, "messages")? {
        Some(all) if !all.is_empty() => {
            openai::read_request(&json!({"messages": all, "tools": line["tools"]}))?
        }
        _ => Request::default(),
    };
    let first_reply = messages
        .iter()
        .position(|message| message.reply().is_some());
    let given = field(line, "given")?
        .or(first_reply)
        .unwrap_or(usize::MAX)
        .min(messages.len());
    let refusals: BTreeSet<usize> = field(line, "refusals")?.unwrap_or_default();
    let mut replies = field::<Vec<ReplyMetadata>>(line, "replies")?
        .unwrap_or_default()
        .into_iter();
    for (at, message) in messages.iter_mut().enumerate() {
        match message {
            Message::Tool(result) => result.is_error = refusals.contains(&at),
            Message::Assistant(reply) if at >= given => {
                let ReplyMetadata {
                    raw,
                    finish,
                    usage,
                    parse_errors,
                    malformed_calls,
                } = replies.next().unwrap_or_default();
                reply.raw = raw;
                reply.finish = finish;
                reply.usage = usage;
                for (index, error) in malformed_calls.into_iter().zip(parse_errors) {
                    let call = reply
                        .calls
                        .get_mut(index)
                        .context("`malformed_calls` names a call that is not there")?;
                    let raw = line["messages"][at]["tool_calls"][index]["function"]["arguments"]
                        .as_str()
                        .unwrap_or_default();
                    call.malformed = Some(Malformed {
                        raw: raw.into(),
                        error,
                    });
                    call.arguments = Default::default();
                }
            }
            _ => {}
        }
    }
    let last_reply = edgeval_models::json::items(&line["replies"]).last();
    let stop_reason = last_reply.and_then(|it| it["finish"]["other"].as_str());
    let ending = json!({"kind": line["ending"], "reason": stop_reason.unwrap_or("as the file says"), "cause": ""});
    let ending = Ending::deserialize(ending)
        .ok()
        .filter(|it| it.unscored_reason().is_none());
    Ok(Transcript {
        tools,
        ..Transcript::new(messages, given, ending.unwrap_or(Ending::Answered))
    })
}

/// The conversation as the model had it, which differs from the line's own only in its words.
fn shown(line: &Value) -> Result<Option<Transcript>> {
    let shown = Some(&line["shown"]).filter(|shown| shown.is_object());
    let read = |shown: &Value| transcript(&joined(line.clone(), shown.clone()));
    shown.map(read).transpose().context("`shown`")
}

fn read_line(line: &Value, choices: &Choices, verdicts: &mut Verdicts) -> Result<StoredEpisode> {
    if let Some(version) =
        field::<u32>(line, "format_version")?.filter(|version| *version > FORMAT_VERSION)
    {
        bail!(
            "it has format version {version}, and this release reads up to {FORMAT_VERSION}; use \
             a newer edgeval"
        );
    }
    let need = |key: &str| {
        name(&line[key])
            .with_context(|| format!("`{key}` is missing, so this is not an exported episode"))
    };
    let variant: String = field(line, "variant")?.unwrap_or_default();
    let suite = choices.suite(
        &need("suite")?,
        field(line, "suite_version")?.unwrap_or(0),
        &variant,
    );
    let suite = SuiteInfo {
        baseline: field(line, "baseline")?,
        ..suite
    };
    let group = field(line, "group")?;
    let pair = field(line, "pair")?;
    let task = Task {
        id: need("task")?,
        data: line["task_data"].clone(),
        group,
        pair,
        ..Task::default()
    };
    // A line with an origin needs nothing more to tell its row apart.
    let detail_keys: &[&str] = if line["origin"].is_null() {
        &DETAILS
    } else {
        &[]
    };
    let details = details(
        detail_keys
            .iter()
            .map(|&key| (key.into(), name(&line[key]).unwrap_or_default())),
    );
    let setup = setup(
        "jsonl",
        &need("model")?,
        field(line, "origin")?,
        details,
        settings(line)?,
    )?;
    let setup = Setup {
        harness: HarnessSettings {
            served_as: field(line, "served_as")?,
            label: name(&line["label"]).filter(|_| !line["origin"].is_null()),
            // Another harness may have fields of these names, which mean something else.
            schema: (line["schema"].as_str().and_then(|it| it.parse().ok())).unwrap_or_default(),
            system: (name(&line["system"]).zip(name(&line["system_sha256"])))
                .map(|(name, hash)| SystemPrompt::imported(name, hash)),
            ..HarnessSettings::with_max_turns(field(line, "max_turns")?.unwrap_or(0))
        },
        ..setup
    };
    let passed = verdicts.read(line.get("passed").context("`passed` is missing")?)?;
    let mut one = episode(
        suite,
        task,
        setup,
        transcript(line)?,
        passed,
        field(line, "reason")?.unwrap_or_default(),
    );
    if let (
        Some(findings),
        Some(Diagnosed {
            calls,
            expected,
            misfiled,
        }),
    ) = (
        field::<Vec<Finding>>(line, "findings")?,
        field(line, "diagnosis")?,
    ) {
        if calls.len() != one.diagnosis.calls.len()
            || findings.iter().any(|it| it.call >= Some(calls.len()))
        {
            bail!("`findings` and `diagnosis` do not match the calls in `messages`");
        }
        one.diagnosis = Diagnosis {
            calls,
            expected,
            findings,
            misfiled,
            ..one.diagnosis
        };
    }
    Ok(StoredEpisode {
        position: field(line, "position")?.unwrap_or(one.position),
        seed: field(line, "seed")?,
        shown: shown(line)?,
        provenance: Provenance {
            served: field(line, "served")?.unwrap_or_default(),
            timings: field(line, "timings").ok().flatten().unwrap_or_default(),
            ..Provenance::default()
        },
        metadata: json!(line["marks"].as_object()),
        schema_losses: field(line, "schema_losses")?.unwrap_or_default(),
        cost: Cost {
            seconds: amount(&line["seconds"]).unwrap_or(0.0),
            joules: amount(&line["joules"]),
            dollars: amount(&line["dollars"]),
        },
        run: if line["run"].is_object() {
            line["run"].clone()
        } else {
            one.run.clone()
        },
        ..one
    })
}

/// Episodes of a task's older versions, and unfit ones, are left out, as they are from the table.
pub fn read(path: &Path, records: &[Record], choices: &Choices) -> Result<Vec<StoredEpisode>> {
    let mut seen = HashMap::<String, u32>::new();
    let mut verdicts = Verdicts::new(choices.pass_at);
    let mut numbered = |line: &Value| {
        let one = read_line(line, choices, &mut verdicts)?;
        let earlier = seen
            .entry(one.own_key())
            .and_modify(|count| *count += 1)
            .or_default();
        Ok(StoredEpisode {
            repeat: field(line, "repeat")?.unwrap_or(*earlier),
            ..one
        })
    };
    let episodes = records
        .iter()
        .filter(|record| record.value["superseded"] != true && record.value["ending"] != "unfit")
        .map(|record| record.read(&mut numbered))
        .collect();
    verdicts.warn_of_partial(path);
    episodes
}
