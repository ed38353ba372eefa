//! How a reply is decoded, and with which random numbers.

use serde::{Deserialize, Serialize};

use crate::{Result, bad_input, random};

/// How to decode. In what a user asks for, `None` leaves the choice to the model; in what a model
/// reports having used, it means that the setting played no part.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// At 0, the likeliest token is always taken.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub temperature: Option<f64>,
    /// Sample among this many of the likeliest tokens; 0 is all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top_k: Option<usize>,
    /// Sample among the likeliest tokens that reach this share.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top_p: Option<f64>,
    /// Drop tokens below this share of the likeliest one's chance.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_p: Option<f64>,
    /// The cap on one reply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_tokens: Option<usize>,
    /// The cap on a prompt and its reply together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<usize>,
    /// Whether the model thinks before it answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thinking: Option<bool>,
    /// Whether a call, once begun, is held to its tool's schema.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub constrained: bool,
    /// How hard a served model reasons.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<Effort>,
}

/// How hard a served model reasons.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Effort {
    /// No reasoning.
    None,
    /// The least that is still some.
    Minimal,
    /// Little.
    Low,
    /// A middling amount.
    Medium,
    /// Much.
    High,
    /// More than `High`.
    Xhigh,
    /// As much as the model can.
    Max,
}

impl std::str::FromStr for Effort {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        serde_json::from_value(text.trim().to_lowercase().into())
            .map_err(|_| "use none, minimal, low, medium, high, xhigh or max".into())
    }
}

impl std::fmt::Display for Effort {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl Settings {
    /// Refuses a value that is out of range.
    pub fn check(&self) -> Result<()> {
        let ranges = [
            ("temperature", self.temperature, 100.0),
            ("top-p", self.top_p, 1.0),
            ("min-p", self.min_p, 1.0),
        ];
        for (name, value, most) in ranges {
            if let Some(value) = value.filter(|value| !(0.0..=most).contains(value)) {
                return Err(bad_input!("{name} must be from 0 to {most}, not {value}"));
            }
        }
        if self.max_tokens == Some(0) || self.context == Some(0) {
            return Err(bad_input!(
                "the token cap and the context must be at least 1"
            ));
        }
        Ok(())
    }
}

/// The inputs to a reply's sampling seed. Temperature is not one, so one repeat at
/// several temperatures is a paired sample.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SamplingSeed {
    /// The sweep's seed.
    pub seed: u64,
    /// The task's id.
    pub task: String,
    /// Which attempt at the task it is, from 0.
    pub repeat: u32,
    /// Which reply of the episode it is, from 0.
    pub turn: u32,
}

impl SamplingSeed {
    /// One number for all four.
    pub fn key(&self) -> u64 {
        [
            random::hash_text(&self.task),
            self.repeat.into(),
            self.turn.into(),
        ]
        .into_iter()
        .fold(self.seed, random::derive)
    }
}
