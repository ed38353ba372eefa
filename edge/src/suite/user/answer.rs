//! A task's `target` and `match`: what the model's final answer must be.

use anyhow::{Context, Result, bail};
use edgeval_models::schema::Schema;
use serde_json::{Value, json};
use unicode_normalization::UnicodeNormalization;

use super::judging;
use super::numbers::Number;
use crate::types::expected::Predicate;
use crate::types::{Score, Transcript};

const KINDS: [&str; 5] = ["exact", "contains", "regex", "number", "judge"];
pub const HOW: &str = "a free-text task needs `target`, and `match` as one of exact, contains, \
    regex, number and judge";

/// Marks around thinking, which some servers leave in a reply's text.
const THINKING: [[&str; 2]; 7] = [
    ["<think>", "</think>"],
    ["<thinking>", "</thinking>"],
    ["<thought>", "</thought>"],
    ["<seed:think>", "</seed:think>"],
    ["[THINK]", "[/THINK]"],
    ["<|channel>", "<channel|>"],
    ["<|channel|>analysis", "<|channel|>final<|message|>"],
];
const QUOTED_CHARACTERS: usize = 80;

/// Where there are several targets, any one will do.
pub enum Answer {
    Exact(Vec<String>),
    Contains(Vec<Predicate>),
    Regex(Vec<Predicate>),
    Number {
        targets: Vec<Number>,
        tolerance: f64,
    },
    Judge {
        rubric: String,
    },
}

fn kind(data: &Value) -> Option<&'static str> {
    let written = data["match"].as_str()?.trim();
    KINDS
        .into_iter()
        .find(|it| it.eq_ignore_ascii_case(written))
}

/// Whether a task's data asks for an answer. With anything less, `target` and `match` are its own.
pub fn is_checked(data: &Value) -> bool {
    let has_rubric = kind(data) == Some("judge") && !data["rubric"].is_null();
    kind(data).is_some() && (has_rubric || !data["target"].is_null())
}

/// Whether it seems meant to ask for one.
pub fn is_attempted(data: &Value) -> bool {
    let mut keys = data.as_object().into_iter().flatten();
    keys.any(|(key, _)| ["target", "match"].contains(&&*key.to_lowercase()))
}

pub fn is_judged(data: &Value) -> bool {
    is_checked(data) && kind(data) == Some("judge")
}

/// The text that is meant for the user. Thinking that never ends leaves none.
pub fn without_thinking(mut text: &str) -> &str {
    for [opener, closer] in THINKING {
        // A template may have written the opener into the prompt.
        text = text.rsplit(closer).next().unwrap_or_default();
        if text.trim_start().starts_with(opener) {
            return "";
        }
    }
    text.trim()
}

fn targets(data: &Value) -> Result<Vec<String>> {
    let listed = match &data["target"] {
        Value::Null => return Ok(Vec::new()),
        Value::Array(items) => items.as_slice(),
        one => std::slice::from_ref(one),
    };
    let text = |target: &Value| match target {
        Value::String(text) if !text.trim().is_empty() => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(target.to_string()),
        _ => None,
    };
    let all: Option<Vec<String>> = listed.iter().map(text).collect();
    all.filter(|all| !all.is_empty())
        .context("`target` must be text or a number, or a list of those, and not empty")
}

fn rubric(data: &Value, targets: &[String]) -> Result<String> {
    let target = targets.join("; or else: ");
    match &data["rubric"] {
        Value::Null => Ok(format!("The answer must be right, going by this: {target}")),
        Value::String(rubric) if !rubric.trim().is_empty() => Ok(match targets {
            [] => rubric.clone(),
            _ => format!("{rubric}\nA right answer, for reference: {target}"),
        }),
        _ => bail!("`rubric` must be text, and not empty"),
    }
}

fn quoted(text: &str) -> String {
    let start: String = text.chars().take(QUOTED_CHARACTERS).collect();
    let more = if start.len() < text.len() { "..." } else { "" };
    format!("{}{more}", json!(start))
}

fn normalised(text: &str) -> String {
    text.trim().replace("\r\n", "\n").nfc().collect()
}

impl Answer {
    pub fn read(data: &Value) -> Result<Option<Self>> {
        let Some(kind) = kind(data).filter(|_| is_checked(data)) else {
            return Ok(None);
        };
        for (key, owner) in [("tolerance", "number"), ("rubric", "judge")] {
            if !data[key].is_null() && kind != owner {
                bail!("`{key}` is only for a `match` of {owner}");
            }
        }
        let targets = targets(data)?;
        let predicates = |name| {
            let each = targets.iter().map(|it| Predicate::new(name, &json!(it)));
            each.collect::<Result<_>>()
        };
        Ok(Some(match kind {
            "exact" => Self::Exact(targets.iter().map(|it| normalised(it)).collect()),
            "contains" => Self::Contains(predicates("$contains")?),
            "regex" => Self::Regex(predicates("$regex")?),
            "number" => Self::number(&targets, &data["tolerance"])?,
            _ => Self::Judge {
                rubric: rubric(data, &targets)?,
            },
        }))
    }

    fn number(targets: &[String], tolerance: &Value) -> Result<Self> {
        let number = |text: &String| {
            Number::alone(text).with_context(|| format!("the target `{text}` is not a number"))
        };
        let tolerance = match tolerance {
            Value::Null => Some(0.0),
            given => given.as_f64().filter(|it| *it >= 0.0),
        };
        Ok(Self::Number {
            targets: targets.iter().map(number).collect::<Result<_>>()?,
            tolerance: tolerance.context("`tolerance` must be a number of 0 or more")?,
        })
    }

    /// An answer that passes, if one is known.
    pub fn example(&self) -> Option<String> {
        match self {
            Self::Exact(targets) => targets.first().cloned(),
            Self::Contains(all) | Self::Regex(all) => all.iter().find_map(|predicate| {
                let text = Schema::of(&json!({"type": "string"}));
                let example = predicate.example(text.as_value());
                let example = example.as_str()?.trim();
                let is_right = !example.is_empty() && predicate.accepts(&json!(example));
                is_right.then(|| example.to_owned())
            }),
            Self::Number { targets, .. } => targets.first().map(|it| it.written.clone()),
            Self::Judge { .. } => None,
        }
    }

    /// What to ask a judge about this turn, if it is one that a judge scores.
    pub fn question(&self, transcript: &Transcript) -> Option<String> {
        let Self::Judge { rubric } = self else {
            return None;
        };
        let answer = without_thinking(transcript.final_text()?);
        let (_, before) = transcript.messages.split_last()?;
        Some(judging::question(rubric, before, answer))
    }

    /// `data` is what it was read from.
    pub fn score(&self, data: &Value, transcript: &Transcript) -> Result<Score> {
        let Some(said) = transcript.final_text().map(without_thinking) else {
            return Ok(Score::new(false, "the answer was not finished".into()));
        };
        if said.is_empty() {
            return Ok(Score::new(false, "it gave no answer".into()));
        }
        let mut subject = format!("the answer {}", quoted(said));
        let any_accepts = |all: &[Predicate]| all.iter().any(|it| it.accepts(&json!(said)));
        let (passed, [does, does_not]) = match self {
            Self::Exact(targets) => (targets.contains(&normalised(said)), ["is", "is not"]),
            Self::Contains(all) => (any_accepts(all), ["contains", "does not contain"]),
            Self::Regex(all) => (any_accepts(all), ["matches", "does not match"]),
            Self::Number { targets, tolerance } => {
                let Some(number) = Number::last_in(said) else {
                    return Ok(Score::new(false, format!("{subject} has no number")));
                };
                subject = format!("the answer's last number, {},", number.written);
                let is_near = targets.iter().any(|it| number.is_within(*tolerance, it));
                let verbs = match *tolerance > 0.0 {
                    true => ["is near enough to", "is too far from"],
                    false => ["is", "is not"],
                };
                (is_near, verbs)
            }
            Self::Judge { .. } => return judging::score(transcript.judgement.as_ref()),
        };
        let verb = if passed { does } else { does_not };
        Ok(Score::new(
            passed,
            format!("{subject} {verb} {}", data["target"]),
        ))
    }
}
