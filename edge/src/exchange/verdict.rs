//! A pass or a failure, from a score as other tools write it.

use std::path::Path;

use anyhow::{Result, bail};
use serde_json::Value;
use tracing::warn;

use crate::input::decimal;
use crate::text::{counted, terminal_safe};

const PASSES: [&str; 14] = [
    "c",
    "y",
    "t",
    "correct",
    "true",
    "yes",
    "pass",
    "passed",
    "vero",
    "wahr",
    "vrai",
    "verdadero",
    "sì",
    "si",
];
const FAILURES: [&str; 11] = [
    "i",
    "n",
    "f",
    "incorrect",
    "false",
    "no",
    "fail",
    "failed",
    "falso",
    "falsch",
    "faux",
];
const UNSCORED: [&str; 9] = ["", "nan", "na", "n/a", "#n/a", "null", "none", "-", "error"];

pub fn is_absent(text: &str) -> bool {
    UNSCORED.contains(&text.to_lowercase().as_str())
}

/// `0.8`, `0,8` or `80%`.
pub fn number(text: &str) -> Result<f64, String> {
    text.strip_suffix('%').map_or_else(
        || decimal(text),
        |share| decimal(share.trim()).map(|it| it / 100.0),
    )
}

pub struct Verdicts {
    pass_at: Option<f64>,
    /// Scores between 0 and 1 that were taken for failures.
    partial: usize,
}

impl Verdicts {
    pub fn new(pass_at: Option<f64>) -> Self {
        Self {
            pass_at,
            partial: 0,
        }
    }

    /// `None` where there is no score.
    pub fn read(&mut self, score: &Value) -> Result<Option<bool>> {
        let word = match score {
            Value::Array(_) | Value::Object(_) => bail!("the score {score} has several parts"),
            other => other
                .as_str()
                .map_or_else(|| other.to_string(), |text| text.trim().to_lowercase()),
        };
        let number = match word.as_str() {
            word if is_absent(word) => return Ok(None),
            word if PASSES.contains(&word) => return Ok(Some(true)),
            word if FAILURES.contains(&word) => return Ok(Some(false)),
            "p" => Ok(0.5),
            word if word.ends_with('%') && self.pass_at > Some(1.0) => {
                bail!("the score is {word}, so write --pass-at with a % too")
            }
            word => number(word),
        };
        let Ok(number) = number else {
            bail!("{score} is not a score; write 1 or 0, true or false, or C or I")
        };
        if self.pass_at.is_none() && !(0.0..=1.0).contains(&number) {
            bail!("the score {number} is not from 0 to 1; say which is a pass with --pass-at");
        }
        self.partial += usize::from(self.pass_at.is_none() && number > 0.0 && number < 1.0);
        Ok(Some(number >= self.pass_at.unwrap_or(1.0)))
    }

    pub fn warn_of_partial(&self, path: &Path) {
        if self.partial > 0 {
            let file = terminal_safe(&path.display().to_string());
            let count = self.partial;
            warn!(
                "{file} has {}, taken as failing; --pass-at changes that",
                counted(count, "partial score")
            );
        }
    }
}
